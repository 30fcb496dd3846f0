"""The thread pool's native half.

A job's items are cut into chunks, and each thread is dealt a few. It takes its own first, so that
it meets the same memory from one op to the next, then any that are left. The caller therefore
finishes the job alone if no worker turns up. Every other job takes its chunks backward, starting on
the memory that the last job left in the cache. Workers spin briefly after a job, then park on a lock.
"""

from __future__ import annotations

from rushlight.core.element_types import ADDRESS, I32, I64
from rushlight.engine.language.builder import target
from rushlight.engine.language.control import call, cases, define, finish, loop, pause, repeat, when
from rushlight.engine.language.memory import Pointer, Variable, stack
from rushlight.engine.language.values import Value, constant, select, smaller

MAX_THREADS = 256
_CHUNKS_PER_THREAD = 32
_MASK_WORDS = 16  # of a cpu_set_t
_SPINS = 12_000  # a few hundred microseconds

# The state, in 64-bit words. Words that different threads write lie in different cache lines.
LINE = 16
THREADS, WORKER_CODE, _STARTED, _BUSY = range(4)
_GENERATION, _KERNEL, _FRAME, _SIZES, _ITEMS, _TEAM, _HAND, BACKWARD, _CALLER_CORE = range(
    LINE, LINE + 9
)
_DONE, _STATUS = 2 * LINE, 2 * LINE + 1
_SEATS = 3 * LINE
_UNCLAIMED, _PARKED, _LOCK, _SEAT_NUMBER = range(4)
STATE_WORDS = _SEATS + LINE * MAX_THREADS


def _seat(state: Pointer, number: Value) -> Pointer:
    return state + (number * LINE + _SEATS)


def _take_chunks(state: Pointer, own: Value, team: Value) -> None:
    for turn in loop(team):
        number = (own + turn) % team
        unclaimed = _seat(state, number) + _UNCLAIMED
        with repeat() as leave_if:
            left = unclaimed.atomic_load()
            leave_if(left == 0)
            # The job is read only after a claim: it can't end while one of its chunks is held.
            with when(unclaimed.replace(left, left - 1)):
                hand, items, job = state[_HAND], state[_ITEMS], state.cast(ADDRESS)
                chunk = number * hand + select(state[BACKWARD] == 1, left - 1, hand - left)
                chunks = state[_TEAM] * hand
                begin, end = items * chunk // chunks, items * (chunk + 1) // chunks
                status = call(job[_KERNEL], I64, job[_FRAME], job[_SIZES], begin, end)
                with when(status != 0):
                    (state + _STATUS).atomic("xchg", status)
                (state + _DONE).atomic("add", 1)


def _park(seat: Pointer, generation: Pointer, seen: Value) -> None:
    parked = seat + _PARKED
    parked.atomic("xchg", 1)
    sleeps = Variable(generation.atomic_load() == seen)
    with when(~sleeps.value):  # a job has just come; if its caller saw the flag, take the wake-up
        sleeps.value = parked.atomic("xchg", 0) == 0
    with when(sleeps.value):
        call("PyThread_acquire_lock", I32, seat.cast(ADDRESS)[_LOCK], constant(I32, 1))


def _core() -> Value:
    return call("sched_getcpu", I32).to(I64) if "linux" in target().triple else constant(I64, -1)


def _leave_core(core: Value) -> None:
    """Linux often wakes a worker on its caller's core, and takes many milliseconds to move it."""
    if "linux" not in target().triple:
        return
    allowed, others = stack(I64, _MASK_WORDS), stack(I64, _MASK_WORDS)
    mask = (constant(I32, 0), constant(I64, 8 * _MASK_WORDS))
    with when(_core() == core), when(call("sched_getaffinity", I32, *mask, allowed.address) == 0):
        for word in loop(_MASK_WORDS):
            others[word] = allowed[word] & ~select(word == core >> 6, 1 << (core & 63), 0)
        with when(call("sched_setaffinity", I32, *mask, others.address) == 0):
            call("sched_setaffinity", I32, *mask, allowed.address)


def worker() -> None:
    (address,) = define(None, ADDRESS)
    seat = Pointer(I64, address)
    own = seat[_SEAT_NUMBER]
    state = seat + -(own * LINE + _SEATS)
    generation, seen, idle = state + _GENERATION, Variable(0), Variable(0)
    _leave_core(state[_CALLER_CORE])
    with repeat():
        now = generation.atomic_load()
        with when(now != seen.value):
            seen.value = now
            team = (state + _TEAM).atomic_load()
            with when(own < team):
                _take_chunks(state, own, team)
                idle.value = 0
        pause()
        idle.value += 1
        with when(idle.value > _SPINS):
            _park(seat, generation, seen.value)
            _leave_core(state[_CALLER_CORE])
            idle.value = 0


def _start_workers(state: Pointer, team: Value) -> None:
    for number in loop(state[_STARTED] + 1, team):
        seat = _seat(state, number)
        seat[_SEAT_NUMBER] = state[_STARTED] = number
        lock = seat.cast(ADDRESS)[_LOCK] = call("PyThread_allocate_lock", ADDRESS)
        with when(lock != 0):  # a seat that stays empty only costs speed
            call("PyThread_acquire_lock", I32, lock, constant(I32, 1))
            call("PyThread_start_new_thread", I64, state.cast(ADDRESS)[WORKER_CODE], seat.address)


def share() -> None:
    """Run a kernel over its items in at most `pieces` chunks, and return its status."""
    address, kernel, frame, sizes, items, pieces = define(I64, *[ADDRESS] * 4, I64, I64)
    state = Pointer(I64, address)
    team = smaller(state[THREADS], pieces)
    alone = Variable(team < 2)
    with when(~alone.value):
        alone.value = ~(state + _BUSY).replace(0, 1)  # another Python thread may have the pool
    with when(alone.value):
        finish(call(kernel, I64, frame, sizes, constant(I64, 0), items))

    state[_CALLER_CORE] = _core()
    _start_workers(state, team)
    job = state.cast(ADDRESS)
    job[_KERNEL], job[_FRAME], job[_SIZES] = kernel, frame, sizes
    hand = smaller(pieces // team, _CHUNKS_PER_THREAD)
    state[BACKWARD] ^= 1
    state[_ITEMS], state[_TEAM], state[_HAND] = items, team, hand
    state[_DONE] = state[_STATUS] = 0
    for number in loop(team):
        (_seat(state, number) + _UNCLAIMED).atomic("xchg", hand)
    (state + _GENERATION).atomic("add", 1)
    for number in loop(1, team):
        seat = _seat(state, number)
        with when((seat + _PARKED).atomic_load() == 1), when((seat + _PARKED).replace(1, 0)):
            call("PyThread_release_lock", None, seat.cast(ADDRESS)[_LOCK])

    _take_chunks(state, constant(I64, 0), team)
    waited = Variable(0)
    with repeat() as leave_if:
        leave_if((state + _DONE).atomic_load() == team * hand)
        waited.value += 1
        for patient in cases(waited.value < _SPINS // 8):
            if patient:
                pause()
            else:  # the worker that holds the last chunk may need this core
                call("SwitchToThread" if target().is_windows else "sched_yield", I32)
    status = state[_STATUS]
    (state + _BUSY).atomic("xchg", 0)
    finish(status)
