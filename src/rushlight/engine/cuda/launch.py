"""Binds a GPU kernel to a Call. A launch has the same duties as a CPU's, and does them in Python."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import cache
from operator import index
from typing import Any, NamedTuple

import numpy as np

from rushlight.core.devices import CPU, device
from rushlight.core.element_types import ADDRESS, F64, I64
from rushlight.core.plans import Launch
from rushlight.core.spec import Spec
from rushlight.core.storage import READ_ONLY, read_only_error
from rushlight.core.tensor import Tensor, address_of, key_of, make, span_of
from rushlight.engine.cuda import memory, refusals, runtime, transfers
from rushlight.engine.cuda.thread import WARP, entry
from rushlight.engine.language import ptx
from rushlight.engine.language.builder import ENTRY, trace
from rushlight.engine.planning.conjugated import resolving
from rushlight.engine.planning.loops import Dim
from rushlight.engine.planning.placement import device_of
from rushlight.engine.planning.refusal import Refusal
from rushlight.engine.runtime.program import Action, Call, Recipe
from rushlight.engine.runtime.tracing import in_python

BLOCK = 256  # threads; even a kernel that takes every register that it can fits this many
MOST_BLOCKS = 1 << 16
BUSY = 1 << 17  # threads that keep a large GPU busy; fixed, so that sums don't vary with the GPU
_MOST_WORDS = 500  # a kernel's parameters hold 4 KiB


def grid(dims: Sequence[Dim]) -> list[int]:
    """The sizes that `Thread.grid` reads, for loops given outermost first."""
    return [word for dim in dims for word in (dim.size, *dim.strides)]


@cache
def _module(where: device, code: bytes) -> Any:
    module = runtime.use(where).cuda.function.Module()
    module.load(code)
    return module


@cache
def _function(where: device, *recipe: Any) -> Any:
    capability = int(runtime.use(where).cuda.Device(where.index).compute_capability)
    builder = trace(ptx.target_for(capability), entry, *recipe)
    return _module(where, ptx.code_of(builder)).get_function(ENTRY)


class Wide(NamedTuple):
    """A quicker kernel, for when each argument's address is a multiple of its alignment."""

    kernel: Recipe
    items: int
    alignments: Sequence[int]


def _snapshot(tensor: Tensor) -> Tensor:
    """A copy of the same spec, whatever its strides."""
    spec, span = tensor._spec, span_of(tensor)
    copy = memory.allocate(spec.device, len(span))
    transfers.queue(spec.device, copy.address, span.start, len(span))
    return make(spec, copy, -spec.first)


class _Launch:
    def __init__(
        self,
        call: Call,
        kernel: Recipe,
        sizes: Iterable[int],
        items: int,
        team: int,
        elementwise: bool,
        refused: Refusal | None,
        wide: Wide | None,
    ) -> None:
        self.call, self.kernel, self.items, self.team = call, kernel, items, team
        self.elementwise, self.refused, self.wide = elementwise, refused, wide
        self.everything = (*call.results, *call.operands)
        self.expected = self.everything if call.in_place else call.operands
        self.where = device_of(call.name, self.everything)
        if any(result.device is not self.where for result in call.results):
            raise RuntimeError(
                f"{call.name}: expected all tensors on one device, but found cpu and {self.where}"
            )
        self.sizes = [np.int64(size) for size in sizes]
        if len(self.everything) + len(self.sizes) > _MOST_WORDS:
            raise RuntimeError(f"{call.name}: too many dimensions and tensors for one GPU kernel")
        kinds = (
            ADDRESS if isinstance(each, Spec) else F64 if each is float else I64
            for each in self.everything
        )
        self.frame = tuple(kinds), len(self.sizes), team
        self.functions: dict[bool, Any] = {}
        if items and not wide:
            self.functions[False] = _function(self.where, *self.frame, *kernel)

    def _checked(self, arguments: Sequence[Any]) -> list[Any]:
        """Numbers as the kernel takes them, and tensors as aliases that no other thread can move."""
        fits, found = len(arguments) == len(self.expected), list[Any]()
        for given, wanted in zip(arguments, self.expected, strict=False):
            if not isinstance(wanted, Spec):
                found.append(
                    np.float64(float(given)) if wanted is float else np.int64(index(given))
                )
            elif fits := fits and isinstance(given, Tensor) and given._spec is wanted:
                found.append(make(wanted, given._storage.current_memory(), given._offset))
        if not fits:
            keys = [*map(key_of, arguments)]
            raise RuntimeError(
                f"{self.call.name}: planned for {self.call.operands}, but launched with {keys}"
            )
        return found

    def _readable(self, operand: Any, targets: Sequence[Tensor]) -> Any:
        """The operand on the device, and clear of what the kernel writes."""
        if not isinstance(operand, Tensor):
            return operand
        if operand._spec.device is CPU:
            return transfers.uploaded(operand, self.where)
        for target in targets:
            own, written = span_of(operand), span_of(target)
            same = self.elementwise and own == written and operand._spec is target._spec
            if own and not same and own.start < written.stop and written.start < own.stop:
                return _snapshot(operand)
        return operand

    def _word(self, argument: Any) -> Any:
        if not isinstance(argument, Tensor):
            return argument
        address = address_of(argument)
        if address % argument._spec.dtype.itemsize:  # the GPU would fault, and stay unusable
            raise RuntimeError(f"{self.call.name}: the memory of {argument._spec} is misaligned")
        return np.uint64(address)

    def _run(self, words: list[Any]) -> None:
        wide = self.wide
        if wide and any(
            n > 1 and int(at) % n for at, n in zip(words, wide.alignments, strict=True)
        ):
            wide = None
        kernel, items = (wide.kernel, wide.items) if wide else (self.kernel, self.items)
        if (function := self.functions.get(bool(wide))) is None:
            function = self.functions[bool(wide)] = _function(self.where, *self.frame, *kernel)
        log = code = 0
        if self.refused:
            found = refusals.log_of(self.where)
            log, code, found.is_open.value = found.address, refusals.code_of(self.refused), 1
        runtime.use(self.where)
        warps = -(-items * self.team // WARP)
        block = self.team if self.team > WARP else min(warps * WARP, BLOCK)
        blocks = min(-(-warps * WARP // block), MOST_BLOCKS)
        words += np.uint64(log), np.int64(code), np.int64(items), *self.sizes
        function((blocks,), (block,), tuple(words))

    def __call__(self, *arguments: Any) -> Any:
        call, given = self.call, self._checked(arguments)
        written = len(call.results) if call.in_place else 0
        targets = given[:written]
        if any(target._storage.access == READ_ONLY for target in targets):
            raise read_only_error()
        results = targets if call.in_place else [*map(memory.new_tensor, call.results)]
        if self.items:
            operands = [self._readable(each, targets) for each in given[written:]]
            self._run([*map(self._word, results + operands)])
        for target in arguments[:written]:
            target._storage.note_write()
        if call.in_place:
            return arguments[0]
        return tuple(results) if len(results) > 1 else results[0] if results else None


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
    run = _Launch(call, kernel, sizes, items, team, elementwise, refused, wide)
    written = len(call.results) * call.in_place
    return in_python(Action("kernel", resolving(run, written), call, kernel))


def nothing(call: Call) -> Launch:
    """Allocates the results and leaves them as they are."""
    return bind(call, (), items=0)
