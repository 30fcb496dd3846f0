"""Runs a Program as one native call. Each step is still a launch, with all of a launch's checks."""

from __future__ import annotations

from rushlight.core.element_types import ADDRESS, I32, I64
from rushlight.core.plans import Launch, charge
from rushlight.core.spec import Spec
from rushlight.engine.language.control import call, cases, finish, loop, when
from rushlight.engine.language.memory import Pointer, Variable, stack
from rushlight.engine.language.values import Value, index
from rushlight.engine.runtime import native
from rushlight.engine.runtime.objects import (
    COMMON_WORDS,
    NULL,
    Builtin,
    Slots,
    as_integer,
    new_integer,
    release,
    retain,
)
from rushlight.engine.runtime.program import Action, Call, Places, Program, spread

_ALONE = -1  # in place of the length of a list of places: one value, and not a tuple


def _run(slots: Slots) -> None:
    """Reads the words that `bind` writes. Every place owns its value, or holds null."""
    builtin, cursor = Builtin(slots), Variable(COMMON_WORDS)

    def take(count: Value | int = 1) -> Pointer:
        start = builtin.words + cursor.value
        cursor.value += count
        return start

    def places() -> tuple[Value, Pointer]:
        count = take()[0]
        return count, take(abs(count))

    def leave(answer: Value) -> None:
        for at in loop(size):
            release(held[at])
        finish(answer)

    def checked(made: Value) -> Value:
        with when(made == 0):
            leave(NULL)
        return made

    builtin.expect(builtin.count == take()[0])
    size, gathered = take()[0], stack(ADDRESS, take()[0])
    held, constants = stack(ADDRESS, size), take(size).cast(ADDRESS)
    for at in loop(size):
        held[at] = constants[at]
        with when(at < builtin.count):
            held[at] = builtin.arguments[at]
        call("Py_IncRef", None, held[at])
    for _ in loop(take()[0]):
        function, (count, operands) = take().cast(ADDRESS)[0], places()
        for at in loop(count):
            gathered[at] = held[operands[at]]
        made = checked(
            call("PyObject_Vectorcall", ADDRESS, function, gathered.address, count, NULL)
        )
        count, results = places()
        for alone in cases(count == _ALONE):
            if alone:
                held[results[0]] = made
                continue
            for at in loop(count):
                item = held[results[at]] = call("PySequence_GetItem", ADDRESS, made, at)
                with when(item == 0):
                    release(made)
                    leave(NULL)
            release(made)
        count, finished = places()
        for at in loop(count):
            release(held[finished[at]])
            held[finished[at]] = NULL
    count, outputs = places()
    with when(count == _ALONE):
        leave(retain(held[outputs[0]]))
    answer = checked(call("PyTuple_New", ADDRESS, count))
    for at in loop(count):
        call("PyTuple_SetItem", I32, answer, at, retain(held[outputs[at]]))
    leave(answer)


def _words(places: int | Places) -> Places:
    return (_ALONE, places) if isinstance(places, int) else (len(places), *places)


def bind(program: Program) -> Launch:
    """The launch of a program, on whatever devices its steps use. It frees each value after its last use."""
    inputs, constants, steps, outputs, _ = program
    last = {
        place: at
        for at, step in enumerate(steps)
        for place in (*spread(step.results), *step.operands)
    }
    size = max([len(inputs) - 1, *constants, *last], default=0) + 1
    finished: list[list[int]] = [[] for _ in steps]
    for place in last.keys() - spread(outputs):
        finished[last[place]].append(place)
    words = [len(inputs), size, max((len(step.operands) for step in steps), default=0)]
    words += [id(constants[at]) if at in constants else 0 for at in range(size)]
    words.append(len(steps))
    for (action, operands, results), done in zip(steps, finished, strict=True):
        words += (id(action.run), *_words(operands), *_words(results), *_words(tuple(done)))
    charge(8 * len(words))
    table = native.table((*words, *_words(outputs)), None)
    table.program = program
    return native.builtin(table, _run)


def _view(slots: Slots) -> None:
    builtin = Builtin(slots)
    words, specs = builtin.words + COMMON_WORDS, builtin.objects + COMMON_WORDS
    builtin.expect(builtin.count == 1)
    source = builtin.arguments[0]
    builtin.expect(builtin.is_tensor(source))
    builtin.expect(builtin.read(source, slots.spec) == specs[0])
    start = as_integer(builtin.read(source, slots.offset)).to(I64) * words[2] + words[4]
    builtin.expect(start % words[3] == index(0))
    offset = builtin.checked(new_integer(start // words[3]))
    made = builtin.new_tensor(specs[1], retain(builtin.read(source, slots.storage)), offset, offset)
    release(offset)
    finish(made)


def shift_of(view: Action) -> int:
    """The bytes from a view's operand to its result."""
    shift: int = view.recipe[0]
    return shift


def view(source: Spec, spec: Spec, shift: int) -> Action:
    """The view that starts `shift` bytes after its operand does."""
    words = id(source), id(spec), source.dtype.itemsize, spec.dtype.itemsize, shift
    run = native.builtin(native.table(words, (source, spec)), _view)
    return Action("view", run, Call(f"+{shift}", [spec], [source]), (shift,))
