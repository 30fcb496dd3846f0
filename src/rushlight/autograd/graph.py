"""The graph as users see it, and control over how it keeps saved tensors."""

from __future__ import annotations

import threading
from abc import ABCMeta
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from rushlight.autograd.function import FunctionCtx
from rushlight.core.tensor import Tensor, alias
from rushlight.engine.graph import nodes, recording
from rushlight.engine.graph.grad_mode import no_grad

Pack = Callable[[Tensor], Any]
Unpack = Callable[[Any], Tensor]


class Node(metaclass=ABCMeta):  # noqa: B024 - it only serves `isinstance` and annotations
    """The class of every `grad_fn`."""


Node.register(nodes.Node)
Node.register(FunctionCtx)


class _Installed(threading.local):
    def __init__(self) -> None:
        self.hooks: list[tuple[Pack, Unpack]] = []


_installed = _Installed()


class _Packed(nodes.Held):
    """A node's saved values, with each tensor packed. Reading them unpacks."""

    def __init__(self, values: Iterable[Any], pack: Pack, unpack: Unpack) -> None:
        self.values, self.unpack = list(values), unpack
        self.histories: dict[int, Any] = {}
        for at, value in enumerate(self.values):
            if isinstance(value, Tensor):
                is_result = isinstance(value._node, nodes.Mark) and value._node.at >= 0
                self.histories[at] = value._node if is_result else recording.node_of(value)
                version = value._version
                with no_grad():
                    self.values[at] = pack(alias(value) if is_result else value)
                if value._version != version:
                    raise RuntimeError("a pack hook must not write to the tensor that it is given")

    def __iter__(self) -> Iterator[Any]:
        for at, value in enumerate(self.values):
            if at in self.histories:
                value = self.unpack(value)
                if not isinstance(value, Tensor):
                    raise TypeError(
                        f"an unpack hook must return a tensor, not {type(value).__name__}"
                    )
                value = alias(value)
                value._node = self.histories[at]
            yield value


def _pack(node: nodes.Node) -> None:
    if _installed.hooks and not isinstance(node.saved, nodes.Held):
        packed = _Packed(node.saved, *_installed.hooks[-1])
        if packed.histories:
            node.saved = packed


class saved_tensors_hooks:
    """In this block the graph keeps `pack_hook(tensor)`, and later calls `unpack_hook` on that."""

    def __init__(self, pack_hook: Pack, unpack_hook: Unpack) -> None:
        self.pack_hook, self.unpack_hook = pack_hook, unpack_hook

    def __enter__(self) -> None:
        _installed.hooks.append((self.pack_hook, self.unpack_hook))
        nodes.observers.append(_pack)

    def __exit__(self, *exception: object) -> None:
        nodes.observers.remove(_pack)
        _installed.hooks.pop()


class save_on_cpu(saved_tensors_hooks):
    """In this block the graph keeps its tensors in main memory. `pin_memory` makes it copy them."""

    def __init__(self, pin_memory: bool = False, device_type: str = "cuda") -> None:
        super().__init__(
            lambda tensor: (tensor.device, tensor.to("cpu", copy=pin_memory)),
            lambda packed: packed[1].to(packed[0]),
        )


def increment_version(tensor: Tensor | Iterable[Tensor]) -> None:
    """Tell autograd of a write that it could not see, such as one through NumPy."""
    for each in (tensor,) if isinstance(tensor, Tensor) else tensor:
        each._storage.note_write()
