"""Samples whose parameters are tensors."""

from __future__ import annotations

import math
from collections.abc import Sequence
from operator import index
from typing import Any

from rushlight.core import dtypes, shapes
from rushlight.core.devices import META
from rushlight.core.plans import Launch, planner
from rushlight.core.shapes import as_shape
from rushlight.core.spec import Spec
from rushlight.core.strides import like
from rushlight.core.tensor import Tensor, alias
from rushlight.engine import backend
from rushlight.engine.backend import Call
from rushlight.engine.dispatch.elementwise import FLOATS, Elementwise
from rushlight.engine.dispatch.reducing import require_kind
from rushlight.engine.dispatch.registry import check_result, function, method, op, prepare_out
from rushlight.engine.formulas import rejection
from rushlight.engine.formulas.maths import where
from rushlight.engine.graph.nodes import Needs, rule, saved_result
from rushlight.engine.graph.recording import check_write, record, record_write
from rushlight.engine.ops.creation.creating import describe, run_once
from rushlight.engine.ops.random.generators import Generator, lock, state_of
from rushlight.engine.ops.random.random_factories import maker
from rushlight.engine.ops.random.random_fills import (
    COIN,
    EXPONENTIAL,
    NORMAL,
    constant_rule,
    draw,
    end_of,
    fill,
    read_std,
)
from rushlight.engine.runtime import tracing

_MOST_CATEGORIES = 1 << 24
_BAD_WEIGHTS = "weights must be finite and not negative, and each row's sum must be positive"
_SMALLEST = {dtypes.float16: 2.0**-14, dtypes.float64: 2.0**-1022}
_BERNOULLI = [constant_rule(f"BernoulliBackward{n}") for n in range(2)]
_NORMAL = [constant_rule(f"NormalBackward{n}") for n in range(4)]
_POISSON = constant_rule("PoissonBackward0")


@planner
def _sampler(name: str, routine: str, result: Spec, given: Spec, *options: Any) -> Launch:
    require_kind(name, given.dtype, "f")
    require_kind(name, result.dtype, "buif")
    return backend.plan(f"random.{routine}", Call(name, [result], [int, given]), *options)


def _sample(
    name: str, routine: str, spec: Spec, given: Tensor, generator: Generator | None, *options: Any
) -> Tensor:
    launch, state = _sampler(name, routine, spec, given._spec, *options), state_of(generator)
    with lock:
        return launch(state, given)


def _packed(tensor: Tensor) -> Tensor:
    return tensor if tensor._spec.contiguous else alias(tensor).contiguous()


@planner
def _fresh(*specs: Spec) -> Spec:
    """A contiguous result for parameters that broadcast."""
    backend.device_of("sampling", specs)
    return specs[0].fresh(shape=shapes.broadcast("normal", *(spec.shape for spec in specs)))


def _check_probability(name: str, p: float) -> None:
    if not 0 <= p <= 1:
        raise RuntimeError(f"{name}: p must be between 0 and 1, but is {p}")


@op(out=True)
def bernoulli(
    input: Tensor, p: float | None = None, *, generator: Generator | None = None
) -> Tensor:
    """Ones with the probabilities in `input` (or with probability `p`), and zeros otherwise."""
    spec = _fresh(input._spec)
    if p is None:
        result = _sample("bernoulli", "coins", spec, _packed(input), generator)
    else:
        _check_probability("bernoulli", p)
        result = draw("bernoulli", COIN, spec, generator, p)
    return result if input._node is None else record(result, _BERNOULLI[0], (input,), spec)


@method(direct=True)
def bernoulli_(
    input: Tensor, p: Tensor | float = 0.5, *, generator: Generator | None = None
) -> Tensor:
    """Fill with ones with probability `p`, and with zeros otherwise."""
    if not isinstance(p, Tensor):
        _check_probability("bernoulli_", p)
        return fill("bernoulli_", COIN, input, generator, p)
    spec, recorded = input._spec, check_write("bernoulli_", input, p)
    check_result("bernoulli_", spec, spec)
    chances = backend.empty(like(spec, p._spec.dtype)).copy_(alias(p))
    alias(input).copy_(_sample("bernoulli_", "coins", like(spec), chances, generator))
    if recorded:
        record_write(input, _BERNOULLI[1], (input, p), spec, p._spec)
    return input


