"""Makes the members of PyTorch's Tensor that ours lacks say so.

A `__getattr__` would do it, but would slow every attribute of every tensor.
"""

from __future__ import annotations

from typing import Any, NoReturn

from rushlight.core.tensor import Tensor
from rushlight.exports import absence_of

_NAMES = """
_addmm_activation _autocast_to_full_precision _autocast_to_reduced_precision _backward_hooks _cdata
_clear_non_serializable_cached_data _coalesced_ _conj _conj_physical _dimI _dimV _dtensor__new__
_fix_weakref _grad_fn _has_symbolic_sizes_strides _is_all_true _is_any_true _is_zerotensor
_lazy_clone _make_wrapper_subclass _neg_view _nested_tensor_size _nested_tensor_storage_offsets
_nested_tensor_strides _philox_normal_ _philox_uniform_ _post_accumulate_grad_hooks
_python_dispatch _reduce_ex_internal _rev_view_func_unsafe _sparse_mask_projection _to_dense
_to_sparse _to_sparse_bsc _to_sparse_bsr _to_sparse_csc _to_sparse_csr _typed_storage _use_count
_view_func _view_func_unsafe chalf const_data_ptr dequantize grad_dtype index int_repr ipu
is_distributed lstsq map2_ mtia name output_nr q_per_channel_axis q_per_channel_scales
q_per_channel_zero_points q_scale q_zero_point qscheme reinforce resize_as_sparse_ slice_inverse
smm solve sparse_resize_ sparse_resize_and_clear_ sspaddmm storage_type symeig to_mkldnn
to_padded_tensor xpu
"""


class _Absent:
    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, instance: Any, owner: Any = None) -> NoReturn:
        raise AttributeError(absence_of(f"rushlight.Tensor.{self.name}"))


class _Unlisted(type):
    """Keeps a class's members out of `dir`, as libraries read every name that it lists."""

    __dict__ = property(lambda cls: {})  # type: ignore[misc]


def explain_absent_methods() -> None:
    """Give Tensor a last base class. Added afterwards, it does not pass on its metaclass."""
    members = {name: _Absent() for name in _NAMES.split()}
    Tensor.__bases__ += (_Unlisted("AbsentMethods", (), members | {"__slots__": ()}),)
