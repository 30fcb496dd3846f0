"""Backward rules for a whole batch of gradients at once, on plain tensors.

A form is `form(rule, grad, batch, needs, *saved)`, where `grad` has the sizes `batch` in front. So
has each gradient that it returns. It may return None to leave the node to the general ways.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from copy import copy
from math import prod
from types import CodeType
from typing import Any

from rushlight.core.plans import planner
from rushlight.core.shapes import Shape
from rushlight.core.sliding import Sliding
from rushlight.core.spec import Spec, dense_strides
from rushlight.core.tensor import Tensor, make
from rushlight.engine.backend import empty
from rushlight.engine.dispatch import reducing
from rushlight.engine.graph import recording
from rushlight.engine.graph.grad_mode import mode
from rushlight.engine.graph.nodes import Needs, Rule, pass_on
from rushlight.engine.ops.indexing import masks, selection
from rushlight.engine.ops.indexing.selection import Selection
from rushlight.engine.ops.layers import convolution, embedding, padding, pixel_shuffle, resampling
from rushlight.engine.ops.layers.convolution import INPUT, OUTPUT, WEIGHT
from rushlight.engine.ops.linalg import addmm, cholesky_qr, matmul, solving
from rushlight.engine.ops.pointwise.arithmetic import neg
from rushlight.engine.ops.reductions import sums
from rushlight.engine.ops.shape import as_strided, reinterpreting, slicing, views
from rushlight.engine.ops.shape.views import reshaped
from rushlight.engine.ops.signal import fft

Form = Callable[..., Sequence[Any] | None]
FORMS: dict[CodeType, Form] = {}
# For a form that takes only the specs of some saved tensors: `(needs, *saved)` gives the others.
READS: dict[Form, Callable[..., Sequence[Any]]] = {}


def function_of(rule: Any) -> Any:
    """A rule without its labels."""
    while hasattr(rule, "func"):
        rule = rule.func
    return rule


def form_of(*rules: Rule) -> Callable[[Form], Form]:
    """Declare the form of these rules, and of all others that have their code."""

    def declare(form: Form) -> Form:
        FORMS.update({function_of(rule).__code__: form for rule in rules})
        return form

    return declare


def _shifted(dims: Sequence[Any], batch: Shape) -> tuple[Any, ...]:
    return tuple([dim if dim is None else dim + len(batch) for dim in dims])


@form_of(pass_on, vars(neg)["elementwise"].backward)
def _pointwise(rule: Rule, grad: Tensor, batch: Shape, needs: Needs, *saved: Any) -> Any:
    """The saved values broadcast over the batch."""
    grads, shape = rule(grad, needs, *saved), grad._spec.shape
    return [
        each if each is None or each._spec.shape == shape else each.expand(shape) for each in grads
    ]


@form_of(
    cholesky_qr._cholesky_backward,
    padding._constant_backward,
    pixel_shuffle._backward,
    reinterpreting._as_complex_backward,
    reinterpreting._as_real_backward,
    solving._solve_backward,
    solving._triangular_backward,
)
def _leading(rule: Rule, grad: Tensor, batch: Shape, needs: Needs, *saved: Any) -> Any:
    """The rule takes any leading dimensions as a batch."""
    return rule(grad, needs, *saved)


@form_of(fft._backward)
def _transforming(
    rule: Rule, grad: Tensor, batch: Shape, needs: Needs, kind: str, dims: Shape, *rest: Any
) -> Any:
    ndim = grad._spec.ndim - len(batch)
    shifted = _shifted([dim % ndim for dim in dims], batch)
    return rule(grad, needs, kind, shifted, *rest) if grad._spec.numel else None


@form_of(as_strided._unfold_backward)
def _windowing(
    rule: Rule, grad: Tensor, batch: Shape, needs: Needs, shape: Shape, dim: int, *window: int
) -> Any:
    if not shape:
        return None
    return rule(grad, needs, batch + shape, len(batch) + dim % len(shape), *window)


@form_of(views._view_backward)
def _reshaping(rule: Rule, grad: Tensor, batch: Shape, needs: Needs, shape: Shape) -> Any:
    return (reshaped(grad, batch + shape),)


@form_of(sums._sum_backward, sums._mean_backward)
def _spreading(
    rule: Rule, grad: Tensor, batch: Shape, needs: Needs, shape: Shape, dims: Shape
) -> Any:
    return rule(grad, needs, batch + shape, _shifted(dims, batch))


@form_of(reducing._spread_backward)
def _unspreading(
    rule: Rule, grad: Tensor, batch: Shape, needs: Needs, dims: Shape, shape: Shape
) -> Any:
    return rule(grad, needs, _shifted(dims, batch), batch + shape)


@planner
def _repeated(spec: Spec, batch: Shape, nbytes: int) -> Spec:
    """A spec for each sample, `nbytes` after the last."""
    steps = [step * nbytes // spec.dtype.itemsize for step in dense_strides(batch, None)]
    return spec.viewed(batch + spec.shape, (*steps, *spec.strides))


@form_of(slicing.place_gradient)
def _placing(
    rule: Rule, grad: Tensor, batch: Shape, needs: Needs, shape: Shape, take: Any, *where: Any
) -> Any:
    whole, sample = slicing.zeros_for(grad, batch + shape), _sample(grad._spec, shape)
    first = take(make(sample, whole._storage), *where)
    part = _repeated(first._spec, batch, sample.nbytes)
    slicing._window(whole, part, first._offset).copy_(grad)
    return (whole,)


@planner
def _sample(grad: Spec, shape: Shape) -> Spec:
    return grad.fresh(shape=shape)


@form_of(recording.read_backward, recording.write_backward, recording._reread)
def _through_strides(
    rule: Rule,
    grad: Tensor,
    batch: Shape,
    needs: Needs,
    base: Spec,
    part: Spec,
    shift: int,
    *signs: Any,
) -> Any:
    unit = part.dtype.itemsize
    is_inside = shift + part.first * unit >= 0 and shift + (part.last + 1) * unit <= base.nbytes
    if not (base.is_dense and base.first == 0 and is_inside) or base.nbytes % unit:
        return None
    specs = [_repeated(each, batch, base.nbytes) for each in (base, part)]
    return rule(grad, needs, *specs, shift, *signs)


@planner
def _widened(chosen: Selection, batch: Shape) -> Selection:
    """The same choice from each of a batch of tables."""
    return chosen._replace(
        table=batch + chosen.table,
        shape=batch + chosen.shape,
        axes=(*range(len(batch)), *_shifted(chosen.axes, batch)),
        dims=tuple(_shifted(chosen.dims, batch)),
    )


@form_of(selection._gather_backward, selection._add_backward, selection._replace_backward)
def _selecting(
    rule: Rule, grad: Tensor, batch: Shape, needs: Needs, chosen: Selection, *indices: Tensor
) -> Any:
    if chosen.flat or not chosen.table:
        return None
    return rule(grad, needs, _widened(chosen, batch), *indices)


@form_of(masks._pack_backward)
def _packing(
    rule: Rule, grad: Tensor, batch: Shape, needs: Needs, shape: Shape, mask: Tensor
) -> Any:
    covered, rest = shape[: mask._spec.ndim], shape[mask._spec.ndim :]
    if not covered or mask._spec.shape != covered or grad._spec.shape[len(batch) + 1 :] != rest:
        return None
    whole = slicing.zeros_for(grad, batch + shape)
    whole[(*[slice(None)] * len(batch), mask)] = grad
    return (whole,)


@form_of(embedding._embedding_backward)
def _looking_up(
    rule: Rule, grad: Tensor, batch: Shape, needs: Needs, chosen: Selection, *saved: Any
) -> Any:
    indices, unused, scaled = saved
    if scaled:
        return None
    tables = selection.sums(grad, _widened(chosen, batch), indices)
    if 0 <= unused < chosen.table[0]:
        tables[..., unused, :] = 0
    return (tables,)


def _rows(grad: Tensor, batch: Shape) -> Tensor:
    """For each sample, the matrix of all the vectors along the last dimension."""
    shape = grad._spec.shape
    if len(shape) == len(batch) + 2:
        return grad
    return reshaped(grad, (*batch, prod(shape[len(batch) : -1]), shape[-1]))


def _times_shared(grad: Tensor, factor: Tensor, flip: bool) -> Tensor:
    """Rows that the gradient only repeats, as a Hessian's seeds do, are multiplied once."""
    spec = grad._spec
    if mode.enabled or factor._spec.ndim > 2 or not (spec.repeats_elements and spec.numel):
        return matmul._product(grad, factor, flip_b=flip)
    rows = [size if step else 1 for size, step in zip(spec.shape, spec.strides, strict=True)]
    distinct = make(
        spec.viewed((*rows[:-1], spec.shape[-1]), spec.strides), grad._storage, grad._offset
    )
    return matmul._product(distinct, factor, flip_b=flip).expand(*spec.shape[:-1], -1)


