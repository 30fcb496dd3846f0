"""Names for annotations."""

import os
from typing import IO

from rushlight.core.devices import device as _device
from rushlight.core.devices import layout as _layout
from rushlight.core.dtypes import dtype as _dtype
from rushlight.core.shapes import Size
from rushlight.core.tensor import Tensor
from rushlight.storage import UntypedStorage as Storage

__all__ = ["Device", "FileLike", "Number", "Size", "Storage", "Tensor", "_dtype", "_layout"]

Device = _device | str | int | None
FileLike = str | os.PathLike[str] | IO[bytes]
Number = int | float | bool
_bool, _int, _float = bool, int, float
_size = Size | list[int] | tuple[int, ...]
