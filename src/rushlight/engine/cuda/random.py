"""Random fills from Philox4x32-10 (Salmon and others, 2011), whose words follow from a counter.

The key is the seed. The counter holds the launch's number, the element's place in memory, and how
many draws that element has had, so no value depends on which thread finds it.

Every call's first operand says which stream to draw from. Results are filled in memory order, and
tensor operands must be laid out as the result is.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from rushlight.core import dtypes
from rushlight.core.element_types import F64, I64, U32, U64, Type
from rushlight.core.plans import Launch
from rushlight.core.strides import like
from rushlight.engine.cuda import map as maps
from rushlight.engine.cuda import scans
from rushlight.engine.cuda.arrays import sorter
from rushlight.engine.cuda.launch import bind
from rushlight.engine.cuda.searching import first_where
from rushlight.engine.cuda.thread import Size, Thread, divided
from rushlight.engine.formulas.distributions import coin, normal_pair, unit
from rushlight.engine.formulas.reductions import SUM
from rushlight.engine.formulas.rejection import parameter_count
from rushlight.engine.language.memory import Variable
from rushlight.engine.language.values import Value, select, smaller
from rushlight.engine.planning.counters import Counter, DefaultState, default_counter
from rushlight.engine.planning.refusal import Refusal
from rushlight.engine.runtime.program import Call
from rushlight.engine.runtime.tracing import joined, library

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


def fill_kernel(
    thread: Thread, formula: Formula, stored: Type, word: Type, kinds: tuple[type, ...]
) -> None:
    result, stream = thread.pointer(stored), _Stream(thread)
    parameters = [thread.number(kind) for kind in kinds]
    for at in thread.items():
        result[at] = formula(stored, stream.start(at).words(word)[0], *parameters)


def normal_kernel(thread: Thread, transform: Formula, stored: Type) -> None:
    result, stream = thread.pointer(stored), _Stream(thread)
    parameters = [thread.number(float).to(stored.widened) for _ in range(2)]
    for at in thread.items():
        result[at] = transform(stream.start(at).normal(U64 if stored is F64 else U32), *parameters)


def coins_kernel(thread: Thread, stored: Type, given: Type) -> None:
    """Each element has a probability of its own; one outside [0, 1] is refused."""
    result, stream, chances = thread.pointer(stored), _Stream(thread), thread.reader(given, F64)
    for at in thread.items():
        chance = chances(at)
        thread.refuse_if(~((chance >= 0) & (chance <= 1)))
        result[at] = coin(stored, stream.start(at).words(U64)[0], chance)


def each_kernel(thread: Thread, sampler: Formula, stored: Type, given: Type, checked: bool) -> None:
    """A sample for each row of parameters. With `checked`, a negative or NaN first is refused."""
    result, stream, parameters = thread.pointer(stored), _Stream(thread), thread.reader(given, F64)
    width = parameter_count(sampler)
    for at in thread.items():
        row = [parameters(at * width + column) for column in range(width)]
        if checked:
            thread.refuse_if(~(row[0] >= 0))
            row[0] = select(row[0] >= 0, row[0], 1)  # or a sampler might never accept a draw
        result[at] = sampler(stream.start(at), *row)


class _Categories(NamedTuple):
    rows: Size
    size: Size  # the categories in a row
    samples: Size  # from each row


def categories_kernel(thread: Thread, stored: Type) -> None:
    """Samples of each row's indices, given its weights and their running sums."""
    result, stream = thread.pointer(I64), _Stream(thread)
    weights, totals = thread.reader(stored, F64), thread.pointer(F64)
    rows, size, samples = thread.named(_Categories)
    for at in thread.items(rows * size):
        thread.refuse_if(~(weights(at) >= 0))
    for at in thread.items(rows * samples):
        row = totals + divided(at, samples)[0] * size
        whole = row[size - 1]
        thread.refuse_if(~((whole > 0) & (whole < math.inf)))
        sought = stream.start(at).uniform() * whole
        result[at] = smaller(first_where(size, lambda place: row[place] > sought), size - 1)  # noqa: B023


