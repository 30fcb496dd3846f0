"""Windows of `M` samples. With `sym=False` they are periodic, as spectral analysis wants.

Each also takes `dtype` (float32 or float64), `layout`, `device` and `requires_grad`.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from typing import Any

import rushlight
from rushlight.core.tensor import Tensor

__all__ = [
    "bartlett",
    "blackman",
    "cosine",
    "exponential",
    "gaussian",
    "general_cosine",
    "general_hamming",
    "hamming",
    "hann",
    "kaiser",
    "nuttall",
]


def _window(
    name: str,
    length: int,
    sym: bool,
    shape: Callable[[Tensor, int], Tensor],
    *,
    dtype: Any = None,
    layout: Any = rushlight.strided,
    device: Any = None,
    requires_grad: bool = False,
) -> Tensor:
    """`shape` takes each sample's distance from the middle, in float64, and the width."""
    dtype = rushlight.get_default_dtype() if dtype is None else dtype
    if length < 0:
        raise ValueError(f"{name} requires non-negative window length, got M={length}")
    if layout is not rushlight.strided:
        raise ValueError(f"{name}: a window is strided, and can't have the layout {layout}")
    if dtype not in (rushlight.float32, rushlight.float64):
        raise ValueError(f"{name}: the dtype must be float32 or float64, not {dtype}")
    width = length - 1 if sym or length == 1 else length
    offsets = rushlight.arange(length, dtype=rushlight.float64, device=device) - width / 2
    return shape(offsets, width or 1).to(dtype).requires_grad_(requires_grad)


def _cosines(name: str, length: int, sym: bool, weights: list[float], **options: Any) -> Tensor:
    def shape(offsets: Tensor, width: int) -> Tensor:
        if length < 2:
            return rushlight.ones_like(offsets)
        if not weights:
            raise ValueError(f"{name}: there must be at least one coefficient")
        angles = offsets * (math.tau / width)
        return rushlight.stack([w * (k * angles).cos() for k, w in enumerate(weights)]).sum(0)

    return _window(name, length, sym, shape, **options)


def general_cosine(M: int, *, a: Iterable[float], sym: bool = True, **options: Any) -> Tensor:
    """A sum of harmonics about the middle, with the weights `a`."""
    return _cosines("general_cosine", M, sym, list(a), **options)


def general_hamming(M: int, *, alpha: float = 0.54, sym: bool = True, **options: Any) -> Tensor:
    """A cosine of amplitude `1 - alpha`, raised by `alpha`."""
    return _cosines("general_hamming", M, sym, [alpha, 1 - alpha], **options)


def hamming(M: int, *, sym: bool = True, **options: Any) -> Tensor:
    """A raised cosine that falls to 0.08."""
    return _cosines("hamming", M, sym, [0.54, 0.46], **options)


def hann(M: int, *, sym: bool = True, **options: Any) -> Tensor:
    """A raised cosine that falls to zero."""
    return _cosines("hann", M, sym, [0.5, 0.5], **options)


def blackman(M: int, *, sym: bool = True, **options: Any) -> Tensor:
    """A window of three cosine terms."""
    return _cosines("blackman", M, sym, [0.42, 0.5, 0.08], **options)


def nuttall(M: int, *, sym: bool = True, **options: Any) -> Tensor:
    """The window of four cosine terms that has the lowest side lobes."""
    return _cosines("nuttall", M, sym, [0.3635819, 0.4891775, 0.1365995, 0.0106411], **options)


def bartlett(M: int, *, sym: bool = True, **options: Any) -> Tensor:
    """A triangular window."""
    return _window("bartlett", M, sym, lambda x, width: 1 - (2 * x / width).abs(), **options)


def cosine(M: int, *, sym: bool = True, **options: Any) -> Tensor:
    """Half a period of a sine."""
    return _window("cosine", M, sym, lambda x, width: (x * math.pi / (width + 1)).cos(), **options)


def exponential(
    M: int, *, center: float | None = None, tau: float = 1.0, sym: bool = True, **options: Any
) -> Tensor:
    """A window that falls by a factor of e for every `tau` samples from `center`."""
    if tau <= 0:
        raise ValueError(f"exponential: tau must be positive, not {tau}")
    if sym and center is not None:
        raise ValueError("exponential: a symmetric window takes no center; pass sym=False")

    def shape(offsets: Tensor, width: int) -> Tensor:
        distances = offsets if center is None else offsets - offsets[:1] - center
        return (-distances.abs() / tau).exp()

    return _window("exponential", M, sym, shape, **options)


def gaussian(M: int, *, std: float = 1.0, sym: bool = True, **options: Any) -> Tensor:
    """A bell curve with a standard deviation of `std` samples."""
    if std <= 0:
        raise ValueError(f"gaussian: std must be positive, not {std}")
    return _window("gaussian", M, sym, lambda x, width: (-0.5 * (x / std) ** 2).exp(), **options)


def kaiser(M: int, *, beta: float = 12.0, sym: bool = True, **options: Any) -> Tensor:
    """A window shaped by `i0`. A larger `beta` makes it narrower."""
    if beta < 0:
        raise ValueError(f"kaiser: beta can't be negative, but is {beta}")

    def shape(offsets: Tensor, width: int) -> Tensor:
        return rushlight.kaiser_window(M, not sym, beta, dtype=offsets.dtype, device=offsets.device)

    return _window("kaiser", M, sym, shape, **options)
