"""`roi_align`, `roi_pool` and their position-sensitive forms.

torchvision's Python code records them for autograd, and calls the backward operators here.
"""

from __future__ import annotations

from typing import Any, NoReturn

from rushlight.core import dtypes
from rushlight.core.plans import Launch, planner
from rushlight.core.shapes import Shape
from rushlight.core.spec import Spec, dense_strides
from rushlight.core.tensor import Tensor
from rushlight.engine import backend
from rushlight.engine.backend import Call
from rushlight.engine.dispatch.fused import plan_copying
from rushlight.engine.formulas.regions import Binning
from rushlight.engine.ops.creation.ranges import arange

_PS_ALIGN = Binning(sampled=True, sensitive=True, aligned=True)
_PS_POOL = Binning(sampled=False, sensitive=True)
_POOL = Binning(sampled=False, sensitive=False)
_PIXELS_PER_BIN = 6  # with fewer, putting the channels side by side costs less than it saves


def _name(binning: Binning) -> str:
    return "ps_" * binning.sensitive + ("roi_align" if binning.sampled else "roi_pool")


def _no_such_image(*arguments: Any) -> NoReturn:
    raise IndexError("the first column of the regions holds a number that is no image's index")


def _pooled_spec(images: Spec, rois: Spec, bins: Shape, binning: Binning) -> Spec:
    name = _name(binning)
    if images.ndim != 4 or rois.shape[1:] != (5,):
        raise RuntimeError(f"{name}: expected N×C×H×W and K×5, but got {images} and {rois}")
    if images.dtype is not rois.dtype or not images.dtype.is_floating_point:
        raise RuntimeError(f"{name}: {images} and {rois} must have one floating point dtype")
    if min(bins) < 0 or (binning.sensitive and 0 in bins):
        raise RuntimeError(f"{name}: the output size can't be {bins}")
    channels, left = divmod(images.shape[1], bins[0] * bins[1] if binning.sensitive else 1)
    if left:
        raise RuntimeError(
            f"{name}: the channels of {images} must be a multiple of the bins, {bins}"
        )
    pooled = images.fresh(shape=(rois.shape[0], channels, *bins))
    if pooled.numel and not images.numel:
        raise RuntimeError(f"{name}: {images} has no pixels to pool")
    return pooled


def _best_layout(images: Spec, pooled: Spec, binning: Binning) -> Spec:
    if binning.sensitive or images.shape[1] % 4 or images.numel > _PIXELS_PER_BIN * pooled.numel:
        return images
    return Spec(
        images.dtype, images.shape, dense_strides(images.shape, (0, 2, 3, 1)), images.device
    )


@planner
def _plan(images: Spec, rois: Spec, bins: Shape, binning: Binning, samples: int) -> Launch:
    pooled = _pooled_spec(images, rois, bins, binning)
    results = [pooled, pooled.fresh(dtypes.int32)] if binning == _POOL else [pooled]
    call = Call(_name(binning), results, [images, rois, float])
    if not pooled.numel:
        return backend.plan("launch.nothing", call)
    if binning == _POOL:
        return plan_copying("regions.maxima", call, _no_such_image, layouts=[images])
    layouts = [_best_layout(images, pooled, binning)]
    return plan_copying("regions.means", call, binning, samples, _no_such_image, layouts=layouts)


def _pool(input: Tensor, rois: Tensor, scale: float, *options: Any) -> Any:
    if input.dtype is not rois.dtype or input.dtype not in (dtypes.float16, dtypes.bfloat16):
        return _plan(input._spec, rois._spec, *options)(input, rois, scale)
    found = _pool(input.float(), rois.float(), scale, *options)
    return (found[0].to(input.dtype), found[1]) if type(found) is tuple else found.to(input.dtype)


