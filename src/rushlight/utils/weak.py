"""Weak references that compare by identity, as a tensor's `==` compares its elements."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterator, Mapping, MutableMapping
from typing import Any

from rushlight.core.tensor import Tensor

__all__ = ["TensorWeakRef", "WeakIdKeyDictionary", "WeakIdRef", "WeakTensorKeyDictionary"]


class WeakIdRef(weakref.ref[Any]):
    """Equal to another while both refer to the same living object."""

    __slots__ = ("_id",)

    def __init__(self, key: Any, callback: Callable[[Any], Any] | None = None) -> None:
        self._id = id(key)

    def __hash__(self) -> int:
        return self._id

    def __eq__(self, other: object) -> bool:
        target = self()
        if target is None or not isinstance(other, weakref.ref):
            return self is other
        return target is other()

    def __ne__(self, other: object) -> bool:
        return not self == other


class WeakIdKeyDictionary(MutableMapping[Any, Any]):
    """A dict whose keys count by identity, and whose entries go when their keys die."""

    def __init__(self, dict: Any = None) -> None:
        self.data: MutableMapping[WeakIdRef, Any] = {}
        owner = weakref.ref(self)  # the callback must not keep the values alive

        def forget(reference: WeakIdRef) -> None:
            if (mapping := owner()) is not None:
                mapping.data.pop(reference, None)

        self._forget = forget
        self.update(() if dict is None else dict)

    def __getitem__(self, key: Any) -> Any:
        return self.data[WeakIdRef(key)]

    def __setitem__(self, key: Any, value: Any) -> None:
        self.data[WeakIdRef(key, self._forget)] = value

    def __delitem__(self, key: Any) -> None:
        del self.data[WeakIdRef(key)]

    def __contains__(self, key: object) -> bool:
        try:
            return WeakIdRef(key) in self.data
        except TypeError:  # it can't be referred to weakly
            return False

    def __len__(self) -> int:
        return len(self.data)

    def __iter__(self) -> Iterator[Any]:
        for reference in self.keyrefs():
            if (key := reference()) is not None:
                yield key

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Mapping):
            return NotImplemented
        return _by_identity(self) == _by_identity(other)

    def __or__(self, other: Mapping[Any, Any]) -> WeakIdKeyDictionary:
        return WeakIdKeyDictionary([*self.items(), *other.items()])

    def keyrefs(self) -> list[WeakIdRef]:
        """The references to the keys."""
        return list(self.data)

    def copy(self) -> WeakIdKeyDictionary:
        return WeakIdKeyDictionary(self)

    __copy__ = copy

    def __deepcopy__(self, memo: dict[int, Any]) -> WeakIdKeyDictionary:
        """Copies of the keys would die at once, so only the values are copied."""
        from copy import deepcopy

        return WeakIdKeyDictionary((key, deepcopy(value, memo)) for key, value in self.items())


def _by_identity(mapping: Mapping[Any, Any]) -> dict[int, Any]:
    return {id(key): value for key, value in mapping.items()}


WeakTensorKeyDictionary = WeakIdKeyDictionary


class TensorWeakRef:
    """Calling it gives the tensor, or None once that has died."""

    def __init__(self, tensor: Tensor) -> None:
        if not isinstance(tensor, Tensor):
            raise AssertionError(f"TensorWeakRef: expected a tensor, not {type(tensor).__name__}")
        self.ref = weakref.ref(tensor)

    def __call__(self) -> Tensor | None:
        return self.ref()
