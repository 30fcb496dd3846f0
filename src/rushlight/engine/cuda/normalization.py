"""Plans layer norm and RMS norm. The norms over channels use their composed twins."""

from __future__ import annotations

from typing import Any

from rushlight.core.plans import Launch
from rushlight.engine.cuda import softmax as kernels
from rushlight.engine.cuda.launch import bind
from rushlight.engine.cuda.softmax import by_lines
from rushlight.engine.planning.pointwise import stored_as
from rushlight.engine.runtime.program import Call


def rows(call: Call, centred: bool) -> Launch:
    """From input, weight, bias and eps to the result, and each row's mean and variance."""
    out, means, _ = call.results
    kernel = (
        kernels.normalise,
        out.dtype.element,
        tuple(map(stored_as, call.operands[1:3])),
        centred,
    )
    return by_lines(call, kernel, means.numel, out.numel // means.numel, 1)


def rows_backward(call: Call, centred: bool) -> Launch:
    """From grad, input, weight, means, variances and eps to three gradients.

    The weight's and the bias's come in as many shares as their results have room for.
    """
    (out, *shares), (grad, x, weight, *statistics) = call.results, call.operands
    stored, count = out.dtype.element, statistics[0].numel
    length = out.numel // count
    kernel = kernels.input_gradient, stored, stored_as(weight), centred
    of_input = by_lines(call._replace(results=[out]), kernel, count, length, 1)
    of_parameters = bind(
        Call(call.name, shares, [grad, x, *statistics]),
        (kernels.parameter_gradients, stored),
        [length, -(-count // (shares[0].numel // length)), count],
        items=shares[0].numel,
    )

    def launch(grad: Any, x: Any, weight: Any, *statistics: Any) -> Any:
        return of_input(grad, x, weight, *statistics), *of_parameters(grad, x, *statistics)

    return launch
