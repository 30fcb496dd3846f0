"""CuPy arrays and GPU tensors over the same memory. NumPy's functions hand such arrays to CuPy."""

from __future__ import annotations

from collections.abc import Callable
from importlib import import_module
from typing import Any

import numpy as np

from rushlight.core import dtypes
from rushlight.core.devices import device
from rushlight.core.plans import Launch, planner
from rushlight.core.spec import Spec
from rushlight.core.storage import OWNED, READ_ONLY, Storage
from rushlight.core.tensor import Tensor, address_of, make
from rushlight.engine.cuda import map as maps
from rushlight.engine.cuda import memory, refusals, runtime, staging
from rushlight.engine.planning.conjugated import resolving
from rushlight.engine.runtime import tracing
from rushlight.engine.runtime.program import Call
from rushlight.engine.runtime.tracing import library


def _array_of(tensor: Tensor) -> Any:
    spec, storage = tensor._spec, tensor._storage
    cupy, itemsize = runtime.use(spec.device), spec.dtype.itemsize
    descriptor = dtypes.to_numpy(spec.dtype)
    if not spec.numel:
        return cupy.ndarray(spec.shape, descriptor)
    whole = cupy.cuda.UnownedMemory(
        storage.address, storage.nbytes, storage.owner, spec.device.index
    )
    start = cupy.cuda.MemoryPointer(whole, tensor._offset * itemsize)
    return cupy.ndarray(
        spec.shape, descriptor, start, tuple(each * itemsize for each in spec.strides)
    )


def _shown(tensor: Tensor) -> Any:
    """For code that may read the array's values."""
    tracing.refuse("it shows a tensor's values to Python or to CuPy")
    refusals.settle()
    staging.finish(tensor._spec.device)
    return _array_of(tensor)


def viewer(spec: Spec) -> Launch:
    return resolving(_shown, 0)


def interface(tensor: Tensor) -> dict[str, Any]:
    """Version 3 of the CUDA array interface, whose consumer waits for the stream that it names."""
    tracing.refuse("it shows a tensor's memory to another library")
    refusals.settle()
    staging.finish(tensor._spec.device)
    tensor._storage.expose()
    spec, dtype = tensor._spec, tensor._spec.dtype
    return {
        "version": 3,
        "shape": spec.shape,
        "typestr": "<V2" if dtype is dtypes.bfloat16 else dtypes.to_numpy(dtype).str,
        "strides": None if spec.contiguous else tuple(n * dtype.itemsize for n in spec.strides),
        "data": (address_of(tensor) if spec.numel else 0, tensor._storage.access == READ_ONLY),
        "stream": runtime.stream_number(spec.device),
    }


def adopt(source: Any, access: int) -> Tensor:
    """A tensor over the memory of anything with a `__cuda_array_interface__`."""
    cupy, array = runtime.cupy(), source
    if not isinstance(source, cupy.ndarray):
        address, read_only = source.__cuda_array_interface__["data"]
        if address:  # CuPy would copy it to the current device
            runtime.use(device("cuda", cupy.cuda.runtime.pointerGetAttributes(address).device))
        array, access = cupy.asarray(source), READ_ONLY if read_only else access
    dtype = dtypes.from_numpy(array.dtype)
    if any(stride % dtype.itemsize for stride in array.strides):
        raise ValueError(f"can't share an array whose strides {array.strides} split its elements")
    strides = [stride // dtype.itemsize for stride in array.strides] if array.size else None
    spec = Spec(dtype, array.shape, strides, device("cuda", array.device.id))
    low = array.data.ptr + spec.first * dtype.itemsize
    owner = memory.counted(array, spec.device, spec.nbytes) if access == OWNED else array
    return make(spec, Storage(owner, low, spec.nbytes, access), -spec.first)


@planner
def _packer(spec: Spec) -> Launch:
    if spec is spec.fresh():
        return lambda tensor: tensor
    return maps.copy(Call("copy", [spec.fresh()], [spec]))


def _contiguous(array: Any) -> Tensor:
    tensor = adopt(array, OWNED)
    packed: Tensor = _packer(tensor._spec)(tensor)
    return packed


def sorter(keys: Spec) -> Launch:
    """From keys to their positions in a stable sort of the last dimension."""

    def argsort(tensor: Tensor) -> Tensor:
        array = _array_of(tensor)
        return _contiguous(memory.with_room(keys.device, lambda cupy: cupy.argsort(array, -1)))

    return library(Call("argsort", [keys.fresh(dtypes.int64)], [keys]), argsort, is_sure=True)


def _solve(cupy: Any, a: Any, b: Any) -> Any:
    """CuPy doesn't broadcast the two stacks against each other."""
    stack = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    a, b = (cupy.broadcast_to(each, stack + each.shape[-2:]).copy() for each in (a, b))
    return cupy.linalg.solve(a, b) if b.size else b


def _slogdet(cupy: Any, a: Any) -> Any:
    """A singular matrix is no error here."""
    with import_module("cupyx").errstate(linalg="ignore"):
        return cupy.linalg.slogdet(a)


def _det(cupy: Any, a: Any) -> Any:
    sign, logarithm = _slogdet(cupy, a)
    return sign * cupy.exp(logarithm)


_UNLIKE_NUMPY: dict[Any, Callable[..., Any]] = {
    np.linalg.solve: _solve,
    np.linalg.slogdet: _slogdet,
    np.linalg.det: _det,
}


def compute(function: Callable[..., Any], tensors: tuple[Tensor, ...], options: Any) -> Any:
    """As on the CPU. Unless told otherwise, CuPy's solvers would fail in silence."""

    def run(cupy: Any) -> Any:
        # Copies: some of cuSOLVER's and cuFFT's routines write over what they are given.
        arrays = [_array_of(tensor).copy() for tensor in tensors]
        own = _UNLIKE_NUMPY.get(function)
        return own(cupy, *arrays) if own else function(*arrays, **options)

    with import_module("cupyx").errstate(linalg="raise"):
        result = memory.with_room(tensors[0]._spec.device, run)
    return [*map(_contiguous, result)] if isinstance(result, tuple) else _contiguous(result)


def repeated_positions(counts: Any) -> Any:
    """0, 1, 2, …, each as often as its count says."""
    with runtime.calling_cupy(device("cuda", counts.device.id)) as cupy:
        ends = cupy.cumsum(counts, dtype=np.int64)
        return cupy.searchsorted(ends, cupy.arange(int(counts.sum())), side="right").astype(
            counts.dtype
        )
