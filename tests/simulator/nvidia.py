"""Stands in for NVIDIA's C libraries."""

import ctypes
from ctypes import c_int, c_uint, c_void_p
from types import SimpleNamespace

from simulator import driver

LIBRARIES = {"cuda": SimpleNamespace(), "cublas": SimpleNamespace()}
INVALID_VALUE = 1
_blocks = {}


class Status(Exception):
    """What the real function would return."""


def require(condition, status=INVALID_VALUE):
    if not condition:
        raise Status(status)


def exported(*types):
    def export(function):
        def call(*arguments):
            try:
                function(*(each or 0 for each in arguments))
            except Status as status:
                return status.args[0]
            return 0

        library = LIBRARIES["cublas" if function.__name__.startswith("cublas") else "cuda"]
        setattr(library, function.__name__, ctypes.CFUNCTYPE(c_int, *types)(call))

    return export


def give(address, value):
    c_void_p.from_address(address).value = value


@exported(c_void_p, c_void_p, c_uint)
def cuMemHostAlloc(result, size, flags):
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
