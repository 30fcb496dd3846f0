"""CRC-32s, computed on other threads while the bytes are read or written."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import lru_cache
from threading import Thread
from typing import Any

SHARED_BYTES = 1 << 20  # less than this does not repay starting a thread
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
    return _times(first, _x_to_the(8 * length)) ^ second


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
