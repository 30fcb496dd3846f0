"""Seeds and states of the GPUs' default generators."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from rushlight.core.devices import defaults
from rushlight.core.tensor import Tensor
from rushlight.cuda.devices import chosen
from rushlight.engine.cuda.runtime import device_count
from rushlight.engine.ops.random.generators import CountingGenerator, Generator
from rushlight.engine.planning import counters

__all__ = [
    "default_generators",
    "get_rng_state",
    "get_rng_state_all",
    "initial_seed",
    "manual_seed",
    "manual_seed_all",
    "seed",
    "seed_all",
    "set_rng_state",
    "set_rng_state_all",
]


def _generator(where: Any) -> Generator:
    return CountingGenerator.over(counters.default_counter(where))


class _DefaultGenerators(Sequence[Generator]):
    """Each device's generator. The devices are counted only when this is used."""

    def __len__(self) -> int:
        return device_count()

    def __getitem__(self, index: Any) -> Any:
        return tuple(_generator(chosen(number)) for number in range(len(self)))[index]


default_generators = _DefaultGenerators()


def manual_seed(seed: int) -> None:
    """Seed the current device's generator. Without a GPU this does no harm."""
    _generator(defaults.gpu).manual_seed(int(seed))


def manual_seed_all(seed: int) -> None:
    """Seed the generators of all the devices."""
    counters.seed_all(Generator().manual_seed(int(seed)).initial_seed())


def seed() -> None:
    """Seed the current device's generator at random."""
    manual_seed(Generator().seed())


def seed_all() -> None:
    """Seed the generators of all the devices at random."""
    manual_seed_all(Generator().seed())


def initial_seed() -> int:
    """The seed from which the current device's generator started."""
    return _generator(chosen()).initial_seed()


def get_rng_state(device: Any = "cuda") -> Tensor:
    """The state of a device's generator, as a CPU tensor of bytes."""
    return _generator(chosen(device)).get_state()


def set_rng_state(new_state: Tensor, device: Any = "cuda") -> None:
    """Put a device's generator in a state that `get_rng_state` returned."""
    _generator(chosen(device)).set_state(new_state)


def get_rng_state_all() -> list[Tensor]:
    """The state of each device's generator."""
    return [*map(get_rng_state, range(device_count()))]


def set_rng_state_all(new_states: Iterable[Tensor]) -> None:
    """Restore the generator of each device that there is."""
    for number, state in zip(range(device_count()), new_states, strict=False):
        set_rng_state(state, number)
