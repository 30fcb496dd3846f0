"""Programs on which forward and reverse mode disagree, so that neither can stand in for the other."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import rushlight
from rushlight import func
from rushlight.autograd import forward_ad


def cube(t, backward, jvp):
    class Cube(t.autograd.Function):
        generate_vmap_rule = True

        @staticmethod
        def forward(x, scale):
            return x**3 * scale

        @staticmethod
        def setup_context(ctx, inputs, output):
            ctx.save_for_backward(inputs[0], output)
            ctx.save_for_forward(inputs[0])

    Cube.backward = staticmethod(backward)
    Cube.jvp = staticmethod(jvp)
    return lambda x: Cube.apply(x.exp(), 1).sin().sum()


def true_backward(ctx, grad):
    x, output = ctx.saved_tensors
    return 3 * grad * output / x, None


def true_jvp(ctx, tangent, _):
    return 3 * tangent * ctx.saved_tensors[0] ** 2


def detached_jvp(ctx, tangent, _):
    return 3 * tangent * ctx.saved_tensors[0].detach() ** 2


def unrecorded_norm(t):
    def function(x):
        with t.no_grad():
            norm = x.norm()
        return (x.sin() / norm).sum()

    return function


def unrecorded_write(t):
    def function(x):
        y = x * 2
        with t.no_grad():
            y.mul_(x)
        return (y * y).sum()

    return function


def once(t):
    """PyTorch drops some of the tangents of such a `backward`, so it gets the bare one."""
    wrapped = t.autograd.function.once_differentiable(true_backward)
    return cube(t, true_backward if t is torch else wrapped, true_jvp)


PROGRAMS = {
    "no_grad": unrecorded_norm,
    "write": unrecorded_write,
    "function": lambda t: cube(t, true_backward, true_jvp),
    "straight through": lambda t: cube(t, lambda ctx, grad: (grad, None), true_jvp),
    "detached jvp": lambda t: cube(t, true_backward, detached_jvp),
    "once": once,
    "padding": lambda t: (
        lambda x: t.nn.functional.embedding(t.arange(3), x[:, None], 0).sin().sum()
    ),
}


def pushed(t, f, x):
    return t.func.jvp(f, (x,), (x.cos(),))[1]


def linearized(t, f, x):
    return pushed(t, f, x) if t is torch else func.linearize(f, x)[1](x.cos())


def mapped(t, f):
    """PyTorch's generated rule fails here on an argument that is no tensor."""
    return func.vmap(f) if t is rushlight else lambda rows: t.stack([f(row) for row in rows])


TRANSFORMS = {
    "hessian": lambda t, f, x: t.func.hessian(f)(x),
    "hvp": lambda t, f, x: pushed(t, t.func.grad(f), x),
    "vmap(hessian)": lambda t, f, x: t.func.vmap(t.func.hessian(f))(t.stack([x, -x])),
    "hessian(vmap)": lambda t, f, x: t.func.hessian(mapped(t, f))(t.stack([x, -x])),
    "linearize": linearized,
}


def point(t):
    return t.tensor([0.3, -0.7, 0.5], dtype=t.float64)


@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize("name", PROGRAMS)
def test_each_mode_keeps_its_own_derivative(name, transform):
    run = TRANSFORMS[transform]
    ours, theirs = (run(t, PROGRAMS[name](t), point(t)).numpy() for t in (rushlight, torch))
    np.testing.assert_allclose(ours, theirs, 1e-9, 1e-12)


@pytest.mark.parametrize("outer", [func.jacfwd, func.jacrev])
def test_third_derivatives_of_a_function(outer):
    ours = outer(func.hessian(cube(rushlight, true_backward, true_jvp)))(point(rushlight))
    theirs = torch.func.jacrev(torch.func.hessian(lambda x: (3 * x).exp().sin().sum()))
    np.testing.assert_allclose(ours.numpy(), theirs(point(torch)).numpy(), 1e-9, 1e-12)


def hooked(hook):
    def function(x):
        y = x * x
        y.register_hook(hook)
        return y.sin().sum()

    return function


def test_a_hook_belongs_to_the_innermost_gradient():
    function = hooked(lambda grad: grad * 2)
    ours, theirs = (t.func.jacrev(t.func.grad(function))(point(t)) for t in (rushlight, torch))
    np.testing.assert_allclose(ours.numpy(), theirs.numpy())


def test_a_hook_sees_only_the_gradient_in_forward_over_reverse():
    seen, x = [], point(rushlight)
    pushed(rushlight, func.grad(hooked(seen.append)), x)
    (grad,) = seen
    np.testing.assert_allclose(grad.detach().numpy(), (x * x).cos().numpy())
    with pytest.raises(NotImplementedError, match="hook"):
        func.hessian(hooked(lambda grad: grad * 2))(x)


def test_another_thread_can_not_drop_a_tangent():
    x = point(rushlight)
    with forward_ad.dual_level(), ThreadPoolExecutor(1) as pool:
        dual = forward_ad.make_dual(x, x.cos())
        for operand in (dual, dual[1:]):
            with pytest.raises(RuntimeError, match="thread"):
                pool.submit(rushlight.sin, operand).result()
        assert pool.submit(lambda: x.sin().equal(dual.detach().sin())).result()


def test_a_write_to_a_given_tangent_spares_earlier_results():
    x = point(rushlight)
    tangent = rushlight.ones_like(x)
    with forward_ad.dual_level():
        dual = forward_ad.make_dual(x, tangent)
        results = dual + 1, x.clone().copy_(dual), dual.clone()
        tangent.zero_()
        for each in results:
            assert forward_ad.unpack_dual(each).tangent.tolist() == [1, 1, 1]
        assert forward_ad.unpack_dual(dual).tangent is tangent


def test_solve_ex_on_an_empty_batch():
    a = rushlight.zeros(0, 3, 3)
    solution, info = func.vmap(rushlight.linalg.solve_ex)(a, a)
    assert (solution.shape, info.shape) == ((0, 3, 3), (0,))


def test_a_mapped_number_places_dimensions_as_an_index_tensor_does():
    def program(t):
        def read_and_write(x, at):
            x = x.clone()
            x[at, :, t.arange(4)] = t.arange(16.0).view(4, 4)
            return x[at, :, t.arange(4)] + x[at, :, :4]

        return t.vmap(read_and_write)(t.zeros(2, 3, 4, 5), t.tensor([0, 2])).tolist()

    assert program(rushlight) == program(torch)


def test_per_sample_gradients_of_shared_fractions_and_an_offset_copy():
    def loss(x, q):
        return x.quantile(q).square().sum() + rushlight.as_strided_copy(x, (2,), (2,), 1).prod()

    rows, q = rushlight.randn(4, 7), rushlight.tensor([0.3, 0.6])
    gradient = func.grad(loss, (0, 1))
    columns = zip(*[gradient(row.clone(), q) for row in rows], strict=True)
    for whole, column in zip(func.vmap(gradient, (0, None))(rows, q), columns, strict=True):
        np.testing.assert_allclose(whole.numpy(), rushlight.stack(column).numpy(), 1e-5, 1e-6)
