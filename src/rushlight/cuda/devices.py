"""Which GPUs there are, and which is current."""

from __future__ import annotations

from typing import Any, NamedTuple

from rushlight.core import devices
from rushlight.core.devices import as_device, defaults
from rushlight.engine.cuda import refusals, runtime
from rushlight.engine.runtime import tracing

__all__ = [
    "current_device",
    "device",
    "device_of",
    "get_arch_list",
    "get_device_capability",
    "get_device_name",
    "get_device_properties",
    "init",
    "ipc_collect",
    "is_available",
    "is_bf16_supported",
    "is_initialized",
    "is_tf32_supported",
    "set_device",
    "synchronize",
]


def chosen(given: Any = None) -> devices.device:
    """The GPU that an argument names, by default the current one. It must exist."""
    where = as_device(given, defaults.gpu)
    if where.type != "cuda":
        raise ValueError(f"expected a CUDA device, not {where}")
    runtime.use(where)
    return where


def is_available() -> bool:
    """Whether tensors can be put on a CUDA device."""
    return runtime.device_count() > 0


def is_initialized() -> bool:
    """Whether a CUDA device has been used."""
    return bool(runtime.used)


def init() -> None:
    """Load CuPy and find the current device, which otherwise happens at its first use."""
    chosen()


def ipc_collect() -> None:
    """Nothing to do: processes share no GPU memory."""
    chosen()


def current_device() -> int:
    """The index of the device that "cuda" means in this thread."""
    return chosen().index or 0


def _selects(given: Any) -> bool:
    return given is not None and not (isinstance(given, int) and given < 0)


def set_device(device: Any) -> None:
    """Choose the current device. A negative index changes nothing."""
    if _selects(device):
        defaults.gpu = chosen(device)


class device:
    """Selects a device for a block. A negative index or None selects nothing."""

    def __init__(self, device: Any) -> None:
        self.idx = chosen(device).index if _selects(device) else -1
        self._outer: list[devices.device] = []

    def __enter__(self) -> None:
        self._outer.append(defaults.gpu)
        set_device(self.idx)

    def __exit__(self, *exception: object) -> None:
        defaults.gpu = self._outer.pop()


class device_of(device):
    """Selects a tensor's device for a block, if that is a GPU."""

    def __init__(self, obj: Any) -> None:
        super().__init__(obj.device if obj.is_cuda else None)


def synchronize(device: Any = None) -> None:
    """Wait until all the work that is queued for a device has run."""
    tracing.refuse("it waits for a GPU")
    runtime.wait_for(chosen(device))
    refusals.raise_if_any()


class DeviceProperties(NamedTuple):
    name: str
    major: int
    minor: int
    total_memory: int
    multi_processor_count: int


def get_device_properties(device: Any = None) -> DeviceProperties:
    """A device's name, compute capability, memory and number of multiprocessors."""
    found = runtime.cupy().cuda.runtime.getDeviceProperties(chosen(device).index)
    numbers = (found[key] for key in ("major", "minor", "totalGlobalMem", "multiProcessorCount"))
    return DeviceProperties(found["name"].decode(), *numbers)


def get_device_name(device: Any = None) -> str:
    """Such as "NVIDIA H100 PCIe"."""
    return get_device_properties(device).name


def get_device_capability(device: Any = None) -> tuple[int, int]:
    """The major and the minor compute capability."""
    return get_device_properties(device)[1:3]


def is_tf32_supported() -> bool:
    """Whether the current device has TensorFloat-32."""
    return is_available() and get_device_capability() >= (8, 0)


def is_bf16_supported(including_emulation: bool = True) -> bool:
    """Whether the current device takes bfloat16. Older ones multiply its matrices slowly."""
    return is_available() if including_emulation else is_tf32_supported()


def get_arch_list() -> list[str]:
    """The architectures that kernels are compiled for. Each also serves later GPUs."""
    return [f"compute_{each}" for each in (70, 75, 80, 90)] if is_available() else []
