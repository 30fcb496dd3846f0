"""Grows or trims the edges of a tensor."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from operator import index
from typing import Any

from rushlight.core.plans import Launch, planner
from rushlight.core.shapes import Shape
from rushlight.core.spec import Spec
from rushlight.core.strides import like, looks_channels_last
from rushlight.core.tensor import Number, Tensor, make
from rushlight.engine import backend
from rushlight.engine.backend import Call
from rushlight.engine.dispatch.reducing import require_kind
from rushlight.engine.dispatch.registry import function
from rushlight.engine.formulas.resampling import PICK
from rushlight.engine.graph.nodes import Needs, rule
from rushlight.engine.graph.recording import record
from rushlight.engine.ops.indexing.selection import scalar_for
from rushlight.engine.ops.layers.resampling import Resampling, check_images, laid_out
from rushlight.engine.ops.shape.copying import filler
from rushlight.engine.ops.shape.joining import cat
from rushlight.engine.planning.loops import Dim
from rushlight.engine.planning.resampling import Taps, taps_of
from rushlight.lazy import np

_LABELS = {"reflect": "ReflectionPad{}DBackward0", "replicate": "ReplicationPad{}DBackward0"}
_TABLED_LENGTH = 4096  # longer rows copy fast in pieces, and their tables would be slow to build
_WIDE_ROW_BYTES = 192  # such rows are quicker to copy than to pick by taps, if margins are narrow
_FILLED_WHOLE = 1 << 14  # elements; for fewer, that is quicker than a launch for each margin
Edge = tuple[int, int, int]  # a dimension's size, and what is added before and after it


def _edges(spec: Spec, pad: Shape) -> list[Edge]:
    if len(pad) % 2 or len(pad) > 2 * spec.ndim:
        raise RuntimeError(
            f"pad: expected a pair of amounts for some last dimensions of {spec}, but got {pad}"
        )
    return [*zip(spec.shape[::-1], pad[::2], pad[1::2], strict=False)][::-1]


def _sources(mode: str, size: int, before: int, after: int) -> Taps:
    places = np.arange(-before, size + after)
    if mode == "reflect":
        places = size - 1 - abs(size - 1 - abs(places))
    elif mode == "replicate":
        places = places.clip(0, size - 1)
    else:  # trimming comes first, and what is left wraps around
        start, kept = max(-before, 0), size + min(before, 0) + min(after, 0)
        places = start + (places - start) % max(kept, 1)
    return taps_of(size, places[:, None])


def _by_taps(
    label: str, mode: str, spec: Spec, edges: list[Edge], last: bool, run: Launch | None = None
) -> Resampling:
    recipes = [(_sources, mode, *edge) if any(edge[1:]) else None for edge in edges]
    return Resampling("pad", label, PICK, spec, [*map(sum, edges)], recipes, last, run=run)


def _suits_taps(spec: Spec, edges: list[Edge]) -> bool:
    longest = max(max(edge[0], sum(edge)) for edge in edges)
    return longest <= _TABLED_LENGTH and not spec.dtype.is_complex


def _framing(result: Spec, source: Spec, edges: list[Edge]) -> tuple[Any, ...] | None:
    """The options of `join.framed`, if the padding is that of a batch of matrices."""
    fits = source.numel and result.dtype.itemsize <= 8
    if not (fits and backend.offers(result.device, "join.framed")):
        return None
    runs: list[tuple[int, int, int, int, int]] = []  # margin, size, padded size, and both strides
    for dim in result.memory_order():
        size, padded, stride = source.shape[dim], result.shape[dim], source.strides[dim]
        run = max(edges[dim][1], 0), size, padded, result.strides[dim], stride
        if size == padded == 1:
            continue
        if runs and size == padded and (runs[-1][1] == 1 or runs[-1][4] == size * stride):
            margin, outer, outer_padded, *_ = runs.pop()
            run = margin * size, outer * size, outer_padded * size, *run[3:]
        runs.append(run)
    *batch, down, across = [(0, 1, 1, 0, 0)] * (2 - len(runs)) + runs
    if any(run[1] != run[2] for run in batch) or (across[1] > 1 and across[4] != 1):
        return None
    return [Dim(run[1], run[3:]) for run in batch], down[:3], across[:3], down[4]


@planner
def _plan_constant(spec: Spec, pad: Shape, cls: type) -> Launch:
    backend.device_of("pad", [spec])
    padded = _edges(spec, pad)
    edges = [*((size, 0, 0) for size in spec.shape[: spec.ndim - len(padded)]), *padded]
    kept = [size + min(before, 0) + min(after, 0) for size, before, after in edges]
    if min(kept, default=0) < 0:
        raise RuntimeError(f"pad: {pad} trims more than there is of {spec}")
    source = spec.viewed(kept, spec.strides)
    skipped = sum(max(-edge[1], 0) * step for edge, step in zip(edges, spec.strides, strict=True))
    if max(pad, default=0) <= 0:
        trim = backend.plan("map.copy", Call("pad", [like(source)], [source]))
        return lambda input, value: trim(make(source, input._storage, input._offset + skipped))
    last = spec.ndim in (4, 5) and looks_channels_last(spec, spec.ndim - 2)
    result = laid_out(spec, tuple(map(sum, edges)), last)
    if framing := _framing(result, source, edges):
        call = Call("pad", [result], [source, spec.fresh(shape=())])
        frame = backend.plan("join.framed", call, *framing)
        if min(pad) >= 0:
            return lambda input, value: frame(input, scalar_for(input, value))
        return lambda input, value: frame(
            make(source, input._storage, input._offset + skipped), scalar_for(input, value)
        )
    middle = result.viewed(kept, result.strides)
    start = sum(max(edge[1], 0) * step for edge, step in zip(edges, result.strides, strict=True))
    copy = backend.plan("map.copy", Call("pad", [middle], [source], in_place=True))
    fill = _filling(result, edges, cls)

    def launch(input: Tensor, value: Number) -> Tensor:
        filled: Tensor = fill(value)
        inner = make(source, input._storage, input._offset + skipped) if min(pad) < 0 else input
        copy(make(middle, filled._storage, start), inner)
        return filled

    return launch


def _filling(result: Spec, edges: list[Edge], cls: type) -> Launch:
    """From a number to a new tensor that holds it at least in its margins."""
    if result.numel < _FILLED_WHOLE:
        return filler(result, cls, False)
    margins = []
    for dim, edge in enumerate(edges):
        for start, length in ((0, edge[1]), (sum(edge) - edge[2], edge[2])):
            if length > 0:
                shape = (*result.shape[:dim], length, *result.shape[dim + 1 :])
                margin = result.viewed(shape, result.strides)
                margins.append((filler(margin, cls, True), margin, start * result.strides[dim]))

    def fill(value: Number) -> Tensor:
        tensor = backend.empty(result)
        for write, margin, offset in margins:
            write(make(margin, tensor._storage, offset), value)
        return tensor

    return fill


@rule("ConstantPadNdBackward0")
def _constant_backward(grad: Tensor, needs: Needs, pad: Shape) -> tuple[Tensor]:
    return (constant_pad_nd(grad, [-amount for amount in pad]),)


@function
def constant_pad_nd(input: Tensor, pad: Sequence[int], value: Any = 0) -> Tensor:
    """Add `value` before and after the last dimension, then the one before…; negatives trim."""
    amounts = tuple(map(index, pad))
    if isinstance(value, Tensor):
        value = value.item()
    result: Tensor = _plan_constant(input._spec, amounts, type(value))(input, value)
    return result if input._node is None else record(result, _constant_backward, (input,), amounts)


def _by_pieces(input: Tensor, mode: str, edges: list[Edge]) -> Tensor:
    for dim, (size, before, after) in enumerate(edges, -len(edges)):
        head, tail = max(before, 0), max(after, 0)
        start, kept = head - before, size + min(before, 0) + min(after, 0)
        if mode == "circular":
            input = input.narrow(dim, start, kept)
            ends = [input.narrow(dim, kept - head, head), input.narrow(dim, 0, tail)]
        elif mode == "reflect":
            ends = [
                input.narrow(dim, *run).flip(dim) for run in ((1, head), (size - 1 - tail, tail))
            ]
        else:
            ends = [
                input.narrow(dim, at, 1).repeat_interleave(count, dim)
                for at, count in ((0, head), (size - 1, tail))
            ]
        input = cat([ends[0], input, ends[1]], dim)
        if mode != "circular" and kept != size:
            input = input.narrow(dim, start, size + before + after).contiguous()
    return input


@planner
def plan_edges(spec: Spec, pad: Shape, mode: str) -> Callable[[Tensor], Tensor]:
    """Padding that repeats the input's own elements."""
    edges, name = _edges(spec, pad), f"pad(mode={mode!r})"
    rank = len(edges)
    if mode not in ("circular", *_LABELS):
        raise NotImplementedError(f"pad: {mode!r} is not constant, reflect, replicate or circular")
    if not 1 <= rank <= 3 or spec.ndim - rank not in (1, 2):
        raise NotImplementedError(
            f"{name}: pads 1 to 3 dimensions after the batch and channels, not {rank} of {spec}"
        )
    if mode != "circular":
        check_images(name, spec, rank)
        require_kind(name, spec.dtype, "uifc")
    least = mode != "circular" and not any(map(sum, edges))  # something must be left
    for size, before, after in edges:
        most = {"reflect": size - 1, "replicate": math.inf}.get(mode, size + min(before, after, 0))
        if max(before, after) > most or size + before + after < least:
            raise RuntimeError(f"{name}: ({before}, {after}) is too much for size {size} of {spec}")
    if not _suits_taps(spec, edges):
        return lambda input: _by_pieces(input, mode, edges)
    last = mode != "circular" and rank > 1 and looks_channels_last(spec, rank)
    label, run = _LABELS.get(mode, "CopySlices").format(rank), None
    plain = rank == 2 and spec.contiguous and not last and mode in _LABELS and min(pad) >= 0
    wide = spec.shape[-1] * spec.dtype.itemsize >= _WIDE_ROW_BYTES * (1 + max(pad[:2]) // 2)
    if plain and wide and backend.offers(spec.device, "join.extended"):
        call = Call("pad", [spec.fresh(shape=(*spec.shape[:-2], *map(sum, edges)))], [spec])
        down, across = ((before, size, size + before + after) for size, before, after in edges)
        run = backend.plan("join.extended", call, down, across, mode == "reflect")
    return _by_taps(label, mode, spec, edges, last, run)
