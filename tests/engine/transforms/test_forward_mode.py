"""Forward mode, beside PyTorch where that can do the same, and beside finite differences elsewhere."""

import weakref
from itertools import product

import numpy as np
import pytest
from support import agree, assert_same, values_of

import rushlight
from rushlight import distributions, func, nn
from rushlight.autograd import forward_ad, gradcheck, gradgradcheck

pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit.script.*")


def normal(t, *shape, seed=0, dtype="float64"):
    real, imaginary = np.random.default_rng(seed).standard_normal((2, *shape))
    return t.tensor(real + 1j * imaginary if "complex" in dtype else real, dtype=getattr(t, dtype))


def close(ours, wanted, tolerance=1e-9):
    np.testing.assert_allclose(values_of(ours), values_of(wanted), tolerance, tolerance)


def written_through_views(t, x):
    whole = x.new_zeros(3, 4)
    row, column = whole[1], whole.t()[2]
    whole[:2, :3] = x.sin()
    row.mul_(x.sum())
    column += x[0]
    whole.view(-1)[::5].sin_()
    whole[whole > 0.5] = 2
    return t.cat([whole.flatten(), row, column])


def written_over_itself(t, x):
    y = x * 2
    flat = y.view(-1)
    y.mul_(y.clone()).add_(x, alpha=3)
    y[0].zero_()
    y[0, 1:].fill_(x[1, 1])
    y.t_().unsqueeze_(0)
    y[0, 2].copy_(x[:, 0])
    t.nn.functional.leaky_relu(y, 0.1, True)
    return flat * y.flatten()


def written_pieces(t, x):
    y = x.new_ones(2, 3)
    first, second = y[0], y.diagonal()
    y.index_add_(0, t.tensor([1, 1]), x.exp()).masked_fill_(x > 1, 0.5)
    return t.cat([first, second, y.as_strided((2,), (2,), 1)])


def complex_parts(t, x):
    z = t.complex(x, x * x).sin()
    z.real.mul_(x)
    z.conj()[0].add_(x[1] * 1j)
    return t.view_as_real(z * z.abs()) + t.fft.fft(z).angle()[..., None]


def layers(t, x):
    f = t.nn.functional
    y = f.gelu(f.layer_norm(f.linear(x, x.cos(), x[:, 0]) @ x, (3,), x[0], x[1]))
    return f.softplus(y).softmax(1) * f.cross_entropy(y, t.tensor([0, 2])) + y.logsumexp(0)


def factorising(t, x):
    square = x @ x.T + t.eye(2)
    return t.linalg.cholesky(square) + square.inverse() * t.linalg.slogdet(square)[1] + x.std(1)


def picking(t, x):
    return t.where(x > 0, x**3, 1 / (2 - x)).sort(1)[0].cumprod(1) + x.max(0)[0] + x.amax(1, True)


PROGRAMS = [written_through_views, written_over_itself, written_pieces, complex_parts]
PROGRAMS += [layers, factorising, picking]


@pytest.mark.parametrize("program", PROGRAMS)
def test_jvp(program):
    def run(t):
        return t.func.jvp(lambda x: program(t, x), (normal(t, 2, 3),), (normal(t, 2, 3, seed=1),))

    assert agree(run, strides=False)


@pytest.mark.parametrize("program", PROGRAMS)
def test_any_two_transforms_give_the_same_second_derivatives(program):
    x = normal(rushlight, 2, 3)

    def function(x):
        return program(rushlight, x).flatten()[-4:].sin()

    first = func.jacfwd(function)
    close(first(x), func.jacrev(function)(x))
    step = normal(rushlight, 2, 3, seed=1)
    wanted = (first(x + 1e-6 * step) - first(x - 1e-6 * step)) / 2e-6
    for outer, inner in product((func.jacfwd, func.jacrev), repeat=2):
        close((outer(inner(function))(x) * step).sum((-1, -2)), wanted, 1e-5)


@pytest.mark.parametrize("program", [each for each in PROGRAMS if each is not written_pieces])
def test_jvp_and_vmap_nest_either_way(program):
    xs, vs = normal(rushlight, 4, 2, 3), normal(rushlight, 4, 2, 3, seed=1)

    def function(x):
        return program(rushlight, x)

    def tangent(x, v):
        return func.jvp(function, (x,), (v,))[1]

    wanted = rushlight.stack([*map(tangent, xs, vs)])
    close(func.vmap(tangent)(xs, vs), wanted)
    close(func.jvp(func.vmap(function), (xs,), (vs,))[1], wanted)
    shared = rushlight.stack([tangent(x, vs[0]) for x in xs])
    close(func.vmap(tangent, (0, None))(xs, vs[0]), shared)


