"""Random compositions of the function transforms, and their finer points, beside PyTorch."""

import random

import numpy as np
import pytest
import torch
from support import agree

import rushlight


def numbers(library, *shape, seed=0):
    values = np.random.default_rng([seed, *shape]).standard_normal(shape)
    return library.from_numpy(np.asarray(values * 0.7))


# PyTorch's own higher derivatives of these two are wrong in some orders, so it gets other forms.
def layer_norm(t, x, weight, bias):
    if t is rushlight:
        return t.nn.functional.layer_norm(x, (3,), weight, bias)
    return (x - x.mean()) * (x.var(correction=0) + 1e-5).rsqrt() * weight + bias


def solve(t, a, b):
    return t.linalg.solve(a, b) if t is rushlight else a.inverse() @ b


def written(t, w, x):
    h = (x * w[0]).clone()  # PyTorch can't write to a product's tangent of zeros
    h[1:].add_(w[1, 1:] * x[0])
    h[0] = w[2, 2] * x[1]
    return h.sin()


def frozen(t, w, x):
    with t.no_grad():
        scale = (w @ x).cos()
    return scale * x.sin() * w.detach().sum(0) + (w * w).sum(1) * x


def convolved(t, w, x):
    images = (w[:, None] * x[:, None] + x).view(1, 1, 3, 9).repeat(2, 1, 1, 1)
    found = t.nn.functional.conv2d(images, w.view(3, 1, 1, 3), w[0], padding=1).tanh()
    return t.nn.functional.max_pool2d(found, 2).mean((0, 2, 3))


# Each takes a [3, 3] matrix and a vector of 3, and gives such a vector.
BODIES = [
    lambda t, w, x: t.nn.functional.linear(x, w, w[0]).tanh(),
    lambda t, w, x: ((w * 2).t() @ x.sin()).softmax(0) * w.sum(),
    lambda t, w, x: layer_norm(t, w @ x, w[0], w[1]),
    lambda t, w, x: t.cat([w[0, :1] * x[2], (x * w.diag())[1:]]).relu().square() + x.cos(),
    lambda t, w, x: w[t.tensor([2, 0, 2])].exp().cumsum(0).mv(x * x),
    lambda t, w, x: solve(t, w + 4 * t.eye(3), x).sin(),
    lambda t, w, x: t.take(w * x, t.tensor([1, 8, 1])).sigmoid() * w.max(0).values,
    lambda t, w, x: t.stack([*w.unbind(0), x]).logsumexp(0) * x.var(),
    written,
    frozen,
    convolved,
]


