"""Batches from a dataset, made in this process or by workers."""

from __future__ import annotations

import math
import os
import time
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from itertools import count, cycle, repeat
from typing import TYPE_CHECKING, Any, Generic, Self, TypeVar

import rushlight
from rushlight.engine.ops.random.generators import Generator
from rushlight.utils.data._utils.collate import default_collate, default_convert
from rushlight.utils.data._utils.fetch import fetcher
from rushlight.utils.data._utils.pin_memory import pin_memory
from rushlight.utils.data._utils.rows import has_rows, index_batches
from rushlight.utils.data._utils.worker import NEW_EPOCH, EndOfStream, Failure, Job, get_worker_info
from rushlight.utils.data.dataset import Dataset, IterableDataset
from rushlight.utils.data.sampler import (
    BatchSampler,
    RandomSampler,
    Sampler,
    SequentialSampler,
    count_batches,
    draw_seed,
)

if TYPE_CHECKING:
    from rushlight.utils.data._utils.channel import Parcel

__all__ = ["DataLoader", "default_collate", "default_convert", "get_worker_info"]

_T_co = TypeVar("_T_co", covariant=True)
_collate_fn_t = Callable[[list[_T_co]], Any]
_worker_init_fn_t = Callable[[int], None]
_FIXED = {"batch_size", "batch_sampler", "sampler", "drop_last", "dataset", "persistent_workers"}
_END = EndOfStream()


class _DatasetKind:
    Map, Iterable = range(2)


class _InfiniteConstantSampler(Sampler[None]):
    """Stands in for the indices of a stream."""

    def __iter__(self) -> Iterator[None]:
        return repeat(None)


def _refuse(problems: dict[str, Any]) -> None:
    for problem, found in problems.items():
        if found:
            raise ValueError(f"DataLoader: {problem}")


