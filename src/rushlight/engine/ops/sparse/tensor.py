"""The classes of sparse tensors, and how an op is given its sparse forms."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NoReturn, Self, TypeVar

from rushlight.core import devices
from rushlight.core.plans import planner
from rushlight.core.shapes import Shape
from rushlight.core.spec import Spec
from rushlight.core.storage import clock
from rushlight.core.tensor import Tensor, alias
from rushlight.engine import backend
from rushlight.engine.backend import LayoutError
from rushlight.engine.dispatch.registry import METHODS, Function, check_result, dressed, public
from rushlight.engine.graph.recording import check_write, set_history
from rushlight.engine.interception.overrides import disabled
from rushlight.engine.interception.records import ENTRIES, OPS
from rushlight.engine.ops.sparse.patterns import same

_Function = TypeVar("_Function", bound=Function)
_Sparse = TypeVar("_Sparse", bound="SparseBase")
_FORMS: dict[str, dict[type[SparseBase], Function]] = {}  # by op, then by the class they take

# The members that read nothing but a tensor's spec and its history. All others are overridden.
_SHARED = """
    __len__ __new__ __format__ _evaluate backward cuda detach_ dim element_size
    get_device grad grad_fn is_complex is_cpu is_cuda is_floating_point is_leaf is_meta
    is_ipu is_maia is_mkldnn is_mps is_mtia is_nested is_pinned is_quantized is_vulkan is_xla is_xpu
    is_same_size is_signed is_sparse is_sparse_csr itemsize ndimension nelement new_tensor numel
    numpy __array__ __dlpack__ register_hook register_post_accumulate_grad_hook requires_grad
    requires_grad_ retain_grad retains_grad size sparse_mask to_sparse to_sparse_coo is_conj is_neg
    to_sparse_csr to_sparse_csc to_sparse_bsr to_sparse_bsc positive __pos__ type type_as to cpu
    bool byte char short int long half bfloat16 float double cfloat cdouble
"""


class SparseBase(Tensor):
    """What the sparse layouts share. The parts are strided and have no history.

    The gradient of a sparse tensor may be strided, or of its layout with any indices.
    """

    __slots__ = ("_changed_at", "_coalesced", "_entries")
    __torch_function__ = disabled

    _public_class: type[Tensor] = Tensor  # what it was made as, such as Parameter
    _index_slots: tuple[str, ...]
    _entries: Tensor
    _coalesced: bool  # whether the indices are known to be sorted and distinct
    _changed_at: int  # when it was last given other indices and values

    @property
    def _storage(self) -> NoReturn:  # type: ignore[override]
        raise LayoutError("this operation does not support sparse tensors")

    _offset = _storage

    @property
    def _pattern(self) -> list[Tensor]:
        """The tensors that hold its indices."""
        return [getattr(self, slot) for slot in self._index_slots]

    @property
    def _written_at(self) -> int:
        parts = *self._pattern, self._entries
        return max(self._changed_at, *(part._storage.written_at for part in parts))

    def _over(self, pattern: Sequence[Tensor], entries: Tensor, cls: type[Tensor] = Tensor) -> Self:
        """A tensor of this shape and layout with no history, over other parts."""
        tensor = _blank(cls, self._spec.layout, entries, self._spec.shape, self._coalesced)
        for slot, indices in zip(self._index_slots, pattern, strict=True):
            setattr(tensor, slot, indices)
        return tensor

    def _as_class(self, cls: type[Tensor]) -> Self:
        """The same entries with no history, as an instance of `cls`."""
        return self._over(self._pattern, self._entries, cls)


class SparseTensor(SparseBase):
    """The layout `sparse_coo`: `_entries[k]` is added at `_coords[:, k]`."""

    __slots__ = _index_slots = ("_coords",)

    _coords: Tensor

    @property
    def _sparse_shape(self) -> Shape:
        return self._spec.shape[: self._coords._spec.shape[0]]


class CompressedTensor(SparseBase):
    """The layouts `sparse_csr`, whose lines are rows, and `sparse_csc`, whose lines are columns.

    Line i has the entries from `_starts[i]` up to `_starts[i + 1]`, and entry k lies at `_places[k]`
    in its line. All three parts begin with the batch dimensions, if there are any.
    """

    __slots__ = ("_places", "_starts")
    _index_slots = ("_starts", "_places")

    _starts: Tensor
    _places: Tensor

    @property
    def _batch_dim(self) -> int:
        return self._starts._spec.ndim - 1


@cache
def _sparse_class(cls: type[Tensor], layout: devices.layout) -> Any:
    kind = SparseTensor if layout is devices.sparse_coo else CompressedTensor
    if issubclass(cls, kind):
        return cls
    if cls is Tensor:
        return kind
    return type(cls.__name__, (cls, kind), {"__module__": cls.__module__, "_public_class": cls})


@planner
def _spec_of(values: Spec, shape: Shape, layout: devices.layout) -> Spec:
    if not backend.offers(values.device, "sparse.product"):
        raise NotImplementedError(f"sparse tensors are not supported on {values.device}")
    return Spec(values.dtype, shape, None, values.device, layout)


def _blank(cls: Any, layout: devices.layout, entries: Tensor, shape: Shape, coalesced: bool) -> Any:
    """A sparse tensor that still lacks its indices."""
    tensor = object.__new__(_sparse_class(cls, layout))
    tensor._spec, tensor._entries = _spec_of(entries._spec, shape, layout), entries
    tensor._coalesced, tensor._changed_at = coalesced, 0
    tensor._node = tensor._base = tensor._base_node = tensor._grad = None
    return tensor


def assemble(coords: Tensor, entries: Tensor, shape: Shape, coalesced: bool) -> SparseTensor:
    """A sparse tensor with no history, over parts that have none and that fit its shape."""
    tensor = _blank(Tensor, devices.sparse_coo, entries, shape, coalesced)
    tensor._coords = coords
    return tensor


def assemble_compressed(
    layout: devices.layout,
    starts: Tensor,
    places: Tensor,
    entries: Tensor,
    shape: Shape,
    coalesced: bool,
) -> CompressedTensor:
    """`assemble` for the compressed layouts. The parts may be views."""
    tensor = _blank(Tensor, layout, alias(entries), shape, coalesced)
    tensor._starts, tensor._places = alias(starts), alias(places)
    return tensor


def with_entries(model: _Sparse, entries: Tensor) -> _Sparse:
    """A result. It has its own indices, since the model's may be in a buffer that is reused."""
    return model._over([indices.clone() for indices in model._pattern], entries)


