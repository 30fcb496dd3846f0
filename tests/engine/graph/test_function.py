"""`autograd.Function`, and the checks of gradients that users run on theirs."""

import gc
import weakref

import pytest
from support import agree

import rushlight
from rushlight.autograd import gradcheck, gradgradcheck


def leaf(torch, data=(1.0, 2.0, 3.0)):
    return torch.tensor(data, dtype=torch.float64, requires_grad=True)


def define(torch, forward, backward, **others):
    members = {"forward": forward, "backward": backward, **others}
    members = {name: staticmethod(member) for name, member in members.items()}
    return type("Mine", (torch.autograd.Function,), members).apply


def exp(torch, wrap=lambda backward: backward):
    def forward(ctx, x):
        y = x.exp()
        ctx.save_for_backward(y, None)
        return y

    return define(torch, forward, wrap(lambda ctx, g: g * ctx.saved_tensors[0]))


def identity(torch):
    return define(torch, lambda ctx, x: x, lambda ctx, g: -g)


def doubling_in_place(torch):
    def forward(ctx, x):
        ctx.mark_dirty(x)
        return x.mul_(2)

    return define(torch, forward, lambda ctx, g: g * 7)


def saved_output_is_differentiable(torch):
    x = leaf(torch)
    y = exp(torch)(x)
    (first,) = torch.autograd.grad(y.sum(), x, create_graph=True)
    return y, first, torch.autograd.grad(first.sum(), [x, y])


def grad_fn_is_the_ctx_and_takes_any_attribute(torch):
    seen = []

    def forward(ctx, x, k, other):
        ctx.order, ctx.edges, ctx.saved, ctx.spec, ctx.rule, ctx.hooks = k, 1, 2, 3, 4, 5
        seen.extend([ctx, ctx.needs_input_grad, torch.is_grad_enabled()])
        return x * k

    x = leaf(torch)
    y = define(torch, forward, lambda ctx, g: (g * ctx.order, None, None))(x, 4, x.detach())
    y.sum().backward()
    edges = [edge is None for edge, _ in y.grad_fn.next_functions]
    return y.grad_fn is seen.pop(0), type(y.grad_fn).__name__, y.grad_fn.order, seen, edges, x.grad


def several_outputs(torch):
    log = []

    def forward(ctx, x, materialize):
        ctx.set_materialize_grads(materialize)
        constant = x + 1
        ctx.mark_non_differentiable(constant)
        return x * 2, "text", x * 3, constant, x.long()

    def backward(ctx, *grads):
        log.append(grads)
        return grads[2] * 3, None, None

    x = leaf(torch)
    for materialize in (True, False):
        outputs = define(torch, forward, backward)(x, materialize)
        outputs[2].sum().backward()
    return outputs, log, x.grad


def setup_context_sees_defaults(torch):
    def setup_context(ctx, inputs, output):
        ctx.k = inputs[1]

    scale = define(
        torch, lambda x, k=3: x * k, lambda ctx, g: (g * ctx.k, None), setup_context=setup_context
    )
    x = leaf(torch)
    (scale(x) + scale(x, k=10)).sum().backward()
    return x.grad


def outputs_that_are_inputs_or_views(torch):
    x = leaf(torch)
    same = identity(torch)(x)
    part = define(torch, lambda ctx, x: x[1:], lambda ctx, g: g.sum().expand(3))(x * 2)
    (same.sum() + (part * part).sum()).backward()
    with torch.no_grad():
        unrecorded = identity(torch)(x.detach())
    return same is x, same._base is x, x.is_leaf, part, x.grad, unrecorded


def dirty_inputs(torch):
    x = leaf(torch)
    whole, base = x * 1, x * 1
    returned = doubling_in_place(torch)(whole)
    doubling_in_place(torch)(base[1:])
    (whole + base).sum().backward()
    return returned is whole, whole, base, x.grad


def gradients_are_reduced_and_converted(torch):
    x = leaf(torch)
    define(torch, lambda ctx, x: x.sum(), lambda ctx, g: torch.ones(2, 3))(x).backward()
    return x.grad


def unread_saved_tensors_may_change(torch):
    x = leaf(torch)
    hidden = x * 2
    y = define(torch, lambda ctx, x: ctx.save_for_backward(x) or x * 1, lambda ctx, g: g)(hidden)
    hidden.zero_()
    y.sum().backward()
    return x.grad


