"""Ops at sizes that never repeat: templates serve them, and give what fresh plans do."""

import functools
import random

import numpy as np
import pytest

import rushlight as rl
from rushlight.core import plans
from rushlight.core.plans import Planner
from rushlight.engine.runtime import tracing
from rushlight.nn import functional as F
from rushlight.nn.utils import rnn

LONGEST = 4200
# Vector widths, then where planners change their kernel, cut their work or call other threads.
THRESHOLDS = (4, 8, 16, 32, 64, 128, 256, 512, 1024, 2048, 4096)
SIZES = [0, 1, 2, *(size + step for size in THRESHOLDS for step in (-1, 0, 1))]
_numbers = np.random.default_rng(0)
REALS = _numbers.standard_normal(LONGEST * 64, np.float32)
LABELS = _numbers.integers(0, 1 << 20, LONGEST)


def reals(*shape):
    """A leaf, whose gradient is compared as well."""
    leaf = rl.from_numpy(REALS[: np.prod(shape)].reshape(shape)).requires_grad_()
    leaves.append(leaf)
    return leaf


def labels(count, end):
    return rl.from_numpy(LABELS[:count] % max(end, 1))


leaves = []


@functools.cache
def recurrent_layer():
    return rl.nn.GRU(4, 8, bidirectional=True).requires_grad_(False)


@functools.cache
def quantized_layer():
    return rl.ao.quantization.quantize_dynamic(rl.nn.Sequential(rl.nn.Linear(40, 24)))


