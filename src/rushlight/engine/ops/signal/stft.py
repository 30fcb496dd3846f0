"""Sampled signals: the short-time Fourier transform, and integration."""

from __future__ import annotations

from typing import Any

from rushlight.core.shapes import Dims, wrap_dims
from rushlight.core.tensor import Number, Tensor
from rushlight.engine.dispatch.registry import FUNCTIONS, function, op
from rushlight.engine.graph.recording import flat
from rushlight.engine.ops.layers.padding import constant_pad_nd, plan_edges
from rushlight.engine.ops.signal.fft import transform


def _centred(window: Tensor, n_fft: int) -> Tensor:
    spare = n_fft - len(window)
    return constant_pad_nd(window, (spare // 2, spare - spare // 2))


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
    margins = (int(n_fft) // 2,) * 2
    if center and pad_mode == "constant":
        input = constant_pad_nd(input, margins)
    elif center:
        rows = input.unsqueeze(0)
        input = flat(plan_edges(rows._spec, margins, pad_mode)(rows)).squeeze(0)
    taper = _centred(window, n_fft)
    kind = "fft" if is_complex or onesided is False else "rfft"
    frames = input.unfold(-1, n_fft, hop) * taper
    spectrum = transform(kind, frames, None, -1, "ortho" if normalized else None).mT
    return FUNCTIONS["view_as_real"](spectrum) if return_complex is False else spectrum


@op
def istft(
    input: Tensor,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Tensor | None = None,
    center: bool = True,
    normalized: bool = False,
    onesided: bool | None = None,
    length: int | None = None,
    return_complex: bool = False,
) -> Tensor:
    """The signal whose `stft` is nearest to the given one."""
    if input.ndim not in (2, 3) or not input.is_complex() or not input.numel():
        raise RuntimeError(f"istft: expected complex frequencies by frames, not {input._spec}")
    hop = n_fft // 4 if hop_length is None else hop_length
    width = n_fft if win_length is None else win_length
    window = input.real.new_ones(width) if window is None else window
    if not 0 < hop <= width <= n_fft or window.shape != (width,):
        raise RuntimeError(f"istft: n_fft={n_fft}, hop_length={hop} and {window._spec} don't fit")
    onesided = input.size(-2) != n_fft if onesided is None else onesided
    bins = n_fft // 2 + 1 if onesided else n_fft
    if input.size(-2) != bins or (return_complex and onesided):
        raise RuntimeError(f"istft: can't invert {input._spec} with {n_fft=} and {onesided=}")
    taper = _centred(window, n_fft)
    kind = "ifft" if return_complex else "irfft"
    frames = transform(kind, input.mT, n_fft, -1, "ortho" if normalized else None) * taper
    total = n_fft + hop * (input.size(-1) - 1)
    places = FUNCTIONS["arange"](total, device=input.device).unfold(0, n_fft, hop).flatten()
    start = n_fft // 2 if center else 0
    kept = slice(start, total - start if length is None else start + length)

    def overlapped(parts: Tensor) -> Tensor:
        sums = parts.new_zeros((*parts.shape[:-2], total)).index_add(-1, places, parts.flatten(-2))
        return sums[..., kept]

    envelope = overlapped(taper.square().expand(input.size(-1), -1))
    if (envelope.abs() < 1e-11).any():
        raise RuntimeError("istft: the overlapping windows add up to zero somewhere")
    signal = overlapped(frames) / envelope
    return signal if length is None else constant_pad_nd(signal, (0, length - signal.size(-1)))


def _slopes(y: Tensor, dim: int, spacing: Any, edge_order: int) -> Tensor:
    """Derivatives of the parabolas through each three neighbours, or at the edges perhaps of lines."""
    y = y.movedim(dim, -1)
    count = y.size(-1)
    if count <= edge_order:
        raise RuntimeError(f"gradient: dimension {dim} needs more than {edge_order} samples")
    if not getattr(spacing, "ndim", 0):
        gaps = y.new_ones(count - 1) * (1 if spacing is None else spacing)
    elif spacing.shape == (count,):
        gaps = spacing.diff()
    else:
        raise RuntimeError(f"gradient: {spacing._spec} can't be the coordinates of {count} samples")
    lines = y.diff() / gaps
    bends = lines.diff() / (gaps[:-1] + gaps[1:])
    first, inner, last = lines[..., :1], lines[..., :-1] + bends * gaps[:-1], lines[..., -1:]
    if edge_order == 2:
        first, last = first - bends[..., :1] * gaps[0], last + bends[..., -1:] * gaps[-1]
    return FUNCTIONS["cat"]([first, inner, last], -1).movedim(-1, dim)


@function
def gradient(
    input: Tensor, *, spacing: Any = None, dim: Dims = None, edge_order: int = 1
) -> tuple[Tensor, ...]:
    """Estimates of the derivative along each dimension. `spacing` gives steps or coordinates."""
    dims = wrap_dims("gradient", dim, input._spec.ndim)
    spacings = spacing if isinstance(spacing, (list, tuple)) else [spacing] * len(dims)
    if len(spacings) != len(dims) or edge_order not in (1, 2):
        raise RuntimeError(
            f"gradient: {len(dims)} dimensions can't take {len(spacings)} spacings and {edge_order=}"
        )
    input = input if input.dtype.differentiable else input.long()  # so that differences don't wrap
    return tuple(_slopes(input, *pair, edge_order) for pair in zip(dims, spacings, strict=True))


def _trapezoids(name: str, y: Tensor, x: Tensor | None, dx: Number | None, dim: int) -> Tensor:
    if x is not None and dx is not None:
        raise TypeError(f"{name}: give x or dx, not both")
    if not y.dtype.differentiable:
        y = y.long()  # narrower neighbours would wrap around when added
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
    if x is None and y.size(dim):  # the two ends count half as much as the other samples
        y = y if y.dtype.differentiable else y.long()
        area = y.sum(dim) - (y.select(dim, 0) + y.select(dim, -1)) * 0.5
        return area * (1 if dx is None else dx)
    return _trapezoids("trapezoid", y, x, dx, dim).sum(dim % y.ndim - y.ndim)


@function
def cumulative_trapezoid(
    y: Tensor, x: Tensor | None = None, *, dx: Number | None = None, dim: int = -1
) -> Tensor:
    """`trapezoid` up to each sample after the first."""
    return _trapezoids("cumulative_trapezoid", y, x, dx, dim).cumsum(dim % y.ndim - y.ndim)
