"""Flash attention in 16 bits, which never holds the scores.

Every routine's operands end with the query, the key and the value, a bool mask if the problem has
one, and a seed if it drops. Each of them is as `suits` wants it.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from rushlight.core import dtypes
from rushlight.core.element_types import F32
from rushlight.core.plans import Launch
from rushlight.core.spec import Spec
from rushlight.core.tensor import Tensor
from rushlight.engine.cuda import map as maps
from rushlight.engine.cuda.cudnn.graphs import Work, capability_of, plan_graph, tensor_in
from rushlight.engine.cuda.cudnn.library import frontend
from rushlight.engine.cuda.matmul import as_view
from rushlight.engine.cuda.reduce import reduce
from rushlight.engine.formulas.attention import Problem
from rushlight.engine.formulas.reductions import ANY
from rushlight.engine.language.values import Value, constant, select
from rushlight.engine.runtime.program import Call
from rushlight.engine.runtime.tracing import joined

_GRAIN = 8  # elements in one of cuDNN's 16-byte accesses
_MOST_BLOCKS = 65535  # along the second and third axes of a grid
_DROPOUT_STEPS = 16


class _Options(NamedTuple):
    masked: bool
    causal: bool
    scale: float
    dropout_p: float


def suits(spec: Spec) -> bool:
    """Whether cuDNN can read a query, a key or a value as it lies."""
    outer = [step for size, step in zip(spec.shape[:3], spec.strides, strict=False) if size > 1]
    is_regular = all(step > 0 and not step % _GRAIN for step in outer)
    return spec.strides[3] == 1 and is_regular and not spec.overlaps


def is_trusted(query: Spec, dropout_p: float) -> bool:
    """cuDNN plans the other calls too, and then fails or computes something else.

    Some of its kernels round dropout's probability to sixteenths. They give the batch and the heads
    an axis of the grid each. As in PyTorch, only Hopper gets heads wider than 128.
    """
    return (
        (dropout_p * _DROPOUT_STEPS).is_integer()
        and max(query.shape[:2]) <= _MOST_BLOCKS
        and (query.shape[3] <= 128 or capability_of(query.device) == 90)
    )


def _described(spec: Spec) -> Spec:
    """cuDNN checks the strides of dimensions of size 1 too, which may be anything."""
    if spec.contiguous:
        return spec.fresh()
    pairs = [*zip(spec.shape, spec.strides, strict=True)]
    span = max(size * step for size, step in pairs if size > 1)
    return spec.viewed(spec.shape, [step if size > 1 else span for size, step in pairs])


def _keywords(extras: Sequence[Any], options: _Options) -> dict[str, Any]:
    named: dict[str, Any] = {"attn_scale": options.scale}
    if options.masked:
        named["bias"] = extras[0]
    if options.causal:
        named["diagonal_alignment"] = frontend().diagonal_alignment.TOP_LEFT
        named["diagonal_band_right_bound"] = 0
    if options.dropout_p:
        named["dropout"] = options.dropout_p, *extras[-2:]
    return named


def _describe_forward(graph: Any, inputs: Sequence[Any], options: _Options) -> Sequence[Any]:
    q, k, v, *extras = inputs
    return graph.sdpa(q=q, k=k, v=v, generate_stats=True, **_keywords(extras, options))


def _describe_coins(graph: Any, inputs: Sequence[Any], options: _Options, coins: Spec) -> list[Any]:
    q, k, v, *extras = inputs
    named = _keywords(extras, options) | {"rng_dump": tensor_in(graph, coins)}
    return [*graph.sdpa(q=q, k=k, v=v, generate_stats=True, **named), named["rng_dump"]]


def _describe_backward(
    graph: Any, inputs: Sequence[Any], options: _Options, deterministic: bool
) -> Sequence[Any]:
    grad, o, stats, q, k, v, *extras = inputs
    named = _keywords(extras, options) | {"use_deterministic_algorithm": deterministic}
    return graph.sdpa_backward(q=q, k=k, v=v, o=o, dO=grad, stats=stats, **named)


def _bias(allowed: Value, sees: Value) -> Value:
    """What cuDNN makes of a row of -inf is not documented, so a blind row attends to everything."""
    return select(allowed | ~sees, constant(F32, 0), -math.inf)


def _unless_blind(x: Value, sees: Value) -> Value:
    return select(sees, x, 0)


class _Extras:
    """Turns a mask into cuDNN's bias, and gives a seed its offset."""

    def __init__(self, name: str, problem: Problem, operands: Sequence[Spec]) -> None:
        query, _, _, *extras = operands
        self.name, self.problem, self.specs = name, problem, list[Spec]()
        if problem.masked:
            mask = extras[0]
            shape = (*[1] * (4 - mask.ndim), *mask.shape)
            pairs = zip(shape[:3], mask.strides_for(shape), strict=False)
            rows = [size if step else 1 for size, step in pairs]  # an expanded mask is read once
            shape = (*rows, problem.keys)
            self._mask = mask.viewed(shape, mask.strides_for((*problem.batch, *problem.scores[2:])))
            self._sees, bias = mask.fresh(shape=(*rows, 1)), query.fresh(shape=shape)
            bools = [dtypes.bool_] * 2
            self._look = reduce(Call(name, [self._sees], [self._mask]), ANY, shape, (3,), bools[:1])
            self._add = maps.elementwise(Call(name, [bias], [self._mask, self._sees]), _bias, bools)
            self.specs.append(bias)
        if problem.drops:
            self._fill = maps.copy(Call(name, extras[-1:], [int]))
            self.specs += extras[-1:] * 2

    def made(self, extras: Sequence[Tensor]) -> tuple[list[Tensor], Any]:
        """cuDNN's further inputs, and which rows have a key to attend to."""
        inputs, sees = [], None
        if self.problem.masked:
            sees = self._look(mask := as_view(self._mask, extras[0]))
            inputs.append(self._add(mask, sees))
        if self.problem.drops:
            inputs += extras[-1], self._fill(0)
        return inputs, sees

    def blinder(self, wanted: Spec, given: Spec) -> Callable[[Tensor, Any], Tensor]:
        """From a result or its gradient to one that lies as wanted, with zeros in the blind rows."""
        if self.problem.masked:
            call = Call(self.name, [wanted], [given, self._sees])
            return maps.elementwise(call, _unless_blind, [given.dtype, dtypes.bool_])
        if wanted is given:
            return lambda tensor, sees: tensor
        copy = maps.copy(Call(self.name, [wanted], [given]))
        return lambda tensor, sees: copy(tensor)


