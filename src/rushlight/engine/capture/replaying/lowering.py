"""Between a recorded program's routines and the kernels that do their work."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from rushlight.core.plans import Launch, planner
from rushlight.core.spec import Spec
from rushlight.core.tensor import Tensor
from rushlight.engine import backend
from rushlight.engine.runtime import runner, tracing
from rushlight.engine.runtime.program import Action, Call, Operand, Program, Routine, Step, spread

# These routines refuse no values and draw no numbers.
_PURE = (
    "map.",
    "foreach.",
    "reduce.",
    "matmul.",
    "conv.",
    "cudnn.",
    "packed.",
    "join.framed",
    "epilogue.",
    "softmax.",
    "normalization.",
    "launch.",
)


class Differs(Exception):
    """A replay has met something other than what was recorded."""


def planned(path: str, call: Call, *options: Any, **named: Any) -> Action:
    """`backend.plan`, as a step's action."""
    launch = backend.plan(path, call, *options, **named)
    action: Action = tracing.marked(launch, call, Routine(path, options, named)).action  # type: ignore[attr-defined]
    return action


def check(read: Action, expected: bool) -> Action:
    """The step that stands for Python's reading a truth from tensors."""

    def run(*operands: Any) -> None:
        if read.run(*operands) is not expected:
            raise Differs

    return Action("check", run, Call("check", [], read.call.operands), (read, expected))


def has_effects(action: Action) -> bool:
    """Whether a step may do more than give its results and write its destinations: raise, or draw."""
    if action.kind == "view":
        return False
    return action.routine is None or not action.routine.path.startswith(_PURE)


def hosts_first(program: Program) -> Program:
    """Moves up the host steps that read nothing computed: if one fails there is nothing to undo."""
    roots: dict[int, int] = {}
    changed: set[int] = set()
    first, rest = list[Step](), list[Step]()
    for step in program.steps:
        action, operands, results = step
        is_ready = action.kind == "host" and action is not tracing.PACK
        is_ready = is_ready and changed.isdisjoint(operands)
        (first if is_ready else rest).append(step)
        changed.update(() if is_ready else spread(results))
        if action.kind == "view":
            roots[spread(results)[0]] = roots.get(operands[0], operands[0])
        elif action.call.in_place:
            changed.update([roots.get(at, at) for at in operands[: len(action.call.results)]])
    return program._replace(steps=first + rest)


class Memory:
    """An input's or a constant's memory, or memory that a step makes."""

    __slots__ = ("argument", "constant", "spec")

    def __init__(self, spec: Spec, argument: int = -1, constant: Tensor | None = None) -> None:
        self.spec, self.argument, self.constant = spec, argument, constant

    @property
    def is_outer(self) -> bool:
        """Whether it is there before a replay starts."""
        return self.argument >= 0 or self.constant is not None


class Part(NamedTuple):
    """A tensor. Its element [0, …, 0] lies `shift` bytes after its memory's does."""

    memory: Memory
    spec: Spec
    shift: int = 0

    @property
    def span(self) -> range:
        low = self.shift + self.spec.first * self.spec.dtype.itemsize
        return range(low, low + self.spec.nbytes)


class Number:
    """A number that is known only during a replay."""

    __slots__ = ("kind",)

    def __init__(self, kind: type) -> None:
        self.kind = kind


class Several(NamedTuple):
    """A tuple that holds tensors."""

    items: tuple[Any, ...]


class Work(NamedTuple):
    """A step that is no view. Its values are Parts, Numbers, Severals or constants."""

    action: Action
    operands: Sequence[Any]
    results: Sequence[Any]

    @property
    def written(self) -> Sequence[Part]:
        call = self.action.call
        return self.operands[: len(call.results)] if call.in_place else ()


def parts_in(values: Iterable[Any]) -> Iterator[Part]:
    for value in values:
        if type(value) is Part:
            yield value
        elif type(value) is Several:
            yield from parts_in(value.items)


def _unknown(operand: Operand) -> Part | Number:
    return Part(Memory(operand), operand) if isinstance(operand, Spec) else Number(operand)


class Lowered:
    """A program with each routine opened up, and each view worked out."""

    def __init__(self, program: Program) -> None:
        self.works: list[Work] = []
        self.read_earlier: list[Memory] = []  # inputs that only hoisted works read
        self._opened: dict[Any, Program] = {}
        self._in_range: dict[Memory, set[Any]] = {}  # the indices there that a gather has checked
        self.inputs: list[Any] = [
            Part(Memory(each, at), each) if isinstance(each, Spec) else Number(each)
            for at, each in enumerate(program.inputs)
        ]
        self._constants: dict[int, Part] = {}
        self.outputs = self._follow(program, self.inputs)

    def _constant(self, value: Any) -> Any:
        if not isinstance(value, Tensor):
            return value
        part = Part(Memory(value._spec, constant=value), value._spec)
        return self._constants.setdefault(id(value), part)

    def _follow(self, program: Program, inputs: Sequence[Any]) -> list[Any]:
        values = dict(enumerate(inputs))
        values |= {place: self._constant(value) for place, value in program.constants.items()}
        for action, operands, results in program.steps:
            places = spread(results)
            made = self._do(action, [values[at] for at in operands], len(places))
            values.update(zip(places, made, strict=False))
        return [values[at] for at in spread(program.outputs)]

    def _do(self, action: Action, operands: list[Any], count: int) -> Sequence[Any]:
        call = action.call
        if action.kind == "view":
            source = operands[0]
            return [Part(source.memory, call.results[0], source.shift + runner.shift_of(action))]
        if action is tracing.PACK:
            return [Several(tuple(operands))]
        if action.routine and action.kind == "kernel":
            if (opened := self._opened.get(action.run)) is None:
                opened = self._opened[action.run] = tracing.program_of(action.run)
            is_checked, start = self._checks_again(action, operands), len(self.works)
            made = self._follow(opened, operands)
            for at, work in enumerate(self.works[start:], start) if is_checked else ():
                self.works[at] = work._replace(action=work.action._replace(refuses=False))
            return made
        results: list[Any] = [] if call.in_place else [*map(_unknown, call.results)]
        if action.kind == "check":
            operands = [*self._do(action.recipe[0], operands, 1)]
        elif action.kind == "host":
            operands = [self._read(each) if type(each) is Part else each for each in operands]
            results = [Number(float) for _ in range(count)]
        self.works.append(work := Work(action, operands, results))
        for part in parts_in(operands if action.kind == "library" else work.written):
            self._in_range.pop(part.memory, None)
        return results

    def _checks_again(self, action: Action, operands: list[Any]) -> bool:
        """Whether it scatters by the indices of an earlier gather, as that one's gradient does.

        It can't fail then, so the replay need not be ready to undo the backward pass before it.
        """
        assert action.routine is not None
        path, options, _ = action.routine
        if path not in ("index.gather", "index.scatter"):
            return False
        dims, bounds, wraps, *_ = options
        pairs = zip(operands[len(operands) - len(bounds) :], bounds, strict=True)
        facts = [(index, size, wraps) for index, (size, _) in pairs]
        if path == "index.scatter":
            return all(fact in self._in_range.get(fact[0].memory, ()) for fact in facts)
        for fact in facts if all(dim.size for dim in dims) else ():
            self._in_range.setdefault(fact[0].memory, set()).add(fact)
        return False

    def _read(self, part: Part) -> Any:
        return self._follow(tracing.program_of(_reader(part.spec)), [part])[0]


@planner
def _reader(spec: Spec) -> Launch:
    return backend.plan("map.item", Call("item", [float], [spec]))
