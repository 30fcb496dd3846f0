"""How an attention op describes its work to any device."""

from __future__ import annotations

from typing import NamedTuple


class Problem(NamedTuple):
    batch: tuple[int, ...]  # the last is the number of heads
    queries: int
    keys: int
    depth: int  # features of a query or a key
    width: int  # features of a value
    group: int  # how many heads share a key and a value
    masked: bool
    causal: bool
    drops: bool

    @property
    def scores(self) -> tuple[int, ...]:
        return (*self.batch, self.queries, self.keys)
