"""Forward rules for views, copies and joins. A view's tangent is linked to its parent's."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import Any

from rushlight.core.devices import strided
from rushlight.core.tensor import Tensor
from rushlight.engine.dispatch.registry import FUNCTIONS
from rushlight.engine.interception.layers import step_of_engine
from rushlight.engine.transforms.batching import batched
from rushlight.engine.transforms.batching.batched import Batched, value_of
from rushlight.engine.transforms.batching.declaring import composed as composed_under_vmap
from rushlight.engine.transforms.forward.declaring import (
    TRANSPOSE,
    Call,
    linear,
    rule,
    tensors_in,
)
from rushlight.engine.transforms.forward.links import Invertible, Link, Read, Window

linear("""
    flip fliplr flipud roll rot90 repeat tile repeat_interleave tril triu diag diag_embed diagflat
    trace narrow_copy select_copy slice_copy split_copy split_with_sizes_copy unbind_copy t_copy
    transpose_copy permute_copy expand_copy diagonal_copy unfold_copy squeeze_copy unsqueeze_copy
    __reversed__
""")


def _owner(tensor: Tensor) -> Tensor:
    value: Tensor = value_of(tensor)
    return value if value._base is None else value._base


def follow(call: Call, source: Tensor, result: Tensor, link: Link) -> Tensor:
    """Give a result that may be a view of `source` its tangent."""
    if result is source or not result._spec.dtype.differentiable:
        return result
    tangent, level = call.tangent(source), call.level
    if _owner(result) is not _owner(source):
        return result if tangent is None else call.give(result, link.read(tangent))
    record = level.link(result, level.record_of(source), link)
    if tangent is not None:
        record.tangent, record.seen, record.checked = link.read(tangent), tangent, level.writes
    return result


def _viewing(names: str) -> Callable[..., Any]:
    """Declare `link(call, result)`, for ops of one operand, which may have no tangent as yet."""

    def declare(link: Callable[[Call, Tensor], Link]) -> Any:
        @rule(names, always=True)
        def apply(call: Call, *args: Any, **kwargs: Any) -> Any:
            source = args[0] if args else next(iter(call.operands()), None)
            if not isinstance(source, Tensor) or source._spec.layout is not strided:
                return TRANSPOSE if call.tangents and isinstance(source, Tensor) else call.run()
            result = call.run()
            if not (isinstance(result, Tensor) and source._spec.dtype.differentiable):
                return result
            return follow(call, source, result, link(call, result))

        return link

    return declare


def again(call: Call) -> Read:
    """The call, as a function of its first operand."""
    entry, rest, named = call.entry, call.args[1:], call.kwargs
    if not call.args:
        first = next(key for key, each in named.items() if isinstance(each, Tensor))
        named = {key: each for key, each in named.items() if key != first}
    blank = Call(call.level, entry, (), {}, {})  # a link must not keep the operand alive
    return lambda tangent: blank(tangent, *rest, **named)


@_viewing("""
    T mT t transpose swapaxes permute movedim select narrow diagonal linalg.diagonal expand
    broadcast_to sum_to_size
""")
def _rearranging(call: Call, result: Tensor) -> Link:
    return Link(again(call))


@_viewing("expand_as")
def _expanding(call: Call, result: Tensor) -> Link:
    shape = result._spec.shape
    return Link(lambda tangent: tangent.expand(shape))


def _reshaped_like(tangent: Tensor, spec: Any) -> Tensor:
    own = tangent._spec
    if own.dtype is not spec.dtype or own.device is not spec.device:
        if own.dtype.is_complex and not spec.dtype.is_complex:
            tangent = tangent.real
        tangent = tangent.to(spec.device, spec.dtype)
    return tangent if own.shape == spec.shape else tangent.reshape(spec.shape)


@_viewing("""
    view_as reshape reshape_as flatten ravel unflatten squeeze unsqueeze contiguous clone
    resolve_conj resolve_neg positive as_subclass as_tensor asarray alias_copy to type type_as cpu
    cuda pin_memory double float half bfloat16 cfloat cdouble
