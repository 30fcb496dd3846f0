"""Plans binary searches and histograms, of contiguous operands."""

from __future__ import annotations

from rushlight.backends import Call
from rushlight.backends.cpu.launch import bind
from rushlight.core.plans import Launch
from rushlight.core.spec import Spec
from rushlight.kernels.cpu import binning as kernels
from rushlight.kernels.cpu import slices


def search(call: Call, right: bool) -> Launch:
    """Where the second operand's elements go in the first: one sequence, or one for each row."""
    (result,), (sequences, values) = call.results, call.operands
    length = sequences.shape[-1]
    width = values.numel if sequences.ndim == 1 else values.shape[-1]
    blocks = -(-width // kernels.SEARCH_BLOCK)
    return bind(
        call,
        (kernels.search, result.dtype.element, values.dtype.element, right),
        [length, length.bit_length(), width, blocks],
        items=values.numel // max(width, 1) * blocks,
        nanoseconds=values.numel * length.bit_length(),
    )


def merge_runs(call: Call, inverse: bool, counts: bool) -> Launch:
    """See the kernel. The results that have an entry for each run need room for eight more."""
    items = call.operands[0]
    kernel = kernels.merge_runs, items.dtype.element, inverse, counts, len(call.operands) == 2
    return bind(call, kernel, [items.numel], nanoseconds=items.numel / 4)


def distinct_rows(call: Call, arranges: bool) -> Launch:
    """See `slices.distinct`."""
    (rows,) = call.operands
    height = rows.shape[0]
    kernel, sizes = (slices.distinct, rows.dtype.element, arranges), [height, rows.numel // height]
    return bind(call, kernel, sizes, nanoseconds=height * height.bit_length() * 5)


def tally(call: Call) -> Launch:
    """A histogram of each equal part of the elements, as the rows of the result, if it has rows.

    The operands are integers and perhaps their weights, or floats and the two ends of the range.
    """
    (result,), (values, *others) = call.results, call.operands
    bins = result.shape[-1]
    parts = result.shape[0] if result.ndim == 2 else 1
    weight = next((each.dtype.element for each in others if isinstance(each, Spec)), None)
    return bind(
        call,
        (kernels.tally, result.dtype.element, values.dtype.element, weight),
        [values.numel, -(-values.numel // parts), bins],
        items=parts,
        nanoseconds=values.numel + result.numel,
    )
