"""Stand-ins for the constructors of plain Python and NumPy data, which check their arguments.

The real ones would allocate whatever size a file names, look up codecs, and read pointers from it.
"""

from __future__ import annotations

import codecs
import math
import re
from collections import Counter, OrderedDict
from collections.abc import Callable, Iterable
from importlib import import_module
from typing import Any

from rushlight.core.devices import device
from rushlight.core.shapes import Size
from rushlight.core.spec import MAX_DIMS
from rushlight.lazy import np
from rushlight.serialization.errors import DamagedFile, Refused
from rushlight.serialization.names import _get_layout

_PLAIN_DTYPE = re.compile(r"[biufcSUMm]\d{1,8}")
_MAX_KEY_DEPTH = 50
_SIZED = (str, bytes, bytearray, list, tuple, dict, OrderedDict, set, frozenset)
_COLLIDING = (int, float, complex, tuple, frozenset)  # a file can choose their hashes
_LATIN = ("latin1", "latin-1")


def expect(value: Any, *classes: type) -> Any:
    if type(value) not in classes:
        wanted = " or ".join(each.__name__ for each in classes)
        raise TypeError(f"found {type(value).__name__} in place of {wanted}")
    return value


def sizes(values: Any) -> tuple[int, ...]:
    expect(values, tuple, list, Size)
    if len(values) > MAX_DIMS or not all(0 <= expect(each, int) < 1 << 63 for each in values):
        raise ValueError("a shape is out of range")
    return tuple(values)


def _raw(data: Any) -> bytes:
    """Python 2 saved bytes as strings."""
    return data.encode("latin1") if type(data) is str else bytes(expect(data, bytes, bytearray))


