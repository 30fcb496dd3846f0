"""What `vmap` accepts, returns, draws and refuses, beside PyTorch and beside the loop."""

import threading

import pytest
from support import agree

import rushlight
from rushlight import vmap


def operands(torch):
    torch.manual_seed(0)

    def put(tensor, key, value):
        tensor[key] = value
        return tensor

    return {
        "torch": torch,
        "vmap": torch.vmap,
        "F": torch.nn.functional,
        "Sub": type("Sub", (torch.Tensor,), {}),
        "put": put,
        "x": torch.randn(3, 4),
        "y": torch.randn(3, 4, 5),
        "w": torch.randn(4),
        "s": torch.randn(3),
        "i": torch.randint(0, 4, (3, 2)),
        "e": torch.randn(0, 4),
        "p": torch.rand(3, 4),
        "g": torch.randn(3, 4, requires_grad=True),
    }


CALLS = """
(vmap(lambda a: torch.rand(2), randomness='same', chunk_size=2)(x), torch.rand(1))
(vmap(lambda a: torch.rand(2), randomness='different', chunk_size=2)(x), torch.rand(1))
vmap(torch.sin, chunk_size=0)(x)
vmap(torch.sin)()
vmap(torch.sin, [0])(x)
vmap(torch.sin, None)(x)
vmap(torch.sin, (None,))(x)
vmap(torch.sin, (0, 0))(x)
vmap(torch.sin, 2)(x)
vmap(torch.sin, -2, -1)(x)
vmap(torch.sin, 0, 2)(x)
vmap(torch.sin, 0, -3)(x)
vmap(torch.sin, 0, None)(x)
vmap(torch.sin, 0, (1,))(x)
vmap(torch.sin, 0, [1])(x)
vmap(torch.sin, 0, (0, 0))(x)
vmap(torch.sin, 0, 'a')(x)
vmap(torch.sin, ('a',))(x)
vmap(torch.sin)(1.0)
vmap(torch.sin)(s[0])
vmap(torch.add)(x, w)
vmap(lambda a: 1)(x)
vmap(lambda a: None)(x)
vmap(lambda a: ())(x)
vmap(lambda a: (a, None, 3), out_dims=(0, None, None))(x)
vmap(lambda a: (a, w), out_dims=(1, None))(x)
vmap(lambda a: w, out_dims=None)(x)
vmap(lambda a: a.max(0))(x).indices
vmap(lambda a: a.max(0), out_dims=(0, 0))(x)
vmap(lambda a: [a, a], out_dims=(0, 1))(x)
vmap(lambda a: [a, a], out_dims=[0, 1])(x)
vmap(lambda a: a[0] + a[1], ((0, None),))([x, w])
vmap(lambda a: a[0] + a[1], ([0, None],))([x, w])
vmap(lambda a: a['k'] + a['l'], ({'k': 0, 'l': None},))({'k': x, 'l': w})
vmap(lambda a, k: a * k)(x, k=w)
vmap(lambda a, k: a * k, (0, None))(x, 2)
vmap(torch.sin, randomness='a')(x)
vmap(lambda a: a if a.sum() > 0 else -a)(x)
vmap(lambda a: a * a[0].item())(x)
vmap(lambda a: a * float(a[0]))(x)
vmap(lambda a: a * len(a.tolist()))(x)
vmap(lambda a: a * len(a.numpy()))(x)
vmap(lambda a: a * torch.equal(a, a))(x)
vmap(lambda a: a * torch.allclose(a, a))(x)
vmap(lambda a: w.add_(a))(x)
vmap(lambda a: w.copy_(a))(x)
vmap(lambda a: put(w, 0, a[0]))(x)
vmap(lambda a: a.add_(x))(x)
(vmap(lambda a: a.add_(w))(x), x)
(vmap(lambda a: a.add_(1), 1)(x), x)
(vmap(lambda a: a[1:].zero_())(x), x)
vmap(lambda a: a.add_(1))(g)
(vmap(lambda a: put(a, w > 0, 2.0))(x), x)
(vmap(lambda a, j: put(a, j, a[0] * 2))(x, i), x)
(vmap(lambda a, j: put(a, j[0], 7))(y, i), y)
vmap(lambda a, j: a[j[0]])(y, i)
vmap(lambda a, j: a[:, j])(y, i)
vmap(lambda a, j: a[j, None, j])(y, i)
vmap(lambda a, j: a[None, j[0], j])(y, i)
vmap(lambda j: y[:, j[0], j])(i)
vmap(lambda a, j: a[j + 4])(x, i)
vmap(lambda a: a[4])(x)
vmap(lambda a: a[0, 0])(x)
vmap(lambda a: a[a > 0])(x)
vmap(lambda a: a[True])(x)
vmap(lambda a: a[[0, 1]])(x)
vmap(lambda a, j: a[:j[0]])(x, i)
vmap(lambda a: a.sum(1))(x)
vmap(lambda a: a.sum(-2))(x)
vmap(lambda a: a.sum(axis=0, keepdims=True))(x)
vmap(lambda a: torch.sum(input=a, dim=0))(x)
vmap(lambda a: torch.add(input=a, other=w, alpha=2))(x)
vmap(lambda a: a * w)(s.double())
vmap(lambda a: a * w[0].double())(s)
vmap(lambda a: a * i)(s.double())
vmap(lambda a: a.mul_(w[0].double()))(s)
vmap(lambda a: w.masked_fill(w > 0, a))(s)
vmap(lambda a: w.clamp(min=a))(s)
vmap(lambda a: w ** a)(s)
vmap(lambda a: (2 ** a, 1 / a, a // 2, 2 % a, -a, +a, abs(a), a == a))(x)
vmap(lambda a: torch.stack(list(a)))(x)
vmap(lambda a: torch.as_tensor(a, dtype=torch.float64))(x)
vmap(lambda a: a.new_tensor([1, 2]))(x)
vmap(lambda a: a.new_zeros(2).add_(a[0]))(x)
vmap(lambda a: torch.zeros(2).to(a))(x.double())
vmap(lambda a: torch.add(a, a, out=torch.empty(4)))(x)
vmap(lambda a: a.requires_grad_())(x)
vmap(lambda a: a.detach())(g)
vmap(lambda a: a.sum().backward())(g)
vmap(lambda a: a.clone().unsqueeze_(0).t_())(x)
vmap(lambda a: a * len(repr(a)))(x)
vmap(vmap(lambda a: a * len(repr(a))))(x)
vmap(lambda a: a.contiguous().view(-1), 1)(y)
vmap(lambda a: a.view(-1), 1)(y)
(type(vmap(torch.sin)(x.as_subclass(Sub))).__name__, vmap(torch.sin, 1, 1)(x.as_subclass(Sub)).tolist())
type(vmap(torch.sin, 1)(x.as_subclass(Sub))).__name__
type(vmap(lambda a: a)(x.as_subclass(Sub))).__name__
vmap(lambda a: a)(torch.nn.Parameter(x))
torch.autocast('cpu')(vmap(lambda a: a @ y[0]))(x)
vmap(torch.sin)(x.to('meta')).shape
vmap(torch.sin)(x.to_sparse())
vmap(lambda a: torch.matmul(x.to_sparse(), a))(x)
torch.inference_mode()(vmap(lambda a: a.sin()[1:]))(x)
torch.no_grad()(vmap(lambda a: a.sin()))(g)
vmap(torch.nn.Linear(4, 2))(x)
vmap(torch.sin).__name__
vmap(lambda a: a * a.is_contiguous() * a.stride(0), 1)(x)
vmap(lambda a: a.expand_as(y[0].T))(x)
vmap(lambda a: torch.ones(1).expand_as(a))(x)
vmap(lambda a: a.nonzero())(x)
vmap(lambda a: torch.arange(4) * a.dim() * a.size(0) * a.numel())(x)
vmap(lambda a: torch.Tensor(a))(x)
vmap(lambda a: a * w.numpy()[0])(x)
vmap(lambda a: torch.einsum('i,j->ij', a, w))(x)
vmap(lambda a: (a.sum(), a.max(), a[1:], a.flatten(), a.argmax(), torch.cat([a, w]), a @ w, a.sort()[0]))(e)
vmap(lambda a: torch.cond(a.sum() > 0, torch.sin, torch.cos, (a,)))(x)
"""
DRAWS = """
torch.rand(2)
torch.randn(20)
torch.randn(2, 3)
torch.rand(size=(2,))
torch.randint(9, (2,))
torch.randint(2, 9, (2,))
torch.randint(9, size=(2,))
torch.randperm(5)
torch.rand_like(a)
torch.randn_like(w)
torch.rand_like(w)
torch.randint_like(a, 7)
a.clone().uniform_()
a.clone().normal_()
w.clone().uniform_()
a.clone().exponential_()
a.clone().random_(9)
a.clone().bernoulli_(0.3)
a.clone().bernoulli_(a)
a.clone().bernoulli_(p[0])
torch.bernoulli(a)
torch.bernoulli(p[0])
torch.bernoulli(w, 0.4)
torch.normal(a, 1.0)
torch.normal(w, a)
torch.normal(0.0, a)
torch.normal(w, 2.0)
torch.normal(0.0, 1.0, (2,))
torch.poisson(a * 9)
torch.poisson(p[0] * 9)
torch.multinomial(a, 2)
torch.multinomial(p[0], 2, True)
torch.multinomial(p, 2)
torch.multinomial(a.expand(2, 4), 2, True)
F.dropout(a)
F.dropout(w)
F.gumbel_softmax(a)
torch.nn.init.normal_(a.clone())
torch.binomial(a * 0 + 9, a)
a.clone().cauchy_()
"""
MODES = ["error", "same", "different"]


