"""Batching rules for views, copies and joins. Most just count dimensions from after the batch."""

from __future__ import annotations

from collections.abc import Sequence
from operator import index as as_int
from typing import Any

from rushlight.core.devices import contiguous_format, preserve_format
from rushlight.core.dtypes import as_dtype, dtype
from rushlight.core.promotion import joint_dtype
from rushlight.core.shapes import Dims, Shape, as_shape, broadcast, wrap_dim, wrap_dims
from rushlight.core.storage import Storage
from rushlight.core.strides import has_format, like
from rushlight.core.tensor import Tensor, make
from rushlight.engine.dispatch.registry import FUNCTIONS, METHODS
from rushlight.engine.interception.layers import DECLINED, thread
from rushlight.engine.interception.records import Entry
from rushlight.engine.ops.shape import views
from rushlight.engine.ops.shape.joining import check_list
from rushlight.engine.transforms.batching.batched import (
    Batched,
    Levels,
    aligned,
    value_of,
    wrap,
    wrap_all,
)
from rushlight.engine.transforms.batching.declaring import (
    Call,
    composed,
    leading,
    nested_rule,
    raw_rule,
    refused,
)
from rushlight.engine.transforms.batching.layer import Args, Kwargs, watching
from rushlight.engine.transforms.batching.loop import LOOP, check_destination

leading("conj resolve_conj resolve_neg view_as_real")
leading("view_as_complex", least=1)
leading("tril triu tril_ triu_", least=2)
refused("set_ as_strided_", "its samples would no longer lie together")
composed("""
    alias_copy as_strided_copy detach_copy diagonal_copy expand_copy permute_copy select_copy
    squeeze_copy t_copy transpose_copy unfold_copy unsqueeze_copy view_copy view_as_complex_copy
    view_as_real_copy split_copy split_with_sizes_copy unbind_copy combinations unravel_index
""")


def blank(tensor: Tensor) -> Tensor:
    """A plain tensor of this spec with no memory, on which a view op shows what it would do."""
    return make(tensor._spec, Storage(None, 0, 0))


def shifted(call: Call, dims: Dims, ndim: int) -> Shape:
    return tuple([dim + call.count for dim in wrap_dims(call.entry.op.name, dims, ndim)])


def reshaped(call: Call, input: Batched, shape: Sequence[int]) -> Tensor:
    return views.reshaped(input.value, (*call.sizes, *shape))


def _sizes(name: str, given: Args, named: Kwargs) -> Shape:
    """Sizes that came one by one, as a sequence, or by keyword."""
    return as_shape(name, (*given, *named.values()) if named else given)


@nested_rule("view reshape")
def _reshape(call: Call, input: Batched, *sizes: Any, **named: Any) -> Tensor:
    if named:
        sizes = (*sizes, *named.values())
    if len(sizes) == 1 and type(sizes[0]) in (dtype, type):
        if not input._spec.ndim and as_dtype(sizes[0]).itemsize != input._spec.dtype.itemsize:
            raise RuntimeError(f"view: {input._spec} has no dimension to divide into {sizes[0]}")
        return call(input.value, sizes[0])
    shape = views.planned(views.inferred, call.entry.op.name, input._spec, sizes)
    if (
        input._spec.contiguous and not thread.stack
    ):  # then it is a view, whatever the batch's strides
        return views.reshaped(input.value, input.value._spec.shape[: call.count] + shape)
    return call(input.value, call.sizes + shape)


def _by_shape(name: str, method: str) -> None:
    @raw_rule(name, expands=False)
    def apply(entry: Entry, levels: Levels, args: Args, kwargs: Kwargs) -> Any:
        input, other = *args, *kwargs.values()
        return watching(METHODS[method], input, other._spec.shape)


for _method in ("view", "reshape", "expand"):
    _by_shape(f"{_method}_as", _method)


@nested_rule("flatten")
def _flatten(call: Call, input: Batched, start_dim: int = 0, end_dim: int = -1) -> Tensor:
    ndim = input._spec.ndim
    start, end = call.dim(start_dim, ndim), call.dim(end_dim, ndim)
    result = call(input.value, start, end) if ndim else reshaped(call, input, (1,))
    return input if result is input.value else result