def _is_not_negative(least: float) -> bool:
    return least >= 0


def _are_weights(least: float, lowest_peak: float, highest_peak: float) -> bool:
    return least >= 0 < lowest_peak and highest_peak < math.inf


def _any_values(tensor: Tensor) -> bool:
    return tensor._spec.numel > 0 and tensor._spec.device is not META


@function
def normal(
    mean: Tensor | float,
    std: Tensor | float = 1.0,
    size: Sequence[int] | None = None,
    *,
    generator: Generator | None = None,
    **options: Any,
) -> Tensor:
    """Normal samples, for each element of a tensor `mean` or `std`, or else of a given size."""
    if size is not None:
        spec = describe("normal", as_shape("normal", (size,)), options)
        deviation = read_std("normal", spec.dtype, std)  # type: ignore[arg-type]
        return run_once(maker("normal", NORMAL, spec, generator, options, mean, deviation), options)
    tensors = [each for each in (mean, std) if isinstance(each, Tensor)]
    out = options.pop("out", None)
    if not tensors or options:
        raise TypeError("normal takes two numbers and a size, or a tensor and no factory options")
    specs = [each._spec for each in tensors]
    spec = _fresh(*specs)
    if out is not None:
        prepare_out("normal", out, spec, *tensors)
    if isinstance(std, Tensor):
        require_kind("normal", std._spec.dtype, "buif")
        if _any_values(std) and not tracing.holds(_is_not_negative, alias(std).amin()):
            raise RuntimeError("normal: no element of std may be negative or NaN")
        result = draw("normal", NORMAL, spec, generator, 0.0, read_std("normal", spec.dtype, 1.0))
        result.mul_(alias(std))
    else:
        result = draw("normal", NORMAL, spec, generator, 0.0, read_std("normal", spec.dtype, std))
    result.add_(alias(mean) if isinstance(mean, Tensor) else mean)
    if out is not None:
        return out.copy_(result)
    backward = _NORMAL[isinstance(mean, Tensor) + 2 * isinstance(std, Tensor)]
    return record(result, backward, tensors, *specs)


@planner
def _picks(weights: Spec, samples: int, replacement: bool) -> Spec:
    if weights.ndim not in (1, 2) or not weights.dtype.is_floating_point:
        raise RuntimeError(f"multinomial: expected a vector or matrix of floats, not {weights}")
    size = weights.shape[-1]
    if not 0 < size <= _MOST_CATEGORIES:
        raise RuntimeError(f"multinomial: there must be 1 to 2**24 categories, not {size}")
    if samples <= 0 or (samples > size and not replacement):
        how = "with" if replacement else "without"
        raise RuntimeError(f"multinomial: can't draw {samples} of {size} {how} replacement")
    return weights.fresh(dtypes.int64, (*weights.shape[:-1], samples))


@op(out=True)
def multinomial(
    input: Tensor,
    num_samples: int,
    replacement: bool = False,
    *,
    generator: Generator | None = None,
) -> Tensor:
    """For each row of weights, indices drawn in proportion to them."""
    spec = _picks(input._spec, index(num_samples), bool(replacement))
    if not _any_values(input):
        return backend.empty(spec)
    if replacement and num_samples > 1:
        return _sample("multinomial", "categories", spec, _packed(input), generator, _BAD_WEIGHTS)
    weights = alias(input)
    peaks = weights.amax(-1)
    if not tracing.holds(_are_weights, weights.amin(), peaks.amin(), peaks.amax()):
        raise RuntimeError(f"multinomial: {_BAD_WEIGHTS}")
    waits = draw("multinomial", EXPONENTIAL, _laid_like(weights._spec), generator, 1.0)
    speeds = _speed.in_place(waits, weights)
    return speeds.argmax(-1, True) if num_samples == 1 else speeds.topk(num_samples)[1]


