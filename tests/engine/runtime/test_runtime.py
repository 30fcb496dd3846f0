"""Threads, processes, signals and memory."""

import os
import subprocess
import sys
import textwrap
import threading

import numpy as np
import pytest

import rushlight
from rushlight import from_numpy
from rushlight.engine import backend
from rushlight.engine.cpu import threads
from rushlight.engine.runtime import buffers


def output_of(program, **environment):
    command = [sys.executable, "-W", "ignore", "-c", textwrap.dedent(program)]
    run = subprocess.run(
        command, env=os.environ | environment, capture_output=True, text=True, timeout=120
    )
    assert run.returncode == 0, run.stderr
    return run.stdout.strip()


def test_import_loads_nothing_heavy():
    heavy = "{'numpy', 'llvmlite', 'cupy', 'torch', 'inspect', 'rushlight.nn'}"
    assert output_of(f"import sys, rushlight; print({heavy} & set(sys.modules))") == "set()"


def test_several_threads_share_the_pool():
    wrong = []

    def work(number):
        tensor = rushlight.full((600, 700), float(number))
        for _ in range(100):
            if ((tensor + 1).sum().item(), (tensor @ tensor[0])[5].item()) != (
                420_000 * (number + 1),
                700 * number**2,
            ):
                wrong.append(number)

    workers = [threading.Thread(target=work, args=(number,)) for number in range(6)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    assert not wrong


def test_memory_swapped_by_another_thread_is_never_read_after_it_is_freed():
    assert (
        output_of("""
        import sys, threading, rushlight
        sys.setswitchinterval(1e-6)
        shared, done = rushlight.ones(1), []
        def swap():
            for turn in range(400):
                shared.data = rushlight.ones(200_000 * (turn % 9) + 1)
            done.append(True)
        threading.Thread(target=swap).start()
        sums = set()
        while not done:
            try:
                sums.add((shared + shared).mean().item())
            except RuntimeError:
                pass
        print(sums)
    """)
        == "{2.0}"
    )


@pytest.mark.skipif(not hasattr(os, "fork"), reason="no fork here")
def test_fork_while_another_thread_uses_the_pool():
    assert (
        output_of("""
        import os, threading, rushlight
        big, done = rushlight.ones(1_000_000), []
        def work():
            while not done:
                (big + 1).sum()
        (big + 1).sum()
        threading.Thread(target=work).start()
        statuses = set()
        for _ in range(15):
            child = os.fork()
            if not child:
                os._exit(int((big * 3).sum().item() != 3e6))
            statuses.add(os.waitpid(child, 0)[1])
        done.append(True)
        print(statuses)
    """)
        == "{0}"
    )


def test_ctrl_c_leaves_the_library_usable(tmp_path):
    program = """
        import random, signal, numpy, rushlight
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        random.seed(0)
        big = rushlight.ones(500, 500, requires_grad=True)
        interrupted = 0
        for turn in range(60):
            try:
                signal.setitimer(signal.ITIMER_REAL, random.uniform(0.001, 0.03))
                for _ in range(5000):
                    (big @ big).tanh().sum().backward()
            except KeyboardInterrupt:
                interrupted += 1
            if turn > 20 and big.grad is not None and interrupted:
                break
        signal.setitimer(signal.ITIMER_REAL, 0)
        big.grad = None
        (big @ big).sum().backward()
        print(interrupted > 0, big.grad.mean().item())
    """
    assert output_of(program, RUSHLIGHT_CACHE_DIR=str(tmp_path)) == "True 1000.0"


@pytest.mark.skipif(not os.path.isdir("/proc/self/task"), reason="needs Linux")
def test_idle_workers_park():
    assert (
        output_of("""
        import glob, time, rushlight
        rushlight.set_num_threads(3)
        tensor = rushlight.ones(200_000)
        tensor.exp()
        time.sleep(0.5)
        states = [open(path).read().split()[2] for path in glob.glob("/proc/self/task/*/stat")]
        print(len(states) >= 3, states.count("R"), tensor.sum().item())
    """)
        == "True 1 200000.0"
    )


def test_thread_count_follows_the_environment(tmp_path, monkeypatch):
    assert (
        output_of("import rushlight; print(rushlight.get_num_threads())", OMP_NUM_THREADS="5")
        == "5"
    )
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    (tmp_path / "cpu.max").write_text("50000 100000\n")
    assert threads._available(str(tmp_path)) == 1
    (tmp_path / "cpu.max").write_text("max 100000\n")
    assert threads._available(str(tmp_path)) == threads._available(str(tmp_path / "missing"))
    with pytest.raises(RuntimeError, match="positive"):
        rushlight.set_num_threads(0)


def test_a_large_buffer_is_reused_only_when_its_last_view_has_died():
    first = rushlight.full((777_777,), 1.0)
    address, part = first.data_ptr(), first.numpy()[5:][10:]
    del first
    second = rushlight.full((777_777,), 2.0)
    assert address % 64 == 0 and second.data_ptr() != address and (part == 1).all()
    del part
    assert rushlight.empty(777_777).data_ptr() == address


def test_idle_buffers_are_bounded():
    held = [rushlight.empty(100 << 20, dtype=rushlight.uint8) for _ in range(8)]
    del held
    assert 0 < buffers.idle.nbytes <= buffers.IDLE_LIMIT


@pytest.mark.parametrize("shape", [(1 << 50,), (1 << 40, 1 << 40), (1 << 70,)])
def test_an_impossible_allocation_raises(shape):
    with pytest.raises(RuntimeError):
        rushlight.ones(1).expand(shape).clone()


def test_a_launch_refuses_operands_it_was_not_planned_for():
    small, large = rushlight.ones(2), rushlight.ones(2000)
    launch = backend.plan("map.copy", backend.Call("copy", [large._spec], [large._spec]))
    for arguments in ((small,), (), (large, large), ("text",)):
        with pytest.raises(RuntimeError, match="planned for"):
            launch(*arguments)


def test_overlapping_operands_are_read_before_the_write():
    array = np.arange(100_000.0)
    wanted = array[1:] + array[:-1]
    from_numpy(array[1:]).add_(from_numpy(array[:-1]))
    np.testing.assert_array_equal(array[1:], wanted)
    line = from_numpy(np.arange(1.0, 100))
    assert line.mul_(line[1]).tolist() == list(range(2, 200, 2))


def test_launches_leak_no_references():
    a, failing = rushlight.ones(3), rushlight.ones(3, dtype=rushlight.int64)

    def work():
        (a + a).sum().item(), a.max(0), a.add_(0.0), a.numpy(), from_numpy(np.ones(2))
        with pytest.raises(OverflowError):
            failing + 2**70

    def counts():
        return [
            sys.getrefcount(each)
            for each in (a, a._spec, a._storage, a._storage.owner, failing._spec)
        ]

    work()
    before, blocks = counts(), sys.getallocatedblocks()
    for _ in range(20_000):
        work()
    assert counts() == before
    assert sys.getallocatedblocks() - blocks < 10_000  # free lists hold a few thousand


def test_the_oldest_idle_buffers_make_way_for_another_size():
    buffers.idle.trim(0)
    old, new = rushlight.empty(1 << 20), rushlight.empty(3 << 19)
    address = new.data_ptr()
    del old, new
    other = rushlight.empty(1 << 19)
    assert buffers.idle.nbytes == 6 << 20
    assert rushlight.empty(3 << 19).data_ptr() == address != other.data_ptr()
