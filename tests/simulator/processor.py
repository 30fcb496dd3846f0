"""Runs GPU kernels on the host, from the very LLVM IR that would become PTX.

Device addresses are not the host's, so only a kernel or a copy can use one. Every load and store is
checked for bounds, alignment, the right device, and races; one of shared memory also for reading
what was never written.
"""

import ctypes
import re
from contextlib import contextmanager
from functools import cache
from types import SimpleNamespace

import llvmlite.binding as llvm
import numpy as np

from rushlight.core.element_types import ADDRESS, I64, U32
from rushlight.core.tensor import span_of
from rushlight.engine.language import jit
from rushlight.engine.language.builder import ENTRY
from rushlight.engine.language.control import cases, define, finish, loop, when
from rushlight.engine.language.values import select
from simulator import scheduler
from simulator.scheduler import (
    CTAID,
    DEVICE,
    ERA,
    FAULT,
    FAULTS,
    FIRST_ERA,
    FIRST_STAMP,
    LARGEST_BLOCK,
    MISALIGNED,
    NCTAID,
    NTID,
    OUTSIDE,
    OUTSIDE_SHARED,
    RACE,
    SHARED_RACE,
    STAMP,
    TID,
    UNWRITTEN,
    WARP,
    note_fault,
    pointer,
    registers,
    reserved,
)

DEVICES, CAPACITY, ORIGIN = 2, 1 << 27, 1 << 60
# Shared arrays lie so far apart that no offset leads from one to another.
SHARED_ORIGIN, SHARED_PITCH, SHARED_BYTES = 1 << 59, 1 << 40, 48 << 10
LOAD, STORE, ATOMIC = range(3)

memory, shared = reserved(DEVICES * CAPACITY, np.uint8), reserved(SHARED_BYTES, np.uint8)
# For each byte: 0 unless it is allocated, and then the stamp of the last thread that wrote or read it.
writers, readers = (reserved(DEVICES * CAPACITY, np.uint32) for _ in range(2))
shared_writers, shared_readers = (reserved(SHARED_BYTES, np.int64) for _ in range(2))
arguments, sink, shared_arrays, counts, watched = (reserved(512, np.int64) for _ in range(5))
COUNTED = ("loaded", "stored", "accesses", "watched", "launches")


def fail_if(condition, fault):
    with when(condition):
        note_fault(fault)
        finish(pointer(I64, sink).address)


def check_races(written, read, size, kind, own, first, fault):
    """Stamps from `first` on are of threads that may run at the same time; it stands for several."""
    for byte in loop(size):
        fail_if((written[byte] >= first) & (written[byte] != own), fault)
        is_shared = (read[byte] >= first) & (read[byte] != own)
        for stores in cases(kind == STORE):
            if stores:
                fail_if(is_shared, fault)
                written[byte] = own
            else:
                read[byte] = select(is_shared, first, own)


