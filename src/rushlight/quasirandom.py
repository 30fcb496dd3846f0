"""Sequences that fill the unit cube more evenly than random points do."""

from __future__ import annotations

import os
from importlib.util import find_spec
from typing import Any, Self

import rushlight
from rushlight.core.dtypes import dtype
from rushlight.core.tensor import Tensor
from rushlight.lazy import np

__all__ = ["SobolEngine"]

_BITS = 30


def _published_table() -> Any:
    """Joe and Kuo's primitive polynomials and first direction numbers, from SciPy's copy."""
    scipy = find_spec("scipy")
    if scipy is None or scipy.origin is None:
        raise ImportError("SobolEngine needs SciPy: pip install 'rushlight[scipy]'")
    folder = os.path.dirname(scipy.origin)
    return np.load(os.path.join(folder, "stats", "_sobol_direction_numbers.npz"))


def _direction_numbers(dimension: int) -> Any:
    """For each dimension, what each bit of a point's Gray code contributes, as a binary fraction."""
    with _published_table() as table:
        polynomials, starts = table["poly"][1:dimension], table["vinit"][1:dimension]
    rows = [[1] * _BITS]
    for polynomial, start in zip(polynomials.tolist(), starts.tolist(), strict=True):
        degree = polynomial.bit_length() - 1
        lags = [lag for lag in range(1, degree + 1) if polynomial >> (degree - lag) & 1]
        row = start[:degree]
        while len(row) < _BITS:
            number = row[-degree]
            for lag in lags:
                number ^= row[-lag] << lag
            row.append(number)
        rows.append(row)
    return np.array(rows, np.int64) << np.arange(_BITS)[::-1]


def _scrambled(directions: Any, seed: int | None) -> tuple[Any, Any]:
    """The directions, each digit mixed at random with those before it, and a random shift."""
    generator = None if seed is None else rushlight.Generator().manual_seed(seed)

    def random_bits(*shape: int) -> Any:
        return rushlight.randint(2, shape, generator=generator, device="cpu").numpy()

    places = np.arange(_BITS)
    shift = (random_bits(len(directions), _BITS) << places).sum(-1)
    mixing = np.tril(random_bits(len(directions), _BITS, _BITS), -1) + np.eye(_BITS, dtype=np.int64)
    digits = directions[:, None, :] >> places[::-1, None] & 1
    return ((mixing @ digits & 1) << places[::-1, None]).sum(1), shift


class SobolEngine:
    """Draws the points of a Sobol sequence in turn."""

    MAXBIT = _BITS
    MAXDIM = 21201

    def __init__(self, dimension: int, scramble: bool = False, seed: int | None = None) -> None:
        if not 1 <= dimension <= self.MAXDIM:
            raise ValueError(f"SobolEngine has 1 to {self.MAXDIM} dimensions, not {dimension}")
        self.dimension, self.scramble, self.seed = dimension, scramble, seed
        self.num_generated = 0
        self._directions, self._shift = _direction_numbers(dimension), np.zeros(dimension, np.int64)
        if scramble:
            self._directions, self._shift = _scrambled(self._directions, seed)
        self._first_dtype = rushlight.get_default_dtype()

    def draw(self, n: int = 1, out: Tensor | None = None, dtype: dtype | None = None) -> Tensor:
        """The next `n` points, one in each row."""
        start, stop = self.num_generated, self.num_generated + n
        if n < 0 or stop > 1 << _BITS:
            raise RuntimeError(f"SobolEngine can't draw {n} points after {start}")
        numbers = np.arange(start, stop)
        gray_codes = numbers ^ numbers >> 1
        points = np.tile(self._shift, (n, 1))
        for bit in range(min(stop.bit_length(), _BITS)):
            points ^= (gray_codes[:, None] >> bit & 1) * self._directions[:, bit]
        exact = rushlight.from_numpy(points / 2**_BITS)
        if start == 0:  # PyTorch rounds this point when the engine is made
            exact[:1] = exact[:1].to(self._first_dtype)
        result = exact.to(dtype or rushlight.get_default_dtype())
        self.num_generated = stop
        return result if out is None else out.resize_as_(result).copy_(result)

    def draw_base2(self, m: int, out: Tensor | None = None, dtype: dtype | None = None) -> Tensor:
        """The next `2**m` points, which must bring the total to a power of two."""
        total = self.num_generated + 2**m
        if total.bit_count() != 1:
            raise ValueError(f"draw_base2: a total of {total} points is not a power of 2; use draw")
        return self.draw(2**m, out, dtype)

    def reset(self) -> Self:
        """Go back to the first point."""
        self.num_generated = 0
        return self

    def fast_forward(self, n: int) -> Self:
        """Skip `n` points."""
        self.num_generated += n
        return self

    def __repr__(self) -> str:
        scramble = ", scramble=True" if self.scramble else ""
        seed = "" if self.seed is None else f", seed={self.seed}"
        return f"{type(self).__name__}(dimension={self.dimension}{scramble}{seed})"
