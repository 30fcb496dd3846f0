"""Batching rules for recurrent layers.

With shared weights, the samples become further sequences. Otherwise the composed cell serves.
"""

from __future__ import annotations

from typing import Any

from rushlight.engine.ops.layers import recurrent
from rushlight.engine.transforms.batching.batched import Batched
from rushlight.engine.transforms.batching.declaring import Call, composed, rule
from rushlight.engine.transforms.batching.layer import watching
from rushlight.engine.transforms.batching.loop import LOOP


def _interleaved(call: Call, operand: Any) -> Any:
    """Each row is followed by the same row of the other samples, so packed rows stay sorted."""
    return None if operand is None else call.full(operand).movedim(0, -2).flatten(-3, -2)


def _separated(call: Call, results: Any) -> Any:
    found = [
        None if each is None else each.unflatten(-2, (-1, call.size)).movedim(-2, 0).contiguous()
        for each in results
    ]
    return type(results)(found)


def _has_rows(*operands: Any) -> bool:
    return all(each is None or (each._spec.ndim >= 2 and each._spec.numel) for each in operands)


@rule("step")
def _step(call: Call, kind: str, *inputs: Any) -> Any:
    if not (call.size and _has_rows(*inputs[:3])):
        return LOOP
    if Batched in map(type, inputs[3:]):
        return watching(recurrent.checked_composed_step, kind, *inputs)
    return _separated(call, call(kind, *[_interleaved(call, x) for x in inputs[:3]], *inputs[3:]))


@rule("sequence")
def _sequence(call: Call, kind: str, counts: tuple[int, ...], reverse: bool, *inputs: Any) -> Any:
    if not (call.size and _has_rows(*inputs[:3])):
        return LOOP
    if Batched in map(type, inputs[3:]):
        return watching(recurrent.composed_sequence, kind, counts, reverse, *inputs)
    whole = tuple([count * call.size for count in counts])
    rows = [_interleaved(call, each) for each in inputs[:3]]
    return _separated(call, call(kind, whole, reverse, *rows, *inputs[3:]))


composed("gru gru_cell lstm lstm_cell rnn_relu rnn_relu_cell rnn_tanh rnn_tanh_cell")
