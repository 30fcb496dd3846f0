"""Lists the stages of a transform of one length, and builds their tables.

Nothing is ever put in order. A schedule says in which slot of the buffer each float of the signal
goes, and in which each float of the result is then found.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from rushlight.core.element_types import F32
from rushlight.core.plans import charge, untraced_planner
from rushlight.engine.cpu.fft import stages
from rushlight.engine.cpu.fft.stages import Stage
from rushlight.engine.language import jit

_ODD_RADICES = (13, 11, 7, 5, 3)


def radices(length: int) -> list[int] | None:
    """The butterflies that make up a length. None if it has a larger prime factor."""
    found = []
    for radix in _ODD_RADICES:
        while length % radix == 0:
            found.append(radix)
            length //= radix
    if length & (length - 1):
        return None
    # Eight numbers leave no registers for factors, and only the last butterflies need none.
    while length > 8:
        found.append(4)
        length //= 4
    return [*found, length] if length > 1 else found


def roots(powers: Any, order: int) -> Any:
    """exp(-2πi · powers / order), exact at the quarter turns."""
    return np.exp(-2j * np.pi / order * (powers % order)).round(14)


def untangling_factors(count: int, length: int, is_inverse: bool) -> Any:
    """For `stages.untangled`, at the first frequencies of a real signal of that length."""
    width = 256  # products of two short tables are far quicker than so many sines
    coarse, fine = roots(np.arange(0, count, width), length), roots(np.arange(width), length)
    factors = np.outer(-1j * coarse, fine).ravel()[:count]
    return factors.conj() if is_inverse else factors


def chirps(length: int, given: int, found: int) -> tuple[Any, Any]:
    """Bluestein's method: a transform of any length is a convolution, between products with a chirp.

    Gives that chirp and the convolution's frequency response, to find the first `found` frequencies
    from the first `given` numbers.
    """
    size = min(odd << ((given + found - 2) // odd).bit_length() for odd in (1, 3, 5))
    chirp, taps = roots(np.arange(length) ** 2, 2 * length), np.zeros(size, complex)
    taps[:found], taps[:-given:-1] = chirp[:found].conj(), chirp[1:given].conj()
    return chirp, np.fft.fft(taps, norm="forward")


def _floats(numbers: Any) -> Any:
    """The slots of the real and the imaginary parts of the numbers in those slots."""
    return np.stack([numbers, numbers + 1], 1).ravel()


class Schedule:
    """`kind` is fft, ifft, rfft or irfft. It scales its result by `gain`."""

    def __init__(self, kind: str, length: int, reads_real: bool) -> None:
        self.lanes = jit.host().lanes(F32)
        self.stages: list[Stage] = []
        self.tables: list[Any] = []
        self.slots, self.gain = 2 * length + 2, 1
        self.start = 0  # the slot from which butterflies work
        if kind == "rfft" and length % 2 == 0:
            given, found = self._real_by_pairs(length)
        elif kind == "irfft":
            given, found = self._inverse_real(length)
        else:
            given, found = self._complex(kind, length, reads_real)
        # Rows are read and written a vector at a time, and the spare lanes meet a spare slot.
        spare = np.full(self.lanes, self.slots)
        self.given, self.found = (self._places(np.append(each, spare)) for each in (given, found))
        self.floats_given, self.floats_found = len(given), len(found)
        self.space = (self.slots + 1) * self.lanes
        self.steps = self._kept(np.array(self.stages, np.int64))
        self.work = sum(stage.turns * stage.span for stage in self.stages)  # in butterflies

    def _kept(self, table: Any) -> int:
        charge(table.nbytes)
        self.tables.append(table)
        return int(table.ctypes.data)

    def _places(self, slots: Any) -> int:
        return self._kept(np.ascontiguousarray(np.asarray(slots) * self.lanes, np.int32))

    def _add(self, recipe: Any, turns: int, slots: Any, factors: Any = (), span: int = 1) -> None:
        table = self._kept(np.ascontiguousarray(factors, np.complex64))
        self.stages.append(Stage(jit.address_of(*recipe), turns, span, self._places(slots), table))

    def _clear(self, slots: Any) -> None:
        self._add([stages.clear], len(slots), slots)

    def _multiply(self, sources: Any, results: Any, factors: Any) -> None:
        self._add([stages.multiply], len(factors), np.stack([sources, results], 1), factors)

    def _untangle(self, slots: list[Any], length: int, is_inverse: bool) -> None:
        factors = untangling_factors(len(slots[0]), length, is_inverse)
        self._add([stages.untangle], len(factors), np.stack(slots, 1), factors)

    def _transform(self, length: int, is_inverse: bool = False) -> Any:
        """Of the buffer's first numbers. Gives the slot of each frequency."""
        plan = radices(length)
        slots = self._by_convolution(length) if plan is None else self._butterflies(length, plan)
        return slots[-np.arange(length)] if is_inverse else slots

    def _butterflies(self, length: int, plan: list[int]) -> Any:
        span, slots = length, np.zeros(1, np.int64)
        for radix in plan:
            span //= radix
            factors = roots(np.outer(np.arange(span), np.arange(1, radix)), span * radix)
            recipe = stages.butterflies, radix, span == 1
            self._add(recipe, len(slots), [self.start], factors, span)
            slots = np.add.outer(2 * span * np.arange(radix), slots).ravel()
        return slots

    def _by_convolution(self, length: int) -> Any:
        chirp, response = chirps(length, length, length)
        size = len(response)
        self.slots, slots = max(self.slots, 4 * size), 2 * np.arange(size)
        self._multiply(slots[:length], slots[:length], chirp)
        self._clear(np.arange(2 * length, 2 * size))
        self._multiply(self._transform(size), slots + 2 * size, response)
        self.start = 2 * size
        convolved = self._transform(size, True)[:length] + self.start
        self.start = 0
        self._multiply(convolved, convolved, chirp)
        return convolved

    def _complex(self, kind: str, length: int, reads_real: bool) -> tuple[Any, Any]:
        given = np.arange(0, 2 * length, 1 + reads_real)
        if reads_real:
            self._clear(given + 1)
        found = self._transform(length, kind == "ifft")
        if reads_real:  # these frequencies are real, and the sign of a zero would show in `angle`
            self._clear(found[[0] if length % 2 else [0, length // 2]] + 1)
        return given, _floats(found[: length // 2 + 1] if kind == "rfft" else found)

    def _real_by_pairs(self, length: int) -> tuple[Any, Any]:
        half, self.gain = length // 2, 2
        found = np.append(self._transform(half), length)
        low = np.arange(half // 2 + 1)
        self._untangle([found[low], found[-low % half], found[half - low]], length, False)
        self._clear(found[[0, half]] + 1)
        return np.arange(length), _floats(found)

    def _inverse_real(self, length: int) -> tuple[Any, Any]:
        half = length // 2
        given = np.arange(2 * half + 2)
        if length % 2:  # doubled, each frequency stands for its mirror image too
            self._clear([1, *range(len(given), 2 * length)])
            self._multiply(given[2::2], given[2::2], np.full(half, 2))
            return given, self._transform(length, True)
        self._clear([1, length + 1])
        low = 2 * np.arange(half // 2 + 1)
        self._untangle([low, length - low, length - low], length, True)
        return given, _floats(self._transform(half, True))


@untraced_planner
def schedule(kind: str, length: int, reads_real: bool) -> Schedule:
    return Schedule(kind, length, reads_real)
