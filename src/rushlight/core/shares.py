"""The parts of a privately mapped file, such as the weights of a pretrained model.

Several storages may lie over the same bytes, and each records only its own writes. So a storage's
contents can be sealed only while no other overlaps it.
"""

from __future__ import annotations

from typing import Any
from weakref import WeakSet


class _Mapping:
    def __init__(self, memory: Any) -> None:
        self.memory = memory
        self.shares = WeakSet[Share]()
        self.exposed: set[range] = set()


class Share:
    """The owner of one storage. It lives as long as anything that can reach those bytes does."""

    __slots__ = ("__weakref__", "_mapping", "_span")

    def __init__(self, mapping: _Mapping, span: range) -> None:
        self._mapping, self._span = mapping, span
        mapping.shares.add(self)

    @staticmethod
    def of(memory: Any, address: int, nbytes: int) -> Share:
        """Nothing else may have a way to write to `memory`."""
        return Share(_Mapping(memory), range(address, address + nbytes))

    def part(self, address: int, nbytes: int) -> Share:
        return Share(self._mapping, range(address, address + nbytes))

    def expose(self) -> None:
        """Its address stays valid for as long as any other share lives."""
        self._mapping.exposed.add(self._span)

    @property
    def is_alone(self) -> bool:
        own, mapping = self._span, self._mapping
        others = [*mapping.exposed, *(x._span for x in [*mapping.shares] if x is not self)]
        return not any(own.start < each.stop and each.start < own.stop for each in others)
