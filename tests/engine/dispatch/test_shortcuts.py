"""The short ways that small calls take must give what the long ways give."""

import copy
import pickle

import pytest
import torch
from support import agree

import rushlight

SHAPES = [(n,) for n in (2, 3, 5, 7, 65, 127, 64, 300, 257, 511, 4095, 2049)]
SHAPES += [(1, 6), (6, 1), (2, 3), (3, 1, 2), (2, 2, 1, 2), (9, 14), (14, 5)]


def numbers(library, *shape, dtype="float32"):
    count = library.Size(shape).numel()
    return (library.arange(count) * 7 % 11 - 4).to(getattr(library, dtype)).view(shape).clone()


@pytest.mark.parametrize("dtype", ["float32", "int16", "complex64"])
def test_ever_new_shapes(dtype):
    def program(library):
        results = []
        for shape in SHAPES:
            a = numbers(library, *shape, dtype=dtype)
            b = numbers(library, *shape, dtype="int8").flip(0)
            results += [a + b, a * 2, a == b, a - library.tensor(3), a.clone().mul_(b), b.double()]
            results += [a.sum(), b.max(), b.argmin(), b.any(), a.equal(a), b.float().mean()]
            results += [library.ones(shape), library.zeros_like(a).copy_(b), a.clone().zero_()]
        return results

    agree(program)


def test_new_shapes_keep_their_checks():
    rushlight.ones(6).add_(rushlight.ones(6))
    with pytest.raises(RuntimeError, match="broadcast"):
        rushlight.ones(7).add_(rushlight.ones(6))

    def overlapping(library):
        x = numbers(library, 8)
        x[1:].add_(x[:-1].clone() if library is torch else x[:-1])
        return x

    agree(overlapping)


@pytest.mark.parametrize("create_graph", [False, True])
@pytest.mark.parametrize("transposed", [False, True])
def test_many_selections_of_one_tensor(create_graph, transposed):
    def program(library):
        leaf = numbers(library, 4, 5, 3).requires_grad_()
        x = leaf.transpose(0, 2) * 2 if transposed else leaf
        parts = [x[:, t].sum() * t for t in (0, 1, 1, 4)]
        parts += [(x[t] ** 2).sum() for t in (0, 2, 2)]
        parts += [x[1:, ::2].sum(), x[None].sum(), x[..., 0].sum(), (x * x).sum()]
        return library.autograd.grad(sum(parts), leaf, create_graph=create_graph)

    agree(program, strides=False)


def test_gradients_that_others_can_see_are_never_added_to():
    def program(library):
        leaf, seen = numbers(library, 2, 3000).requires_grad_(), []
        x = leaf * 1
        row, square, plain = x[0], x * x, x + 0
        hooked = x + 1
        hooked.register_hook(seen.append)
        shared = x + 2
        shared.register_hook(lambda grad: seen.append(grad.numpy()))
        seed = numbers(library, 2, 3000)
        outputs = [row, square, plain, hooked * 3, shared * 5]
        library.autograd.backward(outputs, [seed[0], seed, seed, seed, seed])
        other = leaf + 0
        library.autograd.backward([other[1], other + 0], [seed[0], seed])
        return leaf.grad, seed, seen

    agree(program)


def test_pieces_that_are_used_twice_or_hooked():
    def program(library):
        x, seen = numbers(library, 4, 2).requires_grad_(), []
        a, b, c, _ = x.unbind()
        b.register_hook(lambda grad: grad * 10)
        c.register_hook(seen.append)
        (a * a + b * c + a).sum().backward()
        return x.grad, seen

    agree(program)


def test_sequential_honours_every_way_to_change_a_call():
    def program(library):
        nn, seen = library.nn, []

        class Doubled(nn.ReLU):
            def __call__(self, input):
                return super().__call__(input) * 2

        library.manual_seed(0)
        model = nn.Sequential(nn.Linear(2, 2), Doubled(), nn.Linear(2, 2), nn.Tanh(), nn.ReLU())
        model[0].__dict__["weight"] = library.eye(2)
        model[2].register_forward_pre_hook(lambda module, args: args[0] + 1)
        model[3].forward = lambda input: input - 3
        model[4].register_forward_hook(lambda module, args, output: output + 5)
        first = model(library.ones(1, 2))
        with nn.modules.module.register_module_forward_hook(lambda *given: seen.append(given[2])):
            model(library.ones(1, 2))
        return first, seen

    agree(program)


