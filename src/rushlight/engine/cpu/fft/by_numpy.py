"""Plans the transforms that have no kernel as NumPy's passes over one dimension each."""

from __future__ import annotations

import numpy as np

from rushlight.core import dtypes
from rushlight.core.plans import Launch
from rushlight.core.shapes import Shape
from rushlight.core.spec import Spec
from rushlight.core.tensor import Tensor
from rushlight.engine.cpu.arrays import viewer
from rushlight.engine.cpu.launch import allocator
from rushlight.engine.cpu.map import plan as maps
from rushlight.engine.planning.numpy_warnings import quietly
from rushlight.engine.runtime.program import Call

_LARGE = 1 << 12  # elements, from which converting them here beats NumPy's own conversion


def _one_pass(kind: str, source: Spec, result: Spec, dim: int, size: int, norm: str) -> Launch:
    function, new = getattr(np.fft, kind), allocator(result)
    read, write = viewer(source), viewer(result)

    def run(signal: Tensor) -> Tensor:
        found: Tensor = new()
        quietly(function, read(signal), size, dim, norm, write(found))
        return found

    return run


def _doubled(dtype: dtypes.dtype) -> dtypes.dtype:
    return dtypes.complex128 if dtype.is_complex else dtypes.float64


def transform(call: Call, kind: str, dims: Shape, sizes: Shape, norm: str) -> Launch:
    """The last of `dims` is the one that `rfft` halves and `irfft` restores."""
    (result,), (spec,) = call.results, call.operands
    steps: list[Launch] = []

    def convert(dtype: dtypes.dtype) -> Spec:
        if dtype is spec.dtype:
            return spec
        steps.append(maps.copy(Call(call.name, [spec.fresh(dtype)], [spec])))
        return spec.fresh(dtype)

    # NumPy works in double precision where it scales nothing, and converts slowly.
    is_unscaled = norm == ("forward" if kind[0] == "i" else "backward")
    if spec.numel >= _LARGE and (is_unscaled or (kind != "rfft" and not spec.dtype.is_complex)):
        spec = convert(_doubled(spec.dtype if kind == "rfft" else dtypes.complex64))
    passes = [*zip(dims, sizes, strict=True)][:: 1 if kind == "irfft" else -1]
    for dim, size in passes:
        own = kind if dim == dims[-1] else kind.replace("r", "")
        shape = (*spec.shape[:dim], result.shape[dim], *spec.shape[dim + 1 :])
        found = spec.fresh(
            spec.dtype.to_real() if own == "irfft" else spec.dtype.to_complex(), shape
        )
        steps.append(_one_pass(own, spec, found, dim, size, norm))
        spec = found
    convert(result.dtype)

    def run(tensor: Tensor) -> Tensor:
        for step in steps:
            tensor = step(tensor)
        return tensor

    return run if len(steps) > 1 else steps[0]
