"""Functions, branches, loops and calls.

A Value made inside a branch or a loop is gone after it: carry results out in a Variable.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rushlight.core.element_types import I32, Type
from rushlight.engine.language.builder import ENTRY, current, target
from rushlight.engine.language.memory import Index, Variable
from rushlight.engine.language.values import Value, index, pack, unify


def define(result: Type | None, *arguments: Type) -> list[Value]:
    """Give the traced function its C signature, and return its arguments."""
    values = [Value(type, 1, f"%a{at}") for at, type in enumerate(arguments)]
    current().signature = (
        f"{result.ir if result else 'void'} @{ENTRY}({', '.join(map(str, values))})"
    )
    return values


def finish(result: Value | None = None) -> None:
    """Return from the traced function."""
    builder = current()
    builder.emit(f"ret {'void' if result is None else result}\n{builder.name()}:")


def _jump(label: str, then: str) -> None:
    current().emit(f"br label %{label}\n{then}:")


def _branch(condition: Value, yes: str, no: str, then: str) -> None:
    current().emit(f"br {condition}, label %{yes}, label %{no}\n{then}:")


@contextmanager
def when(condition: Value) -> Iterator[None]:
    inside, after = current().name(), current().name()
    _branch(condition, inside, after, inside)
    yield
    _jump(after, after)


def cases(condition: Value) -> Iterator[bool]:
    """If and else: the loop's body is traced once for each, and told which one it is."""
    yes, no, after = (current().name() for _ in range(3))
    _branch(condition, yes, no, yes)
    yield True
    _jump(after, no)
    yield False
    _jump(after, after)


@contextmanager
def repeat() -> Iterator[Callable[[Value], None]]:
    """An endless loop. It yields a function that leaves the loop if its argument holds."""
    top, after = current().name(), current().name()

    def leave_if(condition: Value) -> None:
        onward = current().name()
        _branch(condition, after, onward, onward)

    _jump(top, top)
    yield leave_if
    _jump(top, after)


def loop(start: Index, stop: Index | None = None, step: Index = 1) -> Iterator[Value]:
    """Like `range` with a positive step: the body is traced once, and runs for each number."""
    first, last = (index(0), index(start)) if stop is None else (index(start), index(stop))
    counter = Variable(first)
    with when(first < last), repeat() as leave_if:
        at = counter.value
        yield at
        counter.value = following = at + step
        leave_if(following >= last)


def vectors(size: Value, lanes: int, start: Index = 0) -> Iterator[tuple[Value, Value | None]]:
    """Walk up to `size` a vector at a time, yielding each position and a `count` for its accesses.

    The body is traced twice: for the whole vectors, with no count, and for the remainder.
    """
    if lanes == 1:
        yield from ((at, None) for at in loop(start, size))
        return
    remainder = (size - start) & (lanes - 1)
    whole = size - remainder
    for at in loop(start, whole, lanes):
        yield at, None
    with when(remainder > 0):
        yield whole, remainder


def call(function: str | Value, result: Type | None, *arguments: Value) -> Value:
    """Call a C function, by its name or at an address."""
    builder = current()
    returns = result.ir if result else "void"
    if isinstance(function, str):
        callee = f"@{function}"
        types = ", ".join(argument.ir for argument in arguments)
        builder.declarations[callee] = f"declare {returns} {callee}({types})"
    else:
        callee = function.ref
    text = f"call {returns} {callee}({', '.join(map(str, arguments))})"
    if result is None:
        builder.emit(text)
        return index(0)
    return Value(result, 1, builder.assign(text))


def libm(name: str, *operands: Value | float) -> Value:
    """The C library's function of each lane, in the operands' precision."""
    values = unify(*operands)
    type, lanes = values[0].type, values[0].lanes
    if library := current().library:
        return pack([library[name](*(value[lane] for value in values)) for lane in range(lanes)])
    symbol = name + "f" * (type.bits == 32)
    return pack([call(symbol, type, *(value[lane] for value in values)) for lane in range(lanes)])


def pause() -> None:
    """Tell the processor that this is a waiting loop."""
    if target().is_x86:
        call("llvm.x86.sse2.pause", None)
    else:
        call("llvm.aarch64.isb", None, index(15).to(I32))
