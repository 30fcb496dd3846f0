"""Updates of many tensors in one launch, on a device where launches are dear."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

from rushlight.core import dtypes
from rushlight.core.devices import META, strided
from rushlight.core.plans import untraced_planner
from rushlight.core.spec import Spec
from rushlight.core.tensor import Tensor, address_of
from rushlight.engine import backend
from rushlight.engine.backend import Call


@untraced_planner
def kind_of(*specs: Spec) -> tuple[Any, ...] | None:
    """Sets of tensors that are of one kind can be updated together. None for a set that can't."""
    first = specs[0]
    if first.device is META or not backend.offers(first.device, "foreach.elementwise"):
        return None
    for spec in specs:
        if spec.layout is not strided or not spec.dtype.is_floating_point or not spec.numel:
            return None
        if (spec.device, spec.shape) != (first.device, first.shape):
            return None
        if not spec.follows(first.memory_order()):
            return None
    return first.device, *(spec.dtype for spec in specs)


class _Update:
    def __init__(
        self, name: str, formula: Any, count: int, writes: int, reads: int, *keys: Any
    ) -> None:
        call = Call(name, keys[: count * writes], keys[count * writes :], in_place=True)
        computed = dtypes.widened(keys[0].dtype)
        self.launch = backend.plan("foreach.elementwise", call, formula, computed, count, reads)
        self._sizes = [spec.nbytes for spec in call.results]
        self._apart: list[int] = []  # the addresses that were last found to be

    def are_apart(self, written: Sequence[Tensor]) -> bool:
        if (addresses := [*map(address_of, written)]) != self._apart:
            spans = sorted(zip(addresses, self._sizes, strict=True))
            if any(start + size > following for (start, size), (following, _) in pairwise(spans)):
                return False
            self._apart = addresses
        return True


_plan = untraced_planner(_Update)


def updated(
    name: str,
    formula: Callable[..., Any],
    written: Sequence[Sequence[Tensor]],
    read: Sequence[Tensor],
    shared: Sequence[Any],
    keys: Sequence[Any],
) -> bool:
    """Sets each list of `written` to `formula(*written, its one of read if any, *shared)`.

    keys: those of `shared`, which are numbers or 0-dim tensors.
    It does nothing, and says so, if some written tensors share memory, as tied weights do.
    """
    targets = [tensor for each in written for tensor in each]
    specs = [tensor._spec for tensor in (*targets, *read)]
    plan = _plan(
        name, formula, len(written), len(written[0]), len(read) // len(written), *specs, *keys
    )
    if are_apart := plan.are_apart(targets):
        plan.launch(*targets, *read, *shared)
    return are_apart
