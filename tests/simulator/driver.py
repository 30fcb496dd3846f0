"""Stands in for `cupy.cuda`: devices, memory, streams, and modules."""

import ctypes
import threading
import time
import weakref
from collections import Counter
from types import SimpleNamespace

import numpy as np

from rushlight.core.element_types import ADDRESS, I32, I64, U32
from rushlight.core.natives import immortal
from rushlight.engine.language.control import call, define, finish, loop
from rushlight.engine.language.memory import Pointer
from rushlight.engine.language.values import constant
from simulator import processor
from simulator.processor import CAPACITY, DEVICES, ORIGIN


class _Thread(threading.local):
    """As in CUDA, each thread has its own device and streams, and starts without a context."""

    def __init__(self):
        self.device, self.has_context, self.streams = 0, False, {}


current = _Thread()
counts = Counter()  # of waits, of segments taken from a pool, and of calls of C functions by name
functions = {}  # by handle: each loaded kernel and its device
mapped = {}  # host memory that kernels may write, by its address on the device
pinned = weakref.WeakValueDictionary()  # blocks, by address
one_at_a_time = threading.RLock()


class OutOfMemoryError(MemoryError):
    pass


def set_device(device):
    if not 0 <= device < DEVICES:
        raise RuntimeError("cudaErrorInvalidDevice: invalid device ordinal")
    current.device, current.has_context = device, True


class Device:
    compute_capability = "90"

    def __init__(self, device):
        self.id = device


class Pool:
    """New memory is full of ones, which read as NaN or as -1."""

    def __init__(self, device):
        self.start, self.reserved = device * CAPACITY + 512, 0
        self.used = {}  # the room that is taken at each place, which includes a gap

    def malloc(self, size):
        room, at = (size + 1023) // 512 * 512, self.start
        for start, taken in sorted(self.used.copy().items()):
            if start - at >= room:
                break
            at = start + taken
        if at + room > self.start + CAPACITY - 512:
            raise OutOfMemoryError(f"Out of memory allocating {size:,} bytes")
        self.used[at] = room
        processor.memory[at : at + size], processor.writers[at : at + size] = 255, 1
        block = UnownedMemory(ORIGIN + at, size, None, current.device)
        weakref.finalize(block, self.release, at, size)
        self.reserved = max(self.reserved, self.used_bytes())
        return MemoryPointer(block, 0)

    def release(self, at, size):
        processor.writers[at : at + size] = 0
        del self.used[at]

    def used_bytes(self):
        return sum(self.used.copy().values())

    def total_bytes(self):
        return self.reserved

    def free_all_blocks(self):
        self.reserved = self.used_bytes()


pools = [*map(Pool, range(DEVICES))]


class UnownedMemory:
    def __init__(self, ptr, size, owner, device_id=-1):
        self.ptr, self.size, self.owner, self.device_id = ptr, size, owner, device_id


class MemoryPointer:
    def __init__(self, mem, offset):
        self.mem, self.ptr = mem, mem.ptr + offset


immortal((processor.memory, processor.writers))  # tensors die as late as the interpreter does


def mark():
    """Tells the processor which bytes of the heaps are in use. It is `heap.checker`."""
    address, nbytes, is_used = define(None, I64, I64, I64)
    at = address - ORIGIN
    writers = Pointer(U32, (4 * at + processor.writers.ctypes.data).to(ADDRESS))
    for byte in loop(nbytes):
        writers[byte] = is_used
    start = (at + processor.memory.ctypes.data).to(ADDRESS)
    call("memset", ADDRESS, start, constant(I32, 255), nbytes * is_used)
    finish()


def alloc(size):
    counts["allocations"] += 1
    current.has_context = True
    with one_at_a_time:
        return pools[current.device].malloc(size)


def alloc_pinned_memory(size):
    block = np.full(size, 255, np.uint8)
    pinned[block.ctypes.data] = block
    return SimpleNamespace(mem=block, ptr=block.ctypes.data)


def pinned_block_at(address):
    return next((x for start, x in [*pinned.items()] if 0 <= address - start < x.size), None)


def device_bytes(address, size, device=None):
    at = address - ORIGIN
    assert at // CAPACITY == (current.device if device is None else device), "the wrong device"
    assert processor.writers[at : at + size].all(), "outside live memory"
    return processor.memory[at : at + size]


