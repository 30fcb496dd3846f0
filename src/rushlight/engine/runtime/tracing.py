"""Makes Programs by watching which launches a function makes, and on which memory."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import count
from threading import local
from typing import Any, cast

from rushlight.core import events
from rushlight.core.plans import Launch
from rushlight.core.spec import Spec
from rushlight.core.storage import Storage
from rushlight.core.tensor import Tensor, address_of, key_of, make
from rushlight.engine.runtime import native, runner
from rushlight.engine.runtime.program import (
    Action,
    Call,
    Operand,
    Places,
    Program,
    Routine,
    Step,
    spread,
)


class _Thread(local):
    listener: Listener | None = None


thread = _Thread()
_USES_BEFORE_JOINING = 100
FOUND_BY_RUNNING: list[Spec] = []  # in place of the results of a Call that is being recorded
PACK = Action("host", lambda *parts: parts, Call("tuple", ()))


class Listener:
    """Takes this thread's launches in their place."""

    def step(self, action: Action, arguments: Sequence[Any]) -> Any:
        """List one action, and return what it returns."""
        raise NotImplementedError

    def refuse(self, reason: str) -> None:
        """Something is about to happen that no step can repeat."""
        raise RuntimeError(f"a plan can't be joined: {reason}")

    def require(self, reason: Callable[[], str | None]) -> None:
        """The steps hold only if, at the end, that function gives no reason against them."""

    def has_written(self, tensor: Tensor) -> bool:
        """Whether the steps so far have changed it, through any alias."""
        raise NotImplementedError

    def last_host_step(self, tensor: Tensor) -> int:
        """The position of the latest host step that was given it, or -1."""
        raise NotImplementedError

    def pin_offset(self, tensor: Tensor) -> None:
        """The steps hold only where the tensor has this offset in its storage."""

    def run(self, program: Program, arguments: Sequence[Any]) -> Any:
        """List each of a program's steps."""
        values = dict(enumerate(arguments)) | program.constants
        for action, operands, results in program.steps:
            given = [values[at] for at in operands]
            if action.kind == "view" or action is PACK:  # listed when some step takes it
                made = unheard(action.run, *given)
            else:
                made = self.step(action, given)
            if results != ():
                values.update(
                    zip(spread(results), [made] if type(results) is int else made, strict=True)
                )
        outputs = program.outputs
        return values[outputs] if isinstance(outputs, int) else tuple(values[at] for at in outputs)


class _Joiner(Listener):
    """Runs nothing, as its tensors have no memory. It keeps every value alive, so ids stay unique."""

    def __init__(self, inputs: Sequence[Any]) -> None:
        self.constants: dict[int, Any] = {}
        self.steps: list[Step] = []
        self._values: list[Any] = []
        self._places: dict[int, int] = {}  # by a value's id
        self._over: dict[int, list[tuple[int, Tensor]]] = {}  # by the id of their memory's owner
        for each in inputs:
            self._hold(each)

    def _hold(self, value: Any) -> int:
        place = len(self._values)
        self._values.append(value)
        if isinstance(value, Tensor):
            as_now = make(value._spec, value._storage.current_memory(), value._offset)
            self._over.setdefault(id(as_now._storage.owner), []).append((place, as_now))
        else:
            self._places[id(value)] = place
        return place

    def place_of(self, value: Any) -> int:
        """A tensor is found by its memory, as views are made without a launch."""
        if id(value) in self._places:
            return self._places[id(value)]
        if isinstance(value, Tensor):
            known = self._over.get(id(value._storage.owner), ())
            for place, other in known:
                if other._spec is value._spec and address_of(other) == address_of(value):
                    return place
            for place, other in known:
                shift = address_of(value) - address_of(other)
                if lies_within(value._spec, shift, other._spec):
                    action = runner.view(other._spec, value._spec, shift)
                    self.steps.append(Step(action, (place,), self._hold(value)))
                    return len(self._values) - 1
            value = make(value._spec, value._storage, value._offset)
        elif isinstance(value, (tuple, list)) and any(map(_is_tensor, value)):
            self.steps.append(Step(PACK, tuple(map(self.place_of, value)), self._hold(value)))
            return len(self._values) - 1
        place = len(self._values)
        self.constants[place] = value.copy() if type(value) is list else value
        self._values.append(value)
        return place

    def step(self, action: Action, arguments: Sequence[Any]) -> Any:
        call, operands = action.call, tuple(map(self.place_of, arguments))
        if call.in_place:
            self.steps.append(Step(action, operands, ()))
            return arguments[0]
        made = tuple(map(_pretended, call.results))
        places = tuple(map(self._hold, made))
        self.steps.append(Step(action, operands, places[0] if len(made) == 1 else places))
        return made[0] if len(made) == 1 else made


def lies_within(part: Spec, shift: int, whole: Spec) -> bool:
    start = shift + part.first * part.dtype.itemsize - whole.first * whole.dtype.itemsize
    return 0 <= start <= whole.nbytes - part.nbytes


def _is_tensor(value: Any) -> bool:
    return isinstance(value, Tensor)


_addresses = count(1 << 48, 1 << 48)


def _pretended(operand: Operand) -> Any:
    """No arithmetic works on a number's stand-in, so none can be lost."""
    if not isinstance(operand, Spec):
        return object()
    return make(operand, Storage(object(), next(_addresses), operand.nbytes), -operand.first)


def _on_launch(table: native.Table, *arguments: Any) -> Any:
    """Every native launch asks this first, while some thread has a listener."""
    if (listener := thread.listener) is None:
        return NotImplemented
    if table.program:
        return listener.run(table.program, arguments)
    return listener.step(table.action(), arguments)


