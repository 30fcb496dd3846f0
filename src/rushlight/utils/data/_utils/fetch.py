"""From a batch's indices to the batch, in the loader's process or in a worker."""

from __future__ import annotations

from collections.abc import Callable
from itertools import islice
from typing import Any

from rushlight.engine.cuda.refusals import pass_on_if_late
from rushlight.utils.data._utils.rows import as_index, has_rows, read_rows
from rushlight.utils.data.dataset import samples_at

Fetch = Callable[[Any], Any]


def _from_stream(dataset: Any, collate_fn: Fetch, batched: bool, drop_last: bool) -> Fetch:
    stream, ended = iter(dataset), False

    def fetch(slots: Any) -> Any:
        nonlocal ended
        wanted = len(slots) if batched else 1
        samples = [] if ended else list(islice(stream, wanted))
        ended = len(samples) < wanted
        if not samples or (ended and drop_last):
            raise StopIteration
        return collate_fn(samples if batched else samples[0])

    return fetch


def _from_rows(dataset: Any, collate_fn: Fetch) -> Fetch:
    def fetch(indices: Any) -> Any:
        index = as_index(indices)
        if index is not None and index._spec.numel:
            try:
                if (batch := read_rows(dataset, index)) is not None:
                    return batch
            except (
                IndexError,
                RuntimeError,
            ) as error:  # negative or wrong: the dataset knows which
                pass_on_if_late(error)
            indices = index.tolist()
        return collate_fn(samples_at(dataset, indices))

    return fetch


def fetcher(
    dataset: Any, collate_fn: Fetch, batched: bool, drop_last: bool, is_stream: bool
) -> Fetch:
    """The function for one epoch. It raises StopIteration at the end of a stream."""
    if is_stream:
        return _from_stream(dataset, collate_fn, batched, drop_last)
    if not batched:
        return lambda index: collate_fn(dataset[index])
    if has_rows(dataset, collate_fn):
        return _from_rows(dataset, collate_fn)
    return lambda indices: collate_fn(samples_at(dataset, indices))
