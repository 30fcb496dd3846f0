"""Finds the place in a program that each value of a recorded call has.

Views are made without a launch, so a tensor is known by its memory. No temporary is kept alive for
that: its storage's address is exchanged for an equal int that names the place.
"""

from __future__ import annotations

from bisect import bisect_right
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

from rushlight.core.conjugated import Conjugated
from rushlight.core.devices import META, strided
from rushlight.core.plans import Launch, planner
from rushlight.core.spec import Spec
from rushlight.core.storage import Storage
from rushlight.core.tensor import Tensor, address_of, make, span_of
from rushlight.engine import backend
from rushlight.engine.capture.replaying.lowering import planned
from rushlight.engine.runtime import runner, tracing
from rushlight.engine.runtime.program import Call, Step, Terms


class NotRepeatable(RuntimeError):
    """A function did something that its program could not do again."""


class _Memory(NamedTuple):
    """A place that is no view."""

    place: int
    spec: Spec
    address: int  # of element [0, …, 0]


class _Made(int):
    """The address of a storage that a recorded step made."""

    by: object
    memory: _Memory


class _Lent(int):
    """The address of a storage over an array, which NumPy may change between any two steps."""

    by: object


class _Input(NamedTuple):
    place: int
    tensor: Tensor
    storage: Storage
    version: int
    offset: int
    spec: Spec
    span: range

    @property
    def address(self) -> int:
        return self.span.start - self.spec.first * self.spec.dtype.itemsize


