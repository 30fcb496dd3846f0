"""torchvision and torchaudio, from their unedited wheels."""

from contextlib import nullcontext
from pathlib import Path
from unittest import mock

import numpy as np
import torch

from programs import program


def photo(height=60, width=80):
    """Smooth colours with some noise, laid out as a decoded file is."""
    coarse = torch.rand(1, 3, 6, 8)
    smooth = torch.nn.functional.interpolate(coarse, (height, width), mode="nearest")[0]
    pixels = (smooth * 220).byte() + torch.randint(30, smooth.shape, dtype=torch.uint8)
    return pixels.permute(1, 2, 0).contiguous().permute(2, 0, 1)


def augmentations(module):
    modes = module.InterpolationMode
    return [
        module.Resize(37),
        module.Resize((90, 50), modes.BICUBIC),
        module.Resize((31, 45), modes.NEAREST_EXACT),
        module.RandomResizedCrop(40),
        module.RandomCrop(48, padding=4, padding_mode="reflect"),
        module.CenterCrop(70),
        module.RandomHorizontalFlip(1),
        module.RandomVerticalFlip(1),
        module.RandomRotation(30, modes.BILINEAR, expand=True),
        module.RandomAffine(20, (0.1, 0.1), (0.8, 1.2), 10, modes.BILINEAR),
        module.RandomPerspective(p=1),
        module.ElasticTransform(20.0, 3.0),
        module.ColorJitter(brightness=0.4),
        module.ColorJitter(contrast=0.4),
        module.ColorJitter(saturation=0.4),
        module.ColorJitter(hue=0.2),
        module.Grayscale(3),
        module.GaussianBlur(5),
        module.RandomAdjustSharpness(2, 1),
        module.RandomAutocontrast(1),
        module.RandomInvert(1),
        module.RandomErasing(1),
    ]


@program(tolerance=1, quick=True)
def byte_transforms():
    """A float that is about to be rounded may fall on either side, so pixels may differ by one."""
    from torchvision import transforms
    from torchvision.transforms import v2

    image, results = photo(), {}
    for module in (transforms, v2):
        steps = [
            module.RandomEqualize(1),
            module.RandomPosterize(3, 1),
            module.RandomSolarize(99, 1),
        ]
        for at, step in enumerate(augmentations(module) + steps):
            results[f"{module.__name__} {at} {step}"] = step(image).int()
    results["lanczos"] = v2.Resize(33, v2.InterpolationMode.LANCZOS)(image).int()
    return results


@program(tolerance=2e-4)
def float_transforms():
    from torchvision import transforms
    from torchvision.transforms import v2

    images, results = torch.stack([photo(), photo()]) / 255, {}
    for module in (transforms, v2):
        steps = [module.Normalize([0.5, 0.4, 0.3], [0.2, 0.3, 0.4])]
        for at, step in enumerate(augmentations(module) + steps):
            results[f"{module.__name__} {at} {step}"] = step(images)
    for step in (v2.MixUp(num_classes=3), v2.CutMix(num_classes=3)):
        results[f"{step} images"], results[f"{step} labels"] = step(images, torch.tensor([0, 2]))
    for step in (
        v2.GaussianNoise(),
        v2.RandomPhotometricDistort(p=1),
        v2.AugMix(),
        v2.RandAugment(),
    ):
        results[str(step)] = step(images)
    return results


@program(tolerance=1e-3, quick=True)
def boxes_and_masks_follow_their_image():
    from torchvision import tv_tensors
    from torchvision.transforms import v2

    size = {"canvas_size": (60, 80)}
    boxes = [[5.0, 8, 40, 30], [30, 20, 75, 55], [1, 1, 2, 2]]
    sample = {
        "image": tv_tensors.Image(photo() / 255),
        "boxes": tv_tensors.BoundingBoxes(boxes, format="XYXY", **size).clone().to("cpu"),
        "masks": tv_tensors.Mask(torch.rand(3, 60, 80) > 0.5),
        "labels": torch.arange(3),
    }
    steps = [v2.RandomZoomOut(p=1), v2.RandomIoUCrop(), v2.RandomHorizontalFlip(1), v2.Resize(48)]
    results = v2.Compose([*steps, v2.SanitizeBoundingBoxes()])(sample)
    assert type(results["boxes"]) is tv_tensors.BoundingBoxes
    assert type(results["boxes"] + 1) is torch.Tensor
    turn = v2.RandomRotation(40)
    results["points"] = turn(tv_tensors.KeyPoints([[20.0, 30], [50, 25]], **size))
    results["turned"] = turn(
        tv_tensors.BoundingBoxes([[40.0, 30, 9, 6, 20]], format="CXCYWHR", **size)
    )
    return {**results, "masks": results["masks"].int()}


