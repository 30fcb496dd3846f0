"""Second derivatives."""

from __future__ import annotations

from functools import wraps
from typing import Any

from rushlight.core.tensor import Tensor
from rushlight.engine.transforms.batching.batched import add_level, remove_level
from rushlight.engine.transforms.batching.layer import Level
from rushlight.func.reverse_mode import (
    Function,
    Positions,
    Recording,
    basis,
    jacobian_blocks,
    split_rows,
)


def hessian(func: Function, argnums: Positions = 0) -> Function:
    """A function that gives the second derivatives of `func`, which it calls once."""

    # Each element of the output is a sample of a `vmap`, with the Jacobian of its own gradient.
    # `jacrev(jacrev(func))` would send every element's rows back through all the gradients.
    @wraps(func, updated=())
    def differentiated(*args: Any) -> Any:
        calls: list[Recording] = []

        def gradients(*own: Any) -> list[Tensor]:
            calls.append(call := Recording("hessian", func, own, {}, argnums, False))
            call.check_real("hessian")
            elements.size = count = sum([each._spec.numel for each in call.outputs])
            rows = basis(call.outputs, 0, count)
            seeds = [each[0] if count == 1 else add_level(each, elements) for each in rows]
            return call.gradients(seeds, True, call.is_watched)

        # Its size is known only after the call, in which nothing is mapped over it yet.
        with Level(1, "same") as elements:
            blocks = jacobian_blocks(
                Recording("hessian", gradients, args, {}, argnums, False), None
            )
            wholes = [remove_level(each, elements) for row in blocks for each in row]
        (call,), width = calls, len(blocks)
        results = []
        for parts in split_rows(wholes, call.outputs):
            rows = [call.like_inputs(parts[at * width : (at + 1) * width]) for at in range(width)]
            results.append(call.like_inputs(rows))
        return call.like_outputs(results)

    return differentiated
