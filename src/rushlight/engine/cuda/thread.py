"""The frame of every GPU kernel.

A kernel is a function `kernel(thread, *parameters)`. As on a CPU, it reads its results, then its
operands, then its sizes, each in the order in which they were bound, and works on `thread.items()`.
An item belongs to a team: one thread, one warp, or a block of several warps. A team's threads meet
in `across_team`, and a block's also in `shared` memory, with a `barrier` between a write and another
thread's access. In a tensor, no thread may read or write what another writes in the same launch.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

from rushlight.core.element_types import ADDRESS, BOOL, F64, I32, I64, U32, U64, UNSIGNED, Type
from rushlight.engine.cuda import refusals
from rushlight.engine.cuda.c_library import LIBRARY
from rushlight.engine.language.builder import current
from rushlight.engine.language.control import call, define, finish, loop, when
from rushlight.engine.language.memory import Pointer
from rushlight.engine.language.values import Value, constant, index

WARP = 32
LARGEST_TEAM = 32 * WARP
SHARED_BYTES = 48 << 10  # what every GPU gives a block without being asked
_ALL_LANES = -1

Held = Type | type  # how an operand is stored; `float` or `int` for a Python number
State = Sequence[Value]
Size = Any  # an int to a planner, and a Value to its kernel
_Sizes = TypeVar("_Sizes", bound=tuple[Size, ...])


def as_tuple(values: Any) -> tuple[Value, ...]:
    return values if isinstance(values, tuple) else (values,)


def pairwise(states: Sequence[State], combine: Callable[..., Any]) -> State:
    """Several states combined as a balanced tree."""
    if len(states) == 1:
        return states[0]
    middle = len(states) // 2
    halves = pairwise(states[:middle], combine), pairwise(states[middle:], combine)
    return as_tuple(combine(*halves[0], *halves[1]))


def divided(dividend: Value, divisor: Value) -> tuple[Value, Value]:
    """The quotient and the remainder of numbers that are not negative."""
    quotient = (dividend.to(U64) // divisor.to(U64)).to(I64)
    return quotient, dividend - quotient * divisor


def digits(position: Value, sizes: Sequence[Value]) -> list[Value]:
    """What is left over for an outermost dimension, then the place in each of `sizes`."""
    found = []
    for size in reversed(sizes):
        position, digit = divided(position, size)
        found.append(digit)
    return [position, *reversed(found)]


class Grid:
    """Nested loops, outermost first; `launch.grid` gives their sizes."""

    def __init__(self, dims: Sequence[Sequence[Value]], operands: int) -> None:
        self._dims, self._operands = dims, operands

    def offsets(self, position: Value) -> list[Value]:
        """Each operand's offset at a position in row-major order."""
        totals = [index(0)] * self._operands
        for level, (size, *strides) in reversed([*enumerate(self._dims)]):
            position, step = divided(position, size) if level else (position, position)
            totals = [total + step * stride for total, stride in zip(totals, strides, strict=True)]
        return totals


def _register(name: str) -> Value:
    return call(f"llvm.nvvm.read.ptx.sreg.{name}.x", U32).to(I64)


