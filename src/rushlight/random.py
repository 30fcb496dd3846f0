"""Seeds and states of the default generator."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from rushlight.core.devices import as_device
from rushlight.core.tensor import Tensor
from rushlight.engine.backend import routine
from rushlight.engine.ops.random.generators import Generator, default_generator
from rushlight.engine.ops.random.generators import thread_safe_generator as thread_safe_generator
from rushlight.engine.planning import counters


def manual_seed(seed: Any) -> Generator:
    """Restart every device's default generator from a seed, and return the CPU's."""
    counters.seed_all(default_generator.manual_seed(int(seed))._seed)
    return default_generator


def seed() -> int:
    """Restart the default generators from a seed that the operating system chooses."""
    return manual_seed(default_generator.seed()).initial_seed()


def initial_seed() -> int:
    """The seed from which the default generator started."""
    return default_generator.initial_seed()


def get_rng_state() -> Tensor:
    """The default generator's state, as a tensor of bytes."""
    return default_generator.get_state()


def set_rng_state(new_state: Tensor) -> None:
    """Put the default generator in a state that `get_rng_state` returned."""
    default_generator.set_state(new_state)


@contextmanager
def fork_rng(
    devices: Iterable[Any] | None = None, enabled: bool = True, device_type: str | None = None
) -> Iterator[None]:
    """Leaving the block restores the generators of the CPU, and of `devices` or else all GPUs."""
    if not enabled or device_type == "meta":
        yield
        return
    listed = [] if device_type == "cpu" else None if devices is None else [*map(as_device, devices)]
    for where in listed or ():
        routine(where.type, "runtime.use")(where)
    state, on_gpus = get_rng_state(), counters.snapshot()
    try:
        yield
    finally:
        set_rng_state(state)
        counters.restore(on_gpus, listed)
