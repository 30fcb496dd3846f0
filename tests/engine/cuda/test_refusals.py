"""A bad index is never followed and never waited for. Its error comes by the next read."""

import io
import sys

import numpy as np
import pytest
from simulator import driver
from simulator.fixtures import gpu  # noqa: F401

import rushlight as rl
from rushlight import cuda
from rushlight.core.spec import Spec
from rushlight.engine.cuda import ordering
from rushlight.utils.data import DataLoader, TensorDataset

pytestmark = pytest.mark.usefixtures("gpu")
F = rl.nn.functional
FAR = 1 << 40

STRAYS = {
    "rows": lambda x, index: x[index],
    "the second index": lambda x, index: x[index * 0, index],
    "negative": lambda x, index: x[-index - 1],
    "index_select": lambda x, index: x.index_select(1, index),
    "gather": lambda x, index: x.gather(1, index[None]),
    "take": lambda x, index: x.take(index),
    "index_put_": lambda x, index: x.index_put_((index,), x[2]),
    "index_add_": lambda x, index: x.index_add_(0, index, x[:2]),
    "scatter_": lambda x, index: x.scatter_(1, index[None], 7.0),
    "embedding": lambda x, index: F.embedding(index, x),
    "one_hot": lambda x, index: F.one_hot(index, 3),
    "cross_entropy": lambda x, index: F.cross_entropy(x[:2], index),
    "nll_loss": lambda x, index: F.nll_loss(x[:2], index, x[0], reduction="none"),
}


def table(device="cuda"):
    return rl.arange(12.0, device=device).view(3, 4)


@pytest.mark.parametrize("name", STRAYS)
def test_the_cpus_error_comes_at_the_next_read(name):
    x, index = table(), rl.tensor([1, FAR])
    with pytest.raises((IndexError, RuntimeError)) as wanted:
        STRAYS[name](x.cpu(), index)
    result = STRAYS[name](x, index.cuda())
    with pytest.raises(wanted.type) as found:
        result.tolist()
    assert str(found.value).startswith(str(wanted.value))
    assert x.tolist() == table("cpu").tolist() and result.isfinite().all()


def finished(mark):
    while not mark.query():
        driver.runtime.deviceSynchronize()  # the simulator gets on only when it is waited for


def after_a_non_blocking_copy(x, wait):
    rl.empty(x.shape, pin_memory=True).copy_(x, non_blocking=True)
    wait()


def a_batch():
    """The loader tries another way if its own indexing fails."""
    return next(iter(DataLoader(TensorDataset(table()), 2)))


READS = {
    "a later copy": lambda x: after_a_non_blocking_copy(x, rl.ones(1).cuda),
    "a loader's copy": lambda x: after_a_non_blocking_copy(x, a_batch),
    "item": lambda x: x[0, 0].item(),
    "truth": lambda x: bool(x.any()),
    "cpu": lambda x: x.cpu(),
    "repr": repr,
    "equal": lambda x: x.equal(x + 1),
    "nonzero": lambda x: x.nonzero(),
    "unique": lambda x: x.unique(),
    "save": lambda x: rl.save(x, io.BytesIO()),
    "dlpack": rl.to_dlpack,
    "cupy": lambda x: sys.modules["cupy"].asarray(x),
    "synchronize": lambda x: cuda.synchronize(),
    "stream": lambda x: cuda.current_stream().synchronize(),
    "event": lambda x: cuda.current_stream().record_event().synchronize(),
    "stream's query": lambda x: finished(cuda.current_stream()),
    "event's query": lambda x: finished(cuda.current_stream().record_event()),
}


@pytest.mark.parametrize("name", READS)
def test_every_read_raises_once(name):
    result = F.embedding(rl.tensor([0, 3], device="cuda"), table()) * 2
    with pytest.raises(IndexError, match="embedding: index 3 is out of bounds"):
        READS[name](result)
    assert result.tolist() == [[0, 2, 4, 6], [0, 0, 0, 0]]


def test_the_first_error_is_raised_and_later_work_is_done():
    x, good, bad = table(), rl.tensor([0, 2], device="cuda"), rl.tensor([0, 5], device="cuda")
    x.index_select(0, bad), F.cross_entropy(x[:2], bad)
    x.index_fill_(0, good, -1)
    with pytest.raises(IndexError, match="index_select: index 5"):
        cuda.synchronize()
    assert x[:, 0].tolist() == [-1, 4, -1]


def test_an_error_on_another_stream_waits_for_its_own_read():
    x, bad, side = table(), rl.tensor([9], device="cuda"), cuda.Stream()
    with pytest.raises(IndexError, match="index 9"):
        with cuda.stream(side):
            result = x[bad]
        x.sum().item()
        with cuda.stream(side):
            result.tolist()


@pytest.mark.parametrize("draw", [rl.bernoulli, rl.poisson, lambda x: rl.multinomial(x, 2, True)])
def test_bad_probabilities_are_reported(draw):
    with pytest.raises(RuntimeError, match="between 0 and 1|negative"):
        draw(-table()).tolist()
    cuda.synchronize()


def test_a_training_step_waits_for_nothing():
    weight, tokens = table().requires_grad_(), rl.tensor([0, 2, 2], device="cuda")

    def step():
        scores = F.embedding(tokens, weight)
        (F.cross_entropy(scores, tokens) + scores.gather(1, tokens[:, None]).sum()).backward()

    step()
    waits = driver.counts["waits"]
    step()
    assert driver.counts["waits"] == waits and weight.grad[1].tolist() == [0] * 4


def test_a_loader_still_takes_negative_indices():
    loader = DataLoader(TensorDataset(table()), 2, sampler=[0, -1])
    assert [batch.tolist() for (batch,) in loader] == [table("cpu")[[0, -1]].tolist()]


@pytest.mark.parametrize("count", [1, 63, 64, 65, 512, 513, 4100])
def test_destinations_are_sorted_stably(count):
    keys = np.random.default_rng(count).integers(-20, 20, count)
    order = ordering.stable_order(Spec(rl.int64, (count,), None, rl.device("cuda:0")))
    assert order(rl.tensor(keys, device="cuda")).tolist() == keys.argsort(kind="stable").tolist()
