"""What programs ask about CUDA. rushlight has no CUDA backend."""

from typing import Any, NoReturn

from rushlight.core import dtypes as _dtypes
from rushlight.exports import extend
from rushlight.ops.typed import tensor_type as _tensor_type

DoubleTensor = _tensor_type(_dtypes.float64, "cuda")
FloatTensor = _tensor_type(_dtypes.float32, "cuda")
HalfTensor = _tensor_type(_dtypes.float16, "cuda")
BFloat16Tensor = _tensor_type(_dtypes.bfloat16, "cuda")
LongTensor = _tensor_type(_dtypes.int64, "cuda")
IntTensor = _tensor_type(_dtypes.int32, "cuda")
ShortTensor = _tensor_type(_dtypes.int16, "cuda")
CharTensor = _tensor_type(_dtypes.int8, "cuda")
ByteTensor = _tensor_type(_dtypes.uint8, "cuda")
BoolTensor = _tensor_type(_dtypes.bool_, "cuda")


def device_count() -> int:
    """The number of CUDA devices that rushlight can use."""
    return 0


def is_available() -> bool:
    """Whether tensors can be put on a CUDA device."""
    return device_count() > 0


def is_initialized() -> bool:
    """Whether a CUDA device has been used."""
    return False


def is_bf16_supported(including_emulation: bool = True) -> bool:
    """Whether the current device computes in bfloat16."""
    return False


def is_tf32_supported() -> bool:
    """Whether the current device has TensorFloat-32."""
    return False


def is_current_stream_capturing() -> bool:
    """Whether a CUDA graph is being recorded."""
    return False


def get_arch_list() -> list[str]:
    """The architectures that kernels can be compiled for."""
    return []


def get_rng_state_all() -> list[Any]:
    """The state of each device's generator."""
    return []


def set_rng_state_all(new_states: Any) -> None:
    """Restore each device's generator; there are none."""


def manual_seed(seed: int) -> None:
    """Seed the generators of the devices; there are none."""


def seed() -> None:
    """Seed the generators of the devices at random; there are none."""


def empty_cache() -> None:
    """Release the devices' idle memory; there is none."""


def memory_allocated(device: Any = None) -> int:
    """The bytes of device memory in use."""
    return 0


def memory_stats(device: Any = None) -> dict[str, int]:
    """The allocator's counters."""
    return {}


manual_seed_all, seed_all = manual_seed, seed
max_memory_allocated = memory_reserved = max_memory_reserved = memory_allocated


def _needing_a_device(name: str) -> Any:
    def refuse(*args: Any, **kwargs: Any) -> NoReturn:
        raise AssertionError(f"cuda.{name} needs a CUDA device, and rushlight has none")

    return type(name, (), {"__new__": refuse}) if name[0].isupper() else refuse


class OutOfMemoryError(RuntimeError):
    """A device has too little memory left."""


class device:
    """Selects a device for a block. A negative index or None selects nothing."""

    def __init__(self, device: Any) -> None:
        self.idx = -1 if device is None else device

    def __enter__(self) -> None:
        set_device(self.idx)

    def __exit__(self, *exception: object) -> None:
        pass


def set_device(device: Any) -> None:
    """Choose the current device. A negative index changes nothing."""
    if not isinstance(device, int) or device >= 0:
        _needing_a_device("set_device")()


get_rng_state, set_rng_state = map(_needing_a_device, ("get_rng_state", "set_rng_state"))
globals().update(
    (name, _needing_a_device(name))
    for name in (
        "CUDAGraph Event Stream StreamContext current_device current_stream default_stream "
        "get_device_capability get_device_name get_device_properties graph "
        "graph_pool_handle init initial_seed ipc_collect mem_get_info memory_summary "
        "reset_max_memory_allocated reset_peak_memory_stats set_stream stream "
        "synchronize"
    ).split()
)
extend(__name__)
