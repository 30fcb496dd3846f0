"""Batching rules for Fourier transforms."""

from __future__ import annotations

from typing import Any

from rushlight.engine.transforms.batching.batched import Batched
from rushlight.engine.transforms.batching.declaring import Call, composed, nested_rule
from rushlight.engine.transforms.batching.kinds import folded, unfolded
from rushlight.engine.transforms.batching.loop import LOOP


def _transforms(ending: str) -> str:
    return " ".join(f"fft.{kind}{ending}" for kind in "fft ifft rfft irfft hfft ihfft".split())


@nested_rule(_transforms(""))
def _along_one(call: Call, input: Batched, n: Any = None, dim: int = -1, norm: Any = None) -> Any:
    ndim = input._spec.ndim
    return call(input.value, n, call.dim(dim, ndim), norm) if ndim else LOOP


@nested_rule(_transforms("n"))
def _along_many(
    call: Call, input: Batched, s: Any = None, dim: Any = None, norm: Any = None
) -> Any:
    ndim = input._spec.ndim
    if dim is None:
        dim = range(-(ndim if s is None else 1 if isinstance(s, int) else len(s)), 0)
    dims = [call.dim(each, ndim) for each in ([dim] if isinstance(dim, int) else dim)]
    return call(input.value, s, dims, norm) if ndim and dims else LOOP


@nested_rule(_transforms("2"))
def _along_two(
    call: Call, input: Batched, s: Any = None, dim: Any = (-2, -1), norm: Any = None
) -> Any:
    return _along_many(call, input, s, dim, norm)


@nested_rule("stft istft")
def _short_time(call: Call, input: Any, *args: Any, **kwargs: Any) -> Any:
    if Batched in map(type, (*args, *kwargs.values())) or not call.size:
        return LOOP
    lone = 1 if call.entry.op.name == "stft" else 2  # the dimensions of a signal with no batch
    if input._spec.ndim == lone:
        results = call(input.value.flatten(0, call.count - 1), *args, **kwargs)
        return results.unflatten(0, call.sizes)
    if input._spec.ndim < lone:
        return LOOP
    return unfolded(call, call(folded(call, input), *args, **kwargs))


composed("fft.fftshift fft.ifftshift")
