"""Losses against class indices.

The scores lie as [samples, classes, inner]. An item is a sample, whose scores are one line.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

from rushlight.core.dtypes import float64
from rushlight.core.element_types import F64, I64, Type
from rushlight.core.plans import Launch
from rushlight.engine.cuda.lines import Lines, by_lines
from rushlight.engine.cuda.reduce import reduce
from rushlight.engine.cuda.thread import Held, Thread
from rushlight.engine.formulas.losses import RATIO, TOTALS
from rushlight.engine.formulas.maths import exp, log
from rushlight.engine.language.control import when
from rushlight.engine.language.values import Value, larger, select
from rushlight.engine.planning.pointwise import stored_as
from rushlight.engine.planning.refusal import Refused
from rushlight.engine.runtime.program import Call
from rushlight.engine.runtime.tracing import joined


class Form(NamedTuple):
    stored: Type
    weight: Held
    logits: bool  # otherwise the scores are log-probabilities already
    smooths: bool
    reduces: bool


class _Samples(Lines):
    def __init__(self, thread: Thread, form: Form) -> None:
        super().__init__(thread)
        self.form, self.type = form, form.stored.widened
        self.x, self.targets = thread.reader(form.stored, self.type), thread.pointer(I64)
        self.weights = thread.reader(form.weight, self.type)
        self.ignored, smoothing = thread.number(int), thread.number(float)
        self.kept = (1 - smoothing).to(self.type)
        self.spread = (smoothing / self.length.to(F64)).to(self.type)

    def items(self) -> Iterator[Value]:
        for item in super().items():
            target = self.targets[item]
            is_wanted, is_class = target != self.ignored, (target >= 0) & (target < self.length)
            self.thread.refuse_if(is_wanted & ~is_class, target, self.length)
            self.counted = is_wanted & is_class
            self.target = select(self.counted, target, 0)
            self.weight = select(self.counted, self.weights(self.target), 0)
            self.mass = self.weight * self.kept
            if self.form.smooths:
                self.mass += self.spread * self.sum(self.class_weight).to(self.type)
            yield item

    def class_weight(self, at: Value) -> Value:
        return self.weights(self.position)


def losses_kernel(thread: Thread, form: Form) -> None:
    """Gives each sample's loss, and its weight if they are to be reduced; then peaks and totals."""
    type = form.stored.widened
    outs = [thread.pointer(each) for each in ((F64, F64) if form.reduces else (form.stored,))]
    outs += [thread.pointer(type) for _ in range(2 * form.logits)]
    samples = _Samples(thread, form)
    x = samples.x

    def measured(hit: Value) -> tuple[Value, ...]:
        if not form.logits:
            return (-samples.weight * hit,)
        (peak,) = samples.fold(x, larger, (type, type.lowest))
        total = samples.sum(lambda at: exp(x(at) - peak)).to(type)
        loss = samples.mass * log(total) + samples.weight * samples.kept * (peak - hit)
        if form.smooths:
            gaps = samples.sum(lambda at: samples.class_weight(at) * (peak - x(at)))
            loss += samples.spread * gaps.to(type)
        return loss, peak, total

    for item in samples.items():
        loss, *saved = measured(x(samples.origin + samples.target * samples.inner))
        values = select(samples.counted, loss, 0), *[samples.weight] * form.reduces, *saved
        with when(thread.lane == 0):
            for out, value in zip(outs, values, strict=True):
                out[item] = value


def gradient_kernel(thread: Thread, form: Form, divisor: Held) -> None:
    """Takes the loss's gradient and what to divide it by, after the operands of `losses`."""
    type, out = form.stored.widened, thread.pointer(form.stored)
    samples, grad = _Samples(thread, form), thread.reader(form.stored, type)
    divisors, saved = (
        thread.reader(divisor, type),
        [thread.pointer(type) for _ in range(2 * form.logits)],
    )
    for item in samples.items():
        first = item.like(0)
        pull = select(samples.counted, grad(first if form.reduces else item) / divisors(first), 0)
        hit = -pull * samples.weight * samples.kept
        if form.logits:
            peak, rate = saved[0][item], pull * samples.mass / saved[1][item]
        for at in samples.steps():
            value = select(samples.counted & (samples.position == samples.target), hit, 0)
            if form.logits:
                value += exp(samples.x(at) - peak) * rate
            if form.smooths:
                value -= pull * samples.spread * samples.class_weight(at)
            out[at] = value


def _bind(
    call: Call, kernel: tuple[Any, ...], refused: Refused, inner: int, reduction: str, *flags: bool
) -> Launch:
    (scores, targets, weight), (logits, smooths) = call.operands[:3], flags
    form = Form(scores.dtype.element, stored_as(weight), logits, smooths, reduction != "none")
    shape = targets.numel // inner, scores.numel // targets.numel, inner
    return by_lines(call, (kernel[0], form, *kernel[1:]), *shape, refused=refused.later())


def losses(call: Call, refused: Refused, inner: int, reduction: str, *flags: bool) -> Launch:
    """Gives the loss; if reduced, the total weight; and for logits, two more tensors to save."""
    if reduction == "none":
        return _bind(call, (losses_kernel,), refused, inner, reduction, *flags)
    shape = (call.operands[1].numel,)
    parts = [call.results[0].fresh(float64, shape)] * 2
    unreduced = call._replace(results=[*parts, *call.results[2:]])
    measure = _bind(unreduced, (losses_kernel,), refused, inner, reduction, *flags)
    fold = RATIO if reduction == "mean" else TOTALS
    total = reduce(Call(call.name, call.results[:2], parts), fold, shape, (0,), [float64] * 2)

    def launch(*operands: Any) -> Any:
        found = measure(*operands)
        return total(*found[:2]) + found[2:]

    return joined(call.operands, launch)


def gradient(call: Call, refused: Refused, *options: Any) -> Launch:
    """Also takes the loss's gradient, its divisor, and the saved tensors."""
    return _bind(call, (gradient_kernel, stored_as(call.operands[6])), refused, *options)
