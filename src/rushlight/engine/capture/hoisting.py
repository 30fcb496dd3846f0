"""Moves the steps that read only weights out of a replay. They run again when a weight has changed.

That a weight is unchanged is never assumed: its storage must still bear the same seal.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple
from weakref import WeakValueDictionary, ref

from rushlight.core.conjugated import Conjugated
from rushlight.core.devices import strided
from rushlight.core.element_types import ADDRESS, I64
from rushlight.core.plans import Launch
from rushlight.core.tensor import Tensor, key_of, make
from rushlight.engine.capture.replaying.lowering import Lowered, Memory, Part, Work, parts_in
from rushlight.engine.cpu.launch import identity_of
from rushlight.engine.language.control import call, finish, loop, when
from rushlight.engine.language.values import Value, index
from rushlight.engine.runtime import native, tracing
from rushlight.engine.runtime.objects import COMMON_WORDS, Builtin, Slots, as_integer
from rushlight.engine.runtime.program import Program, Terms

if TYPE_CHECKING:
    from rushlight.engine.capture.guards.kinds.tensors import Input

_FEWEST_BYTES = 32 << 10  # less does not repay looking at the seals
_MOST_GROWTH = 3  # a step that broadcasts would hold too much memory


def _is_trained(weight: Tensor, made: set[int], since: int) -> bool:
    grad = weight._grad
    if grad is None:
        return False
    return id(grad) in made or grad._spec.layout is not strided or grad._storage.written_at > since


def with_weights(
    program: Program, inputs: Sequence[Input], outputs: Sequence[Any], since: int
) -> Program:
    """Notes the parameters and buffers that have been neither written nor trained since a time."""
    made = {*map(id, outputs)}
    weights = frozenset(
        at
        for at, (path, _, tensor, _) in enumerate(inputs)
        if tensor._is_param or "._buffers[" in path
        if tensor._storage.written_at < since and not _is_trained(tensor, made, since)
    )
    sealed = frozenset(at for at in weights if inputs[at].tensor._storage.can_be_sealed)
    return program._replace(terms=program.terms._replace(weights=weights, sealed=sealed))


def _may_hoist(work: Work, steady: set[Memory], pinned: set[Memory]) -> bool:
    action, operands, results = work
    if action.kind != "kernel" or action.refuses or action.call.in_place or not results:
        return False
    parts = [each for each in operands if type(each) not in (bool, int, float)]
    if not parts or any(type(each) is not Part for each in (*parts, *results)):
        return False
    if any(x.memory not in steady or x.spec.dtype is not x.memory.spec.dtype for x in parts):
        return False
    made, read = (sum(x.spec.nbytes for x in each) for each in (results, parts))
    return made <= _MOST_GROWTH * read and pinned.isdisjoint(x.memory for x in results)


class Hoisted:
    def __init__(self, works: list[Work], lowered: Lowered) -> None:
        self.works = works
        read = (part.memory for work in works for part in parts_in(work.operands))
        self.weights = [*dict.fromkeys(each for each in read if each.is_outer)]
        used = {part.memory for work in lowered.works for part in parts_in(work.operands)}
        self.results = [x.memory for work in works for x in work.results if x.memory in used]


def hoist(lowered: Lowered, terms: Terms) -> Hoisted | None:
    """Takes the works out. The results that other works need become further inputs."""
    written = {part.memory for work in lowered.works for part in work.written}
    libraries = (work for work in lowered.works if work.action.kind == "library")
    written.update(part.memory for work in libraries for part in parts_in(work.operands))
    written.update(lowered.inputs[at].memory for at, _ in terms.versions)
    written.update(lowered.inputs[at].memory for tie in terms.ties for at in tie[:2])
    pinned = written.union(part.memory for part in parts_in(lowered.outputs))
    steady = {lowered.inputs[at].memory for at in terms.sealed} - written
    moved, kept = [], []
    for work in lowered.works if steady else ():
        if _may_hoist(work, steady, pinned):
            steady.update(part.memory for part in work.results)
            moved.append(work)
        else:
            kept.append(work)
    if sum(part.spec.nbytes for work in moved for part in work.results) < _FEWEST_BYTES:
        return None
    lowered.works = kept
    hoisted = Hoisted(moved, lowered)
    lowered.read_earlier = hoisted.weights
    for memory in hoisted.results:
        memory.argument = len(lowered.inputs)
        lowered.inputs.append(Part(memory, memory.spec))
    return hoisted


class _Done:
    """A work's results. Captures for other sizes share them."""

    __slots__ = ("__weakref__", "action", "tensors")

    def __init__(self, work: Work, tensors: dict[Memory, Tensor]) -> None:
        made = work.action.run(*[_operand(each, tensors) for each in work.operands])
        self.action = work.action  # its identity may hold addresses, which must stay taken
        self.tensors: Sequence[Tensor] = made if type(made) is tuple else [made]


