"""The general reader of nested sequences. It takes whatever the native reader declines."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from itertools import islice
from operator import index
from typing import Any

from rushlight.core import dtypes
from rushlight.core.devices import CPU
from rushlight.core.plans import planner
from rushlight.core.promotion import joint_dtype, scalar_dtype
from rushlight.core.shapes import Shape
from rushlight.core.spec import MAX_DIMS, Spec
from rushlight.core.storage import OWNED
from rushlight.core.tensor import Tensor, alias, number_kind
from rushlight.engine import backend
from rushlight.engine.backend.arrays import Array, from_array, quietly, to_array
from rushlight.engine.ops.shape.copying import convert
from rushlight.lazy import np

_WORTH_PROBING = 1 << 24


@planner
def is_sequence(cls: type) -> bool:
    """Whether instances hold their items by position. Text is never numeric data."""
    ordered = hasattr(cls, "__len__") and hasattr(cls, "__getitem__")
    return ordered and not issubclass(cls, (str, bytes, Mapping, np.generic))


def unwrapped(data: Any) -> Any:
    """Another library's array or table as NumPy's, since iterating it may give labels."""
    cls = type(data)
    foreign = hasattr(cls, "__array__") and is_sequence(cls) and not issubclass(cls, Tensor)
    return np.asarray(data) if foreign else data


def as_list(sequence: Any) -> list[Any]:
    """The items of a sequence that is no list, which need not end its iteration by itself."""
    length = len(sequence)
    _probe(Spec(dtypes.int64, [length]))
    return list(islice(sequence, length))


def _probe(spec: Spec) -> None:
    """Raises at once if memory can't hold the result, as ranges and repeated rows may ask."""
    if spec.numel > _WORTH_PROBING:
        backend.empty(spec)


def _guess_shape(data: Any) -> Shape:
    """The shape that the first element at each level suggests."""
    shape: list[int] = []
    while is_sequence(type(data)) and len(shape) <= MAX_DIMS:
        data = unwrapped(data)
        if isinstance(data, (Tensor, np.ndarray)):
            shape += () if isinstance(data, Tensor) and data.numel() == 1 else data.shape
            break
        shape.append(len(data))
        data = next(iter(data), None)
    if len(shape) > MAX_DIMS:
        raise ValueError(f"tensor: the data contains itself, or nests over {MAX_DIMS} levels deep")
    if shape and isinstance(data, str):
        raise ValueError(f"tensor: expected numbers, but found the string {data[:20]!r}")
    return tuple(shape)


class _Gatherer:
    """Checks the data against a shape, and collects it as lists of numbers and as arrays."""

    def __init__(self, shape: Shape) -> None:
        self.shape = shape
        self.pieces: list[Any] = []
        self.classes: set[type] = set()
        self.dtypes: set[dtypes.dtype] = set()

    def add(self, data: Any, dim: int) -> None:
        data, wanted = unwrapped(data), self.shape[dim:]
        if isinstance(data, (Tensor, np.ndarray)):
            if tuple(data.shape) != wanted:
                raise ValueError(
                    f"tensor: the data is ragged: expected shape {list(wanted)} from dimension "
                    f"{dim} on, but found {list(data.shape)}"
                )
            self.pieces.append(self._as_array(data))
            return
        if not is_sequence(type(data)):
            raise TypeError(
                f"tensor: expected a sequence at dimension {dim}, but found {type(data).__name__}"
            )
        items = list(islice(data, wanted[0] + 1))  # a copy, which no other code can change
        if len(items) != wanted[0]:
            raise ValueError(
                f"tensor: the data is ragged: expected length {wanted[0]} at dimension {dim}, "
                f"but found {len(data)}"
            )
        if len(wanted) == 1:
            self.add_numbers(items)
            return
        for item in items:
            self.add(item, dim + 1)

    def add_numbers(self, items: list[Any]) -> None:
        classes = set(map(type, items))
        if not all(map(number_kind, classes)):
            items = [self._as_number(item, classes) for item in items]
        self.classes |= classes
        if self.pieces and type(self.pieces[-1]) is list:
            self.pieces[-1] += items
        else:
            self.pieces.append(items)

    def _as_array(self, data: Any) -> Array:
        if isinstance(data, Tensor):
            self.dtypes.add(data.dtype)
            return to_array(convert(alias(data), dtypes.widened(data.dtype), CPU))
        if data.dtype.kind == "U":
            raise ValueError("tensor: expected numbers, but found an array of strings")
        self.dtypes.add(dtypes.from_numpy(data.dtype))
        return data

    def _as_number(self, item: Any, classes: set[type]) -> Any:
        cls = type(item)
        if isinstance(item, Tensor) and item.numel() == 1:
            classes.discard(cls)
            self.dtypes.add(item.dtype)
            return item.item()
        if isinstance(item, np.ndarray) and not item.ndim:
            classes.discard(cls)
            return self._as_array(item).item()
        if is_sequence(cls) or isinstance(item, (str, bytes)):
            raise TypeError(
                f"tensor: expected a number after {len(self.shape)} dimensions, "
                f"but found {cls.__name__}"
            )
        return item

    def _dtypes(self) -> Iterator[dtypes.dtype]:
        yield from self.dtypes
        for cls in self.classes:
            kind = number_kind(cls)
            if kind is None:
                raise RuntimeError(f"tensor: {cls.__name__} is not a number, so it has no dtype")
            yield _dtype_of_scalars(cls)

    def common_dtype(self) -> dtypes.dtype:
        return joint_dtype(self._dtypes())


