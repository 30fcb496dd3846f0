"""Makes Python builtins out of traced functions."""

from __future__ import annotations

import ctypes
from array import array
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from threading import get_ident
from typing import Any

from rushlight.core import plans
from rushlight.core.natives import FASTCALL, definition, immortal, new_builtin
from rushlight.core.plans import Launch
from rushlight.core.spec import Spec
from rushlight.core.storage import Storage, Twin, first_version
from rushlight.core.tensor import Tensor
from rushlight.engine.language.control import finish
from rushlight.engine.language.values import index
from rushlight.engine.runtime.objects import BYTES_HEADER, DEFINITION, NULL, Builtin, Slots
from rushlight.engine.runtime.plan_lookup import look_up
from rushlight.engine.runtime.program import Action, Call, Program

_WORD = ctypes.sizeof(ctypes.c_void_p)


def offset_of(owner: object, word: int) -> int:
    """Where in the object's own memory a 64-bit word lies. This is how layouts are verified."""
    words = (ctypes.c_size_t * (type(owner).__basicsize__ // _WORD)).from_address(id(owner))
    if word not in words:
        raise RuntimeError(f"this Python lays out {type(owner).__name__} in an unsupported way")
    return list(words).index(word) * _WORD


def slot_of(cls: type, name: str) -> int:
    instance: object = object.__new__(cls)
    marker = object()
    setattr(instance, name, marker)
    return offset_of(instance, id(marker))


@cache
def slots() -> Slots:
    probe = b"probe"
    if ctypes.string_at(id(probe) + BYTES_HEADER, len(probe)) != probe:
        raise RuntimeError("this Python lays out bytes in an unsupported way")
    offsets = (
        slot_of(Twin if name == "origin" else Storage, name)
        if hasattr(Storage, name)
        else slot_of(Tensor, f"_{name}")
        for name in Slots._fields[3:]
    )
    parent = offset_of(type("Probe", (Table,), {}), id(Table))
    return Slots(offset_of(object(), id(object)), parent, slot_of(Spec, "nbytes"), *offsets)


class Table(bytes):
    """The words that a builtin reads; it keeps alive the objects whose addresses they hold."""

    kept: object
    program: Program | None = None  # for the builtin that runs one

    def launch(self) -> Launch:
        made: Launch = new_builtin(_definition_word(self).value, self, None)
        return made

    def action(self) -> Action:
        """The builtin as a step of a program."""
        launch = self.launch()
        return Action("library", launch, Call(launch.__name__, ()))


_watcher = immortal(ctypes.c_size_t(0))
_watching: list[object] = []
_COMMON = (
    *map(id, (Tensor, Storage, None, 0, first_version, NotImplemented)),
    ctypes.addressof(_watcher),
    0,
)


@contextmanager
def watched(watcher: Callable[..., Any]) -> Iterator[None]:
    """Meanwhile each builtin returns `watcher(table, *arguments)`, unless that is NotImplemented."""
    _watching.append(watcher)
    _watcher.value = address = id(watcher)
    try:
        yield
    finally:
        _watching.pop()
        _watcher.value = address if _watching else 0  # no call lets another thread in between


def table(words: Iterable[int], kept: object, cls: type[Table] = Table) -> Any:
    """`kept` must lead to every object whose address is among the words."""
    trace = plans.traces.get(get_ident())
    made = trace.table(cls, (*_COMMON, *words)) if trace else cls(array("q", (*_COMMON, *words)))
    made.kept = kept
    return made


def _definition_word(words: Table) -> ctypes.c_size_t:
    return ctypes.c_size_t.from_address(id(words) + BYTES_HEADER + _WORD * DEFINITION)


def _refuse(slots: Slots) -> None:
    """A launch that was planned on symbols may be listed in a program, but not run."""
    Builtin(slots).expect(index(0) != 0)
    finish(NULL)


@cache
def _speed_up_planners() -> None:
    from rushlight.engine.language import jit

    offsets = (slot_of(plans.Planner, name) for name in ("is_typed", "known", "missing"))
    plans.use_lookup(jit.address_of(look_up, slots().cls, *offsets))


@cache
def _definition(function: Callable[..., None], *parameters: Any) -> int:
    from rushlight.engine.language import jit  # LLVM takes longer to load than all of rushlight

    _speed_up_planners()
    return definition(function.__name__, jit.address_of(function, slots(), *parameters), FASTCALL)


def builtin(words: Table, function: Callable[..., None], *parameters: Any) -> Launch:
    """`function(slots, *parameters)`, which starts by making a `Builtin`, as a Python callable."""
    if get_ident() in plans.traces:
        function, parameters = _refuse, ()
    _definition_word(words).value = _definition(function, *parameters)
    return words.launch()
