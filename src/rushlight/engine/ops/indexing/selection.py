"""What every op that takes index tensors is made of: a Selection, and its read and its write."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from operator import add, attrgetter
from typing import Any, NamedTuple, NoReturn

from rushlight.core import dtypes
from rushlight.core.devices import device
from rushlight.core.plans import Launch, planner
from rushlight.core.shapes import Shape
from rushlight.core.spec import Spec
from rushlight.core.strides import like
from rushlight.core.tensor import Number, Tensor
from rushlight.engine import backend
from rushlight.engine.backend import Call
from rushlight.engine.backend.arrays import to_array
from rushlight.engine.dispatch.fused import after_copying
from rushlight.engine.dispatch.registry import deliver
from rushlight.engine.graph.nodes import Needs, Rule, relabelled
from rushlight.engine.graph.recording import check_write, record, record_write
from rushlight.engine.ops.shape.copying import clone, copier, filler
from rushlight.engine.ops.shape.slicing import out_of_range, zeros_for
from rushlight.engine.planning.loops import Dim
from rushlight.engine.planning.refusal import Refusal

Combine = Callable[[Any, Any], Any] | None  # of the old and the new value; None replaces
_UNRAVELLING_COST, _LAUNCH_COST = 16, 2048  # of an index and of a launch, in elements copied
_spec_of = attrgetter("_spec")
INDEX_DTYPES = (dtypes.int64, dtypes.int32)


class Selection(NamedTuple):
    """How index tensors pick an element of a table for each position in `shape`.

    axes: for each dimension of `shape`, the table's dimension that it walks along, if any.
    dims: for each index tensor, the table's dimension in which it chooses.
    after: how many dimensions of `shape` follow those to which the index tensors broadcast.
    wraps: whether negative indices count from the end.
    error: what an index out of range raises.
    flat: whether the one index chooses among all the table's elements, in row-major order.
    """

    name: str
    table: Shape
    shape: Shape
    axes: tuple[int | None, ...]
    dims: Shape
    after: int = 0
    wraps: bool = False
    error: type[Exception] = IndexError
    flat: bool = False

    # Templates find the sizes in a tuple, but a known plan is found sooner by identity.
    __hash__, __eq__, __ne__ = object.__hash__, object.__eq__, object.__ne__  # type: ignore[misc]

    def table_strides(self, table: Spec) -> Shape:
        return tuple(0 if axis is None else table.strides[axis] for axis in self.axes)

    def index_strides(self, index: Spec) -> Shape:
        return index.strides_for(self.shape[: len(self.shape) - self.after]) + (0,) * self.after

    def sizes(self) -> list[int]:
        """Of the dimensions in which the indices choose. A 0-dim table counts as one element."""
        if self.flat:
            return [math.prod(self.table)]
        return [(self.table or (1,))[dim] for dim in self.dims]

    def plan(self, routine: str, call: Call, values: Spec, table: Spec, *options: Any) -> Launch:
        indices = call.operands[-len(self.dims) :]
        strides = values.strides_for(self.shape), self.table_strides(table)
        walks = zip(*strides, *map(self.index_strides, indices), strict=True)
        dims = [Dim(*pair) for pair in zip(self.shape, walks, strict=True)]
        steps = [1] if self.flat else [(table.strides or (0,))[dim] for dim in self.dims]
        bounds = [*zip(self.sizes(), steps, strict=True)]
        return backend.plan(routine, call, dims, bounds, self.wraps, _Strays(self), *options)

    def refuse(self, indices: Sequence[Tensor]) -> NoReturn:
        for index, dim, size in zip(indices, self.dims, self.sizes(), strict=True):
            array = to_array(index)
            wrong = array[(array < (-size if self.wraps else 0)) | (array >= size)]
            if wrong.size:
                raise self.error(out_of_range(self.name, int(wrong[0]), dim, size))
        raise self.error(f"{self.name}: an index is out of bounds")


class _Strays(NamedTuple):
    """The `Refused` of a selection's launch, whose last arguments are the indices."""

    selection: Selection

    def __call__(self, *arguments: Tensor) -> NoReturn:
        self.selection.refuse(arguments[-len(self.selection.dims) :])

    def later(self) -> Refusal:
        name, dims = self.selection.name, self.selection.dims
        messages = [out_of_range(name, "{}", dim, "{}") for dim in dims]
        return Refusal(self.selection.error, tuple(messages))


