"""torchvision's wheel on each library.

PyPI's wheel has no operators beside PyTorch's CPU build, so their rows are then left out.
conda-forge's `torchvision=0.28=cpu*` has them.
"""

import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

from row import Row, rows

GROUP = "torchvision"


def has_operators():
    vision, torch = (Path(find_spec(name).origin).parent for name in ("torchvision", "torch"))
    needs_cuda = any(vision.parent.glob("torchvision.libs/libcudart*"))
    return not needs_cuda or any(torch.glob("lib/libtorch_cuda*"))


def importing(torch):
    """The source text that imports torchvision on this library."""
    if torch.__name__ == "rushlight":
        return "import rushlight\nrushlight.install_as_torch()\nimport torchvision"
    schema = "(Tensor dets, Tensor scores, float iou_threshold) -> Tensor"
    lacking = [] if has_operators() else ["nms", "qnms"]
    lines = [f"torch.library.define('torchvision::{name}', '{schema}')" for name in lacking]
    return "\n".join(["import torch", *lines, "import torchvision"])


def vision(torch):
    if "torchvision" not in sys.modules:
        exec(importing(torch), {})
    return sys.modules["torchvision"]


def pipelines(torch):
    vision(torch)
    from torchvision import tv_tensors
    from torchvision.transforms import v2

    # Laid out as decoded files are. Every call draws new crops, as an epoch does.
    photos = torch.randint(256, (16, 375, 500, 3), dtype=torch.uint8).permute(0, 3, 1, 2)
    thumbnails = torch.randint(256, (16, 32, 32, 3), dtype=torch.uint8).permute(0, 3, 1, 2)
    crop = [v2.RandomResizedCrop(224), v2.RandomHorizontalFlip()]
    finish = [v2.ToDtype(torch.float32, scale=True), v2.Normalize([0.5, 0.4, 0.3], [0.2] * 3)]

    def each(images, *steps):
        pipeline, images = v2.Compose([*steps, *finish]), [*map(tv_tensors.Image, images)]
        return lambda: [pipeline(image) for image in images]

    return {
        "basic": each(photos, *crop),
        "jittered": each(photos, *crop, v2.ColorJitter(0.4, 0.4, 0.4, 0.1)),
        "trivial": each(photos, *crop, v2.TrivialAugmentWide(), v2.RandomErasing(0.25)),
        "small": each(thumbnails, v2.RandomCrop(32, padding=4), v2.RandomHorizontalFlip()),
    }


def detection(torch):
    def boxes(count):
        corners = torch.rand(count, 2) * 600
        return torch.cat([corners, corners + 20 + torch.rand(count, 2) * 160], 1)

    def with_gradient(features, regions):
        pooled = ops.roi_align(features.requires_grad_(), [regions], 7, 1 / 8, 2)
        return torch.autograd.grad(pooled, features, pooled)

    ops = vision(torch).ops
    names = {"ops": ops, "with_gradient": with_gradient, "features": torch.randn(1, 256, 100, 100)}
    return names | {"boxes": boxes(4000), "scores": torch.rand(4000)}


def process(torch):
    command = [sys.executable, "-c", importing(torch)]
    return {"process": lambda: subprocess.check_call(command)}


OPERATORS = """
    ops.nms(boxes, scores, 0.7)
    ops.nms(boxes[:100], scores[:100], 0.5)
    ops.roi_align(features, [boxes[:1000]], 7, 1 / 8, 2)
    ops.roi_align(features, [boxes[:10]], 14, 1 / 8, 2)
    with_gradient(features.detach(), boxes[:512])
    ops.roi_pool(features, [boxes[:100]], 7, 1 / 8)
"""
ROWS = [
    Row(GROUP, "process()", process, "import torchvision"),
    Row(GROUP, "basic()", pipelines, "v2 crop, flip and normalise, 16 photos"),
    Row(GROUP, "jittered()", pipelines, "v2 with ColorJitter, 16 photos"),
    Row(GROUP, "trivial()", pipelines, "v2 with TrivialAugmentWide, 16 photos"),
    Row(GROUP, "small()", pipelines, "v2 pad, crop, flip and normalise, 16 of 32 × 32"),
    *(rows(GROUP, detection, OPERATORS) if has_operators() else []),
]
