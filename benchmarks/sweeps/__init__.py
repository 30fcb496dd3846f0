"""The cases of `sweep.py`."""

import math
from collections.abc import Callable
from functools import cache, lru_cache, partial
from typing import NamedTuple

import numpy as np


class Case(NamedTuple):
    """`build(library)` gives a statement and its names. `flops` counts float32 operations."""

    group: str
    title: str
    form: str
    build: Callable
    note: str = ""
    flops: int = 0

    @property
    def key(self):
        return f"{self.group}/{self.title}/{self.form}"


@cache
def _random_values():
    return np.random.default_rng(0).random(1 << 24, np.float32)


@lru_cache(2)
def _names(library, setup):
    starts = iter(range(0, 1 << 24, 1009))

    def data(*shape, low=-1, high=1):
        values = _random_values()[next(starts) :][: math.prod(shape)]
        return library.from_numpy(values.reshape(shape)) * (high - low) + low

    names = {"torch": library, "F": library.nn.functional, "np": np, "data": data}
    exec(setup, names)
    return names


def _build(setup, statement, library):
    return statement, _names(library, setup)


def written(group, setup, statements, form, flops=0):
    """A case for each statement; they are set apart by line ends or by " ; "."""
    for statement in map(str.strip, statements.strip().replace(" ; ", "\n").splitlines()):
        yield Case(group, statement, form, partial(_build, setup, statement), flops=flops)
