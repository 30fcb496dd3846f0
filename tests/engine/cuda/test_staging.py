"""Small copies to a GPU wait only where a program could tell."""

import sys

import pytest
from simulator import driver
from simulator.fixtures import gpu, simulated  # noqa: F401

import rushlight as rl
from rushlight import cuda
from rushlight.engine.cuda import staging

pytestmark = pytest.mark.usefixtures("gpu")
on_simulator = pytest.mark.usefixtures("simulated")


@pytest.fixture(autouse=True)
def idle(gpu):  # noqa: F811
    cuda.synchronize()
    staging.finish(rl.device("cuda", 0))


def waits_in(function, *arguments):
    before = driver.counts["waits"]
    function(*arguments)
    return driver.counts["waits"] - before


def test_a_source_may_change_at_once_and_the_ring_comes_round():
    host = rl.zeros(staging.MOST_BYTES // 4 - 3)
    count = 2 * staging.RING_BYTES // staging.MOST_BYTES + 3
    sent = [host.add_(1).cuda() for _ in range(count)]
    assert [each.cpu().unique().tolist() for each in sent] == [[n + 1] for n in range(count)]


@on_simulator
def test_only_small_copies_on_the_default_stream_go_without_a_wait():
    x, host = rl.zeros(3, device="cuda"), rl.ones(3)
    assert waits_in(lambda: (host.cuda(), rl.tensor([1, 2], device="cuda"), x.copy_(host))) == 0
    assert waits_in(rl.ones(staging.MOST_BYTES).cuda) == 1
    assert waits_in(host.pin_memory().cuda) == 1
    with cuda.stream(cuda.Stream()):
        assert waits_in(host.cuda) == 1


SHARES = {
    "data_ptr": rl.Tensor.data_ptr,
    "a storage's data_ptr": lambda x: x.untyped_storage().data_ptr(),
    "dlpack": rl.to_dlpack,
    "cupy": lambda x: sys.modules["cupy"].asarray(x),
}


@on_simulator
@pytest.mark.parametrize("name", SHARES)
def test_whoever_has_the_address_finds_the_values_there(name):
    x = rl.ones(3).cuda()
    assert not driver.Stream.null.done
    SHARES[name](x)
    assert driver.Stream.null.done
    x[1:].copy_(rl.zeros(2))
    assert driver.Stream.null.done


@on_simulator
def test_another_gpu_reads_only_what_has_arrived():
    x = rl.ones(3).cuda()
    with cuda.stream(cuda.Stream()):
        x.to("cuda:1")
    assert driver.Stream.null.done


def test_a_blocking_copy_still_ends_the_non_blocking_ones():
    source, target = rl.ones(3, pin_memory=True), rl.zeros(3, pin_memory=True)
    x = source.cuda(non_blocking=True)
    target.copy_(x + 1, non_blocking=True)
    rl.ones(1).cuda()
    source.zero_()
    assert target.tolist() == [2, 2, 2] and x.tolist() == [1, 1, 1]


def test_pinned_memory_outlives_its_tensor_while_it_is_read():
    sent = [rl.full((3,), n).pin_memory().cuda(non_blocking=True) for n in range(3)]
    assert [each.tolist() for each in sent] == [[n] * 3 for n in range(3)]
