"""Several processes train one network, each on its share of the data. An ordinary PyTorch program:

rushlight run --nproc 2 examples/ddp.py
torchrun --nproc-per-node 2 examples/ddp.py
"""

import argparse
import time

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset


def spirals(count, arms=3):
    """Noisy points on interleaved spirals, and the arm that each belongs to."""
    radius, arm = torch.rand(count), torch.randint(arms, (count,))
    angle = 2 * torch.pi * (radius + arm / arms) + 0.3 * torch.randn(count)
    return TensorDataset(torch.stack([angle.cos(), angle.sin()], 1) * radius[:, None], arm)


@torch.no_grad()
def accuracy(model, loader):
    """Each rank counts over its own share, and the counts are added up."""
    counts = torch.zeros(2)
    for points, arms in loader:
        counts += torch.tensor([(model(points).argmax(1) == arms).sum().item(), len(arms)])
    dist.all_reduce(counts)
    return (counts[0] / counts[1]).item()


def main():
    parser = argparse.ArgumentParser(description="Train an MLP on several ranks.")
    parser.add_argument("--epochs", type=int, default=5)
    options = parser.parse_args()
    dist.init_process_group("gloo")
    say = print if dist.get_rank() == 0 else lambda text: None

    torch.manual_seed(0)  # every rank makes the same data
    train, test = spirals(12_000), spirals(2_400)
    sampler = DistributedSampler(train)
    train_loader = DataLoader(train, batch_size=64, sampler=sampler)
    test_loader = DataLoader(test, batch_size=256, sampler=DistributedSampler(test, shuffle=False))

    layers = nn.Linear(2, 128), nn.ReLU(), nn.Linear(128, 128), nn.ReLU(), nn.Linear(128, 3)
    model = DistributedDataParallel(nn.Sequential(*layers))
    optimizer = torch.optim.Adam(model.parameters(), lr=3e-3)
    start = time.perf_counter()
    for epoch in range(1, options.epochs + 1):
        sampler.set_epoch(epoch)
        for points, arms in train_loader:
            loss = nn.functional.cross_entropy(model(points), arms)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        score = accuracy(model, test_loader)
        say(f"epoch {epoch}: loss {loss.item():.4f}, test accuracy {score:.1%}")
    seconds = time.perf_counter() - start
    say(f"Trained on {dist.get_world_size()} ranks of {torch.__package__} in {seconds:.1f} s.")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
