"""The profiler of one block. `rushlight.profiler` adds schedules to it."""

from __future__ import annotations

import warnings
from contextlib import ContextDecorator
from typing import Any, Self

from rushlight.autograd.profiler_util import EventList as EventList
from rushlight.autograd.profiler_util import FunctionEvent as FunctionEvent
from rushlight.autograd.profiler_util import FunctionEventAvg as FunctionEventAvg
from rushlight.engine.transforms.profiler import Recorder, thread
from rushlight.optim import optimizer as _optimizer


def _profiler_enabled() -> bool:
    return thread.recorder is not None


def _disable_profiler() -> None:
    if thread.recorder:
        thread.recorder.stop()


class record_function(ContextDecorator):
    """Gives a block, or each call of a function, a row of its own while a profiler is on."""

    def __init__(self, name: str, args: str | None = None) -> None:
        self.name, self.args = name, args
        self._opened: tuple[Recorder, FunctionEvent] | None = None

    def _recreate_cm(self) -> record_function:
        """A decorated function may call itself."""
        return record_function(self.name, self.args)

    def __enter__(self) -> Self:
        if recorder := thread.recorder:
            self._opened = recorder, recorder.begin(self.name, self.args)
        return self

    def __exit__(self, *exception: object) -> None:
        if self._opened:
            (recorder, event), self._opened = self._opened, None
            recorder.end(event)


class profile:
    """Records this thread's ops in its `with` block.

    `use_kineto` and `experimental_config` tune PyTorch's collector, and `with_modules` its
    TorchScript; they change nothing here.
    """

    def __init__(
        self,
        enabled: bool = True,
        *,
        use_cuda: bool = False,
        use_device: str | None = None,
        record_shapes: bool = False,
        with_flops: bool = False,
        profile_memory: bool = False,
        with_stack: bool = False,
        with_modules: bool = False,
        use_kineto: bool = False,
        use_cpu: bool = True,
        experimental_config: Any = None,
        acc_events: bool = False,
    ) -> None:
        if enabled and (use_cuda or use_device or not use_cpu):
            warnings.warn("the profiler measures the host's time, not a device's", stacklevel=2)
        self.enabled, self.acc_events = enabled, acc_events
        self._options = record_shapes or with_flops, profile_memory, with_stack, with_flops
        self._events = EventList(profile_memory=profile_memory)
        self._recorder: Recorder | None = None
        self._steps: dict[int, record_function] = {}  # by the id of an optimizer

    def __enter__(self) -> Self | None:
        if not self.enabled:
            return None
        recorder = Recorder(*self._options)
        recorder.start()
        self._recorder = recorder
        self._hooks = [
            _optimizer.register_optimizer_step_pre_hook(self._before_step),
            _optimizer.register_optimizer_step_post_hook(self._after_step),
        ]
        return self

    def __exit__(self, *exception: object) -> None:
        if not self._recorder:
            return
        self._recorder.stop()
        for hook in self._hooks:
            hook.remove()
        for event in self._recorder.events:
            if event.name.startswith("ProfilerStep#"):
                event.name = "ProfilerStep*"
        events = [*self._events] * self.acc_events + self._recorder.events
        self._events, self._recorder = EventList(events, profile_memory=self._options[1]), None

    def _before_step(self, optimizer: Any, *call: Any) -> None:
        if thread.recorder and thread.recorder is self._recorder:
            label = record_function(f"Optimizer.step#{type(optimizer).__name__}.step")
            self._steps[id(optimizer)] = label.__enter__()

    def _after_step(self, optimizer: Any, *call: Any) -> None:
        if label := self._steps.pop(id(optimizer), None):
            label.__exit__()

    @property
    def function_events(self) -> EventList:
        if self._recorder:
            raise RuntimeError("the profiler has not finished running")
        return self._events

    @property
    def self_cpu_time_total(self) -> float:
        return self.function_events.self_cpu_time_total

    def __str__(self) -> str:
        return self.table()

    def table(self, *args: Any, **kwargs: Any) -> str:
        return self.function_events.table(*args, **kwargs)

    def key_averages(self, group_by_input_shape: bool = False, group_by_stack_n: int = 0) -> Any:
        return self.function_events.key_averages(group_by_input_shape, group_by_stack_n)

    def total_average(self) -> FunctionEventAvg:
        return self.function_events.total_average()

    def export_chrome_trace(self, path: Any) -> None:
        self.function_events.export_chrome_trace(path)

    def export_stacks(self, path: Any, metric: str = "self_cpu_time_total") -> None:
        self.function_events.export_stacks(path, metric)