def test_a_shared_dual_meets_a_batch():
    def program(t):
        def function(w):
            return t.vmap(lambda x: t.linalg.solve(w, x) * t.atan2(w[0], x), 1, 1)(normal(t, 3, 4))

        w = normal(t, 3, 3, seed=1)
        return t.func.jacfwd(function)(w), t.func.jvp(function, (w,), (w.cos(),))

    assert agree(program, strides=False)


def test_levels_nest_to_any_depth_and_are_not_confused():
    def program(t):
        def slope(f):
            return lambda x: t.func.jvp(f, (x,), (t.ones_like(x),))[1]

        x = normal(t, 3)
        fourth = slope(slope(slope(slope(lambda x: (x * x).sin() * t.nn.functional.softplus(x)))))
        return fourth(x), slope(lambda x: x * slope(lambda y: x * y * y + x)(x))(x)

    assert agree(program)


def test_structures_aux_and_outputs_without_tangents():
    def program(t):
        def function(pair, scale):
            return {"sum": pair["a"] * scale + pair["b"], "fixed": t.ones(2)}, pair["a"] * 2

        primals = {"a": normal(t, 2, 1), "b": normal(t, 3)}, normal(t)
        pushed = t.func.jvp(function, primals, primals, has_aux=True)
        return pushed, t.func.jacfwd(function, (0, 1), has_aux=True)(*primals)

    assert agree(program, strides=False)


def test_a_returned_tangent_has_its_own_memory():
    x, v = rushlight.ones(3), rushlight.ones(3)
    first, second = func.jvp(lambda x: (x + 1, x.clone()), (x,), (v,))[1]
    first.mul_(2)
    with forward_ad.dual_level():
        forward_ad.unpack_dual(forward_ad.make_dual(x, v) + 1).tangent.zero_()
    assert v.tolist() == second.tolist() == [1, 1, 1]


def test_linearize_runs_its_function_once():
    x, v, calls = normal(rushlight, 5), normal(rushlight, 5, seed=1), []

    def function(x):
        calls.append(x)
        return x.tanh() * x.logcumsumexp(0)[2]

    output, push = func.linearize(function, x)
    tangents = push(v), push(2 * v) / 2
    assert len(calls) == 1
    wanted = func.jvp(function, (x,), (v,))
    for tangent in tangents:
        assert_same((output, tangent), wanted, strides=False)
    with pytest.raises(RuntimeError, match="a primal is"):
        push(v[:2])


def test_duals():
    def program(t):
        ad, x, v = t.autograd.forward_ad, normal(t, 3), normal(t, 3, seed=1)
        plain = t.zeros(2, 3, dtype=t.float64)
        row, column = plain[1], plain[:, 0]  # from before the level
        with ad.dual_level():
            dual = ad.make_dual(x, v)
            assert ad.unpack_dual(dual).tangent is v
            row.copy_(dual * dual)
            with t.no_grad():
                unrecorded = dual.exp()
            others = dual.detach(), dual.data, dual.long(), ad.unpack_dual(dual).primal, x
            found = [ad.unpack_dual(each) for each in (plain, column, unrecorded, *others)]
        return found, ad.unpack_dual(dual).tangent

    assert agree(program, strides=False)


def test_tangents_die_with_their_tensors():
    with forward_ad.dual_level():
        y = forward_ad.make_dual(rushlight.ones(3), rushlight.ones(3)).sin()
        tangent = weakref.ref(forward_ad.unpack_dual(y).tangent)
        assert tangent() is not None
        del y
        assert tangent() is None


def test_a_training_step_inside_a_level():
    def program(t):
        ad, w = t.autograd.forward_ad, normal(t, 3).requires_grad_()
        with ad.dual_level():
            y = (ad.make_dual(normal(t, 3, seed=1), w.detach().cos()) * w).tanh()
            (y + ad.unpack_dual(y).tangent).sum().backward()
            t.optim.SGD([w], 0.1).step()
        return w

    assert agree(program)


def test_forward_over_reverse():
    def program(t):
        ad, found = t.autograd.forward_ad, []
        x, w = normal(t, 3).requires_grad_(), normal(t, 3, seed=1).requires_grad_()
        with ad.dual_level():
            dual = ad.make_dual(x, w * x)  # the tangent's own history takes no part
            inner = (dual * w).exp()
            seed = ad.make_dual(w.detach(), x.detach())
            found += t.autograd.grad(inner.sin() * dual, (x, w, inner), seed, retain_graph=True)
            (inner * inner).sum().backward(create_graph=True)
            return [[each.detach() for each in ad.unpack_dual(g)] for g in (*found, w.grad)]

    assert agree(program, strides=False)


