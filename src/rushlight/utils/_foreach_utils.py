"""Sorts lists of tensors into those that one `_foreach_` call can take."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from rushlight.core.devices import device
from rushlight.core.dtypes import dtype

Group = tuple[list[list[Any]], list[int]]


def _group_tensors_by_device_and_dtype(
    tensorlistlist: Sequence[Sequence[Any]], with_indices: bool = False
) -> dict[tuple[device, dtype], Group]:
    """Parallel lists, split as the first one's tensors differ; and their positions, if asked."""
    count = len(tensorlistlist[0]) if tensorlistlist else 0
    if not count or any(len(each) not in (0, count) for each in tensorlistlist):
        raise RuntimeError("the first list must have tensors, and the others as many or none")
    groups: dict[tuple[device, dtype], Group] = {}
    for at, first in enumerate(tensorlistlist[0]):
        blank: Group = [[] for _ in tensorlistlist], []
        lists, positions = groups.setdefault((first.device, first.dtype), blank)
        for chosen, given in zip(lists, tensorlistlist, strict=True):
            chosen += given[at : at + 1]
        if with_indices:
            positions.append(at)
    return groups
