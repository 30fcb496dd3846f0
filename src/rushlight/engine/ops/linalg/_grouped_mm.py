"""Matrix products of groups that differ in size, as a mixture of experts needs."""

from __future__ import annotations

from typing import Any

from rushlight.core.tensor import Tensor
from rushlight.engine.dispatch.registry import functional
from rushlight.engine.ops.shape.joining import cat, stack


def _split(matrix: Tensor, ends: list[int], dim: int) -> tuple[Tensor, ...]:
    """The groups, and then what lies past the last."""
    if ends != sorted(ends) or not 0 <= ends[0] <= ends[-1] <= matrix.size(dim):
        raise RuntimeError(f"grouped_mm: offs must rise from 0 to {matrix.size(dim)}, not {ends}")
    return matrix.tensor_split(ends, dim)


@functional
def grouped_mm(
    mat_a: Tensor,
    mat_b: Tensor,
    *,
    offs: Tensor | None = None,
    bias: Tensor | None = None,
    out_dtype: Any = None,
) -> Tensor:
    """The product of each pair of groups. A stack has one a matrix; `offs` ends those of a matrix.

    Rows or columns past the last group give zeros.
    """
    ranks = mat_a.ndim, mat_b.ndim
    if not set(ranks) <= {2, 3} or (offs is None) != (ranks == (3, 3)):
        raise RuntimeError(
            "grouped_mm: expected two stacks, or a matrix and offs, but got "
            f"{mat_a._spec} and {mat_b._spec}"
        )
    if bias is not None or out_dtype not in (None, mat_a.dtype):
        raise RuntimeError("grouped_mm: bias and another out_dtype are not supported")
    if offs is None:
        return mat_a.bmm(mat_b)
    counts = {len(each) for each in (mat_a, mat_b) if each.ndim == 3}
    if offs.ndim != 1 or not len(offs) or counts - {len(offs)}:
        raise RuntimeError(f"grouped_mm: offs, {offs._spec}, must have an end for each group")
    ends = offs.tolist()
    if ranks == (2, 2):
        pairs = zip(_split(mat_a, ends, 1)[:-1], _split(mat_b, ends, 0)[:-1], strict=True)
        return stack([a @ b for a, b in pairs])
    if ranks == (2, 3):
        *groups, rest = _split(mat_a, ends, 0)
        products = [a @ b for a, b in zip(groups, mat_b.unbind(), strict=True)]
        return cat([*products, rest.new_zeros((len(rest), mat_b.size(2)))])
    *groups, rest = _split(mat_b, ends, 1)
    products = [a @ b for a, b in zip(mat_a.unbind(), groups, strict=True)]
    return cat([*products, rest.new_zeros((mat_a.size(1), rest.size(1)))], 1)
