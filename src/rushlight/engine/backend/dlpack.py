"""DLPack capsules. The array library makes and consumes them; bfloat16 passes as uint16."""

from __future__ import annotations

import ctypes
from typing import Any

import numpy as np

from rushlight.core import dtypes
from rushlight.core.devices import device
from rushlight.core.spec import Spec
from rushlight.core.storage import BORROWED
from rushlight.core.tensor import Tensor, make
from rushlight.engine.backend.arrays import from_array, to_array
from rushlight.engine.cpu.arrays import capsule_pointer
from rushlight.engine.cuda import runtime

_UNSIGNED, _BFLOAT = 1, 4
_GPU = 2
_DEVICE_BEFORE_TYPE = 12  # bytes
_UNVERSIONED = b"dltensor"
_TYPE_CODE_AT = {_UNVERSIONED: 20, b"dltensor_versioned": 52}  # fixed by DLPack 1
_is_named = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_IsValid", ctypes.pythonapi)
)


def _type_code(capsule: Any) -> ctypes.c_uint8:
    for name, offset in _TYPE_CODE_AT.items():
        if _is_named(capsule, name):
            return ctypes.c_uint8.from_address(capsule_pointer(capsule, name) + offset)
    raise RuntimeError(
        f"from_dlpack: expected an unused DLPack capsule or an object with __dlpack__, "
        f"but got {type(capsule).__name__}"
    )


def export(tensor: Tensor, max_version: Any, copy: bool | None, stream: Any) -> Any:
    array = to_array(tensor)
    if not copy:
        tensor._storage.expose()
    capsule = (array.copy("K") if copy else array).__dlpack__(
        stream=stream, max_version=max_version and tuple(max_version)
    )
    if tensor._spec.dtype is dtypes.bfloat16:
        _type_code(capsule).value = _BFLOAT
    return capsule


class _Offer:
    """NumPy takes no bare capsules."""

    def __init__(self, capsule: Any) -> None:
        self.capsule = capsule

    def __dlpack__(self, **options: Any) -> Any:
        return self.capsule


def _capsule_of(source: Any) -> Any:
    if not hasattr(source, "__dlpack__"):
        return source
    kind, number = source.__dlpack_device__() if hasattr(source, "__dlpack_device__") else (0, 0)
    order = {"stream": runtime.stream_number(device("cuda", number))} if kind == _GPU else {}
    try:
        return source.__dlpack__(max_version=(1, 0), **order)
    except TypeError:  # a producer from before DLPack 1
        return source.__dlpack__(**order)


def _consumed(capsule: Any, type_code: ctypes.c_uint8) -> Any:
    at = ctypes.addressof(type_code) - _DEVICE_BEFORE_TYPE
    kind, number = (ctypes.c_int32 * 2).from_address(at)
    if kind == _GPU:
        return runtime.use(device("cuda", number)).from_dlpack(capsule)
    return np.from_dlpack(_Offer(capsule))


def adopt(source: Any) -> Tensor:
    capsule = _capsule_of(source)
    code, unversioned = _type_code(capsule), _is_named(capsule, _UNVERSIONED)
    is_bfloat = code.value == _BFLOAT
    if is_bfloat:
        code.value = _UNSIGNED
    try:
        tensor = from_array(_consumed(capsule, code))
    finally:
        if is_bfloat:
            code.value = _BFLOAT
    if unversioned:  # these are always writable, though NumPy is too wary to say so
        tensor._storage.access = BORROWED
    if not is_bfloat:
        return tensor
    spec = Spec(dtypes.bfloat16, tensor._spec.shape, tensor._spec.strides, tensor._spec.device)
    return make(spec, tensor._storage, tensor._offset)
