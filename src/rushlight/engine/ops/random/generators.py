"""Generators of random numbers, and their seeds and states."""

from __future__ import annotations

import os
import struct
from array import array
from operator import index
from typing import Any

from rushlight.core import devices, dtypes
from rushlight.core.forking import new_lock
from rushlight.core.plans import Launch, planner
from rushlight.core.storage import OWNED
from rushlight.core.tensor import Tensor
from rushlight.engine import backend
from rushlight.engine.backend import Call
from rushlight.engine.backend.arrays import from_array, to_array
from rushlight.engine.formulas.random_state import (
    HAS_SPARE,
    LENGTH,
    NEXT,
    ONLY_SEEDED,
    SPARE,
    WORDS,
)
from rushlight.engine.planning import counters
from rushlight.engine.runtime import tracing
from rushlight.lazy import np

# Held while any state is read or changed. Plan first: compiling takes a lock of its own.
lock = new_lock()

_UNSEEDED = 67280421310721
_ALIGNMENT = 64
# The seed, words left, whether seeded, the next word, the words, a spare normal and its flag.
_SAVED = struct.Struct(f"<QiiQ{WORDS}Q8xd8xi12x")
_COUNTED = struct.Struct("<QQ")  # on a GPU: the seed and the offset


@planner
def _seed_expander() -> Launch:
    return backend.plan("random.expand_seed", Call("get_state", [], [int]))


def _fields(state: Tensor, layout: struct.Struct) -> tuple[Any, ...]:
    spec = state._spec if isinstance(state, Tensor) else None
    if spec is None or spec.dtype is not dtypes.uint8 or not state.is_cpu:
        found = spec or type(state).__name__
        raise TypeError(f"a generator's state is a uint8 tensor on the CPU, not {found}")
    if spec.numel != layout.size or not spec.contiguous:
        raise RuntimeError(f"a generator's state is {layout.size} contiguous bytes, not {spec}")
    return layout.unpack(to_array(state).tobytes())


