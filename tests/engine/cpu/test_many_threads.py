"""The layers of real models fall into enough even pieces for 16 threads, with the same bits.

The pieces are read from the plans, so no layer is run for that, and the largest kernels aren't compiled.
"""

import re
import sys
from types import SimpleNamespace

import numpy as np
import pytest

import rushlight as rl
from rushlight.core import plans
from rushlight.engine.cpu import launch
from rushlight.engine.cpu.conv import plan as convolutions
from rushlight.engine.language import jit
from rushlight.engine.runtime import tracing
from rushlight.nn import functional as F

THREADS = 16
HEAVY = 150_000  # nanoseconds, by the planner's own guess
BUSY = 0.7  # the least share of their time for which the threads must have work


@pytest.fixture
def team():
    """Sets the number of threads, and has everything planned anew."""

    def of(threads):
        rl.set_num_threads(threads)
        plans.forget_plans()

    before = rl.get_num_threads()
    yield of
    of(before)


class _RunsNothing(tracing.Listener):
    def step(self, action, arguments):
        if action.call.in_place:
            return arguments[0]
        made = tuple(map(tracing._pretended, action.call.results))
        return made[0] if len(made) == 1 else made


@pytest.fixture
def check(team, monkeypatch):
    """Plans a layer and its gradients, and looks at every kernel that they bind."""
    team(THREADS)

    def address_of(entry, kernel, *parameters):
        is_slow = re.search("conv|matmul|attention|recurrent", kernel.__module__)
        return 0 if is_slow else jit.address_of(entry, kernel, *parameters)

    monkeypatch.setattr(launch, "jit", SimpleNamespace(address_of=address_of))
    monkeypatch.setattr(convolutions, "_links", lambda *recipe: 0)

    def check(layer, *inputs):
        bound = []

        def watch(frame, event, result):
            if event == "return" and frame.f_code is launch.bind.__code__:
                bound.append(SimpleNamespace(**frame.f_locals))

        sys.setprofile(watch)
        try:
            with plans.afresh(), tracing.heard_by(_RunsNothing()):
                out = layer(*inputs)
                if leaves := [each for each in inputs if each.requires_grad]:
                    rl.autograd.grad(out, leaves, rl.empty_like(out))
        finally:
            sys.setprofile(None)
        assert sum(each.nanoseconds for each in bound) > HEAVY / 10
        for each in (each for each in bound if each.nanoseconds >= HEAVY):
            turns = -(-each.items // THREADS)
            assert each.items >= BUSY * turns * THREADS, (each.kernel[:2], each.call, each.items)

    return check


def leaf(*shape):
    return rl.empty(shape, requires_grad=True)


def images(batch, channels, size):
    """In both layouts."""
    yield leaf(batch, channels, size, size)
    yield leaf(batch, size, size, channels).permute(0, 3, 1, 2)


# Channels in and out, kernel, stride, the input's size, and groups.
CONVOLUTIONS = {
    "ResNet-50": [
        *[(3, 64, 7, 2, 224, 1), (64, 64, 3, 1, 56, 1), (64, 256, 1, 1, 56, 1)],
        *[(128, 128, 3, 2, 56, 1), (256, 512, 1, 2, 56, 1), (256, 256, 3, 1, 14, 1)],
        *[(1024, 256, 1, 1, 14, 1), (512, 512, 3, 1, 7, 1), (512, 2048, 1, 1, 7, 1)],
    ],
    "MobileNetV2": [
        *[(3, 32, 3, 2, 224, 1), (32, 32, 3, 1, 112, 32), (16, 96, 1, 1, 112, 1)],
        *[(96, 96, 3, 2, 112, 96), (144, 24, 1, 1, 56, 1), (576, 576, 3, 1, 14, 576)],
    ],
    "ConvNeXt": [
        *[(3, 96, 4, 4, 224, 1), (96, 96, 7, 1, 56, 96), (96, 192, 2, 2, 56, 1)],
        *[(384, 384, 7, 1, 14, 384), (768, 768, 7, 1, 7, 768)],
    ],
}


@pytest.mark.parametrize("batch", [1, 8])
@pytest.mark.parametrize("model", CONVOLUTIONS)
def test_convolutions(check, model, batch):
    for taken, made, kernel, stride, size, groups in CONVOLUTIONS[model]:
        options = stride, kernel // 2 * (kernel % 2), 1, groups
        for x in images(batch, taken, size):
            weight = leaf(made, taken // groups, kernel, kernel)
            check(lambda *tensors, o=options: F.conv2d(*tensors, *o), x, weight, leaf(made))


@pytest.mark.parametrize("batch", [1, 8])
def test_the_patches_of_a_vision_transformer(check, batch):
    for x in images(batch, 3, 224):
        check(lambda x, weight: F.conv2d(x, weight, stride=16), x.detach(), leaf(768, 3, 16, 16))


@pytest.mark.parametrize("batch", [1, 8])
def test_pooling_and_batch_norm(check, batch):
    for channels, size in (64, 112), (32, 112), (256, 56):
        for x in images(batch, channels, size):
            check(lambda x: F.max_pool2d(x, 3, 2, 1), x)
            check(lambda x: F.avg_pool2d(x, 2), x)
            check(lambda x: F.adaptive_avg_pool2d(x, 1), x)
            parameters = leaf(channels), leaf(channels)
            check(lambda x, *own: F.batch_norm(x, None, None, *own, True), x, *parameters)


@pytest.mark.parametrize("batch", [1, 8])
def test_linear_layers(check, batch):
    bert = [(128, 768, 768), (128, 768, 3072), (128, 3072, 768)]
    vision = [(197, 768, 2304), (3136, 96, 384), (49, 3072, 768), (1, 2048, 1000)]
    llama = [
        (16, 3072, 384),
        (32, 3072, 1000),
        (512, 2048, 8192),
        (1, 2048, 2048),
        (1, 8192, 2048),
        (1, 576, 49152),
    ]
    for rows, depth, columns in bert + vision + llama:
        check(F.linear, leaf(batch * rows, depth), leaf(columns, depth), leaf(columns))


def attend(query, key, value, mask=None):
    return F.scaled_dot_product_attention(query, key, value, mask, enable_gqa=True)


@pytest.mark.parametrize("batch", [1, 8])
def test_attention_and_decoding(check, batch):
    for heads, shared, length in (
        (12, 12, 128),
        (12, 12, 197),
        (6, 6, 197),
        (9, 3, 512),
        (32, 8, 512),
        (4, 4, 512),
    ):
        check(attend, *(leaf(batch, n, length, 64) for n in (heads, shared, shared)))
    for heads, shared, length in (9, 3, 2048), (8, 1, 4096), (32, 8, 2048):
        cache = rl.empty(batch, shared, length, 64)
        check(attend, rl.empty(batch, heads, 1, 64), cache, cache)


@pytest.mark.parametrize(("rows", "width"), [(1024, 768), (512, 2048), (25088, 96), (128, 30522)])
def test_layers_that_work_by_rows(check, rows, width):
    x, weight = leaf(rows, width), leaf(width)
    check(lambda x, *own: F.layer_norm(x, (width,), *own), x, weight, leaf(width))
    check(lambda x, weight: F.rms_norm(x, (width,), weight), x, weight)
    check(lambda x: x.softmax(-1), x)
    check(F.gelu, x)
    check(F.cross_entropy, x, rl.zeros(rows, dtype=rl.int64))
    for dim in None, 0, 1:
        check(lambda x, dim=dim: x.sum(dim), x)


@pytest.mark.parametrize(("tokens", "width"), [(1024, 768), (512, 2048), (4096, 576)])
def test_embeddings(check, tokens, width):
    check(F.embedding, rl.zeros(tokens, dtype=rl.int64), leaf(30522, width))


@pytest.mark.parametrize(
    ("batch", "units"), [(1, 1024), (8, 512), (32, 256), (20, 640), (64, 1024)]
)
def test_recurrent_layers(check, batch, units):
    lstm = rl.nn.LSTM(256, units)
    check(lambda x, *parameters: lstm(x)[0], leaf(20, batch, 256), *lstm.parameters())


def test_an_optimizer(team):
    team(THREADS)
    weight = rl.zeros(768, 768, requires_grad=True)
    weight.grad, jobs = rl.ones(768, 768), []
    optimizer = rl.optim.AdamW([weight])
    optimizer.step()

    class Watching(tracing.Listener):
        def step(self, action, arguments):
            jobs.extend([launch.job_of(action)] if action.kind == "kernel" else [])
            return tracing.unheard(action.run, *arguments)

        def last_host_step(self, tensor):
            return -1

    with tracing.heard_by(Watching()):
        optimizer.step()
    assert max(job.pieces for job in jobs) >= 4 * THREADS


def test_more_threads_are_planned_for_anew(team):
    x = rl.empty(512, 512)
    items = []

    class Counting(_RunsNothing):
        def step(self, action, arguments):
            items.append(launch.job_of(action).items)
            return super().step(action, arguments)

    team(1)
    for threads in 1, THREADS:
        rl.set_num_threads(threads)
        with tracing.heard_by(Counting()):
            x @ x
    assert items[0] < THREADS <= items[1]


def _lstm(x):
    rl.manual_seed(0)
    return rl.nn.LSTM(16, 192)(x)[0]


def _column_sums(x):
    x = x.detach()
    x[:8, 5], x[8:16, 5] = 3e38, -3e38  # summed again, which must leave distant columns alone
    return x.sum(0)


SAME_BITS = {
    "column sums": (_column_sums, (603, 1000)),
    "convolution": (lambda x, w: F.conv2d(x, w, padding=1), (1, 32, 28, 28), (32, 32, 3, 3)),
    "first layer": (lambda x, w: F.conv2d(x, w, None, 2, 3), (1, 3, 90, 90), (32, 3, 7, 7)),
    "depthwise": (lambda x, w: F.conv2d(x, w, None, 1, 1, 1, 8), (1, 8, 60, 60), (8, 1, 3, 3)),
    "fold": (lambda x: F.fold(x, (41, 50), 3, 2, 2, 2), (1, 18, 21 * 25)),
    "linear": (F.linear, (600, 64), (300, 64), (300,)),
    "attention": (attend, *[(1, 2, 260, 16)] * 3),
    "decoding": (
        lambda q, k: attend(q.detach(), *[k.detach()] * 2),
        (1, 9, 1, 16),
        (1, 3, 1100, 16),
    ),
    "layer norm": (lambda x, w: F.layer_norm(x, (64,), w), (600, 64), (64,)),
    "LSTM": (_lstm, (3, 8, 16)),
    "one row of an LSTM": (_lstm, (3, 1, 16)),
    "FFT": (lambda x: rl.view_as_real(rl.fft.rfft(x)), (2, 40000)),
}


@pytest.mark.parametrize("name", SAME_BITS)
def test_the_same_bits_on_any_number_of_threads(team, name):
    layer, *shapes = SAME_BITS[name]

    def run(threads):
        team(threads)
        rl.manual_seed(0)
        inputs = [rl.randn(shape, requires_grad=True) for shape in shapes]
        out = layer(*inputs)
        grads = rl.autograd.grad(out, inputs, out.detach()) if out.requires_grad else ()
        return [each.detach().numpy().tobytes() for each in (out, *grads)]

    assert run(1) == run(2) == run(THREADS)


@pytest.mark.parametrize("dtype", [rl.float32, rl.bfloat16])
@pytest.mark.parametrize(("heads", "queries"), [(3, 1), (9, 1), (3, 2)])
def test_decoding_in_blocks_of_keys(dtype, heads, queries):
    rl.manual_seed(0)
    query = rl.randn(1, queries, heads, 20).to(dtype).transpose(1, 2)
    key, value = rl.randn(1, 3, 1031, 20).to(dtype), rl.randn(1, 3, 1031, 13).to(dtype)
    mask = rl.rand(1, heads, queries, 1031) > 0.5
    mask[:, 0], mask[:, 1, :, :900] = False, False  # no key at all, and whole blocks of none
    wide = [each.double() for each in (query, key, value)]
    wide[1:] = [each.repeat_interleave(heads // 3, 1) for each in wide[1:]]
    scores = wide[0] @ wide[1].mT / 20**0.5
    for given, seen in (None, scores), (mask, scores.masked_fill(~mask, -np.inf)):
        expected = seen.softmax(-1).nan_to_num() @ wide[2]
        found = attend(query, key, value, given).double()
        np.testing.assert_allclose(found, expected, atol=1e-6 if dtype is rl.float32 else 3e-3)
    key[0, 2, 500, 0] = np.nan
    assert attend(query, key, value)[0, -1].isnan().all()