@nested_rule("ravel")
def _ravel(call: Call, input: Batched) -> Tensor:
    return reshaped(call, watching(input.contiguous), (input._spec.numel,))


@nested_rule("unflatten squeeze")
def _regroup(call: Call, input: Batched, *args: Any, **kwargs: Any) -> Tensor:
    if call.entry.op.name == "squeeze" and len(args) == 1 and type(args[0]) is int and input.ndim:
        return call(input.value, call.dim(args[0], input._spec.ndim))
    shape = call.entry.implementation(blank(input), *args, **kwargs)._spec.shape
    return reshaped(call, input, shape)


@nested_rule("unsqueeze")
def _unsqueeze(call: Call, input: Batched, dim: int) -> Tensor:
    return call(input.value, call.dim(dim, input._spec.ndim + 1))


@nested_rule("expand broadcast_to")
def _expand(call: Call, input: Batched, *sizes: Any, **named: Any) -> Tensor:
    shape = _sizes("expand", sizes, named)
    if len(shape) < input._spec.ndim or -1 in shape[: len(shape) - input._spec.ndim]:
        raise RuntimeError(f"expand: {input._spec} can't be expanded to {list(shape)}")
    return call(aligned(input, call.levels, len(shape)), call.sizes + shape)


def _permuted(call: Call, input: Batched, order: Sequence[int]) -> Tensor:
    own = [call.dim(dim, input._spec.ndim) for dim in order]
    return input.value.permute(*range(call.count), *own)


@nested_rule("permute")
def _permute(call: Call, input: Batched, *order: Any, **named: Any) -> Tensor:
    return _permuted(call, input, _sizes("permute", order, named))


@nested_rule("transpose")
def _transpose(call: Call, input: Batched, dim0: int, dim1: int) -> Tensor:
    ndim = input._spec.ndim
    first, second = call.dim(dim0, ndim), call.dim(dim1, ndim)
    return call(input.value, first, second) if ndim else call(input.value, 0, 0)


@nested_rule("swapaxes")
def _swapaxes(call: Call, input: Batched, axis0: int, axis1: int) -> Tensor:
    return _transpose(call, input, axis0, axis1)


@nested_rule("T")
def _reverse(call: Call, input: Batched) -> Tensor:
    return _permuted(call, input, range(input._spec.ndim)[::-1])


@nested_rule("t mT adjoint mH H")
def _transpose_matrices(call: Call, input: Batched) -> Tensor:
    name, ndim = call.entry.op.name, input._spec.ndim
    if ndim != 2:
        call.entry.implementation(blank(input))  # which raises, if the op does
    swapped = input.value.transpose(-1, -2 if ndim > 1 else -1)
    return swapped if name in ("t", "mT") else swapped.conj()


@nested_rule("movedim")
def _movedim(call: Call, input: Batched, source: Dims, destination: Dims) -> Tensor:
    ndim = input._spec.ndim
    dims = shifted(call, source, ndim), shifted(call, destination, ndim)
    return call(input.value, *dims) if ndim else call(input.value, 0, 0)


def existing(call: Call, input: Tensor, dim: int) -> int:
    """`call.dim`, for an op to which a 0-dim sample has no dimension to offer."""
    if not input._spec.ndim:
        raise IndexError(f"{call.entry.op.name}: the tensor has no dimensions")
    return call.dim(dim, input._spec.ndim)


def _with_dimensions(call: Call, input: Tensor) -> None:
    if not input._spec.ndim:
        raise RuntimeError(f"{call.entry.op.name}: expected at least one dimension")


@nested_rule("select")
def _select(call: Call, input: Any, dim: int, index: Any) -> Any:
    if type(index) is Batched:
        whole = (slice(None),) * wrap_dim("select", dim, input._spec.ndim)
        return watching(input.__getitem__, (*whole, index))
    return call(input.value, existing(call, input, dim), index)


def _number(call: Call, given: Any) -> Any:
    if type(given) is Batched:
        raise RuntimeError(f"vmap: the positions given to {call.entry.op.name} can't be mapped")
    return given


@nested_rule("narrow narrow_copy", expands=False)
def _narrow(call: Call, input: Any, dim: int, start: int, length: int) -> Tensor:
    _with_dimensions(call, input)
    window = _number(call, start), _number(call, length)
    return call(input.value, call.dim(dim, input._spec.ndim), *window)


