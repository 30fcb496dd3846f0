"""What the objects that a call can reach held just before it."""

from __future__ import annotations

import ctypes
import gc
from collections.abc import Callable
from types import CellType
from typing import Any, NamedTuple, TypeVar

from rushlight.core.spec import Spec
from rushlight.core.storage import Storage
from rushlight.core.tensor import Tensor
from rushlight.engine.capture.guards.operations import ABSENT, state_of
from rushlight.engine.graph.nodes import Node

_State = TypeVar("_State")
_real_attributes = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.py_object, ctypes.c_void_p)(
    ("PyObject_GenericGetDict", ctypes.pythonapi)
)


class Unseen(Exception):
    """The call reached an object that no earlier call had, so what that held is not known."""


class Snapshot:
    """Shallow copies, each taken when first asked for. Once frozen, it gives only those."""

    def __init__(self) -> None:
        self.is_frozen = False
        self._states: dict[tuple[int, Any], tuple[Any, Any]] = {}

    def read(self, reader: Callable[[Any], _State], owner: Any) -> _State:
        key = id(owner), reader
        if key not in self._states:
            if self.is_frozen:
                raise Unseen
            self._states[key] = owner, attempt(reader, owner)
        state: _State = self._states[key][1]
        return state


def attempt(reader: Callable[[Any], Any], owner: Any) -> Any:
    """An empty slot, cell or context variable gives ABSENT."""
    try:
        return reader(owner)
    except (AttributeError, ValueError, LookupError, TypeError):
        return ABSENT


def entries(mapping: dict[Any, Any]) -> list[tuple[Any, Any]]:
    """In the order of its table. No key is hashed, and no subclass is asked."""
    return [*dict.items(mapping)]


def namespace(mapping: Any) -> dict[Any, Any]:
    return mapping.copy() if type(mapping) is dict else dict(entries(mapping))


def elements(sequence: list[Any]) -> list[Any]:
    return list.copy(sequence)


def contents(cell: CellType) -> Any:
    return cell.cell_contents


def class_members(cls: type) -> dict[str, Any]:
    members: dict[str, Any] = vars(type)["__dict__"].__get__(cls).copy()
    return members


def attributes_of(instance: Any) -> Any:
    """Its real `__dict__`, whatever its class says. A lazy module's would load all its names."""
    return _real_attributes(ctypes.py_object(instance), None)


def held_by_cache(cached: Any) -> list[Any]:
    """The table and the results of a `functools.lru_cache`, which it shows in no other way."""
    return gc.get_referents(cached)


class TensorState(NamedTuple):
    """All that a tensor is, but for its values, its gradient and its attributes."""

    cls: type
    spec: Spec
    storage: Storage
    offset: int
    node: Node | None
    base: Tensor | None
    kind: int
    hooks: Any


def tensor_state(tensor: Tensor) -> TensorState:
    node, memory = tensor._node, (tensor._spec, tensor._storage, tensor._offset)
    return TensorState(
        type(tensor), *memory, node, tensor._base, state_of(tensor), node and node.hooks
    )


def gradient(tensor: Tensor) -> Tensor | None:
    return tensor._grad
