import copy
import io
import pickle
import subprocess
import sys
from collections import OrderedDict

import pytest
import torch
from support import agree

import rushlight
from rushlight import nn


def model(lib):
    lib.manual_seed(0)
    nn = lib.nn
    net = nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 4, bias=False), nn.Linear(4, 4))
    net[3].weight = net[2].weight
    net[0].register_buffer("count", lib.tensor(3))
    net[0].scratch = nn.Buffer(lib.ones(2), persistent=False)
    return net


def test_walks_and_state_dict():
    def program(lib):
        net = model(lib)
        net.append(net[0])
        return (
            list(net.parameters()),
            dict(net.named_parameters("net", remove_duplicate=False)),
            dict(net.named_buffers()),
            [[name for name, _ in each] for each in (net.named_modules(), net.named_children())],
            (net.state_dict(), net.state_dict()._metadata, net.get_parameter("2.weight")),
            (repr(net), repr(net[0].bias), list(vars(net[0])), "weight" in dir(net[0])),
        )

    assert agree(program)


def test_members_follow_edits_to_the_tables():
    class Mixin:
        bias = "mixed in"

    class Mixed(nn.Linear, Mixin):
        pass

    layer, other = nn.Linear(2, 2), nn.Parameter(rushlight.ones(1))
    assert layer.weight is layer.weight and layer.bias is not None
    layer._parameters["weight"] = other
    assert layer.weight is other
    del layer._parameters["weight"]
    assert not hasattr(layer, "weight") and not hasattr(nn.Linear, "weight")
    layer._buffers = {"weight": other}
    assert layer.weight is other
    del layer.weight
    layer.weight = 5
    assert (layer.weight, Mixed.bias, Mixed.__new__(Mixed).bias) == (5, "mixed in", "mixed in")


@pytest.mark.parametrize(
    "misuse",
    [
        lambda lib, net: setattr(net[0], "weight", lib.ones(1)),
        lambda lib, net: setattr(net, "0", 1),
        lambda lib, net: setattr(net[0], "count", 1),
        lambda lib, net: net.register_buffer("a.b", None),
        lambda lib, net: net.register_parameter("forward", None),
        lambda lib, net: net.get_submodule("0.weight"),
        lambda lib, net: net.set_submodule("0.new", net, strict=True),
        lambda lib, net: net.to(lib.int32),
        lambda lib, net: net.train("yes"),
        lambda lib, net: net[4],
        lambda lib, net: net[0]([1.0]),
        lambda lib, net: net[0](lib.ones(5)),
        lambda lib, net: lib.nn.Module()(1),
        lambda lib, net: lib.nn.Module(1),
        lambda lib, net: lib.nn.Parameter(lib.tensor([1])),
    ],
)
def test_misuse(misuse):
    assert not agree(lambda lib: misuse(lib, model(lib)))


def test_conversions():
    def program(lib):
        net = model(lib)
        net(lib.ones(3)).sum().backward()
        weight = net[0].weight
        net.double()
        seen = [weight is net[0].weight, weight.grad.dtype, net[0].count, net[0].scratch]
        seen.append(net.to("cpu", lib.float32)(lib.ones(3)))
        seen.append(net.to("meta")[3].weight.is_meta)
        return seen, net.to_empty(device="cpu")[0].weight.device, net.eval()[1].training

    assert agree(program)


@pytest.mark.parametrize("assign", [False, True])
def test_loading(assign):
    def program(lib):
        net, log = model(lib), []
        state = {key: value.double() + 1 for key, value in net.state_dict().items()}
        state |= {"0.odd": 1, "9.weight": 2, "1.x.y": 3}
        del state["0.bias"]
        net[0].register_load_state_dict_pre_hook(lambda *args: log.append(args[2]))
        net.register_load_state_dict_post_hook(lambda _, keys: log.append(repr(keys)))
        return net.load_state_dict(state, False, assign), log, list(net.parameters())

    assert agree(program)


def test_loading_names_every_fault():
    state = model(rushlight).state_dict() | {"0.bias": rushlight.ones(7), "extra": None}
    del state["0.count"]
    with pytest.raises(RuntimeError, match=r"(?s)0\.count.*extra.*0\.bias.*\[7\].*\[4\]"):
        model(rushlight).load_state_dict(state)


def test_extra_state():
    def program(lib):
        class Noting(lib.nn.Module):
            def get_extra_state(self):
                return "note"

            def set_extra_state(self, state):
                self.got = state

        net = lib.nn.ModuleDict({"a": Noting()})
        net.register_state_dict_pre_hook(lambda module, *_: setattr(module, "asked", True))
        return repr(net.load_state_dict(net.state_dict())), net.state_dict(), net.a.got, net.asked

    assert agree(program)