class Builders:
    """Builds the plain data of one file, with no more work than the file's size accounts for."""

    def __init__(self, size: int) -> None:
        self._budget = 32 * size + (1 << 20)
        self._by_hash: dict[int, Any] = {}
        self._unfinished: dict[int, Any] = {}  # NumPy's objects, until they are given their state

    def spend(self, work: int) -> None:
        self._budget -= work
        if self._budget < 0:
            raise DamagedFile(
                "the file asks for far more memory or work than its size accounts for"
            )

    def spend_on(self, values: Iterable[Any]) -> None:
        """A pickle can pass one large value to any number of calls, which would each copy it."""
        self.spend(sum([1 + len(each) if type(each) in _SIZED else 1 for each in values]))

    def keys(self, keys: Any, depth: int = 0) -> Any:
        """Pay for hashing keys, and for their collisions.

        Hashing a tuple recurses without limit, and visits a shared part each time it occurs.
        """
        if depth > _MAX_KEY_DEPTH:
            raise DamagedFile("the file is damaged: a dictionary key is nested too deeply")
        self.spend(len(keys))
        for key in keys:
            if type(key) is str or type(key) is bytes:
                self.spend(len(key) >> 6)
            elif type(key) is int:
                self.spend(key.bit_length() >> 6)
            elif isinstance(key, (tuple, frozenset)):
                self.keys(key, depth + 1)
            if not depth and type(key) in _COLLIDING and (code := hash(key)) != key:
                rivals = self._by_hash.setdefault(code, set())
                rivals.add(key)
                self.spend(len(rivals))
        return keys

    def _pairs(self, items: Any) -> Any:
        if type(items) is dict:
            self.keys(items)
        else:
            self.keys([expect(pair, list, tuple)[0] for pair in expect(items, list, tuple)])
        return items

    def ordered_dict(self, items: Any = ()) -> Any:
        return OrderedDict(self._pairs(items) if items != () else ())

    def counter(self, counts: Any = None) -> Any:
        return Counter(None if counts is None else self.keys(expect(counts, dict)))

    def set(self, items: Any = ()) -> Any:
        return set(self.keys(expect(items, list, tuple)))

    def frozenset(self, items: Any = ()) -> Any:
        return frozenset(self.set(items))

    def bytes(self, data: Any = b"", encoding: Any = "latin1") -> Any:
        if expect(encoding, str) not in _LATIN:
            raise Refused(f"the file asks for the codec {encoding[:40]!r}")
        return _raw(data)

    def bytearray(self, *args: Any) -> Any:
        return bytearray(self.bytes(*args))

    def complex(self, *parts: Any) -> Any:
        return complex(*[expect(part, float, int) for part in parts])

    def size(self, values: Any) -> Any:
        return Size([expect(each, int) for each in expect(values, tuple, list)])

    def device(self, kind: Any, *index: Any) -> Any:
        return device(expect(kind, str), *[expect(each, int) for each in index])

    def layout(self, name: Any) -> Any:
        return _get_layout(expect(name, str))

    def _start(self, made: Any) -> Any:
        self._unfinished[id(made)] = made
        return made

    def dtype(self, code: Any, align: Any = False, copy: Any = True) -> Any:
        if not _PLAIN_DTYPE.fullmatch(expect(code, str)):
            raise Refused(f"the file holds NumPy objects or records (dtype {code[:20]!r})")
        return self._start(np.dtype(code, False, True))

    def _finished(self, dtype: Any) -> Any:
        if not isinstance(dtype, np.dtype) or id(dtype) in self._unfinished:
            raise Refused("the file holds NumPy data without a plain dtype")
        if not _PLAIN_DTYPE.match(dtype.str[1:]):
            raise Refused(f"the file holds NumPy objects or records (dtype {dtype.str!r})")
        return dtype

    def empty_array(self, cls: Any, shape: Any, code: Any) -> Any:
        if cls is not np.ndarray:
            raise Refused("the file holds a subclass of NumPy's array")
        return self._start(np.empty(0, np.int8))

    def scalar(self, dtype: Any, data: Any) -> Any:
        if not self._finished(dtype).itemsize:
            return dtype.type()
        return self.array(data, dtype, (), "C")[()]

    def _contents(self, data: Any, dtype: Any, shape: Any) -> Any:
        itemsize, data = self._finished(dtype).itemsize, _raw(data)
        if not itemsize or len(data) != math.prod(sizes(shape)) * itemsize:
            raise ValueError(f"{len(data)} bytes are not a {dtype} array of shape {shape}")
        if dtype.kind == "U" and np.frombuffer(data, f"{dtype.str[0]}u4").max(initial=0) > 0x10FFFF:
            raise ValueError("an array of text holds something that is not a character")
        return data

    def array(self, data: Any, dtype: Any, shape: Any, order: Any, axes: Any = None) -> Any:
        flat = np.frombuffer(bytearray(self._contents(data, dtype, shape)), dtype)
        if axes is not None:
            return flat.reshape(shape).transpose(sizes(axes))
        return flat.reshape(shape, order=expect(order, str))

    def finish(self, target: Any, state: Any) -> bool:
        """Give a new array or dtype its state, once. NumPy sees only a state that is built here."""
        if self._unfinished.pop(id(target), None) is None:
            return False
        if isinstance(target, np.ndarray):
            shape, dtype, fortran, data = expect(state, tuple)[-4:]
            data = self._contents(data, dtype, shape)
            is_fortran: Any = bool(expect(fortran, bool, int))
            target.__setstate__((1, sizes(shape), dtype, is_fortran, data))
            return True
        order = expect(expect(state, tuple)[1], str)
        if order not in ("<", ">", "|", "=") or any(part is not None for part in state[2:5]):
            raise Refused("the file holds a NumPy dtype with fields")
        code = target.str[1:]
        if target.kind in "Mm":
            unit, count = expect(expect(state[8], tuple)[1], tuple)[:2]
            if _raw(unit) != b"generic":
                code += f"[{expect(count, int)}{_raw(unit).decode()}]"
        wanted = np.dtype(order + code)
        if wanted.kind != target.kind:
            raise ValueError("a NumPy dtype changes its kind")
        target.__setstate__(wanted.__reduce__()[2])
        return True


def _numpy(module: str, name: str) -> Callable[[], Any]:
    return lambda: getattr(import_module(f"numpy._core.{module}"), name)


# By path: how to get the real object, and the method that is called in its place.
PLAIN: dict[str, tuple[Callable[[], Any], Callable[..., Any] | None]] = {
    "collections.OrderedDict": (lambda: OrderedDict, Builders.ordered_dict),
    "collections.Counter": (lambda: Counter, Builders.counter),
    "builtins.set": (lambda: set, Builders.set),
    "builtins.frozenset": (lambda: frozenset, Builders.frozenset),
    "builtins.bytes": (lambda: bytes, Builders.bytes),
    "builtins.bytearray": (lambda: bytearray, Builders.bytearray),
    "builtins.complex": (lambda: complex, Builders.complex),
    "_codecs.encode": (lambda: codecs.encode, Builders.bytes),
    "torch.Size": (lambda: Size, Builders.size),
    "torch.device": (lambda: device, Builders.device),
    "torch.serialization._get_layout": (lambda: _get_layout, Builders.layout),
    "numpy.dtype": (lambda: np.dtype, Builders.dtype),
    "numpy.ndarray": (lambda: np.ndarray, None),
    **{
        f"numpy.{core}.{module}.{name}": (_numpy(module, name), builder)
        for core in ("core", "_core")
        for module, name, builder in (
            ("multiarray", "_reconstruct", Builders.empty_array),
            ("multiarray", "scalar", Builders.scalar),
            ("numeric", "_frombuffer", Builders.array),
        )
    },
}
