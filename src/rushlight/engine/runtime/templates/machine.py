"""The builtin that makes a plan from a template, in place of the planner.

It splits a planner's key into a *kind* and its *numbers*: the sizes, strides and integers other than
-1, 0 and 1. It then tries each template of that kind. A template's words are:

    header   see Header
    bounds   the least and the greatest value of each of the key's numbers
    sums     further numbers, each one Sum of two earlier ones, with its own bounds
    places   the objects that the steps start with
    steps    each: what to do, the place for its object, how many words follow, and those words
"""

from __future__ import annotations

from array import array
from typing import Any, NamedTuple

from rushlight.core.element_types import ADDRESS, F64, I32, I64
from rushlight.core.plans import Launch
from rushlight.core.spec import Spec
from rushlight.engine.language.control import call, cases, finish, loop, repeat, when
from rushlight.engine.language.memory import Pointer, Variable, stack
from rushlight.engine.language.values import Value, index, intrinsic, larger, select
from rushlight.engine.runtime import native
from rushlight.engine.runtime.objects import (
    COMMON_WORDS,
    DEFINITION,
    NONE,
    NULL,
    Builtin,
    Slots,
    contents,
    field,
    has_references,
    new_integer,
    release,
    retain,
)
from rushlight.engine.runtime.templates.symbols import (
    ADD,
    BIT_LENGTH,
    FLOOR_DIVIDE,
    LARGEST,
    MULTIPLY,
    POWER_OF_TWO,
)

MOST_WORDS = 512  # of a kind
MOST_NUMBERS = MOST_PLACES = 2048
# Most new sizes never come again, and a kept plan is work for the garbage collector. So a plan is
# kept only once its key has come so often. Each word has a key's hash, with its count in the low bits.
_KEPT_AT, _SIGHTING_BITS = 8, 13  # the first is a power of two
_sightings = array("q", bytes(8 << _SIGHTING_BITS))
_MIXER = 0x2545F4914F6CDD1D
_TUPLE_FLAG = 1 << 26
_SPEC, _FLOAT, _TUPLE, _HUGE = range(3, 7)  # in a kind; -2 and 2 stand for numbers
_SPEC_FIELDS = ("dtype", "device", "layout", "shape", "strides")

(
    INTEGER,  # ~position of a number
    REAL,  # the same
    TUPLE,  # the items' places
    SUBTUPLE,  # the places of a subclass of tuple, and of the items
    CALL,  # the places of a function and its arguments
    C_CALL,  # the address of a C function that gives a new reference, and its two arguments' places
    SET,  # the places of an object, an attribute's name, and its value
    INSTANCE,  # a class's place, then the offset of each slot and the place of its value
    TABLE,  # a model's place, then each word that differs: its index, and a place or ~position
    LAUNCH,  # a table's place
    RECYCLE,  # a list's place, a count, the places of so many things to keep, then as for TABLE
    SKIP,  # how many words to skip, unless the step's own place holds None
    GIVE,  # nothing: the step's own place holds the plan
) = range(13)


class Header(NamedTuple):
    sums: Any
    places: Any


class Sum(NamedTuple):
    """`(left_scale * left + left_shift) op (right…)`. The first three are integers."""

    op: Any
    left: Any
    right: Any
    left_scale: Any
    left_shift: Any
    right_scale: Any
    right_shift: Any
    low: Any
    high: Any


class _Words(NamedTuple):
    """The builtin's own table."""

    templates: Any  # a dict from each kind to a list
    unmatched: Any  # `function(key, kind, numbers)`; both are empty if the key is too long
    keep: Any  # `function(key, plan)`
    spec: Any
    int: Any
    float: Any
    sightings: Any  # the address of that array's words


def _items(sequence: Value) -> Value:
    """The length of a tuple or a list."""
    return field(sequence, object.__basicsize__).cast(I64).load()


def _item(sequence: Value, at: Value) -> Value:
    return field(sequence, tuple.__basicsize__)[at]


def _within(number: Value, low: Value, high: Value) -> Value:
    """False for NaN."""
    return (low <= number) & (number <= high)


def _rarer(op: Value, left: Value, right: Value) -> Value:
    """A quotient, or a conversion between a number and its float64's exponent."""
    quotient = left / right
    length = larger((left.bits_as(I64) >> 52 & 2047) - 1022, 0).to(F64)
    power = (left.to(I64) + 1023 << 52).bits_as(F64)
    divided = select(op == FLOOR_DIVIDE, intrinsic("floor", quotient), quotient)
    return select(op == BIT_LENGTH, length, select(op == POWER_OF_TWO, power, divided))


