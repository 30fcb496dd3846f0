"""Guards functions: by their code, defaults and cells if they ran, and by trust if they are C's."""

from __future__ import annotations

import inspect
from collections.abc import Iterator
from functools import cache
from operator import attrgetter
from threading import get_ident
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import TYPE_CHECKING, Any

from rushlight.engine.capture.guards import snapshot as read
from rushlight.engine.capture.guards.kinds import instances, namespaces
from rushlight.engine.capture.guards.operations import ABSENT, Op, Ref
from rushlight.engine.capture.observing import trust
from rushlight.engine.runtime import native

if TYPE_CHECKING:
    from rushlight.engine.capture.guards.walk import Walk

_CODE, _DEFAULTS, _NAMED = map(attrgetter, ("__code__", "__defaults__", "__kwdefaults__"))


def visit(walk: Walk, path: str, function: FunctionType) -> None:
    if trust.is_trusted_file(function.__code__.co_filename):
        walk.pin(function)
        _trusted_function(walk, path, function)
    elif _is_plainly_ours(function):
        walk.pin(function)
    else:
        walk.later(_function_parts, walk, path, function, walk.keep(function))


def root(walk: Walk, path: str, function: FunctionType) -> None:
    if trust.is_trusted_file(function.__code__.co_filename):
        _trusted_function(walk, path, function)
    elif not _is_plainly_ours(function) and (
        id(function.__code__) in walk.names.codes or vars(function).keys() & walk.names.attributes
    ):
        walk.script.add(Op.LOAD, walk.script.constant(function))
        walk.visit(path, function)


def _trusted_function(walk: Walk, path: str, function: FunctionType) -> None:
    """A decorator such as `no_grad()` holds the user's function."""
    file = function.__code__.co_filename
    if (trust.is_numpy_file(file) or file == inspect.__file__) and not trust.is_pure(function):
        walk.refuse("it uses", path)
    inner = vars(function).get("__wrapped__")
    if inner is not None and walk.is_new(id(function), "wrapped"):
        walk.later(walk.root, path, inner)


def _function_parts(walk: Walk, path: str, function: FunctionType, at: Ref) -> None:
    found, script = walk.offsets, walk.script
    code = walk.read(f"{path}.__code__", at, function, _CODE)
    walk.field(path, at, found.code, code)
    if id(code) in walk.names.codes:
        walk.reached_code.update(map(id, _with_nested(code)))
        script.add(Op.FIELD, at, _globals_offset())
        script.expect(function.__globals__)
        _cells(walk, function, at)
    if id(code) in walk.names.codes or walk.names.reads_defaults:
        for reader, offset in ((_DEFAULTS, found.defaults), (_NAMED, found.named_defaults)):
            given = walk.read(f"{path}'s defaults", at, function, reader)
            if code.co_kwonlyargcount or reader is _DEFAULTS:
                walk.field(f"{path}'s defaults", at, offset, ABSENT if given is None else given)
    namespaces.labels(walk, path, at, function)
    held = walk.snapshot.read(read.namespace, vars(function))
    if held.keys() & walk.names.attributes or not trust.is_own_file(code.co_filename):
        instances.attributes(walk, path, function, at)


def _cells(walk: Walk, function: FunctionType, at: Ref) -> None:
    script, closure = walk.script, None
    for position, name in enumerate(function.__code__.co_freevars):
        if name not in walk.names.cells and name != "__class__":
            continue
        if closure is None:
            script.add(Op.FIELD, at, walk.offsets.closure)
            closure = script.add(Op.KEEP, 0, -1)
        cell = function.__closure__[position]  # type: ignore[index]
        script.item_of_tuple(closure, position)
        if id(cell) in walk.refs:
            script.add(Op.IS, walk.refs[id(cell)])
            continue
        held = walk.keep(cell)
        script.add(Op.FIELD, held, walk.offsets.cell)
        walk.visit(name, walk.read(name, held, cell, read.contents), name=name)


def method(walk: Walk, path: str, method: MethodType, at: Ref) -> None:
    walk.field(path, at, walk.offsets.method_function, method.__func__)
    walk.field("self", at, walk.offsets.method_owner, method.__self__)


def builtin(walk: Walk, path: str, function: Any) -> None:
    owner = function.__self__
    if owner is None or type(owner) is ModuleType:
        walk.pin(function)
        if not trust.is_pure(function):
            walk.refuse("it uses", path)
        elif function is get_ident:
            walk.later(walk.answer, "the thread", get_ident)
    else:
        walk.script.expect_equal(function)  # which compares the owners by identity
        walk.refs[id(function)] = walk.script.constant(function)
        walk.later(walk.root, path, owner)


@cache
def _globals_offset() -> int:
    return native.offset_of(_with_nested, id(globals()))


def _is_plainly_ours(function: FunctionType) -> bool:
    """Such a function holds nothing that changes."""
    cells = {*function.__code__.co_freevars} - {"__class__"}
    return not cells and trust.is_own_file(function.__code__.co_filename)


def _with_nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for each in code.co_consts:
        if type(each) is CodeType:
            yield from _with_nested(each)
