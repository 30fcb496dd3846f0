"""Streams and events, over CuPy's."""

from __future__ import annotations

from itertools import count
from typing import Any

from rushlight.core import devices
from rushlight.cuda.devices import chosen, set_device
from rushlight.engine.cuda import refusals, runtime
from rushlight.engine.runtime import tracing

__all__ = [
    "Event",
    "Stream",
    "StreamContext",
    "current_stream",
    "default_stream",
    "set_stream",
    "stream",
]


_POOL = 32  # as in PyTorch; each stream that is used keeps some memory and a cuBLAS handle
_turns = count()


@runtime.remembered
def _pooled(where: devices.device, priority: int, turn: int) -> Any:
    return runtime.use(where).cuda.Stream(priority=priority or None)


def _forbid_replay() -> None:
    """`compile` can't see into CuPy, and a replay puts all its work on the caller's stream."""
    tracing.refuse("it uses a CUDA stream or event")


def _reported(is_done: bool) -> bool:
    """A program that hears that a copy is done will read it."""
    if is_done:
        refusals.raise_if_any()
    return is_done


class Stream:
    """A queue of work for one device. It waits for the default stream, and that for it."""

    def __init__(self, device: Any = None, priority: int = 0) -> None:
        _forbid_replay()
        self.device = chosen(device)
        self.cupy_stream = _pooled(self.device, priority, next(_turns) % _POOL)
        self._outer: list[StreamContext] = []

    @classmethod
    def _over(cls, where: devices.device, cupy_stream: Any) -> Stream:
        _forbid_replay()
        self = object.__new__(cls)
        self.device, self.cupy_stream, self._outer = where, cupy_stream, []
        return self

    def _ready(self) -> Any:
        _forbid_replay()
        runtime.use(self.device)
        return self.cupy_stream

    @property
    def cuda_stream(self) -> int:
        """The driver's handle."""
        return self.cupy_stream.ptr

    def __eq__(self, other: object) -> bool:
        same = isinstance(other, Stream) and other.cuda_stream == self.cuda_stream
        return same and other.device is self.device  # type: ignore[attr-defined]

    def __hash__(self) -> int:
        return hash((self.device, self.cuda_stream))

    def __repr__(self) -> str:
        return f"<torch.cuda.Stream device={self.device} cuda_stream={self.cuda_stream:#x}>"

    def __enter__(self) -> Stream:
        self._outer.append(StreamContext(self))
        self._outer[-1].__enter__()
        return self

    def __exit__(self, *exception: object) -> None:
        self._outer.pop().__exit__()

    def query(self) -> bool:
        """Whether all the queued work has run."""
        return _reported(self._ready().done)

    def synchronize(self) -> None:
        """Wait until all the queued work has run."""
        self._ready().synchronize()
        refusals.raise_if_any()

    def record_event(self, event: Event | None = None) -> Event:
        """An event that happens when the work queued so far has run."""
        event = event or Event()
        event.record(self)
        return event

    def wait_event(self, event: Event) -> None:
        """Have later work wait for an event."""
        event.wait(self)

    def wait_stream(self, stream: Stream) -> None:
        """Have later work wait for what is now queued on another stream."""
        self.wait_event(stream.record_event())


class Event:
    """A mark in a stream. It belongs to the device on which it is first recorded."""

    def __init__(
        self, enable_timing: bool = False, blocking: bool = False, interprocess: bool = False
    ) -> None:
        _forbid_replay()
        runtime.cupy()
        if interprocess:
            raise NotImplementedError("cuda.Event: interprocess=True is not supported")
        self._options = {"block": blocking, "disable_timing": not enable_timing}
        self._event: Any = None
        self.device: devices.device | None = None

    def record(self, stream: Stream | None = None) -> None:
        """Put the mark after the work that is queued on a stream, by default the current one."""
        stream = stream or current_stream()
        if self.device not in (None, stream.device):
            raise RuntimeError(f"an event of {self.device} can't be recorded on {stream.device}")
        if self._event is None:
            self._event = runtime.use(stream.device).cuda.Event(**self._options)
        self.device = stream.device
        self._event.record(stream._ready())

    def wait(self, stream: Stream | None = None) -> None:
        """Have a stream's later work wait for the mark."""
        _forbid_replay()
        if self._event is not None:
            (stream or current_stream())._ready().wait_event(self._event)

    def query(self) -> bool:
        """Whether the work before the mark has run."""
        _forbid_replay()
        return self._event is None or _reported(self._event.done)

    def synchronize(self) -> None:
        """Wait until the work before the mark has run."""
        _forbid_replay()
        if self._event is not None:
            self._event.synchronize()
            refusals.raise_if_any()

    def elapsed_time(self, end_event: Event) -> float:
        """The milliseconds from this mark to another."""
        _forbid_replay()
        if any(
            each._event is None or each._options["disable_timing"] for each in (self, end_event)
        ):
            raise ValueError(
                "elapsed_time: both events need enable_timing=True, and to be recorded"
            )
        return runtime.cupy().cuda.get_elapsed_time(self._event, end_event._event)


def current_stream(device: Any = None) -> Stream:
    """The stream on which this thread's work for a device is queued."""
    where = chosen(device)
    return Stream._over(where, runtime.stream_of(where))


def default_stream(device: Any = None) -> Stream:
    """The stream that is current until another is chosen."""
    return Stream._over(chosen(device), runtime.cupy().cuda.Stream.null)


def set_stream(stream: Stream | None) -> None:
    """Make a stream and its device current."""
    if stream is not None:
        set_device(stream.device)
        stream._ready().use()


class StreamContext:
    """Selects a stream for a block. None selects nothing."""

    def __init__(self, stream: Stream | None) -> None:
        self.stream = stream
        self._before: list[Stream] = []

    def __enter__(self) -> None:
        if self.stream is not None:
            self._before = [current_stream(self.stream.device), current_stream()]
            set_stream(self.stream)

    def __exit__(self, *exception: object) -> None:
        for each in self._before:
            set_stream(each)


def stream(stream: Stream | None) -> StreamContext:
    """Select a stream for a block."""
    return StreamContext(stream)
