"""torchvision's and torchaudio's native operators, against plain loops."""

import itertools
import math

import numpy as np
import pytest

import rushlight as torch

vision, audio = torch.ops.torchvision, torch.ops.torchaudio
# Ordinary, partly outside, tiny, and larger than the image.
ROIS = [[0, 1.3, 2.1, 14.2, 12.9], [1, -6, -5, 7.7, 9.4], [1, 4, 4.2, 4.4, 5], [0, -9, -9, 40, 33]]


def random(*shape, dtype=torch.float64):
    return torch.tensor(np.random.default_rng(sum(shape)).normal(size=shape), dtype=dtype)


def close(found, expected, tolerance=1e-10):
    np.testing.assert_allclose(found.detach().double().numpy(), expected, tolerance, tolerance)


def interpolated(planes, y, x):
    """Zero outside the planes."""
    total = np.zeros(len(planes))
    for row, column in itertools.product(*([math.floor(at), math.floor(at) + 1] for at in (y, x))):
        if 0 <= row < planes.shape[1] and 0 <= column < planes.shape[2]:
            total += planes[:, row, column] * (1 - abs(y - row)) * (1 - abs(x - column))
    return total


def plain_nms(boxes, scores, threshold):
    def overlap(a, b):
        shared = np.maximum(np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2]), 0).prod()
        return float(shared / ((a[2:] - a[:2]).prod() + (b[2:] - b[:2]).prod() - shared))

    kept = []
    for at in np.argsort(-scores, kind="stable"):
        if not any(overlap(boxes[other], boxes[at]) > threshold for other in kept):
            kept.append(at)
    return kept


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize(
    ("count", "threshold"), [(0, 0.5), (1, 0.5), (90, 0.0), (90, 0.2), (90, 0.5)]
)
def test_nms(dtype, count, threshold):
    """Whole numbers make ties, among scores and with the threshold."""
    corners, sides = random(2, count, 2, dtype=dtype).mul(3).round()
    boxes, scores = torch.cat([corners, corners + sides.abs() + 1], 1), sides[:, 0]
    expected = plain_nms(boxes.numpy(), scores.numpy(), threshold)
    assert vision.nms(boxes.T.contiguous().T, scores, threshold).tolist() == expected


def aligned_bin(planes, box, place, bins, samples, aligned):
    axes = []
    for start, end, at, count, size in zip(
        box[1::-1], box[:1:-1], place, bins, planes.shape[1:], strict=True
    ):
        width = max(end - start, -math.inf if aligned else 1) / count
        points = samples if samples > 0 else math.ceil(width)
        spots = [start - aligned / 2 + (at + (k + 0.5) / points) * width for k in range(points)]
        axes.append([min(max(x, 0), size - 1) if -1 <= x <= size else -9 for x in spots])
    return np.mean([interpolated(planes, *point) for point in itertools.product(*axes)], 0)


def whole_bin(planes, box, place, bins, extra):
    box, spans = np.trunc(box + np.copysign(0.5, box)), []
    for start, end, at, count, size in zip(
        box[1::-1], box[:1:-1], place, bins, planes.shape[1:], strict=True
    ):
        width = max(end - start + extra, 1) / count
        edges = np.array([math.floor(at * width), math.ceil((at + 1) * width)]) + int(start)
        spans.append(slice(*edges.clip(0, size - 1 + extra)))
    pixels = planes[:, *spans]
    return (pixels.max if extra else pixels.mean)((1, 2)) if pixels.size else np.zeros(len(planes))


def plain_pooling(images, rois, bins, pool, is_sensitive, *options):
    found = []
    for (image, *box), (at, place) in itertools.product(rois, enumerate(np.ndindex(bins))):
        planes = images[image, at :: math.prod(bins)] if is_sensitive else images[image]
        found.append(pool(planes, np.array(box) / 2, place, bins, *options))
    return np.reshape(found, (len(rois), *bins, -1)).transpose(0, 3, 1, 2)


