"""Stands in for the C functions of NVIDIA's driver, and returns the statuses that those would.

An exception can't pass through C. So a fault that only the simulator can see becomes a status too,
and is raised when that status is looked up.
"""

import ctypes
import os
from ctypes import c_int, c_uint, c_void_p
from types import SimpleNamespace

import numpy as np

from simulator import driver
from simulator.driver import Stream, current
from simulator.processor import DEVICES

LIBRARIES = {"cuda": SimpleNamespace(), "cublas": SimpleNamespace()}
INVALID_VALUE, INVALID_DEVICE, INVALID_CONTEXT, INVALID_HANDLE, UNKNOWN = 1, 101, 201, 400, 999
NOT_INITIALIZED, FIRST_CONTEXT, PROCESS = 3, 7000, os.getpid()
WORDS = {"ptr": np.uint64, "i64": np.int64, "double": np.float64}
failing = {}  # statuses that functions are to return, by name
_blocks, _faults = {}, []


class Status(Exception):
    """What the real function would return."""


def require(condition, status=INVALID_VALUE):
    if not condition:
        raise Status(status)


def exported(*types):
    def export(function):
        name = function.__name__

        def call(*arguments):
            try:
                driver.counts[name] += 1
                require(os.getpid() == PROCESS, NOT_INITIALIZED)
                require(name not in failing, failing.get(name))
                function(*(each or 0 for each in arguments))
            except Status as status:
                return status.args[0]
            except BaseException as fault:
                _faults.append(fault)
                return UNKNOWN
            return 0

        library = LIBRARIES["cublas" if name.startswith("cublas") else "cuda"]
        setattr(library, name, ctypes.CFUNCTYPE(c_int, *types)(call))

    return export


def raise_fault():
    if _faults:
        raise _faults.pop()


def describe(status, text):
    raise_fault()
    text._obj.value = b"a simulated failure"


LIBRARIES["cuda"].cuGetErrorString = describe


def give(address, value):
    c_void_p.from_address(address).value = value


@exported(c_uint)
def cuInit(flags):
    require(not flags)


@exported(c_void_p, c_int)
def cuDeviceGet(result, number):
    require(0 <= number < DEVICES, INVALID_DEVICE)
    c_int.from_address(result).value = number


@exported(c_void_p, c_int)
def cuDevicePrimaryCtxRetain(result, device):
    require(0 <= device < DEVICES, INVALID_DEVICE)
    give(result, FIRST_CONTEXT + device)


@exported(c_void_p)
def cuCtxGetCurrent(result):
    give(result, FIRST_CONTEXT + current.device if current.has_context else 0)


@exported(c_void_p)
def cuCtxSetCurrent(context):
    require(0 <= context - FIRST_CONTEXT < DEVICES, INVALID_CONTEXT)
    driver.set_device(context - FIRST_CONTEXT)


def stream_of(handle):
    require(current.has_context, INVALID_CONTEXT)
    stream = Stream.known.get(handle)
    require(stream and stream.device_id in (-1, current.device), INVALID_HANDLE)
    return stream


def submit(handle, work):
    """`work(stream)` runs at once, unless the stream is being captured."""
    stream = stream_of(handle)
    if stream.capture is None:
        with driver.one_at_a_time:
            work(stream)
    else:
        stream.capture.add(work)


class KernelRun:
    """Its parameters are copied at once."""

    def __init__(self, function, shape, parameters, extra):
        require(current.has_context, INVALID_CONTEXT)
        require(function in driver.functions, INVALID_HANDLE)
        self.kernel, self.device = driver.functions[function]
        require(self.device == current.device, INVALID_HANDLE)
        require(parameters and not extra and min(shape[:6]) > 0 and shape[3] <= 1024)
        self.blocks, self.threads = shape[0], shape[3]
        assert (*shape[1:3], *shape[4:]) == (1, 1, 1, 1, 0), "the processor has only one dimension"
        places = (c_void_p * len(self.kernel.types)).from_address(parameters)
        words = np.array([ctypes.c_int64.from_address(at).value for at in places])
        self.values = [
            x.view(WORDS[each]) for x, each in zip(words, self.kernel.types, strict=True)
        ]

    def __call__(self, stream):
        self.kernel.run(self.device, self.blocks, self.threads, self.values)
        driver.send_mapped(stream)


@exported(c_void_p, *[c_uint] * 7, c_void_p, c_void_p, c_void_p)
def cuLaunchKernel(function, *rest):
    *shape, stream, parameters, extra = rest
    submit(stream, KernelRun(function, shape, parameters, extra))


@exported(c_void_p, c_void_p, c_uint)
def cuMemHostAlloc(result, size, flags):
    require(current.has_context, INVALID_CONTEXT)
    block = ctypes.create_string_buffer(b"\xff" * size, size)
    _blocks[ctypes.addressof(block)] = block, flags
    give(result, ctypes.addressof(block))


@exported(c_void_p, c_void_p, c_uint)
def cuMemHostGetDevicePointer_v2(result, host, flags):
    require(host in _blocks and _blocks[host][1] & 2 and not flags)
    memory = driver.alloc(size := len(_blocks[host][0]))
    driver.device_bytes(memory.ptr, size)[:] = 0
    driver.mapped[memory.ptr] = host, size, memory
    give(result, memory.ptr)
