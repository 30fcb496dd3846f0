"""Loaders in the manner of mmdetection 2.x."""

from __future__ import annotations

import random
from collections.abc import Iterator
from functools import partial
from itertools import count
from typing import Any

import numpy as np

import rushlight
from rushlight import distributed
from rushlight.core.devices import CPU
from rushlight.core.tensor import Tensor
from rushlight.distributed import launchers
from rushlight.engine.ops.random.generators import Generator
from rushlight.utils.data.containers import collate
from rushlight.utils.data.dataloader import DataLoader
from rushlight.utils.data.dataset import IterableDataset
from rushlight.utils.data.distributed import DistributedSampler, cycled, place_in_group
from rushlight.utils.data.sampler import RandomSampler, Sampler, SequentialSampler, permutation


def _padded(samples: int, multiple: int) -> int:
    return -(-samples // multiple) * multiple


class GroupSampler(Sampler[int]):
    """A shuffle in which each run of `samples_per_gpu` samples has one value of `dataset.flag`.

    The flag tells wide images from tall ones, so this saves padding. Repeats fill up short runs.
    """

    num_replicas = 1

    def __init__(
        self, dataset: Any, samples_per_gpu: int = 1, generator: Generator | None = None
    ) -> None:
        self.dataset, self.samples_per_gpu, self.generator = dataset, samples_per_gpu, generator
        self.flag = np.asarray(dataset.flag).astype(np.int64)
        if self.flag.shape != (len(dataset),):
            raise ValueError(f"{len(dataset)} samples can't have flags of shape {self.flag.shape}")
        self.group_sizes = np.bincount(self.flag)
        step = samples_per_gpu * self.num_replicas
        self.total_size = sum(_padded(size, step) for size in self.group_sizes.tolist())
        self.num_samples = self.total_size // self.num_replicas

    def _shuffled_runs(self, generator: Generator | None) -> Tensor:
        groups = [rushlight.arange(0, device=CPU)]
        for flag in np.flatnonzero(self.group_sizes):
            members = rushlight.from_numpy(np.flatnonzero(self.flag == flag))
            length = _padded(len(members), self.samples_per_gpu * self.num_replicas)
            groups.append(cycled(members[permutation(len(members), generator)], length))
        runs = rushlight.cat(groups).view(-1, self.samples_per_gpu)
        return runs[permutation(len(runs), generator)]

    def __iter__(self) -> Iterator[int]:
        return iter(self._shuffled_runs(self.generator).flatten().tolist())

    def __len__(self) -> int:
        return self.num_samples


class DistributedGroupSampler(GroupSampler):
    """One process's share of a grouped shuffle that all processes agree on."""

    def __init__(
        self,
        dataset: Any,
        samples_per_gpu: int = 1,
        num_replicas: int | None = None,
        rank: int | None = None,
        seed: int | None = 0,
    ) -> None:
        self.num_replicas, self.rank = place_in_group(*_place(num_replicas, rank))
        self.seed, self.epoch = seed or 0, 0
        super().__init__(dataset, samples_per_gpu)

    def __iter__(self) -> Iterator[int]:
        runs = self._shuffled_runs(Generator().manual_seed(self.seed + self.epoch))
        return iter(runs[self.rank :: self.num_replicas].flatten().tolist())

    def set_epoch(self, epoch: int) -> None:
        """Choose the shuffle. Without this call, every epoch has the same order."""
        self.epoch = epoch


class _Endless(Sampler[int]):
    """A sampler's epochs, one after another."""

    def __init__(self, sampler: Any) -> None:
        self.sampler = sampler

    def __iter__(self) -> Iterator[int]:
        for epoch in count() if len(self.sampler) else ():
            if hasattr(self.sampler, "set_epoch"):
                self.sampler.set_epoch(epoch)
            yield from self.sampler


def _place(num_replicas: int | None = None, rank: int | None = None) -> tuple[int, int]:
    """Without a process group, this process is rank 0 of 1."""
    if distributed.is_initialized():
        return place_in_group(num_replicas, rank)
    return 1 if num_replicas is None else num_replicas, rank or 0


def _seed_worker(first_seed: int, worker: int) -> None:
    seed = first_seed + worker
    np.random.seed(seed % (1 << 32))
    random.seed(seed)
    rushlight.manual_seed(seed)


def _sampler(dataset: Any, group: int, dist: bool, shuffle: bool, seed: int | None) -> Any:
    grouped = shuffle and hasattr(dataset, "flag")
    if dist and not distributed.is_initialized() and (place := launchers.place()) and place[1] > 1:
        raise ValueError(
            f"build_dataloader: each of the {place.world_size} ranks would load all the data; call "
            "init_process_group first, or pass dist=False"
        )
    if dist and grouped:
        return DistributedGroupSampler(dataset, group, seed=seed)
    if dist:
        return DistributedSampler(dataset, *_place(), shuffle=shuffle, seed=seed or 0)
    generator = None if seed is None else Generator().manual_seed(seed)
    if grouped:
        return GroupSampler(dataset, group, generator)
    return RandomSampler(dataset, generator=generator) if shuffle else SequentialSampler(dataset)


def build_dataloader(
    dataset: Any,
    samples_per_gpu: int,
    workers_per_gpu: int,
    num_gpus: int = 1,
    dist: bool = True,
    shuffle: bool = True,
    seed: int | None = None,
    runner_type: str = "EpochBasedRunner",
    persistent_workers: bool = False,
    class_aware_sampler: Any = None,
    **kwargs: Any,
) -> DataLoader[Any]:
    """A loader of container batches: for this process's device, or without `dist` for `num_gpus`."""
    if class_aware_sampler is not None:
        raise NotImplementedError("build_dataloader: class_aware_sampler is not supported")
    if runner_type not in ("EpochBasedRunner", "IterBasedRunner"):
        raise ValueError(f"build_dataloader: there is no runner_type {runner_type!r}")
    if isinstance(dataset, IterableDataset):
        raise TypeError("build_dataloader can't sample from an IterableDataset; use DataLoader")
    devices = 1 if dist else num_gpus
    workers = devices * workers_per_gpu
    sampler = _sampler(dataset, samples_per_gpu, dist, shuffle, seed)
    seeding = None if seed is None else partial(_seed_worker, workers * _place()[1] + seed)
    return DataLoader(
        dataset,
        batch_size=devices * samples_per_gpu,
        sampler=_Endless(sampler) if runner_type == "IterBasedRunner" else sampler,
        num_workers=workers,
        collate_fn=partial(collate, samples_per_gpu=samples_per_gpu),
        worker_init_fn=seeding,
        persistent_workers=persistent_workers,
        **kwargs,
    )