@program(tolerance=1e-5, quick=True)
def datasets_and_utils():
    from PIL import Image
    from torchvision import datasets, transforms, utils

    for number in range(6):
        Path(f"images/{number % 2}").mkdir(parents=True, exist_ok=True)
        transforms.ToPILImage()(photo()).save(f"images/{number % 2}/{number}.png")
    steps = [transforms.RandomResizedCrop(16), transforms.AutoAugment(), transforms.ToTensor()]
    folder = datasets.ImageFolder("images", transforms.Compose(steps))
    images, labels = next(iter(torch.utils.data.DataLoader(folder, 6, shuffle=True)))
    utils.save_image(images, "grid.png", nrow=4, normalize=True)
    boxes, masks = torch.tensor([[5, 8, 40, 30]]), torch.rand(2, 60, 80) > 0.5
    return {
        "images": images,
        "labels": labels,
        "fake": datasets.FakeData(3, (3, 8, 8), transform=transforms.ToTensor())[1][0],
        "grid": np.array(Image.open("grid.png")).astype(int),
        "boxes": utils.draw_bounding_boxes(photo(), boxes, colors="red").int(),
        "masks": utils.draw_segmentation_masks(photo(), masks, alpha=0.5).int(),
    }


def _relative(tensor):
    return tensor / tensor.abs().max().clamp(min=1e-30)


@program(tolerance=1e-3)
def classifiers():
    from torchvision import models

    builders = {
        "resnet18": models.resnet18,
        "mobilenet": models.mobilenet_v3_small,
        "efficientnet": models.efficientnet_b0,
        "shufflenet": models.shufflenet_v2_x0_5,
        "squeezenet": models.squeezenet1_1,
        "regnet": models.regnet_y_400mf,
        "convnext": lambda: models.ConvNeXt([models.convnext.CNBlockConfig(16, None, 2)]),
        "densenet": lambda: models.DenseNet(8, (2, 2), 16),
        "swin": lambda: models.SwinTransformer([4, 4], 16, [2, 2], [2, 2], [7, 7]),
        "vit": lambda: models.VisionTransformer(64, 16, 2, 2, 32, 64),
    }
    results = {}
    for name, build in builders.items():
        model, images = build(), torch.randn(4, 3, 64, 64)
        loss = torch.nn.functional.cross_entropy(model(images), torch.arange(4))
        loss.backward()
        results[f"{name} loss"] = loss
        results[f"{name} gradient"] = _relative([*model.parameters()][-2].grad)
        results[name] = _relative(model.eval()(images))
    return results


@program(tolerance=1e-3)
def segmenters():
    from torchvision.models import segmentation

    results, images = {}, torch.randn(4, 3, 64, 64)
    for build in (
        segmentation.lraspp_mobilenet_v3_large,
        segmentation.deeplabv3_mobilenet_v3_large,
    ):
        model = build(weights_backbone=None, num_classes=4)
        loss = torch.nn.functional.cross_entropy(
            model(images)["out"], torch.randint(4, (4, 64, 64))
        )
        loss.backward()
        results[f"{build.__name__} loss"] = loss
        results[f"{build.__name__} gradient"] = _relative([*model.parameters()][-2].grad)
        results[build.__name__] = _relative(model.eval()(images)["out"])
    return results


def plain_nms(boxes, scores, threshold):
    from torchvision.ops import box_iou

    overlaps, kept = box_iou(boxes, boxes) > threshold, []
    for at in scores.argsort(descending=True, stable=True).tolist():
        if not overlaps[at, kept].any():
            kept.append(at)
    return torch.tensor(kept, dtype=torch.int64)


def lend_operators():
    """Beside PyTorch's CPU build the wheel has no operators, but does have `roi_align` in Python."""
    from torchvision import extension

    if not extension._has_ops():
        extension._has_ops = lambda: True
        torch.library.impl("torchvision::nms", "cpu", plain_nms)
        torch.compiler.set_stance("force_eager")


