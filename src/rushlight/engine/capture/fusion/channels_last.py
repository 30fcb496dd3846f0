"""Runs convolutions with packed weights and channels last, and keeps that layout between them.

A temporary that such a step would have made is *moved*: its values lie in a twin with its channels
last. Steps that can use any layout use the twin. Before any other, the values are copied back.
"""

from __future__ import annotations

import math
from typing import Any

from rushlight.core.shapes import Shape
from rushlight.core.sliding import Sliding
from rushlight.core.spec import Spec, dense_strides
from rushlight.engine.capture.fusion import needless, packing, padding
from rushlight.engine.capture.fusion.flow import Flow, Node, Ref, new_node
from rushlight.engine.capture.replaying.lowering import planned
from rushlight.engine.planning.loops import dims_of, merged
from rushlight.engine.runtime.program import Call

_FEWEST_TERMS = 1 << 22  # in all of a call's convolutions; fewer don't repay compiling
_FEWEST_POSITIONS = 12
_SHORTEST_RUN = 8  # of channels; with fewer, windows are read in any layout, but never padded
_LONG_ROW = 32  # terms in a row of such a window
_WIDEST_WINDOW, _LONGEST_STRIDE = 9, 2  # of a depthwise layer
_ANY_LAYOUT = ("map.elementwise", "map.copy")


def _last(spec: Spec, shape: Shape | None = None) -> Spec:
    shape = shape or spec.shape
    return spec.viewed(shape, dense_strides(shape, (0, 2, 3, 1)))


def _is_last(spec: Spec) -> bool:
    return spec.ndim == 4 and spec.follows((0, 2, 3, 1))


def _pixel_pitch(spec: Spec) -> int:
    """From one pixel's adjacent channels to the next's, through the batch. 0 if there is none."""
    pixels = merged(dims_of(spec.shape, [spec])[dim] for dim in (0, 2, 3))
    return pixels[0].strides[0] if len(pixels) == 1 and spec.strides[1] == 1 else 0


def _path_for(node: Node, steady: set[int]) -> str | None:
    """The packed routine that suits a step, if any does."""
    if node.path != "conv.forward" or not packing.is_packable(node, steady):
        return None
    assert node.action.routine is not None
    (sliding,), result, weight = (
        node.action.routine.options,
        node.results[0].spec,
        node.operands[1].spec,
    )
    outputs, inputs = weight.shape[:2]
    if result.ndim != 4 or outputs < packing.FEWEST_COLUMNS or not packing.order_of_terms(weight):
        return None
    if result.numel < _FEWEST_POSITIONS * outputs or not (result.contiguous or _is_last(result)):
        return None
    if sliding.groups == 1:
        return packing.DENSE
    is_small = max(weight.shape[2:]) <= _WIDEST_WINDOW and max(sliding.stride) <= _LONGEST_STRIDE
    return packing.DEPTHWISE if is_small and (sliding.groups, inputs) == (outputs, 1) else None


def _translated(ref: Ref, whole: Spec, twin: Ref) -> Ref | None:
    """The view of the twin that has the elements of `ref`, if there is one."""
    if ref.spec is whole and not ref.shift:
        return twin
    if ref.spec.dtype is not whole.dtype or ref.spec.first or ref.shift < 0 or not ref.spec.numel:
        return None
    images, channels, area = *whole.shape[:2], whole.shape[2] * whole.shape[3]

    def parts(offset: int) -> Shape:
        return offset // (channels * area), offset // area % channels, offset % area

    def joined(offset: int) -> int:
        image, channel, position = parts(offset)
        return (image * area + position) * channels + channel

    start, shape, strides = ref.shift // whole.dtype.itemsize, ref.spec.shape, ref.spec.strides
    steps = [parts(stride) for stride in strides]
    for at, (first, limit) in enumerate(zip(parts(start), (images, channels, area), strict=True)):
        if (
            first + sum((size - 1) * step[at] for size, step in zip(shape, steps, strict=True))
            >= limit
        ):
            return None  # a dimension runs on from one channel or image into the next
    spec = ref.spec.viewed(shape, map(joined, strides))
    return Ref(twin.memory, spec, joined(start) * whole.dtype.itemsize)


