"""The tensor that stands for one sample of a batch, and the ways in and out of it."""

from __future__ import annotations

from math import prod
from operator import attrgetter
from typing import TYPE_CHECKING, Any, NoReturn

from rushlight.core.natives import blanks_of
from rushlight.core.plans import planner
from rushlight.core.shapes import Shape
from rushlight.core.spec import Spec
from rushlight.core.tensor import Tensor
from rushlight.engine.graph.nodes import Node
from rushlight.engine.graph.recording import node_of
from rushlight.engine.interception.overrides import disabled
from rushlight.engine.ops.shape.views import reshaped

if TYPE_CHECKING:
    from rushlight.engine.transforms.batching.layer import Level

Levels = tuple["Level", ...]  # outermost first

_by_age = attrgetter("order")
_size_of = attrgetter("size")


class Batched(Tensor):
    """One sample, whose `_spec` it has. `value` holds them all, and is what autograd records.

    Its `_spec` hides the slot that launches read, so they refuse it, and it has no storage. Code
    that goes round the op seam therefore fails.
    """

    __slots__ = ("_spec", "levels", "value")
    __torch_function__ = disabled

    value: Tensor
    levels: Levels
    _base = _base_node = _grad = None
    _is_batched = True

    if not TYPE_CHECKING:  # these are read so often that they skip the layers
        shape = property(attrgetter("_spec.size"))
        dtype = property(attrgetter("_spec.dtype"))
        device = property(attrgetter("_spec.device"))
        ndim = property(attrgetter("_spec.ndim"))

    @property
    def _node(self) -> Node | None:  # type: ignore[override]
        return self.value._node and node_of(self.value)

    @property
    def _storage(self) -> NoReturn:  # type: ignore[override]
        check_open(self.levels)
        raise RuntimeError(
            "vmap: this needs a tensor's own memory or its value as a number, and a mapped tensor "
            "has neither"
        )

    _offset = _storage

    def with_value(self, value: Tensor) -> Batched:
        return wrap(value, self.levels)


_blank = blanks_of(Batched)


def check_open(levels: Levels) -> None:
    for level in levels:
        if not level.is_open:
            raise RuntimeError(
                "this tensor has escaped from a vmap that has ended; return it from the mapped "
                "function instead of storing it"
            )


@planner
def sample_spec(spec: Spec, count: int) -> Spec:
    return spec.viewed(spec.shape[count:], spec.strides[count:])


def wrap(value: Tensor, levels: Levels) -> Batched:
    """`value` has a leading dimension for each level, of that level's size."""
    batched = _blank()
    batched._spec = sample_spec(value._spec, len(levels))
    batched.value = value
    batched.levels = levels
    return batched


def wrap_all(result: Any, levels: Levels) -> Any:
    """`wrap` for a tensor, or for each one in a tuple or a list."""
    if isinstance(result, Tensor):
        return wrap(result, levels)
    if isinstance(result, (tuple, list)):
        return type(result)([wrap_all(each, levels) for each in result])
    return result


def value_of(operand: Any) -> Any:
    return operand.value if type(operand) is Batched else operand


def levels_of(operand: Any) -> Levels:
    return operand.levels if type(operand) is Batched else ()


def sizes_of(levels: Levels) -> Shape:
    return (levels[0].size,) if len(levels) == 1 else tuple(map(_size_of, levels))


def union(first: Levels, second: Levels) -> Levels:
    if first == second or not second:
        return first
    return tuple(sorted({*first, *second}, key=_by_age)) if first else second


def aligned(operand: Tensor, levels: Levels, ndim: int = 0) -> Tensor:
    """A plain view that broadcasts: it has size 1 for the levels that the operand lacks.

    Dimensions of size 1 are also put before a sample's own, until it has `ndim`.
    """
    spec = operand._spec
    own, value = (operand.levels, operand.value) if type(operand) is Batched else ((), operand)
    if own != levels:
        leading = tuple([level.size if level in own else 1 for level in levels])
    elif spec.ndim < ndim:
        leading = value._spec.shape[: len(levels)]
    else:
        return value
    return reshaped(value, leading + (1,) * (ndim - spec.ndim) + spec.shape)


def expanded(operand: Tensor, levels: Levels) -> Tensor:
    """A plain view with every level at its full size. Those that the operand lacks have stride 0."""
    if type(operand) is Batched and operand.levels == levels:
        return operand.value
    return aligned(operand, levels).expand(sizes_of(levels) + operand._spec.shape)


def merged(operand: Tensor, levels: Levels) -> Tensor:
    """`expanded`, with one dimension for all the levels. That may take a copy."""
    value = expanded(operand, levels)
    if len(levels) == 1:
        return value
    return reshaped(value, (prod(sizes_of(levels)), *operand._spec.shape))


def add_level(tensor: Tensor, level: Level, dim: int = 0) -> Batched:
    """Map the newest level over a dimension of a plain or a Batched tensor."""
    own, value = levels_of(tensor), value_of(tensor)
    check_open(own)
    if dim:
        value = value.movedim(len(own) + dim % tensor._spec.ndim, len(own))
    return wrap(value, (*own, level))


def remove_level(tensor: Tensor, level: Level, dim: int = 0) -> Tensor:
    """Make the newest level a dimension again. A tensor that lacks the level is expanded."""
    own = levels_of(tensor)
    if own and own[-1] is level:
        outer, value = own[:-1], value_of(tensor)
    else:
        check_open(own)
        outer, value = own, expanded(tensor, (*own, level))
    if dim:
        value = value.movedim(len(outer), len(outer) + dim % (tensor._spec.ndim + 1))
    return wrap(value, outer) if outer else value
