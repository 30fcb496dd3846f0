"""A Function's call while forward mode is open: `forward` sees no tangents, and `jvp` gives them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from rushlight.core.devices import strided
from rushlight.core.tensor import Tensor
from rushlight.engine.transforms.forward.declaring import conformed
from rushlight.engine.transforms.forward.links import Window
from rushlight.engine.transforms.forward.tangents import Tangents, open_levels


def has_duals(inputs: Sequence[Any]) -> bool:
    tensors = [each for each in inputs if isinstance(each, Tensor)]
    return any(level.read(each) is not None for level in open_levels() for each in tensors)


def give_tangents(call: Any, inputs: Sequence[Any], output: Any, result: Any, marks: Any) -> None:
    """`output` is what `forward` returned, and `result` what `apply` will.

    marks: the tensors that it saved for `jvp`, marked dirty, and marked non-differentiable.
    """
    outputs, results = (each if isinstance(each, tuple) else (each,) for each in (output, result))
    dirty, constant = ({*map(id, each)} for each in marks[1:])
    finished = dict(zip(map(id, outputs), results, strict=True)) | {id(x): x for x in inputs}
    call.for_jvp = tuple(finished.get(id(each), each) for each in marks[0])
    wanted = [
        each if isinstance(each, Tensor) and id(raw) not in constant else None
        for raw, each in zip(outputs, results, strict=True)
    ]
    try:
        for level in reversed(open_levels()):  # a later level's `jvp` needs the earlier tangents
            level.beneath(_at_level, level, call, inputs, results, wanted, dirty)
    finally:
        call.for_jvp = None


def _argument(call: Any, input: Any, tangent: Tensor | None, dirty: set[int]) -> Tensor | None:
    if tangent is not None:
        return tangent.clone() if id(input) in dirty else tangent  # `jvp` then writes to it
    is_zero = call.materialize and isinstance(input, Tensor) and input._spec.dtype.differentiable
    return input.new_zeros(input._spec.shape) if is_zero else None


def _at_level(
    level: Tangents,
    call: Any,
    inputs: Sequence[Any],
    results: Sequence[Any],
    wanted: Sequence[Tensor | None],
    dirty: set[int],
) -> None:
    given = [level.tangent_of(each) if isinstance(each, Tensor) else None for each in inputs]
    if all(each is None for each in given):
        return
    name, ctx = call.function.__name__, call.shown()[0]
    arguments = [_argument(call, *pair, dirty) for pair in zip(inputs, given, strict=True)]
    found = call.function.jvp(ctx, *arguments)
    found = found if isinstance(found, tuple) else (found,)
    if len(found) != len(results):
        raise RuntimeError(f"{name}.jvp returned {len(found)} tangents for {len(results)} outputs")
    for at, (result, tangent) in enumerate(zip(results, found, strict=True)):
        if not (isinstance(result, Tensor) and result._spec.dtype.differentiable):
            continue
        if wanted[at] is None or tangent is None:
            tangent = None
        elif not isinstance(tangent, Tensor) or tangent._spec.shape != result._spec.shape:
            got = tangent._spec if isinstance(tangent, Tensor) else type(tangent).__name__
            raise RuntimeError(
                f"{name}.jvp returned {got} for output {at}, which is {result._spec}"
            )
        else:
            tangent = conformed(tangent, result)
        if id(result) in dirty:
            level.write(result, tangent)
        else:
            _give(level, result, tangent, inputs)


def _give(level: Tangents, result: Tensor, tangent: Tensor | None, inputs: Sequence[Any]) -> None:
    """An output that is a view of an input follows later writes to that."""
    for input in inputs if tangent is not None else ():
        is_plain = type(input) is type(result) is Tensor
        if not is_plain or not (input._spec.layout is result._spec.layout is strided):
            continue
        if input._storage is result._storage:
            window = Window(input._spec, input._offset, result, True)
            record = level.link(result, level.record_of(input), window)
            record.tangent, record.seen = tangent, level.tangent_of(input)
            return
    level.give(result, tangent)
