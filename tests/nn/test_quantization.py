"""`quantize_dynamic`, beside PyTorch's."""

import copy
import io
import pickle
from pathlib import Path

import pytest
import torch
from support import assert_same

import rushlight
from rushlight import nn
from rushlight.ao import quantization
from rushlight.ao.nn.quantized import dynamic
from rushlight.ao.quantization import default_dynamic_qconfig, quantize_dynamic
from rushlight.engine.runtime import buffers

FIXTURES = Path(__file__).parents[1] / "fixtures"
pytestmark = [
    pytest.mark.filterwarnings(f"ignore::{kind}") for kind in ("DeprecationWarning", "UserWarning")
]
each_qconfig = pytest.mark.parametrize("qconfig", ["default", "per_channel"])


def floats(library, seed=0):
    layers = library.nn
    inner = layers.Sequential(layers.Linear(20, 20), layers.Linear(20, 3, bias=False))
    model = layers.Sequential(layers.Linear(37, 20), layers.ReLU(), inner)
    generator = torch.Generator().manual_seed(seed)
    for each in model.parameters():
        values = torch.randn(*each.shape, generator=generator) * 0.2
        each.data = library.from_numpy(values.numpy())
    return model


def quantized(library, qconfig="default", seed=0):
    tools = library.ao.quantization
    spec = {library.nn.Linear: getattr(tools, f"{qconfig}_dynamic_qconfig")}
    return tools.quantize_dynamic(floats(library, seed), spec)


def inputs(library, rows=6):
    return library.arange(rows * 37.0).sin().view(rows, 37)


def through_a_file(obj, writer=rushlight, reader=rushlight, **options):
    file = io.BytesIO()
    writer.save(obj, file)
    return reader.load(io.BytesIO(file.getvalue()), **options)


@each_qconfig
def test_weights_keys_and_printing_are_pytorchs(qconfig):
    ours, theirs = quantized(rushlight, qconfig), quantized(torch, qconfig)
    assert repr(ours) == repr(theirs)
    assert list(ours.state_dict()) == list(theirs.state_dict())
    assert ours.state_dict()._metadata == theirs.state_dict()._metadata
    assert_same(ours[0].weight().int_repr(), theirs[0].weight().int_repr())
    assert_same(ours[0].weight().dequantize(), theirs[0].weight().dequantize())
    assert repr(ours[2][1].weight()) == repr(theirs[2][1].weight())
    assert_same(ours[0].bias(), theirs[0].bias().detach())
    assert ours[2][1].bias() is None and not ours.training and not list(ours.parameters())


@each_qconfig
def test_a_small_row_beside_large_ones_is_more_accurate_than_in_pytorch(qconfig):
    def error(library):
        x = inputs(library) * library.tensor([[1], [30], [1], [1], [1], [1]])
        return (quantized(library, qconfig)(x) - floats(library)(x))[0].abs().max().item()

    assert error(rushlight) < min(0.03, error(torch))


@pytest.mark.parametrize(
    "spec",
    [
        lambda nn, q: None,
        lambda nn, q: {"2"},
        lambda nn, q: {"2.1", nn.Conv2d, nn.LSTM},
        lambda nn, q: {nn.Sequential},
        lambda nn, q: {"": q.default_dynamic_qconfig, "2": None},
        lambda nn, q: {nn.Linear: q.per_channel_dynamic_qconfig, "2": None, "0": None},
    ],
)
def test_the_same_layers_are_chosen(spec):
    ours, theirs = (
        each.quantization.quantize_dynamic(floats(each), spec(each.nn, each.quantization))
        for each in (rushlight, torch)
    )
    assert repr(ours) == repr(theirs)


