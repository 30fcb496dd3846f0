"""Tuples of elements and of indices."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

from rushlight.core import dtypes
from rushlight.core.shapes import as_shape
from rushlight.core.tensor import Tensor
from rushlight.engine.dispatch.registry import function
from rushlight.engine.ops.shape.diagonals import triu_indices


@function
def combinations(input: Tensor, r: int = 2, with_replacement: bool = False) -> Tensor:
    """Each choice of `r` of a vector's elements, as a row."""
    if input._spec.ndim != 1 or r < 0:
        raise RuntimeError(f"combinations: expected a vector and r >= 0, not {input._spec} and {r}")
    if r == 2:
        size, first = len(input), int(not with_replacement)
        return input[triu_indices(size, size, first, device=input.device).t().contiguous()]
    choose = itertools.combinations_with_replacement if with_replacement else itertools.combinations
    choices = input.new_tensor(list(choose(range(len(input)), r)), dtype=dtypes.int64)
    return input[choices.view(-1, r) if r else choices.view(0)]


@function
def unravel_index(indices: Tensor, shape: int | Sequence[int]) -> tuple[Tensor, ...]:
    """Positions in row-major order, as an index for each dimension of `shape`."""
    sizes = as_shape("unravel_index", (shape,))
    if indices._spec.dtype.category != 1:
        raise TypeError(f"unravel_index: expected integer indices, not {indices.dtype}")
    if min(sizes, default=0) < 0:
        raise ValueError(f"unravel_index: the shape {list(sizes)} has a negative size")
    return tuple(
        indices.long() // math.prod(sizes[dim + 1 :]) % size for dim, size in enumerate(sizes)
    )
