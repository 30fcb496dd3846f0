"""Pickles an object as PyTorch would, and collects the memory that its tensors cover."""

from __future__ import annotations

import io
import pickle
from collections import OrderedDict
from functools import cache, lru_cache
from struct import pack
from types import FunctionType
from typing import Any, NamedTuple

from rushlight import _utils
from rushlight._quantized_tensor import QuantizedTensor, qscheme
from rushlight.core import devices, dtypes
from rushlight.core.shapes import Size
from rushlight.core.spec import Spec
from rushlight.core.storage import Storage
from rushlight.core.tensor import Tensor, alias, make
from rushlight.engine.backend.arrays import to_array
from rushlight.engine.ops.random.generators import Generator
from rushlight.engine.ops.sparse.tensor import SparseBase
from rushlight.engine.ops.tensor.storages import TYPE_NAMES, StorageBase, TypedStorage
from rushlight.nn.parameter import Parameter
from rushlight.serialization.names import _get_layout, is_ours, path_of

_Pickler: Any = pickle._Pickler
_ATOMS = {cls: _Pickler.dispatch[cls] for cls in (type(None), bool, int, float)}


class Block:
    """A block of memory, and the span of it, in bytes, that has to be saved."""

    def __init__(self, key: int, storage: Storage, device: devices.device, dtype: dtypes.dtype):
        self.key, self.device = key, device
        self.storage = storage.current_memory()  # stays where it is, should the original grow
        self.start, self.stop, self.alignment = storage.nbytes, 0, 1
        self.dtype = dtype if dtype in TYPE_NAMES else None  # None: saved as untyped bytes

    def cover(self, start: int, stop: int, dtype: dtypes.dtype) -> None:
        if dtype is not self.dtype:
            self.dtype = None
        if start < stop:
            self.alignment = max(self.alignment, dtype.itemsize)
            start = min(self.start, start)
            self.start, self.stop = start - start % self.alignment, max(self.stop, stop)

    @property
    def nbytes(self) -> int:
        return max(self.stop - self.start, 0)

    @property
    def count(self) -> int:
        return self.nbytes // (self.dtype or dtypes.uint8).itemsize

    def contents(self) -> memoryview:
        if not self.nbytes:
            return memoryview(b"")
        spec = Spec(dtypes.uint8, (self.nbytes,), (1,), self.device)
        return to_array(make(spec, self.storage, self.start).cpu()).data


def _integer(number: int) -> bytes:
    if number < 256:
        return pack("<cB", pickle.BININT1, number)
    if number < 1 << 31:
        return pack("<ci", pickle.BININT, number)
    return pack("<cBq", pickle.LONG1, 8, number)


def _text(text: str) -> bytes:
    return pack("<cI", pickle.BINUNICODE, len(text)) + text.encode("ascii")


def _tuple(*parts: bytes) -> bytes:
    return b"".join((pickle.MARK, *parts, pickle.TUPLE))


def _global(module: str, name: str) -> bytes:
    return pickle.GLOBAL + f"{module}\n{name}\n".encode()


@lru_cache(256)
def _geometry(spec: Spec) -> bytes:
    """A negative stride is left only on a dimension that has one element or none."""
    return _tuple(*map(_integer, spec.shape)) + _tuple(*map(_integer, map(abs, spec.strides)))


