"""What a kernel needs to know about the processor that will run it."""

from __future__ import annotations

from functools import cached_property
from typing import NamedTuple

from rushlight.core.element_types import Type


class _Names(NamedTuple):
    triple: str
    cpu: str
    features: str


class Target(_Names):
    """Every plan asks these questions, and the features are a long text to search."""

    @cached_property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86_64")

    @cached_property
    def is_windows(self) -> bool:
        return "windows" in self.triple

    @cached_property
    def has_masks(self) -> bool:
        """Whether a partial vector is loaded and stored as cheaply as a whole one."""
        return "+avx512bw" in self.features

    @cached_property
    def converts_float16(self) -> bool:
        """If not, LLVM would call helpers that a process need not have."""
        return not self.is_x86 or "+f16c" in self.features

    @cached_property
    def multiplies_pairs(self) -> bool:
        """Whether `pair_products` is one instruction."""
        return "+avx512bf16" in self.features

    @cached_property
    def multiplies_bytes(self) -> bool:
        """Whether one instruction adds four products of bytes to each 32-bit lane."""
        if self.is_x86:
            return ("+avx512vnni" if self.has_masks else "+avxvnni") in self.features
        return "+dotprod" in self.features or self.cpu.startswith("apple-m")

    @cached_property
    def vector_bytes(self) -> int:
        return 64 if self.has_masks else 32 if "+avx2" in self.features else 16

    @cached_property
    def carryless_bytes(self) -> int:
        """The widest vector that can be multiplied without carries; zero if none can."""
        if "+vpclmulqdq" in self.features:
            return self.vector_bytes
        return 16 if "+pclmul" in self.features else 0

    @cached_property
    def registers(self) -> int:
        return 16 if self.is_x86 and not self.has_masks else 32

    def lanes(self, *types: Type) -> int:
        """How many elements of the widest of `types` fill a vector register."""
        return self.vector_bytes // max([type.widened.bytes for type in types])