class DataLoader(Generic[_T_co]):
    """Iterates over a dataset in batches, in the order that PyTorch gives for the same seed."""

    __initialized = False

    def __init__(
        self,
        dataset: Dataset[_T_co],
        batch_size: int | None = 1,
        shuffle: bool | None = None,
        sampler: Iterable[Any] | None = None,
        batch_sampler: Iterable[list[Any]] | None = None,
        num_workers: int = 0,
        collate_fn: Callable[[Any], Any] | None = None,
        pin_memory: bool = False,
        drop_last: bool = False,
        timeout: float = 0,
        worker_init_fn: _worker_init_fn_t | None = None,
        multiprocessing_context: Any = None,
        generator: Generator | None = None,
        *,
        prefetch_factor: int | None = None,
        persistent_workers: bool = False,
        pin_memory_device: str = "",
        in_order: bool = True,
    ) -> None:
        is_stream = isinstance(dataset, IterableDataset)
        ordered = shuffle or sampler is not None
        _refuse({
            "num_workers can't be negative": num_workers < 0,
            "timeout can't be negative": timeout < 0,
            "prefetch_factor can't be negative": (prefetch_factor or 0) < 0,
            "prefetch_factor needs num_workers > 0": prefetch_factor is not None and not num_workers,
            "persistent_workers needs num_workers > 0": persistent_workers and not num_workers,
            "an IterableDataset has its own order, so it takes no shuffle, sampler or batch_sampler":
                is_stream and (ordered or batch_sampler is not None),
            "pass either sampler or shuffle": shuffle and sampler is not None,
            "batch_sampler takes the place of batch_size, shuffle, sampler and drop_last":
                batch_sampler is not None and (batch_size != 1 or ordered or drop_last),
            "drop_last needs a batch_size": batch_size is None and drop_last,
        })  # fmt: skip
        source: Any = dataset
        if is_stream:
            sampler = _InfiniteConstantSampler()
        elif shuffle:
            sampler = RandomSampler(source, generator=generator)
        elif sampler is None:
            sampler = SequentialSampler(source)
        if batch_sampler is not None:
            batch_size = None
        elif batch_size is not None:
            batch_sampler = BatchSampler(sampler, batch_size, drop_last)
        if collate_fn is None:
            collate_fn = default_convert if batch_sampler is None else default_collate

        self.dataset, self.batch_size, self.drop_last = dataset, batch_size, drop_last
        self.sampler, self.batch_sampler, self.generator = sampler, batch_sampler, generator
        self.collate_fn = collate_fn
        self.pin_memory, self.pin_memory_device = pin_memory, pin_memory_device
        self.num_workers, self.timeout, self.worker_init_fn = num_workers, timeout, worker_init_fn
        self.prefetch_factor = 2 if prefetch_factor is None and num_workers else prefetch_factor
        self.persistent_workers, self.in_order = persistent_workers, in_order
        self.multiprocessing_context = multiprocessing_context
        self._dataset_kind = _DatasetKind.Iterable if is_stream else _DatasetKind.Map
        self._iterator: _MultiProcessingDataLoaderIter | None = None
        self.__initialized = True
        self.check_worker_number_rationality()

    @property
    def multiprocessing_context(self) -> Any:
        return self.__multiprocessing_context

    @multiprocessing_context.setter
    def multiprocessing_context(self, context: Any) -> None:
        if context is not None:
            import multiprocessing.context

            _refuse({"multiprocessing_context needs num_workers > 0": not self.num_workers})
            if isinstance(context, str):
                context = multiprocessing.get_context(context)
            if not isinstance(context, multiprocessing.context.BaseContext):
                raise TypeError(f"DataLoader: {context!r} is not a start method or its context")
        self.__multiprocessing_context = context

    def __setattr__(self, name: str, value: Any) -> None:
        if self.__initialized and name in _FIXED:
            raise ValueError(f"{name} can't be changed once a {type(self).__name__} is built")
        super().__setattr__(name, value)

    @property
    def _auto_collation(self) -> bool:
        return self.batch_sampler is not None

    @property
    def _index_sampler(self) -> Any:
        return self.batch_sampler if self._auto_collation else self.sampler

    def check_worker_number_rationality(self) -> None:
        """Warn if there are more workers than cores to run them."""
        if self.num_workers > 1 and hasattr(os, "sched_getaffinity"):
            cores = len(os.sched_getaffinity(0))
            if self.num_workers > cores:
                problem = f"DataLoader: {self.num_workers} workers will compete for {cores} cores"
                warnings.warn(problem, stacklevel=3)

    def _get_iterator(self) -> Any:
        if self.num_workers:
            return _MultiProcessingDataLoaderIter(self)
        return _SingleProcessDataLoaderIter(self)

    def __iter__(self) -> _BaseDataLoaderIter:
        if not (self.persistent_workers and self.num_workers):
            return self._get_iterator()
        if self._iterator is not None and self._iterator._workers:
            self._iterator._reset(self)
        else:
            self._iterator = self._get_iterator()
        return self._iterator

    def __len__(self) -> int:
        if self._dataset_kind == _DatasetKind.Map:
            return len(self._index_sampler)
        samples = len(self.dataset)  # type: ignore[arg-type]
        return count_batches(samples, self.batch_size or 1, self.drop_last)


def _reading(loader: DataLoader[Any]) -> tuple[Any, Any, bool, bool, bool]:
    """The arguments of `fetcher`. fastai's own loader has a stream that is no IterableDataset."""
    is_stream = loader._dataset_kind == _DatasetKind.Iterable
    return loader.dataset, loader.collate_fn, loader._auto_collation, loader.drop_last, is_stream


class _BaseDataLoaderIter:
    def __init__(self, loader: DataLoader[Any]) -> None:
        self._dataset, self._index_sampler = loader.dataset, loader._index_sampler
        self._sampler_iter = self._indices(loader)
        self._base_seed = draw_seed(loader.generator)
        self._num_yielded = 0
        self._pins = loader.pin_memory and rushlight.cuda.is_available()
        if loader.pin_memory and not self._pins:
            warnings.warn("pin_memory=True has no effect without an accelerator", stacklevel=2)

    def _indices(self, loader: DataLoader[Any]) -> Iterator[Any]:
        if loader._auto_collation and has_rows(loader.dataset, loader.collate_fn):
            return index_batches(self._index_sampler)
        return iter(self._index_sampler)

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        raise NotImplementedError

    def __len__(self) -> int:
        return len(self._index_sampler)

    def __getstate__(self) -> Any:
        raise NotImplementedError("a DataLoader's iterator can't be pickled")


