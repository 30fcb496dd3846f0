"""Tensors as text."""

from __future__ import annotations

import math
from operator import index

from rushlight.core import devices
from rushlight.core.tensor import Tensor
from rushlight.engine.dispatch.registry import function, method
from rushlight.engine.ops.tensor.formatting import DEFAULTS, options, text_of

_PROFILES = {
    "default": DEFAULTS,
    "short": DEFAULTS | {"precision": 2, "edgeitems": 2},
    "full": DEFAULTS | {"threshold": math.inf},
}


@function
def set_printoptions(
    precision: int | None = None,
    threshold: float | None = None,
    edgeitems: int | None = None,
    linewidth: int | None = None,
    profile: str | None = None,
    sci_mode: bool | None = None,
) -> None:
    """Choose how tensors print. Every call sets `sci_mode`; None lets the values decide."""
    if profile is not None and profile not in _PROFILES:
        raise ValueError(f"set_printoptions: the profiles are {list(_PROFILES)}, not {profile!r}")
    if index(precision or 0) < 0 or index(edgeitems or 0) < 0:
        raise ValueError("set_printoptions: precision and edgeitems can't be negative")
    given = zip(DEFAULTS, (precision, threshold, edgeitems, linewidth), strict=True)
    vars(options).update(_PROFILES[profile] if profile else {}, sci_mode=sci_mode)
    vars(options).update({name: value for name, value in given if value is not None})


@method
def __repr__(input: Tensor, *, tensor_contents: str | None = None) -> str:
    return text_of(input, tensor_contents)


@method(direct=True)
def __format__(input: Tensor, format_spec: str) -> str:
    spec = input._spec
    if not spec.ndim and type(input) is Tensor and spec.device is not devices.META:
        return format(input.item(), format_spec)
    if format_spec:
        raise TypeError(
            f"the format {format_spec!r} needs a plain 0-dim tensor, not a "
            f"{type(input).__name__} of {spec}; use item()"
        )
    return str(input)
