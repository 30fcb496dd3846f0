"""Scaled dot-product attention: tiled kernels, and a twin composed of other ops."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

from rushlight.core import dtypes, shapes
from rushlight.core.plans import Launch, planner
from rushlight.core.spec import Spec, dense_strides
from rushlight.core.strides import like
from rushlight.core.tensor import Tensor, make
from rushlight.engine import backend
from rushlight.engine.backend import Call
from rushlight.engine.cuda.cudnn import settings as cudnn_settings
from rushlight.engine.dispatch.fused import Fused, method_planner
from rushlight.engine.graph.grad_mode import mode
from rushlight.engine.graph.nodes import Needs, saved_result
from rushlight.engine.graph.recording import copied, is_recorded, record
from rushlight.engine.ops.layers import blockwise_attention, flash_attention
from rushlight.engine.ops.random.random_fills import COIN, draw

if TYPE_CHECKING:
    pass
from rushlight.engine.planning.sharing import MANY_THREADS, parts_for_many

_NAME = "scaled_dot_product_attention"
_FEW_QUERIES = 4
_PART_QUERIES = 96  # the fewest that a backward pass with few heads gives an item


def _weights(scores: Tensor) -> Tensor:
    """The softmax of the last dimension, but zeros where all of it is -inf."""
    blind = (scores == -math.inf).all(-1, True)
    return scores.masked_fill(blind, 0).softmax(-1).masked_fill(blind, 0)


def _adjacent(spec: Spec) -> bool:
    return not (spec.ndim and spec.numel) or spec.strides[-1] == 1 or spec.shape[-1] == 1


def _check_kinds(query: Spec, key: Spec, value: Spec, mask: Spec | None) -> None:
    operands, dtype = f"query {query}, key {key} and value {value}", query.dtype
    if dtype.kind != "f" or key.dtype is not dtype or value.dtype is not dtype:
        raise RuntimeError(f"{_NAME}: expected one floating-point dtype, but got {operands}")
    if mask and mask.dtype not in (dtypes.bool_, dtypes.float32, dtype):
        raise RuntimeError(
            f"{_NAME}: the mask must be bool, float32 or {dtype.name}, but is {mask}"
        )
    if min(query.ndim, key.ndim, value.ndim) < 2:
        raise RuntimeError(f"{_NAME}: expected two dimensions or more, but got {operands}")
    if query.shape[-1] != key.shape[-1] or key.shape[-2] != value.shape[-2]:
        raise RuntimeError(
            f"{_NAME}: a key must be as wide as a query, and have a value, but got {operands}"
        )


def _group(query: Spec, other: Spec) -> int:
    """How many of the query's heads share each of `other`'s."""
    heads, fewer = (spec.shape[shapes.wrap_dim(_NAME, -3, spec.ndim)] for spec in (query, other))
    if heads != fewer and (not fewer or heads % fewer):
        raise RuntimeError(f"{_NAME}: the heads of {other} must divide those of the query, {query}")
    return heads // fewer if fewer else 1


def _laid_out(model: Spec, shape: shapes.Shape) -> Spec:
    """A new tensor with adjacent features, whose other dimensions lie as `model`'s do."""
    if model.shape[:-1] != shape[:-1]:
        return model.fresh(shape=shape)
    order = [dim for dim in like(model).memory_order() if dim != len(shape) - 1]
    return model.viewed(shape, dense_strides(shape, [*order, len(shape) - 1]))