POOLINGS = [
    ("roi_align", (2, False), (aligned_bin, False, 2, False)),
    ("roi_align", (-1, True), (aligned_bin, False, -1, True)),
    ("ps_roi_align", (-1,), (aligned_bin, True, -1, True)),
    ("roi_pool", (), (whole_bin, False, 1)),
    ("ps_roi_pool", (), (whole_bin, True, 0)),
]


@pytest.mark.parametrize(("name", "options", "plain"), POOLINGS)
@pytest.mark.parametrize(("channels", "size", "copies"), [(6, 9, 1), (96, 9, 2), (24, 30, 1)])
def test_pooling(name, options, plain, channels, size, copies):
    """The sizes lead to scalars, to adjacent channels and to strided ones."""
    images, rois = random(2, channels, size, size + 1), ROIS * copies
    found = getattr(vision, name)(
        images, torch.tensor(rois, dtype=images.dtype), 0.5, 3, 2, *options
    )
    found = found if name == "roi_align" else found[0]
    assert found.is_contiguous()
    close(found, plain_pooling(images.numpy(), rois, (3, 2), *plain))


@pytest.mark.parametrize(("channels", "size"), [(3, 9), (8, 40), (64, 5)])
def test_the_gradient_of_roi_align_is_its_transpose(channels, size):
    images, rois = random(2, channels, size, size), torch.tensor(ROIS, dtype=torch.float64)
    pooled = vision.roi_align(images, rois, 0.5, 3, 2, 2, True)
    grad = random(*pooled.shape)
    spread = vision._roi_align_backward(grad, rois, 0.5, 3, 2, *images.shape, 2, True)
    assert spread.is_contiguous()
    close((spread * images).sum((2, 3)).sum(0), (grad * pooled).sum((0, 2, 3)).numpy())


@pytest.mark.parametrize(("name", "options"), [each[:2] for each in POOLINGS])
def test_pooling_checks_its_regions(name, options):
    def pool(rois, dtype=torch.float64):
        images = random(2, 6, 5, 5).to(dtype)
        found = getattr(vision, name)(images, rois, 1.0, 3, 2, *options)
        return found if name == "roi_align" else found[0]

    for image in (2, -1, math.nan, math.inf):
        with pytest.raises(IndexError):
            pool(torch.tensor([[image, 0, 0, 2, 2]], dtype=torch.float64))
    for rois in (random(2, 4), torch.zeros(1, 5)):
        with pytest.raises(RuntimeError):
            pool(rois)
    assert pool(random(0, 5)).shape[0] == 0
    assert pool(torch.tensor(ROIS).half(), torch.float16).dtype is torch.float16
    wild = itertools.product([math.nan, math.inf, -math.inf, 1e30, -3], repeat=4)
    assert len(pool(torch.tensor([[0, *box] for box in wild], dtype=torch.float64))) == 625


