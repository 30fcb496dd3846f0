"""Connectionist temporal classification."""

from __future__ import annotations

import math
from typing import Any, NoReturn

from rushlight.core.plans import planner
from rushlight.core.tensor import Tensor, key_of
from rushlight.engine.backend import Call
from rushlight.engine.dispatch.fused import Fused, plan_fused
from rushlight.engine.dispatch.registry import functional
from rushlight.engine.graph.nodes import Needs
from rushlight.engine.ops.creation.from_data import as_tensor
from rushlight.engine.ops.creation.ranges import arange
from rushlight.engine.ops.layers.padding import constant_pad_nd
from rushlight.engine.ops.shape.joining import stack

_NEVER = -1e30  # the logarithm of zero, kept finite so that gradients are not NaN


def _lengths(role: str, given: Any, batch: int, limit: int, like: Tensor) -> Tensor:
    lengths: Tensor = as_tensor(given, device=like.device).reshape(-1)
    if lengths.is_floating_point() or len(lengths) != batch:
        raise RuntimeError(f"ctc_loss: {role} must be {batch} integers, not {lengths._spec}")
    if lengths.min() < 0 or lengths.max() > limit:
        raise RuntimeError(f"ctc_loss: {role} must be from 0 to {limit}, not {lengths.tolist()}")
    return lengths.long()


def _states(targets: Tensor, lengths: Tensor, blank: int) -> Tensor:
    """A row for each target: its labels, with blanks before, between and after them."""
    longest, batch = int(lengths.max()), len(lengths)
    present = arange(longest, device=lengths.device) < lengths[:, None]
    joined = targets.ndim == 1 and len(targets) == lengths.sum()
    if not joined and not (targets.ndim == 2 and len(targets) == batch):
        raise RuntimeError(
            f"ctc_loss: {targets._spec} can't hold targets of {lengths.tolist()} labels"
        )
    states = lengths.new_full((batch, 2 * longest + 1), blank)
    states[:, 1::2][present] = (targets if joined else targets[:, :longest][present]).long()
    return states


def _running(steps: int, durations: Tensor) -> Tensor:
    return arange(steps, device=durations.device)[:, None, None] < durations[:, None]


def _step_by_step(log_probs: Tensor, states: Tensor, durations: Tensor, lengths: Tensor) -> Tensor:
    """Sums over the paths that start in the first two states, and end in the last two."""
    running, last = _running(len(log_probs), durations), 2 * lengths
    emissions = log_probs.gather(2, states.expand(len(log_probs), -1, -1)).clamp(min=_NEVER)
    # Only a blank between unlike labels is optional.
    repeats = states == constant_pad_nd(states, (2, 0))[:, :-2]
    reached = emissions.new_full(emissions.shape[1:], _NEVER)
    reached[:, 0] = 0
    for emission, is_running in zip(emissions, running, strict=True):
        before = constant_pad_nd(reached, (2, 0), value=_NEVER)
        ways = [reached, before[:, 1:-1], before[:, :-2].masked_fill(repeats, _NEVER)]
        reached = (stack(ways).logsumexp(0) + emission).where(is_running, reached)
    ends = stack([last, last + 1], 1)
    return constant_pad_nd(reached, (1, 0), value=_NEVER).gather(1, ends).logsumexp(1)


def _refuse(log_probs: Tensor, *rest: Tensor) -> NoReturn:
    raise RuntimeError(f"ctc_loss: a target is not among the {log_probs.size(2)} classes")


@planner
class _LogLikelihoods(Fused):
    """The forward routine also finds the slopes, if they will be wanted."""

    label, extras, composed = "CtcLossBackward0", 1, staticmethod(_step_by_step)

    def __init__(self, with_slopes: bool, scores: Any, *rest: Any) -> None:
        results = [scores.fresh(shape=scores.shape[1:2]), scores.fresh()][: 1 + with_slopes]
        call = Call("ctc_loss", results, [scores, *rest])
        if scores.dtype.itemsize >= 4:
            self.launch = plan_fused("ctc.likelihoods", call, _refuse, _NEVER)

    def saved(self, result: Tensor, *values: Any) -> tuple[Tensor, ...]:
        scores, *rest, slopes = values
        return scores, *(each.clone() for each in rest), slopes

    def gradients(self, grad: Tensor, needs: Needs, *saved: Tensor) -> tuple[Tensor]:
        return (saved[-1] * grad[:, None],)


@functional
def ctc_loss(
    log_probs: Tensor,
    targets: Tensor,
    input_lengths: Any,
    target_lengths: Any,
    blank: int = 0,
    reduction: str = "mean",
    zero_infinity: bool = False,
) -> Tensor:
    """Minus the log-probability of each target, over all its alignments with (time, batch, class)."""
    if reduction not in ("none", "mean", "sum"):
        raise ValueError(f"ctc_loss: reduction is 'none', 'mean' or 'sum', not {reduction!r}")
    if log_probs.ndim not in (2, 3) or not log_probs.numel() or not log_probs.is_floating_point():
        raise RuntimeError(f"ctc_loss: expected (time, batch, class) floats, not {log_probs._spec}")
    scores = log_probs if log_probs.ndim == 3 else log_probs[:, None]
    steps, batch, classes = scores.shape
    if not 0 <= blank < classes:
        raise RuntimeError(f"ctc_loss: blank {blank} is not among the {classes} classes")
    durations = _lengths("input_lengths", input_lengths, batch, steps, scores)
    lengths = _lengths("target_lengths", target_lengths, batch, targets.size(-1), scores)
    scores = scores.masked_fill(~_running(steps, durations), 0)
    operands = scores, _states(targets, lengths, blank), durations, lengths
    losses = -_LogLikelihoods(scores.requires_grad, *map(key_of, operands)).apply(*operands)
    if scores.requires_grad:
        # PyTorch's gradient has the probabilities added, which a log_softmax before this cancels.
        mass = scores.exp().sum((0, 2))
        losses = losses + (mass - mass.detach())
    impossible = losses > -_NEVER / 2
    if zero_infinity:
        losses = losses.masked_fill(impossible, 0)
    else:
        losses = losses * losses.new_ones(losses.shape).masked_fill(impossible, math.inf)
    if reduction == "none":
        return losses if log_probs.ndim == 3 else losses[0]
    return losses.sum() if reduction == "sum" else (losses / lengths.clamp(min=1)).mean()