def _signed(word: int) -> int:
    return word - (word >> 63 << 64)


def _stored(call: Call) -> Type:
    stored: Type = call.results[0].dtype.element
    return stored


def _drawing(
    call: Call, kernel: tuple[Any, ...], refusal: str = "", sizes: Sequence[int] = ()
) -> Launch:
    """The launch takes the seed and its own number in place of the stream."""
    (result,) = call.results
    if call.in_place and (result.first or not result.is_dense):
        dense = like(result)
        draw = _drawing(call._replace(results=[dense], in_place=False), kernel, refusal, sizes)
        copy = maps.copy(Call(call.name, [result], [dense], in_place=True))
        return joined(call.arguments, lambda into, *operands: copy(into, draw(*operands)))

    launch = bind(
        call._replace(operands=[int, *call.operands]),
        kernel,
        sizes,
        items=result.numel * (2 if result.dtype.is_complex else 1),
        refused=Refusal(RuntimeError, (f"{call.name}: {refusal}",)) if refusal else None,
    )
    at = int(call.in_place)

    def advance(state: Any) -> tuple[int, int]:
        counter = default_counter(result.device) if type(state) is DefaultState else state
        if not isinstance(counter, Counter):
            raise RuntimeError(
                f"{call.name}: a tensor on {result.device} needs a Generator(device='cuda'), "
                "but this generator is on the CPU"
            )
        place = _signed(counter.seed), _signed(counter.offset)
        counter.offset = (counter.offset + 1) % (1 << 64)
        return place

    place = library(Call("draw", [int, int], [int]), advance, is_sure=True)

    def run(*arguments: Any) -> Any:
        return launch(*arguments[:at], *place(arguments[at]), *arguments[at + 1 :])

    return joined(call.arguments, run)


def fill(call: Call, formula: Formula, wide: bool) -> Launch:
    """A formula of one word for each element; `wide` words have 64 bits."""
    word, kinds = U64 if wide else U32, tuple(call.operands[1:])
    return _drawing(call, (fill_kernel, formula, _stored(call), word, kinds))


def normal(call: Call, transform: Formula) -> Launch:
    """`transform(standard normal, mean, std)` for each element."""
    return _drawing(call, (normal_kernel, transform, _stored(call)))


def coins(call: Call) -> Launch:
    kernel = coins_kernel, _stored(call), call.operands[1].dtype.element
    return _drawing(call, kernel, "every probability must be between 0 and 1")


def each(call: Call, sampler: Formula, refusal: str = "") -> Launch:
    """`sampler(stream, *parameters)`. `refusal` is the message for a negative parameter."""
    kernel = each_kernel, sampler, _stored(call), call.operands[1].dtype.element, bool(refusal)
    return _drawing(call, kernel, refusal)


def _word_itself(stored: Type, word: Value) -> Value:
    return word


def permutation(call: Call) -> Launch:
    """The order that sorts random 64-bit words."""
    (result,) = call.results
    draw = fill(Call(call.name, [result.fresh(dtypes.uint64)], [int]), _word_itself, True)
    deliver = maps.copy(call._replace(operands=[result.fresh(dtypes.int64)]))
    order = sorter(result.fresh(dtypes.uint64))
    return joined(call.arguments, lambda *given: deliver(*given[:-1], order(draw(given[-1]))))


def categories(call: Call, refusal: str) -> Launch:
    (result,), weights = call.results, call.operands[1]
    samples, totals = result.shape[-1], weights.fresh(dtypes.float64)
    accumulate = scans.scan(Call(call.name, [totals], [weights]), weights.ndim - 1, SUM)
    draw = _drawing(
        call._replace(operands=[*call.operands, totals]),
        (categories_kernel, weights.dtype.element),
        refusal,
        _Categories(result.numel // samples, weights.shape[-1], samples),
    )
    return joined(call.operands, lambda state, weights: draw(state, weights, accumulate(weights)))
