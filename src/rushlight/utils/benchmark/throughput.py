"""A model's speed over a loader, counted in samples so that a short batch can't inflate it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from time import perf_counter
from typing import Any

import numpy as np

import rushlight
from rushlight import distributed
from rushlight.core.devices import CPU
from rushlight.utils.data.containers import common_groups, parts_of, scatter
from rushlight.utils.data.counting import batch_size

__all__ = ["Throughput", "throughput"]


@dataclass(repr=False)
class Throughput:
    """The timed batches of all repeats, with warm-up left out. `runs` has each repeat's own.

    In a process group, `ranks` has each rank's own. The batches are then those of all ranks, which
    work at the same time, so the seconds are those of the slowest.
    """

    batch_sizes: list[int] = field(default_factory=list)
    batch_seconds: list[float] = field(default_factory=list)
    data_seconds: float = 0.0  # spent waiting for the loader, and no part of `seconds`
    runs: list[Throughput] = field(default_factory=list)
    ranks: list[Throughput] = field(default_factory=list)

    @property
    def samples(self) -> int:
        return sum(self.batch_sizes)

    @property
    def seconds(self) -> float:
        return max(rank.seconds for rank in self.ranks) if self.ranks else sum(self.batch_seconds)

    @property
    def fps(self) -> float:
        return self.samples / self.seconds

    @property
    def ms_per_sample(self) -> float:
        return 1000 * self.seconds / self.samples

    def percentile(self, percent: float) -> float:
        """The milliseconds within which that share of the batches was done."""
        return 1000 * float(np.percentile(self.batch_seconds, percent))

    @property
    def latency_ms(self) -> dict[int, float]:
        """The 50th, 90th, 95th and 99th percentiles of a batch's time."""
        return {percent: self.percentile(percent) for percent in (50, 90, 95, 99)}

    def __repr__(self) -> str:
        if not self.samples:
            return "no samples timed"
        where = f" on {len(self.ranks)} ranks" if len(self.ranks) > 1 else ""
        return (
            f"{self.samples} samples{where} in {self.seconds:.3g} s: {self.fps:.1f} fps, "
            f"{self.ms_per_sample:.3g} ms per sample; batch p50 {self.percentile(50):.3g} ms, "
            f"p99 {self.percentile(99):.3g} ms; {self.data_seconds:.3g} s waiting for data"
        )


def _total(ranks: list[Throughput]) -> Throughput:
    return Throughput(
        [size for rank in ranks for size in rank.batch_sizes],
        [seconds for rank in ranks for seconds in rank.batch_seconds],
        max(rank.data_seconds for rank in ranks),
        [_total(list(runs)) for runs in zip(*(rank.runs for rank in ranks), strict=True)],
        ranks,
    )


def _synchronize() -> None:
    cuda: Any = rushlight.cuda
    if cuda.is_available():
        cuda.synchronize()


def _input_of(batch: Any) -> Any:
    parts = None if isinstance(batch, Mapping) else parts_of(batch)
    return next(iter(parts.values())) if parts else batch


def _count(batch: Any) -> int:
    first = _input_of(batch)  # a target may be of any length, such as one row for each box
    return batch_size(batch if isinstance(first, (list, tuple)) else first)


def _time_batch(model: Any, batch: Any, device: Any, options: dict[str, Any]) -> float:
    given = _input_of(batch)
    devices = [device] * len(common_groups(given) or [0])
    shares = scatter(given, devices) if device is None or device is CPU else None
    _synchronize()
    start = perf_counter()
    for share in shares or scatter(given, devices):  # a transfer to the model's device counts
        if isinstance(batch, Mapping):
            model(**share, **options)
        else:
            model(share, **options)
    _synchronize()
    return perf_counter() - start


def _check_length(batches: int, warmup: int) -> None:
    if batches <= warmup:
        raise ValueError(
            f"throughput: warmup={warmup} would consume all {batches} batches, leaving none to "
            "time; lower it, or run more batches"
        )


def throughput(
    model: Callable[..., Any],
    loader: Iterable[Any],
    *,
    warmup: int = 5,
    max_iter: int | None = None,
    log_interval: int | None = 50,
    repeats: int = 1,
    all_ranks: bool = True,
    **model_kwargs: Any,
) -> Throughput:
    """Time the model on each batch after the first `warmup`, up to batch `max_iter`.

    A dict is passed as keyword arguments, with containers unwrapped; a list, tuple or dataclass
    gives its first item. Progress is printed every `log_interval` batches, or never if that is None.
    In a process group every rank must call this and gets the total, unless `all_ranks` is false.
    """
    if warmup < 0 or repeats < 1 or (log_interval or 0) < 0:
        raise ValueError(f"throughput: {warmup=}, {repeats=} or {log_interval=} is too small")
    limits = [] if max_iter is None else [max_iter]
    with suppress(TypeError):
        limits.append(len(loader))  # type: ignore[arg-type]
    if limits:
        _check_length(min(limits), warmup)
    parameter = next(iter(getattr(model, "parameters", tuple)()), None)
    device = None if parameter is None else parameter.device
    total, result = f"/{min(limits)}" if limits else "", Throughput()
    together = all_ranks and distributed.is_initialized()
    if together:
        log_interval = None if distributed.get_rank() else log_interval
        distributed.barrier()
    for repeat in range(1, repeats + 1):
        run, done = Throughput(), 0
        label = f"run {repeat}/{repeats}, " if repeats > 1 else ""
        label = f"rank 0, {label}" if together else label
        asked = perf_counter()
        for done, batch in enumerate(islice(loader, max_iter), 1):
            waited, samples = perf_counter() - asked, _count(batch)
            with rushlight.no_grad():
                seconds = _time_batch(model, batch, device, model_kwargs)
            if done > warmup:
                run.batch_sizes.append(samples)
                run.batch_seconds.append(seconds)
                run.data_seconds += waited
            if log_interval and done % log_interval == 0:
                state = f"{run.fps:.1f} fps" if done > warmup else "warming up"
                print(f"{label}batch {done}{total}: {state}", flush=True)
            asked = perf_counter()
        _check_length(done, warmup)
        result.runs.append(run)
        result.batch_sizes += run.batch_sizes
        result.batch_seconds += run.batch_seconds
        result.data_seconds += run.data_seconds
    if together:
        ranks = [result] * distributed.get_world_size()
        distributed.all_gather_object(ranks, result)
        result = _total(ranks)
    if log_interval is not None:
        print(result, flush=True)
    return result