class Generator:
    """A stream of random numbers, the same as PyTorch's on a CPU for the same seed."""

    __slots__ = ("__weakref__", "_address", "_seed", "_state")

    _address: int  # of the state; plans remember it, so it never changes
    _seed: int
    _state: memoryview

    def __new__(cls, *args: Any, **named: Any) -> Generator:
        where = devices.as_device(args[0] if args else named.get("device"), devices.CPU)
        if backend.traits(where).counts_draws:
            return CountingGenerator.over(counters.Counter(where, _UNSEEDED))
        self = super().__new__(cls)
        memory = array("I", bytes(4 * LENGTH + _ALIGNMENT))
        skipped = -memory.buffer_info()[0] % _ALIGNMENT
        self._state = memoryview(memory)[skipped // 4 :]
        self._address = address = counters.State(memory.buffer_info()[0] + skipped)
        address.memory = memory
        return self.manual_seed(_UNSEEDED)

    def __init__(self, device: Any = "cpu") -> None:
        if devices.as_device(device, devices.CPU) is not self.device:
            raise RuntimeError(f"there is no Generator for the {device} device")

    @property
    def device(self) -> devices.device:
        """The device whose tensors it fills."""
        return devices.CPU

    def manual_seed(self, seed: int) -> Generator:
        """Restart the stream from a seed."""
        tracing.refuse("it sets a random generator's state")
        if not hasattr(seed, "__index__"):
            raise RuntimeError(f"manual_seed expects an integer, not {type(seed).__name__}")
        seed = index(seed)
        if not -(1 << 63) <= seed < 1 << 64:
            raise ValueError(f"manual_seed: the seed {seed} does not fit in 64 bits")
        with lock:
            self._seed, state = seed % (1 << 64), self._state
            state[0], state[NEXT], state[HAS_SPARE] = seed & 0xFFFFFFFF, ONLY_SEEDED, 0
        return self

    def seed(self) -> int:
        """Restart the stream from a seed that the operating system chooses, and return that."""
        seed = int.from_bytes(os.urandom(8))
        self.manual_seed(seed)
        return seed

    def initial_seed(self) -> int:
        """The seed from which the stream started."""
        tracing.refuse("it reads a random generator's state")
        return self._seed

    def get_state(self) -> Tensor:
        """The state as a tensor of bytes, in PyTorch's format."""
        tracing.refuse("it reads a random generator's state")
        expand = _seed_expander()
        with lock:
            is_fresh = self._state[NEXT] == ONLY_SEEDED
            state = array("I", self._state)
            seed = self._seed
        expand(state.buffer_info()[0])
        left, position = (1, 0) if is_fresh else (WORDS + 1 - state[NEXT], state[NEXT])
        spare = struct.unpack_from("d", state, 4 * SPARE)[0] if state[HAS_SPARE] else 0.0
        saved = _SAVED.pack(seed, left, 1, position, *state[:WORDS], spare, state[HAS_SPARE])
        return from_array(np.frombuffer(saved, np.uint8).copy(), OWNED)

    def set_state(self, new_state: Tensor) -> Generator:
        """Continue from what `get_state` returned, here or in PyTorch."""
        tracing.refuse("it sets a random generator's state")
        seed, left, seeded, position, *words, spare, has_spare = _fields(new_state, _SAVED)
        if not (seeded and 0 < left <= WORDS and position <= WORDS):
            raise RuntimeError("these bytes are not a generator's state")
        with lock:
            self._seed, state = seed, self._state
            state[:WORDS] = array("I", [word & 0xFFFFFFFF for word in words])
            state[NEXT], state[HAS_SPARE] = WORDS + 1 - left, bool(has_spare)
            struct.pack_into("d", state, 4 * SPARE, spare)
        return self

    def clone_state(self) -> Generator:
        """A new generator at the same place in the same stream."""
        twin = Generator()
        with lock:
            twin._seed, twin._state[:LENGTH] = self._seed, self._state[:LENGTH]
        return twin

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (), to_array(self.get_state()).tobytes()

    def __setstate__(self, state: bytes | tuple[int, None, Tensor]) -> None:
        if isinstance(state, tuple):  # as in PyTorch's files
            self.set_state(state[2])
        else:
            self.set_state(from_array(np.frombuffer(bytearray(state), np.uint8)))


class CountingGenerator(Generator):
    """A GPU's stream, whose state is a seed and the number of launches that have drawn from it."""

    __slots__ = ()
    _address: Any  # a launch on a GPU is given the Counter itself

    @classmethod
    def over(cls, counter: counters.Counter) -> CountingGenerator:
        self = object.__new__(cls)
        self._address = counter
        return self

    def __init__(self, device: Any = "cuda") -> None:
        backend.routine("cuda", "runtime.use")(self.device)

    @property
    def device(self) -> devices.device:
        return self._address.device

    def manual_seed(self, seed: int) -> Generator:
        tracing.refuse("it sets a random generator's state")
        with lock:
            self._address.seed, self._address.offset = Generator().manual_seed(seed)._seed, 0
        return self

    def initial_seed(self) -> int:
        tracing.refuse("it reads a random generator's state")
        return self._address.seed

    def get_offset(self) -> int:
        """How far the stream has come since it was seeded."""
        tracing.refuse("it reads a random generator's state")
        return self._address.offset

    def set_offset(self, offset: int) -> Generator:
        """Go to a place that `get_offset` returned."""
        tracing.refuse("it sets a random generator's state")
        self._address.offset = index(offset) % (1 << 64)
        return self

    def get_state(self) -> Tensor:
        tracing.refuse("it reads a random generator's state")
        with lock:
            saved = _COUNTED.pack(self._address.seed, self._address.offset)
        return from_array(np.frombuffer(saved, np.uint8).copy(), OWNED)

    def set_state(self, new_state: Tensor) -> Generator:
        tracing.refuse("it sets a random generator's state")
        with lock:
            self._address.seed, self._address.offset = _fields(new_state, _COUNTED)
        return self

    def clone_state(self) -> Generator:
        return Generator(self.device).set_state(self.get_state())

    def __reduce__(self) -> tuple[Any, ...]:
        return Generator, (self.device,), to_array(self.get_state()).tobytes()


default_generator = Generator()
default_generator._address = counters.DefaultState(default_generator._address)
default_generator.seed()


def state_of(generator: Generator | None) -> int:
    """What a launch is given for a `generator=` argument. Launch with `lock` held."""
    if generator is None:
        return default_generator._address
    if not isinstance(generator, Generator):
        raise TypeError(f"generator must be a Generator, not {type(generator).__name__}")
    return generator._address


def thread_safe_generator() -> Generator | None:
    """A loader's worker thread's own generator. Workers are processes, so None: the default one."""
    return None
