"""Plans random fills. Every call's first operand is a generator's state, as an int.

Results are filled in memory order. Tensor operands must be laid out as the result is.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from rushlight.core.element_types import F64, U32, U64, Type
from rushlight.core.plans import Launch
from rushlight.core.spec import Spec
from rushlight.core.strides import like
from rushlight.engine.cpu.launch import bind
from rushlight.engine.cpu.map import plan as maps
from rushlight.engine.cpu.random import kernels, twister
from rushlight.engine.formulas import distributions
from rushlight.engine.formulas.distributions import NORMAL_BLOCK
from rushlight.engine.language import jit
from rushlight.engine.runtime.program import Call
from rushlight.engine.runtime.tracing import composed

Formula = Callable[..., Any]
_WIDE_SHUFFLE = (2**32 - 1) // 20  # from here on, 32-bit words would be visibly biased


def _components(spec: Spec) -> int:
    return spec.numel * (2 if spec.dtype.is_complex else 1)


def _stored(call: Call) -> Type:
    stored: Type = call.results[0].dtype.element
    return stored


def _drawing(
    call: Call, kernel: tuple[Any, ...], sizes: Sequence[int], refusal: str = ""
) -> Launch:
    def refused(*arguments: Any) -> NoReturn:
        raise RuntimeError(f"{call.name}: {refusal}")

    if call.in_place and not (target := call.results[0]).is_dense:
        dense = like(target)
        draw = _drawing(call._replace(results=[dense], in_place=False), kernel, sizes, refusal)
        copy = maps.copy(Call(call.name, [target], [dense], in_place=True))
        return composed(call, lambda into, *operands: copy(into, draw(*operands)))
    work = sum(each.numel for each in (*call.results, *call.operands) if isinstance(each, Spec))
    # Letting go of the GIL needs the pool's code, which a model's first weights needn't wait for.
    nanoseconds = work if work > 1 << 20 else 0
    sizes = [jit.address_of(twister.next_words), *sizes]
    if not refusal:
        return bind(call, kernel, sizes, nanoseconds=nanoseconds)
    return bind(call, kernel, sizes, nanoseconds=nanoseconds, refused=refused)


def expand_seed(call: Call) -> Launch:
    return _drawing(call, (kernels.expand_seed,), ())


def _runs(call: Call, formula: Formula, wide: bool, *runs: tuple[int, int]) -> Launch:
    kernel = (kernels.fill, formula, _stored(call), U64 if wide else U32, tuple(call.operands[1:]))
    return _drawing(call, kernel, [len(runs), *(word for run in runs for word in run)])


def fill(call: Call, formula: Formula, wide: bool) -> Launch:
    """A formula of one word for each element; `wide` words have 64 bits."""
    return _runs(call, formula, wide, (0, _components(call.results[0])))


def normal(call: Call, transform: Formula) -> Launch:
    """`transform(standard normal, mean, std)` for each element."""
    stored, size = _stored(call), _components(call.results[0])
    if size < NORMAL_BLOCK:
        return _drawing(call, (kernels.few_normals, transform, stored), [size])
    if transform is not distributions.scaled or not call.results[0].contiguous:
        return _drawing(call, (kernels.many_normals, transform, stored), [size])
    leftover = size % NORMAL_BLOCK
    runs = [(0, size - leftover if stored.kind == "h" else size)]
    if leftover:
        runs.append((size - NORMAL_BLOCK, NORMAL_BLOCK))
    return _runs(call, distributions.normal_blocks, stored is F64, *runs)


def coins(call: Call) -> Launch:
    chances = call.operands[1]
    kernel = (kernels.coins, _stored(call), chances.dtype.element)
    return _drawing(call, kernel, [chances.numel], "every probability must be between 0 and 1")


def each(call: Call, sampler: Formula, refusal: str = "") -> Launch:
    """`sampler(stream, *parameters)`. `refusal` is the message for a negative parameter."""
    parameters = call.operands[1]
    kernel = (kernels.each, sampler, _stored(call), parameters.dtype.element, bool(refusal))
    return _drawing(call, kernel, [call.results[0].numel], refusal)


def permutation(call: Call) -> Launch:
    size = call.results[0].numel
    kernel = kernels.shuffle_forward if size < _WIDE_SHUFFLE else kernels.shuffle_inward
    return _drawing(call, (kernel, _stored(call)), [size])


def categories(call: Call, refusal: str) -> Launch:
    (result,), weights = call.results, call.operands[1]
    samples = result.shape[-1]
    sizes = kernels.Sizes(result.numel // samples, weights.shape[-1], samples)
    return _drawing(call, (kernels.categories, weights.dtype.element), sizes, refusal)
