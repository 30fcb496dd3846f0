"""Seeds and states of the default generator."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from rushlight.core.tensor import Tensor
from rushlight.ops.generators import Generator, default_generator


def manual_seed(seed: Any) -> Generator:
    """Restart the default generator from a seed, and return it."""
    return default_generator.manual_seed(int(seed))


def seed() -> int:
    """Restart the default generator from a seed that the operating system chooses."""
    return default_generator.seed()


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
    """On leaving the block, the default generator is back where it was."""
    if not enabled or device_type == "meta":
        yield
        return
    if device_type != "cpu" and (listed := list(devices or ())):
        raise RuntimeError(f"fork_rng: there are no generators for the devices {listed}")
    state = get_rng_state()
    try:
        yield
    finally:
        set_rng_state(state)
