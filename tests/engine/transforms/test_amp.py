"""Autocast, the gradient scaler and activation checkpointing."""

import threading
import weakref

import pytest
import torch
from support import agree

import rushlight


def r(t, *shape):
    return t.randn(*shape)


def low(t, *shape):
    return t.randn(*shape).bfloat16()


CALLS = {
    "@": lambda t: r(t, 2, 3) @ low(t, 3, 4),
    "mm": lambda t: t.mm(r(t, 2, 3), mat2=r(t, 3, 4)),
    "out": lambda t: t.mm(r(t, 2, 3), r(t, 3, 4), out=t.empty(2, 4)),
    "double": lambda t: r(t, 2, 3).double().matmul(r(t, 3).double()),
    "integers": lambda t: t.ones(2, 2).long() @ t.ones(2, 2).long(),
    "mv": lambda t: r(t, 2, 3).mv(r(t, 3)),
    "addmm": lambda t: t.addmm(r(t, 4), r(t, 2, 3), r(t, 3, 4)),
    "addmm_": lambda t: r(t, 2, 4).addmm_(r(t, 2, 3), r(t, 3, 4)),
    "baddbmm": lambda t: r(t, 4).baddbmm(r(t, 2, 2, 3), r(t, 2, 3, 4)),
    "einsum": lambda t: t.einsum("ij,jk->ik", r(t, 2, 3), low(t, 3, 4)),
    "einsum without a product": lambda t: t.einsum("ij->i", r(t, 2, 3)),
    "einsum without a sum": lambda t: t.einsum("i,j->ij", r(t, 2), r(t, 3)),
    "tensordot": lambda t: t.tensordot(r(t, 2, 3), r(t, 3, 4), 1),
    "inv": lambda t: t.linalg.inv(low(t, 2, 2)),
    "fft": lambda t: t.fft.rfft(low(t, 4)),
    "prod": lambda t: low(t, 4).prod(),
    "sum": lambda t: low(t, 4).sum(),
    "cat": lambda t: t.cat([low(t, 2), r(t, 2)]),
    "index_copy": lambda t: low(t, 3).index_copy(0, t.tensor([1]), r(t, 1)),
    "cdist": lambda t: t.cdist(x1=low(t, 2, 3), x2=low(t, 2, 3)),
    "attention": lambda t: t.nn.functional.scaled_dot_product_attention(*r(t, 3, 1, 2, 4, 8)),
    "Linear": lambda t: t.nn.Linear(3, 4)(r(t, 2, 3)),
    "Conv2d": lambda t: t.nn.Conv2d(1, 2, 3)(r(t, 1, 1, 4, 4)),
    "ConvTranspose1d": lambda t: t.nn.ConvTranspose1d(1, 2, 3)(r(t, 1, 1, 4)),
    "PReLU": lambda t: t.nn.PReLU()(low(t, 4)),
    "LayerNorm": lambda t: t.nn.LayerNorm(4)(low(t, 2, 4)),
    "BatchNorm": lambda t: t.nn.BatchNorm1d(4)(low(t, 8, 4)),
    "GroupNorm": lambda t: t.nn.GroupNorm(2, 4)(low(t, 2, 4, 3)),
    "reflection": lambda t: t.nn.functional.pad(low(t, 1, 4), (1, 1), "reflect"),
    "zero padding": lambda t: t.nn.functional.pad(low(t, 1, 4), (1, 1)),
    "MSELoss": lambda t: t.nn.MSELoss()(low(t, 4), r(t, 4)),
    "CrossEntropyLoss": lambda t: t.nn.CrossEntropyLoss()(low(t, 2, 4), t.tensor([0, 3])),
    "BCEWithLogitsLoss": lambda t: t.nn.BCEWithLogitsLoss()(low(t, 4), t.rand(4)),
    "LSTM": lambda t: t.nn.LSTM(3, 4)(low(t, 2, 2, 3))[0].bfloat16(),
    "GRU with a state": lambda t: t.nn.GRU(3, 4)(r(t, 2, 2, 3), low(t, 1, 2, 4))[0].bfloat16(),
    "LSTMCell with a state": lambda t: [
        each.bfloat16() for each in t.nn.LSTMCell(3, 4)(r(t, 2, 3), (r(t, 2, 4), low(t, 2, 4)))
    ],
    "GRU": lambda t: t.nn.GRU(3, 4)(r(t, 2, 2, 3)),
    "LSTMCell": lambda t: t.nn.LSTMCell(3, 4)(r(t, 2, 3)),
    "RNNCell": lambda t: t.nn.RNNCell(3, 4)(r(t, 2, 3)),
    "MultiheadAttention": lambda t: t.nn.MultiheadAttention(4, 2)(*[r(t, 3, 2, 4)] * 3),
    "TransformerEncoderLayer": lambda t: t.nn.TransformerEncoderLayer(4, 2, 8, 0)(r(t, 3, 2, 4)),
}