def test_reverse_over_forward():
    def program(t):
        x, v, w = (normal(t, 2, 3, seed=seed).requires_grad_() for seed in range(3))
        output, tangent = t.func.jvp(lambda x: picking(t, x * w).erf().cumprod(0), (x,), (v,))
        return t.autograd.grad((output * tangent).sum(), (x, v, w))

    assert agree(program, strides=False)


def test_autocast_and_subclasses_keep_tangents():
    def program(t):
        class Marked(t.Tensor):
            pass

        ad, x = t.autograd.forward_ad, normal(t, 4, 4, dtype="float32")
        with ad.dual_level():
            dual = ad.make_dual(x, x.cos())
            with t.autocast("cpu"):
                lowered = t.nn.functional.linear(dual, x)
            marked = (dual.as_subclass(Marked).sin()[1:] @ dual).as_subclass(t.Tensor)
            return ad.unpack_dual(lowered), ad.unpack_dual(marked)

    assert agree(program, strides=False)


def cubing(t, slope=3):
    class Cube(t.autograd.Function):
        generate_vmap_rule = True

        @staticmethod
        def forward(x, scale):
            return scale * x**3, x.argmax()

        @staticmethod
        def setup_context(ctx, inputs, output):
            ctx.save_for_backward(inputs[0])
            ctx.save_for_forward(inputs[0])
            ctx.mark_non_differentiable(output[1])
            ctx.scale = inputs[1]

        @staticmethod
        def backward(ctx, grad, _):
            return 3 * ctx.scale * ctx.saved_tensors[0] ** 2 * grad, None

        @staticmethod
        def jvp(ctx, tangent, _):
            return slope * ctx.scale * ctx.saved_tensors[0] ** 2 * tangent, None

    return lambda x: Cube.apply(x, 2.0)[0]


def test_a_function_with_jvp():
    x, cube = normal(rushlight, 2, 3), cubing(rushlight)
    for transform in (
        func.jacfwd,
        lambda f: func.jacfwd(func.jacfwd(f)),
        lambda f: func.jacfwd(func.jacrev(f)),
        lambda f: func.jacrev(func.jacfwd(f)),
        lambda f: func.vmap(func.jacfwd(f)),
        lambda f: func.jacfwd(func.vmap(f)),
    ):
        close(transform(cube)(x), transform(lambda x: 2 * x**3)(x))


def test_a_function_that_writes_in_place():
    def program(t):
        class Double(t.autograd.Function):
            @staticmethod
            def forward(ctx, x, unused):
                ctx.mark_dirty(x)
                return x.mul_(2)

            @staticmethod
            def jvp(ctx, tangent, zeros):
                return tangent.mul_(2).add_(zeros)

        ad, x = t.autograd.forward_ad, normal(t, 2, 3)
        with ad.dual_level():
            y = ad.make_dual(x, x.cos()).clone()
            Double.apply(y[0], x[1])
            return ad.unpack_dual(y)

    assert agree(program)


def test_gradcheck():
    x = normal(rushlight, 2, 3).requires_grad_()
    every = {"check_forward_ad": True, "check_batched_grad": True}
    assert gradcheck(cubing(rushlight), x, check_batched_forward_grad=True, **every)
    z = normal(rushlight, 3, dtype="complex128").requires_grad_()
    assert gradcheck(lambda z, x: (z.conj().exp() * x, z.abs()), (z, x), **every)
    assert gradgradcheck(lambda x: layers(rushlight, x), x, check_fwd_over_rev=True)
    wrong = cubing(rushlight, slope=2)
    assert gradcheck(wrong, x)
    with pytest.raises(RuntimeError, match="forward mode mismatch"):
        gradcheck(wrong, x, check_forward_ad=True)
    assert not gradgradcheck(
        lambda x: wrong(x).sin(), x, check_fwd_over_rev=True, raise_exception=False
    )

    class Reads(rushlight.autograd.Function):
        forward = staticmethod(lambda ctx, x: x.sum())
        backward = staticmethod(lambda ctx, grad: x.new_full((2, 3), grad.item()))

    assert gradcheck(Reads.apply, x)
    with pytest.raises(RuntimeError, match="batched gradients"):
        gradcheck(Reads.apply, x, check_batched_grad=True)