def _dtype_of_scalars(cls: type) -> dtypes.dtype:
    """The dtype of a class of Python or NumPy numbers."""
    if issubclass(cls, np.generic):
        return dtypes.from_numpy(np.dtype(cls))
    return scalar_dtype(number_kind(cls) or float)


def _check_range(low: Any, high: Any, dtype: dtypes.dtype) -> None:
    highest = dtype.element.highest
    wraps = dtype.kind == "u" and dtype is not dtypes.uint64 and isinstance(low, int)
    for value in (low, high):
        if isinstance(value, int) and dtype is dtypes.uint64 and not 0 <= value <= highest:
            raise OverflowError(f"tensor: an integer in the data does not fit {dtype}")
        if isinstance(value, int) and dtype is not dtypes.uint64 and not -(2**63) <= value < 2**63:
            raise ValueError("tensor: an integer in the data overflows 64 bits")
        if not (-highest if wraps else dtype.element.lowest) <= value <= highest:
            raise RuntimeError(f"tensor: {value} can't be converted to {dtype} without overflow")


def _numbers_as_array(numbers: list[Any], dtype: dtypes.dtype) -> Array:
    classes = set(map(type, numbers))
    if dtype is dtypes.bool_ and all(map(number_kind, classes)):
        return np.fromiter(map(bool, numbers), bool)
    for cls in classes:
        if number_kind(cls) is complex and not dtype.is_complex:
            raise TypeError(f"tensor: a complex number can't be converted to {dtype}")
        if not any(hasattr(cls, name) for name in ("__float__", "__index__", "__complex__")):
            raise TypeError(f"tensor: expected numbers, but found {cls.__name__}")
    if dtype.is_complex:
        return np.fromiter(map(complex, numbers), complex)
    if dtype.kind in "fb":
        return np.fromiter(map(float, numbers), float)
    if classes != {int}:
        numbers = [_as_integer(number, dtype) for number in numbers]
    _check_range(min(numbers, default=0), max(numbers, default=0), dtype)
    return np.array(numbers, np.uint64 if dtype is dtypes.uint64 else np.int64)


def _as_integer(number: Any, dtype: dtypes.dtype) -> int:
    kind = number_kind(type(number))
    if kind is float:
        _check_range(float(number), float(number), dtype)
    return int(number) if kind else index(number)


def _fill(flat: Array, pieces: list[Any], dtype: dtypes.dtype) -> None:
    start = 0
    for piece in pieces:
        if type(piece) is list:
            piece = _numbers_as_array(piece, dtype)
        elif piece.dtype.kind == "c" and dtype.kind not in "cb":
            raise TypeError(f"tensor: complex numbers can't be converted to {dtype}")
        elif dtype.kind in "iu" and piece.size and not np.can_cast(piece.dtype, flat.dtype):
            _check_range(piece.min().item(), piece.max().item(), dtype)
        flat[start : start + piece.size].reshape(piece.shape)[...] = piece
        start += piece.size


def read_sequence(data: Any, dtype: dtypes.dtype | None) -> Tensor:
    """A CPU tensor of a number, or of nested sequences of numbers, arrays and tensors."""
    if type(data) is list and dtype is None and {*map(type, data)} - {float} == {complex}:
        theirs = dtypes.to_numpy(dtypes.get_default_dtype().to_complex())
        return from_array(quietly(np.array, data, theirs), OWNED)
    shape = _guess_shape(data)
    _probe(Spec(dtype or dtypes.float32, shape))
    gathered = _Gatherer(shape)
    if shape:
        gathered.add(data, 0)
    else:
        gathered.add_numbers([data])
    dtype = dtype or gathered.common_dtype()
    result = backend.empty(Spec(dtypes.widened(dtype), shape))
    quietly(_fill, to_array(result).reshape(-1), gathered.pieces, dtype)
    return convert(result, dtype)
