"""Guards globals, modules and classes, each on only the names that the call uses."""

from __future__ import annotations

import sys
from abc import get_cache_token
from functools import partial
from operator import attrgetter
from threading import local
from types import BuiltinFunctionType, ModuleType
from typing import TYPE_CHECKING, Any

from rushlight.core.tensor import Tensor
from rushlight.engine.capture.guards import classes
from rushlight.engine.capture.guards import snapshot as read
from rushlight.engine.capture.guards.offsets import UNKNOWN_VERSION
from rushlight.engine.capture.guards.operations import ABSENT, Op, Ref
from rushlight.engine.capture.observing import trust
from rushlight.engine.capture.observing.names import Chains

if TYPE_CHECKING:
    from rushlight.engine.capture.guards.walk import Walk

_LABELS = {name: attrgetter(name) for name in ("__name__", "__qualname__", "__doc__")}


def scopes(walk: Walk) -> None:
    for scope in walk.names.scopes.values():
        held = namespace(walk, "", scope.globals, scope.chains)
        missing = {name: chains for name, chains in scope.chains.items() if name not in held}
        for name in missing.keys() & trust.REFLECTIVE:  # the observation saw their arguments
            if type(scope.builtins.get(name)) is BuiltinFunctionType:
                del missing[name]
        namespace(walk, "", scope.builtins, missing)
    namespace(walk, "", sys.modules, walk.names.imports)
    class_(walk, "Tensor", Tensor)
    if walk.names.asks_abcs:
        walk.answer("what is registered with abstract classes", get_cache_token)


def namespace(
    walk: Walk, prefix: str, table: dict[str, Any], wanted: dict[str, Any], at: Ref | None = None
) -> dict[str, Any]:
    """Guard some names of a dict, each of which has its chains or None."""
    at = walk.script.constant(table) if at is None else at
    held: dict[str, Any] = walk.read(prefix, at, table, read.namespace, [*wanted])
    for name, chains in wanted.items():
        value = held.get(name, ABSENT)
        if walk.is_new(id(table), name):
            walk.script.add(Op.ITEM, at, walk.script.constant(sys.intern(name)))
            walk.visit(prefix + name, value, chains, name)
        elif issubclass(type(value), ModuleType):
            module(walk, prefix + name, value, chains)
    return held


def module(walk: Walk, path: str, module: ModuleType, chains: Chains | None) -> None:
    walk.refs[id(module)] = walk.script.constant(module)
    if walk.is_new(id(module), chains and frozenset(chains)):
        walk.later(_module_members, walk, path, module, chains)


def _module_members(walk: Walk, path: str, module: ModuleType, chains: Chains | None) -> None:
    table = read.attributes_of(module)
    held, wanted = walk.snapshot.read(read.namespace, table), dict[str, Any]()
    for chain in chains or ():
        if chain:
            wanted.setdefault(chain[0], set()).add(chain[1:])
    if chains is None or () in chains:
        if ModuleType in walk.names.exposed:
            walk.refuse("it may read any member of the module", path)
        wanted |= dict.fromkeys(sorted((held.keys() & walk.names.attributes) | walk.names.probed))
    if "__dict__" in wanted:
        walk.refuse("it may read any member of the module", path)
    if trust.is_engine_file(held.get("__file__") or ""):
        wanted = {name: None for name in wanted if isinstance(held.get(name), local)}
    elif "__getattr__" in held and not held.keys() >= wanted.keys():
        wanted["__getattr__"] = None
    namespace(walk, f"{path}.", table, wanted)
    if type(module) is not ModuleType and not trust.is_engine_class(type(module)):
        class_(walk, path, type(module))


def labels(walk: Walk, path: str, at: Ref, owner: Any) -> None:
    """A function and a class keep these outside their `__dict__`."""
    for name, reader in _LABELS.items():
        if name in walk.names.lines or name in walk.names.strings:
            walk.through(f"{path}.{name}", at, owner, reader)


def class_(walk: Walk, path: str, cls: type) -> None:
    walk.refs[id(cls)] = walk.script.constant(cls)
    if walk.is_new(id(cls), "class"):
        walk.later(_class_members, walk, path, cls)


def _class_members(walk: Walk, path: str, cls: type) -> None:
    if trust.is_in_c(cls) or classes.is_trusted(cls):
        if not (classes.is_trusted(cls) or trust.is_pure(cls)):
            walk.refuse("it uses", path)
        return
    if any(trust.is_in_c(base) and not trust.is_pure(base) for base in cls.__mro__):
        walk.refuse("it uses", path)
    is_exposed = not walk.names.exposed.isdisjoint((type, *zip(cls.__mro__)))
    names = None if is_exposed else walk.names.attributes
    members = classes.members_of(cls, names, partial(walk.snapshot.read, read.class_members))
    walk.classes[cls] = lambda: classes.first_difference(members, classes.members_of(cls, names))
    walk.script.subject = f"the class {cls.__name__}"
    recheck = walk.script.constant(partial(classes.version_if_same, cls, names, members))
    walk.script.add(Op.CLASS, walk.script.constant(cls), UNKNOWN_VERSION + 1, recheck)
    labels(walk, path, walk.script.constant(cls), cls)
    for base, own in members:
        for name, value in own.items() if walk.is_new(id(base), "members") else ():
            walk.root(f"{base.__name__}.{name}", value)
    class_(walk, path, type(cls))
