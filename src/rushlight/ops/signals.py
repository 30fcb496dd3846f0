"""Sampled signals: windows, the short-time Fourier transform, and integration."""

from __future__ import annotations

import math
from typing import Any

from rushlight.core import dtypes
from rushlight.core.tensor import Number, Tensor
from rushlight.ops.creating import describe, hand_over
from rushlight.ops.fourier import transform
from rushlight.ops.padding import constant_pad_nd, plan_edges
from rushlight.ops.registry import FUNCTIONS, function, op


def _window(
    name: str, length: int, periodic: bool, options: dict[str, Any], *weights: float
) -> Tensor:
    """A sum of cosines with the given weights, or without any a triangle."""
    spec = describe(name, (length,), options)
    if not spec.dtype.is_floating_point:
        raise RuntimeError(f"{name}: expected a floating-point dtype, not {spec.dtype}")
    steps = FUNCTIONS["arange"](length, dtype=dtypes.float64, device=spec.device)
    phase = steps / (length - (not periodic))
    values = 0 if weights else 1 - (2 * phase - 1).abs()
    for harmonic, weight in enumerate(weights):
        values = values + weight * (phase * (math.tau * harmonic)).cos()
    return hand_over((steps + 1 if length == 1 else values).to(spec.dtype), options)


@function
def hann_window(window_length: int, periodic: bool = True, **options: Any) -> Tensor:
    """A raised cosine that falls to zero."""
    return _window("hann_window", window_length, periodic, options, 0.5, -0.5)


@function
def hamming_window(
    window_length: int,
    periodic: bool = True,
    alpha: float = 0.54,
    beta: float = 0.46,
    **options: Any,
) -> Tensor:
    """A cosine of amplitude `beta`, raised by `alpha`."""
    return _window("hamming_window", window_length, periodic, options, alpha, -beta)


@function
def blackman_window(window_length: int, periodic: bool = True, **options: Any) -> Tensor:
    """A window of three cosine terms."""
    return _window("blackman_window", window_length, periodic, options, 0.42, -0.5, 0.08)


@function
def bartlett_window(window_length: int, periodic: bool = True, **options: Any) -> Tensor:
    """A triangular window."""
    return _window("bartlett_window", window_length, periodic, options)


@op
def stft(
    input: Tensor,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Tensor | None = None,
    center: bool = True,
    pad_mode: str = "reflect",
    normalized: bool = False,
    onesided: bool | None = None,
    return_complex: bool | None = None,
) -> Tensor:
    """The Fourier transforms of overlapping frames, as frequencies by frames."""
    hop = n_fft // 4 if hop_length is None else hop_length
    length = n_fft if win_length is None else win_length
    window = input.new_ones(length) if window is None else window
    is_complex = input.is_complex() or window.is_complex()
    if input.ndim not in (1, 2) or not input.dtype.differentiable or (onesided and is_complex):
        raise RuntimeError(f"stft: can't transform {input._spec} with onesided={onesided}")
    if hop <= 0 or not 0 < length <= n_fft or window.shape != (length,):
        raise RuntimeError(
            f"stft: n_fft={n_fft}, hop_length={hop} and the window {window._spec} don't fit"
        )
    if return_complex is None and not is_complex:
        raise RuntimeError("stft: pass return_complex=True")
    margins = (n_fft // 2, n_fft // 2)
    if center and pad_mode == "constant":
        input = constant_pad_nd(input, margins)
    elif center:
        rows = input.unsqueeze(0)
        input = plan_edges(rows._spec, margins, pad_mode)(rows).squeeze(0)
    taper = window.new_zeros(n_fft)
    taper.narrow(0, (n_fft - length) // 2, length).copy_(window)
    kind = "fft" if is_complex or onesided is False else "rfft"
    frames = input.unfold(-1, n_fft, hop) * taper
    spectrum = transform(kind, frames, None, -1, "ortho" if normalized else None).mT
    return FUNCTIONS["view_as_real"](spectrum) if return_complex is False else spectrum


def _trapezoids(name: str, y: Tensor, x: Tensor | None, dx: Number | None, dim: int) -> Tensor:
    if x is not None and dx is not None:
        raise TypeError(f"{name}: give x or dx, not both")
    count = max(y.size(dim) - 1, 0)
    heights = (y.narrow(dim, 0, count) + y.narrow(dim, y.size(dim) - count, count)) / 2
    if x is None:
        return heights if dx is None else heights * dx
    dim = dim % y.ndim - y.ndim
    if x.ndim == 1 and len(x) != y.size(dim):
        raise RuntimeError(f"{name}: {y._spec} needs {y.size(dim)} sample points, not {len(x)}")
    x = x.reshape(len(x), *[1] * (-1 - dim)) if x.ndim == 1 else x[(None,) * (y.ndim - x.ndim)]
    return heights * x.diff(dim=dim)


@function(aliases="trapz")
def trapezoid(
    y: Tensor, x: Tensor | None = None, *, dx: Number | None = None, dim: int = -1
) -> Tensor:
    """The area under samples taken at `x`, or `dx` apart, by the trapezoid rule."""
    return _trapezoids("trapezoid", y, x, dx, dim).sum(dim % y.ndim - y.ndim)


@function
def cumulative_trapezoid(
    y: Tensor, x: Tensor | None = None, *, dx: Number | None = None, dim: int = -1
) -> Tensor:
    """`trapezoid` up to each sample after the first."""
    return _trapezoids("cumulative_trapezoid", y, x, dx, dim).cumsum(dim % y.ndim - y.ndim)