def take_over(target: SparseBase, source: SparseBase) -> None:
    for slot in ("_spec", "_entries", "_coalesced", *target._index_slots):
        setattr(target, slot, getattr(source, slot))
    target._changed_at = next(clock)


def unsupported(name: str, detail: str = "sparse tensors") -> NotImplementedError:
    return NotImplementedError(f"{name} does not support {detail}")


def _refusing(name: str) -> Function:
    def refuse(input: Tensor, *args: Any, **kwargs: Any) -> NoReturn:
        raise LayoutError(
            f"{name} does not support {_described(input.layout)}; call to_dense() first"
        )

    return refuse


def _described(layout: devices.layout) -> str:
    return (
        "sparse tensors" if layout is devices.sparse_coo else f"sparse tensors of layout {layout}"
    )


def override(name: str, member: Any, cls: type[SparseBase] = SparseTensor) -> None:
    """Replace a method, under each of its names, or a property."""
    if isinstance(METHODS.get(name), property) and not isinstance(member, property):
        member = property(member)
    entry = ENTRIES.get(f"Tensor.{name}")
    for other in entry.op.entries if entry and name[0] != "_" else ():
        home, _, spelling = other.path.partition(".")
        if home == "Tensor" and spelling[0] != "_":
            setattr(cls, spelling, member)
    setattr(cls, name, member)


for _name, _member in METHODS.items():
    if _name not in _SHARED.split():
        _refuse = _refusing(_name)
        setattr(SparseBase, _name, property(_refuse) if isinstance(_member, property) else _refuse)


def handles(
    names: str, mixed: bool = False, cls: type[SparseBase] = SparseTensor
) -> Callable[[_Function], _Function]:
    """Declare the form that the named functions and methods take for sparse tensors of a class.

    Its first argument is sparse; with `mixed`, it must see to its arguments' layouts itself.
    """

    def declare(function: _Function) -> _Function:
        for name in names.split():
            form = public(function, f"sparse {name}", out=True)
            _FORMS.setdefault(name, {})[cls] = form if mixed else _for_sparse_input(name, form, cls)
            OPS[name].sparse = _by_layout(name)
            if name in METHODS or name.startswith("__"):
                override(name, form, cls)
        return function

    return declare


def coo_form(name: str) -> Function:
    return _FORMS[name][SparseTensor]


def _by_layout(name: str) -> Function:
    """One compressed operand is enough to choose the compressed form."""
    forms = _FORMS[name]

    def call(*args: Any, **kwargs: Any) -> Any:
        cls: type[SparseBase] = SparseTensor
        layout = devices.sparse_coo
        for given in (*args, *kwargs.values()):
            for each in given if isinstance(given, (list, tuple)) else (given,):
                if isinstance(each, CompressedTensor):
                    cls, layout = CompressedTensor, each._spec.layout
        if not (form := forms.get(cls) or forms.get(SparseBase)):
            raise unsupported(name, _described(layout))
        return form(*args, **kwargs)

    return call


def _for_sparse_input(name: str, form: Function, cls: type[SparseBase]) -> Function:
    def call(*args: Any, **kwargs: Any) -> Any:
        if not isinstance(args[0] if args else kwargs.get("input"), cls):
            raise unsupported(name, "a sparse argument beside an input of another layout")
        return form(*args, **kwargs)

    return call


def write(
    name: str, target: _Sparse, compute: Function, args: Sequence[Any], kwargs: dict[str, Any]
) -> _Sparse:
    """Give `target` the value and history of `compute(target, *args, **kwargs)`."""
    recorded = check_write(name, target, *args, *kwargs.values())
    old = target._as_class(Tensor)
    old._node = target._node
    result = compute(old, *(old if each is target else each for each in args), **kwargs)
    if result.layout is not target.layout:
        raise RuntimeError(
            f"{name}: the result is {result.layout}, but its destination {target.layout}"
        )
    reshapes = name in ("t_", "transpose_")
    if not reshapes:
        check_result(name, result._spec, target._spec)
    result = result.to(target._spec.dtype)
    entries = target._entries
    fits = name != "copy_" and not reshapes and not (recorded or entries._spec.overlaps)
    if fits and all(map(same, result._pattern, target._pattern)):
        entries.copy_(alias(result._entries))  # whoever shares the values sees the change
    else:
        take_over(target, result)
    if recorded:
        set_history(target, result._node)
    return target


def writer(name: str, compute: Function) -> Function:
    """The in-place form of an op."""

    def call(input: SparseBase, *args: Any, **kwargs: Any) -> SparseBase:
        return write(name, input, compute, args, kwargs)

    return dressed(call, compute, name)
