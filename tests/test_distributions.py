"""Distributions against PyTorch's: seeded samples, statistics, gradients and refusals."""

import copy
import importlib
import itertools
import math
import pickle

import pytest
import torch
from support import agree, assert_same

import rushlight

MAKERS = {
    "Bernoulli": "D.Bernoulli(logits=x)",
    "Bernoulli probs": "D.Bernoulli(x.sigmoid())",
    "Beta": "D.Beta(p, p[0] + 1)",
    "Categorical": "D.Categorical(logits=x)",
    "Categorical probs": "D.Categorical(p)",
    "Categorical row": "D.Categorical(logits=x[0])",
    "Categorical deep": "D.Categorical(logits=x.expand(2, 1, 2, 3))",
    "Cauchy": "D.Cauchy(x, p)",
    "Chi2": "D.Chi2(p)",
    "Dirichlet": "D.Dirichlet(p)",
    "Exponential": "D.Exponential(p)",
    "Gamma": "D.Gamma(p, p[0])",
    "Geometric": "D.Geometric(logits=x)",
    "Gumbel": "D.Gumbel(x, p)",
    "HalfNormal": "D.HalfNormal(p)",
    "Independent": "D.Independent(D.Normal(x, p), 1)",
    "Laplace": "D.Laplace(x, p)",
    "LogNormal": "D.LogNormal(x, p)",
    "Mixture": "D.MixtureSameFamily(D.Categorical(p), D.Normal(x, p))",
    "Mixture of vectors": "D.MixtureSameFamily(D.Categorical(p[:, 0]), D.Dirichlet(p))",
    "Multinomial": "D.Multinomial(5, logits=x)",
    "MultivariateNormal": "D.MultivariateNormal(x, m)",
    "MultivariateNormal precision": "D.MultivariateNormal(x[0], None, m * p[:, :1, None])",
    "MultivariateNormal factor": "D.MultivariateNormal(x, scale_tril=p.diag_embed())",
    "Normal": "D.Normal(x, p[0])",
    "Normal number": "D.Normal(x[0, 0], 2)",
    "OneHotCategorical": "D.OneHotCategorical(logits=x)",
    "StraightThrough": "D.OneHotCategoricalStraightThrough(p)",
    "Poisson": "D.Poisson(p * 5)",
    "StudentT": "D.StudentT(p * 2, x, p)",
    "Uniform": "D.Uniform(x, x + p)",
    "Uniform wide": "D.Uniform(p * 0.001 - 0.5, p + 9)",
    "Squashed": "D.TransformedDistribution(D.Normal(x, p), D.TanhTransform(cache_size=1))",
    "Falling": "D.TransformedDistribution(D.Normal(x[0], 1), [D.AffineTransform(x, -p)])",
    "Sticks": "D.TransformedDistribution(D.Normal(x, p), D.StickBreakingTransform())",
    "Binomial": "D.Binomial(7, logits=x)",
    "Binomial many": "D.Binomial(90, x.sigmoid())",
    "ContinuousBernoulli": "D.ContinuousBernoulli(logits=x)",
    "ContinuousBernoulli flat": "D.ContinuousBernoulli(0.5 + x * 1e-4)",
    "FisherSnedecor": "D.FisherSnedecor(p * 2, p[0] + 4)",
    "GeneralizedPareto": "D.GeneralizedPareto(x, p, x * t.tensor([0.0, 0.2, -0.2]))",
    "HalfCauchy": "D.HalfCauchy(p)",
    "InverseGamma": "D.InverseGamma(p * 2, p[0])",
    "Kumaraswamy": "D.Kumaraswamy(p, p[0] + 1)",
    "LKJCholesky": "D.LKJCholesky(4, p[0])",
    "LogisticNormal": "D.LogisticNormal(x, p)",
    "LowRank": "D.LowRankMultivariateNormal(x, m[:, :2], p[0])",
    "NegativeBinomial": "D.NegativeBinomial(p * 4, logits=x)",
    "Pareto": "D.Pareto(p * 0.01, p[0] + 2)",
    "RelaxedBernoulli": "D.RelaxedBernoulli(p[0, 0] + 1, logits=x)",
    "RelaxedOneHotCategorical": "D.RelaxedOneHotCategorical(p[0, 0] + 1, p)",
    "Uniform narrow": "D.Uniform(0.1 + p * 0.01, 0.9 - p * 0.01)",
    "VonMises": "D.VonMises(x, p * 3)",
    "Weibull": "D.Weibull(p, p[0] + 1)",
    "Wishart": "D.Wishart(p[0, 0] + 4, m)",
    "Wishart batch": "D.Wishart(p[:, 0] + 4, precision_matrix=m)",
}
# PyTorch's gradients of these samples are approximations.
ROUGH = ("Beta", "Chi2", "Dirichlet", "Gamma", "StudentT", "FisherSnedecor", "InverseGamma")
ROUGH += ("Wishart", "Wishart batch")


