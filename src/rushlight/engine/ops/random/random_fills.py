"""Fills a tensor with random numbers: in place, or new for the factories in `random_factories`."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable
from operator import index
from typing import Any

from rushlight.core import dtypes
from rushlight.core.plans import Launch, planner
from rushlight.core.spec import Spec
from rushlight.core.tensor import Tensor
from rushlight.engine import backend
from rushlight.engine.backend import Call
from rushlight.engine.dispatch.reducing import require_kind
from rushlight.engine.dispatch.registry import check_result, method
from rushlight.engine.formulas import distributions
from rushlight.engine.graph.grad_mode import mode
from rushlight.engine.graph.nodes import Needs, Rule, rule
from rushlight.engine.graph.recording import check_write, record_write
from rushlight.engine.ops.random.generators import Generator, lock, state_of
from rushlight.engine.ops.shape.copying import filler

# Given an op's name, the result's spec and whether the result exists already.
Plan = Callable[[str, Spec, bool], Launch]

_FLOATS = {  # significant bits, and the largest value
    "float16": (11, 65504.0),
    "bfloat16": (8, 3.3895313892515355e38),
    "float32": (24, 3.4028234663852886e38),
    "float64": (53, sys.float_info.max),
}
_DEFAULT_STATE = state_of(None)
_WIDE_SPAN = 1 << 28
_LOWEST, _HIGHEST = -(1 << 63), (1 << 63) - 1


def _plan(
    kinds: str, routine: str, formula: Any, numbers: tuple[type, ...], wide: bool | None = None
) -> Plan:
    """`kinds` are those of the dtypes accepted. Words are as `wide` says, or as the dtype is."""

    @planner
    def plan(name: str, spec: Spec, in_place: bool) -> Launch:
        require_kind(name, spec.dtype, kinds)
        check_result(name, spec, spec)
        call = Call(name, [spec], (int, *numbers), in_place)
        if routine == "normal":
            return backend.plan("random.normal", call, formula)
        is_wide = spec.dtype.element.bits == 64 if wide is None else wide
        return backend.plan("random.fill", call, formula, is_wide)

    return plan


UNIFORM = _plan("fc", "fill", distributions.uniform, (float, float))
NORMAL = _plan("fc", "normal", distributions.scaled, (float, float))
COIN = _plan("buif", "fill", distributions.coin, (float,), True)
EXPONENTIAL = _plan("f", "fill", distributions.exponential, (float,), True)
_LOG_NORMAL = _plan("f", "normal", distributions.log_normal, (float, float))
_CAUCHY = _plan("f", "fill", distributions.cauchy, (float, float), True)
_GEOMETRIC = _plan("uif", "fill", distributions.geometric, (float,), True)
_NARROW_INTEGER = _plan("buif", "fill", distributions.integer, (int, int), False)
_WIDE_INTEGER = _plan("buif", "fill", distributions.integer, (int, int), True)


def constant_rule(label: str) -> Rule:
    """The rule of a sample, which does not move with its inputs."""

    @rule(label)
    def backward(grad: Tensor, needs: Needs, *specs: Spec) -> list[Tensor | None]:
        pairs = zip(needs, specs, strict=False)
        return [filler(spec.fresh(), bool, False)(False) if need else None for need, spec in pairs]

    return backward


_RULES = {
    name: constant_rule(f"{name.title().replace('_', '')}Backward{2 * (name == 'bernoulli_')}")
    for name in "uniform_ normal_ bernoulli_ exponential_ log_normal_ cauchy_ geometric_ random_".split()
}


def fill(
    name: str, plan: Plan, input: Tensor, generator: Generator | None, *numbers: Any
) -> Tensor:
    recorded = input._node is not None and mode.enabled and check_write(name, input)
    launch = plan(name, input._spec, True)
    state = _DEFAULT_STATE if generator is None else state_of(generator)
    arguments = (input, state) + numbers
    with lock:
        launch(*arguments)
    if recorded:
        record_write(input, _RULES[name], (input,), input._spec)
    return input


def draw(name: str, plan: Plan, spec: Spec, generator: Generator | None, *numbers: Any) -> Tensor:
    """A new tensor of a dense spec."""
    launch, state = plan(name, spec, False), state_of(generator)
    with lock:
        return launch(state, *numbers)


def _renamed(name: str, keywords: dict[str, Any], start: Any) -> Any:
    """PyTorch calls a range's start `from`, which Python can't have as a parameter."""
    start = keywords.pop("from", start)
    if keywords:
        raise TypeError(f"{name} got an unexpected keyword argument {next(iter(keywords))!r}")
    return start


@method(direct=True)
def uniform_(
    input: Tensor,
    from_: float = 0.0,
    to: float = 1.0,
    *,
    generator: Generator | None = None,
    **keywords: float,
) -> Tensor:
    """Fill with numbers drawn evenly from [from, to)."""
    low, dtype = _renamed("uniform_", keywords, from_) if keywords else from_, input._spec.dtype
    if not -3e4 <= low <= to <= 3e4 and dtype.differentiable:  # such a range suits every dtype
        largest = _FLOATS[dtype.to_real().name][1]
        if not (-largest <= low <= to <= largest and to - low <= largest):
            raise RuntimeError(f"uniform_: [{low}, {to}) is not a range that {dtype} can span")
    if generator is not None or (input._node is not None and mode.enabled):
        return fill("uniform_", UNIFORM, input, generator, low, to)
    launch = UNIFORM("uniform_", input._spec, True)
    with lock:
        return launch(input, _DEFAULT_STATE, low, to)


def read_std(name: str, dtype: dtypes.dtype, std: float) -> float:
    """The standard deviation of each real component."""
    if not std >= 0:
        raise RuntimeError(f"{name}: std must not be negative, but is {std}")
    return std / math.sqrt(2) if dtype.is_complex else std


@planner
def _real_normal(spec: Spec) -> Launch | None:
    return None if spec.dtype.is_complex else NORMAL("normal_", spec, True)


@method(direct=True)
def normal_(
    input: Tensor, mean: float = 0.0, std: float = 1.0, *, generator: Generator | None = None
) -> Tensor:
    """Fill from a normal distribution."""
    plain = std >= 0.0 and generator is None and (input._node is None or not mode.enabled)
    if plain and (launch := _real_normal(input._spec)):
        with lock:
            return launch(input, _DEFAULT_STATE, mean, std)
    std = read_std("normal_", input._spec.dtype, std)
    return fill("normal_", NORMAL, input, generator, mean, std)


def _require_positive(name: str, parameter: str, value: float) -> None:
    if not value > 0:
        raise RuntimeError(f"{name}: {parameter} must be positive, but is {value}")


@method(direct=True)
def log_normal_(
    input: Tensor, mean: float = 1.0, std: float = 2.0, *, generator: Generator | None = None
) -> Tensor:
    """Fill with numbers whose logarithms are normal, with this mean and standard deviation."""
    _require_positive("log_normal_", "std", std)
    return fill("log_normal_", _LOG_NORMAL, input, generator, mean, std)


@method(direct=True)
def exponential_(
    input: Tensor, lambd: float = 1.0, *, generator: Generator | None = None
) -> Tensor:
    """Fill from the exponential distribution of rate `lambd`."""
    _require_positive("exponential_", "lambd", lambd)
    return fill("exponential_", EXPONENTIAL, input, generator, lambd)


@method(direct=True)
def cauchy_(
    input: Tensor, median: float = 0.0, sigma: float = 1.0, *, generator: Generator | None = None
) -> Tensor:
    """Fill from a Cauchy distribution."""
    _require_positive("cauchy_", "sigma", sigma)
    return fill("cauchy_", _CAUCHY, input, generator, median, sigma)


@method(direct=True)
def geometric_(input: Tensor, p: float, *, generator: Generator | None = None) -> Tensor:
    """Fill with the number of trials up to a first success, which has probability `p`."""
    if not 0 < p < 1:
        raise RuntimeError(f"geometric_: p must lie strictly between 0 and 1, but is {p}")
    return fill("geometric_", _GEOMETRIC, input, generator, math.log1p(-p))


def _rounded(number: int, bits: int) -> tuple[int, int]:
    """An integer rounded to so many significant bits, and the gap between such numbers."""
    gap = 1 << max(abs(number).bit_length() - bits, 0)
    quotient, rest = divmod(number, gap)
    return (quotient + (2 * rest + quotient % 2 > gap)) * gap, gap


def _narrowed(low: int, high: int, bits: int) -> tuple[int, int]:
    """A range moved inward, where rounding to a float would leave it."""
    after, gap = _rounded(low + 1, bits)
    low = after + gap if after < low else low
    before, gap = _rounded(high - 1, bits)
    return low, before - gap if before >= high else high


def end_of(dtype: dtypes.dtype) -> int:
    """One more than the largest integer up to which the dtype holds them all."""
    if dtype.is_floating_point:
        return (1 << _FLOATS[dtype.name][0]) + 1
    return min(int(dtype.element.highest), _HIGHEST) + 1


@planner
def integer_range(name: str, dtype: dtypes.dtype, low: int, high: int | None) -> tuple[Any, ...]:
    """The plan for integers in [low, high), and its numbers. None is the dtype's own end."""
    require_kind(name, dtype, "buif")
    if not _LOWEST <= low <= _HIGHEST or not _LOWEST <= (high or 0) <= _HIGHEST:
        raise ValueError(f"{name}: the range [{low}, {high}) does not fit in 64 bits")
    start, end = low, end_of(dtype) if high is None else high
    lowest, highest = dtype.element.lowest, dtype.element.highest
    if dtype.is_floating_point:
        bits, highest = _FLOATS[dtype.name]
        lowest = -highest
        start, end = _narrowed(start, end, bits) if start < end else (start, end)
    if start >= end:
        raise RuntimeError(f"{name}: the range [{low}, {high}) holds no value of {dtype}")
    if start < lowest or end - 1 > highest:
        raise RuntimeError(f"{name}: the range [{low}, {high}) does not fit in {dtype}")
    if low == _LOWEST and high is None:
        return _WIDE_INTEGER, 0, 0
    span = end - start
    plan = _WIDE_INTEGER if span >= _WIDE_SPAN else _NARROW_INTEGER
    return plan, start, span if span <= _HIGHEST else span - (1 << 64)


@method(direct=True)
def random_(
    input: Tensor, *bounds: int | None, generator: Generator | None = None, **keywords: int | None
) -> Tensor:
    """Fill with integers: `random_(to)`, `random_(from, to)`, or from 0 to the dtype's limit."""
    dtype = input._spec.dtype
    if keywords:
        last = (keywords.pop("to"),) if "to" in keywords else ()
        first = _renamed("random_", keywords, None)
        bounds = (*bounds, *(() if first is None else (first,)), *last)
    if not bounds:
        require_kind("random_", dtype, "buif")
        span = end_of(dtype)
        plan = _WIDE_INTEGER if dtype.itemsize == 8 else _NARROW_INTEGER
        return fill("random_", plan, input, generator, 0, span if span <= _HIGHEST else _LOWEST)
    low, high = (0, *bounds)[-2:]
    if len(bounds) > 2 or low is None:
        raise TypeError(f"random_ takes (), (to) or (from, to), but got {bounds}")
    plan, *numbers = integer_range(
        "random_", dtype, index(low), high if high is None else index(high)
    )
    return fill("random_", plan, input, generator, *numbers)
