"""Multi-head attention, the Transformer classes, and sequence models' pickles."""

import io
from importlib import import_module

import pytest
import torch
from support import agree, assert_same

import rushlight


def padding(torch, lengths, steps):
    return torch.arange(steps) >= torch.tensor(lengths).unsqueeze(1)


@pytest.mark.parametrize("need_weights", [False, True])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"batch_first": True, "dropout": 0.3},
        {"kdim": 5, "vdim": 3, "bias": False},
        {"add_bias_kv": True, "add_zero_attn": True},
    ],
    ids=str,
)
def test_multihead_attention(options, need_weights):
    def program(torch):
        torch.manual_seed(0)
        layer = torch.nn.MultiheadAttention(8, 2, **options)
        query, key, value = (
            torch.randn((3, n, width) if layer.batch_first else (n, 3, width))
            for n, width in ((4, 8), (6, layer.kdim), (6, layer.vdim))
        )
        one = [each[0] if layer.batch_first else each[:, 0] for each in (query, key, value)]
        hidden, ahead = padding(torch, [6, 2, 4], 6), torch.ones(4, 6).triu(1).bool()
        calls = [
            layer(query, key, value, hidden, need_weights, ahead),
            layer(query, key, value, None, need_weights, torch.randn(6, 4, 6), False),
            layer(query, key, value, None, need_weights, ahead, is_causal=True),
            layer(*one, hidden[1], need_weights, torch.rand(2, 4, 6) < 0.1),
        ]
        if layer.kdim == 8:
            calls += [layer(query, each, each, need_weights=need_weights) for each in (query, key)]
        loss = sum(each.sin().sum() for call in calls for each in call if each is not None)
        loss.backward()
        return calls, {name: each.grad for name, each in layer.named_parameters()}

    assert agree(program)


def test_static_keys_and_values():
    def program(torch):
        torch.manual_seed(0)
        x, weight, static = torch.randn(4, 3, 8), torch.randn(24, 8), torch.randn(6, 5, 4)
        settings = 8, 2, weight, None, None, None, False, 0.0, weight[:8], None
        attend = torch.nn.functional.multi_head_attention_forward
        return attend(x, x, x, *settings, static_k=static, static_v=static.cos())

    assert agree(program)


@pytest.mark.parametrize(
    "arguments",
    [
        lambda torch: {"is_causal": True},
        lambda torch: {"attn_mask": torch.zeros(3, 4)},
        lambda torch: {"attn_mask": torch.zeros(4)},
        lambda torch: {"attn_mask": torch.zeros(4, 4).long()},
        lambda torch: {"key_padding_mask": torch.zeros(4, 3)},
        lambda torch: {"query": torch.zeros(4, 3, 6)},
        lambda torch: {"query": torch.zeros(4, 2, 8)},
        lambda torch: {"value": torch.zeros(5, 3, 8)},
        lambda torch: {"key": torch.zeros(4, 8)},
    ],
)
def test_mistakes(arguments):
    def program(torch):
        inputs = dict.fromkeys(("query", "key", "value"), torch.zeros(4, 3, 8))
        return torch.nn.MultiheadAttention(8, 2)(**inputs | arguments(torch))

    assert not agree(program)


@pytest.mark.parametrize(
    "options",
    [{}, {"batch_first": True}, {"batch_first": True, "norm_first": True, "activation": "gelu"}],
    ids=str,
)
def test_a_transformer_with_dropout_follows_pytorchs_losses(options):
    def program(torch):
        torch.manual_seed(0)
        model = torch.nn.Transformer(16, 2, 2, 2, 24, 0.2, **options)
        optimizer = torch.optim.SGD(model.parameters(), 0.1, 0.9)
        hidden, losses = padding(torch, [7, 3, 5], 7), []
        for _ in range(5):
            source, target = (
                torch.randn((3, n, 16) if model.batch_first else (n, 3, 16)) for n in (7, 5)
            )
            ahead = model.generate_square_subsequent_mask(5)
            output = model(source, target, None, ahead, None, hidden, None, hidden)
            loss = (torch.nn.functional.dropout(output, 0.1) - target).square().mean()
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            losses.append(loss.item())
        return repr(model), list(model.state_dict()), losses

    assert agree(program)


