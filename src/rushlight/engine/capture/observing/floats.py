"""Follows floats that vary between calls, such as an annealed weight, so that a replay takes them anew.

Python's arithmetic on one becomes a host step, a test of it a check, and an op gets it as an operand.
Any other use **pins** it: it is then guarded by its value, as every other number is.

A tracer can't see a frame's stack. So each load looks up what it will push, and leaves that for the
instruction that will take it. A load that can't be looked up pins the floats that have its name.
"""

from __future__ import annotations

import math
import operator
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from inspect import CO_VARARGS, CO_VARKEYWORDS, getattr_static
from types import BuiltinFunctionType, CodeType, FrameType, FunctionType, ModuleType
from typing import Any, NamedTuple

from rushlight.core.tensor import Tensor
from rushlight.engine.capture.observing import bytecode, trust
from rushlight.engine.capture.observing.tracer import Instruction, Observation, Tracer, listing
from rushlight.engine.runtime import tracing

_UNKNOWN: Any = object()
_ARITHMETIC = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "**": operator.pow,
}
_COMPARISONS = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
}
# These hand a float to their kernels, and look at it only to see that it fits their dtype.
_OPS = frozenset(
    spelling
    for name in "add sub mul div truediv true_divide lerp addcmul addcdiv clamp clamp_min "
    "clamp_max lt le gt ge eq ne".split()
    for spelling in (name, f"{name}_", f"__{name}__", f"__i{name}__", f"__r{name}__")
)
_OP_FILES = (os.path.join(trust.PACKAGE, "engine", "dispatch", "pointwise.py"), "<rushlight>")
# These only hand their `*args` and `**kwargs` on.
_PASSING = frozenset(
    os.path.join(trust.PACKAGE, *each.split("/"))
    for each in "nn/modules/_calling.py nn/modules/_compiled.py amp/autocast_mode.py "
    "engine/graph/grad_mode.py engine/capture/calls.py engine/capture/captured.py "
    "engine/capture/wrappers.py".split()
)
_PLAIN_LOOKUPS: list[Any] = [cls.__getattribute__ for cls in (object, type, ModuleType)]
_ATTRIBUTE_LOADS = ("LOAD_ATTR", "LOAD_METHOD")


class Term(NamedTuple):
    """A float of the user's, as the recording knows it."""

    number: float  # equal to the user's, but an object that nothing else has
    roots: frozenset[int]  # the ids of the varying floats that it comes from


class _Frame:
    """What is known of one running function."""

    def __init__(self, code: CodeType) -> None:
        self.listing = listing(code, code.co_filename)
        self.waiting: dict[int, dict[int, Any]] = {}  # by who takes it, then by depth in the stack
        self.stored: dict[str, Term] = {}  # locals
        self.at = self.offset = -1
        self.callee: Any = None
        self.returned: Term | None = None

    @property
    def instruction(self) -> Instruction:
        return self.listing.instructions[self.at]


