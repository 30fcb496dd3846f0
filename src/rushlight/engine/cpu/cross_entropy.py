"""Cross-entropy and negative log-likelihood against class indices.

A sample's loss is `Σ q[c] * -log p[c]`. Its `q` is the weight of the target class, less a part
that label smoothing spreads over all the classes.

The operands are scores, targets, class weights (or a number), the ignored index and the label
smoothing. The scores lie in memory as [outer, classes, inner].
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, NoReturn

from rushlight.core import dtypes
from rushlight.core.element_types import F64, I64, Type
from rushlight.core.plans import Launch
from rushlight.engine.cpu.launch import bind
from rushlight.engine.cpu.parameters import Held, parameter
from rushlight.engine.cpu.reduce.plan import reduce
from rushlight.engine.cpu.softmax import Lines, LineSizes, lanes_along, summed_as
from rushlight.engine.cpu.task import Task
from rushlight.engine.formulas.lanes import any_lane
from rushlight.engine.formulas.losses import RATIO, TOTALS
from rushlight.engine.formulas.maths import exp, log
from rushlight.engine.language.control import loop, vectors
from rushlight.engine.language.jit import host
from rushlight.engine.language.memory import Pointer, Variable, first_lanes, stack
from rushlight.engine.language.values import Value, constant, fold, iota, larger, select, smaller
from rushlight.engine.planning.pointwise import stored_as
from rushlight.engine.runtime.program import Call
from rushlight.engine.runtime.tracing import composed

_ITEM_ELEMENTS = 8192


class Form(NamedTuple):
    across: bool  # whether neighbours in memory are samples rather than classes
    lanes: int
    stored: Type
    weight: Held
    logits: bool  # otherwise the scores are log-probabilities already
    smooths: bool
    reduces: bool


class _Samples(Lines):
    """An item is up to `lanes` samples. Their targets, and all that they have one of, are vectors."""

    def __init__(self, task: Task, form: Form) -> None:
        super().__init__(task, form.across, form.lanes)
        self.form, self.type = form, form.stored.widened
        self.height, self.count = task.sizes(2)
        self.x, self.targets = task.pointer(form.stored), task.pointer(I64)
        self.weights = task.pointer(form.weight) if isinstance(form.weight, Type) else None
        if self.weights is None:
            task.number(float)
        self.ignored, smoothing = task.number(int), task.number(float)
        self.kept = (1 - smoothing).to(self.type)
        self.spread = (smoothing / self.sizes.length.to(F64)).to(self.type)
        self.spread_mass = (smoothing * self._mean_weight()).to(self.type)

    def _mean_weight(self) -> Value:
        if not (self.weights and self.form.smooths):
            return constant(F64, 1)
        total = Variable(constant(F64, 0, self.lanes))
        for at, count in vectors(self.sizes.length, self.lanes):
            total.value += (self.weights + at).load(self.lanes, count).to(F64)
        return fold(total.value, lambda a, b: a + b) / self.sizes.length.to(F64)

    def items(self) -> Iterator[Value]:
        sizes = self.sizes
        for item in super().items():
            if self.across:
                self.first = item // sizes.blocks * sizes.inner + item % sizes.blocks * self.lanes
            else:
                self.first = item * self.height
                self.origin = self.first * sizes.length
                self.width = smaller(self.count - self.first, self.height)
            target, lane = self.own(self.targets), iota(I64, self.lanes)
            self.counted = first_lanes(self.width, self.lanes) & (target != self.ignored)
            self.task.refuse_if(any_lane(self.counted & ((target < 0) | (target >= sizes.length))))
            first_class = self.origin + lane * (1 if self.across else sizes.length)
            self.hits = first_class + target * sizes.inner
            self.weight = (
                self.weights.gather(target, self.counted).widen()
                if self.weights
                else select(self.counted, constant(self.type, 1), 0)
            )
            self.mass = self.weight * self.kept + self.spread_mass
            yield item

    def own(self, values: Pointer) -> Value:
        """This item's part of a tensor with one element a sample."""
        return (values + self.first).load(self.lanes, self.width).widen()

    def score(self, at: Value, count: Value | None) -> Value:
        return (self.x + at).load(self.lanes, count).widen()

    def target_score(self) -> Value:
        return self.x.gather(self.hits, self.counted).widen()

    def class_weight(self, at: Value, count: Value | None) -> Value:
        if self.weights is None:
            return constant(self.type, 1, self.lanes)
        if self.across:
            return self.weights[self.position].widen()
        return (self.weights + (at - self.origin)).load(self.lanes, count).widen()

    def each(self, work: Callable[..., Sequence[Value]], *given: Value) -> Sequence[Value]:
        """Run `work`, which walks the classes, on every sample's own lane of the given vectors."""
        if self.across:
            return work(*given)
        inputs = [stack(self.type, self.lanes) for _ in given]
        for place, vector in zip(inputs, given, strict=True):
            place.store(vector)
        outputs, start = [], self.origin
        for row in loop(self.width):
            self.origin = start + row * self.sizes.length
            for value in work(*(place[row] for place in inputs)):
                outputs.append(stack(self.type, self.lanes))
                outputs[-1][row] = value
        self.origin = start
        return [place.load(self.lanes, self.width) for place in outputs]