@pytest.fixture(autouse=True)
def validating_pytorch():
    """PyTorch's compiler, which other tests load, turns its checks of arguments off."""
    torch.distributions.Distribution.set_default_validate_args(True)


def inputs(t, seed=0, dtype="float64"):
    t.manual_seed(seed)
    x = t.randn(2, 3, dtype=getattr(t, dtype), requires_grad=True)
    m = x.T @ x + t.eye(3, dtype=x.dtype)
    return {"t": t, "D": t.distributions, "x": x, "p": (x.flip(1) * 0.5).exp(), "m": m}


def with_gradient(t, result, x):
    if not result.requires_grad:
        return result
    weights = t.arange(1, result.numel() + 1).view(result.shape)
    return result, t.autograd.grad((result * weights).sum(), x, retain_graph=True)


def defined(function, *arguments):
    try:
        return function(*arguments)
    except NotImplementedError:
        return None


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", MAKERS)
def test_seeded_samples(name, dtype):
    def program(t):
        d = eval(MAKERS[name], inputs(t, dtype=dtype))
        wide = d.expand((2, *d.batch_shape))
        drawn = [d.sample(), d.sample((4, 2)), wide.sample([3]), defined(d.rsample, (17,))]
        facts = [d.batch_shape, wide.batch_shape, wide.event_shape, d.has_rsample]
        return drawn, facts, d.support.check(drawn[1]), defined(d.enumerate_support)

    assert agree(program, strides=False, slack=10)


@pytest.mark.parametrize("name", MAKERS)
def test_statistics_and_their_gradients(name):
    def program(t):
        names = inputs(t, dtype="float32" if name == "GeneralizedPareto" else "float64")
        d = eval(MAKERS[name], names)
        shown, value = repr(d) if d.batch_shape else "", d.sample((2,))
        found = [defined(getattr, d, each) for each in ("mean", "variance", "stddev")]
        found += [d.log_prob(value), d.log_prob(value[0]), defined(d.entropy)]
        if name in ("Gamma", "Chi2", "InverseGamma"):  # no gradient by the shape
            found.append(d.cdf(value).detach())
        elif not d.event_shape:
            found += [defined(d.cdf, value), defined(d.icdf, t.rand(2, 3, dtype=names["x"].dtype))]
        mode = None if name == "Kumaraswamy" else defined(getattr, d, "mode")
        found = [each if each is None else with_gradient(t, each, names["x"]) for each in found]
        return shown, found, None if mode is None else mode.detach()

    assert agree(program, strides=False, slack=1e4 if name in ("Multinomial", "VonMises") else 10)


@pytest.mark.parametrize("name", MAKERS)
def test_gradients_of_samples(name):
    def program(t):
        names = inputs(t)
        d = eval(MAKERS[name], names)
        tries = [0] if "Wishart" in name else []  # PyTorch can't differentiate its redraws
        return with_gradient(t, d.rsample((3,), *tries), names["x"]) if d.has_rsample else None

    assert agree(program, strides=False, slack=1e7 if name in ROUGH else 10)


@pytest.mark.parametrize("a", [0.05, 1.0, 30.0, 4000.0])
def test_beta_gradient_is_exact(a):
    """Beta(a, 1) has the cdf x ** a, so at a fixed quantile dx/da = -x log(x) / a."""
    rushlight.manual_seed(0)
    shape = rushlight.full((200,), a, dtype=rushlight.float64, requires_grad=True)
    x = rushlight.distributions.Beta(shape, 1.0).rsample()
    x.sum().backward()
    assert rushlight.allclose(shape.grad, -x * x.log() / a, rtol=1e-4, atol=0)