@pytest.mark.parametrize("options", [{}, {"norm_first": True}])
@pytest.mark.parametrize("flipped", [False, True])
def test_padded_steps_in_inference(options, flipped):
    def program(torch):
        torch.manual_seed(0)
        layer = torch.nn.TransformerEncoderLayer(8, 2, 12, batch_first=True, **options)
        encoder, x = torch.nn.TransformerEncoder(layer, 2).eval(), torch.randn(3, 5, 8)
        hidden = padding(torch, [4, 2, 3], 5)
        hidden = hidden.flip(1) if flipped else hidden
        recorded = encoder(x, src_key_padding_mask=hidden)
        with torch.no_grad():
            return (
                recorded,
                encoder(x, src_key_padding_mask=hidden),
                layer.eval().self_attn(x, x, x),
            )

    assert agree(program)


MODELS = {
    "Transformer": ((4, 2, 1, 1, 8), {"batch_first": True}, 2),
    "TransformerDecoderLayer": ((4, 2, 8), {"activation": "gelu"}, 2),
    "MultiheadAttention": ((4, 2), {"add_bias_kv": True}, 3),
    "LSTM": ((4, 3, 2), {"bidirectional": True, "proj_size": 2}, 1),
    "RNN": ((4, 3), {"nonlinearity": "relu"}, 1),
    "GRUCell": ((4, 3), {"bias": False}, 1),
}


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", MODELS)
def test_whole_models_load_both_ways(name):
    args, options, inputs = MODELS[name]

    def moved(source, destination):
        source.manual_seed(0)
        model, file = getattr(source.nn, name)(*args, **options).eval(), io.BytesIO()
        source.save(model, file)
        loaded = destination.load(io.BytesIO(file.getvalue()), weights_only=False)
        x = destination.arange(12.0).view(3, 4).sin()
        return [sorted(vars(each)) for each in (model, loaded)], repr(loaded), loaded(*[x] * inputs)

    assert_same(moved(torch, rushlight), moved(rushlight, torch))


def test_the_choice_of_algorithm_lasts_for_a_block():
    def program(torch):
        choices = torch.nn.attention
        with choices.sdpa_kernel([choices.SDPBackend.MATH]):
            inside = torch.backends.cuda.flash_sdp_enabled(), torch.backends.cuda.math_sdp_enabled()
        return inside, torch.backends.cuda.flash_sdp_enabled()

    assert agree(program)


@pytest.mark.parametrize("wrapper", ["hooks", "checkpoint"])
def test_saved_tensors_may_come_back_as_copies(wrapper):
    def program(torch):
        torch.manual_seed(0)
        layers = (
            torch.nn.TransformerEncoderLayer(8, 2, 8),
            torch.nn.GRU(8, 8),
            torch.nn.LSTMCell(8, 3),
        )
        x, mask = torch.randn(5, 3, 8, requires_grad=True), torch.randn(1, 5).expand(5, 5)

        def model(x):
            return layers[2](layers[1](layers[0](x, mask))[0][-1])[1].sum()

        if wrapper == "checkpoint":
            import_module(f"{torch.__name__}.utils.checkpoint").checkpoint(
                model, x, use_reentrant=False
            ).backward()
        else:
            with torch.autograd.graph.saved_tensors_hooks(
                lambda t: t.detach().clone(), lambda t: t
            ):
                model(x).backward()
        return x.grad

    assert agree(program, strides=False)


def test_autocast():
    def program(torch):
        torch.manual_seed(0)
        layer, gru = torch.nn.MultiheadAttention(8, 2), torch.nn.GRU(8, 4)
        x = torch.randn(5, 3, 8)
        with torch.autocast("cpu"):
            mixed = layer(x, x, x, padding(torch, [5, 2, 4], 5), need_weights=False)[0]
            return mixed, gru(mixed)[0].bfloat16()

    assert agree(program)
