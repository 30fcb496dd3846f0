"""Memoisation of everything that depends only on operands' specs.

An op checks shapes, promotes dtypes and picks a kernel in a `@planner`, so a repeated call costs
one lookup. A planner that keeps meeting new sizes gets templates (`engine/runtime/templates`).

Plans share their parts, so no one of them can be freed alone. Their memory is bounded by counting
the bytes that go into them, and forgetting them all when the count passes a budget.
"""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from operator import index
from threading import get_ident
from typing import Any, TypeVar, cast

from rushlight.core import events, natives

Launch = Callable[..., Any]
# The arguments; then, if typed, their classes; then, if some are named, the names and the Planner.
Key = tuple[Any, ...]
_Function = TypeVar("_Function", bound=Callable[..., Any])

BUDGET = 96 << 20
_PLANS_PER_OP = 2048
_PLAN_BYTES, _ITEM_BYTES = 1024, 160  # guesses: for any plan, and for each item of its arguments
_used: set[Planner] = set()
_spent = _largest = 0

traces: dict[int, Any] = {}  # by thread, while it runs a planner on symbols
memos: dict[int, dict[Key, Any]] = {}  # by thread, while it plans for a recording

# Every planner is a builtin of this one definition. Its code calls the Planner, or else looks the
# plan up natively once the runtime has loaded.
_IN_PYTHON = natives.address_of_function("PyObject_Vectorcall")
_DEFINITION = natives.definition("plan", _IN_PYTHON, natives.FASTCALL | natives.KEYWORDS)
_code = ctypes.c_size_t.from_address(_DEFINITION + ctypes.sizeof(ctypes.c_size_t))


class _Runtime:
    """What the layers above add."""

    lookup = _IN_PYTHON
    learner: Callable[[Planner], Callable[[Key], Any]]  # gives a planner its new `missing`
    patience = 24  # plans of one planner; few programs of fixed sizes need so many


runtime = _Runtime()


class Planner:
    """A function and the plans that it has made."""

    __slots__ = ("function", "is_typed", "known", "missing")

    def __init__(self, function: Callable[..., Any], is_typed: bool) -> None:
        self.function, self.is_typed = function, is_typed
        self.known: dict[Key, Any] = {}
        self.missing: Callable[[Key], Any] = self._first  # gives the plan for any other key

    def __call__(self, *arguments: Any, **named: Any) -> Any:
        key = (*arguments, *named.values())
        key += tuple(map(type, key)) if self.is_typed else ()
        key += (tuple(named), self) if named else ()
        if get_ident() in traces:
            return self.run(key)
        if (memo := memos.get(get_ident())) is not None:
            if (plan := memo.get((self, key), self)) is self:
                plan = memo[self, key] = self.run(key)
            return plan
        plan = self.known.get(key, self)
        return self.missing(key) if plan is self else plan

    def run(self, key: Key) -> Any:
        """Call the function."""
        names: tuple[str, ...] = ()
        if key and key[-1] is self:
            key, names = key[:-2], key[-2]
        key = key[: len(key) // 2] if self.is_typed else key
        named = dict(zip(names, key[-len(names) :], strict=True)) if names else {}
        arguments = key[: len(key) - len(names)]
        if not events.observers:
            return self.function(*arguments, **named)
        with events.announced("planning", getattr(self.function, "__name__", "")):
            return self.function(*arguments, **named)

    def keep(self, key: Key, plan: Any) -> None:
        items = len(key)
        for each in key:
            if type(each) is tuple:
                items += len(each)
        charge(_PLAN_BYTES + _ITEM_BYTES * items)
        if len(self.known) >= _PLANS_PER_OP:
            self.known.clear()
        self.known[key] = plan
        _used.add(self)

    def make(self, key: Key) -> Any:
        plan = self.run(key)
        self.keep(key, plan)
        return plan

    def _first(self, key: Key) -> Any:
        """As `make`, until this planner has made so many plans that templates may pay."""
        if len(self.known) < runtime.patience or runtime.lookup == _IN_PYTHON:
            return self.make(key)
        runtime.patience = 2  # what templates need has now been loaded
        self.missing = runtime.learner(self)
        return self.missing(key)

    def forget(self) -> None:
        self.known.clear()
        self.missing = self._first


def planner(function: _Function, typed: bool = False) -> _Function:
    """Remember the function's results. Arguments must hash; 1 equals 1.0 unless `typed`."""
    return cast(_Function, natives.new_builtin(_DEFINITION, Planner(function, typed), None))


class _Untraced(Planner):
    __slots__ = ()

    def run(self, key: Key) -> Any:
        no_template()
        return super().run(key)

    def _first(self, key: Key) -> Any:
        return self.make(key)


def untraced_planner(function: _Function) -> _Function:
    """`planner` for a function that can't run on symbols, such as one that builds a table."""
    return cast(_Function, natives.new_builtin(_DEFINITION, _Untraced(function, False), None))


def use_lookup(address: int) -> None:
    """From now on, that native code does what `Planner.__call__` does."""
    runtime.lookup = address
    choose_lookup()


def choose_lookup() -> None:
    """Native code knows nothing of traces and memos, so it serves only while there are none."""
    _code.value = _IN_PYTHON if traces or memos else runtime.lookup


@contextmanager
def afresh() -> Iterator[None]:
    """Meanwhile this thread neither finds nor leaves plans where the others do."""
    try:
        memos[get_ident()] = {}
        choose_lookup()
        yield
    finally:
        memos.pop(get_ident(), None)
        choose_lookup()


def integers(sizes: Any) -> tuple[int, ...]:
    """`index` of each size, which planners use because it lets a symbol through."""
    if traces and (trace := traces.get(get_ident())):
        return cast(tuple[int, ...], trace.integers(sizes))
    return tuple(map(index, sizes))


def no_template() -> None:
    """For a planner that can't follow symbols. Those that it calls get templates in its place."""
    if traces and get_ident() in traces:
        raise NotImplementedError("the planner asks for no template")


def charge(nbytes: int) -> None:
    """Count memory that a plan is about to keep. A table that grows with a shape needs this."""
    global _spent, _largest
    nbytes = index(nbytes)
    # The largest table is not counted, or one over the budget would be rebuilt for every call.
    if _spent + (nbytes if nbytes < _largest else _largest) > BUDGET:
        forget_plans()
        natives.return_free_pages()  # the next tables are of other sizes, and may not fit the gaps
    if nbytes > _largest:
        nbytes, _largest = _largest, nbytes
    _spent += nbytes


def forget_plans() -> None:
    """To be called when a setting that plans depend on has changed."""
    global _spent, _largest
    _spent = _largest = 0
    for memo in [*memos.values()]:
        memo.clear()
    for each in [*_used]:
        _used.discard(each)
        each.forget()
