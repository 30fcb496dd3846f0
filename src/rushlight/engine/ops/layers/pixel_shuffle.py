"""Moves elements between channels and pixels."""

from __future__ import annotations

from operator import index

from rushlight.core.plans import Launch, planner
from rushlight.core.shapes import Shape
from rushlight.core.spec import Spec
from rushlight.core.strides import looks_channels_last
from rushlight.core.tensor import Tensor, make
from rushlight.engine import backend
from rushlight.engine.backend import Call
from rushlight.engine.dispatch.registry import function
from rushlight.engine.graph.nodes import Needs, relabelled, rule
from rushlight.engine.graph.recording import record
from rushlight.engine.ops.layers.resampling import laid_out

_NARROW, _LARGE = 8, 1024


def _split(spec: Spec, dim: int, *sizes: int) -> Spec:
    """The same memory with one dimension seen as several."""
    inner = [step * spec.strides[dim] for step in spec.fresh(shape=sizes).strides]
    return spec.viewed(
        (*spec.shape[:dim], *sizes, *spec.shape[dim + 1 :]),
        (*spec.strides[:dim], *inner, *spec.strides[dim + 1 :]),
    )


def _result(name: str, spec: Spec, shape: Shape) -> Spec:
    backend.device_of(name, [spec])
    return laid_out(spec, shape, spec.ndim in (4, 5) and looks_channels_last(spec, spec.ndim - 2))


def _copying(name: str, result: Spec, written: Spec, read: Spec) -> Launch:
    """Fills `result` by a copy between two views of one shape."""
    new, offsets = backend.allocator(result), [(0, 0)]
    if written.strides[-1] == 1 and written.shape[-1] <= _NARROW and result.numel >= _LARGE:
        # The copy would run along the short last dimension, so make one for each place in it.
        offsets = [(at, at * read.strides[-1]) for at in range(written.shape[-1])]
        written, read = (
            each.viewed(each.shape[:-1], each.strides[:-1]) for each in (written, read)
        )
    copy = backend.plan("map.copy", Call(name, [written], [read], in_place=True))

    def launch(input: Tensor) -> Tensor:
        tensor: Tensor = new()
        for to, start in offsets:
            copy(
                make(written, tensor._storage, to),
                make(read, input._storage, input._offset + start),
            )
        return tensor

    return launch


@planner
def _plan_pixels(spec: Spec, factor: int, spreading: bool) -> Launch:
    name, area = "pixel_shuffle" if spreading else "pixel_unshuffle", factor * factor
    if spec.ndim < 3 or factor <= 0:
        raise RuntimeError(
            f"{name}: expected images and a positive factor, not {spec} and {factor}"
        )
    *batch, channels, height, width = spec.shape
    if channels % area if spreading else height % factor or width % factor:
        raise RuntimeError(f"{name}: {spec} can't be divided into blocks of {factor} by {factor}")
    if spreading:
        result = _result(name, spec, (*batch, channels // area, height * factor, width * factor))
    else:
        result = _result(name, spec, (*batch, channels * area, height // factor, width // factor))
    deep, wide = (spec, result) if spreading else (result, spec)
    at = len(batch)
    wide = _split(_split(wide, at + 2, deep.shape[-1], factor), at + 1, deep.shape[-2], factor)
    deep = _split(deep, at, wide.shape[at], factor, factor)
    deep = deep.permuted([*range(at + 1), at + 3, at + 1, at + 4, at + 2])
    return _copying(name, result, *((wide, deep) if spreading else (deep, wide)))


def _backward(grad: Tensor, needs: Needs, factor: int, spreading: bool) -> tuple[Tensor]:
    return (_shuffled(grad, factor, not spreading),)


_RULES = relabelled(_backward, "PixelUnshuffleBackward0", "PixelShuffleBackward0")


def _shuffled(input: Tensor, factor: int, spreading: bool) -> Tensor:
    result: Tensor = _plan_pixels(input._spec, factor, spreading)(input)
    return record(result, _RULES[spreading], (input,), factor, spreading)


@function
def pixel_shuffle(input: Tensor, upscale_factor: int) -> Tensor:
    """Spread each `upscale_factor ** 2` channels over a square block of pixels."""
    return _shuffled(input, index(upscale_factor), True)


@function
def pixel_unshuffle(input: Tensor, downscale_factor: int) -> Tensor:
    """Undo `pixel_shuffle`."""
    return _shuffled(input, index(downscale_factor), False)


@planner
def _plan_channels(spec: Spec, groups: int) -> Launch:
    name = "channel_shuffle"
    if spec.ndim < 3 or groups <= 0 or spec.shape[1] % groups:
        raise RuntimeError(f"{name}: {spec} is not a batch whose channels form {groups} groups")
    result, each = _result(name, spec, spec.shape), spec.shape[1] // groups
    read = _split(spec, 1, groups, each).permuted([0, 2, 1, *range(3, spec.ndim + 1)])
    return _copying(name, result, _split(result, 1, each, groups), read)


@rule("ChannelShuffleBackward0")
def _channels_backward(grad: Tensor, needs: Needs, groups: int) -> tuple[Tensor]:
    return (channel_shuffle(grad, grad._spec.shape[1] // groups or 1),)


@function(aliases="native_channel_shuffle")
def channel_shuffle(input: Tensor, groups: int) -> Tensor:
    """Interleave the channels of `groups` equal groups."""
    result: Tensor = _plan_channels(input._spec, index(groups))(input)
    return result if input._node is None else record(result, _channels_backward, (input,), groups)
