"""Pointers, stack space and mutable variables."""

from __future__ import annotations

from typing import TypeAlias

from rushlight.core.element_types import ADDRESS, BOOL, I32, I64, U8, U32, Type
from rushlight.engine.language.builder import current, target
from rushlight.engine.language.values import (
    Operand,
    Value,
    constant,
    index,
    intrinsic,
    iota,
    ir_type,
    pack,
    suffix,
    unify,
)

Index: TypeAlias = "Value | int"


def first_lanes(count: Value, lanes: int) -> Value:
    """A mask of the first `count` lanes; the count may be negative or exceed the lanes."""
    return iota(I32, lanes) < count.to(I32)


def shift_lanes(how: str, vector: Value, mask: Value) -> Value:
    """AVX-512's `compress`, which moves the mask's lanes to the front, or its reverse, `expand`.

    Narrow words come back as 32 bits.
    """
    wide = vector.to(U32) if vector.type.bytes < 4 else vector
    function = f"@llvm.x86.avx512.mask.{how}.{suffix(wide.type, wide.lanes)}"
    # Zeros in the other lanes would make the instruction wait for its last result.
    return wide.derive(f"call {wide.ir} {function}({wide}, {wide}, {mask})")


class Pointer:
    """The address of elements of one type. Offsets and strides count elements.

    `count` limits a vector access to its first lanes; the others load as zero.
    """

    __slots__ = ("address", "type")

    def __init__(self, type: Type, address: Value) -> None:
        self.type = type
        self.address = address

    @property
    def _stored(self) -> Type:
        return U8 if self.type is BOOL else self.type

    def __add__(self, offset: Index) -> Pointer:
        steps = index(offset).to(I64)
        ref = current().assign(f"getelementptr {self._stored.ir}, {self.address}, {steps}")
        return Pointer(self.type, Value(ADDRESS, steps.lanes, ref))

    def __getitem__(self, offset: Index) -> Value:
        return (self + offset).load()

    def __setitem__(self, offset: Index, value: Operand) -> None:
        (self + offset).store(value if isinstance(value, Value) else constant(self.type, value))

    def cast(self, type: Type) -> Pointer:
        return Pointer(type, self.address)

    def load(
        self, lanes: int = 1, count: Value | None = None, stride: Value | None = None
    ) -> Value:
        stored = self._stored
        if stride is not None and lanes > 1:
            if count is None:  # separate loads beat the gather instruction
                return pack([self[stride * lane] for lane in range(lanes)])
            return self.gather(iota(I64, lanes) * stride, first_lanes(count, lanes))
        if count is not None:
            return self.load_where(first_lanes(count, lanes))
        text = f"load {ir_type(stored.ir, lanes)}, {self.address}, align {min(stored.bytes, 8)}"
        return Value(stored, lanes, current().assign(text)).to(self.type)

    def load_where(self, mask: Value) -> Value:
        return self._masked_load("load", "p0", mask)

    def load_last(self, lanes: int, count: Value) -> Value:
        """A vector of which only the last `count` lanes are read."""
        return self.load_where(~first_lanes(lanes - count, lanes))

    def store(self, value: Value, count: Value | None = None, stride: Value | None = None) -> None:
        """Write `value`, converted to the pointer's type."""
        lanes = value.lanes
        if stride is not None and lanes > 1:
            if count is not None:
                self.scatter(iota(I64, lanes) * stride, value, first_lanes(count, lanes))
                return
            value = value.to(self.type)
            for lane in range(lanes):
                self[stride * lane] = value[lane]
        elif count is not None:
            self._masked_store("store", "p0", value, first_lanes(count, lanes))
        else:
            value = value.to(self.type).to(self._stored)
            current().emit(f"store {value}, {self.address}, align {min(value.type.bytes, 8)}")

    def store_chosen(self, value: Value, mask: Value) -> Value:
        """Write the lanes of `mask` side by side, and count them. A whole vector may be overwritten."""
        if target().has_masks and value.type.bytes >= 4 and value.type.bytes * value.lanes <= 64:
            self.store(shift_lanes("compress", value, mask))
            bits = Type("bits", "u", mask.lanes)
            return intrinsic("ctpop", mask.bits_as(bits).to(I64))
        count, steps = index(0), mask.to(I32)
        for lane in range(value.lanes):
            self[count] = value[lane]
            count += steps[lane].to(I64)
        return count

    def store_where(self, mask: Value, value: Value) -> None:
        self._masked_store("store", "p0", value, mask)

    def stream(self, value: Value) -> None:
        """Write a vector past the cache, to an address aligned to its size or to 64 bytes."""
        value = value.to(self.type).to(self._stored)
        current().declarations["!0"] = "!0 = !{i32 1}"
        size = min(value.type.bytes * value.lanes, 64)
        current().emit(f"store {value}, {self.address}, align {size}, !nontemporal !0")

    def gather(self, offsets: Value, mask: Value, type: Type | None = None) -> Value:
        """With a `type`, that is what is read at each offset."""
        return (
            (self + offsets)
            .cast(type or self.type)
            ._masked_load("gather", f"v{mask.lanes}p0", mask)
        )

    def scatter(self, offsets: Value, value: Value, mask: Value) -> None:
        (self + offsets)._masked_store("scatter", f"v{mask.lanes}p0", value, mask)

    def _masked_load(self, how: str, addresses: str, mask: Value) -> Value:
        zeros = Value(self._stored, mask.lanes, "zeroinitializer")
        name = f"@llvm.masked.{how}.{suffix(zeros.type, zeros.lanes)}.{addresses}"
        arguments = f"{self.address}, i32 {min(zeros.type.bytes, 8)}, {mask}, {zeros}"
        self._declare(name, zeros.ir, f"{self.address.ir}, i32, {mask.ir}, {zeros.ir}")
        return zeros.derive(f"call {zeros.ir} {name}({arguments})").to(self.type)

    def _masked_store(self, how: str, addresses: str, value: Value, mask: Value) -> None:
        value = value.to(self.type).to(self._stored)
        name = f"@llvm.masked.{how}.{suffix(value.type, value.lanes)}.{addresses}"
        self._declare(name, "void", f"{value.ir}, {self.address.ir}, i32, {mask.ir}")
        size = min(value.type.bytes, 8)
        current().emit(f"call void {name}({value}, {self.address}, i32 {size}, {mask})")

    @staticmethod
    def _declare(name: str, result: str, arguments: str) -> None:
        current().declarations[name] = f"declare {result} {name}({arguments})"

    def prefetch(self) -> None:
        current().emit(f"call void @llvm.prefetch.p0({self.address}, i32 0, i32 3, i32 1)")

    def atomic_load(self) -> Value:
        text = f"load atomic {self.type.ir}, {self.address} seq_cst, align {self.type.bytes}"
        return Value(self.type, 1, current().assign(text))

    def atomic(self, operation: str, operand: Operand) -> Value:
        """Apply `add`, `or` or `xchg` indivisibly, and return what was there before."""
        value, _ = unify(operand, constant(self.type, 0))
        return value.derive(f"atomicrmw {operation} {self.address}, {value} seq_cst")

    def replace(self, expected: Operand, wanted: Operand) -> Value:
        """Compare and swap; returns whether `expected` was found."""
        old, new, _ = unify(expected, wanted, constant(self.type, 0))
        pair = current().assign(f"cmpxchg {self.address}, {old}, {new} seq_cst seq_cst")
        return old.derive(f"extractvalue {{{old.ir}, i1}} {pair}, 1", BOOL)


def stack(type: Type, count: Index) -> Pointer:
    """Uninitialised space that lasts until the function returns. Keep it to tens of kilobytes."""
    element = "i8" if type is BOOL else type.ir
    if isinstance(count, Value):
        ref = current().assign(f"alloca {element}, {count}, align 16")
    else:
        ref = current().allocate(f"{element}, i64 {count}, align 64")
    return Pointer(type, Value(ADDRESS, 1, ref))


class Variable:
    """A value that changes across loop iterations or branches. It lives in a register."""

    __slots__ = ("_first", "_slot")

    def __init__(self, initial: Index) -> None:
        self._first = index(initial)
        self._slot = current().allocate(self._first.ir)
        self.value = self._first

    @property
    def value(self) -> Value:
        return self._first.derive(f"load {self._first.ir}, ptr {self._slot}")

    @value.setter
    def value(self, operand: Operand) -> None:
        current().emit(f"store {unify(operand, self._first)[0]}, ptr {self._slot}")