class _Converter:
    def __init__(self, flow: Flow) -> None:
        self.flow, self.nodes = flow, list[Node]()
        self.twins: dict[int, Ref] = {}
        self.stale: set[int] = set()  # moved memories that lack their twins' values

    def copy(self, target: Ref, source: Ref) -> None:
        call = Call("layout", [target.spec], [source.spec], in_place=True)
        self.nodes.append(new_node("map.copy", call, [target, source], []))

    def restore(self, memory: int) -> None:
        if memory in self.stale:
            self.stale.remove(memory)
            self.copy(Ref(memory, self.flow.temporaries[memory]), self.twins[memory])

    def seen(self, ref: Ref) -> Ref | None:
        """An operand, in its twin if it has one. None if the twin has no such view."""
        if ref.memory not in self.twins:
            return ref
        return _translated(ref, self.flow.temporaries[ref.memory], self.twins[ref.memory])

    def moved(self, result: Ref) -> Ref:
        """Where a step puts a dense result, for its channels to be last."""
        if _is_last(result.spec):
            return result
        self.stale.add(result.memory)
        self.twins[result.memory] = twin = self.flow.new_temporary(_last(result.spec))
        return twin

    def as_recorded(self, node: Node) -> None:
        for ref in node.uses:
            self.restore(ref.memory)
        for ref in node.destinations:
            self.twins.pop(ref.memory, None)
        self.nodes.append(node)

    def in_twins(self, node: Node) -> bool:
        """Plans a step again for the twins of its operands, if it has any and can use them."""
        routine, call, uses = node.action.routine, node.action.call, node.uses
        if routine is None or self.twins.keys().isdisjoint(ref.memory for ref in uses):
            return False
        operands, results, options = [*map(self.seen, uses)], node.results, routine.options
        if (
            None in operands
            or len(uses) != len(node.operands)
            or not all(x.is_tensor for x in results)
        ):
            return False
        are_images = all(x.spec.ndim == 4 and x.spec.contiguous for x in results)
        are_images &= any(
            x and x.is_tensor and _is_last(x.spec) and not x.spec.contiguous for x in operands
        )
        if node.path == "resampling.resample":
            if not (are_images and (found := _pooling_options(node))):
                return False
            options = found
        elif node.path not in (*_ANY_LAYOUT, "reduce.reduce"):
            return False
        if are_images and node.path != "reduce.reduce":
            results = [*map(self.moved, results)]
        self.stale.update(self.twins.keys() & {ref.memory for ref in node.destinations})
        pairs = zip(operands, call.arguments, strict=True)
        keys = tuple(ref.spec if ref and ref.is_tensor else key for ref, key in pairs)
        written = len(node.destinations)
        call = Call(
            call.name,
            keys[:written] or tuple(x.spec for x in results),
            keys[written:],
            call.in_place,
        )
        action = planned(node.path, call, *options, **routine.named)
        self.nodes.append(node._replace(action=action, operands=operands, results=results))
        return True

    def joined(self, node: Node) -> bool:
        """Plans a `cat` of channels again, if most of what it joins has been moved."""
        if node.path != "join.pieces" or not node.results:
            return False
        (result,), pieces = node.results, [self.seen(ref) for ref in node.uses]
        shape = result.spec.shape
        if len(shape) != 4 or not result.spec.contiguous or _is_last(result.spec):
            return False
        if any(
            not x or x.spec.shape[:1] + x.spec.shape[2:] != (shape[0], *shape[2:]) for x in pieces
        ):
            return False
        given = [each for each in pieces if each]
        if 2 * sum(x.spec.numel for x in given if _pixel_pitch(x.spec)) <= result.spec.numel:
            return False
        given = [each if _pixel_pitch(each.spec) else self.copied(each) for each in given]
        result, pitches = self.moved(result), [_pixel_pitch(each.spec) for each in given]
        call = Call(node.action.call.name, [result.spec], [each.spec for each in given])
        rows = result.spec.numel // shape[1]
        self.nodes.append(new_node(node.path, call, given, [result], rows, pitches))
        return True

    def copied(self, source: Ref) -> Ref:
        copy = self.flow.new_temporary(_last(source.spec))
        self.copy(copy, source)
        return copy

    def source_for(
        self, ref: Ref, result: Spec, window: Shape, sliding: Sliding
    ) -> tuple[Ref, Sliding]:
        """A convolution's input with adjacent channels, or if they are few with its padding."""
        source = self.seen(ref)
        if source is None:
            self.restore(ref.memory)
            source = ref
        if source.spec.shape[1] < _SHORTEST_RUN:
            return self.padded(source, result, window, sliding), sliding._replace(padding=(0, 0))
        return source if source.spec.strides[1] == 1 else self.copied(source), sliding

    def padded(self, source: Ref, result: Spec, window: Shape, sliding: Sliding) -> Ref:
        """Images that hold every window. Wide ones are read faster with their channels last."""
        spec, (top, left) = source.spec, sliding.padding
        images, channels, height, width = spec.shape
        ends = zip(result.shape[2:], sliding.stride, sliding.spans(window), strict=True)
        tall, wide = ((length - 1) * stride + span for length, stride, span in ends)
        tall, wide = max(tall, top + height), max(wide, left + width)
        is_last = _is_last(spec) or channels * window[1] >= _LONG_ROW
        if (tall, wide) == (height, width) and is_last == _is_last(spec):
            return source
        shape = images, channels, tall, wide
        copy = self.flow.new_temporary(_last(spec, shape) if is_last else spec.fresh(shape=shape))
        strides = copy.spec.strides

        def box(y: int, x: int, rows: int, columns: int) -> Ref:
            shift = (y * strides[2] + x * strides[3]) * spec.dtype.itemsize
            return Ref(copy.memory, spec.viewed((images, channels, rows, columns), strides), shift)

        below, right = top + height, left + width
        margins = [box(0, 0, top, wide), box(below, 0, tall - below, wide)]
        margins += box(top, 0, height, left), box(top, right, height, wide - right)
        self.copy(box(top, left, height, width), source)
        for margin in margins:
            if margin.spec.numel:
                self.copy(margin, self.flow.new_number(0.0))
        return copy

    def convolution(self, node: Node, path: str, source: Ref, sliding: Sliding) -> None:
        _, weight, *bias = node.operands
        window, result = weight.spec.shape[2:], node.results[0]
        source, sliding = self.source_for(source, result.spec, window, sliding)
        self.nodes.append(packing.packing_step(weight, bias, path == packing.DEPTHWISE, self.flow))
        operands, result = [source, self.nodes[-1].results[0]], self.moved(result)
        call = Call(node.action.call.name, [result.spec], [ref.spec for ref in operands])
        self.nodes.append(new_node(path, call, operands, [result], window, sliding))


