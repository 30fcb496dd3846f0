"""The batching rules of layers, losses and linear algebra, beside the loop and PyTorch."""

from itertools import product

import numpy as np
import pytest
from support import agree

import rushlight
from rushlight.engine.transforms.batching import layer
from rushlight.func import grad, jacrev, vmap

NAMES = {"t": rushlight, "F": rushlight.nn.functional, "L": rushlight.linalg}

# A call, then the shapes of its operands a, b, c… One that ends in "i" holds 0, 1 or 2.
CASES = """
a @ b                                   4 4
a @ b                                   3,4 4
a @ b                                   4 4,3
a @ b                                   3,4 4,2
a @ b                                   2,3,4 4,2
a @ b                                   2,3,4 4
a @ b                                   4 2,4,3
a @ b                                   3,4 2,4,3
a @ b                                   2,1,3,4 3,4,2
t.mm(mat2=b, input=a)                   3,4 4,2
a.bmm(b)                                2,3,4 2,4,2
F.linear(a, b, c)                       4 3,4 3
F.linear(a, b, c)                       2,4 3,4 3
F.linear(a, b, bias=c)                  2,2,4 3,4 3
F.linear(a, b)                          2,4 4
F.linear(a * 1j, b * (1 + 2j)).imag     2,4 3,4
F.bilinear(a, b, c)                     2,3 2,4 2,3,4
t.addmm(a, b, c, beta=2, alpha=3)       2 3,4 4,2
t.addmv(a, b, c, beta=0)                3 3,4 4
t.addbmm(a, b, c)                       3,2 2,3,4 2,4,2
t.addr(a, b, c)                         3,2 3 2
t.einsum("...ij,jk,k", a, b, c)         2,3,4 4,2 2
t.einsum("ii,j->j", a, b)               3,3 2
t.tensordot(a, b, ([0], [1]))           3,2 4,3
t.inner(a, b)+t.kron(a, b).sum()        2,3 4,3
L.cross(a, b)                           2,3 1,3
L.multi_dot([a, b, c])                  3 3,4 4,2
F.conv1d(a, b, c, 2, 1)                 2,2,6 4,2,3 4
F.conv2d(a, b, c, groups=2)             2,4,4,4 2,2,2,2 2
F.conv2d(a, b, padding="same")          2,4,4 3,2,2,2
F.conv_transpose1d(a, b, c, 2, 1, 1)    2,2,4 2,3,3 3
F.layer_norm(a, (4,), b, c)             3,4 4 4
t.layer_norm(a, (3, 4), None, b)        3,4 3,4
F.rms_norm(a, [4], b)                   3,4 4
F.group_norm(a, 2, b, c)                2,4,3 4 4
F.instance_norm(a, weight=b, bias=c)    2,2,3 2 2
F.batch_norm(a, None, None, b, c, True) 3,2,2 2 2
F.batch_norm(a, b.detach(), b.detach().exp(), c) 3,2 2 2
F.normalize(a)                          2,3
F.max_pool2d(a, 2)                      2,2,4,4
F.avg_pool1d(a, 2)                      2,4
F.adaptive_avg_pool2d(a, (2, 1))        2,4,4
F.max_unpool1d(*F.max_pool1d(a, 2, return_indices=True), 2) 2,2,4
F.pad(a, (1, 2), value=1)               3
F.pad(a, (1, 2), "reflect")             2,4
F.interpolate(a, 5, mode="linear")      2,2,3
F.fold(F.unfold(a, 2), (3, 3), 2)       2,3,3
F.pixel_shuffle(a, 2)                   4,2,2
F.grid_sample(a, F.affine_grid(b, (2, 1, 2, 2), True), align_corners=True) 2,1,3,3 2,2,3
F.softmax(a, 0)+a.log_softmax(-1)       2,3
F.glu(a, 0)                             4,2
F.prelu(a, b)                           2,3,2 3
F.cosine_similarity(a, b, -1)           2,3 3
F.pairwise_distance(a, b)               2,3 3
F.pdist(a)                              4,3
F.embedding_bag(a, b)                   2,3i 3,4
F.embedding_bag(a, b, None, mode="sum", per_sample_weights=c, padding_idx=1) 2,3i 3,4 2,3
F.linear_cross_entropy(a, b, c)         4,2 3,2 4i
t.native_layer_norm(a, [3], b, None, 0.1)[0] 2,3 3
t.corrcoef(a)                           3,5
L.tensorsolve(a, b)                     2,2,4 2,2
F.fractional_max_pool2d(a, 2, 2, _random_samples=b.detach().sigmoid()) 2,5,5 1,2,2
t.cdist(a, b)                           2,3 4,3
F.embedding(a, b)                       2,2i 3,4
F.embedding(a, b, -2)                   4i 3,2
F.scaled_dot_product_attention(a, b, b, c) 2,3,4 2,5,4 3,5
F.scaled_dot_product_attention(a, b, b, is_causal=True, enable_gqa=True) 1,4,3,2 1,2,3,2
F.cross_entropy(a, b)                   3 i
F.cross_entropy(a, b)                   1,3 1i
F.cross_entropy(a, b, t.tensor([1.0, 2, 3]).double(), ignore_index=1, label_smoothing=0.1) 4,3,3 4,3i
F.cross_entropy(a, b.softmax(1))        2,3 2,3
F.nll_loss(a, b, reduction="sum")       4,3 4i
F.multi_margin_loss(a, b)               4,3 4i
F.mse_loss(a, b, weight=c.exp())        2,3 2,3 2,3
F.huber_loss(a, b, "none")              3 3
F.kl_div(a, b.exp(), reduction="batchmean") 2,3 2,3
t.kl_div(a, b.exp(), 2)                 2,3 2,3
F.binary_cross_entropy_with_logits(a, b, pos_weight=c.detach()) 2,3 2,3 3
F.gaussian_nll_loss(a, b, c.exp())      2,3 2,3 2
F.triplet_margin_loss(a, b, c)          2,3 2,3 2,3
F.triplet_margin_with_distance_loss(a, b, c, swap=True) 2,3 2,3 2,3
t.gru_cell(a, b, c, c)                  3,2 3,2 6,2
t.lstm(a, (b, b), [c, c], False, 1, 0.0, False, False, False)[0] 3,2,2 1,2,2 8,2
L.solve(a, b)                           3,3 3
L.solve(a, b)                           3,3 3,2
L.solve(a, b)                           2,3,3 2,3
L.solve_triangular(a, b, upper=True)    3,3 2,3,2
L.lstsq(a, b).solution                  4,2 4
L.lu_solve(*L.lu_factor(a), b)          3,3 3,2
L.inv(a)+L.det(a)+L.qr(a).R             3,3
L.eigh(a+a.T)[0]+L.svdvals(a)           3,3
L.matrix_norm(a, "nuc", (0, 2))         2,3,2
t.fft.rfft(a, dim=0).abs()              4,3
t.fft.ifftn(a).real+t.fft.fft2(a).imag  2,3,2
"""


