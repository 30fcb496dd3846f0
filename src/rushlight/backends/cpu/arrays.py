"""NumPy arrays and CPU tensors over the same memory."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np

from rushlight.backends.arrays import from_array, quietly, to_array
from rushlight.backends.conjugated import resolved
from rushlight.backends.cpu import native
from rushlight.backends.cpu.lookup import Planner, layout
from rushlight.core import dtypes
from rushlight.core.plans import Launch
from rushlight.core.spec import Spec
from rushlight.core.storage import OWNED, READ_ONLY
from rushlight.core.tensor import Tensor
from rushlight.kernels.cpu import arrays

_NEW_FROM_DESCR, _SET_BASE_OBJECT = 94, 282  # places in NumPy's C API, fixed for all of NumPy 2
capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


@cache
def _numpy_functions() -> tuple[int, int]:
    capsule = np._core.multiarray._ARRAY_API  # type: ignore[attr-defined]
    address = capsule_pointer(capsule, None)
    functions = ctypes.cast(address, ctypes.POINTER(ctypes.c_size_t))
    if functions[2] != id(np.ndarray):
        raise RuntimeError(f"the C API of NumPy {np.__version__} is not the one that was expected")
    return functions[_NEW_FROM_DESCR], functions[_SET_BASE_OBJECT]


class _Viewer(native.Table):
    def __call__(self, tensor: Tensor) -> Any:
        return to_array(resolved(tensor))


def viewer(spec: Spec) -> Launch:
    descriptor, itemsize = dtypes.to_numpy(spec.dtype), spec.dtype.itemsize
    objects = (np.ndarray, descriptor, spec, READ_ONLY)
    sizes = (itemsize, spec.ndim, *spec.shape, *(stride * itemsize for stride in spec.strides))
    words = native.table([*_numpy_functions(), *map(id, objects), *sizes], objects, _Viewer)
    return native.builtin(words, arrays.array_of)


class _Adopter(Planner):
    access: int

    def plan(self, key: Sequence[int], *context: Any) -> native.Table:
        (theirs,) = context
        shape, strides = key[arrays.DIMS :: 2], key[arrays.DIMS + 1 :: 2]
        dtype = dtypes.from_numpy(theirs)
        if not theirs.isnative:
            raise ValueError(
                f"can't share an array in the foreign byte order {theirs.str}; copy it"
            )
        if any(stride % dtype.itemsize for stride in strides):
            raise ValueError(
                f"can't share an array whose strides {tuple(strides)} split its {theirs} elements"
            )
        spec = Spec(dtype, shape, [stride // dtype.itemsize for stride in strides])
        objects = (spec, -spec.first, spec.nbytes, self.access, READ_ONLY)
        words = [*map(id, objects), -spec.first * dtype.itemsize, *key]
        plan: native.Table = native.table(words, (objects, theirs))
        return plan


def adopter(access: int) -> Launch:
    table = _Adopter.starting_with([id(np.ndarray)])
    table.access = access
    return native.builtin(table, arrays.tensor_of, layout())


def _adopted(array: Any) -> Tensor:
    if type(array) is not np.ndarray or not array.flags.carray:
        array = np.array(array, order="C")
    return from_array(array, OWNED)


def compute(function: Callable[..., Any], tensors: tuple[Tensor, ...], options: Any) -> Any:
    result = quietly(function, *map(to_array, tensors), **options)
    return [*map(_adopted, result)] if isinstance(result, tuple) else _adopted(result)
