"""Fine-tunes a torchvision model on a folder of images. This is an ordinary PyTorch program:

rushlight install torchvision tqdm
rushlight run examples/finetune.py FOLDER

The folder has a subfolder for each class. Without one, the program draws shapes to learn from.
ImageNet weights (9 MB) are downloaded once, unless `--weights none` is given.
"""

import argparse
import random
import tempfile
import time
from pathlib import Path

import torch
from PIL import Image, ImageDraw
from torch import nn
from torch.utils.data import DataLoader, Subset
from torchvision import datasets, models
from torchvision.transforms import v2
from tqdm import tqdm


def draw_shapes(folder, count):
    for name, sides in (("triangle", 3), ("square", 4), ("disc", 40)):
        (folder / name).mkdir()
        for number in range(count // 3):
            dark, light = (tuple(random.choices(range(low, low + 100), k=3)) for low in (0, 156))
            image = Image.new("RGB", (96, 96), dark)
            circle = random.randint(42, 54), random.randint(42, 54), random.randint(26, 36)
            ImageDraw.Draw(image).regular_polygon(circle, sides, random.uniform(-10, 10), light)
            image.save(folder / name / f"{number}.png")


def loaders(folder, size, batch_size, workers):
    """A fifth of the images is held out, and is not augmented."""
    augment = [
        v2.RandomResizedCrop(size, scale=(0.6, 1)),
        v2.RandomHorizontalFlip(),
        v2.ColorJitter(0.2, 0.2, 0.2),
    ]
    centre = [v2.Resize(size), v2.CenterCrop(size)]
    normalise = [
        v2.ToDtype(torch.float32, scale=True),
        v2.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225]),
    ]
    train, test = (
        datasets.ImageFolder(folder, v2.Compose([v2.ToImage(), *steps, *normalise]))
        for steps in (augment, centre)
    )
    order = torch.randperm(len(train)).tolist()
    cut = len(order) // 5
    options = {"batch_size": batch_size, "num_workers": workers}
    return (
        DataLoader(Subset(train, order[cut:]), shuffle=True, drop_last=True, **options),
        DataLoader(Subset(test, order[:cut]), **options),
        train.classes,
    )


def train_epoch(model, loader, optimizer, schedule, title):
    """Returns the mean loss."""
    model.train()
    total = 0.0
    with tqdm(loader, desc=title, leave=False) as progress:
        for images, labels in progress:
            loss = nn.functional.cross_entropy(model(images), labels)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            schedule.step()
            total += loss.item()
            progress.set_postfix(loss=f"{loss.item():.3f}")
    return total / len(loader)


@torch.no_grad()
def accuracy(model, loader):
    model.eval()
    right = sum((model(images).argmax(1) == labels).sum().item() for images, labels in loader)
    return right / len(loader.dataset)


def fine_tune(folder, options):
    train, test, classes = loaders(folder, options.size, options.batch_size, options.workers)
    weights = None if options.weights == "none" else options.weights
    model = models.shufflenet_v2_x1_0(weights=weights)
    model.fc = nn.Linear(model.fc.in_features, len(classes))
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, options.epochs * len(train))
    start = time.perf_counter()
    for epoch in range(1, options.epochs + 1):
        loss = train_epoch(model, train, optimizer, schedule, f"epoch {epoch}")
        print(f"epoch {epoch}: loss {loss:.4f}, accuracy {accuracy(model, test):.1%}", flush=True)
    print(f"Trained on {torch.__package__} in {time.perf_counter() - start:.1f} s.")
    if options.save:
        torch.save({"classes": classes, "model": model.state_dict()}, options.save)


def main():
    parser = argparse.ArgumentParser(description="Fine-tune ShuffleNet on a folder of images.")
    parser.add_argument("folder", nargs="?", type=Path, help="has a subfolder for each class")
    parser.add_argument("--weights", default="DEFAULT", help="torchvision's name for them, or none")
    parser.add_argument("--epochs", type=int, default=5)
    parser.add_argument("--size", type=int, help="default: 224 for a folder, 64 for shapes")
    parser.add_argument("--shapes", type=int, default=600, help="how many to draw")
    parser.add_argument("--batch-size", type=int, default=16)
    parser.add_argument("--workers", type=int, default=0)
    parser.add_argument("--save", type=Path, help="a file for the classes and the weights")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    options.size = options.size or (224 if options.folder else 64)
    random.seed(options.seed)
    torch.manual_seed(options.seed)
    if options.folder:
        return fine_tune(options.folder, options)
    with tempfile.TemporaryDirectory() as folder:
        draw_shapes(Path(folder), options.shapes)
        fine_tune(folder, options)


if __name__ == "__main__":
    main()
