"""Kernels that fill memory from a generator. The stream is serial, so each is one item.

Words are made a chunk at a time and used while they are in the nearest cache.
"""

from __future__ import annotations

import operator
from collections import namedtuple
from collections.abc import Callable, Iterator

from rushlight.core.element_types import F64, I32, I64, U32, U64, Type
from rushlight.engine.cpu.random.twister import Twister
from rushlight.engine.cpu.task import Task
from rushlight.engine.formulas.distributions import (
    NORMAL_BLOCK,
    coin,
    integer,
    normal_blocks,
    normal_pair,
    unit,
)
from rushlight.engine.formulas.random_state import HAS_SPARE, SPARE
from rushlight.engine.formulas.rejection import parameter_count
from rushlight.engine.language.builder import target
from rushlight.engine.language.control import cases, loop, repeat, when
from rushlight.engine.language.memory import Index, Pointer, Variable, stack
from rushlight.engine.language.values import Value, constant, fold, iota, select, shuffle, smaller

Formula = Callable[..., Value]
_CHUNK = 1024
_SLACK = 64  # the generator and the widest vector may both run past a chunk's end
Sizes = namedtuple("Sizes", "rows weights samples")


class _Stream:
    """The generator that is the task's next operand, as words of one width."""

    def __init__(self, task: Task, word: Type = U64) -> None:
        self._twister = Twister(task.number(int), task.size())
        self._word, self._width = word, word.bytes // 4
        self._buffer = stack(U32, (_CHUNK + _SLACK) * self._width)
        self.has_spare = self._twister.state + HAS_SPARE
        self.spare = (self._twister.state + SPARE).cast(F64)

    def fetch(self, count: Index) -> None:
        self._twister.read(self._buffer, count * self._width)

    def words(self, at: Index, lanes: int = 1) -> Value:
        words = (self._buffer.cast(self._word) + at).load(lanes)
        return words if self._word is U32 else (words << 32) | (words >> 32)

    def chunks(self, size: Value) -> Iterator[tuple[Value, Value]]:
        """Fetch `size` words in parts, yielding each part's start and length."""
        for start in loop(0, size, _CHUNK):
            count = smaller(size - start, _CHUNK)
            self.fetch(count)
            yield start, count

    def vectors(self, size: Value, lanes: int) -> Iterator[tuple[Value, Value, Value]]:
        """Yield a position, its vector of words, and how many of those count."""
        for start, count in self.chunks(size):
            for at in loop(0, count, lanes):
                yield start + at, self.words(at, lanes), count - at

    def uniform(self) -> Value:
        return unit(self._twister.wide_word(self._buffer))

    def normal(self) -> Value:
        sample = Variable(self.spare.load())
        with when(self.has_spare.load() == 0):
            self.fetch(2)
            sample.value, self.spare[0] = normal_pair(self.words(1), self.words(0))
        self.has_spare[0] = self.has_spare.load() ^ 1
        return sample.value


def _store(place: Pointer, values: Value, count: Value) -> None:
    """Branching here spares compiling a formula twice."""
    for whole in cases(count >= values.lanes):
        place.store(values, None if whole else count)


def expand_seed(task: Task) -> None:
    _Stream(task).fetch(0)


def fill(task: Task, formula: Formula, stored: Type, word: Type, kinds: tuple[type, ...]) -> None:
    """Fills runs of elements, each given by its start and its length."""
    result, stream = task.pointer(stored), _Stream(task, word)
    lanes = target().lanes(U32)
    if formula is normal_blocks:
        lanes = max(2 * target().lanes(word), NORMAL_BLOCK)
    parameters = [task.number(kind) for kind in kinds]
    count = task.size()
    runs = task.table(2 * count)
    for run in loop(count):
        first = result + runs[2 * run]
        for at, words, left in stream.vectors(runs[2 * run + 1], lanes):
            _store(first + at, formula(stored, words, *parameters), left)


def few_normals(task: Task, transform: Formula, stored: Type) -> None:
    result, stream = task.pointer(stored), _Stream(task)
    parameters = task.number(float), task.number(float)
    for at in loop(task.size()):
        result[at] = transform(stream.normal(), *parameters)


