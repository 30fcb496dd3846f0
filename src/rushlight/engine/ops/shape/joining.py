"""Joining tensors along an existing or a new dimension."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from operator import index
from typing import Any

from rushlight.core.plans import Launch, planner
from rushlight.core.promotion import promote_types
from rushlight.core.shapes import wrap_dim
from rushlight.core.spec import Spec, dense_strides
from rushlight.core.strides import suggested_order
from rushlight.core.tensor import Tensor, alias
from rushlight.engine import backend
from rushlight.engine.backend import Call, LayoutError
from rushlight.engine.dispatch.registry import deliver, export, recover
from rushlight.engine.graph.nodes import Needs, Rule, rule
from rushlight.engine.graph.recording import PLAIN, record
from rushlight.engine.interception.layers import DECLINED
from rushlight.engine.interception.overrides import overridden
from rushlight.engine.ops.shape.views import unsqueezed
from rushlight.engine.planning.loops import Dim, merged
from rushlight.engine.runtime import tracing

Tensors = Sequence[Tensor]

_FEW = 32  # up to this many tensors, a plan is made for their exact sequence of specs
_RECORDED = 1024  # a program's steps are planned once, so a long plan is no burden there
_LISTS = (list, tuple)


def _is_placeholder(spec: Spec) -> bool:
    """An empty vector joins tensors of any shape, so that a loop can start from `tensor([])`."""
    return spec.shape == (0,)


def _stacked_shape(dim: int, counts: Mapping[Spec, int]) -> tuple[list[int], int]:
    if not counts:
        raise RuntimeError("stack: expected at least one tensor")
    first = next(iter(counts))
    for spec in counts:
        if spec.shape != first.shape:
            raise RuntimeError(f"stack: expected tensors of one shape, but got {first} and {spec}")
    dim = wrap_dim("stack", dim, first.ndim + 1)
    return [*first.shape[:dim], sum(counts.values()), *first.shape[dim:]], dim


def _catenated_shape(dim: int, counts: Mapping[Spec, int]) -> tuple[list[int], int]:
    if not counts:
        raise ValueError("cat: expected at least one tensor")
    if not all(spec.ndim for spec in counts):
        raise RuntimeError("cat: a zero-dimensional tensor can't be concatenated; use stack")
    first = next((spec for spec in counts if not _is_placeholder(spec)), None)
    if first is None:
        return [0], 0
    dim = wrap_dim("cat", dim, first.ndim)
    before, after, total = first.shape[:dim], first.shape[dim + 1 :], 0
    for spec, count in counts.items():
        shape = spec.shape
        if spec.ndim == first.ndim and shape[:dim] == before and shape[dim + 1 :] == after:
            total += shape[dim] * count
        elif not _is_placeholder(spec):
            raise RuntimeError(
                f"cat: sizes must match except in dimension {dim}, but got {first} and {spec}"
            )
    return [*before, total, *after], dim


def _joined(name: str, dim: int, counts: Mapping[Spec, int]) -> tuple[Spec, int, Sequence[int]]:
    """The result, the dimension that grows, and the order of its dimensions in memory."""
    device = backend.device_of(name, [*counts])
    shape, dim = (_stacked_shape if name == "stack" else _catenated_shape)(dim, counts)
    dtype = reduce(promote_types, {spec.dtype: None for spec in counts})
    order: Sequence[int] = range(len(shape))
    if len(shape) in (4, 5):
        orders = {
            suggested_order(unsqueezed(spec, dim) if name == "stack" else spec) for spec in counts
        }
        order = orders.pop() if len(orders) == 1 else order
    return Spec(dtype, shape, dense_strides(tuple(shape), order), device), dim, order


def _row_stride(spec: Spec, outer: Sequence[int], inner: Sequence[int]) -> int | None:
    """The distance between a piece's rows, if it is the same for all and they have no gaps."""
    if not spec.numel:
        return 0
    rows, run = (
        merged([Dim(spec.shape[dim], (spec.strides[dim],)) for dim in dims])
        for dims in (outer, inner)
    )
    if len(rows) > 1 or len(run) > 1 or (run and run[0].strides != (1,)):
        return None
    return rows[0].strides[0] if rows else 0


@planner
def _placed(name: str, result: Spec, dim: int, spec: Spec) -> tuple[Spec, int, Launch]:
    """A piece's window in the result, how far it moves the next one, and the copy into it."""
    if name == "stack":
        window = spec.shape, (*result.strides[:dim], *result.strides[dim + 1 :])
        size = 1
    else:
        window = spec.shape, (1,) if _is_placeholder(spec) else result.strides
        size = 0 if _is_placeholder(spec) else spec.shape[dim]
    target = result.viewed(*window)
    copy = backend.plan("map.copy", Call(name, [target], [spec], in_place=True))
    return target, size * result.strides[dim], copy


def _one_by_one(name: str, result: Spec, dim: int, specs: Sequence[Spec]) -> Launch:
    """For pieces that need converting or transposing, which the ordinary copy does best."""
    places = {spec: _placed(name, result, dim, spec) for spec in set(specs)}
    steps = [places[spec] for spec in specs]
    allocate = backend.allocator(result)

    def launch(*tensors: Tensor) -> Tensor:
        joined: Tensor = allocate()
        window = alias(joined)
        for (window._spec, step, copy), tensor in zip(steps, tensors):  # noqa: B905
            copy(window, tensor)
            window._offset += step
        return joined

    return launch


