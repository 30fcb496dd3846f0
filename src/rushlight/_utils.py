"""What pickles call. Saved files name these functions, so their names and arguments are fixed."""

from __future__ import annotations

from collections.abc import Sequence

from rushlight import backends
from rushlight.backends.arrays import to_array
from rushlight.core import dtypes
from rushlight.core.devices import as_device
from rushlight.core.spec import Spec
from rushlight.core.tensor import Tensor, make
from rushlight.lazy import np
from rushlight.ops.registry import sparse_form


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
    spec = Spec(dtypes.named(dtype), shape, strides, as_device(device))
    line = Spec(dtypes.uint8, [spec.nbytes])
    if spec.device.type == "meta":
        memory = backends.empty(Spec(line.dtype, line.shape, None, spec.device))
    elif data is None or len(data) != spec.nbytes:
        raise RuntimeError(f"rebuild_tensor: the data of {spec} is not {spec.nbytes} bytes long")
    else:
        memory = backends.empty(line)
        to_array(memory)[:] = np.frombuffer(data, np.uint8)
    tensor = make(spec, memory.to(spec.device)._storage, -spec.first, cls or Tensor)
    return tensor.requires_grad_(requires_grad)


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
    return tensor._as_class(cls or Tensor).requires_grad_(requires_grad)
