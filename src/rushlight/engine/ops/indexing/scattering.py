"""Writing through an index tensor. Duplicates are applied in order, whatever the thread count."""

from __future__ import annotations

from collections.abc import Callable
from operator import add, mul
from operator import index as as_int
from typing import Any

from rushlight.core import dtypes
from rushlight.core.plans import Launch, planner
from rushlight.core.spec import Spec
from rushlight.core.tensor import Number, Tensor, alias, make
from rushlight.engine import backend
from rushlight.engine.backend import Call
from rushlight.engine.dispatch.fitting import check_fits, may_overflow
from rushlight.engine.dispatch.registry import check_result, method, op
from rushlight.engine.formulas.maths import maximum, minimum
from rushlight.engine.graph.grad_mode import mode
from rushlight.engine.graph.nodes import Needs, Rule, relabelled, saved_result
from rushlight.engine.graph.recording import check_write, is_recorded, record, record_write
from rushlight.engine.ops.creation.creating import read_number
from rushlight.engine.ops.indexing.gathering import by_element, by_position, by_slice
from rushlight.engine.ops.indexing.selection import (
    Selection,
    add_rule,
    cleared,
    into,
    packer,
    read,
    replace_rule,
    scalar_for,
    sums,
    write,
    writer,
    written,
)
from rushlight.engine.ops.shape.copying import clone, contiguous, filler
from rushlight.engine.ops.shape.views import reshape, reshaped

_COMBINES = {"sum": add, "mean": add, "prod": mul, "amax": maximum, "amin": minimum}
_OLDER_NAMES = {"add": "sum", "multiply": "prod", "max": "amax", "min": "amin"}

_scatter_backward = replace_rule("ScatterBackward0")
_scatter_value_backward = replace_rule("ScatterBackward1")
_scatter_add_backward = add_rule("ScatterAddBackward0")
_index_add_backward = add_rule("IndexAddBackward0")
_index_copy_backward = replace_rule("IndexCopyBackward0")
_index_fill_backward = replace_rule("IndexFillBackward0")
_index_fill_tensor_backward = replace_rule("IndexFillBackward1")
_put_backward, _put_sum_backward = replace_rule("PutBackward0"), add_rule("PutBackward0")


Apply = Callable[..., Tensor]  # `write` in place, `written` for a copy, or what `into` gives


def _built_by(compute: Callable[..., Tensor]) -> Callable[..., Tensor | None]:
    """Builds an op's result in `out`. `compute` takes the op's arguments, and `how`."""

    def build(out: Tensor, input: Tensor, *args: Any, **kwargs: Any) -> Tensor | None:
        how = into(out, input) if kwargs.get("reduce") is None else None
        return how and compute(input, *args, how=how, **kwargs)

    return build


@planner
def _elements(
    name: str, in_place: bool, table: Spec, dim: int, index: Spec, src: Spec | None = None
) -> Selection:
    if in_place:
        check_result(name, table, table)
    selection = by_element(name, table, dim, index)
    if src and index.numel:
        sizes = index.shape or (1,), src.shape or (1,)
        if len(sizes[0]) != len(sizes[1]) or any(a > b for a, b in zip(*sizes, strict=True)):
            raise RuntimeError(f"{name}: the index, {index}, does not fit inside src, {src}")
    return selection


def _fitted(src: Tensor, index: Tensor, is_saved: bool = False) -> Tensor:
    """The corner of `src` that the index covers, unless `write` can find that itself."""
    shape = index._spec.shape
    if src._spec.shape == shape:
        return src
    if src._spec.ndim == len(shape):
        return src[tuple(map(slice, shape))] if is_saved or src._node is not None else src
    return reshape(reshape(src, src._spec.numel)[: index._spec.numel], shape)


