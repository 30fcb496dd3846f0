"""Batching rules for square brackets, gathers and scatters."""

from __future__ import annotations

from typing import Any, NamedTuple

from rushlight.core import dtypes
from rushlight.core.shapes import Shape, broadcast, wrap_dim
from rushlight.core.tensor import Tensor
from rushlight.engine.dispatch.registry import FUNCTIONS, METHODS
from rushlight.engine.interception.layers import thread
from rushlight.engine.ops.indexing import getitem
from rushlight.engine.ops.shape.slicing import BASIC, basic_view, select, too_many_indices
from rushlight.engine.ops.shape.views import reshaped
from rushlight.engine.transforms.batching.batched import (
    Batched,
    aligned,
    levels_of,
    value_of,
    wrap,
)
from rushlight.engine.transforms.batching.declaring import Call, nested_rule, refused
from rushlight.engine.transforms.batching.layer import Level, watching
from rushlight.engine.transforms.batching.loop import LOOP, check_destination, is_write

_ALL = (slice(None),)
_MASKS = (dtypes.bool_, dtypes.uint8)
_RAGGED = "the result's shape would depend on the samples; use where"

refused("nonzero argwhere", _RAGGED)


class _Selection(NamedTuple):
    """`table[key]` has the batch's dimensions, then the indices', then those that are kept."""

    table: Tensor
    key: tuple[Any, ...]
    chosen: Shape  # to which a sample's indices broadcast
    before: int  # how many kept dimensions come before those in a sample's result


def _width(entry: Any) -> int:
    """How many dimensions an entry of a key takes up."""
    if entry is None or entry is ... or type(entry) is bool:
        return 0
    is_mask = isinstance(entry, Tensor) and entry._spec.dtype in _MASKS
    return entry._spec.ndim if is_mask else 1


def _entries(key: Any) -> list[Any]:
    if isinstance(key, list) and any(type(each) is Batched for each in key):
        return key
    return [
        each if type(each) in BASIC or type(each) is Batched else getitem.read_entry(each)
        for each in getitem.as_tuple(key)
    ]


def _split(input: Tensor, entries: list[Any]) -> tuple[Tensor, dict[int, Tensor]]:
    """The value with the basic part of a key applied, and the integer index of each dimension."""
    skipped = input._spec.ndim - sum(map(_width, entries))
    if skipped < 0:
        raise too_many_indices(input._spec)
    count = len(levels_of(input))
    basic: list[Any] = [*_ALL * count]
    indices: dict[int, Tensor] = {}
    masks, dim = [], 0
    for entry in entries:
        if entry is ...:
            basic += _ALL * skipped
            dim, skipped = dim + skipped, 0
        elif type(entry) in BASIC:
            basic.append(entry)
            dim += type(entry) is not int
        elif type(entry) is bool:
            basic.append(None)
            indices[dim] = FUNCTIONS["arange"](int(entry), device=input._spec.device)
            dim += 1
        else:
            columns = (entry,)
            if entry._spec.dtype in _MASKS:
                if type(entry) is Batched:
                    raise RuntimeError(f"vmap: can't index with a mapped mask: {_RAGGED}")
                masks.append((dim, entry._spec.shape))
                columns = entry.nonzero(as_tuple=True)
            basic += _ALL * len(columns)
            indices.update(enumerate(columns, dim))
            dim += len(columns)
    view: Any = basic_view(value_of(input), basic)
    for dim, shape in masks:
        if view._spec.shape[count + dim :][: len(shape)] != shape:
            raise IndexError(
                f"indexing: the mask's shape {list(shape)} does not match {input._spec}"
            )
    return view, indices


def _positions(call: Call, level: Level, ndim: int, table: Tensor) -> Tensor:
    """The index with which each sample of a level picks its own part of a table."""
    shape = [level.size if each is level else 1 for each in call.levels] + [1] * ndim
    return reshaped(FUNCTIONS["arange"](level.size, device=table._spec.device), (*shape,))


