"""Shapes and dimension arguments."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from operator import index
from typing import Any

from rushlight.core.plans import integers, planner

Shape = tuple[int, ...]
Dims = int | Sequence[int] | None


class Size(tuple[int, ...]):
    """A tensor's shape."""

    plain: Shape  # indexing it is quicker than calling tuple's method

    def __new__(cls, sizes: Iterable[Any] = ()) -> Size:
        plain = integers(sizes)
        made = tuple.__new__(cls, plain)
        made.plain = plain
        return made

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.plain,)

    def __repr__(self) -> str:
        return f"torch.Size({list(self)})"

    def __getitem__(self, key: Any) -> Any:
        return _known_size(self.plain[key]) if type(key) is slice else self.plain[key]

    def __add__(self, other: tuple[Any, ...]) -> Size:
        return Size((*self, *other)) if isinstance(other, tuple) else NotImplemented

    def __radd__(self, other: tuple[Any, ...]) -> tuple[Any, ...]:
        if not isinstance(other, tuple):
            return NotImplemented
        joined = (*other, *self)
        return Size(joined) if all(isinstance(size, int) for size in other) else joined

    def __mul__(self, times: Any) -> Size:
        return Size(tuple(self) * times)

    __rmul__ = __mul__

    def numel(self) -> int:
        return math.prod(self)


_known_size: Callable[[Any], Size] = planner(Size)


def as_shape(name: str, sizes: Sequence[Any]) -> Shape:
    """Read sizes given as `f(2, 3)` or as `f((2, 3))`."""
    if len(sizes) == 1 and isinstance(sizes[0], (tuple, list)):
        sizes = sizes[0]
        if isinstance(sizes, Size):
            return sizes.plain
    try:
        return integers(sizes)
    except TypeError:
        raise TypeError(f"{name}: expected integers, got {tuple(sizes)!r}") from None


def wrap_dim(name: str, dim: int, ndim: int) -> int:
    """`dim` counted from the front. A 0-dim tensor answers to 0 and -1."""
    bound = ndim or 1
    if not -bound <= index(dim) < bound:
        raise IndexError(f"{name}: dimension {dim} is out of range [{-bound}, {bound - 1}]")
    return index(dim) % bound


def wrap_dims(name: str, dims: Dims, ndim: int) -> Shape:
    """Distinct dimensions counted from the front, in the order given. None means all."""
    if dims is None:
        return tuple(range(ndim))
    listed = dims if isinstance(dims, Sequence) else (dims,)
    wrapped = tuple(wrap_dim(name, dim, ndim) for dim in listed)
    if len(set(wrapped)) < len(wrapped):
        raise RuntimeError(f"{name}: a dimension appears more than once in {list(listed)}")
    return wrapped


def broadcast(name: str, *shapes: Shape) -> Shape:
    if shapes and shapes.count(shapes[0]) == len(shapes):
        return tuple(shapes[0])
    result = [1] * max(map(len, shapes), default=0)
    for shape in shapes:
        for dim, size in enumerate(shape, len(result) - len(shape)):
            if result[dim] == 1:
                result[dim] = size
            elif size not in (1, result[dim]):
                listed = " and ".join(str(list(each)) for each in shapes)
                raise RuntimeError(
                    f"{name}: shapes {listed} do not broadcast: "
                    f"sizes {result[dim]} and {size} meet at dimension {dim}"
                )
    return tuple(result)
