"""The memory under tensors, as users see it: `UntypedStorage`, `TypedStorage` and `set_`."""

from __future__ import annotations

import os
from collections.abc import Iterator
from operator import index
from typing import Any, Self

from rushlight.core import devices, dtypes
from rushlight.core.conjugated import underlying
from rushlight.core.devices import CPU, as_device, strided
from rushlight.core.dtypes import as_dtype
from rushlight.core.shapes import Shape, as_shape
from rushlight.core.spec import Spec
from rushlight.core.storage import OWNED, Storage
from rushlight.core.tensor import Number, Tensor, make, rebind
from rushlight.engine import backend
from rushlight.engine.backend.arrays import from_array
from rushlight.engine.dispatch.registry import method
from rushlight.engine.graph.recording import is_recorded
from rushlight.engine.ops.creation.sequences import read_sequence
from rushlight.engine.ops.shape.copying import clone, convert
from rushlight.engine.ops.shape.resizing import grow, repoint
from rushlight.engine.ops.tensor.interop import bytes_of
from rushlight.engine.runtime import tracing

# What goes before "Tensor" and "Storage" in the names of the typed classes.
TYPE_NAMES = {
    dtypes.float64: "Double",
    dtypes.float32: "Float",
    dtypes.float16: "Half",
    dtypes.bfloat16: "BFloat16",
    dtypes.int64: "Long",
    dtypes.int32: "Int",
    dtypes.int16: "Short",
    dtypes.int8: "Char",
    dtypes.uint8: "Byte",
    dtypes.bool_: "Bool",
    dtypes.complex64: "ComplexFloat",
    dtypes.complex128: "ComplexDouble",
}


class StorageBase:
    """A block of memory, read as a vector of one dtype."""

    dtype: dtypes.dtype
    device: devices.device
    _storage: Storage
    is_sparse = False

    def _create(self, dtype: dtypes.dtype, source: Any, device: Any) -> None:
        where = as_device(device, CPU)
        if hasattr(source, "__len__"):
            vector = convert(read_sequence(source, dtype), dtype, where)
        else:
            vector = backend.empty(Spec(dtype, [index(source)], None, where))
        self.dtype, self.device, self._storage = dtype, where, vector._storage

    @classmethod
    def over(cls, storage: Storage, dtype: dtypes.dtype, device: devices.device = CPU) -> Self:
        """An instance that shares the memory of a tensor's `_storage`."""
        made = object.__new__(cls)
        made.dtype, made.device, made._storage = dtype, device, storage
        return made

    @classmethod
    def _holding(cls, vector: Tensor) -> Self:
        return cls.over(vector._storage, vector.dtype, vector.device)

    def elements(self) -> Tensor:
        """A vector over all of the memory."""
        tracing.refuse("it uses a storage")
        return make(Spec(self.dtype, [self.size()], None, self.device), self._storage)

    def size(self) -> int:
        return self._storage.nbytes // self.dtype.itemsize

    __len__ = size

    def nbytes(self) -> int:
        return self._storage.nbytes

    def __sizeof__(self) -> int:
        return super().__sizeof__() + self._storage.nbytes

    def element_size(self) -> int:
        return self.dtype.itemsize

    def data_ptr(self) -> int:
        backend.expose(self._storage, self.device)
        return self._storage.address if self._storage.nbytes else 0

    @property
    def is_cuda(self) -> bool:
        return self.device.type == "cuda"

    def resizable(self) -> bool:
        return self._storage.origin.access == OWNED

    def share_memory_(self) -> Self:
        self.elements().share_memory_()
        return self

    def _new_shared(self, size: int, *, device: Any = None) -> Self:
        """Another block like this, in shared memory. Collate functions build their batches there."""
        blank = backend.empty(Spec(self.dtype, [size], None, as_device(device, CPU)))
        return self._holding(blank).share_memory_()

    def is_shared(self) -> bool:
        return self.elements().is_shared()

    def untyped(self) -> UntypedStorage:
        return UntypedStorage.over(self._storage, dtypes.uint8, self.device)

    def tolist(self) -> list[Any]:
        return list(self.elements().tolist())

    def __iter__(self) -> Iterator[Any]:
        return iter(self.tolist())

    def _at(self, position: Any) -> Tensor:
        size = self.size()
        if not -size <= index(position) < size:
            raise IndexError(f"index {position} is out of range for a storage of size {size}")
        return make(Spec(self.dtype, (), None, self.device), self._storage, index(position) % size)

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, slice):
            raise RuntimeError("only an UntypedStorage can be sliced")
        return self._at(key).item()

    def __setitem__(self, key: Any, value: Number) -> None:
        (self.elements()[key] if isinstance(key, slice) else self._at(key)).fill_(value)

    def fill_(self, value: Number) -> Self:
        self.elements().fill_(value)
        return self

    def copy_(self, source: StorageBase, non_blocking: bool | None = None) -> Self:
        target, origin = self.untyped().elements(), source.untyped().elements()
        if target.shape != origin.shape:
            raise RuntimeError(
                f"copy_: can't copy {len(origin)} bytes into a storage of {len(target)}"
            )
        target.copy_(origin)
        return self

    def resize_(self, size: int) -> Self:
        """Grow to `size` elements. Shrinking would leave tensors pointing at nothing."""
        if index(size) < self.size():
            raise NotImplementedError(f"resize_: a storage of size {self.size()} can't shrink")
        if size > self.size():
            grow(self.elements(), index(size))
        return self

    def clone(self) -> Self:
        return self._holding(clone(self.elements()))

    __copy__ = clone

    def cpu(self) -> Self:
        return self._holding(convert(self.elements(), self.dtype, CPU))

    def __reduce__(self) -> tuple[Any, ...]:
        return self._holding, (self.elements(),)

    def _shown(self, details: str) -> str:
        lines = ["..."] if self.device is devices.META else [f" {each}" for each in self]
        label = f"[torch.storage.{type(self).__name__}({details}) of size {self.size()}]"
        return "\n".join([*(lines or [" "]), label])


