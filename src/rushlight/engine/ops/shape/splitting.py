"""Cutting a tensor into views. They share one graph node, so backward is linear in their number."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise
from operator import index
from typing import Any, NamedTuple

from rushlight.core import dtypes
from rushlight.core.plans import charge, planner
from rushlight.core.shapes import Shape, as_shape, wrap_dim
from rushlight.core.spec import Spec
from rushlight.core.tensor import Tensor, make
from rushlight.engine import backend
from rushlight.engine.dispatch.registry import function, method, op
from rushlight.engine.graph.grad_mode import mode
from rushlight.engine.graph.nodes import Gradients, Needs, Rule, relabelled, rule
from rushlight.engine.graph.recording import record, views
from rushlight.engine.ops.shape.copying import copier
from rushlight.engine.ops.shape.joining import cat, stack
from rushlight.engine.ops.shape.slicing import zeros_for
from rushlight.engine.ops.shape.views import existing_dim

Pieces = tuple[Tensor, ...]
_FEW_PIECES = 32


class _Cuts(NamedTuple):
    """Each piece's spec, its offset from the whole's, and its start in the dimension."""

    specs: Sequence[Spec]
    shifts: Sequence[int]
    starts: Sequence[int]
    dim: int


@planner
def _window(whole: Spec, piece: Spec, dim: int) -> tuple[Spec, int]:
    """A piece's spec in a contiguous whole, and the stride of the dimension that was cut."""
    strides = [*whole.fresh().strides]
    step = strides[dim] if piece.ndim == whole.ndim else strides.pop(dim)
    return piece.viewed(piece.shape, strides), step


def _placed(grads: Gradients, whole: Spec, cuts: _Cuts) -> Tensor:
    """Zeros, but for the pieces that have a gradient."""
    result = zeros_for(next(iter(grads.values())), whole.shape)
    for at, grad in grads.items():
        window, step = _window(whole, cuts.specs[at], cuts.dim)
        copier(window, grad._spec)(make(window, result._storage, cuts.starts[at] * step), grad)
    return result


def _pieces_backward(grads: Gradients, needs: Needs, whole: Spec, cuts: _Cuts) -> tuple[Tensor]:
    if len(grads) == len(cuts.specs):
        pieces = [grads[at] for at in range(len(grads))]
    elif grads and not mode.enabled:
        return (_placed(grads, whole, cuts),)
    else:
        zero = backend.empty(whole.fresh(shape=())).zero_()
        blanks = {spec: zero.expand(spec.shape) for spec in set(cuts.specs)}
        pieces = [grads.get(at, blanks[spec]) for at, spec in enumerate(cuts.specs)]
    return ((cat if cuts.specs[0].ndim == whole.ndim else stack)(pieces, cuts.dim),)


_SPLIT, _SPLIT_WITH_SIZES, _UNBIND, _SLICE = relabelled(
    _pieces_backward,
    "SplitBackward0",
    "SplitWithSizesBackward0",
    "UnbindBackward0",
    "SliceBackward0",
)


def _cut(input: Tensor, cuts: _Cuts, rule: Rule) -> Pieces:
    return views(input, cuts.specs, cuts.shifts, rule, cuts)


def _dim_to_cut(name: str, spec: Spec, dim: int) -> int:
    if not spec.ndim:
        raise RuntimeError(f"{name}: a zero-dimensional tensor can't be split")
    return wrap_dim(name, dim, spec.ndim)


@planner
def _narrowed(spec: Spec, dim: int, size: int) -> Spec:
    return spec.viewed((*spec.shape[:dim], size, *spec.shape[dim + 1 :]), spec.strides)


def _multiples(step: int, count: int) -> Sequence[int]:
    if count <= _FEW_PIECES:  # a list can be in a template, whatever the step
        return [step * at for at in range(count)]
    charge(16 * count)  # for the pieces' specs too
    return range(0, step * count, step) if step else (0,) * count