def _told(call: Call, extras: _Extras, count: int) -> Call:
    """The call that cuDNN gets, with so many of the operands as they are."""
    operands = [*map(_described, call.operands[:count]), *extras.specs]
    return Call(call.name, [*map(_described, call.results)], operands)


def forward(call: Call, problem: Problem, scale: float, dropout_p: float) -> Launch | None:
    """The result, and the logarithm of each row's sum of exponentials."""
    (result, _), extras = call.results, _Extras(call.name, problem, call.operands)
    options = _Options(problem.masked, problem.causal, scale, dropout_p)
    attend = plan_graph(_told(call, extras, 3), Work(_describe_forward, (options,)))
    if attend is None:
        return None
    blind = extras.blinder(result, result)

    def launch(query: Tensor, key: Tensor, value: Tensor, *given: Tensor) -> tuple[Tensor, Tensor]:
        inputs, sees = extras.made(given)
        found, stats = attend(query, key, value, *inputs)
        return blind(as_view(result, found), sees), stats

    return joined(call.operands, launch)


def backward(
    call: Call, problem: Problem, scale: float, dropout_p: float, deterministic: bool
) -> Launch | None:
    """The three gradients. The first operands are the result's gradient and `forward`'s results."""
    if problem.masked and problem.keys % 128 == 64:
        return None  # with a bias, Hopper's engine gives NaN for rows of very negative scores
    grad, result, *others = call.operands
    extras = _Extras(call.name, problem, others[1:])
    options = _Options(problem.masked, problem.causal, scale, dropout_p)
    told = _told(call._replace(operands=[result, result, *others]), extras, 6)
    differentiate = plan_graph(told, Work(_describe_backward, (options, deterministic)))
    if differentiate is None:
        return None
    blind = extras.blinder(result, grad)

    def launch(grad: Tensor, *saved: Tensor) -> tuple[Tensor, ...]:
        inputs, sees = extras.made(saved[5:])
        found = differentiate(blind(grad, sees), *saved[:5], *inputs)
        return tuple(map(as_view, call.results, found))

    return joined(call.operands, launch)


def coins(call: Call, problem: Problem, scale: float, dropout_p: float) -> Launch | None:
    """`forward`'s results, and then ones for the weights that it keeps and zeros for the others."""
    extras = _Extras(call.name, problem, call.operands)
    options = _Options(problem.masked, problem.causal, scale, dropout_p)
    attend = plan_graph(_told(call, extras, 3), Work(_describe_coins, (options, call.results[2])))
    if attend is None:
        return None

    def launch(*operands: Tensor) -> tuple[Tensor, ...]:
        return tuple(
            map(as_view, call.results, attend(*operands[:3], *extras.made(operands[3:])[0]))
        )

    return joined(call.operands, launch)
