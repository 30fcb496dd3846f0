"""CTC: sums over the alignments of a target with scores, in logarithms. Operands are contiguous."""

from __future__ import annotations

from collections import namedtuple
from collections.abc import Callable
from typing import NoReturn

from rushlight.core.element_types import I64, Type
from rushlight.core.plans import Launch
from rushlight.engine.cpu.index.kernels import outside
from rushlight.engine.cpu.launch import bind
from rushlight.engine.cpu.task import Task
from rushlight.engine.formulas.maths import exp, log, maximum, minimum
from rushlight.engine.language.control import loop, vectors
from rushlight.engine.language.jit import host
from rushlight.engine.language.memory import Pointer, first_lanes
from rushlight.engine.language.values import Value, larger, select
from rushlight.engine.runtime.program import Call

_MARGIN = 2  # unreachable states at both ends of a row, since a path skips at most one
Sizes = namedtuple("Sizes", "steps batch classes widest")


def _log_sum(first: Value, *others: Value) -> Value:
    peak = first
    for each in others:
        peak = larger(peak, each)
    return peak + log(sum((exp(each - peak) for each in others), exp(first - peak)))


def likelihoods_kernel(
    task: Task, lanes: int, type: Type, never: float, with_gradient: bool
) -> None:
    """An item is a sample. `never` is finite, and stands for the logarithm of zero."""
    out, gradients = task.pointer(type), [task.pointer(type) for _ in range(with_gradient)]
    scores, states, durations, lengths = map(task.pointer, (type, I64, I64, I64))
    sizes = task.read(Sizes)
    pitch = sizes.widest + 2 * _MARGIN
    labels = task.scratch(I64, pitch) + _MARGIN
    forward = task.scratch(type, (sizes.steps + 1) * pitch) + _MARGIN  # row 0 precedes the steps
    rest, ahead, shares = (task.scratch(type, pitch) + _MARGIN for _ in range(3))

    def emitted(row: Value, at: Value, count: Value | None) -> Value:
        present = first_lanes(sizes.widest.like(lanes) if count is None else count, lanes)
        return maximum((scores + row).gather((labels + at).load(lanes, count), present), never)

    def joined(paths: Pointer, way: int, at: Value, count: Value | None) -> Value:
        """The paths from a state and the next two; only a blank between unlike labels is skipped."""
        own, near, far = ((paths + (at + way * hop)).load(lanes, count) for hop in range(3))
        repeats = (labels + at).load(lanes, count) == (labels + (at + 2 * way)).load(lanes, count)
        return _log_sum(own, near, select(repeats, never, far))

    for sample in task.items():
        duration, length = durations[sample], lengths[sample]
        task.refuse_if(outside(duration, sizes.steps + 1) | outside(length, sizes.widest // 2 + 1))
        width = 2 * length + 1
        for at in loop(-_MARGIN, width + _MARGIN):
            labels[at], forward[at], rest[at], ahead[at] = 0, never, never, never
        for at in loop(width):
            labels[at] = label = states[sample * sizes.widest + at]
            task.refuse_if(outside(label, sizes.classes))
        forward[0], rest[width - 1], rest[width - 2] = 0, 0, 0
        for step in loop(duration):
            row = (step * sizes.batch + sample) * sizes.classes
            reached = forward + (step + 1) * pitch
            reached[-2], reached[-1] = never, never
            for at, count in vectors(width, lanes):
                paths = joined(forward + step * pitch, -1, at, count)
                (reached + at).store(paths + emitted(row, at, count), count)
        ends = forward + (duration * pitch + width)
        out[sample] = total = _log_sum(ends[-1], ends[-2])
        for gradient in gradients:
            for step in loop(sizes.steps):
                for at in loop(sizes.classes):
                    gradient[(step * sizes.batch + sample) * sizes.classes + at] = 0
            for step in (duration - 1 - back for back in loop(duration)):
                row = (step * sizes.batch + sample) * sizes.classes
                reached = forward + (step + 1) * pitch
                for at, count in vectors(width, lanes):
                    after = (rest + at).load(lanes, count)
                    share = (reached + at).load(lanes, count) + after - total
                    (shares + at).store(exp(minimum(share, 0)), count)
                    (ahead + at).store(after + emitted(row, at, count), count)
                for at in loop(width):
                    gradient[row + labels[at]] += shares[at]
                for at, count in vectors(width, lanes):
                    (rest + at).store(joined(ahead, 1, at, count), count)


def likelihoods(call: Call, refused: Callable[..., NoReturn], never: float) -> Launch:
    """From scores, states, durations and lengths to log-likelihoods, and perhaps their gradient."""
    scores, states = call.operands[:2]
    type, (steps, batch, classes) = scores.dtype.element, scores.shape
    return bind(
        call,
        (likelihoods_kernel, host().lanes(type), type, never, len(call.results) > 1),
        Sizes(steps, batch, classes, widest=states.shape[1]),
        items=batch,
        nanoseconds=steps * states.numel * 3 * len(call.results),
        refused=refused,
    )
