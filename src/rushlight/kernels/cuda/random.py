"""Random fills from Philox4x32-10 (Salmon and others, 2011), whose words follow from a counter.

The key is the seed. The counter holds the launch's number, the element's place in memory, and how
many draws that element has had, so no value depends on which thread finds it.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from rushlight.compiler.memory import Variable
from rushlight.compiler.types import F64, I64, U32, U64, Type
from rushlight.compiler.values import Value, smaller
from rushlight.kernels.cuda.index import first_where
from rushlight.kernels.cuda.thread import Thread, divided
from rushlight.kernels.distributions import coin, normal_pair, unit

Formula = Callable[..., Value]
_MULTIPLIERS, _KEY_STEPS, _ROUNDS = (0xD2511F53, 0xCD9E8D57), (0x9E3779B9, 0xBB67AE85), 10
_DRAWS_BITS = 20  # of the counter's upper half; the other 44 are the element's


def _halves(word: Value) -> tuple[Value, Value]:
    return word.to(U32), (word.to(U64) >> 32).to(U32)


def philox(counter: Sequence[Value], key: Sequence[Value]) -> Sequence[Value]:
    """Four 32-bit words, from four of the counter and two of the key."""
    for _ in range(_ROUNDS):
        low, high = _halves(counter[0].to(U64) * _MULTIPLIERS[0])
        other_low, other_high = _halves(counter[2].to(U64) * _MULTIPLIERS[1])
        counter = other_high ^ counter[1] ^ key[0], other_low, high ^ counter[3] ^ key[1], low
        key = key[0] + _KEY_STEPS[0], key[1] + _KEY_STEPS[1]
    return counter


class _Stream:
    """The draws of one element at a time. The next two operands are the seed and the launch's number."""

    def __init__(self, thread: Thread) -> None:
        self._key, self._launch = _halves(thread.number(int)), _halves(thread.number(int))
        self._draw = Variable(0)

    def start(self, element: Value) -> _Stream:
        self._draw.value = element << _DRAWS_BITS
        return self

    def words(self, word: Type) -> Sequence[Value]:
        """Two words of 32 or 64 bits."""
        found = philox((*self._launch, *_halves(self._draw.value)), self._key)
        self._draw.value += 1
        if word is U32:
            return found[:2]
        return [found[at].to(U64) | found[at + 1].to(U64) << 32 for at in (0, 2)]

    def uniform(self) -> Value:
        return unit(self.words(U64)[0])

    def normal(self, word: Type = U64) -> Value:
        return normal_pair(*self.words(word))[0]


def fill(
    thread: Thread, formula: Formula, stored: Type, word: Type, kinds: tuple[type, ...]
) -> None:
    result, stream = thread.pointer(stored), _Stream(thread)
    parameters = [thread.number(kind) for kind in kinds]
    for at in thread.items():
        result[at] = formula(stored, stream.start(at).words(word)[0], *parameters)


def normal(thread: Thread, transform: Formula, stored: Type) -> None:
    result, stream = thread.pointer(stored), _Stream(thread)
    parameters = [thread.number(float).to(stored.widened) for _ in range(2)]
    for at in thread.items():
        result[at] = transform(stream.start(at).normal(U64 if stored is F64 else U32), *parameters)


def coins(thread: Thread, stored: Type, given: Type) -> None:
    """Each element has a probability of its own; one outside [0, 1] is refused."""
    result, stream, chances = thread.pointer(stored), _Stream(thread), thread.reader(given, F64)
    for at in thread.items():
        chance = chances(at)
        thread.refuse_if(~((chance >= 0) & (chance <= 1)))
        result[at] = coin(stored, stream.start(at).words(U64)[0], chance)


def each(thread: Thread, sampler: Formula, stored: Type, given: Type, checked: bool) -> None:
    """A sample for each parameter. With `checked`, one that is negative or NaN is refused."""
    result, stream, parameters = thread.pointer(stored), _Stream(thread), thread.reader(given, F64)
    for at in thread.items():
        parameter = parameters(at)
        if checked:
            thread.refuse_if(~(parameter >= 0))
        result[at] = sampler(stream.start(at), parameter)


def categories(thread: Thread, stored: Type) -> None:
    """Samples of each row's indices, given its weights and their running sums."""
    result, stream = thread.pointer(I64), _Stream(thread)
    weights, totals = thread.reader(stored, F64), thread.pointer(F64)
    rows, size, samples = thread.sizes(3)
    for at in thread.items(rows * size):
        thread.refuse_if(~(weights(at) >= 0))
    for at in thread.items(rows * samples):
        row = totals + divided(at, samples)[0] * size
        whole = row[size - 1]
        thread.refuse_if(~((whole > 0) & (whole < math.inf)))
        sought = stream.start(at).uniform() * whole
        result[at] = smaller(first_where(size, lambda place: row[place] > sought), size - 1)  # noqa: B023
