"""The class of sparse tensors, and how an op is given its sparse form."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NoReturn, TypeVar, cast

from rushlight.core.devices import sparse_coo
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


class SparseTensor(Tensor):
    """`_entries[k]` is added at `_coords[:, k]`. Both are strided and have no history.

    The gradient of a sparse tensor may be sparse, with any indices, or strided.
    """

    __slots__ = ("_changed_at", "_coalesced", "_coords", "_entries")
    __torch_function__ = disabled

    _coords: Tensor
    _entries: Tensor
    _coalesced: bool
    _changed_at: int  # when it was last given other indices and values

    @property
    def _storage(self) -> NoReturn:  # type: ignore[override]
        raise LayoutError("this operation does not support sparse tensors")

    _offset = _storage

    @property
    def _written_at(self) -> int:
        parts = self._coords._storage, self._entries._storage
        return max(self._changed_at, *(part.written_at for part in parts))

    @property
    def _sparse_shape(self) -> Shape:
        return self._spec.shape[: self._coords._spec.shape[0]]

    def _as_class(self, cls: type[Tensor]) -> SparseTensor:
        """The same entries with no history, as an instance of `cls`."""
        return assemble(self._coords, self._entries, self._spec.shape, self._coalesced, cls)


@cache
def _sparse_class(cls: type[Tensor]) -> type[SparseTensor]:
    if issubclass(cls, SparseTensor):
        return cls
    if cls is Tensor:
        return SparseTensor
    return type(cls.__name__, (cls, SparseTensor), {"__module__": cls.__module__})


@planner
def _spec_of(values: Spec, shape: Shape) -> Spec:
    if not backend.offers(values.device, "sparse.product"):
        raise NotImplementedError(f"sparse tensors are not supported on {values.device}")
    return Spec(values.dtype, shape, None, values.device, sparse_coo)


def assemble(
    coords: Tensor, entries: Tensor, shape: Shape, coalesced: bool, cls: type[Tensor] = Tensor
) -> SparseTensor:
    """A sparse tensor with no history, over parts that have none and that fit its shape."""
    tensor = object.__new__(_sparse_class(cls))  # type: ignore[arg-type]
    tensor._spec = _spec_of(entries._spec, shape)
    tensor._coords, tensor._entries = coords, entries
    tensor._coalesced, tensor._changed_at = coalesced, 0
    tensor._node = tensor._base = tensor._base_node = tensor._grad = None
    return tensor


def with_entries(model: SparseTensor, entries: Tensor) -> SparseTensor:
    """A result. It has its own indices, since the model's may be in a buffer that is reused."""
    return assemble(model._coords.clone(), entries, model._spec.shape, model._coalesced)


def take_over(target: SparseTensor, source: SparseTensor) -> None:
    target._spec, target._coords, target._entries = source._spec, source._coords, source._entries
    target._coalesced, target._changed_at = source._coalesced, next(clock)


def unsupported(name: str, detail: str = "sparse tensors") -> NotImplementedError:
    return NotImplementedError(f"{name} does not support {detail}")


def _refusing(name: str) -> Function:
    def refuse(*args: Any, **kwargs: Any) -> NoReturn:
        raise LayoutError(f"{name} does not support sparse tensors; call to_dense() first")

    return refuse


def override(name: str, member: Any) -> None:
    """Replace a method, under each of its names, or a property."""
    if isinstance(METHODS.get(name), property) and not isinstance(member, property):
        member = property(member)
    entry = ENTRIES.get(f"Tensor.{name}")
    for other in entry.op.entries if entry and name[0] != "_" else ():
        home, _, spelling = other.path.partition(".")
        if home == "Tensor" and spelling[0] != "_":
            setattr(SparseTensor, spelling, member)
    setattr(SparseTensor, name, member)


for _name, _member in METHODS.items():
    if _name not in _SHARED.split():
        _refuse = _refusing(_name)
        setattr(
            SparseTensor, _name, property(_refuse) if isinstance(_member, property) else _refuse
        )


def handles(names: str, mixed: bool = False) -> Callable[[_Function], _Function]:
    """Declare the sparse form of the named functions and methods.

    Its first argument is sparse; with `mixed`, it must see to its arguments' layouts itself.
    """

    def declare(function: _Function) -> _Function:
        for name in names.split():
            form = public(function, f"sparse {name}", out=True)
            OPS[name].sparse = form if mixed else _for_sparse_input(name, form)
            if name in METHODS or name.startswith("__"):
                override(name, form)
        return function

    return declare


def _for_sparse_input(name: str, form: Function) -> Function:
    def call(*args: Any, **kwargs: Any) -> Any:
        if not isinstance(args[0] if args else kwargs.get("input"), SparseTensor):
            raise unsupported(name, "a sparse argument beside a strided input")
        return form(*args, **kwargs)

    return call


def write(
    name: str, target: SparseTensor, compute: Function, args: Sequence[Any], kwargs: dict[str, Any]
) -> SparseTensor:
    """Give `target` the value and history of `compute(target, *args, **kwargs)`."""
    recorded = check_write(name, target, *args, *kwargs.values())
    old = target._as_class(Tensor)
    old._node = target._node
    result = compute(old, *(old if each is target else each for each in args), **kwargs)
    if not isinstance(result, SparseTensor):
        raise RuntimeError(f"{name}: the result is strided, and can't be kept in a sparse tensor")
    reshapes = name in ("t_", "transpose_")
    if not reshapes:
        check_result(name, result._spec, target._spec)
    result = cast(SparseTensor, result.to(target._spec.dtype))
    entries = target._entries
    fits = name != "copy_" and not reshapes and not (recorded or entries._spec.overlaps)
    if fits and same(result._coords, target._coords):
        entries.copy_(alias(result._entries))  # whoever shares the values sees the change
    else:
        take_over(target, result)
    if recorded:
        set_history(target, result._node)
    return target


def writer(name: str, compute: Function) -> Function:
    """The in-place form of an op."""

    def call(input: SparseTensor, *args: Any, **kwargs: Any) -> SparseTensor:
        return write(name, input, compute, args, kwargs)

    return dressed(call, compute, name)
