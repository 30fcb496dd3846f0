"""Recurrent layers and packed sequences."""

import pytest
from support import agree

import rushlight

LENGTHS = [3, 7, 1, 7, 4]


def flat(nested):
    return (
        [leaf for each in nested for leaf in flat(each)] if isinstance(nested, tuple) else [nested]
    )


def with_gradients(torch, results, leaves, **options):
    loss = sum((each * torch.rand(each.shape).to(each.dtype)).sum() for each in results)
    return results, torch.autograd.grad(loss, leaves, **options)


def run(
    torch, kind, batch=5, units=19, packed=False, second_order=False, dtype="float64", **options
):
    torch.manual_seed(0)
    dtype = getattr(torch, dtype)
    drawn = torch.bfloat16 if options.pop("rounded", False) else dtype
    layer = getattr(torch.nn, kind)(6, units, dtype=drawn, **options).to(dtype)
    x = torch.randn((batch, 7, 6) if layer.batch_first else (7, batch, 6), dtype=drawn).to(dtype)
    widths = [layer.proj_size or units, units][: 1 + (kind == "LSTM")]
    states = [torch.randn(len(layer.all_weights), batch, width, dtype=drawn) for width in widths]
    states = [each.to(dtype) for each in states]
    leaves = [*(each.requires_grad_() for each in (x, *states)), *layer.parameters()]

    def call():
        given = (
            torch.nn.utils.rnn.pack_padded_sequence(x, LENGTHS, layer.batch_first, False)
            if packed
            else x
        )
        output, final = layer(given, tuple(states) if kind == "LSTM" else states[0])
        return flat((output.data if packed else output, final))

    with torch.no_grad():
        plain = call()
    results, grads = with_gradients(torch, call(), leaves, create_graph=second_order)
    if second_order:
        grads = torch.autograd.grad(sum(each.square().sum() for each in grads), leaves)
    return plain, results, grads


@pytest.mark.parametrize("kind", ["LSTM", "GRU", "RNN"])
@pytest.mark.parametrize(
    "options",
    [
        {"num_layers": 2, "bidirectional": True, "batch_first": True, "dropout": 0.3},
        {"packed": True, "num_layers": 2, "bidirectional": True, "dropout": 0.3, "bias": False},
        {"packed": True, "bidirectional": True, "second_order": True, "units": 3},
        {"packed": True, "bidirectional": True, "units": 310},  # threads share the units
        {"batch": 1},
        {"batch": 0},
    ],
    ids=str,
)
def test_layers(kind, options):
    assert agree(lambda torch: run(torch, kind, **options), strides=False)


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("LSTM", {"proj_size": 9, "packed": True, "bidirectional": True, "num_layers": 2}),
        ("LSTM", {"proj_size": 2, "second_order": True}),
        ("LSTM", {"batch": 101, "dtype": "float32"}),
        ("GRU", {"dtype": "float16", "units": 3}),
        ("RNN", {"nonlinearity": "relu"}),
    ],
    ids=str,
)
def test_variants(kind, options):
    assert agree(lambda torch: run(torch, kind, **options), strides=False, slack=4)


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("LSTM", {"units": 50, "packed": True, "bidirectional": True, "num_layers": 2}),
        ("LSTM", {"units": 50, "proj_size": 10, "bias": False}),
        ("LSTM", {"units": 50, "proj_size": 9}),  # no whole pairs
        ("GRU", {"units": 310, "packed": True}),
    ],
    ids=str,
)
def test_bfloat16_is_as_accurate_as_in_pytorch(kind, options):
    def errors(torch):
        found, exact = (
            [
                each
                for part in run(torch, kind, dtype=dtype, rounded=True, **options)
                for each in part
            ]
            for dtype in ("bfloat16", "float64")
        )
        assert {each.dtype for each in found} == {torch.bfloat16}
        return [((a - b).norm() / b.norm()).item() for a, b in zip(found, exact, strict=True)]

    ours, theirs = errors(rushlight), errors(pytest.importorskip("torch"))
    assert max(ours) < 0.01 and sum(ours) <= sum(theirs)


def test_bfloat16_memory_grows_by_less_than_its_last_place():
    layer = rushlight.nn.LSTM(2, 2, dtype=rushlight.bfloat16).requires_grad_(False)
    for each in layer.parameters():
        each.zero_()
    layer.bias_ih_l0.fill_(30)  # every gate is 1, so each step adds 1
    _, (_, memory) = layer(rushlight.zeros(400, 1, 2, dtype=rushlight.bfloat16))
    assert memory.tolist() == [[[400, 400]]]


@pytest.mark.parametrize("shape", [(1, 2, 3), (4, 0, 3)])
def test_a_projection_of_one_step_or_of_no_rows(shape):
    def program(torch):
        torch.manual_seed(0)
        layer = torch.nn.LSTM(3, 5, proj_size=2)
        output, final = layer(torch.randn(shape))
        return output, final, torch.autograd.grad(output.sum(), list(layer.parameters()))

    assert agree(program, strides=False)


def test_a_weight_that_is_fetched_a_panel_ahead():
    def program(torch):
        torch.manual_seed(0)
        layer, x = torch.nn.RNN(3, 650).double(), torch.randn(3, 27, 3).double().requires_grad_()
        return with_gradients(torch, flat(layer(x)), [x])

    assert agree(program, strides=False)


