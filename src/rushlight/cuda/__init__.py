"""What programs ask about CUDA. None of it imports CuPy before a GPU is needed."""

from typing import Any, NoReturn

from rushlight.core import dtypes as _dtypes
from rushlight.cuda.devices import *  # noqa: F403
from rushlight.cuda.memory import *  # noqa: F403
from rushlight.cuda.random import *  # noqa: F403
from rushlight.cuda.streams import *  # noqa: F403
from rushlight.engine.cuda.runtime import OutOfMemoryError as OutOfMemoryError
from rushlight.engine.cuda.runtime import device_count as device_count
from rushlight.engine.ops.creation.constructors import tensor_type as _tensor_type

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


def is_current_stream_capturing() -> bool:
    """Whether a CUDA graph is being captured, which it never is while a program's code runs."""
    return False


def _unsupported(name: str) -> Any:
    def refuse(*args: Any, **kwargs: Any) -> NoReturn:
        raise NotImplementedError(
            f"cuda.{name} is not supported: `compile` makes CUDA graphs by itself"
        )

    return type(name, (), {"__new__": refuse}) if name[0].isupper() else refuse


CUDAGraph, graph, graph_pool_handle = map(_unsupported, ("CUDAGraph", "graph", "graph_pool_handle"))
