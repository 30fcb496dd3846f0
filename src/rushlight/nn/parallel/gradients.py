"""Averages a module's gradients over the ranks, at the end of a backward pass."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any
from weakref import WeakMethod
from zlib import crc32

from rushlight.core.devices import strided
from rushlight.core.plans import planner
from rushlight.core.spec import Spec
from rushlight.core.tensor import Tensor, alias, make
from rushlight.distributed.groups import ProcessGroup
from rushlight.distributed.reductions import ReduceOp, reduce_block, sparse_sum
from rushlight.distributed.transfers import deliver, outgoing, share_bytes
from rushlight.distributed.work import Steps, Work
from rushlight.engine.backend import empty
from rushlight.engine.graph import backward
from rushlight.engine.graph.grad_mode import mode

_ALONE = (
    1 << 16
)  # bytes for each rank, above which packing a gradient costs more than its own messages
_PRESENT, _SPARSE, _AWAITED = 1, 2, 4  # what a rank tells the others about each gradient


@planner
def summary(specs: tuple[Spec, ...], *options: Any) -> str:
    """A short text that differs if the tensors' dtypes, shapes or orders of dimensions do."""
    orders = [[dim for dim in each.memory_order() if each.shape[dim] > 1] for each in specs]
    return f"{len(specs)} tensors (#{crc32(repr((specs, orders, options)).encode()):08x})"


class _Bucket:
    """Gradients of one dtype and device, side by side, each laid out as its parameter is."""

    def __init__(self, parameters: list[Tensor], as_views: bool) -> None:
        self.parameters, self.as_views = parameters, as_views
        self.specs = [backward._grad_spec(each._spec) for each in parameters]
        self.flat_spec = self.specs[0].fresh(shape=[sum(spec.numel for spec in self.specs)])
        self.flat: Tensor | None = None
        self.slots: list[Tensor] = []

    def _packed(self) -> Tensor:
        if self.flat is None:
            self.flat, offset = empty(self.flat_spec), 0
            for spec in self.specs:
                self.slots.append(make(spec, self.flat._storage, offset))
                offset += spec.numel
        for parameter, slot in zip(self.parameters, self.slots, strict=True):
            grad = parameter._grad
            if grad is None:
                slot.zero_()
            elif grad is not slot:
                slot.copy_(
                    alias(grad) if grad._spec.layout is strided else grad.detach().to_dense()
                )
        return self.flat

    def average(self, group: ProcessGroup, wanted: set[int]) -> Steps[None]:
        """`wanted` holds the ids of the parameters that have a gradient on some rank."""
        first = self.parameters[0]._grad
        if len(self.specs) == 1 and first is not None and first._spec is self.specs[0]:
            flat, is_packed = make(self.flat_spec, first._storage, first._offset), False
        else:
            flat, is_packed = self._packed(), True
        block = outgoing(flat)
        yield from reduce_block(group, ReduceOp.AVG, block)
        deliver(flat, block)
        for parameter, slot in zip(self.parameters, self.slots, strict=True) if is_packed else ():
            grad = parameter._grad
            if id(parameter) not in wanted:
                continue
            if self.as_views:
                parameter._grad = slot
            elif grad is None or grad._spec.layout is not strided:
                parameter._grad = slot.clone()
            else:
                alias(grad).copy_(slot)


def _buckets(
    parameters: Iterable[Tensor], ranks: int, capacity: int, as_views: bool
) -> list[_Bucket]:
    groups: list[list[Tensor]] = []
    filling: dict[Any, tuple[list[Tensor], int]] = {}
    for parameter in parameters:
        spec = parameter._spec
        kind, size = (spec.dtype, spec.device), spec.numel * spec.dtype.itemsize
        if size > _ALONE * ranks and not as_views:
            groups.append([parameter])
            continue
        members, used = filling.get(kind, ([], capacity))
        if not members or used + size > capacity:
            groups.append(members := [])
            used = 0
        members.append(parameter)
        filling[kind] = members, used + size
    return [_Bucket(members, as_views) for members in groups]


