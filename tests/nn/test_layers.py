"""Normalisation, activations, dropout, embeddings and losses: their modules and their kernels."""

import io
import math

import numpy as np
import pytest
import torch
from support import agree, assert_same

import rushlight
from rushlight import nn
from rushlight.nn import functional as F

pytestmark = pytest.mark.filterwarnings("ignore:reduction")


def noise(library, *shape, seed=0, dtype="float32"):
    values = np.random.default_rng(seed).standard_normal(shape)
    return library.from_numpy(values).to(getattr(library, dtype))


def labels(library, count, *shape):
    return library.from_numpy(np.random.default_rng(1).integers(0, count, shape))


def with_gradients(library, out, *inputs, **options):
    seed = noise(library, *out.shape, seed=9).to(out.dtype)
    return out, [each.contiguous() for each in library.autograd.grad(out, inputs, seed, **options)]


def shuffled(library, module):
    for at, parameter in enumerate(module.parameters()):
        parameter.data.copy_(noise(library, *parameter.shape, seed=at + 20))
    return module


def modules(arguments, text):
    return [(line if "(" in line else f"{line}()", arguments) for line in text.split("; ")]


MODULES = [
    *modules(
        "x", "Threshold(0.1, 2); RReLU; Hardtanh(-2, 1); ReLU6(True); Hardsigmoid; SiLU(True)"
    ),
    *modules("x", "Mish; Hardswish(True); ELU(2.0, True); CELU(0.5, True); SELU"),
    *modules("x", "GLU(1); GELU('tanh'); Hardshrink; Softshrink; LeakyReLU(0.2, True); LogSigmoid"),
    *modules("x", "LeakyReLU; Softplus(2); PReLU(4); Softsign; Tanhshrink; Softmin(1); Softmax(0)"),
    *modules("x", "Softmax2d; LogSoftmax(-1); Dropout(0.3); Dropout1d(0.4, True); AlphaDropout"),
    *modules("x[None]", "Dropout2d; Dropout3d; FeatureAlphaDropout; InstanceNorm2d(3)"),
    *modules("x", "BatchNorm1d(4, momentum=None); BatchNorm1d(4, bias=False); SyncBatchNorm(4)"),
    *modules("x", "BatchNorm1d(4, affine=False, track_running_stats=False); InstanceNorm2d(3)"),
    *modules("x", "InstanceNorm1d(4, affine=True, track_running_stats=True); GroupNorm(2, 4)"),
    *modules("x", "LayerNorm(5, bias=False); LayerNorm([4, 5]); RMSNorm(5); LocalResponseNorm(2)"),
    *modules("x[None, None]", "BatchNorm3d(1); InstanceNorm3d(1)"),
    *modules("y", "Embedding(4, 2, -1, 0.5); EmbeddingBag(4, 2, mode='max', padding_idx=1)"),
    *modules("x, p", "Bilinear(5, 5, 2); CosineSimilarity; PairwiseDistance(3); KLDivLoss"),
    *modules("x, y", "NLLLoss(w, ignore_index=1); CrossEntropyLoss(w, label_smoothing=0.1)"),
    *modules("x, p", "BCEWithLogitsLoss(pos_weight=w[0]); PoissonNLLLoss; SoftMarginLoss"),
    *modules("x, p", "MultiLabelSoftMarginLoss(reduction='sum'); HingeEmbeddingLoss"),
    *modules("x.sigmoid(), p", "BCELoss(w[:, None])"),
    *modules("x, p, p * p", "GaussianNLLLoss(full=True); MarginRankingLoss(0.5)"),
    *modules("x, p, -p", "TripletMarginLoss(swap=True); TripletMarginWithDistanceLoss"),
    *modules("x[:, :, 0], y[:, 0]", "MultiMarginLoss(2, weight=w)"),
    *modules("x[:, 0], y", "MultiLabelMarginLoss"),
    *modules("x[0], p[0], w.sign()", "CosineEmbeddingLoss"),
]