@pytest.mark.parametrize("name", CALLS)
def test_ops_get_pytorchs_dtypes(name):
    def program(t):
        t.manual_seed(0)
        with t.autocast("cpu"):
            results = CALLS[name](t)
        leaves = t.utils._pytree.tree_leaves(results)
        return [
            (each.dtype, each.bfloat16() if each.is_floating_point() else each) for each in leaves
        ]

    assert agree(program, strides=False)


def test_an_lstm_is_lowered_unless_it_is_packed():
    """PyTorch's does the same, but only on processors where oneDNN has bfloat16."""
    rushlight.manual_seed(0)
    layer, x, h = rushlight.nn.LSTM(6, 4), r(rushlight, 3, 2, 6), r(rushlight, 1, 2, 4)
    with rushlight.autocast("cpu"):
        output, states = layer(x, (h, h))
        packed = layer(rushlight.nn.utils.rnn.pack_padded_sequence(x, [3, 2]))[0]
    (grad,) = rushlight.autograd.grad(output.sum(), layer.weight_hh_l0)
    assert {each.dtype for each in (output, *states)} == {rushlight.bfloat16}
    assert packed.data.dtype is grad.dtype is rushlight.float32
    assert output.equal(layer.bfloat16()(x.bfloat16(), (h.bfloat16(),) * 2)[0])


def test_blocks_nest_and_decorate():
    def program(t):
        x, seen = t.ones(2, 2), []

        def look():
            seen.append(((x @ x).dtype, t.is_autocast_enabled("cpu"), t.get_autocast_dtype("cpu")))

        with t.autocast("cpu", t.float16):
            look()
            t.autocast("cpu", enabled=False)(look)()
            with t.cpu.amp.autocast():
                look()
            thread = threading.Thread(target=look)
            thread.start()
            thread.join()
            look()
        with pytest.warns(UserWarning), t.autocast("cpu", t.float32):
            look()
        with pytest.raises(KeyError), t.autocast("cpu"):
            raise KeyError
        look()
        return seen

    assert agree(program)


def test_an_op_that_is_passed_as_a_function_is_cast():
    def program(t):
        with t.autocast("cpu"):
            return t.autograd.functional.vjp(t.mm, (t.ones(2, 2), t.ones(2, 2)), t.ones(2, 2))[0]

    assert agree(program)


def test_a_functions_backward_is_cast_only_inside_the_block():
    def program(t):
        class Seen(t.autograd.Function):
            forward = staticmethod(lambda ctx, x: x.clone())
            backward = staticmethod(lambda ctx, g: seen.append(str((g @ g).dtype)) or g)

        seen, x = [], t.ones(2, 2, requires_grad=True)
        with t.autocast("cpu"):
            Seen.apply(x).sum().backward()
        Seen.apply(x).sum().backward()
        return seen

    assert program(rushlight) == ["torch.bfloat16", "torch.float32"]


def test_a_cast_weight_follows_writes_and_grad_mode():
    layer, x = rushlight.nn.Linear(2, 1, bias=False), rushlight.ones(2)
    with rushlight.autocast("cpu"):
        with rushlight.no_grad():
            layer(x)
            layer.weight.fill_(2)
            assert layer(x).item() == 4
        layer(x).sum().backward()
    assert layer.weight.grad.tolist() == [[1, 1]]


@pytest.mark.parametrize("cast", [None, "float32"])
def test_custom_functions(cast):
    def program(t):
        seen = []

        class Square(t.autograd.Function):
            @staticmethod
            @t.amp.custom_fwd(device_type="cpu", cast_inputs=cast and getattr(t, cast))
            def forward(ctx, x):
                seen.append((x.dtype, t.is_autocast_enabled("cpu")))
                return x @ x

            @staticmethod
            @t.amp.custom_bwd(device_type="cpu")
            def backward(ctx, grad):
                seen.append(t.is_autocast_enabled("cpu"))
                return grad

        x = t.ones(2, 2, dtype=t.bfloat16, requires_grad=True)
        with t.autocast("cpu"):
            y = Square.apply(x)
        y.sum().backward()
        return seen, y, x.grad

    assert agree(program)


