"""A small detector finds coloured boxes in noisy images of differing sizes, and is then timed:

rushlight run examples/detector.py

The model is ordinary PyTorch. The loader and the timer are rushlight's own; see docs/data.md.
"""

import argparse

import torch
from torch import nn
from torch.nn import functional

from rushlight.utils.benchmark import throughput
from rushlight.utils.data import DataContainer, build_dataloader, scatter

CLASSES = 3  # red, green and blue
STRIDE = 8  # pixels along the side of an output cell
CPU = [-1]


class Scenes(torch.utils.data.Dataset):
    """Each image has boxes of one to three colours, as (left, top, right, bottom)."""

    def __init__(self, count):
        self.scenes = [self.draw(*size) for size in torch.randint(48, 97, (count, 2)).tolist()]
        # Keeping wide and tall images in separate batches saves padding.
        self.flag = [image.size(2) > image.size(1) for image, _, _ in self.scenes]

    @staticmethod
    def draw(height, width):
        image = 0.2 * torch.randn(CLASSES, height, width)
        labels = torch.randperm(CLASSES)[: torch.randint(1, CLASSES + 1, ())]
        sides = torch.randint(12, 29, (len(labels), 2))
        corners = (torch.rand(len(labels), 2) * (torch.tensor([width, height]) - sides)).long()
        boxes = torch.cat([corners, corners + sides], 1)
        for label, (left, top, right, bottom) in zip(labels.tolist(), boxes.tolist(), strict=True):
            image[label, top:bottom, left:right] += 1
        return image, boxes.float(), labels

    def __len__(self):
        return len(self.scenes)

    def __getitem__(self, index):
        image, boxes, labels = self.scenes[index]
        return {
            "img": DataContainer(image, stack=True),  # padded to the batch's largest
            "gt_bboxes": DataContainer(boxes),
            "gt_labels": DataContainer(labels),
        }


def layer(inputs, outputs, stride=1):
    convolution = nn.Conv2d(inputs, outputs, 3, stride, padding=1, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU())


class Detector(nn.Module):
    """For each class, each cell says whether a box's centre is in it, and where that box's sides are."""

    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(
            layer(3, 16, 2), layer(16, 32, 2), layer(32, 48, 2), layer(48, 48), layer(48, 48)
        )
        self.centres = nn.Conv2d(48, CLASSES, 1)
        self.sides = nn.Conv2d(48, CLASSES * 4, 1)
        nn.init.constant_(self.centres.bias, -4.0)  # few cells hold a centre

    def predict(self, img):
        """Scores (image, class, row, column), and boxes with one more dimension of four."""
        features = self.body(img)
        rows, columns = (torch.arange(size) + 0.5 for size in features.shape[2:])
        cells = torch.stack(torch.meshgrid(columns, rows, indexing="xy"), -1)
        reach = self.sides(features).unflatten(1, (CLASSES, 4)).movedim(2, -1).exp()
        boxes = torch.cat([cells - reach[..., :2], cells + reach[..., 2:]], -1) * STRIDE
        return self.centres(features), boxes

    def loss(self, img, gt_bboxes, gt_labels):
        scores, boxes = self.predict(img)
        wanted, labels = torch.cat(gt_bboxes), torch.cat(gt_labels)
        images = torch.repeat_interleave(torch.tensor([len(each) for each in gt_labels]))
        columns, rows = ((wanted[:, :2] + wanted[:, 2:]) / 2 // STRIDE).long().T
        is_centre = torch.zeros_like(scores)
        is_centre[images, labels, rows, columns] = 1
        missing = functional.binary_cross_entropy_with_logits(scores, is_centre, reduction="sum")
        misplacing = functional.l1_loss(boxes[images, labels, rows, columns], wanted)
        return missing / len(wanted) + misplacing / 2

    def forward(self, img, **annotations):
        """Each image's likeliest box of each class, and the confidence in it."""
        scores, boxes = self.predict(img)
        best, cells = scores.flatten(2).max(2)
        chosen = boxes.flatten(2, 3).take_along_dim(cells[..., None, None], 2).squeeze(2)
        return chosen, best.sigmoid()


def overlap(a, b):
    """Intersection over union, box by box."""
    shared = (torch.min(a[:, 2:], b[:, 2:]) - torch.max(a[:, :2], b[:, :2])).clamp(min=0).prod(1)
    return shared / ((a[:, 2:] - a[:, :2]).prod(1) + (b[:, 2:] - b[:, :2]).prod(1) - shared)


@torch.no_grad()
def recall(model, loader):
    """The share of true boxes that the model's box of their class overlaps by more than half."""
    overlaps = []
    for data in loader:
        (batch,) = scatter(data, CPU)
        found, _ = model(**batch)
        for image, boxes in enumerate(found):
            overlaps.append(overlap(boxes[batch["gt_labels"][image]], batch["gt_bboxes"][image]))
    return (torch.cat(overlaps) > 0.5).float().mean().item()


def main():
    parser = argparse.ArgumentParser(description="Train a detector, and measure its throughput.")
    parser.add_argument("--epochs", type=int, default=4)
    parser.add_argument("--images", type=int, default=800, help="how many to train on")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    torch.manual_seed(options.seed)

    batches = {"samples_per_gpu": 8, "workers_per_gpu": 0, "dist": False}
    train_loader = build_dataloader(Scenes(options.images), **batches)
    test_loader = build_dataloader(Scenes(250), shuffle=False, **batches)

    model = Detector()
    optimizer = torch.optim.Adam(model.parameters(), lr=3e-3)
    for epoch in range(1, options.epochs + 1):
        model.train()
        total = 0.0
        for data in train_loader:
            (batch,) = scatter(data, CPU)
            loss = model.loss(**batch)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            total += loss.item()
        model.eval()
        mean, found = total / len(train_loader), recall(model, test_loader)
        print(f"epoch {epoch}: loss {mean:.3f}, boxes found {found:.1%}", flush=True)

    throughput(model, test_loader, warmup=5, log_interval=16)


if __name__ == "__main__":
    main()
