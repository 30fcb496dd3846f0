"""`func.rearrange`: splitting, permuting and merging dimensions in einops' notation."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence

from rushlight.core.tensor import Tensor
from rushlight.engine.ops.shape.joining import stack

Groups = list[list[str]]


def _groups(side: str, unnamed: Sequence[str]) -> Groups:
    """The axes of each dimension. `unnamed` are those that "..." stands for."""
    groups: Groups = []
    for merged, single in re.findall(r"\(([^()]*)\)|([^\s()]+|[()])", side):
        axes: list[str] = []
        for word in (merged or single).split():
            if word == "...":
                axes += unnamed
            elif word.isidentifier():
                axes.append(word)
            elif word != "1":
                raise ValueError(f"rearrange: {word!r} in {side!r} is not the name of an axis")
        groups += [[axis] for axis in axes] if single == "..." else [axes]
    return groups


def rearrange(tensor: Tensor | Sequence[Tensor], pattern: str, **axes_lengths: int) -> Tensor:
    """The tensor laid out as a pattern such as "b (h w) c -> b c h w" says. A list is stacked."""
    input = tensor if isinstance(tensor, Tensor) else stack(tensor)
    if pattern.count("->") != 1:
        raise ValueError(f"rearrange: the pattern needs one '->', but is {pattern!r}")
    left, right = pattern.split("->")
    unnamed = [str(at) for at in range(input.ndim - len(_groups(left, ())))]
    before, after = _groups(left, unnamed), _groups(right, unnamed)
    old, new = ([axis for group in side for axis in group] for side in (before, after))
    if sorted(old) != sorted(new) or len(set(old)) < len(old) or axes_lengths.keys() - old:
        raise ValueError(f"rearrange: each axis must be once on each side of {pattern!r}")
    if len(before) != input.ndim:
        raise ValueError(f"rearrange: {pattern!r} does not describe {input._spec}")
    lengths = dict(axes_lengths)
    for group, size in zip(before, input.shape, strict=True):
        unknown = [axis for axis in group if axis not in lengths]
        known = math.prod(lengths.get(axis, 1) for axis in group)
        if len(unknown) == 1 and known and size % known == 0:
            lengths[unknown[0]] = size // known
        elif unknown or known != size:
            raise ValueError(f"rearrange: can't split {size} into {group}, given {axes_lengths}")
    moved = input.reshape([lengths[axis] for axis in old]).permute([*map(old.index, new)])
    return moved.reshape([math.prod(lengths[axis] for axis in group) for group in after])
