"""The storage of a `conj()` view. Whatever is made over it inherits the conjugation."""

from __future__ import annotations

from collections.abc import Callable
from operator import attrgetter
from typing import Any

from rushlight.core import dtypes
from rushlight.core.storage import BORROWED, Storage


def _of_source(name: str) -> Any:
    def write(self: Conjugated, value: Any) -> None:
        setattr(self.source, name, value)

    return property(attrgetter(f"source.{name}"), write)


class Conjugated(Storage):
    """Another storage's memory, read and written as the conjugates of its elements of `dtype`.

    With a real dtype they are negated, which is what the imaginary parts need. The slot of
    `version` stays empty, and that is how native code knows not to touch the memory. A launch
    that meets one makes a plain copy with `plan`, which is `backend.plan`.
    """

    __slots__ = ("dtype", "plan", "source")

    def __init__(self, source: Storage, dtype: dtypes.dtype, plan: Callable[..., Any]) -> None:
        self.source, self.dtype, self.plan = source, dtype, plan

    address, nbytes, version, written_at = map(
        _of_source, ("address", "nbytes", "version", "written_at")
    )
    # It is its own owner, so that nothing takes it for a mere twin of its source.
    owner: Any = property(lambda self: self)
    access: Any = property(lambda self: max(self.source.access, BORROWED))

    def note_write(self) -> None:
        self.source.note_write()

    def expose(self) -> None:
        self.source.expose()

    def twin(self) -> Storage:
        return Conjugated(self.source.twin(), self.dtype, self.plan)

    def current_memory(self) -> Storage:
        return Conjugated(self.source.current_memory(), self.dtype, self.plan)


def underlying(storage: Storage) -> Storage:
    return storage.source if type(storage) is Conjugated else storage
