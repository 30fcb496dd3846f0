"""Workers and shared tensors in fresh processes, which are all that Windows has."""

import multiprocessing
import os
import subprocess
import sys
import time
from pathlib import Path

import pytest

import rushlight
import rushlight.multiprocessing as mp
from rushlight.utils.data import DataLoader

METHODS = [each for each in multiprocessing.get_all_start_methods() if each != "fork"]


@pytest.fixture(autouse=True)
def children_can_import_this_module(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2])


class Images:
    """The fourth sample calls `mishap`."""

    def __init__(self, *mishap):
        self.mishap, self.scale = mishap, rushlight.ones(())

    def __len__(self):
        return 40

    def __getitem__(self, index):
        if index == 3 and self.mishap:
            self.mishap[0](*self.mishap[1:])
        return rushlight.full((3, 64, 64), index) * self.scale, index


@pytest.mark.parametrize("method", METHODS)
def test_batches_arrive_and_workers_see_writes_to_the_dataset(method):
    images = Images()
    options = {"persistent_workers": True, "multiprocessing_context": method}
    loader = DataLoader(images, 2, num_workers=2, **options)
    kept = list(loader)
    images.scale.fill_(-1)
    for (first, labels), (second, _) in zip(kept, loader, strict=True):
        assert first.equal(labels.view(2, 1, 1, 1).expand(2, 3, 64, 64).float())
        assert second.equal(-first)
    assert rushlight.cat([labels for _, labels in kept]).tolist() == list(range(40))
    del loader
    assert not multiprocessing.active_children()


@pytest.mark.parametrize(
    ("mishap", "error", "message"),
    [((int, "x"), ValueError, "worker process 0"), ((os._exit, 3), RuntimeError, "code 3")],
)
def test_failures_are_reported(mishap, error, message):
    with pytest.raises(error, match=message):
        list(DataLoader(Images(*mishap), 2, num_workers=1, multiprocessing_context="spawn"))
    assert not multiprocessing.active_children()


def train(index, model, view, inbox):
    assert type(model.weight) is rushlight.nn.Parameter and model.weight.requires_grad
    model.weight.data += 1
    view += 1
    inbox.get().fill_(7)
    assert inbox.get().tolist() == [5, 5]
    raise KeyError("lost")


def test_arguments_and_queues_share():
    model, inbox = rushlight.nn.Linear(2, 1), mp.get_context("spawn").Queue()
    rushlight.nn.init.zeros_(model.share_memory().weight)
    inbox.put(sent := rushlight.zeros(2))
    inbox.put(rushlight.full((2,), 5))  # which nothing here keeps
    with pytest.raises(mp.ProcessRaisedException, match="KeyError: 'lost'"):
        mp.spawn(train, (model, model.weight.detach()[0, 1:], inbox))
    assert (model.weight.tolist(), sent.tolist()) == ([[1, 2]], [7, 7])


def leave(index, code):
    time.sleep(60) if index else sys.exit(code)


def test_spawn_sees_how_processes_end():
    assert mp.spawn(leave, (0,)) is None
    with pytest.raises(mp.ProcessExitedException, match="process 0 exited with code 4"):
        mp.spawn(leave, (4,), nprocs=2)
    assert not multiprocessing.active_children()


def run(tmp_path, source, *arguments):
    """The output ends only once every process that inherited it has."""
    script = tmp_path / "script.py"
    script.write_text(source)
    command = [sys.executable, script, *arguments]
    return subprocess.run(command, input="", capture_output=True, text=True, timeout=120)


KILLED = """
import os, sys, rushlight

if __name__ == "__main__":
    rows = rushlight.ones(99, 10000)
    loader = rushlight.utils.data.DataLoader(rows, num_workers=2, multiprocessing_context=sys.argv[1])
    batches = iter(loader)
    print(next(batches).sum().item(), flush=True)
    os.kill(os.getpid(), 9)
"""


@pytest.mark.parametrize("method", multiprocessing.get_all_start_methods())
def test_workers_end_when_their_parent_is_killed(tmp_path, method):
    done = run(tmp_path, KILLED, method)
    assert (abs(done.returncode), done.stdout, done.stderr) == (9, "10000.0\n", "")


def test_a_script_without_a_main_guard_fails_and_does_not_hang(tmp_path):
    source = """
from rushlight.utils.data import DataLoader
list(DataLoader(["x" * 30_000_000], num_workers=1, multiprocessing_context="spawn"))
"""
    assert "ended unexpectedly: it exited with code 1" in run(tmp_path, source).stderr


MANY_TENSORS = """
import sys, rushlight
import rushlight.multiprocessing as mp

def add_one(inbox, outbox):
    outbox.put(len([inbox.get().add_(1) for _ in range(1000)]))

if __name__ == "__main__":
    if sys.platform != "win32":
        import resource

        resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
    context = mp.get_context(sys.argv[1])
    samples = [(rushlight.full((3,), n), rushlight.full((10000,), n)) for n in range(1000)]
    loader = rushlight.utils.data.DataLoader(samples, 50, num_workers=2, multiprocessing_context=context)
    print([sum(column).sum().item() for column in zip(*loader)])
    del samples, loader
    sent, inbox, outbox = [rushlight.zeros(3) for _ in range(1000)], context.Queue(), context.Queue()
    context.Process(target=add_one, args=(inbox, outbox)).start()
    for each in sent:
        inbox.put(each)
    print(outbox.get(timeout=60), sum(sent).tolist())
"""


@pytest.mark.parametrize("method", METHODS)
def test_a_thousand_tensors_pass_with_256_descriptors(tmp_path, method):
    done = run(tmp_path, MANY_TENSORS, method)
    assert done.stderr == ""
    assert done.stdout == "[1498500, 4995000000]\n1000 [1000.0, 1000.0, 1000.0]\n"


ONE_BY_ONE = """
import resource, rushlight
import rushlight.multiprocessing as mp

def produce(pipe):
    for n in range(400):
        pipe.send(rushlight.tensor(n))
        pipe.recv()

if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, 1024))
    ours, theirs = mp.Pipe()
    mp.get_context("spawn").Process(target=produce, args=(theirs,), daemon=True).start()
    print(sum([(ours.recv(), ours.send(0))[0] for _ in range(400)]).item())
"""


@pytest.mark.skipif(sys.platform == "win32", reason="handles have no such limit")
def test_tensors_received_one_by_one_may_outnumber_the_soft_limit(tmp_path):
    done = run(tmp_path, ONE_BY_ONE)
    assert (done.stdout, done.stderr) == ("79800\n", "")
