"""Plans random fills. Every call's first operand says which stream to draw from.

Results are filled in memory order. Tensor operands must be laid out as the result is.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from rushlight.backends import Call
from rushlight.backends.counters import Counter, DefaultState, default_counter
from rushlight.backends.cuda import lines
from rushlight.backends.cuda import map as maps
from rushlight.backends.cuda.arrays import sorting_order
from rushlight.backends.cuda.launch import bind
from rushlight.compiler.types import U32, U64, Type
from rushlight.compiler.values import Value
from rushlight.core import dtypes
from rushlight.core.plans import Launch
from rushlight.core.strides import like
from rushlight.kernels.cuda import random as kernels
from rushlight.kernels.reductions import SUM

Formula = Callable[..., Any]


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
        return lambda into, *operands: copy(into, draw(*operands))

    def refused(*arguments: Any) -> NoReturn:
        raise RuntimeError(f"{call.name}: {refusal}")

    launch = bind(
        call._replace(operands=[int, *call.operands]),
        kernel,
        sizes,
        items=result.numel * (2 if result.dtype.is_complex else 1),
        refused=refused if refusal else None,
    )
    at = int(call.in_place)

    def run(*arguments: Any) -> Any:
        state = arguments[at]
        counter = default_counter(result.device) if type(state) is DefaultState else state
        if not isinstance(counter, Counter):
            raise RuntimeError(
                f"{call.name}: a tensor on {result.device} needs a Generator(device='cuda'), "
                "but this generator is on the CPU"
            )
        place = _signed(counter.seed), _signed(counter.offset)
        counter.offset = (counter.offset + 1) % (1 << 64)
        return launch(*arguments[:at], *place, *arguments[at + 1 :])

    return run


def fill(call: Call, formula: Formula, wide: bool) -> Launch:
    """A formula of one word for each element; `wide` words have 64 bits."""
    word, kinds = U64 if wide else U32, tuple(call.operands[1:])
    return _drawing(call, (kernels.fill, formula, _stored(call), word, kinds))


def normal(call: Call, transform: Formula) -> Launch:
    """`transform(standard normal, mean, std)` for each element."""
    return _drawing(call, (kernels.normal, transform, _stored(call)))


def coins(call: Call) -> Launch:
    kernel = kernels.coins, _stored(call), call.operands[1].dtype.element
    return _drawing(call, kernel, "every probability must be between 0 and 1")


def each(call: Call, sampler: Formula, refusal: str = "") -> Launch:
    """`sampler(stream, parameter)`. `refusal` is the message for a negative parameter."""
    kernel = kernels.each, sampler, _stored(call), call.operands[1].dtype.element, bool(refusal)
    return _drawing(call, kernel, refusal)


def _word_itself(stored: Type, word: Value) -> Value:
    return word


def permutation(call: Call) -> Launch:
    """The order that sorts random 64-bit words."""
    (result,) = call.results
    draw = fill(Call(call.name, [result.fresh(dtypes.uint64)], [int]), _word_itself, True)
    deliver = maps.copy(call._replace(operands=[result.fresh(dtypes.int64)]))
    return lambda *arguments: deliver(*arguments[:-1], sorting_order(draw(arguments[-1])))


def categories(call: Call, refusal: str) -> Launch:
    (result,), weights = call.results, call.operands[1]
    samples, totals = result.shape[-1], weights.fresh(dtypes.float64)
    accumulate = lines.scan(Call(call.name, [totals], [weights]), weights.ndim - 1, SUM)
    draw = _drawing(
        call._replace(operands=[*call.operands, totals]),
        (kernels.categories, weights.dtype.element),
        refusal,
        [result.numel // samples, weights.shape[-1], samples],
    )
    return lambda state, weights: draw(state, weights, accumulate(weights))
