"""Views that keep every element: reshaping, reordering and expanding dimensions."""

from __future__ import annotations

import math
from collections.abc import Sequence
from operator import index
from typing import Any

from rushlight.core.devices import contiguous_format
from rushlight.core.dtypes import as_dtype
from rushlight.core.dtypes import dtype as DType
from rushlight.core.plans import planner
from rushlight.core.shapes import Dims, Shape, as_shape, wrap_dim, wrap_dims
from rushlight.core.spec import Spec
from rushlight.core.strides import reshaped_strides
from rushlight.core.tensor import Tensor, make
from rushlight.engine.dispatch.registry import attribute, method, op
from rushlight.engine.graph import recording
from rushlight.engine.graph.nodes import Needs, Rule, pass_on, relabelled, rule
from rushlight.engine.ops.shape.copying import clone, contiguous
from rushlight.engine.ops.shape.reinterpreting import reinterpreted

_view = recording.view
_DTYPES = frozenset({DType, type})


def existing_dim(name: str, dim: int, spec: Spec) -> int:
    """`wrap_dim` for the ops to which a 0-dim tensor has no dimension to offer."""
    if not spec.ndim:
        raise IndexError(f"{name}: dimension {dim} was given, but the tensor has no dimensions")
    return wrap_dim(name, dim, spec.ndim)


def reshaping_rule(label: str) -> Rule:
    """The rule of a view that only regroups dimensions; it saves the source's shape."""
    return rule(label)(lambda grad, needs, shape: (reshaped(grad, shape),))


_view_backward = reshaping_rule("ViewBackward0")
_copied_backward = reshaping_rule("UnsafeViewBackward0")
_unsqueeze_backward = reshaping_rule("UnsqueezeBackward0")
(_expand_backward,) = relabelled(pass_on, "ExpandBackward0")
_SQUEEZE_RULES = [reshaping_rule(f"SqueezeBackward{form}") for form in range(3)]


