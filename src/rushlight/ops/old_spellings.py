"""Functions that tutorials still teach, and that PyTorch has dropped.

The other old spellings are mere arguments, accepted where they are read: `device("gpu")`, 100
default steps, `dim=None`, `eye(m=None)`, and `out=` on the `_like` factories.
"""

from __future__ import annotations

from typing import Any

from rushlight.core.results import result_type
from rushlight.core.tensor import Tensor
from rushlight.ops import spectra
from rushlight.ops.fourier import transform
from rushlight.ops.registry import FUNCTIONS, method, op

_Eig = result_type("eig", "eigenvalues eigenvectors")


@op(out=True)
def eig(input: Tensor, eigenvectors: bool = False) -> Any:
    """A real matrix's eigenvalues as rows of (real, imaginary), and on request its eigenvectors.

    Columns j and j + 1 of a conjugate pair are the real and imaginary parts of vector j.
    """
    if input._spec.ndim != 2 or input.is_complex():
        raise RuntimeError(f"eig: expected one real matrix, not {input._spec}; see linalg.eig")
    values, vectors = spectra.eig(input)
    packed = (
        vectors.real.where(values.imag >= 0, -vectors.imag) if eigenvectors else input.new_empty(0)
    )
    return _Eig((FUNCTIONS["view_as_real"](values), packed))


def _on_pairs(kind: str, input: Tensor, signal_ndim: int, normalized: bool) -> Tensor:
    if signal_ndim not in (1, 2, 3) or input._spec.ndim <= signal_ndim or input.size(-1) != 2:
        raise RuntimeError(
            f"{kind}: expected signal_ndim of 1 to 3 and a last dimension of (real, imaginary), but "
            f"got {signal_ndim} and {input._spec}; fft.{kind} takes complex tensors"
        )
    signal = FUNCTIONS["complex"](*input.unbind(-1))
    spectrum = transform(
        kind, signal, None, range(-signal_ndim, 0), "ortho" if normalized else None
    )
    return FUNCTIONS["view_as_real"](spectrum)


@method
def fft(input: Tensor, signal_ndim: int, normalized: bool = False) -> Tensor:
    """The Fourier transform of a tensor whose last dimension is (real, imaginary)."""
    return _on_pairs("fft", input, signal_ndim, normalized)


@op
def ifft(input: Tensor, signal_ndim: int, normalized: bool = False) -> Tensor:
    """The inverse of `fft(input, signal_ndim)`."""
    return _on_pairs("ifft", input, signal_ndim, normalized)