_done: WeakValueDictionary[Hashable, _Done] = WeakValueDictionary()


def _operand(value: Any, tensors: dict[Memory, Tensor]) -> Any:
    if type(value) is not Part:
        return value
    whole = tensors[value.memory]
    return make(
        value.spec, whole._storage, whole._offset + value.shift // value.spec.dtype.itemsize
    )


class _Watch(ref[Tensor]):
    allows_swaps = True  # `swap_tensors` refuses a tensor with any other weak reference


def _are_unchanged(slots: Slots) -> None:
    """Its table has a count, and for each weight its place among the arguments, seal, spec and offset.

    After a model has run these objects are far from the cache, and Python would wait for each in turn.
    """
    builtin = Builtin(slots, is_watched=False)

    def deny_if(condition: Value) -> None:
        with when(condition):
            finish(call("PyBool_FromLong", ADDRESS, index(0)))

    for at in loop(builtin.words[COMMON_WORDS]):
        place, seal, spec, offset = (builtin.words[COMMON_WORDS + 1 + 4 * at + k] for k in range(4))
        builtin.expect(place < builtin.count)
        tensor = builtin.arguments[place]
        deny_if(~builtin.is_tensor(tensor))
        deny_if(builtin.read(tensor, slots.spec).to(I64) != spec)
        deny_if(builtin.read(tensor, slots.storage) == 0)
        deny_if(builtin.is_conjugated(tensor))
        deny_if(builtin.memory(tensor, slots.seal).to(I64) != seal)
        deny_if(as_integer(builtin.read(tensor, slots.offset)) != offset)
    finish(call("PyBool_FromLong", ADDRESS, index(1)))


class _Preparation(NamedTuple):
    suits: Callable[..., bool]  # is asked with a replay's inputs
    results: Sequence[Tensor] = ()


_UNPREPARED = _Preparation(lambda *inputs: False)


class Prepared:
    """A replay's launch, which is given the hoisted works' results after its own inputs.

    One capture may serve several models by turns. Each has its preparation, until a weight dies.
    """

    def __init__(self, hoisted: Hoisted, launch: Launch) -> None:
        self._hoisted, self._launch = hoisted, launch
        self._places = [each.argument for each in hoisted.weights]
        self._identities = [identity_of(work.action) for work in hoisted.works]
        self._by_model: dict[tuple[int, ...], _Preparation] = {}
        self._latest = _UNPREPARED

    def __call__(self, *inputs: Any) -> Any:
        if tracing.thread.listener:
            return None
        ready = self._latest
        if not ready.suits(*inputs):
            weights = [inputs[at] for at in self._places]
            model = tuple(map(id, weights))
            ready = self._by_model.get(model, _UNPREPARED)
            if not ready.suits(*inputs):
                if not all(map(_fits, weights, self._hoisted.weights)):
                    return None
                ready = self._prepare(weights, partial(_forget, ref(self), model))
            self._latest = self._by_model[model] = ready
        return self._launch(*inputs, *ready.results)

    def _prepare(self, given: list[Tensor], on_death: Callable[[Any], None]) -> _Preparation:
        """Seals come first, so that a write which overtakes a step is noticed at the next call."""
        hoisted = self._hoisted
        weights = [make(x._spec, x._storage, x._offset) for x in given]
        states = [(x._storage.sealed(), x._spec, x._offset) for x in weights]
        tensors = dict(zip(hoisted.weights, weights, strict=True))
        contents: dict[Memory, Hashable] = dict(zip(hoisted.weights, states, strict=True))
        kept: list[Any] = [_Watch(each, on_death) for each in given]
        for work, identity in zip(hoisted.works, self._identities, strict=True):
            read = [
                (contents[x.memory], x.shift) if type(x) is Part else repr(x) for x in work.operands
            ]
            key = (identity, *read)
            done = _done.get(key) or _done.setdefault(key, _Done(work, tensors))
            kept.append(done)
            for part, tensor in zip(work.results, done.tensors, strict=True):
                tensors[part.memory], contents[part.memory] = tensor, tensor._storage.sealed()
        words = [len(states)]
        for place, (seal, spec, offset) in zip(self._places, states, strict=True):
            words += place, id(seal), id(spec), offset
        suits = native.builtin(native.table(words, (states, kept)), _are_unchanged)
        return _Preparation(suits, [tensors[each] for each in hoisted.results])


def _forget(owner: ref[Prepared], model: tuple[int, ...], dead: object) -> None:
    if (prepared := owner()) is not None:
        prepared._latest = _UNPREPARED
        prepared._by_model.pop(model, None)


def _fits(given: Any, memory: Memory) -> bool:
    """For a weight that has been exposed since, a new capture packs less, and without Python."""
    is_plain = key_of(given) is memory.spec and type(given._storage) is not Conjugated
    return is_plain and given._storage.can_be_sealed
