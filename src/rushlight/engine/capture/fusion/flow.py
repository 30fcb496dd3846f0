"""A program as the rules see it: no view steps, and each operand named by the memory it reaches."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from itertools import count
from typing import Any, NamedTuple

from rushlight.core.spec import Spec
from rushlight.core.tensor import Tensor
from rushlight.engine.capture.replaying.lowering import has_effects, planned
from rushlight.engine.runtime import runner, tracing
from rushlight.engine.runtime.program import Action, Call, Program, Step, spread

# Tensors that a program holds as constants might overlap, so they count as one memory.
_HELD = -1
SPARE_BYTES = 128 << 10  # that a rule may keep in use for longer


class Ref(NamedTuple):
    """A tensor that starts `shift` bytes into a memory. For any other value, `spec` is no Spec."""

    memory: int
    spec: Any
    shift: int = 0

    @property
    def is_tensor(self) -> bool:
        return type(self.spec) is Spec


class Node(NamedTuple):
    """A step. An operand that is a list stands for a tuple of several."""

    action: Action
    operands: Sequence[Any]
    results: Sequence[Ref] = ()
    spreads: bool = False  # whether even a lone result comes in a tuple

    @property
    def path(self) -> str:
        return self.action.routine.path if self.action.routine else ""

    @property
    def destinations(self) -> Sequence[Ref]:
        """What it writes in place. A library might write any tensor that it is given."""
        if self.action.kind == "library":
            return [each for each in self.uses if each.is_tensor]
        call = self.action.call
        return [*_flat(self.operands[: len(call.results)])] if call.in_place else ()

    @property
    def uses(self) -> list[Ref]:
        return [*_flat(self.operands)]

    @property
    def has_effects(self) -> bool:
        return self.action.kind == "library" or has_effects(self.action)


def _flat(operands: Iterable[Any]) -> Iterator[Ref]:
    for each in operands:
        if type(each) is list:
            yield from _flat(each)
        else:
            yield each


def new_node(
    path: str, call: Call, arguments: Sequence[Ref], made: Sequence[Ref], *options: Any
) -> Node:
    return Node(planned(path, call, *options), arguments, made, len(made) > 1)


def specs_of(refs: Iterable[Ref]) -> list[Any]:
    return [ref.spec for ref in refs]


def made_by(nodes: Iterable[Node]) -> set[int]:
    return {ref.memory for node in nodes for ref in node.results}


def name_of(nodes: Iterable[Node]) -> str:
    return ", ".join(node.action.call.name for node in nodes)


class Flow:
    """A temporary that no node makes is allocated just before its first use."""

    def __init__(self, program: Program) -> None:
        self._program = program
        self.terms = program.terms
        self.constants = dict(program.constants)
        self.temporaries: dict[int, Spec] = {}
        self.nodes: list[Node] = []
        refs: dict[int, Any] = {at: Ref(at, key) for at, key in enumerate(program.inputs)}
        numbers: dict[str, int] = {}
        for place, value in program.constants.items():
            if type(value) in (bool, int, float):
                refs[place] = Ref(numbers.setdefault(repr(value), place), None)
            else:
                refs[place] = Ref(place, value._spec if isinstance(value, Tensor) else None)
        for step in program.steps:
            self._take(step, refs)
        self.outputs: list[Any] = [refs[place] for place in spread(program.outputs)]
        self.returned = {each.memory for each in _flat(self.outputs)}
        self._places = count(max(refs, default=0) + 1)

    def _take(self, step: Step, refs: dict[int, Any]) -> None:
        action, places = step.action, spread(step.results)
        operands = [refs[place] for place in step.operands]
        if action.kind == "view":
            memory, _, shift = operands[0]
            refs[places[0]] = Ref(memory, action.call.results[0], shift + runner.shift_of(action))
            return
        if action is tracing.PACK:
            refs[places[0]] = operands
            return
        specs = action.call.results if action.kind != "host" else [float] * len(places)
        results = [*map(Ref, places, specs)]
        refs.update(zip(places, results, strict=True))
        self.temporaries.update((each.memory, each.spec) for each in results if each.is_tensor)
        node = Node(action, operands, results, not isinstance(step.results, int))
        if node.path != "launch.nothing":
            self.nodes.append(node)

    def new_temporary(self, spec: Spec) -> Ref:
        self.temporaries[memory := next(self._places)] = spec
        return Ref(memory, spec)

    def new_number(self, number: float) -> Ref:
        self.constants[memory := next(self._places)] = number
        return Ref(memory, type(number))

    def region(self, ref: Ref) -> int:
        """Two refs can overlap only if this is the same for both."""
        return _HELD if ref.is_tensor and ref.memory in self.constants else ref.memory

    def covers(self, ref: Ref) -> bool:
        """Whether it reaches each byte of a temporary, once."""
        whole, spec = self.temporaries.get(ref.memory), ref.spec
        if whole is None or ref.shift or spec.first or whole.first:
            return False
        return bool(spec.nbytes == whole.nbytes and spec.is_dense)

    def program(self) -> Program:
        steps: list[Step] = []
        inputs, outputs = self._program.inputs, self._program.outputs
        made: dict[int, Any] = dict(enumerate(inputs))  # each memory's own spec
        made.update((at, x._spec) for at, x in self.constants.items() if isinstance(x, Tensor))
        views: dict[Ref, int] = {}

        def place_of(ref: Any) -> int:
            if type(ref) is list:
                steps.append(Step(tracing.PACK, tuple(map(place_of, ref)), next(self._places)))
                return spread(steps[-1].results)[0]
            memory: int = ref.memory
            if not ref.is_tensor:
                return memory
            if memory not in made:
                made[memory] = spec = self.temporaries[memory]
                steps.append(Step(planned("launch.nothing", Call("empty", [spec])), (), memory))
            if ref.spec is made[memory] and not ref.shift:
                return memory
            if ref not in views:
                views[ref] = next(self._places)
                view = runner.view(made[memory], ref.spec, ref.shift)
                steps.append(Step(view, (memory,), views[ref]))
            return views[ref]

        for action, operands, results, spreads in self.nodes:
            given, places = tuple(map(place_of, operands)), tuple(each.memory for each in results)
            steps.append(Step(action, given, places if spreads or not places else places[0]))
            made.update((each.memory, each.spec) for each in results)
        returned = tuple(map(place_of, self.outputs))
        used = {*returned, *(place for step in steps for place in step.operands)}
        constants = {place: value for place, value in self.constants.items() if place in used}
        outputs = returned[0] if isinstance(outputs, int) else returned
        return self._program._replace(constants=constants, steps=steps, outputs=outputs)