def _selection(call: Call, input: Tensor, view: Tensor, indices: dict[int, Tensor]) -> _Selection:
    own = levels_of(input)
    count = len(own)
    try:
        chosen = broadcast("indexing", *[each._spec.shape for each in indices.values()])
    except RuntimeError as error:
        raise IndexError(error) from None
    kept = [dim for dim in range(view._spec.ndim - count) if dim not in indices]
    # A shared 0-dim index is an int, with no say in where the others' dimensions go. A mapped one
    # has a say, as in PyTorch and NumPy.
    placing = [dim for dim, x in indices.items() if x._spec.ndim or type(x) is Batched]
    places = [sum(other < dim for other in kept) for dim in placing]
    before = places[0] if len(set(places)) == 1 else 0
    order = [*indices, *kept]
    if order != sorted(order):
        view = view.permute(*range(count), *[dim + count for dim in order])
    if not any(type(each) is Batched for each in indices.values()):
        return _Selection(view, (*_ALL * count, *indices.values()), chosen, before)
    key = [_positions(call, level, len(chosen), view) for level in own]
    key += [aligned(each, call.levels, len(chosen)) for each in indices.values()]
    return _Selection(view, tuple(key), chosen, before)


def _dims_of_indices(call: Call, selection: _Selection) -> tuple[Shape, Shape]:
    """Where the indices' dimensions are in what is read, and where a sample has them."""
    first = range(call.count, call.count + len(selection.chosen))
    return tuple(first), tuple([dim + selection.before for dim in first])


@nested_rule("__getitem__")
def _get_item(call: Call, input: Any, key: Any) -> Any:
    kind: type = type(key)
    if kind is int and input._spec.ndim and not thread.stack:
        return select(input.value, call.count, key)
    if kind in BASIC:
        return call(input.value, _ALL * call.count + (key,))
    if kind is tuple and BASIC.issuperset(map(type, key)):
        return call(input.value, _ALL * call.count + key)
    if issubclass(kind, Tensor) and key._spec.dtype is dtypes.int64 and input._spec.ndim:
        if kind is not Batched:
            return call(input.value, (*_ALL * call.count, key))
        if type(input) is not Batched:
            return call(input, key.value)
        if call.count == 1:
            rows = _positions(call, call.levels[0], key._spec.ndim, input)
            return call(input.value, (rows, key.value))
    view, indices = _split(input, _entries(key))
    if not indices:
        return view
    selection = _selection(call, input, view, indices)
    result = call(selection.table, selection.key)
    return result.movedim(*_dims_of_indices(call, selection)) if selection.before else result


def _fitted(values: Tensor, shape: Shape) -> Tensor:
    """Without the leading dimensions of size 1 that it has beyond those of `shape`."""
    own = values._spec.shape
    extra = max(len(own) - len(shape), 0)
    if set(own[:extra]) - {1}:
        raise RuntimeError(f"indexing: {values._spec} does not broadcast to {list(shape)}")
    return watching(values.view, own[extra:]) if extra else values


def _put(call: Call, input: Any, entries: list[Any], values: Any, accumulate: bool) -> None:
    check_destination(call.entry.op.name, input, call.levels)
    if not isinstance(values, Tensor):
        values = input.value.new_tensor(values)
    if not accumulate and values._spec.numel == 1 and _fill_by_mask(input, entries, values):
        return
    view, indices = _split(input, entries)
    if not indices:
        target = wrap(view, call.levels)
        watching(target.add_ if accumulate else target.copy_, _fitted(values, target._spec.shape))
        return
    selection = _selection(call, input, view, indices)
    shape = selection.chosen + selection.table._spec.shape[call.count + len(indices) :]
    lined = aligned(_fitted(values, shape), call.levels, len(shape))
    if selection.before:
        lined = lined.movedim(*_dims_of_indices(call, selection)[::-1])
    table, key = selection.table, selection.key
    if not isinstance(key[0], Tensor):  # `index_put_` takes no slices, so the batch goes last
        batch, last = tuple(range(call.count)), tuple(range(-call.count, 0))
        table, lined, key = (
            table.movedim(batch, last),
            lined.movedim(batch, last),
            key[call.count :],
        )
    table.index_put_(key, lined, accumulate)


