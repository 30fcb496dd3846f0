"""Views of a part of a tensor. Plans depend on lengths alone; offsets are computed on each call."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from operator import index as as_int
from typing import Any

from rushlight.core.plans import Launch, planner
from rushlight.core.shapes import Shape, wrap_dim
from rushlight.core.spec import Spec
from rushlight.core.tensor import Tensor, make
from rushlight.engine import backend
from rushlight.engine.backend import Call
from rushlight.engine.dispatch.registry import op
from rushlight.engine.graph import recording
from rushlight.engine.graph.nodes import ADDING_FORMS, Needs, Node, Rule, relabelled
from rushlight.engine.graph.recording import record
from rushlight.engine.ops.shape.copying import copy_, filler

_view = recording.view
BASIC = frozenset({int, slice, type(None), type(...)})
_DROP, _INSERT, _KEEP = "drop", "insert", "keep"  # any other edit is a slice's length and step
_LONGEST_STEP = 1 << 31


@planner
def _zeros_plan(like: Spec, shape: Shape) -> Launch:
    return filler(like.fresh(shape=shape), bool, False)


def zeros_for(grad: Tensor, shape: Shape) -> Tensor:
    """New contiguous zeros with the dtype and device of `grad`."""
    zeros: Tensor = _zeros_plan(grad._spec, shape)(False)
    return zeros


def place_gradient(
    grad: Tensor, needs: Needs, shape: Shape, take: Callable[..., Tensor], *arguments: Any
) -> tuple[Tensor]:
    """The rule of any view `take(source, *arguments)` that shows no element twice."""
    whole = zeros_for(grad, shape)
    copy_(take(whole, *arguments), grad)
    return (whole,)


def _add_gradient(
    total: Tensor, grad: Tensor, shape: Shape, take: Callable[..., Tensor], *arguments: Any
) -> bool:
    if total._spec.shape != shape or total._spec.dtype is not grad._spec.dtype:
        return False
    take(total, *arguments).add_(grad)
    return True


def placing_rule(label: str) -> Rule:
    """`place_gradient` under a label. Save the source's shape, the view function, its arguments."""
    (rule,) = relabelled(place_gradient, label)
    ADDING_FORMS[rule] = _add_gradient
    return rule


select_backward = placing_rule("SelectBackward0")
slice_backward = placing_rule("SliceBackward0")
_narrow_copy_backward = placing_rule("NarrowCopyBackward0")
_RULES = {
    _DROP: select_backward,
    _INSERT: placing_rule("UnsqueezeBackward0"),
    _KEEP: placing_rule("AliasBackward0"),
}


def out_of_range(name: str, index: int | str, dim: int, size: int | str) -> str:
    return f"{name}: index {index} is out of bounds for dimension {dim} with size {size}"


def too_many_indices(spec: Spec) -> IndexError:
    hint = "" if spec.ndim else "; item() gives a 0-dim tensor's value"
    return IndexError(f"too many indices for {spec}, a tensor of dimension {spec.ndim}{hint}")


@planner
def _edited(spec: Spec, edits: tuple[Any, ...]) -> tuple[Spec, Rule]:
    """The view that treats each leading dimension as told, and the rule of its last change."""
    backend.device_of("indexing", [spec])
    dims = [*zip(spec.shape, spec.strides, strict=True)]
    at, last = 0, _RULES[_KEEP]
    for edit in edits:
        if edit is _DROP:
            del dims[at]
        elif edit is _INSERT:
            dims.insert(at, (1, dims[at][0] * dims[at][1] if at < len(dims) else 1))
        elif edit is _KEEP or edit == (dims[at][0], 1):
            edit = _KEEP
        else:
            length, step = edit
            dims[at] = length, dims[at][1] * (step if length > 1 or 0 < step < _LONGEST_STEP else 1)
        at += edit is not _DROP
        if edit is not _KEEP:
            last = slice_backward if type(edit) is tuple else _RULES[edit]
    return spec.viewed([size for size, _ in dims], [stride for _, stride in dims]), last


def _checked_dim(name: str, spec: Spec, dim: int) -> int:
    if not spec.ndim:
        raise too_many_indices(spec)
    return wrap_dim(name, dim, spec.ndim)


@planner
def selected(spec: Spec, dim: int = 0) -> tuple[Spec, int, int]:
    """The spec without a dimension, and that dimension's size and stride."""
    dim = _checked_dim("select", spec, dim)
    return _edited(spec, (*[_KEEP] * dim, _DROP))[0], spec.shape[dim], spec.strides[dim]


@planner
def sliced(spec: Spec, dim: int, length: int, step: int) -> Spec:
    return _edited(spec, (*[_KEEP] * dim, (length, step)))[0]


