"""A compiled call's results have the history that the eager call's have."""

import copy
import gc
import weakref

import pytest

import rushlight as t
from rushlight import nn
from rushlight.engine.capture.autograd.folded import Stretch
from rushlight.nn import functional
from rushlight.testing import assert_close


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second, self.other = nn.Linear(4, 6), nn.Linear(6, 3), nn.Linear(4, 3)
        self.norm = nn.BatchNorm1d(6)


def chain(net, x):
    return net.second(net.norm(net.first(x)).tanh()).sigmoid()


def with_hidden(net, x):
    hidden = net.first(x).tanh()
    scores = net.second(hidden) + hidden[:, :3]
    return hidden, scores, scores.square().mean()


def apart(net, x):
    return net.first(x).exp(), net.other(x).sin()


def halves(net, x):
    return net.first(x).tanh().chunk(2, 1)


def views_of_inputs(net, x):
    return x.t(), net.first.weight[:2], (net.other(x) ** 2).flatten()


def with_inner_gradient(net, x):
    x = x.detach().requires_grad_()
    (slope,) = t.autograd.grad(net.first(x).tanh().sum(), x, create_graph=True)
    return slope * slope


def with_indices(net, x):
    values, places = net.first(x).max(1)
    return values * net.other(x)[t.arange(5), places % 3], places


def dropped(net, x):
    return functional.dropout(net.first(x).relu_(), 0.5)


def backward_twice(results, net, x):
    total(results).backward(retain_graph=True)
    total(results).backward()


def backward_after_freeing(results, net, x):
    total(results).backward()
    total(results).backward()


def each_alone(results, net, x):
    for each in results:
        each.sum().backward()


def last_alone(results, net, x):
    results[-1].sum().backward()


def hooked(results, net, x):
    seen = []
    for each in results:
        each.register_hook(lambda grad: seen.append(grad.sum()) or grad * 2)
        each.retain_grad()
    total(results).backward()
    return sorted(seen), [each.grad for each in results]


def hook_looks_at_history(results, net, x):
    results[-1].register_hook(lambda grad: grad * len(results[-1].grad_fn.name()))
    results[-1].sum().backward()


def hooked_leaves(results, net, x):
    seen = {}
    for name, each in net.named_parameters():
        each.register_hook(lambda grad, name=name: seen.update({name: grad}))
    results[0].sum().backward()
    return seen


def second_order(results, net, x):
    results[0].retain_grad()
    grads = t.autograd.grad(total(results), net.first.weight, create_graph=True)
    grads[0].square().sum().backward()
    return grads, results[0].grad


def selective(results, net, x):
    first = t.autograd.grad(total(results), net.first.weight, allow_unused=True)
    return first, t.autograd.grad(results[-1].sum(), net.other.bias, allow_unused=True)


def between_results(results, net, x):
    return t.autograd.grad(results[-1].sum(), results[0], allow_unused=True)


def batched(results, net, x):
    rows = t.randn(3, *results[-1].shape)
    weights = net.first.weight, net.other.weight
    return t.autograd.grad(results[-1], weights, rows, is_grads_batched=True, allow_unused=True)


def weight_overwritten(results, net, x):
    with t.no_grad():
        net.second.weight.mul_(2)
    total(results).backward()


def weight_overwritten_unseen(results, net, x):
    net.second.weight.data.mul_(2)
    total(results).backward()


def input_overwritten(results, net, x):
    x.detach().add_(1)
    t.autograd.grad(total(results), net.first.weight, create_graph=True)


def result_overwritten(results, net, x):
    results[0].mul_(3)
    total(results).backward()


def named(results, net, x):
    names = [repr(each).rpartition("grad_fn")[2] for each in results]
    total(results).backward()
    return names == [f"=<{each.grad_fn.name()}>)" for each in results], hash(tuple(names))


def profiled(results, net, x):
    with t.profiler.profile():
        total(results).backward()


def total(results):
    return sum((each * each.detach().cos()).sum() for each in results)


def outcome(function, use, net, requires_grad, seed):
    t.manual_seed(seed)
    net.zero_grad()
    leaf = t.randn(5, 4, requires_grad=requires_grad)
    x = leaf * 2
    results = function(net, x)
    results = results if isinstance(results, tuple) else (results,)
    values = [each.detach().clone() for each in results]
    try:
        found = use([each for each in results if each.requires_grad], net, x)
    except RuntimeError as error:
        return values, ["second time" in str(error), "modified" in str(error)]
    return values, found, leaf.grad, [each.grad for each in net.parameters()], [*net.buffers()]