def test_divergences():
    def divergence(t, first, second):
        names = inputs(t)
        q = eval(MAKERS[second], names | {"x": names["x"] * 0.5, "p": names["p"] + 0.3})
        result = defined(t.distributions.kl_divergence, eval(MAKERS[first], names), q)
        if result is None or not result.isfinite().all():
            return result if result is None else result.detach()
        return with_gradient(t, result, names["x"])

    scalars = "Beta ContinuousBernoulli Exponential Gamma Gumbel Laplace Normal Pareto".split()
    scalars += ["Uniform", "Uniform wide", "Uniform narrow"]
    kin = [scalars, ["Bernoulli", "Binomial", "Poisson"], ["LowRank", "MultivariateNormal"]]
    pairs = [(name, name) for name in MAKERS if "Wishart" not in name]
    pairs += [pair for names in kin for pair in itertools.permutations(names, 2)]
    for pair in pairs:
        ours, theirs = divergence(rushlight, *pair), divergence(torch, *pair)
        assert_same(ours, theirs, strides=False, slack=10)


def test_wishart_divergence():
    def program(t):
        D, m = t.distributions, inputs(t)["m"].detach()
        return D.kl_divergence(D.Wishart(4, m), D.Wishart(6.5, precision_matrix=m)).detach()

    assert agree(program, slack=10)


def test_kumaraswamy_mode_is_its_peak():
    """PyTorch's formula gives NaN."""
    d = rushlight.distributions.Kumaraswamy(2.0, 5.0)
    grid = rushlight.linspace(0.001, 0.999, 999)
    assert d.mode.item() == pytest.approx(grid[d.log_prob(grid).argmax()].item(), abs=1e-3)


def test_every_name_and_divergence_is_present():
    ours, theirs = rushlight.distributions, torch.distributions
    for name in theirs.__all__:
        assert name in vars(ours)
        if isinstance(found := getattr(theirs, name), type):
            home = importlib.import_module(found.__module__.replace("torch", "rushlight"))
            assert getattr(home, name) is getattr(ours, name)
    for module in ("constraints", "transforms"):
        assert set(getattr(ours, module).__all__) == set(getattr(theirs, module).__all__)
    for pair in theirs.kl._KL_REGISTRY:
        assert ours.kl._dispatch(*(getattr(ours, each.__name__) for each in pair))


@pytest.mark.parametrize(
    "source",
    [
        "D.ExpTransform()",
        "D.SigmoidTransform().inv.inv",
        "D.SoftplusTransform()",
        "D.TanhTransform().with_cache()",
        "D.AbsTransform()",
        "D.SoftmaxTransform()",
        "D.StickBreakingTransform()",
        "D.AffineTransform(1, -2.0, event_dim=1)",
        "D.AffineTransform(x, p[0], event_dim=1).inv",
        "D.ComposeTransform([D.ExpTransform(), D.PowerTransform(p)], cache_size=1)",
        "D.ComposeTransform([D.TanhTransform(), D.ReshapeTransform((2, 3), (6,))])",
        "D.IndependentTransform(D.ExpTransform(), 2)",
        "D.CumulativeDistributionTransform(D.Normal(0, p))",
        "D.biject_to(D.constraints.interval(-1, 3))",
        "D.biject_to(D.constraints.independent(D.constraints.positive, 1))",
        "D.transform_to(D.constraints.less_than(2))",
        "D.identity_transform",
        "D.biject_to(D.constraints.corr_cholesky)",
        "D.CatTransform([D.ExpTransform(), D.TanhTransform()], -1, [1, 2])",
        "D.CatTransform([D.ExpTransform(), D.AffineTransform(1, 2, 1)], 1, [1, 2]).with_cache()",
        "D.biject_to(D.constraints.stack([D.constraints.positive, D.constraints.unit_interval]))",
    ],
)
def test_transforms(source):
    def program(t):
        names = inputs(t)
        f, x = eval(source, names), names["x"]
        y = f(x)
        found = [y, f.inv(y), f.inv(y * 1), defined(f.log_abs_det_jacobian, x, y)]
        facts = repr(f), repr(f.domain), repr(f.codomain), f.bijective, f.inv.inv is f
        shapes = f.forward_shape(x.shape), f.inverse_shape(y.shape), f == eval(source, names)
        return (
            [each if each is None else with_gradient(t, each, x) for each in found],
            facts,
            shapes,
        )

    assert agree(program, strides=False, slack=10)


