"""Which device an op runs on."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from rushlight.core.devices import CPU, device, strided
from rushlight.core.spec import Spec


class LayoutError(NotImplementedError):
    """An op met a tensor that is not strided."""


def device_of(name: str, operands: Sequence[Any]) -> device:
    """The device that the operands share. A 0-dim CPU tensor may join any."""
    found = None
    for spec in operands:
        if not isinstance(spec, Spec):
            continue
        if spec.layout is not strided:
            raise LayoutError(f"{name} does not support tensors of layout {spec.layout}")
        if spec.device is not found and (spec.ndim or spec.device is not CPU):
            if found is not None:
                listed = " and ".join(sorted(map(str, (found, spec.device))))
                raise RuntimeError(
                    f"{name}: expected all tensors on one device, but found {listed}"
                )
            found = spec.device
    return found or CPU
