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
# No tensor has these dtypes, but libraries ask for their min, max, eps and tiny on import.
_BYTE_FORMATS = {
    "float8_e4m3fn": (-448.0, 448.0, 2.0**-3, 2.0**-6),
    "float8_e4m3fnuz": (-240.0, 240.0, 2.0**-3, 2.0**-7),
    "float8_e5m2": (-57344.0, 57344.0, 2.0**-2, 2.0**-14),
    "float8_e5m2fnuz": (-57344.0, 57344.0, 2.0**-3, 2.0**-15),
    "float8_e8m0fnu": (2.0**-127, 2.0**127, 1.0, 2.0**-127),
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
        if (name := as_dtype(type).name) in _BYTE_FORMATS:
            self.dtype, self.bits, self.resolution = name, 8, 1.0
            self.min, self.max, self.eps, self.tiny = _BYTE_FORMATS[name]
            self.smallest_normal = self.tiny
            return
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
