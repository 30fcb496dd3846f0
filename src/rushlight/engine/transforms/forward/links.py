"""How a view's tangent follows from its parent's, and how a write to the view goes back.

Links go by what a view shows and not by strides, since a tangent needn't lie as its tensor does, and
may be batched where that isn't.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import Any

from rushlight.core.spec import Spec
from rushlight.core.tensor import Tensor
from rushlight.engine.graph.grad_mode import mode
from rushlight.engine.ops.creation.ranges import arange

Read = Callable[[Tensor], Tensor]


def _numbered(spec: Spec) -> Tensor:
    return arange(spec.numel, device=spec.device).view(spec.shape)


def _placed(flat: Tensor, positions: Tensor, part: Tensor) -> Tensor:
    return flat.index_put((positions.reshape(-1),), part.reshape(-1))


class Link:
    """For a view that picks or rearranges elements. `read` takes that view of any tensor."""

    def __init__(self, read: Read) -> None:
        self.read, self.is_recorded = read, mode.enabled

    def written(self, whole: Tensor, part: Tensor) -> Tensor:
        """A copy of the parent's tangent, with `part` where the view lies."""
        positions = self.read(_numbered(whole._spec))
        return _placed(whole.reshape(-1), positions, part).reshape(whole._spec.shape)


class Invertible(Link):
    """For a view whose `written` is given."""

    def __init__(self, read: Read, written: Callable[[Tensor, Tensor], Tensor]) -> None:
        super().__init__(read)
        self.written = written  # type: ignore[method-assign, assignment]


class Window(Link):
    """For a view of which only the strides are known, such as one taken before its level opened."""

    def __init__(self, parent: Spec, parent_offset: int, view: Tensor, is_plain: bool) -> None:
        """is_plain: whether the two are conjugated alike."""
        self.parent, self.parent_offset = parent, parent_offset
        self.view, self.offset = view._spec, view._offset
        self.is_plain, self.is_recorded = is_plain and parent.dtype is view._spec.dtype, True

    @cached_property
    def _positions(self) -> Tensor:
        """Of the view's elements among the parent's. One that lies outside it has the last, plus 1."""
        parent, view = self.parent, self.view
        if not self.is_plain:
            raise NotImplementedError(
                "forward mode can't follow a real, imaginary or conjugate view that was taken before "
                "the dual level opened; take the view inside it"
            )
        low = min(self.parent_offset + parent.first, self.offset + view.first)
        high = max(self.parent_offset + parent.last, self.offset + view.last)
        numbers = _numbered(parent)
        memory = numbers.new_full((max(high - low + 1, 0),), parent.numel)
        places = arange(len(memory), device=parent.device)
        covered = places.as_strided(parent.shape, parent.strides, self.parent_offset - low)
        memory[covered] = numbers
        return memory.as_strided(view.shape, view.strides, self.offset - low)

    @staticmethod
    def _padded(whole: Tensor) -> Any:
        flat = whole.reshape(-1)
        return flat.new_zeros(len(flat) + 1).slice_scatter(flat, 0, 0, len(flat))

    def read(self, whole: Tensor) -> Tensor:
        return self._padded(whole)[self._positions]

    def written(self, whole: Tensor, part: Tensor) -> Tensor:
        return _placed(self._padded(whole), self._positions, part)[:-1].reshape(whole._spec.shape)