@op
def select(input: Tensor, dim: int, index: int) -> Tensor:
    """A view of one position along a dimension, without that dimension."""
    spec, dim, index = input._spec, as_int(dim), as_int(index)
    part, size, stride = selected(spec, dim)
    if not -size <= index < size:
        raise IndexError(out_of_range("select", index, dim % spec.ndim, size))
    offset = input._offset + index % size * stride
    return _view(input, part, offset, select_backward, spec.shape, select, dim, index)


def stepped(input: Tensor, dim: int, start: int, length: int, step: int = 1) -> Tensor:
    """A slice whose `dim`, `start` and `length` the caller has checked, and made non-negative."""
    spec = input._spec
    part, offset = sliced(spec, dim, length, step), input._offset + start * spec.strides[dim]
    return _view(input, part, offset, slice_backward, spec.shape, stepped, dim, start, length, step)


def _span(spec: Spec, dim: int, start: Any, length: int) -> tuple[int, int]:
    """The dimension and the start of a `narrow`, checked and counted from the front."""
    first = as_int(start)
    if not spec.ndim or length < 0:
        raise RuntimeError(f"narrow: can't take a length of {length} from {spec}")
    if type(dim) is not int or not 0 <= dim < spec.ndim:
        dim = wrap_dim("narrow", dim, spec.ndim)
    size = spec.shape[dim]
    if not -size <= first <= size:
        raise IndexError(out_of_range("narrow", first, dim, size))
    if first < 0:
        first += size
    if first + length > size:
        raise RuntimeError(
            f"narrow: start {first} plus length {length} exceeds size {size} of dimension {dim}"
        )
    return dim, first


@op
def narrow(input: Tensor, dim: int, start: int | Tensor, length: int) -> Tensor:
    """A view of `length` positions along a dimension, from `start`."""
    dim, first = _span(input._spec, dim, start, length := as_int(length))
    return stepped(input, dim, first, length)


@planner
def _narrow_copier(spec: Spec, dim: int, length: int) -> tuple[Spec, Launch]:
    part = sliced(spec, dim, length, 1)
    return part, backend.plan("map.copy", Call("narrow_copy", [part.fresh()], [part]))


@op(out=True)
def narrow_copy(input: Tensor, dim: int, start: int, length: int) -> Tensor:
    """A contiguous copy of what `narrow` shows."""
    spec = input._spec
    dim, first = _span(spec, dim, start, length := as_int(length))
    part, copy = _narrow_copier(spec, dim, length)
    result: Tensor = copy(make(part, input._storage, input._offset + first * spec.strides[dim]))
    if input._node is not None:
        record(result, _narrow_copy_backward, (input,), spec.shape, stepped, dim, first, length)
    return result


def _window(whole: Tensor, part: Spec, offset: int) -> Tensor:
    """A view that was located in a contiguous tensor like `whole`."""
    saved = whole._spec.shape, _window, part, offset
    return _view(whole, part, whole._offset + offset, slice_backward, *saved)


@planner
def _contiguous(spec: Spec) -> Spec:
    return spec.fresh()


def basic_view(input: Tensor, key: Sequence[Any]) -> Tensor | None:
    """`input[key]` if the key holds only ints, slices, None and an ellipsis; otherwise None."""
    spec, offset, dim = input._spec, input._offset, 0
    edits: tuple[Any, ...] = ()
    for entry in key:
        if type(entry) is int:
            if dim >= spec.ndim:
                raise too_many_indices(spec)
            size = spec.shape[dim]
            if not -size <= entry < size:
                raise IndexError(out_of_range("indexing", entry, dim, size))
            offset += entry % size * spec.strides[dim]
            edits += (_DROP,)
            dim += 1
        elif type(entry) is slice:
            if dim >= spec.ndim:
                raise too_many_indices(spec)
            if entry.stop is None and entry.start is None and entry.step is None:
                edits += (_KEEP,)
            else:
                start, stop, step = entry.indices(spec.shape[dim])
                if start > 0:
                    offset += start * spec.strides[dim]
                is_run = step == 1 and start <= stop
                edits += ((stop - start if is_run else len(range(start, stop, step)), step),)
            dim += 1
        elif entry is None:
            edits += (_INSERT,)
        elif entry is ...:
            skipped = spec.ndim
            for other in key:
                if type(other) is int or type(other) is slice:
                    skipped -= 1
                elif other is not None and other is not ...:
                    return None
            if skipped < 0:
                raise too_many_indices(spec)
            edits += (_KEEP,) * skipped
            dim += skipped
        else:
            return None
    part, rule = _edited(spec, edits)
    result = _view(input, part, offset, rule)
    if type(result._node) is Node:  # the key itself can't be saved: a slice's bounds may be tensors
        offset -= input._offset
        if (dense := _contiguous(spec)) is not spec:
            located: Any = basic_view(make(dense, input._storage), key)
            part, offset = located._spec, located._offset
        result._node.saved = spec.shape, _window, part, offset
    return result
