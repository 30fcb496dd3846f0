"""Forward-mode differentiation: a dual tensor carries a tangent through the ops that it meets."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import ContextDecorator, contextmanager
from typing import TYPE_CHECKING, Any, NamedTuple

from rushlight.core.tensor import Tensor
from rushlight.engine.interception import layers
from rushlight.engine.interception.overrides import Disabled

if TYPE_CHECKING:
    from rushlight.engine.transforms.forward.layer import Level

__all__ = [
    "UnpackedDualTensor",
    "dual_level",
    "enter_dual_level",
    "exit_dual_level",
    "make_dual",
    "unpack_dual",
]


class _State(threading.local):
    levels: tuple[Level, ...] = ()  # those that `enter_dual_level` opened


_state = _State()


class UnpackedDualTensor(NamedTuple):
    """What `unpack_dual` returns."""

    primal: Tensor
    tangent: Tensor | None


def _open_levels() -> list[Any]:
    """The earliest first. They include those of `func.jvp`."""
    return [layer for rank, layer in reversed(layers.thread.stack) if rank == layers.TANGENTS]


def __getattr__(name: str) -> int:
    if name == "_current_level":
        return len(_open_levels()) - 1
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def enter_dual_level() -> int:
    """Open a level, in which this thread can make dual tensors; returns its number."""
    from rushlight.engine.transforms.forward.layer import Level

    if _state.levels:
        raise RuntimeError("nested forward mode AD is not supported here; nest func.jvp instead")
    _state.levels = (Level().__enter__(),)
    return len(_open_levels()) - 1


def exit_dual_level(*, level: int | None = None) -> None:
    """Close the level, and forget all its tangents."""
    if not _state.levels or level not in (None, len(_open_levels()) - 1):
        raise RuntimeError("exit_dual_level: only the latest level that is open can be closed")
    (own,), _state.levels = _state.levels, ()
    own.__exit__()


class dual_level(ContextDecorator):
    """A block in which tensors can have tangents."""

    def __enter__(self) -> int:
        return enter_dual_level()

    def __exit__(self, *exception: object) -> None:
        exit_dual_level()


def _level(number: int | None) -> Level | None:
    levels = _open_levels()
    if number is None:
        return levels[-1] if levels else None
    if number >= len(levels):
        raise RuntimeError(f"forward mode has no open level {number}")
    return levels[number] if number >= 0 else None


def make_dual(tensor: Tensor, tangent: Tensor, *, level: int | None = None) -> Tensor:
    """A view of `tensor` that has this tangent."""
    if (own := _level(level)) is None:
        raise RuntimeError("make_dual: no level of forward mode is open; use dual_level()")
    for each in (tensor, tangent):
        if not isinstance(each, Tensor):
            raise TypeError(f"make_dual: expected a tensor, but got {type(each).__name__}")
    own.expose(tangent)
    return own.make_dual(tensor, tangent)


def unpack_dual(tensor: Tensor, *, level: int | None = None) -> UnpackedDualTensor:
    """A view of the tensor without its tangent, and the tangent, which is None if it has none."""
    if (own := _level(level)) is None:
        return UnpackedDualTensor(tensor, None)
    if not isinstance(tensor, Tensor):
        raise TypeError(f"unpack_dual: expected a tensor, but got {type(tensor).__name__}")
    return UnpackedDualTensor(*own.beneath(own.unpack, tensor))


@contextmanager
def _set_fwd_grad_enabled(mode: bool) -> Iterator[None]:
    with Disabled() if mode else Disabled(layers.TANGENTS):
        yield
