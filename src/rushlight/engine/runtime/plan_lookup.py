"""`Planner.__call__` as native code. Every op starts with it."""

from __future__ import annotations

from rushlight.core.element_types import ADDRESS, I32, I64
from rushlight.engine.language.control import call, define, finish, loop, when
from rushlight.engine.language.memory import Pointer, Variable
from rushlight.engine.language.values import Value
from rushlight.engine.runtime.objects import NULL, field, release, retain


def look_up(cls: int, is_typed: int, known: int, missing: int) -> None:
    """The parameters are the offsets of an object's class and of a Planner's slots."""
    planner, given, positional, names = define(ADDRESS, ADDRESS, ADDRESS, I64, ADDRESS)
    arguments, counted = Pointer(ADDRESS, given), Variable(positional)
    with when(names != 0):
        counted.value += call("PyTuple_Size", I64, names)
    count = counted.value
    typed = call("PyObject_IsTrue", I32, field(planner, is_typed).load()).to(I64)
    end = count + count * typed
    key = call("PyTuple_New", ADDRESS, end + 2 * (names != 0).to(I64))
    with when(key == 0):
        finish(NULL)

    def put(at: Value, thing: Value) -> None:
        call("PyTuple_SetItem", I32, key, at, retain(thing))

    for at in loop(count):
        put(at, arguments[at])
    for at in loop(count, end):
        put(at, field(arguments[at - count], cls).load())
    with when(names != 0):
        put(end, names)
        put(end + 1, planner)
    plan = Variable(call("PyDict_GetItemWithError", ADDRESS, field(planner, known).load(), key))
    with when(plan.value != 0):
        retain(plan.value)
    with when(plan.value == 0), when(call("PyErr_Occurred", ADDRESS) == 0):
        make = retain(field(planner, missing).load())
        plan.value = call("PyObject_CallOneArg", ADDRESS, make, key)
        release(make)
    release(key)
    finish(plan.value)
