"""Stands in for cuBLAS."""

import ctypes
from ctypes import c_int, c_longlong, c_void_p
from itertools import count
from types import SimpleNamespace

import numpy as np

from simulator.driver import Stream, current, device_bytes
from simulator.nvidia import LIBRARIES, exported, give, raise_fault, require, stream_of, submit

NOT_INITIALIZED, INVALID_VALUE, NOT_SUPPORTED = 1, 7, 15
handles, _numbers = {}, count(1000)
products = []  # each one's data type, arithmetic, math mode and number of matrices
STORED = {0: np.float32, 1: np.float64, 2: np.float16, 14: np.uint16}


def matrices(address, type, pitch, step, rows, columns, count):
    """As BLAS reads them: by columns."""
    size = np.dtype(STORED[type]).itemsize
    assert address % size == 0 and step >= 0
    span = device_bytes(address, ((count - 1) * step + (columns - 1) * pitch + rows) * size)
    strides = step * size, size, pitch * size
    return np.ndarray((count, rows, columns), STORED[type], span, 0, strides)


def numbers(array):
    is_bfloat = array.dtype == np.uint16
    return ((array.astype(np.uint32) << 16).view(np.float32) if is_bfloat else array).astype(float)


def state_of(handle):
    require(handle in handles, NOT_INITIALIZED)
    assert current.has_context and handles[handle].device == current.device, "the wrong context"
    return handles[handle]


@exported(c_void_p)
def cublasCreate_v2(result):
    require(current.has_context, NOT_INITIALIZED)
    assert not any(each.capture for each in Stream.known.values()), "it allocates and waits"
    give(result, handle := next(_numbers))
    handles[handle] = SimpleNamespace(device=current.device, stream=0, mode=0, workspace=None)


@exported(c_void_p, c_void_p)
def cublasSetStream_v2(handle, stream):
    state_of(handle).stream, state_of(handle).workspace = stream, None


@exported(c_void_p, c_void_p, c_void_p)
def cublasSetWorkspace_v2(handle, address, size):
    require(address % 256 == 0, INVALID_VALUE)
    state_of(handle).workspace = address, size


@exported(c_void_p, c_int)
def cublasSetMathMode(handle, mode):
    require(mode in (0, 16), INVALID_VALUE)
    state_of(handle).mode = mode


MATRICES = c_void_p, c_int, c_int, c_longlong


@exported(c_void_p, *[c_int] * 5, c_void_p, *MATRICES * 2, c_void_p, *MATRICES, *[c_int] * 3)
def cublasGemmStridedBatchedEx(handle, transa, transb, m, n, k, alpha, *rest):
    a, b, beta, c, (count, compute, algorithm) = rest[:4], rest[4:8], rest[8], rest[9:13], rest[13:]
    state = state_of(handle)
    require(min(m, n, k, count) > 0 and {transa, transb} <= {0, 1}, INVALID_VALUE)
    require(a[2] >= (k if transa else m) and b[2] >= (n if transb else k), INVALID_VALUE)
    require(c[2] >= m and a[1] == b[1] == c[1] and algorithm == -1, INVALID_VALUE)
    require(compute in {0: (68, 77), 1: (70,)}.get(a[1], (68,)), NOT_SUPPORTED)
    scalar = ctypes.c_double if compute == 70 else ctypes.c_float
    mode, workspace = state.mode, state.workspace
    alpha, beta = (scalar.from_address(each).value for each in (alpha, beta))

    def multiply(stream):
        products.append((a[1], compute, mode, count))
        if workspace:
            device_bytes(workspace[0], 256)[:] = 255
        left = matrices(*a, k, m, count).mT if transa else matrices(*a, m, k, count)
        right = matrices(*b, n, k, count).mT if transb else matrices(*b, k, n, count)
        out = matrices(*c, m, n, count)
        with np.errstate(all="ignore"):
            result = alpha * (numbers(left) @ numbers(right)) + (beta * numbers(out) if beta else 0)
            if out.dtype == np.uint16:
                bits = result.astype(np.float32).view(np.uint32)
                result = (bits + 0x7FFF + (bits >> 16 & 1)) >> 16
            out[...] = result

    is_captured = stream_of(state.stream).capture is not None
    assert workspace or not is_captured, "the graph would allocate its own workspace"
    submit(state.stream, multiply)


def describe(status):
    raise_fault()
    return b"a simulated failure"


LIBRARIES["cublas"].cublasGetStatusString = describe