def check_by_differences(function, x):
    def seeded(x):
        rushlight.manual_seed(0)
        return function(x)

    v = normal(rushlight, *x.shape, seed=1)
    measured = (seeded(x + 1e-6 * v) - seeded(x - 1e-6 * v)) / 2e-6
    assert measured.abs().max() > 1e-4
    close(func.jvp(seeded, (x,), (v,))[1], measured, 1e-5)


MODULES = {
    "attention": lambda: nn.MultiheadAttention(4, 2, 0.2, add_bias_kv=True),
    "encoder": lambda: nn.TransformerEncoderLayer(4, 2, 8, activation="gelu"),
    "evaluating": lambda: nn.TransformerEncoderLayer(4, 2, 8, batch_first=True).eval(),
    "lstm": lambda: nn.LSTM(4, 3, 2, dropout=0.2, bidirectional=True, proj_size=2),
    "gru": lambda: nn.GRU(4, 3),
    "cell": lambda: nn.Sequential(nn.Flatten(0, 1), nn.LSTMCell(4, 3)),
    "weight_norm": lambda: nn.utils.parametrizations.weight_norm(nn.Linear(4, 3)),
    "spectral_norm": lambda: nn.utils.parametrizations.spectral_norm(nn.Linear(4, 3)).eval(),
    "cnn": lambda: nn.Sequential(
        nn.Conv1d(3, 4, 2, padding=1, padding_mode="reflect"),
        nn.BatchNorm1d(4),
        nn.ReLU(True),
        nn.Dropout(0.3, True),
        nn.MaxPool1d(2),
        nn.AlphaDropout(),
        nn.PReLU(),
    ),
}


@pytest.mark.parametrize("name", MODULES)
def test_modules_carry_the_tangents_of_inputs_and_parameters(name):
    module, x = MODULES[name]().double(), normal(rushlight, 2, 3, 4)
    own = {key: each.detach() for key, each in module.named_parameters()}

    def run(parameters, x):
        result = func.functional_call(module, parameters, (x,) * (3 if name == "attention" else 1))
        return result[0] if isinstance(result, tuple) else result

    def of_parameters(flat):
        pieces = flat.split([each.numel() for each in own.values()])
        return run(
            {key: piece.view_as(own[key]) for key, piece in zip(own, pieces, strict=True)}, x
        )

    check_by_differences(lambda x: run({}, x), x)
    with rushlight.no_grad():
        check_by_differences(of_parameters, rushlight.cat([p.flatten() for p in own.values()]))


@pytest.mark.parametrize(
    "name", "Normal LogNormal Laplace Gumbel Cauchy Gamma Beta Weibull Kumaraswamy".split()
)
def test_distributions_carry_tangents(name):
    def function(x):
        own, other = (getattr(distributions, name)(*pair) for pair in (x[:2], x[2:]))
        drawn = 0 if name in ("Gamma", "Beta") else own.rsample()
        apart = 0 if name in ("Weibull", "Kumaraswamy") else distributions.kl_divergence(own, other)
        coin, die = distributions.Bernoulli(logits=x[0]), distributions.Categorical(logits=x[1])
        discrete = coin.log_prob(x[0].detach().round() % 2) + die.log_prob(rushlight.tensor(1))
        return own.log_prob(x[3] / 4) + own.entropy() + drawn + apart + discrete + die.entropy()

    check_by_differences(function, normal(rushlight, 4, 3).sigmoid() + 0.6)


@pytest.mark.parametrize("name", ["Gamma", "Beta"])
def test_a_reparameterized_sample_has_the_tangent_that_its_gradient_implies(name):
    def function(x):
        rushlight.manual_seed(0)
        return getattr(distributions, name)(x, 2.0).rsample()

    x = normal(rushlight, 3).exp()
    close(func.jacfwd(function, randomness="same")(x), func.jacrev(function)(x))


def test_a_custom_operator_gets_tangents_from_its_backward():
    @rushlight.library.custom_op("forward_test::sine", mutates_args=())
    def sine(x: rushlight.Tensor) -> rushlight.Tensor:
        return rushlight.from_numpy(np.sin(x.numpy(force=True)))

    x = normal(rushlight, 3)
    with pytest.raises(RuntimeError):
        func.jvp(sine, (x,), (x,))
    sine.register_autograd(
        lambda ctx, grad: grad * ctx.saved_tensors[0].cos(),
        setup_context=lambda ctx, inputs, output: ctx.save_for_backward(*inputs),
    )
    close(func.jvp(sine, (x,), (x,))[1], x * x.cos())


class WithoutJvp(rushlight.autograd.Function):
    forward = staticmethod(lambda ctx, x: x * 2)