@pytest.mark.parametrize(("source", "arguments"), MODULES)
def test_module(source, arguments):
    def program(library):
        library.manual_seed(0)
        leaf = noise(library, 3, 4, 5).requires_grad_()
        names = {"nn": library.nn, "x": leaf.clone(), "w": noise(library, 4).abs()}
        names |= {"p": noise(library, 3, 4, 5, seed=1).sigmoid(), "y": labels(library, 4, 3, 5)}
        module = eval(f"nn.{source}", names)
        out = module(*eval(f"[{arguments}]", names))
        name = out.grad_fn.name()
        out.backward(noise(library, *out.shape, seed=2))
        grads = [each.grad for each in (leaf, *module.parameters())]
        later = module.eval()(*eval(f"[{arguments}]", names | {"x": leaf.detach().clone()}))
        heads = repr(module), sorted(vars(module)), type(module).__module__.split(".", 1)[1], name
        return heads, out, grads, later, dict(module.state_dict())

    assert agree(program, strides=False)


NORMS = [
    ("LayerNorm(150)", (3, 101, 150)),
    ("LayerNorm([9, 500])", (9, 9, 500)),
    ("RMSNorm(150)", (40, 150)),
    ("BatchNorm1d(37)", (300, 37)),
    ("BatchNorm2d(38)", (3, 38, 13, 11)),
    ("BatchNorm2d(38).eval()", (3, 38, 5, 3)),
    ("GroupNorm(2, 38)", (3, 38, 13, 11)),
    ("BatchNorm2d(5)", (140, 5, 2, 3)),
    ("GroupNorm(2, 6)", (3, 6, 4, 5)),
    ("GroupNorm(4, 40)", (70, 40)),
    ("RMSNorm(5)", (2, 3, 4, 5)),
    ("InstanceNorm2d(38, affine=True, track_running_stats=True)", (3, 38, 5, 3)),
]


def normalised(library, source, shape, last=False, dtype="float32", offset=0.0, **options):
    module = shuffled(library, eval(f"nn.{source}", {"nn": library.nn}))
    x = noise(library, *shape, dtype="float32") + offset
    x = x.to(getattr(library, dtype))
    module = module.double() if dtype == "float64" else module
    if last and len(shape) == 4:
        x = x.contiguous(memory_format=library.channels_last)
    x.requires_grad_()
    return with_gradients(library, module(x), x, *module.parameters(), **options), [
        *module.buffers()
    ]


def as_floats(nested):
    return (
        [as_floats(each) for each in nested]
        if isinstance(nested, (list, tuple))
        else nested.float()
        if nested.is_floating_point()
        else nested
    )


@pytest.mark.parametrize("last", [False, True])
@pytest.mark.parametrize(("source", "shape"), NORMS)
def test_norms_keep_their_digits_beside_a_large_mean(source, shape, last):
    offset = 0.0 if "eval" in source else 3e4
    exact = normalised(torch, source, shape, last, "float64", offset)
    assert_same(
        normalised(rushlight, source, shape, last, offset=offset), as_floats(exact), slack=4
    )


@pytest.mark.parametrize(("source", "shape"), [NORMS[at] for at in (0, 4, 6)])
def test_norms_take_16_bit_inputs_with_float32_parameters(source, shape):
    (out, grads), _ = normalised(rushlight, source, shape, True, "bfloat16")
    (exact, wanted), _ = normalised(torch, source, shape, True)
    assert [each.dtype for each in grads] == [rushlight.bfloat16, *[rushlight.float32] * 2]
    assert_same((out, grads[0]), (exact.bfloat16(), wanted[0].bfloat16()), strides=False, slack=2)


@pytest.mark.parametrize(("source", "shape"), NORMS)
def test_norms_match_their_composed_twins(source, shape, drop_kernels):
    wanted = normalised(torch, source, shape, True, create_graph=True)
    fused = normalised(rushlight, source, shape, True, create_graph=True)
    drop_kernels()
    for found in (fused, normalised(rushlight, source, shape, True, create_graph=True)):
        assert_same(found[0][0], wanted[0][0], slack=4)
        assert_same(found[1], wanted[1])
        for ours, theirs in zip(found[0][1], wanted[0][1], strict=True):
            assert_same(ours.detach(), theirs.detach(), slack=20)


