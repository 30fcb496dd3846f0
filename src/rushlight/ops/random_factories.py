"""New tensors of random numbers. `options` are those of the other factories."""

from __future__ import annotations

from collections.abc import Sequence
from operator import index
from typing import Any

from rushlight import backends
from rushlight.backends import Call
from rushlight.core import dtypes
from rushlight.core.plans import Launch, planner
from rushlight.core.spec import Spec
from rushlight.core.tensor import Tensor
from rushlight.ops.creating import (
    Options,
    describe,
    describe_like,
    factory,
    hand_over,
    publish_quick,
    read_size,
)
from rushlight.ops.generators import Generator, default_generator, lock, state_of
from rushlight.ops.random_fills import (
    NORMAL,
    UNIFORM,
    Plan,
    draw,
    end_of,
    fill,
    integer_range,
    read_std,
    require_kind,
)
from rushlight.ops.registry import function


def create(
    name: str, plan: Plan, spec: Spec, generator: Generator | None, options: Options, *numbers: Any
) -> Tensor:
    """A factory's result, of a spec from `describe`."""
    if not options:
        return draw(name, plan, spec, generator, *numbers)
    if (out := options.get("out")) is not None:
        return hand_over(fill(name, plan, out, generator, *numbers), options)
    return hand_over(draw(name, plan, spec, generator, *numbers), options)


def rand(*size: Any, generator: Generator | None = None, **options: Any) -> Tensor:
    """Numbers drawn evenly from [0, 1)."""
    spec = describe("rand", read_size("rand", size, options), options)
    return create("rand", UNIFORM, spec, generator, options, 0.0, 1.0)


def randn(*size: Any, generator: Generator | None = None, **options: Any) -> Tensor:
    """Numbers from the standard normal distribution."""
    spec = describe("randn", read_size("randn", size, options), options)
    return create(
        "randn", NORMAL, spec, generator, options, 0.0, read_std("randn", spec.dtype, 1.0)
    )


def _standard(launch: Launch) -> Launch:
    state = state_of(default_generator)

    def run() -> Any:
        with lock:
            return launch(state, 0.0, 1.0)

    return run


publish_quick(rand, lambda spec: _standard(UNIFORM("rand", spec, False)))
publish_quick(randn, lambda spec: _standard(NORMAL("randn", spec, False)))


@function
def rand_like(input: Tensor, *, generator: Generator | None = None, **options: Any) -> Tensor:
    """`rand` with the shape, dtype, device and memory order of `input`."""
    spec = describe_like("rand_like", input, options)
    return create("rand_like", UNIFORM, spec, generator, options, 0.0, 1.0)


@function
def randn_like(input: Tensor, *, generator: Generator | None = None, **options: Any) -> Tensor:
    """`randn` with the shape, dtype, device and memory order of `input`."""
    spec = describe_like("randn_like", input, options)
    std = read_std("randn_like", spec.dtype, 1.0)
    return create("randn_like", NORMAL, spec, generator, options, 0.0, std)


def _read_bounds(name: str, low: Any, high: Any) -> tuple[int, int]:
    if low is None and high is None:
        raise TypeError(f"{name}: the upper bound, high, is missing")
    return (0, index(low)) if high is None else (0 if low is None else index(low), index(high))


@factory
def randint(
    low: int | None = None,
    high: int | Sequence[int] | None = None,
    size: Sequence[int] | None = None,
    *,
    generator: Generator | None = None,
    **options: Any,
) -> Tensor:
    """Integers drawn evenly from [low, high), as `randint([low,] high, size)`."""
    shape: Any = size
    if size is None:
        high, shape = None, high
    if not isinstance(shape, (tuple, list)):
        raise TypeError(f"randint: the size must be a tuple of integers, not {shape!r}")
    spec = describe("randint", read_size("randint", (shape,), options), options, dtypes.int64)
    plan, start, span = integer_range("randint", spec.dtype, *_read_bounds("randint", low, high))
    return create("randint", plan, spec, generator, options, start, span)


@function
def randint_like(
    input: Tensor,
    low: int | None = None,
    high: int | None = None,
    *,
    generator: Generator | None = None,
    **options: Any,
) -> Tensor:
    """`randint` with the shape, dtype, device and memory order of `input`."""
    name = "randint_like"
    spec = describe_like(name, input, options)
    plan, start, span = integer_range(name, spec.dtype, *_read_bounds(name, low, high))
    return create(name, plan, spec, generator, options, start, span)


@planner
def _permutation(name: str, spec: Spec, in_place: bool) -> Launch:
    dtype = spec.dtype
    require_kind(name, dtype, "uif")
    if spec.numel > end_of(dtype):
        raise RuntimeError(f"{name}: {dtype} can't hold every integer below {spec.numel}")
    return backends.plan("random.permutation", Call(name, [spec], [int], in_place))


@factory
def randperm(n: int, *, generator: Generator | None = None, **options: Any) -> Tensor:
    """The integers from 0 to `n - 1`, shuffled."""
    spec = describe("randperm", (index(n),), options, dtypes.int64)
    return create("randperm", _permutation, spec, generator, options)
