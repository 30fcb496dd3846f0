"""How many samples a batch holds."""

from __future__ import annotations

from collections.abc import Container, Mapping
from typing import Any

import numpy as np

from rushlight.core.tensor import Tensor
from rushlight.nn.utils.rnn import PackedSequence
from rushlight.utils.data.containers import DataContainer, group_sizes, parts_of

Counts = dict[str, frozenset[int]]


def _is_list(value: Any) -> bool:
    return isinstance(value, (list, tuple)) and not hasattr(value, "_fields")


def _channels(value: Any) -> int:
    """The first size of what could be a C×H×W image, which is no count of samples; otherwise 0."""
    shape: Any = value.shape if isinstance(value, (Tensor, np.ndarray)) else ()
    return shape[0] if len(shape) == 3 and shape[0] in (1, 3) else 0


def _could_be_images(items: Any, nested: bool) -> bool:
    if not _is_list(items) or {*map(_channels, items)} not in ({1}, {3}):
        return False
    return nested or len({item.shape for item in items}) > 1


def _could_be_sample(value: Any) -> bool:
    parts = [*(parts_of(value) or {}).values()]
    return any(map(_channels, parts)) and not _could_be_images(value, nested=True)


def _is_row(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(each, (int, float)) for each in value)


def _inner_counts(value: Any, path: str) -> Counts:
    parts, indexed = parts_of(value) or {}, isinstance(value, (Mapping, list, tuple))
    images = {len(part) for part in parts.values() if _could_be_images(part, nested=True)}
    counts: Counts = {}
    for key, part in parts.items():
        counts |= _counts(part, f"{path}[{key!r}]" if indexed else f"{path}.{key}", images)
    return counts


def _counts(value: Any, path: str, images: Container[int] = ()) -> Counts:
    """The sizes that each part allows, by its path. `images` are the lengths of lists beside it."""
    if isinstance(value, (Tensor, np.ndarray)):
        return {path: frozenset(value.shape[:1])} if value.ndim else {}
    if isinstance(value, PackedSequence):
        return {path: frozenset([int(value.batch_sizes[0])])}
    if isinstance(value, DataContainer):
        sizes = group_sizes(value)
        if sizes is None:
            raise ValueError(f"batch_size: {path} is a DataContainer that has not been collated")
        return {path: frozenset([sum(sizes)])}
    if not _is_list(value) or not value:
        return _inner_counts(value, path)
    length, nested = frozenset([len(value)]), path != "batch"
    if _could_be_images(value, nested):
        return {f"{path} (either images or fields)": length | {len(value[0])}}
    are_targets = len(value) in images and all(isinstance(each, Mapping) for each in value)
    if are_targets or (nested and all(map(_is_row, value))):
        return {path: length}
    counts = _inner_counts(value, path)
    if counts and (len(value) in images or all(map(_could_be_sample, value))):
        as_fields = frozenset.intersection(*counts.values())
        return {f"{path} (either samples or fields)": length | as_fields}
    return counts or {path: length}


def batch_size(batch: Any) -> int:
    """The number of samples that all of a batch's parts agree on; otherwise ValueError says why not.

    Tensors and arrays count along their first dimension, and containers across their groups. A list
    with none of those in it, such as one of file names or of rows of numbers, counts its items.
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
