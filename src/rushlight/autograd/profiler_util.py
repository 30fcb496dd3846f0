"""What a profiler has recorded: lists of events, their averages, tables and traces."""

from __future__ import annotations

import gzip
import json
import os
from collections.abc import Callable, Sequence
from operator import attrgetter
from typing import Any

from rushlight.engine.transforms.profiler import FunctionEvent as FunctionEvent

_SUMMED = """
    count cpu_time_total self_cpu_time_total device_time_total self_device_time_total flops
    cpu_memory_usage self_cpu_memory_usage device_memory_usage self_device_memory_usage
""".split()


class FunctionEventAvg:
    """The sums over the events of one name."""

    count = cpu_memory_usage = self_cpu_memory_usage = flops = 0
    device_memory_usage = self_device_memory_usage = 0
    cpu_time_total = self_cpu_time_total = 0.0
    device_time_total = self_device_time_total = device_time = 0.0

    def __init__(self, key: str = "", input_shapes: Any = "", stack: Sequence[str] = ()) -> None:
        self.key, self.input_shapes, self.stack = key, input_shapes, list(stack)

    def add(self, other: Any) -> FunctionEventAvg:
        for field in _SUMMED:
            setattr(self, field, getattr(self, field) + getattr(other, field))
        return self

    @property
    def cpu_time(self) -> float:
        return self.cpu_time_total / max(self.count, 1)

    def __repr__(self) -> str:
        return (
            f"<FunctionEventAvg key={self.key} count={self.count} cpu_time={_time(self.cpu_time)}>"
        )


def _time(microseconds: float) -> str:
    for unit, scale in (("s", 1e6), ("ms", 1e3)):
        if microseconds >= scale:
            return f"{microseconds / scale:.3f}{unit}"
    return f"{microseconds:.3f}us"


def _memory(nbytes: int) -> str:
    for unit, scale in (("GB", 1 << 30), ("MB", 1 << 20), ("KB", 1 << 10)):
        if nbytes >= scale:
            return f"{nbytes / scale:.2f} {unit}"
    return f"{nbytes} B"


def _cut(text: str, width: int | None) -> str:
    return text if width is None or len(text) <= width else text[: width - 3] + "..."


class EventList(list[Any]):
    """Events in the order in which they began, or their averages."""

    def __init__(self, events: Any = (), *, profile_memory: bool = False) -> None:
        super().__init__(events)
        self._profile_memory = profile_memory

    def __str__(self) -> str:
        return self.table()

    @property
    def self_cpu_time_total(self) -> float:
        return sum(each.self_cpu_time_total for each in self)

    def key_averages(self, group_by_input_shapes: bool = False, group_by_stack_n: int = 0) -> Any:
        """One row for each name, and if asked for each list of shapes and each caller."""
        rows: dict[Any, FunctionEventAvg] = {}
        for event in self:
            shapes = event.input_shapes if group_by_input_shapes else ""
            stack = event.stack[:group_by_stack_n]
            key = event.key, str(shapes), *stack
            rows.setdefault(key, FunctionEventAvg(event.key, shapes, stack)).add(event)
        return EventList(rows.values(), profile_memory=self._profile_memory)

    def total_average(self) -> FunctionEventAvg:
        total = FunctionEventAvg("Total")
        for event in self:
            total.add(event)
        return total

    def _columns(self, name: int, shapes: int, source: int) -> dict[str, Callable[[Any], str]]:
        """The arguments are the widths at which text is cut."""
        whole = self.self_cpu_time_total or 1
        columns: dict[str, Callable[[Any], str]] = {
            "Name": lambda row: _cut(row.key, name),
            "Self CPU %": lambda row: f"{row.self_cpu_time_total / whole:.2%}",
            "Self CPU": lambda row: _time(row.self_cpu_time_total),
            "CPU total %": lambda row: f"{row.cpu_time_total / whole:.2%}",
            "CPU total": lambda row: _time(row.cpu_time_total),
            "CPU time avg": lambda row: _time(row.cpu_time),
        }
        if self._profile_memory:
            columns["CPU Mem"] = lambda row: _memory(row.cpu_memory_usage)
            columns["Self CPU Mem"] = lambda row: _memory(row.self_cpu_memory_usage)
        if any(row.self_device_memory_usage for row in self):
            columns["CUDA Mem"] = lambda row: _memory(row.device_memory_usage)
            columns["Self CUDA Mem"] = lambda row: _memory(row.self_device_memory_usage)
        columns["# of Calls"] = lambda row: str(row.count)
        if any(row.input_shapes for row in self):
            columns["Input Shapes"] = lambda row: _cut(str(row.input_shapes), shapes)
        if any(row.stack for row in self):
            columns["Source Location"] = lambda row: "".join(row.stack[:1])[-(source or 0) :]
        if any(row.flops for row in self):
            columns["Total MFLOPs"] = lambda row: f"{row.flops / 1e6:.3f}" if row.flops else "--"
        return columns

    def table(
        self,
        sort_by: str | None = None,
        row_limit: int = 100,
        max_src_column_width: int = 75,
        max_name_column_width: int = 55,
        max_shapes_column_width: int = 80,
        header: str | None = None,
        top_level_events_only: bool = False,
    ) -> str:
        """The rows as text, with the largest `sort_by` first. A `row_limit` of -1 shows all."""
        if not self:
            return ""
        rows = [x for x in self if not (top_level_events_only and getattr(x, "cpu_parent", None))]
        if sort_by:
            field = sort_by.replace("cuda", "device").replace("xpu", "device")
            rows.sort(key=attrgetter(field), reverse=True)
        rows = rows if row_limit < 0 else rows[:row_limit]
        columns = self._columns(
            max_name_column_width, max_shapes_column_width, max_src_column_width
        )
        cells = [list(columns), *([show(row) for show in columns.values()] for row in rows)]
        widths = [max(12, *map(len, column)) for column in zip(*cells, strict=True)]
        titles, *body = ("  ".join(map(str.rjust, line, widths)) for line in cells)
        rule = "  ".join("-" * width for width in widths)
        footer = f"Self CPU time total: {_time(self.self_cpu_time_total)}\n"
        return "\n".join([*filter(None, [header]), rule, titles, rule, *body, rule, footer])

    def export_chrome_trace(self, path: Any, metadata: dict[str, Any] | None = None) -> None:
        """Write a file for Perfetto or chrome://tracing, compressed if its name ends in `.gz`."""
        spans = [
            {
                "ph": "X",
                "cat": "cpu_op" if "::" in event.name else "user_annotation",
                "name": event.trace_name,
                "pid": os.getpid(),
                "tid": event.thread,
                "ts": event.time_range.start,
                "dur": event.cpu_time_total,
                "args": {"Input Dims": event.input_shapes, "detail": event.detail},
            }
            for event in self
        ]
        with (gzip.open if str(path).endswith(".gz") else open)(path, "wt") as file:
            json.dump({"schemaVersion": 1, **(metadata or {}), "traceEvents": spans}, file)

    def export_stacks(self, path: Any, metric: str = "self_cpu_time_total") -> None:
        """Write the input of a flame graph. It needs `with_stack=True`."""
        if metric != "self_cpu_time_total":
            raise ValueError(f"export_stacks: the metric {metric!r} is not recorded")
        with open(path, "w") as file:
            for event in filter(attrgetter("stack"), self):
                frames = ";".join([*reversed(event.stack), event.name]).replace(" ", "_")
                print(frames, round(event.self_cpu_time_total), file=file)
