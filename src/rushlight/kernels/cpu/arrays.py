"""Builtins that turn a tensor into a NumPy array and back, sharing the memory."""

from __future__ import annotations

from rushlight.compiler.control import call, finish, loop, when
from rushlight.compiler.memory import Pointer, stack
from rushlight.compiler.types import ADDRESS, I32, I64, U8
from rushlight.compiler.values import constant, select
from rushlight.kernels.cpu.lookup import Layout, array_shape, recall
from rushlight.kernels.cpu.objects import (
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
SPEC, OFFSET, NBYTES, WRITABLE, READ_ONLY, BYTES_BEFORE, KEY = range(COMMON_WORDS, COMMON_WORDS + 7)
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
    access = select(writable, objects[WRITABLE], objects[READ_ONLY])
    storage = builtin.new_storage(retain(array), address, objects[NBYTES], access, plan)
    tensor = builtin.new_tensor(objects[SPEC], storage, objects[OFFSET], plan)
    release(plan)
    finish(tensor)
