"""Binds a kernel to a Call, giving the builtin that an op invokes."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, NamedTuple, NoReturn

from rushlight.core import storage
from rushlight.core.plans import Launch, charge, planner
from rushlight.core.spec import Spec
from rushlight.core.tensor import Tensor, key_of, make, span_of
from rushlight.engine.cpu import task, threads
from rushlight.engine.language import jit
from rushlight.engine.planning.conjugated import run_resolved
from rushlight.engine.planning.loops import Dim, grid
from rushlight.engine.runtime import buffers, launcher, native
from rushlight.engine.runtime.objects import BYTES_HEADER
from rushlight.engine.runtime.program import Action, Call, Recipe

MAX_OPERANDS = 4096  # their addresses go on the stack
_SHARED_NANOSECONDS = 7000  # less work than this does not repay calling a worker
_CHUNK_NANOSECONDS = 2500
_NUMBERS = {float: launcher.FLOAT, int: launcher.INTEGER, bool: launcher.TRUTH}
SHARED = (id(storage.clock), id(buffers.allocate), id(storage.READ_ONLY), buffers.LARGE)


def _snapshot(tensor: Tensor) -> Tensor:
    """A copy of the same spec, whatever its strides."""
    spec, span = tensor._spec, span_of(tensor)
    copy = allocator(spec.fresh(shape=[spec.last - spec.first + 1]))()._storage
    ctypes.memmove(copy.address, span.start, len(span))
    return make(spec, copy, -spec.first)


class _About(NamedTuple):
    """What the launches of one template mostly share."""

    name: str
    results: int
    in_place: bool
    recipe: Recipe
    refused: Callable[..., NoReturn]
    may_overwrite: tuple[int, ...]
    kept: object


class _Table(native.Table):
    """The launcher calls its table with whatever it can't settle itself."""

    kept: tuple[Any, ...]  # an _About, then the results and the operands

    @property
    def call(self) -> Call:
        about, *specs = self.kept
        return Call(about.name, specs[: about.results], specs[about.results :], about.in_place)

    def action(self) -> Action:
        about = self.kept[0]
        refuses = about.refused is not _changed_meanwhile
        return Action(
            "kernel", self.launch(), self.call, about.recipe, None, refuses, about.may_overwrite
        )

    def __call__(self, problem: int, *arguments: Any) -> Any:
        call = self.call
        if problem == launcher.OVERLAP:
            targets, operands = arguments[: len(call.results)], arguments[len(call.results) :]
            spans = [span_of(target) for target in targets]

            def apart(operand: Any) -> Any:
                own = span_of(operand) if isinstance(operand, Tensor) else range(0)
                meets = any(own.start < span.stop and span.start < own.stop for span in spans)
                return _snapshot(operand) if meets else operand

            return self.launch()(*targets, *map(apart, operands))
        if problem == launcher.CONJUGATED:
            written = len(call.results) * call.in_place
            return run_resolved(self.launch(), written, *arguments)
        if problem == launcher.PROTECTED:
            raise storage.read_only_error()
        if problem == task.REFUSED:
            self.kept[0].refused(*arguments)
        if problem == task.OUT_OF_MEMORY:
            raise RuntimeError(f"{call.name}: not enough memory for its work space")
        for argument in arguments:
            getattr(argument, "_storage", None)  # a tensor that has no memory raises, and says why
        found = [key_of(argument) for argument in arguments]
        raise RuntimeError(f"{call.name}: planned for {call.operands}, but launched with {found}")


def _changed_meanwhile(*arguments: Any) -> NoReturn:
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
    refused: Callable[..., NoReturn] = _changed_meanwhile,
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
    everything = (*call.results, *call.operands)
    if len(everything) > MAX_OPERANDS:
        raise RuntimeError(f"{call.name}: one launch takes at most {MAX_OPERANDS} tensors")
    if loops:
        sizes, items = [*sizes, *grid(loops)], math.prod([dim.size for dim in loops])
    long = nanoseconds >= _SHARED_NANOSECONDS
    written = len(call.results) if call.in_place else 0
    words = [
        *SHARED,
        threads.STATE,
        threads.share_code() if long else 0,
        min(items, math.floor(nanoseconds / _CHUNK_NANOSECONDS)) if long else 0,
        jit.address_of(task.entry, *kernel) if items else 0,
        items,
        len(call.results) - written,
        written,
        written + len(call.operands),
        elementwise,
    ]
    for each in everything:
        if isinstance(each, Spec):
            itemsize = each.dtype.itemsize
            low = each.first * itemsize
            words += (id(each), itemsize, low, low + each.nbytes)
        else:
            words += (_NUMBERS[each], 0, 0, 0)
    words += sizes
    charge(8 * len(words))
    about = _About(
        call.name, len(call.results), call.in_place, kernel, refused, may_overwrite, kept
    )
    return native.builtin(native.table(words, (about, *everything), _Table), launcher.launch)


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


class Job(NamedTuple):
    """What a launch runs, for a caller that has made the frame itself."""

    code: int
    sizes: int  # their address, in the launch's own table
    items: int
    pieces: int
    is_long: bool
    elementwise: bool


def job_of(action: Action) -> Job:
    table, call = action.run.__self__, action.call  # type: ignore[attr-defined]
    words = memoryview(table).cast("q")
    first = launcher.HEADER_WORDS + launcher.ENTRY_WORDS * (len(call.results) + len(call.operands))
    return Job(
        words[launcher.KERNEL],
        id(table) + BYTES_HEADER + 8 * first,
        words[launcher.ITEMS],
        words[launcher.PIECES],
        bool(words[launcher.SHARE]),
        bool(words[launcher.ELEMENTWISE]),
    )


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