@pytest.mark.parametrize("call", CALLS.strip().splitlines())
def test_calls_give_or_raise_what_pytorchs_do(call):
    agree(lambda torch: eval(call, operands(torch)), strides=False)


@pytest.mark.parametrize("draw", DRAWS.strip().splitlines())
def test_random_ops_follow_pytorchs_stream(draw):
    def run(mode):
        call = f"vmap(lambda a: {draw}, randomness={mode!r})(p), torch.rand(1)"
        return agree(lambda torch: eval(call, operands(torch)), strides=False)

    error, same, different = map(run, MODES)
    assert not error
    assert same or different


@pytest.mark.parametrize("outer", MODES[1:])
@pytest.mark.parametrize("inner", MODES)
@pytest.mark.parametrize("draw", ["torch.rand(2)", "torch.rand_like(a)", "torch.randperm(4)"])
def test_each_level_has_its_own_randomness(outer, inner, draw):
    call = f"vmap(vmap(lambda a: {draw}, randomness={inner!r}), randomness={outer!r})(y)"
    assert agree(lambda torch: eval(call, operands(torch)), strides=False) == (inner != "error")


@pytest.mark.parametrize(
    "family",
    """Normal(a,a) Bernoulli(a) Categorical(a) Dirichlet(a) Gamma(a,a) OneHotCategorical(a)
    Uniform(a-1,a+1) MultivariateNormal(a,a.diag())""".split(),
)
def test_distributions(family):
    def maker(torch):
        return eval(f"lambda a: {family}", dict(vars(torch.distributions)))

    def scores(torch):
        make, p = maker(torch), operands(torch)["p"].requires_grad_()
        value = make(p[0]).sample()
        return torch.vmap(lambda a: (make(a).log_prob(value), make(a).entropy()))(p)

    assert agree(scores, strides=False)
    make, p = maker(rushlight), operands(rushlight)["p"]
    with pytest.raises(RuntimeError, match="random"):
        vmap(lambda a: make(p[0]).sample())(p)
    for sample in (lambda a: make(p[0]).sample((9,)), lambda a: make(a).sample((9,))):
        first, second = vmap(sample, randomness="different")(p[0].expand(2, 4))
        assert not first.equal(second)


