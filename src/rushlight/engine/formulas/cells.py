"""The recurrent cells' formulas, and how a recurrent op describes its work to any device.

`advance(xs, hs, h, c)` takes each gate's share from the input and from the state. It gives the new
state and memory, and what to keep for `retreat(kept, h, dh, dc)`. That gives the gradients of `xs`
and `hs`, and the one that bypasses the recurrent weight: an LSTM's memory's, or a GRU's state's.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from rushlight.engine.formulas.maths import sigmoid, tanh, where, zeros_like

Parts = list[Any]


class Cell(NamedTuple):
    gates: int
    advance: Callable[..., tuple[Any, Any, Parts]]
    retreat: Callable[..., tuple[Parts, Parts, Any]]
    has_memory: bool = False
    has_bypass: bool = False  # if so, one more value is kept than there are gates
    adds_shares: bool = True  # so `xs` and `hs` have one gradient, and `xs` may be their sum alone


class Course(NamedTuple):
    """One direction of one layer. The rows of all steps are stacked, as in a packed sequence."""

    cell: Cell
    steps: int
    batch: int  # the first step's rows; no step has more than the one before
    opening: int  # the rows of the step that is computed first
    reverse: bool
    units: int
    projection: int  # the width of the state, or 0 if that is `units`


def _added(xs: Parts, hs: Parts) -> Parts:
    return [a + b for a, b in zip(xs, hs, strict=True)] if hs else xs


def _lstm(xs: Parts, hs: Parts, h: Any, c: Any) -> tuple[Any, Any, Parts]:
    i, f, g, o = _added(xs, hs)
    i, f, g, o = sigmoid(i), sigmoid(f), tanh(g), sigmoid(o)
    memory = f * c + i * g
    return o * tanh(memory), memory, [i, f, g, o, c]


def _lstm_back(kept: Parts, h: Any, dh: Any, dc: Any) -> tuple[Parts, Parts, Any]:
    i, f, g, o, c = kept
    shown = tanh(f * c + i * g)
    dc = dc + dh * o * (1 - shown * shown)
    grads = [
        dc * g * i * (1 - i),
        dc * c * f * (1 - f),
        dc * i * (1 - g * g),
        dh * shown * o * (1 - o),
    ]
    return grads, grads, dc * f


def _gru(xs: Parts, hs: Parts, h: Any, c: Any) -> tuple[Any, Any, Parts]:
    r, z = sigmoid(xs[0] + hs[0]), sigmoid(xs[1] + hs[1])
    n = tanh(xs[2] + r * hs[2])
    return (h - n) * z + n, None, [r, z, n, hs[2]]


def _gru_back(kept: Parts, h: Any, dh: Any, dc: Any) -> tuple[Parts, Parts, Any]:
    r, z, n, share = kept
    dh = dh + dc
    dn = dh * (1 - z) * (1 - n * n)
    dr, dz = dn * share * r * (1 - r), dh * (h - n) * z * (1 - z)
    return [dr, dz, dn], [dr, dz, dn * r], dh * z


def _elman(function: Callable[[Any], Any], slope: Callable[[Any, Any], Any]) -> Cell:
    def advance(xs: Parts, hs: Parts, h: Any, c: Any) -> tuple[Any, Any, Parts]:
        state = function(*_added(xs, hs))
        return state, None, [state]

    def retreat(kept: Parts, h: Any, dh: Any, dc: Any) -> tuple[Parts, Parts, Any]:
        grads = [slope(dh, kept[0])]
        return grads, grads, None

    return Cell(1, advance, retreat)


def _where_positive(value: Any, x: Any) -> Any:
    return where(x <= 0, zeros_like(value), value)


CELLS = {
    "LSTM": Cell(4, _lstm, _lstm_back, has_memory=True, has_bypass=True),
    "GRU": Cell(3, _gru, _gru_back, has_bypass=True, adds_shares=False),
    "RNN_TANH": _elman(tanh, lambda grad, out: grad * (1 - out * out)),
    "RNN_RELU": _elman(lambda x: where(x <= 0, 0, x), _where_positive),
}
