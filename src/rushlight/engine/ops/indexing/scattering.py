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


def _with_copying_form(out: bool = False, builds: bool = False) -> Callable[..., None]:
    """Publish the op that `form(how)` returns, both as a method in place and on a copy.

    builds: whether a large `out=` is written directly.
    """

    def publish(form: Callable[[Apply], Any]) -> None:
        def build(out: Tensor, input: Tensor, *args: Any, **kwargs: Any) -> Tensor | None:
            how = into(out, input) if kwargs.get("reduce") is None else None
            return how and form(how)(input, *args, **kwargs)

        copying = form(written)
        method(name=f"{copying.__name__}_")(form(write))
        copying.__doc__ = f"As `{copying.__name__}_`, on a copy."
        op(out=build if builds else out)(copying)

    return publish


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


@_with_copying_form(builds=True)
def _scatter(how: Apply) -> Callable[..., Tensor]:
    def scatter(
        input: Tensor,
        dim: int,
        index: Tensor,
        src: Tensor | Number | None = None,
        *,
        value: Number | None = None,
        reduce: str | None = None,
    ) -> Tensor:
        """Write `src`, or a number, where `gather` would read. `reduce` is "add" or "multiply"."""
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

    return scatter


@_with_copying_form(builds=True)
def _scatter_add(how: Apply) -> Callable[..., Tensor]:
    def scatter_add(input: Tensor, dim: int, index: Tensor, src: Tensor) -> Tensor:
        """Add `src` where `gather` would read."""
        selection = _elements(
            "scatter_add", how is write, input._spec, as_int(dim), index._spec, src._spec
        )
        values = _fitted(src, index)
        return how(input, values, selection, add, _scatter_add_backward, index)

    return scatter_add


@_with_copying_form(out=True)
def _scatter_reduce(how: Apply) -> Callable[..., Tensor]:
    def scatter_reduce(
        input: Tensor,
        dim: int,
        index: Tensor,
        src: Tensor,
        reduce: str,
        *,
        include_self: bool = True,
    ) -> Tensor:
        """Merge `src` where `gather` would read, by "sum", "prod", "mean", "amax" or "amin"."""
        selection = _elements(
            "scatter_reduce", how is write, input._spec, as_int(dim), index._spec, src._spec
        )
        values = _fitted(src, index, True)
        return _reduce(
            input, values, selection, index, reduce, include_self, _scatter_reduce_backward, how
        )

    return scatter_reduce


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
    narrowed = Selection(selection.name, tuple(table), tuple(shape), selection.axes, selection.dims)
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
        selection = selection._replace(error=RuntimeError)  # as PyTorch has it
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


@_with_copying_form(builds=True)
def _index_add(how: Apply) -> Callable[..., Tensor]:
    def index_add(
        input: Tensor, dim: int, index: Tensor, source: Tensor, *, alpha: Number = 1
    ) -> Tensor:
        """Add `alpha` times each slice of `source` across `dim` to the slice that `index` names."""
        selection = _slices(
            "index_add", how is write, input._spec, as_int(dim), index._spec, source._spec
        )
        if alpha != 1:
            factor = scalar_for(source, read_number("index_add", alpha))
            specs = input._spec, source._spec, index._spec
            launch = how in (write, written) and _scaled_adder(selection, how, *specs)
            if launch and not is_recorded(input, source):
                return launch(input, source, factor, index)
            source = source * factor
        return how(input, _sliced(source, selection), selection, add, _index_add_backward, index)

    return index_add


@_with_copying_form(builds=True)
def _index_copy(how: Apply) -> Callable[..., Tensor]:
    def index_copy(input: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
        """Copy each slice of `source` across `dim` over the slice that `index` names."""
        selection = _slices(
            "index_copy", how is write, input._spec, as_int(dim), index._spec, source._spec
        )
        return how(input, _sliced(source, selection), selection, None, _index_copy_backward, index)

    return index_copy


@_with_copying_form(out=True)
def _index_reduce(how: Apply) -> Callable[..., Tensor]:
    def index_reduce(
        input: Tensor,
        dim: int,
        index: Tensor,
        source: Tensor,
        reduce: str,
        *,
        include_self: bool = True,
    ) -> Tensor:
        """Merge the slices of `source` into those that `index` names, as `scatter_reduce` does."""
        selection = _slices(
            "index_reduce", how is write, input._spec, as_int(dim), index._spec, source._spec
        )
        values = _sliced(source, selection)
        return _reduce(
            input, values, selection, index, reduce, include_self, _index_reduce_backward, how
        )

    return index_reduce


@planner
def _filled_slices(table: Spec, dim: int, index: Spec) -> Selection:
    if index.ndim > 1:
        raise RuntimeError(f"index_fill: the index must have at most one dimension, but is {index}")
    if index.dtype is not dtypes.int64:
        raise IndexError(f"index_fill: expected an index of dtype int64, but got {index}")
    return by_slice("index_fill", table, dim, index, wraps=True)


@_with_copying_form()
def _index_fill(how: Apply) -> Callable[..., Tensor]:
    def index_fill(input: Tensor, dim: int, index: Tensor, value: Tensor | Number) -> Tensor:
        """Fill the slices across `dim` that `index` names."""
        selection = _filled_slices(input._spec, as_int(dim), index._spec)
        if not isinstance(value, Tensor):
            return how(
                input, scalar_for(input, value), selection, None, _index_fill_backward, index
            )
        if value._spec.ndim:
            raise RuntimeError(f"index_fill: the value must be 0-dim, but is {value._spec}")
        if value._node is not None and mode.enabled:  # a slice that is named twice counts once
            (size,) = selection.sizes()
            index = (index + size * ((index < 0) & (index >= -size))).unique()
            selection = _filled_slices(input._spec, as_int(dim), index._spec)
        if may_overflow(value._spec, input._spec.dtype):
            check_fits("index_fill", value, input._spec.dtype)
        value = value.to(input._spec.dtype)
        return how(input, value, selection, None, _index_fill_tensor_backward, index)

    return index_fill


@planner
def _positions(how: Apply, table: Spec, index: Spec, source: Spec) -> Selection:
    if how is write:
        check_result("put", table, table)
    selection = by_position("put", table, index)
    if source.numel != index.numel:
        raise IndexError(f"put: the index, {index}, and {source} differ in size")
    return selection


@_with_copying_form()
def _put(how: Apply) -> Callable[..., Tensor]:
    def put(input: Tensor, index: Tensor, source: Tensor, accumulate: bool = False) -> Tensor:
        """Write, or add, `source` at the given positions in the flattened input."""
        selection = _positions(how, input._spec, index._spec, source._spec)
        if source._spec.shape != selection.shape:
            source = (
                contiguous(source) if source._node is None else reshaped(source, selection.shape)
            )
        if accumulate:
            return how(input, source, selection, add, _put_sum_backward, index)
        return how(input, source, selection, None, _put_backward, index)

    return put
