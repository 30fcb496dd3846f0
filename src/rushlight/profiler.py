"""Shows where a program's time and memory go, over one block or some steps of a long job."""

from __future__ import annotations

import json
import os
import platform
import sys
import time
from collections.abc import Callable, Iterable
from enum import Enum
from typing import Any, Self

from rushlight.autograd import profiler as _autograd
from rushlight.autograd.profiler import record_function as record_function

ProfilerActivity = Enum("ProfilerActivity", "CPU XPU CUDA HPU MTIA PrivateUse1", start=0)
ProfilerAction = Enum("ProfilerAction", "NONE WARMUP RECORD RECORD_AND_SAVE", start=0)
_RECORDING = ProfilerAction.RECORD, ProfilerAction.RECORD_AND_SAVE


def kineto_available() -> bool:
    """Libraries ask this to learn whether `profile` exists."""
    return True


def supported_activities() -> set[ProfilerActivity]:
    return {ProfilerActivity.CPU}


def _default_schedule_fn(step: int) -> ProfilerAction:
    return ProfilerAction.RECORD


def schedule(
    *,
    wait: int,
    warmup: int,
    active: int,
    repeat: int = 0,
    skip_first: int = 0,
    skip_first_wait: int = 0,
) -> Callable[[int], ProfilerAction]:
    """Cycles of steps that wait, warm up and are recorded: `repeat` of them, or no end if it is 0."""
    if min(wait, warmup, active - 1, repeat, skip_first) < 0:
        raise AssertionError("schedule: active must be positive, and no count may be negative")

    def action(step: int) -> ProfilerAction:
        cycle, at = divmod(step - skip_first + wait * bool(skip_first_wait), wait + warmup + active)
        if step < skip_first or at < wait or 0 < repeat <= cycle:
            return ProfilerAction.NONE
        if at < wait + warmup:
            return ProfilerAction.WARMUP
        return _RECORDING[at == wait + warmup + active - 1]

    return action


def tensorboard_trace_handler(
    dir_name: str, worker_name: str | None = None, use_gzip: bool = False
) -> Callable[[profile], None]:
    """An `on_trace_ready` that writes each trace to a new file in a folder."""

    def write(profiler: profile) -> None:
        os.makedirs(dir_name, exist_ok=True)
        worker = worker_name or f"{platform.node()}_{os.getpid()}"
        name = f"{worker}.{time.time_ns()}.pt.trace.json" + ".gz" * use_gzip
        profiler.export_chrome_trace(os.path.join(dir_name, name))

    return write


class profile:
    """Records this thread's ops in its block; with a `schedule`, only in some of its `step`s."""

    def __init__(
        self,
        *,
        activities: Iterable[ProfilerActivity] | None = None,
        schedule: Callable[[int], ProfilerAction] | None = None,
        on_trace_ready: Callable[[profile], Any] | None = None,
        record_shapes: bool = False,
        profile_memory: bool = False,
        with_stack: bool = False,
        with_flops: bool = False,
        with_modules: bool = False,
        experimental_config: Any = None,
        acc_events: bool = False,
    ) -> None:
        self.activities = set(activities or supported_activities())
        self.schedule = schedule or _default_schedule_fn
        self.on_trace_ready, self.record_steps = on_trace_ready, schedule is not None
        self.step_num, self.current_action = 0, self.schedule(0)
        self.profiler = _autograd.profile(
            use_cuda=self.activities != supported_activities(),
            record_shapes=record_shapes,
            profile_memory=profile_memory,
            with_stack=with_stack,
            with_flops=with_flops,
            acc_events=acc_events,
        )
        self._metadata: dict[str, Any] = {}
        self._is_recording = False
        self._label = record_function("")

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()

    def start(self) -> None:
        if self.current_action in _RECORDING and not self._is_recording:
            self.profiler.__enter__()
            self._is_recording = True
        if self.record_steps:
            self._label = record_function(f"ProfilerStep#{self.step_num}").__enter__()

    def stop(self) -> None:
        self._label.__exit__()
        if self._is_recording:
            self._is_recording = False
            self.profiler.__exit__()
            if self.on_trace_ready:
                self.on_trace_ready(self)

    def step(self) -> None:
        """Tell the schedule that the next step begins."""
        self._label.__exit__()
        self.step_num += 1
        previous, self.current_action = self.current_action, self.schedule(self.step_num)
        if previous is ProfilerAction.RECORD_AND_SAVE or self.current_action not in _RECORDING:
            self.stop()
        self.start()

    def events(self) -> _autograd.EventList:
        return self.profiler.function_events

    def key_averages(self, group_by_input_shape: bool = False, group_by_stack_n: int = 0) -> Any:
        return self.profiler.key_averages(group_by_input_shape, group_by_stack_n)

    def add_metadata(self, key: str, value: str) -> None:
        """Add a field to the trace's file."""
        self._metadata[key] = value

    def add_metadata_json(self, key: str, value: str) -> None:
        self._metadata[key] = json.loads(value)

    def export_chrome_trace(self, path: Any) -> None:
        self.events().export_chrome_trace(path, self._metadata)

    def export_stacks(self, path: Any, metric: str = "self_cpu_time_total") -> None:
        self.events().export_stacks(path, metric)


profiler = sys.modules[__name__]  # libraries also reach these names as `profiler.profiler`
