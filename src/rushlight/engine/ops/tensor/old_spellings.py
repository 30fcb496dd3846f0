"""Functions that tutorials still teach, and that PyTorch has dropped or deprecated.

The other old spellings are mere arguments, accepted where they are read: `device("gpu")`, 100
default steps, `dim=None`, `eye(m=None)`, and `out=` on the `_like` factories.
"""

from __future__ import annotations

import warnings
from typing import Any

from rushlight.core.results import result_type
from rushlight.core.tensor import Tensor
from rushlight.engine.dispatch.registry import FUNCTIONS, attribute, function, method, op
from rushlight.engine.ops.linalg import eig_svd
from rushlight.engine.ops.linalg.multi_dot import multi_dot
from rushlight.engine.ops.linalg.solving import solve_triangular
from rushlight.engine.ops.signal.fft import transform

_Eig = result_type("eig", "eigenvalues eigenvectors")
_Triangular = result_type("triangular_solve", "solution cloned_coefficient")


@op(out=True)
def eig(input: Tensor, eigenvectors: bool = False) -> Any:
    """A real matrix's eigenvalues as rows of (real, imaginary), and on request its eigenvectors.

    Columns j and j + 1 of a conjugate pair are the real and imaginary parts of vector j.
    """
    if input._spec.ndim != 2 or input.is_complex():
        raise RuntimeError(f"eig: expected one real matrix, not {input._spec}; see linalg.eig")
    values, vectors = eig_svd.eig(input)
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


@op(out=True)
def triangular_solve(
    input: Tensor,
    A: Tensor,
    upper: bool = True,
    transpose: bool = False,
    unitriangular: bool = False,
) -> Any:
    """The `X` for which `A @ X = input`, and a copy of `A`. See `linalg.solve_triangular`."""
    system = A.mT if transpose else A
    x = solve_triangular(system, input, upper=upper != transpose, unitriangular=unitriangular)
    return _Triangular((x, A.expand(*x.shape[:-2], -1, -1).clone()))


@function(out=True)
def chain_matmul(*matrices: Tensor) -> Tensor:
    """The product of the matrices. See `linalg.multi_dot`."""
    if not matrices or any(each._spec.ndim != 2 for each in matrices):
        raise RuntimeError(f"chain_matmul: expected matrices, not {[m._spec for m in matrices]}")
    if len(matrices) == 1:
        return matrices[0].clone()
    return multi_dot(matrices)


@method
def resize(input: Tensor, *sizes: int) -> Tensor:
    """`reshape`, under its older name."""
    return input.reshape(*sizes)


@method
def resize_as(input: Tensor, tensor: Tensor) -> Tensor:
    """`reshape_as`, under its older name."""
    return input.reshape(tensor.shape)


def _set_volatile(input: Tensor, value: bool) -> None:
    warnings.warn("volatile has no effect; use no_grad()", stacklevel=2)


def volatile(input: Tensor) -> bool:
    """Always False: `no_grad` has replaced this flag."""
    return False


attribute(volatile, _set_volatile)


@function
def typename(obj: Any, /) -> str:
    """A tensor's `type()`, or the dotted name of any other object's class, or of a function."""
    if isinstance(obj, Tensor):
        return str(obj.type())
    named = obj if hasattr(obj, "__qualname__") else type(obj)
    module = getattr(obj, "__module__", None) or "builtins"
    return named.__qualname__ if module == "builtins" else f"{module}.{named.__qualname__}"


@function(out=True)
def frobenius_norm(input: Tensor, dim: Any, keepdim: bool = False) -> Tensor:
    """`norm` with `p="fro"`."""
    return input.norm("fro", dim, keepdim)


@function(out=True)
def nuclear_norm(input: Tensor, dim: Any = None, keepdim: bool = False) -> Tensor:
    """`norm` with `p="nuc"`."""
    if isinstance(dim, bool):
        dim, keepdim = None, dim
    return input.norm("nuc", dim, keepdim)


@method
def map_(input: Tensor, tensor: Tensor, callable: Any) -> Tensor:
    """Replace each element by a Python function of it and the other's. This is slow."""
    if input.requires_grad or tensor.requires_grad:
        raise RuntimeError("map_: a tensor requires gradients; call it on detach()")
    if input.dtype is not tensor.dtype:
        raise TypeError(f"map_: {input._spec} and {tensor._spec} differ in dtype")
    others = iter(tensor.expand(input.shape).flatten().tolist())
    return input.apply_(lambda number: callable(number, next(others)))
