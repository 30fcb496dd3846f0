"""Datasets, samplers and loaders, and mmdetection's batches."""

from rushlight.utils.data import _utils
from rushlight.utils.data._utils.collate import default_collate, default_convert
from rushlight.utils.data._utils.worker import get_worker_info
from rushlight.utils.data.containers import DataContainer, collate, scatter
from rushlight.utils.data.counting import batch_size
from rushlight.utils.data.dataloader import DataLoader, _DatasetKind
from rushlight.utils.data.dataset import (
    ChainDataset,
    ConcatDataset,
    Dataset,
    IterableDataset,
    StackDataset,
    Subset,
    TensorDataset,
    random_split,
)
from rushlight.utils.data.detection import DistributedGroupSampler, GroupSampler, build_dataloader
from rushlight.utils.data.distributed import DistributedSampler
from rushlight.utils.data.sampler import (
    BatchSampler,
    RandomSampler,
    Sampler,
    SequentialSampler,
    SubsetRandomSampler,
    WeightedRandomSampler,
)

__all__ = [
    "BatchSampler", "ChainDataset", "ConcatDataset", "DataContainer", "DataLoader", "Dataset",
    "DistributedGroupSampler", "DistributedSampler", "GroupSampler", "IterableDataset",
    "RandomSampler", "Sampler", "SequentialSampler", "StackDataset", "Subset",
    "SubsetRandomSampler", "TensorDataset", "WeightedRandomSampler", "batch_size",
    "build_dataloader", "collate", "default_collate", "default_convert", "get_worker_info",
    "random_split", "scatter",
]  # fmt: skip
