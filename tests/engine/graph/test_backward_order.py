"""What users' code sees while backward runs, and which tensors a gradient may pass through."""

import threading

import pytest
from support import agree

import rushlight


def function(lib, backward, forward=lambda ctx, x: x.clone()):
    members = {"forward": staticmethod(forward), "backward": staticmethod(backward)}
    return type("Custom", (lib.autograd.Function,), members).apply


def leaves(lib, count):
    return [lib.ones(2, requires_grad=True) for _ in range(count)]


def negated_in_place(lib, h, how):
    if how == "function":
        return function(lib, lambda ctx, grad: grad.neg_())(h)
    if how == "tensor":
        h.register_hook(lambda grad: grad.neg_())
    else:
        h.grad_fn.register_prehook(lambda grads: (grads[0].neg_(),))
    return h


@pytest.mark.parametrize("selective", [False, True])
@pytest.mark.parametrize("how", ["function", "tensor", "node"])
def test_a_later_write_to_a_shared_gradient_spares_a_leaf(how, selective):
    def program(lib):
        x, p = leaves(lib, 2)
        loss = ((negated_in_place(lib, x * 3, how) + p) * 2).sum()
        loss.backward(inputs=[x, p] if selective else None)
        return x.grad, p.grad

    assert agree(program)


def test_a_leafs_own_hook_spares_its_sibling():
    x, p = leaves(rushlight, 2)
    x.register_hook(lambda grad: grad.neg_())
    ((x + p) * 2).sum().backward()
    assert (x.grad.tolist(), p.grad.tolist()) == ([-2, -2], [2, 2])


def test_a_backward_may_return_its_workspace():
    def program(lib):
        workspace, (x, y) = lib.zeros(2), leaves(lib, 2)
        through = function(lib, lambda ctx, grad: workspace.copy_(grad))
        (through(x) * 2 + through(y) * 3).sum().backward()
        return x.grad, y.grad

    assert agree(program)


def test_a_hook_sees_exactly_the_leaves_that_are_complete():
    def program(lib):
        (early, shared, late), seen = leaves(lib, 3), []
        h = early * shared
        h.register_hook(lambda _: seen.extend(t.grad is None for t in (early, shared, late)))
        (h * shared * late).sum().backward()
        return seen, shared.grad

    assert agree(program)


@pytest.mark.parametrize("materialize", [True, False])
def test_functions_and_hooks_run_where_no_gradient_arrives(materialize):
    def program(lib):
        (x, y), log = leaves(lib, 2), []

        def forward(ctx, x):
            ctx.set_materialize_grads(materialize)
            return x.clone()

        def backward(ctx, grad):
            log.append(grad)
            return lib.ones(2)

        h = function(lib, backward, forward)(x).exp().split(1)[0] * y
        h.register_hook(log.append)
        y.register_hook(log.append)
        function(lib, lambda ctx, grad: None)(h).sum().backward()
        return log, x.grad, y.grad

    assert agree(program, strides=False)


@pytest.mark.parametrize("thawed", [False, True])
@pytest.mark.parametrize("view", ["x.view(2)", "x[:]", "x.split(2)[0]", "x[None].t()[:, 0]"])
@pytest.mark.parametrize("then", ["None", "fixed.requires_grad_()", "x.detach().add_(1)"])
def test_a_view_from_before_requires_grad(view, then, thawed):
    def program(lib):
        x = lib.ones(2, requires_grad=thawed).requires_grad_(False).mul_(3)
        fixed = eval(view)
        x.requires_grad_()
        eval(then)
        (x * fixed[:]).sum().backward()
        return x.grad, fixed.requires_grad, fixed.is_leaf and fixed.grad

    if "split" not in view or "add_" not in then:  # PyTorch refuses that pair
        assert agree(program)


def test_a_view_keeps_its_own_history_when_its_base_is_frozen_or_thawed():
    def program(lib):
        x, y = lib.ones(2), lib.ones(2, requires_grad=True)
        own, derived = x[:].requires_grad_(), y[:]
        x.requires_grad_()
        y.requires_grad_(False)
        (own * 2).sum().backward()
        return x.grad, own.grad, derived.requires_grad

    assert agree(program)


def test_inference_mode_holds_until_it_is_turned_off():
    def program(lib):
        x, seen = lib.ones(2, requires_grad=True), []
        with lib.inference_mode():
            for block in (lib.enable_grad, lambda: lib.set_grad_enabled(True), lib.no_grad):
                with block():
                    seen += [lib.is_grad_enabled(), (x * 2).requires_grad]
            with lib.inference_mode(False):
                seen += [lib.is_grad_enabled(), (x * 2).requires_grad]
            seen.append(lib.is_grad_enabled())
        return seen, lib.is_grad_enabled(), lib.is_inference_mode_enabled()

    assert agree(program)


def stream(block):
    with block():
        yield 1


@pytest.mark.parametrize("block", [rushlight.no_grad, rushlight.inference_mode])
@pytest.mark.parametrize("enabled", [False, True])
def test_a_generators_block_may_end_on_another_thread(block, enabled):
    tokens = stream(block)
    thread = threading.Thread(target=next, args=(tokens,))
    thread.start()
    thread.join()
    with rushlight.set_grad_enabled(enabled):
        assert list(tokens) == []
        assert rushlight.is_grad_enabled() == enabled
    assert rushlight.is_grad_enabled()


def test_a_generators_block_may_outlive_the_one_around_it():
    tokens = stream(rushlight.no_grad)
    with rushlight.no_grad():
        next(tokens)
    assert rushlight.is_grad_enabled()
    tokens.close()
    assert rushlight.is_grad_enabled()


@pytest.mark.parametrize("layer", ["ReLU(inplace=True)", "Identity()", "Tanh()"])
def test_a_module_with_a_backward_hook_shares_its_inputs(layer):
    def program(lib):
        module = eval(f"lib.nn.{layer}")
        module.register_full_backward_hook(lambda *_: None)
        x = lib.tensor([-1.0, 1.0], requires_grad=True) * 1
        module(x).detach().mul_(2)
        return x

    assert agree(program) == ("inplace" not in layer)


def test_memory_made_under_inference_mode_is_marked():
    def program(lib):
        before, elsewhere = lib.ones(2), []
        with lib.inference_mode():
            made = [before + 1, lib.tensor([1.0]), lib.empty(1 << 20), before.to_sparse()]
            made += [lib.from_numpy(before.numpy()), before.view(2), before.data, before.add_(1)]
            made[0].mul_(2)
            with lib.inference_mode(False):
                made.append(before + 1)
            thread = threading.Thread(target=lambda: elsewhere.append(before + 1))
            thread.start()
            thread.join()
        made += [made[0][:1], made[0].data, made[0].clone(), *elsewhere]
        return [(each.is_inference(), lib.is_inference(each)) for each in made]

    assert agree(program)


def test_transforms_differentiate_under_inference_mode():
    x = rushlight.tensor([1.0, 2.0])
    with rushlight.inference_mode():
        slopes = [
            rushlight.func.grad(lambda x: x.dot(x))(x),
            rushlight.func.jacfwd(lambda x: x.dot(x))(x),
            rushlight.autograd.functional.jacobian(lambda x: x.dot(x), x),
        ]
    assert [each.tolist() for each in slopes] == [[2, 4]] * 3
