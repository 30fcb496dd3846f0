"""Discrete Fourier transforms."""

from __future__ import annotations

import sys
from collections.abc import Callable
from functools import partial
from operator import index
from types import ModuleType
from typing import Any

from rushlight.core import dtypes
from rushlight.core.shapes import Dims, wrap_dims
from rushlight.core.tensor import Tensor
from rushlight.engine.dispatch.registry import FUNCTIONS, Function, public_in
from rushlight.engine.ops.signal import fft as fourier
from rushlight.engine.ops.tensor import old_spellings

_published = public_in("fft")


def _family(name: str, what: str, transform: Callable[..., Tensor]) -> list[Function]:
    """A transform over one, two and any number of dimensions."""

    def one(input: Tensor, n: int | None = None, dim: int = -1, norm: str | None = None) -> Tensor:
        if n == -1:
            raise RuntimeError(f"{name}: invalid number of data points ({n})")
        return transform(input, n if n is None else index(n), index(dim), norm)

    def two(input: Tensor, s: Any = None, dim: Dims = (-2, -1), norm: str | None = None) -> Tensor:
        return transform(input, s, dim, norm)

    def many(input: Tensor, s: Any = None, dim: Dims = None, norm: str | None = None) -> Tensor:
        return transform(input, s, dim, norm)

    forms = (
        (one, "", "one dimension"),
        (two, "2", "two dimensions"),
        (many, "n", "several dimensions"),
    )
    for form, _, over in forms:
        form.__doc__ = f"{what}, over {over}."
    return [_published(form, name + ending) for form, ending, _ in forms]


fft, fft2, fftn = _family("fft", "The Fourier transform", partial(fourier.transform, "fft"))
ifft, ifft2, ifftn = _family("ifft", "The inverse of `fft`", partial(fourier.transform, "ifft"))
rfft, rfft2, rfftn = _family(
    "rfft", "Half the spectrum of a real signal", partial(fourier.transform, "rfft")
)
irfft, irfft2, irfftn = _family(
    "irfft", "The inverse of `rfft`", partial(fourier.transform, "irfft")
)
hfft, hfft2, hfftn = _family(
    "hfft", "The spectrum of a Hermitian signal", partial(fourier.hermitian, inverse=False)
)
ihfft, ihfft2, ihfftn = _family(
    "ihfft", "The inverse of `hfft`", partial(fourier.hermitian, inverse=True)
)


def _shifted(name: str, input: Tensor, dim: Dims, direction: int) -> Tensor:
    dims = wrap_dims(name, dim, input._spec.ndim)
    return input.roll([direction * (input.size(each) // 2) for each in dims], dims)


@_published
def fftshift(input: Tensor, dim: Dims = None) -> Tensor:
    """A spectrum with its zero frequency moved to the middle."""
    return _shifted("fftshift", input, dim, 1)


@_published
def ifftshift(input: Tensor, dim: Dims = None) -> Tensor:
    """The inverse of `fftshift`."""
    return _shifted("ifftshift", input, dim, -1)


def _frequencies(start: int, stop: int, length: float, options: dict[str, Any]) -> Tensor:
    dtype = dtypes.as_dtype(options.pop("dtype", None))
    if not dtype.differentiable:
        raise RuntimeError(f"frequencies need a floating-point or complex dtype, not {dtype}")
    requires_grad = options.pop("requires_grad", False)
    steps = FUNCTIONS["arange"](start, stop, dtype=dtypes.float64, **options).roll(start)
    return (steps / length).to(dtype).requires_grad_(requires_grad)


@_published
def fftfreq(n: int, d: float = 1.0, **options: Any) -> Tensor:
    """The frequency of each element of `fft`, for `n` samples `d` apart."""
    return _frequencies(-(n // 2), n - n // 2, n * d, options)


@_published
def rfftfreq(n: int, d: float = 1.0, **options: Any) -> Tensor:
    """The frequency of each element of `rfft`."""
    return _frequencies(0, n // 2 + 1, n * d, options)


class _CallableModule(ModuleType):
    __call__ = staticmethod(old_spellings.fft)


sys.modules[__name__].__class__ = _CallableModule
