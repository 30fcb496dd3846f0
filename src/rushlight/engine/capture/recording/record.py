"""Records what a call launches, so that it can be done again with no op's Python.

In a recorded program:
- Each place that is no view has memory of its own, which only that place and its views reach.
- A step in place has its destinations as its first operands, and no results.
- A step with a `routine` can be planned again, by `planned`, with another Call or other options.
- A step must stay, even if nothing uses its results, where `lowering.has_effects` says so.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from threading import get_ident
from types import FrameType
from typing import Any

from rushlight.core import plans
from rushlight.core.conjugated import Conjugated
from rushlight.core.devices import strided
from rushlight.core.spec import Spec
from rushlight.core.storage import OWNED, clock
from rushlight.core.tensor import Tensor, address_of, key_of
from rushlight.engine.backend.arrays import from_array
from rushlight.engine.capture.recording.places import NotRepeatable as NotRepeatable
from rushlight.engine.capture.recording.places import Places
from rushlight.engine.capture.replaying.lowering import check, planned
from rushlight.engine.planning.conjugated import run_resolved
from rushlight.engine.runtime import tracing
from rushlight.engine.runtime.program import Action, Call, Program, Step
from rushlight.engine.runtime.tracing import unheard
from rushlight.lazy import np

_PACKAGE = os.path.dirname(os.path.dirname(plans.__file__)) + os.sep


class Recording(tracing.Listener):
    """One call's launches, on its inputs: the tensors and floats that a replay is given anew.

    Any other tensor from before the call is read and written where it lies.

    A truth that Python reads from a tensor becomes a check. An int or a float that it reads is added
    to `reads`, and refuses the call unless `may_read`: the caller then answers for its only being
    returned, and may name it among the outputs.
    """

    def __init__(self, inputs: Sequence[Any], may_read: bool = False) -> None:
        self.result: Any = None
        self.refusal: str | None = None
        self.reads: list[int | float] = []
        self.start = next(clock)
        self.read_at = ""  # the line of the first
        self._may_read = may_read
        self._keys = [*map(key_of, inputs)]
        self._places = Places()
        self._host_steps: dict[int, int] = {}  # by the address of a tensor that one was given
        self._last_checks: list[Callable[[], str | None]] = []
        try:
            self._places.take_inputs(inputs)
        except NotRepeatable as reason:
            self.refusal = str(reason)

    @contextmanager
    def listening(self) -> Iterator[Recording]:
        """Record what this thread launches meanwhile."""
        if self.refusal is None and is_recording():
            self.refusal = "another call is being recorded"
        if self.refusal:
            yield self
            return
        with tracing.heard_by(self), plans.afresh():
            yield self
        self._places.count_writes()
        checks, self._last_checks = self._last_checks, []  # they refer to this, and it to gradients
        for reason in (self._places.changed_inputs(), *[each() for each in checks]):
            self.refusal = self.refusal or reason

    def program(self, outputs: Sequence[Any]) -> Program:
        """From the inputs to a tuple of the outputs. Raises NotRepeatable if there is none."""
        if self.refusal:
            raise NotRepeatable(self.refusal)
        if not {*map(id, self.reads)} <= {*map(id, outputs)}:
            raise NotRepeatable("it reads a tensor's value, and does not return it")
        places = self._places
        results, terms = tuple(map(places.of_output, outputs)), places.terms(outputs)
        return Program(self._keys, {**places.constants}, [*places.steps], results, terms)

    def varies(self, value: Any) -> bool:
        """Whether a tensor or a number of the recorded call is another on each replay."""
        return self._places.varies(value)

    def refuse(self, reason: str) -> None:
        self.refusal = self.refusal or f"{reason} ({users_line()})"

    def require(self, reason: Callable[[], str | None]) -> None:
        self._last_checks.append(reason)

    def has_written(self, tensor: Tensor) -> bool:
        return tensor._storage.written_at > self.start or self._places.is_written(tensor)

    def last_host_step(self, tensor: Tensor) -> int:
        return self._host_steps.get(address_of(tensor), -1)

    def pin_offset(self, tensor: Tensor) -> None:
        with suppress(NotRepeatable):  # a step that takes the tensor will say so
            self._places.pin_offset(tensor)

    def step(self, action: Action, arguments: Sequence[Any]) -> Any:
        if self.refusal:
            return unheard(action.run, *arguments)
        if action.call.arguments and any(map(_is_conjugated, arguments)):
            written = len(action.call.results) * action.call.in_place
            return run_resolved(lambda *plain: self.step(action, plain), written, *arguments)
        try:
            made = unheard(action.run, *arguments)
        except Exception as error:  # the caller may catch it, and take another way
            self.refuse(f"{action.call.name} raised {type(error).__name__}")
            raise
        try:
            return unheard(self._list, action, arguments, made)
        except NotRepeatable as reason:
            self.refuse(str(reason))
            return made

    def _list(self, action: Action, arguments: Sequence[Any], made: Any) -> Any:
        """Returns what the caller gets, which equals `made`."""
        call, places = action.call, self._places
        if action.kind == "library" and not (call.results or call.operands):
            return self._convert(call.name, arguments, made)
        if call.results is tracing.FOUND_BY_RUNNING:
            call = call._replace(results=[*map(key_of, made if type(made) is tuple else [made])])
            action = action._replace(call=call)
        for kind, given in zip(call.arguments, arguments, strict=False):
            if kind in (bool, int, float, complex) and isinstance(given, Tensor):
                raise NotRepeatable(f"it gives {call.name} a tensor in place of a number")
        written = len(call.results) if call.in_place else 0
        operands = (*map(places.of_destination, arguments[:written]),)
        operands += (*map(places.of, arguments[written:]),)
        if action.kind == "host" and not call.results:  # each number gets an identity of its own
            given = [address_of(each) for each in arguments if isinstance(each, Tensor)]
            self._host_steps |= dict.fromkeys(given, len(places.steps))
            made = tuple([float.fromhex(float(each).hex()) for each in made])
            places.steps.append(Step(action, operands, tuple(map(places.add_number, made))))
        elif call.in_place or not call.results:
            places.steps.append(Step(action, operands, ()))
        elif isinstance(made, (int, float)):
            self._read(action, operands, made)
        else:
            parts = made if isinstance(made, tuple) else (made,)
            if [*map(key_of, parts)] != [*call.results]:
                raise NotRepeatable(f"the size of {call.name}'s result depends on values")
            results = tuple(map(places.add_result, parts))
            places.steps.append(Step(action, operands, results if parts is made else results[0]))
        return made

    def _read(self, action: Action, operands: tuple[int, ...], number: int | float) -> None:
        places = self._places
        is_item = action.routine is not None and action.routine.path == "map.item"
        if isinstance(number, bool) and [*action.call.results] == [bool]:
            places.steps.append(Step(check(action, number), operands, ()))
        elif is_item and self._may_read:
            self.reads.append(number)
            self.read_at = self.read_at or users_line()
            places.steps.append(Step(action, operands, places.add_read(number)))
        else:
            raise NotRepeatable(f"it reads a tensor's values with {action.call.name}")

    def _convert(self, builtin: str, arguments: Sequence[Any], made: Any) -> Any:
        """For the builtins that go between tensors and Python's lists or NumPy's arrays."""
        if builtin == "read" and (made is None or self._copies_input(arguments[0], made)):
            return made
        if builtin != "tensor_of" and (builtin != "read" or self._holds_unknowns(arguments)):
            raise NotRepeatable("it shows a tensor's values to Python or to NumPy")
        if made is None:
            return None
        places = self._places
        if made._storage.access != OWNED:
            places.add_borrowed(made)
            return made
        spec: Spec = made._spec
        copy = planned("map.copy", Call("tensor", [spec], [spec]))
        constant = places.add_constant(copy.run(made))
        places.steps.append(Step(copy, (constant,), places.add_result(made)))
        return made

    def _copies_input(self, data: Any, made: Tensor) -> bool:
        """List the step for `tensor(array)`, where the array's memory is an input's."""
        if type(data) is not np.ndarray or not self._holds_unknowns(data):
            return False
        try:
            source = from_array(data)
        except (TypeError, ValueError):  # no tensor can lie over it
            return False
        spec, places = made._spec, self._places
        if not (spec.dtype is source.dtype or spec.dtype.differentiable):
            return False
        copy = planned("map.copy", Call("tensor", [spec], [source._spec]))
        places.steps.append(Step(copy, (places.of(source),), places.add_result(made)))
        return True

    def _holds_unknowns(self, value: Any) -> bool:
        """Whether nested lists hold anything that a replay is given anew."""
        if isinstance(value, (list, tuple)):
            return any(map(self._holds_unknowns, value))
        if isinstance(value, np.ndarray):
            return self._places.meets_input(range(*np.lib.array_utils.byte_bounds(value)))
        return isinstance(value, Tensor) or self._places.has_number(value)


def _is_conjugated(value: Any) -> bool:
    has_memory = (
        isinstance(value, Tensor) and value._spec.layout is strided and not value._is_batched
    )
    return has_memory and type(value._storage) is Conjugated


def users_line() -> str:
    """Where the innermost code that is not rushlight's stands."""
    frame: FrameType = sys._getframe(1)
    while frame.f_back and frame.f_code.co_filename.startswith((_PACKAGE, "<rushlight")):
        frame = frame.f_back
    return f"{frame.f_code.co_filename}:{frame.f_lineno}"


def is_recording() -> bool:
    """Whether this thread is inside a call that is being recorded."""
    return bool(plans.memos) and get_ident() in plans.memos


def record(function: Callable[[], Any], inputs: Sequence[Any], may_read: bool = False) -> Recording:
    """Call a function, which reaches the inputs in its own way. Only its own errors are raised."""
    with Recording(inputs, may_read).listening() as recording:
        recording.result = function()
    return recording
