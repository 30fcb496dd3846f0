"""Convolutions, a tap at a time."""

import itertools

from rushlight.backends import empty
from rushlight.backends.arrays import quietly, to_array
from rushlight.lazy import np


def _routine(role, formula):
    def plan(call, sliding):
        def run(a, b, bias=None):
            out = empty(call.results[0]).zero_()
            arrays = [to_array(a), to_array(b)]
            arrays.insert(role, to_array(out))
            x, w, y = arrays
            g = sliding.groups
            x, y = (t.reshape(len(t), g, -1, *t.shape[2:]) for t in (x, y))
            w = w.reshape(g, -1, *w.shape[1:])
            for tap in itertools.product(*map(range, w.shape[3:])):
                xs, ys = [...], [...]
                for t, s, p, d, n, m in zip(tap, *sliding[:3], x.shape[3:], y.shape[3:]):
                    low = max(-((t * d - p) // s), 0)
                    high = max(min((n - 1 + p - t * d) // s + 1, m), low)
                    first = low * s + t * d - p
                    xs.append(slice(first, first + (high - low) * s, s))
                    ys.append(slice(low, high))
                parts = [x[tuple(xs)], w[(..., *tap)], y[tuple(ys)]]
                into = parts.pop(role)
                into += np.einsum(formula.replace("*", "xyz"[: len(tap)]), *parts, optimize=True)
            if bias is not None:
                to_array(out)[...] += to_array(bias).reshape(-1, *[1] * len(tap))
            return out

        return lambda *operands: quietly(run, *operands)

    return plan


input_gradient = _routine(0, "gkc,ngk*->ngc*")
weight_gradient = _routine(1, "ngc*,ngk*->gkc")
forward = _routine(2, "ngc*,gkc->ngk*")
