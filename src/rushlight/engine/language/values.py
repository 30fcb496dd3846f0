"""Typed scalars and vectors, whose operators emit code.

Operands must have one type. A Python number takes the type of the Value beside it, and a scalar is
broadcast against a vector. Integers wrap; `//` and `%` truncate, and trap on a zero divisor.
"""

from __future__ import annotations

import struct
from array import array
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from rushlight.core.element_types import (
    BF16,
    BOOL,
    F16,
    F32,
    I32,
    I64,
    U16,
    U32,
    U64,
    UNSIGNED,
    Type,
)
from rushlight.engine.language.builder import current, target

Operand: TypeAlias = "Value | float"
_Operator: TypeAlias = "Callable[[Value, Operand], Value]"


def ir_type(element: str, lanes: int) -> str:
    return element if lanes == 1 else f"<{lanes} x {element}>"


def suffix(type: Type, lanes: int) -> str:
    """How an intrinsic's name spells this type."""
    element = f"{'f' if type.kind == 'f' else 'i'}{type.bits}"
    return element if lanes == 1 else f"v{lanes}{element}"


def _arithmetic(**by_kind: str) -> tuple[_Operator, _Operator]:
    def forward(left: Operand, right: Operand) -> Value:
        a, b = unify(left, right)
        return a.derive(f"{a.instruction(by_kind)} {a}, {b.ref}")

    return forward, lambda right, left: forward(left, right)


def _comparison(order: str) -> _Operator:
    if order in ("eq", "ne"):
        by_kind = dict.fromkeys("biup", f"icmp {order}")
    else:
        by_kind = {"i": f"icmp s{order}", "u": f"icmp u{order}", "b": f"icmp u{order}"}
    by_kind["f"] = "fcmp une" if order == "ne" else f"fcmp o{order}"

    def compare(left: Value, right: Operand) -> Value:
        a, b = unify(left, right)
        return a.derive(f"{a.instruction(by_kind)} {a}, {b.ref}", BOOL)

    return compare


