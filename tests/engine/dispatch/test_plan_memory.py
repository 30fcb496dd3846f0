"""What plans keep is bounded in bytes, however many sizes a program meets."""

import gc
import random
import sys
import tracemalloc

import pytest
from simulator import simulated_gpus

import rushlight as torch
from rushlight.core import plans, spec

F = torch.nn.functional
BUDGET = 1 << 20


def ones(*shape):
    return torch.ones(shape, requires_grad=True)


# Each keeps 60 kB or more for a size.
CALLS = {
    "interpolate": lambda n: F.interpolate(ones(1, 1, 4000 + n), scale_factor=2),
    "max_pool": lambda n: F.max_pool1d(ones(1, 1, 8000 + n), 3, 2, 1),
    "wide windows": lambda n: F.avg_pool1d(ones(1, 1, 100 + n), 64, 1),
    "long filters": lambda n: F.conv1d(ones(1, 1, 1009 + n), ones(1, 1, 1000 + n)),
    "unbind": lambda n: torch.ones(12_000 + n).unbind()[0],
    "split": lambda n: torch.ones(2000 + n).split([1] * (2000 + n))[0],
}


@pytest.fixture(autouse=True)
def small_budget(monkeypatch):
    monkeypatch.setattr(plans, "BUDGET", BUDGET)
    plans.forget_plans()


@pytest.mark.parametrize("name", CALLS)
def test_ever_new_sizes_keep_no_more_than_the_budget(name):
    def step(n):
        if (result := CALLS[name](n)).requires_grad:
            result.sum().backward()

    for n in range(3):  # compiles
        step(n)
    plans.forget_plans()
    tracemalloc.start()
    try:
        for n in range(40):
            step(n)
        gc.collect()
        assert tracemalloc.get_traced_memory()[0] < 2 * BUDGET
    finally:
        tracemalloc.stop()


def tiny_ops(height, width):
    x = torch.ones(height, width)
    torch.cat([x, (x * 2 + x).relu()])[1:].sum(0)


def image_ops(height, width):
    features = F.conv2d(ones(1, 2, height, width), ones(2, 2, 3, 3), padding=1)
    F.max_pool2d(features, 2).sum().backward()


@pytest.mark.parametrize("step", [tiny_ops, image_ops])
def test_plans_from_templates_leave_nothing_behind(step, monkeypatch):
    monkeypatch.setattr(plans, "BUDGET", 1 << 40)  # so that no template is forgotten
    sizes = [(height, width) for height in range(65, 97) for width in range(65, 97)]
    random.Random(0).shuffle(sizes)

    def held_after(sizes):
        for size in sizes:
            step(*size)
        for planner in plans._used:  # as happens to each when it is full
            planner.known.clear()
        gc.collect()
        return sys.getallocatedblocks(), len(spec.live)

    specs = held_after([])[1]
    before, _ = held_after(sizes)  # learns the templates
    blocks, live = held_after(sizes)
    assert blocks - before < len(sizes) // 2
    assert live - specs < len(sizes)


def test_tables_on_a_gpu_count_too():
    with simulated_gpus():
        before = torch.cuda.memory_allocated()
        for n in range(30):
            F.interpolate(torch.ones(1, 1, 2000 + n, device="cuda"), scale_factor=2)
        assert torch.cuda.memory_allocated() - before < 2 * BUDGET


def test_one_table_over_the_budget_is_not_rebuilt_for_every_call():
    built = []

    @plans.planner
    def plan(nbytes):
        plans.charge(nbytes)
        built.append(nbytes)

    for nbytes in [10 * BUDGET, 100, 200] * 3:
        plan(nbytes)
    assert built == [10 * BUDGET, 100, 200]
