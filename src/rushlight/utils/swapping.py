"""Exchanges everything about two tensors but their identities."""

from __future__ import annotations

import copyreg
import weakref
from typing import Any, NoReturn

from rushlight.core.devices import strided
from rushlight.core.storage import clock
from rushlight.core.tensor import Tensor
from rushlight.engine.graph.nodes import AccumulateGrad


def _refuse_gradient(grads: Any) -> NoReturn:
    raise RuntimeError(
        "a tensor was given to swap_tensors, perhaps by Module.to, between forward and backward"
    )


def _slots_of(tensor: Tensor) -> set[str]:
    return set(copyreg._slotnames(type(tensor)))  # type: ignore[attr-defined]


def _check(name: str, tensor: Tensor, other: Tensor) -> None:
    own = getattr(tensor._node, "leaf", None)
    if any(x is not own and not hasattr(x, "allows_swaps") for x in weakref.getweakrefs(tensor)):
        raise RuntimeError(f"swap_tensors: something holds a weakref to {name}")
    if other._base is tensor:
        raise RuntimeError(f"swap_tensors: the other tensor is a view of {name}")


def _end_earlier_graphs(tensor: Tensor) -> None:
    """They hold the objects, whose values have changed, so their backward pass must fail."""
    if tensor.layout is strided:
        tensor._storage.written_at = next(clock)
    else:
        tensor._changed_at = next(clock)  # type: ignore[attr-defined]
    if isinstance(old := tensor._node, AccumulateGrad):
        tensor._node = new = AccumulateGrad(tensor)
        new.hooks, old.hooks = old.hooks, None
        old.register_prehook(_refuse_gradient)


def swap_tensors(t1: Tensor, t2: Tensor) -> None:
    """Exchange two tensors' memory, history, gradients, classes and attributes."""
    _check("t1", t1, t2)
    _check("t2", t2, t1)
    if _slots_of(t1) != _slots_of(t2):
        raise RuntimeError(
            f"swap_tensors: {type(t1).__name__} and {type(t2).__name__} have different slots"
        )
    names = {"__dict__", *_slots_of(t1)}
    first, second = (object.__getstate__(each)[1] for each in (t1, t2))  # type: ignore[index]
    first["__dict__"], second["__dict__"] = vars(t1), vars(t2)
    t1.__class__, t2.__class__ = type(t2), type(t1)
    for tensor, had, gets in ((t1, first, second), (t2, second, first)):
        for name in names:
            if name in gets:
                object.__setattr__(tensor, name, gets[name])
            elif name in had:
                object.__delattr__(tensor, name)
    _end_earlier_graphs(t1)
    _end_earlier_graphs(t2)
