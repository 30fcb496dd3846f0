"""Turns shapes and strides into the fewest nested loops."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple

from rushlight.core.shapes import Shape
from rushlight.core.spec import Spec


class Dim(NamedTuple):
    """A loop: how often it turns, and how far each operand moves in a turn."""

    size: int
    strides: Shape

    def blocks(self, block: int, *tags: int) -> Dim:
        """The loop over blocks of this one. Each tag is the stride of a further, imagined operand."""
        size, strides = self
        return _dim((-(-size // block), tuple([step * block for step in strides + tags])))

    def padded(self, before: int = 0, after: int = 0) -> Dim:
        """The same loop with further operands that stand still."""
        return _dim((self.size, (0,) * before + self.strides + (0,) * after))


_dim: Callable[[Any], Dim] = partial(tuple.__new__, Dim)  # from a pair, without a Python frame


def dims_of(shape: Shape, operands: Iterable[Any]) -> list[Dim]:
    """A Dim for each dimension of `shape`, to which the operands broadcast."""
    still = (0,) * len(shape)
    table = [each.strides_for(shape) if isinstance(each, Spec) else still for each in operands]
    columns = zip(*table, strict=True) if table else [()] * len(shape)
    return [*map(_dim, zip(shape, columns, strict=True))]


def as_pairs(spec: Spec) -> Spec:
    """A complex tensor as a real one with a last dimension of size 2."""
    strides = (*(2 * stride for stride in spec.strides), 1)
    return Spec(spec.dtype.to_real(), (*spec.shape, 2), strides, spec.device)


def by_stride(dims: Iterable[Dim]) -> list[Dim]:
    """Outermost first, in the memory order of the first operand, then of the next."""
    return sorted(dims, key=lambda dim: [*map(abs, dim.strides)], reverse=True)


def merged(dims: Iterable[Dim]) -> list[Dim]:
    """The same walk with dimensions of size 1 dropped and seamless neighbours joined."""
    loops: list[Dim] = []
    for dim in dims:
        if dim.size == 1:
            continue
        if loops and loops[-1].strides == tuple([stride * dim.size for stride in dim.strides]):
            dim = Dim(loops.pop().size * dim.size, dim.strides)
        loops.append(dim)
    return loops


def innermost(dims: list[Dim], operands: int) -> Dim:
    """Take the last loop off the list; where there is none, one that turns once."""
    return dims.pop() if dims else Dim(1, (0,) * operands)


def grid(dims: Sequence[Dim]) -> list[int]:
    """The sizes that `Task.grid` reads, for loops given outermost first."""
    words = [0]
    for size, strides in reversed(dims):
        if size != 1:
            words[0] += 1
            words += (size, *strides)
    return words
