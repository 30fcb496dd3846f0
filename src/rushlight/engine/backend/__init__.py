"""The door from ops to devices.

An op describes a Call and asks for a routine by name. The routine `"matmul.product"` on a CPU is
the function `product` in `engine/cpu/matmul/plan.py`; it runs once per plan and returns the launch.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from threading import get_ident
from typing import Any

from rushlight.core import plans
from rushlight.core.devices import CPU, META, device, strided
from rushlight.core.plans import Launch, planner
from rushlight.core.spec import Spec
from rushlight.core.storage import Storage
from rushlight.core.tensor import Tensor, make
from rushlight.engine.planning.conjugated import resolving
from rushlight.engine.planning.placement import LayoutError as LayoutError
from rushlight.engine.planning.placement import device_of as device_of
from rushlight.engine.planning.traits import Traits
from rushlight.engine.runtime.program import Call as Call
from rushlight.engine.runtime.program import Routine
from rushlight.engine.runtime.tracing import is_data, library, marked


@cache
def _find(kind: str, path: str) -> Any:
    """None if the device lacks it. Its file is imported on first use."""
    family, function = path.split(".")
    name = f"rushlight.engine.{kind}.{family}"
    if kind not in ("cpu", "cuda") or not (home := find_spec(name)):
        return None
    file = f"{name}.plan" if home.submodule_search_locations else name
    return getattr(import_module(file), function, None)


@cache
def routine(kind: str, path: str) -> Any:
    """A device's function."""
    if (found := _find(kind, path)) is None:
        raise NotImplementedError(f"{path} is not available on the {kind} device")
    return found


@cache
def offers(where: device, path: str) -> bool:
    """Whether a device has a routine for which other ops can stand in."""
    return where is META or _find(where.type, path) is not None


@cache
def traits(where: device) -> Traits:
    """How a device's routines differ from other devices'."""
    return _find(where.type, "traits.TRAITS") or Traits()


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
    launch = _on_device(path, call, *options, **named)
    if plans.memos and get_ident() in plans.memos and is_data(launch):
        launch = marked(launch, call, Routine(path, options, named))
    return wrapped(launch, path, call, *options) if wrappers and launch is not None else launch


def _learner(planner: plans.Planner) -> Launch:
    from rushlight.engine.runtime.templates.learning import Learner  # few programs need it

    return Learner(planner).plan


plans.runtime.learner = _learner

# While FLOPs are counted, what stands between each new launch and its callers.
wrappers: list[Callable[..., Launch]] = []


def wrapped(launch: Launch, path: str, call: Call, *options: Any) -> Launch:
    """For a launch that does a routine's work, even if by other means."""
    for wrap in wrappers:
        launch = wrap(launch, path, call, *options)
    return launch


def _on_device(path: str, call: Call, *options: Any, **named: Any) -> Launch:
    where = device_of(call.name, (*call.results, *call.operands))
    if where is META:
        return _pretend(call)
    launch: Launch = routine(where.type, path)(call, *options, **named)
    if launch is None or is_data(launch):
        return launch
    written = len(call.results) * call.in_place
    return library(call, launch if where is CPU else resolving(launch, written))


def plan_copy(name: str, target: Spec, source: Spec) -> Launch:
    """`map.copy` in place, also from one device to another."""
    call = Call(name, [target], [source], in_place=True)
    if target.device is source.device or (source.device is CPU and not source.ndim):
        return plan("map.copy", call)
    return library(call, resolving(_transfer(name, target, source), 1), is_sure=True)


def _transfer(name: str, target: Spec, source: Spec) -> Launch:
    """The source's device converts and packs, and the target's unpacks."""
    kinds = {device_of(name, [spec]).type for spec in (target, source)}
    move = routine(max(kinds - {"cpu"}), "transfers.move")
    arrival = target if target.is_dense and not target.first else target.fresh()
    departure = Spec(arrival.dtype, arrival.shape, arrival.strides, source.device)
    lies_so = source.dtype is arrival.dtype and source.shape == arrival.shape and not source.first
    lies_so = lies_so and source.follows(arrival.memory_order())
    pack = None if lies_so else plan("map.copy", Call("copy_", [departure], [source]))
    unpack = arrival is not target and plan("map.copy", Call("copy_", [target], [arrival], True))

    def launch(into: Tensor, tensor: Tensor) -> Tensor:
        if into._spec is not target or tensor._spec is not source:
            raise RuntimeError(f"copy_: planned for {[target, source]}, but launched with others")
        landing = empty(arrival) if unpack else into
        landing._storage.note_write()
        if target.numel:
            move(landing, pack(tensor) if pack else tensor)
        return unpack(into, landing) if unpack else into

    return launch


def without_waiting(function: Callable[..., Any], *arguments: Any) -> Any:
    """For `non_blocking`: the function's copies from and to pinned memory may outlast it."""
    return routine("cuda", "transfers.without_waiting")(function, *arguments)


def expose(storage: Storage, where: device) -> None:
    """Before a program is told the memory's address."""
    storage.expose()
    if where.type == "cuda":
        routine("cuda", "staging.finish")(where)


@planner
def allocator(spec: Spec) -> Launch:
    """A function that returns a new tensor of this spec, uninitialised."""
    return plan("launch.nothing", Call("empty", [spec]))


def empty(spec: Spec) -> Tensor:
    tensor: Tensor = allocator(spec)()
    return tensor
