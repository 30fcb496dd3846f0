"""How many samples a batch holds."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from rushlight.core.tensor import Tensor
from rushlight.utils.data.containers import DataContainer, group_sizes, parts_of


def _could_be_images(items: Any, nested: bool) -> bool:
    """Detection models take a list of C×H×W images, whose first size is no count of samples."""
    shapes: set[Any] = {getattr(item, "shape", ()) for item in items}
    if any(len(shape) != 3 for shape in shapes) or not (nested or len(shapes) > 1):
        return False
    return {shape[0] for shape in shapes} in ({1}, {3})


def _counts(value: Any, path: str) -> dict[str, frozenset[int]]:
    """The sizes that each part of a batch allows, by the part's path."""
    if isinstance(value, (Tensor, np.ndarray)):
        return {path: frozenset(value.shape[:1])} if value.ndim else {}
    if isinstance(value, DataContainer):
        sizes = group_sizes(value)
        if sizes is None:
            raise ValueError(f"batch_size: {path} is a DataContainer that has not been collated")
        return {path: frozenset([sum(sizes)])}
    is_list = isinstance(value, (list, tuple)) and not hasattr(value, "_fields")
    if is_list and _could_be_images(value, nested=path != "batch"):
        return {f"{path} (either images or fields)": frozenset([len(value), len(value[0])])}
    counts: dict[str, frozenset[int]] = {}
    for key, part in (parts_of(value) or {}).items():
        indexed = isinstance(value, (Mapping, list, tuple))
        counts |= _counts(part, f"{path}[{key!r}]" if indexed else f"{path}.{key}")
    return {path: frozenset([len(value)])} if is_list and value and not counts else counts


def batch_size(batch: Any) -> int:
    """The number of samples that all of a batch's parts agree on; otherwise ValueError says why not.

    Tensors and arrays count along their first dimension, and containers across their groups. A list
    with none of those in it, such as one of file names, counts its items.
    """
    witnesses: dict[frozenset[int], str] = {}
    for path, allowed in _counts(batch, "batch").items():
        witnesses.setdefault(allowed, path)
    if not witnesses:
        raise ValueError(f"batch_size: nothing in this {type(batch).__name__} has a length")
    agreed = frozenset.intersection(*witnesses)
    if len(agreed) != 1:
        claims = [f"{path} has {' or '.join(map(str, sorted(n)))}" for n, path in witnesses.items()]
        raise ValueError(f"batch_size is ambiguous: {', '.join(claims)}")
    return next(iter(agreed))