def with_dual_gradient(x):
    parameter = nn.Parameter(x.detach())
    parameter.grad = x
    return [parameter]


@pytest.mark.parametrize("program", [
    WithoutJvp.apply,
    lambda x: rushlight.sin(x, out=rushlight.empty(3)),
    lambda x: setattr(rushlight.ones(3), "data", x),
    lambda x: x.clone().resize_(2),
    lambda x: rushlight.optim.Adam(with_dual_gradient(x)).step(),
    lambda x: nn.utils.clip_grad_norm_(with_dual_gradient(x), 0.1),
])  # fmt: skip
def test_what_cannot_carry_a_tangent_raises(program):
    with pytest.raises(NotImplementedError, match="forward mode"):
        func.jvp(program, (rushlight.ones(3),), (rushlight.ones(3),))


def in_level(t, program):
    with t.autograd.forward_ad.dual_level():
        return program(t.autograd.forward_ad)


@pytest.mark.parametrize("program", [
    lambda t, x: t.func.jvp(t.sin, x, x),
    lambda t, x: t.func.jvp(t.sin, (x,), (x[:2],)),
    lambda t, x: t.func.jvp(t.add, (x, x), (x,)),
    lambda t, x: t.func.jvp(t.sin, (1.0,), (1.0,)),
    lambda t, x: t.func.jvp(t.sin, (x.long(),), (x.long(),)),
    lambda t, x: t.func.jvp(lambda x: 1.0, (x,), (x,)),
    lambda t, x: t.func.jvp(t.sin, (x,), (x,), has_aux=True),
    lambda t, x: t.func.jvp(lambda y: x, (x,), (x,), strict=True),
    lambda t, x: t.func.jvp(lambda y: y.long().add_(y), (x,), (x,)),
    lambda t, x: t.func.jvp(lambda y: y[:1].clone().add_(y), (x,), (x,)),
    lambda t, x: t.func.jacfwd(t.sin)(x * 1j),
    lambda t, x: t.func.jacfwd(t.sin, 1)(x),
    lambda t, x: t.func.jacfwd(lambda x: x * t.rand(3))(x),
    lambda t, x: t.autograd.forward_ad.make_dual(x, x),
    lambda t, x: in_level(t, lambda ad: in_level(t, lambda ad: None)),
    lambda t, x: in_level(t, lambda ad: ad.make_dual(x, ad.make_dual(x, x))),
])  # fmt: skip
def test_bad_input(program):
    assert not agree(lambda t: program(t, t.ones(3)))


def test_a_checkpoint_keeps_tangents_and_their_gradients():
    from rushlight.utils.checkpoint import checkpoint

    def gradient(wrap):
        w = normal(rushlight, 3).requires_grad_()
        function = wrap(lambda x: nn.functional.gelu((x * w).sin() * w).cos())
        output, tangent = func.jvp(function, (w.detach() * 2,), (w.detach(),))
        return rushlight.autograd.grad((output * tangent).sum(), w)[0]

    wanted = gradient(lambda f: f)
    close(gradient(lambda f: lambda x: checkpoint(f, x, use_reentrant=False)), wanted)


def test_tensors_without_tangents_work_as_usual_inside_a_level():
    def program(t):
        x = normal(t, 2, 3)
        with t.autograd.forward_ad.dual_level():
            sparse = x.to_sparse()
            pieces = (
                t.split(tensor=x, split_size_or_sections=1),
                t.transpose(input=x, dim0=0, dim1=1),
            )
            others = x.long()[0].t_(), x.to("meta").t().shape, x.view(t.int64), x.type()
            return pieces, others, sparse.t().to_dense(), sparse.clone().to_dense(), [*x]

    assert agree(program)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_tangent_has_the_dtype_of_its_tensor(dtype):
    def program(t):
        def function(x, scale):
            return (x * scale).tanh(), x + scale, x.double() / scale, t.cat([x, t.arange(2)])

        primals = normal(t, 4, dtype=dtype), normal(t)
        outputs, tangents = t.func.jvp(function, primals, primals)
        return outputs, [a.to(b.dtype) for a, b in zip(tangents, outputs, strict=True)], tangents

    outputs, _, tangents = program(rushlight)
    assert [each.dtype for each in tangents] == [each.dtype for each in outputs]
    assert agree(lambda t: program(t)[:2])


def test_an_embedding_with_max_norm():
    def program(t):
        def function(weight):
            return t.nn.functional.embedding(t.tensor([2, 0, 2]), weight * 1, 0, 0.5)

        return t.func.jvp(function, (normal(t, 3, 2),), (normal(t, 3, 2, seed=1),))

    assert agree(program)
