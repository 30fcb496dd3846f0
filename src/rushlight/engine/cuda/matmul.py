"""Matrix products, by cuBLAS.

`cupy.matmul` is of no use here: with batches it copies its operands, ignores TF32, and leaves the
tensor cores idle for 16-bit types.
"""

from __future__ import annotations

import math
from functools import partial
from operator import mul

from rushlight.core import dtypes
from rushlight.core.plans import Launch
from rushlight.core.spec import Spec
from rushlight.core.tensor import Tensor, make
from rushlight.engine.cuda import enqueuing, libraries, runtime
from rushlight.engine.cuda import map as maps
from rushlight.engine.cuda import matmul_settings as settings
from rushlight.engine.cuda.launch import Home, nothing, queued
from rushlight.engine.cuda.queues import gpu_of
from rushlight.engine.cuda.reduce import reduce
from rushlight.engine.formulas.reductions import SUM
from rushlight.engine.planning.launches import About
from rushlight.engine.planning.loops import Dim, innermost, merged
from rushlight.engine.runtime.program import Call
from rushlight.engine.runtime.tracing import joined

# cuBLAS's number for each, and the setting that lets it be less precise.
_DATA_TYPES = {
    dtypes.float16: (2, "allow_fp16_reduced_precision_reduction"),
    dtypes.bfloat16: (14, "allow_bf16_reduced_precision_reduction"),
    dtypes.float32: (0, "allow_tf32"),
    dtypes.float64: (1, ""),
}
_PRECISION = "fp32_precision", "tf32"
_LIMIT = 1 << 31  # cuBLAS counts in 32 bits
_DOT = SUM._replace(term=mul)


def as_view(spec: Spec, tensor: Tensor) -> Tensor:
    return make(spec, tensor._storage, tensor._offset)


def _layout(spec: Spec) -> tuple[bool, int] | None:
    """Whether the matrices lie by columns, and their pitch; None if cuBLAS can't read them."""
    (rows, columns), (down, along) = spec.shape[-2:], spec.strides[-2:]
    if (along == 1 or columns == 1) and (rows == 1 or columns <= down < _LIMIT):
        return False, columns if rows == 1 else down
    if (down == 1 or rows == 1) and (columns == 1 or rows <= along < _LIMIT):
        return True, rows if columns == 1 else along
    return None


def _stacks(left: Spec, right: Spec) -> list[Dim]:
    return merged(map(Dim, left.shape[:-2], zip(left.strides, right.strides, strict=True)))


def _is_regular(spec: Spec) -> bool:
    """Whether one stride leads from each matrix to the next."""
    stacks = _stacks(spec, spec)
    return len(stacks) <= 1 and all(dim.strides[0] >= 0 for dim in stacks)


def _readied(name: str, spec: Spec) -> tuple[Spec, Launch]:
    """A spec that cuBLAS can read, and the way to it from an operand that is read as `spec`."""
    if _layout(spec) and _is_regular(spec):
        return spec, partial(as_view, spec)
    shared = not any(dim.strides[0] for dim in _stacks(spec, spec))
    source = spec.viewed(spec.shape[-2:], spec.strides[-2:]) if shared else spec
    copy, dense = maps.copy(Call(name, [source.fresh()], [source])), source.fresh()
    ready = dense.viewed(spec.shape, dense.strides_for(spec.shape))
    return ready, lambda tensor: as_view(ready, copy(as_view(source, tensor)))


def _gemm(call: Call, adds: bool) -> Launch:
    """In place, into a contiguous result. With `adds` it adds to what is there."""
    left, right = call.operands
    dtype, (height, depth), width = left.dtype, left.shape[-2:], right.shape[-1]
    (left_flips, left_pitch), (right_flips, right_pitch) = _layout(left), _layout(right)  # type: ignore[misc]
    count, (left_step, right_step) = innermost(_stacks(left, right), 2)
    if not (right_step or left_flips) and left_step == height * left_pitch:  # one tall matrix
        count, height = 1, count * height
    data_type, permission = _DATA_TYPES[dtype]
    functions = map(libraries.address, ("cublasGemmStridedBatchedEx", "cublasSetMathMode"))
    # cuBLAS reads by columns, and so sees each matrix transposed: (A B)ᵀ = Bᵀ Aᵀ.
    words = enqueuing.Product._make(
        [
            *(gpu_of(left.device).address, *functions),
            *map(id, (settings, permission, *_PRECISION)),
            *(data_type, dtype.itemsize, right_flips, left_flips, width, height, depth),
            *(right_pitch, right_step, left_pitch, left_step, adds),
        ]
    )
    recipe = enqueuing.product, 8 * dtype.itemsize
    return queued(
        call, About(call.name, 1, True, recipe, kept=Home(left.device)), recipe, words, count
    )


def _by_reduction(name: str, result: Spec, left: Spec, right: Spec, bias: Spec | None) -> Launch:
    """For integers, and for what else cuBLAS doesn't take."""
    *batch, height, depth = left.shape
    shape = (*batch, height, depth, right.shape[-1])
    rows = left.viewed(shape, (*left.strides, 0))
    columns = right.viewed(shape, (*right.strides[:-2], 0, *right.strides[-2:]))
    wide = dtypes.widened(result.dtype)
    out = result.fresh(wide if bias else None, (*batch, height, shape[-1]))
    multiply = reduce(
        Call(name, [out], [rows, columns]), _DOT, shape, (len(shape) - 2,), [wide] * 2
    )
    add = bias and maps.elementwise(
        Call(name, [out.fresh(result.dtype)], [out, bias]), SUM.combine, [wide] * 2
    )

    def launch(a: Tensor, b: Tensor, *c: Tensor) -> Tensor:
        product = multiply(as_view(rows, a), as_view(columns, b))
        return as_view(result, add(product, as_view(bias, *c)) if add and bias else product)

    return launch


def _suits(left: Spec, right: Spec) -> bool:
    if (
        left.dtype not in _DATA_TYPES
        or max(math.prod(left.shape[:-1]), *right.shape[-2:]) >= _LIMIT
    ):
        return False
    if left.dtype is not dtypes.bfloat16:
        return True
    return int(runtime.use(left.device).cuda.Device(left.device.index).compute_capability) >= 80


def product(call: Call, left: Spec, right: Spec, bias: Spec | None = None) -> Launch:
    """`left @ right + bias`, for real dtypes.

    The three specs say how to read the operands: as stacks of matrices with the same leading
    sizes. The depth is not zero. The result is contiguous.
    """
    (result,), name = call.results, call.name
    if any(each.device is not result.device for each in call.operands):
        raise RuntimeError(
            f"{name}: expected all tensors on {result.device}, but one is on the CPU"
        )
    if not result.numel or not _suits(left, right):
        return joined(call.operands, _by_reduction(name, result, left, right, bias))
    stacked = result.viewed((*left.shape[:-1], right.shape[-1]))
    (left, ready_left), (right, ready_right) = _readied(name, left), _readied(name, right)
    start = maps.copy(Call(name, [stacked], [bias])) if bias else nothing(Call(name, [stacked]))
    gemm = _gemm(Call(name, [stacked], [left, right], in_place=True), bias is not None)

    def launch(a: Tensor, b: Tensor, *c: Tensor) -> Tensor:
        out = start(as_view(bias, *c)) if bias else start()
        return as_view(result, gemm(out, ready_left(a), ready_right(b)))

    return joined(call.operands, launch)