@pytest.mark.parametrize("reduction", ["mean", "none"])
@pytest.mark.parametrize("shape", [(70, 7), (5, 3001), (2, 70, 3, 47), (2, 9, 5)])
def test_cross_entropy_and_its_composed_twin(shape, reduction, drop_kernels):
    def program(library):
        x = noise(library, *shape) * 5 + 100
        x = (x.mT.contiguous().mT if len(shape) == 3 else x).requires_grad_()
        y, weight = labels(library, shape[1], shape[0], *shape[2:]), noise(library, shape[1]).abs()
        options = {"ignore_index": 2, "reduction": reduction, "label_smoothing": 0.2}
        return with_gradients(
            library, library.nn.functional.cross_entropy(x, y, weight, **options), x
        )

    assert agree(program)
    drop_kernels()
    assert agree(program, strides=False)


def test_cross_entropy_at_the_edges():
    def program(library, ignored):
        x = library.tensor([[1.0, -math.inf, 0.0], [9e3, 9001.0, -9e3]], requires_grad=True)
        y = library.tensor([0, 0])
        return with_gradients(
            library, library.nn.functional.cross_entropy(x, y, ignore_index=ignored), x
        )

    assert agree(lambda library: [program(library, ignored) for ignored in (-100, 0)])
    with pytest.raises(IndexError, match="target 77 is out of bounds for 3 classes"):
        F.cross_entropy(rushlight.zeros(9000, 3), rushlight.tensor([0] * 8999 + [77]))


def test_results_do_not_depend_on_the_threads():
    def run(threads):
        rushlight.set_num_threads(threads)
        found = [normalised(rushlight, *case, last)[0] for case in NORMS for last in (False, True)]
        loss = F.cross_entropy(noise(rushlight, 5000, 70), labels(rushlight, 70, 5000))
        return [each.tolist() for _, grads in found for each in grads[1:]], loss.item()

    usual = rushlight.get_num_threads()
    try:
        assert run(1) == run(3)
    finally:
        rushlight.set_num_threads(usual)


@pytest.mark.parametrize("name", "gelu silu mish elu softplus logsigmoid hardswish".split())
@pytest.mark.parametrize(("dtype", "error"), [("float32", 4e-7), ("float64", 2e-15)])
def test_activations_are_accurate(name, dtype, error):
    points = np.concatenate([np.linspace(-30, 30, 6001), [1e-20, -1e30, 1e30, np.nan]]).astype(
        dtype
    )
    found = []
    for library, values in ((rushlight, points), (torch, points.astype(float))):
        x = library.from_numpy(values).requires_grad_()
        out = getattr(library.nn.functional, name)(x)
        found.append((out.detach().numpy(), library.autograd.grad(out.sum(), x)[0].numpy()))
    np.testing.assert_allclose(found[0][0], found[1][0], error, error)
    np.testing.assert_allclose(found[0][1][:-1], found[1][1][:-1], 4 * error, 4 * error)


def test_a_flipping_activation_has_a_gradient_in_place():
    x = rushlight.tensor([-1.0, 2.0], requires_grad=True)
    F.leaky_relu(x.clone(), -3.0, inplace=True).sum().backward()
    assert x.grad.tolist() == [-3.0, 1.0]


@pytest.mark.parametrize("hard", [False, True])
def test_gumbel_softmax_draws_what_pytorch_draws(hard):
    def program(library):
        library.manual_seed(1)
        x = noise(library, 4, 5).requires_grad_()
        return with_gradients(library, library.nn.functional.gumbel_softmax(x, 0.7, hard), x)

    assert agree(program)


