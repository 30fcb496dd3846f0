"""Watches which instructions one call executes, to learn which names it reads and writes."""

from __future__ import annotations

import builtins
import dis
import gc
import os
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from threading import get_ident
from types import CodeType, FrameType, ModuleType
from typing import Any, NamedTuple

from rushlight.core import dtypes, events
from rushlight.core.storage import clock
from rushlight.engine.capture.observing import trust
from rushlight.engine.runtime import tracing

Tracer = Callable[[FrameType, str, Any], Any]

observing: set[int] = set()  # threads

_MOST_INSTRUCTIONS = 3_000_000
_BUILTINS = vars(builtins)
_REAL = {name: _BUILTINS[name] for name in trust.REFLECTIVE}
_PASSING = (
    "<rushlight",
    *(os.path.join(trust.PACKAGE, "engine", x) for x in ("capture", "interception")),
)
EVERYTHING = frozenset({object, type, ModuleType})  # as what is exposed
_WHOLESALE = ("__dict__", "__getattribute__", "__setattr__", "__delattr__")
# These index a `__dict__` only with constants, and with names that their callers have executed.
_BY_KNOWN_NAMES = ("_calling.py", "_members.py", "linear.py", "rnn.py", "optimizer.py")
# From Python 3.13, one instruction may load or store two locals. They are listed apart.
_PAIR = re.compile(r"(\w+_FAST\w*)_((?:LOAD|STORE)_FAST\w*)")
_PUSHES = ("LOAD_FAST", "LOAD_CONST", "LOAD_DEREF", "LOAD_GLOBAL")
_UNKNOWN: Any = object()


class Instruction(NamedTuple):
    name: str
    value: Any
    offset: int
    line: int
    effect: int  # on the stack's depth, if it doesn't jump
    symbol: str = ""  # of an operator


class Listing(NamedTuple):
    instructions: list[Instruction]
    positions: dict[int, range]  # by offset; a prefix stands for the instruction that it extends
    reflective: dict[int, int]  # the positions that may reach attributes without naming them


@lru_cache(4096)
def listing(code: CodeType, filename: str) -> Listing:
    """Equal code objects may come from different files."""
    made, line, prefixes = Listing([], {}, {}), code.co_firstlineno, []
    knows_names = trust.is_own_file(filename) and filename.endswith(_BY_KNOWN_NAMES)
    for each in dis.get_instructions(code):
        prefixes.append(each.offset)
        if each.opname == "EXTENDED_ARG":
            continue
        line = (each.positions and each.positions.lineno) or line
        first = len(made.instructions)
        if each.opcode in dis.hasname:
            is_builtin = each.opname == "LOAD_GLOBAL" and each.argval in _REAL
            if is_builtin or (each.argval in _WHOLESALE and not knows_names):
                made.reflective[prefixes[0]] = first
        if pair := _PAIR.fullmatch(each.opname):
            for name, local in zip(pair.groups(), each.argval, strict=True):
                effect = 1 if name.startswith("LOAD") else -1
                made.instructions.append(Instruction(name, local, each.offset, line, effect))
        else:
            effect = dis.stack_effect(each.opcode, each.arg, jump=False)
            symbol = each.argrepr if each.opname == "BINARY_OP" else ""
            made.instructions.append(
                Instruction(each.opname, each.argval, each.offset, line, effect, symbol)
            )
        made.positions.update(dict.fromkeys(prefixes, range(first, len(made.instructions))))
        prefixes = []
    return made


class Run(NamedTuple):
    """What one code object did."""

    code: CodeType
    globals: dict[str, Any]
    builtins: dict[str, Any]
    listing: Listing
    offsets: set[int]
    raised_at: set[int]

    def positions(self) -> list[int]:
        """Of the executed instructions; of all, if the interpreter has reported none."""
        known = self.listing.positions
        found = {at for each in self.offsets for at in known.get(each, ())}
        return sorted(found or range(len(self.listing.instructions)))


