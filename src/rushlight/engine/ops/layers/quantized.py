"""A linear layer whose weights are int8, and whose input is rounded at each call."""

from __future__ import annotations

import warnings
from typing import Any, NamedTuple

from rushlight.core import dtypes
from rushlight.core.plans import Launch, planner
from rushlight.core.spec import Spec
from rushlight.core.tensor import Tensor
from rushlight.engine.backend import Call
from rushlight.engine.dispatch.fused import plan_copying
from rushlight.engine.graph.nodes import Needs, relabelled
from rushlight.engine.graph.recording import record
from rushlight.engine.interception.layers import step_of_engine
from rushlight.engine.planning.quantized import (
    COLUMN_PADDING,
    DEPTH_PADDING,
    HEAVIEST_RUN,
    MAX_DEPTH,
    PANEL,
    RUNS,
)

_NAME = "quantized linear"


class Packed(NamedTuple):
    """A weight, as `planning/quantized.py` lays it out. Nothing writes to these tensors."""

    levels: Tensor
    runs: Tensor  # each panel's
    sums: Tensor  # of each output's levels
    scales: Tensor
    depth: int


def pack(levels: Tensor, scales: Tensor) -> Packed:
    """From int8 of shape (outputs, inputs), and one scale or one for each output."""
    columns, depth = levels.shape
    if not (columns and 0 < depth <= MAX_DEPTH):
        raise NotImplementedError(
            f"{_NAME}: in_features must be from 1 to {MAX_DEPTH} and out_features at least 1, "
            f"not {depth} and {columns}"
        )
    padded = levels.new_zeros(columns + -columns % COLUMN_PADDING, depth + -depth % DEPTH_PADDING)
    padded[:columns, :depth] = levels
    steps = (padded.view(dtypes.uint8) ^ 128).view(dtypes.int32)
    panels = steps.view(-1, PANEL, steps.size(1)).transpose(1, 2).contiguous()
    return Packed(
        panels.unsqueeze(3).view(dtypes.uint8),
        _longest_runs(padded),
        levels.sum(1, dtype=dtypes.int32),
        scales.float().expand(columns).clone(),
        depth,
    )


def _longest_runs(padded: Tensor) -> Tensor:
    panels = len(padded) // PANEL
    magnitudes = padded.abs().view(dtypes.uint8).view(-1, 2)  # -128 becomes 128
    sums = magnitudes[:, 0].short() + magnitudes[:, 1]
    longest = padded.new_full((panels,), RUNS[0], dtype=dtypes.int32)
    for run in RUNS:
        words = sums.view(dtypes.int32).view(-1, 2)  # no half of one carries into the other
        sums = (words[:, 0] + words[:, 1]).view(dtypes.int16)
        longest.masked_fill_(sums.view(panels, -1).amax(1) <= HEAVIEST_RUN, run)
    return longest


def unpack(packed: Packed) -> Tensor:
    """The int8 that `pack` was given."""
    steps = (packed.levels ^ 128).view(dtypes.int8).transpose(1, 2)
    return steps.flatten(2).flatten(0, 1)[: len(packed.sums), : packed.depth].contiguous()


@planner
def _plan(input: Spec, depth: int, *weights: Spec) -> Launch:
    if input.dtype is not dtypes.float32:
        raise RuntimeError(f"{_NAME}: the input must be float32, not {input.dtype}")
    if not input.ndim or input.shape[-1] != depth:
        raise RuntimeError(f"{_NAME}: the input, {input}, must have {depth} features")
    columns = weights[2].shape
    if len(weights) == 5 and (weights[4].shape != columns or weights[4].dtype is not input.dtype):
        raise RuntimeError(f"{_NAME}: the bias, {weights[4]}, must be {columns[0]} of float32")
    result = input.fresh(shape=(*input.shape[:-1], *columns))
    return plan_copying("quantized.linear", Call(_NAME, [result], [input, *weights]))


def _no_gradient(grad: Tensor, needs: Needs) -> tuple[None]:
    warnings.warn(f"{_NAME} has no gradient, so none reaches what came before it", stacklevel=2)
    return (None,)


(_NO_GRADIENT,) = relabelled(_no_gradient, "WarnNotImplemented")


@step_of_engine
def quantized_linear(input: Tensor, bias: Tensor | None, *packed: Any) -> Any:
    """`input @ weight.T + bias`, with each row of the input rounded to 128 levels."""
    levels, runs, sums, scales, depth = packed
    key = input._spec, depth, levels._spec, runs._spec, sums._spec, scales._spec
    if bias is None:
        result = _plan(*key)(input, levels, runs, sums, scales)
    else:
        result = _plan(*key, bias._spec)(input, levels, runs, sums, scales, bias)
    return result if input._node is None else record(result, _NO_GRADIENT, (input,))
