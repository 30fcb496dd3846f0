"""Weight and spectral norm, parametrizations, lazy layers and the other wrappers of modules."""

import copy
import importlib
import pickle

import pytest
from support import agree

import rushlight

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")


def trained(torch, module, *shape):
    """Two calls and a backward pass; everything that they leave behind."""
    x = torch.randn(*shape, dtype=torch.float32)
    outputs = [module(x), module(x + 1)]
    (outputs[0] * outputs[1]).sum().backward()
    grads = {name: each.grad for name, each in module.named_parameters()}
    return outputs, grads, dict(module.state_dict()), repr(module), sorted(vars(module))


NORMS = {
    "weight hook": lambda utils, layer: utils.weight_norm(layer),
    "weight hook, whole": lambda utils, layer: utils.weight_norm(layer, dim=None),
    "spectral hook": lambda utils, layer: utils.spectral_norm(layer, n_power_iterations=2),
    "weight": lambda utils, layer: utils.parametrizations.weight_norm(layer, dim=1),
    "spectral": lambda utils, layer: utils.parametrizations.spectral_norm(layer),
}


@pytest.mark.parametrize("kind", NORMS)
def test_norms_train_and_come_off(kind):
    def program(torch):
        torch.manual_seed(0)
        utils = torch.nn.utils
        layer = NORMS[kind](utils, torch.nn.ConvTranspose1d(3, 4, 2))
        seen = [trained(torch, layer, 2, 3, 5), dict(layer.state_dict()._metadata)]
        seen = copy.deepcopy(seen[0][1:]), seen[0][0], seen[1]
        if "hook" not in kind:
            utils.parametrize.remove_parametrizations(layer.eval(), "weight")
        else:
            getattr(utils, f"remove_{kind.split()[0]}_norm")(layer)
        return seen, dict(layer.state_dict()), repr(layer), len(layer._forward_pre_hooks)

    assert agree(program, strides=False, slack=10)


def test_the_newer_weight_norm_reads_the_older_ones_keys():
    nn = rushlight.nn
    old = nn.utils.weight_norm(nn.Linear(3, 2))
    new = nn.utils.parametrizations.weight_norm(nn.Linear(3, 2))
    new.load_state_dict(old.state_dict())
    assert rushlight.equal(new.weight, old.weight)


def test_spectral_norm_reads_its_first_format_and_pickles():
    nn, x = rushlight.nn, rushlight.ones(3)
    old, new = (nn.utils.spectral_norm(nn.Linear(3, 2)) for _ in range(2))
    expected = old(x)
    entries = old.state_dict() | {"weight": old.weight}
    del entries["weight_v"]
    new.load_state_dict(entries)
    assert rushlight.allclose(pickle.loads(pickle.dumps(new)).eval()(x), expected)


def test_importing_a_file_leaves_the_function_of_its_name():
    module = importlib.import_module("rushlight.nn.utils.weight_norm")
    assert rushlight.nn.utils.weight_norm is module.weight_norm


def test_parametrizations_chain_invert_cache_and_copy():
    def program(torch):
        nn, tools, calls = torch.nn, torch.nn.utils.parametrize, []

        class Doubled(nn.Module):
            def forward(self, x):
                calls.append(1)
                return 2 * x

            def right_inverse(self, x):
                return x / 2

        torch.manual_seed(0)
        layer = nn.Linear(2, 2)
        weight = layer.weight
        for name, each in (("weight", Doubled()), ("weight", nn.Tanh()), ("bias", Doubled())):
            tools.register_parametrization(layer, name, each)
        layer.bias = torch.ones(2)
        with tools.cached():
            same = layer.weight is layer.weight
        twin = copy.deepcopy(layer)
        seen = [twin.weight, twin.bias, repr(twin), same, len(calls)]
        other = tools.transfer_parametrizations_and_params(twin, nn.Linear(2, 2))
        seen += [other.weight, tools.type_before_parametrizations(other) is nn.Linear]
        tools.remove_parametrizations(layer, "weight")
        seen += [tools.is_parametrized(layer), tools.is_parametrized(layer, "weight")]
        tools.remove_parametrizations(layer, "bias", leave_parametrized=False)
        return seen, layer.weight is weight, dict(layer.state_dict()), type(layer) is nn.Linear

    assert agree(program)


@pytest.mark.parametrize(
    "misuse",
    [
        lambda nn, u: u.parametrize.register_parametrization(nn.Linear(2, 2), "x", nn.Tanh()),
        lambda nn, u: u.parametrize.register_parametrization(
            nn.Linear(2, 2), "weight", nn.Flatten(0)
        ),
        lambda nn, u: u.parametrize.remove_parametrizations(nn.Linear(2, 2), "weight"),
        lambda nn, u: pickle.dumps(u.parametrizations.weight_norm(nn.Linear(2, 2))),
        lambda nn, u: u.weight_norm(u.weight_norm(nn.Linear(2, 2))),
        lambda nn, u: u.weight_norm(nn.LazyLinear(2)),
        lambda nn, u: u.remove_spectral_norm(nn.Linear(2, 2)),
        lambda nn, u: u.skip_init(nn.ReLU),
        lambda nn, u: nn.LazyLinear(2).weight.shape,
        lambda nn, u: nn.LazyLinear(2).weight.numel(),
        lambda nn, u: nn.LazyLinear(2).weight + 1,
    ],
)
def test_misuse_raises(misuse):
    assert not agree(lambda torch: misuse(torch.nn, torch.nn.utils))


def lazy_model(nn):
    return nn.Sequential(
        nn.LazyConv1d(4, 3, groups=2),
        nn.LazyBatchNorm1d(),
        nn.LazyConvTranspose1d(3, 2, bias=False),
        nn.Flatten(),
        nn.LazyLinear(2),
    )


def test_lazy_layers_become_ordinary_ones():
    def program(torch):
        torch.manual_seed(0)
        model = lazy_model(torch.nn).double().float()
        model[0] = copy.deepcopy(model[0])
        model.load_state_dict(model.state_dict())
        before, parameters = repr(model), list(model.parameters())
        optimizer = torch.optim.SGD(parameters, lr=0.1)
        seen = trained(torch, model, 3, 2, 6)
        optimizer.step()
        loaded = lazy_model(torch.nn)
        loaded.load_state_dict(model.state_dict())
        kept = [a is b for a, b in zip(parameters, model.parameters(), strict=True)]
        return before, seen, kept, sorted(vars(model[0])), loaded(torch.randn(3, 2, 6))

    assert agree(program, slack=20)


def test_lazy_instance_norm_has_parameters_and_statistics():
    def program(torch):
        torch.manual_seed(0)
        return trained(torch, torch.nn.LazyInstanceNorm1d(), 2, 3, 4)

    assert agree(program, slack=20)


def test_skip_init_draws_nothing():
    def program(torch):
        torch.manual_seed(0)
        layer = torch.nn.utils.skip_init(torch.nn.Linear, 3, 2)
        return layer.weight.shape, layer.weight.device, layer.weight.requires_grad, torch.rand(2)

    assert agree(program)


def test_data_parallel_calls_its_module():
    def program(torch):
        torch.manual_seed(0)
        return trained(torch, torch.nn.DataParallel(torch.nn.Linear(3, 2)), 4, 3)

    assert agree(program)
