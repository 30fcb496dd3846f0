"""Rough times in nanoseconds. They only decide which fused kernels are worth compiling."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import NamedTuple

from rushlight.core.spec import Spec
from rushlight.engine import backend
from rushlight.engine.capture.fusion.composing import Link
from rushlight.engine.capture.fusion.flow import Node, Ref

_STEP, _CACHED_BYTE, _BYTE, _MULTIPLY_ADD = 15, 0.008, 0.02, 0.012
_GPU_STEP, _GPU_BYTE, _GPU_MULTIPLY_ADD = 2500, 0.0005, 0.00005
_CACHED_BYTES = 256 << 10
# What a new kernel, which takes about 40 ms to compile, must save in each call.
LEAST_GAIN = 800
LEAST_SHARE = 0.002  # of the call's time


class Fusion(NamedTuple):
    """A way to run several steps as one. Nothing is compiled until its `node` is asked for."""

    key: Hashable  # those with equal keys mostly share a kernel
    gain: float
    node: Callable[[], Node]


def _is_on_gpu(spec: Spec) -> bool:
    return not backend.traits(spec.device).is_synchronous


def moving(refs: Iterable[Ref]) -> float:
    """The time of a step that only reads or writes these."""
    specs = [ref.spec for ref in refs if ref.is_tensor]
    sizes = [min(spec.nbytes, spec.numel * spec.dtype.itemsize) for spec in specs]
    if any(map(_is_on_gpu, specs)):
        return _GPU_STEP + sum(sizes) * _GPU_BYTE
    return _STEP + sum(size * (_BYTE if size > _CACHED_BYTES else _CACHED_BYTE) for size in sizes)


def time_of(node: Node) -> float:
    call, routine, terms = node.action.call, node.action.routine, 0
    if routine and node.path == "matmul.product":
        terms = routine.options[0].numel * routine.options[1].shape[-1]
    elif node.path.startswith("conv."):
        images, weight, *_ = call.operands
        if node.path.endswith("weight_gradient"):
            images, weight = weight, call.results[0]
        terms = weight.numel * images.shape[0] * math.prod(images.shape[2:])
    elif node.path in ("packed.product", "packed.convolve", "packed.depthwise"):
        terms = call.results[0].numel * call.operands[1].shape[1]
    rate = _GPU_MULTIPLY_ADD if terms and _is_on_gpu(call.results[0]) else _MULTIPLY_ADD
    return moving((*node.results, *node.uses)) + terms * rate


def gain_of(links: Sequence[Link], whole: Link) -> float:
    apart = sum(moving((*link.results, *link.operands)) for link in links)
    return apart - moving((*whole.results, *whole.operands))


def repaying(fusions: Iterable[Fusion], total: float, most: int) -> set[Hashable]:
    """The keys that gain the most, and enough, in a call that takes `total`."""
    gains: dict[Hashable, float] = {}
    for key, gain, _ in fusions:
        gains[key] = gains.get(key, 0) + gain
    best = sorted(gains, key=gains.__getitem__, reverse=True)[:most]
    return {key for key in best if gains[key] >= max(LEAST_GAIN, LEAST_SHARE * total)}