def _scatter(
    input: Tensor,
    dim: int,
    index: Tensor,
    src: Any = None,
    *,
    value: Any = None,
    reduce: str | None = None,
    how: Apply,
) -> Tensor:
    if (src is None) == (value is None):
        raise TypeError("scatter: expected either src or value")
    given: Any = src if value is None else read_number("scatter", value)
    if isinstance(given, Tensor):
        selection = _elements(
            "scatter", how is write, input._spec, as_int(dim), index._spec, given._spec
        )
        values, rule = _fitted(given, index, reduce is not None), _scatter_backward
    else:
        selection = _elements("scatter", how is write, input._spec, as_int(dim), index._spec)
        values, rule = scalar_for(input, given), _scatter_value_backward
    if reduce is None:
        return how(input, values, selection, None, rule, index)
    if reduce not in ("add", "multiply"):
        raise RuntimeError(f'scatter: reduce must be "add" or "multiply", not {reduce!r}')
    return _reduce(input, values, selection, index, reduce, True, _scatter_reduce_backward, how)


@method
def scatter_(
    input: Tensor,
    dim: int,
    index: Tensor,
    src: Tensor | Number | None = None,
    *,
    value: Number | None = None,
    reduce: str | None = None,
) -> Tensor:
    """Write `src`, or a number, where `gather` would read. `reduce` is "add" or "multiply"."""
    return _scatter(input, dim, index, src, value=value, reduce=reduce, how=write)


@op(out=_built_by(_scatter))
def scatter(
    input: Tensor,
    dim: int,
    index: Tensor,
    src: Tensor | Number | None = None,
    *,
    value: Number | None = None,
    reduce: str | None = None,
) -> Tensor:
    """As `scatter_`, on a copy."""
    return _scatter(input, dim, index, src, value=value, reduce=reduce, how=written)


def _add_elements(table: Tensor, dim: int, index: Tensor, src: Tensor, how: Apply) -> Tensor:
    selection = _elements(
        "scatter_add", how is write, table._spec, as_int(dim), index._spec, src._spec
    )
    values = _fitted(src, index)
    return how(table, values, selection, add, _scatter_add_backward, index)


@method
def scatter_add_(input: Tensor, dim: int, index: Tensor, src: Tensor) -> Tensor:
    """Add `src` where `gather` would read."""
    return _add_elements(input, dim, index, src, write)


@op(out=_built_by(_add_elements))
def scatter_add(input: Tensor, dim: int, index: Tensor, src: Tensor) -> Tensor:
    """A copy with `src` added where `gather` would read."""
    return _add_elements(input, dim, index, src, written)


def _reduce_elements(
    table: Tensor, dim: int, index: Tensor, src: Tensor, reduce: str, own: bool, how: Apply
) -> Tensor:
    selection = _elements(
        "scatter_reduce", how is write, table._spec, as_int(dim), index._spec, src._spec
    )
    values = _fitted(src, index, True)
    return _reduce(table, values, selection, index, reduce, own, _scatter_reduce_backward, how)


@method
def scatter_reduce_(
    input: Tensor, dim: int, index: Tensor, src: Tensor, reduce: str, *, include_self: bool = True
) -> Tensor:
    """Merge `src` where `gather` would read, by "sum", "prod", "mean", "amax" or "amin"."""
    return _reduce_elements(input, dim, index, src, reduce, include_self, write)


@op(out=True)
def scatter_reduce(
    input: Tensor, dim: int, index: Tensor, src: Tensor, reduce: str, *, include_self: bool = True
) -> Tensor:
    """As `scatter_reduce_`, on a copy."""
    return _reduce_elements(input, dim, index, src, reduce, include_self, written)


@planner
def _reducer(
    selection: Selection,
    reduce: str,
    include_self: bool,
    guarded: bool,
    table: Spec,
    values: Spec,
    index: Spec,
) -> tuple[str, Launch]:
    """The reduction's usual name, and the launch."""
    name, dtype, reduce = selection.name, table.dtype, _OLDER_NAMES.get(reduce, reduce)
    if reduce not in _COMBINES:
        raise RuntimeError(f"{name}: reduce must be one of {', '.join(_COMBINES)}, not {reduce!r}")
    compares = reduce in ("amax", "amin")
    if (compares and dtype.is_complex) or (reduce == "mean" and dtype is dtypes.bool_):
        raise NotImplementedError(f"{name}: {reduce} is not implemented for {dtype}")
    merge = writer(selection, _COMBINES[reduce], guarded and include_self, table, values, index)
    if include_self and reduce != "mean":
        return reduce, merge
    start = values if compares else table.fresh(shape=())
    reset = None if include_self else writer(selection, None, guarded, table, start, index)

    def launch(table: Tensor, values: Tensor, index: Tensor) -> None:
        if reset:
            reset(table, values if compares else scalar_for(table, reduce == "prod"), index)
        merge(table, values, index)
        if reduce == "mean":
            counts = _counts(selection, index, include_self)
            (alias(table).div_ if dtype.differentiable else alias(table).floor_divide_)(counts)

    return reduce, launch


