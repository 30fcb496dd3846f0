"""Functions and custom operators under `vmap`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any, NamedTuple

from rushlight.core.tensor import Tensor
from rushlight.engine.graph.grad_mode import mode
from rushlight.engine.transforms.batching.batched import (
    Levels,
    check_open,
    expanded,
    levels_of,
    remove_level,
    union,
    value_of,
)
from rushlight.engine.transforms.batching.layer import state
from rushlight.engine.transforms.batching.per_sample import (
    for_each_sample,
    is_separate,
    reopened,
    with_levels,
    without_levels,
)
from rushlight.utils._pytree import _broadcast_to_and_flatten, tree_flatten, tree_leaves


class VmapInfo(NamedTuple):
    """What a program's own batching rule is told about the `vmap`."""

    batch_size: int
    randomness: str


def levels_among(args: Any) -> Levels:
    levels: Levels = reduce(union, map(levels_of, tree_leaves(args)), ())
    check_open(levels)
    return levels


def by_rule(name: str, rule: Callable[..., Any], args: Sequence[Any], kwargs: Any) -> Any:
    """Call `rule(info, in_dims, *args)` for the innermost level, as if outside that `vmap`."""
    level = levels_among(args)[-1]
    leaves, structure = tree_flatten(tuple(args))
    dims = [0 if level in levels_of(each) else None for each in leaves]
    operands = [
        each if dim is None else remove_level(each, level)
        for each, dim in zip(leaves, dims, strict=True)
    ]
    opened, info = state.levels, VmapInfo(level.size, level.randomness)
    state.levels = tuple(each for each in opened if each.order < level.order)
    try:
        returned = rule(info, structure.unflatten(dims), *structure.unflatten(operands), **kwargs)
    finally:
        state.levels = opened
    if not (isinstance(returned, tuple) and len(returned) == 2):
        raise RuntimeError(f"{name}: a vmap rule must return two things: (output, out_dims)")
    outputs, structure = tree_flatten(returned[0])
    out_dims = _broadcast_to_and_flatten(returned[1], structure)
    if out_dims is None:
        raise RuntimeError(
            f"{name}: out_dims {returned[1]} lacks the structure of the vmap's output"
        )

    def mapped(output: Any, dim: int | None) -> Any:
        if dim is None or not isinstance(output, Tensor):
            return output
        if output.size(dim) != level.size:
            raise RuntimeError(
                f"{name}: dimension {dim} of the vmap rule's output, {output._spec}, is not the batch "
                f"of {level.size}"
            )
        return with_levels(output.movedim(dim, 0), (level,))

    return structure.unflatten(map(mapped, outputs, out_dims))


def has_inner_differentiation(args: Any, levels: Levels) -> bool:
    """Whether an argument is being differentiated inside the innermost level."""
    return mode.enabled and any(is_separate(each, levels[-1]) for each in tree_leaves(args))


class _SampleCtx:
    """The `ctx` of one sample. It hands the plain values to the real one."""

    __slots__ = ("__dict__", "_rushlight_ctx")

    def __init__(self, ctx: Any) -> None:
        self._rushlight_ctx, self.__dict__ = ctx, ctx.of_sample

    def __getattr__(self, name: str) -> Any:
        return getattr(self._rushlight_ctx, name)

    def save_for_backward(self, *tensors: Any) -> None:
        self._rushlight_saved = tensors

    def mark_dirty(self, *tensors: Any) -> None:
        self._rushlight_dirty = tensors

    def mark_non_differentiable(self, *tensors: Any) -> None:
        self._rushlight_constant = tensors

    @property
    def saved_tensors(self) -> tuple[Any, ...]:
        ctx = self._rushlight_ctx
        return tuple(map(with_levels, ctx.saved_tensors, ctx.saved_levels))

    saved_variables = saved_tensors


class MappedCall:
    """A Function's call on Batched arguments, as the two passes of a Function on plain ones.

    Both run the program's code on one sample, in the call's own levels. `backward` opens them again
    if they have been closed. `compute(ctx)` gives the output, and fills in `ctx`.
    """

    def __init__(self, args: Sequence[Any], levels: Levels) -> None:
        self.levels = levels
        self.shapes = [each._spec.shape if isinstance(each, Tensor) else None for each in args]
        self.outputs: list[Levels] = []
        self.kind: type | None = None  # of the output, if that is a tuple

    def operands(self, args: Sequence[Any]) -> list[Any]:
        return [
            expanded(for_each_sample(each, self.levels), self.levels)
            if isinstance(each, Tensor) and each._node is not None
            else value_of(each)
            for each in args
        ]

    def forward(self, ctx: Any, compute: Callable[[Any], Any]) -> tuple[Any, ...]:
        ctx.of_sample = own = {"needs_input_grad": ctx.needs_input_grad[-len(self.shapes) :]}
        output = compute(_SampleCtx(ctx))
        self.kind = type(output) if isinstance(output, tuple) else None
        outputs = output if self.kind else (output,)
        # A gradient that reached a shared output would already be the sum of the samples'.
        known: dict[int, tuple[Any, Levels]] = {}
        for each in outputs:
            if isinstance(each, Tensor) and each._spec.dtype.differentiable:
                levels = union(self.levels, levels_of(each))
                known[id(each)] = expanded(each, levels), levels

        def parts(given: Sequence[Any]) -> tuple[list[Any], list[Levels]]:
            pairs = [known.get(id(each)) or (value_of(each), levels_of(each)) for each in given]
            return [value for value, _ in pairs], [levels for _, levels in pairs]

        saved, ctx.saved_levels = parts(own.pop("_rushlight_saved", ()))
        ctx.save_for_backward(*saved)
        ctx.mark_dirty(*parts(own.pop("_rushlight_dirty", ()))[0])
        ctx.mark_non_differentiable(*parts(own.pop("_rushlight_constant", ()))[0])
        values, self.outputs = parts(outputs)
        return tuple(values)

    def result(self, values: Sequence[Any]) -> Any:
        outputs = [*map(with_levels, values, self.outputs)]
        if self.kind is None:
            return outputs[0]
        return tuple.__new__(self.kind if hasattr(self.kind, "_make") else tuple, outputs)

    def backward(self, ctx: Any, function: Callable[..., Any], grads: Sequence[Any]) -> list[Any]:
        with reopened(reduce(union, self.outputs, self.levels)):
            seeds = [
                grad if grad is None else with_levels(grad, levels)
                for grad, levels in zip(grads, self.outputs, strict=True)
            ]
            found = function(_SampleCtx(ctx), *seeds)
            results = [*found] if isinstance(found, tuple) else [found]
            needs = ctx.of_sample["needs_input_grad"]
            for at, (grad, shape, need) in enumerate(
                zip(results, self.shapes, needs, strict=False)
            ):
                if isinstance(grad, Tensor) and shape is not None:
                    results[at] = (
                        without_levels(grad.sum_to_size(shape), self.levels) if need else None
                    )
            return results