def test_bits_do_not_depend_on_threads():
    def bits(threads):
        rushlight.set_num_threads(threads)
        rushlight.core.plans.forget_plans()
        _, results, grads = run(rushlight, "LSTM", units=160)
        return [each.detach().numpy().tobytes() for each in (*results, *grads)]

    before = rushlight.get_num_threads()
    try:
        assert bits(1) == bits(3)
    finally:
        rushlight.set_num_threads(before)


@pytest.mark.parametrize("kind", ["LSTM", "GRU", "RNN", "LSTMCell", "GRUCell", "RNNCell"])
@pytest.mark.parametrize("shape", [(4,), (3, 4), (1, 3, 4), (3, 5), (0, 3, 4), (2, 2, 3, 4)])
def test_input_shapes(kind, shape):
    def program(torch):
        torch.manual_seed(0)
        layer, x = getattr(torch.nn, kind)(4, 5), torch.randn(shape)
        first = layer(x)
        second = layer(x, first if "Cell" in kind else first[1])
        return repr(layer), with_gradients(torch, flat(second), list(layer.parameters()))

    agree(program, strides=False)


@pytest.mark.parametrize(
    "mistake",
    [
        lambda torch: torch.nn.GRU(2, 3)(torch.ones(4, 5, 2), torch.ones(1, 4, 3)),
        lambda torch: torch.nn.GRU(2, 3)(torch.ones(4, 2), torch.ones(1, 1, 3)),
        lambda torch: torch.nn.GRU(2, 3)(torch.ones(4, 5, 2).double()),
        lambda torch: torch.nn.GRU(2, 3)(torch.ones(4, 5, 2), torch.ones(1, 5, 3).double()),
        lambda torch: torch.nn.LSTM(2, 3)(
            torch.ones(4, 5, 2), (torch.ones(1, 5, 3), torch.ones(1, 5, 2))
        ),
        lambda torch: torch.nn.GRU(2, 3, proj_size=1),
        lambda torch: torch.nn.LSTM(2, 3, proj_size=3),
        lambda torch: torch.nn.LSTM(2, 0),
        lambda torch: torch.nn.LSTM(2, 3.0),
        lambda torch: torch.nn.LSTM(2, 3, 2, dropout=True),
        lambda torch: torch.nn.RNN(2, 3, nonlinearity="gelu"),
        lambda torch: torch.nn.utils.rnn.pack_padded_sequence(torch.ones(3, 2), [1, 2]),
        lambda torch: torch.nn.utils.rnn.pack_padded_sequence(torch.ones(3, 2), [2, 0]),
        lambda torch: torch.nn.utils.rnn.pack_padded_sequence(torch.ones(3, 2), [2]),
        lambda torch: torch.nn.utils.rnn.pad_sequence([]),
    ],
)
def test_mistakes(mistake):
    assert not agree(mistake)


@pytest.mark.parametrize("sizes", [[2, 3], [3, 3], [6, -1]])
def test_false_batch_sizes_are_refused(sizes):
    packed = rushlight.nn.utils.rnn.PackedSequence(rushlight.ones(5, 2), rushlight.tensor(sizes))
    with pytest.raises(RuntimeError, match="batch sizes"):
        rushlight.nn.GRU(2, 3)(packed)


@pytest.mark.parametrize("batch_first", [False, True])
@pytest.mark.parametrize("is_sorted", [False, True])
def test_packing_and_padding(batch_first, is_sorted):
    def program(torch):
        tools = torch.nn.utils.rnn
        torch.manual_seed(0)
        lengths = sorted(LENGTHS, reverse=True) if is_sorted else LENGTHS
        parts = [torch.randn(length, 2, requires_grad=True) for length in lengths]
        padded = tools.pad_sequence(parts, batch_first, -1)
        packed = tools.pack_padded_sequence(padded, torch.tensor(lengths), batch_first, is_sorted)
        again = tools.pad_packed_sequence(packed, batch_first, 9, total_length=8)
        return (
            padded,
            tools.pad_sequence(parts, batch_first, padding_side="left"),
            tuple(packed.double()),
            again,
            tools.unpack_sequence(tools.pack_sequence(parts, is_sorted)),
            tools.unpad_sequence(again[0].detach(), again[1], batch_first),
            [each.contiguous() for each in with_gradients(torch, again[:1], parts)[1]],
        )

    assert agree(program)


def test_an_lstm_follows_pytorchs_losses():
    def program(torch):
        torch.manual_seed(1)
        lstm, head = torch.nn.LSTM(5, 24, 2, batch_first=True, dropout=0.25), torch.nn.Linear(24, 5)
        optimizer = torch.optim.Adam([*lstm.parameters(), *head.parameters()], 0.01)
        losses, state = [], None
        for _ in range(8):
            x = torch.randn(6, 9, 5)
            output, state = lstm(x, state)
            state = tuple(each.detach() for each in state)
            loss = (head(torch.nn.functional.dropout(output, 0.2)) - x.cumsum(1)).square().mean()
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            losses.append(loss.item())
        return losses

    assert agree(program)


def test_meta_layers_give_shapes():
    output, (state, _) = rushlight.nn.LSTM(2, 3, device="meta")(
        rushlight.empty(4, 5, 2, device="meta")
    )
    assert (output.shape, state.shape, output.is_meta) == ((4, 5, 3), (1, 5, 3), True)