class _Machine(Builtin):
    def __init__(self, slots: Slots, spec_fields: tuple[int, ...]) -> None:
        super().__init__(slots, is_watched=False)
        self.spec_fields, self.key = spec_fields, self.arguments[0]
        self.own = _Words(
            *(self.objects + (COMMON_WORDS + at) for at in range(len(_Words._fields)))
        )
        # Reading stops only after the item that passes MOST_WORDS, and a spec has 133 at most.
        self.kind, self.length = stack(I64, 2 * MOST_WORDS), Variable(0)
        self.numbers, self.found = stack(F64, MOST_NUMBERS), Variable(0)
        self.places, self.specs = stack(ADDRESS, MOST_PLACES), Variable(0)  # the key's come first

    def invoke(self, function: Value, *arguments: Value) -> Value:
        return call(
            "PyObject_Vectorcall",
            ADDRESS,
            function,
            _listed(arguments),
            index(len(arguments)),
            NULL,
        )

    def add_to_kind(self, *words: Value | int) -> None:
        for word in words:
            self.kind[self.length.value] = index(word).to(I64)
            self.length.value += 1

    def read_number(self, number: Value) -> None:
        """-1, 0, 1 and huge values belong to the kind. Of any other, only the sign does."""
        for varies in cases(abs(number) > 1):
            if not varies:
                self.add_to_kind(number)
                continue
            for huge in cases(abs(number) > LARGEST):
                if huge:
                    self.add_to_kind(_HUGE, number)
                else:
                    self.add_to_kind(select(number > 0, index(2), -2))
                    self.numbers[self.found.value] = number.to(F64)
                    self.found.value += 1

    def read_spec(self, spec: Value) -> None:
        *fixed, shape, strides = (self.read(spec, offset) for offset in self.spec_fields)
        self.places[self.specs.value] = spec
        self.specs.value += 1
        ndim = _items(shape)
        self.add_to_kind(_SPEC, *fixed, ndim)
        for at in loop(2 * ndim):
            size = _item(select(at < ndim, shape, strides), select(at < ndim, at, at - ndim))
            self.read_integer(size)

    def read_integer(self, integer: Value) -> None:
        """One that needs more than 64 bits is compared by its address."""
        overflow = stack(I32, 1)
        number = call("PyLong_AsLongLongAndOverflow", I64, integer, overflow.address)
        for fits in cases(overflow.load() == 0):
            self.read_number(number) if fits else self.add_to_kind(integer)

    def read_key(self) -> Value:
        """Walks nested tuples, first item first. Returns whether the key was short enough."""
        waiting, count, fits = stack(ADDRESS, MOST_WORDS), Variable(1), Variable(1)
        waiting[0] = self.key
        with repeat() as leave_if:
            leave_if((count.value == 0) | (fits.value == 0))
            count.value -= 1
            thing, before = waiting[count.value], self.length.value
            cls = self.read(thing, self.slots.cls)
            with when(cls == self.own.spec.load()):
                self.read_spec(thing)
            with when(cls == self.own.int.load()):
                self.read_integer(thing)
            with when(cls == self.own.float.load()):
                self.add_to_kind(_FLOAT, call("PyFloat_AsDouble", F64, thing).bits_as(I64))
            with when(self.length.value == before):  # it was none of those
                for is_tuple in cases(call("PyType_GetFlags", I32, cls) & _TUPLE_FLAG != 0):
                    if not is_tuple:
                        self.add_to_kind(thing)
                        continue
                    size = _items(thing)
                    self.add_to_kind(_TUPLE, cls, size)
                    fits.value = (count.value + size <= MOST_WORDS).to(I64)
                    for at in loop(size * fits.value):
                        waiting[count.value] = _item(thing, size - 1 - at)
                        count.value += 1
            fits.value &= (self.length.value <= MOST_WORDS).to(I64)
        return fits.value != 0

    def passes(self, words: Pointer) -> Value:
        """Computes a template's further numbers, and says whether all are within their bounds."""
        header, numbers, given = Header(words[0], words[1]), self.numbers, self.found.value
        bounds, at, end = (words + len(header)).cast(F64), Variable(0), given + header.sums
        with repeat() as leave_if:
            here = at.value
            leave_if(here == given)
            leave_if(~_within(numbers[here], bounds[2 * here], bounds[2 * here + 1]))
            at.value += 1
        with when(at.value == given), repeat() as leave_if:
            leave_if(at.value == end)
            start = bounds + (2 * given + (at.value - given) * len(Sum._fields))
            step = Sum(*(start.cast(I64 if k < 3 else F64)[k] for k in range(len(Sum._fields))))
            left = step.left_scale * numbers[step.left] + step.left_shift
            right = step.right_scale * numbers[step.right] + step.right_shift
            result = Variable(select(step.op == ADD, left + right, left * right))
            with when(step.op > MULTIPLY):
                result.value = _rarer(step.op, left, right)
            leave_if(~_within(result.value, step.low, step.high))
            numbers[at.value] = result.value
            at.value += 1
        return at.value == end

    def patch(self, table: Value, patches: Pointer, count: Value) -> None:
        """Each pair of words has an index in the table, and a place or the ~position of a number."""
        for at in loop(0, count, 2):
            source = patches[at + 1]
            for is_number in cases(source < 0):
                word = self.numbers[~source] if is_number else self.places[source]
                contents(table)[patches[at]] = word.to(I64)

    def recycled(self, last: Value, items: Value, given: Pointer, count: Value) -> Value:
        """The template's last launch, rewritten, or None if anything else still refers to it.

        The list holds that launch, its table and what the table keeps. Making and freeing the three
        would double the cost of a new size.
        """
        answer = Variable(self.objects[NONE])
        with when(_items(last) == 3):
            launch, table, kept = (
                call("PyList_GetItem", ADDRESS, last, index(at)) for at in range(3)
            )
            with when(
                has_references(launch, 1) & has_references(table, 2) & has_references(kept, 2)
            ):
                answer.value = launch
        result = retain(answer.value)
        with when(result != self.objects[NONE]):
            table, kept = (call("PyList_GetItem", ADDRESS, last, index(at)) for at in (1, 2))
            self.patch(table, given + items, count - items)
            for at in loop(items):
                previous = _item(kept, at)
                field(kept, tuple.__basicsize__)[at] = retain(self.places[given[at]])
                release(previous)
        return result

    def filled(self, empty: Value, given: Pointer, count: Value) -> Value:
        """A new tuple, which may be null, with the objects at the given places as its items."""
        for at in loop(select(empty != 0, count, 0)):
            field(empty, tuple.__basicsize__)[at] = retain(self.places[given[at]])
        return empty

    def made_by(self, op: Value, count: Value, given: Pointer) -> Value:
        """The new reference that a step makes, or null with an exception."""
        places, made, gathered = self.places, Variable(NULL), stack(ADDRESS, MOST_WORDS)
        with when(op == INTEGER):
            made.value = new_integer(self.numbers[~given[0]].to(I64))
        with when(op == REAL):
            made.value = call("PyFloat_FromDouble", ADDRESS, self.numbers[~given[0]])
        with when(op == TUPLE):
            made.value = self.filled(call("PyTuple_New", ADDRESS, count), given, count)
        with when(op == SUBTUPLE):
            empty = call("PyType_GenericAlloc", ADDRESS, places[given[0]], count - 1)
            made.value = self.filled(empty, given + 1, count - 1)
        with when(op == C_CALL):
            made.value = call(given.cast(ADDRESS)[0], ADDRESS, places[given[1]], places[given[2]])
        with when(op == SET):
            failed = call("PyObject_SetAttr", I32, *(places[given[at]] for at in range(3)))
            with when(failed == 0):
                made.value = retain(self.objects[NONE])
        with when(op == CALL):
            for at in loop(count):
                gathered[at] = places[given[at]]
            rest = (gathered + 1).address
            made.value = call("PyObject_Vectorcall", ADDRESS, gathered[0], rest, count - 1, NULL)
        with when(op == INSTANCE):
            made.value = call("PyType_GenericAlloc", ADDRESS, places[given[0]], index(0))
            for at in loop(1, select(made.value != 0, count, 0), 2):
                field(made.value, given[at]).store(retain(places[given[at + 1]]))
        with when(op == TABLE):
            model = places[given[0]]
            cls, size = self.read(model, self.slots.cls), call("PyBytes_Size", I64, model)
            made.value = call("PyType_GenericAlloc", ADDRESS, cls, size)
            with when(made.value != 0):
                call("memcpy", ADDRESS, contents(made.value).address, contents(model).address, size)
                self.patch(made.value, given + 1, count - 1)
        with when(op == RECYCLE):
            made.value = self.recycled(places[given[0]], given[1], given + 2, count - 2)
        with when(op == LAUNCH):
            table = places[given[0]]
            definition = contents(table).cast(ADDRESS)[DEFINITION]
            made.value = call("PyCFunction_NewEx", ADDRESS, definition, table, NULL)
        return made.value

    def build(self, words: Pointer) -> Value:
        """The plan, or null with an exception. A place owns its object if a step has filled it."""
        header, places, first = Header(words[0], words[1]), self.places, self.specs.value
        start = words + (len(header) + 2 * self.found.value + header.sums * len(Sum._fields))
        for at in loop(first, header.places):
            places[at] = start.cast(ADDRESS)[at]
        cursor, plan = Variable(header.places), Variable(NULL)
        with repeat() as leave_if:
            op, place, count = (start[cursor.value + at] for at in range(3))
            given = start + (cursor.value + 3)
            cursor.value += 3 + count
            with when(op == GIVE):
                plan.value = retain(places[place])
            leave_if(op == GIVE)
            made = Variable(self.objects[NONE])
            for skips in cases(op == SKIP):
                if skips:
                    cursor.value += select(places[place] != made.value, given[0], 0)
                else:
                    made.value = self.made_by(op, count, given)
                    release(places[place])
                    places[place] = made.value
            leave_if(made.value == 0)
        for back in loop(header.places - first):
            at = header.places - 1 - back
            with when(start[at] == 0):
                release(places[at])
        return plan.value

    def try_templates(self, kind: Value) -> None:
        """Returns from the builtin with the plan of the first template that the numbers pass."""
        templates = call("PyDict_GetItem", ADDRESS, self.own.templates.load(), kind)
        with when(templates != 0):
            for at in loop(call("PyList_Size", I64, templates)):
                template = call("PyList_GetItem", ADDRESS, templates, at)
                with when(self.passes(contents(template))):
                    release(kind)
                    plan = self.build(contents(retain(template)))  # a collection may drop it
                    release(template)
                    self.checked(plan)
                    with when(self.sightings(template) == _KEPT_AT):
                        kept = self.invoke(self.own.keep.load(), self.key, plan)
                        release(self.checked(kept, plan))
                    finish(plan)

    def sightings(self, template: Value) -> Value:
        """Counts this key, unless another has taken its word meanwhile. Wraps after `_KEPT_AT`."""
        mixed = Variable(template.to(I64) * _MIXER)
        for at in loop(self.found.value):
            mixed.value = ((mixed.value >> 29 ^ mixed.value) + self.numbers[at].to(I64)) * _MIXER
        place = mixed.value >> 64 - _SIGHTING_BITS & (1 << _SIGHTING_BITS) - 1
        word, name = Pointer(I64, self.own.sightings.load()) + place, mixed.value & -_KEPT_AT
        count = select(word.load() & -_KEPT_AT == name, word.load() - name, 0) + 1
        word.store(name + count % _KEPT_AT)
        return count


