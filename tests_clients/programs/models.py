"""Libraries of models, and of operations on images."""

import os
import shutil
from pathlib import Path

import numpy as np
import torch
from torch.nn import functional as F

from programs import program


def photograph():
    """A portrait that comes with Matplotlib."""
    from matplotlib import cbook
    from PIL import Image

    return Image.open(cbook.get_sample_data("grace_hopper.jpg")).convert("RGB")


@program(tolerance=1e-4)
def timm_pretrained():
    import timm

    model = timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    logits = model(transform(photograph())[None])
    return {"logits": logits, "classes": logits.topk(5).indices}


@program(tolerance=1e-4)
def timm_training():
    import timm.optim
    import timm.utils
    from timm.loss import SoftTargetCrossEntropy

    np.random.seed(0)
    mixup, results = timm.data.Mixup(cutmix_alpha=1.0, num_classes=4), {}
    kinds = {"test_vit": "lamb", "test_convnext": "sgdw", "test_efficientnet": "lars"}
    for name, method in kinds.items():
        size = {"img_size": 32} if "vit" in name else {}
        model = timm.create_model(name, num_classes=4, drop_path_rate=0.1, **size)
        optimizer = timm.optim.create_optimizer_v2(model, method, lr=1e-3, weight_decay=0.01)
        average = timm.utils.ModelEmaV3(model, decay=0.5)
        for _ in range(2):
            x, y = mixup(torch.randn(4, 3, 32, 32), torch.arange(4))
            optimizer.zero_grad()
            SoftTargetCrossEntropy()(model(x), y).backward()
            optimizer.step()
            average.update(model)
        results[name] = average.module(x)
    return results


@program(tolerance=2e-3)
def detr():
    from transformers import AutoImageProcessor, AutoModelForObjectDetection

    name = "facebook/detr-resnet-50"
    processor = AutoImageProcessor.from_pretrained(name)
    size = {"shortest_edge": 320, "longest_edge": 480}
    inputs = processor(photograph(), size=size, return_tensors="pt")
    with torch.no_grad():
        outputs = AutoModelForObjectDetection.from_pretrained(name)(**inputs)
    (found,) = processor.post_process_object_detection(outputs, threshold=0.9)
    assert len(found["labels"])
    return {"pixels": inputs["pixel_values"], "logits": outputs.logits, **found}


@program(tolerance=1e-5)
def image_processors():
    import transformers

    kinds = "ViT", "CLIP", "ConvNext", "Siglip", "Segformer"
    processors = {kind: getattr(transformers, f"{kind}ImageProcessor")() for kind in kinds}
    return {
        kind: processor(photograph(), return_tensors="pt")["pixel_values"]
        for kind, processor in processors.items()
    }


@program(tolerance=1e-4)
def sentence_transformers():
    from sentence_transformers import SentenceTransformer, util

    model = SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2")
    sentences = ["The lamp is lit at dusk.", "A light burns in the evening.", "Prices rose again."]
    vectors = model.encode(sentences, convert_to_tensor=True)
    (hits,) = util.semantic_search(vectors[:1], vectors)
    model.save("saved", create_model_card=False)
    return {
        "similarity": model.similarity(vectors, vectors),
        "order": [hit["corpus_id"] for hit in hits],
        "reloaded": SentenceTransformer("saved").encode(sentences),
    }


@program(tolerance=1e-3)
def diffusers():
    import diffusers

    sizes = {"block_out_channels": (8, 16), "layers_per_block": 1, "norm_num_groups": 4}
    blocks = {
        "down_block_types": ("DownBlock2D", "AttnDownBlock2D"),
        "up_block_types": ("AttnUpBlock2D", "UpBlock2D"),
    }
    unet, scheduler = diffusers.UNet2DModel(8, **sizes, **blocks), diffusers.DDPMScheduler()
    images, noise, steps = torch.rand(2, 3, 8, 8), torch.randn(2, 3, 8, 8), torch.tensor([9, 500])
    loss = F.mse_loss(unet(scheduler.add_noise(images, noise, steps), steps).sample, noise)
    loss.backward()
    torch.optim.SGD(unet.parameters(), 0.1).step()
    diffusers.DDPMPipeline(unet, scheduler).save_pretrained("pipeline")
    results = {"loss": loss}
    for kind in (diffusers.DDPMPipeline, diffusers.DDIMPipeline):
        pipeline, generator = kind.from_pretrained("pipeline"), torch.Generator().manual_seed(0)
        output = pipeline(generator=generator, num_inference_steps=3, output_type="np")
        results[kind.__name__] = output.images
    autoencoder = diffusers.AutoencoderKL(block_out_channels=(8,), norm_num_groups=4)
    return results | {"decoded": autoencoder(images, sample_posterior=True).sample}