class Places:
    def __init__(self) -> None:
        self.constants: dict[int, Any] = {}
        self.steps: list[Step] = []
        self._count = 0
        self._mark = object()
        self._numbers: dict[int, tuple[int, Any]] = {}  # by id: the place, and the number itself
        self._reads: dict[int, tuple[int, Any]] = {}
        self._views: dict[tuple[int, Spec, int], int] = {}
        self._inputs: list[_Input] = []
        self._outermost: list[_Input] = []  # by address; none lies within another
        self._ties: list[tuple[int, int, int]] = []
        self._overlapping: set[int] = set()
        self._pinned: dict[int, int] = {}  # the bits of its offset that matter
        self._writes: Counter[int] = Counter()
        self._versions: list[tuple[int, int]] = []
        self._written: set[range] = set()  # of the memory from before the call
        self._older: list[_Memory] = []  # tensors from before the call that are not inputs

    def _new(self) -> int:
        self._count += 1
        return self._count - 1

    def take_inputs(self, inputs: Sequence[Any]) -> None:
        for value in inputs:
            if not isinstance(value, Tensor):
                self.add_number(value)
                continue
            storage = _storage_of(value)
            state = storage, storage.version, value._offset, value._spec, span_of(value)
            self._inputs.append(_Input(self._new(), value, *state))
        filled = [each for each in self._inputs if each.span]
        for each in sorted(filled, key=lambda each: (each.span.start, -each.span.stop)):
            if self._outermost and each.span.start < (last := self._outermost[-1]).span.stop:
                self._ties.append((last.place, each.place, each.address - last.address))
                if each.span.stop <= last.span.stop:
                    continue
                self._overlapping |= {last.place, each.place}
            self._outermost.append(each)

    def changed_inputs(self) -> str | None:
        for each in self._inputs:
            tensor = each.tensor
            is_same = tensor._spec is each.spec and tensor._storage is each.storage
            if not is_same or span_of(tensor) != each.span:
                return "it gives other memory or another shape to a tensor that it did not make"
        return None

    def terms(self, outputs: Sequence[Any]) -> Terms:
        made = [(at, x) for at, x in enumerate(outputs) if isinstance(x, Tensor) and self._made(x)]
        if len({id(x._storage) for _, x in made}) > len({self._made(x) for _, x in made}):
            raise NotRepeatable("it returns both a tensor and its `.data`")
        versions = [(at, x._storage.version) for at, x in made if x._storage.version]
        offsets = [
            (x.place, x.offset, self._pinned[x.place])
            for x in self._inputs
            if x.place in self._pinned
        ]
        return Terms(self._ties, offsets, self._versions, versions)

    def is_written(self, tensor: Tensor) -> bool:
        own = span_of(tensor)
        return any(own.start < span.stop and span.start < own.stop for span in self._written)

    def count_writes(self) -> None:
        """At the call's end. Inputs may share a storage, and some writes are noted by no launch."""
        unexplained = {id(x.storage): x.storage.version - x.version for x in self._inputs}
        for each in self._inputs:
            unexplained[id(each.storage)] -= self._writes[each.place]
        for each in self._inputs:
            if count := self._writes[each.place] + max(unexplained.pop(id(each.storage), 0), 0):
                self._versions.append((each.place, count))

    def pin_offset(self, tensor: Tensor, bits: int = -1) -> None:
        """What follows depends on where the tensor lies in its storage."""
        if not self._made(tensor) and (found := self._input_around(tensor)):
            self._pinned[found.place] = self._pinned.get(found.place, 0) | bits

    def add_number(self, number: Any) -> int:
        self._numbers[id(number)] = (place := self._new()), number
        return place

    def has_number(self, number: Any) -> bool:
        return id(number) in self._numbers

    def meets_input(self, span: range) -> bool:
        return any(span.start < x.span.stop and x.span.start < span.stop for x in self._outermost)

    def add_read(self, number: Any) -> int:
        """Small ints have no identity of their own, so it is known only as an output."""
        if id(number) in self._reads:
            raise NotRepeatable("it reads several integers from tensors")
        self._reads[id(number)] = (place := self._new()), number
        return place

    def add_constant(self, value: Any) -> int:
        self.constants[place := self._new()] = value
        return place

    def add_result(self, tensor: Tensor) -> int:
        storage = tensor._storage.origin
        if self._made(tensor) or self._input_around(tensor):
            raise NotRepeatable("a step's result shares another tensor's memory")
        storage.address = address = _Made(storage.address)
        address.by = self._mark
        address.memory = _Memory(self._new(), tensor._spec, address_of(tensor))
        return address.memory.place

    def add_borrowed(self, tensor: Tensor) -> None:
        if not self._input_around(tensor):
            tensor._storage.address = address = _Lent(tensor._storage.address)
            address.by = self._mark

    def of(self, value: Any) -> int:
        if isinstance(value, Tensor):
            return self._view(self._memory(value), value)
        if id(value) in self._numbers:
            return self._numbers[id(value)][0]
        if isinstance(value, (tuple, list)) and any(isinstance(each, Tensor) for each in value):
            self.steps.append(Step(tracing.PACK, tuple(map(self.of, value)), self._new()))
            return self._count - 1
        return self.add_constant(value.copy() if type(value) is list else value)

    def of_destination(self, tensor: Tensor) -> int:
        if self._is_lent(tensor):
            raise NotRepeatable("it writes to a NumPy array's memory")
        memory = self._memory(tensor)
        if memory.place in self._overlapping:
            raise NotRepeatable("it writes to one of two tensors whose memory overlaps")
        if not self._made(tensor):
            self._written.add(span_of(tensor))
        if (found := self._input_around(tensor)) and found.storage is tensor._storage:
            self._writes[found.place] += 1
        return self._view(memory, tensor)

    def of_output(self, value: Any) -> int:
        if id(value) in self._reads:
            return self._reads[id(value)][0]
        if not isinstance(value, Tensor):
            return self.of(value)
        if self._is_lent(value):
            raise NotRepeatable("it returns a tensor over a NumPy array's memory")
        if self._made(value) or not value._spec.numel:
            return self.of(value)
        for each in self._inputs:  # the result shares this one's record of writes
            shift = address_of(value) - each.address
            if each.storage is value._storage and tracing.lies_within(
                value._spec, shift, each.spec
            ):
                if found := self._input_around(value):
                    each = found if found.storage is each.storage else each
                return self._view(_Memory(each.place, each.spec, each.address), value)
        if self._input_around(value):
            raise NotRepeatable("it returns the `.data` of a tensor that it did not make")
        return self.of(value)

    def varies(self, value: Any) -> bool:
        if not isinstance(value, Tensor):
            return id(value) in self._numbers
        return bool(self._made(value) or self._is_lent(value) or self._input_around(value))

    def _made(self, tensor: Tensor) -> _Memory | None:
        address = _storage_of(tensor).address
        return address.memory if type(address) is _Made and address.by is self._mark else None

    def _is_lent(self, tensor: Tensor) -> bool:
        address = _storage_of(tensor).address
        return type(address) is _Lent and address.by is self._mark

    def _input_around(self, tensor: Tensor) -> _Input | None:
        span = span_of(tensor)
        at = bisect_right(self._outermost, span.start, key=lambda each: each.span.start)
        if span and at and span.stop <= self._outermost[at - 1].span.stop:
            return self._outermost[at - 1]
        return None

    def _memory(self, tensor: Tensor) -> _Memory:
        if memory := self._made(tensor):
            return memory
        if found := self._input_around(tensor):
            return _Memory(found.place, found.spec, found.address)
        spec, storage, span = tensor._spec, tensor._storage, span_of(tensor)
        if not span:
            self.steps.append(
                Step(planned("launch.nothing", Call("empty", [spec])), (), self._new())
            )
            return _Memory(self._count - 1, spec, address_of(tensor))
        if self.meets_input(span) or any(x.storage.origin is storage.origin for x in self._inputs):
            raise NotRepeatable("it reaches memory that lies beside a tensor's own")
        if self._is_lent(tensor):
            return _Memory(self.add_constant(snapshot(tensor)), spec, address_of(tensor))
        for memory in self._older:
            if self.constants[memory.place]._storage.origin is storage.origin:
                return memory
        whole = spec.fresh(shape=[storage.nbytes // spec.dtype.itemsize])
        self._older.append(_Memory(self.add_constant(make(whole, storage)), whole, storage.address))
        return self._older[-1]

    def _view(self, memory: _Memory, tensor: Tensor) -> int:
        spec = tensor._spec
        shift = address_of(tensor) - memory.address if spec.numel else 0
        if spec is memory.spec and not shift:
            return memory.place
        if spec.numel and not tracing.lies_within(spec, shift, memory.spec):
            raise NotRepeatable("it reaches memory that lies beside a tensor's own")
        if (ratio := spec.dtype.itemsize // memory.spec.dtype.itemsize) > 1:
            self.pin_offset(tensor, ratio - 1)  # a wider view must start on one of its own elements
        if (place := self._views.get((memory.place, spec, shift))) is None:
            place = self._views[memory.place, spec, shift] = self._new()
            self.steps.append(Step(runner.view(memory.spec, spec, shift), (memory.place,), place))
        return place


def _storage_of(tensor: Tensor) -> Storage:
    spec = tensor._spec
    if spec.layout is not strided or spec.device is META or tensor._is_batched:
        raise NotRepeatable("it uses a tensor that has no memory of its own")
    if type(tensor._storage) is Conjugated:
        raise NotRepeatable("it uses a conj() view")
    return tensor._storage


def _flat(tensor: Tensor) -> Tensor:
    spec = tensor._spec
    flat = spec.fresh(shape=[spec.last - spec.first + 1])
    return make(flat, tensor._storage, tensor._offset + spec.first)


@planner
def _copier(spec: Spec) -> Launch:
    return backend.plan_copy("copy_", spec, spec)


def snapshot(tensor: Tensor) -> Tensor:
    """A copy of the same spec, whatever its strides."""
    copy = make(tensor._spec, backend.empty(_flat(tensor)._spec)._storage, -tensor._spec.first)
    write_back(copy, tensor)
    return copy


def write_back(tensor: Tensor, copy: Tensor) -> None:
    _copier(_flat(tensor)._spec)(_flat(tensor), _flat(copy))