@planner
def _plan_spread(
    grad: Spec, rois: Spec, shape: Shape, bins: Shape, binning: Binning, samples: int
) -> tuple[Spec, Launch]:
    images = grad.fresh(shape=shape)
    if _pooled_spec(images, rois, bins, binning) is not grad.fresh():
        raise RuntimeError(f"{_name(binning)}: {grad} is not the gradient of its result")
    images = _best_layout(images, grad, binning)
    call = Call(_name(binning), [images], [grad, rois, float], in_place=True)
    return images, backend.plan("regions.spread", call, binning, samples, _no_such_image)


def _spread(grad: Tensor, rois: Tensor, scale: float, shape: Shape, *options: Any) -> Tensor:
    if not grad.numel():
        return grad.new_zeros(shape)
    if grad.dtype.itemsize < 4:
        return _spread(grad.float(), rois.float(), scale, shape, *options).to(grad.dtype)
    grad, rois = grad.contiguous(), rois.contiguous()
    images, launch = _plan_spread(grad._spec, rois._spec, shape, *options)
    return launch(backend.empty(images).zero_(), grad, rois, scale).contiguous()


def _with_channels(pooled: Tensor) -> tuple[Tensor, Tensor]:
    """Adds the input channel that each output came from."""
    channels = arange(pooled.shape[1:].numel(), dtype=dtypes.int32, device=pooled.device)
    return pooled, channels.view(pooled.shape[1:]).repeat(len(pooled), 1, 1, 1)


def roi_align(
    input: Tensor, rois: Tensor, scale: float, rows: int, columns: int, samples: int, aligned: bool
) -> Tensor:
    """The mean of `samples`² interpolated points in each bin, or of about one for each pixel."""
    return _pool(input, rois, scale, (rows, columns), Binning(True, False, aligned), samples)


def roi_align_backward(grad: Tensor, rois: Tensor, scale: float, *sizes: Any) -> Tensor:
    bins, shape, (samples, aligned) = sizes[:2], sizes[2:6], sizes[6:]
    return _spread(grad, rois, scale, shape, bins, Binning(True, False, aligned), samples)


def ps_roi_align(
    input: Tensor, rois: Tensor, scale: float, rows: int, columns: int, samples: int
) -> tuple[Tensor, Tensor]:
    """`roi_align` in which each bin reads channels of its own."""
    return _with_channels(_pool(input, rois, scale, (rows, columns), _PS_ALIGN, samples))


def ps_roi_align_backward(
    grad: Tensor, rois: Tensor, _: Tensor, scale: float, *sizes: int
) -> Tensor:
    bins, samples, shape = sizes[:2], sizes[2], sizes[3:]
    return _spread(grad, rois, scale, shape, bins, _PS_ALIGN, samples)


def ps_roi_pool(input: Tensor, rois: Tensor, scale: float, *bins: int) -> tuple[Tensor, Tensor]:
    """The mean of each bin's whole pixels, in channels of its own."""
    return _with_channels(_pool(input, rois, scale, bins, _PS_POOL, 0))


def ps_roi_pool_backward(
    grad: Tensor, rois: Tensor, _: Tensor, scale: float, *sizes: int
) -> Tensor:
    bins, shape = sizes[:2], sizes[2:]
    return _spread(grad, rois, scale, shape, bins, _PS_POOL, 0)


def roi_pool(input: Tensor, rois: Tensor, scale: float, *bins: int) -> tuple[Tensor, Tensor]:
    """The greatest of each bin's whole pixels, and its position in the plane."""
    return _pool(input, rois, scale, bins, _POOL, 0)


def roi_pool_backward(grad: Tensor, rois: Tensor, argmax: Tensor, _: float, *sizes: int) -> Tensor:
    batch, channels, height, width = sizes[2:]
    planes = rois[:, :1].long() * channels + arange(channels, device=grad.device)
    places = planes[:, :, None, None] * (height * width) + argmax.clamp(min=0)
    total = grad.new_zeros(batch * channels * height * width)
    total.index_add_(0, places.flatten(), grad.masked_fill(argmax < 0, 0).flatten())
    return total.view(batch, channels, height, width)
