"""Decides where each tensor of a replay lies.

Inputs and constants stay where they are, and each result gets a block of its own. Any other memory
shares that of a later step's result, or is packed into its device's arena.
"""

from __future__ import annotations

from collections.abc import Hashable
from typing import NamedTuple

from rushlight.core.devices import CPU, device
from rushlight.core.spec import Spec
from rushlight.engine import backend
from rushlight.engine.capture.replaying import arena
from rushlight.engine.capture.replaying.lowering import Lowered, Memory, Part, Work, parts_in
from rushlight.engine.capture.replaying.undoing import Undoing
from rushlight.engine.capture.replaying.words import FIRST_CELL, READ, WRITTEN
from rushlight.engine.cpu import launch
from rushlight.engine.formulas import random_state
from rushlight.engine.runtime.program import Terms

Word = tuple[int, int]  # a cell, and what is added to it
STATE_BYTES = 4 * random_state.LENGTH
_WORTH_INHERITING = 1 << 14  # bytes
_QUEUED_ALIGNMENT = 256  # as in eager calls, or cuBLAS might choose other kernels


class Backup(NamedTuple):
    """Names the copy of a memory or a generator's state from which a failed replay restores it."""

    of: Hashable


class OperandCopy(NamedTuple):
    """Names the copy of an operand that the step at a position writes over."""

    step: int
    part: Part


def low_of(spec: Spec) -> int:
    """The bytes from element [0, …, 0] to the lowest one."""
    return spec.first * spec.dtype.itemsize


def _only_allocates(work: Work) -> bool:
    return work.action.kind == "kernel" and not launch.job_of(work.action).items


def overlapped(work: Work) -> set[Part]:
    """The operands that a kernel must read from copies, as it writes over them."""
    found: set[Part] = set()
    if work.action.kind != "kernel":
        return found
    for target in (written := work.written):
        for part in work.operands[len(written) :]:
            if type(part) is not Part or part.memory is not target.memory:
                continue
            if part == target and launch.job_of(work.action).elementwise:
                continue
            own, theirs = part.span, target.span
            if own and own.start < theirs.stop and theirs.start < own.stop:
                found.add(part)
    return found


def _device_of(key: Hashable) -> device:
    if isinstance(key, OperandCopy):
        return key.part.spec.device
    return key.spec.device if isinstance(key, Memory) else CPU


