"""Where a view lies in its base, and the steps that carry a gradient between the two."""

from __future__ import annotations

from rushlight.core import dtypes
from rushlight.core.conjugated import Conjugated, underlying
from rushlight.core.spec import Spec
from rushlight.core.tensor import Tensor, make
from rushlight.engine.backend import empty
from rushlight.engine.backend.arrays import from_array
from rushlight.engine.graph.nodes import Needs, rule
from rushlight.lazy import np

Signs = tuple[bool, bool]  # whether the base and the view are conjugated
# The base, the view, the bytes from the one's start to the other's, and their signs.
Window = tuple[Spec, Spec, int, Signs]


def locate(view: Tensor) -> Window | None:
    """Where a view lies in its base; None if the base has since been pointed elsewhere."""
    base = view._base
    assert base is not None
    outer, inner = base._spec, view._spec
    shift = view._offset * inner.dtype.itemsize - base._offset * outer.dtype.itemsize
    ours, theirs = base._storage, view._storage
    related = (
        ours is theirs or underlying(ours) is underlying(theirs)
    ) and inner.dtype.differentiable
    signs = type(ours) is Conjugated, type(theirs) is Conjugated
    return (outer, inner, shift, signs) if related else None


def signed(grad: Tensor, is_conjugated: bool) -> Tensor:
    """Between the gradient of a tensor and that of its memory, either way."""
    if not is_conjugated:
        return grad
    return grad.conj_physical() if grad._spec.dtype.is_complex else -grad


@rule("NoBackward")
def discard(grad: Tensor, needs: Needs) -> tuple[()]:
    return ()


def room_for(base: Spec, view: Spec, shift: int) -> Tensor:
    """Zeros with the base's strides, in memory that has room for the view too."""
    unit, view_unit = base.dtype.itemsize, view.dtype.itemsize
    low = min(base.first, (shift + view.first * view_unit) // unit)
    high = max(base.last + 1, -(-(shift + (view.last + 1) * view_unit) // unit))
    return make(base, empty(base.fresh(shape=[max(high - low, 0)])).zero_()._storage, -low)


def add_into(target: Tensor, values: Tensor) -> None:
    """`target += values`, where several elements of `target` may be one place in memory."""
    spec = target._spec
    if not spec.overlaps:
        target.add_(values)
        return
    grids = np.indices(spec.shape, dtypes.to_numpy(dtypes.int64), sparse=True)
    places = (
        sum(grid * stride for grid, stride in zip(grids, spec.strides, strict=True)) - spec.first
    )
    line = make(
        spec.fresh(shape=[spec.last - spec.first + 1]), target._storage, target._offset + spec.first
    )
    line.index_add_(0, from_array(np.ravel(places)).to(spec.device), values.reshape(-1))


def sharers(base: Spec) -> Tensor:
    """For each element of a base that overlaps itself, how many share its place."""
    counts = room_for(base, base, 0)
    add_into(counts, empty(base.fresh()).fill_(1))
    return counts
