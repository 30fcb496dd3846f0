"""The GPU's kernels give what the CPU's do, and all of them compile."""

import copy
import gc
import math
from collections import defaultdict
from importlib import import_module

import gpu_check
import numpy as np
import pytest
from gpu_check import assert_alike
from simulator.fixtures import gpu  # noqa: F401

import rushlight as rl
from rushlight import nn
from rushlight.core.element_types import U32
from rushlight.core.spec import Spec
from rushlight.engine.cuda import launch
from rushlight.engine.cuda.random import philox
from rushlight.engine.dispatch.elementwise import Elementwise
from rushlight.engine.dispatch.reducing import plan_reduction
from rushlight.engine.formulas import reductions, statistics
from rushlight.engine.runtime.program import Call

pytestmark = pytest.mark.usefixtures("gpu")
F = nn.functional
FAMILIES = defaultdict(list)
for name, op in gpu_check.table().items():
    FAMILIES[name.partition("-")[0]].append(op)


def data(*shape, dtype=rl.float32, seed=0):
    return rl.tensor(np.random.default_rng(seed).standard_normal(shape) * 3).to(dtype)


def same(program, *tensors, slack=1):
    assert_alike(program(*(each.cuda() for each in tensors)), program(*tensors), slack)


def with_gradients(program):
    def run(*tensors):
        leaves = [each.detach().requires_grad_() for each in tensors]
        result = program(*leaves)
        return result, rl.autograd.grad(result, leaves, data(*result.shape, seed=1).to(result))

    return run


@pytest.mark.parametrize("family", FAMILIES)
def test_table(family):
    for op in FAMILIES[family]:
        gpu_check.check_op(op, quick=True)


def test_every_formula_and_gradient_compiles():
    """Also those that no record of the table reaches."""
    for package in ("nn.functional", "special", "distributions"):
        module = import_module(f"rushlight.{package}")
        [getattr(module, name) for name in dir(module)]
    ops = [each for each in gc.get_objects() if type(each) is Elementwise]
    ops = [op for op in ops if op.formula.__module__.startswith("rushlight")]
    ops = [op for op in ops if not op.name.endswith(" backward")]
    assert len(ops) > 150
    for op in ops:
        kinds = "i" if op.name.startswith("bitwise") else "fi"
        if kind := next((kind for kind in kinds if kind in op.accepts), None):
            usual = rl.float32 if kind == "f" else rl.int64
            # The gradients of complex results, and so of `complex` and `polar`, are composed.
            is_real = op.promote.result(usual) is rl.float32
            for formula in filter(None, (op.formula, *op.gradients * is_real)):
                if formula.__name__ == "refuse":  # the op has no such gradient
                    continue
                own = op if formula is op.formula else Elementwise(formula, masks=op.masks)
                types = [rl.bool if each in op.masks else usual for each in own.parameters]
                operands = [rl.ones(3, dtype=each, device="cuda") for each in types]
                assert own.variant(guard=None)(*operands).is_cuda


def test_complex_functions():
    def program(z):
        return z.sqrt() + z.asin() + z.tanh() * 2j + z.log1p() + z**z + z.where(z == z, 1j)

    same(with_gradients(program), rl.complex(data(9), data(9, seed=1)).cdouble())


def test_every_reduction_matches():
    found = [*vars(reductions).values(), *vars(statistics).values(), *statistics.NORMS.values()]
    found = {each for each in found if isinstance(each, reductions.Reduction)}
    found -= {reductions.RUNNING_MAX, reductions.RUNNING_MIN}  # the table has these scans
    found -= {reductions.XOR}  # and this reduction of integers
    for reduction in (*found, statistics.variance(1, True)):
        code = reduction.term.__code__
        count = 2 if reduction is statistics.COMPLEX_PRODUCT else max(code.co_argcount, 1)
        types = [rl.core.dtypes.BY_ELEMENT[type] for type, _ in reduction.start(rl.float32.element)]
        if reduction.finish is not reductions.state_itself:
            types = types[-1:]

        def program(x, reduction=reduction, count=count, types=types):
            specs = [x._spec] * count
            return plan_reduction("test", reduction, specs, (1,), False, x.dtype, types)(
                *[x] * count
            )

        # A CPU adds neighbours in float32 first, which is exact for these but not for their powers.
        slack = 100 if reduction is statistics.SUM_OF_POWERS else 1
        same(program, (data(2, 1100).tanh() * 4096).round() / 32768 + 1, slack=slack)