def test_inplace_mapping_hooks_and_shared_layers():
    class Own(dynamic.Linear):
        pass

    layer, seen = nn.Linear(3, 3), []
    model = nn.Sequential(layer, layer, nn.utils.parametrizations.weight_norm(nn.Linear(3, 2)))
    layer.register_forward_hook(lambda module, args, out: seen.append(type(module)))
    assert quantize_dynamic(model) is not model and model[0] is layer and model.training
    assert quantize_dynamic(model, mapping={nn.Linear: Own}, inplace=True) is model
    model(rushlight.ones(1, 3))
    assert seen == [Own, Own] and model[0] is model[1] and type(model[2]) is Own
    assert rushlight.nn.quantized.dynamic.Linear is dynamic.Linear


def test_a_transformer_layer_keeps_its_attention():
    layer, x = nn.TransformerEncoderLayer(16, 2, 32).eval(), rushlight.randn(5, 2, 16)
    made = quantize_dynamic(layer)
    assert type(made.linear1) is dynamic.Linear and isinstance(made.self_attn.out_proj, nn.Linear)
    assert (made(x) - layer(x)).abs().max() < 0.05


def test_rows_are_independent_in_any_shape_and_layout():
    model, x = quantized(rushlight), inputs(rushlight)
    whole = model(x)
    assert model(x[4]).equal(whole[4]) and model(x[::2]).equal(whole[::2])
    assert model(x.view(2, 3, 37).transpose(0, 1)).equal(whole.view(2, 3, 3).transpose(0, 1))
    assert rushlight.vmap(model)(x).equal(whole) and model(x[:0]).shape == (0, 3)
    x[0, 36], x[1, 0], x[2], x[3] = rushlight.nan, -rushlight.inf, 0, 1e-44
    first = model[0](x)
    assert first[:2].isnan().all() and first[2:4].eq(model[0].bias()).all()
    assert model(x)[4:].equal(whole[4:])


def test_weights_take_a_quarter_of_the_memory():
    (layer,) = quantize_dynamic(nn.Sequential(nn.Linear(512, 256, bias=False)))
    held = sum(each.untyped_storage().nbytes() for each in layer._packed_params._packed[:4])
    assert held < 1.02 * 512 * 256


def test_the_floats_memory_is_not_kept_for_reuse():
    model = nn.Sequential(nn.Linear(1024, 1024))
    quantize_dynamic(model, inplace=True)
    assert buffers.idle.nbytes == 0


def test_the_usual_ways_to_find_and_read_weights():
    def weights(torch):
        kind = torch.nn.quantized.dynamic.modules.linear.Linear
        found = [x.weight() for x in quantized(torch).modules() if isinstance(x, kind)]
        assert [(len(x), x.nelement(), x.is_cuda) for x in found[1:]] == [
            (20, 400, False),
            (3, 60, False),
        ]
        return [torch.dequantize(x.data.detach().cpu().clone()) for x in found]

    assert_same(weights(rushlight), weights(torch))
    assert quantization.qconfig.default_dynamic_qconfig is default_dynamic_qconfig


def test_backward_warns_that_no_gradient_passes():
    x = inputs(rushlight).requires_grad_()
    with pytest.warns(UserWarning, match="no gradient"):
        quantized(rushlight)(x).sum().backward()
    assert x.grad is None


@each_qconfig
def test_models_are_copied_pickled_and_saved(qconfig):
    model, x = quantized(rushlight, qconfig), inputs(rushlight)
    others = [copy.deepcopy(model), pickle.loads(pickle.dumps(model))]
    others.append(through_a_file(model, weights_only=False))
    for carry in (through_a_file, copy.deepcopy, lambda state: pickle.loads(pickle.dumps(state))):
        others.append(quantized(rushlight, seed=1))
        others[-1].load_state_dict(carry(model.state_dict()))
    for other in others:
        assert other(x).equal(model(x)) and repr(other) == repr(model)
    assert "qint8" in rushlight.describe(model.state_dict())


@each_qconfig
@pytest.mark.parametrize("writer, reader", [(torch, rushlight), (rushlight, torch)])
def test_state_dicts_pass_to_and_from_pytorch(qconfig, writer, reader):
    model, x = quantized(reader, seed=1), inputs(reader)
    model.load_state_dict(through_a_file(quantized(writer, qconfig).state_dict(), writer, reader))
    assert model(x).equal(quantized(reader, qconfig)(x))


