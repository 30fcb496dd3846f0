"""The native launcher on a GPU, and its allocator."""

import gc
import multiprocessing
import random
import sys
import threading
from itertools import pairwise

import numpy as np
import pytest
from simulator import cublas, driver, nvidia
from simulator.fixtures import gpu, simulated  # noqa: F401

import rushlight as rl
from rushlight import cuda
from rushlight.core.storage import READ_ONLY, Storage
from rushlight.core.tensor import make
from rushlight.engine.cuda import memory

pytestmark = pytest.mark.usefixtures("gpu")
FIRST = rl.device("cuda", 0)


def numbers(*shape, device="cuda"):
    return rl.arange(float(np.prod(shape)), device=device).view(shape)


def test_no_python_of_the_backend_runs_in_a_launch():
    x, index, files = numbers(4, 4), rl.tensor([3, 1], device="cuda"), set()

    def work():
        return rl.addmm(x[0], x.t(), x + 1).sum(0).index_add(0, index, x[0, :2])[index]

    wanted = work().tolist()
    sys.setprofile(lambda frame, *_: files.add(frame.f_code.co_filename.replace("\\", "/")))
    try:
        found = work()
    finally:
        sys.setprofile(None)
    assert found.tolist() == wanted
    assert [each for each in files if "rushlight/engine/cuda/" in each] == []


def test_new_sizes_get_their_plans_from_templates():
    for n in range(2, 90):
        found, wanted = (
            (x @ x.t() + x[:, 1]).sum(0)[[1, -1]]
            for x in (numbers(n, 3), numbers(n, 3, device="cpu"))
        )
        rl.testing.assert_close(found.cpu(), wanted)


@pytest.mark.parametrize("start", [0, 1, 4])
def test_wide_accesses_are_only_for_aligned_memory(start):
    x = numbers(20_000)[start:][:16_500]
    assert (x * 2).cpu().equal(x.cpu() * 2)


def test_misaligned_and_read_only_memory_is_refused():
    x = numbers(4, 4)
    spec, storage = x[:3]._spec, x._storage
    odd = make(spec, Storage(storage.owner, storage.address + 2, 48))
    fixed = make(spec, Storage(storage.owner, storage.address, 48, READ_ONLY))
    for attempt in (odd.exp, lambda: odd @ x):
        with pytest.raises(RuntimeError, match="misaligned"):
            attempt()
    with pytest.raises(RuntimeError, match="read-only"):
        fixed.zero_()
    assert x.sum().item() == 120


@pytest.mark.parametrize("value", [True, -3, 0.1, 1.5 - 2j])
def test_a_scalar_on_the_cpu_is_an_operand_without_a_wait(value):
    x, scalar = numbers(3).double(), rl.tensor(np.array(value))
    x * scalar
    waits = driver.counts["waits"]
    result = x * scalar.conj()
    assert driver.counts["waits"] == waits
    assert result.cpu().equal(x.cpu() * scalar.conj())


def test_a_new_thread_gets_its_context_and_the_default_stream():
    x, found = numbers(2, 2), []
    wanted = (x @ x + 1).tolist()
    with cuda.stream(cuda.Stream()):
        thread = threading.Thread(target=lambda: found.append((x @ x + 1).tolist()))
        thread.start(), thread.join()
    assert found == [wanted]


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_process_is_told_to_spawn():
    x, index = numbers(2, 2), rl.tensor([1], device="cuda")
    attempts = lambda: x[index], lambda: x @ x, x.cpu, x.unique, cuda.synchronize
    [attempt() for attempt in attempts]

    def child():
        for attempt in attempts:
            with pytest.raises(RuntimeError, match="forked subprocess.*'spawn'"):
                attempt()
        assert rl.ones(2).sum() == 2

    process = multiprocessing.get_context("fork").Process(target=child)
    process.start(), process.join()
    assert process.exitcode == 0 and x[index].tolist() == [[2, 3]]


def test_each_stream_reuses_only_its_own_memory():
    side, x = cuda.Stream(), numbers(2, 2)
    address = (x + 1).data_ptr()
    with cuda.stream(side):
        result = x @ x
    assert (x + 1).data_ptr() == address != result.data_ptr()
    side.synchronize()
    assert result.tolist() == [[2, 3], [6, 11]]


def test_a_product_goes_to_the_current_stream(simulated):  # noqa: F811
    side, x = cuda.Stream(), numbers(2, 2)
    with cuda.stream(side):
        x @ x
    assert side.cuda_stream in [each.stream for each in cublas.handles.values()]


def test_blocks_never_overlap_and_are_joined_again():
    gc.collect(), cuda.empty_cache()
    before, choose = (cuda.memory_allocated(), cuda.memory_reserved()), random.Random(0)
    live = []
    for _ in range(600):
        if len(live) > 12 or (live and choose.random() < 0.4):
            del live[choose.randrange(len(live))]
            continue
        live.append(memory.allocate(FIRST, int(2 ** choose.uniform(-1, 21.5))))
        spans = sorted((each.address, each.address + max(each.nbytes, 1)) for each in live)
        assert all(a[1] <= b[0] and b[0] % 256 == 0 for a, b in pairwise(spans))
        assert cuda.memory_allocated() - before[0] == sum(-(-x.nbytes // 512) * 512 for x in live)
    live.clear(), cuda.empty_cache()
    assert (cuda.memory_allocated(), cuda.memory_reserved()) == before


def test_sizes_that_never_repeat_take_no_more_memory():
    rl.empty(1 << 20, device="cuda")
    reserved = cuda.memory_reserved()
    for n in range(300_000, 1 << 20, 50_021):
        rl.empty(n, device="cuda")
    assert cuda.memory_reserved() == reserved


def test_idle_memory_makes_way_when_the_device_is_full(simulated):  # noqa: F811
    gc.collect(), cuda.empty_cache()
    tenth = cuda.mem_get_info()[0] // 10
    memory.allocate(FIRST, 5 * tenth)
    cycle = [memory.allocate(FIRST, 6 * tenth)]
    cycle.append(cycle)
    with pytest.raises(cuda.OutOfMemoryError):
        memory.allocate(FIRST, 5 * tenth)
    del cycle
    memory.allocate(FIRST, 7 * tenth)
    assert memory.with_room(FIRST, lambda cupy: cupy.cuda.alloc(5 * tenth)).ptr
    cuda.empty_cache()


@pytest.mark.parametrize("name", ["cuLaunchKernel", "cublasGemmStridedBatchedEx"])
def test_a_librarys_failure_is_raised(simulated, monkeypatch, name):  # noqa: F811
    x = numbers(2, 2)
    before = cuda.memory_allocated()
    monkeypatch.setitem(nvidia.failing, name, 13)
    with pytest.raises(RuntimeError, match=f"CUDA error 13 in {name}"):
        x @ x + 1
    gc.collect()
    assert cuda.memory_allocated() == before
