"""Views that keep every element: reshaping, reordering and expanding dimensions."""

from __future__ import annotations

import math
from typing import Any

from rushlight.autograd import recording
from rushlight.autograd.nodes import Needs, rule
from rushlight.core.devices import contiguous_format
from rushlight.core.plans import planner
from rushlight.core.shapes import Shape, as_shape, wrap_dim, wrap_dims
from rushlight.core.spec import Spec
from rushlight.core.strides import reshaped_strides
from rushlight.core.tensor import Tensor
from rushlight.ops.copying import clone
from rushlight.ops.registry import attribute, method, op

_view = recording.view


def reshaping_rule(label: str) -> Any:
    """The rule of a view that only regroups dimensions; it saves the source's shape."""
    return rule(label)(lambda grad, needs, shape: (reshape(grad, shape),))


_view_backward = reshaping_rule("ViewBackward0")
_unsqueeze_backward = reshaping_rule("UnsqueezeBackward0")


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
def _reshaped(name: str, spec: Spec, *sizes: Any) -> Spec | None:
    shape = _inferred(name, spec, sizes)
    strides = reshaped_strides(spec, shape)
    return None if strides is None else spec.viewed(shape, strides)


def planned(plan: Any, name: str, spec: Spec, sizes: tuple[Any, ...]) -> Any:
    """Look up a plan for sizes in any spelling. Tensors may change, so they can't be keys."""
    for size in sizes:
        if type(size) is not int:
            return plan(name, spec, *as_shape(name, sizes))
    return plan(name, spec, *sizes)


@method(direct=True)
def view(input: Tensor, *size: Any) -> Tensor:
    """The same memory in another shape, where one size may be -1."""
    spec = planned(_reshaped, "view", input._spec, size)
    if spec is None:
        raise RuntimeError(
            f"view: size {list(as_shape('view', size))} is not compatible with {input._spec} of "
            f"strides {input._spec.strides}; use reshape, which may copy"
        )
    return _view(input, spec, input._offset, _view_backward, input._spec.shape)


@op(direct=True)
def reshape(input: Tensor, *sizes: Any, shape: Any = None) -> Tensor:
    """The same elements in another shape: a view if the strides allow, otherwise a copy."""
    sizes = sizes if shape is None else (*sizes, shape)
    spec = planned(_reshaped, "reshape", input._spec, sizes)
    if spec is None:
        return reshape(clone(input, memory_format=contiguous_format), *sizes)
    return _view(input, spec, input._offset, _view_backward, input._spec.shape)


@planner
def _unsqueezed(spec: Spec, dim: int) -> Spec:
    dim = wrap_dim("unsqueeze", dim, spec.ndim + 1)
    stride = spec.shape[dim] * spec.strides[dim] if dim < spec.ndim else 1
    shape, strides = spec.shape, spec.strides
    return spec.viewed((*shape[:dim], 1, *shape[dim:]), (*strides[:dim], stride, *strides[dim:]))


@op
def unsqueeze(input: Tensor, dim: int) -> Tensor:
    """A view with a new dimension of size 1."""
    spec = input._spec
    return _view(input, _unsqueezed(spec, dim), input._offset, _unsqueeze_backward, spec.shape)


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


@op(direct=True, aliases="swapdims swapaxes")
def transpose(input: Tensor, dim0: int, dim1: int) -> Tensor:
    """A view with two dimensions swapped."""
    spec = _transposed(input._spec, dim0, dim1)
    return _view(input, spec, input._offset, _transpose_backward, dim0, dim1)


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


@rule("ExpandBackward0")
def _expand_backward(grad: Tensor, needs: Needs) -> tuple[Tensor]:
    return (grad,)


@method(direct=True)
def expand(input: Tensor, *sizes: Any, size: Any = None) -> Tensor:
    """A view in which dimensions of size 1 repeat. A size of -1 keeps a dimension as it is."""
    spec = planned(_expanded, "expand", input._spec, sizes if size is None else (*sizes, size))
    return _view(input, spec, input._offset, _expand_backward)
