"""The door to the array library, for work that it does well: sorting, FFT, LAPACK, complex maths."""

from __future__ import annotations

from collections.abc import Callable
from contextvars import Context
from functools import cache
from typing import Any, TypeVar

from rushlight.backends import device_of, routine
from rushlight.core.devices import META
from rushlight.core.plans import Launch, planner
from rushlight.core.shapes import Shape
from rushlight.core.spec import Spec
from rushlight.core.storage import BORROWED
from rushlight.core.tensor import Tensor
from rushlight.lazy import np

_Result = TypeVar("_Result")
Array = Any


@planner
def viewer(spec: Spec) -> Launch:
    if device_of("conversion to an array", [spec]) is META:
        raise NotImplementedError("this needs a tensor's values, and a meta tensor has none")
    launch: Launch = routine(spec.device.type, "arrays.viewer")(spec)
    return launch


@planner
def adopter(dtype: Any, shape: Shape, strides: Shape, access: int = BORROWED) -> Launch:
    launch: Launch = routine("cpu", "arrays.adopter")(dtype, shape, strides, access)
    return launch


def to_array(tensor: Tensor) -> Array:
    """A new array over the tensor's memory. bfloat16 shows as uint16.

    Call `Storage.note_write` before writing through it.
    """
    return viewer(tensor._spec)(tensor)


def from_array(array: Array, access: int = BORROWED) -> Tensor:
    """A tensor over the array's memory. Pass OWNED if nothing else will use that memory."""
    tensor: Tensor = adopter(array.dtype, array.shape, array.strides, access)(array)
    return tensor


@cache
def _silence() -> Context:
    context = Context()
    context.run(np.seterr, all="ignore")
    return context


def quietly(function: Callable[..., _Result], *arguments: Any, **named: Any) -> _Result:
    """Call NumPy with its floating-point warnings off, and the caller's settings untouched."""
    return _silence().copy().run(function, *arguments, **named)