def test_a_distribution_checks_every_sample():
    scales = rushlight.tensor([1.0, -1.0])
    with pytest.raises(ValueError, match="scale"):
        vmap(lambda scale: rushlight.distributions.Normal(0.0, scale).entropy())(scales)


# PyTorch refuses these, or does not give what its own loop gives.
BEYOND_PYTORCH = """
put(a.clone(), a > 0, 2.0)
put(a.clone(), (..., a[0] > 0), a[0, 0])
put(a.clone(), (slice(None), j), w[:, None])
y[j[0] % 3, j % 2]
torch.where(w > 0, a[0, 0], w.half())
torch.tensor([a[0, 0], a[1, 1]])
torch.full((2,), a[0, 0])
torch.add(a, a, out=torch.empty_like(a))
a[None, None].contiguous(memory_format=torch.channels_last)
(a * 1j).conj().imag
a[0, 0].softmax(0) + a[0, 0].flip(0) + a[0, 0].sort()[0] + a[0, 0].mean(-1, True)
"""


@pytest.mark.parametrize("body", BEYOND_PYTORCH.strip().splitlines())
def test_more_calls_equal_the_loop(body):
    names = operands(rushlight)
    function, batches = eval(f"lambda a, j: {body}", names), (names["y"], names["i"])
    found, wanted = vmap(function)(*batches), rushlight.stack([*map(function, *batches)])
    assert found.dtype is wanted.dtype
    assert found.equal(wanted)