def check_index(name: str, index: Spec, allowed: Sequence[dtypes.dtype] = INDEX_DTYPES) -> None:
    if index.dtype not in allowed:
        listed = " or ".join(dtype.name for dtype in allowed)
        raise RuntimeError(f"{name}: expected an index of dtype {listed}, but got {index}")


def reading(selection: Selection, result: Spec, table: Spec, *indices: Spec) -> Launch:
    call = Call(selection.name, [result], [table, *indices])
    return selection.plan("index.gather", call, result, table)


def _unravels(flat: Selection, table: Spec) -> bool:
    """Whether finding each position in a strided table costs less than a contiguous copy of it."""
    is_few = _UNRAVELLING_COST * math.prod(flat.shape) <= table.numel + _LAUNCH_COST
    return is_few and backend.offers(table.device, "index.take")


@planner
def reader(selection: Selection, table: Spec, *indices: Spec) -> Launch:
    if selection.flat and not table.contiguous:
        if _unravels(selection, table):
            call = Call(selection.name, [table.fresh(shape=selection.shape)], [table, *indices])
            return selection.plan("index.take", call, call.results[0], table)
        launch = reader(selection, table.fresh(), *indices)
        return after_copying(launch, (table, *indices), [table.fresh()])
    return reading(selection, table.fresh(shape=selection.shape), table, *indices)


@planner
def _reader_into(selection: Selection, out: Spec, table: Spec, index: Spec) -> Launch | None:
    is_strided = selection.flat and not table.contiguous
    routine = "index.take" if is_strided else "index.gather_into"
    fits = out is table.fresh(shape=selection.shape) and backend.offers(out.device, routine)
    if not fits or (is_strided and not _unravels(selection, table)):
        return None
    call = Call(selection.name, [out], [table, index], in_place=True)
    return selection.plan(routine, call, out, table)


def read_into(out: Any, table: Tensor, selection: Selection, index: Tensor) -> Tensor:
    """For an op's `out=`."""
    plain = type(out) is Tensor and out._node is None and table._node is None
    if plain and (launch := _reader_into(selection, out._spec, table._spec, index._spec)):
        return launch(out, table, index)
    return deliver(selection.name, read(table, selection, index), out)


@planner
def writer(
    selection: Selection, combine: Combine, guarded: bool, table: Spec, values: Spec, *indices: Spec
) -> Launch:
    name = selection.name
    if values.dtype is not table.dtype:
        raise RuntimeError(f"{name}: the values, {values}, need the destination's dtype: {table}")
    is_strided = selection.flat and not table.contiguous
    if is_strided and not _unravels(selection, table):
        pack, unpack = packer(table), copier(table, table.fresh())
        launch = writer(selection, combine, False, table.fresh(), values, *indices)
        return lambda table, values, index: unpack(table, launch(pack(table), values, index))
    call = Call(name, [table], [values, *indices], in_place=True)
    if selection.flat and values.ndim and values.shape != selection.shape:
        values = values.viewed(selection.shape)  # the caller has made them contiguous
    elif values.ndim == len(selection.shape):
        values = values.viewed(map(min, values.shape, selection.shape), values.strides)
    routine = "index.put" if is_strided else "index.scatter"
    return selection.plan(routine, call, values, table, combine, guarded)


@planner
def _scalar_plan(dtype: dtypes.dtype, where: device, cls: type) -> Launch:
    return filler(Spec(dtype, (), (), where), cls, False)


@planner
def _bit(dtype: dtypes.dtype, where: device, value: Number) -> Tensor | None:
    """None where it would be shared between streams, and would count as memory in use."""
    if not backend.traits(where).is_synchronous:
        return None
    bit: Tensor = _scalar_plan(dtype, where, bool)(bool(value))
    return bit


def scalar_for(like: Tensor, value: Number) -> Tensor:
    """A number as a 0-dim tensor with the dtype and device of `like`, which must not be written."""
    cls, spec = type(value), like._spec
    if (
        (cls is int or cls is bool)
        and value in (0, 1)
        and (bit := _bit(spec.dtype, spec.device, value)) is not None
    ):
        return bit
    scalar: Tensor = _scalar_plan(spec.dtype, spec.device, cls)(value)
    return scalar