@pytest.mark.parametrize(
    "change",
    [
        "patch(nn.Linear, 'forward', lambda self, x: x + self.bias)",
        "patch(nn.ReLU, 'forward', staticmethod(lambda x: x - 1))",
        "patch(nn.ReLU, '__call__', lambda self, x: x * 3)",
        "patch(nn.functional, 'relu', lambda x, inplace: x + 7)",
        "patch(nn.functional, 'linear', lambda x, weight, bias: x * bias)",
        "model[0].inplace = True",
        "model[0].forward = lambda x: x / 2",
        "model[1].bias = None",
        "model[1].__dict__['bias'] = library.ones(2)",
        "del model[1].weight; model[1].register_buffer('weight', library.eye(2))",
        "nn.utils.parametrize.register_parametrization(model[1], 'weight', nn.Tanh())",
    ],
)
def test_sequential_honours_changes_to_its_commonest_layers(change):
    def program(library):
        library.manual_seed(0)
        nn, x = library.nn, library.tensor([[-1.0, 2.0]])
        model = nn.Sequential(nn.ReLU(), nn.Linear(2, 2))
        with pytest.MonkeyPatch.context() as patcher:
            exec(change, {"library": library, "nn": nn, "model": model, "patch": patcher.setattr})
            return model(x), x

    agree(program)


def test_remembered_constants_are_copies():
    for make in (lambda: rushlight.hann_window(8), lambda: rushlight.tril_indices(3, 3)):
        wanted = make().tolist()
        make().fill_(9)
        assert make().tolist() == wanted


def test_sizes_and_devices_survive_copying():
    for value in (rushlight.ones(2, 3, 4).shape[1:], rushlight.device("cuda", 1)):
        assert pickle.loads(pickle.dumps(value)) == copy.deepcopy(value) == value
    assert copy.copy(rushlight.Size([2, 3]))[1] == 3
    assert rushlight.device("cpu") != rushlight.device("cpu:0") == rushlight.device("cpu", 0)


@pytest.mark.parametrize(
    "source",
    [
        "F.conv2d(x, w, stride=k)",
        "F.conv2d(x, w, padding=(k, k))",
        "F.conv2d(x, w, dilation=[k, 1])",
        "F.conv_transpose2d(x, w, stride=k)",
        "F.unfold(x, (k, k))",
        "F.unfold(x, 2, stride=(k, 1))",
        "F.multi_margin_loss(x[0, 0], library.arange(6), p=k)",
    ],
)
def test_an_option_given_as_a_tensor_is_read_at_each_call(source):
    def program(library):
        library.manual_seed(0)
        x, w, k = library.randn(2, 2, 6, 6), library.randn(2, 2, 3, 3), library.tensor(1)
        names = {"library": library, "F": library.nn.functional, "x": x, "w": w, "k": k}
        before = eval(source, names)
        k.add_(1)
        return before, eval(source, names)

    assert agree(program)


@pytest.mark.parametrize("uses", [1, 2, 3])
def test_a_piece_may_be_wanted_itself_or_keep_its_gradient(uses):
    def program(library):
        x = numbers(library, 3, 2).requires_grad_()
        a, b, c = x.unbind()
        b.retain_grad()
        loss = sum((a * b * c * (at + 1)).sum() for at in range(uses))
        wanted = library.autograd.grad(loss, (a, x), create_graph=True)
        (loss + wanted[1].sum()).backward()
        return wanted, b.grad, x.grad

    assert agree(program)


def test_a_hook_put_on_a_piece_during_backward_still_runs():
    def program(library):
        x = numbers(library, 2, 2).requires_grad_()
        first, second = x.unbind()
        earlier = second * 2

        def hook_the_piece(grad):
            first.register_hook(lambda grad: grad * 10)

        earlier.register_hook(hook_the_piece)
        (earlier + first * 3).sum().backward()
        return x.grad

    assert agree(program)
