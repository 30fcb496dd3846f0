"""Runs GPU kernels on the host, from the very LLVM IR that would become PTX.

Device addresses are not the host's, so only a kernel or a copy can use one. Every load and store is
checked for bounds, alignment, the right device, and races. Threads run last to first; those of a
warp that shuffles are coroutines, which take turns between shuffles.
"""

import ctypes
import mmap
import re
from functools import cache

import llvmlite.binding as llvm
import numpy as np

from rushlight.core.element_types import ADDRESS, I32, I64, U32
from rushlight.engine.language import jit
from rushlight.engine.language.builder import ENTRY
from rushlight.engine.language.control import call, cases, define, finish, loop, repeat, when
from rushlight.engine.language.memory import Pointer
from rushlight.engine.language.values import constant, index, select

DEVICES, CAPACITY, ORIGIN = 2, 1 << 27, 1 << 60
WARP, CONTEXT_BYTES, STACK_BYTES = 32, 8192, 1 << 16
FAULTS = [
    None,
    "an access outside the live memory of the current device",
    "a misaligned access",
    "two threads race for one address",
    "only some of a warp's threads reached a shuffle",
]
OUTSIDE, MISALIGNED, RACE, DIVERGED = range(1, 5)


def reserved(count, dtype):
    block = mmap.mmap(-1, count * np.dtype(dtype).itemsize, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)
    return np.frombuffer(block, dtype)


memory = reserved(DEVICES * CAPACITY, np.uint8)
# For each byte: 0 unless it is allocated, and then the stamp of the last thread that wrote or read it.
writers, readers = (reserved(DEVICES * CAPACITY, np.uint32) for _ in range(2))
registers, arguments, exchange, sink = (reserved(512, np.int64) for _ in range(4))
contexts, stacks = (reserved((WARP + 1) * size, np.uint8) for size in (CONTEXT_BYTES, STACK_BYTES))
TID, CTAID, NTID, NCTAID, STAMP, FIRST_STAMP, DEVICE, FAULT, TURN, FINISHED = range(10)
registers[FIRST_STAMP] = 2


def pointer(type, array):
    return Pointer(type, constant(ADDRESS, array.ctypes.data))


def translate():
    address, size, alignment, kind = define(ADDRESS, ADDRESS, I64, I64, I64)
    state, at = pointer(I64, registers), address.to(I64) - ORIGIN
    written, read = pointer(U32, writers), pointer(U32, readers)

    def fail_if(condition, fault):
        with when(condition):
            state[FAULT] = fault
            finish(pointer(I64, sink).address)

    low = state[DEVICE] * CAPACITY
    fail_if((at < low) | (at + size > low + CAPACITY), OUTSIDE)
    fail_if((written[at] == 0) | (written[at + size - 1] == 0), OUTSIDE)
    fail_if((at % size != 0) | (at % alignment != 0), MISALIGNED)
    own, first = state[STAMP].to(U32), state[FIRST_STAMP].to(U32)  # `first` stands for several
    with when(kind != 2):
        for byte in loop(at, at + size):
            fail_if((written[byte] >= first) & (written[byte] != own), RACE)
            is_shared = (read[byte] >= first) & (read[byte] != own)
            for stores in cases(kind == 1):
                if stores:
                    fail_if(is_shared, RACE)
                    written[byte] = own
                else:
                    read[byte] = select(is_shared, first, own)
    finish((at + memory.ctypes.data).to(ADDRESS))


def context(number):
    return (index(number) * CONTEXT_BYTES + contexts.ctypes.data).to(ADDRESS)


def shuffle():
    mask, value, distance, last = define(I32, I32, I32, I32, I32)
    state = pointer(I64, registers)
    with when((mask != -1) | (last != WARP - 1)):
        state[FAULT] = DIVERGED
    lane, slots = state[TID] % WARP, pointer(I32, exchange) + state[TURN] % 2 * WARP
    slots[lane] = value
    call("swapcontext", I32, context(lane), context(WARP))
    finish(slots[lane ^ distance.to(I64)])


