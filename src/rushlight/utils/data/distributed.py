"""A dataset's share for each process of a group."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, TypeVar

import rushlight
from rushlight import distributed
from rushlight.core.devices import CPU
from rushlight.core.tensor import Tensor
from rushlight.engine.ops.random.generators import Generator
from rushlight.utils.data.sampler import Sampler, count_batches, permutation

_T_co = TypeVar("_T_co", covariant=True)


def place_in_group(num_replicas: int | None, rank: int | None) -> tuple[int, int]:
    """The number of processes and this one's rank, from the process group unless given."""
    num_replicas = distributed.get_world_size() if num_replicas is None else num_replicas
    rank = distributed.get_rank() if rank is None else rank
    if not 0 <= rank < num_replicas:
        raise ValueError(f"there is no rank {rank} among {num_replicas} replicas")
    return num_replicas, rank


def cycled(order: Tensor, length: int) -> Tensor:
    """The first `length` indices, starting over if there are too few."""
    return (order.repeat(-(-length // len(order))) if length > len(order) else order)[:length]


class DistributedSampler(Sampler[_T_co]):
    """Every `num_replicas`-th index of an order that all processes agree on.

    Shares are made equal by repeating samples, or with `drop_last` by leaving some out.
    """

    def __init__(
        self,
        dataset: Any,
        num_replicas: int | None = None,
        rank: int | None = None,
        shuffle: bool = True,
        seed: int = 0,
        drop_last: bool = False,
    ) -> None:
        self.dataset = dataset
        self.num_replicas, self.rank = place_in_group(num_replicas, rank)
        self.epoch, self.drop_last = 0, drop_last
        self.num_samples = count_batches(len(dataset), self.num_replicas, drop_last)
        self.total_size = self.num_samples * self.num_replicas
        self.shuffle, self.seed = shuffle, seed

    def _runs(self) -> Iterator[Tensor]:
        if self.shuffle:
            order = permutation(len(self.dataset), Generator().manual_seed(self.seed + self.epoch))
        else:
            order = rushlight.arange(len(self.dataset), device=CPU)
        yield cycled(order, self.total_size)[self.rank :: self.num_replicas].contiguous()

    def __iter__(self) -> Iterator[_T_co]:
        return iter(next(DistributedSampler._runs(self)).tolist())

    def __len__(self) -> int:
        return self.num_samples

    def set_epoch(self, epoch: int) -> None:
        """Choose the shuffle. Without this call, every epoch has the same order."""
        self.epoch = epoch