def many_normals(task: Task, transform: Formula, stored: Type) -> None:
    """The stream of `few_normals`, a vector at a time. There must be at least two elements."""
    result, stream = task.pointer(stored), _Stream(task)
    parameters = task.number(float), task.number(float)
    size, lanes = task.size(), target().lanes(F64)
    head = stream.has_spare.load().to(I64)
    result[0] = transform(stream.spare.load(), *parameters)
    stream.has_spare[0] = 0
    paired = (size - head) & -2
    evens, odds = range(0, 2 * lanes, 2), range(1, 2 * lanes, 2)
    woven = [lane // 2 + lane % 2 * lanes for lane in range(2 * lanes)]
    for at, words, left in stream.vectors(paired, 2 * lanes):
        cosines, sines = normal_pair(shuffle(words, odds), shuffle(words, evens))
        _store(result + (head + at), transform(shuffle(cosines, woven, sines), *parameters), left)
    with when(head + paired < size):
        result[size - 1] = transform(stream.normal(), *parameters)


def coins(task: Task, stored: Type, given: Type) -> None:
    """Each element has a probability of its own; one outside [0, 1] is refused."""
    word = U64 if given is F64 else U32
    result, stream, chances = task.pointer(stored), _Stream(task, word), task.pointer(given)
    lanes = target().lanes(word)
    chance = Variable(constant(given.widened, 0, lanes))
    valid = Variable(chance.value == 0)
    for at, words, left in stream.vectors(task.size(), lanes):
        for whole in cases(left >= lanes):
            chance.value = (chances + at).load(lanes, None if whole else left).widen()
        valid.value &= (chance.value >= 0) & (chance.value <= 1)
        _store(result + at, coin(stored, words, chance.value), left)
    task.refuse_if(~fold(valid.value, operator.and_))


def each(task: Task, sampler: Formula, stored: Type, given: Type, checked: bool) -> None:
    """A sample for each row of parameters. With `checked`, a negative or NaN first is refused."""
    result, stream, parameters = task.pointer(stored), _Stream(task), task.pointer(given)
    width = parameter_count(sampler)
    for at in loop(task.size()):
        row = [parameters[at * width + column].to(F64) for column in range(width)]
        if checked:
            task.refuse_if(~(row[0] >= 0))
        result[at] = sampler(stream, *row)


def _swap(items: Pointer, a: Value, b: Value) -> None:
    items[a], items[b] = items[b], items[a]


def shuffle_forward(task: Task, stored: Type) -> None:
    """Swaps each of 0, 1, 2… with a later one."""
    result, stream, size = task.pointer(stored), _Stream(task, U32), task.size()
    lanes, partners = target().lanes(I64), stack(I64, _CHUNK + _SLACK)
    for at in loop(0, size, lanes):
        _store(result + at, iota(I64, lanes) + at, size - at)
    for start, count in stream.chunks(size - 1):
        for at in loop(0, count, lanes):
            own = iota(I64, lanes) + (start + at)
            (partners + at).store(integer(I64, stream.words(at, lanes), own, size - own))
        for at in loop(count):
            (result + partners[smaller(at + _SLACK, count - 1)]).prefetch()
            _swap(result, start + at, partners[at])


def shuffle_inward(task: Task, stored: Type) -> None:
    """Inserts each number at a random earlier place, with words wide enough for any size."""
    result, stream, size = task.pointer(stored), _Stream(task), task.size()
    for at, word, _ in stream.vectors(size, 1):
        result[at] = at
        _swap(result, at, (word % (at + 1).to(U64)).to(I64))


def _accumulate(task: Task, weights: Pointer, totals: Pointer, size: Value) -> None:
    """Running sums as fractions of the whole."""
    total = Variable(constant(totals.type, 0))
    for at in loop(size):
        weight = weights[at].widen()
        task.refuse_if(~(weight >= 0))
        totals[at] = total.value = total.value + weight
    task.refuse_if(~((total.value > 0) & (total.value < totals.type.highest)))
    lanes = target().lanes(totals.type)
    for at in loop(0, size, lanes):
        (totals + at).store((totals + at).load(lanes) / total.value)


def categories(task: Task, stored: Type) -> None:
    """For each row of weights, samples of its indices with replacement."""
    result, stream, weights = task.pointer(I64), _Stream(task), task.pointer(stored)
    sizes = task.read(Sizes)
    totals = task.scratch(stored.widened, sizes.weights + _SLACK)
    lanes = 2 * target().lanes(I32)  # searches side by side hide each other's waits
    for row in loop(sizes.rows):
        _accumulate(task, weights + row * sizes.weights, totals, sizes.weights)
        for at, words, left in stream.vectors(sizes.samples, lanes):
            sought = unit(words)
            first, length = Variable(constant(I32, 0, lanes)), Variable(sizes.weights)
            with repeat() as leave_if:
                leave_if(length.value <= 1)
                half = length.value >> 1
                middle = first.value + half.to(I32)
                before = totals.gather(middle - 1, middle > 0).to(F64)
                first.value = select(before < sought, middle, first.value)
                length.value -= half
            _store(result + (row * sizes.samples + at), first.value, left)