@pytest.mark.parametrize("dtype", [rl.float32, rl.bfloat16, rl.float64, rl.int8])
def test_wide_accesses_at_every_alignment(dtype, monkeypatch):
    monkeypatch.setattr(launch, "MOST_BLOCKS", 3)  # so that each thread takes several items
    x, y = data(17_003, dtype=dtype), data(17_003, dtype=dtype, seed=1)
    same(lambda x, y: (x * y, x[1:] * y[:-1], x > y, x.clone().mul_(y[5])), x, y)
    same(lambda x, y: x.view(-1, 136)[:, :128] + y[:128], x[:17_000], y[:128])
    same(lambda x, y: x.view(-1, 136) + y[:125, None], x[:17_000], y[:125])


@pytest.mark.parametrize("shape", [(40_001,), (3, 5000), (5000, 3), (70, 300), (33, 20, 65)])
def test_long_reductions_and_scans(shape):
    x = data(*shape).round()
    x.view(-1)[-7] = math.nan
    for dim in range(len(shape)):
        same(lambda x: (x.nansum(dim), x.max(dim), x.argmin(dim), x.nan_to_num().var(dim)), x)  # noqa: B023
        same(lambda x: (x.cumsum(dim), x.cummax(dim), (x > 9).any(dim)), x)  # noqa: B023
    same(lambda x: (x.transpose(0, -1).nan_to_num().argmax(), (x > 0).nonzero(), x[x > 0]), x)


@pytest.mark.parametrize("dtype", [rl.float32, rl.float16])
def test_row_kernels(dtype):
    x, weight = data(40, 70, dtype=dtype), data(70, dtype=dtype, seed=2) / 3
    for dim in (0, 1):
        same(with_gradients(lambda x: x.softmax(dim) + x.log_softmax(dim)), x, slack=4)  # noqa: B023
    same(with_gradients(lambda x, w: F.layer_norm(x, [70], w, w * 2)), x + 100, weight, slack=8)
    same(with_gradients(lambda x, w: F.rms_norm(x, [70], w)), x, weight, slack=8)


@pytest.mark.parametrize("reduction", ["none", "mean", "sum"])
def test_cross_entropy_over_many_classes(reduction):
    def program(x, target, weight):
        options = {"weight": weight, "ignore_index": 3, "reduction": reduction}
        losses = (
            lambda x: F.cross_entropy(x, target, label_smoothing=0.1, **options),
            lambda x: F.nll_loss(x, target, **options),
        )
        return [with_gradients(loss)(x) for loss in losses]

    same(program, data(3, 70, 2), rl.tensor([[0, 69], [3, 40], [33, 3]]), data(70).abs())
    with pytest.raises(IndexError, match="70"):
        F.cross_entropy(data(2, 70).cuda(), rl.tensor([0, 70]).cuda()).tolist()


def test_products_in_every_layout():
    layouts = [
        lambda x: x[0, 0, :5, :5],
        lambda x: x[0, :, :5, :5].mT,
        lambda x: x[:, :, :5, :5],
        lambda x: x[:, :1, ::2, ::2],
        lambda x: x[0, 0, :1, :5].expand(5, 5),
        lambda x: x[0, :, :5, :5].contiguous(),
        lambda x: x[0, 0, :5, 0],
    ]
    for dtype in (rl.float32, rl.bfloat16, rl.int32):
        x, y = data(2, 3, 10, 10, dtype=dtype), data(2, 3, 10, 10, dtype=dtype, seed=1)
        same(lambda x, y: [left(x) @ right(y) for left in layouts for right in layouts], x, y)
        same(lambda x, y: F.linear(x, y[0, 0], y[0, 1, 0]), x, y)


