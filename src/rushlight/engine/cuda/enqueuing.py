"""The native functions that queue a GPU's work. To the launcher each is a kernel like a CPU's.

Each takes a frame of addresses and numbers, its own words, a `Target` or 0 for the current stream,
and a count of items. It returns 0 or a status, and needs the GIL.
"""

from __future__ import annotations

from typing import Any, NamedTuple, TypeVar

from rushlight.core.element_types import ADDRESS, F32, F64, I32, I64
from rushlight.engine.cuda import libraries
from rushlight.engine.cuda.queues import Gpu, Target, current_queue, enter
from rushlight.engine.cuda.thread import WARP
from rushlight.engine.language.control import call, cases, define, finish, loop, when
from rushlight.engine.language.memory import Pointer, Variable, stack
from rushlight.engine.language.values import Value, constant, index, select, smaller
from rushlight.engine.runtime.launcher import RAISED
from rushlight.engine.runtime.objects import NULL, new_integer, release

BLOCK = 256  # threads; even a kernel that takes every register that it can fits this many
MISALIGNED, NEEDS_KERNEL, NEEDS_WIDE_KERNEL, NEEDS_BLAS = range(1, 5)
# Any other status has one of these functions' numbers, from 1, above what that function returned.
_FUNCTIONS = (
    "cuCtxSetCurrent",
    "cuLaunchKernel",
    "cuGraphExecKernelNodeSetParams_v2",
    "cublasSetMathMode",
    "cublasGemmStridedBatchedEx",
)
_CODE_BITS = 16
_Words = TypeVar("_Words", bound=NamedTuple)


def error_of(status: int) -> RuntimeError:
    number, code = divmod(status, 1 << _CODE_BITS)
    return libraries.error(_FUNCTIONS[number - 1], code)


def _fail_if(code: Value, function: str) -> None:
    with when(code != 0):
        finish(code.to(I64) + (_FUNCTIONS.index(function) + 1 << _CODE_BITS))


def _stop_if(condition: Value, status: int | Value) -> None:
    with when(condition):
        finish(index(status))


def _ints(*numbers: Value | int) -> list[Value]:
    return [index(each).to(I32) for each in numbers]


def _start(cls: type[_Words]) -> tuple[Pointer, _Words, Pointer, Any, Value]:
    """The frame, the function's first words, those after them, the target and the items."""
    frame, table, given, items = define(I64, ADDRESS, ADDRESS, I64, I64)
    words, target = Pointer(I64, table), Variable(given)
    gpu = Gpu.at(words[0])
    with when(given == 0):
        target.value = current_queue(gpu)
        _stop_if(target.value == 0, RAISED)
    _fail_if(enter(gpu), "cuCtxSetCurrent")
    own = cls._make([words[at] for at in range(len(cls._fields))])
    return Pointer(I64, frame), own, words + len(own), Target.at(target.value), items


class Kernel(NamedTuple):
    """Two masks follow for each word of the frame, and then the kernel's sizes.

    They have the bits that an address must not have at all, and for the wide kernel.
    """

    gpu: Any
    frame: Any  # its length
    sizes: Any  # their number
    team: Any
    most_blocks: Any
    function: Any  # the address of its handle, which is 0 until it is loaded
    wide_function: Any  # the same, or 0 if there is none
    wide_items: Any
    log: Any  # these three are 0 unless it may refuse its operands
    code: Any
    is_open: Any