def losses_kernel(task: Task, form: Form, summed: Type) -> None:
    """Gives the losses, or each item's total loss and weight; then peaks and sums of powers."""
    type = form.stored.widened
    outs = [task.pointer(F64), task.pointer(F64)] if form.reduces else [task.pointer(form.stored)]
    saved = [task.pointer(type) for _ in range(2 * form.logits)]
    samples = _Samples(task, form)

    def measure() -> list[Value]:
        peak = samples.reduce(samples.score, larger, type, type.lowest)
        terms = [lambda at, count: exp(samples.score(at, count) - peak)]
        if form.smooths:
            terms.append(
                lambda at, count: (
                    samples.class_weight(at, count) * (peak - samples.score(at, count))
                )
            )
        return [peak, *(samples.sum(term, summed).to(type) for term in terms)]

    for item in samples.items():
        if form.logits:
            peak, total, *gaps = samples.each(measure)
            for out, value in zip(saved, (peak, total), strict=True):
                (out + samples.first).store(value, samples.width)
            loss = samples.mass * log(total)
            loss += samples.weight * samples.kept * (peak - samples.target_score())
            loss = loss + samples.spread * gaps[0] if gaps else loss
        else:
            loss = -samples.weight * samples.target_score()
        loss = select(samples.counted, loss, 0)
        if form.reduces:
            for out, value in zip(outs, (loss, samples.weight), strict=True):
                out[item] = fold(value.to(F64), lambda a, b: a + b)
        else:
            (outs[0] + samples.first).store(loss, samples.width)


def gradient_kernel(task: Task, form: Form, divisor: Held) -> None:
    """Takes the loss's gradient and what to divide it by, after the operands of `losses`."""
    type, out = form.stored.widened, task.pointer(form.stored)
    samples, grad = _Samples(task, form), task.pointer(form.stored)
    share = 1 / parameter(task, divisor, type)(0)
    saved = [task.pointer(type) for _ in range(2 * form.logits)]

    def dense(score: Value, weight: Value, peak: Value, rate: Value, spread: Value) -> Value:
        value = exp(score - peak) * rate
        return value - spread * weight if form.smooths else value

    def fill(*factors: Value) -> list[Value]:
        for at, count in samples.steps():
            value = constant(type, 0, form.lanes)
            if factors:
                value = dense(samples.score(at, count), samples.class_weight(at, count), *factors)
            (out + at).store(value, count)
        return []

    for _ in samples.items():
        given = grad[0].widen() if form.reduces else samples.own(grad)
        pull = select(samples.counted, given * share, 0)
        hit, factors = -pull * samples.weight * samples.kept, []
        if form.logits:
            peak, total = map(samples.own, saved)
            factors = [peak, pull * samples.mass / total, pull * samples.spread]
            hit += dense(samples.target_score(), samples.weight, *factors)
        samples.each(fill, *factors)
        out.scatter(samples.hits, hit, samples.counted)


class _Plan:
    def __init__(self, call: Call, inner: int, reduction: str, logits: bool, smooths: bool) -> None:
        scores, targets, weight = call.operands[:3]
        stored, count = scores.dtype.element, targets.numel
        classes, lanes = scores.numel // count, host().lanes(stored)
        inner = count if classes == 1 else inner  # either way round, the samples lie side by side
        lanes = lanes_along(lanes, classes if inner == 1 else inner) if logits else lanes
        height, blocks = max(min(_ITEM_ELEMENTS // classes, lanes), 1), -(-inner // lanes)
        self.items = -(-count // height) if inner == 1 else count // inner * blocks
        self.sizes = [*LineSizes(classes, inner, blocks), height, count]
        self.summed = summed_as(stored, classes, lanes if inner == 1 else 1)
        options = stored_as(weight), logits, smooths, reduction != "none"
        self.form = Form(inner > 1, lanes, stored, *options)
        self.work = scores.numel * (0.2 if logits else 0.04) + count * 4

    def bind(self, call: Call, refused: Any, kernel: Any, option: Any, **more: Any) -> Launch:
        kernel = kernel, self.form, option
        return bind(
            call,
            kernel,
            self.sizes,
            items=self.items,
            nanoseconds=self.work,
            refused=refused,
            **more,
        )


def losses(
    call: Call, refused: Callable[..., NoReturn], inner: int, reduction: str, *flags: bool
) -> Launch:
    """Gives the loss; if reduced, the total weight; and for logits, two more tensors to save."""
    plan = _Plan(call, inner, reduction, *flags)
    if reduction == "none":
        return plan.bind(call, refused, losses_kernel, plan.summed)
    parts = [call.results[0].fresh(dtypes.float64, [plan.items])] * 2
    partial = call._replace(results=[*parts, *call.results[2:]])
    measure = plan.bind(partial, refused, losses_kernel, plan.summed)
    joining = RATIO if reduction == "mean" else TOTALS
    last = Call(call.name, call.results[:2], parts)
    total = reduce(last, joining, (plan.items,), (0,), [dtypes.float64] * 2, 1)

    def launch(*operands: Any) -> Any:
        found = measure(*operands)
        return total(found[0], found[1]) + found[2:]

    return composed(call, launch)


def gradient(call: Call, refused: Callable[..., NoReturn], *options: Any) -> Launch:
    """Also takes the loss's gradient, its divisor, and the saved tensors."""
    plan, divisor = _Plan(call, *options), stored_as(call.operands[6])
    return plan.bind(call, refused, gradient_kernel, divisor, may_overwrite=(0,))
