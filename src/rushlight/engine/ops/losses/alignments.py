"""torchaudio's operators that align labels with frames: `forced_align` and the transducer's loss."""

from __future__ import annotations

from rushlight.core import dtypes
from rushlight.core.tensor import Tensor
from rushlight.engine.backend.arrays import from_array, to_array
from rushlight.engine.graph import backward
from rushlight.engine.graph.grad_mode import enable_grad
from rushlight.engine.ops.creation.ranges import arange
from rushlight.engine.ops.layers.padding import constant_pad_nd
from rushlight.engine.ops.shape.joining import stack
from rushlight.lazy import np

_NEVER = -1e30  # the logarithm of zero, kept finite so that gradients are not NaN


def _check(name: str, scores: Tensor, rank: int, blank: int, *integers: Tensor) -> None:
    """The integers are the targets, the numbers of frames and the numbers of labels."""
    targets, frames, labels = integers
    if scores.ndim != rank or not scores.is_floating_point():
        raise RuntimeError(f"{name}: expected {rank} dimensions of floats, but got {scores._spec}")
    if not 0 <= blank < scores.shape[-1]:
        raise RuntimeError(f"{name}: blank is {blank}, but there are {scores.shape[-1]} classes")
    if any(each.dtype not in (dtypes.int32, dtypes.int64) for each in integers):
        raise RuntimeError(f"{name}: the targets and the lengths must be int32 or int64")
    if not targets.shape[:-1] == frames.shape == labels.shape == scores.shape[:1]:
        raise RuntimeError(f"{name}: the targets and the lengths must have a row for each sample")
    if frames.max() != scores.shape[1] or labels.max() != targets.shape[1]:
        raise RuntimeError(f"{name}: the greatest lengths must be the sizes of the tensors")


def forced_align(
    log_probs: Tensor, targets: Tensor, frames: Tensor, labels: Tensor, blank: int
) -> tuple[Tensor, Tensor]:
    """The label at each frame on the likeliest CTC path, and `log_probs` again."""
    _check("forced_align", log_probs, 3, blank, targets, frames, labels)
    if len(log_probs) != 1 or targets.min() < 0:
        raise RuntimeError("forced_align: expected a batch of one sample, with no negative label")
    scores = to_array(log_probs[0] if log_probs.dtype.itemsize > 2 else log_probs[0].float())
    wanted = to_array(targets[0])
    repeats = wanted[1:] == wanted[:-1]
    if len(scores) < len(wanted) + repeats.sum():
        raise RuntimeError(f"forced_align: the targets are too long for {len(scores)} frames")
    states = np.full(2 * len(wanted) + 1, blank, wanted.dtype)
    states[1::2] = wanted
    skips = 3 + 2 * np.flatnonzero(~repeats)  # the states that may follow the previous label
    ways = np.full((3, len(states)), -np.inf, scores.dtype)  # by staying, stepping and skipping
    ways[0, :2] = scores[0, states[:2]]
    moves = np.zeros((len(scores), len(states)), np.int8)
    for frame in range(1, len(scores)):
        ways[1, 1:], ways[2, skips] = ways[0, :-1], ways[0, skips - 2]
        moves[frame] = ways.argmax(0)
        ways[0] = ways.max(0) + scores[frame, states]
    state = len(states) - (1 if ways[0, -1] > ways[0, -2] else 2)
    path = np.empty((1, len(scores)), wanted.dtype)
    for frame in reversed(range(len(scores))):
        path[0, frame] = states[state]
        state -= int(moves[frame, state])
    return from_array(path), log_probs


def _transducer_costs(waits: Tensor, emits: Tensor, frames: Tensor, labels: Tensor) -> Tensor:
    """Sums the paths through a lattice of frames by labels, one anti-diagonal at a time."""
    batch, length, width = waits.shape
    samples, label = arange(batch, device=waits.device), arange(width, device=waits.device)
    frame = arange(length + width - 1, device=waits.device)[:, None] - label
    absent = (frame < 0) | (frame >= frames[:, None, None]) | (label > labels[:, None, None])
    waiting, emitting = (
        each[:, frame.clamp(0, length - 1), label].masked_fill(absent, _NEVER).unbind(1)
        for each in (waits, emits)
    )
    reached, waited = waits.new_zeros(batch, width).masked_fill(label > 0, _NEVER), []
    for wait, emit in zip(waiting, emitting, strict=True):
        waited.append(reached + wait)
        reached = waited[-1].logaddexp(constant_pad_nd(reached + emit, (1, -1), _NEVER))
    return -stack(waited, 1)[samples, frames + labels - 1, labels]


def rnnt_loss_forward(
    logits: Tensor,
    targets: Tensor,
    frames: Tensor,
    labels: Tensor,
    blank: int,
    clamp: float,
    fused_log_softmax: bool,
) -> tuple[Tensor, Tensor]:
    """Each sample's cost, and its gradient, which a positive `clamp` limits."""
    _check("rnnt_loss", logits, 4, blank, targets, frames, labels)
    if logits.shape[2] != targets.shape[1] + 1 or frames.min() < 1 or labels.min() < 0:
        raise RuntimeError(f"rnnt_loss: {logits._spec} does not suit the targets and the lengths")
    is_padding = arange(logits.shape[2], device=logits.device) >= labels[:, None]
    following = constant_pad_nd(targets.long(), (0, 1)).masked_fill(is_padding, blank)
    leaf = logits.detach().requires_grad_()
    with enable_grad():
        scores = leaf.log_softmax(-1) if fused_log_softmax else leaf
        emits = scores.gather(3, following[:, None, :, None].expand(*logits.shape[:3], 1))[..., 0]
        waits = scores[..., blank]
        costs = _transducer_costs(waits.double(), emits.double(), frames.long(), labels.long())
        (grad,) = backward.grad([costs.sum()], [leaf])
    return costs.detach().to(logits.dtype), grad.clamp(-clamp, clamp) if clamp > 0 else grad