""")
def _keeping_order(call: Call, result: Tensor) -> Link:
    spec = result._spec
    return Invertible(
        lambda tangent: _reshaped_like(tangent, spec),
        lambda whole, part: part.reshape(whole._spec.shape),
    )


@rule("view", always=True)
def _view(call: Call, input: Tensor, *args: Any, **kwargs: Any) -> Any:
    result = call.run()
    if result._spec.dtype is input._spec.dtype:
        return follow(call, input, result, _keeping_order(call, result))
    call.level.give(result, None)  # another dtype's reading of the bits has no derivative
    return result


@_viewing("conj")
def _conjugating(call: Call, result: Tensor) -> Link:
    return Invertible(lambda tangent: tangent.conj(), lambda whole, part: part.conj())


@_viewing("H mH adjoint")
def _adjoint(call: Call, result: Tensor) -> Link:
    read = again(call)
    return Invertible(read, lambda whole, part: read(part))


def _as_real(tangent: Tensor) -> Tensor:
    return FUNCTIONS["view_as_real"](tangent.resolve_conj())


def _as_complex(tangent: Tensor) -> Tensor:
    return FUNCTIONS["complex"](tangent[..., 0], tangent[..., 1])


@_viewing("view_as_real view_as_real_copy")
def _to_pairs(call: Call, result: Tensor) -> Link:
    return Invertible(_as_real, lambda whole, part: _as_complex(part))


@_viewing("view_as_complex view_as_complex_copy")
def _from_pairs(call: Call, result: Tensor) -> Link:
    return Invertible(_as_complex, lambda whole, part: _as_real(part))


@rule("real imag", always=True)
def _part(call: Call, input: Tensor, *value: Any) -> Any:
    name, join = call.entry.op.name, FUNCTIONS["complex"]
    if value:
        call.level.watching(lambda: getattr(input, name).__setitem__(..., value[0]))
        return None
    if name == "real":
        link = Invertible(lambda tangent: tangent.real, lambda whole, part: join(part, whole.imag))
    else:
        link = Invertible(lambda tangent: tangent.imag, lambda whole, part: join(whole.real, part))
    return follow(call, input, call.run(), link)


@rule("unfold", always=True)
def _unfold(call: Call, input: Tensor, *args: Any, **kwargs: Any) -> Any:
    """The method's view, or the copy that its namesake in `nn.functional` makes."""
    return follow(call, input, call.run(), Link(again(call)))


@rule("as_strided as_strided_copy", always=True)
def _as_strided(call: Call, input: Tensor, *args: Any, **kwargs: Any) -> Any:
    if type(input) is Batched or call.entry.op.name == "as_strided_copy":
        return TRANSPOSE if call.tangents else call.run()
    result, level = call.run(), call.level
    if input._spec.dtype.differentiable:
        whole = level.record_of(input)  # the view may reach beyond `input`
        while whole.parent is not None and not isinstance(whole.link, Invertible):
            whole = whole.parent
        level.link(result, whole, Window(whole.spec, whole.offset, result, True))
    return result


class _Pieces:
    """Splits each tangent once, for all the pieces."""

    def __init__(self, split: Callable[[Tensor], Any]) -> None:
        self.split = split
        self.whole: Tensor | None = None

    def link(self, at: int) -> Link:
        def read(tangent: Tensor) -> Tensor:
            if tangent is not self.whole:
                self.whole, self.pieces = tangent, self.split(tangent)
            return self.pieces[at]

        return Link(read)


@rule(
    """
    unbind split split_with_sizes chunk tensor_split hsplit vsplit dsplit unsafe_chunk unsafe_split
    unsafe_split_with_sizes
    """,
    always=True,
)
def _splitting(call: Call, *args: Any, **kwargs: Any) -> Any:
    results = call.run()
    source = args[0] if args else call.operands()[0]
    if source._spec.dtype.differentiable:
        pieces = _Pieces(again(call))
        for at, result in enumerate(results):
            follow(call, source, result, pieces.link(at))
    return results


@rule("atleast_1d atleast_2d atleast_3d broadcast_tensors meshgrid", always=True)
def _viewing_each(call: Call, *args: Any, **kwargs: Any) -> Any:
    returned, name = call.run(), call.entry.op.name
    results = [*tensors_in([returned])]
    for at, (source, result) in enumerate(zip(call.operands(), results, strict=True)):
        if name.startswith("atleast"):
            link = _keeping_order(call, result)
        elif name == "broadcast_tensors":
            link = _expanding(call, result)
        else:
            dim = 1 - at if kwargs.get("indexing") == "xy" and at < 2 <= len(results) else at
            link = _along(dim, result._spec.shape)
        follow(call, source, result, link)
    return returned


def _along(dim: int, shape: tuple[int, ...]) -> Link:
    line = [size if at == dim else 1 for at, size in enumerate(shape)]
    return Link(lambda tangent: tangent.reshape(line).expand(shape))


@rule("""
    cat stack hstack vstack dstack column_stack block_diag slice_scatter select_scatter
    diagonal_scatter
""")
def _joining(call: Call, *args: Any, **kwargs: Any) -> Any:
    return call.give(call.run(), call.run_with(call.tangent_or_zeros))


@cache
def watch_mapping() -> None:
    """Make ops of entering and leaving `vmap`, so that a tangent goes along with its tensor."""
    step_of_engine(batched.add_level)
    step_of_engine(batched.remove_level)
    composed_under_vmap("add_level remove_level")


linear("remove_level")


@_viewing("add_level")
def _mapping(call: Call, result: Tensor) -> Link:
    where, named = call.args[1:], call.kwargs
    return Invertible(again(call), lambda whole, part: batched.remove_level(part, *where, **named))