def translate_shared(place, size, alignment, kind):
    state, number = pointer(I64, registers), (place + SHARED_PITCH // 2) // SHARED_PITCH
    array, offset = pointer(I64, shared_arrays) + 2 * number, place - number * SHARED_PITCH
    fail_if((offset < 0) | (offset + size > array[1]), OUTSIDE_SHARED)
    fail_if((offset % size != 0) | (offset % alignment != 0), MISALIGNED)
    at = array[0] + offset
    written, read = (pointer(I64, each) + at for each in (shared_writers, shared_readers))
    for byte in loop(select(kind == STORE, 0, size)):
        fail_if(written[byte] < state[FIRST_ERA], UNWRITTEN)
    check_races(written, read, size, kind, state[ERA] + 1 + state[TID], state[ERA], SHARED_RACE)
    finish((at + shared.ctypes.data).to(ADDRESS))


def translate():
    address, size, alignment, kind = define(ADDRESS, ADDRESS, I64, I64, I64)
    place = address.to(I64) - SHARED_ORIGIN
    with when((place > 0) & (place < len(shared_arrays) // 4 * SHARED_PITCH)):
        translate_shared(place, size, alignment, kind)
    state, at = pointer(I64, registers), address.to(I64) - ORIGIN
    written, read = pointer(U32, writers) + at, pointer(U32, readers) + at
    low = state[DEVICE] * CAPACITY
    fail_if((at < low) | (at + size > low + CAPACITY), OUTSIDE)
    fail_if((written[0] == 0) | (written[size - 1] == 0), OUTSIDE)
    fail_if((at % size != 0) | (at % alignment != 0), MISALIGNED)
    with when(kind != ATOMIC):
        stamps = state[STAMP].to(U32), state[FIRST_STAMP].to(U32)
        check_races(written, read, size, kind, *stamps, RACE)
    totals, span = pointer(I64, counts), pointer(I64, watched)
    totals[(kind != LOAD).to(I64)] += size
    totals[COUNTED.index("accesses")] += 1
    totals[COUNTED.index("watched")] += select((at >= span[0]) & (at < span[1]), size, 0)
    finish((at + memory.ctypes.data).to(ADDRESS))


@contextmanager
def traffic(tensor=None):
    """What kernels do meanwhile, in all memory but the shared, and whatever a cache would spare.

    It gets the bytes `loaded` and `stored`, those of them `watched` in `tensor`, and the numbers of
    `accesses` and `launches`.
    """
    span = range(0) if tensor is None else span_of(tensor)
    watched[:2] = span.start - ORIGIN, span.stop - ORIGIN
    found, before = SimpleNamespace(), counts.copy()
    yield found
    vars(found).update(zip(COUNTED, (counts - before).tolist(), strict=False))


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
MEETINGS = {
    "@llvm.nvvm.shfl.sync.bfly.i32(": scheduler.shuffle,
    "@llvm.nvvm.barrier.cta.sync.aligned.all(": scheduler.barrier,
}
LIMIT = re.compile(r'"nvvm.maxntid"="(\d+)"')
SHARED = re.compile(r"(@\w+) = internal addrspace\(3\) global \[(\d+) x i8\] undef, align 16")


def for_host(text, name):
    """The kernel with its accesses checked, and a function `name` that runs one thread of it."""
    head, *body = text.splitlines()
    types = re.findall(r"(\w+) %a\d+", head)
    lines = [LIMIT.sub("", head.replace("ptx_kernel", "internal"))]
    arrays = [name for name, _ in SHARED.findall(text)]
    for number, line in enumerate(body, 1):
        if line.startswith("declare") or SHARED.fullmatch(line):
            continue
        if found := re.fullmatch(r"(%\w+) = addrspacecast ptr addrspace\(3\) (@\w+) to ptr", line):
            address = SHARED_ORIGIN + (arrays.index(found[2]) + 1) * SHARED_PITCH
            line = f"{found[1]} = inttoptr i64 {address} to ptr"
        for kind, pattern in enumerate(ACCESSES):
            if found := pattern.fullmatch(line):
                sizes = f"i64 {size_of(found['type'])}, i64 {found['align'] or 1}, i64 {kind}"
                checker = at_address(jit.address_of(translate))
                lines.append(f"%host{number} = call ptr {checker}(ptr {found['place']}, {sizes})")
                line = line.replace(f"ptr {found['place']},", f"ptr %host{number},")
        if found := re.fullmatch(r"(%\w+) = call i32 @llvm.nvvm.read.ptx.sreg.(\w+).x\(\)", line):
            line = f"{found[1]} = load i32, {word(registers, SPECIAL[found[2]])}"
        for intrinsic, function in MEETINGS.items():
            if intrinsic in line:
                callee = at_address(jit.address_of(function))
                line = line.replace(intrinsic, f"{callee}(i64 {number}, ")
        lines.append(line)
    lines.append(f"define void @{name}() {{")
    lines += [f"%a{at} = load {type}, {word(arguments, at)}" for at, type in enumerate(types)]
    lines.append(f"call void @{ENTRY}({', '.join(f'{t} %a{at}' for at, t in enumerate(types))})")
    return "\n".join([*lines, "ret void", "}"]), types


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
        self.address = engine().get_function_address(name)
        self.cooperates = any(each in text for each in (*MEETINGS, "addrspace(3)"))
        # Without a limit, a kernel may take so many registers that no more threads fit.
        self.largest_block = int(next(iter(LIMIT.findall(text)), LARGEST_BLOCK // 4))
        self.shared_arrays, end = [0, 0], 0  # where each starts, and its size; none is number 0
        for _, size in SHARED.findall(text):
            self.shared_arrays += end, int(size)
            end += -(-int(size) // 16) * 16
        assert end <= SHARED_BYTES and self.largest_block <= LARGEST_BLOCK

    def run(self, device, blocks, threads, values):
        assert 0 < blocks < 1 << 31 and 0 < threads <= self.largest_block and threads % WARP == 0
        assert len(values) * 8 <= 4096
        kinds = {"ptr": np.uint64, "i64": np.int64, "double": np.float64}
        assert [*map(type, values)] == [kinds[each] for each in self.types]
        arguments[: len(values)] = [value.view(np.int64) for value in values]
        registers[[NCTAID, NTID, DEVICE, FAULT]] = blocks, threads, device, 0
        shared_arrays[:] = 0
        shared_arrays[: len(self.shared_arrays)] = self.shared_arrays
        counts[COUNTED.index("launches")] += 1
        start = ctypes.PYFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)
        start(jit.address_of(scheduler.schedule))(self.address, self.cooperates)
        registers[FIRST_STAMP] += blocks * threads + 1
        if registers[FAULT]:
            raise SystemError(f"the simulated GPU faulted: {FAULTS[registers[FAULT]]}")