class Following(Observation):
    """`is_plain` says whether an op would now reach its kernel with no transform in between."""

    def __init__(self, floats: Iterable[float], is_plain: Callable[[], bool]) -> None:
        super().__init__()
        self.roots = {id(x): Term(float.fromhex(x.hex()), frozenset({id(x)})) for x in floats}
        self.pinned: dict[int, str] = {}  # by a root's id, the line
        self.unseen: dict[str, str] = {}  # names that were used in some other way, with the line
        self._terms, self._alive = {**self.roots}, [*floats]  # by the id of the user's float
        self._frames: dict[int, _Frame] = {}
        self._sent: list[Term] = []  # to a function that has not started yet
        self._sender, self._line, self._is_plain = 0, "", is_plain
        self._operands: dict[tuple[int, float], float] = {}

    def start_with(self, arguments: Iterable[Any]) -> None:
        """The arguments of the call itself."""
        self._sent = [self.roots[id(each)] for each in arguments if id(each) in self.roots]

    def finish(self) -> None:
        """A constant may be the very object that a variable held this time."""
        self._pin(self._sent)
        for run in self.runs:
            self._pin(map(self._term_of, _flattened(run.code.co_consts)))
        self._frames.clear()

    def _term_of(self, value: Any) -> Any:
        return self._terms.get(id(value), value)

    def _pin(self, values: Iterable[Any]) -> None:
        for term in _terms_in(values):
            for root in term.roots:
                self.pinned.setdefault(root, self._line)

    # Calls

    def _on_call(self, frame: FrameType, event: str, argument: Any) -> Tracer | None:
        tracer, file = super()._on_call(frame, event, argument), frame.f_code.co_filename
        is_followed = tracer is not None and not trust.is_trusted_file(file)
        if file not in _PASSING and (is_followed or self._sent):
            self._receive(frame, is_followed)
        if tracer is None or not is_followed:
            return tracer
        state = self._frames[id(frame)] = _Frame(frame.f_code)

        def on_event(frame: FrameType, event: str, argument: Any) -> Tracer:
            tracer(frame, event, argument)
            if self._sent and self._sender == id(frame):
                self._pin(self._sent)
                self._sent = []
            if event == "opcode":
                self._on_instruction(frame, state)
                return on_event
            self._pin(each for given in state.waiting.values() for each in given.values())
            state.waiting.clear()
            if event == "return":
                self._on_return(frame, state, argument)
            return on_event

        frame.f_trace = on_event
        return on_event

    def _receive(self, frame: FrameType, is_followed: bool) -> None:
        """A function starts. Which of its arguments are the floats that were sent?"""
        code, variables = frame.f_code, frame.f_locals
        count = code.co_argcount + code.co_kwonlyargcount
        count += (code.co_flags & (CO_VARARGS | CO_VARKEYWORDS)).bit_count()
        given: dict[str, Any] = {name: variables.get(name) for name in code.co_varnames[:count]}
        packed = [each for value in given.values() for each in _items_of(value)]
        if is_followed:
            self._pin(map(self._term_of, packed))
        terms = {each.number.hex(): each for each in self._sent}
        found = [x for x in (*given.values(), *packed) if is_float(x) and x.hex() in terms]
        if not found:
            return
        sent, self._sent = self._sent, []
        is_clear = sorted(map(float.hex, found)) == sorted(each.number.hex() for each in sent)
        is_clear = is_clear and all(terms[each.number.hex()] is each for each in sent)
        if not is_clear or _follows_new(code, given):
            self._pin(sent)
        elif is_followed:
            self._terms |= {id(each): terms[each.hex()] for each in found}
            self._alive += found
            self._pin(map(self._term_of, packed))
        elif code.co_name in _OPS and code.co_filename in _OP_FILES and self._is_plain():
            tensors = [each for each in (*given.values(), *packed) if isinstance(each, Tensor)]
            if "addcmul" in code.co_name and not all(x._spec.dtype.differentiable for x in tensors):
                self._pin(sent)  # it may have to fit an integer dtype
            is_narrow = any(each._spec.dtype.itemsize <= 2 for each in tensors)
            operands = {key: self._operand(each, is_narrow) for key, each in terms.items()}
            for name, value in given.items():
                variables[name] = _exchanged(value, operands)
        else:
            self._pin(sent)

    def _operand(self, term: Term, is_narrow: bool) -> float:
        """A replay leaves to the eager call a number that some op might refuse."""
        limit = 65504.0 if is_narrow else 3e38
        if (key := (id(term.number), limit)) not in self._operands:
            made = self._computed(_within, term, limit)
            number = self._operands[key] = term.number if made is _UNKNOWN else made.number
            self._terms[id(number)] = term  # an override of the op may be given it
        return self._operands[key]

    def _on_return(self, frame: FrameType, state: _Frame, result: Any) -> None:
        """A property or a helper may give a float. A yield and an exception come here too."""
        del self._frames[id(frame)]
        result, caller = state.returned or self._term_of(result), self._frames.get(id(frame.f_back))
        if not state.instruction.name.startswith("RETURN"):
            self._pin([result, *state.stored.values()])
        elif caller and _awaits(caller, frame.f_code):
            self._leave(caller, result)
        else:
            self._pin([result])

    # Instructions

    def _on_instruction(self, frame: FrameType, state: _Frame) -> None:
        offset, positions = frame.f_lasti, state.listing.positions.get(frame.f_lasti, ())
        is_extended = state.at in positions and offset > state.offset
        state.offset, written = offset, None
        for state.at in () if is_extended else positions:
            each = state.instruction
            if not trust.is_own_file(frame.f_code.co_filename):
                self._line = f"{frame.f_code.co_filename}:{each.line}"
            given = state.waiting.pop(state.at, {})
            if each.name.startswith("LOAD_FAST"):
                value = _UNKNOWN if each.value == written else frame.f_locals.get(each.value)
                made = state.stored.get(each.value) or self._term_of(value)
            elif each.name in ("STORE_FAST", "DELETE_FAST"):
                written, made = each.value, _UNKNOWN
                state.stored.pop(written, None)
                if type(given.get(0)) is Term and each.name == "STORE_FAST":
                    state.stored[written] = given.pop(0)
            else:
                made = self._result(frame, state, each, given)
            self._pin(given.values())
            if made is not _UNKNOWN:
                self._leave(state, made)

    def _leave(self, state: _Frame, value: Any) -> None:
        """The present instruction pushes this."""
        code = state.listing.instructions
        try:
            taker, depth = bytecode.consumer(code, state.at)
        except IndexError:  # an exception is raised first
            return self._pin([value])
        given = state.waiting.setdefault(taker + (code[taker].name == "PRECALL"), {})
        self._pin([given.get(depth)])
        given[depth] = value

    def _result(
        self, frame: FrameType, state: _Frame, instruction: Instruction, given: dict[int, Any]
    ) -> Any:
        """What it will push. The terms that it deals with are taken out of `given`."""
        kind, value = instruction[:2]
        if kind in ("LOAD_CONST", "LOAD_SMALL_INT"):
            return value
        if kind == "LOAD_DEREF":
            return self._term_of(frame.f_locals.get(value))
        if kind == "LOAD_GLOBAL":
            return self._term_of(frame.f_globals.get(value, frame.f_builtins.get(value)))
        if kind in _ATTRIBUTE_LOADS and (found := _member(given.get(0), value)) is not _UNKNOWN:
            return self._term_of(found)
        if kind.endswith(("_ATTR", "_METHOD", "_GLOBAL", "_NAME", "_DEREF", "_FROM")):
            self.unseen.setdefault(value, self._line)
        elif kind == "RETURN_VALUE" and type(given.get(0)) is Term:
            state.returned = given.pop(0)
        elif kind in ("CALL", "CALL_KW"):
            return self._call(frame, state, value + (kind == "CALL_KW"), given)
        elif kind.startswith("BINARY_") and instruction.symbol in ("", "[]"):
            return _element(given.get(1), given.get(0))
        elif any(_terms_in(given.values())):
            return self._operation(frame, instruction, given)
        return _UNKNOWN

    def _operation(self, frame: FrameType, instruction: Instruction, given: dict[int, Any]) -> Any:
        kind, symbol = instruction.name, instruction.symbol
        if kind in ("BINARY_OP", "COMPARE_OP"):
            operands = given.pop(1, _UNKNOWN), given.pop(0, _UNKNOWN)
            if not all(map(_is_number, operands)):
                self._send(frame, operands)
            elif kind == "COMPARE_OP":
                self._check(_COMPARISONS[instruction.value], *operands)
            else:
                return self._computed(_ARITHMETIC.get(symbol.removesuffix("=")), *operands)
        elif kind == "IS_OP" and given.get(0, _UNKNOWN) is None:
            given.pop(1, None)
        elif type(given.get(0)) is Term:
            if kind == "UNARY_NEGATIVE":
                return self._computed(operator.neg, given.pop(0))
            if kind == "TO_BOOL" or (kind.startswith("POP_JUMP") and "NONE" not in kind):
                self._check(operator.truth, given.pop(0))
            elif kind.startswith("POP_JUMP"):
                del given[0]
        return _UNKNOWN

    def _call(self, frame: FrameType, state: _Frame, count: int, given: dict[int, Any]) -> Any:
        state.callee = callee = given.get(count, given.get(count + 1))
        arguments = [given.pop(depth, _UNKNOWN) for depth in reversed(range(count))]
        if not any(_terms_in(arguments)) or (callee is isinstance and _is_class(arguments[-1])):
            return _UNKNOWN
        if all(map(_is_number, arguments)):
            if callee is max or callee is min:
                return self._chosen(callee, arguments)
            if _only_computes(callee):
                return self._computed(callee, *arguments)
        if type(callee) is BuiltinFunctionType:  # it may look at them, and then hand them on
            self._pin(arguments)
        else:
            self._send(frame, arguments)
        return _UNKNOWN

    def _send(self, frame: FrameType, values: Iterable[Any]) -> None:
        """They are pinned unless a function receives them before this frame goes on."""
        self._pin(self._sent)
        self._sent, self._sender = [*_terms_in(values)], id(frame)

    def _computed(self, function: Any, *operands: Any) -> Any:
        numbers = [*map(_number_of, operands)]
        try:
            _float_from(function, *numbers)
        except (ArithmeticError, TypeError, ValueError):
            self._pin(operands)
            return _UNKNOWN
        (number,) = tracing.host(_float_from, function, *numbers)
        return Term(number, frozenset().union(*(each.roots for each in _terms_in(operands))))

    def _chosen(self, choose: Callable[..., Any], operands: list[Any]) -> Any:
        """`max` and `min` give one of their very arguments, and an object can be only one term."""
        numbers = [*map(_number_of, operands)]
        place = _place_of(choose, numbers)

        def chooses_alike(*numbers: float) -> bool:
            return _place_of(choose, numbers) == place

        self._check(chooses_alike, *operands)
        return operands[place]

    def _check(self, test: Callable[..., bool], *operands: Any) -> None:
        tracing.holds(test, *map(_number_of, operands))


