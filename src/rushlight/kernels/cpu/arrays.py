"""Builtins that turn a tensor into a NumPy array and back, sharing the memory."""

from __future__ import annotations

from rushlight.compiler.control import call, finish, when
from rushlight.compiler.types import ADDRESS, I32, I64
from rushlight.compiler.values import constant, select
from rushlight.kernels.cpu.objects import (
    COMMON_WORDS,
    NULL,
    Builtin,
    Slots,
    field,
    release,
    retain,
)

WRITEABLE = 0x400  # in an array's flags


def array_of(slots: Slots) -> None:
    """`(tensor) -> ndarray`. The table ends with the shape, then the strides in bytes."""
    builtin = Builtin(slots)
    objects, words = builtin.objects + COMMON_WORDS, builtin.words + COMMON_WORDS
    new_array, set_base, ndarray, descriptor, spec, read_only = (objects[at] for at in range(6))
    itemsize, ndim, shape = words[6], words[7], words + 8
    tensor = builtin.arguments[0]
    builtin.expect(builtin.read(tensor, slots.spec) == spec)
    storage = builtin.read(tensor, slots.storage)
    owner = retain(builtin.read(storage, slots.owner))
    flags = select(builtin.read(storage, slots.access) == read_only, 0, constant(I32, WRITEABLE))
    data = builtin.first_element(tensor, itemsize).to(ADDRESS)
    layout = (ndim.to(I32), shape.address, (shape + ndim).address, data, flags)
    array = builtin.checked(
        call(new_array, ADDRESS, ndarray, retain(descriptor), *layout, NULL), owner
    )
    with when(call(set_base, I32, array, owner) < 0):
        release(array)
        finish(NULL)
    finish(array)


def tensor_of(slots: Slots, data_at: int, flags_at: int) -> None:
    """`(ndarray) -> Tensor`, for arrays of the table's dtype, shape and strides."""
    builtin = Builtin(slots)
    objects = builtin.objects + COMMON_WORDS
    spec, offset, nbytes, writable, read_only = (objects[at] for at in range(5))
    bytes_before = builtin.words[COMMON_WORDS + 5]  # where strides are negative
    array = builtin.arguments[0]
    address = builtin.read(array, data_at).to(I64) - bytes_before
    access = select(field(array, flags_at).cast(I32).load() & WRITEABLE != 0, writable, read_only)
    storage = builtin.new_storage(retain(array), address, nbytes, access)
    finish(builtin.new_tensor(spec, storage, offset))
