"""Sparse tensors in the layouts `sparse_coo`, `sparse_csr` and `sparse_csc`."""

from __future__ import annotations

from contextlib import ContextDecorator as _ContextDecorator
from typing import Any

from rushlight.core import dtypes as _dtypes
from rushlight.core.devices import sparse_coo as _sparse_coo
from rushlight.core.tensor import Tensor
from rushlight.engine.dispatch.registry import public_in as _public_in
from rushlight.engine.ops.creation.constructors import TensorType as _TensorType
from rushlight.engine.ops.sparse import compressed_products as _products
from rushlight.engine.ops.sparse import conversions as _conversions
from rushlight.engine.ops.sparse import forms as _forms
from rushlight.engine.ops.sparse import reductions as _reductions

_public = _public_in("sparse", out=False)
addmm = _public(_products.addmm, "addmm")
mm = _public(_products.mm, "mm")
sampled_addmm = _public_in("sparse")(_products.sampled_addmm)
sum = _public(_reductions.total, "sum")
softmax = _public(_reductions.softmax, "softmax")
log_softmax = _public(_reductions.log_softmax, "log_softmax")


class check_sparse_tensor_invariants(_ContextDecorator):
    """Accepted for compatibility: indices' ranges are checked whatever it is told."""

    def __init__(self, enable: bool = True) -> None:
        pass

    def __enter__(self) -> None:
        pass

    def __exit__(self, *exception: object) -> None:
        pass

    @staticmethod
    def is_enabled() -> bool:
        return True

    @staticmethod
    def enable() -> None:
        pass

    disable = enable


class _SparseType(_TensorType):
    is_sparse, is_cuda, layout = True, False, _sparse_coo

    def __call__(cls, *args: Any, size: Any = None, device: Any = None) -> Tensor:
        return _conversions.legacy(cls._name, cls.dtype, *args, size=size).to(device=device)


def _sparse_type(name: str, dtype: _dtypes.dtype) -> _SparseType:
    members = {"dtype": dtype, "_name": f"torch.sparse.{name}", "__module__": __name__}
    return _SparseType(name, (), members)


BFloat16Tensor = _sparse_type("BFloat16Tensor", _dtypes.bfloat16)
ByteTensor = _sparse_type("ByteTensor", _dtypes.uint8)
CharTensor = _sparse_type("CharTensor", _dtypes.int8)
DoubleTensor = _sparse_type("DoubleTensor", _dtypes.float64)
FloatTensor = _sparse_type("FloatTensor", _dtypes.float32)
HalfTensor = _sparse_type("HalfTensor", _dtypes.float16)
IntTensor = _sparse_type("IntTensor", _dtypes.int32)
LongTensor = _sparse_type("LongTensor", _dtypes.int64)
ShortTensor = _sparse_type("ShortTensor", _dtypes.int16)
