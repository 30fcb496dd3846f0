"""Tensors under `copy` and `pickle`. A subclass's constructor is never called."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from rushlight.core import devices, dtypes
from rushlight.core.spec import Spec
from rushlight.core.storage import Storage
from rushlight.core.tensor import Tensor, alias, make
from rushlight.engine import backend
from rushlight.engine.backend.arrays import to_array
from rushlight.engine.dispatch.registry import method, sparse_form
from rushlight.engine.interception.overrides import new_leaf
from rushlight.engine.ops.shape.copying import clone
from rushlight.lazy import np


def rebuild_tensor(
    cls: type[Tensor] | None,
    dtype: str,
    shape: Sequence[int],
    strides: Sequence[int],
    device: str,
    data: bytes | None,
    requires_grad: bool,
) -> Tensor:
    """A leaf tensor, of class Tensor if `cls` is None.

    `data` is the little-endian memory that the strides span; a meta tensor has None.
    """
    if cls is not None and not (isinstance(cls, type) and issubclass(cls, Tensor)):
        raise TypeError(f"rebuild_tensor: {cls!r} is not a class of tensors")
    spec = Spec(dtypes.named(dtype), shape, strides, devices.as_device(device))
    line = Spec(dtypes.uint8, [spec.nbytes])
    if spec.device is devices.META:
        memory = backend.empty(Spec(line.dtype, line.shape, None, spec.device))
    elif data is None or len(data) != spec.nbytes:
        raise RuntimeError(f"rebuild_tensor: the data of {spec} is not {spec.nbytes} bytes long")
    else:
        memory = backend.empty(line)
        to_array(memory)[:] = np.frombuffer(data, np.uint8)
    tensor = make(spec, memory.to(spec.device)._storage, -spec.first, cls or Tensor)
    return new_leaf(tensor, requires_grad)


def rebuild_sparse_tensor(
    cls: type[Tensor] | None,
    indices: Tensor,
    values: Tensor,
    shape: Sequence[int],
    is_coalesced: bool,
    requires_grad: bool,
) -> Tensor:
    """A sparse leaf tensor, of class Tensor if `cls` is None. Its indices are checked."""
    if cls is not None and not (isinstance(cls, type) and issubclass(cls, Tensor)):
        raise TypeError(f"rebuild_sparse_tensor: {cls!r} is not a class of tensors")
    tensor = sparse_form("construct")(indices, values, shape, is_coalesced=is_coalesced)
    return new_leaf(tensor._as_class(cls or Tensor), requires_grad)


def rebuild_compressed_tensor(
    cls: type[Tensor] | None,
    layout: devices.layout,
    starts: Tensor,
    places: Tensor,
    values: Tensor,
    shape: Sequence[int],
    requires_grad: bool,
) -> Tensor:
    """`rebuild_sparse_tensor` for the layouts `sparse_csr` and `sparse_csc`."""
    if cls is not None and not (isinstance(cls, type) and issubclass(cls, Tensor)):
        raise TypeError(f"rebuild_compressed_tensor: {cls!r} is not a class of tensors")
    tensor = sparse_form("construct compressed")(layout, starts, places, values, shape)
    return new_leaf(tensor._as_class(cls or Tensor), requires_grad)


# Saved pickles name them so.
rebuild_compressed_tensor.__module__ = "rushlight._utils"
rebuild_tensor.__module__ = rebuild_sparse_tensor.__module__ = "rushlight._utils"


def _set_obj_state(obj: Any, state: Any) -> None:
    """Give an object the attributes that `__getstate__` gave."""
    if state is None:
        return
    if hasattr(obj, "__setstate__"):
        obj.__setstate__(state)
        return
    attributes, slots = state if isinstance(state, tuple) else (state, None)
    if attributes:
        vars(obj).update(attributes)
    for name, value in (slots or {}).items():
        setattr(obj, name, value)


@method(direct=True)
def __getstate__(input: Tensor) -> Any:
    """The attributes that users and subclasses have added."""
    state: Any = object.__getstate__(input)
    added = {name: value for name, value in state[1].items() if name not in Tensor.__slots__}
    return (state[0], added) if added else state[0]


def _bytes_of(tensor: Tensor, start: int, count: int) -> Tensor:
    return make(Spec(dtypes.uint8, [count], None, tensor._spec.device), tensor._storage, start)


@method
def __reduce_ex__(input: Tensor, protocol: Any) -> tuple[Any, ...]:
    kept, data = alias(input), None
    if kept._spec.nbytes > kept.nbytes:  # leave out the gaps between the elements
        kept = clone(kept)
    spec = kept._spec
    if spec.device is not devices.META:
        start = (kept._offset + spec.first) * spec.dtype.itemsize
        data = to_array(_bytes_of(kept, start, spec.nbytes).cpu()).tobytes()
    cls = None if type(input) is Tensor else type(input)
    layout = spec.dtype.name, spec.shape, spec.strides, str(spec.device)
    return rebuild_tensor, (cls, *layout, data, input.requires_grad), input.__getstate__()


@method
def __copy__(input: Tensor) -> Tensor:
    copy = make(input._spec, input._storage, input._offset, type(input))
    _set_obj_state(copy, input.__getstate__())
    return copy.requires_grad_(input.requires_grad)


def _copied_storage(input: Tensor, memo: dict[Any, Any]) -> Storage:
    """One copy for each block of memory, which several Storage objects may stand for."""
    storage = input._storage
    key = (Storage, id(storage.owner), storage.address, storage.nbytes)
    if key not in memo:  # the original is kept too, so that its address is not reused
        memo[key] = clone(_bytes_of(input, 0, storage.nbytes))._storage, storage.current_memory()
    copy: Storage = memo[key][0]
    return copy


@method
def __deepcopy__(input: Tensor, memo: dict[Any, Any]) -> Tensor:
    from copy import deepcopy

    if not input.is_leaf:
        raise RuntimeError(
            "deepcopy: only graph leaves can be copied, and this tensor was computed by "
            f"{type(input.grad_fn).__name__}; detach() it first"
        )
    if input._is_param:  # in memory of its own, even if it was cut from a larger block
        source = clone(alias(input))
        copy = make(source._spec, source._storage, 0, type(input))
    else:
        copy = make(input._spec, _copied_storage(input, memo), input._offset, type(input))
    memo[id(input)] = copy
    if not input._is_param:  # a copied model starts without gradients
        copy._grad = deepcopy(input._grad, memo)
    _set_obj_state(copy, deepcopy(input.__getstate__(), memo))
    return copy.requires_grad_(input.requires_grad)