@form_of(matmul._linear_backward)
def _linear(rule: Rule, grad: Tensor, batch: Shape, needs: Needs, input: Any, weight: Any) -> Any:
    if grad._spec.dtype.is_complex:
        return None
    of_input = needs[0] and _times_shared(grad, weight, False)
    of_weight = needs[1] and matmul._product(_rows(grad, batch), matmul._rows(input), flip_a=True)
    return of_input, of_weight, needs[2] and grad


@form_of(matmul.product_backward)
def _product(
    rule: Rule, grad: Tensor, batch: Shape, needs: Needs, a: Any, b: Any, a_ndim: int, b_ndim: int
) -> Any:
    if a_ndim == b_ndim == 1:
        return rule(grad.unsqueeze(-1), needs, a, b, 1, 1)
    if b_ndim == 1:
        grad, b = grad.unsqueeze(-1), b if b is None else b.unsqueeze(-1)
    if a_ndim == 1:
        grad, a = grad.unsqueeze(-2), a if a is None else a.unsqueeze(-2)
    of_a = needs[0] and _times_shared(grad, b, True)
    if not needs[1]:
        return of_a, None
    if b_ndim <= 2:
        a, grad = matmul._rows(a), _rows(grad, batch)
    of_b = matmul._product(a, grad, flip_a=True)
    return of_a, of_b.squeeze(-1) if b_ndim == 1 else of_b