def test_repeated_indices_are_taken_in_order():
    index, values = rl.from_numpy(np.random.default_rng(0).integers(0, 7, 500)), data(500, 9)

    def program(index, values):
        table = values.new_zeros(7, 9)
        return table.index_add(0, index, values), table.index_copy(0, index, values)

    for ours, theirs in zip(
        program(index.cuda(), values.cuda()), program(index, values), strict=True
    ):
        assert ours.cpu().equal(theirs)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_what_stands_in_for_the_c_library(dtype):
    info, rng = np.finfo(dtype), np.random.default_rng(0)
    edges = [0, 0.5, 1, 2, 3, info.smallest_subnormal, info.tiny, info.max, math.inf, math.nan]
    edges = np.array([*edges, *(-each for each in edges)], dtype)
    sizes = np.ldexp(rng.uniform(-1, 1, 3000), rng.integers(info.minexp, info.maxexp, 3000))
    x = np.concatenate([edges.repeat(len(edges)), sizes]).astype(dtype)
    y = np.concatenate([np.tile(edges, len(edges)), sizes[::-1]]).astype(dtype)
    for name, count in {"sin": 1, "cos": 1, "tan": 1, "pow": 2, "hypot": 2, "fmod": 2}.items():
        found = getattr(rl, name)(*(rl.from_numpy(each).cuda() for each in (x, y)[:count]))
        with np.errstate(all="ignore"):
            wanted = getattr(np, name)(*(each.astype(float) for each in (x, y)[:count])).astype(
                dtype
            )
        exact = name == "fmod"
        np.testing.assert_allclose(
            found.cpu(), wanted, 4 * info.eps * (not exact), info.tiny * (not exact)
        )


def test_the_float_that_is_nearest_to_a_right_angle():
    x = rl.tensor(6381956970095103 * 2.0**797, dtype=rl.float64, device="cuda")
    assert x.cos().item() == pytest.approx(-4.6871659242546276e-19, rel=1e-15, abs=0)


def test_philox_gives_its_published_words():
    def kernel(thread):
        out, given = thread.pointer(U32), thread.pointer(U32)
        for _ in thread.items():
            for at, word in enumerate(philox([given[at] for at in range(4)], [given[4], given[5]])):
                out[at] = word

    digits = [0x243F6A88, 0x85A308D3, 0x13198A2E, 0x03707344, 0xA4093822, 0x299F31D0]
    given = rl.tensor(digits, device="cuda").to(rl.uint32)
    call = Call("test", [Spec(rl.uint32, [4], None, given.device)], [given._spec])
    words = launch.bind(call, (kernel,), items=1)(given)
    assert words.tolist() == [0xD16CFE09, 0x94FDCCEB, 0x5001E420, 0x24126EA1]


