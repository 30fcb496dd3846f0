"""Guards containers on all their contents, and instances on the attributes that the call names."""

from __future__ import annotations

import sys
from collections import OrderedDict, UserDict, UserList, defaultdict, deque
from collections.abc import Callable
from functools import cache, partial
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

from rushlight.engine.capture.guards import classes
from rushlight.engine.capture.guards import snapshot as read
from rushlight.engine.capture.guards.kinds import namespaces, optimizers
from rushlight.engine.capture.guards.operations import Op, Ref
from rushlight.engine.graph.nodes import Hooks

if TYPE_CHECKING:
    from rushlight.engine.capture.guards.walk import Walk

_LONGEST_SCAN = 64  # attributes; in a longer `__dict__`, each name is looked up
# What C keeps for the instances of these, beside their attributes.
PARTS: dict[type, tuple[str, ...]] = {
    object: (),
    SimpleNamespace: (),
    OrderedDict: (),
    defaultdict: ("default_factory",),
    partial: ("func", "args", "keywords"),
    slice: ("start", "stop", "step"),
    complex: ("real", "imag"),
    deque: ("maxlen",),
}
_READ_WHOLE = (SimpleNamespace, Hooks, UserDict, UserList)  # by code that is not watched
CONTAINERS = (dict, list, tuple, set, frozenset)


def visit(walk: Walk, path: str, value: Any, native_base: type) -> None:
    cls, length = type(value), -1
    if issubclass(cls, dict):
        length = len(walk.snapshot.read(read.entries, value))
    elif issubclass(cls, list):
        length = len(walk.snapshot.read(read.elements, value))
    elif issubclass(cls, tuple):
        length = tuple.__len__(value)
    at = walk.keep(value, length)
    if value is sys.modules:
        return walk.refuse("it uses", path)
    if id(value) in walk.groups:
        walk.script.expect(value)
    if cls is not native_base:
        namespaces.class_(walk, path, cls)
    if length or cls not in (dict, list, OrderedDict):
        walk.later(_instance_parts, walk, path, value, at, native_base)
    else:
        walk.read(path, at, value, read.elements if cls is list else read.entries)


def _instance_parts(walk: Walk, path: str, value: Any, at: Ref, native_base: type) -> None:
    cls = type(value)
    if issubclass(cls, dict):
        _dict(walk, path, value, at)
    elif issubclass(cls, list):
        for position, each in enumerate(walk.read(path, at, value, read.elements)):
            walk.script.add(Op.ELEMENT, at, position)
            walk.visit(f"{path}[{position}]", each)
    elif issubclass(cls, tuple):
        items(walk, path, value, at)
    elif native_base in (set, frozenset, deque):
        walk.through(path, at, value, _listing_of(native_base))
    for name in PARTS.get(native_base, ()):
        walk.through(path, at, value, part(native_base, name))
    if cls is not native_base or cls is SimpleNamespace:
        attributes(walk, path, value, at)
        slot_values(walk, path, value, at)


def items(walk: Walk, path: str, value: tuple[Any, ...], at: Ref) -> None:
    for position, each in enumerate(tuple.__iter__(value)):
        walk.script.item_of_tuple(at, position)
        walk.visit(f"{path}[{position}]", each)


def _dict(walk: Walk, path: str, table: dict[Any, Any], at: Ref) -> None:
    script, held = walk.script, walk.read(path, at, table, read.entries)
    group = walk.groups.get(id(table))
    script.add(Op.OPEN, at, len(held))
    for key, value in held:
        script.subject = path
        if type(key) is str or type(key) is int:
            script.add(Op.ENTRY, script.constant(key))
            if group:
                optimizers.visit_option(walk, f"{path}[{key!r}]", group, key, value)
            else:
                walk.visit(f"{path}[{key!r}]", value)
        else:
            script.add(Op.KEY)
            walk.visit(f"a key of {path}", key)
            script.add(Op.VALUE)
            walk.visit(f"{path}[…]", value)
    if len(held) > 1 and isinstance(table, OrderedDict):
        walk.through(f"the order of {path}", at, table, _listing_of(OrderedDict))


def attributes(walk: Walk, path: str, owner: Any, at: Ref) -> None:
    if not type(owner).__dictoffset__:
        return
    table = walk.read(f"{path}.__dict__", at, owner, read.attributes_of)
    if "param_groups" in table and "_optimizer_step_pre_hooks" in table:
        optimizers.note_groups(
            walk, owner, at, walk.snapshot.read(read.namespace, table)["param_groups"]
        )
    named_entries(walk, path, table, walk.script.add(Op.ATTRIBUTES, at), type(owner))


def named_entries(walk: Walk, path: str, table: dict[str, Any], at: Ref, cls: type) -> None:
    script, named = walk.script, walk.names.attributes
    if id(table) in walk.refs:
        script.add(Op.IS, walk.refs[id(table)])
    exposed = walk.names.exposed
    is_whole = cls in exposed or object in exposed or issubclass(cls, _READ_WHOLE)
    held = walk.snapshot.read(read.namespace, table)
    if len(held) > _LONGEST_SCAN and not is_whole:
        namespaces.namespace(walk, f"{path}.", table, dict.fromkeys(sorted(named)), at)
        return
    walk.read(f"{path}.", at, table, read.namespace, None if is_whole else named)
    script.subject = f"the attributes of {path}"
    script.add(Op.OPEN, at, len(held))
    for name, value in held.items():
        script.subject = f"the attributes of {path}"
        script.add(Op.ENTRY, script.constant(name))
        if is_whole or name in named:
            walk.visit(f"{path}.{name}", value, name=None if is_whole else name)


def slot_values(walk: Walk, path: str, owner: Any, at: Ref) -> None:
    cls, exposed = type(owner), walk.names.exposed
    for name, reader in classes.slots_of(cls):
        if name in walk.names.attributes or cls in exposed or object in exposed:
            walk.through(f"{path}.{name}", at, owner, reader)


@cache
def part(cls: type, name: str) -> Callable[[Any], Any]:
    reader: Callable[[Any], Any] = vars(cls)[name].__get__
    return reader


@cache
def _listing_of(cls: Any) -> Callable[[Any], tuple[Any, ...]]:
    """In the order in which a loop would meet them."""
    return lambda container: (*cls.__iter__(container),)
