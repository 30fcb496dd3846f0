"""A Function's call while forward mode is open: `forward` sees no tangents, and `jvp` gives them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from rushlight.core.devices import strided
from rushlight.core.tensor import Tensor
from rushlight.engine.transforms.forward.declaring import conformed
from rushlight.engine.transforms.forward.links import Window
from rushlight.engine.transforms.forward.tangents import Tangents, open_levels, zeros_for


def has_duals(inputs: Sequence[Any]) -> bool:
    tensors = [each for each in inputs if isinstance(each, Tensor)]
    return any(level.read(each) is not None for level in open_levels() for each in tensors)


def give_tangents(
    call: Any, inputs: Sequence[Any], output: Any, result: Any, marks: Any, tie: Any
) -> None:
    """`output` is what `forward` returned, and `result` what `apply` will.

    marks: the tensors that it saved for `jvp`, saved for `backward`, marked dirty, and marked
    non-differentiable.
    tie: records a `_Backward` as the history of some tangents.
    """
    outputs, results = (each if isinstance(each, tuple) else (each,) for each in (output, result))
    dirty, constant = ({*map(id, each)} for each in marks[2:])
    finished = dict(zip(map(id, outputs), results, strict=True)) | {id(x): x for x in inputs}
    call.for_jvp, saved = (tuple(finished.get(id(x), x) for x in each) for each in marks[:2])
    wanted = [
        each if _is_differentiable(each) and id(raw) not in constant else None
        for raw, each in zip(outputs, results, strict=True)
    ]
    try:
        for level in reversed(open_levels()):  # a later level's `jvp` needs the earlier tangents
            level.beneath(_at_level, level, call, inputs, results, wanted, dirty, saved, tie)
    finally:
        call.for_jvp = None


def _argument(call: Any, input: Any, tangent: Tensor | None, dirty: set[int]) -> Tensor | None:
    if tangent is not None:
        return tangent.clone() if id(input) in dirty else tangent  # `jvp` then writes to it
    is_zero = call.materialize and _is_differentiable(input)
    return input.new_zeros(input._spec.shape) if is_zero else None


def _at_level(
    level: Tangents,
    call: Any,
    inputs: Sequence[Any],
    results: Sequence[Any],
    wanted: Sequence[Tensor | None],
    dirty: set[int],
    saved: Sequence[Any],
    tie: Any,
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
    tangents = [
        None if result is None or tangent is None else _checked(name, at, result, tangent)
        for at, (result, tangent) in enumerate(zip(wanted, found, strict=True))
    ]
    if not dirty and any(each is not None and each.requires_grad for each in wanted):
        tangents = _Backward(level, call, saved, results).tied(tie, tangents, inputs, given)
    for result, tangent in zip(results, tangents, strict=True):
        if id(result) in dirty:
            level.write(result, tangent)
        elif _is_differentiable(result):
            _give(level, result, tangent, inputs)


def _is_differentiable(value: Any) -> bool:
    return isinstance(value, Tensor) and value._spec.dtype.differentiable


def _checked(name: str, at: int, result: Tensor, tangent: Any) -> Tensor:
    if not isinstance(tangent, Tensor) or tangent._spec.shape != result._spec.shape:
        got = tangent._spec if isinstance(tangent, Tensor) else type(tangent).__name__
        raise RuntimeError(f"{name}.jvp returned {got} for output {at}, which is {result._spec}")
    return conformed(tangent, result)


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


class _Backward:
    """A call's `backward`, for the pass that finds the tangents of gradients.

    That pass differentiates tangents. But `backward` may be no transpose of `jvp`, as in a
    straight-through estimator, so here it must run in place of the derivative of `jvp`.
    """

    def __init__(
        self, level: Tangents, call: Any, saved: Sequence[Any], results: Sequence[Any]
    ) -> None:
        self.level, self.call, self.saved = level, call, saved
        self.specs = [each._spec if isinstance(each, Tensor) else None for each in results]
        self.places = [at for at, each in enumerate(results) if getattr(each, "requires_grad", 0)]

    def tied(
        self, tie: Any, tangents: list[Any], inputs: Sequence[Any], given: Sequence[Any]
    ) -> list[Any]:
        """The results' tangents, with a history that leads here."""
        own = [
            zeros_for(self.specs[at]) if tangents[at] is None else tangents[at]  # type: ignore[arg-type]
            for at in self.places
        ]
        operands = [each if isinstance(each, Tensor) else None for each in inputs]
        tied = dict(zip(self.places, tie(self, *own, *operands, *given), strict=True))
        return [tied.get(at, each) for at, each in enumerate(tangents)]

    def gradients(self, arrived: Sequence[Tensor], needs: Sequence[bool]) -> tuple[Any, ...]:
        """One for each argument of `tie`. Any other pass goes on to differentiate `jvp`."""
        if not self.level.is_in_backward:
            return None, *arrived, *[None] * (len(needs) - len(arrived) - 1)
        found = [None] * (len(arrived) + 1) + self._with_tangents(arrived)
        return tuple([each if need else None for each, need in zip(found, needs, strict=True)])

    def _with_tangents(self, arrived: Sequence[Tensor]) -> list[Any]:
        """The inputs get the tangents of their gradients, and their tangents get the gradients."""
        call, level = self.call, self.level
        seeds = [zeros_for(spec) if spec and call.materialize else None for spec in self.specs]
        for at, grad in zip(self.places, arrived, strict=True):
            seeds[at] = grad.clone()  # `backward` may write to it
        before, call.for_jvp = call.for_jvp, self.saved
        try:
            found = level.watching(call.shown()[0].apply, *seeds)
        finally:
            call.for_jvp = before
        grads = [*found] if isinstance(found, tuple) else [found]
        grads = [each if isinstance(each, Tensor) else None for each in grads[: len(call.inputs)]]
        return [None if each is None else level.tangent_of(each) for each in grads] + grads