@contextmanager
def paused(*event: str) -> Iterator[None]:
    listener, thread.listener = thread.listener, None
    try:
        yield
    finally:
        thread.listener = listener


def unheard(function: Callable[..., Any], *arguments: Any) -> Any:
    """A call whose launches are not listed."""
    listener, thread.listener = thread.listener, None
    try:
        return function(*arguments)
    finally:
        thread.listener = listener


@contextmanager
def heard_by(listener: Listener) -> Iterator[None]:
    """Meanwhile it takes this thread's launches, but for those that planning makes."""
    with paused(), native.watched(_on_launch), events.observed(paused):
        thread.listener = listener
        yield


def refuse(reason: str) -> None:
    """Tell a recording, if there is one, that the call can't be replayed: "it prints a tensor"."""
    if events.observers and thread.listener:
        thread.listener.refuse(reason)


def offset_of(tensor: Tensor) -> int:
    """The tensor's offset in its storage, for code that does more with it than move a view."""
    if events.observers and thread.listener:
        thread.listener.pin_offset(tensor)
    return tensor._offset


def joined(operands: Sequence[Operand], function: Callable[..., Any]) -> Launch:
    """One launch for a function that only makes other launches, and views, of such operands."""
    inputs = [*map(_pretended, operands)]
    with heard_by(joiner := _Joiner(inputs)):
        result = function(*inputs)
    place = joiner.place_of
    outputs = tuple(map(place, result)) if isinstance(result, tuple) else place(result)
    return runner.bind(Program(operands, joiner.constants, joiner.steps, outputs))


class _Composition:
    """A function of launches, and how often it has run; that is None once they are joined."""

    __slots__ = ("operands", "run", "uses")

    def __init__(self, operands: Sequence[Operand], run: Callable[..., Any]) -> None:
        self.operands, self.run = operands, run
        self.uses: int | None = 0

    def join(self) -> Launch:
        if self.uses is not None:
            self.run, self.uses = joined(self.operands, self.run), None
        return self.run

    def launch(self, *arguments: Any) -> Any:
        if (uses := self.uses) is not None:
            self.uses = uses + 1
            if uses >= _USES_BEFORE_JOINING:
                self.join()
        return self.run(*arguments)


def composed(call: Call, function: Callable[..., Any]) -> Launch:
    """`joined`, once it has been used often enough to repay the tracing."""
    return _Composition(tuple(call.arguments), function).launch


def _alone(action: Action) -> Program:
    call = action.call
    count = len(call.arguments)
    made: int | Places = tuple(range(count, count + len(call.results)))
    made = () if call.in_place else count if len(call.results) == 1 else made
    step = Step(action, tuple(range(count)), made)
    return Program(call.arguments, {}, [step], 0 if call.in_place else made)


def in_python(action: Action) -> Launch:
    """The launch of an action that is not native. To a listener it is one step, whatever it does."""
    run = action.run

    def launch(*arguments: Any) -> Any:
        if events.observers and thread.listener:
            return thread.listener.step(action, arguments)
        return run(*arguments)

    vars(launch)["action"] = action
    return launch


def marked(launch: Launch, call: Call, routine: Routine) -> Launch:
    """The same launch, as one step that says which routine it is."""
    if hasattr(launch, "action") and launch.action.kind == "library":
        return in_python(launch.action._replace(run=launch, call=call, routine=routine))
    return in_python(Action("kernel", launch, call, (), routine))


def library(
    call: Call, function: Callable[..., Any], *, is_sure: bool = False, only_queues: bool = False
) -> Launch:
    """For a function that looks at values or addresses, or that calls an array library."""
    return in_python(Action("library", function, call, is_sure=is_sure, only_queues=only_queues))


def host(function: Callable[..., tuple[float, ...]], *arguments: Any) -> Sequence[float]:
    """Numbers for later launches, which a program asks `function` for each time that it runs.

    Its last arguments may be tensors of one element, which it is given as floats.
    """

    if thread.listener is None:
        return cast(Sequence[float], _ask(function, *arguments))
    name = getattr(function, "func", function).__name__
    action = Action("host", partial(_ask, function), Call(name, ()), (function,))
    numbers: Sequence[float] = thread.listener.step(action, arguments)
    return numbers


def holds(test: Callable[..., bool], *arguments: Any) -> bool:
    """A test of numbers, or of tensors of one element, which a replay must pass in the same way."""
    if thread.listener is None:
        return bool(_ask(test, *arguments))
    call, as_host = Call(test.__name__, [bool], [*map(key_of, arguments)]), partial(_verdict, test)
    action = Action("host", lambda *given: bool(_ask(test, *given)), call, (as_host,))
    return bool(thread.listener.step(action, arguments))


def _verdict(test: Callable[..., bool], *numbers: float) -> tuple[float]:
    return (float(test(*numbers)),)


def _ask(function: Callable[..., Any], *arguments: Any) -> Any:
    return function(
        *[float(each.item()) if isinstance(each, Tensor) else each for each in arguments]
    )


def is_data(launch: Launch) -> bool:
    """Whether `program_of` can read it."""
    owner = getattr(launch, "__self__", None)
    return isinstance(owner, (native.Table, _Composition)) or hasattr(launch, "action")


def program_of(launch: Launch) -> Program:
    """Any launch as data."""
    if hasattr(launch, "action"):
        return _alone(launch.action)
    if isinstance(owner := getattr(launch, "__self__", None), _Composition):
        launch = owner.join()
    table: native.Table = launch.__self__  # type: ignore[attr-defined]
    return table.program or _alone(table.action())