class Thread:
    """team: how many threads share an item. `lane` is this one's number among them."""

    def __init__(self, arguments: Sequence[Type], sizes: int, team: int) -> None:
        values = define(None, *arguments, ADDRESS, I64, I64, *[I64] * sizes)
        builder = current()
        builder.signature, builder.library = f"ptx_kernel {builder.signature}", LIBRARY
        if team > WARP:  # or the assembler might use more registers than so many threads can have
            assert team % WARP == 0 and team <= LARGEST_TEAM
            builder.signature += f' "nvvm.maxntid"="{team}"'
        self._shared_bytes = 0
        self._arguments = values[: len(arguments)]
        self._log, self._code, self.count, *self._sizes = values[len(arguments) :]
        self.team, width = team, _register("ntid")
        if team > WARP:
            self._number, self.lane, self._teams = map(_register, ("ctaid", "tid", "nctaid"))
            return
        self._number, self.lane = divided(
            _register("ctaid") * width + _register("tid"), index(team)
        )
        self._teams = divided(_register("nctaid") * width, index(team))[0]

    def _next(self, type: Type) -> Value:
        value = self._arguments.pop(0)
        assert value.type is type, f"a kernel read its {value.type} argument as {type}"
        return value

    def pointer(self, type: Type) -> Pointer:
        """The next tensor's element [0, …, 0]."""
        return Pointer(type, self._next(ADDRESS))

    def number(self, kind: type) -> Value:
        """The next Python number: a float as f64, an int or a bool as i64."""
        return self._next(F64 if kind is float else I64)

    def source(self, held: Held) -> Pointer | Value:
        """The next operand, whether a tensor or a number."""
        return self.pointer(held) if isinstance(held, Type) else self.number(held)

    def reader(self, held: Held, computed: Type) -> Callable[[Value], Value]:
        """From an offset to the next operand's element, converted and widened."""
        if isinstance(held, Type):
            pointer = self.pointer(held)
            return lambda offset: pointer[offset].to(computed).widen()
        number = self.number(held).to(computed).widen()
        return lambda offset: number

    def size(self) -> Value:
        return self._sizes.pop(0)

    def sizes(self, count: int) -> list[Value]:
        return [self.size() for _ in range(count)]

    def named(self, cls: type[_Sizes]) -> _Sizes:
        """The next sizes, which the planner gave as a NamedTuple of this class."""
        return cls(*self.sizes(len(cls._fields)))  # type: ignore[arg-type, attr-defined]

    def grid(self, operands: int, rank: int) -> Grid:
        return Grid([self.sizes(operands + 1) for _ in range(rank)], operands)

    def items(self, count: Value | None = None) -> Iterator[Value]:
        """This team's share of the launch's items, or of `count` others."""
        return loop(self._number, self.count if count is None else count, self._teams)

    def share(self, start: Value | int, stop: Value) -> Iterator[Value]:
        """This thread's share of a range that its team walks."""
        return loop(self.lane + start, stop, self.team)

    def shared(self, type: Type, count: int) -> Pointer:
        """Uninitialised memory of the block's own. It keeps its contents from item to item."""
        assert self.team > WARP, "only a team that is a block has shared memory"
        builder, size = current(), count * type.bytes
        self._shared_bytes += -(-size // 16) * 16
        assert self._shared_bytes <= SHARED_BYTES, "a kernel asked for too much shared memory"
        name = f"@shared_{builder.name()}"
        builder.declarations[name] = (
            f"{name} = internal addrspace(3) global [{size} x i8] undef, align 16"
        )
        address = builder.assign(f"addrspacecast ptr addrspace(3) {name} to ptr")
        return Pointer(type, Value(ADDRESS, 1, address))

    def barrier(self) -> None:
        """Waits until all the block's threads are here, and shows each what the others wrote."""
        assert self.team > WARP, "only a team that is a block has barriers"
        call("llvm.nvvm.barrier.cta.sync.aligned.all", None, constant(I32, 0))

    def across_team(
        self, state: State, combine: Callable[..., Any], width: int = 0, apart: int = 1
    ) -> State:
        """The team's states combined, in a fixed order. All its threads must call this together.

        width: if less than a warp, each run of so many lanes is combined on its own.
        apart: only lanes that differ by a multiple of this are combined. It is at most a warp.
        """
        width = width or self.team
        assert width & (width - 1) == 0 and (width <= WARP or width == self.team)
        state = _butterfly(state, combine, min(width, WARP), apart)
        if width <= WARP:
            return state
        count, (warp, lane) = width // WARP * apart, divided(self.lane, index(WARP))
        slots = [self.shared(value.type, count) for value in state]
        with when(lane < apart):
            for each, value in zip(slots, state, strict=True):
                each[warp * apart + lane] = value
        self.barrier()
        own = lane & (count - 1)
        found = [[each[own + at] for each in slots] for at in range(0, count, WARP)]
        self.barrier()  # a loop may come round and write the slots again
        return _butterfly(pairwise(found, combine), combine, min(count, WARP), apart)

    def refuse_if(self, condition: Value, *numbers: Value, check: int = 0) -> None:
        """Have the launch's `refused` error raised later, with these numbers in that check's message.

        The thread goes on, so it must keep clear of harm by itself.
        """
        assert len(numbers) <= refusals.NUMBERS
        log = Pointer(I64, self._log)
        with when(condition), when(add_atomically(log + refusals.CLAIMS, index(1)) == 0):
            report = Pointer(I64, log[refusals.REPORT].to(ADDRESS))
            for at, number in enumerate([self._code + check, *numbers]):
                report[at] = number

    def leave(self) -> None:
        assert not (self._arguments or self._sizes), "a kernel did not read all that was bound"
        finish()


def add_atomically(place: Pointer, value: Value) -> Value:
    """Returns what was there before."""
    operation = "fadd" if value.type.kind == "f" else "add"
    return value.derive(f"atomicrmw {operation} {place.address}, {value} monotonic")


def _butterfly(state: State, combine: Callable[..., Any], width: int, apart: int) -> State:
    while width > apart:
        width //= 2
        state = as_tuple(combine(*state, *(_exchanged(each, width) for each in state)))
    return state


def _exchanged(value: Value, distance: int) -> Value:
    """The value of the lane whose number differs from this one's by the bit `distance`."""
    type = value.type
    if type is BOOL:
        return _exchanged(value.to(U32), distance).to(BOOL)
    word = value.bits_as(UNSIGNED[type.bytes])
    lanes, bit, last = (constant(I32, each) for each in (_ALL_LANES, distance, WARP - 1))
    received = word.like(0)
    for shift in range(0, type.bits, 32):
        part = call("llvm.nvvm.shfl.sync.bfly.i32", U32, lanes, (word >> shift).to(U32), bit, last)
        received |= part.to(word.type) << shift
    return received.bits_as(type)


def entry(
    arguments: Sequence[Type], sizes: int, team: int, kernel: Callable[..., None], *parameters: Any
) -> None:
    thread = Thread(arguments, sizes, team)
    kernel(thread, *parameters)
    thread.leave()