@pytest.mark.parametrize(
    "options",
    [
        {"mode": "mean"},
        {"mode": "max"},
        {"mode": "mean", "padding_idx": -1, "max_norm": 1.0},
        {"mode": "sum", "include_last_offset": True, "per_sample_weights": True},
        {"mode": "sum", "sparse": True, "per_sample_weights": True, "padding_idx": 1},
        {"mode": "sum", "offsets": [1, 2]},
        {"mode": "sum", "offsets": [0, 9]},
        {"mode": "mean", "per_sample_weights": True},
    ],
)
@pytest.mark.parametrize("width", [3, 12000])
def test_embedding_bag(options, width):
    def program(library):
        given = options | {"offsets": library.tensor(options.get("offsets", [0, 2, 2, 7]))}
        leaves = [noise(library, 5, width, dtype="float64").requires_grad_()]
        if "per_sample_weights" in given:
            given["per_sample_weights"] = noise(library, 7, dtype="float64").requires_grad_()
            leaves.append(given["per_sample_weights"])
        indices = library.tensor([4, 1, 0, 0, 3, 4, 1])
        out = library.nn.functional.embedding_bag(indices, leaves[0], **given)
        out.backward(noise(library, *out.shape, dtype="float64"))
        return out, [each.grad for each in leaves]

    agree(program)


def test_from_pretrained_shares_and_freezes():
    table = noise(rushlight, 3, 2)
    for cls in (nn.Embedding, nn.EmbeddingBag):
        weight = cls.from_pretrained(table, padding_idx=0).weight
        assert weight.data_ptr() == table.data_ptr() and not weight.requires_grad
        assert cls.from_pretrained(table, freeze=False).weight.requires_grad


def test_batch_norm_loads_a_checkpoint_without_a_count():
    old = {
        key: value + 1 for key, value in nn.BatchNorm1d(2).state_dict().items() if "num" not in key
    }
    module = nn.BatchNorm1d(2)
    module.load_state_dict(old)
    assert module.running_var.tolist() == [2, 2] and module.num_batches_tracked.item() == 0


def test_whole_models_pickle_both_ways():
    def model(nn):
        return nn.Sequential(
            nn.BatchNorm1d(4), nn.PReLU(), nn.LayerNorm(4), nn.Softmax(1), nn.Dropout()
        )

    for writer, reader in ((torch, rushlight), (rushlight, torch)):
        file, module = io.BytesIO(), shuffled(writer, model(writer.nn)).eval()
        writer.save(module, file)
        file.seek(0)
        loaded = reader.load(file, weights_only=False)
        outs = {writer: module(noise(writer, 3, 4)), reader: loaded(noise(reader, 3, 4))}
        assert_same(outs[rushlight], outs[torch])


def test_layers_run_on_the_meta_device():
    x = rushlight.empty(2, 4, 3, device="meta", requires_grad=True)
    hidden = nn.LayerNorm(3, device="meta")(nn.BatchNorm1d(4, device="meta")(F.gelu(x)))
    F.cross_entropy(hidden, rushlight.empty(2, 3, dtype=rushlight.int64, device="meta")).backward()
    assert x.grad.is_meta and x.grad.shape == x.shape


@pytest.mark.parametrize(
    "call",
    [
        "batch_norm(x, v, v, v * 0, v * v, False, 0.1, 1e-3, False)",
        "instance_norm(x[None], v[:3], None, None, None, True, 0.1, 1e-3, False)",
        "layer_norm(x, [4], v), T.group_norm(x, 2, v), T.rms_norm(x, [4])",
        "selu_(x), T.celu(x, 2.0), T.threshold(x, 0, 3), x.hardshrink(), T.rrelu(x)",
        "kl_div(x, v * v, 0), T.binary_cross_entropy_with_logits(x, x * 0, v, v, 2)",
        "poisson_nll_loss(x, v, True, False, 0.0, 1), T.hinge_embedding_loss(x, v.sign(), 2.0, 0)",
        "margin_ranking_loss(x, -x, x), T.triplet_margin_loss(x, -x, x * x, reduction=0)",
        "cosine_similarity(x * 1e-9, x), T.pairwise_distance(x, v), T.pdist(x)",
    ],
)
def test_top_level_spellings(call):
    assert agree(lambda T: eval(f"T.{call}", {"T": T, "x": noise(T, 3, 4), "v": noise(T, 4)}))
