"""NumPy arrays and CPU tensors over the same memory, each made from the other by a builtin."""

from __future__ import annotations

import ctypes
from array import array as words_of
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from rushlight.core import dtypes
from rushlight.core.element_types import ADDRESS, I32, I64, U8
from rushlight.core.plans import Launch, planner
from rushlight.core.spec import Spec
from rushlight.core.storage import OWNED, READ_ONLY
from rushlight.core.tensor import Tensor
from rushlight.engine.cpu.lookup import Layout, Planner, array_shape, layout, recall
from rushlight.engine.language.control import call, finish, loop, when
from rushlight.engine.language.memory import Pointer, stack
from rushlight.engine.language.values import constant, select
from rushlight.engine.planning.conjugated import resolved
from rushlight.engine.planning.numpy_warnings import quietly
from rushlight.engine.runtime import native
from rushlight.engine.runtime.objects import (
    COMMON_WORDS,
    NONE,
    NULL,
    Builtin,
    Slots,
    contents,
    field,
    release,
    retain,
)

WRITEABLE = 0x400  # in an array's flags


def array_of(slots: Slots) -> None:
    """`(tensor) -> ndarray`. The table ends with the shape, then the strides in bytes.

    Calls its table with a conjugated view.
    """
    builtin = Builtin(slots)
    objects, words = builtin.objects + COMMON_WORDS, builtin.words + COMMON_WORDS
    new_array, set_base, ndarray, descriptor, spec, read_only = (objects[at] for at in range(6))
    itemsize, ndim, shape = words[6], words[7], words + 8
    tensor = builtin.arguments[0]
    builtin.expect(builtin.read(tensor, slots.spec) == spec)
    with when(builtin.is_conjugated(tensor)):
        finish(call("PyObject_CallOneArg", ADDRESS, builtin.self, tensor))
    builtin.break_seal(tensor)
    owner = retain(builtin.memory(tensor, slots.owner))
    flags = select(builtin.memory(tensor, slots.access) == read_only, 0, constant(I32, WRITEABLE))
    data = builtin.first_element(tensor, itemsize).to(ADDRESS)
    layout = (ndim.to(I32), shape.address, (shape + ndim).address, data, flags)
    array = builtin.checked(
        call(new_array, ADDRESS, ndarray, retain(descriptor), *layout, NULL), owner
    )
    with when(call(set_base, I32, array, owner) < 0):
        release(array)
        finish(NULL)
    finish(array)


# The adopter's table, and each of its plans.
NDARRAY, RECENT = range(COMMON_WORDS, COMMON_WORDS + 2)
SPEC, OFFSET, NBYTES, WRITABLE, UNWRITABLE, BYTES_BEFORE, KEY = range(
    COMMON_WORDS, COMMON_WORDS + 7
)
# A key: the class and byte order of the dtype, then the size and stride of each dimension.
DTYPE, ORDER, NDIM, DIMS = range(4)
_MAX_DIMS = 64


def tensor_of(slots: Slots, layout: Layout) -> None:
    """`(ndarray) -> Tensor | None`. Calls its table as `table(dtype, key)` for a plan."""
    builtin = Builtin(slots)
    builtin.expect(builtin.count == 1)
    array = builtin.arguments[0]
    with when(builtin.read(array, slots.cls) != builtin.objects[NDARRAY]):
        finish(retain(builtin.objects[NONE]))
    key, dtype = stack(I64, DIMS + 2 * _MAX_DIMS), builtin.read(array, layout.array_dtype)
    ndim, shape = array_shape(layout, array)
    builtin.expect(ndim <= _MAX_DIMS)
    key[DTYPE] = builtin.read(dtype, slots.cls)
    key[ORDER], key[NDIM] = field(dtype, layout.byte_order).cast(U8).load(), ndim
    for dim in loop(ndim):
        key[2 * dim + DIMS] = shape[dim]
        key[2 * dim + DIMS + 1] = Pointer(I64, builtin.read(array, layout.array_strides))[dim]
    plan = recall(builtin, layout, RECENT, KEY, key, 2 * ndim + DIMS, [dtype])
    words = contents(plan)
    objects = words.cast(ADDRESS)
    address = builtin.read(array, layout.array_data).to(I64) - words[BYTES_BEFORE]
    writable = field(array, layout.array_flags).cast(I32).load() & WRITEABLE != 0
    access = select(writable, objects[WRITABLE], objects[UNWRITABLE])
    storage = builtin.new_storage(retain(array), address, objects[NBYTES], access, plan)
    tensor = builtin.new_tensor(objects[SPEC], storage, objects[OFFSET], plan)
    release(plan)
    finish(tensor)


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


@planner
def viewer(spec: Spec) -> Launch:
    descriptor, itemsize = dtypes.to_numpy(spec.dtype), spec.dtype.itemsize
    objects = (np.ndarray, descriptor, spec, READ_ONLY)
    sizes = (itemsize, spec.ndim, *spec.shape, *(stride * itemsize for stride in spec.strides))
    words = native.table([*_numpy_functions(), *map(id, objects), *sizes], objects, _Viewer)
    return native.builtin(words, array_of)


def to_array(tensor: Tensor) -> Any:
    return viewer(tensor._spec)(tensor)


@planner
def _adoption(access: int, theirs: Any, *key: int) -> native.Table:
    shape, strides = key[DIMS::2], key[DIMS + 1 :: 2]
    dtype = dtypes.from_numpy(theirs)
    if not theirs.isnative:
        raise ValueError(f"can't share an array in the foreign byte order {theirs.str}; copy it")
    if any(stride % dtype.itemsize for stride in strides):
        raise ValueError(
            f"can't share an array whose strides {tuple(strides)} split its {theirs} elements"
        )
    spec = Spec(dtype, shape, [stride // dtype.itemsize for stride in strides])
    objects = (spec, -spec.first, spec.nbytes, access, READ_ONLY)
    words = [*map(id, objects), -spec.first * dtype.itemsize, *key]
    plan: native.Table = native.table(words, (objects, theirs))
    return plan


class _Adopter(Planner):
    access: int

    def __call__(self, *arguments: Any) -> native.Table:
        """`_adoption` remembers plans itself."""
        theirs, text = arguments
        return _adoption(self.access, theirs, *words_of("q", text))


@planner
def adopter(access: int) -> Launch:
    table = _Adopter.starting_with([id(np.ndarray)])
    table.access = access
    return native.builtin(table, tensor_of, layout())


def _adopted(array: Any) -> Tensor:
    if type(array) is not np.ndarray or not array.flags.carray:
        array = np.array(array, order="C")
    return adopter(OWNED)(array)


def compute(function: Callable[..., Any], tensors: tuple[Tensor, ...], options: Any) -> Any:
    result = quietly(function, *map(to_array, tensors), **options)
    return [*map(_adopted, result)] if isinstance(result, tuple) else _adopted(result)