@program(tolerance=1e-6)
def detectors():
    """In float64: an untrained model's scores are so close that rounding would reorder them."""
    from torchvision.models import detection

    lend_operators()
    torch.set_default_dtype(torch.float64)

    def backbone(channels=32):
        layers = torch.nn.Sequential(torch.nn.Conv2d(3, 32, 8, 8), torch.nn.Tanh())
        layers.out_channels = channels
        return layers

    def head(channels):
        return torch.nn.Conv2d(32, channels, 1)

    def anchors(*ratios):
        return detection.rpn.AnchorGenerator(((16, 32)[: len(ratios)],), (ratios,))

    sizes = {"num_classes": 3, "min_size": 64, "max_size": 96}
    two_stage = {"rpn_anchor_generator": anchors(0.5, 1), "box_batch_size_per_image": 8, **sizes}
    two_stage |= {"rpn_post_nms_top_n_test": 20, "box_detections_per_img": 3}
    one_stage = {"score_thresh": 0.0, "detections_per_img": 10, **sizes}
    models = {
        "mask": detection.MaskRCNN(backbone(), mask_head=head(256), **two_stage),
        "keypoint": detection.KeypointRCNN(
            backbone(), num_keypoints=2, keypoint_head=head(512), **two_stage
        ),
        "retina": detection.RetinaNet(backbone(), anchor_generator=anchors(0.5, 1), **one_stage),
        "fcos": detection.FCOS(backbone(), anchor_generator=anchors(1), **one_stage),
        "ssd": detection.ssd.SSD(
            backbone([32]), detection.ssd.DefaultBoxGenerator([[2]]), (64, 64), 3
        ),
    }
    # Neither needs padding, whose anchors would tie, and `topk` leaves the order of ties open.
    images, results = [torch.rand(3, 60, 90), torch.rand(3, 72, 108)], {}
    target = {
        "boxes": torch.tensor([[5.0, 8, 40, 30], [20, 20, 45, 55]]),
        "labels": torch.tensor([1, 2]),
        "keypoints": torch.tensor([[[25.0, 25, 1], [30, 22, 1]]] * 2).float(),
    }
    targets = [{**target, "masks": torch.rand(2, *each.shape[1:]) > 0.5} for each in images]
    for name, model in models.items():
        losses = model(images, targets)
        sum(losses.values()).backward()
        with torch.no_grad():
            found = model.eval()(images)[0]
        assert len(found["boxes"])
        results |= {f"{name} {key}": value for key, value in (losses | found).items()}
        results[f"{name} gradient"] = model.backbone[0].weight.grad
    return results


@program(tolerance=1e-3)
def audio():
    # The wheel's libraries need PyTorch's CUDA build. If it finds none, it uses loops in Python.
    is_pytorch = not hasattr(torch, "install_as_torch")
    with mock.patch.object(Path, "glob", return_value=[]) if is_pytorch else nullcontext():
        from torchaudio import compliance, functional, transforms

    wave = (
        torch.sin(torch.arange(4000) * torch.tensor([[0.05], [0.21]])) / 2
        + torch.randn(2, 4000) / 20
    )
    power, complex_ = (transforms.Spectrogram(128, power=each)(wave) for each in (2, None))
    results = {
        "mel": transforms.AmplitudeToDB()(transforms.MelSpectrogram(n_mels=32)(wave)),
        "mfcc": transforms.MFCC(n_mfcc=13, melkwargs={"n_mels": 32})(wave),
        "lfcc": transforms.LFCC(n_filter=32, n_lfcc=13)(wave),
        "inverse": transforms.InverseSpectrogram(128)(complex_),
        "griffin_lim": transforms.GriffinLim(128, n_iter=2)(power),
        "resampled": transforms.Resample(16000, 11025)(wave),
        "kaiser": functional.resample(wave, 3, 2, resampling_method="sinc_interp_kaiser"),
        "stretched": transforms.TimeStretch(n_freq=65, fixed_rate=1.3)(complex_).abs(),
        "masked": transforms.SpecAugment(2, 9, 2, 9)(power),
        "deltas": transforms.ComputeDeltas()(power),
        "mu_law": transforms.MuLawEncoding()(wave),
        "faded": transforms.Fade(100, 300, "half_sine")(wave),
        "loudness": transforms.Loudness(8000)(wave),
        "centroid": transforms.SpectralCentroid(16000)(wave) / 1000,
        "pitch": functional.detect_pitch_frequency(wave, 4000),
        "convolved": functional.fftconvolve(wave, wave[:, :50]),
        "noisy": functional.add_noise(wave, torch.randn_like(wave), torch.tensor([3.0, 10])),
        "lowpass": functional.lowpass_biquad(wave, 16000, 1000),
        "overdrive": functional.overdrive(wave),
        "fbank": compliance.kaldi.fbank(wave[:1]),
    }
    a, b = torch.tensor([[1, -0.5, 0.2], [0.3, 0.2, 0.1]])
    results["filtfilt"] = functional.filtfilt(wave, a, b)
    if not is_pytorch:  # those loops have no gradient
        leaves = [each.double().requires_grad_() for each in (wave[:, :9], a, b)]
        assert torch.autograd.gradcheck(functional.lfilter, leaves)
    return {name: _relative(value.float()) for name, value in results.items()}