def _joining(name: str, dim: int, specs: Sequence[Spec], out: Spec | None) -> Launch | None:
    """Into a new tensor, or else into `out` if one launch can write there."""
    result, dim, order = _joined(name, dim, {spec: specs.count(spec) for spec in specs})
    alike = result.numel and all(spec.dtype is result.dtype for spec in specs)
    if alike and out in (None, result) and backend.offers(result.device, "join.pieces"):
        outer, inner = order[: order.index(dim)], order[order.index(dim) :]
        rows = math.prod([result.shape[each] for each in outer])
        strides = [
            spec.numel // rows
            if spec.contiguous and isinstance(order, range)
            else _row_stride(unsqueezed(spec, dim) if name == "stack" else spec, outer, inner)
            for spec in specs
        ]
        if None not in strides:
            call = Call(name, [result], specs, in_place=out is not None)
            return backend.plan("join.pieces", call, rows, strides)
    return None if out else _one_by_one(name, result, dim, specs)


@planner
def _plan(name: str, dim: int, *specs: Spec) -> Any:
    return _joining(name, dim, specs, None)


@planner
def _plan_into(name: str, dim: int, out: Spec, *specs: Spec) -> Launch | None:
    return _joining(name, dim, specs, out)


@planner
def _plan_listed(name: str, result: Spec, dim: int, count: int) -> Launch | None:
    if not backend.offers(result.device, "join.listed"):
        return None
    return backend.plan("join.listed", Call(name, [result]), math.prod(result.shape[:dim]), count)


@planner
def _plan_uniform(name: str, dim: int, spec: Spec, count: int) -> tuple[Spec, int, Sequence[int]]:
    return _joined(name, dim, {spec: count})


def _join_many(name: str, tensors: tuple[Tensor, ...], dim: int, specs: list[Spec]) -> Tensor:
    if specs[0] is specs[-1] and specs.count(specs[0]) == len(specs):
        distinct: Any = specs[:1]
        result, dim, _ = _plan_uniform(name, dim, specs[0], len(specs))
    else:
        distinct = Counter(specs)
        result, dim, _ = _joined(name, dim, distinct)
    plain = all(spec.contiguous and spec.dtype is result.dtype for spec in distinct)
    joined: Tensor | None = None
    plain = plain and result.numel > 0 and result.contiguous
    if plain and (launch := _plan_listed(name, result, dim, len(specs))):
        joined = launch(tensors, specs)
    return _one_by_one(name, result, dim, specs)(*tensors) if joined is None else joined


@rule("CatBackward0")
def _cat_backward(grad: Tensor, needs: Needs, dim: int, specs: Sequence[Spec]) -> Sequence[Tensor]:
    if _is_placeholder(grad._spec):
        return [grad] * len(specs)
    sizes = [0 if _is_placeholder(spec) else spec.shape[dim] for spec in specs]
    pieces = grad.split_with_sizes(sizes, dim)
    if 0 not in sizes:
        return pieces
    return [
        piece.reshape(0) if _is_placeholder(spec) else piece
        for piece, spec in zip(pieces, specs, strict=True)
    ]


@rule("StackBackward0")
def _stack_backward(grad: Tensor, needs: Needs, dim: int, specs: Any) -> Sequence[Tensor]:
    return grad.unbind(dim)


def check_list(name: str, tensors: Any) -> None:
    if not isinstance(tensors, _LISTS):
        raise TypeError(
            f"{name}: expected a list or tuple of tensors, not {type(tensors).__name__}"
        )


def _joiner(name: str, backward: Rule, doc: str) -> Callable[..., Tensor]:
    """`cat` or `stack`. They bypass the registry's wrapper, a third of a tiny call's cost."""

    def join(tensors: Tensors, dim: int = 0, axis: Any = None, out: Any = None) -> Tensor:
        if axis is not None or type(dim) is not int:
            dim = index(dim if axis is None else axis)
        if type(tensors) is not list and type(tensors) is not tuple:
            check_list(name, tensors)
        result: Tensor
        try:
            if len(tensors) == 2 and out is None:
                a, b = tensors
                if a._node is None and b._node is None:
                    return _plan(name, dim, a._spec, b._spec)(a, b)
            specs, tracked = [], False
            for each in tensors:
                specs.append(each._spec)
                if each._node is not None and (each._node is not PLAIN or each._base._node):  # type: ignore[union-attr]
                    tracked = True
            if len(specs) > _FEW and (len(specs) > _RECORDED or not tracing.thread.listener):
                result = _join_many(name, tuple(tensors), dim, specs)
            else:
                plain = type(out) is Tensor and not tracked and out._node is None
                if plain and (launch := _plan_into(name, dim, out._spec, *specs)):
                    return launch(out, *tensors)
                result = _plan(name, dim, *specs)(*tensors)
        except (AttributeError, LayoutError) as error:
            named = {} if out is None else {"out": out}
            if (answer := overridden(name, (tensors, dim), named)) is not DECLINED:
                return answer
            result, tracked = recover(name, error, (tensors, dim), {}), False
        if tracked:
            record(result, backward, tensors, dim, specs)
        return result if out is None else deliver(name, result, out)

    join.__name__ = join.__qualname__ = name
    join.__doc__, join.__module__ = doc, "rushlight"
    return join


cat = _joiner(
    "cat",
    _cat_backward,
    "The tensors end to end along a dimension, in the dtype that holds them all.",
)
stack = _joiner(
    "stack", _stack_backward, "Tensors of one shape, side by side along a new dimension."
)
export("cat", cat)
export("concat", cat)
export("concatenate", cat)
export("stack", stack)
