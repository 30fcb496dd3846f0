"""Makes one choice of method for all the images of about one size.

Weighing the methods takes a millisecond. So sizes are rounded up to three significant bits, which
leaves those of most networks as they are, and the choice is fitted to the real sizes afterwards.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from rushlight.core import dtypes
from rushlight.core.plans import no_template, untraced_planner
from rushlight.core.shapes import Shape
from rushlight.core.sliding import Sliding
from rushlight.core.spec import Spec, dense_strides
from rushlight.engine.cpu import threads
from rushlight.engine.cpu.conv import cost_model
from rushlight.engine.cpu.conv.blocks import Problem, pieces
from rushlight.engine.cpu.conv.cost_model import Cut, Planes
from rushlight.engine.cpu.conv.kernels import Direct
from rushlight.engine.cpu.conv.pairing import paired
from rushlight.engine.cpu.conv.planes import Patch
from rushlight.engine.cpu.conv.regrouping import overlapping_wait
from rushlight.engine.cpu.conv.tapwise import Tapwise
from rushlight.engine.cpu.matmul.tiles import Tile

TAPWISE, OVERLAPPING = "tapwise", "overlapping"
_EXACT = 8  # longer dimensions are rounded
_MARGIN = 1.1  # by which a stand-in must win, as its estimate is rougher


class Columns(NamedTuple):
    """What a Cut keeps for other sizes."""

    method: type[Direct]
    tile: Tile
    slab: int
    block_counts: Shape
    block_columns: int
    shares: int
    cycles: int

    @staticmethod
    def of(cut: Cut) -> Columns:
        counts = tuple(cut.problem.block_counts(cut.block))
        cycles = math.ceil(cut.cycles)
        return Columns(
            cut.method, cut.tile, cut.slab, counts, cut.block_columns, cut.shares, cycles
        )

    def fitted(self, problem: Problem) -> Cut:
        """As many blocks, which are whole inside the one axis that is cut."""
        block: list[int] = []
        is_cut = False
        for axis, count in zip(problem.axes[::-1], self.block_counts[::-1], strict=True):
            block.insert(0, 1 if is_cut else pieces(axis.periods, count))
            is_cut = is_cut or count > 1
        shares = min(self.shares, problem.block_count(tuple(block)))
        sizes = self.slab, tuple(block), self.block_columns, shares
        return Cut(self.method, problem, self.tile, *sizes, self.cycles)


class Choice(NamedTuple):
    wait: float  # in cycles
    way: Columns | Patch
    stand_in: str = ""  # a quicker method, which serves in place of `way` if the real sizes allow


class Nominal(NamedTuple):
    """A convolution's rounded sizes. The roles are those in one that is not transposed."""

    input: Shape
    output: Shape
    weight: Spec
    sliding: Sliding
    contiguous: tuple[bool, bool]  # of the input and the output

    def specs(self) -> tuple[Spec, Spec]:
        last = (0, *range(2, len(self.input)), 1)
        input, output = (
            self.weight.viewed(shape, dense_strides(shape, None if contiguous else last))
            for shape, contiguous in zip(self[:2], self.contiguous, strict=True)
        )
        return input, output


def _rounded_up(size: int) -> int:
    spare = size.bit_length() - 3
    return -(-size >> spare) << spare if spare > 0 else size


def nominal(input: Spec, weight: Spec, output: Spec, sliding: Sliding) -> Nominal:
    no_template()
    inputs, outputs = [*input.shape], [*output.shape]
    if inputs[0] > _EXACT:
        inputs[0] = outputs[0] = _rounded_up(inputs[0])
    stride, padding, dilation, _ = sliding
    for at, kernel in enumerate(weight.shape[2:]):
        if inputs[at + 2] > _EXACT:
            outputs[at + 2] = length = _rounded_up(outputs[at + 2])
            size = (length - 1) * stride[at] + (kernel - 1) * dilation[at] + 1 - 2 * padding[at]
            inputs[at + 2] = size if size > _EXACT else _EXACT
    layouts = input.contiguous, output.contiguous
    return Nominal(tuple(inputs), tuple(outputs), weight, sliding, layouts)


def _best(plain: Choice, waits: dict[str, float]) -> Choice:
    possible = [(name, wait) for name, wait in waits.items() if wait < math.inf]
    others = [Choice(_MARGIN * wait, plain.way, name) for name, wait in possible]
    return cost_model.cheapest([plain, *others])


@untraced_planner
def for_images(sizes: Nominal, transposed: bool) -> Choice:
    """For the output, or if `transposed` the input's gradient."""
    (input, output), weight, sliding = sizes.specs(), sizes.weight, sizes.sliding
    source, result = (output, input) if transposed else (input, output)
    best = cost_model.for_images(Problem.of(source, weight, result, sliding, transposed))
    if isinstance(best, Planes):
        plain = Choice(best.wait, best.patch)
    else:
        plain = Choice(best.wait, Columns.of(cost_model.for_team(best, threads.count())))
    waits = {TAPWISE: Tapwise(input, weight, output, sliding).wait}
    if transposed:
        waits[OVERLAPPING] = overlapping_wait(source, weight, result, sliding)
    return _best(plain, waits)


@untraced_planner
def for_weight(sizes: Nominal) -> Choice:
    (input, output), weight, sliding = sizes.specs(), sizes.weight, sizes.sliding
    cut = cost_model.for_weight(Problem.of(input, weight, output, sliding, False))
    tapwise = Tapwise(input, weight, output, sliding)
    return _best(Choice(cut.wait, Columns.of(cut)), {TAPWISE: tapwise.wait})


@untraced_planner
def for_pairs(sizes: Nominal, transposed: bool) -> Columns | None:
    """For bfloat16, two channels at a time. None if float32 would be faster."""
    (input, output), weight = sizes.specs(), sizes.weight
    source, result = (output, input) if transposed else (input, output)
    pairs = paired(source, 1), paired(weight, int(not transposed))
    cut = cost_model.directly(Problem.of(*pairs, result, sizes.sliding, transposed).by_groups())
    wide = Spec(dtypes.float32, weight.shape, weight.strides)
    widened = for_images(sizes._replace(weight=wide), transposed)
    converting = 6000 + 0.1 * (source.numel + weight.numel + result.numel)
    ways: list[Any] = [widened._replace(wait=widened.wait + converting), cut]
    if cost_model.cheapest(ways) is not cut:
        return None
    cut = cost_model.for_team(cut, threads.count())
    if cut.tile.vectors == 1:  # these products take longer, so more must be under way
        cut = cut._replace(tile=cut.tile._replace(rows=12))
    return Columns.of(cut)