def _fill_by_mask(input: Batched, entries: list[Any], value: Tensor) -> bool:
    """One value may be written under a mapped mask, since no shape then depends on the mask."""
    places = [at for at, each in enumerate(entries) if type(each) not in BASIC]
    mask = entries[places[0]] if len(places) == 1 else None
    if type(mask) is not Batched or mask._spec.dtype not in _MASKS:
        return False
    marked = [*entries[: places[0]], *[slice(None)] * mask._spec.ndim, *entries[places[0] + 1 :]]
    target = wrap(_split(input, marked)[0], input.levels)
    earlier = entries[: places[0]]
    dim = sum(each is None or type(each) is slice for each in earlier)
    if any(each is ... for each in earlier):
        dim += input._spec.ndim - sum(map(_width, entries))
    shape = mask._spec.shape
    if target._spec.shape[dim : dim + len(shape)] != shape:
        raise IndexError(f"indexing: the mask's shape {list(shape)} does not match {input._spec}")
    padded = shape + (1,) * (target._spec.ndim - dim - len(shape))
    watching(lambda: target.masked_fill_(mask.bool().view(padded), value.view(())))
    return True


@nested_rule("__setitem__")
def _set_item(call: Call, input: Any, key: Any, value: Any) -> None:
    _put(call, input, _entries(key), value, False)


def _own_copy(call: Call, input: Tensor) -> Batched:
    """A copy for each sample."""
    return wrap(call.full(input).clone(), call.levels)


@nested_rule("index_put index_put_")
def _index_put(
    call: Call, input: Any, indices: Any, values: Tensor, accumulate: bool = False
) -> Any:
    if not isinstance(indices, (tuple, list)) or not indices:
        return LOOP
    target = input if is_write(call.entry) else _own_copy(call, input)
    _put(call, target, _entries(tuple(indices)), values, accumulate)
    return target


@nested_rule("masked_select")
def _masked_select(call: Call, input: Tensor, mask: Tensor) -> Any:
    if type(mask) is Batched:
        raise RuntimeError(f"vmap: can't use masked_select with a mapped mask: {_RAGGED}")
    if mask._spec.dtype is not dtypes.bool_:
        return LOOP
    shape = broadcast("masked_select", input._spec.shape, mask._spec.shape)
    return watching(lambda: input.expand(shape)[mask.expand(shape)])


@nested_rule("gather")
def _gather(
    call: Call, input: Tensor, dim: int, index: Tensor, *, sparse_grad: bool = False
) -> Any:
    if sparse_grad:
        raise RuntimeError("vmap: gather does not support sparse_grad")
    table, places = _lines(call, input), _lines(call, index)
    result = call(table, call.dim(dim, input._spec.ndim), places)
    return result if index._spec.ndim else result.squeeze(-1)


def _lines(call: Call, operand: Any) -> Any:
    """`call.full`, where a 0-dim sample counts as a vector. A number stays as it is."""
    if not isinstance(operand, Tensor):
        return operand
    return call.full(operand) if operand._spec.ndim else call.full(operand).unsqueeze(-1)


def _spread(index: Tensor, shape: Shape, dim: int) -> Tensor:
    """A vector of indices along one dimension, repeated along the others of `shape`."""
    count = index._spec.numel
    line = [count if at == dim else 1 for at in range(len(shape))]
    return index.view(line).expand(*shape[:dim], count, *shape[dim + 1 :])


@nested_rule("index_select")
def _index_select(call: Call, input: Any, dim: int, index: Tensor) -> Any:
    spec = input._spec
    if not spec.ndim or index._spec.ndim > 1:
        return LOOP
    if type(index) is not Batched:
        return call(input.value, call.dim(dim, spec.ndim), index)
    dim = wrap_dim("index_select", dim, spec.ndim)
    if type(input) is Batched:
        return watching(lambda: input.gather(dim, _spread(index, spec.shape, dim)))
    rows = call(input, dim, index.value.reshape(-1)).unflatten(
        dim, (*call.sizes, index._spec.numel)
    )
    return rows.movedim(tuple(range(dim, dim + call.count)), tuple(range(call.count)))


@nested_rule("take")
def _take(call: Call, input: Tensor, index: Tensor) -> Any:
    if index._spec.dtype is not dtypes.int64:
        return LOOP
    return watching(lambda: input.reshape(-1)[index.reshape(-1)].view(index._spec.shape))


@nested_rule("take_along_dim")
def _take_along_dim(call: Call, input: Tensor, indices: Tensor, dim: int | None = None) -> Any:
    if dim is None:
        flat = [call.full(x).reshape(*call.sizes, x._spec.numel) for x in (input, indices)]
        return call(*flat, -1)
    if not input._spec.ndim:
        return LOOP
    return call(call.full(input), call.full(indices), call.dim(dim, input._spec.ndim))


