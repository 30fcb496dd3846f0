"""Stands in for `cupy.cuda`: devices, memory, streams, modules and cuBLAS."""

import ctypes
import threading
import time
import weakref
from collections import defaultdict
from types import SimpleNamespace

import numpy as np

from simulator import processor
from simulator.processor import CAPACITY, DEVICES, ORIGIN

current = SimpleNamespace(device=0, streams={}, math_mode=0, products=[], waits=0)
mapped = {}  # host memory that kernels may write, by its address on the device
one_at_a_time = threading.RLock()


class OutOfMemoryError(MemoryError):
    pass


def set_device(device):
    if not 0 <= device < DEVICES:
        raise RuntimeError("cudaErrorInvalidDevice: invalid device ordinal")
    current.device = device


class Device:
    compute_capability = "90"

    def __init__(self, device):
        self.id = device


class Pool:
    """New memory is full of ones, which read as NaN or as -1."""

    def __init__(self, device):
        self.start = self.end = device * CAPACITY + 512
        self.idle, self.reserved = defaultdict(list), 0

    def malloc(self, size):
        room = 1 << (size + 511).bit_length()
        if not self.idle[room]:
            if self.end + room > self.start + CAPACITY - 512:
                raise OutOfMemoryError(f"Out of memory allocating {size:,} bytes")
            self.idle[room].append(self.end)
            self.end += room
        at = self.idle[room].pop()
        processor.memory[at : at + size], processor.writers[at : at + size] = 255, 1
        block = UnownedMemory(ORIGIN + at, size, None, current.device)
        weakref.finalize(block, self.release, at, size, room)
        self.reserved = max(self.reserved, self.used_bytes())
        return MemoryPointer(block, 0)

    def release(self, at, size, room):
        processor.writers[at : at + size] = 0
        self.idle[room].append(at)

    def used_bytes(self):
        return self.end - self.start - sum(room * len(at) for room, at in [*self.idle.items()])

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


def alloc(size):
    with one_at_a_time:
        return pools[current.device].malloc(size)


def alloc_pinned_memory(size):
    block = np.full(size, 255, np.uint8)
    return SimpleNamespace(mem=block, ptr=block.ctypes.data)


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
    """Work runs at once, but what it writes on the host arrives only when someone waits."""

    known = weakref.WeakValueDictionary()

    def __init__(self, null=False, non_blocking=False, ptds=False, priority=None):
        self.ptr, self.arrivals = 0 if null else id(self), []
        self.known[self.ptr] = self

    @property
    def done(self):
        return not self.arrivals

    def synchronize(self):
        current.waits += 1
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
        current.streams[current.device] = self


Stream.null = Stream(null=True)


def get_current_stream(device_id=-1):
    return current.streams.get(current.device, Stream.null)


def get_elapsed_time(start_event, end_event):
    return 1000 * (end_event.time - start_event.time)


def memcpy_async(dst, src, size, kind, stream):
    assert kind == runtime.memcpyDefault and stream == get_current_stream().ptr
    assert max(dst, src) >= ORIGIN
    data = device_bytes(src, size).tobytes() if src >= ORIGIN else ctypes.string_at(src, size)
    if dst >= ORIGIN:
        device_bytes(dst, size)[:] = np.frombuffer(data, np.uint8)
    else:
        Stream.known[stream].arrivals.append((dst, data))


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
    memsetAsync=lambda ptr, value, size, stream: device_bytes(ptr, size).fill(value),
    pointerGetAttributes=lambda ptr: SimpleNamespace(device=(ptr - ORIGIN) // CAPACITY),
    memcpyDefault=4,
    CUDA_R_32F=0,
    CUDA_R_64F=1,
    CUDA_R_16F=2,
    CUDA_R_16BF=14,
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
        def function(grid, block, args):
            assert current.device == self.device, "a module belongs to the device that loaded it"
            with one_at_a_time:
                self.kernel.run(self.device, *grid, *block, args)
                send_mapped(get_current_stream())

        assert name == processor.ENTRY
        return function


function = SimpleNamespace(Module=Module)
memory = SimpleNamespace(OutOfMemoryError=OutOfMemoryError)
STORED = {0: np.float32, 1: np.float64, 2: np.float16, 14: np.uint16}


def matrices(address, type, pitch, step, rows, columns, count):
    """As BLAS reads them: by columns."""
    assert rows <= pitch < 1 << 31, "CUBLAS_STATUS_INVALID_VALUE"
    size = np.dtype(STORED[type]).itemsize
    assert address % size == 0 and step >= 0
    span = device_bytes(address, ((count - 1) * step + (columns - 1) * pitch + rows) * size)
    strides = step * size, size, pitch * size
    return np.ndarray((count, rows, columns), STORED[type], span, 0, strides)


def numbers(array):
    is_bfloat = array.dtype == np.uint16
    return ((array.astype(np.uint32) << 16).view(np.float32) if is_bfloat else array).astype(float)


def gemm(handle, transa, transb, m, n, k, alpha, *rest):
    a, b, beta, c, (count, compute, algorithm) = rest[:4], rest[4:8], rest[8], rest[9:13], rest[13:]
    assert handle == get_cublas_handle() and a[1] == b[1] == c[1] and min(m, n, k, count) > 0
    assert compute in {0: (68, 77), 1: (70,)}.get(a[1], (68,)) and algorithm == -1
    current.products.append((a[1], compute, current.math_mode, count))
    scalar = ctypes.c_double if compute == 70 else ctypes.c_float
    alpha, beta = (scalar.from_address(each).value for each in (alpha, beta))
    left = matrices(*a, k, m, count).mT if transa else matrices(*a, m, k, count)
    right = matrices(*b, n, k, count).mT if transb else matrices(*b, k, n, count)
    out = matrices(*c, m, n, count)
    with np.errstate(all="ignore"):
        result = alpha * (numbers(left) @ numbers(right)) + (beta * numbers(out) if beta else 0)
        if out.dtype == np.uint16:
            bits = result.astype(np.float32).view(np.uint32)
            result = (bits + 0x7FFF + (bits >> 16 & 1)) >> 16
        out[...] = result


def get_cublas_handle():
    return 1000 + current.device


cublas = SimpleNamespace(
    gemmStridedBatchedEx=gemm,
    setMathMode=lambda handle, mode: setattr(current, "math_mode", mode),
    CUBLAS_OP_N=0,
    CUBLAS_OP_T=1,
    CUBLAS_DEFAULT_MATH=0,
    CUBLAS_GEMM_DEFAULT=-1,
    CUBLAS_COMPUTE_32F=68,
    CUBLAS_COMPUTE_64F=70,
    CUBLAS_COMPUTE_32F_FAST_TF32=77,
)