def is_float(value: Any) -> bool:
    """NumPy's float64 is a subclass, which computes alike wherever Python's raises no error."""
    cls = type(value)
    return cls is float or (issubclass(cls, float) and cls.__module__ == "numpy")


def _float_from(function: Callable[..., Any], *numbers: float) -> tuple[float]:
    if type(made := function(*numbers)) is not float:  # as from `math.floor`
        raise TypeError("the result is no float")
    return (made,)


def _place_of(choose: Callable[..., Any], numbers: Sequence[float]) -> int:
    return int(choose(range(len(numbers)), key=numbers.__getitem__))


def _within(number: float, limit: float) -> float:
    if limit < abs(number) < math.inf:
        raise OverflowError
    return number


def _terms_in(values: Iterable[Any]) -> Iterator[Term]:
    return (each for each in values if type(each) is Term)


def _number_of(value: Any) -> Any:
    return value.number if type(value) is Term else float(value) if is_float(value) else value


def _is_number(value: Any) -> bool:
    return type(value) in (Term, int) or is_float(value)


def _is_class(value: Any) -> bool:
    """One whose `isinstance` runs no Python."""
    return type(value) is type or value is Tensor


def _only_computes(callee: Any) -> bool:
    is_math = type(callee) is BuiltinFunctionType and callee.__self__ is math
    return is_math or callee is abs or callee is float


