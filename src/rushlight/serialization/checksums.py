"""CRC-32s, and running jobs that compute them on several threads."""

from __future__ import annotations

import zlib
from collections.abc import Callable, Sequence
from ctypes import CFUNCTYPE, c_int64, c_void_p, create_string_buffer
from functools import cache, lru_cache
from threading import Thread
from typing import Any

from rushlight.engine.cpu.crc import BLOCK, fold
from rushlight.lazy import np

SHARED_BYTES = 1 << 20  # less than this does not repay starting a thread
_FOLDED_BYTES = 1 << 16
_POLYNOMIAL, _ONE = 0xEDB88320, 1 << 31  # bits are reflected: the highest stands for x⁰
_enabled = True


def set_crc32_options(compute_crc32: bool) -> None:
    """Choose whether `save` writes checksums and `load` checks them."""
    global _enabled
    _enabled = bool(compute_crc32)


def get_crc32_options() -> bool:
    """Whether `save` writes checksums and `load` checks them."""
    return _enabled


def _times(a: int, b: int) -> int:
    product = 0
    while a:
        if a & _ONE:
            product ^= b
        a = a << 1 & 0xFFFFFFFF
        b = b >> 1 ^ _POLYNOMIAL if b & 1 else b >> 1
    return product


@lru_cache(1024)
def _x_to_the(power: int) -> int:
    if power < 32:
        return _ONE >> power
    return _times(_x_to_the(power // 2), _x_to_the(power - power // 2))


def joined(first: int, second: int, length: int) -> int:
    """The CRC of two pieces, from each one's CRC and the length of the second."""
    return _times(first, _x_to_the(8 * length)) ^ second if first else second


@cache
def _folder() -> Any:
    from rushlight.engine.language import jit

    if not jit.host().carryless_bytes:
        return None
    factors = (_x_to_the(8 * BLOCK + shift) << 1 for shift in (32, -32))
    signature = CFUNCTYPE(None, c_void_p, c_void_p, c_int64, c_int64)  # releases the GIL
    return signature(jit.address_of(fold, *factors))


def crc32(data: Any, crc: int = 0) -> int:
    """`zlib.crc32` of a contiguous buffer of bytes, but several times as fast on a long one."""
    if len(data) < _FOLDED_BYTES or not _folder():
        return zlib.crc32(data, crc)
    memory, folded = np.frombuffer(data, np.uint8), create_string_buffer(BLOCK)
    blocks = len(memory) // BLOCK
    _folder()(folded, memory.ctypes.data, blocks, crc ^ 0xFFFFFFFF)
    return zlib.crc32(memory[blocks * BLOCK :].data, zlib.crc32(folded, 0xFFFFFFFF))


def together(jobs: Sequence[Callable[[], Any]]) -> list[Any]:
    """Each job's result. The first runs on this thread, and the others beside it."""
    results: list[Any] = [None] * len(jobs)
    errors: list[BaseException] = []

    def run(at: int) -> None:
        try:
            results[at] = jobs[at]()
        except BaseException as error:
            errors.append(error)

    started = []
    for at in range(1, len(jobs)):
        thread = Thread(target=run, args=(at,))
        try:
            thread.start()
            started.append(thread)
        except RuntimeError:  # no thread can start in an exit handler
            run(at)
    run(0)
    for thread in started:
        thread.join()
    if errors:
        raise errors[0]
    return results
