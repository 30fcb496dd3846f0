"""NumPy arrays and CPU tensors over the same memory."""

from __future__ import annotations

import ctypes
from functools import cache
from typing import Any

import numpy as np

from rushlight.backends.cpu import native
from rushlight.core import dtypes
from rushlight.core.plans import Launch
from rushlight.core.shapes import Shape
from rushlight.core.spec import Spec
from rushlight.core.storage import READ_ONLY
from rushlight.kernels.cpu import arrays

_NEW_FROM_DESCR, _SET_BASE_OBJECT = 94, 282  # places in NumPy's C API, fixed for all of NumPy 2
_FLAGS_AFTER_DESCRIPTOR = 8


@cache
def _numpy_functions() -> tuple[int, int]:
    unwrap = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    capsule = np._core.multiarray._ARRAY_API  # type: ignore[attr-defined]
    address = unwrap(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, None)
    functions = ctypes.cast(address, ctypes.POINTER(ctypes.c_size_t))
    if functions[2] != id(np.ndarray):
        raise RuntimeError(f"the C API of NumPy {np.__version__} is not the one that was expected")
    return functions[_NEW_FROM_DESCR], functions[_SET_BASE_OBJECT]


@cache
def array_offsets() -> tuple[int, int]:
    """Where an ndarray keeps the address of its data, and its flags."""
    probe = np.empty(3)
    flags_at = native.offset_of(probe, id(probe.dtype)) + _FLAGS_AFTER_DESCRIPTOR
    if ctypes.c_int.from_address(id(probe) + flags_at).value != probe.flags.num:
        raise RuntimeError(f"NumPy {np.__version__} lays out its arrays in an unsupported way")
    return native.offset_of(probe, probe.ctypes.data), flags_at


def viewer(spec: Spec) -> Launch:
    descriptor, itemsize = dtypes.to_numpy(spec.dtype), spec.dtype.itemsize
    objects = (np.ndarray, descriptor, spec, READ_ONLY)
    layout = (itemsize, spec.ndim, *spec.shape, *(stride * itemsize for stride in spec.strides))
    words = native.table([*_numpy_functions(), *map(id, objects), *layout], objects)
    return native.builtin(words, arrays.array_of)


def adopter(theirs: np.dtype[Any], shape: Shape, strides: Shape, access: int) -> Launch:
    dtype = dtypes.from_numpy(theirs)
    if not theirs.isnative:
        raise ValueError(f"can't share an array in the foreign byte order {theirs.str}; copy it")
    if any(stride % dtype.itemsize for stride in strides):
        raise ValueError(
            f"can't share an array whose strides {strides} split its {theirs} elements"
        )
    spec = Spec(dtype, shape, [stride // dtype.itemsize for stride in strides])
    objects = (spec, -spec.first, spec.nbytes, access, READ_ONLY)
    words = native.table([*map(id, objects), -spec.first * dtype.itemsize], objects)
    return native.builtin(words, arrays.tensor_of, *array_offsets())
