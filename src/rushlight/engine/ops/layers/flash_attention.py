"""Attention by cuDNN, for the calls whose results it is known to get right."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from rushlight.core import dtypes
from rushlight.core.plans import Launch, untraced_planner
from rushlight.core.spec import Spec
from rushlight.core.tensor import Tensor
from rushlight.engine import backend
from rushlight.engine.backend import Call
from rushlight.engine.cuda.cudnn.settings import Choices
from rushlight.engine.dispatch.fused import Fused, after_copying
from rushlight.engine.graph.nodes import Needs, saved_result
from rushlight.engine.graph.recording import copied

_NAME = "scaled_dot_product_attention"
# Each length needs an engine of its own, which a decoding step would never repay.
_FEWEST_QUERIES = 16


def is_candidate(problem: Any, query: Spec, key: Spec, value: Spec, mask: Spec | None) -> bool:
    """A float mask is left out: cuDNN mishandles rows of huge negative numbers, which are usual."""
    return (
        backend.traits(query.device).uses_cudnn
        and query.dtype in (dtypes.float16, dtypes.bfloat16)
        and query.ndim == key.ndim == 4
        and key.shape == value.shape
        and problem.batch == query.shape[:2] == (key.shape[0], key.shape[1] * problem.group)
        and problem.queries >= _FEWEST_QUERIES
        and problem.keys > 1
        and query.numel > 0
        and problem.depth in range(8, 257, 8)
        and (not mask or (mask.dtype is dtypes.bool_ and mask.ndim > 0 and not problem.causal))
    )


class _Flash(Fused):
    """Its operands are the query, key, value and mask, and dropout's seed."""

    label, inputs, extras = "ScaledDotProductCudnnAttentionBackward0", slice(4), 2

    def __init__(self, twin: Any, scale: float, dropout_p: float, deterministic: bool) -> None:
        """`twin` is the checked call, from `attention.py`."""
        problem, suits = twin.problem, backend.routine("cuda", "cudnn.suits_attention")
        self.twin, self.options = twin, (problem, scale, dropout_p)
        self.deterministic = deterministic
        self.lie_well = [*map(suits, twin.operands[:3])]
        inputs = [x if suits(x) else x.fresh() for x in twin.operands[:3]]
        self.grads = [twin.laid_out(each, each.shape) for each in inputs]
        result = self.grads[0]
        self.results = [result, result.fresh(dtypes.float32, (*result.shape[:3], 1))]
        self.seed = result.fresh(dtypes.int64, (1, 1, 1, 1))
        self.operands = inputs + twin.operands[3:4] * problem.masked + [self.seed] * problem.drops

    def plan_forward(self) -> Launch | None:
        return backend.plan("cudnn.attend", Call(_NAME, self.results, self.operands), *self.options)

    def plan_backward(self, grad: Spec, extras: Sequence[Spec]) -> Launch | None:
        call = Call(_NAME, self.grads, [grad, *self.results, *self.operands[:3], *extras])
        return backend.plan("cudnn.attention_backward", call, *self.options, self.deterministic)

    def __call__(self, query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None) -> Tensor:
        pairs = zip((query, key, value), self.lie_well, strict=True)
        inputs = [each if lies_well else each.contiguous() for each, lies_well in pairs]
        seed = backend.empty(self.seed).random_() if self.twin.problem.drops else None
        result: Tensor = self.apply(*inputs, mask, seed)
        return result

    def saved(self, result: Tensor, *values: Any) -> tuple[Any, ...]:
        """PyTorch saves the additive form of a mask, so a program may change its own."""
        query, key, value, mask, *rest = values
        return query, key, value, _copied_once(mask), *rest, saved_result(result)

    def gradients(self, grad: Tensor, needs: Needs, *saved: Any) -> list[Tensor | None]:
        *operands, stats, result = saved
        tensors = [grad, result, stats, *_present(operands)]
        return [*_backward(self, *[each._spec for each in tensors])(*tensors), None]

    def composed(self, query: Tensor, key: Tensor, value: Tensor, mask: Any, seed: Any) -> Tensor:
        _, scale, dropout_p = self.options
        coins = None if seed is None else self._coins(mask, seed)
        result: Tensor = self.twin.composed(
            query, key, value, mask, coins, scale, 1 / (1 - dropout_p)
        )
        return result

    def _coins(self, mask: Tensor | None, seed: Tensor) -> Tensor:
        """Only cuDNN knows which weights a seed keeps. That doesn't depend on their values."""
        blanks = [backend.empty(spec).zero_() for spec in self.operands[:3]]
        tensors = [*blanks, *_present([mask, seed])]
        coins: Tensor = _tossing(self, *[each._spec for each in tensors])(*tensors)[2] != 0
        return coins


def _present(operands: Any) -> list[Tensor]:
    return [each for each in operands if each is not None]


def _copied_once(mask: Tensor | None) -> Tensor | None:
    """An expanded mask stays so, or its copy would be as large as the scores."""
    if mask is None:
        return None
    stored = [slice(None if stride else 1) for stride in mask._spec.strides]
    kept: Tensor = copied(mask[(*stored,)])
    return kept


@untraced_planner
def _backward(flash: _Flash, grad: Spec, *saved: Spec) -> Launch:
    """A hook may hand a saved tensor back with other strides."""
    wanted = [*flash.results, *flash.operands[:3], *saved[5:]]
    launch = flash.plan_backward(grad, saved[5:])
    assert launch is not None  # it is the graph that was built before the forward pass
    return after_copying(launch, [grad, *saved], [grad, *wanted])


@untraced_planner
def _tossing(flash: _Flash, *operands: Spec) -> Launch:
    coins = flash.twin.coins.fresh(dtypes.float32)
    call = Call(_NAME, [*flash.results, coins], operands)
    if (launch := backend.plan("cudnn.attention_coins", call, *flash.options)) is None:
        raise NotImplementedError(
            f"{_NAME}: cuDNN can't show its dropout, which a higher derivative needs; "
            "call it inside sdpa_kernel(SDPBackend.MATH)"
        )
    return launch


@untraced_planner
def plan_flash(
    choices: Choices, twin: Any, scale: float, dropout_p: float, recorded: bool
) -> _Flash | None:
    """A function of the query, key, value and mask; None unless cuDNN can do all that is needed."""
    if not (choices.attends and 0 < scale < math.inf and dropout_p < 1):
        return None
    if not backend.routine("cuda", "cudnn.trusts_attention")(twin.operands[0], dropout_p):
        return None
    flash = _Flash(twin, scale, dropout_p, choices.deterministic)
    # A checkpoint runs a call without a graph and then with one, and both must drop the same weights.
    if (recorded or dropout_p) and not flash.plan_backward(flash.results[0], flash.operands[3:]):
        return None
    if (launch := flash.plan_forward()) is None:
        return None
    flash.launch = lambda *operands: launch(*_present(operands))
    return flash
