"""Each thread's stack of layers, through which calls of public ops pass.

A layer is `layer(entry, args, kwargs)`. It returns the call's result, for which it may `proceed`, or
DECLINED. It does not see the calls that are made while it runs.
"""

from __future__ import annotations

from threading import get_ident, local
from types import FunctionType
from typing import Any, TypeVar

from rushlight.core.forking import new_lock
from rushlight.engine.interception import guards
from rushlight.engine.interception.guards import Guard, Handler
from rushlight.engine.interception.records import ENTRIES, OPS, Entry, Function, Op

_Function = TypeVar("_Function", bound=Function)
Layer = Handler
Stack = tuple[tuple[int, Layer], ...]  # with their ranks; the first sees a call first

# Ranks. Within one, the latest is first.
MODES, OVERRIDES, TRANSFORMS, TANGENTS, BATCHING, OBSERVERS = range(6)
DECLINED: Any = object()

# Raising the guards takes as long as this many intercepted calls, so they stay up for so many more.
_LINGER = 500


class _Thread(local):
    stack: Stack = ()


class _Guards:
    """They are up while some thread has a layer, and for good once an argument may override."""

    are_up = are_permanent = False
    countdown = 0


thread, state = _Thread(), _Guards()
_pushed: set[tuple[int, Layer]] = set()  # by thread
_selective: dict[Layer, type] = {}
# Layers whose tensors no other thread may use, each with its thread and what raises for such a call.
private: dict[Layer, tuple[int, Handler]] = {}
_registered: dict[Function, Entry] = {}
plain: set[type] = set()  # classes whose instances never override an op
_of_one_class: Function
_lock = new_lock()


def register(path: str, member: Any, op: str = "") -> Any:
    """Make a function or a Tensor's property an entry of `op`, by default the one of its own name.

    Returns what to publish: a function that already is an entry is copied, to tell the two apart.
    """
    name = path.rpartition(".")[2]
    if isinstance(member, property):
        for role, accessor in (("__get__", member.fget), ("__set__", member.fset)):
            if accessor:
                _add(Entry(OPS[name], f"{path}.{role}", getattr(member, role), accessor))
        return member
    if known := _registered.get(member):
        op, original = op or known.op.name, member
        member = guards.copy_of(original, known.code, known.defaults)
        member.__doc__, member.__wrapped__ = original.__doc__, known.implementation
        vars(member).update(vars(original))
    assert isinstance(member, FunctionType), path
    if not path.startswith("engine."):  # pickle finds a function by these
        home = path.removesuffix(name).removesuffix("Tensor.")
        member.__module__ = f"rushlight.{home}".removesuffix(".")
        member.__name__, member.__qualname__ = name, path.removeprefix(home)
    _add(Entry(OPS[op or name], path, member, member))
    return member


def step_of_engine(function: _Function) -> _Function:
    """Show layers a piece of work that has no public name."""
    return register(f"engine.{function.__name__.lstrip('_')}", function)


def _add(entry: Entry) -> None:
    ENTRIES[entry.path] = _registered[entry.function] = entry
    entry.op.entries.append(entry)
    if state.are_up:
        _guard(entry, True)


def entry_of(function: Any) -> Entry | None:
    return _registered.get(function)