def _listed(arguments: tuple[Value, ...]) -> Value:
    listed = stack(ADDRESS, len(arguments))
    for at, argument in enumerate(arguments):
        listed[at] = argument
    return listed.address


def _from_template(slots: Slots, spec_fields: tuple[int, ...]) -> None:
    machine = _Machine(slots, spec_fields)
    word = select(machine.read_key(), index(8), 0)  # bytes; a key that is too long gives none

    def as_bytes(words: Pointer, count: Value, *held: Value) -> Value:
        made = call("PyBytes_FromStringAndSize", ADDRESS, words.address, count * word)
        return machine.checked(made, *held)

    kind = as_bytes(machine.kind, machine.length.value)
    machine.try_templates(kind)
    numbers = as_bytes(machine.numbers, machine.found.value, kind)
    plan = machine.invoke(machine.own.unmatched.load(), machine.key, kind, numbers)
    release(kind)
    release(numbers)
    finish(plan)


def bind(templates: dict[bytes, list[Any]], unmatched: Launch, keep: Launch) -> Launch:
    """A function from a planner's key to its plan."""
    objects = _Words(templates, unmatched, keep, Spec, int, float, None)
    table = native.table([*map(id, objects[:-1]), _sightings.buffer_info()[0]], objects)
    spec_fields = tuple(native.slot_of(Spec, name) for name in _SPEC_FIELDS)
    return native.builtin(table, _from_template, spec_fields)