def _forget(watcher: Any) -> None:
    backward.watchers[:] = [each for each in backward.watchers if each is not watcher]


class Averager:
    """Once prepared, and until every parameter has had a gradient, each backward pass ends here.

    Averaging what is already an average changes nothing, so gradients may come in several passes.
    """

    def __init__(
        self, named: dict[str, Tensor], group: ProcessGroup, capacity: int, as_views: bool
    ) -> None:
        self.named, self.group, self.capacity, self.as_views = named, group, capacity, as_views
        self.required = [each for each in named.values() if each.requires_grad]
        self.ids = frozenset(map(id, named.values()))
        self.reached: set[int] = set()
        self.missing: dict[str, int] = {}  # names that got no gradient, and on which rank
        self.output_reached = False
        self.output_hooks: list[Any] = []
        self.layout: tuple[list[tuple[int, Spec]], list[_Bucket]] = [], []
        self.watcher = WeakMethod(self._after_backward, _forget)

    def prepare_for_backward(self, outputs: Iterable[Tensor]) -> None:
        """A pass through one of `outputs` counts even if it reaches no parameter."""
        self.rest()
        recorded = [each for each in outputs if each.requires_grad]
        self.output_hooks = [each.register_hook(self._note_output) for each in recorded]
        backward.watchers.append(self.watcher)

    def _rebuild_buckets(self) -> bool:
        """Whether that was needed. It never is, since each pass checks the buckets itself."""
        return False

    def rest(self) -> None:
        _forget(self.watcher)
        for handle in self.output_hooks:
            handle.remove()
        self.reached, self.missing, self.output_hooks, self.output_reached = set(), {}, [], False

    def _note_output(self, grad: Tensor) -> None:
        self.output_reached = self.output_reached or not mode.selective

    def _after_backward(self, leaves: set[int]) -> None:
        if self.ids.isdisjoint(leaves) and not self.output_reached:
            return
        self.output_reached = False
        self.reached |= self.ids & leaves
        Work("DistributedDataParallel's backward", self.group, self._average()).wait()
        if not self.missing:
            self.rest()

    def _state(self, parameters: Iterable[Tensor]) -> bytes:
        awaited = {id(each) for each in self.required} - self.reached
        return bytes(
            (0 if each._grad is None else _PRESENT if each._grad.layout is strided else _SPARSE)
            | (_AWAITED if id(each) in awaited else 0)
            for each in parameters
        )

    def _average(self) -> Steps[None]:
        named = {name: each for name, each in self.named.items() if each._node is not None}
        parameters, group = list(named.values()), self.group
        layout = summary(tuple(each._spec for each in parameters), self.capacity, self.as_views)
        title = f"DistributedDataParallel's backward for {layout}"
        states = yield from share_bytes(group, title, self._state(parameters))
        wanted, dense, self.missing = set(), [], {}
        for name, parameter, *flags in zip(named, parameters, *states, strict=True):
            union = 0
            for rank, flag in zip(group.ranks, flags, strict=True):
                union |= flag
                if flag & _AWAITED:
                    self.missing.setdefault(name, rank)
            if union & (_SPARSE | _PRESENT) == _SPARSE:
                yield from self._average_sparse(parameter)
                continue
            dense.append(parameter)
            if union & _PRESENT:
                wanted.add(id(parameter))
        key = [(id(each), each._spec) for each in dense]
        if key != self.layout[0]:
            self.layout = key, _buckets(dense, group.size(), self.capacity, self.as_views)
        for bucket in self.layout[1]:
            if not wanted.isdisjoint(map(id, bucket.parameters)):
                yield from bucket.average(group, wanted)

    def _average_sparse(self, parameter: Tensor) -> Steps[None]:
        grad = parameter._grad
        grad = alias(parameter).new_zeros(parameter.shape).to_sparse(1) if grad is None else grad
        parameter._grad = (yield from sparse_sum(self.group, grad)) / self.group.size()
