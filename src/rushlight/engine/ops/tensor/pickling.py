"""Tensors under `copy` and `pickle`. A subclass's constructor is never called."""

from __future__ import annotations

from typing import Any

from rushlight._utils import _set_obj_state, rebuild_tensor
from rushlight.core import devices, dtypes
from rushlight.core.spec import Spec
from rushlight.core.storage import Storage
from rushlight.core.tensor import Tensor, alias, make
from rushlight.engine.backend.arrays import to_array
from rushlight.engine.dispatch.registry import method
from rushlight.engine.ops.shape.copying import clone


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
        memo[key] = clone(_bytes_of(input, 0, storage.nbytes))._storage, storage.untracked()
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
