"""Forked workers, and tensors that forked processes share."""

import contextlib
import gc
import multiprocessing
import os
import random
import signal
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from support import agree

import rushlight
from rushlight.utils.data import DataLoader, get_worker_info

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


class Samples:
    def __init__(self, read, length=12):
        self.read, self.length = read, length

    def __len__(self):
        return self.length

    def __getitem__(self, index):
        return self.read(index)


def loader_of(read, length=12, batch_size=2, **options):
    dataset = Samples(read, length)
    return DataLoader(dataset, batch_size, num_workers=2, multiprocessing_context="fork", **options)


def image(index):
    return rushlight.full((3, 64, 64), float(index))


def mappings():
    return Path("/proc/self/maps").read_text().count("memfd:rushlight")


@contextlib.contextmanager
def nothing_left():
    def resources():
        return multiprocessing.active_children(), len(os.listdir("/proc/self/fd")), mappings()

    gc.collect()
    before = resources()
    yield
    assert resources() == before


@pytest.mark.parametrize("persistent", [False, True])
def test_workers_draw_the_same_numbers(persistent):
    def program(t):
        def read(index):
            info = t.utils.data.get_worker_info()
            draws = t.rand(1), random.random(), np.random.rand()
            return index, info.id, info.seed, t.get_num_threads(), *draws

        t.manual_seed(3)
        options = {"persistent_workers": persistent, "multiprocessing_context": "fork"}
        loader = t.utils.data.DataLoader(Samples(read), 2, True, num_workers=2, **options)
        return list(loader), next(iter(loader)), t.rand(1)

    assert agree(program)


def test_uneven_streams_take_turns():
    def program(t):
        class Stream(t.utils.data.IterableDataset):
            def __iter__(self):
                worker = t.utils.data.get_worker_info().id
                return iter(range(100 * worker, 100 * worker + 3 + 8 * worker))

        options = {"persistent_workers": True, "multiprocessing_context": "fork"}
        loader = t.utils.data.DataLoader(Stream(), 2, num_workers=2, **options)
        return next(iter(loader)), list(loader), list(loader)

    assert agree(program)


def test_kept_batches_are_intact_and_dropped_ones_are_reused():
    def read(index):
        return image(index), np.full(9000, index), image(index).permute(2, 0, 1), "x" * 40000

    with nothing_left():
        kept = list(loader_of(read, 40))
        for number, (*tensors, texts) in enumerate(kept):
            for tensor in tensors:
                assert tensor.flatten(1).unique().tolist() == [2 * number, 2 * number + 1]
            assert texts == ("x" * 40000,) * 2
        del kept, tensors, tensor
        before = mappings()
        assert max(mappings() for _ in loader_of(image, 100)) - before <= 10


def test_any_layout_survives_the_journey():
    block = rushlight.arange(40000.0).view(200, 200)
    views = [block.t(), block[::2], block[:1].expand(300, -1), block.bfloat16(), block[:0]]
    for got, sent in zip(loader_of(views.__getitem__, 5, None), views, strict=True):
        assert got.dtype is sent.dtype
        assert got.equal(sent)
        got.t()[:1, :1].zero_()


def test_out_of_order_batches_do_not_wait():
    release = multiprocessing.get_context("fork").Event()
    batches = iter(loader_of(lambda i: i if i else release.wait(20) * 0, 6, None, in_order=False))
    first = next(batches)
    release.set()
    assert first == 1
    assert sorted(batches) == [0, 2, 3, 4, 5]


class Particular(Exception):
    def __init__(self, code, reason):
        super().__init__(code, reason)


@pytest.mark.parametrize("error", [KeyError("lost"), Particular(1, "lost"), OSError(2, "lost")])
def test_an_exception_keeps_its_class_and_traceback(error):
    def read(index):
        raise error

    with nothing_left(), pytest.raises(type(error), match=r"(?s)worker process 0.*in read\n.*lost"):
        list(loader_of(read))


@pytest.mark.parametrize(
    ("read", "options", "error", "message"),
    [
        (lambda i: os.kill(os.getpid(), 9), {}, RuntimeError, r"worker \d \(pid \d+.*SIGKILL"),
        (lambda i: sys.exit(3), {}, RuntimeError, "exited with code 3"),
        (lambda i: time.sleep(60), {"timeout": 0.05}, RuntimeError, "timed out"),
        (lambda i: next(iter([])), {}, RuntimeError, "StopIteration"),
        (lambda i: lambda: 0, {"collate_fn": list}, Exception, "local object|pickle"),
        (int, {"worker_init_fn": lambda i: 1 / 0}, ZeroDivisionError, "worker process 0"),
    ],
)
def test_failures_are_reported_and_leave_nothing(read, options, error, message):
    with nothing_left(), pytest.raises(error, match=message):
        list(loader_of(read, **options))


def test_leaving_early_leaves_nothing():
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background jobs ignore it

    def interrupt(index):
        if index == 0:
            time.sleep(0.1)
            os.kill(os.getppid(), signal.SIGINT)
        time.sleep(60)

    with nothing_left():
        next(iter(loader_of(image)))
        next(iter(loader_of(image, persistent_workers=True)))
        with pytest.raises(KeyboardInterrupt):
            list(loader_of(interrupt))
    assert get_worker_info() is None


def test_sharing_moves_every_alias():
    with nothing_left():
        weight = rushlight.nn.Parameter(rushlight.zeros(4))
        view = weight.detach()[2:]
        assert not weight.is_shared()
        weight.data.share_memory_()
        assert weight.is_shared() and view.untyped_storage().is_shared()
        start = rushlight.multiprocessing.start_processes
        start(lambda index, view: view[index].fill_(5), (view,), 2, start_method="fork")
        assert weight.tolist() == [0, 0, 5, 5]
        del weight, view


def test_spawn_reports_an_exit_and_stops_the_others():
    def work(index):
        time.sleep(60) if index == 0 else os._exit(4)

    with pytest.raises(rushlight.multiprocessing.ProcessExitedException) as caught:
        rushlight.multiprocessing.spawn(work, nprocs=2, start_method="fork")
    assert (caught.value.error_index, caught.value.exit_code) == (1, 4)
    assert not multiprocessing.active_children()


def test_a_forked_child_does_not_share_into_its_parents_memory():
    def child():
        go.wait(20)
        rushlight.ones(2).share_memory_()

    context = multiprocessing.get_context("fork")
    go, kept = context.Event(), [rushlight.zeros(2).share_memory_() for _ in range(100)]
    process = context.Process(target=child)
    process.start()
    kept.append(rushlight.zeros(2).share_memory_())
    go.set()
    process.join()
    assert process.exitcode == 0 and not rushlight.cat(kept).any()


def test_many_shared_tensors_take_few_descriptors_and_leave_none():
    with nothing_left():
        kept = [rushlight.full((n % 50,), n).share_memory_() for n in range(5000)]
        assert mappings() < 100
        assert all(each.tolist() == [n] * (n % 50) for n, each in enumerate(kept))
        del kept