@planner
class _Attention(Fused):
    """A checked call, and which kernels take its operands as they are.

    Those are the query, key, value and mask, dropout's mask, the scale, and dropout's factor.
    """

    inputs, extras = slice(4), 2
    laid_out = staticmethod(_laid_out)

    def __init__(
        self,
        query: Spec,
        key: Spec,
        value: Spec,
        mask: Spec | None,
        causal: bool,
        drops: bool,
        grouped: bool,
        learned: bool,
    ) -> None:
        from rushlight.engine.formulas.attention import Problem

        specs = [query, key, value, mask] if mask else [query, key, value]
        _check_kinds(query, key, value, mask)
        device = backend.device_of(_NAME, specs)
        self.groups = (_group(query, key), _group(query, value)) if grouped else (1, 1)
        stacks = [
            s.shape[:-3] + query.shape[-3:-2] if grouped else s.shape[:-2] for s in (key, value)
        ]
        (queries, depth), (keys, width) = query.shape[-2:], value.shape[-2:]
        scores = (*shapes.broadcast(_NAME, query.shape[:-2], stacks[0]), queries, keys)
        if mask and shapes.broadcast(_NAME, mask.shape, scores) != scores:
            raise RuntimeError(
                f"{_NAME}: the mask {mask} does not fit scores of shape {list(scores)}"
            )
        batch = shapes.broadcast(_NAME, scores[:-2], stacks[1])
        self.problem = Problem(
            batch, queries, keys, depth, width, self.groups[0], bool(mask), causal, drops
        )
        self.scale = max(depth, 1) ** -0.5
        self.coins = Spec(dtypes.bool_, scores, None, device)
        self.operands: list[Any] = [*specs, *[self.coins] * drops, float, float]
        # Where PyTorch has a fused kernel, the result is laid out as the query is.
        self.keeps_layout = (
            query.ndim == 4
            and not (drops or learned)
            and width == depth
            and (key.shape[:-2] == value.shape[:-2] and stacks[0] == query.shape[:-2])
            and (not mask or mask.ndim in (2, 4))
            and all(map(_adjacent, specs[:3]))
        )
        shape = (*batch, queries, width)
        self.result = _laid_out(query, shape) if self.keeps_layout else query.fresh(shape=shape)
        self.table = query.fresh(dtypes.widened(query.dtype), (*batch, 2, queries))
        self.is_empty = not (self.result.numel and keys and depth)
        self.decodes = queries <= _FEW_QUERIES and not (causal or drops or self.is_empty)
        self.decodes &= all(map(_adjacent, specs)) and (not mask or mask.shape[-1:] == (keys,))
        # Outside its fused kernel, PyTorch computes 16-bit attention wholly in float32.
        self.is_narrow = query.dtype is not self.table.dtype
        self.is_ready = _adjacent(query) and (self.keeps_layout or not self.is_narrow)
        if self.groups[0] != self.groups[1]:
            self.decodes = self.is_ready = False
        self.may_flash = flash_attention.is_candidate(self.problem, query, key, value, mask)
        self.is_long = blockwise_attention.is_long(self.coins) and not self.is_empty
        flash = "ScaledDotProductFlashAttentionForCpuBackward0"
        self.label = flash if self.keeps_layout else "UnsafeViewBackward0"

    @method_planner
    def plan_forward(self, decodes: bool) -> Launch | None:
        """None if the device has no kernel for this call."""
        path = "attention.decode" if decodes else "attention.forward"
        if self.is_empty or not backend.offers(self.result.device, path):
            return None
        call = Call(_NAME, [self.result] if decodes else [self.result, self.table], self.operands)
        return backend.plan(path, call, self.problem)

    def composed(self, *operands: Any, first: int = 0) -> Tensor:
        """With all the scores in memory. The queries may be a block that starts at `first`."""
        (query, key, value, mask, coins, scale, boost), problem = operands, self.problem
        if self.is_narrow:
            query, key, value = (each.to(self.table.dtype) for each in (query, key, value))
        if problem.group > 1:
            key, value = (each.repeat_interleave(problem.group, -3) for each in (key, value))
        scores = query * scale @ key.mT
        if mask is not None:
            is_bool = mask.dtype is dtypes.bool_
            scores = (
                scores.masked_fill(~mask, -math.inf) if is_bool else scores + mask.to(scores.dtype)
            )
        if problem.causal:
            ahead = scores.new_ones(scores.shape[-2:], dtype=dtypes.bool_).triu(1 + first)
            scores = scores.masked_fill(ahead, -math.inf)
        weights = _weights(scores)
        result = (weights if coins is None else weights * coins * boost) @ value
        return result.to(self.result.dtype) if self.is_narrow else result

    def saved(self, result: Tensor, *values: Any) -> tuple[Any, ...]:
        """Only PyTorch's fused kernel saves its result and inputs themselves, a bool mask aside."""
        query, key, value, mask, *rest = values
        if not self.keeps_layout:
            return *map(copied, (query, key, value, mask)), *rest, result.clone()
        is_bool = mask is not None and mask._spec.dtype is dtypes.bool_
        return query, key, value, copied(mask) if is_bool else mask, *rest, saved_result(result)

    @method_planner
    def _plan_backward(self, to_mask: bool, grad: Spec, *inputs: Spec) -> tuple[Launch, int]:
        problem = self.problem
        parts = _parts(math.prod(problem.batch), problem.queries)
        results = [
            _laid_out(spec, (parts,) * (at > 0 and parts > 1) + problem.batch + spec.shape[-2:])
            for at, spec in enumerate(self.operands[:3])
        ]
        results += [grad.fresh(shape=problem.scores)] * to_mask
        results[1:] = [Spec(self.table.dtype, x.shape, x.strides, x.device) for x in results[1:]]
        call = Call(_NAME, results, [grad, self.result, self.table, *inputs, *self.operands[3:]])
        return backend.plan("attention.backward", call, problem, parts), parts

    def gradients(self, grad: Tensor, needs: Needs, *saved: Any) -> list[Tensor | None]:
        query, key, value, mask, coins, scale, boost, table, result = saved
        if not _adjacent(grad._spec):
            grad = grad.contiguous()
        specs = [*map(_readable, (query._spec, key._spec, value._spec), self.operands)]
        launch, parts = self._plan_backward(bool(needs[3]), grad._spec, *specs)
        extras = [each for each in (mask, coins) if each is not None]
        operands = map(_as_planned, (query, key, value, *extras), (*specs, *self.operands[3:]))
        result, table = _as_planned(result, self.result), _as_planned(table, self.table)
        grads: list[Any] = [*launch(grad, result, table, *operands, scale, boost), None][:4]
        for at in (1, 2):
            if parts > 1:
                grads[at] = grads[at].sum(0)
            if self.problem.group > 1:
                grads[at] = grads[at].unflatten(-3, (-1, self.problem.group)).sum(-3)
            if self.is_narrow:
                grads[at] = grads[at].to(self.result.dtype)
        return grads