def _mapped(filename: Any, shared: bool, nbytes: int) -> Storage:
    import mmap

    if not nbytes:
        return backend.empty(Spec(dtypes.uint8, [0]))._storage
    try:
        descriptor = os.open(filename, os.O_RDWR | os.O_CREAT if shared else os.O_RDONLY, 0o600)
        with open(descriptor, "r+b" if shared else "rb") as file:
            if shared and os.fstat(descriptor).st_size < nbytes:
                file.truncate(nbytes)
            access = mmap.ACCESS_WRITE if shared else mmap.ACCESS_COPY
            memory = mmap.mmap(descriptor, nbytes, access=access)
    except (OSError, ValueError, OverflowError) as error:
        raise RuntimeError(f"from_file: can't map {nbytes} bytes of {filename}: {error}") from None
    storage = from_array(bytes_of("from_file", memory))._storage
    return storage if shared else storage.privately_mapped()


def _copied(buffer: Any, byte_order: str, count: int, offset: int, dtype: dtypes.dtype) -> Storage:
    if byte_order not in ("native", "little", "big"):
        raise ValueError(f"from_buffer: byte_order is native, little or big, not {byte_order!r}")
    memory = bytes_of("from_buffer", buffer)
    stop = len(memory) if count < 0 else offset + count * dtype.itemsize
    if not 0 <= offset <= stop <= len(memory) or (stop - offset) % dtype.itemsize:
        raise ValueError(
            f"from_buffer: bytes {offset}:{stop} of {len(memory)} are not {dtype} elements"
        )
    components = memory[offset:stop].reshape(-1, dtype.element.bytes)
    ordered = components[:, ::-1] if byte_order == "big" else components
    return from_array(ordered.copy(), OWNED)._storage


class UntypedStorage(StorageBase):
    """A block of bytes, made from their number or from a sequence of them."""

    __module__ = "rushlight.storage"

    def __init__(self, source: Any = 0, /, *, device: Any = None) -> None:
        self._create(dtypes.uint8, list(source) if isinstance(source, bytes) else source, device)

    @classmethod
    def from_file(cls, filename: Any, shared: bool = False, nbytes: int = 0) -> UntypedStorage:
        """The start of a file, mapped into memory. Writes reach the file only if `shared`."""
        return cls.over(_mapped(filename, shared, nbytes), dtypes.uint8)

    @classmethod
    def from_buffer(
        cls,
        buffer: Any,
        byte_order: str = "native",
        count: int = -1,
        offset: int = 0,
        dtype: dtypes.dtype = dtypes.uint8,
    ) -> UntypedStorage:
        """A copy of a buffer's elements, in this machine's byte order."""
        return cls.over(_copied(buffer, byte_order, count, offset, dtype), dtypes.uint8)

    def __getitem__(self, key: Any) -> Any:
        if not isinstance(key, slice):
            return super().__getitem__(key)
        whole = self._storage
        chosen = range(whole.nbytes)[key]
        if chosen.step != 1:
            raise RuntimeError(f"a storage can be sliced only with a step of 1, not {chosen.step}")
        return self.over(whole.part(chosen.start, len(chosen)), self.dtype, self.device)

    def type(self) -> str:
        return "torch.storage.UntypedStorage"

    def __repr__(self) -> str:
        return self._shown(f"device={self.device}")


class TypedStorage(StorageBase):
    """A block of elements of one dtype, made from their number, a sequence or `wrap_storage`."""

    __module__ = "rushlight.storage"

    def __init__(
        self,
        source: Any = 0,
        /,
        *,
        wrap_storage: UntypedStorage | None = None,
        dtype: dtypes.dtype | None = None,
        device: Any = None,
        _internal: bool = False,
    ) -> None:
        if wrap_storage is None:
            self._create(as_dtype(dtype), source, device)
        elif not isinstance(wrap_storage, UntypedStorage):
            raise TypeError(f"wrap_storage must be an UntypedStorage, not {type(wrap_storage)}")
        elif dtype is None or device is not None or source:
            raise RuntimeError(
                "TypedStorage: wrap_storage goes with a dtype, and with nothing else"
            )
        else:
            self.dtype, self.device = as_dtype(dtype), wrap_storage.device
            self._storage = wrap_storage._storage

    @property
    def _untyped_storage(self) -> UntypedStorage:
        return self.untyped()

    def type(self) -> str:
        name = TYPE_NAMES.get(self.dtype)
        return f"torch.{name}Storage" if name else "torch.storage.TypedStorage"

    def __repr__(self) -> str:
        return self._shown(f"dtype={self.dtype}, device={self.device}")