class Value:
    __slots__ = ("lanes", "ref", "type")

    def __init__(self, type: Type, lanes: int, ref: str) -> None:
        self.type = type
        self.lanes = lanes
        self.ref = ref

    def __str__(self) -> str:
        return f"{self.ir} {self.ref}"

    def __bool__(self) -> bool:
        raise TypeError("a kernel's value is unknown while it is traced: use `where` or `when`")

    @property
    def ir(self) -> str:
        return ir_type(self.type.ir, self.lanes)

    def instruction(self, by_kind: dict[str, str]) -> str:
        if self.type.kind not in by_kind:
            raise TypeError(f"{self.type} values have none of {sorted(set(by_kind.values()))}")
        return by_kind[self.type.kind]

    def derive(self, instruction: str, type: Type | None = None) -> Value:
        return Value(type or self.type, self.lanes, current().assign(instruction))

    __add__, __radd__ = _arithmetic(i="add", u="add", f="fadd", b="or")
    __sub__, __rsub__ = _arithmetic(i="sub", u="sub", f="fsub")
    __mul__, __rmul__ = _arithmetic(i="mul", u="mul", f="fmul", b="and")
    __truediv__, __rtruediv__ = _arithmetic(f="fdiv")
    __floordiv__, __rfloordiv__ = _arithmetic(i="sdiv", u="udiv")
    __mod__, __rmod__ = _arithmetic(i="srem", u="urem")
    __and__, __rand__ = _arithmetic(i="and", u="and", b="and")
    __or__, __ror__ = _arithmetic(i="or", u="or", b="or")
    __xor__, __rxor__ = _arithmetic(i="xor", u="xor", b="xor")
    __lshift__, __rlshift__ = _arithmetic(i="shl", u="shl")
    __rshift__, __rrshift__ = _arithmetic(i="ashr", u="lshr")
    __eq__: Any = _comparison("eq")
    __ne__: Any = _comparison("ne")
    __lt__ = _comparison("lt")
    __le__ = _comparison("le")
    __gt__ = _comparison("gt")
    __ge__ = _comparison("ge")

    def __neg__(self) -> Value:
        return self.derive(f"fneg {self}") if self.type.kind == "f" else 0 - self

    def __invert__(self) -> Value:
        return self ^ -1

    def __abs__(self) -> Value:
        if self.type.kind == "f":
            return intrinsic("fabs", self)
        return select(self < 0, -self, self) if self.type.kind == "i" else self

    def __getitem__(self, lane: int | Value) -> Value:
        if self.lanes == 1:
            return self
        return Value(self.type, 1, current().assign(f"extractelement {self}, {index(lane)}"))

    def like(self, number: float) -> Value:
        return constant(self.type, number, self.lanes)

    def broadcast(self, lanes: int) -> Value:
        if self.lanes == lanes:
            return self
        if self.lanes != 1:
            raise TypeError(f"a vector of {self.lanes} lanes met one of {lanes}")
        return shuffle(_insert(Value(self.type, lanes, "poison"), self, 0), [0] * lanes)

    def bits_as(self, type: Type) -> Value:
        """The same bits read as `type`; a vector changes its lane count to fit."""
        lanes = self.lanes * self.type.bits // type.bits
        return Value(type, lanes, current().assign(f"bitcast {self} to {ir_type(type.ir, lanes)}"))

    def to(self, type: Type) -> Value:
        """The value converted as C would: floats truncate and integers wrap."""
        source = self.type
        if source is type:
            return self
        if source.kind == "h":
            return _from_half(self).to(type)
        if type.kind == "h":
            return _to_half(self.to(F32), type)
        if type is BOOL:
            return self != 0
        if source.kind == "f" and type.kind != "f":
            return _truncate(self, type)
        if "p" in (source.kind, type.kind):
            return self.convert("inttoptr" if type.kind == "p" else "ptrtoint", type)
        if source.kind == "f":
            return self.convert("fpext" if type.bits > source.bits else "fptrunc", type)
        if type.kind == "f":
            return self.convert("sitofp" if source.kind == "i" else "uitofp", type)
        if type.bits == source.bits:
            return Value(type, self.lanes, self.ref)
        if type.bits < source.bits:
            return self.convert("trunc", type)
        return self.convert("sext" if source.kind == "i" else "zext", type)

    def convert(self, instruction: str, type: Type) -> Value:
        return self.derive(f"{instruction} {self} to {ir_type(type.ir, self.lanes)}", type)

    def widen(self) -> Value:
        return self.to(self.type.widened)


_IEEE_HALF = Type("half", "f", 16, "half")
_REBIAS = (127 - 15) << 23  # from float16's exponent to float32's


def _from_half(value: Value) -> Value:
    if value.type is F16 and target().converts_float16:
        return value.bits_as(_IEEE_HALF).to(F32)
    bits = value.bits_as(U16).to(U32)
    if value.type is BF16:
        return (bits << 16).bits_as(F32)
    size = bits & 0x7FFF
    subnormal = (size.to(I32).to(F32) * 2.0**-24).bits_as(U32)
    normal = (size << 13) + select(size >= 0x7C00, 2 * _REBIAS, size.like(_REBIAS))
    return (select(size < 0x400, subnormal, normal) | (bits ^ size) << 16).bits_as(F32)


def _to_half(value: Value, type: Type) -> Value:
    if type is F16 and target().converts_float16:
        return value.to(_IEEE_HALF).bits_as(F16)
    bits = value.bits_as(U32)
    if type is BF16:
        return select(value != value, 0x7FC0, _nearest_even(bits, 16)).to(U16).bits_as(BF16)
    size = abs(value)
    subnormal = (size + 0.5).bits_as(U32) & 0x7FF  # that sum's last bit is worth 2**-24
    normal = smaller(_nearest_even(size.bits_as(U32) - _REBIAS, 13), 0x7C00)
    rounded = select(value != value, 0x7E00, select(size < 2.0**-14, subnormal, normal))
    return (rounded | (bits >> 16) & 0x8000).to(U16).bits_as(F16)


def _nearest_even(bits: Value, dropped: int) -> Value:
    return (bits + ((1 << dropped - 1) - 1) + ((bits >> dropped) & 1)) >> dropped


