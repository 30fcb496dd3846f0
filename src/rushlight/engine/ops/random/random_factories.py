"""New tensors of random numbers. `options` are those of the other factories."""

from __future__ import annotations

from functools import partial
from typing import Any

from rushlight.core import dtypes
from rushlight.core.plans import Launch, integers, planner
from rushlight.core.spec import Spec
from rushlight.core.tensor import Tensor
from rushlight.engine import backend
from rushlight.engine.backend import Call
from rushlight.engine.dispatch.reducing import require_kind
from rushlight.engine.ops.creation.creating import (
    Maker,
    Options,
    describe,
    describe_like,
    factory,
    finishing,
    modelled,
    read_size,
)
from rushlight.engine.ops.random.generators import Generator, lock, state_of
from rushlight.engine.ops.random.random_fills import (
    NORMAL,
    UNIFORM,
    Plan,
    end_of,
    integer_range,
    read_std,
)


def maker(
    name: str, plan: Plan, spec: Spec, generator: Generator | None, options: Options, *numbers: Any
) -> Maker:
    """Makes a factory's result, of a spec from `describe`."""
    launch, state = plan(name, spec, options.get("out") is not None), state_of(generator)
    draw = partial(launch, state, *numbers)

    def make() -> Tensor:
        with lock:
            return draw()

    def write(out: Tensor) -> Tensor:
        with lock:
            return launch(out, state, *numbers)

    return finishing(make, options, write)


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


def _integers(
    name: str, spec: Spec, bounds: list[Any], generator: Generator | None, options: Options
) -> Maker:
    if len(bounds) not in (1, 2):
        raise TypeError(f"{name} takes high, or low and high, but got the bounds {bounds}")
    plan, start, span = integer_range(name, spec.dtype, *integers([0, *bounds][-2:]))
    return maker(name, plan, spec, generator, options, start, span)


def _in_order(name: str, args: tuple[Any, ...], options: Options, *names: str) -> list[Any]:
    """The positional arguments, followed by those of `names` that came as keywords."""
    if "low" in options and (args or "high" not in options):
        raise TypeError(f"{name}: low= needs high=, and no bound by position")
    return [*args, *(options.pop(each) for each in names if each in options)]


@factory
def randint(*args: Any, generator: Generator | None = None, **options: Any) -> Maker:
    """`randint([low,] high, size)`: integers drawn evenly from [low, high)."""
    *bounds, size = _in_order("randint", args, options, "low", "high", "size") or [None]
    if not isinstance(size, (tuple, list)):
        raise TypeError(f"randint: the size must be a tuple of integers, not {size!r}")
    spec = describe("randint", read_size("randint", (size,), options), options, dtypes.int64)
    return _integers("randint", spec, bounds, generator, options)


@modelled
def randint_like(
    input: Spec, *args: Any, generator: Generator | None = None, **options: Any
) -> Maker:
    """`randint_like(input, [low,] high)`: with the shape, dtype, device and order of `input`."""
    bounds = _in_order("randint_like", args, options, "low", "high")
    spec = describe_like("randint_like", input, options)
    return _integers("randint_like", spec, bounds, generator, options)


@planner
def _permutation(name: str, spec: Spec, in_place: bool) -> Launch:
    dtype = spec.dtype
    require_kind(name, dtype, "uif")
    if spec.numel > end_of(dtype):
        raise RuntimeError(f"{name}: {dtype} can't hold every integer below {spec.numel}")
    return backend.plan("random.permutation", Call(name, [spec], [int], in_place))


@factory
def randperm(n: int, *, generator: Generator | None = None, **options: Any) -> Maker:
    """The integers from 0 to `n - 1`, shuffled."""
    spec = describe("randperm", integers([n]), options, dtypes.int64)
    return maker("randperm", _permutation, spec, generator, options)
