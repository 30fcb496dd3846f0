"""New tensors of random numbers. `options` are those of the other factories."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from operator import index
from typing import Any

from rushlight import backends
from rushlight.backends import Call
from rushlight.core import dtypes
from rushlight.core.plans import Launch, planner
from rushlight.core.spec import Spec
from rushlight.core.tensor import Tensor
from rushlight.ops.creating import (
    Maker,
    Options,
    describe,
    describe_like,
    factory,
    finishing,
    modelled,
    read_size,
)
from rushlight.ops.generators import Generator, lock, state_of
from rushlight.ops.random_fills import (
    NORMAL,
    UNIFORM,
    Plan,
    end_of,
    fill,
    integer_range,
    read_std,
    require_kind,
)


def maker(
    name: str, plan: Plan, spec: Spec, generator: Generator | None, options: Options, *numbers: Any
) -> Maker:
    """Makes a factory's result, of a spec from `describe`."""
    if (out := options.get("out")) is not None:
        return finishing(partial(fill, name, plan, out, generator, *numbers), options)
    launch = partial(plan(name, spec, False), state_of(generator), *numbers)

    def make() -> Tensor:
        with lock:
            return launch()  # type: ignore[no-any-return]

    return finishing(make, options)


@factory
def rand(*size: Any, generator: Generator | None = None, **options: Any) -> Maker:
    """Numbers drawn evenly from [0, 1)."""
    spec = describe("rand", read_size("rand", size, options), options)
    return maker("rand", UNIFORM, spec, generator, options, 0.0, 1.0)


@factory
def randn(*size: Any, generator: Generator | None = None, **options: Any) -> Maker:
    """Numbers from the standard normal distribution."""
    spec = describe("randn", read_size("randn", size, options), options)
    return maker("randn", NORMAL, spec, generator, options, 0.0, read_std("randn", spec.dtype, 1.0))


@modelled
def rand_like(input: Spec, *, generator: Generator | None = None, **options: Any) -> Maker:
    """`rand` with the shape, dtype, device and memory order of `input`."""
    spec = describe_like("rand_like", input, options)
    return maker("rand_like", UNIFORM, spec, generator, options, 0.0, 1.0)


@modelled
def randn_like(input: Spec, *, generator: Generator | None = None, **options: Any) -> Maker:
    """`randn` with the shape, dtype, device and memory order of `input`."""
    spec = describe_like("randn_like", input, options)
    std = read_std("randn_like", spec.dtype, 1.0)
    return maker("randn_like", NORMAL, spec, generator, options, 0.0, std)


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
) -> Maker:
    """Integers drawn evenly from [low, high), as `randint([low,] high, size)`."""
    shape: Any = size
    if size is None:
        high, shape = None, high
    if not isinstance(shape, (tuple, list)):
        raise TypeError(f"randint: the size must be a tuple of integers, not {shape!r}")
    spec = describe("randint", read_size("randint", (shape,), options), options, dtypes.int64)
    plan, start, span = integer_range("randint", spec.dtype, *_read_bounds("randint", low, high))
    return maker("randint", plan, spec, generator, options, start, span)


@modelled
def randint_like(
    input: Spec,
    low: int | None = None,
    high: int | None = None,
    *,
    generator: Generator | None = None,
    **options: Any,
) -> Maker:
    """`randint` with the shape, dtype, device and memory order of `input`."""
    name = "randint_like"
    spec = describe_like(name, input, options)
    plan, start, span = integer_range(name, spec.dtype, *_read_bounds(name, low, high))
    return maker(name, plan, spec, generator, options, start, span)


@planner
def _permutation(name: str, spec: Spec, in_place: bool) -> Launch:
    dtype = spec.dtype
    require_kind(name, dtype, "uif")
    if spec.numel > end_of(dtype):
        raise RuntimeError(f"{name}: {dtype} can't hold every integer below {spec.numel}")
    return backends.plan("random.permutation", Call(name, [spec], [int], in_place))


@factory
def randperm(n: int, *, generator: Generator | None = None, **options: Any) -> Maker:
    """The integers from 0 to `n - 1`, shuffled."""
    spec = describe("randperm", (index(n),), options, dtypes.int64)
    return maker("randperm", _permutation, spec, generator, options)
