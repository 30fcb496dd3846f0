"""The windows that taper a signal's frames."""

from __future__ import annotations

from functools import partial
from typing import Any

from rushlight.core.shapes import as_shape
from rushlight.engine import backend
from rushlight.engine.backend import Call
from rushlight.engine.formulas import sequences
from rushlight.engine.ops.creation.creating import Maker, Options, describe, factory, finishing


def _window(name: str, length: int, periodic: bool, options: Options, *weights: float) -> Maker:
    """A sum of three cosines with the given weights, or without any a triangle."""
    spec = describe(name, as_shape(name, [length]), options)
    if not spec.dtype.is_floating_point:
        raise RuntimeError(f"{name}: expected a floating-point dtype, not {spec.dtype}")
    numbers = (spec.numel - (not periodic), *weights) if spec.numel > 1 else (1, 1, 0, 0)
    formula = sequences.cosines if len(numbers) > 1 else sequences.triangle
    call = Call(name, [spec.fresh()], [float] * len(numbers))
    launch = backend.plan("positions.generate", call, formula, 1)
    return finishing(partial(launch, *map(float, numbers)), options)


@factory
def hann_window(window_length: int, periodic: bool = True, **options: Any) -> Maker:
    """A raised cosine that falls to zero."""
    return _window("hann_window", window_length, periodic, options, 0.5, -0.5, 0)


@factory
def hamming_window(
    window_length: int,
    periodic: bool = True,
    alpha: float = 0.54,
    beta: float = 0.46,
    **options: Any,
) -> Maker:
    """A cosine of amplitude `beta`, raised by `alpha`."""
    return _window("hamming_window", window_length, periodic, options, alpha, -beta, 0)


@factory
def blackman_window(window_length: int, periodic: bool = True, **options: Any) -> Maker:
    """A window of three cosine terms."""
    return _window("blackman_window", window_length, periodic, options, 0.42, -0.5, 0.08)


@factory
def bartlett_window(window_length: int, periodic: bool = True, **options: Any) -> Maker:
    """A triangular window."""
    return _window("bartlett_window", window_length, periodic, options)
