"""Binds a GPU kernel to a Call. The launch is the CPU's launcher, with a table that queues work."""

from __future__ import annotations

import ctypes
import struct
from collections.abc import Iterable, Sequence
from functools import cache
from typing import Any, NamedTuple

from rushlight.core.devices import CPU, device
from rushlight.core.element_types import ADDRESS, F64, I64, U8, Type
from rushlight.core.natives import immortal
from rushlight.core.plans import Launch, planner
from rushlight.core.spec import Spec
from rushlight.core.tensor import Tensor, address_of, make, span_of
from rushlight.engine.cuda import enqueuing, memory, refusals, runtime, transfers
from rushlight.engine.cuda.enqueuing import BLOCK as BLOCK
from rushlight.engine.cuda.queues import Queue, gpu_of
from rushlight.engine.cuda.thread import Thread, entry
from rushlight.engine.language import jit, ptx
from rushlight.engine.language.builder import ENTRY, trace
from rushlight.engine.language.values import select
from rushlight.engine.planning import launches
from rushlight.engine.planning.conjugated import resolving
from rushlight.engine.planning.loops import Dim
from rushlight.engine.planning.placement import device_of
from rushlight.engine.planning.refusal import Refusal
from rushlight.engine.runtime.program import Call, Recipe
from rushlight.engine.runtime.tracing import joined, library

MOST_BLOCKS = 1 << 16
BUSY = 1 << 17  # threads that keep a large GPU busy; fixed, so that sums don't vary with the GPU
_MOST_WORDS = 500  # a kernel's parameters hold 4 KiB


def grid(dims: Sequence[Dim]) -> list[int]:
    """The sizes that `Thread.grid` reads, for loops given outermost first."""
    return [word for dim in dims for word in (dim.size, *dim.strides)]


@cache
def _module(where: device, code: bytes) -> Any:
    gpu_of(where).enter()
    module = runtime.use(where).cuda.function.Module()
    module.load(code)
    return immortal(module)  # threads may race to load one, and a graph may hold either


class _Function(ctypes.c_int64):
    """A kernel's handle on one device, or 0 until it has been loaded."""

    where: device
    recipe: Recipe

    def load(self) -> None:
        where = self.where
        capability = int(runtime.use(where).cuda.Device(where.index).compute_capability)
        builder = trace(ptx.target_for(capability), entry, *self.recipe)
        self.loaded = _module(where, ptx.code_of(builder)).get_function(ENTRY)
        self.value = self.loaded.ptr


@cache
def _function(where: device, *recipe: Any) -> _Function:
    function = _Function()
    function.where, function.recipe = where, recipe
    return function


class Wide(NamedTuple):
    """A quicker kernel, for when each argument's address is a multiple of its alignment."""

    kernel: Recipe
    items: int
    alignments: Sequence[int]  # powers of two


class Home(NamedTuple):
    """What a table's About keeps: the device, and the kernel, then its wide form if it has one."""

    where: device
    functions: tuple[_Function, ...] = ()


class Table(launches.Table):
    @property
    def is_product(self) -> bool:
        return self.about.recipe[:1] == (enqueuing.product,)

    def snapshot(self, tensor: Tensor) -> Tensor:
        spec, span = tensor._spec, span_of(tensor)
        copy = memory.allocate(spec.device, len(span))
        transfers.queue(spec.device, copy.address, span.start, len(span))
        return make(spec, copy, -spec.first)

    def mend(self, status: int, queue: Queue) -> None:
        """Get ready what the work lacked, or raise its error."""
        if status == enqueuing.NEEDS_BLAS:
            queue.start_blas()
        elif status in (enqueuing.NEEDS_KERNEL, enqueuing.NEEDS_WIDE_KERNEL):
            self.about.kept.functions[status == enqueuing.NEEDS_WIDE_KERNEL].load()
        elif status == enqueuing.MISALIGNED:
            raise RuntimeError(f"{self.about.name}: the memory of an operand is misaligned")
        else:
            raise enqueuing.error_of(status)

    def stopped(self, status: int, *arguments: Any) -> Any:
        self.mend(status, gpu_of(self.about.kept.where).queue())
        return self.launch()(*arguments)


