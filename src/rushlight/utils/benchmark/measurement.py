"""The times of a statement, and their statistics."""

from __future__ import annotations

import math
import statistics
import textwrap
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from rushlight.lazy import np

_UNITS = {"s": 1, "ms": 1e-3, "us": 1e-6, "ns": 1e-9}
_PREFIXES = {"s": "", "ms": "milli", "us": "micro", "ns": "nano"}
_CLOCK_ERROR = 25e-9
_NOISY = 0.1  # as the interquartile range over the median


def select_unit(t: float) -> tuple[str, float]:
    """The largest unit in which `t` seconds are at least 1, and its length in seconds."""
    return next((unit for unit in _UNITS.items() if t >= unit[1]), ("ns", 1e-9))


def unit_to_english(u: str) -> str:
    """A unit's full name."""
    return f"{_PREFIXES[u]}second"


def trim_sigfig(x: float, n: int) -> float:
    """`x` rounded to `n` significant figures."""
    return float(f"{x:.{n}g}")


@dataclass(frozen=True, repr=False)
class TaskSpec:
    """What was timed, and how a table should label it."""

    stmt: str
    setup: str
    global_setup: str = ""
    label: str | None = None
    sub_label: str | None = None
    description: str | None = None
    env: str | None = None
    num_threads: int = 1

    @property
    def title(self) -> str:
        if self.label is None and "\n" in self.stmt:
            remark = f" ({self.sub_label})" if self.sub_label else ""
            return f"stmt:{remark}\n{textwrap.indent(self.stmt, '  ')}"
        name = self.stmt if self.label is None else self.label
        return f"{name}: {self.sub_label}" if self.sub_label else name

    def summarize(self) -> str:
        """The title, the description and the setup."""
        setup = "" if self.setup in ("", "pass") else f"setup: {self.setup}"
        if "\n" in setup:
            setup = f"setup:\n{textwrap.indent(self.setup, '  ')}"
        parts = filter(None, (self.title, self.description, setup))
        return "\n".join(f"{part}\n" if "\n" in part else part for part in parts)


@dataclass(repr=False)
class Measurement:
    """The seconds that each block of `number_per_run` runs took. Statistics are for one run."""

    number_per_run: int
    raw_times: list[float]
    task_spec: TaskSpec
    metadata: dict[Any, Any] | None = None

    def __getattr__(self, name: str) -> Any:
        if name == "title" or name in TaskSpec.__dataclass_fields__:
            return getattr(self.task_spec, name)
        raise AttributeError(f"a Measurement has no attribute {name!r}")

    @property
    def times(self) -> list[float]:
        return [seconds / self.number_per_run for seconds in self.raw_times]

    @property
    def median(self) -> float:
        return statistics.median(self.times)

    @property
    def mean(self) -> float:
        return statistics.fmean(self.times)

    def _quartiles(self) -> list[float]:
        return np.percentile(self.times, [25, 75]).tolist()

    @property
    def iqr(self) -> float:
        """The interquartile range."""
        low, high = self._quartiles()
        return high - low

    @property
    def significant_figures(self) -> int:
        """How many digits of the median are sure, judged by the middle half of the times."""
        quarter = len(self.raw_times) // 4
        middle = sorted(self.times)[quarter : len(self.raw_times) - quarter]
        error = max(1.645 * statistics.pstdev(middle) / math.sqrt(len(middle)), _CLOCK_ERROR)
        return min(max(math.floor(math.log10(self.median / error)), 1), 4)

    def meets_confidence(self, threshold: float = _NOISY) -> bool:
        """Whether the interquartile range is below that share of the median."""
        return self.iqr / self.median < threshold

    @property
    def has_warnings(self) -> bool:
        return not self.meets_confidence()

    @property
    def as_row_name(self) -> str:
        return self.sub_label or self.stmt or "[Unknown]"

    def __repr__(self) -> str:
        (unit, scale), count = select_unit(self.median), len(self.raw_times)
        lines = [object.__repr__(self), self.task_spec.summarize()]
        lines.append(f"  {'Median: ' if count > 1 else ''}{self.median / scale:.2f} {unit}")
        if count >= 4:
            low, high = (each / scale for each in self._quartiles())
            lines.append(f"  IQR:    {high - low:.2f} {unit} ({low:.2f} to {high:.2f})")
        runs = f"{self.number_per_run} runs {'per measurement' if count > 1 else ''},"
        lines.append(
            f"  {_plural(count, 'measurement')}, {runs} {_plural(self.num_threads, 'thread')}"
        )
        if self.has_warnings:
            lines.append(
                f"  WARNING: the times vary by {self.iqr / self.median:.1%} of their median."
            )
        return "\n".join(lines)

    @staticmethod
    def merge(measurements: Iterable[Measurement]) -> list[Measurement]:
        """One measurement for each task, with all its times."""
        times: dict[TaskSpec, list[float]] = {}
        for each in measurements:
            times.setdefault(each.task_spec, []).extend(each.times)
        return [Measurement(1, found, task) for task, found in times.items()]


def _plural(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' if count > 1 else ''}"
