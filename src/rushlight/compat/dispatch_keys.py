"""The names of PyTorch's dispatch keys, with which libraries switch autocast off for a block."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from enum import Enum

import rushlight

DispatchKey = Enum(
    "DispatchKey",
    "CPU CUDA XPU MPS Meta Python Autograd AutogradCPU AutogradCUDA AutocastCPU AutocastCUDA "
    "AutocastXPU AutocastMPS CompositeExplicitAutograd CompositeImplicitAutograd",
)


class DispatchKeySet:
    def __init__(self, *keys: DispatchKey) -> None:
        self._keys = frozenset(keys)

    def __or__(self, other: DispatchKeySet) -> DispatchKeySet:
        return DispatchKeySet(*self._keys, *other._keys)

    def has(self, key: DispatchKey) -> bool:
        return key in self._keys


@contextmanager
def excluding(keys: DispatchKeySet) -> Iterator[None]:
    """A block without autocast on the keys' devices."""
    with ExitStack() as stack:
        for key in keys._keys:
            if not key.name.startswith("Autocast"):
                raise NotImplementedError(f"rushlight can't exclude the dispatch key {key.name}")
            kind = key.name.removeprefix("Autocast").lower()
            if kind in ("cpu", "cuda") and rushlight.is_autocast_enabled(kind):
                stack.enter_context(rushlight.autocast(kind, enabled=False))
        yield