def _reduce(
    table: Tensor,
    values: Tensor,
    selection: Selection,
    index: Tensor,
    reduce: str,
    include_self: bool,
    rule: Rule,
    how: Apply,
) -> Tensor:
    tracked, in_place = table._node is not None or values._node is not None, how is write
    if in_place:
        values = clone(values) if values._storage is table._storage else values
        index = clone(index) if index._storage is table._storage else index
    result = table if in_place else packer(table._spec)(table)
    reduce, launch = _reducer(
        selection, reduce, include_self, in_place, result._spec, values._spec, index._spec
    )
    recorded = tracked and (not in_place or check_write(selection.name, table, values))
    saves = recorded and reduce not in ("sum", "mean")
    before = clone(table) if saves and in_place else table
    launch(result, values, index)
    if recorded:
        used = (before, values, saved_result(result)) if saves else (None,) * 3
        saved = selection, index, reduce, include_self, *used
        (record_write if in_place else record)(result, rule, (table, values), *saved)
    return result


@planner
def _tally(selection: Selection, index: Spec) -> tuple[Selection, Spec, Spec]:
    """How to count without the dimensions along which counts are equal: the index and a one."""
    table, shape, strides = [*selection.table], [*selection.shape], selection.index_strides(index)
    for dim, axis in enumerate(selection.axes):
        if axis is not None and not strides[dim] and 0 < shape[dim] == table[axis]:
            shape[dim] = table[axis] = 1
    narrowed = Selection(selection.name, tuple(table), shape, selection.axes, selection.dims)
    return narrowed, index.viewed(shape, strides), index.fresh(dtypes.int64, ())


def _counts(selection: Selection, index: Tensor, include_self: bool) -> Tensor:
    """How many values a mean takes at each place, in a shape that broadcasts to the table's."""
    narrowed, spec, one = _tally(selection, index._spec)
    ones = filler(one, bool, False)(True)
    counts = sums(ones, narrowed, make(spec, index._storage, index._offset))
    return counts.add_(1) if include_self else counts.clamp_(min=1)


def _product_gradients(
    grad: Tensor, selection: Selection, index: Tensor, start: Tensor, values: Tensor, result: Tensor
) -> tuple[Tensor, Tensor]:
    def product(first: Tensor, factors: Tensor) -> Tensor:
        rule = _scatter_reduce_backward
        return _reduce(first, factors, selection, index, "prod", True, rule, written)

    is_zero = values == 0
    zeros = read(sums(is_zero.long(), selection, index), selection, index)
    if mode.enabled and bool((zeros > 1).any()):
        raise RuntimeError(
            f"{selection.name}: the gradient of a product with several zeros can't be differentiated"
        )
    nonzero = values.masked_fill(is_zero, 1)
    without_the_zero = read(product(start, nonzero), selection, index)
    others = without_the_zero.where(
        is_zero & (zeros == 1), read(result, selection, index) / nonzero
    )
    factors = product(scalar_for(grad, True).expand(selection.table), values)
    return grad * factors.conj(), read(grad, selection, index) * others.conj()


