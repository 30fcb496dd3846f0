"""NVIDIA's driver and cuBLAS as C functions, which native code can call too.

Their names are the exported symbols, version and all. Every function returns 0 for success.
"""

from __future__ import annotations

import ctypes
import sys
from ctypes import byref, c_char_p, c_int, c_void_p
from importlib import import_module
from typing import Any

from rushlight.engine.cuda import runtime

_OUT_OF_MEMORY, _BLAS_OUT_OF_MEMORY = 2, 3


def _open(name: str) -> Any:
    if name == "cuda":
        return ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    # CuPy finds its libraries in the same way, so both use one copy.
    return ctypes.CDLL(import_module("cuda.pathfinder").load_nvidia_dynamic_lib(name).abs_path)


@runtime.remembered
def _library(name: str) -> Any:
    return _open(name)


def _is_blas(name: str) -> bool:
    return name.startswith("cublas")


def function(name: str) -> Any:
    return getattr(_library("cublas" if _is_blas(name) else "cuda"), name)


def address(name: str) -> int:
    return ctypes.cast(function(name), c_void_p).value or 0


def error(name: str, status: int) -> RuntimeError:
    """For what the function of that name returned."""
    runtime.refuse_if_forked()
    if _is_blas(name):
        describe = function("cublasGetStatusString")
        describe.restype = c_char_p
        text, is_full = describe(c_int(status)), status == _BLAS_OUT_OF_MEMORY
    else:
        function("cuGetErrorString")(c_int(status), byref(found := c_char_p()))
        text, is_full = found.value, status == _OUT_OF_MEMORY
    message = f"CUDA error {status} in {name}: {(text or b'unknown').decode()}"
    return runtime.OutOfMemoryError(message) if is_full else RuntimeError(message)


def call(name: str, *arguments: Any) -> None:
    """A plain int is passed as a pointer or a size. Give a C `int` as a `c_int`."""
    words = [c_void_p(each) if type(each) is int else each for each in arguments]
    if status := function(name)(*words):
        raise error(name, status)


def made(name: str, *arguments: Any) -> int:
    """The handle or the address that a function leaves in its first argument."""
    call(name, byref(result := c_void_p()), *arguments)
    return result.value or 0
