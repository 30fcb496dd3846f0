"""Copies of a tensor with one of its views replaced."""

from __future__ import annotations

from rushlight.core.tensor import Number, Tensor
from rushlight.ops.registry import function, op


def _filled(name: str, whole: Tensor, part: Tensor, src: Tensor) -> Tensor:
    if part.shape != src.shape:
        raise RuntimeError(f"{name}: src is {src._spec}, but the part to replace is {part._spec}")
    part.copy_(src)
    return whole


@op
def select_scatter(input: Tensor, src: Tensor, dim: int, index: int) -> Tensor:
    """A copy with `src` in place of `select(dim, index)`."""
    whole = input.clone()
    return _filled("select_scatter", whole, whole.select(dim, index), src)


@op(out=True)
def slice_scatter(
    input: Tensor,
    src: Tensor,
    dim: int = 0,
    start: int | None = None,
    end: int | None = None,
    step: int = 1,
) -> Tensor:
    """A copy with `src` in place of a slice along `dim`."""
    whole = input.clone()
    return _filled(
        "slice_scatter", whole, whole.movedim(dim, 0)[start:end:step].movedim(0, dim), src
    )


@op
def diagonal_scatter(
    input: Tensor, src: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1
) -> Tensor:
    """A copy with `src` in place of a diagonal."""
    whole = input.clone()
    return _filled("diagonal_scatter", whole, whole.diagonal(offset, dim1, dim2), src)


@function
def fill(input: Tensor, value: Tensor | Number) -> Tensor:
    """A copy with `value` in place of every element."""
    return input.clone().fill_(value)
