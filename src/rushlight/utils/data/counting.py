"""How many samples a batch holds."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from rushlight.core.tensor import Tensor
from rushlight.utils.data.containers import DataContainer, group_sizes, parts_of


def _could_be_images(items: Any) -> bool:
    """Detection models take a list of C×H×W images, whose first size is no count of samples."""
    shapes = {getattr(item, "shape", ()) for item in items}
    if len(shapes) < 2 or any(len(shape) != 3 for shape in shapes):
        return False
    return {shape[0] for shape in shapes} in ({1}, {3}) and len(items[0]) != len(items)


def _counts(value: Any, path: str) -> dict[str, int]:
    """What each part of a batch says about its size, by the part's path."""
    if isinstance(value, (Tensor, np.ndarray)):
        return {path: value.shape[0]} if value.ndim else {}
    if isinstance(value, DataContainer):
        sizes = group_sizes(value)
        if sizes is None:
            raise ValueError(f"batch_size: {path} is a DataContainer that has not been collated")
        return {path: sum(sizes)}
    is_list = isinstance(value, (list, tuple)) and not hasattr(value, "_fields")
    if is_list and _could_be_images(value):
        raise ValueError(
            f"batch_size is ambiguous: {path} may be {len(value)} images of different sizes, "
            f"or {len(value)} fields of {len(value[0])} samples"
        )
    counts: dict[str, int] = {}
    for key, part in (parts_of(value) or {}).items():
        indexed = isinstance(value, (Mapping, list, tuple))
        counts |= _counts(part, f"{path}[{key!r}]" if indexed else f"{path}.{key}")
    return {path: len(value)} if is_list and value and not counts else counts


def batch_size(batch: Any) -> int:
    """The number of samples that all of a batch's parts agree on; otherwise ValueError says why not.

    Tensors and arrays count along their first dimension, and containers across their groups. A list
    with none of those in it, such as one of file names, counts its items.
    """
    witnesses: dict[int, str] = {}
    for path, count in _counts(batch, "batch").items():
        witnesses.setdefault(count, path)
    if not witnesses:
        raise ValueError(
            f"batch_size: nothing in this {type(batch).__name__} has a length to count"
        )
    if len(witnesses) > 1:
        claims = ", ".join(f"{path} has {count}" for count, path in witnesses.items())
        raise ValueError(f"batch_size is ambiguous: {claims}")
    return next(iter(witnesses))
