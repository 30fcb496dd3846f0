"""Diagonals and triangles of matrices."""

from __future__ import annotations

from collections.abc import Callable
from operator import index
from typing import Any

from rushlight.core import dtypes
from rushlight.core.devices import as_device, contiguous_format, strided
from rushlight.core.plans import Launch, planner
from rushlight.core.shapes import wrap_dim, wrap_dims
from rushlight.core.spec import Spec
from rushlight.core.tensor import Number, Tensor, alias, make
from rushlight.engine import backend
from rushlight.engine.backend import Call
from rushlight.engine.dispatch.registry import check_result, method, op
from rushlight.engine.graph.nodes import Needs, relabelled, rule
from rushlight.engine.graph.recording import check_write, read_backward, record, record_write, view
from rushlight.engine.ops.creation.creating import Maker, factory
from rushlight.engine.ops.shape.copying import clone, convert, fill_, filler
from rushlight.engine.ops.shape.slicing import place_gradient


@planner
def _diagonal(spec: Spec, offset: int, dim1: int, dim2: int) -> tuple[Spec, int]:
    a, b = wrap_dim("diagonal", dim1, spec.ndim), wrap_dim("diagonal", dim2, spec.ndim)
    if a == b:
        raise RuntimeError(f"diagonal: dimensions {dim1} and {dim2} of {spec} are the same one")
    row, column = max(-offset, 0), max(offset, 0)
    size = max(min(spec.shape[a] - row, spec.shape[b] - column), 0)
    rest = spec.permuted([dim for dim in range(spec.ndim) if dim not in (a, b)])
    shift = row * spec.strides[a] + column * spec.strides[b] if size else 0
    step = spec.strides[a] + spec.strides[b]
    return spec.viewed((*rest.shape, size), (*rest.strides, step)), shift


_VIEWED, _COPIED = relabelled(place_gradient, "DiagonalBackward0", "DiagonalBackward0_copy")