class Event:
    def __init__(self, block=False, disable_timing=False, interprocess=False):
        self.stream = self.time = None

    def record(self, stream=None):
        self.stream, self.time = stream or get_current_stream(), time.perf_counter()

    @property
    def done(self):
        return self.stream.done

    def synchronize(self):
        self.stream.synchronize()


class Stream:
    """Work runs at once, but what it writes on the host arrives only when someone waits.

    Until then the pinned memory that it reads must stay as it was.
    """

    known = weakref.WeakValueDictionary()

    def __init__(self, null=False, non_blocking=False, ptds=False, priority=None):
        self.ptr, self.arrivals, self.departures = 0 if null else id(self), [], []
        self.device_id, self.is_blocking = -1 if null else current.device, not non_blocking
        self.capture = None
        self.known[self.ptr] = self

    @property
    def done(self):
        return not (self.arrivals or self.departures)

    def synchronize(self):
        counts["waits"] += 1
        if self.capture is not None:
            self.capture.is_spoilt = True
            raise RuntimeError("cudaErrorStreamCaptureUnsupported")
        departures, self.departures = self.departures, []
        for block, address, data in departures:
            assert block() is not None, "pinned memory was freed before its copy had run"
            assert ctypes.string_at(address, len(data)) == data, "pinned memory changed too soon"
        while self.arrivals:
            address, data = self.arrivals.pop(0)
            ctypes.memmove(address, data, len(data))

    def record(self, event=None):
        event = event or Event()
        event.record(self)
        return event

    def wait_event(self, event):
        assert isinstance(event, Event)

    def use(self):
        assert self.device_id in (-1, current.device), "the stream is another device's"
        current.streams[current.device] = self


Stream.null = Stream(null=True)


def get_current_stream(device_id=-1):
    return current.streams.get(current.device if device_id < 0 else device_id, Stream.null)


def get_elapsed_time(start_event, end_event):
    return 1000 * (end_event.time - start_event.time)


def memcpy_async(dst, src, size, kind, stream):
    assert kind == runtime.memcpyDefault and stream == get_current_stream().ptr
    assert max(dst, src) >= ORIGIN

    def copy(stream):
        data = device_bytes(src, size).tobytes() if src >= ORIGIN else ctypes.string_at(src, size)
        if src < ORIGIN and (block := pinned_block_at(src)) is not None:
            stream.departures.append((weakref.ref(block), src, data))
        if dst >= ORIGIN:
            device_bytes(dst, size)[:] = np.frombuffer(data, np.uint8)
        else:
            stream.arrivals.append((dst, data))

    counts["copies"] += 1
    if (capture := Stream.known[stream].capture) is None:
        return copy(Stream.known[stream])
    assert min(dst, src) >= ORIGIN, "a graph would go on using the host's address"
    capture.add(copy)


def memcpy_peer_async(dst, dst_device, src, src_device, size, stream):
    device_bytes(dst, size, dst_device)[:] = device_bytes(src, size, src_device)


def properties(device):
    sizes = {"totalGlobalMem": CAPACITY, "multiProcessorCount": 1}
    return {"name": b"Simulated GPU", "major": 9, "minor": 0, **sizes}


runtime = SimpleNamespace(
    getDeviceCount=lambda: DEVICES,
    getDevice=lambda: current.device,
    setDevice=set_device,
    getDeviceProperties=properties,
    deviceSynchronize=lambda: [each.synchronize() for each in Stream.known.values()] and None,
    memGetInfo=lambda: (CAPACITY - pools[current.device].reserved, CAPACITY),
    memcpyAsync=memcpy_async,
    memcpyPeerAsync=memcpy_peer_async,
    pointerGetAttributes=lambda ptr: SimpleNamespace(device=(ptr - ORIGIN) // CAPACITY),
    memcpyDefault=4,
)


def send_mapped(stream):
    """What a kernel has written to the host's memory arrives only when someone waits."""
    for address, (host, size, _) in mapped.items():
        written = processor.memory[address - ORIGIN :][:size]
        if written.any():
            stream.arrivals.append((host, written.tobytes()))
            written[:] = 0


class Module:
    def load(self, cubin):
        with one_at_a_time:
            self.kernel, self.device = processor.Kernel(cubin.decode()), current.device

    def get_function(self, name):
        assert name == processor.ENTRY
        functions[id(self.kernel) + self.device] = self.kernel, self.device
        return SimpleNamespace(ptr=id(self.kernel) + self.device)


function = SimpleNamespace(Module=Module)
memory = SimpleNamespace(OutOfMemoryError=OutOfMemoryError)