def _truncate(value: Value, type: Type) -> Value:
    def frozen(instruction: str, wide: Type) -> Value:
        # Out of range, the result is the processor's; without `freeze` it would be undefined.
        converted = value.convert(instruction, wide)
        return converted.derive(f"freeze {converted}")

    if type is U64:
        return select(value < 0, frozen("fptosi", U64), frozen("fptoui", U64))
    return frozen("fptosi", I64 if type in (I64, U32) else I32).to(type)


def _literal(type: Type, number: float) -> str:
    if type.kind == "f":
        rounded = array("f", [number])[0] if type is F32 else float(number)
        return "0x" + struct.pack(">d", rounded).hex()
    if number != int(number):
        raise TypeError(f"{number} is not a value of type {type}")
    if type.kind == "p":
        return f"inttoptr (i64 {number} to ptr)"
    if type is BOOL:
        return "true" if number else "false"
    half = 1 << type.bits - 1
    return str((int(number) + half) % (2 * half) - half)


def constant(type: Type, number: float, lanes: int = 1) -> Value:
    if type.kind == "h":
        return constant(F32, number, lanes).to(type)
    text = _literal(type, number)
    return Value(type, lanes, text if lanes == 1 else f"splat ({type.ir} {text})")


def constants(type: Type, numbers: Sequence[float]) -> Value:
    """A vector with the given lanes."""
    if len(numbers) == 1:
        return constant(type, numbers[0])
    lanes = ", ".join(f"{type.ir} {_literal(type, number)}" for number in numbers)
    return Value(type, len(numbers), f"<{lanes}>")


def iota(type: Type, lanes: int) -> Value:
    return constants(type, range(lanes))


def index(number: int | Value) -> Value:
    return number if isinstance(number, Value) else constant(I64, number)


def unify(*operands: Operand, lanes: int = 1) -> list[Value]:
    """The operands as Values of one type and one lane count."""
    values = [operand for operand in operands if isinstance(operand, Value)]
    if not values or any(value.type is not values[0].type for value in values):
        raise TypeError(f"operands need one type, not {[value.type for value in values]}")
    lanes = max(lanes, *(value.lanes for value in values))
    return [
        each.broadcast(lanes) if isinstance(each, Value) else constant(values[0].type, each, lanes)
        for each in operands
    ]


def select(condition: Value, chosen: Operand, otherwise: Operand) -> Value:
    a, b = unify(chosen, otherwise, lanes=condition.lanes)
    return a.derive(f"select {condition}, {a}, {b}")


def intrinsic(name: str, *operands: Operand) -> Value:
    """An LLVM intrinsic whose operands and result share one type, such as `sqrt` or `smin`."""
    values = unify(*operands)
    first = values[0]
    function = f"@llvm.{name}.{suffix(first.type, first.lanes)}"
    return first.derive(f"call {first.ir} {function}({', '.join(map(str, values))})")


def fma(a: Operand, b: Operand, c: Operand) -> Value:
    """`a * b + c`, rounded once wherever the processor can."""
    x, y, z = unify(a, b, c)
    return intrinsic("fmuladd", x, y, z) if x.type.kind == "f" else x * y + z


def fusable(instruction: str, a: Value, b: Value) -> Value:
    """An `fmul` or an `fadd`. Where the one feeds the other, they may become one `fma`."""
    x, y = unify(a, b)
    flag = "" if target().triple.startswith("nvptx") else " contract"  # a GPU's driver would choose
    return x.derive(f"{instruction}{flag} {x}, {y.ref}")


def pair_products(a: Value, b: Value, total: Value) -> Value:
    """`total` plus both products of each lane's bfloat16 pairs. Subnormals may count as zero."""
    if not target().multiplies_pairs:
        low = fma((a << 16).bits_as(F32), (b << 16).bits_as(F32), total)
        return fma((a & -65536).bits_as(F32), (b & -65536).bits_as(F32), low)
    x, y = (each.bits_as(Type("bfloat", "h", 16, "bfloat")) for each in (a, b))
    return total.derive(f"call {total.ir} @llvm.x86.avx512bf16.dpbf16ps.512({total}, {x}, {y})")