def backward_may_run_the_engine(torch):
    def backward(ctx, g):
        x = ctx.saved_tensors[0].detach().requires_grad_()
        with torch.enable_grad():
            (x * x).backward(g)
        return x.grad

    x = leaf(torch)
    define(torch, lambda ctx, x: ctx.save_for_backward(x) or x * x, backward)(x).sum().backward()
    return x.grad


def saved_tensors_pass_through_hooks(torch):
    x = leaf(torch)
    with torch.autograd.graph.saved_tensors_hooks(lambda t: [t * 2], lambda packed: packed[0]):
        y = exp(torch)(x)
    y.sum().backward()
    return x.grad


@pytest.mark.parametrize(
    "program",
    [
        saved_output_is_differentiable,
        grad_fn_is_the_ctx_and_takes_any_attribute,
        several_outputs,
        setup_context_sees_defaults,
        outputs_that_are_inputs_or_views,
        dirty_inputs,
        gradients_are_reduced_and_converted,
        unread_saved_tensors_may_change,
        backward_may_run_the_engine,
        saved_tensors_pass_through_hooks,
    ],
)
def test_agrees(program):
    assert agree(program, strides=False)


@pytest.mark.parametrize(
    "mistake",
    [
        "returning(lambda g: g)",
        "returning(lambda g: (g, None, g))",
        "returning(lambda g: (g, g))",
        "returning(lambda g: (g[:2], None))",
        "returning(lambda g: (1.0, None))",
        "y = exp(torch)(x); y.add_(1); y.sum().backward()",
        "y = exp(torch)(x).sum(); y.backward(); y.backward()",
        "identity(torch)(x * 1).mul_(2)",
        "identity(torch)(x * 1)[1:].mul_(2)",
        "h = x * 1; y = identity(torch)(h); h.mul_(2); y.sum().backward()",
        "doubling_in_place(torch)(x)",
        "define(torch, lambda ctx, x: ctx.mark_dirty(x) or x * 2, None)(x * 1)",
        "define(torch, lambda ctx, x: ctx.save_for_backward(1) or x * 2, None)(x)",
        "y = exp(torch, torch.autograd.function.once_differentiable)(x)\n"
        "torch.autograd.grad((y * y).sum(), x, create_graph=True)[0].sum().backward()",
    ],
)
def test_refuses(mistake):
    def program(torch):
        x = leaf(torch)

        def returning(grads):
            define(torch, lambda ctx, x, k: x * k, lambda ctx, g: grads(g))(x, 2).sum().backward()

        exec(mistake, globals() | {"torch": torch, "x": x, "returning": returning})

    assert not agree(program)


def test_a_saved_output_makes_no_cycle():
    apply = exp(rushlight)
    gc.disable()
    try:
        y = apply(leaf(rushlight))
        watched = [weakref.ref(each) for each in (y, y.grad_fn, y._node.edges[0])]
        del y
        assert [each() for each in watched] == [None] * 3
    finally:
        gc.enable()


def test_gradcheck_tells_right_from_wrong():
    x = leaf(rushlight)
    z = rushlight.tensor([1 + 2j, -1j], dtype=rushlight.complex128, requires_grad=True)
    assert gradcheck(exp(rushlight), x)
    assert gradcheck(lambda z, k, x: (z * z * k, z * x.sum(), x.long()), (z, 2j, x + 0.5))
    assert not gradcheck(identity(rushlight), x, raise_exception=False)
    assert not gradcheck(lambda x: x.detach() * 2, x, raise_exception=False)
    with pytest.raises(gradcheck.GradcheckError, match="output 1 with respect to input 0"):
        gradcheck(lambda x: (x * 2, identity(rushlight)(x)), x)
    assert x.tolist() == [1, 2, 3] and x.grad is None


def test_gradgradcheck_finds_a_backward_that_is_not_differentiable():
    def forward(ctx, x):
        ctx.slope = 2 * x
        return x * x

    square, x = define(rushlight, forward, lambda ctx, g: g * ctx.slope), leaf(rushlight)
    assert gradgradcheck(exp(rushlight), x, gen_non_contig_grad_outputs=True)
    assert gradcheck(square, x)
    assert not gradgradcheck(square, x, raise_exception=False)
