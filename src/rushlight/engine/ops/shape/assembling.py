"""Conveniences over joining and broadcasting."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import reduce
from operator import index
from typing import Any

from rushlight.core import dtypes
from rushlight.core.devices import strided
from rushlight.core.plans import Launch, planner
from rushlight.core.promotion import promote_types
from rushlight.core.shapes import Shape, Size, as_shape, broadcast, wrap_dim
from rushlight.core.spec import Spec
from rushlight.core.storage import Storage
from rushlight.core.tensor import Tensor, make
from rushlight.engine import backend
from rushlight.engine.backend import Call
from rushlight.engine.dispatch.registry import FUNCTIONS, deliver, function, op
from rushlight.engine.graph.nodes import Needs, rule
from rushlight.engine.graph.recording import record, view
from rushlight.engine.ops.shape.copying import filler
from rushlight.engine.ops.shape.joining import cat, check_list, stack
from rushlight.engine.ops.shape.slicing import stepped
from rushlight.engine.ops.shape.views import expand, reshape, unsqueeze


def _unpacked(tensors: Sequence[Any]) -> Sequence[Tensor]:
    """Read tensors given as `f(a, b)` or as `f([a, b])`."""
    return tensors[0] if len(tensors) == 1 and isinstance(tensors[0], (list, tuple)) else tensors


def _vector(tensor: Tensor) -> Tensor:
    return tensor if tensor._spec.ndim else reshape(tensor, 1)


def _matrix(tensor: Tensor) -> Tensor:
    return tensor if tensor._spec.ndim > 1 else unsqueeze(_vector(tensor), 0)


def _cuboid(tensor: Tensor) -> Tensor:
    return tensor if tensor._spec.ndim > 2 else unsqueeze(_matrix(tensor), 2)


def _column(tensor: Tensor) -> Tensor:
    return tensor if tensor._spec.ndim > 1 else unsqueeze(_vector(tensor), 1)


def _each(change: Callable[[Tensor], Tensor], tensors: Sequence[Any]) -> Any:
    if len(tensors) == 1 and isinstance(tensors[0], Tensor):
        return change(tensors[0])
    return tuple(map(change, _unpacked(tensors)))


@function
def atleast_1d(*tensors: Any) -> Any:
    """Each tensor with at least one dimension."""
    return _each(_vector, tensors)


@function
def atleast_2d(*tensors: Any) -> Any:
    """Each tensor with at least two dimensions; a vector becomes a row."""
    return _each(_matrix, tensors)


@function
def atleast_3d(*tensors: Any) -> Any:
    """Each tensor with at least three dimensions; a matrix gains a last one."""
    return _each(_cuboid, tensors)


@planner
def _raised_spec(change: Callable[[Tensor], Tensor], spec: Spec) -> Spec:
    return change(make(spec, Storage(None, 0, 0)))._spec


def _raised(name: str, change: Callable[[Tensor], Tensor], tensors: Any) -> list[Tensor]:
    check_list(name, tensors)
    if not tensors:
        raise RuntimeError(f"{name}: expected at least one tensor")
    parts = []
    for each in tensors:
        if each._node is not None or each._spec.layout is not strided:
            each = change(each)
        elif (spec := _raised_spec(change, each._spec)) is not each._spec:
            each = make(spec, each._storage, each._offset)  # quicker to make and join than a view
        parts.append(each)
    return parts


@function
def hstack(tensors: Sequence[Tensor], *, out: Tensor | None = None) -> Tensor:
    """Vectors end to end, or matrices side by side."""
    parts = _raised("hstack", _vector, tensors)
    return cat(parts, 0 if parts[0]._spec.ndim == 1 else 1, None, out)


@function(aliases="row_stack")
def vstack(tensors: Sequence[Tensor], *, out: Tensor | None = None) -> Tensor:
    """Rows or matrices, one below the other."""
    return cat(_raised("vstack", _matrix, tensors), 0, None, out)


@function
def dstack(tensors: Sequence[Tensor], *, out: Tensor | None = None) -> Tensor:
    """The tensors joined along the third dimension."""
    return cat(_raised("dstack", _cuboid, tensors), 2, None, out)


@function
def column_stack(tensors: Sequence[Tensor], *, out: Tensor | None = None) -> Tensor:
    """Vectors as columns, and matrices, side by side."""
    return cat(_raised("column_stack", _column, tensors), 1, None, out)


@rule("BlockDiagBackward0")
def _block_diag_backward(grad: Tensor, needs: Needs, blocks: Sequence[Shape]) -> list[Tensor]:
    grads, top, left = [], 0, 0
    for shape in blocks:
        rows, columns = (1, 1, *shape)[-2:]
        grads.append(reshape(grad.narrow(0, top, rows).narrow(1, left, columns), shape))
        top, left = top + rows, left + columns
    return grads


def _filled_then_copied(whole: Spec, specs: Sequence[Spec], sizes: Sequence[Shape]) -> Launch:
    new_filled, moves, corner = filler(whole, bool, False), [], 0
    for spec, size in zip(specs, sizes, strict=True):
        block = whole.viewed(size, whole.strides)
        call = Call("block_diag", [block], [spec], in_place=True)
        moves.append((block, corner, backend.plan("map.copy", call)))
        corner += size[0] * whole.shape[1] + size[1]

    def launch(tensors: Sequence[Tensor]) -> Tensor:
        result: Tensor = new_filled(False)
        for tensor, (block, corner, copy) in zip(tensors, moves, strict=True):
            copy(make(block, result._storage, corner), tensor)
        return result

    return launch


@planner
def _blocks(*specs: Spec) -> Launch:
    for spec in specs:
        if spec.ndim > 2:
            raise RuntimeError(f"block_diag: expected at most 2 dimensions, but got {spec}")
    sizes = [(1, 1, *spec.shape)[-2:] for spec in specs]
    height, width = map(sum, zip(*sizes or [(1, 0)], strict=True))
    dtype = reduce(promote_types, [spec.dtype for spec in specs] or [dtypes.get_default_dtype()])
    whole = Spec(dtype, (height, width), None, backend.device_of("block_diag", specs))
    return _filled_then_copied(whole, specs, sizes)


@function
def block_diag(*tensors: Tensor) -> Tensor:
    """A matrix with the given ones along its diagonal, and zeros elsewhere."""
    result = _blocks(*[tensor._spec for tensor in tensors])(tensors)
    return record(result, _block_diag_backward, tensors, [each._spec.shape for each in tensors])


@function
def broadcast_shapes(*shapes: int | Sequence[int]) -> Size:
    """The shape to which all the given ones broadcast."""
    read = [as_shape("broadcast_shapes", [shape]) for shape in shapes]
    if any(size < 0 for shape in read for size in shape):
        raise ValueError(f"broadcast_shapes: a size in {read} is negative")
    return Size(broadcast("broadcast_shapes", *read))


_common_shape = planner(broadcast)


@function
def broadcast_tensors(*tensors: Tensor) -> tuple[Tensor, ...]:
    """The tensors, expanded to one shape."""
    shape = _common_shape("broadcast_tensors", *[each._spec.shape for each in tensors])
    return tuple([each if each._spec.shape == shape else expand(each, *shape) for each in tensors])


@planner
def _grids(indexing: str | None, *specs: Spec) -> list[tuple[Spec, Shape]]:
    """For each vector, its spec in the grid, and its shape before that was expanded."""
    if indexing not in (None, "ij", "xy"):
        raise RuntimeError(f"meshgrid: indexing is 'ij' or 'xy', not {indexing!r}")
    if len({(spec.dtype, spec.device) for spec in specs}) != 1 or any(s.ndim > 1 for s in specs):
        raise RuntimeError(f"meshgrid: expected vectors of one dtype and device, but got {specs}")
    order = list(range(len(specs)))
    if indexing == "xy":
        order[:2] = order[1::-1]
    shape = [specs[at].numel for at in order]
    return [
        (
            spec.viewed(shape, [sum(spec.strides) if at == own else 0 for at in order]),
            tuple(spec.numel if at == own else 1 for at in order),
        )
        for own, spec in enumerate(specs)
    ]


@rule("ExpandBackward0")
def _grid_backward(grad: Tensor, needs: Needs, line: Shape, shape: Shape) -> tuple[Tensor]:
    return (reshape(grad.sum_to_size(line), shape),)


@function
def meshgrid(*tensors: Any, indexing: str | None = None) -> tuple[Tensor, ...]:
    """Each vector spread over the grid of all of them. "xy" swaps the first two dimensions."""
    vectors = _unpacked(tensors)
    grids = _grids(indexing, *[vector._spec for vector in vectors])
    return tuple(
        view(vector, spec, vector._offset, _grid_backward, line, vector._spec.shape)
        for vector, (spec, line) in zip(vectors, grids, strict=True)
    )


@function
def cartesian_prod(*tensors: Tensor) -> Tensor:
    """A row for each choice of one element from every vector."""
    specs = [tensor._spec for tensor in tensors]
    if any(spec.ndim != 1 for spec in specs):
        raise RuntimeError(f"cartesian_prod: expected vectors, but got {specs}")
    if len(tensors) == 1:
        return tensors[0]
    return stack([grid.flatten() for grid in FUNCTIONS["meshgrid"](*tensors, indexing="ij")], 1)


@op
def diff(
    input: Tensor,
    n: int = 1,
    dim: int = -1,
    prepend: Tensor | None = None,
    append: Tensor | None = None,
    *,
    out: Tensor | None = None,
) -> Tensor:
    """The differences between neighbours, taken `n` times. For bools, whether they differ."""
    spec = input._spec
    if not spec.ndim or index(n) < 0:
        raise RuntimeError(f"diff: can't take differences of order {n} of {spec}")
    dim = wrap_dim("diff", dim, spec.ndim)
    if prepend is not None or append is not None:
        parts = [part for part in (prepend, input, append) if part is not None]
        for other in [part._spec for part in parts]:
            if other.ndim != spec.ndim or any(
                size != spec.shape[at] for at, size in enumerate(other.shape) if at != dim
            ):
                raise RuntimeError(f"diff: {other} can't be joined to {spec} along dimension {dim}")
        input = cat(parts, dim) if n else input
    size = input._spec.shape[dim]
    if not n or not size:
        return input.clone() if out is None else deliver("diff", input, out)
    subtract = FUNCTIONS["ne" if input._spec.dtype is dtypes.bool_ else "sub"]
    last = max(size - n, 0)
    for left in range(size - 1, last - 1, -1):
        later, earlier = stepped(input, dim, 1, left), stepped(input, dim, 0, left)
        if out is not None and left == last:
            return subtract(later, earlier, out=out)
        input = subtract(later, earlier)
    return input