FUNCTIONS = [chain, with_hidden, apart, halves, views_of_inputs, with_inner_gradient]
FUNCTIONS += [with_indices, dropped]
USES = [backward_twice, backward_after_freeing, each_alone, last_alone, hooked, hooked_leaves]
USES += [second_order, selective, between_results, batched, weight_overwritten, named, profiled]
USES += [weight_overwritten_unseen, input_overwritten, result_overwritten, hook_looks_at_history]


@pytest.mark.parametrize("requires_grad", [False, True])
@pytest.mark.parametrize("function", FUNCTIONS)
def test_results_serve_as_eager_ones(function, requires_grad):
    compiled, ours = t.compile(function, fullgraph=True), Net()
    theirs = copy.deepcopy(ours)
    for seed, use in enumerate([last_alone] * 4 + sorted(USES, key=lambda x: x is hooked_leaves)):
        expected = outcome(function, use, theirs, requires_grad, seed)
        found = outcome(compiled, use, ours, requires_grad, seed)
        assert_close(found, expected, msg=lambda text, use=use: f"{use.__name__}: {text}")


def test_a_plain_backward_pass_is_replayed_and_its_gradients_are_kept(monkeypatch):
    compiled, net, x = t.compile(with_hidden, fullgraph=True), Net(), t.randn(5, 4)
    for _ in range(5):
        compiled(net, x)[2].backward()
    monkeypatch.setattr(Stretch, "build", None)  # which makes the eager nodes
    grads = []
    for _ in range(2):
        net.zero_grad()
        compiled(net, x)[2].backward()
        grads.append(net.first.weight.grad)
    assert t.equal(*grads) and grads[0].data_ptr() != grads[1].data_ptr()


def test_calls_may_wait_for_one_backward_pass():
    cell, inputs = nn.GRUCell(3, 4), t.randn(6, 2, 3)
    found = []
    for step in (cell, t.compile(cell, fullgraph=True)):
        for _ in range(3):
            state = t.zeros(2, 4)
            cell.zero_grad()
            for x in inputs:
                state = step(x, state)
            state.square().sum().backward()
        found.append([each.grad for each in cell.parameters()])
    assert_close(*found)


def test_the_loss_of_a_whole_step_has_its_freed_history():
    net = Net()

    @t.compile(fullgraph=True)
    def step(x):
        net.zero_grad()
        loss = chain(net, x).square().mean()
        loss.backward()
        return loss

    for _ in range(5):
        loss = step(t.randn(5, 4))
        assert loss.requires_grad and loss.grad_fn.name() == "MeanBackward0"
        with pytest.raises(RuntimeError, match="second time"):
            loss.backward()


def test_a_graph_is_freed_without_the_collector():
    compiled, net = t.compile(with_hidden, fullgraph=True), Net()
    for _ in range(4):
        compiled(net, t.randn(5, 4))
    gc.disable()
    try:
        x = t.randn(5, 4)
        results, alive = compiled(net, x), weakref.ref(x)
        del x
        assert alive() is not None
        del results
        assert alive() is None
    finally:
        gc.enable()


def test_a_function_s_own_backward_runs_each_time():
    class Scaled(t.autograd.Function):
        factor = 1

        @staticmethod
        def forward(ctx, x):
            return x * 2

        @staticmethod
        def backward(ctx, grad):
            return grad * Scaled.factor

    compiled = t.compile(lambda x: Scaled.apply(x).sum())
    for factor in range(6):
        Scaled.factor, x = factor, t.ones(2, requires_grad=True)
        compiled(x).backward()
        assert x.grad.tolist() == [factor] * 2


def test_saved_tensor_hooks_see_every_call():
    compiled, net, counts = t.compile(chain), Net(), []
    for _ in range(4):
        compiled(net, t.randn(5, 4))
    for function in (chain, compiled, compiled):
        packed = []
        with t.autograd.graph.saved_tensors_hooks(
            lambda x, p=packed: p.append(0) or x, lambda x: x
        ):
            function(net, t.randn(5, 4)).sum().backward()
        counts.append(len(packed))
    assert counts == [counts[0]] * 3 and counts[0]
