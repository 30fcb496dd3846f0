"""Evenly spaced numbers."""

from __future__ import annotations

import math
import warnings
from functools import partial
from typing import Any

from rushlight.core import dtypes
from rushlight.core.plans import Launch, integers, planner
from rushlight.core.promotion import common_dtype
from rushlight.core.spec import Spec
from rushlight.core.tensor import Number, Tensor
from rushlight.engine import backend
from rushlight.engine.backend import Call
from rushlight.engine.dispatch.fitting import check_fits
from rushlight.engine.dispatch.reducing import require_kind
from rushlight.engine.dispatch.registry import function
from rushlight.engine.formulas import sequences
from rushlight.engine.ops.creation.creating import (
    Maker,
    Options,
    describe,
    factory,
    finishing,
    read_number,
    run_once,
    spec_of_out,
)

Bound = Tensor | Number


@planner
def _generator(name: str, spec: Spec, formula: Any, in_place: bool, *kinds: type) -> Launch:
    require_kind(name, spec.dtype, "uif")
    nanoseconds = {sequences.powers: 8, sequences.exponentials: 1}.get(formula, 0.1)
    call = Call(name, [spec if in_place else spec.fresh()], kinds, in_place)
    return backend.plan("positions.generate", call, formula, nanoseconds)


def _generated(name: str, spec: Spec, formula: Any, options: Options, *numbers: Any) -> Maker:
    in_place = options.get("out") is not None and spec.contiguous
    kinds = [each.__class__ for each in numbers]  # a symbol shows the class of its value
    launch = _generator(name, spec, formula, in_place, *kinds)
    write = (lambda out: launch(out, *numbers)) if in_place else None
    return finishing(partial(launch, *numbers), options, write)


def _read_steps(name: str, *given: Any) -> tuple[Any, Any, Any]:
    start, end, step = given
    if not start.__class__ is end.__class__ is step.__class__ is int:
        numbers: list[Any] = [read_number(name, each) for each in given]
        start, end, step = numbers
        if complex in map(type, numbers) or not (math.isfinite(start) and math.isfinite(end)):
            raise RuntimeError(f"{name}: can't count from {start} to {end} by {step}")
    if not ((step > 0 and end >= start) or (step < 0 and end <= start)):
        raise RuntimeError(f"{name}: a step of {step} does not lead from {start} to {end}")
    return start, end, step


def _stepped(name: str, spec: Spec, start: Any, step: Any, options: Options) -> Maker:
    if spec.dtype.differentiable:
        start, step = start * 1.0, step * 1.0
    else:
        start, step = (each if each.__class__ is int else int(each) for each in (start, step))
    return _generated(name, spec, sequences.stepped, options, start, step)


def _count(name: str, start: float, end: float, step: float) -> float:
    count = (end - start) / step
    if count >= 1 << 63:
        raise RuntimeError(f"{name}: from {start} to {end} by {step} is too many elements")
    return count


@factory
def arange(
    start: Bound | None = None, end: Bound | None = None, step: Bound = 1, **options: Any
) -> Maker:
    """The numbers from `start` (or 0) up to but without `end`."""
    if end is None:
        start, end = 0, start
    low, high, by = _read_steps("arange", 0 if start is None else start, end, step)
    out = spec_of_out(options)
    exact = float not in (type(low), type(high), type(by))
    if not exact and options.get("dtype", getattr(out, "dtype", None)) in (dtypes.int64, int):
        low, high, by = _read_steps("arange", int(low), int(high), int(by))
        exact = True
    count = -((low - high) // by) if exact else math.ceil(_count("arange", low, high, by))
    shape = out.shape if out and out.numel == count else (count,)
    spec = describe("arange", shape, options, dtypes.int64 if exact else None)
    return _stepped("arange", spec, low, by, options)


@function(name="range")
def inclusive_range(start: Bound, end: Bound, step: Bound = 1, **options: Any) -> Tensor:
    """The numbers from `start` up to and with `end`. Deprecated: use `arange`."""
    warnings.warn("range is deprecated: use arange, which leaves out the end", stacklevel=3)
    low, high, by = _read_steps("range", start, end, step)
    spec = describe("range", (int(_count("range", low, high, by) + 1),), options)
    return run_once(_stepped("range", spec, low, by, options), options)


def _read_span(
    name: str, start: Bound, end: Bound, steps: int, options: Options
) -> tuple[Any, ...]:
    """The result's spec and the two ends."""
    for each in (start, end):
        if isinstance(each, Tensor) and each._spec.ndim:
            raise RuntimeError(f"{name}: an end must be a number or 0-dim, not {each._spec}")
    # Adding zero drops the sign of -0.0, which a remembered call can't tell from 0.0.
    first, last = read_number(name, start) + 0, read_number(name, end) + 0
    is_complex = type(first) is complex or type(last) is complex
    spec = describe(
        name, integers([steps]), options, common_dtype([complex]) if is_complex else None
    )
    if is_complex and not spec.dtype.is_complex:
        raise RuntimeError(f"{name}: complex ends need a complex dtype, not {spec.dtype}")
    for each in (first, last):
        check_fits(name, each, spec.dtype)
    return spec, first, last


def _whole(end: float, dtype: dtypes.dtype) -> int:
    """An end as an element of an integer dtype: a negative one wraps into an unsigned dtype."""
    return int(end) % (1 << 8 * dtype.itemsize) if dtype.kind == "u" else int(end)


def _spaced(spec: Spec, start: Any, end: Any, options: Options) -> Maker:
    dtype = spec.dtype
    if dtype.is_complex:
        part = spec.fresh(dtype.to_real())
        real = _spaced(part, start.real, end.real, {})
        imaginary = _spaced(part, start.imag, end.imag, {})
        return finishing(lambda: real() + imaginary() * 1j, options)
    if not dtype.is_floating_point:
        start, end = _whole(start, dtype), _whole(end, dtype)
    formula = sequences.spaced_single if dtype is dtypes.float32 else sequences.spaced
    return _generated("linspace", spec, formula, options, float(start), float(end), spec.numel)


@factory
def linspace(start: Bound, end: Bound, steps: int = 100, **options: Any) -> Maker:
    """`steps` evenly spaced numbers from `start` to `end`, both included."""
    spec, first, last = _read_span("linspace", start, end, steps, options)
    return _spaced(spec, first, last, options)


@factory
def logspace(
    start: Bound, end: Bound, steps: int = 100, base: float = 10.0, **options: Any
) -> Maker:
    """`base` raised to each of `linspace(start, end, steps)`."""
    spec, first, last = _read_span("logspace", start, end, steps, options)
    if spec.dtype.is_complex:
        exponents = _spaced(spec.fresh(dtypes.complex128), first, last, {})
        return finishing(lambda: (base ** exponents()).to(spec.dtype), options)
    formula: Any = sequences.powers
    if not spec.dtype.is_floating_point:
        first, last = _whole(first, spec.dtype), _whole(last, spec.dtype)
    elif spec.dtype is not dtypes.float64 and 0 < base < math.inf:
        formula, base = sequences.exponentials, math.log(base)
    numbers = float(first), float(last), spec.numel, float(base)
    return _generated("logspace", spec, formula, options, *numbers)
