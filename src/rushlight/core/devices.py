"""Where a tensor lives, and how its elements are arranged."""

from __future__ import annotations

import threading
from operator import index as as_integer
from typing import Any

_DEVICE_TYPES = ("cpu", "cuda", "meta", "mps", "xpu", "xla", "hpu", "mtia")
_known: dict[str | device, device] = {}  # equal devices are one object, which is quick to hash


class device:
    """A device such as `device("cpu")` or `device("cuda", 1)`.

    In a `with` block it is the default for new tensors.
    """

    __slots__ = ("_index", "_type")

    _type: str
    _index: int | None

    def __new__(cls, type: str | int | device, index: int | None = None) -> device:
        if index is None and isinstance(type, (str, device)) and type in _known:
            return _known[type]
        text = f"cuda:{type}" if isinstance(type, int) else type
        if not isinstance(text, (str, device)):
            raise TypeError(f"a device is named by a string such as 'cpu', not by {type!r}")
        name, colon, number = str(text).partition(":")
        name = "cuda" if name == "gpu" else name
        if name not in _DEVICE_TYPES or (colon and not number.isdecimal()):
            raise RuntimeError(f"invalid device {type!r}: the types are {', '.join(_DEVICE_TYPES)}")
        if index is not None and (colon or as_integer(index) < 0):
            raise RuntimeError(f"invalid index {index} for device {type!r}")
        made = object.__new__(cls)
        made._type = name
        made._index = int(number) if colon else None if index is None else as_integer(index)
        made = _known.setdefault(str(made), made)
        return _known.setdefault(made, made)

    @property
    def type(self) -> str:
        return self._type

    @property
    def index(self) -> int | None:
        return self._index

    def __str__(self) -> str:
        return self._type if self._index is None else f"{self._type}:{self._index}"

    def __repr__(self) -> str:
        index = "" if self._index is None else f", index={self._index}"
        return f"device(type={self._type!r}{index})"

    def __reduce__(self) -> tuple[Any, ...]:
        return device, (str(self),)

    def __enter__(self) -> device:
        defaults.outer = (*defaults.outer, defaults.device)
        defaults.device = as_device(self)
        return self

    def __exit__(self, *exception: object) -> None:
        defaults.device, defaults.outer = defaults.outer[-1], defaults.outer[:-1]


CPU = device("cpu")
META = device("meta")
ANY_GPU, _FIRST_GPU = device("cuda"), device("cuda", 0)
_canonical: dict[Any, device] = {"cpu": CPU, "meta": META}


class _Defaults(threading.local):
    outer: tuple[device, ...] = ()
    gpu = _FIRST_GPU  # what "cuda" means
    device = CPU


defaults = _Defaults()


def as_device(given: Any, default: device | None = None) -> device:
    """Read a `device=` argument, as the one object that tensors on that device share."""
    if given is None:
        return default or defaults.device
    if given is CPU or (given._type if type(given) is device else given) == "cpu":
        return CPU
    parsed = device(given)
    return defaults.gpu if parsed is ANY_GPU else _canonical.get(parsed.type, parsed)


class _Constant:
    """A named singleton, which pickles as the global of that name in this module."""

    def __init__(self, name: str) -> None:
        self.name = name

    def __repr__(self) -> str:
        return f"torch.{self.name}"

    def __reduce__(self) -> str:
        return self.name


class layout(_Constant):
    """How a tensor stores its elements."""


class memory_format(_Constant):
    """An order of a strided tensor's dimensions in memory."""


strided = layout("strided")
sparse_coo = layout("sparse_coo")
# No tensor has these; they exist so that asking for one gives an error that names it.
sparse_csr, sparse_csc = layout("sparse_csr"), layout("sparse_csc")
sparse_bsr, sparse_bsc = layout("sparse_bsr"), layout("sparse_bsc")
contiguous_format = memory_format("contiguous_format")
preserve_format = memory_format("preserve_format")
channels_last = memory_format("channels_last")
channels_last_3d = memory_format("channels_last_3d")