@planner
def _sized(name: str, spec: Spec, dim: int, sizes: Shape) -> _Cuts:
    dim = _dim_to_cut(name, spec, dim)
    if any(size < 0 for size in sizes) or sum(sizes) != spec.shape[dim]:
        raise RuntimeError(
            f"{name}: the sizes {list(sizes)} must be non-negative and add up to "
            f"{spec.shape[dim]}, the size of {spec} in dimension {dim}"
        )
    starts = [*accumulate(sizes, initial=0)][:-1]
    shifts = [start * spec.strides[dim] for start in starts]
    return _Cuts([_narrowed(spec, dim, size) for size in sizes], shifts, starts, dim)


@planner
def _evenly(spec: Spec, dim: int, size: int) -> _Cuts:
    dim = _dim_to_cut("split", spec, dim)
    total = spec.shape[dim]
    if size < 0 or (total and not size):
        raise RuntimeError(f"split: can't cut dimension {dim} of {spec} into pieces of size {size}")
    count = -(-total // size) if total else 1
    last = _narrowed(spec, dim, total - (count - 1) * size)
    others = [_narrowed(spec, dim, min(size, total))] * (count - 1)
    shifts = _multiples(size * spec.strides[dim], count)
    return _Cuts([*others, last], shifts, _multiples(size, count), dim)


@planner
def _chunked(spec: Spec, dim: int, chunks: int) -> _Cuts:
    dim = _dim_to_cut("chunk", spec, dim)
    if chunks <= 0:
        raise RuntimeError(f"chunk: the number of chunks must be positive, not {chunks}")
    if not spec.shape[dim]:
        return _Cuts([spec] * chunks, _multiples(0, chunks), _multiples(0, chunks), dim)
    return _evenly(spec, dim, -(-spec.shape[dim] // chunks))


@planner
def _unbound(spec: Spec, dim: int) -> _Cuts:
    dim = existing_dim("unbind", dim, spec)
    piece = spec.permuted([each for each in range(spec.ndim) if each != dim])
    count = spec.shape[dim]
    return _Cuts([piece] * count, _multiples(spec.strides[dim], count), range(count), dim)


@op
def split_with_sizes(input: Tensor, split_sizes: Sequence[int], dim: int = 0) -> Pieces:
    """Views of the given sizes, which add up to that of the dimension."""
    cuts = _sized("split", input._spec, index(dim), (*map(index, split_sizes),))
    return _cut(input, cuts, _SPLIT_WITH_SIZES)


@method(direct=True)
def split(input: Tensor, split_size: int | Sequence[int], dim: int = 0) -> Pieces:
    """Views of one size, of which the last may be shorter, or of each of the given sizes."""
    if type(split_size) is not int and isinstance(split_size, (list, tuple)):
        return split_with_sizes(input, split_size, dim)
    return _cut(input, _evenly(input._spec, index(dim), index(split_size)), _SPLIT)  # type: ignore[arg-type]


@function(name="split")
def _split(tensor: Tensor, split_size_or_sections: int | Sequence[int], dim: int = 0) -> Pieces:
    """Views of one size, of which the last may be shorter, or of each of the given sizes."""
    return split(tensor, split_size_or_sections, dim)


@op(direct=True)
def chunk(input: Tensor, chunks: int, dim: int = 0) -> Pieces:
    """At most `chunks` views of one size, of which the last may be shorter."""
    return _cut(input, _chunked(input._spec, index(dim), index(chunks)), _SPLIT)


@op
def unbind(input: Tensor, dim: int = 0) -> Pieces:
    """A view for each position along a dimension, without that dimension."""
    return _cut(input, _unbound(input._spec, index(dim)), _UNBIND)


@method(direct=True)
def __iter__(input: Tensor) -> Iterator[Tensor]:
    if not input._spec.ndim:
        raise TypeError("iteration over a 0-d tensor")
    return iter(input.unbind())


@planner
def _sectioned(spec: Spec, dim: int, sections: int) -> _Cuts:
    dim = _dim_to_cut("tensor_split", spec, dim)
    if sections <= 0:
        raise RuntimeError(f"tensor_split: the number of sections must be positive, not {sections}")
    size, longer = divmod(spec.shape[dim], sections)
    return _sized("tensor_split", spec, dim, (size + 1,) * longer + (size,) * (sections - longer))


@planner
def _between(spec: Spec, dim: int, indices: Shape) -> tuple[_Cuts | None, int, list[range]]:
    """The cuts, unless the pieces overlap; the dimension, and what each piece spans of it."""
    dim = _dim_to_cut("tensor_split", spec, dim)
    total = spec.shape[dim]
    spans = [range(total)[start:stop] for start, stop in pairwise([0, *indices, total])]
    sizes = tuple(map(len, spans))
    return _sized("tensor_split", spec, dim, sizes) if sum(sizes) == total else None, dim, spans


def _split_at(input: Tensor, where: Any, dim: int) -> Pieces:
    if type(where) is not int and isinstance(where, Tensor):
        if where._spec.dtype is not dtypes.int64 or where._spec.ndim > 1:
            raise RuntimeError(
                f"tensor_split: expected an int64 number or vector, but got {where._spec}"
            )
        where = where.tolist()
    if type(where) is int or not isinstance(where, (list, tuple)):
        return _cut(input, _sectioned(input._spec, dim, index(where)), _SLICE)
    cuts, dim, spans = _between(input._spec, dim, as_shape("tensor_split", [where]))
    if cuts:
        return _cut(input, cuts, _SLICE)
    return tuple(input.narrow(dim, span.start, len(span)) for span in spans)


@op
def tensor_split(
    input: Tensor,
    indices_or_sections: Any = None,
    dim: int = 0,
    *,
    sections: int | None = None,
    indices: Sequence[int] | None = None,
    tensor_indices_or_sections: Tensor | None = None,
) -> Pieces:
    """So many views of nearly equal size, or the views between the given indices."""
    unnamed = sections is None and indices is None and tensor_indices_or_sections is None
    if unnamed and indices_or_sections is not None:
        return _split_at(input, indices_or_sections, index(dim))
    spellings = (indices_or_sections, sections, indices, tensor_indices_or_sections)
    given = [each for each in spellings if each is not None]
    if len(given) != 1:
        raise TypeError("tensor_split: expected either a number of sections or indices")
    return _split_at(input, given[0], index(dim))


def _split_along(name: str, input: Tensor, where: Any, ndim: int, dim: int) -> Pieces:
    spec = input._spec
    if spec.ndim < ndim:
        raise RuntimeError(f"{name}: expected at least {ndim} dimensions, but got {spec}")
    if not isinstance(where, (list, tuple)) and (not index(where) or spec.shape[dim] % where):
        raise RuntimeError(f"{name}: dimension {dim} of {spec} has no {where} equal sections")
    return _split_at(input, where, dim)


@op
def hsplit(input: Tensor, indices_or_sections: int | Sequence[int]) -> Pieces:
    """Views of some columns each: equal sections, or those between the given indices."""
    return _split_along("hsplit", input, indices_or_sections, 1, int(input._spec.ndim > 1))


@op
def vsplit(input: Tensor, indices_or_sections: int | Sequence[int]) -> Pieces:
    """Views of some rows each: equal sections, or those between the given indices."""
    return _split_along("vsplit", input, indices_or_sections, 2, 0)


@op
def dsplit(input: Tensor, indices_or_sections: int | Sequence[int]) -> Pieces:
    """Views along the third dimension: equal sections, or those between the given indices."""
    return _split_along("dsplit", input, indices_or_sections, 3, 2)


@op
def unsafe_chunk(input: Tensor, chunks: int, dim: int = 0) -> Pieces:
    """`chunk`, with pieces that may be written in place though they require gradients."""
    return _separately(input.chunk(chunks, dim))


@op
def unsafe_split(input: Tensor, split_size: int, dim: int = 0) -> Pieces:
    """`split`, with pieces that may be written in place though they require gradients."""
    return _separately(split(input, split_size, dim))


@op
def unsafe_split_with_sizes(input: Tensor, split_sizes: Sequence[int], dim: int = 0) -> Pieces:
    """`split_with_sizes`, with pieces that may be written in place though they require gradients."""
    return _separately(split_with_sizes(input, split_sizes, dim))


@rule("UnsafeSplitBackward0")
def _passed_on(grad: Tensor, needs: Needs) -> tuple[Tensor]:
    return (grad,)


def _separately(pieces: Pieces) -> Pieces:
    """The same memory, but a write to one piece goes unnoticed by the others and by the whole."""
    return tuple(record(piece.data, _passed_on, (piece,)) for piece in pieces)