@nested_rule("unbind")
def _unbind(call: Call, input: Batched, dim: int = 0) -> Any:
    return call(input.value, existing(call, input, dim))


@nested_rule("__iter__")
def _iterate(call: Call, input: Batched) -> Any:
    if not input._spec.ndim:
        raise TypeError("iteration over a 0-d tensor")
    return iter(watching(input.unbind, 0))


@nested_rule(
    "split split_with_sizes chunk tensor_split unsafe_chunk unsafe_split unsafe_split_with_sizes",
    expands=False,
)
def _split(call: Call, input: Any = None, *args: Any, dim: int = 0, **named: Any) -> Any:
    input = named.pop("tensor", input)
    if len(args) > 1:
        *args, dim = args  # type: ignore[assignment]
    for each in (*args, *named.values()):
        _number(call, each)
    _with_dimensions(call, input)
    return call(input.value, *args, dim=call.dim(dim, input._spec.ndim), **named)


@nested_rule("hsplit vsplit dsplit", expands=False)
def _split_by_name(call: Call, input: Any, indices_or_sections: Any) -> Any:
    call.entry.implementation(blank(input), _number(call, indices_or_sections))
    dim = {"h": min(1, input._spec.ndim - 1), "v": 0, "d": 2}[call.entry.op.name[0]]
    return input.value.tensor_split(indices_or_sections, dim + call.count)


@nested_rule("diagonal linalg.diagonal")
def _diagonal(call: Call, input: Any = None, offset: int = 0, *dims: int, **named: Any) -> Any:
    input = named.pop("A", input)
    first, second = (0, 1) if call.entry.op.name == "diagonal" else (-2, -1)
    given = dict(zip(("dim1", "dim2"), dims, strict=False), **named)
    pair = given.pop("dim1", first), given.pop("dim2", second)
    return input.value.diagonal(offset, *[existing(call, input, dim) for dim in pair], **given)


@nested_rule("unfold")
def _unfold(call: Call, input: Any, *args: Any, **kwargs: Any) -> Any:
    dimension, *window = (
        *args,
        *[kwargs[key] for key in ("dimension", "size", "step")[len(args) :]],
    )
    dim = call.dim(dimension, input._spec.ndim)
    if input._spec.ndim:
        return call(input.value, dim, *window)
    return call(input.value.unsqueeze(-1), dim, *window).select(dim, 0)


@nested_rule("as_strided")
def _as_strided(
    call: Call, input: Batched, size: Any, stride: Any, storage_offset: int | None = None
) -> Tensor:
    value, count = input.value, call.count
    offset = value._offset if storage_offset is None else as_int(storage_offset)
    own, window = input._spec, input._spec.viewed(size, stride)
    shift = offset - value._offset
    if window.numel and not own.first <= shift + window.first <= shift + window.last <= own.last:
        raise RuntimeError(f"vmap: as_strided would reach outside the sample, {own}")
    return call(value, (*call.sizes, *size), (*value._spec.strides[:count], *stride), offset)


@nested_rule("real imag")
def _part(call: Call, input: Any, *value: Any) -> Any:
    if value:
        watching(lambda: getattr(input, call.entry.op.name).copy_(*value))
        return None
    result = call(input.value)
    return input if result is input.value else result


@nested_rule("t_ transpose_ squeeze_ unsqueeze_")
def _view_in_place(call: Call, input: Batched, *args: Any, **kwargs: Any) -> Tensor:
    name = call.entry.path.rpartition(".")[2].removesuffix("_")
    view = watching(METHODS[name], input, *args, **kwargs)
    input.value, input._spec = view.value, view._spec
    return input


@nested_rule("resize_ resize_as_", expands=False)
def _resize(call: Call, input: Tensor, *size: Any, **options: Any) -> Any:
    shape = size[0]._spec.shape if call.entry.op.name == "resize_as_" else as_shape("resize_", size)
    if type(input) is not Batched:
        return DECLINED
    if shape != input._spec.shape or options:
        raise RuntimeError("vmap: can't resize a mapped tensor; use reshape, or a new tensor")
    return input


