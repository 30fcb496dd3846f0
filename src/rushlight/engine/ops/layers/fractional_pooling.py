"""Max pooling over windows whose distances vary at random (Graham, 2014)."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from rushlight.core.shapes import Shape
from rushlight.core.tensor import Tensor, alias
from rushlight.engine.dispatch.fused import labelled
from rushlight.engine.dispatch.reducing import require_kind
from rushlight.engine.graph.recording import flat
from rushlight.engine.ops.creation.ranges import arange
from rushlight.engine.ops.layers.resampling import Sizes, as_key, check_images, per_dim


def _lengths(name: str, sizes: Shape, output_size: Any, output_ratio: Any) -> Shape:
    rank = len(sizes)
    if output_size is not None:
        return per_dim(name, "output_size", as_key(output_size), rank)
    if output_ratio is None:
        raise ValueError(f"{name}: give output_size or output_ratio")
    ratios = output_ratio if isinstance(output_ratio, (tuple, list)) else [output_ratio] * rank
    if len(ratios) != rank:
        raise ValueError(f"{name}: output_ratio must be one number or {rank}, not {output_ratio}")
    return tuple(int(size * ratio) for size, ratio in zip(sizes, ratios, strict=True))


def _windows(samples: Tensor, size: int, kernel: int, length: int) -> Tensor:
    """The positions along one dimension, as [planes, length, kernel], from a sample for each plane."""
    last, shift = size - kernel, samples.unsqueeze(1)
    step = samples.new_full((), last / max(length - 1, 1))
    counts = arange(length, dtype=samples.dtype, device=samples.device)
    starts = ((counts + shift) * step).long() - (shift * step).long()
    starts[:, -1:] = last
    return starts.unsqueeze(2) + arange(kernel, device=samples.device)


def _samples(name: str, input: Tensor, rank: int, given: Tensor | None) -> Tensor:
    """A row for each plane, with a number in [0, 1) for each dimension."""
    batch, channels = math.prod(input.shape[: -rank - 1]), input.size(-rank - 1)
    samples = input.new_empty((batch, channels, rank)).uniform_() if given is None else given
    fits = samples.shape[1:] == (channels, rank) and len(samples) >= batch
    if not fits or samples.dtype is not input.dtype:
        raise RuntimeError(f"{name}: _random_samples, {samples._spec}, don't suit {input._spec}")
    rows = alias(samples)[:batch].flatten(0, 1)
    return rows.flip(1) if rank == 2 else rows  # in two dimensions, the width's comes first


def _winners(places: Tensor, candidates: Tensor) -> Tensor:
    """The place of each window's first maximum, or of its last NaN, as in `max_pool2d`."""
    best, taps = candidates.max(2, True)
    last_nan = places.where(candidates.isnan(), 0).amax(2, True)
    return last_nan.where(best.isnan(), places.gather(2, taps))


def fractional_max_pool_of(rank: int) -> Callable[..., Any]:
    name = f"fractional_max_pool{rank}d"

    def fractional_max_pool(
        input: Tensor,
        kernel_size: Sizes,
        output_size: Sizes | None = None,
        output_ratio: Any = None,
        return_indices: bool = False,
        _random_samples: Tensor | None = None,
    ) -> Any:
        """The maxima of randomly spaced windows, as many as `output_size` or `output_ratio` says."""
        check_images(name, input._spec, rank)
        require_kind(name, input.dtype, "f")
        sizes, kernels = (
            input.shape[-rank:],
            per_dim(name, "kernel_size", as_key(kernel_size), rank),
        )
        lengths = _lengths(name, sizes, output_size, output_ratio)
        samples = _samples(name, input, rank, _random_samples)
        places = samples.new_zeros((len(samples), 1, 1)).long()  # [planes, windows, taps]
        for dim, (size, kernel, length) in enumerate(zip(sizes, kernels, lengths, strict=True)):
            if kernel < 1 or not 0 <= length <= size - kernel + (rank == 2):
                raise RuntimeError(
                    f"{name}: {input._spec} has no room for {lengths} windows of size {kernels}"
                )
            along = _windows(samples[:, dim], size, kernel, length)
            places = places[:, :, None, :, None] * size + along[:, None, :, None, :]
            places = places.flatten(3, 4).flatten(1, 2)
        planes = input.reshape(len(samples), math.prod(sizes))
        candidates = alias(planes).gather(1, places.flatten(1)).view(places.shape)
        shape = (*input.shape[:-rank], *lengths)
        indices = _winners(places, candidates).view(shape)
        result = planes.gather(1, indices.view(places.shape[:2])).view(shape).clone()
        result = flat(labelled(result, f"FractionalMaxPool{rank}DBackward0"))
        return (result, indices) if return_indices else result

    return fractional_max_pool
