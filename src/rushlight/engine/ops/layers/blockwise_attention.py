"""Long attention without a fused kernel: the composed twin, on a block of queries at a time.

The backward pass computes each block again, so memory is linear in the length.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any

from rushlight.core import dtypes
from rushlight.core.plans import Launch, planner, untraced_planner
from rushlight.core.spec import Spec
from rushlight.core.tensor import Tensor
from rushlight.engine import backend
from rushlight.engine.backend import Call
from rushlight.engine.dispatch.fused import Fused
from rushlight.engine.dispatch.registry import FUNCTIONS
from rushlight.engine.graph import backward
from rushlight.engine.graph.grad_mode import enable_grad
from rushlight.engine.graph.nodes import Needs
from rushlight.engine.graph.recording import copied

_NAME = "scaled_dot_product_attention"
_MOST_SCORES = 1 << 24  # in a block, unless that leaves it too few queries for a fast product
_FEWEST_QUERIES = 64
_ALL = slice(None)


def is_long(scores: Spec) -> bool:
    return (
        backend.traits(scores.device).attends_in_blocks
        and scores.numel > _MOST_SCORES
        and scores.shape[-2] > _FEWEST_QUERIES
    )


def _parts(tensors: Sequence[Any], queries: slice, keys: slice) -> list[Any]:
    """A block's views of a query, a key, a value and a mask, or of tensors of their shapes."""
    spans = [(queries, _ALL), (keys, _ALL), (keys, _ALL), (queries, keys)]

    def part(tensor: Tensor, spans: Sequence[slice]) -> Tensor:
        pairs = zip(reversed(tensor.shape), reversed(spans), strict=False)
        return tensor[(..., *reversed([span if size > 1 else _ALL for size, span in pairs]))]

    return [x if x is None else part(x, each) for x, each in zip(tensors, spans, strict=True)]


@planner
def _tosser(coins: Spec, *operands: Spec) -> Launch:
    return backend.plan("coins.seeded", Call(_NAME, [coins], [*operands, float]))


class _Blockwise(Fused):
    """Its operands are the query, key, value and mask, dropout's seed and chance, and the scale."""

    label, inputs = "ScaledDotProductEfficientAttentionBackward0", slice(4)

    def __init__(self, twin: Any) -> None:
        """`twin` is the checked call, from `attention.py`."""
        self.twin, self.launch, queries = twin, self._forward, twin.problem.queries
        most = max(_MOST_SCORES // (twin.coins.numel // queries), _FEWEST_QUERIES)
        self.height = math.ceil(queries / math.ceil(queries / most))

    def __call__(self, *inputs: Any, dropout_p: float, scale: float) -> Tensor:
        seed = (
            backend.empty(self.twin.coins.fresh(dtypes.int64, ())).random_() if dropout_p else None
        )
        result: Tensor = self.apply(*inputs, seed, dropout_p, scale)
        return result

    def _blocks(self) -> Iterator[tuple[slice, slice]]:
        """Queries, and the keys that they may see. The largest is first, so the rest fit its memory."""
        problem = self.twin.problem
        for start in reversed(range(0, problem.queries, self.height)):
            end = min(start + self.height, problem.queries)
            yield (
                slice(start, end),
                slice(min(end, problem.keys) if problem.causal else problem.keys),
            )

    def _coins(self, queries: slice, keys: slice, seed: Tensor, keep: float) -> Tensor:
        """Each follows from the seed and its place among all the scores."""
        whole, arange = self.twin.coins, FUNCTIONS["arange"]
        rows = arange(whole.numel // whole.shape[-1], device=whole.device)
        rows = rows.view(*whole.shape[:-1], 1)[..., queries, :]
        operands = seed, rows, arange(keys.stop, device=whole.device)
        coins = whole.fresh(shape=(*rows.shape[:-1], keys.stop))
        return _tosser(coins, *[each._spec for each in operands])(*operands, keep)

    def _attend(self, parts: Sequence[Any], queries: slice, keys: slice, *options: Any) -> Tensor:
        seed, dropout_p, scale = options
        keep = 1 - dropout_p
        coins = None if seed is None else self._coins(queries, keys, seed, keep)
        boost = 1 / keep if keep else 0.0
        result: Tensor = self.twin.composed(*parts, coins, scale, boost, first=queries.start)
        return result

    def _widened(self, tensors: Sequence[Any]) -> list[Any]:
        """Without their history."""
        return [
            x if x is None or x.dtype is dtypes.bool_ else x.detach().to(self.twin.table.dtype)
            for x in tensors
        ]

    def _forward(self, *operands: Any) -> Tensor:
        inputs = [*self._widened(operands[:3]), operands[3]]
        found = [
            self._attend(self._widened(_parts(inputs, *block)), *block, *operands[4:])
            for block in self._blocks()
        ]
        result: Tensor = FUNCTIONS["cat"](found[::-1], -2)
        return result

    def saved(self, result: Tensor, *values: Any) -> tuple[Any, ...]:
        """PyTorch's fused kernels save inputs of four dimensions themselves, a bool mask aside."""
        is_fused = values[0].ndim == 4
        inputs = [
            x if x is None or (is_fused and x.dtype is not dtypes.bool_) else copied(x)
            for x in values[:4]
        ]
        return *inputs, *values[4:]

    def gradients(self, grad: Tensor, needs: Needs, *saved: Any) -> list[Tensor | None]:
        inputs = [*self._widened(saved[:3]), saved[3]]
        wanted = [at for at, need in enumerate(needs) if need]
        totals: list[Any] = [None] * 4
        for at in wanted:
            totals[at] = inputs[0].new_zeros(inputs[at].shape)
        for block in self._blocks():
            parts = self._widened(_parts(inputs, *block))
            leaves = [parts[at].requires_grad_() for at in wanted]
            with enable_grad():
                result = self._attend(parts, *block, *saved[4:])
            found = backward.grad(result, leaves, grad[..., block[0], :])
            shares = _parts(totals, *block)
            for at, each in zip(wanted, found, strict=True):
                shares[at].add_(each)
        return [x if x is None else x.to(saved[at].dtype) for at, x in enumerate(totals)]

    def composed(self, *operands: Any) -> Tensor:
        problem = self.twin.problem
        whole = slice(0, problem.queries), slice(problem.keys)
        return self._attend(operands[:4], *whole, *operands[4:])


@untraced_planner
def plan_blockwise(twin: Any) -> _Blockwise:
    return _Blockwise(twin)