def in_format(input: Batched, memory_format: Any, copy: bool = False) -> Tensor:
    """The value, with each sample's elements in that order."""
    if memory_format in (None, preserve_format) or (
        not copy and has_format(input._spec, memory_format)
    ):
        return input.value.clone() if copy else input.value
    count = len(input.levels)
    own = like(input._spec, memory_format=memory_format).memory_order()
    order = [*range(count), *[dim + count for dim in own]]
    dense = input.value.permute(order).clone(memory_format=contiguous_format)
    return dense.permute([order.index(dim) for dim in range(len(order))])


@nested_rule("clone")
def _clone(call: Call, input: Batched, *, memory_format: Any = None) -> Tensor:
    if memory_format in (None, preserve_format, contiguous_format):
        return call(input.value, memory_format=memory_format)
    return in_format(input, memory_format, copy=True)


@nested_rule("contiguous")
def _contiguous(call: Call, input: Batched, memory_format: Any = contiguous_format) -> Tensor:
    if memory_format is contiguous_format:
        return input if input._spec.contiguous else call(input.value)
    if memory_format is preserve_format:
        call.entry.implementation(blank(input), memory_format)
    value = in_format(input, memory_format)
    return input if value is input.value else value


@nested_rule(
    "to type type_as cpu cuda bool byte char bfloat16 short int long half float double cfloat cdouble",
    expands=False,
)
def _convert(call: Call, input: Any, *args: Any, memory_format: Any = None, **kwargs: Any) -> Any:
    if type(input) is not Batched:  # the other tensor gives just its dtype and device
        return DECLINED
    result = call(in_format(input, memory_format), *args, **kwargs)
    return input if result is input.value else wrap_all(result, input.levels)


def _joined(call: Call, tensors: Sequence[Tensor], dim: int, ndim: int) -> Any:
    return call([call.full(each) for each in tensors], call.dim(dim, ndim))


@nested_rule("stack")
def _stack(call: Call, tensors: Sequence[Tensor], dim: int = 0) -> Any:
    check_list("stack", tensors)
    return _joined(call, tensors, dim, tensors[0]._spec.ndim + 1)


@nested_rule("cat")
def _cat(call: Call, tensors: Sequence[Tensor], dim: int = 0) -> Any:
    check_list("cat", tensors)
    ranks = {each._spec.ndim for each in tensors}
    # Ranks differ for empty vectors, which count for their dtype alone, or else by mistake.
    if len(ranks) > 1 or 0 in ranks:
        return _cat_unlike(call, tensors, dim)
    if ranks == {1} and not any(each._spec.numel for each in tensors):
        dim = 0  # as they have no say in the number of dimensions, any is accepted
    return _joined(call, tensors, dim, tensors[0]._spec.ndim)


def _cat_unlike(call: Call, tensors: Sequence[Tensor], dim: int) -> Any:
    model = max([each._spec for each in tensors], key=lambda spec: spec.ndim)
    if any(not each._spec.ndim for each in tensors):
        raise RuntimeError("cat: a 0-dim tensor can't be concatenated")
    empty = list(model.shape)
    empty[wrap_dim("cat", dim, model.ndim)] = 0
    parts = [watching(each.view, empty) if each._spec.shape == (0,) else each for each in tensors]
    return _joined(call, parts, dim, model.ndim)


def _raised(tensor: Tensor, least: int) -> Tensor:
    """As `atleast_1d` and its kin."""
    shape = tensor._spec.shape
    if len(shape) >= least:
        return tensor
    padded = (*(1, 1, *shape)[-min(least, 2) :], 1)[:least]
    return watching(tensor.view, padded)


@raw_rule("atleast_1d atleast_2d atleast_3d", expands=False)
def _at_least(entry: Entry, levels: Levels, args: Args, kwargs: Kwargs) -> Any:
    least = int(entry.op.name[-2])
    if len(args) == 1 and isinstance(args[0], Tensor):
        return _raised(args[0], least)
    return tuple([_raised(each, least) for each in (args[0] if len(args) == 1 else args)])


@nested_rule("hstack vstack dstack column_stack")
def _stack_by_name(call: Call, tensors: Sequence[Tensor]) -> Any:
    name = call.entry.op.name
    if name == "column_stack":
        parts = [
            watching(each.reshape, each._spec.numel, 1) if each._spec.ndim < 2 else each
            for each in tensors
        ]
    else:
        parts = [_raised(each, "hvd".index(name[0]) + 1) for each in tensors]
    dim = {"v": 0, "d": 2}.get(name[0], min(1, parts[0]._spec.ndim - 1))
    return watching(FUNCTIONS["cat"], parts, dim)


