"""One level's table of tangents.

A tangent is never written to, so tensors may share one. A write gives the tensor that owns the memory
a new tangent, and its views catch up when they are next used.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any
from weakref import ref

from rushlight.core.conjugated import Conjugated
from rushlight.core.devices import strided
from rushlight.core.spec import Spec
from rushlight.core.tensor import Tensor
from rushlight.engine.backend import empty
from rushlight.engine.graph.grad_mode import set_grad_enabled
from rushlight.engine.interception import layers
from rushlight.engine.interception.layers import TANGENTS, thread
from rushlight.engine.interception.records import Entry
from rushlight.engine.transforms.batching.batched import Batched, value_of
from rushlight.engine.transforms.forward.links import Link, Window


def zeros_for(spec: Spec) -> Tensor:
    """The tangent of a tensor that has none. It takes no memory."""
    return empty(spec.fresh(shape=())).zero_().expand(spec.shape)


class Record(ref[Tensor]):
    """What a level knows about a tensor. It outlives the tensor for as long as a view of that does."""

    __slots__ = (
        "checked",
        "key",
        "link",
        "offset",
        "parent",
        "seen",
        "spec",
        "tangent",
        "unpacked",
    )

    key: int
    spec: Spec
    offset: int  # in the storage; 0 for a Batched tensor
    tangent: Tensor | None
    unpacked: Tensor | None  # if set, the tangent that the program was last handed
    parent: Record | None  # the rest are set only for a view
    link: Link
    seen: Tensor | None  # the parent's tangent, when this one was taken from it
    checked: int  # the level's count of writes at that time


class Tangents:
    """The table. `Level` makes a layer of it."""

    def __init__(self) -> None:
        self.records: dict[int, Record] = {}
        self.writes = 0
        self.exposed: dict[int, Any] = {}  # by `id`, the storages of tangents that the program has
        self.is_in_backward = False  # whether the tangents of gradients are being found
        records = self.records
        self._forget: Callable[[Any], Any] = lambda record: records.pop(record.key, None)

    def __call__(self, entry: Entry, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        raise NotImplementedError

    def give(self, tensor: Tensor, tangent: Tensor | None) -> Record:
        """Set the tangent of a tensor that is to count as no view."""
        record = Record(tensor, self._forget)
        record.key = key = id(tensor)
        record.spec = tensor._spec
        has_memory = type(tensor) is not Batched and tensor._spec.layout is strided
        record.offset = tensor._offset if has_memory else 0
        record.tangent, record.parent = tangent, None
        self.records[key] = record
        return record

    def expose(self, tangent: Tensor) -> None:
        """The program has this tangent, and may write to it."""
        if tangent._spec.layout is strided:
            storage = value_of(tangent)._storage
            self.exposed[id(storage)] = storage

    def unexposed(self, tangent: Tensor) -> Tensor:
        """The tangent, or a copy of it, where the program's writes don't reach."""
        if tangent._spec.layout is strided and id(value_of(tangent)._storage) in self.exposed:
            return tangent.clone()
        return tangent

    def link(self, view: Tensor, parent: Record, link: Link) -> Record:
        """Make a view's tangent follow its parent's."""
        record = self.give(view, None)
        record.parent, record.link, record.seen, record.checked = parent, link, None, -1
        return record

    def record_of(self, tensor: Tensor) -> Record:
        record = self.records.get(id(tensor))
        if record is not None:
            return record
        base = tensor._base
        if base is None or base._storage.address != tensor._storage.address:
            return self.give(tensor, None)
        is_plain = (type(base._storage) is Conjugated) == (type(tensor._storage) is Conjugated)
        window = Window(base._spec, base._offset, tensor, is_plain)
        return self.link(tensor, self.record_of(base), window)

    def tangent_of(self, tensor: Tensor) -> Tensor | None:
        """This level must be off the stack, as it is while a rule runs."""
        record = self.records.get(id(tensor))
        if record is None:
            base = tensor._base
            if base is None or id(base) not in self.records:
                return None
            if not tensor._spec.dtype.differentiable:
                return None
            record = self.record_of(tensor)
        if record.parent is None or record.checked == self.writes:
            return record.tangent
        return self._caught_up(record)

    def read(self, tensor: Tensor) -> Tensor | None:
        """`tangent_of`, from outside a rule."""
        return self.beneath(self.tangent_of, tensor)

    def _caught_up(self, record: Record) -> Tensor | None:
        stale = []
        while record.parent is not None and record.checked != self.writes:
            stale.append(record)
            record = record.parent
        for view in reversed(stale):
            if record.tangent is not view.seen:
                with set_grad_enabled(view.link.is_recorded):
                    view.tangent = (
                        None if record.tangent is None else view.link.read(record.tangent)
                    )
                view.seen = record.tangent
            view.checked, record = self.writes, view
        return record.tangent

    def write(self, target: Tensor, tangent: Tensor | None) -> None:
        """After a write: `target` has this tangent, and so has its part of the tensors over its memory."""
        record = self.record_of(target)
        if self.exposed and tangent is not None:
            tangent = self.unexposed(tangent)
        while (parent := record.parent) is not None:
            whole = self._caught_up(parent)
            if tangent is not None or whole is not None:
                whole = zeros_for(parent.spec) if whole is None else whole
                part = zeros_for(record.spec) if tangent is None else tangent
                tangent = record.link.written(whole, part)
            record = parent
        record.tangent = tangent
        self.writes += 1

    def watching(self, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        """From inside a rule, call a function whose ops are to carry this level's tangents."""
        outer = thread.stack
        thread.stack = layers.with_layer(outer, TANGENTS, self)
        try:
            return function(*args, **kwargs)
        finally:
            thread.stack = outer

    def beneath(self, function: Callable[..., Any], *args: Any) -> Any:
        """From outside a rule, call a function that only the earlier levels see."""
        outer = thread.stack
        place = TANGENTS, self
        if place not in outer:
            return function(*args)
        at = outer.index(place)
        thread.stack = (*[each for each in outer[:at] if each[0] != TANGENTS], *outer[at + 1 :])
        try:
            return function(*args)
        finally:
            thread.stack = outer


def open_levels() -> list[Tangents]:
    """Those that see this thread's calls at the moment, the latest first."""
    return [layer for rank, layer in thread.stack if rank == TANGENTS]  # type: ignore[misc]


def tangents_of(tensor: Tensor) -> list[Tensor]:
    """A tensor's tangents at every level, and theirs."""
    found = []
    for level in open_levels():
        if (tangent := level.read(tensor)) is not None:
            found += [tangent, *level.beneath(tangents_of, tangent)]
    return found


def refuse_duals(name: str, tensors: Iterable[Tensor | None]) -> None:
    """For code that goes round the op seam."""
    if any(each is not None and tangents_of(each) for each in tensors):
        raise NotImplementedError(
            f"{name} doesn't support forward mode, but a tensor has a tangent"
        )


def share_tangents(source: Tensor, other: Tensor) -> Tensor:
    """Give `other`, a new tensor with the values of `source`, the same tangents."""
    for level in open_levels():
        level.give(other, level.read(source))
    return other


def without_history(tensor: Tensor) -> Tensor:
    """`detach` for reverse mode alone: the tangents stay, and are detached likewise."""
    result = tensor.detach()
    for level in open_levels():
        if (tangent := level.read(tensor)) is not None:
            level.give(result, level.beneath(without_history, tangent))
    return result
