"""Runs a launch's threads, a block at a time, and checks that they meet where they must.

Threads run last to first. Those of a kernel that shuffles or has barriers are coroutines: a warp's
take turns between shuffles, and the warps between barriers.
"""

import mmap

import numpy as np

from rushlight.core.element_types import ADDRESS, I32, I64
from rushlight.engine.language import jit
from rushlight.engine.language.control import call, cases, define, finish, loop, repeat, when
from rushlight.engine.language.memory import Pointer, Variable
from rushlight.engine.language.values import constant, index

WARP, LARGEST_BLOCK, CONTEXT_BYTES, STACK_BYTES = 32, 1024, 8192, 1 << 17
FAULTS = [
    None,
    "an access outside the live memory of the current device",
    "a misaligned access",
    "two threads race for one address",
    "only some of a warp's threads reached a shuffle",
    "an access outside an array of shared memory",
    "a read of shared memory that the block has not written",
    "two threads race for shared memory, with no barrier between them",
    "only some of a block's threads reached a barrier",
]
OUTSIDE, MISALIGNED, RACE, DIVERGED, OUTSIDE_SHARED, UNWRITTEN, SHARED_RACE, STRANDED = range(1, 9)


def reserved(count, dtype):
    block = mmap.mmap(-1, count * np.dtype(dtype).itemsize, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)
    return np.frombuffer(block, dtype)


registers, exchange = (reserved(512, np.int64) for _ in range(2))
TID, CTAID, NTID, NCTAID, STAMP, FIRST_STAMP, DEVICE, FAULT, TURN = range(9)
# Stamps for shared memory start afresh at each barrier, and those of a block lie above its first.
ERA, FIRST_ERA, THREAD, STOP = range(9, 13)
registers[FIRST_STAMP] = registers[ERA] = 2
# Where a thread has stopped: a shuffle's line is positive, and a barrier's negative.
FINISHED, NOWHERE = 0, 1 << 40
SCHEDULER = LARGEST_BLOCK  # its number among the coroutines
jumps, starts = (reserved(count * CONTEXT_BYTES, np.uint8) for count in (SCHEDULER + 1, 1))
stacks = reserved(LARGEST_BLOCK * STACK_BYTES, np.uint8)


def pointer(type, array):
    return Pointer(type, constant(ADDRESS, array.ctypes.data))


def native(function):
    return constant(ADDRESS, jit.address_of(function))


def note_fault(fault):
    state = pointer(I64, registers)
    with when(state[FAULT] == 0):  # later ones may only follow from the first
        state[FAULT] = fault


def jump(number):
    return (index(number) * CONTEXT_BYTES + jumps.ctypes.data).to(ADDRESS)


def switch():
    """From one coroutine to another. `swapcontext` would make a system call each time."""
    own, other, is_new = define(None, I64, I64, I64)
    with when(call("_setjmp", I32, jump(own)) == 0):
        with when(is_new != 0):
            call("setcontext", I32, pointer(I64, starts).address)
        call("_longjmp", None, jump(other), constant(I32, 1))
        call("abort", None)  # or that would be a tail call, which gives up this frame
    finish()


def stop_at(place):
    state = pointer(I64, registers)
    state[STOP] = place
    call(native(switch), None, state[TID], index(SCHEDULER), index(0))


def shuffle():
    line, mask, value, distance, last = define(I32, I64, I32, I32, I32, I32)
    state = pointer(I64, registers)
    with when((mask != -1) | (last != WARP - 1)):
        note_fault(DIVERGED)
    lane, slots = state[TID] % WARP, pointer(I32, exchange) + state[TURN] % 2 * WARP
    slots[lane] = value
    stop_at(line)
    finish(slots[lane ^ distance.to(I64)])


def barrier():
    line, _ = define(None, I64, I32)
    stop_at(-line)
    finish()


def coroutine():
    """It is the thread of one number in each block in turn."""
    define(None)
    with repeat():
        stop_at(FINISHED)
        call(pointer(I64, registers)[THREAD].to(ADDRESS), None)
    finish()


def start_coroutines():
    state, fields = pointer(I64, registers), pointer(I64, starts)
    for number in loop(state[NTID]):
        call("getcontext", I32, fields.address)
        fields[1], fields[2] = 0, number * STACK_BYTES + stacks.ctypes.data  # uc_link, uc_stack
        fields[4], state[TID] = STACK_BYTES, number
        call("makecontext", None, fields.address, native(coroutine), constant(I32, 0))
        call(native(switch), None, index(SCHEDULER), number, index(1))


def enter(number):
    state = pointer(I64, registers)
    state[TID] = number
    state[STAMP] = state[FIRST_STAMP] + 1 + state[CTAID] * state[NTID] + number


def agree(common, place):
    """Ends the launch unless `place` is where the others have stopped."""
    with when((common.value != NOWHERE) & (common.value != place)):
        for at_a_shuffle in cases((common.value > 0) | (place > 0)):
            note_fault(DIVERGED if at_a_shuffle else STRANDED)
        finish()
    common.value = place


def run_warp(first):
    """As far as a barrier or the end, which it returns."""
    state, place = pointer(I64, registers), Variable(NOWHERE)
    with repeat() as leave_if:
        place.value = NOWHERE
        for number in loop(first, first + WARP):
            enter(number)
            call(native(switch), None, index(SCHEDULER), number, index(0))
            agree(place, state[STOP])
        state[TURN] += 1
        leave_if(place.value <= 0)
    return place.value


def run_block():
    state = pointer(I64, registers)
    state[FIRST_ERA] = state[ERA] + LARGEST_BLOCK + 1
    with repeat() as leave_if:
        state[ERA] += LARGEST_BLOCK + 1
        place = Variable(NOWHERE)
        for done in loop(0, state[NTID], WARP):
            agree(place, run_warp(state[NTID] - WARP - done))
        leave_if(place.value == FINISHED)


def schedule():
    thread, cooperates = define(None, ADDRESS, I64)
    state = pointer(I64, registers)
    state[THREAD] = thread
    with when(cooperates != 0):
        start_coroutines()
    for block in loop(state[NCTAID]):
        state[CTAID] = state[NCTAID] - 1 - block
        for together in cases(cooperates != 0):
            if together:
                run_block()
            else:
                for number in loop(state[NTID]):
                    enter(state[NTID] - 1 - number)
                    call(thread, None)
    finish()