@raw_rule("broadcast_tensors", expands=False)
def _broadcast_tensors(entry: Entry, levels: Levels, args: Args, kwargs: Kwargs) -> Any:
    shape = broadcast("broadcast_tensors", *[each._spec.shape for each in args])
    return tuple([x if x._spec.shape == shape else watching(x.expand, shape) for x in args])


@raw_rule("meshgrid", expands=False)
def _meshgrid(entry: Entry, levels: Levels, args: Args, kwargs: Kwargs) -> Any:
    vectors = args[0] if isinstance(args[0], (tuple, list)) else args
    shape = entry.implementation(*map(blank, vectors), **kwargs)[0]._spec.shape
    places = list(range(len(vectors)))
    if kwargs.get("indexing") == "xy":
        places[:2] = places[1::-1]

    def spread(vector: Tensor, place: int) -> Tensor:
        return vector.view([size if at == place else 1 for at, size in enumerate(shape)]).expand(
            shape
        )

    return watching(lambda: tuple(map(spread, vectors, places)))


@nested_rule("cartesian_prod", expands=False)
def _cartesian_prod(call: Call, *tensors: Tensor) -> Any:
    if len(tensors) == 1 or any(each._spec.ndim != 1 for each in tensors):
        return DECLINED
    grids = watching(FUNCTIONS["meshgrid"], *tensors)
    return watching(lambda: FUNCTIONS["stack"]([grid.flatten() for grid in grids], 1))


@nested_rule("block_diag")
def _block_diag(call: Call, *tensors: Tensor) -> Any:
    if any(each._spec.ndim > 2 for each in tensors):
        return LOOP
    blocks = [call.full(_raised(each, 2)) for each in tensors]
    height, width = (sum(each._spec.shape[dim] for each in blocks) for dim in (-2, -1))
    joint = joint_dtype(each._spec.dtype for each in blocks)
    result, top, left = blocks[0].new_zeros(*call.sizes, height, width, dtype=joint), 0, 0
    for block in blocks:
        rows, columns = block._spec.shape[-2:]
        result[..., top : top + rows, left : left + columns] = block
        top, left = top + rows, left + columns
    return result


@nested_rule("flip")
def _flip(call: Call, input: Batched, *dims: Any, **named: Any) -> Tensor:
    own = shifted(call, _sizes("flip", dims, named), input._spec.ndim)
    return call(input.value, own if input._spec.ndim else ())


@nested_rule("fliplr flipud")
def _flip_by_name(call: Call, input: Batched) -> Any:
    dim = int(call.entry.op.name == "fliplr")
    return input.value.flip(dim + call.count) if dim < input._spec.ndim else LOOP


@nested_rule("rot90")
def _rot90(call: Call, input: Batched, k: int = 1, dims: Sequence[int] = (0, 1)) -> Any:
    if not all(-input._spec.ndim <= dim < input._spec.ndim for dim in dims):
        return LOOP
    return call(input.value, k, [call.dim(dim, input._spec.ndim) for dim in dims])


@nested_rule("roll")
def _roll(call: Call, input: Any, shifts: Any, dims: Dims = None) -> Any:
    listed = () if dims is None else as_shape("roll", [dims])
    if type(shifts) is Batched or type(input) is not Batched or (listed and not input._spec.ndim):
        return LOOP
    if listed:
        return call(input.value, shifts, [call.dim(dim, input._spec.ndim) for dim in listed])
    flat = reshaped(call, input, (input._spec.numel,))
    return call(flat, shifts, -1).view(input.value._spec.shape)


@nested_rule("repeat tile")
def _repeat(call: Call, input: Batched, *counts: Any, **named: Any) -> Tensor:
    name, ndim = call.entry.op.name, input._spec.ndim
    times = _sizes(name, counts, named)
    if len(times) < ndim and name == "repeat":
        raise RuntimeError(f"repeat: {list(times)} has fewer dimensions than {input._spec}")
    padded = (1,) * (call.count + max(ndim - len(times), 0)) + times
    return call(aligned(input, call.levels, len(times)), padded)