def _inferred(name: str, spec: Spec, sizes: tuple[Any, ...]) -> Shape:
    shape = as_shape(name, sizes)
    known = math.prod(size for size in shape if size != -1)
    if shape.count(-1) == 1 and known and spec.numel % known == 0:
        shape = tuple(spec.numel // known if size == -1 else size for size in shape)
    if min(shape, default=0) < 0 or math.prod(shape) != spec.numel:
        raise RuntimeError(
            f"{name}: shape {list(shape)} is invalid for input of size {spec.numel}, {spec}"
        )
    return shape


@planner
def inferred(name: str, spec: Spec, *sizes: int) -> Shape:
    """The shape that `sizes` stand for, where one may be -1."""
    return _inferred(name, spec, sizes)


@planner
def _reshaped(name: str, spec: Spec, *sizes: Any) -> Spec | None:
    shape = _inferred(name, spec, sizes)
    strides = reshaped_strides(spec, shape)
    return None if strides is None else spec.viewed(shape, strides)


def planned(plan: Any, name: str, spec: Spec, sizes: Sequence[Any]) -> Any:
    """Look up a plan for sizes in any spelling. Tensors may change, so they can't be keys."""
    plain = sizes[0] if len(sizes) == 1 and type(sizes[0]) is tuple else sizes
    for size in plain:
        if type(size) is not int:
            return plan(name, spec, *as_shape(name, sizes))
    if len(plain) == 2:  # unpacking into a call costs as much as the lookup
        return plan(name, spec, plain[0], plain[1])
    return plan(name, spec, plain[0]) if len(plain) == 1 else plan(name, spec, *plain)


@method(direct=True)
def view(input: Tensor, *sizes: Any, size: Any = None, dtype: Any = None) -> Tensor:
    """The same memory in another shape, where one size may be -1, or as another dtype."""
    if size is not None or dtype is not None or not sizes:
        sizes = (*sizes, *(each for each in (size, dtype) if each is not None))
        if not sizes:
            raise TypeError("view: expected a shape or a dtype")
    if type(sizes[0]) in _DTYPES and len(sizes) == 1:
        return reinterpreted(input, as_dtype(sizes[0]))
    spec = planned(_reshaped, "view", input._spec, sizes)
    if spec is None:
        raise RuntimeError(
            f"view: size {list(as_shape('view', sizes))} is not compatible with {input._spec} of "
            f"strides {input._spec.strides}; use reshape, which may copy"
        )
    return _view(input, spec, input._offset, _view_backward, input._spec.shape)


def _reshaped_copy(input: Tensor, sizes: Sequence[Any]) -> Tensor:
    copy = clone(input, memory_format=contiguous_format)
    result = make(planned(_reshaped, "reshape", copy._spec, sizes), copy._storage)
    if copy._node is not None:
        recording.record(result, _copied_backward, (copy,), copy._spec.shape)
    return result


@op(direct=True)
def reshape(input: Tensor, *sizes: Any, shape: Any = None) -> Tensor:
    """The same elements in another shape: a view if the strides allow, otherwise a copy."""
    sizes = sizes if shape is None else (*sizes, shape)
    spec = planned(_reshaped, "reshape", input._spec, sizes)
    if spec is None:
        return _reshaped_copy(input, sizes)
    return _view(input, spec, input._offset, _view_backward, input._spec.shape)


@planner
def _reshaped_like(spec: Spec, shape: Shape) -> Spec | None:
    return _reshaped("view", spec, *shape)


def reshaped(input: Tensor, shape: Shape) -> Tensor:
    """`reshape` to a tuple of ints that are known to fit."""
    spec = _reshaped_like(input._spec, shape)
    if spec is None:
        return _reshaped_copy(input, shape)
    return _view(input, spec, input._offset, _view_backward, input._spec.shape)


@method
def view_as(input: Tensor, other: Tensor) -> Tensor:
    """A view in the shape of `other`."""
    spec = _reshaped_like(input._spec, other._spec.shape)
    if spec is None:
        return view(input, other._spec.shape)  # which raises the error
    return _view(input, spec, input._offset, _view_backward, input._spec.shape)


@method
def reshape_as(input: Tensor, other: Tensor) -> Tensor:
    """The same elements in the shape of `other`."""
    return reshape(input, *other._spec.shape)


@planner
def _flattened(spec: Spec, start_dim: int, end_dim: int) -> tuple[Spec | None, Shape]:
    start, end = (wrap_dim("flatten", dim, spec.ndim) for dim in (start_dim, end_dim))
    if start > end:
        raise RuntimeError(f"flatten: start_dim {start_dim} comes after end_dim {end_dim}")
    shape = (*spec.shape[:start], math.prod(spec.shape[start : end + 1]), *spec.shape[end + 1 :])
    return _reshaped("flatten", spec, *shape) if shape != spec.shape else spec, shape


@op(direct=True)
def flatten(input: Tensor, start_dim: int = 0, end_dim: int = -1) -> Tensor:
    """Merge a range of dimensions into one: a view if the strides allow, otherwise a copy."""
    spec, shape = _flattened(input._spec, index(start_dim), index(end_dim))
    if spec is None:
        return _reshaped_copy(input, shape)
    if spec is input._spec:
        return input
    return _view(input, spec, input._offset, _view_backward, input._spec.shape)


@op(direct=True)
def ravel(input: Tensor) -> Tensor:
    """The elements as a contiguous vector."""
    return reshape(contiguous(input), -1)


@planner
def _unflattened(spec: Spec, dim: int, *sizes: int) -> Spec:
    if not sizes or not spec.ndim:
        raise RuntimeError(f"unflatten: can't divide a dimension of {spec} into {list(sizes)}")
    dim = wrap_dim("unflatten", dim, spec.ndim)
    parts = _inferred("unflatten", spec.fresh(shape=[spec.shape[dim]]), sizes)
    shape = (*spec.shape[:dim], *parts, *spec.shape[dim + 1 :])
    return spec.viewed(shape, reshaped_strides(spec, shape))


@op(direct=True)
def unflatten(input: Tensor, dim: int, sizes: Sequence[int]) -> Tensor:
    """A view with one dimension divided into several, where one size may be -1."""
    spec = _unflattened(input._spec, index(dim), *map(index, sizes))
    return _view(input, spec, input._offset, _view_backward, input._spec.shape)


@planner
def _squeezed(name: str, spec: Spec, *dims: int) -> Spec:
    chosen = wrap_dims(name, dims, spec.ndim)
    return spec.permuted(
        [dim for dim, size in enumerate(spec.shape) if size != 1 or dim not in chosen]
    )


@planner
def _all_squeezed(spec: Spec) -> Spec:
    return _squeezed("squeeze", spec, *range(spec.ndim))


@op(direct=True)
def squeeze(input: Tensor, dim: Dims = None, *more: int, axis: Dims = None) -> Tensor:
    """A view without those of the given dimensions that have size 1; by default, without any."""
    source = input._spec
    dim = axis if dim is None else dim
    if dim is None:
        spec, form = _all_squeezed(source), 0
    elif type(dim) is int and not more:
        spec, form = _squeezed("squeeze", source, dim), 1
    else:
        spec, form = planned(_squeezed, "squeeze", source, (dim, *more)), 2
    return _view(input, spec, input._offset, _SQUEEZE_RULES[form], source.shape)


@planner
def unsqueezed(spec: Spec, dim: int) -> Spec:
    dim = wrap_dim("unsqueeze", dim, spec.ndim + 1)
    stride = spec.shape[dim] * spec.strides[dim] if dim < spec.ndim else 1
    shape, strides = spec.shape, spec.strides
    return spec.viewed((*shape[:dim], 1, *shape[dim:]), (*strides[:dim], stride, *strides[dim:]))


@op(direct=True)
def unsqueeze(input: Tensor, dim: Any = None, *, axis: Any = None) -> Tensor:
    """A view with a new dimension of size 1."""
    spec, dim = input._spec, index(axis if dim is None else dim)
    return _view(input, unsqueezed(spec, dim), input._offset, _unsqueeze_backward, spec.shape)


@planner
def _permuted(name: str, spec: Spec, *dims: int) -> tuple[Spec, Shape]:
    if len(dims) != spec.ndim:
        raise RuntimeError(f"{name}: {spec} has {spec.ndim} dimensions, but {list(dims)} was given")
    order = wrap_dims(name, dims, spec.ndim)
    return spec.permuted(order), tuple(sorted(range(spec.ndim), key=order.__getitem__))


@rule("PermuteBackward0")
def _permute_backward(grad: Tensor, needs: Needs, inverse: Shape) -> tuple[Tensor]:
    return (permute(grad, *inverse),)


@op(direct=True)
def permute(input: Tensor, *order: Any, dims: Any = None) -> Tensor:
    """A view with the dimensions in another order."""
    spec, inverse = planned(
        _permuted, "permute", input._spec, order if dims is None else (*order, dims)
    )
    return _view(input, spec, input._offset, _permute_backward, inverse)


@planner
def _transposed(spec: Spec, dim0: int, dim1: int) -> Spec:
    a, b = wrap_dim("transpose", dim0, spec.ndim), wrap_dim("transpose", dim1, spec.ndim)
    return spec.permuted([b if dim == a else a if dim == b else dim for dim in range(spec.ndim)])


@rule("TransposeBackward0")
def _transpose_backward(grad: Tensor, needs: Needs, dim0: int, dim1: int) -> tuple[Tensor]:
    return (transpose(grad, dim0, dim1),)


@op(direct=True, aliases="swapdims")
def transpose(input: Tensor, dim0: int, dim1: int) -> Tensor:
    """A view with two dimensions swapped."""
    dim0, dim1 = index(dim0), index(dim1)
    spec = _transposed(input._spec, dim0, dim1)
    return _view(input, spec, input._offset, _transpose_backward, dim0, dim1)


@op
def swapaxes(input: Tensor, axis0: int, axis1: int) -> Tensor:
    """A view with two dimensions swapped."""
    return transpose(input, axis0, axis1)


@planner
def _moved(spec: Spec, source: Shape, destination: Shape) -> tuple[Spec, Shape]:
    if len(source) != len(destination):
        raise RuntimeError(
            f"movedim: source {list(source)} and destination {list(destination)} differ in length"
        )
    moving, places = (wrap_dims("movedim", dims, spec.ndim) for dims in (source, destination))
    order = [dim for dim in range(spec.ndim) if dim not in moving]
    for place, dim in sorted(zip(places, moving, strict=True)):
        order.insert(place, dim)
    return _permuted("movedim", spec, *order[: spec.ndim])


@op(direct=True, aliases="moveaxis")
def movedim(input: Tensor, source: Dims, destination: Dims) -> Tensor:
    """A view with some dimensions in new places, and the others in their old order."""
    if type(source) is int is type(destination):
        spec, inverse = _moved(input._spec, (source,), (destination,))
    else:
        dims = as_shape("movedim", [source]), as_shape("movedim", [destination])
        spec, inverse = _moved(input._spec, *dims)
    return _view(input, spec, input._offset, _permute_backward, inverse)


@planner
def _reversed(spec: Spec) -> tuple[Spec, Shape]:
    return _permuted("T", spec, *reversed(range(spec.ndim)))


@attribute
def T(input: Tensor) -> Tensor:
    """A view with the dimensions in reverse order."""
    spec, inverse = _reversed(input._spec)
    return _view(input, spec, input._offset, _permute_backward, inverse)


@rule("TBackward0")
def _t_backward(grad: Tensor, needs: Needs) -> tuple[Tensor]:
    return (t(grad),)


@op(direct=True)
def t(input: Tensor) -> Tensor:
    """The transpose of a matrix, as a view. Vectors and scalars stay as they are."""
    if input._spec.ndim > 2:
        raise RuntimeError(f"t: expected at most 2 dimensions, but got {input._spec}")
    return _view(input, _transposed(input._spec, 0, -1), input._offset, _t_backward)


@attribute
def mT(input: Tensor) -> Tensor:
    """A view with the last two dimensions swapped."""
    if input._spec.ndim == 1:
        raise RuntimeError(f"mT: expected a matrix or a batch of them, but got {input._spec}")
    return transpose(input, -2 if input._spec.ndim else 0, -1)


@op
def adjoint(input: Tensor) -> Tensor:
    """The conjugate transpose of each matrix."""
    swapped = mT(input)
    return swapped.conj() if input._spec.dtype.is_complex else swapped


@attribute
def mH(input: Tensor) -> Tensor:
    """The conjugate transpose of each matrix."""
    return adjoint(input)


@attribute
def H(input: Tensor) -> Tensor:
    """The conjugate transpose of a matrix."""
    if input._spec.ndim not in (0, 2):
        raise RuntimeError(f"H: expected a matrix, but got {input._spec}; mH takes batches")
    return adjoint(input)


@planner
def _expanded(name: str, spec: Spec, *sizes: int) -> Spec:
    added = len(sizes) - spec.ndim
    own = (None,) * added + spec.shape
    shape = tuple(old if new == -1 else new for old, new in zip(own, sizes, strict=False))
    if added < 0 or any(
        new is None or new < 0 or old not in (None, 1, new)
        for old, new in zip(own, shape, strict=True)
    ):
        raise RuntimeError(f"{name}: {spec} can't be expanded to {list(sizes)}")
    strides = list(spec.strides_for(shape))  # type: ignore[arg-type]
    for dim in reversed(range(added if spec.ndim else 0)):
        if shape[dim] == 1:
            strides[dim] = shape[dim + 1] * strides[dim + 1]  # type: ignore[operator]
    return spec.viewed(shape, strides)  # type: ignore[arg-type]


@method(direct=True)
def expand(input: Tensor, *sizes: Any, size: Any = None) -> Tensor:
    """A view in which dimensions of size 1 repeat. A size of -1 keeps a dimension as it is."""
    spec = planned(_expanded, "expand", input._spec, sizes if size is None else (*sizes, size))
    return _view(input, spec, input._offset, _expand_backward)


@op
def broadcast_to(input: Tensor, size: Sequence[int]) -> Tensor:
    """A view in which dimensions of size 1 repeat."""
    return expand(input, size)


@method
def expand_as(input: Tensor, other: Tensor) -> Tensor:
    """A view that is broadcast to the shape of `other`."""
    spec = _expanded("expand_as", input._spec, *other._spec.shape)
    return _view(input, spec, input._offset, _expand_backward)
