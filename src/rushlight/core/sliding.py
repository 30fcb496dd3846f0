"""How a kernel's window slides over the spatial dimensions."""

from __future__ import annotations

from operator import index
from typing import Any, NamedTuple

from rushlight.core.shapes import Shape
from rushlight.core.tensor import Tensor


class Sliding(NamedTuple):
    """`padding` is what precedes the input; how much follows is implied by the output's shape."""

    stride: Shape
    padding: Shape
    dilation: Shape
    groups: int = 1

    def spans(self, kernel: Shape) -> Shape:
        """How far a window reaches along each dimension."""
        return tuple(gap * (size - 1) + 1 for gap, size in zip(self.dilation, kernel, strict=True))

    def positions(self, sizes: Shape, kernel: Shape) -> Shape:
        """How many windows fit along each dimension, with equal padding at both ends."""
        dims = zip(sizes, self.padding, self.spans(kernel), self.stride, strict=True)
        return tuple((size + 2 * pad - span) // step + 1 for size, pad, span, step in dims)


def frozen(*arguments: Any) -> list[Any]:
    """The arguments with lists as tuples and tensors as integers, so that a planner can take them."""
    return [*map(_constant, arguments)]


def _constant(given: Any) -> Any:
    if isinstance(given, (list, tuple)):
        return tuple(map(_constant, given))
    return index(given) if isinstance(given, Tensor) else given


def per_dimension(name: str, what: str, given: Any, dims: int, least: int) -> Shape:
    """Read an argument that is one integer for all the dimensions, or one for each."""
    try:
        numbers = tuple(map(index, given if isinstance(given, tuple) else (given,)))
    except TypeError:
        raise TypeError(f"{name}: {what} must be one or {dims} integers, not {given!r}") from None
    if len(numbers) not in (1, dims) or min(numbers) < least:
        raise RuntimeError(
            f"{name}: {what} must be one or {dims} integers of at least {least}, not {given!r}"
        )
    return numbers * (dims // len(numbers))


def read_sliding(
    name: str, dims: int, stride: Any, padding: Any, dilation: Any, groups: int = 1
) -> Sliding:
    if index(groups) < 1:
        raise RuntimeError(f"{name}: groups must be positive, not {groups}")
    return Sliding(
        per_dimension(name, "stride", stride, dims, 1),
        per_dimension(name, "padding", padding, dims, 0),
        per_dimension(name, "dilation", dilation, dims, 1),
        index(groups),
    )
