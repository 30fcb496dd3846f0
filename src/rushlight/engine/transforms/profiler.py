"""Times a thread's ops, backward nodes, planning and compilation."""

from __future__ import annotations

import threading
import traceback
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from time import perf_counter_ns
from typing import Any, NamedTuple

from rushlight.core import events
from rushlight.core.devices import CPU, META, strided
from rushlight.core.storage import OWNED
from rushlight.core.tensor import Tensor
from rushlight.engine.interception import layers
from rushlight.engine.interception.records import Entry
from rushlight.engine.transforms.flops import Counter

_PACKAGE = str(Path(__file__).parents[2])
# These get no row, but what they run does.
_TRANSPARENT = {"backward", "autograd.grad", "__iter__", "__bool__", "__float__", "__int__"}
# Of the other calls that return no tensor, such as `size`, only these are work.
_WITHOUT_TENSORS = {"item", "tolist", "equal", "allclose", "__setitem__"}
_NAMES = {"__getitem__": "index", "__setitem__": "index_put_", "sequence": "rnn_layer"}


class Interval(NamedTuple):
    start: float  # in microseconds since profiling began
    end: float

    def elapsed_us(self) -> float:
        return self.end - self.start


class FunctionEvent:
    """One call of an op, or one labelled block. Times are in microseconds, and memory in bytes."""

    count, is_async = 1, False
    device_time_total = self_device_time_total = device_time = 0.0
    self_cpu_memory_usage = self_device_memory_usage = flops = 0

    def __init__(self, name: str, parent: FunctionEvent | None, detail: str | None) -> None:
        self.name = self.trace_name = name
        self.cpu_parent, self.detail = parent, detail
        self.cpu_children: list[FunctionEvent] = []
        self.input_shapes: list[list[int]] = []
        self.stack: list[str] = []
        self.thread = threading.get_native_id()
        self.time_range = Interval(0, 0)

    @property
    def key(self) -> str:
        return self.name

    @property
    def cpu_time_total(self) -> float:
        return self.time_range.elapsed_us()

    cpu_time = cpu_time_total

    @property
    def self_cpu_time_total(self) -> float:
        end = self.time_range.end  # a label that began inside this event may end after it
        spans = [each.time_range for each in self.cpu_children]
        return max(self.cpu_time_total - sum(min(each.end, end) - each.start for each in spans), 0)

    @property
    def cpu_memory_usage(self) -> int:
        return self.self_cpu_memory_usage + sum(each.cpu_memory_usage for each in self.cpu_children)

    @property
    def device_memory_usage(self) -> int:
        inner = sum(each.device_memory_usage for each in self.cpu_children)
        return self.self_device_memory_usage + inner

    def __repr__(self) -> str:
        return f"<FunctionEvent name={self.name} cpu_time={self.cpu_time:.3f}us>"


class _Thread(threading.local):
    recorder: Recorder | None = None


thread = _Thread()


def _tensors(values: Iterable[Any]) -> Iterator[Tensor]:
    for value in values:
        if isinstance(value, (tuple, list, dict)):
            yield from _tensors(value.values() if isinstance(value, dict) else value)
        elif isinstance(value, Tensor):
            yield value


def _row_name(entry: Entry, args: tuple[Any, ...]) -> str:
    name = entry.op.name
    if name in ("node", "custom_node"):
        return args[0].name()
    if name.startswith("__"):
        name = _NAMES.get(name, name.strip("_"))
    return name if "::" in name else "aten::" + _NAMES.get(name, name.replace(".", "_"))


class Recorder:
    """Collects the events of the thread that starts it."""

    def __init__(self, shapes: bool, memory: bool, stacks: bool, flops: bool) -> None:
        self.shapes, self.memory, self.stacks, self.flops = shapes, memory, stacks, flops
        self.events: list[FunctionEvent] = []
        self._open: list[FunctionEvent] = []
        self._origin = perf_counter_ns()
        self._undo = ExitStack()

    def start(self) -> None:
        if thread.recorder is not None:
            raise RuntimeError("a profiler is already enabled on this thread")
        thread.recorder = self
        if self.flops:
            self._undo.enter_context(Counter(self._add_flops))
        self._undo.enter_context(events.observed(self._announced))
        layers.push(layers.OBSERVERS, self._layer)

    def stop(self) -> None:
        layers.pop(self._layer)
        self._undo.close()
        if thread.recorder is self:
            thread.recorder = None
        while self._open:
            self.end(self._open[-1])

    def _now(self) -> float:
        return (perf_counter_ns() - self._origin) / 1000

    def begin(self, name: str, detail: str | None = None) -> FunctionEvent:
        event = FunctionEvent(name, self._open[-1] if self._open else None, detail)
        if self.stacks:
            event.stack = [
                f"{frame.f_code.co_filename}({line}): {frame.f_code.co_name}"
                for frame, line in traceback.walk_stack(None)
                if not frame.f_code.co_filename.startswith((_PACKAGE, "<rushlight>"))
            ]
        if event.cpu_parent:
            event.cpu_parent.cpu_children.append(event)
        self.events.append(event)
        self._open.append(event)
        event.time_range = Interval(self._now(), 0)
        return event

    def end(self, event: FunctionEvent) -> None:
        if event in self._open:  # a label may outlast the recording
            event.time_range = Interval(event.time_range.start, self._now())
            self._open.remove(event)

    def _discard_last(self) -> None:
        if parent := self.events.pop().cpu_parent:
            parent.cpu_children.pop()

    def _add_flops(self, operator: str, flops: int, modules: Any) -> None:
        if self._open:
            self._open[-1].flops += flops

    @contextmanager
    def _announced(self, kind: str, detail: str) -> Iterator[None]:
        name = f"rushlight::{kind}"
        is_inner = self._open and self._open[-1].name == name  # planners call each other
        event = self.begin(name, detail) if thread.recorder is self and not is_inner else None
        try:
            yield
        finally:
            if event:
                self.end(event)

    def _layer(self, entry: Entry, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        op = entry.op
        if op.name in _TRANSPARENT:
            return layers.DECLINED
        name = _row_name(entry, args)
        if entry.code is None or op.name == "optimizer_step" or name == "Outlet":
            return layers.proceed(entry, args, kwargs)
        is_node = op.name in ("node", "custom_node")
        event = self.begin(name)
        if self.shapes:
            shown = args[1:2] if is_node else args
            event.input_shapes = [[*x._spec.shape] if isinstance(x, Tensor) else [] for x in shown]
        try:
            result = layers.proceed_watching(self._layer, entry, args, kwargs)
        finally:
            self.end(event)
        results = [*_tensors([result])]
        if not (results or is_node or op.is_composite or op.name in _WITHOUT_TENSORS):
            if self.events[-1] is event:
                self._discard_last()
        elif self.memory and not op.is_composite:
            _note_memory(event, results, _tensors((args, kwargs)))
        return result


def _note_memory(event: FunctionEvent, results: list[Tensor], operands: Iterable[Tensor]) -> None:
    """Count the results' new memory. Temporaries inside an op are not seen."""
    known = {each._storage.origin for each in operands if each._spec.layout is strided}
    for each in results:
        if each._spec.layout is not strided or each._spec.device is META:
            continue
        if (storage := each._storage.origin) not in known and storage.access == OWNED:
            known.add(storage)
            if each._spec.device is CPU:
                event.self_cpu_memory_usage += storage.nbytes
            else:
                event.self_device_memory_usage += storage.nbytes