def _reduce_backward(
    grad: Tensor,
    needs: Needs,
    selection: Selection,
    index: Tensor,
    reduce: str,
    include_self: bool,
    before: Tensor,
    values: Tensor,
    result: Tensor,
) -> tuple[Tensor, Tensor]:
    if reduce == "prod":
        if not include_self:
            one = scalar_for(before, True)
            before = written(before, one, selection, None, _scatter_value_backward, index)
        own, sent = _product_gradients(grad, selection, index, before, values, result)
    elif reduce in ("amax", "amin"):  # ties share the gradient
        kept, chosen = before == result, values == read(alias(result), selection, index)
        share = grad / (sums(chosen.long(), selection, index) + kept)
        own, sent = share * kept, read(share, selection, index) * chosen
    else:
        own = grad if reduce == "sum" else grad / _counts(selection, index, include_self)
        sent = read(own, selection, index)
    return own if include_self else cleared(own, selection, index), sent


_scatter_reduce_backward, _index_reduce_backward = relabelled(
    _reduce_backward, "ScatterReduceBackward0", "IndexReduceBackward0"
)


@planner
def _slices(
    name: str, in_place: bool, table: Spec, dim: int, index: Spec, source: Spec
) -> Selection:
    if in_place:
        check_result(name, table, table)
    selection = by_slice(name, table, dim, index)
    if name == "index_add" and table.ndim > 1:
        selection.error = RuntimeError  # as PyTorch has it
    if (source.shape or (1,)) != (selection.shape or (1,)):
        sizes, (dim,) = source.shape or (1,), selection.dims
        miscounted = name == "index_copy" and dim < len(sizes) and sizes[dim] != index.numel
        raise (IndexError if miscounted else RuntimeError)(
            f"{name}: {index.numel} indices into dimension {dim} of {table} take a source of shape "
            f"{list(selection.shape)}, not {source}"
        )
    return selection


def _sliced(source: Tensor, selection: Selection) -> Tensor:
    return source if selection.shape else reshape(source, ())


@planner
def _scaled_adder(
    selection: Selection, how: Apply, table: Spec, source: Spec, index: Spec
) -> Launch | None:
    """Multiplies the source as it adds it, where one kernel can."""
    routine, in_place = "index.scaled_scatter", how is write
    fits = source.dtype is table.dtype is not dtypes.bool_ and source.shape == selection.shape
    if not (fits and backend.offers(table.device, routine)):
        return None
    result = table if in_place else table.fresh()
    call = Call("index_add", [result], [source, source.fresh(shape=()), index], in_place=True)
    launch = selection.plan(routine, call, source, result, add, in_place)
    if in_place:
        return launch
    copy = packer(table)
    return lambda table, source, factor, index: launch(copy(table), source, factor, index)


def _add_slices(
    table: Tensor, dim: int, index: Tensor, source: Tensor, how: Apply, alpha: Number = 1
) -> Tensor:
    selection = _slices(
        "index_add", how is write, table._spec, as_int(dim), index._spec, source._spec
    )
    if alpha != 1:
        factor = scalar_for(source, read_number("index_add", alpha))
        specs = table._spec, source._spec, index._spec
        launch = how in (write, written) and _scaled_adder(selection, how, *specs)
        if launch and not is_recorded(table, source):
            return launch(table, source, factor, index)
        source = source * factor
    return how(table, _sliced(source, selection), selection, add, _index_add_backward, index)


@method
def index_add_(
    input: Tensor, dim: int, index: Tensor, source: Tensor, *, alpha: Number = 1
) -> Tensor:
    """Add `alpha` times each slice of `source` across `dim` to the slice that `index` names."""
    return _add_slices(input, dim, index, source, write, alpha)


@op(out=_built_by(_add_slices))
def index_add(
    input: Tensor, dim: int, index: Tensor, source: Tensor, *, alpha: Number = 1
) -> Tensor:
    """As `index_add_`, on a copy."""
    return _add_slices(input, dim, index, source, written, alpha)


def _copy_slices(table: Tensor, dim: int, index: Tensor, source: Tensor, how: Apply) -> Tensor:
    selection = _slices(
        "index_copy", how is write, table._spec, as_int(dim), index._spec, source._spec
    )
    return how(table, _sliced(source, selection), selection, None, _index_copy_backward, index)