@pytest.mark.parametrize(("groups", "offset_groups", "use_mask"), [(1, 1, False), (2, 3, True)])
def test_deform_conv2d(groups, offset_groups, use_mask):
    images, weight, bias = random(2, 6, 5, 6), random(4, 6 // groups, 3, 2), random(4)
    offset, mask = random(2, offset_groups, 3, 2, 2, 3, 4), random(2, offset_groups, 3, 2, 3, 4)
    tensors = images, weight, offset.flatten(1, 4), mask.flatten(1, 3), bias
    found = vision.deform_conv2d(*tensors, 2, 1, 1, 0, 1, 2, groups, offset_groups, use_mask)
    patches = np.zeros((2, offset_groups, 6 // offset_groups, 3, 2, 3, 4))
    for n, g, i, j, y, x in np.ndindex(mask.shape):
        dy, dx = offset[n, g, i, j, :, y, x].tolist()
        planes = images[n].chunk(offset_groups)[g].numpy()
        share = mask[n, g, i, j, y, x].item() if use_mask else 1
        patches[n, g, :, i, j, y, x] = share * interpolated(
            planes, 2 * y - 1 + i + dy, x + 2 * j + dx
        )
    filters = weight.view(groups, 4 // groups, -1).numpy()
    products = filters @ patches.reshape(2, groups, -1, 12)
    close(found, products.reshape(2, 4, 3, 4) + bias.numpy()[:, None, None])


def test_rotated_overlaps_match_counting_points():
    boxes = np.array([[0, 0, 4, 2, 0], [1, 0.5, 3, 3, 30], [-1, 1, 5, 1, -70], [0, 0, 2, 4, 90]])
    x, y = np.mgrid[-4:4:500j, -4:4:500j].reshape(2, 1, -1) - boxes.T[:2, :, None]
    width, height, angle = boxes.T[2:, :, None]
    cos, sin = np.cos(np.radians(angle)), np.sin(np.radians(angle))
    inside = (abs(x * cos - y * sin) < width / 2) & (abs(x * sin + y * cos) < height / 2)
    expected = (inside[:, None] & inside).sum(2) / (inside[:, None] | inside).sum(2)
    close(vision.box_iou_rotated(torch.tensor(boxes), torch.tensor(boxes)), expected, 4e-3)


def test_lfilter():
    inputs, flipped, outputs = random(2, 3, 20), random(3, 4) / 4, random(2, 3, 23)
    expected = outputs.numpy().copy()
    for at in range(20):
        past = (expected[..., at : at + 3] * flipped.numpy()[:, :3]).sum(-1)
        expected[..., at + 3] = inputs.numpy()[..., at] - past
    audio._lfilter_core_loop(inputs, flipped, outputs)
    close(outputs, expected)


def test_forced_align_finds_the_likeliest_path():
    def spells_target(path):
        return [label for label, _ in itertools.groupby(path) if label] == [1, 1, 2]

    scores = random(1, 7, 3).log_softmax(-1)
    paths = filter(spells_target, itertools.product(range(3), repeat=7))
    best = max(paths, key=lambda path: scores.numpy()[0, range(7), path].sum())
    found, _ = audio.forced_align(scores, *map(torch.tensor, ([[1, 1, 2]], [7], [3])), 0)
    assert found.tolist() == [list(best)]


def test_rnnt_loss():
    def likelihood(chances, frames, labels):
        if frames == 0:
            return float(not labels)
        total = chances[0, 0, 0] * likelihood(chances[1:], frames - 1, labels)
        if labels:
            total = total + chances[0, 0, labels[0]] * likelihood(
                chances[:, 1:], frames, labels[1:]
            )
        return total

    logits = random(2, 4, 3, 5).requires_grad_()
    samples = zip(logits.softmax(-1), (4, 2), ([3, 1], [2]), strict=True)
    expected = -torch.stack([likelihood(*each) for each in samples]).log()
    integers = map(torch.tensor, ([[3, 1], [2, 0]], [4, 2], [2, 1]))
    costs, grad = audio.rnnt_loss_forward(logits.detach(), *integers, 0, -1, True)
    close(costs, expected.detach().numpy())
    close(grad, torch.autograd.grad(expected.sum(), logits)[0].numpy())


def test_only_the_supplied_libraries_load():
    torch.ops.load_library("site-packages/torchvision/_C.so")
    with pytest.raises(OSError, match="other/_C.so"):
        torch.ops.load_library("site-packages/other/_C.so")


def test_autocast_leaves_deform_conv2d_alone_on_a_cpu():
    shapes = (1, 2, 4, 4), (3, 2, 2, 2), (1, 8, 3, 3), (1, 1), (3,)
    arguments = *(random(*shape).float() for shape in shapes), 1, 1, 0, 0, 1, 1, 1, 1, False
    with torch.autocast("cpu"):
        found = vision.deform_conv2d(*arguments)
    assert torch.equal(found, vision.deform_conv2d(*arguments))
