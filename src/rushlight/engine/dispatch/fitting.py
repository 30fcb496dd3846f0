"""Which numbers a dtype can take, and which dtypes an `out=` argument may have."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from rushlight.core import dtypes
from rushlight.core.devices import META
from rushlight.core.dtypes import dtype
from rushlight.core.limits import finfo
from rushlight.core.plans import Launch, planner
from rushlight.core.promotion import can_cast
from rushlight.core.spec import Spec

Check = Callable[[Launch], Launch]

# The ops that don't convert their result for `out=`. The others take any dtype of its kind or above.
_EXACT = """
    addbmm addmm addmv all amax amin aminmax any argmax argmin argsort avg_pool2d avg_pool3d baddbmm
    bitwise_not bmm bucketize chain_matmul cholesky cholesky_ex complex conj_physical ceil cross cummax cummin
    det diag diff dot eigh eigvalsh float_power floor frac gather gelu hardshrink heaviside histc
    histogram ihfft index_add index_copy index_reduce index_select inner inv inv_ex inverse isin
    isneginf isposinf kthvalue log_softmax logcumsumexp logsigmoid lu lu_factor lu_solve lu_unpack
    masked_select matmul matrix_norm matrix_power max(dim) median min(dim) mm mode msort multi_dot
    multinomial mv nan_to_num nanmedian nanquantile narrow_copy neg nonzero norm polar qr quantile
    renorm round scatter scatter_add scatter_reduce searchsorted sgn sign signbit slice_scatter
    slogdet softmax softplus softshrink solve solve_triangular sort svd svdvals take take_along_dim
    tensordot topk triangular_solve tril triu trunc vdot vecdot vector_norm where
    frexp hash_tensor ldl_factor ldl_factor_ex ldl_solve lu_factor_ex native_batch_norm nonzero_static
    frobenius_norm nuclear_norm
    ormqr solve_ex alias_copy as_strided_copy detach_copy diagonal_copy expand_copy permute_copy
    select_copy slice_copy split_copy split_with_sizes_copy squeeze_copy t_copy transpose_copy
    unbind_copy unfold_copy unsqueeze_copy view_as_complex_copy view_as_real_copy view_copy
"""
_NEVER_COMPLEX = "bernoulli fftfreq hfft hfft2 hfftn irfft irfft2 irfftn rfftfreq std var"


@planner
def can_receive(name: str, result: dtype, target: dtype) -> bool:
    """Whether that op may write a result into a tensor of the `target` dtype."""
    if name in ("all", "any"):
        return target in (dtypes.bool_, dtypes.uint8)
    if name in _EXACT.split() or (target.is_complex and name in _NEVER_COMPLEX.split()):
        return result is target
    return can_cast(result, target)


@planner
def _range(dtype: dtype, is_integer: bool = False) -> tuple[Any, Any]:
    if dtype.kind == "b":
        return -math.inf, math.inf
    if dtype.differentiable:
        return finfo(dtype).min, finfo(dtype).max
    high = dtype.element.highest  # negative integers wrap around into unsigned dtypes
    return -high if dtype.kind == "u" and is_integer else dtype.element.lowest, high


def check_fits(name: str, value: Any, dtype: dtype) -> None:
    """Raise unless a number can become an element without overflow, or losing an imaginary part."""
    value = value.item() if hasattr(value, "item") else value
    low, high = _range(dtype, isinstance(value, int))
    fits = dtype.is_complex or not value.imag
    for part in (value.real, value.imag):
        fits = fits and (low <= part <= high or (dtype.differentiable and not math.isfinite(part)))
    if not fits and dtype.kind != "b":
        raise RuntimeError(f"{name}: {value} can't be converted to {dtype} without overflow")


@planner
def may_overflow(source: Spec | type, dtype: dtype) -> bool:
    """Whether a number of that class, or an element of that tensor, needs `check_fits`."""
    if isinstance(source, Spec) and source.device is META:
        return False
    widest = {bool: dtypes.bool_, int: dtypes.int64, float: dtypes.float64}
    own = source.dtype if isinstance(source, Spec) else widest.get(source, dtypes.complex128)
    if "b" in (own.kind, dtype.kind):
        return False
    (low, high), (lowest, highest) = _range(own), _range(dtype, not own.differentiable)
    return not can_cast(own, dtype) or low < lowest or high > highest


def fitting(name: str, dtype: dtype, *operands: Any, tensors: bool = False) -> Check | None:
    """Guards a launch whose last arguments these are: its numbers, and maybe tensors, must fit."""
    places = [
        (at, each in (int, float), *_range(dtype, each is int))
        for at, each in enumerate(operands, -len(operands))
        if (tensors or not isinstance(each, Spec)) and may_overflow(each, dtype)
    ]
    infinities = (-math.inf, math.inf) if dtype.differentiable else ()

    def guarded(launch: Launch) -> Launch:
        def checked(*args: Any) -> Any:
            for at, is_real, low, high in places:
                # An infinity is a usual filling, so it must not take the long way.
                if not (is_real and (low <= args[at] <= high or args[at] in infinities)):
                    check_fits(name, args[at], dtype)
            return launch(*args)

        return checked

    def guarded_last(launch: Launch) -> Launch:
        """The usual case, a real factor, at half the cost."""
        (_, _, low, high), checked = places[0], guarded(launch)
        return lambda *args: launch(*args) if low <= args[-1] <= high else checked(*args)

    if [place[:2] for place in places] == [(-1, True)]:
        return guarded_last
    return guarded if places else None
