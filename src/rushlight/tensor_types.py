"""`FloatTensor` and its kin."""

from rushlight.core import dtypes as _dtypes
from rushlight.engine.ops.creation.constructors import tensor_type as _tensor_type

DoubleTensor = _tensor_type(_dtypes.float64)
FloatTensor = _tensor_type(_dtypes.float32)
HalfTensor = _tensor_type(_dtypes.float16)
BFloat16Tensor = _tensor_type(_dtypes.bfloat16)
LongTensor = _tensor_type(_dtypes.int64)
IntTensor = _tensor_type(_dtypes.int32)
ShortTensor = _tensor_type(_dtypes.int16)
CharTensor = _tensor_type(_dtypes.int8)
ByteTensor = _tensor_type(_dtypes.uint8)
BoolTensor = _tensor_type(_dtypes.bool_)