def _pooling_options(node: Node) -> tuple[Any, ...] | None:
    """Those for channels last, if it resamples both dimensions of whole contiguous images."""
    assert node.action.routine is not None
    (how, planes, dims, channels), source = node.action.routine.options, node.operands[0].spec
    if len(node.operands) != 1 or len(node.results) != 1 or node.operands[0].shift:
        return None
    fits = source.ndim == 4 and source.contiguous and len(dims) == 2 and channels == 1
    fits = (
        fits
        and planes == math.prod(source.shape[:2])
        and source.shape[:2] == node.results[0].spec.shape[:2]
    )
    return (how, source.shape[0], dims, source.shape[1]) if fits else None


def convert(flow: Flow) -> int:
    """Returns the number of convolutions."""
    steady = packing.steady_memories(flow, flow.terms.weights)
    paths = [_path_for(node, steady) for node in flow.nodes]
    chosen = [node for node, path in zip(flow.nodes, paths, strict=True) if path]
    terms = sum(x.results[0].spec.numel * math.prod(x.operands[1].spec.shape[1:]) for x in chosen)
    if terms < _FEWEST_TERMS:
        return 0
    converter, unpadded = _Converter(flow), padding.unpadded_sources(flow)
    for position, (node, path) in enumerate(zip(flow.nodes, paths, strict=True)):
        if path:
            converter.convolution(node, path, *unpadded[position])
        elif not (converter.in_twins(node) or converter.joined(node)):
            converter.as_recorded(node)
    for memory in sorted(flow.returned):
        converter.restore(memory)
    flow.nodes = converter.nodes
    needless.drop_unused(flow)
    needless.drop_repeats(flow)
    return len(chosen)