@pytest.mark.parametrize(
    "source",
    [
        "D.Normal(x, -p)",
        "D.Normal(x * nan, p)",
        "D.Normal([0.0], 1)",
        "D.Normal(x, p.T)",
        "D.Normal(x, -p, validate_args=False).sample()",
        "D.Normal(x, p).log_prob(1.0)",
        "D.Normal(x, p).log_prob(x.T)",
        "D.Normal(x, p).log_prob(x * nan)",
        "D.Categorical()",
        "D.Categorical(p, x)",
        "D.Categorical(x)",
        "D.Categorical(p * 0)",
        "D.Categorical(logits=x[0, 0])",
        "D.Categorical(logits=x * nan)",
        "D.Categorical(logits=x * nan, validate_args=False).sample()",
        "D.Categorical(p).log_prob(t.tensor(3))",
        "D.Categorical(p).log_prob(t.tensor(-1))",
        "D.Categorical(p).log_prob(t.tensor(0.5))",
        "D.Categorical(p, validate_args=False).log_prob(t.tensor(3))",
        "D.Categorical(p).rsample()",
        "D.Bernoulli(1.5)",
        "D.Bernoulli(0.5).log_prob(t.tensor(0.5))",
        "D.Beta(0.0, 1.0)",
        "D.Geometric(0.0)",
        "D.Uniform(1, 1)",
        "D.Uniform(0, 1).log_prob(t.tensor(2.0))",
        "D.Poisson(p).log_prob(t.tensor(float('inf')))",
        "D.Dirichlet(p).log_prob(p)",
        "D.Dirichlet(p).log_prob(t.ones(1))",
        "D.OneHotCategorical(p).log_prob(t.ones(3))",
        "D.Multinomial(2, p).log_prob(t.ones(3))",
        "D.MultivariateNormal(x, -m)",
        "D.MultivariateNormal(x, m, m)",
        "D.MultivariateNormal(x, scale_tril=m)",
        "D.Independent(D.Normal(x, p), 3)",
        "D.MixtureSameFamily(D.Categorical(p.T), D.Normal(x, p))",
        "D.TransformedDistribution(D.Normal(0, 1), D.SoftmaxTransform())",
        "D.ExpTransform(cache_size=2)",
        "D.Binomial(2.5, x.sigmoid())",
        "D.Binomial(t.tensor([2, 3, 4]), logits=x).entropy()",
        "D.NegativeBinomial(3, 1.0)",
        "D.LKJCholesky(1)",
        "D.Pareto(p, p).log_prob(p / 2)",
        "D.LowRankMultivariateNormal(x, m[:2], p)",
        "D.Wishart(2, m)",
        "D.Wishart(4, m, m)",
        "D.StackTransform([D.ExpTransform()], 1)(x)",
        "D.CorrCholeskyTransform().forward_shape((4,))",
        "t.binomial(t.tensor([3]), t.tensor([0.5]))",
        "D.kl_divergence(D.Normal(0, 1), D.Poisson(1))",
    ],
)
def test_refusals(source):
    assert not agree(lambda t: eval(source, inputs(t) | {"nan": math.nan}))


def test_masked_categories_and_second_derivatives():
    def program(t):
        names = inputs(t)
        x, D = names["x"], names["D"]
        masked = D.Categorical(logits=x.masked_fill(t.tensor([True, False, False]), -math.inf))
        found = [with_gradient(t, masked.entropy() * 0.1, x), masked.log_prob(t.tensor([0.0, 2.0]))]
        for name in ("Normal", "Categorical", "Bernoulli", "Squashed"):
            d = eval(MAKERS[name], names)
            other = eval(MAKERS[name], names | {"x": x.sin(), "p": x.exp()})
            loss = d.log_prob(d.sample()).sum() + D.kl_divergence(d, other).sum()
            loss = loss if name == "Squashed" else loss + d.entropy().sum()
            (slope,) = t.autograd.grad(loss, x, create_graph=True)
            found.append(with_gradient(t, slope, x))
        return found

    assert agree(program, strides=False, slack=10)


def test_subclasses():
    def program(t):
        names = inputs(t)
        D = names["D"]

        class Wait(D.ExponentialFamily):
            arg_constraints = {"rate": D.constraints.positive}
            _mean_carrier_measure = 0
            _natural_params = property(lambda self: (-self.rate,))

            def __init__(self, rate):
                self.rate = rate
                super().__init__(rate.shape)

            def _log_normalizer(self, x):
                return -(-x).log()

        class Squashed(D.TransformedDistribution):
            def __init__(self, loc):
                super().__init__(D.Normal(loc, 1), [D.TanhTransform(1)])

        D.register_kl(Squashed, Wait)(lambda p, q: q.rate)
        wait, squashed = Wait(names["p"].detach()), Squashed(names["x"])
        with pytest.raises(ValueError, match="rate"):
            Wait(-names["p"])
        with pytest.raises(NotImplementedError):
            squashed.expand((4, 2, 3))
        found = wait.entropy(), D.kl_divergence(wait, Wait(wait.rate + 1))
        return repr(wait), [each.detach() for each in found], D.kl_divergence(squashed, wait)

    assert agree(program, strides=False)


