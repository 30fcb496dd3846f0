"""The only code that knows which device it is on.

An op describes a Call and asks for a routine by name. The routine `"matmul.product"` on a CPU is
the function `product` in `engine/cpu/matmul/plan.py`; it runs once per plan and returns the launch.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from rushlight.core.devices import CPU, META, device, strided
from rushlight.core.plans import Launch, planner
from rushlight.core.spec import Spec
from rushlight.core.storage import Storage
from rushlight.core.tensor import Tensor, make
from rushlight.engine.runtime.program import Call as Call
from rushlight.engine.runtime.tracing import is_data, library


class LayoutError(NotImplementedError):
    """An op met a tensor that is not strided."""


def device_of(name: str, operands: Sequence[Any]) -> device:
    """The device that the operands share. A 0-dim CPU tensor may join any."""
    found = None
    for spec in operands:
        if not isinstance(spec, Spec):
            continue
        if spec.layout is not strided:
            raise LayoutError(f"{name} does not support tensors of layout {spec.layout}")
        if spec.device is not found and (spec.ndim or spec.device is not CPU):
            if found is not None:
                listed = " and ".join(sorted(map(str, (found, spec.device))))
                raise RuntimeError(
                    f"{name}: expected all tensors on one device, but found {listed}"
                )
            found = spec.device
    return found or CPU


@cache
def routine(kind: str, path: str) -> Any:
    """A device's function, imported on first use."""
    family, function = path.split(".")
    name, found = f"rushlight.engine.{kind}.{family}", None
    if kind in ("cpu", "cuda") and (home := find_spec(name)):
        file = f"{name}.plan" if home.submodule_search_locations else name
        found = getattr(import_module(file), function, None)
    if found is None:
        raise NotImplementedError(f"{path} is not available on the {kind} device")
    return found


@cache
def offers(where: device, path: str) -> bool:
    """Whether a device has a routine for which other ops can stand in."""
    try:
        return where is META or bool(routine(where.type, path))
    except NotImplementedError:
        return False


def _pretend(call: Call) -> Launch:
    """Meta tensors have no elements, so there is nothing to compute."""
    if call.in_place:
        return lambda first, *others: first
    if not all(isinstance(result, Spec) for result in call.results):
        raise RuntimeError(f"{call.name}: a tensor on the meta device has no values")

    def launch(*operands: Any) -> Any:
        results = tuple(make(spec, Storage(None, 0, spec.nbytes)) for spec in call.results)
        return results[0] if len(results) == 1 else results

    return launch


def plan(path: str, call: Call, *options: Any, **named: Any) -> Launch:
    """The launch that does `call` on its tensors' device."""
    where = device_of(call.name, (*call.results, *call.operands))
    if where is META:
        return _pretend(call)
    launch: Launch = routine(where.type, path)(call, *options, **named)
    if launch is None or is_data(launch):
        return launch
    written = len(call.results) * call.in_place
    return library(call, launch if where is CPU else _resolving(launch, written))


def plan_copy(name: str, target: Spec, source: Spec) -> Launch:
    """`map.copy` in place, also from one device to another."""
    call = Call(name, [target], [source], in_place=True)
    if target.device is source.device or (source.device is CPU and not source.ndim):
        return plan("map.copy", call)
    kinds = {device_of(name, [spec]).type for spec in (target, source)}
    transfer = routine(max(kinds - {"cpu"}), "transfers.copy")(target, source)
    return library(call, _resolving(transfer, 1))


def _resolving(launch: Launch, written: int) -> Launch:
    """The CPU's launcher does this natively."""
    return import_module("rushlight.engine.planning.conjugated").resolving(launch, written)


def without_waiting(function: Callable[..., Any], *arguments: Any) -> Any:
    """For `non_blocking`: the function's copies from and to pinned memory may outlast it."""
    return routine("cuda", "transfers.without_waiting")(function, *arguments)


@planner
def allocator(spec: Spec) -> Launch:
    """A function that returns a new tensor of this spec, uninitialised."""
    return plan("launch.nothing", Call("empty", [spec]))


def empty(spec: Spec) -> Tensor:
    tensor: Tensor = allocator(spec)()
    return tensor