def case(line):
    source, *shapes = line.split()
    while (not shapes[0][0].isdigit() and shapes[0] != "i") or source.count("(") > source.count(
        ")"
    ):
        source += " " + shapes.pop(0)
    function = eval(f"lambda {','.join('abc'[: len(shapes)])}: {source}", NAMES)
    return pytest.param(function, shapes, id=" ".join(line.split()))


each_case = pytest.mark.parametrize(("function", "shapes"), [*map(case, CASES.strip().split("\n"))])


def operands(shapes, batches):
    rng, found = np.random.default_rng(0), []
    for text, batch in zip(shapes, batches, strict=True):
        shape = (*batch, *(int(size) for size in text.rstrip("i").split(",") if size))
        values = rng.integers(0, 3, shape) if text.endswith("i") else rng.standard_normal(shape)
        found.append(rushlight.tensor(values))
    return found


def looped(function, dims):
    def run(*args):
        size = next(len(each) for each, dim in zip(args, dims, strict=True) if dim == 0)
        rows = [
            [x[at] if dim == 0 else x for x, dim in zip(args, dims, strict=True)]
            for at in range(size)
        ]
        return rushlight.stack([function(*row) for row in rows])

    return run


def choices(count):
    return [dims for dims in product((0, None), repeat=count) if 0 in dims]


