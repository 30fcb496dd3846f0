"""The door to the array library, for work that it does well: sorting, FFT and LAPACK."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from rushlight.core.devices import META
from rushlight.core.dtypes import as_dtype
from rushlight.core.plans import Launch, planner
from rushlight.core.spec import Spec
from rushlight.core.storage import BORROWED, OWNED
from rushlight.core.tensor import Tensor
from rushlight.engine.backend import device_of, routine
from rushlight.engine.planning.numpy_warnings import quietly as quietly
from rushlight.engine.runtime import tracing
from rushlight.engine.runtime.program import Action, Call
from rushlight.lazy import np

Array = Any


@planner
def viewer(spec: Spec) -> Launch:
    if device_of("conversion to an array", [spec]) is META:
        raise NotImplementedError("this needs a tensor's values, and a meta tensor has none")
    launch: Launch = routine(spec.device.type, "arrays.viewer")(spec)
    return launch


@planner
def adopter(access: int = BORROWED) -> Launch:
    """A function from an array to a tensor over its memory, and from anything else to None."""
    launch: Launch = routine("cpu", "arrays.adopter")(access)
    return launch


@planner
def list_reader(dtype: Any) -> Launch:
    """A fast function from nested lists to a CPU tensor, or to None for data that is unusual."""
    launch: Launch = routine("cpu", "lists.reader")(None if dtype is None else as_dtype(dtype))
    return launch


def to_array(tensor: Tensor) -> Array:
    """A new array over the tensor's memory. bfloat16 shows as uint16.

    Call `Storage.note_write` before writing through it. A conjugated view gives a read-only copy.
    """
    return viewer(tensor._spec)(tensor)


def from_array(array: Array, access: int = BORROWED) -> Tensor:
    """A tensor over the array's memory. Pass OWNED if nothing else will use that memory."""
    tensor: Tensor | None = adopter(access)(array)
    if tensor is not None:
        return tensor
    if is_on_gpu(array):
        return routine("cuda", "arrays.adopt")(array, access)
    return from_array(np.asarray(array), access)


def is_on_gpu(array: Any) -> bool:
    return hasattr(array, "__cuda_array_interface__")


def repeated_positions(counts: Array) -> Tensor:
    """0, 1, 2, …, each as often as its count says."""
    if is_on_gpu(counts):
        return from_array(routine("cuda", "arrays.repeated_positions")(counts), OWNED)
    return from_array(np.arange(len(counts), dtype=counts.dtype).repeat(counts), OWNED)


def computed(function: Callable[..., Any], tensors: tuple[Tensor, ...], options: Any) -> Any:
    """A NumPy function of the tensors' arrays, as a new contiguous tensor or a list of them."""
    specs = [tensor._spec for tensor in tensors]
    compute = _computer(*specs)
    if (listener := tracing.thread.listener) is None:
        return compute(function, tensors, options)

    def run(*given: Tensor) -> Any:
        made = compute(function, given, options)
        return tuple(made) if type(made) is list else made

    call = Call(getattr(function, "__name__", "an array function"), tracing.FOUND_BY_RUNNING, specs)
    made = listener.step(Action("library", run, call), tensors)
    return [*made] if type(made) is tuple else made


@planner
def _computer(*specs: Spec) -> Launch:
    for spec in specs:
        viewer(spec)  # refuses a meta tensor
    return routine(device_of("an array function", specs).type, "arrays.compute")