@pytest.mark.parametrize(
    ("draw", "mean", "variance"),
    [
        (lambda x: x.uniform_(1, 3), 2, 1 / 3),
        (lambda x: x[::2].normal_(1, 2), 1, 4),
        (lambda x: x.double().log_normal_(0, 0.5), 1.1331, 0.3647),
        (lambda x: x.exponential_(2), 0.5, 0.25),
        (lambda x: x.geometric_(0.5), 2, 2),
        (lambda x: x.cauchy_().atan(), 0, math.pi**2 / 12),
        (lambda x: x.half().bernoulli_(0.25), 0.25, 0.1875),
        (lambda x: rl.bernoulli(x / 4), 0.25, 0.1875),
        (lambda x: rl.randint_like(x, 10), 4.5, 8.25),
        (lambda x: rl.randint_like(x, 1 << 40, dtype=rl.int64) / 2**40, 0.5, 1 / 12),
        (lambda x: rl.view_as_real(rl.randn_like(x, dtype=rl.complex64)), 0, 0.5),
        (lambda x: rl.poisson(x * 3), 3, 3),
        (lambda x: rl.poisson(x * 30), 30, 30),
        (lambda x: rl.binomial(x * 8, x / 4), 2, 1.5),
        (lambda x: rl.binomial(x * 80, x * 0.75), 60, 15),
        (lambda x: rl._standard_gamma(x * 0.7), 0.7, 0.7),
        (lambda x: x.new_tensor([1, 0, 3]).multinomial(len(x), True), 1.5, 0.75),
        (lambda x: x.new_tensor([1, 0, 3]).expand(len(x), 3).multinomial(1), 1.5, 0.75),
        (lambda x: F.dropout(x, 0.5), 1, 1),
        (lambda x: rl.randperm(len(x), device="cuda")[: len(x) // 2] / len(x), 0.5, 1 / 12),
    ],
)
def test_samples_have_their_moments(draw, mean, variance):
    rl.manual_seed(0)
    sample = draw(rl.ones(20_000, device="cuda"))
    assert sample.is_cuda
    values = sample.cpu().double().flatten().numpy()
    assert abs(values.mean() - mean) < 4 * math.sqrt(variance / len(values))
    assert values.var() == pytest.approx(variance, rel=0.08)
    assert abs(np.corrcoef(values[1:], values[:-1])[0, 1]) < 0.04


def trained(model, optimizer, inputs):
    for _ in range(3):
        optimizer.zero_grad()
        result = model(inputs)
        (result[0] if isinstance(result, tuple) else result).sin().mean().backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
    return [*model.state_dict().values()]


def trains_alike(model, optimizer, inputs):
    twin = copy.deepcopy(model).cuda()
    found = trained(twin, optimizer(twin.parameters()), inputs.cuda())
    assert_alike(found, trained(model, optimizer(model.parameters()), inputs), 10)


@pytest.mark.parametrize(
    "name", "SGD Adam AdamW Adagrad Adadelta Adamax NAdam RAdam RMSprop".split()
)
def test_optimizers(name):
    rl.manual_seed(0)
    options = {"momentum": 0.9} if name in ("SGD", "RMSprop") else {}
    optimizer = getattr(rl.optim, name)
    trains_alike(
        nn.Linear(4, 3), lambda p: optimizer(p, 0.01, weight_decay=0.1, **options), data(5, 4)
    )


LAYERS = {
    "cnn": lambda: (
        nn.Sequential(
            nn.Conv2d(4, 6, 3, 2, 1, groups=2),
            nn.BatchNorm2d(6),
            nn.PReLU(),
            nn.ConvTranspose2d(6, 4, 3, 2, dilation=2),
            nn.GroupNorm(2, 4),
            nn.MaxPool2d(2),
            nn.Upsample(scale_factor=1.5, mode="bilinear"),
        ),
        data(2, 4, 7, 6).contiguous(memory_format=rl.channels_last),
    ),
    "lstm": lambda: (nn.LSTM(4, 5, 2, bidirectional=True), data(3, 2, 4)),
    "gru": lambda: (nn.GRU(4, 5), data(3, 2, 4)),
    "transformer": lambda: (
        nn.Sequential(nn.Embedding(9, 16), nn.TransformerEncoderLayer(16, 2, 8, 0.0)),
        rl.randint(9, (5, 2)),
    ),
    "bags": lambda: (nn.EmbeddingBag(9, 4), rl.randint(9, (5, 2))),
}


@pytest.mark.parametrize("name", LAYERS)
def test_layers_train_alike(name):
    rl.manual_seed(0)
    model, inputs = LAYERS[name]()
    trains_alike(model, lambda parameters: rl.optim.SGD(parameters, 0.1), inputs)