@form_of(addmm._backward)
def _added_product(
    rule: Rule, grad: Tensor, batch: Shape, needs: Needs, a: Any, b: Any, *saved: Any
) -> Any:
    beta, alpha, name = saved
    if name in ("addr", "addbmm"):
        return None
    parts: Any = _product(
        matmul.product_backward, grad, batch, needs[1:], a, b, *addmm._RANKS[name]
    )
    return needs[0] and addmm._times(grad, beta), *(addmm._times(each, alpha) for each in parts)


# For a tensor of a convolution and the one that is computed from it: the dimension of the first that
# the product leaves as it is, and whether that dimension is split into groups.
_SHARED_DIM = {
    (INPUT, OUTPUT): (0, False),
    (OUTPUT, INPUT): (0, False),
    (OUTPUT, WEIGHT): (1, True),
    (WEIGHT, OUTPUT): (0, True),
    (INPUT, WEIGHT): (1, True),
    (WEIGHT, INPUT): (1, False),
}


def _folded(stack: Tensor, dim: int, groups: int) -> Tensor:
    """A stack of tensors as one, each group of whose `dim` holds that group of every sample."""
    grouped = stack.unflatten(dim + 1, (groups, stack._spec.shape[dim + 1] // groups))
    return grouped.movedim(0, dim + 1).flatten(dim, dim + 2)


def _unfolded(whole: Tensor, count: int, dim: int, groups: int) -> Tensor:
    grouped = whole.unflatten(dim, (groups, count, whole._spec.shape[dim] // (groups * count)))
    return grouped.movedim(dim + 1, 0).flatten(dim + 1, dim + 2)


@form_of(convolution._backward)
def _convolution(
    rule: Rule, grad: Tensor, batch: Shape, needs: Needs, role: int, sliding: Sliding, *pair: Tensor
) -> Any:
    """The batch joins the dimension that the given gradient shares with the wanted one."""
    if not grad._spec.numel:
        return None
    count, shape = prod(batch), grad._spec.shape[len(batch) :]
    stack = reshaped(grad, (count, *shape))
    grads: list[Tensor | None] = [None, None, None]
    for at, wanted in enumerate(convolution.OTHERS[role]):
        if not needs[at]:
            continue
        like, other = pair[at]._spec, pair[1 - at]
        (dim, grouped), (own_dim, own_grouped) = (
            _SHARED_DIM[role, wanted],
            _SHARED_DIM[wanted, role],
        )
        given = _folded(stack, dim, sliding.groups if grouped else 1)
        sizes = [size * count if each == own_dim else size for each, size in enumerate(like.shape)]
        operands = (given, other) if convolution.OTHERS[wanted][0] == role else (other, given)
        found = convolution.product(wanted, like.fresh(shape=sizes), sliding, *operands)
        found = _unfolded(found, count, own_dim, sliding.groups if own_grouped else 1)
        grads[at] = reshaped(found, batch + like.shape)
    if needs[2]:
        grads[2] = grad.sum(_shifted((0, *range(2, len(shape))), batch))
    return grads


READS[_convolution] = lambda needs, role, sliding, a, b: (needs[1] and a, needs[0] and b)


@planner
def _with_more_planes(plan: resampling.Resampling, count: int) -> resampling.Resampling:
    wide = copy(plan)
    source, result = ((count * shape[0], *shape[1:]) for shape in plan.shapes)
    wide.shapes = source, result
    return wide


@form_of(resampling._backward)
def _resampling(
    rule: Rule, grad: Tensor, batch: Shape, needs: Needs, plan: Any, forward: bool, *codes: Tensor
) -> Any:
    if len(plan.shapes[0]) == len(plan.recipes) or not grad._spec.numel:
        return None
    wide = _with_more_planes(plan, prod(batch))
    repeated = []
    for each in codes:
        whole = empty(resampling.laid_out(each._spec, wide.shapes[1], plan.channels_last))
        whole.unflatten(0, (prod(batch), -1)).copy_(each)
        repeated.append(whole)
    (found,) = rule(reshaped(grad, wide.shapes[not forward]), needs, wide, forward, *repeated)
    return (reshaped(found, batch + plan.shapes[forward]),)
