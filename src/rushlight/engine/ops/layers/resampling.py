"""What pooling, padding and resizing share.

Each output draws on a few inputs, its taps, and each dimension has taps of its own. The gradient of
such a map is another one, with the taps transposed.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cache
from operator import index
from typing import Any

from rushlight.core import dtypes
from rushlight.core.devices import contiguous_format
from rushlight.core.plans import Launch, integers, planner, untraced_planner
from rushlight.core.shapes import Shape
from rushlight.core.spec import Spec, dense_strides
from rushlight.core.tensor import Tensor
from rushlight.engine import backend
from rushlight.engine.backend import Call
from rushlight.engine.dispatch.fused import after_copying
from rushlight.engine.formulas.resampling import ARGMAX, CODED, FETCH, MAX, MEAN, ROUTE, SUM
from rushlight.engine.graph.nodes import Needs, Rule, relabelled
from rushlight.engine.graph.recording import record
from rushlight.engine.planning.resampling import NUMBERS, POSITIONS, WEIGHTS, Dimension, Recipe

_MANY_CHANNELS = 16
_WIDE = {MAX: 7, ARGMAX: 7, MEAN: 80}  # inputs to an output, from which transposing them pays
Sizes = int | Sequence[int]


def as_key(sizes: Any) -> Any:
    """An argument that is a number or a sequence of them, as a planner can take it."""
    if type(sizes) is int or sizes is None:
        return sizes
    if isinstance(sizes, (tuple, list)) or getattr(sizes, "ndim", None):
        return tuple([size if size is None else index(size) for size in sizes])
    return index(sizes)


def per_dim(name: str, what: str, sizes: Any, rank: int) -> Shape:
    """One size for each of `rank` dimensions, from one for all or one for each."""
    listed = sizes if isinstance(sizes, tuple) else (sizes,)
    if len(listed) not in (1, rank):
        raise RuntimeError(f"{name}: {what} must be one integer or {rank}, not {sizes}")
    return integers(listed * (rank // len(listed)))


def check_images(name: str, spec: Spec, rank: int) -> None:
    """Raise unless this is channels of `rank` dimensions, or a batch of those, perhaps empty."""
    backend.device_of(name, [spec])
    if spec.ndim - rank not in (1, 2) or 0 in spec.shape[-rank - 1 :]:
        raise RuntimeError(
            f"{name}: expected {rank + 1} non-empty dimensions, or a batch of such, but got {spec}"
        )


def laid_out(spec: Spec, shape: Shape, channels_last: bool, dtype: Any = None) -> Spec:
    order = (0, *range(2, len(shape)), 1) if channels_last else None
    return Spec(dtype or spec.dtype, shape, dense_strides(shape, order), spec.device)


def _backward(
    grad: Tensor, needs: Needs, resampling: Resampling, forward: bool, *codes: Tensor
) -> tuple[Tensor]:
    how = SUM if not codes else FETCH if forward else ROUTE
    result: Tensor = _launch(resampling, how, grad._spec, forward)(grad, *codes)
    if grad._node is not None:
        record(result, resampling.rule, (grad,), resampling, not forward, *codes)
    return (result,)


@cache
def _rule(label: str) -> Rule:
    return relabelled(_backward, label)[0]


class Resampling:
    """A planned map from the last dimensions of `source` to `lengths`.

    `run` gives the result, and with ARGMAX the codes too; a caller that has a quicker routine
    passes its launch. Codes of int64 are positions in the source's plane; narrower ones number the
    taps of a window.
    """

    def __init__(
        self,
        name: str,
        label: str,
        how: str,
        source: Spec,
        lengths: Sequence[int],
        recipes: Sequence[Recipe],
        channels_last: bool,
        *,
        codes: dtypes.dtype | None = None,
        run: Launch | None = None,
    ) -> None:
        self.name, self.rule, self.recipes = name, _rule(label), tuple(recipes)
        self.how, self.channels_last, self.codes = how, channels_last, codes
        self.shapes = source.shape, (*source.shape[: source.ndim - len(lengths)], *lengths)
        self.run = run or _planned(self, how, source, True)

    def __call__(self, input: Tensor) -> Tensor:
        result: Tensor = self.run(input)
        return result if input._node is None else record(result, self.rule, (input,), self, False)

    def with_codes(self, input: Tensor) -> tuple[Tensor, Tensor]:
        result, codes = self.run(input)
        if input._node is not None:
            record(result, self.rule, (input,), self, False, codes)
        return result, codes


def _contiguously(launch: Launch) -> Launch:
    def run(tensor: Tensor) -> Any:
        found = launch(tensor)
        return [*map(_packed, found)] if type(found) is tuple else _packed(found)

    return run


def _packed(tensor: Tensor) -> Tensor:
    return tensor.clone(memory_format=contiguous_format)


@planner
def _arranged(
    name: str,
    how: str,
    given: Spec,
    shapes: tuple[Shape, Shape],
    recipes: tuple[Recipe, ...],
    channels_last: bool,
    codes: dtypes.dtype | None,
    turns: int,
) -> tuple[Call, bool, tuple[Any, ...]]:
    """The routine's call, whether its channels lie last, and its planes, dimensions and channels."""
    (shape, lengths), forward = shapes, turns != 1
    moving = [at - len(recipes) for at, recipe in enumerate(recipes) if recipe] or [-1]
    marks = WEIGHTS if how not in CODED else POSITIONS if codes is dtypes.int64 else NUMBERS
    dims = tuple(
        Dimension(shapes[not forward][dim], shapes[forward][dim], recipes[dim], marks, turns)
        for dim in range(moving[0], moving[-1] + 1)
    )
    # Along a signal, wide windows would leave most lanes idle: a vector takes channels instead.
    is_signal = how in _WIDE and len(recipes) == 1 and len(shape) == 3
    across = is_signal and shape[1] >= _MANY_CHANNELS and shape[2] >= _WIDE[how] * lengths[2]
    last = channels_last or across
    planes = math.prod(shape[: moving[0]])
    channels = math.prod(shape[len(shape) + moving[-1] + 1 :])
    if last:
        planes, channels = shape[0] * math.prod(shape[2 : moving[0]]), channels * shape[1]
    source = laid_out(given, given.shape, last)
    in_order = given is source or given.follows(source.memory_order())
    results = [laid_out(given, shapes[forward], last)]
    operands = [given if in_order else source]
    if how in CODED:
        (results if how == ARGMAX else operands).append(laid_out(given, lengths, last, codes))
    return Call(name, tuple(results), tuple(operands)), last, (planes, dims, channels)


def _planned(plan: Resampling, how: str, given: Spec, forward: bool) -> Launch:
    turns = 1 if not forward else 2 if how == SUM and plan.how == MEAN else 0
    layout = plan.shapes, plan.recipes, plan.channels_last, plan.codes
    call, last, sizes = _arranged(plan.name, how, given, *layout, turns)
    launch = backend.plan("resampling.resample", call, how, *sizes)
    if call.operands[0] is not given:
        launch = after_copying(launch, [given, *call.operands[1:]], call.operands)
    return launch if last == plan.channels_last else _contiguously(launch)


_launch = untraced_planner(_planned)
