"""What programs ask about CUDA. rushlight has no CUDA backend."""

from rushlight.core import dtypes as _dtypes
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