def test_the_function_is_called_once_for_each_chunk():
    shapes = []

    def double(a):
        shapes.append(a.shape)
        return {"twice": a * 2, "shared": (rushlight.ones(2),)}

    x = rushlight.randn(3, 5)
    for chunk_size, calls in ((None, 1), (2, 3), (9, 1)):
        shapes.clear()
        result = vmap(double, 1, 1, chunk_size=chunk_size)(x)
        assert shapes == [(3,)] * calls
        assert result["twice"].equal(x * 2)
        assert result["shared"][0].equal(rushlight.ones(2, 5))


@pytest.mark.parametrize(
    "use",
    [lambda a: a + 1, lambda a: a.sum(), lambda a: a.view(2, 2), lambda a: a[0], repr],
)
def test_an_escaped_tensor_raises(use):
    kept = []
    vmap(lambda a: kept.append(a) or a)(rushlight.ones(3, 4))
    with pytest.raises(RuntimeError, match="escaped"):
        use(kept[0])
    for inside in (lambda b: b + use(kept[0]), lambda b: kept[0]):
        with pytest.raises(RuntimeError, match="escaped"):
            vmap(inside)(rushlight.ones(3))


def test_a_failure_closes_the_level():
    with pytest.raises(ZeroDivisionError):
        vmap(vmap(lambda a: 1 / 0))(rushlight.ones(2, 2))
    assert rushlight.rand(2).shape == (2,)


def test_another_thread_is_not_mapped():
    shapes = []

    def elsewhere():
        shapes.append(rushlight.rand(2).shape)
        shapes.append(vmap(rushlight.sum)(rushlight.ones(5, 2)).shape)

    def function(a):
        thread = threading.Thread(target=elsewhere)
        thread.start()
        thread.join()
        return a.sum()

    assert vmap(function)(rushlight.ones(3, 2)).tolist() == [2, 2, 2]
    assert shapes == [(2,), (5,)]


def test_printing():
    def program(torch):
        texts = []
        torch.vmap(torch.vmap(lambda a: texts.append(repr(a)) or a))(torch.ones(2, 3))
        return texts

    assert agree(program)


def test_in_dims_are_matched_by_key():
    x, w = rushlight.randn(3, 4), rushlight.randn(4)
    add = vmap(lambda given: given["x"] + given["w"], ({"w": None, "x": 0},))
    assert add({"x": x, "w": w}).equal(x + w)
