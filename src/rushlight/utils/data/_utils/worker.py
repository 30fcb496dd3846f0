"""What runs in a loader's worker process."""

from __future__ import annotations

import gc
import os
import pickle
import random
import signal
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from queue import SimpleQueue
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

import rushlight
from rushlight.utils.data._utils import collate
from rushlight.utils.data._utils.fetch import Fetch, fetcher

if TYPE_CHECKING:
    from socket import socket

    from rushlight.utils.data._utils.channel import WorkerEnd

GRACE_SECONDS = 2  # how long a worker that is told to stop may take over its batch
NEW_EPOCH = -1  # in place of a task's number


@dataclass(frozen=True)
class WorkerInfo:
    """A worker's number and seed, and its own copy of the dataset."""

    id: int
    num_workers: int
    seed: int
    dataset: Any


_worker_info: WorkerInfo | None = None


def get_worker_info() -> WorkerInfo | None:
    """The worker that is running this code, or None outside workers."""
    return _worker_info


class Job(NamedTuple):
    """What all the workers of a loader are given."""

    dataset: Any
    collate_fn: Fetch
    batched: bool
    drop_last: bool
    is_stream: bool
    worker_init_fn: Callable[[int], None] | None
    num_workers: int
    base_seed: int


class EndOfStream:
    """The answer of a worker whose IterableDataset has run out."""


class _Verbatim(str):
    """KeyError shows the repr of its message, which would put a traceback on one line."""

    def __repr__(self) -> str:
        return str(self)


class Failure:
    """An exception on its way from a worker. Only its class and text travel, which always can."""

    def __init__(self, error: BaseException, worker: int) -> None:
        text = "".join(traceback.format_exception(error))
        self.message = f"{type(error).__name__} in DataLoader worker process {worker}:\n{text}"
        self.pickled_class = b""
        with suppress(Exception):
            self.pickled_class = pickle.dumps(type(error))

    def exception(self) -> BaseException:
        with suppress(Exception):
            cls = pickle.loads(self.pickled_class)
            message = _Verbatim(self.message) if issubclass(cls, KeyError) else self.message
            for build in (cls, lambda text: cls.__new__(cls, text)):
                with suppress(Exception):
                    error = build(message)
                    if self.message in str(error) and not isinstance(error, StopIteration):
                        return error
        return RuntimeError(self.message)


def _generate_state(base_seed: int, worker_id: int) -> list[int]:
    """A worker's seed for NumPy."""
    entropy = [worker_id, base_seed & 0xFFFFFFFF, base_seed >> 32, 0]
    return list(map(int, np.random.SeedSequence(entropy).generate_state(4)))


def _start(job: Job, worker: int) -> None:
    global _worker_info
    seed = job.base_seed + worker
    rushlight.set_num_threads(1)
    rushlight.manual_seed(seed)
    random.seed(seed)
    np.random.seed(_generate_state(job.base_seed, worker))
    _worker_info = WorkerInfo(worker, job.num_workers, seed, job.dataset)
    if job.worker_init_fn is not None:
        job.worker_init_fn(worker)


def _listen(channel: WorkerEnd, orders: SimpleQueue[Any], stopping: threading.Event) -> None:
    """Always reading means that the loader never blocks, and that its death is seen at once."""
    try:
        while True:
            orders.put(channel.receive())
    except (EOFError, OSError):
        pass
    finally:
        stopping.set()
        orders.put(None)
        time.sleep(GRACE_SECONDS)
        os._exit(0)


class _Worker:
    def __init__(self, channel: WorkerEnd, number: int, job: Job | bytes) -> None:
        self.channel, self.number = channel, number
        self.broken: Failure | None = None  # answers every task, if the worker could not start
        self.fetch: Fetch | Failure
        try:
            self.job: Job = pickle.loads(job) if isinstance(job, bytes) else job
            _start(self.job, number)
        except Exception as error:
            self.broken = Failure(error, number)

    def new_epoch(self) -> None:
        try:
            self.fetch = self.broken or fetcher(*self.job[:5])
        except Exception as error:
            self.fetch = Failure(error, self.number)

    def answer(self, task: int, indices: bytes) -> None:
        if isinstance(self.fetch, Failure):
            self.channel.send(task, self.fetch)
            if not self.broken and self.job.is_stream:
                self.fetch = lambda slots: EndOfStream()
            return
        try:
            self.channel.send(task, self.fetch(pickle.loads(indices)))
        except Exception as error:
            ended = type(error) is StopIteration and self.job.is_stream
            self.channel.send(task, EndOfStream() if ended else Failure(error, self.number))


def run(end: socket, number: int, job: Job | None) -> None:
    """Answer tasks until the socket closes. Unless it was inherited, the job comes first."""
    from rushlight.utils.data._utils.channel import WorkerEnd

    signal.signal(signal.SIGINT, lambda *_: None)  # what Ctrl-C means is up to the loader's process
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    gc.freeze()  # collecting would copy the pages of everything inherited
    channel, stopping = WorkerEnd(end), threading.Event()
    orders: SimpleQueue[Any] = SimpleQueue()
    threading.Thread(target=_listen, args=(channel, orders, stopping), daemon=True).start()
    collate.new_batch = channel.empty
    if job is None and (first := orders.get()) is None:
        return
    worker = _Worker(channel, number, first[0] if job is None else job)
    first = None
    with suppress(ConnectionError):
        while (order := orders.get()) is not None and not stopping.is_set():
            (task, indices), returned = order
            channel.take_back(returned)
            if task == NEW_EPOCH:
                worker.new_epoch()
            else:
                worker.answer(task, indices)