def carryless_product(a: Value, b: Value, word: int) -> Value:
    """For each pair of 64-bit lanes, the 128-bit product of their low (0) or high (1) words."""
    function = "@llvm.x86.pclmulqdq" + (f".{64 * a.lanes}" if a.lanes > 2 else "")
    return a.derive(f"call {a.ir} {function}({a}, {b}, i8 {0x11 * word})")


def smaller(a: Operand, b: Operand) -> Value:
    """`a` if it is less than `b`, otherwise `b`: one instruction, with no care for NaN."""
    x, y = unify(a, b)
    return select(x < y, x, y)


def larger(a: Operand, b: Operand) -> Value:
    """`a` if it is greater than `b`, otherwise `b`."""
    x, y = unify(a, b)
    return select(x > y, x, y)


def _insert(vector: Value, scalar: Value, lane: int) -> Value:
    return vector.derive(f"insertelement {vector}, {scalar}, i32 {lane}")


def pack(scalars: Sequence[Value]) -> Value:
    if len(scalars) == 1:
        return scalars[0]
    vector = Value(scalars[0].type, len(scalars), "poison")
    for lane, scalar in enumerate(scalars):
        vector = _insert(vector, scalar, lane)
    return vector


def shuffle(first: Value, lanes: Sequence[int], second: Value | None = None) -> Value:
    """The given lanes of `first`; numbers past its end continue into `second`."""
    if len(lanes) == 1 and second is None:
        return first[lanes[0]]
    if first.lanes == 1 and second is not None:
        return pack([(first, second)[lane] for lane in lanes])
    other = f"{first.ir} poison" if second is None else second
    ref = current().assign(f"shufflevector {first}, {other}, {constants(I32, lanes)}")
    return Value(first.type, len(lanes), ref)


def permute(table: Value, lanes: Value) -> Value:
    """As `shuffle`, with lanes chosen at run time from a table of twice as many.

    `lanes` is a whole register of integers, each at least as wide as the table's elements.
    """
    if not target().has_masks:
        return pack([table[lanes[lane]] for lane in range(lanes.lanes)])
    word, own = lanes.type, UNSIGNED[table.type.bytes]
    low, high = halves((table.to(own) if table.type is BOOL else table.bits_as(own)).to(word))
    function = f"@llvm.x86.avx512.vpermi2var.{ {16: 'hi', 32: 'd', 64: 'q'}[word.bits] }.512"
    chosen = low.derive(f"call {low.ir} {function}({low}, {lanes}, {high})").to(own)
    return chosen.to(BOOL) if table.type is BOOL else chosen.bits_as(table.type)


def halves(vector: Value) -> tuple[Value, Value]:
    middle = vector.lanes // 2
    return shuffle(vector, range(middle)), shuffle(vector, range(middle, vector.lanes))


def fold(vector: Value, combine: Callable[[Value, Value], Value]) -> Value:
    """Combine a vector's lanes pairwise into one scalar."""
    while vector.lanes > 1:
        vector = combine(*halves(vector))
    return vector


def totals(vectors: Sequence[Value]) -> Value:
    """A vector of the sums of several: a power of two of them, and no more than their lanes."""

    def pair_sums(a: Value, b: Value | None = None) -> Value:
        lanes = a.lanes if b is None else 2 * a.lanes
        return shuffle(a, range(0, lanes, 2), b) + shuffle(a, range(1, lanes, 2), b)

    level = list(vectors)
    while len(level) > 1:
        level = [*map(pair_sums, level[::2], level[1::2])]
    while level[0].lanes > len(vectors):
        level = [pair_sums(level[0])]
    return level[0]


def transpose(rows: Sequence[Value]) -> list[Value]:
    """The columns of a square block of vectors."""
    size = len(rows)
    block = list(rows)
    step = size // 2
    while step:
        low = [size + lane - step if lane & step else lane for lane in range(size)]
        high = [size + lane if lane & step else lane + step for lane in range(size)]
        for top in range(size):
            if not top & step:
                a, b = block[top], block[top + step]
                block[top], block[top + step] = shuffle(a, low, b), shuffle(a, high, b)
        step //= 2
    return block
