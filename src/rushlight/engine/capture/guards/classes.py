"""What a walk needs to know of classes. One is guarded by its version, and then by its members."""

from __future__ import annotations

from collections.abc import Callable, Set
from functools import lru_cache
from types import MemberDescriptorType
from typing import Any, TypeVar, cast

from rushlight.core.tensor import Tensor
from rushlight.engine.capture.guards.offsets import version_of
from rushlight.engine.capture.guards.snapshot import class_members
from rushlight.engine.capture.observing import trust

Members = list[tuple[type, dict[str, Any]]]  # a class and its bases, each with what is guarded
_Function = TypeVar("_Function", bound=Callable[..., Any])


def _remembered(function: _Function) -> _Function:
    return cast(_Function, lru_cache(1024)(function))


@_remembered
def is_trusted(cls: type) -> bool:
    """Whether it and its instances are the business of code that is not watched."""
    if issubclass(cls, (Tensor, tuple)):
        return False
    return str(cls.__module__).partition(".")[0] in (
        "numpy",
        "typing",
        "inspect",
    ) or trust.is_engine_class(cls)


@_remembered
def native_base(cls: type) -> type:
    """The class in C whose layout its instances extend; or the engine's, which no walk enters."""
    while not trust.is_in_c(cls) and cls.__base__ is not None:
        cls = cls.__base__
        if trust.is_engine_class(cls) and not issubclass(cls, tuple):
            break
    return cls


@_remembered
def slots_of(cls: type) -> list[tuple[str, Callable[[Any], Any]]]:
    """The name and the reader of each of its `__slots__`."""
    return [
        (name, member.__get__)
        for base in cls.__mro__
        if base is not Tensor and not trust.is_in_c(base)
        for name, member in class_members(base).items()
        if type(member) is MemberDescriptorType
    ]


def _is_implicit(name: str, value: Any) -> bool:
    """Whether the interpreter may call it unnamed."""
    return name[:2] == "__" == name[-2:] and (callable(value) or hasattr(type(value), "__get__"))


def members_of(
    cls: type, names: Set[str] | None, read: Callable[[type], dict[str, Any]] = class_members
) -> Members:
    """With no names, all of them."""
    found: Members = []
    for base in cls.__mro__:
        own = {} if trust.is_in_c(base) else read(base)
        if names is not None:
            own = {
                k: v for k, v in own.items() if k in names or (k[:1] == "_" and _is_implicit(k, v))
            }
        found.append((base, own))
    return found


def first_difference(before: Members, after: Members) -> str | None:
    if [id(base) for base, _ in before] != [id(base) for base, _ in after]:
        return "__bases__"
    for (_, old), (_, new) in zip(before, after, strict=True):
        for name in (*old, *new):
            if name not in old or name not in new or old[name] is not new[name]:
                return name
    return None


def version_if_same(cls: type, names: Set[str] | None, members: Members) -> int | None:
    version = version_of(cls)
    return None if first_difference(members, members_of(cls, names)) else version