class Observation:
    """Everything but trusted code is watched, on this thread only."""

    def __init__(self) -> None:
        self.start = next(clock)
        self.runs: list[Run] = []
        self.trusted: dict[int, CodeType] = {}  # by id
        self.computed: set[str] = set()  # names that `getattr` and its kin were given
        # Classes whose instances showed all their attributes; `(cls,)` if the class itself did.
        self.exposed: set[Any] = set()
        self.identified: set[int] = set()  # the ids of what `id` or `hash` was given
        self.items: list[list[tuple[CodeType, int]]] = []  # where each call of `item` stood
        self.trouble: str | None = None
        self._tracers: dict[tuple[int, int], Tracer] = {}
        self._left = _MOST_INSTRUCTIONS
        self._is_importing = self._is_collecting = self._is_recorded = False
        self._swapped: str | None = None
        self._thread = get_ident()

    @contextmanager
    def watching(self) -> Iterator[None]:
        """An earlier tracer, such as a debugger's, is put back afterwards."""
        self._is_recorded = tracing.thread.listener is not None
        earlier, self._tracer = sys.gettrace(), self._on_call
        self._root: FrameType | None = sys._getframe(2)
        self._root.f_trace_opcodes = True  # Python 3.12 needs some frame to ask before `settrace`
        observing.add(self._thread)
        gc.callbacks.insert(0, self._before_collection)
        gc.callbacks.append(self._after_collection)
        try:
            with events.observed(self._looking_away):
                sys.settrace(self._tracer)
                try:
                    yield
                finally:
                    now = sys.gettrace()
                    sys.settrace(earlier if now in (self._tracer, None) else now)
                    if now is not self._tracer:
                        self.trouble = self.trouble or "a debugger or an error stopped its tracing"
        finally:
            observing.discard(self._thread)
            gc.callbacks.remove(self._before_collection)
            gc.callbacks.remove(self._after_collection)
            self._restore_builtin()
            self._tracers.clear()
            del self._tracer, self._root

    @contextmanager
    def _looking_away(self, *event: str) -> Iterator[None]:
        """Planning and compiling are long, and would be three times as long if traced."""
        if get_ident() != self._thread or sys.gettrace() is not self._tracer:
            yield
            return
        sys.settrace(None)
        try:
            yield
        finally:
            sys.settrace(self._tracer)

    def _before_collection(self, phase: str, info: object) -> None:
        """The finalizers of older garbage, and the collector's callbacks, are no part of the call."""
        if get_ident() == self._thread:
            self._is_collecting = True

    def _after_collection(self, phase: str, info: object) -> None:
        if get_ident() == self._thread and phase == "stop":
            self._is_collecting = False

    def _on_call(self, frame: FrameType, event: str, argument: Any) -> Tracer | None:
        code = frame.f_code
        if id(code) in self.trusted or self._is_importing or self._is_collecting:
            return None
        if trust.is_trusted_file(code.co_filename):
            if code.co_name == "_find_and_load":
                return self._skip_import(frame)
            if code.co_name == "item" and code.co_filename.endswith("attributes.py"):
                self._note_item(frame)
                return None
            if "warn" not in code.co_names or not trust.is_engine_file(code.co_filename):
                self.trusted[id(code)] = code
                return None
        if self._is_recorded and tracing.thread.listener is None:
            return None  # it is part of a step, which a replay runs again
        caller = frame.f_back
        is_called_by_user = caller and caller.f_trace
        if not is_called_by_user and trust.is_helper(frame) and not self._is_root(frame):
            return None
        key = id(code), id(frame.f_globals)
        tracer = self._tracers.get(key) or self._tracers.setdefault(key, self._tracer_of(frame))
        frame.f_trace, frame.f_trace_lines = tracer, False
        frame.f_trace_opcodes = True
        return tracer

    def _is_root(self, frame: FrameType) -> bool:
        return frame.f_back is self._root and frame.f_code.co_name != "__exit__"

    def _note_item(self, frame: FrameType) -> None:
        """A truth is checked by the replay, and so may be used in any way."""
        if not tracing.thread.listener or frame.f_locals["input"]._spec.dtype is dtypes.bool_:
            return
        frames, caller = [], frame.f_back
        while caller and caller is not self._root:
            if not caller.f_code.co_filename.startswith(_PASSING):
                frames.append((caller.f_code, caller.f_lasti))
            caller = caller.f_back
        self.items.append(frames)

    def _skip_import(self, frame: FrameType) -> Tracer:
        def until_return(frame: FrameType, event: str, argument: Any) -> Tracer:
            self._is_importing = event != "return"
            return until_return

        self._is_importing, frame.f_trace_lines = True, False
        self.trouble = self.trouble or f"it imports {frame.f_locals.get('name')}"
        return until_return

    def _tracer_of(self, first: FrameType) -> Tracer:
        code = first.f_code
        listed = listing(code, code.co_filename)
        run = Run(code, first.f_globals, first.f_builtins, listed, set(), set())
        self.runs.append(run)
        note, reflective = run.offsets.add, listed.reflective

        def on_event(frame: FrameType, event: str, argument: Any) -> Tracer:
            if self._swapped:
                self._restore_builtin()
            if event == "opcode":
                note(at := frame.f_lasti)
                if at in reflective:
                    self._before_reflection(frame, listed.instructions, reflective[at])
                self._left -= 1
                if self._left < 0:
                    self.trouble = "it runs too much Python to be watched"
                    sys.settrace(None)
            elif event == "exception":
                run.raised_at.add(frame.f_lasti)
            return on_event

        return on_event

    def _before_reflection(self, frame: FrameType, code: list[Instruction], at: int) -> None:
        name = code[at].value
        if code[at].name == "LOAD_GLOBAL":
            # Arguments can't be seen from here, so this one instruction finds a stand-in.
            if _BUILTINS[name] is _REAL[name] and _can_stand_in(code, at):
                self._swapped, _BUILTINS[name] = name, self._stand_in(name, frame.f_code)
            else:
                self.trouble = self.trouble or f"it can't be seen what its {name} reaches"
        elif name != "__dict__" and _follows_super(code, at):
            self.exposed.update(map(type, frame.f_locals.values()))
        else:
            owner = _UNKNOWN if at in _targets(code) else _variable(frame, code[at - 1])
            if name != "__dict__" and isinstance(owner, type):  # `object.__setattr__(owner, …)`
                is_whole_argument = code[at + 2].name.startswith(_PUSHES)
                owner = _variable(frame, code[at + 1]) if is_whole_argument else _UNKNOWN
            self._expose(owner)

    def _expose(self, owner: Any) -> None:
        if owner is _UNKNOWN:
            self.exposed |= EVERYTHING
        else:
            self.exposed.add((owner,) if issubclass(type(owner), type) else type(owner))

    def _stand_in(self, name: str, code: CodeType) -> Callable[..., Any]:
        real, file = _REAL[name], code.co_filename
        knows_names = trust.is_own_file(file) and file.endswith(_BY_KNOWN_NAMES)

        def noting(*arguments: Any, **named: Any) -> Any:
            if name in ("id", "hash"):  # our own code only tells objects apart with them
                self.identified.update(() if trust.is_own_file(file) else _ids_in(arguments))
            elif len(arguments) > 1 and isinstance(arguments[1], str):
                self.computed.add(arguments[1])
            elif arguments and not knows_names:
                self._expose(arguments[0])
            return real(*arguments, **named)

        return noting

    def _restore_builtin(self) -> None:
        if name := self._swapped:
            _BUILTINS[name], self._swapped = _REAL[name], None


