"""The CPU behind the interface of `cuda`, for code that is written for any device."""

from contextlib import nullcontext
from typing import Any


class Stream:
    """CPU ops finish before they return, so there is never anything to wait for."""

    def __init__(self, priority: int = -1) -> None:
        pass

    def wait_stream(self, stream: Any) -> None:
        pass


class Event:
    """A point in a stream, which has always been passed."""

    def query(self) -> bool:
        return True

    def record(self, stream: Any = None) -> None:
        pass

    def wait(self, stream: Any = None) -> None:
        pass

    def synchronize(self) -> None:
        pass


_stream = Stream()
stream = StreamContext = nullcontext


def is_available() -> bool:
    """Always true."""
    return True


is_initialized = is_available


def device_count() -> int:
    """All the cores are one device."""
    return 1


def current_device() -> str:
    """The device's name."""
    return "cpu"


def current_stream(device: Any = None) -> Stream:
    """The only stream."""
    return _stream


def set_device(device: Any) -> None:
    """There is only one to choose."""


def synchronize(device: Any = None) -> None:
    """CPU ops finish before they return."""
