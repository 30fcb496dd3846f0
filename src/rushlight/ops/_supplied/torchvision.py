"""`ops.torchvision`. The wheel's Python code adds their gradients, autocast and meta kernels."""

from __future__ import annotations

from typing import Any, NoReturn

from rushlight.ops._supplied import define, supply

_BINS = "float spatial_scale, int pooled_height, int pooled_width"
_IMAGES = "int batch_size, int channels, int height, int width"
_FORWARD = f"Tensor input, Tensor rois, {_BINS}"
_BACKWARD = f"Tensor grad, Tensor rois, Tensor channel_mapping, {_BINS}"
_DEFORMED = (
    "Tensor input, Tensor weight, Tensor offset, Tensor mask, Tensor bias, int stride_h, "
    "int stride_w, int pad_h, int pad_w, int dilation_h, int dilation_w, int groups, "
    "int offset_groups, bool use_mask"
)


def _quantised(*args: Any) -> NoReturn:
    raise NotImplementedError("rushlight does not have quantised tensors")


define("torchvision", "_cuda_version() -> int", lambda: -1)  # as in a build without CUDA
define("torchvision", "qnms(Tensor dets, Tensor scores, float iou_threshold) -> Tensor", _quantised)
define(
    "torchvision",
    "qroi_align(Tensor input, Tensor rois, float input_scale, int input_zero_point, "
    f"float rois_scale, int rois_zero_point, {_BINS}, int sampling_ratio, bool aligned) -> Tensor",
    _quantised,
)
supply(
    "torchvision",
    "engine.ops.vision.boxes",
    "nms(Tensor dets, Tensor scores, float iou_threshold) -> Tensor",
    "box_iou_rotated(Tensor boxes1, Tensor boxes2) -> Tensor",
    on_cpu=True,
)
supply(
    "torchvision",
    "engine.ops.vision.regions",
    f"roi_align({_FORWARD}, int sampling_ratio, bool aligned) -> Tensor",
    f"roi_pool({_FORWARD}) -> (Tensor, Tensor)",
    f"ps_roi_align({_FORWARD}, int sampling_ratio) -> (Tensor, Tensor)",
    f"ps_roi_pool({_FORWARD}) -> (Tensor, Tensor)",
    f"_roi_align_backward(Tensor grad, Tensor rois, {_BINS}, {_IMAGES}, int sampling_ratio, "
    "bool aligned) -> Tensor",
    f"_roi_pool_backward(Tensor grad, Tensor rois, Tensor argmax, {_BINS}, {_IMAGES}) -> Tensor",
    f"_ps_roi_align_backward({_BACKWARD}, int sampling_ratio, {_IMAGES}) -> Tensor",
    f"_ps_roi_pool_backward({_BACKWARD}, {_IMAGES}) -> Tensor",
    on_cpu=True,
)
supply(
    "torchvision",
    "engine.ops.vision.deform_conv",
    f"deform_conv2d({_DEFORMED}) -> Tensor",
    f"_deform_conv2d_backward(Tensor grad, {_DEFORMED}) -> (Tensor, Tensor, Tensor, Tensor, Tensor)",
)
