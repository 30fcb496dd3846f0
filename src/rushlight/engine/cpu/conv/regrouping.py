"""Cheaper stand-ins for some convolutions."""

from __future__ import annotations

import math
from collections.abc import Callable
from operator import add, mul

from rushlight.core.element_types import F32
from rushlight.core.plans import Launch
from rushlight.core.sliding import Sliding
from rushlight.core.spec import Spec, dense_strides
from rushlight.core.tensor import Tensor
from rushlight.engine.cpu import fold as patches
from rushlight.engine.cpu.conv.blocks import Image, pieces, rounded
from rushlight.engine.cpu.launch import allocator, seen_as
from rushlight.engine.cpu.map import plan as maps
from rushlight.engine.cpu.matmul import plan as matmul
from rushlight.engine.cpu.reduce.plan import reduce, sum_of_rows
from rushlight.engine.formulas.reductions import SUM
from rushlight.engine.language import jit
from rushlight.engine.runtime.program import Call
from rushlight.engine.runtime.tracing import composed

_MOST_COLUMNS = 1 << 21  # elements of all the patches of a transposed convolution
_SMALLER_SHARES = 4  # by which an image must outweigh its share of a weight's gradient
_NARROW = 32  # fewer channels that lie last leave a product waiting for memory


def _is_pointwise(weight: Spec, source: Spec, result: Spec, sliding: Sliding) -> bool:
    """Whether the filters are of one pixel, and the images lie alike."""
    if math.prod(weight.shape[2:]) > 1 or sliding.groups > 1 or any(sliding.padding):
        return False
    return Image.of(result).planar == Image.of(source).planar


def _sampler(call: Call, sizes: list[int], sliding: Sliding) -> tuple[Spec, Callable[..., Tensor]]:
    """What copies the pixels of the source that strided filters of one pixel read, after its spec."""
    source = call.operands[0]
    steps = map(mul, source.strides[2:], sliding.stride)
    sampled = source.viewed((*source.shape[:2], *sizes), (*source.strides[:2], *steps))
    dense = sampled.viewed(sampled.shape, dense_strides(sampled.shape, source.memory_order()))
    return dense, maps.copier(call.name, dense, sampled)


def as_product(call: Call, sliding: Sliding, transposed: bool) -> Launch | None:
    """Filters of one pixel make a matrix product, which needs no staging."""
    (result,), (source, weight, *bias) = call.results, call.operands
    images, made, *sizes = result.shape
    taken, pixels, planar = source.shape[1], math.prod(sizes), Image.of(source).planar
    if not _is_pointwise(weight, source, result, sliding):
        return None
    lanes = jit.host().lanes(source.dtype.element, F32)
    if planar and 0.85 * rounded(pixels, lanes) > pixels:
        return None
    if tuple(sizes) != source.shape[2:]:
        if transposed:
            return None
        dense, sample = _sampler(call, sizes, sliding)
        inner = as_product(call._replace(operands=[dense, weight, *bias]), sliding, False)
        return inner and composed(call, lambda x, *others: inner(sample(x), *others))
    down, along = (1, made) if transposed else (taken, 1)
    if not planar:
        rows = images * pixels
        views = source.viewed((rows, taken)), weight.viewed((taken, made), (along, down))
        return matmul.product(call, *views, *(each.viewed((rows, made), (0, 1)) for each in bias))
    launch = matmul.product(
        call._replace(operands=[weight, source, *bias]),
        weight.viewed((images, made, taken), (0, down, along)),
        source.viewed((images, taken, pixels)),
        *(each.viewed((images, made, pixels), (0, 1, 0)) for each in bias),
    )
    return composed(call, lambda source, weight, *bias: launch(weight, source, *bias))


def weight_as_product(call: Call, sliding: Sliding) -> Launch | None:
    """The gradient of filters of one pixel: a product for the batch, or one for each planar image."""
    (source, gradient), (weight, bias) = call.operands, call.results
    images, made, *sizes = gradient.shape
    taken, pixels, planar = source.shape[1], math.prod(sizes), Image.of(source).planar
    if not _is_pointwise(weight, source, gradient, sliding):
        return None
    is_stack = planar and images > 1
    if is_stack and _SMALLER_SHARES * weight.numel > pixels * (made + taken):
        return None
    if not planar and min(made, taken) < _NARROW:
        return None
    if tuple(sizes) != source.shape[2:]:
        dense, sample = _sampler(call, sizes, sliding)
        inner = weight_as_product(call._replace(operands=[dense, gradient]), sliding)
        return inner and composed(call, lambda x, gradient: inner(sample(x), gradient))
    if planar:
        left = gradient.viewed((images, made, pixels))
        right = source.viewed((images, taken, pixels)).flipped()
    else:
        left = gradient.viewed((images * pixels, made)).flipped()
        right = source.viewed((images * pixels, taken))
    shares = weight.fresh(shape=(images, weight.numel)) if is_stack else weight
    multiply = matmul.product(Call(call.name, [shares], [gradient, source]), left, right)
    add_up = sum_of_rows(call.name, shares) if is_stack else None
    of_bias = None
    if bias.numel:
        dims = (0, *range(2, gradient.ndim))
        of_bias = reduce(
            Call(call.name, [bias], [gradient]), SUM, gradient.shape, dims, [bias.dtype]
        )

    def launch(source: Tensor, gradient: Tensor) -> tuple[Tensor, Tensor]:
        found = multiply(gradient, source)
        found = seen_as(weight, add_up(found)) if add_up else found
        return found, of_bias(gradient) if of_bias else allocator(bias)()

    return composed(call, launch)


