"""Overlaps between boxes."""

from __future__ import annotations

from rushlight.core import dtypes
from rushlight.core.plans import Launch, planner
from rushlight.core.spec import Spec
from rushlight.core.tensor import Tensor
from rushlight.engine.backend import Call
from rushlight.engine.dispatch.fused import plan_copying
from rushlight.engine.ops.shape.joining import cat, stack

_WIDE_FLOATS = (dtypes.float32, dtypes.float64)
_PAIRS_AT_ONCE = 1 << 13  # keeps the temporaries in the cache


@planner
def _suppression(boxes: Spec, scores: Spec, order: Spec) -> Launch:
    if boxes.shape[1:] != (4,) or scores.shape != boxes.shape[:1]:
        raise RuntimeError(f"nms: expected N×4 boxes and N scores, but got {boxes} and {scores}")
    if boxes.dtype is not scores.dtype or boxes.dtype not in _WIDE_FLOATS:
        raise RuntimeError(f"nms: {boxes} and {scores} must both be float32, or both float64")
    call = Call("nms", [order.fresh(), order.fresh(shape=())], [boxes, order, float])
    return plan_copying("nms.suppress", call)


def nms(boxes: Tensor, scores: Tensor, iou_threshold: float) -> Tensor:
    """The indices, best first, of the boxes that overlap no better one that is kept."""
    if not boxes.numel() and boxes.shape[1:] == (4,) and scores.shape == (0,):
        return boxes.new_empty(0, dtype=dtypes.int64)
    order = scores.detach().argsort(dim=0, descending=True, stable=True)
    kept, count = _suppression(boxes._spec, scores._spec, order._spec)(boxes, order, iou_threshold)
    return kept[: count.item()]


def _shared_areas(frames: Tensor, boxes: Tensor) -> Tensor:
    """Each box's outline is turned into each frame's axes, and pressed into that frame.

    What lay outside then runs along the frame's sides, so the outline encloses the intersection.
    """
    frame_x, frame_y, frame_width, frame_height, frame_angle = frames[:, None, None].unbind(-1)
    x, y, width, height, angle = boxes[:, None].unbind(-1)
    across, down = boxes.new_tensor([[-0.5, 0.5, 0.5, -0.5], [-0.5, -0.5, 0.5, 0.5]])
    centre = _turned(x - frame_x, y - frame_y, -frame_angle)
    corners = _turned(across * width, down * height, angle - frame_angle)
    starts = stack([centre[0] + corners[0], centre[1] + corners[1]], -1)  # frame, box, edge, axis
    edges = starts.roll(-1, 2) - starts
    limits = stack([frame_width, frame_height], -1).abs() / 2
    crossings = cat([(limits - starts) / edges, (-limits - starts) / edges], -1)
    bends = cat([edges.new_zeros(*edges.shape[:3], 1), crossings.nan_to_num(0).clamp(0, 1)], -1)
    points = starts[..., None, :] + bends.sort(-1).values[..., None] * edges[..., None, :]
    xs, ys = points.flatten(2, 3).clamp(-limits, limits).unbind(-1)
    return (xs * ys.roll(-1, -1) - ys * xs.roll(-1, -1)).sum(-1).abs() / 2


def _turned(x: Tensor, y: Tensor, degrees: Tensor) -> tuple[Tensor, Tensor]:
    """Anticlockwise on a screen, where y points down."""
    cos, sin = degrees.deg2rad().cos(), degrees.deg2rad().sin()
    return x * cos + y * sin, y * cos - x * sin


def box_iou_rotated(boxes1: Tensor, boxes2: Tensor) -> Tensor:
    """Intersection over union of each pair. A box is its centre, width, height and angle."""
    if boxes1.shape[1:] != (5,) or boxes2.shape[1:] != (5,):
        raise RuntimeError(
            f"box_iou_rotated: expected N×5 and M×5 boxes, but got {boxes1._spec} and {boxes2._spec}"
        )
    first, second = boxes1.detach().double(), boxes2.detach().double()
    if not first.numel() or not second.numel():
        return first.new_empty(len(first), len(second), dtype=dtypes.float32)
    parts = first.split(max(_PAIRS_AT_ONCE // len(second), 1))
    shared = cat([_shared_areas(part, second) for part in parts])
    areas, others = (first[:, 2] * first[:, 3])[:, None], second[:, 2] * second[:, 3]
    is_empty = (areas < 1e-14) | (others < 1e-14)
    return (shared / (areas + others - shared)).masked_fill(is_empty, 0).float()