def _parts(heads: int, queries: int) -> int:
    """Each part has gradients of its own for the keys and values, so few are better."""
    if heads > 2 * MANY_THREADS or queries < 2 * _PART_QUERIES:
        return 1
    parts = parts_for_many(heads)
    if queries >= parts * _PART_QUERIES:
        return parts
    return max(min(MANY_THREADS // heads, queries // _PART_QUERIES), 1)


def _readable(saved: Spec, planned: Spec) -> Spec:
    """The spec in which the backward kernel takes an input. Its saved copy has none of its gaps."""
    return saved if saved is like(planned) and _adjacent(saved) else planned


def _as_planned(saved: Tensor, spec: Spec) -> Tensor:
    """A hook may hand a saved tensor back with other strides."""
    if saved._spec is spec or saved._spec.shape != spec.shape:
        return saved
    stored = [slice(None if stride else 1) for stride in spec.strides]
    copy = make(
        spec, backend.empty(spec.fresh(shape=[spec.last - spec.first + 1]))._storage, -spec.first
    )
    copy[(*stored,)] = saved[(*stored,)]
    return copy


def _readied(plan: _Attention, *inputs: Any) -> tuple[Tensor, Tensor, Tensor, Tensor | None]:
    """The same query, key, value and mask, as the tiled kernels take them."""
    wide = dtypes.widened(plan.result.dtype)
    query, key, value, mask = (
        each if each is None or each.dtype is dtypes.bool_ else each.to(wide) for each in inputs
    )
    if plan.groups[0] != plan.groups[1]:
        key, value = (
            x.repeat_interleave(n, -3) for x, n in zip((key, value), plan.groups, strict=True)
        )
    return query if _adjacent(query._spec) else query.contiguous(), key, value, mask


def readied_twin(
    query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, causal: bool, grouped: bool
) -> tuple[Any, tuple[Tensor, Tensor, Tensor, Tensor | None]]:
    """A checked call with dropout, and the first operands of its `composed`."""

    def plan(*inputs: Any) -> Any:
        specs: list[Any] = [None if each is None else each._spec for each in inputs]
        return _Attention(
            specs[0], specs[1], specs[2], specs[3], bool(causal), True, grouped, False
        )

    inputs = _readied(plan(query, key, value, mask), query, key, value, mask)
    return plan(*inputs), inputs


def _tossed(spec: Spec, keep: float) -> tuple[Tensor, float]:
    """Dropout's mask, and what it multiplies the rest by."""
    if not keep:
        return backend.empty(spec).zero_(), 0.0
    return draw(_NAME, COIN, spec, None, keep), 1 / keep


def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """`softmax(query @ key.mT * scale + attn_mask) @ value`. A bool mask is True where allowed."""
    if not 0 <= dropout_p <= 1:
        raise RuntimeError(f"{_NAME}: dropout_p must be between 0 and 1, but is {dropout_p}")
    inputs = query, key, value, attn_mask
    operands, mask, learned = [query, key, value], None, False
    if attn_mask is not None:
        operands.append(attn_mask)
        mask, learned = attn_mask._spec, attn_mask.requires_grad
    options = bool(is_causal), bool(dropout_p), enable_gqa, learned
    plan = _Attention(query._spec, key._spec, value._spec, mask, *options)
    scale = plan.scale if scale is None else float(scale)
    recorded = mode.enabled and is_recorded(*inputs)
    if plan.may_flash:
        choices = cudnn_settings.current()
        if flash := flash_attention.plan_flash(choices, plan, scale, float(dropout_p), recorded):
            return flash(*inputs)
    if plan.is_long and plan.groups[0] == plan.groups[1]:
        blockwise = blockwise_attention.plan_blockwise(plan)
        return blockwise(*inputs, dropout_p=float(dropout_p), scale=scale)
    if plan.decodes and not recorded and (launch := plan.plan_forward(True)):
        return launch(*operands, scale, 1.0)
    if not plan.is_ready or (plan.is_narrow and not plan.plan_forward(False)):
        return scaled_dot_product_attention(
            *_readied(plan, *inputs), dropout_p, is_causal, scale=scale, enable_gqa=enable_gqa
        ).to(query._spec.dtype)

    coins, boost = None, 1.0
    if dropout_p:
        coins, boost = _tossed(plan.coins, 1 - float(dropout_p))
        operands.append(coins)
    launch = plan.plan_forward(False)
    if launch is None:
        return plan.composed(*inputs, coins, scale, boost)
    result: Tensor
    result, table = launch(*operands, scale, boost)
    if recorded:
        record(result, plan.rule, inputs, *plan.saved(result, *inputs, coins, scale, boost, table))
    return result