class _SingleProcessDataLoaderIter(_BaseDataLoaderIter):
    def __init__(self, loader: DataLoader[Any]) -> None:
        super().__init__(loader)
        if loader.timeout:
            raise AssertionError("DataLoader: timeout needs num_workers > 0")
        self._fetch = fetcher(*_reading(loader))

    def __next__(self) -> Any:
        batch = self._fetch(next(self._sampler_iter))
        self._num_yielded += 1
        return pin_memory(batch) if self._pins else batch


class _MultiProcessingDataLoaderIter(_BaseDataLoaderIter):
    """Hands tasks to the workers in turn, and one more each time that it returns a batch."""

    def __init__(self, loader: DataLoader[Any]) -> None:
        from rushlight.utils.data._utils.pool import Pool

        super().__init__(loader)
        if not loader.prefetch_factor:
            raise AssertionError("DataLoader: prefetch_factor must be at least 1")
        self._num_workers, self._prefetch_factor = loader.num_workers, loader.prefetch_factor
        self._timeout, self._in_order = loader.timeout, loader.in_order
        self._persistent_workers = loader.persistent_workers
        self._tasks = count()
        job = Job(*_reading(loader), loader.worker_init_fn, loader.num_workers, self._base_seed)
        self._pool = Pool(job, loader.multiprocessing_context)
        self._workers = self._pool.processes
        self._reset(loader)

    def _reset(self, loader: DataLoader[Any]) -> None:
        self._pending: dict[int, int] = {}  # each task's worker, oldest first
        self._arrived: dict[int, Parcel] = {}
        self._turns = cycle(range(self._num_workers))
        self._active = set(range(self._num_workers))
        self._num_yielded = 0
        try:
            self._sampler_iter = self._indices(loader)  # PyTorch too starts the first epoch twice
            for number in range(self._num_workers):
                self._pool.assign(number, NEW_EPOCH)
            for _ in range(self._prefetch_factor * self._num_workers):
                self._assign()
        except BaseException:
            self._pool.abort()
            raise

    def _assign(self) -> None:
        if not self._active or (indices := next(self._sampler_iter, _END)) is _END:
            return
        if self._in_order:
            number = next(each for each in self._turns if each in self._active)
        else:
            number = min(self._active, key=Counter(self._pending.values()).__getitem__)
        task = next(self._tasks)
        self._pending[task] = number
        self._pool.assign(number, task, indices)

    def _due(self) -> int:
        """Wait until an answer may be returned, and give its task."""
        deadline = time.monotonic() + (self._timeout or math.inf)
        oldest = next(iter(self._pending))
        while not (oldest in self._arrived if self._in_order else self._arrived):
            answer = self._pool.receive(deadline)
            if answer is None:
                raise RuntimeError(
                    f"DataLoader timed out after {self._timeout} seconds, "
                    f"waiting for worker {self._pending[oldest]}"
                )
            if answer.task in self._pending:  # otherwise it is from an epoch that was left early
                self._arrived[answer.task] = answer
        return oldest if self._in_order else next(iter(self._arrived))

    def _next_outcome(self) -> Any:
        while self._pending:
            if not self._workers:
                raise RuntimeError("this DataLoader's workers have stopped; iterate over it again")
            task = self._due()
            number, outcome = self._pending.pop(task), self._arrived.pop(task).open()
            ended = type(outcome) is EndOfStream
            if ended:
                self._active.discard(number)
            self._assign()
            if not ended:
                return outcome
        if not self._persistent_workers:
            self._shutdown_workers()
        return _END

    def __next__(self) -> Any:
        try:
            outcome = self._next_outcome()
        except BaseException:
            self._pool.abort()
            self._arrived.clear()
            raise
        if outcome is _END:
            raise StopIteration
        if type(outcome) is Failure:
            del self  # a traceback that is kept must not keep the workers
            raise outcome.exception()
        self._num_yielded += 1
        return pin_memory(outcome) if self._pins else outcome

    def _shutdown_workers(self) -> None:
        self._pool.close()
        self._arrived.clear()