def _follows_new(code: CodeType, given: dict[str, Any]) -> bool:
    """Whether C's `__new__` may have kept the arguments already, as a float's or an exception's does."""
    cls: Any = type(next(iter(given.values())))
    return code.co_name == "__init__" and cls.__new__ is not object.__new__


def _items_of(value: Any) -> Iterable[Any]:
    return value if type(value) is tuple else value.values() if type(value) is dict else ()


def _flattened(values: Iterable[Any]) -> Iterator[Any]:
    for each in values:
        yield from _flattened(each) if type(each) in (tuple, frozenset) else [each]


def _exchanged(value: Any, numbers: dict[str, float]) -> Any:
    """An op's argument, or all of them, with the recording's floats in place of the user's."""
    if type(value) is tuple:
        return tuple([_exchanged(each, numbers) for each in value])
    if type(value) is dict:
        return {name: _exchanged(each, numbers) for name, each in value.items()}
    return numbers.get(value.hex(), value) if is_float(value) else value


def _member(owner: Any, name: str) -> Any:
    """An attribute, if it can be found without running any code. A method is its function."""
    if owner is None or type(owner) is Term or type(owner).__getattribute__ not in _PLAIN_LOOKUPS:
        return _UNKNOWN
    found = getattr_static(owner, name, _UNKNOWN)
    is_plain = type(found) is FunctionType or not hasattr(type(found), "__get__")
    return found if is_plain else _UNKNOWN


def _element(container: Any, key: Any) -> Any:
    """A float in a container is pinned, so this only finds the owners of others, and constants."""
    if type(container) in (dict, list, tuple) and type(key) in (int, str):
        with suppress(LookupError, TypeError):
            return container[key]
    return _UNKNOWN


def _awaits(caller: _Frame, code: CodeType) -> bool:
    """Whether what that code returns is what the caller's instruction pushes."""
    instruction = caller.instruction
    if instruction.name in _ATTRIBUTE_LOADS:
        return code.co_name in (instruction.value, "__getattr__", "__get__")
    if instruction.name.startswith("BINARY_") and instruction.symbol in ("", "[]"):
        return code.co_name == "__getitem__"
    is_call = instruction.name in ("CALL", "CALL_KW")
    return is_call and type(caller.callee) is FunctionType and caller.callee.__code__ is code
