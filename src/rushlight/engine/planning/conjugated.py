"""Kernels know nothing of `conj()` views: they get plain copies, and what they write goes back."""

from __future__ import annotations

from collections.abc import Callable
from operator import neg
from typing import Any

from rushlight.core.conjugated import Conjugated
from rushlight.core.plans import Launch, planner
from rushlight.core.spec import Spec
from rushlight.core.storage import READ_ONLY
from rushlight.core.tensor import Tensor, make
from rushlight.engine.formulas.maths import conj
from rushlight.engine.runtime.program import Call


@planner
def _conjugator(plan: Callable[..., Launch], spec: Spec) -> Launch:
    call = Call("conj", [spec], [spec], in_place=True)
    return plan("map.elementwise", call, conj if spec.dtype.is_complex else neg, [spec.dtype])


@planner
def _allocator(plan: Callable[..., Launch], spec: Spec) -> Launch:
    return plan("launch.nothing", Call("empty", [spec]))


def _stand_in(tensor: Any) -> tuple[Tensor, Tensor, Tensor]:
    """A plain tensor of the same spec and values; the memory under the view; and its copy."""
    spec, storage, offset = tensor._spec, tensor._storage, tensor._offset
    itemsize, unit = spec.dtype.itemsize, storage.dtype.itemsize
    if spec.dtype is storage.dtype and spec.numel * itemsize < spec.nbytes:  # skip the gaps
        under = make(spec, storage.source, offset)
    else:
        low = (offset + spec.first) * itemsize // unit
        high = -(-(offset + spec.last + 1) * itemsize // unit) if spec.numel else low
        under = make(spec.fresh(storage.dtype, [high - low]), storage.source, low)
    covered = under._spec
    memory = _allocator(storage.plan, covered.fresh(shape=[covered.nbytes // unit]))()._storage
    copy = _conjugator(storage.plan, covered)(make(covered, memory, -covered.first), under)
    offset += (copy._offset - under._offset) * unit // itemsize
    return make(spec, memory, offset), under, copy


def resolved(tensor: Any) -> Any:
    """The argument, or if it is a conjugated view a read-only copy of the same spec."""
    if type(getattr(tensor, "_storage", None)) is not Conjugated:
        return tensor
    copy = _stand_in(tensor)[0]
    copy._storage.access = READ_ONLY
    return copy


def run_resolved(launch: Launch, written: int, *arguments: Any) -> Any:
    """Call a launch that writes to that many of its leading arguments."""
    targets, pending = list(arguments[:written]), []
    for at, target in enumerate(targets):
        if type(target._storage) is Conjugated:
            targets[at], under, copy = _stand_in(target)
            pending.append((_conjugator(target._storage.plan, under._spec), under, copy))
    result = launch(*targets, *map(resolved, arguments[written:]))
    for write_back, under, copy in pending:
        write_back(under, copy)
    return arguments[0] if written else result


def resolving(launch: Launch, written: int) -> Launch:
    """For a launch that does not look for conjugated views itself."""

    def call(*arguments: Any) -> Any:
        for each in arguments:
            if type(getattr(each, "_storage", None)) is Conjugated:
                return run_resolved(launch, written, *arguments)
        return launch(*arguments)

    return call