def schedule():
    thread, shuffles = define(None, ADDRESS, I64)
    state = pointer(I64, registers)
    warps = state[NCTAID] * state[NTID] // WARP

    def enter(number):
        state[TID], state[CTAID] = number % state[NTID], number // state[NTID]
        state[STAMP] = state[FIRST_STAMP] + 1 + number

    for count in loop(warps):
        first = (warps - 1 - count) * WARP
        with when(shuffles == 0):
            for lane in loop(WARP):
                enter(first + (WARP - 1 - lane))
                call(thread, None)
        with when(shuffles != 0):
            for lane in loop(WARP):
                call("getcontext", I32, context(lane))
                fields = Pointer(I64, context(lane))  # uc_link, then uc_stack
                fields[1], fields[2] = context(WARP), lane * STACK_BYTES + stacks.ctypes.data
                fields[4] = STACK_BYTES
                call("makecontext", None, context(lane), thread, constant(I32, 0))
            state[FINISHED] = state[TURN] = 0
            with repeat() as leave_if:
                for lane in loop(WARP):
                    enter(first + lane)
                    call("swapcontext", I32, context(WARP), context(lane))
                state[TURN] += 1
                leave_if(state[FINISHED] != 0)
            with when(state[FINISHED] != WARP):
                state[FAULT] = DIVERGED
    finish()


def at_address(address):
    return f"inttoptr (i64 {address} to ptr)"


def word(array, at):
    return f"ptr {at_address(array.ctypes.data + 8 * at)}"


def size_of(type):
    lanes, element = re.fullmatch(r"(?:<(\d+) x )?(\w+)>?", type).groups()
    return int(lanes or 1) * ({"float": 4, "double": 8}.get(element) or int(element[1:]) // 8)


TYPE = r"(?P<type><[^>]*>|\w+)"
ACCESSES = [
    re.compile(rf"%\w+ = load {TYPE}, ptr (?P<place>%\w+), align (?P<align>\d+)"),
    re.compile(rf"store {TYPE} .*, ptr (?P<place>%\w+), align (?P<align>\d+)"),
    re.compile(rf"%\w+ = atomicrmw \w+ ptr (?P<place>%\w+), {TYPE} (?P<align>).*"),
]
SPECIAL = {"tid": TID, "ctaid": CTAID, "ntid": NTID, "nctaid": NCTAID}


def for_host(text, name):
    """The kernel with its accesses checked, and a function `name` that runs one thread of it."""
    head, *body = text.splitlines()
    types = re.findall(r"(\w+) %a\d+", head)
    lines = [head.replace("ptx_kernel", "internal")]
    for number, line in enumerate(body):
        if line.startswith("declare"):
            continue
        for kind, pattern in enumerate(ACCESSES):
            if found := pattern.fullmatch(line):
                sizes = f"i64 {size_of(found['type'])}, i64 {found['align'] or 1}, i64 {kind}"
                checker = at_address(jit.address_of(translate))
                lines.append(f"%host{number} = call ptr {checker}(ptr {found['place']}, {sizes})")
                line = line.replace(f"ptr {found['place']},", f"ptr %host{number},")
        if found := re.fullmatch(r"(%\w+) = call i32 @llvm.nvvm.read.ptx.sreg.(\w+).x\(\)", line):
            line = f"{found[1]} = load i32, {word(registers, SPECIAL[found[2]])}"
        lines.append(
            line.replace("@llvm.nvvm.shfl.sync.bfly.i32", at_address(jit.address_of(shuffle)))
        )
    lines.append(f"define void @{name}() {{")
    lines += [f"%a{at} = load {type}, {word(arguments, at)}" for at, type in enumerate(types)]
    lines.append(f"call void @{ENTRY}({', '.join(f'{t} %a{at}' for at, t in enumerate(types))})")
    lines += [f"atomicrmw add {word(registers, FINISHED)}, i64 1 monotonic", "ret void", "}"]
    return "\n".join(lines), types


@cache
def engine():
    host = jit.host()
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    machine = llvm.Target.from_triple(host.triple).create_target_machine(
        cpu=host.cpu, features=host.features, opt=0, jit=True
    )
    return jit.immortal(llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine))


@cache
class Kernel:
    def __init__(self, text):
        name = f"thread_{id(self)}"
        source, self.types = for_host(text, name)
        assert "nvvm" not in source
        module = llvm.parse_assembly(source)
        module.verify()
        engine().add_module(module)
        self.address, self.shuffles = engine().get_function_address(name), "shfl" in text

    def run(self, device, blocks, threads, values):
        assert 0 < blocks < 1 << 31 and 0 < threads <= 1024 and threads % WARP == 0
        assert len(values) * 8 <= 4096
        kinds = {"ptr": np.uint64, "i64": np.int64, "double": np.float64}
        assert [*map(type, values)] == [kinds[each] for each in self.types]
        arguments[: len(values)] = [value.view(np.int64) for value in values]
        registers[[NCTAID, NTID, DEVICE, FAULT]] = blocks, threads, device, 0
        start = ctypes.PYFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)(jit.address_of(schedule))
        start(self.address, self.shuffles)
        registers[FIRST_STAMP] += blocks * threads + 1
        if registers[FAULT]:
            raise SystemError(f"the simulated GPU faulted: {FAULTS[registers[FAULT]]}")