def proceed(entry: Entry, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Pass a call to the first layer that takes it, or else to the op."""
    stack = thread.stack
    if stack:
        try:
            for at, (_, layer) in enumerate(stack):
                thread.stack = stack[:at] + stack[at + 1 :]
                if (result := layer(entry, args, kwargs)) is not DECLINED:
                    return result
        finally:
            thread.stack = stack
    return entry.implementation(*args, **kwargs)


def proceed_watching(
    layer: Layer, entry: Entry, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Any:
    """`proceed`, for an observer that must also see the calls inside a composite op."""
    if not entry.op.is_composite:
        return proceed(entry, args, kwargs)

    def watched(*args: Any, **kwargs: Any) -> Any:
        outer = thread.stack
        thread.stack = with_layer(outer, OBSERVERS, layer)
        try:
            return entry.implementation(*args, **kwargs)
        finally:
            thread.stack = outer

    return proceed(Entry(entry.op, entry.path, entry.function, watched), args, kwargs)


def _intercept(entry: Entry, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Takes every call that a guard has stopped."""
    if private:
        for owner, check in [*private.values()]:
            if owner != get_ident():
                check(entry, args, kwargs)
    if state.are_permanent:
        passing = guards.passing
        if not passing or (_pushed and entry.op.is_always_shown):
            return proceed(entry, args, kwargs)
        unusual = None
        for given in (*args, *kwargs.values()) if kwargs else args:
            if (kind := type(given)) in passing:
                continue
            for each in given if kind is tuple or kind is list else (given,):
                if (kind := type(each)) is not unusual and kind not in passing:
                    if unusual is not None:
                        return proceed(entry, args, kwargs)
                    unusual = kind
        if unusual is not None:
            return _of_one_class(unusual, entry, args, kwargs)
    elif not _pushed:
        state.countdown -= 1
        if state.countdown < 0:
            _settle()
    elif (stack := thread.stack) and stack[-1][0] > OVERRIDES:
        rank, layer = stack[-1]
        if len(stack) > 2 or stack[0][0] not in (OVERRIDES, rank) or layer not in _selective:
            return proceed(entry, args, kwargs)
        thread.stack = ()  # the one other layer has nothing to do, as nothing overrides ops
        try:
            if (result := layer(entry, args, kwargs)) is not DECLINED:
                return result
        finally:
            thread.stack = stack
    elif stack and stack[0][0] == MODES:
        return proceed(entry, args, kwargs)
    return entry.implementation(*args, **kwargs) if kwargs else entry.implementation(*args)


def _guard(entry: Entry, up: bool) -> None:
    entry.guard = entry.guard or Guard(entry, _intercept)
    if entry.op.is_always_shown:
        entry.guard.passing = frozenset()
    entry.guard.turn(up)


def _choose_passing() -> None:
    """Let through the classes in which no layer takes an interest."""
    watched = [_selective.get(layer) for _, layer in [*_pushed]]
    if None in watched or not (watched or state.are_permanent):
        guards.passing.clear()
    else:
        guards.passing.difference_update(watched)
        guards.passing.update(plain.difference(watched))


def _settle() -> None:
    """Bring the guards into line with what is wanted of them."""
    with _lock:
        _choose_passing()
        wanted = bool(state.are_permanent or _pushed)
        if wanted != state.are_up:
            state.are_up = wanted
            for entry in [*ENTRIES.values()]:
                _guard(entry, wanted)


def with_layer(stack: Stack, rank: int, layer: Layer) -> Stack:
    at = sum(other < rank for other, _ in stack)
    return (*stack[:at], (rank, layer), *stack[at:])


def has_rank(rank: int) -> bool:
    """Whether a layer of this rank would see a call that this thread made now."""
    stack = thread.stack  # in order of rank, so its last layer mostly settles this
    return bool(stack) and stack[-1][0] >= rank and any(each == rank for each, _ in stack)


def push(rank: int, layer: Layer) -> None:
    """From now on, this thread's calls pass through the layer."""
    _pushed.add((get_ident(), layer))
    state.countdown = _LINGER
    _settle()
    if (rank, layer) not in thread.stack:
        thread.stack = with_layer(thread.stack, rank, layer)


def pop(layer: Layer) -> None:
    thread.stack = tuple(each for each in thread.stack if each[1] != layer)
    _pushed.discard((get_ident(), layer))
    with _lock:
        _choose_passing()


def mark_selective(layer: Layer, cls: type) -> None:
    """The layer declines every call that has no instance of `cls`, so those may pass it unseen."""
    _selective[layer] = cls


def show_always(op: Op) -> None:
    """A selective layer must see all the calls of this op."""
    op.is_always_shown = True
    for entry in op.entries:
        if entry.guard:
            entry.guard.passing = frozenset()


def watch_arguments(layer: Layer, shortcut: Function) -> None:
    """Give every thread a layer that acts only on arguments of classes that are not plain.

    While there is no other layer, a call with one such class goes to `shortcut(cls, entry, …)`.
    """
    global _of_one_class
    _of_one_class = shortcut
    _Thread.stack = ((OVERRIDES, layer),)


def expect_overrides() -> None:
    """An object that overrides ops now exists, so arguments must be looked at from now on."""
    if not state.are_permanent:
        state.are_permanent = True
    _settle()


def mark_plain(*classes: type) -> None:
    """No instance of these overrides an op."""
    plain.update(classes)
    _settle()
