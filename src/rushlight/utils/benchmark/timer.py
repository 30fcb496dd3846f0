"""Times a statement, after warming it up and with a set number of threads."""

from __future__ import annotations

import textwrap
import timeit
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from enum import Enum
from typing import Any, NoReturn

import rushlight
from rushlight.utils.benchmark.measurement import Measurement, TaskSpec

Callback = Callable[[int, float], Any]  # given a block's number of runs and its seconds
_CLOCK_SHARE = 1e-4  # of a block's time, that reading the clock may take


class Language(Enum):
    """The language of a statement. Only Python can be timed."""

    PYTHON = 0
    CPP = 1


def timer() -> float:
    """The time in seconds, once the GPU has finished its work."""
    cuda: Any = rushlight.cuda
    if cuda.is_initialized():
        cuda.synchronize()
    return timeit.default_timer()


@contextmanager
def set_torch_threads(n: int) -> Iterator[None]:
    """Use `n` threads in a block."""
    before = rushlight.get_num_threads()
    rushlight.set_num_threads(n)
    try:
        yield
    finally:
        rushlight.set_num_threads(before)


def _tidied(code: str) -> str:
    return textwrap.dedent(code).removeprefix("\n").rstrip()


class Timer:
    """Like `timeit.Timer`, but gives a `Measurement`. The statement knows rushlight as `torch`."""

    def __init__(
        self,
        stmt: str = "pass",
        setup: str = "pass",
        global_setup: str = "",
        timer: Callable[[], float] = timer,
        globals: dict[str, Any] | None = None,
        label: str | None = None,
        sub_label: str | None = None,
        description: str | None = None,
        env: str | None = None,
        num_threads: int = 1,
        language: Language | str = Language.PYTHON,
    ) -> None:
        if not isinstance(stmt, str):
            raise ValueError(f"Timer: stmt must be a str, not {type(stmt).__name__}")
        if language in (Language.CPP, "cpp", "c++"):
            raise NotImplementedError("Timer: rushlight does not have language='c++'")
        if language not in (Language.PYTHON, "py", "python"):
            raise ValueError(f"Timer: unknown language {language!r}")
        if global_setup:
            raise ValueError("Timer: global_setup is for C++; put Python in setup")
        stmt, setup = _tidied(stmt), _tidied(setup)
        self._timer = timeit.Timer(stmt, setup, timer, {"torch": rushlight, **(globals or {})})
        self._task_spec = TaskSpec(stmt, setup, "", label, sub_label, description, env, num_threads)

    def _timeit(self, number: int) -> float:
        return max(self._timer.timeit(number), 1e-9)

    def timeit(self, number: int = 1000000) -> Measurement:
        """Time one block of `number` runs."""
        with set_torch_threads(self._task_spec.num_threads):
            self._timeit(max(number // 100, 2))
            return Measurement(number, [self._timeit(number)], self._task_spec)

    def _block_size(self, seconds: float) -> int:
        """The least power of ten of runs that dwarfs the clock's cost, or that fills `seconds`."""
        self._timeit(1)  # the first run compiles kernels
        overhead = sorted(self._timeit(0) for _ in range(5))[2]
        enough, number = min(seconds, max(overhead / _CLOCK_SHARE, seconds / 1000)), 1
        while number < 10**9 and self._timeit(number) < enough:
            number *= 10
        return number

    def _blocks(
        self,
        seconds: float,
        callback: Callback | None,
        is_done: Callable[[Measurement, float], bool],
    ) -> Measurement:
        with set_torch_threads(self._task_spec.num_threads):
            found, total = Measurement(self._block_size(seconds), [], self._task_spec), 0.0
            while not (found.raw_times and is_done(found, total)):
                taken = self._timeit(found.number_per_run)
                found.raw_times.append(taken)
                total += taken
                if callback:
                    callback(found.number_per_run, taken)
        return found

    def blocked_autorange(
        self, callback: Callback | None = None, min_run_time: float = 0.2
    ) -> Measurement:
        """Time blocks of runs for `min_run_time` seconds in all."""
        return self._blocks(min_run_time, callback, lambda found, total: total >= min_run_time)

    def adaptive_autorange(
        self,
        threshold: float = 0.1,
        *,
        min_run_time: float = 0.01,
        max_run_time: float = 10.0,
        callback: Callback | None = None,
    ) -> Measurement:
        """Time blocks until their interquartile range is below `threshold` times their median."""

        def is_done(found: Measurement, total: float) -> bool:
            if max_run_time and total > max_run_time:
                return True
            is_enough = total >= min_run_time and len(found.raw_times) > 3
            return is_enough and found.meets_confidence(threshold)

        return self._blocks(0.05, callback, is_done)

    def repeat(self, *args: Any, **kwargs: Any) -> NoReturn:
        """Refused, as in PyTorch."""
        raise NotImplementedError("Timer has blocked_autorange in place of repeat and autorange")

    autorange = repeat

    def collect_callgrind(self, *args: Any, **kwargs: Any) -> NoReturn:
        """Refused."""
        raise NotImplementedError("rushlight does not have Timer.collect_callgrind")