def test_a_saved_model_and_its_plain_pickle_still_open():
    saved = rushlight.load(FIXTURES / "quantized.pt", weights_only=False)
    fresh = nn.Sequential(dynamic.Linear(3, 2), dynamic.Linear(2, 1))
    fresh.load_state_dict(saved["state_dict"])
    for model in (saved["model"], pickle.loads(saved["pickle"]), fresh):
        assert model[0].weight().int_repr().tolist() == [[32, -64, 96], [-127, 0, 16]]
        assert model[1].weight().qscheme() is rushlight.per_channel_affine
        assert model(rushlight.tensor([[1.0, 0, 1]])).item() == pytest.approx(3.5, abs=0.05)


@pytest.mark.parametrize(
    "call, error, words",
    [
        (lambda m: quantize_dynamic(m, dtype=rushlight.float16), NotImplementedError, "float16"),
        (lambda m: quantize_dynamic(m, dtype=rushlight.quint8), NotImplementedError, "quint8"),
        (
            lambda m: quantize_dynamic(m, {"0": quantization.float16_dynamic_qconfig}),
            NotImplementedError,
            "float16",
        ),
        (lambda m: quantize_dynamic(m, {"0": "mine"}), NotImplementedError, "qconfig"),
        (lambda m: quantize_dynamic(m, [nn.Linear]), TypeError, "qconfig_spec"),
        (lambda m: quantize_dynamic(m, inplace=True), NotImplementedError, "LSTM '1'"),
        (lambda m: quantize_dynamic(m.to("meta"), {"0"}), NotImplementedError, "meta"),
        (lambda m: dynamic.Linear.from_float(nn.Linear(0, 2)), NotImplementedError, "in_features"),
        (lambda m: dynamic.Linear(3, 2)(rushlight.ones(1, 4)), RuntimeError, "3 features"),
        (lambda m: dynamic.Linear(3, 2)(rushlight.ones(1, 3).double()), RuntimeError, "float32"),
        (lambda m: dynamic.Linear(3, 2).weight().mm, AttributeError, "dequantize"),
    ],
)
def test_what_is_unsupported_is_named(call, error, words):
    model = nn.Sequential(nn.Linear(3, 2), nn.LSTM(2, 2))
    with pytest.raises(error, match=words):
        call(model)
    assert type(model[0]) is nn.Linear


def test_weights_and_state_dicts_that_do_not_fit_are_refused():
    layer, key = dynamic.Linear(3, 2), "_packed_params._packed_params"
    shifted = torch.quantize_per_tensor(torch.ones(2, 3), 0.1, 5, torch.qint8)
    for state, words in [
        (dynamic.Linear(4, 2).state_dict(), "shape"),
        (nn.Linear(3, 2).state_dict(), "Missing.*scale.*\n.*Unexpected.*weight"),
        (layer.state_dict() | {key: (layer.weight(), rushlight.ones(1))}, "bias"),
        (layer.state_dict() | {key: (through_a_file(shifted, torch), None)}, "zero points"),
    ]:
        with pytest.raises(RuntimeError, match=words):
            layer.load_state_dict(state)
    broken = nn.Sequential(nn.Linear(3, 2))
    broken[0].weight.data[1, 1] = rushlight.nan
    with pytest.raises(ValueError, match="NaN"):
        quantize_dynamic(broken, {nn.Linear: default_dynamic_qconfig})


def test_compile_replays_the_layers_and_notices_new_weights():
    model, other, x = quantized(rushlight), quantized(rushlight, seed=1), inputs(rushlight)
    compiled = rushlight.compile(model, fullgraph=True)
    assert all(compiled(x * n).equal(model(x * n)) for n in range(5))
    model.load_state_dict(other.state_dict())
    assert compiled(x).equal(other(x))
