"""The element types of tensors."""

from __future__ import annotations

from functools import cache
from typing import Any

from rushlight.core import element_types
from rushlight.core.plans import forget_plans
from rushlight.lazy import np

BY_NAME: dict[str, dtype] = {}


class dtype:
    """`kind` is b(ool), u(nsigned), i(nt), f(loat) or c(omplex).

    `element` is the kernel language's type; for a complex dtype, that of one component.
    """

    def __init__(self, name: str, kind: str, element: element_types.Type) -> None:
        self.name = name
        self.kind = kind
        self.element = element
        self.is_floating_point = kind == "f"
        self.is_complex = kind == "c"
        self.is_signed = kind in "ifc"
        self.differentiable = kind in "fc"
        self.itemsize = element.bytes * (2 if self.is_complex else 1)
        self.category = {"b": 0, "u": 1, "i": 1, "f": 2, "c": 3}[kind]
        BY_NAME[name] = self

    def __repr__(self) -> str:
        return f"torch.{self.name}"

    def __reduce__(self) -> tuple[Any, ...]:
        return named, (self.name,)

    def to_real(self) -> dtype:
        return BY_ELEMENT[self.element]

    def to_complex(self) -> dtype:
        if not self.differentiable:
            raise RuntimeError(f"{self} has no complex counterpart")
        return complex128 if self.element is element_types.F64 else complex64


def named(name: str) -> dtype:
    return BY_NAME[name]


bool_ = dtype("bool", "b", element_types.BOOL)
uint8 = dtype("uint8", "u", element_types.U8)
uint16 = dtype("uint16", "u", element_types.U16)
uint32 = dtype("uint32", "u", element_types.U32)
uint64 = dtype("uint64", "u", element_types.U64)
int8 = dtype("int8", "i", element_types.I8)
int16 = dtype("int16", "i", element_types.I16)
int32 = dtype("int32", "i", element_types.I32)
int64 = dtype("int64", "i", element_types.I64)
float16 = dtype("float16", "f", element_types.F16)
bfloat16 = dtype("bfloat16", "f", element_types.BF16)
float32 = dtype("float32", "f", element_types.F32)
float64 = dtype("float64", "f", element_types.F64)
complex64 = dtype("complex64", "c", element_types.F32)
complex128 = dtype("complex128", "c", element_types.F64)

BY_ELEMENT = {each.element: each for each in BY_NAME.values() if not each.is_complex}
ALIASES = {
    "short": int16,
    "int": int32,
    "long": int64,
    "half": float16,
    "float": float32,
    "double": float64,
    "cfloat": complex64,
    "cdouble": complex128,
}
_PYTHON_TYPES = {bool: bool_, int: int64, float: float64, complex: complex128}

_default = float32


def get_default_dtype() -> dtype:
    """The dtype that Python floats are given."""
    return _default


def set_default_dtype(d: dtype) -> None:
    """Choose the dtype that Python floats are given."""
    global _default
    if not isinstance(d, dtype) or not d.is_floating_point:
        raise TypeError(f"the default dtype must be a floating-point dtype, not {d!r}")
    _default = d
    forget_plans()


def as_dtype(given: Any, default: dtype | None = None) -> dtype:
    """Read a `dtype=` argument. None means `default`, or else the default dtype."""
    if isinstance(given, dtype):
        return given
    if given is None:
        return default or _default
    if isinstance(given, type) and given in _PYTHON_TYPES:
        return _PYTHON_TYPES[given]
    raise TypeError(f"dtype must be a dtype such as torch.float32, not {given!r}")


def widened(narrow: dtype) -> dtype:
    """The dtype in which arithmetic on `narrow` is done."""
    return float32 if narrow.element.kind == "h" else narrow


@cache
def to_numpy(ours: dtype) -> np.dtype[Any]:
    """NumPy has no bfloat16, so its arrays hold the 16-bit words."""
    return np.dtype("uint16" if ours is bfloat16 else ours.name)


@cache
def from_numpy(theirs: np.dtype[Any]) -> dtype:
    if theirs.name not in BY_NAME:
        supported = ", ".join(name for name in BY_NAME if name != "bfloat16")
        raise TypeError(f"can't convert a NumPy array of dtype {theirs}; supported are {supported}")
    return BY_NAME[theirs.name]
