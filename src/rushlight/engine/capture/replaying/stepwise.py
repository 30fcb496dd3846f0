"""Replays a program that uses a GPU, where each step is a launch with its own checks."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Sequence
from contextlib import nullcontext
from threading import local
from typing import Any

from rushlight.core.conjugated import Conjugated
from rushlight.core.storage import READ_ONLY, clock
from rushlight.core.tensor import Tensor, address_of, alias, key_of, make, span_of
from rushlight.engine.capture.recording.places import snapshot, write_back
from rushlight.engine.capture.replaying.lowering import Lowered, Memory, parts_in
from rushlight.engine.capture.replaying.undoing import generators_of, is_interruption, undoing
from rushlight.engine.ops.random.generators import lock
from rushlight.engine.planning import counters
from rushlight.engine.runtime import runner, tracing
from rushlight.engine.runtime.program import Action, Call, Program, Step


class Stepwise:
    def __init__(self, program: Program, lowered: Lowered) -> None:
        self._program = program
        works = lowered.works
        used = {part.memory for work in works for part in parts_in(work.operands)}
        self._used = [each for each in used if each.is_outer and each.spec.numel]
        self._written = {part.memory for work in works for part in work.written}
        self._undo = undoing(lowered)
        self._lock = lock if generators_of(works) else nullcontext()
        self._thread = thread = local()
        passed = Action("host", lambda: setattr(thread, "can_undo", False), Call("passed", ()))
        steps = [*program.steps]
        steps.insert(bisect_left([0, *lowered.ends], self._undo.steps), Step(passed, (), ()))
        self._run = runner.bind(program._replace(steps=steps))

    def _fits(self, inputs: Sequence[Any]) -> bool:
        terms = self._program.terms
        if [*map(key_of, inputs)] != [*self._program.inputs] or tracing.thread.listener:
            return False
        if any(address_of(inputs[b]) - address_of(inputs[a]) != gap for a, b, gap in terms.ties):
            return False
        if any((inputs[at]._offset ^ offset) & bits for at, offset, bits in terms.offsets):
            return False
        spans = []
        for memory in self._used:
            tensor, is_written = _tensor(memory, inputs), memory in self._written
            storage, span = tensor._storage, span_of(tensor)
            if type(storage) is Conjugated or (is_written and storage.access == READ_ONLY):
                return False
            spans.append((span.start, span.stop, is_written))
        reached = written = 0
        for start, stop, is_written in sorted(spans):
            if start < (reached if is_written else written):
                return False
            reached, written = max(reached, stop), stop if is_written else written
        return True

    def __call__(self, *inputs: Any) -> Any:
        if not self._fits(inputs):
            return None
        # Writes are counted at the end, as the recorded call counted them.
        hidden = [_twin(each) for each in inputs]
        with self._lock:
            saved = [(x := _tensor(each, hidden), snapshot(x)) for each in self._undo.spans]
            streams = [counters.kept(each) for each in self._undo.generators]
            self._thread.can_undo = True
            try:
                outputs = self._run(*hidden)
            except BaseException as error:
                if not self._thread.can_undo:
                    self._note_writes(inputs)
                    raise
                for tensor, copy in saved:
                    write_back(tensor, copy)
                for restore in streams:
                    restore()
                if is_interruption(type(error), error.__traceback__):
                    raise
                return None
        self._note_writes(inputs)
        return self._results(outputs, hidden, inputs)

    def _note_writes(self, inputs: Sequence[Any]) -> None:
        for at, count in self._program.terms.versions:
            storage = inputs[at]._storage
            storage.version, storage.written_at = storage.version + count, next(clock)

    def _results(self, outputs: Any, hidden: Sequence[Any], inputs: Sequence[Any]) -> Any:
        pairs = zip(hidden, inputs, strict=True)
        own = {id(twin._storage): each._storage for twin, each in pairs if twin is not each}
        results = [alias(each) if isinstance(each, Tensor) else each for each in outputs]
        for each in results:
            if isinstance(each, Tensor) and id(each._storage) in own:
                each._storage = own[id(each._storage)]
        for at, version in self._program.terms.made_versions:
            results[at]._storage.version = version
        return tuple(results)


def _twin(value: Any) -> Any:
    if not isinstance(value, Tensor):
        return value
    return make(value._spec, value._storage.twin(), value._offset)


def _tensor(memory: Memory, inputs: Sequence[Any]) -> Tensor:
    found: Tensor = inputs[memory.argument] if memory.constant is None else memory.constant
    return found
