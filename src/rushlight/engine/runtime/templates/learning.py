"""Decides when a planner is run on symbols, and which of its key's numbers those stand for."""

from __future__ import annotations

from array import array
from collections.abc import Iterator, Sequence
from threading import local
from typing import Any

from rushlight.core import plans
from rushlight.core.plans import Key, Planner
from rushlight.core.shapes import Size
from rushlight.core.spec import Spec
from rushlight.engine.runtime.templates import machine
from rushlight.engine.runtime.templates.isolation import apart_from_handlers, on_symbols
from rushlight.engine.runtime.templates.symbols import LARGEST, Symbol, Trace
from rushlight.engine.runtime.templates.writing import NoTemplate, Template, Writer

_VALUES = 3  # a number that has had so many is taken to vary
_PLANS_A_TRACE = 12  # so many ordinary plans take as long as one trace
_FAILURES = 2  # after so many traces gave no template, inner planners may get their own
_MOST_KINDS, _MOST_TEMPLATES = 256, 96  # of a planner, and of a kind


class _Thread(local):
    is_covered = False  # whether a planner further out may get a template, which includes this plan


_thread = _Thread()


class _Kind:
    """What has been seen of the keys that differ only in their numbers."""

    def __init__(self, example: Key, count: int) -> None:
        self.example = example  # a kind holds addresses, which must not be used again
        self.values: list[set[float]] = [set() for _ in range(count)]
        self.wait = 0  # plans until the next trace
        self.failures = 0

    def note(self, numbers: Sequence[float]) -> list[bool]:
        """Says which of the numbers vary."""
        for seen, number in zip(self.values, numbers, strict=True):
            if len(seen) < _VALUES:
                seen.add(number)
        return [len(seen) == _VALUES for seen in self.values]


class Learner:
    """One planner's templates."""

    def __init__(self, planner: Planner) -> None:
        self.planner = planner
        self.kinds: dict[bytes, _Kind] = {}
        self.templates: dict[bytes, list[Template]] = {}
        self.plan = machine.bind(self.templates, self.unmatched, planner.keep)

    def unmatched(self, key: Key, name: bytes, numbers: bytes) -> Any:
        """The plan for a key that passes no template's checks. `name` is its kind."""
        if not numbers or _thread.is_covered:
            return self.planner.make(key)
        kind = self.kinds.get(name)
        if kind is not None and kind.failures >= _FAILURES and kind.wait > 1:
            kind.wait -= 1
            return self.planner.make(key)
        try:
            _thread.is_covered = kind is None or kind.failures < _FAILURES
            plan = self.planner.make(key)
        finally:
            _thread.is_covered = False
        kind = kind or self._new_kind(name, key, len(numbers) // 8)
        kind.wait -= 1
        varying = kind.note(array("d", numbers))
        if any(varying) and kind.wait <= 0 and not plans.traces:  # one trace at a time
            apart_from_handlers(lambda: self._learn(name, kind, key, plan, varying))
        return plan

    def _new_kind(self, name: bytes, key: Key, count: int) -> _Kind:
        if len(self.kinds) >= _MOST_KINDS:
            self.templates.clear()
            self.kinds.clear()
        plans.charge(256 * count)
        return self.kinds.setdefault(name, _Kind(key, count))

    def _learn(self, name: bytes, kind: _Kind, key: Key, plan: Any, varying: list[bool]) -> None:
        known = self.templates.get(name, [])
        try:
            if len(known) >= _MOST_TEMPLATES:
                raise NoTemplate("its sizes are treated in too many ways")
            template = template_of(self.planner, key, plan, varying)
        except Exception:  # the planner has just done its work, so symbols are the cause
            kind.failures += 1
            kind.wait = 4**kind.failures
            return
        kind.wait = 1 + len(known) // 2 + _PLANS_A_TRACE * template.pins
        template.kept = template.kept, kind.example, plan
        self.templates.setdefault(name, known).append(template)
        plans.charge(8 * len(template))


class _Substitution:
    """Puts symbols into a key. It meets the numbers in the order in which the machine does."""

    def __init__(self, trace: Trace, varying: list[bool]) -> None:
        self.trace, self.varying = trace, iter(varying)
        self.numbers: list[Any] = []  # for each, its own symbol or its value
        self.specs: list[tuple[Spec, Spec]] = []  # with their twins
        self.named: dict[int, Any] = {}  # by value: what the planner is given

    def input(self, value: int) -> Any:
        if not 1 < abs(value) <= LARGEST:
            return value
        varies = next(self.varying)
        self.numbers.append(self.trace.input(len(self.numbers), value) if varies else value)
        return self.numbers[-1]

    def simplest(self, number: Any, guesses: Iterator[Any] | tuple[()] = ()) -> Any:
        """A number that equals an earlier one, or a guess, is taken always to do so."""
        if type(number) is not Symbol:
            return number
        for guess in (*guesses, self.named.setdefault(number.value, number)):
            if type(guess) is Symbol and guess.value == number.value and guess == number:
                return guess
        return number

    def spec(self, twin: Spec) -> Spec:
        shape = [self.simplest(self.input(size)) for size in twin.shape]
        strides = [self.input(stride) for stride in twin.strides]
        inner: list[int] = []
        for dim in reversed(twin.memory_order()):
            strides[dim] = self.simplest(strides[dim], (shape[at] * strides[at] for at in inner))
            inner.append(dim)
        spec = twin.viewed(shape, strides)
        self.specs.append((spec, twin))
        return spec

    def __call__(self, thing: Any) -> Any:
        if type(thing) is int:
            return self.simplest(self.input(thing))
        if type(thing) is Spec:
            return self.spec(thing)
        if not isinstance(thing, tuple):
            return thing
        items = [*map(self, thing)]
        if all(new is old for new, old in zip(items, thing, strict=True)):
            return thing
        return Size(items) if type(thing) is Size else tuple.__new__(type(thing), items)


def template_of(planner: Planner, key: Key, twin: Any, varying: list[bool]) -> Template:
    """The template for the keys that the planner treats as it treats this one, whose plan is `twin`."""
    trace = Trace()
    try:
        return _traced(trace, planner, key, twin, varying)
    finally:
        vars(trace).clear()  # its symbols refer to it, and would wait for the garbage collector


def _traced(trace: Trace, planner: Planner, key: Key, twin: Any, varying: list[bool]) -> Template:
    substitute = _Substitution(trace, varying)
    plan = on_symbols(trace, lambda: planner.run(substitute(key)))
    given = [each for each in substitute.named.values() if each.unknown.low < each.unknown.high]
    if not given:
        raise NoTemplate("the planner pins every size")
    writer = Writer(trace, substitute.specs)
    template = writer.finish(writer.copy(plan, twin), substitute.numbers)
    template.pins = len(given) < len(substitute.named)
    return template