def kernel() -> None:
    frame, own, masks, target, count = _start(Kernel)
    stray, narrow = Variable(0), Variable((own.wide_function == 0).to(I64))
    parameters = stack(ADDRESS, own.frame + 3 + own.sizes)
    for at in loop(own.frame):
        stray.value |= frame[at] & masks[2 * at]
        narrow.value |= frame[at] & masks[2 * at + 1]
        parameters[at] = (frame + at).address
    _stop_if(stray.value != 0, MISALIGNED)  # the GPU would fault, and stay unusable
    is_wide = narrow.value == 0
    function = Pointer(ADDRESS, select(is_wide, own.wide_function, own.function).to(ADDRESS)).load()
    _stop_if(function == 0, select(is_wide, index(NEEDS_WIDE_KERNEL), NEEDS_KERNEL))
    items, common = select(is_wide, own.wide_items, count), stack(I64, 3)
    for place, word in enumerate((own.log, own.code, items)):
        common[place], parameters[own.frame + place] = word, (common + place).address
    for at in loop(own.sizes):
        parameters[own.frame + 3 + at] = (masks + (2 * own.frame + at)).address
    with when(own.is_open != 0):
        Pointer(I64, own.is_open.to(ADDRESS)).store(index(1))

    threads = (items * own.team + (WARP - 1)) & -WARP
    block = select(own.team > WARP, own.team, smaller(threads, BLOCK))
    blocks = smaller((threads + block - 1) // block, own.most_blocks)
    shape = _ints(blocks, 1, 1, block, 1, 1, 0)  # the last is dynamic shared memory
    for is_queued in cases(target.node == 0):
        if is_queued:
            rest = target.stream.to(ADDRESS), parameters.address, NULL
            launch = Gpu.at(own.gpu).launch.to(ADDRESS)
            _fail_if(call(launch, I32, function, *shape, *rest), "cuLaunchKernel")
            continue
        node = stack(ADDRESS, 9)  # a CUDA_KERNEL_NODE_PARAMS_v2
        for place, word in enumerate((function, *[NULL] * 4, parameters.address, *[NULL] * 3)):
            node[place] = word
        for place, number in enumerate(shape, 2):
            node.cast(I32)[place] = number
        ends = target.graph.to(ADDRESS), target.node.to(ADDRESS), node.address
        _fail_if(call(target.set_node.to(ADDRESS), I32, *ends), "cuGraphExecKernelNodeSetParams_v2")
    finish(index(0))


def function() -> None:
    """Its words are a Python function instead, which is given the frame's address."""
    frame, own, _, _ = define(I64, ADDRESS, ADDRESS, I64, I64)
    _stop_if((address := new_integer(frame)) == 0, RAISED)
    answer = call("PyObject_CallOneArg", ADDRESS, own, address)
    release(address)
    release(answer)
    finish(select(answer == 0, index(RAISED), 0))


class Product(NamedTuple):
    """`cublasGemmStridedBatchedEx`'s arguments, by its names. The frame has C, B and A."""

    gpu: Any
    gemm: Any
    set_mode: Any
    settings: Any  # four objects: a module, the names of two of its settings, and "tf32"
    permission: Any
    precision: Any
    rough: Any
    data_type: Any
    itemsize: Any
    transa: Any
    transb: Any
    m: Any
    n: Any
    k: Any
    lda: Any
    stride_a: Any
    ldb: Any
    stride_b: Any
    beta: Any


_COMPUTE_32F, _COMPUTE_64F, _COMPUTE_TF32, _DEFAULT_ALGORITHM = 68, 70, 77, -1
_DEFAULT_MODE, _FULL_PRECISION_REDUCTIONS = 0, 16


def _setting(own: Product, name: Value, wanted: Value | None = None) -> Value:
    """Whether it is true, or equals that. Programs may assign to it at any time."""
    found = call("PyObject_GetAttr", ADDRESS, own.settings.to(ADDRESS), name.to(ADDRESS))
    _stop_if(found == 0, RAISED)
    if wanted is None:
        answer = call("PyObject_IsTrue", I32, found)
    else:
        answer = call("PyObject_RichCompareBool", I32, found, wanted.to(ADDRESS), *_ints(2))  # ==
    release(found)
    _stop_if(answer < 0, RAISED)
    return answer != 0


def product(bits: int) -> None:
    """Of floats of so many bits. Its items are the matrices of a batch."""
    frame, own, _, target, count = _start(Product)
    _stop_if((frame[0] | frame[1] | frame[2]) & (own.itemsize - 1) != 0, MISALIGNED)
    _stop_if(target.blas == 0, NEEDS_BLAS)
    compute, is_strict = index(_COMPUTE_64F if bits == 64 else _COMPUTE_32F), index(0) != 0
    if bits == 32:
        is_rough = _setting(own, own.permission) | _setting(own, own.precision, own.rough)
        compute = select(is_rough, _COMPUTE_TF32, compute)
    elif bits == 16:
        is_strict = ~_setting(own, own.permission)
    handle, scalars = target.blas.to(ADDRESS), stack(F64 if bits == 64 else F32, 2)
    scalars[0], scalars[1] = constant(scalars.type, 1), own.beta

    def set_mode(mode: int) -> None:
        with when(is_strict):
            _fail_if(call(own.set_mode.to(ADDRESS), I32, handle, *_ints(mode)), "cublasSetMathMode")

    def matrices(at: int, pitch: Value, stride: Value) -> tuple[Value, ...]:
        return frame[at].to(ADDRESS), *_ints(own.data_type, pitch), stride

    set_mode(_FULL_PRECISION_REDUCTIONS)
    code = call(
        own.gemm.to(ADDRESS),
        I32,
        handle,
        *_ints(own.transa, own.transb, own.m, own.n, own.k),
        scalars.address,
        *matrices(2, own.lda, own.stride_a),
        *matrices(1, own.ldb, own.stride_b),
        (scalars + 1).address,
        *matrices(0, own.m, own.m * own.n),
        *_ints(count, compute, _DEFAULT_ALGORITHM),
    )
    set_mode(_DEFAULT_MODE)
    _fail_if(code, "cublasGemmStridedBatchedEx")
    finish(index(0))
