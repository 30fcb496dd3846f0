"""Tensors over files that are mapped into memory."""

from __future__ import annotations

from typing import Any

from rushlight.core import devices, dtypes
from rushlight.core.spec import Spec
from rushlight.core.tensor import Tensor, make
from rushlight.engine.dispatch.registry import function
from rushlight.engine.ops.tensor.storages import UntypedStorage


@function
def from_file(
    filename: str,
    shared: bool | None = None,
    size: int | None = 0,
    *,
    dtype: dtypes.dtype | None = None,
    layout: devices.layout | None = None,
    device: Any = None,
    pin_memory: bool = False,
    requires_grad: bool = False,
) -> Tensor:
    """A vector over a file's first `size` elements. Writes reach the file only if `shared`."""
    if pin_memory or layout not in (None, devices.strided):
        raise RuntimeError("from_file: neither pin_memory nor a sparse layout is supported")
    if devices.as_device(device, devices.CPU) is not devices.CPU:
        raise NotImplementedError(f"from_file: a file can't be mapped on the device {device}")
    spec = Spec(dtypes.as_dtype(dtype, dtypes.get_default_dtype()), [size or 0])
    block = UntypedStorage.from_file(filename, bool(shared), spec.numel * spec.dtype.itemsize)
    return make(spec, block._storage, 0).requires_grad_(requires_grad)
