"""Sums of products of bytes, in the instructions that each processor has for them."""

from __future__ import annotations

import llvmlite.binding as llvm

from rushlight.core.element_types import I8, I16, I32, Type
from rushlight.engine.language.builder import current, target
from rushlight.engine.language.values import Value, ir_type, shuffle


def _instruction(name: str, type: Type, lanes: int, *operands: Value) -> Value:
    """Declared, so that an LLVM whose own signature has changed converts the call."""
    result, function = ir_type(type.ir, lanes), f"@llvm.{name}"
    types = ", ".join(each.ir for each in operands)
    current().declarations[function] = f"declare {result} {function}({types})"
    ref = current().assign(f"call {result} {function}({', '.join(map(str, operands))})")
    return Value(type, lanes, ref)


def _pair_sums(vector: Value, wide: Type) -> Value:
    even, odd = (shuffle(vector, range(at, vector.lanes, 2)).to(wide) for at in (0, 1))
    return even + odd


def byte_pairs(unsigned: Value, signed: Value) -> Value:
    """AVX2 and AVX-512: each 16-bit lane's two products, added. That sum saturates."""
    name = "avx512.pmaddubs.w.512" if signed.lanes == 16 else "avx2.pmadd.ub.sw"
    operands = unsigned.bits_as(I8), signed.bits_as(I8)
    return _instruction(f"x86.{name}", I16, 2 * signed.lanes, *operands)


def in_order(total: Value) -> Value:
    """x86: the same vector. LLVM would regroup a chain of integer sums, and run out of registers."""
    llvm.initialize_native_asmparser()  # even empty assembly needs it
    return total.derive(f'call {total.ir} asm "", "=v,0"({total})')


def word_pairs(words: Value) -> Value:
    """AVX2 and AVX-512: each 32-bit lane's two signed halves, added."""
    name = "avx512.pmaddw.d.512" if words.lanes == 32 else "avx2.pmadd.wd"
    return _instruction(f"x86.{name}", I32, words.lanes // 2, words, words.like(1))


def mixed_byte_quads(unsigned: Value, signed: Value, total: Value) -> Value:
    """VNNI: `total` plus the four products of each 32-bit lane's bytes."""
    name = f"x86.avx512.vpdpbusd.{32 * total.lanes}"
    return _instruction(name, I32, total.lanes, total, unsigned, signed)


def signed_byte_quads(a: Value, b: Value, total: Value) -> Value:
    """Any processor: `total` plus the four products of each 32-bit lane's signed bytes."""
    x, y = a.bits_as(I8), b.bits_as(I8)
    if target().multiplies_bytes and not target().is_x86:
        return _instruction("aarch64.neon.sdot.v4i32.v16i8", I32, 4, total, x, y)
    return total + _pair_sums(_pair_sums(x.to(I16) * y.to(I16), I32), I32)