class StorageType(type):
    """The class of `FloatStorage` and its kin, which make and recognise a TypedStorage."""

    dtype: dtypes.dtype

    def __call__(cls, *source: Any, wrap_storage: UntypedStorage | None = None) -> TypedStorage:
        return TypedStorage(*source, wrap_storage=wrap_storage, dtype=cls.dtype)

    def __instancecheck__(cls, instance: Any) -> bool:
        return isinstance(instance, TypedStorage) and instance.dtype is cls.dtype

    def from_file(cls, filename: Any, shared: bool = False, size: int = 0) -> TypedStorage:
        return TypedStorage.over(_mapped(filename, shared, size * cls.dtype.itemsize), cls.dtype)

    def from_buffer(
        cls, buffer: Any, byte_order: str = "native", count: int = -1, offset: int = 0
    ) -> TypedStorage:
        return TypedStorage.over(_copied(buffer, byte_order, count, offset, cls.dtype), cls.dtype)


def storage_type(dtype: dtypes.dtype) -> StorageType:
    members = {"dtype": dtype, "__module__": "rushlight"}
    return StorageType(f"{TYPE_NAMES[dtype]}Storage", (), members)


def _memory(name: str, input: Tensor) -> Storage:
    tracing.refuse("it asks for a tensor's storage")
    if input._spec.layout is not strided:
        raise NotImplementedError(f"{name}: a sparse tensor has no single storage")
    return underlying(input._storage)


@method
def untyped_storage(input: Tensor) -> Any:
    """The bytes that this tensor and its views share."""
    return UntypedStorage.over(_memory("untyped_storage", input), dtypes.uint8, input._spec.device)


@method
def storage(input: Tensor) -> Any:
    """The elements that this tensor and its views share."""
    return TypedStorage.over(_memory("storage", input), input._spec.dtype, input._spec.device)


def _window(origin: Tensor, offset: int, shape: Shape, strides: Shape | None) -> Tensor:
    """A tensor over the storage of `origin`, which grows if it is too short."""
    if offset < 0 or (strides and (len(strides) != len(shape) or min(strides) < 0)):
        raise RuntimeError(
            f"set_: offset {offset} and strides {strides} are invalid for the size {list(shape)}"
        )
    spec = origin._spec.viewed(shape, strides or None)
    needed = offset + spec.last + 1
    if spec.numel and needed * spec.dtype.itemsize > origin._storage.nbytes:
        grow(origin, needed)
    return make(spec, origin._storage, offset)


@method
def set_(
    input: Tensor,
    source: Any = None,
    storage_offset: int = 0,
    size: Any = None,
    stride: Any = None,
) -> Tensor:
    """Point the tensor at the memory of a tensor or a storage, or else at none."""
    spec = input._spec
    if is_recorded(input, source):
        raise RuntimeError(
            "set_: can't be recorded; call it under no_grad if a tensor requires grad"
        )
    if source is None:
        source = backend.empty(spec.fresh(shape=[0]))
    elif isinstance(source, UntypedStorage):
        source = TypedStorage(wrap_storage=source, dtype=spec.dtype)
    origin = source.elements() if isinstance(source, StorageBase) else source
    if (origin._spec.dtype, origin._spec.device) != (spec.dtype, spec.device):
        raise RuntimeError(
            f"set_: a {spec.dtype} tensor on {spec.device} can't take "
            f"{origin.dtype} memory on {origin.device}"
        )
    _memory("set_", input), _memory("set_", origin)
    if size is not None:
        strides = None if stride is None else as_shape("set_", [stride])
        offset = origin._offset + index(storage_offset)
        origin = _window(origin, offset, as_shape("set_", [size]), strides)
    elif storage_offset or stride is not None:
        raise TypeError("set_: storage_offset and stride need a size")
    input.data = origin  # settles the tensor's history, but would hide writes from the source's
    # An empty tensor has no values that a graph could miss, so the source's graphs are spared.
    (repoint if spec.numel else rebind)(input, origin._spec, origin._storage, origin._offset)
    return input


@method
def is_set_to(input: Tensor, tensor: Tensor) -> bool:
    """Whether both are the same view of the same memory."""
    tracing.refuse("it asks where tensors lie in memory")
    ours, theirs = (
        (each._storage.address or id(each._storage), each._offset, each._spec)
        for each in (input, tensor)
    )
    return ours == theirs
