"""Connectionist temporal classification."""

from __future__ import annotations

from typing import Any, NoReturn

import rushlight
from rushlight.core.plans import Launch, planner
from rushlight.core.spec import Spec
from rushlight.core.tensor import Tensor
from rushlight.engine.backend import Call
from rushlight.engine.dispatch.fusing import plan_fused, through_ops
from rushlight.engine.dispatch.registry import functional
from rushlight.engine.graph.grad_mode import mode
from rushlight.engine.graph.nodes import Needs, rule
from rushlight.engine.graph.recording import record
from rushlight.engine.ops.layers.padding import constant_pad_nd

__all__ = ["ctc_loss"]

_NEVER = -1e30  # the logarithm of zero, kept finite so that gradients are not NaN


def _lengths(role: str, given: Any, batch: int, limit: int, like: Tensor) -> Tensor:
    lengths: Tensor = rushlight.as_tensor(given, device=like.device).reshape(-1)
    if lengths.is_floating_point() or len(lengths) != batch:
        raise RuntimeError(f"ctc_loss: {role} must be {batch} integers, not {lengths._spec}")
    if lengths.min() < 0 or lengths.max() > limit:
        raise RuntimeError(f"ctc_loss: {role} must be from 0 to {limit}, not {lengths.tolist()}")
    return lengths.long()


def _states(targets: Tensor, lengths: Tensor, blank: int) -> Tensor:
    """A row for each target: its labels, with blanks before, between and after them."""
    longest, batch = int(lengths.max()), len(lengths)
    present = rushlight.arange(longest, device=lengths.device) < lengths[:, None]
    joined = targets.ndim == 1 and len(targets) == lengths.sum()
    if not joined and not (targets.ndim == 2 and len(targets) == batch):
        raise RuntimeError(
            f"ctc_loss: {targets._spec} can't hold targets of {lengths.tolist()} labels"
        )
    states = lengths.new_full((batch, 2 * longest + 1), blank)
    states[:, 1::2][present] = (targets if joined else targets[:, :longest][present]).long()
    return states


def _running(steps: int, durations: Tensor) -> Tensor:
    return rushlight.arange(steps, device=durations.device)[:, None, None] < durations[:, None]


def _step_by_step(log_probs: Tensor, states: Tensor, durations: Tensor, lengths: Tensor) -> Tensor:
    """Sums over the paths that start in the first two states, and end in the last two."""
    running, last = _running(len(log_probs), durations), 2 * lengths
    emissions = log_probs.gather(2, states.expand(len(log_probs), -1, -1)).clamp(min=_NEVER)
    repeats = (
        states == constant_pad_nd(states, (2, 0))[:, :-2]
    )  # only a blank between unlike labels is optional
    reached = rushlight.full_like(emissions[0], _NEVER)
    reached[:, 0] = 0
    for emission, is_running in zip(emissions, running, strict=True):
        before = constant_pad_nd(reached, (2, 0), value=_NEVER)
        ways = [reached, before[:, 1:-1], before[:, :-2].masked_fill(repeats, _NEVER)]
        reached = (rushlight.stack(ways).logsumexp(0) + emission).where(is_running, reached)
    ends = rushlight.stack([last, last + 1], 1)
    return constant_pad_nd(reached, (1, 0), value=_NEVER).gather(1, ends).logsumexp(1)


def _refuse(log_probs: Tensor, *rest: Tensor) -> NoReturn:
    raise RuntimeError(f"ctc_loss: a target is not among the {log_probs.size(2)} classes")


@planner
def _plan(with_gradient: bool, scores: Spec, *rest: Spec) -> Launch | None:
    if scores.dtype.itemsize < 4:
        return None
    results = [scores.fresh(shape=scores.shape[1:2]), scores.fresh()][: 1 + with_gradient]
    call = Call("ctc_loss", results, [scores, *rest])
    return plan_fused("ctc.likelihoods", call, [], _refuse, _NEVER)


@rule("CtcLossBackward0")
def _backward(grad: Tensor, needs: Needs, slopes: Tensor, scores: Tensor, *rest: Tensor) -> Any:
    if mode.enabled:
        return through_ops(lambda own: _step_by_step(own, *rest), grad, needs, scores)
    return (slopes * grad[:, None],)


def _log_likelihoods(scores: Tensor, *rest: Tensor) -> Tensor:
    launch = _plan(scores.requires_grad, scores._spec, *(each._spec for each in rest))
    if launch is None or not scores.requires_grad:
        return (launch or _step_by_step)(scores, *rest)
    result, slopes = launch(scores, *rest)
    return record(result, _backward, (scores,), slopes, scores, *(each.clone() for each in rest))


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
    losses = -_log_likelihoods(scores, _states(targets, lengths, blank), durations, lengths)
    if scores.requires_grad:
        # PyTorch's gradient has the probabilities added, which a log_softmax before this cancels.
        mass = scores.exp().sum((0, 2))
        losses = losses + (mass - mass.detach())
    impossible = losses > -_NEVER / 2
    if zero_infinity:
        losses = losses.masked_fill(impossible, 0)
    else:
        losses = losses * rushlight.ones_like(losses).masked_fill(impossible, rushlight.inf)
    if reduction == "none":
        return losses if log_probs.ndim == 3 else losses[0]
    return losses.sum() if reduction == "sum" else (losses / lengths.clamp(min=1)).mean()
