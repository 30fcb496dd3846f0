"""Discrete Fourier transforms over any dimensions."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

from rushlight.core.devices import META
from rushlight.core.plans import Launch, planner
from rushlight.core.shapes import Shape, wrap_dims
from rushlight.core.spec import Spec
from rushlight.core.tensor import Tensor
from rushlight.engine import backend
from rushlight.engine.backend import Call
from rushlight.engine.dispatch.elementwise import to_float
from rushlight.engine.dispatch.reducing import hashable
from rushlight.engine.graph.nodes import Needs, relabelled
from rushlight.engine.graph.recording import record
from rushlight.engine.ops.linalg.lapack import compute
from rushlight.lazy import np

# A transform's adjoint is the opposite transform, with the scaling kept where it was.
_ADJOINT_NORM = {"backward": "forward", "forward": "backward", "ortho": "ortho"}


def _resized(input: Tensor, dims: Shape, sizes: Sequence[int]) -> Tensor:
    """Cut, or pad with zeros, at the end of each dimension."""
    for dim, size in zip(dims, sizes, strict=True):
        length = input._spec.shape[dim]
        if length > size:
            input = input.narrow(dim, 0, size)
        elif length < size:
            padded = input.new_zeros(*input.shape[:dim], size, *input.shape[dim + 1 :])
            padded.narrow(dim, 0, length).copy_(input)
            input = padded
    return input


def _backward(
    grad: Tensor, needs: Needs, kind: str, dims: Shape, sizes: Shape, norm: str
) -> tuple[Tensor]:
    norm = _ADJOINT_NORM[norm]
    if kind in ("fft", "ifft"):
        return (transform("ifft" if kind == "fft" else "fft", grad, sizes, dims, norm),)
    if kind == "rfft":
        # `irfft` counts each frequency for its mirror image too, but for those that have none.
        shared = grad * 0.5
        for alone in (0,) if sizes[-1] % 2 else (0, sizes[-1] // 2):
            shared.narrow(dims[-1], alone, 1).mul_(2)
        return (transform("irfft", shared, sizes, dims, norm),)
    half = transform("rfft", grad, sizes, dims, norm)
    # These also stood for their mirror images.
    half.narrow(dims[-1], 1, (sizes[-1] - 1) // 2).mul_(2)
    return (half,)


_RULES = {
    kind: relabelled(_backward, f"Fft{label}Backward0")[0]
    for kind, label in (("fft", "C2C"), ("ifft", "C2C"), ("rfft", "R2C"), ("irfft", "C2R"))
}


def _dims_and_sizes(kind: str, spec: Spec, sizes: Any, dim: Any) -> tuple[Shape, Shape]:
    shape = spec.shape
    if not shape:
        raise IndexError(f"{kind}: a 0-dim tensor has no dimension to transform")
    sizes = (sizes,) if isinstance(sizes, int) else sizes
    if dim is None and sizes is not None:
        if len(sizes) > len(shape):
            raise RuntimeError(f"{kind}: got {len(sizes)} lengths for {spec}")
        dim = range(-len(sizes), 0)
    dims = wrap_dims(kind, dim, len(shape))
    defaults = [shape[each] for each in dims]
    if kind == "irfft" and dims:
        defaults[-1] = 2 * (defaults[-1] - 1)
    sizes = defaults if sizes is None else sizes
    if len(sizes) != len(dims) or ("r" in kind and not dims):
        raise RuntimeError(f"{kind}: got the lengths {list(sizes)} for the dimensions {list(dims)}")
    sizes = tuple(
        default if size == -1 else size for size, default in zip(sizes, defaults, strict=True)
    )
    if min(sizes, default=1) < 1:
        raise RuntimeError(f"{kind}: invalid number of data points {list(sizes)} for {spec}")
    return dims, sizes


@planner
def _plan_launch(kind: str, signal: Spec, dims: Shape, sizes: Shape, norm: str) -> Launch:
    """For a signal that already has the dtype and the lengths that the transform reads."""
    shape = list(signal.shape)
    shape[dims[-1]] = sizes[-1] // 2 + 1 if kind == "rfft" else sizes[-1]
    dtype = signal.dtype.to_real() if kind == "irfft" else signal.dtype.to_complex()
    if signal.device is not META and backend.offers(signal.device, "fft.transform"):
        call = Call(kind, [signal.fresh(dtype, shape)], [signal])
        return backend.plan("fft.transform", call, kind, dims, sizes, norm)
    if len(dims) == 1:
        return partial(compute, kind, getattr(np.fft, kind), n=sizes[0], axis=dims[0], norm=norm)
    return partial(compute, kind, getattr(np.fft, f"{kind}n"), s=sizes, axes=dims, norm=norm)


@planner
def _plan(kind: str, spec: Spec, given_sizes: Any, dim: Any, given_norm: str | None) -> Launch:
    norm, dtype = given_norm or "backward", to_float(spec.dtype)
    if norm not in _ADJOINT_NORM:
        raise RuntimeError(f"{kind}: norm is one of {list(_ADJOINT_NORM)}, not {norm!r}")
    if dtype.element.kind != "f" or (kind == "rfft" and dtype.is_complex):
        raise RuntimeError(f"{kind} does not take {dtype}")
    dims, sizes = _dims_and_sizes(kind, spec, given_sizes, dim)
    if not dims:
        return lambda input: input.to(dtype.to_complex(), copy=True)
    read = (*sizes[:-1], sizes[-1] // 2 + 1) if kind == "irfft" else sizes
    dtype = dtype.to_complex() if kind == "irfft" else dtype
    fits = dtype is spec.dtype and read == tuple(spec.shape[each] for each in dims)

    def run(signal: Tensor) -> Tensor:
        if not fits:
            signal = _resized(signal.to(dtype), dims, read)
        result: Tensor = _plan_launch(kind, signal._spec, dims, sizes, norm)(signal)
        if signal._node is not None:
            record(result, _RULES[kind], (signal,), kind, dims, sizes, norm)
        return result

    return run


def transform(kind: str, input: Tensor, sizes: Any, dim: Any, norm: str | None) -> Tensor:
    """`kind` is fft, ifft, rfft (real to half a spectrum) or irfft (the reverse)."""
    return _plan(kind, input._spec, hashable(sizes), hashable(dim), norm)(input)


def hermitian(input: Tensor, sizes: Any, dim: Any, norm: str | None, inverse: bool) -> Tensor:
    """Between half of a Hermitian signal and its real spectrum."""
    opposite = _ADJOINT_NORM.get(norm or "backward", norm)
    if inverse:
        return transform("rfft", input, sizes, dim, opposite).conj_physical()
    return transform("irfft", input.conj(), sizes, dim, opposite)