class _Splicer:
    """Spells out tensors and storages, which can be done only once every span is known."""

    def __init__(self, first_memo: int, is_legacy: bool) -> None:
        self.first_memo, self.view = first_memo, pickle.NONE if is_legacy else b""
        self.recalls: dict[tuple[str, str], bytes] = {}

    def named(self, *path: Any) -> bytes:
        if path in self.recalls:
            return self.recalls[path]
        place = pack("<I", self.first_memo + len(self.recalls))
        self.recalls[path] = pickle.LONG_BINGET + place
        return _global(*path) + pickle.LONG_BINPUT + place

    def storage(self, block: Block, kind: str = "") -> bytes:
        if block.dtype:
            cls = self.named("torch", f"{kind or TYPE_NAMES[block.dtype]}Storage")
        else:
            cls = self.named("torch.storage", "UntypedStorage")
        where = _text(str(block.key)) + _text(str(block.device))
        parts = _text("storage"), cls, where, _integer(block.count), self.view
        return _tuple(*parts) + pickle.BINPERSID

    def whole(self, block: Block, dtype: dtypes.dtype) -> bytes:
        if dtype not in (block.dtype, dtypes.uint8):
            raise RuntimeError(
                f"save: can't save a typed storage of {dtype} that has no class of its own, or "
                "that is also viewed as another dtype; save its untyped() instead"
            )
        return self.storage(block)

    def rebuilder(self, block: Block, *window: Any) -> bytes:
        return self.named("torch._utils", f"_rebuild_tensor_v{2 if block.dtype else 3}")

    def arguments(self, block: Block, spec: Spec, offset: int, requires_grad: bool) -> bytes:
        return _tuple(
            self.storage(block),
            _integer(offset - block.start // spec.dtype.itemsize if spec.numel else 0),
            _geometry(spec),
            pickle.NEWTRUE if requires_grad else pickle.NEWFALSE,
            self.named("collections", "OrderedDict") + pickle.EMPTY_TUPLE + pickle.REDUCE,
            b"" if block.dtype else self.named("torch", spec.dtype.name),
        )

    def tensor(self, *window: Any) -> bytes:
        return self.rebuilder(*window) + self.arguments(*window) + pickle.REDUCE


class _Gap(NamedTuple):
    """Stands in an object for what the splicer will spell out."""

    spell: Any
    window: tuple[Any, ...]


class _Saving(_Pickler):  # type: ignore[misc]
    """Python's own pickler, since the native one insists on importing each path that it writes."""

    def dump_checkpoint(self, obj: Any, file: io.BytesIO, is_legacy: bool) -> tuple[bytes, Any]:
        self.write, self.tell = file.write, file.tell  # no frames: they would count our gaps
        self.blocks: dict[tuple[int, int], Block] = {}
        self.gaps: list[tuple[Any, ...]] = []  # a position, a method of _Splicer and its arguments
        if self.proto >= 2:
            self.write(pack("<cB", pickle.PROTO, self.proto))
        self.save(obj)
        data, splicer = file.getbuffer(), _Splicer(len(self.memo), is_legacy)
        parts: list[Any] = []
        done = 0
        for position, spell, *arguments in self.gaps:
            parts += data[done:position], spell(splicer, *arguments)
            done = position
        return b"".join([*parts, data[done:], pickle.STOP]), list(self.blocks.values())

    def put(self, place: int) -> bytes:
        """Every place is explicit, so that the splicer's don't shift those after them."""
        if place < 256:
            return pack("<cB", pickle.BINPUT, place)
        return pack("<cI", pickle.LONG_BINPUT, place)

    def save(self, obj: Any, save_persistent_id: bool = True) -> None:
        cls = type(obj)
        if cls in _ATOMS:
            _ATOMS[cls](self, obj)
        elif id(obj) in self.memo:
            self.write(self.get(self.memo[id(obj)][0]))
        elif cls is str:
            self.save_str(obj)
        elif issubclass(cls, Tensor) and _class_of(obj).__reduce_ex__ is Tensor.__reduce_ex__:
            self._save_tensor(obj)
        elif cls is _Gap:
            self.gaps.append((self.tell(), obj.spell, *obj.window))
        elif issubclass(cls, StorageBase):
            if obj.device is devices.META:
                raise RuntimeError("save: a storage on the meta device has no data")
            block = self._block(obj._storage, obj.device, obj.dtype)
            if cls is not TypedStorage:
                block.dtype = None
            block.cover(0, obj.size() * obj.dtype.itemsize, obj.dtype)
            self.gaps.append((self.tell(), _Splicer.whole, block, obj.dtype))
            self.memoize(obj)
        elif cls is QuantizedTensor:
            self._save_quantized(obj)
        elif issubclass(cls, (dtypes.dtype, devices.memory_format, qscheme)):
            self.write(_global("torch", obj.name))
        elif cls is devices.layout:
            self.save_reduce(_get_layout, (str(obj),), obj=obj)
        elif cls is Size:
            self.save_reduce(Size, (tuple(obj),), obj=obj)
        elif cls is Generator:
            state = obj.initial_seed(), None, obj.get_state()
            self.save_reduce(Generator, (obj.device,), state, obj=obj)
        elif issubclass(cls, (type, FunctionType)) and is_ours(obj):
            self._save_ours(obj)
        else:
            super().save(obj, save_persistent_id)

    def _save_ours(self, obj: Any) -> None:
        module, name = path_of(obj)
        owner, _, member = name.rpartition(".")
        if "<" in name:
            raise pickle.PicklingError(f"save: can't pickle the local object {name}")
        self.write(_global("builtins", "getattr") if owner else b"")
        self.write(_global(module, owner or name))
        if owner:
            self.write(_text(member) + pickle.TUPLE2 + pickle.REDUCE)
        self.memoize(obj)

    def _block(self, storage: Storage, device: devices.device, dtype: dtypes.dtype) -> Block:
        identity = id(storage.owner), storage.address  # `.data` has a Storage of its own
        if identity not in self.blocks:
            self.blocks[identity] = Block(len(self.blocks), storage, device, dtype)
        return self.blocks[identity]

    def _window(self, tensor: Tensor) -> tuple[Any, ...]:
        """Note the memory that a tensor covers, and return what the splicer needs to know."""
        kept = alias(tensor).contiguous() if tensor._spec.first < 0 else tensor  # as PyTorch needs
        spec, offset = kept._spec, kept._offset
        block = self._block(kept._storage, spec.device, spec.dtype)
        start = offset * spec.dtype.itemsize
        block.cover(start, start + spec.nbytes, spec.dtype)
        return block, spec, offset, tensor.requires_grad

    def _save_quantized(self, tensor: QuantizedTensor) -> None:
        block, spec, *_ = self._window(tensor.int_repr())
        storage = _Gap(_Splicer.storage, (block, "QInt8"))
        hooks: OrderedDict[int, Any] = OrderedDict()
        args = storage, 0, spec.shape, spec.strides, tensor._quantizer, False, hooks
        self.save_reduce(_utils._rebuild_qtensor, args, obj=tensor)

    def _save_tensor(self, tensor: Tensor) -> None:
        cls, spec = _class_of(tensor), tensor._spec
        state = tensor.__getstate__() if cls is not Tensor or vars(tensor) else None
        is_plain = cls is Tensor and not state
        if cls is not Tensor and issubclass(cls, Parameter):
            rebuild = _utils._rebuild_parameter_with_state if state else _utils._rebuild_parameter
            data = alias(tensor) if spec.layout is devices.strided else tensor.detach()
            args: tuple[Any, ...] = data, tensor.requires_grad, OrderedDict(), state
            self.save_reduce(rebuild, args if state else args[:3], obj=tensor)
        elif spec.layout is not devices.strided or spec.device is devices.META:
            function, parts = _reduced(tensor)
            if not is_plain:
                function, parts = _utils._rebuild_from_type_v2, (function, cls, parts, state)
            self.save_reduce(function, parts, obj=tensor)
        elif is_plain:
            self.gaps.append((self.tell(), _Splicer.tensor, *self._window(tensor)))
            self.memoize(tensor)
        else:
            window = self._window(tensor)
            function, parts = _Gap(_Splicer.rebuilder, window), _Gap(_Splicer.arguments, window)
            self.save_reduce(
                _utils._rebuild_from_type_v2, (function, cls, parts, state), obj=tensor
            )


def _class_of(tensor: Tensor) -> type[Tensor]:
    """A sparse tensor's own class is derived from the one that it was made as."""
    return tensor._public_class if isinstance(tensor, SparseBase) else type(tensor)


def _reduced(tensor: Tensor) -> tuple[Any, tuple[Any, ...]]:
    """A tensor that has no storage to write."""
    spec = tensor._spec
    if not isinstance(tensor, SparseBase):
        args = spec.dtype, spec.shape, tuple(map(abs, spec.strides)), tensor.requires_grad
        return _utils._rebuild_meta_tensor_no_storage, args
    values = alias(tensor._entries).requires_grad_(tensor.requires_grad)
    parts = *map(alias, tensor._pattern), values, spec.size
    if tensor.is_sparse:
        parts += (tensor.is_coalesced(),)
    return _utils._rebuild_sparse_tensor, (spec.layout, parts)


@cache
def _over(base: type) -> Any:
    return _Saving if base is _Pickler else type("Pickler", (_Saving, base), {})


def pickled(obj: Any, pickle_module: Any, protocol: Any, is_legacy: bool) -> tuple[bytes, Any]:
    """The pickle, and the Blocks that it names by their places in the list."""
    file, theirs = io.BytesIO(), pickle_module.Pickler
    if issubclass(theirs, _Pickler):  # such as dill's
        pickler = _over(theirs)(file, protocol)
    else:
        pickler = _Saving(file, protocol)
        if theirs is not pickle.Pickler:  # such as cloudpickle's, which lends its reducers
            lender = theirs(io.BytesIO(), protocol)
            for hook in ("reducer_override", "dispatch_table"):
                if hasattr(lender, hook):
                    setattr(pickler, hook, getattr(lender, hook))
    return pickler.dump_checkpoint(obj, file, is_legacy)
