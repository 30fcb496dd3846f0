"""The windows that taper a signal's frames."""

from __future__ import annotations

from functools import partial
from typing import Any

from rushlight.core.shapes import as_shape
from rushlight.engine import backend
from rushlight.engine.backend import Call
from rushlight.engine.formulas.sequences import cosines, kaiser, triangle
from rushlight.engine.ops.creation.creating import Maker, Options, describe, factory, finishing


def _window(
    name: str, length: int, periodic: bool, options: Options, formula: Any, *parameters: float
) -> Maker:
    """The formula takes a position, the period and the parameters."""
    spec = describe(name, as_shape(name, [length]), options)
    if not spec.dtype.is_floating_point:
        raise RuntimeError(f"{name}: expected a floating-point dtype, not {spec.dtype}")
    numbers = (spec.numel - (not periodic), *parameters)
    if spec.numel < 2:  # a lone sample is 1
        formula, numbers = cosines, (1, 1, 0, 0)
    call = Call(name, [spec.fresh()], [float] * len(numbers))
    launch = backend.plan("positions.generate", call, formula, 1)
    return finishing(partial(launch, *map(float, numbers)), options)


@factory
def hann_window(window_length: int, periodic: bool = True, **options: Any) -> Maker:
    """A raised cosine that falls to zero."""
    return _window("hann_window", window_length, periodic, options, cosines, 0.5, -0.5, 0)


@factory
def hamming_window(
    window_length: int,
    periodic: bool = True,
    alpha: float = 0.54,
    beta: float = 0.46,
    **options: Any,
) -> Maker:
    """A cosine of amplitude `beta`, raised by `alpha`."""
    return _window("hamming_window", window_length, periodic, options, cosines, alpha, -beta, 0)


@factory
def blackman_window(window_length: int, periodic: bool = True, **options: Any) -> Maker:
    """A window of three cosine terms."""
    return _window("blackman_window", window_length, periodic, options, cosines, 0.42, -0.5, 0.08)


@factory
def bartlett_window(window_length: int, periodic: bool = True, **options: Any) -> Maker:
    """A triangular window."""
    return _window("bartlett_window", window_length, periodic, options, triangle)


@factory
def kaiser_window(
    window_length: int, periodic: bool = True, beta: float = 12.0, **options: Any
) -> Maker:
    """A window shaped by `i0`. A larger `beta` makes it narrower."""
    return _window("kaiser_window", window_length, periodic, options, kaiser, beta)
