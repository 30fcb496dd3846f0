"""Guards any other object. Some keep their state out of sight; an unknown one refuses the capture."""

from __future__ import annotations

import sys
from collections.abc import Callable
from contextvars import ContextVar
from functools import _lru_cache_wrapper
from operator import attrgetter, call, methodcaller
from threading import local
from types import FunctionType, MappingProxyType
from typing import TYPE_CHECKING, Any
from weakref import ref

from rushlight.core.storage import clock
from rushlight.engine.capture.guards import classes
from rushlight.engine.capture.guards import snapshot as read
from rushlight.engine.capture.guards.kinds import instances, namespaces
from rushlight.engine.capture.guards.operations import Op, Ref
from rushlight.engine.capture.observing import trust
from rushlight.engine.graph.nodes import Hooks, Node

if TYPE_CHECKING:
    from rushlight.engine.capture.guards.walk import Walk

_LARGEST_ARRAY = 1 << 18  # bytes, which each replay compares
_FIXED_PARTS: dict[type, tuple[str, ...]] = {
    property: ("fget", "fset", "fdel"),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
}
_FUNCTION, _ARRAY_FORM = attrgetter("function"), attrgetter("shape", "strides", "dtype")


class Transparent:
    """A wrapper that does nothing but call its `function` while a call is observed."""

    function: Callable[..., Any]


def visit(walk: Walk, path: str, value: Any) -> None:
    cls = type(value)
    native_base = classes.native_base(cls)
    if issubclass(cls, Transparent):
        at = walk.keep(value)
        walk.later(walk.through, path, at, value, _FUNCTION)
    elif issubclass(cls, local):
        walk.pin(value)
        walk.later(_thread_local, walk, path, value)
    elif classes.is_trusted(cls) and cls is not Hooks:
        _trusted_object(walk, path, value)
    elif native_base in instances.PARTS or native_base in instances.CONTAINERS:
        instances.visit(walk, path, value, native_base)
    elif native_base in _FIXED_PARTS:
        at = walk.pin(value)
        for name in _FIXED_PARTS[native_base]:
            walk.later(walk.root, path, instances.part(native_base, name)(value))
        if cls is not native_base:
            namespaces.class_(walk, path, cls)
            walk.later(instances.attributes, walk, path, value, at)
    elif native_base in (int, float, str, bytes):  # such as a member of an IntEnum
        namespaces.class_(walk, path, cls)
        walk.later(instances.attributes, walk, path, value, walk.pin(value))
    else:
        _special(walk, path, value, walk.pin(value))


def _trusted_object(walk: Walk, path: str, value: Any) -> None:
    cls, numpy = type(value), sys.modules.get("numpy")
    if (
        numpy
        and cls is numpy.ndarray
        and value.nbytes <= _LARGEST_ARRAY
        and not value.dtype.hasobject
    ):
        at = walk.pin(value)
        walk.arrays.append((path, value))
        walk.later(walk.through, f"the form of {path}", at, value, _ARRAY_FORM)
        walk.later(walk.through, path, at, value, cls.tobytes)
    elif numpy and issubclass(cls, (numpy.number, numpy.bool_)):
        at = walk.script.add(Op.KEEP, walk.script.constant(cls), -1)
        walk.later(walk.through, path, at, value, cls.tobytes)
    else:
        walk.pin(value)
        if issubclass(cls, Node):
            walk.refuse("it reaches a node of an earlier graph,", path)
        if numpy and cls.__module__.partition(".")[0] == "numpy":
            is_function = cls.__name__ == "_ArrayFunctionDispatcher" and trust.is_pure(value)
            if not (is_function or issubclass(cls, (numpy.dtype, numpy.ufunc, numpy.finfo))):
                walk.refuse("it uses", path)


def _special(walk: Walk, path: str, value: Any, at: Ref) -> None:
    cls = type(value)
    if cls is ContextVar:
        walk.later(walk.through, path, at, value, ContextVar.get)
    elif cls is ref:
        walk.later(walk.through, path, at, value, call)
    elif cls is _lru_cache_wrapper:
        walk.later(_cached_function, walk, path, value)
    elif cls is MappingProxyType:
        walk.later(walk.root, path, walk.snapshot.read(read.held_by_cache, value)[0])
    elif cls in (attrgetter, methodcaller):
        given = value.__reduce__()[1]
        named = {part for each in given if type(each) is str for part in each.split(".")}
        if not _is_engine_getter(named):
            walk.add_names(named)
        walk.later(walk.root, path, given)
    elif cls.__name__ != "_tuplegetter" and value is not clock:
        walk.refuse("it uses", path)


def _cached_function(walk: Walk, path: str, cached: Any) -> None:
    inner = cached.__wrapped__
    if type(inner) is FunctionType and trust.is_own_file(inner.__code__.co_filename):
        return
    for each in walk.snapshot.read(read.held_by_cache, cached):
        if each is vars(cached) or type(each) is type:
            continue
        if type(each) is dict and any(type(x).__name__ == "_lru_list_elem" for x in each.values()):
            _cache_links(walk, path, each)
        else:
            walk.root(f"the cache of {path}", each)


def _cache_links(walk: Walk, path: str, table: dict[Any, Any]) -> None:
    """A bounded cache's values are links of its own; its results are walked apart."""
    at = walk.script.constant(table)
    held = walk.read(f"the cache of {path}", at, table, read.entries)
    walk.script.add(Op.OPEN, at, len(held))
    for _, value in held:
        walk.script.add(Op.KEY)
        walk.script.add(Op.VALUE)
        walk.script.expect(value)


def _thread_local(walk: Walk, path: str, value: local) -> None:
    at = walk.script.constant(value)
    if classes.is_trusted(type(value)):
        known = {*vars(value), *vars(type(value))}
        for name in sorted(known & walk.names.attributes):
            if name[:2] != "__":
                walk.attribute(f"{path}.{name}", value, name)
        return
    namespaces.class_(walk, path, type(value))
    table: Any = walk.snapshot.read(vars, value)
    held = walk.script.add(Op.ATTRIBUTE, at, walk.script.constant("__dict__"))
    instances.named_entries(walk, path, table, held, type(value))


def _is_engine_getter(names: set[str]) -> bool:
    return "_spec" in names
