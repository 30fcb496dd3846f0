"""Binds a kernel to a Call, giving the builtin that an op invokes."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, NamedTuple, NoReturn

from rushlight.core.plans import Launch, planner
from rushlight.core.spec import Spec
from rushlight.core.tensor import Tensor, make, span_of
from rushlight.engine.cpu import task, threads
from rushlight.engine.language import jit
from rushlight.engine.planning import launches
from rushlight.engine.planning.launches import job_of as job_of
from rushlight.engine.planning.loops import Dim, grid
from rushlight.engine.runtime import buffers, launcher
from rushlight.engine.runtime.objects import BYTES_HEADER
from rushlight.engine.runtime.program import Action, Call, Recipe

MAX_OPERANDS = 4096  # their addresses go on the stack
_SHARED_NANOSECONDS = 7000  # less work than this does not repay calling a worker
_CHUNK_NANOSECONDS = 2500
SHARED = launches.first_words(buffers.allocate, buffers.LARGE)


class _Table(launches.Table):
    def snapshot(self, tensor: Tensor) -> Tensor:
        spec, span = tensor._spec, span_of(tensor)
        copy = allocator(spec.fresh(shape=[spec.last - spec.first + 1]))()._storage
        ctypes.memmove(copy.address, span.start, len(span))
        return make(spec, copy, -spec.first)

    def stopped(self, status: int, *arguments: Any) -> NoReturn:
        about = self.about
        if status == task.OUT_OF_MEMORY:
            raise RuntimeError(f"{about.name}: not enough memory for its work space")
        if about.refused:
            about.refused(*arguments)
        raise RuntimeError("a kernel met a value that is out of range")


def bind(
    call: Call,
    kernel: Recipe,
    sizes: Iterable[int] = (),
    *,
    items: int = 1,
    loops: Sequence[Dim] = (),
    nanoseconds: float = 0,
    elementwise: bool = False,
    may_overwrite: tuple[int, ...] = (),
    refused: Callable[..., NoReturn] | None = None,
    kept: object = None,
) -> Launch:
    """The launch of `kernel`, which is a function of a Task followed by its parameters.

    sizes: the integers that the kernel reads from its task, usually starting with a named tuple.
    loops: in place of `items`, an item for each of their turns. Their grid follows the sizes.
    nanoseconds: a guess at the time that all the items take on one thread.
    elementwise: whether the kernel reads each element only just before writing the same one.
    may_overwrite: the operands that it could share with its first result, given that their spec is
        the same: it never reads an element of theirs after writing that of the result.
    refused: raises the error behind `Task.refuse_if`, given the launch's arguments.
    kept: what must live as long as the launch, because the sizes hold addresses in it.
    """
    if len(call.results) + len(call.operands) > MAX_OPERANDS:
        raise RuntimeError(f"{call.name}: one launch takes at most {MAX_OPERANDS} tensors")
    if loops:
        sizes, items = [*sizes, *grid(loops)], math.prod([dim.size for dim in loops])
    long = nanoseconds >= _SHARED_NANOSECONDS
    words = [
        *SHARED,
        threads.STATE,
        threads.share_code() if long else 0,
        min(items, math.floor(nanoseconds / _CHUNK_NANOSECONDS)) if long else 0,
        jit.address_of(task.entry, *kernel) if items else 0,
        items,
    ]
    about = launches.About(
        call.name, len(call.results), call.in_place, kernel, refused, may_overwrite, kept
    )
    return launches.bound(_Table, about, call, words, elementwise, sizes)


class Binding(NamedTuple):
    """What another kernel needs in order to call a bound one. The first two are addresses."""

    code: int
    sizes: int
    items: int
    nanoseconds: float


def binding_of(launch: Launch) -> Binding:
    table: _Table = launch.__self__  # type: ignore[attr-defined]
    words = memoryview(table).cast("q")
    entries = words[launcher.CREATED] + words[launcher.ARGUMENTS]
    sizes = id(table) + BYTES_HEADER + 8 * (launcher.HEADER_WORDS + entries * launcher.ENTRY_WORDS)
    shared = max(words[launcher.PIECES] * _CHUNK_NANOSECONDS, _SHARED_NANOSECONDS)
    nanoseconds = shared if words[launcher.SHARE] else 0
    return Binding(words[launcher.KERNEL], sizes, words[launcher.ITEMS], nanoseconds)


def keeping(launch: Launch, kept: object) -> Launch:
    """As `bind`'s `kept`, for a launch from a template, whose key can hold only the addresses."""
    launch.__self__.memory = kept  # type: ignore[attr-defined]
    return launch


def identity_of(action: Action) -> Hashable:
    """Equal for kernels that compute the same from the same operands."""
    table, job, call = action.run.__self__, job_of(action), action.call  # type: ignore[attr-defined]
    sizes = bytes(memoryview(table)[job.sizes - id(table) - BYTES_HEADER :])
    return job.code, job.items, sizes, *call.results, *call.operands


def nothing(call: Call) -> Launch:
    """Allocates the results and leaves them as they are."""
    return bind(call, (), items=0)


@planner
def allocator(spec: Spec) -> Launch:
    return nothing(Call("empty", [spec]))


def seen_as(spec: Spec, tensor: Tensor, shift: int = 0) -> Tensor:
    """The view of that spec which starts so many elements after the tensor does."""
    return make(spec, tensor._storage, tensor._offset + shift)
