from row import Row

GROUP = "Data loading"


class Samples:
    """A dataset that makes each sample with Python code."""

    def __init__(self, length, read):
        self.length, self.read = length, read

    def __len__(self):
        return self.length

    def __getitem__(self, index):
        return self.read(index)


def epoch(name, make, **options):
    """A row for one pass over `make(torch, np)`, which keeps only the last batch."""

    def setup(torch):
        from collections import deque

        import numpy as np

        loader = torch.utils.data.DataLoader(make(torch, np), shuffle=True, **options)
        return {"loader": loader, "deque": deque}

    return Row(GROUP, "deque(loader, 1)[0]", setup, name)


def tensors(torch, np, count=10_000, width=32):
    return torch.utils.data.TensorDataset(torch.rand(count, width), torch.arange(count))


def split(torch, np):
    return torch.utils.data.random_split(tensors(torch, np, width=784), [0.8, 0.2])[0]


def pairs(torch, np):
    features = torch.rand(4000, 32)
    return Samples(4000, lambda index: (features[index], index % 10))


def records(torch, np):
    features = np.random.default_rng(0).random((4000, 32), np.float32)
    return Samples(
        4000, lambda index: {"x": features[index], "weight": index / 2, "id": str(index)}
    )


def images(torch, np):
    pixels = np.random.default_rng(0).integers(0, 256, (64, 3, 224, 224), np.uint8)
    return Samples(512, lambda index: (torch.from_numpy(pixels[index % 64]).float() / 255, index))


ROWS = [
    epoch("TensorDataset, 10,000 × 32 in batches of 64", tensors, batch_size=64),
    epoch("Subset of 8,000 × 784 in batches of 32", split, batch_size=32),
    epoch("4,000 (tensor, int) samples in batches of 32", pairs, batch_size=32),
    epoch("4,000 dicts of NumPy data in batches of 32", records, batch_size=32),
    epoch("512 images through two workers", images, batch_size=32, num_workers=2),
    epoch(
        "512 images through two persistent workers",
        images,
        batch_size=32,
        num_workers=2,
        persistent_workers=True,
    ),
]
