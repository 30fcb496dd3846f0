"""The element types of the kernel language."""

from __future__ import annotations

import math


class Type:
    """A scalar type. `kind` is b(ool), i(nt), u(nsigned), f(loat), h(alf) or p(ointer).

    The two half types only travel to and from memory; arithmetic uses `widened`.
    """

    __slots__ = ("bits", "bytes", "ir", "kind", "name")

    def __init__(self, name: str, kind: str, bits: int, ir: str = "") -> None:
        self.name = name
        self.kind = kind
        self.bits = bits
        self.bytes = max(bits // 8, 1)
        self.ir = ir or f"i{bits}"

    def __repr__(self) -> str:
        return self.name

    @property
    def widened(self) -> Type:
        return F32 if self.kind == "h" else self

    @property
    def lowest(self) -> float:
        if self.kind in "fh":
            return -math.inf
        return -(1 << self.bits - 1) if self.kind == "i" else 0

    @property
    def highest(self) -> float:
        if self.kind in "fh":
            return math.inf
        return (1 << self.bits - (self.kind == "i")) - 1


BOOL = Type("bool", "b", 1)
I8, I16, I32, I64 = (Type(f"i{bits}", "i", bits) for bits in (8, 16, 32, 64))
U8, U16, U32, U64 = (Type(f"u{bits}", "u", bits) for bits in (8, 16, 32, 64))
U128 = Type("u128", "u", 128)  # only carries a complex128
F16 = Type("f16", "h", 16)
BF16 = Type("bf16", "h", 16)
BF16_PAIR = Type("bf16x2", "u", 32)  # for `pair_products`
F32 = Type("f32", "f", 32, "float")
F64 = Type("f64", "f", 64, "double")
ADDRESS = Type("address", "p", 64, "ptr")

SIGNED = {1: I8, 2: I16, 4: I32, 8: I64}
UNSIGNED = {1: U8, 2: U16, 4: U32, 8: U64}