def _padded(life: arena.Life) -> arena.Life:
    grain = 1 if backend.traits(_device_of(life.key)).is_synchronous else _QUEUED_ALIGNMENT
    return life._replace(nbytes=-(-max(life.nbytes, 1) // grain) * grain)


class Layout:
    """The cells are those of the `outers`, then those of the `results`, then the `arenas`'."""

    def __init__(self, lowered: Lowered, terms: Terms, undo: Undoing) -> None:
        self._lowered, self._terms, self.undo = lowered, terms, undo
        self.works = [work for work in lowered.works if not _only_allocates(work)]
        self.undoable = sum(not _only_allocates(x) for x in lowered.works[: self.undo.steps])
        returned = [part.memory for part in parts_in(lowered.outputs)]
        self.outers = self._outers(returned)
        self.results = [*dict.fromkeys(memory for memory in returned if not memory.is_outer)]
        self.arena_cell = FIRST_CELL + len(self.outers) + len(self.results)
        lives = self._lives()
        heirs = self._overwrite_operands(lives)
        self.donors = self._donors(lives)
        self.starts: dict[Hashable, Word] = {}  # of each memory and copy
        self.arenas: dict[device, int] = {}  # their sizes
        self._place_all(lives)
        for memory, heir in reversed(heirs.items()):
            self.starts[memory] = self.starts[heir]

    def _outers(self, returned: list[Memory]) -> dict[Memory, int]:
        """The inputs and constants that a replay looks at: READ, WRITTEN, or 0 if no step uses one."""
        lowered, terms = self._lowered, self._terms
        parts = (part for work in self.works for part in parts_in(work.operands))
        uses = {part.memory: READ for part in parts if part.memory.is_outer}
        written = [x.memory for work in self.works for x in work.written if x.memory.is_outer]
        if written:  # what hoisted steps read must be apart from these too
            uses |= dict.fromkeys(lowered.read_earlier, READ) | dict.fromkeys(written, WRITTEN)
        named = [at for tie in terms.ties for at in tie[:2]]
        named += [at for at, *_ in (*terms.offsets, *terms.versions)]
        for memory in (*[lowered.inputs[at].memory for at in named], *returned):
            if memory.is_outer:
                uses.setdefault(memory, 0)
        return uses

    def _lives(self) -> dict[Memory, arena.Life]:
        lives: dict[Memory, arena.Life] = {}
        for at, work in enumerate(self.works):
            for memory, _, _ in parts_in((*work.operands, *work.results)):
                if not memory.is_outer:
                    first = lives[memory].first if memory in lives else at
                    lives[memory] = arena.Life(memory, memory.spec.nbytes, first, at)
        return lives

    def _overwrite_operands(self, lives: dict[Memory, arena.Life]) -> dict[Memory, Memory]:
        """Where a kernel allows it, its result takes the memory of an operand that it uses up.

        That memory is in the cache already. Their lives become one, under the result's name.
        """
        heirs, returned = {}, set(self.results)
        for at, work in enumerate(self.works):
            allowed = work.action.may_overwrite
            if not (allowed and work.results):
                continue
            heir, spec, _ = work.results[0]
            given = [(k, part) for k, part in enumerate(work.operands) if type(part) is Part]
            for memory in [part.memory for _, part in given]:
                if memory.is_outer or memory in returned or lives[memory].last != at:
                    continue
                whole = Part(memory, spec)
                is_alike = (memory.spec.first, memory.spec.nbytes) == (spec.first, spec.nbytes)
                reads = [k in allowed and x == whole for k, x in given if x.memory is memory]
                if is_alike and not spec.first and all(reads):
                    heirs[memory] = heir
                    lives[heir] = lives[heir]._replace(first=lives.pop(memory).first)
                    break
        return heirs

    def _donors(self, lives: dict[Memory, arena.Life]) -> dict[Memory, int]:
        """Results that may take the memory of an input which is dropped, and that input's position.

        Or else two sets of gradients would be alive at once. A replay that declines must leave the
        old ones whole, so these are first written when no step can fail any more.
        """
        spare: dict[tuple[device, int], list[int]] = {}
        for at in reversed(self._terms.replaced):
            memory = self._lowered.inputs[at].memory
            is_unused = memory not in self.outers and memory not in self._lowered.read_earlier
            if is_unused and memory.spec.nbytes >= _WORTH_INHERITING:
                spare.setdefault((memory.spec.device, memory.spec.nbytes), []).append(at)
        late = (x for x in self.results if x in lives and lives[x].first >= self.undoable)
        return {x: fit.pop() for x in late if (fit := spare.get((x.spec.device, x.spec.nbytes)))}

    def _copies(self) -> list[arena.Life]:
        sizes: dict[Hashable, int] = {memory: len(span) for memory, span in self.undo.spans.items()}
        sizes |= dict.fromkeys(self.undo.generators, STATE_BYTES)
        lives = [arena.Life(Backup(key), size, 0, self.undoable) for key, size in sizes.items()]
        for at, work in enumerate(self.works):
            lives += [
                arena.Life(OperandCopy(at, x), x.spec.nbytes, at, at) for x in overlapped(work)
            ]
        return lives

    def _place_all(self, lives: dict[Memory, arena.Life]) -> None:
        for cell, memory in enumerate(self.outers, FIRST_CELL):
            self.starts[memory] = cell, 0
        for cell, memory in enumerate(self.results, FIRST_CELL + len(self.outers)):
            self._place(memory, cell, 0)
        temporaries = [_padded(life) for memory, life in lives.items() if memory not in self.starts]
        fresh = [lives[x] for x in self.results if x in lives and x not in self.donors]
        groups = temporaries, fresh, [*map(_padded, self._copies())]
        for where in dict.fromkeys(_device_of(life.key) for each in groups for life in each):
            self._share(
                where, *([x for x in each if _device_of(x.key) is where] for each in groups)
            )

    def _share(self, where: device, *groups: list[arena.Life]) -> None:
        """Place one device's temporaries and copies, in its fresh results or in its arena."""
        temporaries, fresh, copies = groups
        lent = arena.lent(temporaries, fresh)
        for key, (result, offset) in lent.items():
            self._place(key, self.starts[result][0], offset)
        offsets, nbytes = arena.packed([x for x in temporaries if x.key not in lent] + copies)
        for key, offset in offsets.items():
            self._place(key, self.arena_cell + len(self.arenas), offset)
        if nbytes:
            self.arenas[where] = nbytes

    def _place(self, key: Hashable, cell: int, offset: int) -> None:
        self.starts[key] = cell, offset - (low_of(key.spec) if type(key) is Memory else 0)