def read(table: Tensor, selection: Selection, *indices: Tensor, rule: Rule | None = None) -> Tensor:
    """The selected elements, in a new contiguous tensor."""
    result: Tensor = reader(selection, table._spec, *map(_spec_of, indices))(table, *indices)
    if table._node is not None:
        record(result, rule or _gather_backward, (table,), selection, *indices)
    return result


def write(
    table: Tensor,
    values: Tensor,
    selection: Selection,
    combine: Combine,
    rule: Rule | None,
    *indices: Tensor,
    guarded: bool = True,
) -> Tensor:
    """Write in place. `values` must broadcast to the selection; without a rule nothing is recorded.

    Values that need no gradient may also be larger, and then their corner is used.

    guarded: whether a bad index must leave the table unchanged, which a new table does not need.
    """
    tracked = rule and (table._node is not None or values._node is not None)
    recorded = tracked and check_write(selection.name, table, values)
    launch = writer(selection, combine, guarded, table._spec, values._spec, *map(_spec_of, indices))
    launch(table, values, *indices)
    if rule and recorded:
        record_write(table, rule, (table, values), selection, *indices)
    return table


@planner
def packer(table: Spec) -> Launch:
    return backend.plan("map.copy", Call("clone", [table.fresh()], [table]))


@planner
def _copying_writer(
    selection: Selection, combine: Combine, table: Spec, values: Spec, *indices: Spec
) -> tuple[Launch, Launch]:
    """The launch that copies the table, and the one that writes into the copy.

    The ops that take negative indices keep the table's memory order, as they do in PyTorch.
    """
    copy = like(table) if selection.wraps else table.fresh()
    clone = backend.plan("map.copy", Call(selection.name, [copy], [table]))
    return clone, writer(selection, combine, False, copy, values, *indices)


def written(
    table: Tensor, values: Tensor, selection: Selection, combine: Combine, rule: Rule, index: Tensor
) -> Tensor:
    """As `write`, into a copy."""
    copy, launch = _copying_writer(selection, combine, table._spec, values._spec, index._spec)
    result: Tensor = launch(copy(table), values, index)
    if table._node is not None or values._node is not None:
        record(result, rule, (table, values), selection, index)
    return result


def into(out: Tensor, table: Tensor) -> Callable[..., Tensor] | None:
    """`written` with `out` as the copy, if that suits. A failure leaves `out` unchanged."""
    if out._spec is not table._spec.fresh() or not backend.traits(out._spec.device).is_synchronous:
        return None

    def written_into(
        table: Tensor,
        values: Tensor,
        selection: Selection,
        combine: Combine,
        _: Rule,
        index: Tensor,
    ) -> Tensor:
        launch = writer(selection, combine, False, out._spec, values._spec, index._spec)
        if index._spec.numel:
            (size,), (low, high) = selection.sizes(), index.aminmax()
            if low.item() < -size * selection.wraps or high.item() >= size:
                selection.refuse([index])
        return launch(copier(out._spec, table._spec)(out, table), values, index)

    return written_into


def sums(values: Tensor, selection: Selection, *indices: Tensor) -> Tensor:
    """A new table that holds, at each place, the sum of the values that are sent there."""
    zeros = zeros_for(values, selection.table)
    return write(zeros, values, selection, add, _scatter_add_backward, *indices, guarded=False)


def cleared(table: Tensor, selection: Selection, *indices: Tensor) -> Tensor:
    """A copy with zeros at the selected places."""
    zero = scalar_for(table, False)
    return write(clone(table), zero, selection, None, _scatter_backward, *indices, guarded=False)


def read_rule(label: str) -> Rule:
    return relabelled(lambda grad, needs, *saved: (sums(grad, *saved),), label)[0]


def _add_backward(grad: Tensor, needs: Needs, *saved: Any) -> tuple[Tensor, Tensor | None]:
    return grad, needs[1] and read(grad, *saved)


def _replace_backward(grad: Tensor, needs: Needs, *saved: Any) -> tuple[Any, Any]:
    return needs[0] and cleared(grad, *saved), needs[1] and read(grad, *saved)


def add_rule(label: str) -> Rule:
    return relabelled(_add_backward, label)[0]


def replace_rule(label: str) -> Rule:
    return relabelled(_replace_backward, label)[0]


_gather_backward = read_rule("GatherBackward0")
_scatter_add_backward = add_rule("ScatterAddBackward0")
_scatter_backward = replace_rule("ScatterBackward1")