@nested_rule("repeat_interleave", expands=False)
def _repeat_interleave(
    call: Call, input: Any = None, repeats: Any = None, dim: int | None = None, **options: Any
) -> Any:
    if repeats is None or type(repeats) is Batched:
        if options.get("output_size") is None:
            raise RuntimeError("vmap: repeat_interleave needs output_size if the counts are mapped")
        return LOOP
    if dim is None:
        return call(reshaped(call, input, (input._spec.numel,)), repeats, -1, **options)
    return call(input.value, repeats, existing(call, input, dim), **options)


@nested_rule("diag_embed")
def _diag_embed(call: Call, input: Batched, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Any:
    ndim = input._spec.ndim + 1
    return (
        call(input.value, offset, call.dim(dim1, ndim), call.dim(dim2, ndim)) if ndim > 1 else LOOP
    )


@nested_rule("diag")
def _diag(call: Call, input: Batched, diagonal: int = 0) -> Any:
    if input._spec.ndim == 1:
        return input.value.diag_embed(diagonal)
    return input.value.diagonal(diagonal, -2, -1).clone() if input._spec.ndim == 2 else LOOP


@nested_rule("diagflat")
def _diagflat(call: Call, input: Batched, offset: int = 0) -> Tensor:
    return reshaped(call, input, (input._spec.numel,)).diag_embed(offset)


@nested_rule("fill_diagonal_")
def _fill_diagonal_(call: Call, input: Any, fill_value: Any, wrap: bool = False) -> Any:
    check_destination("fill_diagonal_", input, call.levels)
    if input._spec.ndim != 2 or wrap:
        return LOOP
    watching(lambda: input.diagonal().fill_(fill_value))
    return input


def _scattered(call: Call, input: Tensor, src: Tensor, part: Any) -> Tensor:
    """A copy of the input, with `src` written over the view that `part` takes of it."""
    result = wrap(call.full(input).clone(memory_format=contiguous_format), call.levels)
    target = watching(part, result)
    if target._spec.shape != src._spec.shape:
        raise RuntimeError(f"{call.entry.op.name}: src, {src._spec}, must be like {target._spec}")
    watching(target.copy_, src)
    return result


@nested_rule("select_scatter")
def _select_scatter(call: Call, input: Tensor, src: Tensor, dim: int, index: int) -> Any:
    if type(index) is Batched:
        return LOOP
    return _scattered(call, input, src, lambda whole: whole.select(dim, index))


@nested_rule("diagonal_scatter")
def _diagonal_scatter(call: Call, input: Tensor, src: Tensor, *args: Any, **kwargs: Any) -> Any:
    return _scattered(call, input, src, lambda whole: whole.diagonal(*args, **kwargs))


@nested_rule("as_strided_scatter")
def _as_strided_scatter(call: Call, input: Tensor, src: Tensor, *args: Any, **kwargs: Any) -> Any:
    if not input._spec.contiguous or value_of(input)._offset:
        raise RuntimeError(
            "vmap: as_strided_scatter needs samples that are contiguous, at offset 0"
        )
    return _scattered(call, input, src, lambda whole: whole.as_strided(*args, **kwargs))


@nested_rule("slice_scatter")
def _slice_scatter(
    call: Call, input: Tensor, src: Tensor, dim: int = 0, *args: Any, **kwargs: Any
) -> Any:
    return call(call.full(input), call.full(src), existing(call, input, dim), *args, **kwargs)


@nested_rule("slice_copy")
def _slice_copy(call: Call, input: Batched, dim: int = 0, *args: Any, **kwargs: Any) -> Any:
    return call(input.value, existing(call, input, dim), *args, **kwargs)


@nested_rule("fill")
def _fill(call: Call, input: Tensor, value: Any) -> Any:
    return watching(wrap(call.full(input).clone(), call.levels).fill_, value)


@nested_rule("diff")
def _diff(
    call: Call, input: Tensor, n: int = 1, dim: int = -1, prepend: Any = None, append: Any = None
) -> Any:
    _with_dimensions(call, input)
    ends = [None if each is None else call.full(each) for each in (prepend, append)]
    return call(call.full(input), n, call.dim(dim, input._spec.ndim), *ends)