@method
def index_copy_(input: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
    """Copy each slice of `source` across `dim` over the slice that `index` names."""
    return _copy_slices(input, dim, index, source, write)


@op(out=_built_by(_copy_slices))
def index_copy(input: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
    """As `index_copy_`, on a copy."""
    return _copy_slices(input, dim, index, source, written)


def _reduce_slices(
    table: Tensor, dim: int, index: Tensor, source: Tensor, reduce: str, own: bool, how: Apply
) -> Tensor:
    selection = _slices(
        "index_reduce", how is write, table._spec, as_int(dim), index._spec, source._spec
    )
    values = _sliced(source, selection)
    return _reduce(table, values, selection, index, reduce, own, _index_reduce_backward, how)


@method
def index_reduce_(
    input: Tensor,
    dim: int,
    index: Tensor,
    source: Tensor,
    reduce: str,
    *,
    include_self: bool = True,
) -> Tensor:
    """Merge the slices of `source` into those that `index` names, as `scatter_reduce` does."""
    return _reduce_slices(input, dim, index, source, reduce, include_self, write)


@op(out=True)
def index_reduce(
    input: Tensor,
    dim: int,
    index: Tensor,
    source: Tensor,
    reduce: str,
    *,
    include_self: bool = True,
) -> Tensor:
    """As `index_reduce_`, on a copy."""
    return _reduce_slices(input, dim, index, source, reduce, include_self, written)


@planner
def _filled_slices(table: Spec, dim: int, index: Spec) -> Selection:
    if index.ndim > 1:
        raise RuntimeError(f"index_fill: the index must have at most one dimension, but is {index}")
    if index.dtype is not dtypes.int64:
        raise IndexError(f"index_fill: expected an index of dtype int64, but got {index}")
    return by_slice("index_fill", table, dim, index, wraps=True)


def _fill_slices(table: Tensor, dim: int, index: Tensor, value: Any, how: Apply) -> Tensor:
    selection = _filled_slices(table._spec, as_int(dim), index._spec)
    if not isinstance(value, Tensor):
        return how(table, scalar_for(table, value), selection, None, _index_fill_backward, index)
    if value._spec.ndim:
        raise RuntimeError(f"index_fill: the value must be 0-dim, but is {value._spec}")
    if value._node is not None and mode.enabled:  # a slice that is named twice counts once
        (size,) = selection.sizes()
        index = (index + size * ((index < 0) & (index >= -size))).unique()
        selection = _filled_slices(table._spec, as_int(dim), index._spec)
    if may_overflow(value._spec, table._spec.dtype):
        check_fits("index_fill", value, table._spec.dtype)
    value = value.to(table._spec.dtype)
    return how(table, value, selection, None, _index_fill_tensor_backward, index)


@method
def index_fill_(input: Tensor, dim: int, index: Tensor, value: Tensor | Number) -> Tensor:
    """Fill the slices across `dim` that `index` names."""
    return _fill_slices(input, dim, index, value, write)


@op
def index_fill(input: Tensor, dim: int, index: Tensor, value: Tensor | Number) -> Tensor:
    """As `index_fill_`, on a copy."""
    return _fill_slices(input, dim, index, value, written)


@planner
def _positions(how: Apply, table: Spec, index: Spec, source: Spec) -> Selection:
    if how is write:
        check_result("put", table, table)
    selection = by_position("put", table, index)
    if source.numel != index.numel:
        raise IndexError(f"put: the index, {index}, and {source} differ in size")
    return selection


def _put(table: Tensor, index: Tensor, source: Tensor, accumulate: bool, how: Apply) -> Tensor:
    selection = _positions(how, table._spec, index._spec, source._spec)
    if source._spec.shape != selection.shape:
        source = contiguous(source) if source._node is None else reshaped(source, selection.shape)
    if accumulate:
        return how(table, source, selection, add, _put_sum_backward, index)
    return how(table, source, selection, None, _put_backward, index)


@method
def put_(input: Tensor, index: Tensor, source: Tensor, accumulate: bool = False) -> Tensor:
    """Write, or add, `source` at the given positions in the flattened input."""
    return _put(input, index, source, accumulate, write)


@op
def put(input: Tensor, index: Tensor, source: Tensor, accumulate: bool = False) -> Tensor:
    """As `put_`, on a copy."""
    return _put(input, index, source, accumulate, written)
