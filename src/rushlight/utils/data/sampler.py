"""The order in which a loader visits a dataset.

A sampler's `_runs` gives its order as int64 vectors, each drawn only when it is needed, so that
generators move exactly when PyTorch's do.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence, Sized
from itertools import chain, islice
from typing import Any, Generic, TypeVar

import rushlight
from rushlight.core import dtypes
from rushlight.core.devices import CPU
from rushlight.core.tensor import Tensor
from rushlight.engine.ops.random.generators import Generator

_T_co = TypeVar("_T_co", covariant=True)
_DRAWS_AT_ONCE = 32  # from a caller's generator, as in PyTorch
_LONG_RUN = 1 << 16


def draw_seed(generator: Generator | None = None) -> int:
    seed = rushlight.empty((), dtype=dtypes.int64, device=CPU).random_(generator=generator)
    return int(seed.item())


def permutation(count: int, generator: Generator | None) -> Tensor:
    return rushlight.randperm(count, generator=generator, device=CPU)


def _numbers(runs: Iterator[Tensor]) -> Iterator[int]:
    return chain.from_iterable(map(Tensor.tolist, runs))


def _check_count(name: str, count: Any) -> None:
    if not isinstance(count, int) or isinstance(count, bool) or count <= 0:
        raise ValueError(f"{name} must be a positive integer, not {count!r}")


class Sampler(Generic[_T_co]):
    """Iterates over indices, or over lists of them."""

    def __init__(self, data_source: Sized | None = None) -> None:
        """Older programs pass their dataset, which only a subclass can have a use for."""

    def __iter__(self) -> Iterator[_T_co]:
        raise NotImplementedError(f"{type(self).__name__} does not define __iter__")


class SequentialSampler(Sampler[int]):
    """Every index, in order."""

    def __init__(self, data_source: Sized) -> None:
        self.data_source = data_source

    def _runs(self) -> Iterator[Tensor]:
        count = len(self.data_source)
        for start in range(0, count, _LONG_RUN):
            yield rushlight.arange(start, min(start + _LONG_RUN, count), device=CPU)

    def __iter__(self) -> Iterator[int]:
        return iter(range(len(self.data_source)))

    def __len__(self) -> int:
        return len(self.data_source)


class RandomSampler(Sampler[int]):
    """Shuffled indices, or with `replacement` independent ones."""

    def __init__(
        self,
        data_source: Sized,
        replacement: bool = False,
        num_samples: int | None = None,
        generator: Generator | None = None,
    ) -> None:
        self.data_source, self.replacement = data_source, replacement
        self._num_samples, self.generator = num_samples, generator
        if not isinstance(replacement, bool):
            raise TypeError(f"replacement must be a bool, not {replacement!r}")
        _check_count("num_samples, by default the dataset's length,", self.num_samples)

    @property
    def num_samples(self) -> int:
        return len(self.data_source) if self._num_samples is None else self._num_samples

    def _runs(self) -> Iterator[Tensor]:
        count, wanted, private = len(self.data_source), self.num_samples, self.generator is None
        generator = Generator().manual_seed(draw_seed()) if private else self.generator
        if self.replacement:
            step = _LONG_RUN if private else _DRAWS_AT_ONCE
            for start in range(0, wanted, step):
                size = min(step, wanted - start)
                yield rushlight.randint(count, (size,), generator=generator, device=CPU)
            return
        for _ in range(wanted // count):
            yield permutation(count, generator)
        if wanted % count or not private:  # PyTorch draws this one even if none of it is used
            yield permutation(count, generator)[: wanted % count]

    def __iter__(self) -> Iterator[int]:
        return _numbers(RandomSampler._runs(self))

    def __len__(self) -> int:
        return self.num_samples


class SubsetRandomSampler(Sampler[int]):
    """The given indices, shuffled."""

    def __init__(self, indices: Sequence[int], generator: Generator | None = None) -> None:
        self.indices, self.generator = indices, generator

    def __iter__(self) -> Iterator[int]:
        for position in permutation(len(self.indices), self.generator).tolist():
            yield self.indices[position]

    def __len__(self) -> int:
        return len(self.indices)


class WeightedRandomSampler(Sampler[int]):
    """`num_samples` indices, each as likely as its weight says."""

    def __init__(
        self,
        weights: Sequence[float] | Tensor,
        num_samples: int,
        replacement: bool = True,
        generator: Generator | None = None,
    ) -> None:
        _check_count("num_samples", num_samples)
        if not isinstance(replacement, bool):
            raise ValueError(f"replacement must be a bool, not {replacement!r}")
        self.weights = rushlight.as_tensor(weights, dtype=dtypes.float64)
        if self.weights.ndim != 1:
            raise ValueError(f"weights must be a vector, not of shape {list(self.weights.shape)}")
        self.num_samples, self.replacement, self.generator = num_samples, replacement, generator

    def _runs(self) -> Iterator[Tensor]:
        draw = self.weights.multinomial
        yield draw(self.num_samples, self.replacement, generator=self.generator).cpu()

    def __iter__(self) -> Iterator[int]:
        return _numbers(WeightedRandomSampler._runs(self))

    def __len__(self) -> int:
        return self.num_samples


class BatchSampler(Sampler[list[int]]):
    """Another sampler's indices, in lists of `batch_size`."""

    def __init__(self, sampler: Iterable[Any], batch_size: int, drop_last: bool) -> None:
        _check_count("batch_size", batch_size)
        if not isinstance(drop_last, bool):
            raise ValueError(f"drop_last must be a bool, not {drop_last!r}")
        self.sampler: Any = sampler
        self.batch_size, self.drop_last = batch_size, drop_last

    def __iter__(self) -> Iterator[list[int]]:
        indices, full = iter(self.sampler), self.batch_size if self.drop_last else 0
        while (batch := list(islice(indices, full or self.batch_size))) and len(batch) >= full:
            yield batch

    def __len__(self) -> int:
        return count_batches(len(self.sampler), self.batch_size, self.drop_last)


def count_batches(samples: int, batch_size: int, drop_last: bool) -> int:
    return samples // batch_size if drop_last else -(-samples // batch_size)
