"""The memory under tensors. The typed classes are kept for older programs and files."""

from rushlight.core import dtypes as _dtypes
from rushlight.engine.ops.tensor.storages import TypedStorage, UntypedStorage
from rushlight.engine.ops.tensor.storages import storage_type as _storage_type

__all__ = [
    "BFloat16Storage",
    "BoolStorage",
    "ByteStorage",
    "CharStorage",
    "ComplexDoubleStorage",
    "ComplexFloatStorage",
    "DoubleStorage",
    "FloatStorage",
    "HalfStorage",
    "IntStorage",
    "LongStorage",
    "ShortStorage",
    "StorageBase",
    "TypedStorage",
    "UntypedStorage",
    "is_storage",
]

StorageBase = UntypedStorage  # in PyTorch, a typed storage is not one
DoubleStorage = _storage_type(_dtypes.float64)
FloatStorage = _storage_type(_dtypes.float32)
HalfStorage = _storage_type(_dtypes.float16)
BFloat16Storage = _storage_type(_dtypes.bfloat16)
LongStorage = _storage_type(_dtypes.int64)
IntStorage = _storage_type(_dtypes.int32)
ShortStorage = _storage_type(_dtypes.int16)
CharStorage = _storage_type(_dtypes.int8)
ByteStorage = _storage_type(_dtypes.uint8)
BoolStorage = _storage_type(_dtypes.bool_)
ComplexFloatStorage = _storage_type(_dtypes.complex64)
ComplexDoubleStorage = _storage_type(_dtypes.complex128)


def is_storage(obj: object) -> bool:
    """Whether `obj` is a typed or an untyped storage."""
    return isinstance(obj, (TypedStorage, UntypedStorage))
