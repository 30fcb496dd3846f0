"""The ranges and precisions of dtypes."""

from __future__ import annotations

from typing import Any

from rushlight.core.dtypes import as_dtype

# The bits of the fraction, the largest exponent, and the decimal resolution.
_FORMATS = {
    "float16": (10, 15, 1e-3),
    "bfloat16": (7, 127, 1e-2),
    "float32": (23, 127, 1e-6),
    "float64": (52, 1023, 1e-15),
}


class _Limits:
    _shown: tuple[str, ...]
    dtype: str

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Limits) and self.dtype == other.dtype

    def __hash__(self) -> int:
        return hash(self.dtype)

    def __repr__(self) -> str:
        fields = "".join(f"{name}={getattr(self, name):g}, " for name in self._shown)
        return f"{type(self).__name__}({fields}dtype={self.dtype})"


class finfo(_Limits):
    """The limits of a floating-point dtype, or of a complex one's components."""

    _shown = ("resolution", "min", "max", "eps", "smallest_normal", "tiny")

    def __init__(self, type: Any = None) -> None:
        real = as_dtype(type).to_real()
        if not real.is_floating_point:
            raise TypeError(f"finfo: {real} is not a floating-point dtype; use iinfo")
        fraction, exponent, self.resolution = _FORMATS[real.name]
        self.dtype, self.bits = real.name, real.element.bits
        self.eps = 2.0**-fraction
        self.max = (2 - self.eps) * 2.0**exponent
        self.min = -self.max
        self.tiny = self.smallest_normal = 2.0 ** (1 - exponent)


class iinfo(_Limits):
    """The limits of an integer dtype."""

    _shown = ("min", "max")

    def __init__(self, type: Any) -> None:
        given = as_dtype(type)
        if given.kind not in "iu":
            raise TypeError(f"iinfo: {given} is not an integer dtype")
        self.dtype, self.bits = given.name, given.element.bits
        self.min, self.max = int(given.element.lowest), int(given.element.highest)