def packed(n, m):
    lengths = [n // 64 + 1, m // 64 + 1, 1]
    padded = rnn.pad_sequence([reals(length, 4) for length in lengths])
    output, last = recurrent_layer()(rnn.pack_padded_sequence(padded, lengths, False, False))
    return rnn.pad_packed_sequence(output)[0], last


def decoding(n, m):
    with rl.no_grad():
        cache = rl.cat([reals(1, 2, n, 8), reals(1, 2, 1, 8)], 2)
        return F.scaled_dot_product_attention(reals(1, 2, 1, 8), cache, cache)


def attention(n, m):
    keys = reals(1, 2, m // 16, 8)
    return F.scaled_dot_product_attention(reals(1, 2, n // 64, 8), keys, keys)


def scatter_max(n, m):
    return reals(m).scatter_reduce(0, labels(n, m), reals(n), "amax", include_self=False)


# Each takes two sizes. Some fail at some sizes, and those errors are compared too.
CASES = {
    "pointwise": lambda n, m: (reals(n) * 2 + 1).relu(),
    "broadcasting": lambda n, m: reals(n, 4) * reals(4) + reals(n, 1),
    "outer": lambda n, m: reals(n // 8, 1) < reals(m // 8),
    "misfit": lambda n, m: reals(n) + reals(m if m % 3 == 0 else n),
    "sums": lambda n, m: (reals(n).sum(), reals(n, 16).sum(0), reals(3, m).mean(1)),
    "max": lambda n, m: reals(n, 3).max(0),
    "quantized": lambda n, m: quantized_layer()(reals(n, 40).detach()),
    "cumsum": lambda n, m: reals(n).cumsum(0),
    "softmax": lambda n, m: (reals(n, 8).softmax(1), reals(2, m).log_softmax(1)),
    "layer_norm": lambda n, m: F.layer_norm(reals(n, 16), (16,), reals(16), reals(16)),
    "batch_norm": lambda n, m: F.batch_norm(reals(n, 16), None, None, training=True),
    "views": lambda n, m: reals(n, 4).t()[1:, m // 64 :].unsqueeze(0).flatten(1),
    "view or error": lambda n, m: reals(n * 4 if m % 3 else n).view(-1, 4),
    "split": lambda n, m: reals(n + m).split([n, m]),
    "joins": lambda n, m: (rl.cat([reals(n, 4), reals(m, 4)]), rl.stack([reals(n)] * 2, 1)),
    "fills": lambda n, m: (rl.zeros(n, 2), rl.full((n,), m), rl.ones_like(reals(m))),
    "ranges": lambda n, m: (rl.arange(n), rl.arange(m, m + n, 1), rl.linspace(0, 1, n)),
    "random": lambda n, m: (rl.rand(n), rl.randn(n), rl.randint(m, (n,)), rl.randperm(n)),
    "indexing": lambda n, m: reals(m, 4)[labels(n, m)],
    "bad index": lambda n, m: reals(m).gather(0, labels(n, m + (n % 3 == 0) * m)),
    "masks": lambda n, m: (reals(n, 4)[reals(n) > 0], (reals(m) > 0).nonzero()),
    "index_add": lambda n, m: rl.zeros(m, 16).index_add_(0, labels(n, m), reals(n, 16)),
    "scatter_reduce": scatter_max,
    "embedding": lambda n, m: F.embedding(labels(n, 50), reals(50, 16)),
    "sort": lambda n, m: (*reals(n).sort(descending=True), labels(n, m).argsort()),
    "topk": lambda n, m: reals(n).topk(min(n, 3)),
    "unique": lambda n, m: labels(n, m).unique(return_inverse=True),
    "linear": lambda n, m: F.linear(reals(n, 32), reals(32, 32), reals(32)),
    "matmul": lambda n, m: reals(n // 32, 16) @ reals(16, m // 32),
    "wide linear": lambda n, m: F.linear(reals(n // 8 + 9, 256), reals(m + 128, 256)),
    "attention": attention,
    "decoding": decoding,
    "cross_entropy": lambda n, m: F.cross_entropy(reals(n, 8), labels(n, 8 + (m % 3 == 0))),
    "mse_loss": lambda n, m: F.mse_loss(reals(n), reals(n).flip(0)),
    "packed sequences": packed,
    "conversions": lambda n, m: (rl.tensor(REALS[:n]), rl.tensor(labels(m, 9).tolist())),
}


def outcome(case, n, m):
    """The results and their gradients, each with its bits and layout, or else the error."""
    leaves.clear()
    rl.manual_seed(n)
    try:
        found = case(n, m)
    except (RuntimeError, IndexError, ValueError) as error:
        return type(error), str(error)
    found = [*found] if isinstance(found, tuple) else [found]
    if tracked := [each for each in found if each.requires_grad]:
        seeds = [each.detach() for each in tracked]
        found += rl.autograd.grad(tracked, leaves, seeds, allow_unused=True)
    tensors = [each.detach() for each in found if each is not None]
    return [(x.dtype, x.shape, x.stride(), x.numpy().tobytes()) for x in tensors]


@pytest.fixture(autouse=True)
def eager_templates(monkeypatch):
    threads = rl.get_num_threads()
    rl.set_num_threads(2)
    plans.forget_plans()
    monkeypatch.setattr(plans.runtime, "patience", 2)
    yield
    rl.set_num_threads(threads)
    plans.forget_plans()


@pytest.mark.parametrize("name", CASES)
def test_earlier_sizes_change_nothing(name, monkeypatch):
    rng, case = random.Random(name), CASES[name]

    def near():
        return rng.randrange(2 * rng.choice(SIZES) + 1) % LONGEST

    for _ in range(120):  # templates are learned between the thresholds, then tried at them
        outcome(case, near(), near())
    sizes = [(size, near()) for size in SIZES] + [(near(), size) for size in SIZES]
    sizes += [(size, size) for size in rng.sample(SIZES, 6)]
    rng.shuffle(sizes)
    found = [outcome(case, *each) for each in sizes]
    assert sum(type(each) is list for each in found) > len(found) // 2
    monkeypatch.setattr(plans.runtime, "patience", float("inf"))
    for each, result in zip(sizes, found, strict=True):
        plans.forget_plans()
        assert result == outcome(case, *each), each


@pytest.mark.parametrize("name", CASES)
def test_new_sizes_are_seldom_planned(name, monkeypatch):
    rng, case, runs = random.Random(name), CASES[name], []
    sizes = [
        *zip(rng.sample(range(600, 1000), 160), rng.sample(range(600, 1000), 160), strict=True)
    ]
    for each in sizes[:100]:
        outcome(case, *each)
    run, join = Planner.run, tracing.joined
    monkeypatch.setattr(Planner, "run", lambda *given: runs.append(each) or run(*given))
    monkeypatch.setattr(tracing, "joined", lambda *given: runs.append(each) or join(*given))
    for each in sizes[100:]:
        outcome(case, *each)
    assert len(set(runs)) <= 20  # of 60 sizes


def test_only_sizes_that_come_again_are_kept():
    rl.ones(2) + 1  # loads the runtime, without which there are no templates
    doubled = plans.planner(lambda size: (size, 2 * size))
    known = doubled.__self__.known
    for size in range(100, 200):
        doubled(size)
    before = len(known)
    assert [doubled(size) for size in range(200, 900)] == [(n, 2 * n) for n in range(200, 900)]
    assert len(known) == before
    assert {doubled(5000) for _ in range(10)} == {(5000, 10_000)}
    assert (5000,) in known