def _ids_in(values: tuple[Any, ...]) -> Iterator[int]:
    for each in values:
        yield _REAL["id"](each)
        if type(each) is tuple:
            yield from _ids_in(each)


def _variable(frame: FrameType, load: Instruction) -> Any:
    """What an instruction loads, if that is a variable."""
    if load.name.startswith(("LOAD_FAST", "LOAD_DEREF")):
        return frame.f_locals.get(load.value)
    if load.name == "LOAD_GLOBAL":
        return frame.f_globals.get(load.value, frame.f_builtins.get(load.value))
    return _UNKNOWN


def _follows_super(code: list[Instruction], at: int) -> bool:
    """Before Python 3.12, `super()` and `super(Class, self)` are ordinary calls."""
    is_called = code[at - 1].name == "CALL" and at > 2
    recent = [each.value for each in code[max(at - 5, 0) : at] if each.name == "LOAD_GLOBAL"]
    return code[at].name == "LOAD_SUPER_ATTR" or (is_called and "super" in recent)


def _targets(code: list[Instruction]) -> set[int]:
    offsets = {each.value for each in code if "JUMP" in each.name}
    return {at for at, each in enumerate(code) if each.offset in offsets}


def _can_stand_in(code: list[Instruction], at: int) -> bool:
    """Not for `vars()`, which reads its caller's frame."""
    return code[at].value != "vars" or "CALL" not in code[at + 1].name