def transformed(t, kind, f, at):
    """Another function of the same kind, which transforms `f` by its argument `at`."""
    func = t.func

    def of_one(w, x):
        return (lambda w: f(w, x), lambda x: f(w, x))[at], (w, x)[at]

    def condensed(result):
        return (result.reshape(3, -1) * numbers(t, result.numel() // 3)).sum(1).sin()

    def scalar(w, x):
        return (f(w, x) * numbers(t, 3)).sum()

    def mapped(w, x):
        g, given = of_one(w, x)
        return func.vmap(g)(t.stack([given, given.cos()]))

    def pulled(w, x):
        output, pull_back = func.vjp(*of_one(w, x))
        return pull_back(output + x)[0]

    def pulled_rows(w, x):
        return func.vmap(func.vjp(*of_one(w, x))[1])(w[:2] * x)[0]

    def pushed(w, x):
        g, given = of_one(w, x)
        return sum(func.jvp(g, (given,), (given.sin(),)))

    inner = {
        "grad": func.grad(scalar, at),
        "jacrev": func.jacrev(f, at),
        "chunks": func.jacrev(f, at, chunk_size=2),
        "jacfwd": func.jacfwd(f, at),
        "hessian": func.hessian(scalar, at),
        "vmap": mapped,
        "vjp": pulled,
        "rows": pulled_rows,
        "jvp": pushed,
    }[kind]
    return lambda w, x: condensed(inner(w, x))


KINDS = "grad grad jacrev chunks jacfwd hessian vmap vmap vmap vjp rows jvp".split()


@pytest.mark.parametrize("seed", range(150))
def test_a_random_composition(seed):
    rng = random.Random(seed)
    body = BODIES[seed % len(BODIES)]
    steps = [(rng.choice(KINDS), rng.randrange(2)) for _ in range(rng.randint(2, 3))]
    is_tracked = rng.random() < 0.5

    def program(t):
        def f(w, x):
            return body(t, w, x)

        for kind, at in steps:
            f = transformed(t, kind, f, at)
        w = numbers(t, 3, 3).requires_grad_(is_tracked)
        result = f(w, numbers(t, 3, seed=1))
        if not result.requires_grad:
            return [result.numpy()]
        result.sum().backward()
        return [result.detach().numpy(), w.grad.numpy()]

    for ours, theirs in zip(program(rushlight), program(torch), strict=True):
        np.testing.assert_allclose(ours, theirs, 1e-7, 1e-9)


def functions_of(t):
    """Functions of each kind that `vmap` takes, and one that it refuses."""

    class Generated(t.autograd.Function):
        generate_vmap_rule = True

        @staticmethod
        def forward(x, w, power):
            return x**power * w, w.exp(), x > 0

        @staticmethod
        def setup_context(ctx, inputs, output):
            ctx.save_for_backward(*inputs[:2], output[1])
            ctx.mark_non_differentiable(output[2])
            ctx.power = inputs[2]

        @staticmethod
        def backward(ctx, grad, other, _):
            x, w, grown = ctx.saved_tensors
            of_x = grad * ctx.power * x ** (ctx.power - 1) * w
            return of_x, grad * x**ctx.power + other * grown, None

    class Opaque(t.autograd.Function):
        @staticmethod
        def forward(x, w):
            return t.from_numpy(np.sin(x.detach().numpy()) * w.detach().numpy())

        @staticmethod
        def setup_context(ctx, inputs, output):
            ctx.save_for_backward(*inputs)

        @staticmethod
        def backward(ctx, grad):
            x, w = ctx.saved_tensors
            return grad * x.cos() * w, grad * x.sin()

    class Ruled(Opaque):
        @staticmethod
        def vmap(info, in_dims, x, w):
            assert in_dims == (0, None) and info.batch_size == len(x)
            return Ruled.apply(x, w).movedim(0, -1), x.ndim - 1

    class Straight(Opaque):
        @staticmethod
        def vmap(info, in_dims, x, w):
            return (x.sin() * w).detach(), 0

    def generated(x, w):
        # PyTorch's rule counts the gradient of an output that the samples share once for each.
        first, second, mask = (Generated.forward if t is torch else Generated.apply)(x, w, 3)
        return first + second * mask

    return {
        "generated": generated,
        "ruled": Ruled.apply,
        "straight": Straight.apply,
        "opaque": Opaque.apply,
    }


def operator_of(t, ruled):
    @t.library.custom_op(
        f"mapped::scale{int(ruled)}", mutates_args=(), schema="(Tensor x, float by) -> Tensor"
    )
    def scale(x, by):
        return t.from_numpy(x.numpy() * by)

    scale.register_autograd(lambda ctx, grad: (scale(grad, 2.0), None))
    if ruled:
        scale.register_vmap(lambda info, dims, x, by: (scale(x, by) + info.batch_size, dims[0]))
    return lambda x: scale(x, 2.0)


def hooked(w, x):
    shared = w.sin()
    own = shared @ x
    shared.register_hook(lambda grad: grad * grad.sum())
    own.register_hook(lambda grad: grad / grad.norm())
    return own.tanh().sum()


def without_statistics(t):
    return t.func.replace_all_batch_norm_modules_(t.nn.Sequential(t.nn.BatchNorm1d(3).double()))


def after_backward(result, *leaves):
    result.sin().sum().backward()
    return [result, *(each.grad for each in leaves)]


def under_autocast(t, function, *args):
    with t.autocast("cpu"):
        return function(*args)


CASES = """
# What requires grad afterwards
grad(lambda x: x.sin().sum())(x), grad(lambda x: x.sin().sum())(p)
func.grad_and_value(lambda x: x.sin().sum() + p.sum())(x)
grad(lambda x: ((x * x).sum(), {"own": x * 2, "outer": p * x}), has_aux=True)(x)
grad(lambda a, b: (a * a).sum() + (b * b).sum(), (0, 1))(x, p)
t.no_grad()(grad(lambda x: (x * p).sin().sum()))(p)
t.no_grad()(jacrev(lambda x: (x * p).sin()))(x)
jacrev(t.relu)(p), jacrev(t.relu)(x), hessian(lambda x: x.sum())(x)
vjp(t.sin, x)[0], vjp(t.sin, x)[1](x), vjp(t.sin, x)[1](p), vjp(t.sin, p)[1](x, create_graph=False)
(lambda pull: grad(lambda v: pull(v)[0].square().sum())(x))(vjp(t.sin, x)[1])
grad(lambda x: t.no_grad()(grad(lambda y: (x * y * y).sum()))(x).dot(x))(x)
t.inference_mode()(lambda: grad(lambda x: x.sin().sum())(x).clone())().tolist()
after_backward(vmap(grad(lambda w, x: (w @ x).tanh().sum()), (None, 0))(q, rows), q)
after_backward(grad(lambda x: (x.sin().sum(), x.cos() * p), has_aux=True)(x)[1], p)
# Nested gradients are not confused
grad(lambda x: x * grad(lambda y: x + y)(x))(x[0]), grad(lambda x: x * grad(lambda y: x * y)(x))(x[0])
grad(lambda a, b: (a * b.sin()).sum(), (0, 1))(p, p)
grad(lambda x: t.autograd.grad(x.sin().sum(), x, create_graph=True)[0].sum())(x)
vmap(lambda r: grad(lambda w: vmap(lambda s: grad(lambda v: (v * r).dot(w * s))(w))(rows).var())(x))(rows)
vmap(vmap(grad(lambda w, a, b: (w * a).sin().dot(w * b)), (None, None, 0)), (None, 0, None))(x, rows, w)
vmap(vmap(grad(lambda w, a: (w * a).sin().sum()), (0, None)), (None, 0))(w, rows)
vmap(grad(lambda w, x: w.square().sum()), (None, 0))(w, rows), vmap(grad(lambda x: w.sum()))(rows)
vmap(grad(lambda w, x: (w @ x).sum() if w.sum() > -9 else None), (None, 0))(w, rows)
vmap(grad(hooked), (None, 0))(w, rows), jacrev(hooked)(w, x)
# Arguments and trees
grad(lambda a, b, c=1: (a["k"][0] * b * c).sum(), (-1, 0))({"k": [x, w]}, x.cos(), c=3)
jacrev(lambda a, b: {"s": a.sum(), "m": (a * b, b.float())}, (0, 1), chunk_size=4)(x, w)
jacrev(lambda a: (a.sin(), a), has_aux=True, chunk_size=1)(w), jacrev(t.sin)(x[0]), jacrev(t.sin)(x[:0])
hessian(lambda a: {'s': a.prod(), 'm': (w * a * p).sin(), 'c': w})(x), hessian(t.sin)(x[:0])
vmap(hessian(lambda a, b: (a * b).softmax(0)), (None, 0))(p, rows), hessian(t.sin)(x[:1])
after_backward(hessian(lambda a: F.linear(a, q).tanh())(p), p, q)
hessian(lambda a: convolved(t, w, a))(x), hessian(lambda a: convolved(t, a, x))(w)
jacrev(hessian(lambda a: (w @ a).sin()))(x), func.jacfwd(hessian(lambda a: (w @ a).sin()))(x)
hessian(lambda a, b: (a @ b).sin(), (0, 1))(w, x), vjp(lambda a: {"k": a * a}, x)[1]({"k": x})
vmap(jacrev(t.sin))(rows[:0]), vmap(grad(lambda w, x: (w @ x).sum()), (None, 0))(w, rows[:0])
vmap(jacrev(lambda x: t.take(x, t.tensor([0, 0]))), chunk_size=3)(rows)
grad(lambda z: z.abs().sum())(x * (1 + 2j)), vjp(lambda z: z * z, x * 1j)[1](x * (1 + 1j))
grad(lambda x: x)(x)
grad(lambda x: (x.sum(), x))(x)
grad(lambda x: x.sum(), has_aux=True)(x)
grad(lambda x: x.sum(), 1)(x)
grad(lambda x: x.sum(), (0, -1))(x)
grad(lambda x: x.sum(), ())(x)
grad(lambda x: x.sum(), [0])(x)
grad(lambda x: x.sum())(x.long())
grad(lambda x: x)(1.0)
grad(lambda x: x.add_(1).sum())(x)
grad(lambda x: x.add_(1).sum())(p * 2)
vjp(lambda x: x.long(), x)
vjp(lambda x: (), x)
vjp(lambda x: (x, x), x)[1]([x, x])
vjp(t.sin, x)[1](w)
jacrev(t.sin, chunk_size=0)
jacrev(t.sin)(x * 1j)
vmap(lambda x: (x * p).sum().backward())(rows)
vmap(lambda x: t.autograd.grad((x * p).sum(), p))(rows)
grad(lambda w: vmap(lambda x: t.autograd.grad(w.dot(x), w)[0])(rows).sum())(x)
# Modules
vmap(grad(loss), (None, 0))(dict(model.named_parameters()), rows)
vmap(grad(loss), (0, None))(func.stack_module_state([model, model])[0], x)
jacrev(loss)({"0.weight": w}, x), hessian(loss)({"0.bias": x}, x)
under_autocast(t, vmap(grad(lambda w, x: F.linear(x, w).sum()), (None, 0)), w.float(), rows.float())
under_autocast(t, jacrev(lambda x: F.linear(x, w.float())), x.float())
vmap(grad(lambda w, i: F.embedding(i, w, 1).sin().sum()), (None, 0))(w, t.tensor([[0, 0], [1, 2]]))
vmap(jacrev(without_statistics(t)))(t.stack([w, w.cos()])), list(without_statistics(t).state_dict())
# Batches of gradients
t.autograd.grad((p * q).sin(), (p, q), w.expand(2, 3, 3), is_grads_batched=True, create_graph=True)
t.autograd.grad(p.sin(), (p, q), rows, is_grads_batched=True, allow_unused=True)
t.autograd.grad(p.sin(), p, x, is_grads_batched=True)
(lambda y: vmap(lambda v: t.autograd.grad(y, p, v, retain_graph=True))(rows))(p.sin())
functional.jacobian(lambda a, b: (a @ b, b.sum()), (w, x), vectorize=True)
functional.jacobian(t.sin, p, create_graph=True, vectorize=True)
functional.jacobian(lambda a, b: (a @ b, b.sum()), (w, x), vectorize=True, strategy="forward-mode")
functional.hessian(lambda a, b: (a @ b).sin().sum(), (w, x), vectorize=True)
functional.hessian(t.prod, x, vectorize=True, outer_jacobian_strategy="forward-mode").detach()
functional.jacobian(t.sin, x, strict=True, vectorize=True)
functional.jacobian(t.sin, x, strategy="forward-mode")
functional.jacobian(t.sin, x, strategy="sideways")
# Functions and custom operators
vmap(generated, (0, None))(rows, x), vmap(vmap(generated, (None, 0)), (0, None))(rows, w)
after_backward(vmap(generated, (0, None))(q, p), p, q)
vmap(grad(lambda w, x: generated(x, w).sum(), (0, 1)), (None, 0))(x, rows)
vmap(jacrev(jacrev(generated, 1)), (0, None))(rows, x), jacrev(vmap(generated, (0, None)), 1)(rows, x)
vmap(ruled, (0, None))(rows, x), vmap(vmap(ruled, (0, None)), (0, None))(t.stack([w, w.cos()]), x)
after_backward(vmap(ruled, (0, None))(q, p), p, q), jacrev(opaque, 1)(w, x)
vmap(grad(lambda w, x: ruled(x, w).sum(), (0, 1)), (None, 0))(x, rows)
vmap(grad(lambda w, x: straight(x, w).sum(), (0, 1)), (None, 0))(x, rows)
vmap(opaque, (0, None))(rows, x)
vmap(operator_of(t, True), 1)(rows), after_backward(vmap(operator_of(t, False))(q), q)
"""


@pytest.mark.parametrize("line", [each for each in CASES.splitlines() if each and each[0] != "#"])
def test_a_case(line):
    def program(t):
        func, nn = t.func, t.nn
        model = nn.Sequential(nn.Linear(3, 3), nn.LayerNorm(3), nn.GELU(), nn.Linear(3, 1)).double()
        for seed, each in enumerate(model.parameters()):
            each.data = numbers(t, *each.shape, seed=seed)
        names = {name: getattr(func, name) for name in "grad vjp jacrev hessian vmap".split()}
        names |= {"t": t, "func": func, "F": nn.functional, "functional": t.autograd.functional}
        names |= {
            "x": numbers(t, 3),
            "w": numbers(t, 3, 3),
            "rows": numbers(t, 4, 3),
            "model": model,
        }
        names["p"] = numbers(t, 3, seed=1).requires_grad_()
        names["q"] = numbers(t, 3, 3, seed=1).requires_grad_()
        names["loss"] = lambda state, x: func.functional_call(model, state, x).square().sum()
        return described(t, eval(line, globals() | functions_of(t) | names))

    agree(program, strides=False)


def described(t, result):
    """Each tensor's values, and whether it requires grad."""
    if isinstance(result, t.Tensor):
        return result.detach(), result.requires_grad
    if isinstance(result, dict):
        return [(key, described(t, each)) for key, each in result.items()]
    return [described(t, each) for each in result] if isinstance(result, (tuple, list)) else result


def test_each_sample_gets_the_gradient_of_its_own_dropout():
    def loss(w, x):
        dropped = rushlight.nn.functional.dropout(w, 0.5)
        return dropped.sum(), dropped

    per_sample = rushlight.func.grad(loss, has_aux=True)
    mapped = rushlight.vmap(per_sample, (None, 0), randomness="different")
    grads, dropped = mapped(rushlight.ones(64), rushlight.ones(3))
    assert grads.equal(dropped) and not grads[0].equal(grads[1])


@pytest.mark.filterwarnings("ignore:.*[Aa]nomaly")
def test_per_sample_gradients_under_anomaly_detection():
    with rushlight.autograd.detect_anomaly():
        grads = rushlight.vmap(rushlight.func.grad(rushlight.dot), (None, 0))(
            rushlight.ones(2), rushlight.eye(2)
        )
    assert grads.tolist() == [[1, 0], [0, 1]]


def test_a_function_that_takes_its_ctx_in_forward_is_mapped():
    class Exp(rushlight.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.result = x.exp()
            return x.exp()

        @staticmethod
        @rushlight.autograd.function.once_differentiable
        def backward(ctx, grad):
            return grad * ctx.result

    x = numbers(rushlight, 2, 3).requires_grad_()
    rushlight.vmap(Exp.apply)(x).sum().backward()
    assert x.grad.equal(x.exp())
    assert rushlight.vmap(rushlight.func.jacrev(Exp.apply))(x).equal(x.exp().diag_embed())


def test_no_graph_is_built_for_a_gradient_that_nobody_can_differentiate():
    modes = []

    def function(x):
        y = x.sin()
        y.register_hook(lambda grad: modes.append(rushlight.is_grad_enabled()))
        return y.sum()

    rushlight.func.grad(function)(rushlight.ones(2))
    rushlight.func.grad(function)(rushlight.ones(2, requires_grad=True))
    assert modes == [False, True]
