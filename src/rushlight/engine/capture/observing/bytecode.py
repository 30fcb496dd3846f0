"""Follows a value through a function's instructions, to show that Python never looks at it.

Two may then vary between replays: a number that `item()` gives only to be returned, and an array
that is passed only to be made a tensor.
"""

from __future__ import annotations

import sys
from collections.abc import Sequence
from types import CodeType

from rushlight.engine.capture.observing.tracer import Instruction, Observation, Run, listing

_CONVERSIONS = ("as_tensor", "from_numpy", "tensor", "asarray", "FloatTensor", "Tensor")
_LOADS = ("LOAD_FAST", "LOAD_CONST", "LOAD_SMALL_INT", "LOAD_GLOBAL", "LOAD_DEREF", "PUSH_NULL")
_IDLE = ("NOP", "KW_NAMES", "NOT_TAKEN")
_SIZES = {
    "BUILD_TUPLE": (1, 0),
    "BUILD_LIST": (1, 0),
    "BUILD_MAP": (2, 0),
    "BUILD_CONST_KEY_MAP": (1, 1),
}
# These could compare what a function of the user's returns to them.
_GO_BETWEENS = ("map", "filter", "sorted", "min", "max", "reduce", "functools", "itertools")


def _position_of(code: list[Instruction], offset: int) -> int:
    return next(at for at, each in enumerate(code) if each.offset >= offset)


def consumer(code: list[Instruction], at: int) -> tuple[int, int]:
    """For the value that an instruction leaves: which one takes it, and how many lie above it then."""
    above = 0
    while True:
        at += 1
        name, value, _, _, effect, _ = code[at]
        if name == "JUMP_FORWARD":
            at = _position_of(code, value) - 1
        elif name == "FOR_ITER" and above > 1:  # a comprehension, which leaves it alone
            at, above = _position_of(code, value) - 1, above + 1
        elif name.startswith(_LOADS) or name in _IDLE:
            above += effect
        elif name == "SWAP":
            above = {0: value - 1, value - 1: 0}.get(above, above)
        elif name in ("POP_TOP", "STORE_FAST") and above:
            above -= 1
        elif name in _SIZES and _SIZES[name][0] * value + _SIZES[name][1] <= above:
            above += effect
        elif (
            not above
            or above + effect < 1
            or name in ("COPY", "RETURN_VALUE")
            or "JUMP" in name
            or name == "FOR_ITER"
        ):
            return at, above
        else:
            above += effect


def _uses(code: list[Instruction], executed: Sequence[int], local: str) -> list[int]:
    return [at for at in executed if "_FAST" in code[at].name and code[at].value == local]


def _is_returned(code: list[Instruction], executed: Sequence[int], at: int, depth: int = 0) -> bool:
    at, above = consumer(code, at)
    name, value = code[at][:2]
    if depth > 8 or (above and name not in _SIZES):
        return False
    if name in _SIZES:
        is_key = name == "BUILD_MAP" and above % 2
        return not is_key and _is_returned(code, executed, at, depth + 1)
    if name == "STORE_FAST":
        loads = [each for each in _uses(code, executed, value) if each != at]
        return bool(loads) and all(
            code[each].name.startswith("LOAD_FAST")
            and _is_returned(code, executed, each, depth + 1)
            for each in loads
        )
    if name in ("LIST_APPEND", "MAP_ADD") and code[at + 1].name == "JUMP_BACKWARD":
        end = _position_of(code, code[_position_of(code, code[at + 1].value)].value)
        while code[end].name in ("END_FOR", "POP_TOP", "POP_ITER"):
            end += 1
        return _is_returned(code, executed, end - 1, depth + 1)
    return name == "RETURN_VALUE"


def are_only_returned(observation: Observation, count: int) -> bool:
    """Whether so many numbers were read, each by `item()`, and only to be part of the result."""
    executed = {id(run.code): run.positions() for run in observation.runs}
    if len(observation.items) != count:
        return False
    for frames in observation.items:
        for depth, (function, offset) in enumerate(frames):
            code = listing(function, function.co_filename).instructions
            at = max(at for at, each in enumerate(code) if each.offset <= offset)
            at += code[at].name == "PRECALL"
            callee = code[at - 1 - (code[at - 1].name == "PRECALL")]
            is_direct = callee.value == "item" if depth == 0 else not _has_go_between(function)
            positions = executed.get(id(function), range(len(code)))
            if not (
                is_direct and code[at].name.startswith("CALL") and _is_returned(code, positions, at)
            ):
                return False
    return True


def _has_go_between(function: CodeType) -> bool:
    return any(name in function.co_names for name in _GO_BETWEENS)


def is_only_converted(run: Run, parameter: str) -> bool:
    """Whether a function does nothing with an argument but `torch.as_tensor(argument, …)`."""
    code, executed = run.listing.instructions, run.positions()
    uses = _uses(code, executed, parameter)
    loops_from = min(
        (code[at].value for at in executed if "BACKWARD" in code[at].name), default=1 << 30
    )
    if parameter in run.code.co_cellvars or not uses:
        return False
    for at in uses:
        if code[at].name.startswith("STORE_FAST") and code[at].offset < loops_from:
            return True  # from here on, the name is the tensor's
        if not _is_conversion(run, at):
            return False
    return True


def _is_conversion(run: Run, at: int) -> bool:
    code = run.listing.instructions
    member_at = at - 1 - (code[at - 1].name == "PUSH_NULL")
    module, member = code[member_at - 1], code[member_at]
    taker, above = consumer(code, at)
    is_ours = (
        module.name == "LOAD_GLOBAL" and run.globals.get(module.value) is sys.modules["rushlight"]
    )
    is_first = "CALL" in code[taker].name and code[taker].value == above + (
        code[taker].name != "CALL_KW"
    )
    is_named = member.name in ("LOAD_ATTR", "LOAD_METHOD") and member.value in _CONVERSIONS
    return is_ours and is_named and is_first and code[at].name.startswith("LOAD_FAST")
