"""The genuine torchvision wheel on rushlight. `make test-clients` compares more with PyTorch."""

import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

pytestmark = pytest.mark.skipif(not find_spec("torchvision"), reason="`make test` installs it")

PROGRAM = """
import torch
from torch.autograd import gradcheck
from torchvision import models, ops, tv_tensors
from torchvision.transforms import v2

torch.manual_seed(0)
boxes = tv_tensors.BoundingBoxes([[1.0, 2, 4, 6]], format="XYXY", canvas_size=(8, 10))
assert v2.RandomHorizontalFlip(1)(boxes.clone().to("cpu")).tolist() == [[6, 2, 9, 6]]
(loaded,) = torch.utils.data.DataLoader([boxes], None, num_workers=1)
assert type(loaded) is type(boxes) and loaded.canvas_size == (8, 10)

with torch.autocast("cpu"):
    assert ops.nms(boxes.repeat(2, 1).bfloat16(), torch.tensor([1.0, 2]), 0.5).tolist() == [1]
    features = torch.ones(1, 4, 8, 8, requires_grad=True)
    pooled = ops.roi_align(features.bfloat16(), [boxes], 2)
    assert pooled.requires_grad and pooled.dtype == (features @ features).dtype == torch.bfloat16
assert ops.roi_align(torch.empty(1, 4, 8, 8, device="meta"), [boxes.to("meta")], 2).shape == (1, 4, 2, 2)

def leaf(*shape):
    return torch.randn(shape, dtype=torch.float64, requires_grad=True)

rois = torch.tensor([[0, 0.3, 0.4, 2.2, 2.4], [1, -1, 0.8, 2.4, 2.1]], dtype=torch.float64)
for pool in (ops.roi_align, ops.roi_pool, ops.ps_roi_align, ops.ps_roi_pool):
    assert gradcheck(lambda images: pool(images, rois, 2), leaf(2, 4, 4, 4))

def deformed(images, offset, weight, bias, mask):
    return ops.deform_conv2d(images, offset, weight, bias, mask=mask)

assert gradcheck(deformed, (leaf(1, 2, 3, 3), leaf(1, 8, 2, 2), leaf(2, 2, 2, 2), leaf(2), leaf(1, 4, 2, 2)))

backbone = torch.nn.Conv2d(3, 8, 8, 8)
anchors = models.detection.rpn.AnchorGenerator(((16, 32),), ((1,),))
model = models.detection.FasterRCNN(
    backbone, 2, 48, 48, rpn_anchor_generator=anchors, box_batch_size_per_image=16
)
image, target = torch.zeros(3, 48, 48), torch.tensor([[8.0, 16, 32, 40]])
image[:, 16:40, 8:32] = 1
optimizer = torch.optim.Adam(model.parameters(), 1e-3)
for _ in range(25):
    optimizer.zero_grad()
    sum(model([image], [{"boxes": target, "labels": torch.tensor([1])}]).values()).backward()
    optimizer.step()
assert ops.box_iou(model.eval()([image])[0]["boxes"][:1], target) > 0.6
"""


def run(*arguments, folder):
    command = [sys.executable, "-m", "rushlight", "run", *map(str, arguments)]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
    return done.stdout


def test_tv_tensors_operators_and_a_detector(tmp_path):
    run("-c", PROGRAM, folder=tmp_path)


def test_the_example_learns(tmp_path):
    example = Path(__file__).parents[2] / "examples/finetune.py"
    options = "--weights=none --shapes=60 --size=32 --epochs=5".split()
    lines = run(example, *options, folder=tmp_path).splitlines()
    losses = [float(line.split()[3].rstrip(",")) for line in lines if line.startswith("epoch")]
    assert len(losses) == 5 and losses[-1] < losses[0]