def adding_shares(call: Call, shares: int, plan: Callable[[Call], Launch]) -> Launch:
    """The weight's and the bias's gradients, from a launch that gives so many shares of each."""
    if shares == 1:
        return plan(call)
    shared = [each.fresh(shape=(shares, each.numel)) for each in call.results]
    launch = plan(call._replace(results=shared))
    add_weights, add_biases = (sum_of_rows(call.name, each) for each in shared)

    def summed(*operands: Tensor) -> tuple[Tensor, Tensor]:
        weights, biases = launch(*operands)
        return seen_as(call.results[0], add_weights(weights)), add_biases(biases)

    return composed(call, summed)


def _is_patch(source: Spec, weight: Spec, result: Spec, sliding: Sliding) -> bool:
    """Whether each image of the result is one pixel's patch, laid out as a filter is."""
    is_plain = sliding.groups == max(sliding.dilation) == 1 and not any(sliding.padding)
    is_alike = weight.shape[1:] == result.shape[1:] and weight.contiguous == result.contiguous
    return is_plain and is_alike and math.prod(source.shape[2:]) == 1


def can_overlap(source: Spec, weight: Spec, result: Spec, sliding: Sliding) -> bool:
    """Whether `by_overlapping` can do this transposed convolution."""
    if _is_patch(source, weight, result, sliding):
        return True
    is_planar = source.contiguous and weight.contiguous and result.contiguous
    is_plain = is_planar and source.ndim <= 4 and source.dtype.is_floating_point
    return is_plain and sliding.positions(result.shape[2:], weight.shape[2:]) == source.shape[2:]


def overlapping_wait(source: Spec, weight: Spec, result: Spec, sliding: Sliding) -> float:
    """The cycles that `by_overlapping` takes."""
    pixels = math.prod(source.shape[2:])
    columns = source.shape[0] * result.shape[1] * math.prod(weight.shape[2:]) * pixels
    if _is_patch(source, weight, result, sliding):
        return 10_000 + 0.02 * (source.shape[0] + 10) * weight.numel
    if columns > _MOST_COLUMNS or not can_overlap(source, weight, result, sliding):
        return math.inf
    lanes = jit.host().lanes(source.dtype.element, F32)
    vectors = 1 / lanes if pixels == sliding.groups == 1 else pieces(pixels, lanes) / pixels
    adding = 1.25 * columns
    return 10_000 + 0.3 * vectors * columns * (source.shape[1] // sliding.groups + 8) + adding


def by_overlapping(call: Call, sliding: Sliding) -> Launch:
    """A transposed convolution as each pixel's patch, by a matrix product, and then their sum.

    No product is spent on padding, and the vectors need no channels of the result to fill them.
    """
    (result,), (source, weight, *_) = call.results, call.operands
    (images, channels, *sizes), kernel, groups = source.shape, weight.shape[2:], sliding.groups
    pixels, depth, patch = math.prod(sizes), channels // groups, weight.numel // channels
    columns = result.fresh(shape=(images, groups * patch, pixels))
    is_flat = pixels == groups == 1
    if is_flat:
        views = source.viewed((images, depth)), weight.viewed((depth, patch))
    else:
        filters = weight.viewed((images, groups, patch, depth), (0, depth * patch, 1, patch))
        views = filters, source.viewed((images, groups, depth, pixels))
    factors = [source, weight] if is_flat else [weight, source]
    multiply = matmul.product(Call(call.name, [columns], factors), *views)
    one = (1,) * (4 - source.ndim)
    planes = result.fresh(shape=(*result.shape[:2], *one, *result.shape[2:]))
    window = Sliding(
        one + sliding.stride, (0,) * len(one) + sliding.padding, one + sliding.dilation, 1
    )
    is_patch = _is_patch(source, weight, result, sliding)
    fold = (
        None
        if is_patch
        else patches.fold(Call(call.name, [planes], [columns]), one + kernel, window)
    )
    by_channel = result.fresh(shape=(result.shape[1], *[1] * len(sizes)))
    adding = Call(call.name, [result], [result, by_channel], in_place=True)
    add_bias = maps.elementwise(adding, add, [result.dtype] * 2) if call.operands[2:] else None

    def launch(source: Tensor, weight: Tensor, *bias: Tensor) -> Tensor:
        found = multiply(source, weight) if is_flat else multiply(weight, source)
        out = seen_as(result, fold(found) if fold else found)
        return add_bias(out, out, seen_as(by_channel, bias[0])) if add_bias else out

    return composed(call, launch)