def test_validation_can_be_turned_off():
    D = rushlight.distributions
    D.Distribution.set_default_validate_args(False)
    try:
        assert D.Normal(0, -1).scale == -1
        with pytest.raises(ValueError, match="scale"):
            D.Normal(0, -1, validate_args=True)
    finally:
        D.Distribution.set_default_validate_args(True)


def test_copies():
    d = rushlight.distributions.Gumbel(rushlight.zeros(2), 1.0)
    for other in (copy.deepcopy(d), pickle.loads(pickle.dumps(d))):
        assert other.icdf(rushlight.tensor(0.3)).equal(d.icdf(rushlight.tensor(0.3)))


@pytest.mark.parametrize(
    "source",
    [
        "D.Categorical(t.tensor([1, 0, 3])).sample((9,))",
        "D.Categorical(logits=t.tensor([1, 0, 3])).probs",
        "D.Categorical(t.rand(7, 300).T).sample()",
        "D.Categorical(logits=t.randn(50, 5000)).sample()",
        "D.Categorical(t.rand(4, 50000)).entropy()",
        "D.Categorical(logits=x.detach().bfloat16()).entropy()",
        "D.Categorical(p).log_prob(t.tensor([[0], [1], [2]], dtype=t.uint8))",
        "D.Categorical(p[:1]).log_prob(t.tensor([True, False]))",
        "D.Normal(t.zeros(0, 2), 1).log_prob(t.zeros(2))",
        "D.Normal(t.randn(9, 5).T, t.rand(5, 1)).sample()",
        "D.Normal(t.randn(9, 5).T, t.rand(5, 1)).rsample()",
        "D.Normal(x.float(), p).rsample()",
        "D.Normal(0, 1).log_prob(t.tensor([1, 2]))",
        "D.Normal(0, 1).log_prob(t.tensor(float('inf')))",
        "D.Normal(x.to('meta'), 1, False).log_prob(x.to('meta')).shape",
        "D.Bernoulli(t.tensor([0.0, 1.0, 0.5])).entropy()",
        "D.Bernoulli(t.tensor([0.0, 1.0])).log_prob(t.ones(2))",
        "D.Bernoulli(t.rand(9, 5).T).sample()",
        "D.Beta(t.tensor([0.5, 0.2, 1.0, 3.0]), t.tensor([0.3, 0.9, 1.0, 0.5])).mode",
        "D.Multinomial(3, t.tensor([0.0, 1.0, 2.0])).entropy()",
        "D.kl_divergence(D.Categorical(t.eye(2)), D.Categorical(t.tensor([1.0, 0.0])))",
        "D.MultivariateNormal(x[0], m).log_prob(x[1])",
        "t.binomial(t.tensor([0, 5, 5, 5, -1.0]), t.tensor([0.5, 0, 1, float('nan'), 0.5]))",
        "t.binomial((t.rand(900) * 300).round(), t.rand(900))",
        "D.Binomial(t.tensor([3, 40]), t.tensor([1.0, 0.0])).log_prob(t.tensor([3.0, 0.0]))",
        "D.NegativeBinomial(0, 0.3).log_prob(t.arange(2.0))",
        "D.GeneralizedPareto(0.0, 1.0, -1.0).log_prob(t.tensor([0.5, 1.0]))",
        "D.VonMises(t.zeros(2), t.tensor([1e-7, 900])).sample((3,))",
        "D.Wishart(3, t.ones(1, 1)).sample()",
        "D.LogisticNormal(0.0, 1.0).sample((2,))",
        "(d := D.LowRankMultivariateNormal(x, m, p)).scale_tril, d.precision_matrix",
        "(f := D.transform_to(D.constraints.positive_definite))(m), f.inv(m)",
        "[D.utils.vec_to_tril_matrix(D.utils.tril_matrix_to_vec(m, k), k) for k in (-2, -1, 0, 1)]",
        "D.constraints.stack([D.constraints.positive, D.constraints.real]).check(x)",
        "D.constraints.cat([D.constraints.positive, D.constraints.boolean], 1, [2, 1]).check(x)",
        "[c.check(m) for c in (D.constraints.positive_semidefinite, D.constraints.corr_cholesky)]",
    ],
)
def test_unusual_arguments(source):
    assert agree(lambda t: eval(source, inputs(t)), strides=False)