def assert_close(ours, wanted):
    rushlight.testing.assert_close(ours, wanted, equal_nan=True)


@pytest.fixture(autouse=True)
def no_loop(monkeypatch):
    def refuse(entry, *rest):
        raise AssertionError(f"{entry.path} looped")

    monkeypatch.setattr(layer, "loop", refuse)


@each_case
def test_two_levels_equal_the_loop_with_their_gradients(function, shapes):
    for outer in choices(len(shapes)):
        for inner in {outer, outer[::-1], outer[1:] + outer[:1]}:
            batches = [[2] * (a == 0) + [3] * (b == 0) for a, b in zip(outer, inner, strict=True)]
            args = operands(shapes, batches)
            leaves = [each.requires_grad_() for each in args if each.is_floating_point()]
            results = [way(way(function, inner), outer)(*args) for way in (vmap, looped)]
            assert_close(*results)
            losses = [each.sin().sum() for each in results]
            assert_close(
                *(rushlight.autograd.grad(x, leaves, materialize_grads=True) for x in losses)
            )


@each_case
def test_each_sample_gets_its_own_gradient(function, shapes):
    for at in [at for at, text in enumerate(shapes) if not text.endswith("i")]:
        slope = grad(lambda *args: function(*args).sin().sum(), at)
        for dims in choices(len(shapes)):
            args = operands(shapes, [[3] * (dim == 0) for dim in dims])
            assert_close(vmap(slope, dims)(*args), looped(slope, dims)(*args))


@pytest.mark.parametrize(
    ("function", "shapes"),
    [
        case("F.linear(a, b) 2,4 3,4"),
        case("F.conv1d(a, b, groups=2) 2,4,4 2,2,2"),
        case("F.conv_transpose1d(a, b, None, 2) 1,2,3 2,3,2"),
    ],
)
def test_higher_derivatives_of_a_shared_weight(function, shapes):
    def loss(x, weight):
        return function(x, weight).sin().sum()

    def penalty(x, weight):
        return sum(each.square().sum() for each in grad(loss, (0, 1))(x, weight))

    args = operands(shapes, [[3], []])
    for derivative in (jacrev(function, 1), grad(penalty, 1), jacrev(grad(loss), 1)):
        assert_close(vmap(derivative, (0, None))(*args), looped(derivative, (0, None))(*args))


@each_case
def test_an_empty_batch(function, shapes, monkeypatch):
    monkeypatch.undo()
    wanted = function(*operands(shapes, [[]] * len(shapes))).shape
    assert vmap(function)(*operands(shapes, [[0]] * len(shapes))).shape == (0, *wanted)


MODULES = {
    "cnn": lambda nn: nn.Sequential(nn.Conv1d(3, 4, 2), nn.GroupNorm(2, 4), nn.MaxPool1d(2)),
    "lstm": lambda nn: nn.LSTM(4, 3, 2, bidirectional=True, proj_size=2),
    "gru": lambda nn: nn.GRU(4, 3, batch_first=True),
    "encoder": lambda nn: nn.TransformerEncoderLayer(4, 2, 8, 0.0, batch_first=True),
}


@pytest.mark.parametrize("build", MODULES.values(), ids=MODULES)
def test_modules_give_per_sample_gradients_and_ensembles(build):
    func, models = rushlight.func, [build(rushlight.nn).double() for _ in range(3)]
    (x,) = operands(["2,3,4"], [[3]])

    def loss(params, x):
        output = func.functional_call(models[0], params, (x,))
        return (output[0] if isinstance(output, tuple) else output).sin().sum()

    own = [dict(model.named_parameters()) for model in models]
    stacked = func.stack_module_state(models)[0]
    for params, dim, chosen in ((own[0], None, own[:1] * 3), (stacked, 0, own)):
        found = vmap(grad(loss), (dim, 0))(params, x)
        for at in range(3):
            assert_close(
                {key: each[at] for key, each in found.items()}, grad(loss)(chosen[at], x[at])
            )
    with rushlight.no_grad():
        models[0].eval()
        assert_close(vmap(loss, (None, 0))(own[0], x), looped(loss, (None, 0))(own[0], x))


