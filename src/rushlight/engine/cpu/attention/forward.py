"""Attention's forward pass, a block of queries against a block of keys at a time.

bfloat16 is multiplied in pairs and summed in float32. As in PyTorch's fused kernel, the softmax's
weights and their gradients are rounded where they become factors.
"""

from __future__ import annotations

import math

from rushlight.core.element_types import BF16
from rushlight.engine.cpu.attention.job import Form, Job, finite, inverse_of
from rushlight.engine.cpu.attention.panels import (
    PairedRows,
    Panel,
    Rows,
    fill_by_keys,
)
from rushlight.engine.cpu.attention.scores import Queries, Scores, slots_for
from rushlight.engine.cpu.task import Task
from rushlight.engine.formulas.exponentials import decay
from rushlight.engine.language.control import loop
from rushlight.engine.language.memory import Variable
from rushlight.engine.language.values import (
    Value,
    fma,
    larger,
    select,
)

_PEAK, _TOTAL = range(2)


def _soften(
    scores: Scores, queries: Queries, top: Value, keys: Value, panels: list[Panel]
) -> list[Value]:
    """Turn a block's scores into weights, and bring the queries' peaks and totals up to date.

    Returns the factors by which everything summed so far has faded.
    """
    state, raw, weights = panels
    earlier = state[_PEAK]
    peaks = [*map(Variable, earlier)]
    for row, values in scores.rows(queries, top, keys):
        raw[row] = values
        for peak, each in zip(peaks, values, strict=True):
            peak.value = larger(each, peak.value)
    state[_PEAK] = [peak.value for peak in peaks]
    levels = [finite(peak.value) for peak in peaks]
    sums = [Variable(scores.vector(0)) for _ in peaks]

    def shares(key: Value) -> list[Value]:
        values = [decay(a - b) for a, b in zip(raw[key], levels, strict=True)]
        for total, each in zip(sums, values, strict=True):
            total.value += each
        return scores.dropped(key, values)

    fill_by_keys(weights, keys, shares)
    fades = [decay(a - b) for a, b in zip(earlier, levels, strict=True)]
    state[_TOTAL] = [*map(fma, state[_TOTAL], fades, (total.value for total in sums))]
    return fades


def forward_kernel(task: Task, form: Form) -> None:
    """Gives the result, and the statistics of its softmax."""
    job, tile = Job(task, [form.type, form.type.widened, *form.operands]), form.tile
    scores, sizes, slots = Scores(job, form), job.sizes, slots_for(form)
    states, mixtures = scores.panels(2, slots), scores.panels(sizes.width, slots)
    raw = weights = scores.panels(sizes.block)[0]
    values: Rows | PairedRows
    if form.type is BF16:
        weights, values = (
            scores.factors(sizes.block)[0],
            PairedRows(task, tile, sizes.block, sizes.width),
        )
    else:
        values = Rows(task, form.type, sizes.block, sizes.width)
    for (result, table, *operands), part in job.items():
        # Long and short items alternate, so that causal chunks are about equal.
        for _ in scores.groups(
            operands, select(part % 2 == 0, part // 2, sizes.parts - 1 - part // 2)
        ):
            for queries in scores.query_blocks():
                mixtures[queries.slot].clear(sizes.width)
                states[queries.slot].fill(_PEAK, scores.vector(-math.inf))
                states[queries.slot].fill(_TOTAL, scores.vector(0))
            for top, length in scores.key_blocks():
                values.take(operands[2].at(top, 0), length, scores.slots)
                for queries, keys in scores.meetings(top):
                    fades = _soften(
                        scores, queries, top, keys, [states[queries.slot], raw, weights]
                    )
                    mixed = mixtures[queries.slot]
                    for row, sums in weights.times(values.flipped(), sizes.width, keys):
                        mixed[row] = [*map(fma, mixed[row], fades, sums)]
            for queries in scores.query_blocks():
                state, mixed = states[queries.slot], mixtures[queries.slot]
                inverses = [*map(inverse_of, state[_TOTAL])]
                for row in loop(sizes.width):
                    mixed[row] = [a * b for a, b in zip(mixed[row], inverses, strict=True)]
                mixed.write(result.at(queries.first, 0), sizes.width, queries.size)
                for which, kept in enumerate([[*map(finite, state[_PEAK])], inverses]):
                    places = queries.statistics(table, tile, which)
                    for (place, count), each in zip(places, kept, strict=True):
                        place.store(each, count)