def _destination(call: Call, input: Tensor) -> Tensor:
    if is_write(call.entry):
        check_destination(call.entry.op.name, input, call.levels)
    return _lines(call, input)


def _finished(call: Call, input: Tensor, result: Tensor) -> Tensor:
    if is_write(call.entry):
        return input
    return result if input._spec.ndim else result.squeeze(-1)


@nested_rule("scatter scatter_ scatter_add scatter_add_ scatter_reduce scatter_reduce_")
def _scatter(call: Call, input: Tensor, dim: int, index: Tensor, *args: Any, **kwargs: Any) -> Any:
    if isinstance(kwargs.get("value"), Tensor):
        return LOOP
    table, own = _destination(call, input), call.dim(dim, input._spec.ndim)
    rest = [_lines(call, each) for each in (index, *args)]
    named = {key: _lines(call, each) for key, each in kwargs.items()}
    return _finished(call, input, call(table, own, *rest, **named))


@nested_rule("index_add index_add_ index_copy index_copy_ index_reduce index_reduce_")
def _index_write(
    call: Call,
    input: Tensor,
    dim: int,
    index: Tensor,
    source: Any = None,
    *args: Any,
    **kwargs: Any,
) -> Any:
    spec, name = input._spec, call.entry.op.name
    if source is None or not spec.ndim or source._spec.ndim != spec.ndim or index._spec.ndim > 1:
        return LOOP
    table, dim = _destination(call, input), wrap_dim(name, dim, spec.ndim)
    if type(index) is not Batched:
        result = call(table, dim + call.count, index, call.full(source), *args, **kwargs)
        return _finished(call, input, result)
    places = watching(_spread, index, spec.shape, dim)
    if places._spec.shape != source._spec.shape:
        return LOOP
    if (alpha := kwargs.pop("alpha", 1) if "add" in name else 1) != 1:
        source = watching(lambda: (source * alpha).to(source._spec.dtype))
    scatter = METHODS[name.replace("index", "scatter").replace("_copy", "")]
    return watching(scatter, input, dim, places, source, *args, **kwargs)


@nested_rule("index_fill index_fill_")
def _index_fill(call: Call, input: Tensor, dim: int, index: Tensor, value: Any) -> Any:
    spec = input._spec
    if not spec.ndim or index._spec.ndim > 1 or index._spec.dtype is not dtypes.int64:
        return LOOP
    if type(index) is not Batched and type(value) is not Batched:
        return _finished(
            call, input, call(_destination(call, input), call.dim(dim, spec.ndim), index, value)
        )
    if isinstance(value, Tensor) and (value._spec.ndim or value._node is not None):
        return LOOP  # a repeated index must count once in the value's gradient
    target = input if is_write(call.entry) else _own_copy(call, input)
    if isinstance(value, Tensor):
        value = watching(value.to, spec.dtype)
    _put(call, target, [*_ALL * wrap_dim("index_fill", dim, spec.ndim), index], value, False)
    return target


@nested_rule("put put_")
def _put_flat(
    call: Call, input: Tensor, index: Tensor, source: Tensor, accumulate: bool = False
) -> Any:
    count, spec = index._spec.numel, input._spec
    if count != source._spec.numel or index._spec.dtype is not dtypes.int64 or not spec.numel:
        return LOOP

    def written() -> Tensor:
        flat = input.reshape(-1).index_put(
            (index.reshape(count),), source.reshape(count), accumulate
        )
        return input.copy_(flat.view(spec.shape)) if is_write(call.entry) else flat.view(spec.shape)

    return watching(written)


@nested_rule("masked_scatter masked_scatter_")
def _masked_scatter(call: Call, input: Tensor, mask: Tensor, source: Tensor) -> Any:
    spec, count = input._spec, source._spec.numel
    if mask._spec.dtype is not dtypes.bool_ or source._spec.dtype is not spec.dtype or not count:
        return LOOP
    shape = broadcast("masked_scatter", spec.shape, mask._spec.shape)
    ranks = watching(lambda: mask.expand(shape).reshape(-1).cumsum(0).view(shape))
    if (value_of(ranks) > count).any():
        raise RuntimeError(f"masked_scatter: the mask takes more elements than {source._spec} has")
    result = watching(lambda: source.reshape(-1)[ranks - 1].where(mask, input))
    return watching(input.copy_, result) if is_write(call.entry) else result