def test_batch_norm_moves_each_samples_statistics():
    def program(library):
        library.manual_seed(0)
        x, running = library.randn(3, 4, 2, 5), library.rand(2, 2, 3)
        norm = library.nn.functional.batch_norm
        mean, variance = running[0].t().contiguous(), running[1].t().contiguous()
        return library.vmap(norm)(x, mean, variance, training=True), mean, variance

    assert agree(program, strides=False, slack=4)
    x, running = rushlight.randn(3, 4, 2), rushlight.ones(2, 2, 3)
    apart = running.mT.contiguous()
    for each in (running.mT, apart):
        vmap(NAMES["F"].batch_norm)(x, *each, training=True)
    assert_close(running.mT, apart)
    with pytest.raises(RuntimeError, match="running statistics"):
        vmap(rushlight.nn.BatchNorm1d(2))(x)


@pytest.mark.parametrize("randomness", ["different", "same"])
@pytest.mark.parametrize("name", ["dropout", "dropout1d", "alpha_dropout"])
def test_dropout_draws_as_pytorch_does(name, randomness):
    def program(library):
        library.manual_seed(0)

        def dropped(x):
            drop = getattr(library.nn.functional, name)
            return drop(x, 0.4, True), drop(library.ones(2, 3, 4), 0.4, True)

        return library.vmap(dropped, randomness=randomness)(library.randn(3, 2, 3, 4))

    assert agree(program, strides=False)


def test_attention_drops_as_the_randomness_says():
    def attend(x):
        return NAMES["F"].scaled_dot_product_attention(x, x, x, dropout_p=0.5)

    x = rushlight.randn(8, 4).expand(2, 8, 4)
    assert rushlight.equal(*vmap(attend, randomness="same")(x))
    assert not rushlight.equal(*vmap(attend, randomness="different")(x))
    for function in (attend, NAMES["F"].dropout):
        with pytest.raises(RuntimeError, match="randomness"):
            vmap(function)(x)


def test_an_index_cannot_reach_the_next_samples_table():
    with pytest.raises(IndexError):
        vmap(NAMES["F"].embedding)(rushlight.tensor([3, 0]), rushlight.randn(2, 3, 4))


@pytest.mark.parametrize("name", ["cnn", "encoder"])
def test_per_sample_gradients_are_pytorchs(name):
    def program(library):
        library.manual_seed(0)
        func, model = library.func, MODULES[name](library.nn).double()

        def loss(params, x, labels):
            scores = func.functional_call(model, params, (x,)).flatten(1)
            return library.nn.functional.cross_entropy(scores, labels, ignore_index=0)

        x, labels = library.randn(3, 2, 3, 4).double(), library.tensor([[1, 2], [0, 3], [2, 2]])
        found = func.vmap(func.grad(loss), (None, 0, 0))(dict(model.named_parameters()), x, labels)
        return [each.detach() for each in found.values()]

    assert agree(program, strides=False, slack=16)


def test_a_sample_whose_targets_are_all_ignored_has_no_gradient():
    slope = rushlight.func.grad_and_value(NAMES["F"].cross_entropy)
    scores, labels = rushlight.randn(2, 1, 3), rushlight.tensor([[-100], [1]])
    gradients, losses = vmap(slope)(scores, labels)
    assert losses.isnan().tolist() == [True, False]
    assert_close(
        gradients, rushlight.stack([slope(*row)[0] for row in zip(scores, labels, strict=True)])
    )


def test_autocast_reaches_mapped_weights():
    def layers(x, filters, weight):
        return NAMES["F"].linear(NAMES["F"].conv1d(x, filters), weight)

    args = [each.float() for each in operands(["2,2,4", "3,2,2", "2,3"], [[3]] * 3)]
    with rushlight.autocast("cpu"):
        found = vmap(layers)(*args)
        assert_close(found, looped(layers, (0, 0, 0))(*args))
    assert found.dtype is rushlight.bfloat16