@op(direct=True)
def diagonal(input: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Tensor:
    """A view of a diagonal, as the last dimension. A positive offset lies above the main one."""
    offset, dim1, dim2, whole = index(offset), index(dim1), index(dim2), input._spec
    spec, shift = _diagonal(whole, offset, dim1, dim2)
    start = input._offset + shift
    return view(input, spec, start, _VIEWED, whole.shape, diagonal, offset, dim1, dim2)


@planner
def _embedding(spec: Spec, offset: int, dim1: int, dim2: int) -> tuple[Launch, Spec, int, Launch]:
    """What makes the result, the diagonal's spec and offset in it, and the copy into that."""
    if not spec.ndim:
        raise IndexError(f"diag_embed: expected at least 1 dimension, but got {spec}")
    shape = list(spec.shape[:-1])
    for dim in sorted(wrap_dims("diag_embed", (dim1, dim2), spec.ndim + 1)):
        shape.insert(dim, spec.shape[-1] + abs(offset))
    whole = spec.fresh(shape=shape)
    line, shift = _diagonal(whole, offset, dim1, dim2)
    copy = backend.plan("map.copy", Call("diag_embed", [line], [spec], in_place=True))
    return filler(whole, bool, False), line, shift, copy


@rule("DiagEmbedBackward0")
def _embed_backward(grad: Tensor, needs: Needs, *where: int) -> tuple[Tensor]:
    return (diagonal(grad, *where),)


@op
def diag_embed(input: Tensor, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Tensor:
    """Square matrices of zeros, with the last dimension's elements on a diagonal."""
    where = index(offset), index(dim1), index(dim2)
    new_filled, line, shift, copy = _embedding(input._spec, *where)
    result = new_filled(False)
    copy(make(line, result._storage, shift), input)
    return result if input._node is None else record(result, _embed_backward, (input,), *where)


def _build_diag(out: Tensor, input: Tensor, diagonal: int = 0) -> Tensor | None:
    spec, offset = input._spec, index(diagonal)
    if spec.ndim != 1 or out._spec is not spec.fresh(shape=[spec.numel + abs(offset)] * 2):
        return None
    return out.zero_().diagonal(offset).copy_(input)


@op(out=_build_diag)
def diag(input: Tensor, diagonal: int = 0) -> Tensor:
    """A matrix with a vector on a diagonal, or a copy of a matrix's diagonal."""
    if input._spec.ndim == 1:
        return diag_embed(input, diagonal)
    if input._spec.ndim != 2:
        raise RuntimeError(f"diag: expected a vector or a matrix, but got {input._spec}")
    offset = index(diagonal)
    spec, shift = _diagonal(input._spec, offset, 0, 1)
    result = clone(make(spec, input._storage, input._offset + shift))
    if input._node is not None:
        record(result, _COPIED, (input,), input._spec.shape, Tensor.diagonal, offset)
    return result


@op
def diagflat(input: Tensor, offset: int = 0) -> Tensor:
    """A matrix with all the elements on a diagonal."""
    return diag_embed(input.reshape(-1), offset)


@planner
def _main_diagonals(spec: Spec, wrap: bool) -> list[tuple[Spec, int]]:
    """The specs and offsets of the views that `fill_diagonal_` fills."""
    if spec.ndim < 2 or (spec.ndim > 2 and len(set(spec.shape)) > 1):
        raise RuntimeError(f"fill_diagonal_: expected a matrix or equal sizes, but got {spec}")
    (rows, columns), step, down = spec.shape[:2], sum(spec.strides), spec.strides[0]
    if not wrap or rows <= columns:
        return [(spec.viewed([min(spec.shape)], [step]), 0)]
    whole, rest = divmod(rows, columns + 1)
    repeats = spec.viewed((whole, columns), ((columns + 1) * down, step))
    return [(repeats, 0), (spec.viewed([rest], [step]), (rows - rest) * down)]


@method
def fill_diagonal_(input: Tensor, fill_value: Tensor | Number, wrap: bool = False) -> Tensor:
    """Fill the main diagonal. With `wrap`, a tall matrix's starts again after skipping a row."""
    spec, value = input._spec, fill_value.item() if isinstance(fill_value, Tensor) else fill_value
    for part, shift in _main_diagonals(spec, wrap):
        nbytes = shift * spec.dtype.itemsize
        fill_(view(input, part, input._offset + shift, read_backward, spec, part, nbytes), value)
    return input


def _has_gapless_rows(spec: Spec) -> bool:
    return spec.shape[-1] == 1 or spec.strides[-1] == 1


@planner
def _triangle(name: str, spec: Spec, diagonal: int) -> Launch:
    if spec.ndim < 2:
        raise RuntimeError(f"{name}: expected at least 2 dimensions, but got {spec}")
    lower, in_place = name.startswith("tril"), name.endswith("_")
    if in_place:
        check_result(name, spec, spec)
    if _has_gapless_rows(spec):
        call = Call(name, [spec], in_place=True) if in_place else Call(name, [spec.fresh()], [spec])
        return backend.plan("triangle.keep", call, lower, diagonal)
    if in_place and spec.strides[-2] == 1:  # the other triangle of the transpose
        turned = spec.flipped()
        other = _triangle("triu_" if lower else "tril_", turned, -diagonal)
        return lambda tensor: other(make(turned, tensor._storage, tensor._offset))
    clear = _triangle(name.rstrip("_") + "_", spec.fresh(), diagonal)

    def through_copy(tensor: Tensor) -> Any:
        result = clear(clone(alias(tensor), memory_format=contiguous_format))
        return alias(tensor).copy_(result) if in_place else result

    return through_copy


def _publish_triangle(name: str, side: str) -> None:
    @rule(f"{name.title()}Backward0")
    def backward(grad: Tensor, needs: Needs, diagonal: int) -> tuple[Tensor]:
        return (getattr(grad, name)(diagonal),)

    def copy(input: Tensor, diagonal: int = 0) -> Tensor:
        diagonal = index(diagonal)
        result: Tensor = _triangle(name, input._spec, diagonal)(input)
        return result if input._node is None else record(result, backward, (input,), diagonal)

    def write(input: Tensor, diagonal: int = 0) -> Tensor:
        diagonal, recorded = index(diagonal), input._node is not None and check_write(own, input)
        _triangle(own, input._spec, diagonal)(input)
        if recorded:
            record_write(input, backward, (input,), diagonal)
        return input

    own = f"{name}_"
    copy.__doc__ = f"A copy of each matrix with zeros {side} a diagonal."
    write.__doc__ = f"Write zeros {side} a diagonal of each matrix."
    op(name=name, out=True)(copy)
    method(name=own)(write)


_publish_triangle("tril", "above")
_publish_triangle("triu", "below")


def _indices(name: str) -> Callable[..., Tensor]:
    def indices(
        row: int,
        col: int,
        offset: int = 0,
        *,
        dtype: Any = None,
        device: Any = None,
        layout: Any = None,
    ) -> Maker:
        dtype = dtypes.as_dtype(dtype, dtypes.int64)
        if index(row) < 0 or index(col) < 0:
            raise RuntimeError(f"{name}: a matrix can't have the shape {[row, col]}")
        if dtype.kind not in "iu" or layout not in (None, strided):
            raise NotImplementedError(
                f"{name}: indices are strided integers, not {dtype} in {layout}"
            )
        rows, columns, lower = index(row), index(col), name == "tril_indices"
        edge = max(min(index(offset) + lower, columns), -rows)

        def area(side: int) -> int:
            return side * (side - 1) // 2 if side > 0 else 0

        left = area(rows + edge) - area(edge) - area(rows + edge - columns)
        listed, home = Spec(dtype, (2, left if lower else rows * columns - left)), as_device(device)
        launch = backend.plan("triangle.listed", Call(name, [listed]), rows, columns, edge, lower)
        return launch if home is listed.device else lambda: convert(launch(), dtype, home)

    indices.__name__ = name
    indices.__doc__ = f"The rows and the columns of the elements that `{name[:4]}` keeps."
    return factory(indices)


tril_indices, triu_indices = _indices("tril_indices"), _indices("triu_indices")