def offline_yolo():
    """A font in its folder keeps it from fetching one."""
    from matplotlib.font_manager import findfont

    Path("settings/Ultralytics").mkdir(parents=True)
    shutil.copy(findfont("DejaVu Sans"), "settings/Ultralytics/Arial.ttf")
    folder = os.path.abspath("settings")
    os.environ |= {"YOLO_OFFLINE": "1", "YOLO_AUTOINSTALL": "0", "YOLO_CONFIG_DIR": folder}
    import torchvision
    from ultralytics import YOLO
    from ultralytics.utils import USER_CONFIG_DIR
    from ultralytics.utils.nms import TorchNMS

    assert (USER_CONFIG_DIR / "Arial.ttf").exists()
    if not hasattr(torch, "install_as_torch"):  # beside PyTorch's CPU build torchvision has no nms
        torchvision.ops.nms = TorchNMS.nms
    return YOLO


@program(tolerance=1e-3)
def ultralytics():
    YOLO = offline_yolo()
    for folder in ("images", "labels"):
        Path("data", folder).mkdir(parents=True)
    for at in range(4):
        photograph().resize((128, 128)).rotate(20 * at).save(f"data/images/{at}.png")
        Path(f"data/labels/{at}.txt").write_text(f"{at % 2} 0.5 0.5 0.6 0.7")
    Path("data/data.yaml").write_text("{train: images, val: images, names: [a, b]}")
    detector = YOLO("yolo11n.yaml")
    options = {"imgsz": 128, "batch": 4, "optimizer": "SGD", "amp": False, "plots": False}
    detector.train(data="data/data.yaml", epochs=1, pretrained=False, project=Path.cwd(), **options)
    (found,) = YOLO(detector.trainer.last).predict(photograph(), imgsz=128, conf=1e-4, max_det=1)
    log = np.genfromtxt(detector.trainer.csv, delimiter=",", names=True)
    losses = {name: log[name] for name in log.dtype.names if name.endswith("loss")}
    return {"confidence": found.boxes.conf.logit(), **losses}


@program(tolerance=1e-4)
def kornia():
    import kornia as K
    from kornia import augmentation as A

    images = torch.rand(2, 3, 24, 24, requires_grad=True)
    augment = A.AugmentationSequential(
        A.RandomHorizontalFlip(),
        A.RandomAffine(20, p=1),
        A.ColorJiggle(0.2, 0.2, 0.2, 0.1),
        A.RandomPerspective(p=1),
        A.RandomResizedCrop((16, 16)),
        data_keys=["input", "keypoints"],
    )
    augmented, keypoints = augment(images, 20 * torch.rand(2, 3, 2))
    blurred = K.filters.gaussian_blur2d(images, (5, 5), (1.5, 1.5))
    K.losses.ssim_loss(blurred, images, 5).backward()
    corners = torch.rand(1, 6, 2)
    return {
        "augmented": augmented,
        "keypoints": keypoints,
        "grad": images.grad,
        "edges": K.filters.sobel(images),
        "median": K.filters.median_blur(images, 3),
        "lab": K.color.rgb_to_lab(images) / 100,
        "opened": K.morphology.opening(images.detach(), torch.ones(3, 3)),
        "equalized": K.enhance.equalize(images.detach()),
        "harris": K.feature.harris_response(images),
        "homography": K.geometry.find_homography_dlt(corners, 2 * corners + 1),
        "focal": K.losses.focal_loss(images, torch.randint(3, (2, 24, 24)), 0.5),
    }


@program(tolerance=1e-4)
def monai():
    import monai
    from monai import transforms as T

    monai.utils.set_determinism(0)
    keys = ["image", "label"]
    transform = T.Compose([
        T.EnsureChannelFirstd(keys, channel_dim="no_channel"),
        T.Spacingd(keys, 0.8, mode=("bilinear", "nearest")),
        T.NormalizeIntensityd("image"),
        T.RandFlipd(keys, 0.5),
        T.RandAffined(keys, prob=1, rotate_range=0.3, mode=("bilinear", "nearest")),
        T.RandSpatialCropd(keys, 8),
    ])  # fmt: skip
    volumes = np.random.rand(4, 10, 10, 10).astype("float32")
    scans = [{"image": each, "label": (each > 0.5).astype("float32")} for each in volumes]
    model = monai.networks.nets.UNet(3, 1, 2, (4, 8), (2,), num_res_units=1)
    optimizer, losses = torch.optim.SGD(model.parameters(), 0.1), []
    criterion = monai.losses.DiceCELoss(to_onehot_y=True, softmax=True)
    for batch in monai.data.DataLoader(monai.data.Dataset(scans, transform), batch_size=2):
        optimizer.zero_grad()
        losses.append(criterion(model(batch["image"]), batch["label"]))
        losses[-1].backward()
        optimizer.step()
    with torch.no_grad():
        logits = monai.inferers.sliding_window_inference(
            batch["image"], 4, 8, model, mode="gaussian"
        )
    assert isinstance(logits, monai.data.MetaTensor)
    dice = monai.metrics.DiceMetric()(logits.argmax(1, keepdim=True), batch["label"])
    return {"losses": torch.stack(losses), "logits": logits, "affine": logits.affine, "dice": dice}
