"""The states of random streams on GPUs. They live on the host, so none of this needs a GPU."""

from __future__ import annotations

import ctypes
import os
from collections.abc import Callable
from functools import partial
from typing import NoReturn

from rushlight.core.devices import device
from rushlight.engine.formulas.random_state import LENGTH


class Counter:
    """A stream's seed, and how many launches have drawn from it."""

    __slots__ = ("device", "offset", "seed")

    def __init__(self, where: device, seed: int) -> None:
        self.device, self.seed, self.offset = where, seed, 0

    def __index__(self) -> NoReturn:
        """A CPU launch reads its generator as an address."""
        raise RuntimeError(f"a generator on {self.device} can't fill a tensor on the CPU")


class State(int):
    """The address of a CPU generator's state, which it keeps alive for programs that hold it."""

    memory: object


class DefaultState(State):
    """The address of the CPU's default generator. To a GPU it means its own default."""


Snapshot = tuple[int, dict[device, tuple[int, int]]]

_first_seed = int.from_bytes(os.urandom(8))  # of the streams that have not been used yet
_defaults: dict[device, Counter] = {}


def default_counter(where: device) -> Counter:
    return _defaults.get(where) or _defaults.setdefault(where, Counter(where, _first_seed))


def snapshot() -> Snapshot:
    """The states of all the default streams."""
    return _first_seed, {where: (each.seed, each.offset) for where, each in [*_defaults.items()]}


def restore(saved: Snapshot, only: list[device] | None = None) -> None:
    global _first_seed
    first, states = saved
    if only is None:
        _first_seed, only = first, [*_defaults]
    for counter in map(default_counter, only):
        counter.seed, counter.offset = states.get(counter.device, (first, 0))


def kept(stream: State | Counter) -> Callable[[], None]:
    """A function that puts a launch's stream back where it is now."""
    if isinstance(stream, Counter):
        return partial(setattr, stream, "offset", stream.offset)
    words, defaults = ctypes.string_at(stream, 4 * LENGTH), snapshot()

    def put_back() -> None:
        ctypes.memmove(stream, words, len(words))
        if isinstance(stream, DefaultState):
            restore(defaults)

    return put_back


def seed_all(seed: int) -> None:
    restore((seed, {}))