@pytest.mark.parametrize("enabled", [True, False])
def test_scaled_training(enabled):
    def program(t):
        t.manual_seed(0)
        model, history = t.nn.Linear(4, 2), []
        optimizer = t.optim.SGD(model.parameters(), 0.1)
        scaler = t.amp.GradScaler("cpu", 2.0**19, growth_interval=2, enabled=enabled)
        for step in range(10):
            optimizer.zero_grad()
            with t.autocast("cpu", t.float16):
                loss = t.nn.functional.mse_loss(model(t.randn(3, 4)), t.randn(3, 2))
            scaler.scale(loss).backward()
            if step % 2:
                scaler.unscale_(optimizer)
            scaler.step(optimizer)
            scaler.update()
            scaler.load_state_dict(scaler.state_dict())
            history.append((scaler.get_scale(), scaler.state_dict()))
        return history, model.weight.half()

    assert agree(program)


@pytest.mark.parametrize("calls", ["unscale_ unscale_", "step unscale_", "step step", "update"])
def test_scaler_calls_out_of_order(calls):
    def program(t):
        x = t.ones(2, requires_grad=True)
        optimizer, scaler = t.optim.SGD([x], 0.1), t.amp.GradScaler("cpu")
        scaler.scale(x.sum()).backward()
        for call in calls.split():
            getattr(scaler, call)(*[optimizer] * (call != "update"))

    assert not agree(program)


def checkpoints(t):
    return __import__(f"{t.__name__}.utils.checkpoint").utils.checkpoint


@pytest.mark.filterwarnings("ignore:checkpoint")  # the inner one first runs unrecorded
@pytest.mark.parametrize("reentrant", [True, False])
@pytest.mark.parametrize("casts", [True, False])
def test_checkpoints_give_the_same_gradients(reentrant, casts):
    def gradients(call):
        rushlight.manual_seed(0)
        nn, x = rushlight.nn, rushlight.randn(5, 4, requires_grad=True)
        block = nn.Sequential(nn.Linear(4, 4), nn.LayerNorm(4), nn.Dropout(), nn.ReLU(True))

        def nested(x, scale):
            return call(block, block(x).float()).tanh() * scale, "label"

        with rushlight.autocast("cpu", enabled=casts, cache_enabled=False):
            loss = call(nested, x, 2)[0].square().sum()
        loss.backward(retain_graph=True)
        loss.backward()
        return [x.grad, *(each.grad for each in block.parameters()), rushlight.rand(1)]

    checkpoint = checkpoints(rushlight).checkpoint
    rushlight.testing.assert_close(
        gradients(lambda f, *args: checkpoint(f, *args, use_reentrant=reentrant)),
        gradients(lambda f, *args: f(*args)),
    )


@pytest.mark.parametrize("reentrant", [True, False])
def test_checkpoint_sequential_and_grad(reentrant):
    def program(t, selective):
        t.manual_seed(0)
        model = t.nn.Sequential(*(m for _ in range(3) for m in (t.nn.Linear(3, 3), t.nn.Tanh())))
        x = t.randn(2, 3, requires_grad=True)
        loss = checkpoints(t).checkpoint_sequential(model, 3, x, use_reentrant=reentrant).sum()
        if selective:
            (loss,) = t.autograd.grad(loss, x, create_graph=True)
        loss.square().sum().backward()
        return x.grad, model[0].weight.grad

    assert agree(lambda t: program(t, False))
    assert agree(lambda t: program(t, True)) is not reentrant


def test_a_checkpoint_frees_what_it_computed():
    made = []

    def function(x):
        hidden = x * 2
        made.append(weakref.ref(hidden))
        return hidden.sin()

    x = rushlight.ones(2, requires_grad=True)
    y = checkpoints(rushlight).checkpoint(function, x, use_reentrant=False)
    assert made[0]() is None
    y.sum().backward()
    assert len(made) == 2


@pytest.mark.parametrize("fault", ["input", "result", "shape"])
def test_a_checkpoint_notices_changes(fault):
    def program(t):
        sizes, x = [2, 3 if fault == "shape" else 2], t.ones(3, requires_grad=True) * 1

        def function(x):
            y = x[: sizes.pop()].exp()
            return (y.add_(1) if fault == "result" else y).sin()

        y = checkpoints(t).checkpoint(function, x, use_reentrant=False)
        if fault == "input":
            x.add_(1)
        y.sum().backward()

    with pytest.raises(RuntimeError):
        program(rushlight)
    assert fault == "result" or not agree(program)


def test_the_table_covers_what_pytorch_casts():
    from rushlight.engine.transforms.autocast_policies import POLICIES

    listed = {name.replace(".", "_") for row in POLICIES["cpu"].values() for name in row.split()}
    for name in torch._C._dispatch_get_all_op_names():
        short = name.removeprefix("aten::").partition(".")[0]
        ours = hasattr(rushlight, short) or hasattr(rushlight.nn.functional, short)
        if ours and torch._C._dispatch_has_kernel_for_dispatch_key(name, "AutocastCPU"):
            assert short in listed | {"cat", "stack"}
