"""Binds a kernel to a Call, giving the builtin that an op invokes."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Iterable
from typing import Any, NoReturn

from rushlight.backends import Call, empty
from rushlight.backends.cpu import buffers, native, threads
from rushlight.compiler import jit
from rushlight.core import storage
from rushlight.core.plans import Launch
from rushlight.core.spec import Spec
from rushlight.core.tensor import Tensor, address_of, key_of, make
from rushlight.kernels.cpu import launcher, task

MAX_OPERANDS = 4096  # their addresses go on the stack
_SHARED_NANOSECONDS = 14000  # less work than this does not repay calling a worker
_CHUNK_NANOSECONDS = 2500
_NUMBERS = {float: launcher.FLOAT, int: launcher.INTEGER, bool: launcher.TRUTH}
_SHARED = (id(storage.clock), id(buffers.allocate), id(storage.READ_ONLY), buffers.LARGE)


def _span(tensor: Tensor) -> range:
    spec = tensor._spec
    low = address_of(tensor) + spec.first * spec.dtype.itemsize
    return range(low, low + spec.nbytes)


def _snapshot(tensor: Tensor) -> Tensor:
    """A copy of the same spec, whatever its strides."""
    spec, span = tensor._spec, _span(tensor)
    copy = empty(spec.fresh(shape=[spec.last - spec.first + 1]))._storage
    ctypes.memmove(copy.address, span.start, len(span))
    return make(spec, copy, -spec.first)


class _Table(native.Table):
    """The launcher calls its table with whatever it can't settle itself."""

    call: Call
    refused: Callable[..., NoReturn]

    def __call__(self, problem: int, *arguments: Any) -> Any:
        call = self.call
        if problem == launcher.OVERLAP:
            targets, operands = arguments[: len(call.results)], arguments[len(call.results) :]
            spans = [_span(target) for target in targets]

            def apart(operand: Any) -> Any:
                own = _span(operand) if isinstance(operand, Tensor) else range(0)
                meets = any(own.start < span.stop and span.start < own.stop for span in spans)
                return _snapshot(operand) if meets else operand

            return native.builtin(self, launcher.launch)(*targets, *map(apart, operands))
        if problem == launcher.PROTECTED:
            raise storage.read_only_error()
        if problem == task.REFUSED:
            self.refused(*arguments)
        if problem == task.OUT_OF_MEMORY:
            raise RuntimeError(f"{call.name}: not enough memory for its work space")
        found = [key_of(argument) for argument in arguments]
        raise RuntimeError(f"{call.name}: planned for {call.operands}, but launched with {found}")


def _changed_meanwhile(*arguments: Any) -> NoReturn:
    raise RuntimeError("a kernel met a value that is out of range")


def bind(
    call: Call,
    kernel: tuple[Any, ...],
    sizes: Iterable[int] = (),
    *,
    items: int = 1,
    nanoseconds: float = 0,
    elementwise: bool = False,
    refused: Callable[..., NoReturn] = _changed_meanwhile,
) -> Launch:
    """The launch of `kernel`, which is a function of a Task followed by its parameters.

    sizes: the integers that the kernel reads from its task.
    nanoseconds: a guess at the time that all the items take on one thread.
    elementwise: whether the kernel reads each element only just before writing the same one.
    refused: raises the error behind `Task.refuse_if`, given the launch's arguments.
    """
    everything = (*call.results, *call.operands)
    if len(everything) > MAX_OPERANDS:
        raise RuntimeError(f"{call.name}: one launch takes at most {MAX_OPERANDS} tensors")
    long = nanoseconds >= _SHARED_NANOSECONDS
    written = len(call.results) if call.in_place else 0
    words = [
        *_SHARED,
        threads.STATE,
        threads.share_code() if long else 0,
        min(items, int(nanoseconds // _CHUNK_NANOSECONDS)),
        jit.address_of(task.entry, *kernel) if items else 0,
        items,
        len(call.results) - written,
        written,
        written + len(call.operands),
        elementwise,
    ]
    kept = []
    for each in everything:
        if isinstance(each, Spec):
            itemsize, nbytes = each.dtype.itemsize, each.nbytes
            words += (
                id(each),
                itemsize,
                each.first * itemsize,
                (each.last + 1) * itemsize,
                id(nbytes),
            )
            kept.append(nbytes)
        else:
            words += (_NUMBERS[each], 0, 0, 0, 0)
    table = native.table([*words, *sizes], (everything, kept), _Table)
    table.call, table.refused = call, refused
    return native.builtin(table, launcher.launch)


def nothing(call: Call) -> Launch:
    """Allocates the results and leaves them as they are."""
    return bind(call, (), items=0)