def queued(
    call: Call,
    about: launches.About,
    enqueue: Recipe,
    words: Iterable[int],
    items: int,
    elementwise: bool = False,
) -> Launch:
    """The launch of one of `enqueuing`'s functions, which reads those words."""
    first = launches.first_words(memory.allocator(about.kept.where), 0)
    no_pool = 0, 0, 0  # the launcher's POOL, SHARE and PIECES
    code = jit.address_of(*enqueue) if items else 0
    return launches.bound(Table, about, call, [*first, *no_pool, code, items], elementwise, words)


def _kind(operand: Any) -> Type:
    return ADDRESS if isinstance(operand, Spec) else F64 if operand is float else I64


def bind(
    call: Call,
    kernel: Recipe,
    sizes: Iterable[int] = (),
    *,
    items: int,
    team: int = 1,
    elementwise: bool = False,
    refused: Refusal | None = None,
    wide: Wide | None = None,
) -> Launch:
    """The launch of `kernel`. Given a `wide` one too, each is compiled when it first runs.

    sizes: the integers that the kernel reads from its thread.
    team: the threads that share an item: 1, WARP, or up to 32 warps, which are then a whole block.
    elementwise: whether the kernel reads each element only just before writing the same one.
    refused: the error behind `Thread.refuse_if`.
    """
    everything, sizes = (*call.results, *call.operands), [*sizes]
    where = device_of(call.name, everything)
    if any(result.device is not where for result in call.results):
        raise RuntimeError(
            f"{call.name}: expected all tensors on one device, but found cpu and {where}"
        )
    if len(everything) + len(sizes) > _MOST_WORDS:
        raise RuntimeError(f"{call.name}: too many dimensions and tensors for one GPU kernel")
    runtime.use(where)
    frame = where, tuple(map(_kind, everything)), len(sizes), team
    functions = [_function(*frame, *each) for each in ([kernel, wide.kernel] if wide else [kernel])]
    if items and not (wide or functions[0].value):
        functions[0].load()
    handles = [*map(ctypes.addressof, functions), 0][:2]
    log = refused and refusals.log_of(where)
    checks = (log.address, refusals.code_of(refused), log.flag) if log and refused else (0, 0, 0)
    shape = gpu_of(where).address, len(everything), len(sizes), team, MOST_BLOCKS
    words = [*enqueuing.Kernel._make((*shape, *handles, wide.items if wide else 0, *checks))]
    for each, alignment in zip(everything, wide.alignments if wide else everything, strict=True):
        own = each.dtype.itemsize if isinstance(each, Spec) else 1
        words += own - 1, alignment - 1 if wide else 0
    about = launches.About(call.name, len(call.results), call.in_place, kernel)
    about = about._replace(kept=Home(where, (*functions,)))

    def bound(call: Call) -> Launch:
        return queued(call, about, (enqueuing.kernel,), [*words, *sizes], items, elementwise)

    if not any(map(_is_on_host, call.operands)):
        return bound(call)
    operands = [_beside(each, where) if _is_on_host(each) else each for each in call.operands]
    launch = bound(call._replace(operands=operands))
    senders = [_sender(each, where) if _is_on_host(each) else None for each in call.arguments]

    def run(*arguments: Any) -> Any:
        return launch(*[send(x) if send else x for send, x in zip(senders, arguments, strict=True)])

    return joined(call.arguments, run)


def nothing(call: Call) -> Launch:
    """Allocates the results and leaves them as they are."""
    return bind(call, (), items=0)


def _is_on_host(operand: Any) -> bool:
    return isinstance(operand, Spec) and operand.device is CPU


def _beside(scalar: Spec, where: device) -> Spec:
    return Spec(scalar.dtype, (), None, where)


def _bits_of(scalar: Tensor) -> tuple[int, ...]:
    stored = ctypes.string_at(address_of(scalar), scalar._spec.nbytes)
    return struct.unpack("2q", stored.ljust(16, b"\0"))


def _store_bits(thread: Thread) -> None:
    scalar, low, high = thread.pointer(U8), thread.number(int), thread.number(int)
    for at in thread.items():
        scalar[at] = select(at < 8, low, high) >> 8 * (at & 7)


@planner
def _sender(scalar: Spec, where: device) -> Launch:
    """Takes a 0-dim CPU tensor to a GPU as a kernel's parameter, since a copy would wait."""
    read = library(Call("read", [int, int], [scalar]), resolving(_bits_of, 0), is_sure=True)
    call = Call("copy", [_beside(scalar, where)], [int, int])
    store = bind(call, (_store_bits,), items=scalar.nbytes)
    return joined([scalar], lambda tensor: store(*read(tensor)))