_laid_like = planner(like)
# A wait can round to zero, and a category of no weight must still lose.
_speed = Elementwise(
    lambda wait, weight: where(weight == 0, weight, weight / wait), name="multinomial"
)


@function
def poisson(input: Tensor, generator: Generator | None = None) -> Tensor:
    """A Poisson count for each rate."""
    spec, refusal = _fresh(input._spec), "no rate may be negative or NaN"
    result = _sample("poisson", "each", spec, _packed(input), generator, rejection.poisson, refusal)
    return result if input._node is None else record(result, _POISSON, (input,), spec)


@function
def binomial(count: Tensor, prob: Tensor, generator: Generator | None = None) -> Tensor:
    """The number of successes in each `count` of trials, whose chance of success is `prob`."""
    if not (count.dtype.is_floating_point and prob.dtype.is_floating_point):
        raise ValueError(f"binomial takes floats, not {count.dtype} and {prob.dtype}")
    if count.dtype is not prob.dtype:
        raise RuntimeError(f"binomial: count is {count.dtype}, but prob is {prob.dtype}")
    spec = _fresh(count._spec, prob._spec)
    pairs = backend.empty(spec.fresh(shape=(*spec.shape, 2)))
    pairs[..., 0], pairs[..., 1] = alias(count), alias(prob)
    return _sample("binomial", "each", spec, pairs, generator, rejection.binomial)


def _gamma(name: str, input: Tensor, dtype: dtypes.dtype, generator: Generator | None) -> Tensor:
    spec = _fresh(input._spec).fresh(dtype)
    result = _sample(name, "each", spec, _packed(input), generator, rejection.gamma)
    return result.clamp_(min=_SMALLEST.get(dtype, 2.0**-126))


_gamma_slope = Elementwise(rejection.gamma_slope, accepts=FLOATS, cost=300)


@rule("StandardGammaGradBackward0")
def _no_second_derivative(grad: Tensor, needs: Needs) -> Any:
    raise NotImplementedError("a gamma sample has no second derivative here")


@function
def _standard_gamma_grad(input: Tensor, output: Tensor) -> Tensor:
    """The derivative of each gamma sample in `output` by its shape in `input`."""
    shape = alias(input).double()
    slope = _gamma_slope(shape, alias(output).double(), shape.digamma()).to(input._spec.dtype)
    return record(slope, _no_second_derivative, (input, output))


@rule("StandardGammaBackward0")
def _gamma_backward(grad: Tensor, needs: Needs, shape: Tensor, sample: Tensor) -> tuple[Tensor]:
    return (grad * _standard_gamma_grad(shape, sample),)


@function
def _standard_gamma(input: Tensor, generator: Generator | None = None) -> Tensor:
    """A gamma sample of scale 1 for each shape parameter, differentiable by it."""
    result = _gamma("_standard_gamma", input, input._spec.dtype, generator)
    return record(result, _gamma_backward, (input,), input, saved_result(result))


@rule("SampleDirichletBackward0")
def _dirichlet_backward(grad: Tensor, needs: Needs, shape: Tensor, gammas: Tensor) -> tuple[Tensor]:
    total = gammas.sum(-1, True)
    centred = grad - (grad * gammas / total).sum(-1, True)
    return (centred / total * _standard_gamma_grad(shape, gammas),)


@function
def _sample_dirichlet(input: Tensor, generator: Generator | None = None) -> Tensor:
    """A Dirichlet sample for each row of concentrations, differentiable by them."""
    dtype = input._spec.dtype
    gammas = _gamma("_sample_dirichlet", input, dtypes.float64, generator)
    result = (gammas / gammas.sum(-1, True)).to(dtype)
    result.clamp_(_SMALLEST.get(dtype, 2.0**-126), 1 - 1 / (end_of(dtype) - 1))
    return record(result, _dirichlet_backward, (input,), input, gammas)