def test_forward_hooks():
    def program(lib):
        net, log = model(lib), []
        net[0].register_forward_pre_hook(lambda _, args: args[0] * 2)
        net[0].register_forward_pre_hook(
            lambda _, args, kwargs: ((args[0] + 1,), kwargs), prepend=True, with_kwargs=True
        )
        net[1].register_forward_hook(lambda _, args, kwargs, out: -out, with_kwargs=True)
        net.register_forward_hook(lambda _, args, out: log.append(out), always_call=True)
        with lib.nn.modules.module.register_module_forward_hook(
            lambda module, *_: log.append(type(module).__name__)
        ):
            net(lib.ones(3))
        with pytest.raises(RuntimeError):
            net(lib.ones(9))
        return log

    assert agree(program)


@pytest.mark.parametrize("tracked", [False, True])
def test_backward_hooks(tracked):
    def program(lib):
        net, log = model(lib), []
        for layer in net[:2]:
            layer.register_full_backward_hook(lambda _, *grads: log.append(grads))
        net[1].register_full_backward_pre_hook(lambda _, grads: (grads[0] * 3,))
        net[2].register_full_backward_hook(lambda _, grads, outputs: (grads[0] + 1,))
        x = lib.ones(2, 3, requires_grad=tracked)
        net(x).sum().backward()
        return log, x.grad, [each.grad for each in net.parameters()]

    assert agree(program)


def test_backward_hooks_with_unused_inputs_and_outputs():
    def program(lib):
        class Several(lib.nn.Module):
            def forward(self, x, y, number):
                return x * 2, number, y * 3, x + 1

        module, log = Several(), []
        module.register_full_backward_hook(lambda _, *grads: log.append(grads))
        module(lib.ones(2, requires_grad=True), lib.ones(3), 5)[0].sum().backward()
        return log

    assert agree(program)


def test_containers():
    def program(lib):
        nn = lib.nn
        chain = nn.Sequential(OrderedDict(a=nn.ReLU(True), b=nn.Flatten(), c=nn.Identity(1)))
        listed = nn.ModuleList([nn.Tanh(), nn.Tanh(), chain]) + [nn.Sigmoid()]
        listed.insert(1, nn.Unflatten(0, (1, 2)))
        seen = [repr(each) for each in (listed, listed[2:], chain[1:], listed.pop(1), listed)]
        del chain[0]
        seen += [repr(chain * 2 + chain), repr(nn.ModuleDict([("z", chain), ("y", nn.MSELoss())]))]
        values = nn.ParameterList([lib.ones(2), 3]).append(nn.Parameter(lib.zeros(1, 2)))
        named = nn.ParameterDict({"b": lib.ones(2, 3), "a": 3}) | nn.ParameterDict({"c": values[0]})
        return seen, repr(values[1:]), repr(named), named.popitem(), values.state_dict()

    assert agree(program)


def test_copies_keep_ties_and_classes():
    net = model(rushlight)
    for twin in (copy.deepcopy(net), pickle.loads(pickle.dumps(net))):
        assert twin[2].weight is twin[3].weight is not net[2].weight
        assert type(twin[0].bias) is nn.Parameter and twin[0].bias.requires_grad
        assert twin(rushlight.ones(3)).tolist() == net(rushlight.ones(3)).tolist()


@pytest.mark.parametrize(("source", "reader"), [(torch, rushlight), (rushlight, torch)])
def test_pickled_modules_have_pytorchs_paths_and_attributes(source, reader):
    class Renaming(pickle.Unpickler):
        def find_class(self, module, name):
            return super().find_class(module.replace(source.__name__, reader.__name__), name)

    net = source.nn.Sequential(source.nn.ReLU(), source.nn.Flatten(0))
    loaded = Renaming(io.BytesIO(pickle.dumps(net))).load()
    assert loaded(reader.tensor([[-1.0], [2.0]])).tolist() == [0, 2]
    assert list(vars(loaded[1])) == list(vars(reader.nn.Flatten()))


def test_vectors_of_parameters():
    def program(lib):
        net = model(lib)
        vector = lib.nn.utils.parameters_to_vector(net.parameters())
        lib.nn.utils.vector_to_parameters(vector * 2, net.parameters())
        return vector, list(net.parameters())

    assert agree(program)


@pytest.mark.parametrize("name", ["MSELoss", "L1Loss", "SmoothL1Loss"])
def test_losses_warn_of_broadcasting_and_old_flags(name):
    def program(lib):
        x = lib.tensor([[0.0], [3.0]], requires_grad=True)
        with pytest.warns(UserWarning, match="size_average"):
            loss = getattr(lib.nn, name)(size_average=False)
        with pytest.warns(UserWarning, match="Using a target size"):
            result = loss(x, lib.tensor([0.0, 0.5, 5.0]))
        return result, result.grad_fn.name(), lib.autograd.grad(result, x)

    assert agree(program)


def test_families_load_only_when_named():
    code = """
import sys
from rushlight import nn, optim
nn.Linear, optim.SGD
assert not {"rushlight.nn.modules.loss", "rushlight.optim.adam"} & set(sys.modules)
from rushlight.nn import *
assert MSELoss is nn.modules.loss.MSELoss and "MSELoss" in dir(nn)
"""
    subprocess.run([sys.executable, "-c", code], check=True)
