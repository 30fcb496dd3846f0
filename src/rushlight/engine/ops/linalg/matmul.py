"""Matrix products."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from rushlight.core import dtypes, shapes
from rushlight.core.devices import META
from rushlight.core.plans import Launch, planner
from rushlight.core.spec import Spec
from rushlight.core.storage import OWNED
from rushlight.core.tensor import Tensor, make
from rushlight.engine import backend
from rushlight.engine.backend import Call
from rushlight.engine.backend.arrays import from_array, quietly, to_array
from rushlight.engine.dispatch.fused import after_copying
from rushlight.engine.dispatch.registry import deliver, functional, method, op, recover
from rushlight.engine.graph.grad_mode import mode
from rushlight.engine.graph.nodes import Needs, relabelled
from rushlight.engine.graph.recording import copied, new_node, node_of, pinned
from rushlight.engine.interception.layers import DECLINED
from rushlight.engine.interception.overrides import overridden
from rushlight.engine.ops.reductions.sums import total
from rushlight.engine.ops.shape.copying import convert, filler
from rushlight.engine.planning.loops import dims_of, merged
from rushlight.lazy import np

Keeper = Callable[[Tensor], Tensor]

_LARGE_OUTER = 1 << 16  # elements of a product of depth one
_WORTH_PACKING = 768  # products of elements
_FEW_ROWS = 256  # matrices of fewer are joined up, or each would pack their shared factor


def _stack(spec: Spec, shape: shapes.Shape) -> Spec:
    return spec.viewed(shape, spec.strides_for(shape))


def _is_scattered(stack: Spec, inner: int = 1) -> bool:
    """Whether no one stride leads across the matrices from row to row, or (2) matrix to matrix."""
    return stack.ndim > inner + 1 and len(merged(dims_of(stack.shape, [stack])[:-inner])) > 1


def _is_worth_packing(operand: Spec, left: Spec, right: Spec) -> bool:
    """Whether a product with a vector would read an operand one element at a time."""
    if not backend.traits(operand.device).prefers_packed_vectors:
        return False
    if operand.contiguous or operand.repeats_elements:
        return False
    (height, depth), width = left.shape[-2:], right.shape[-1]
    dims = zip(operand.shape[-2:], operand.strides[-2:], strict=True)
    steps = [step for size, step in dims if size > 1]
    if 1 in steps or not steps or min(height, width) > 1:
        return False
    # A lone vector beside a matrix that lies the other way is read so in any case.
    has_rows = left.strides[-1] == 1 or right.strides[-2] == 1 or height == width
    return depth >= 16 and left.numel * width >= _WORTH_PACKING and (has_rows or len(steps) == 2)


def _by_parts(result: Spec, *views: Spec) -> Launch:
    """For what the backend's kernel doesn't take: little depth, awkward biases, complex on a GPU."""
    left, right, *bias = views
    product = Spec(result.dtype, (*left.shape[:-1], right.shape[-1]), None, result.device)

    def run(*operands: Tensor) -> Tensor:
        a, b, *c = (
            make(view, each._storage, each._offset)
            for view, each in zip(views, operands, strict=True)
        )
        if not left.shape[-1]:
            out = filler(product, bool, False)(False)
        elif left.shape[-1] == 1 and not bias:
            out = (a * b).contiguous()
        elif result.dtype.is_complex and not backend.traits(result.device).multiplies_complex:
            values = quietly(np.matmul, to_array(a), to_array(b), order="C")
            out = from_array(values, OWNED).contiguous()
        else:  # 16-bit sums are rounded only once
            a, b = (convert(each, dtypes.widened(result.dtype)) for each in (a, b))
            out = plan_product("matmul", a._spec, b._spec)(a, b)
        return make(result, convert(out.add_(c[0]) if bias else out, result.dtype)._storage)

    return run


@planner
def plan_product(
    name: str,
    a: Spec,
    b: Spec,
    bias: Spec | None = None,
    flip_a: bool = False,
    flip_b: bool = False,
) -> Launch:
    """`a @ b + bias`, where an operand may be read with its last two dimensions swapped."""
    result, views = _as_stacks(name, a, b, bias, flip_a, flip_b)
    call = Call(name, [result], [a, b, bias][: len(views)])
    if result.device is not META and not _suits_kernel(result, *views):
        return backend.wrapped(_by_parts(result, *views), "matmul.product", call, *views)
    height, width = views[0].shape[-2], views[1].shape[-1]
    shares_factor = b.ndim == 2 and not flip_a and result.numel
    joins_rows = shares_factor and _is_scattered(a) and height < _FEW_ROWS <= 4 * width
    if joins_rows or _is_worth_packing(a, *views[:2]):
        a = a.fresh()
    elif _is_worth_packing(b, *views[:2]):
        b = b.fresh()
    else:
        return backend.plan("matmul.product", call, *views)
    return after_copying(plan_product(name, a, b, bias, flip_a, flip_b), call.operands, (a, b))


def _suits_kernel(result: Spec, left: Spec, right: Spec, bias: Spec | None = None) -> bool:
    depth, dtype = left.shape[-1], result.dtype
    if not depth or (dtype.is_complex and not backend.traits(result.device).multiplies_complex):
        return False
    if bias:
        return right.shape[-1] <= 1 or bias.strides[-1] in (0, 1)
    # A large outer product is faster pointwise, but for the rounding to bfloat16.
    return depth > 1 or result.numel < _LARGE_OUTER or dtype is dtypes.bfloat16


def _as_stacks(
    name: str, a: Spec, b: Spec, bias: Spec | None, flip_a: bool, flip_b: bool
) -> tuple[Spec, list[Spec]]:
    """The checked result, and the operands as stacks of matrices with the same leading sizes."""
    operands = [a, b] if bias is None else [a, b, bias]
    device = backend.device_of(name, operands)
    if any(each.dtype is not a.dtype for each in operands):
        raise RuntimeError(f"{name}: the operands must have the same dtype, but are {operands}")
    if not a.ndim or not b.ndim or a.dtype is dtypes.bool_:
        raise RuntimeError(f"{name}: can't multiply {a} by {b}; both need dimensions and numbers")
    left, right = a.flipped() if flip_a else a, b.flipped() if flip_b else b
    rows, columns = left.shape[-2:-1], right.shape[1:][-1:]  # empty for a vector
    depth = left.shape[-1]
    if depth != right.shape[-1 - len(columns)]:
        raise RuntimeError(
            f"{name}: shapes {list(left.shape)} and {list(right.shape)} cannot be multiplied"
        )
    batch = shapes.broadcast(name, left.shape[:-2], right.shape[:-2])
    result = Spec(a.dtype, batch + rows + columns, None, device)
    if bias and shapes.broadcast(name, bias.shape, result.shape) != result.shape:
        raise RuntimeError(f"{name}: the addend {bias} does not broadcast to the product, {result}")

    height, width = (*rows, 1)[0], (*columns, 1)[0]
    right = right if columns else right.viewed((depth, 1), (*right.strides, 1))
    views = [_stack(left, (*batch, height, depth)), _stack(right, (*batch, depth, width))]
    if bias:
        strides = list(bias.strides_for(result.shape))
        if not rows:
            strides.insert(len(batch), 0)
        views.append(bias.viewed((*batch, height, width), strides + [1] * (not columns)))
    return result, views


def _product(a: Tensor, b: Tensor, flip_a: bool = False, flip_b: bool = False) -> Tensor:
    """For gradients: a product in which a flipped operand is also conjugated."""
    if mode.enabled or a._spec.dtype.is_complex:
        a, b = a.mT if flip_a else a, b.mT if flip_b else b
        if a._spec.dtype.is_complex:
            a, b = a.conj() if flip_a else a, b.conj() if flip_b else b
        return a @ b
    return plan_product("matmul", a._spec, b._spec, None, flip_a, flip_b)(a, b)


def _rows(input: Tensor) -> Tensor:
    """The matrix of all the vectors along the last dimension."""
    shape = input._spec.shape
    return input if len(shape) == 2 else input.reshape(shapes.Size(shape[:-1]).numel(), shape[-1])


def product_backward(
    grad: Tensor, needs: Needs, a: Any, b: Any, a_ndim: int, b_ndim: int
) -> tuple[Tensor | None, Tensor | None]:
    if a_ndim == b_ndim == 1:
        if grad._spec.dtype.is_complex:
            a, b = (each if each is None else each.conj() for each in (a, b))
        return grad * b if needs[0] else None, grad * a if needs[1] else None
    if b_ndim == 1:
        grad, b = grad.unsqueeze(-1), b if b is None else b.unsqueeze(-1)
    if a_ndim == 1:
        grad, a = grad.unsqueeze(-2), a if a is None else a.unsqueeze(-2)
    grad_a = _product(grad, b, flip_b=True) if needs[0] else None
    if not needs[1]:
        return grad_a, None
    if b_ndim <= 2:  # one product sums over the batch too
        a, grad = _rows(a), _rows(grad)
    grad_b = _product(a, grad, flip_a=True)
    return grad_a, grad_b.view(-1) if b_ndim == 1 else grad_b


_LABELS = {(1, 1): "Dot", (2, 1): "Mv", (2, 2): "Mm", (3, 3): "Bmm", (0, 0): "UnsafeView"}
_RULES = {key: relabelled(product_backward, f"{op}Backward0")[0] for key, op in _LABELS.items()}
RANKS = {"mm": (2, 2), "bmm": (3, 3), "mv": (2, 1), "dot": (1, 1)}


@planner
def _plan(name: str, a: Spec, b: Spec) -> Launch:
    if ranks := RANKS.get(name):
        check_spec_ranks(name, a, b, ranks)
    return plan_product(name, a, b)


@planner
def _plan_into(name: str, a: Spec, b: Spec, out: Spec) -> Launch | None:
    """None unless the kernel can write there itself."""
    _plan(name, a, b)
    result, views = _as_stacks(name, a, b, None, False, False)
    if (
        out is not result
        or not backend.traits(out.device).multiplies_in_place
        or not _suits_kernel(result, *views)
    ):
        return None
    if any(_is_worth_packing(each, *views) for each in (a, b)):
        return None
    return backend.plan("matmul.product", Call(name, [out], [a, b], in_place=True), *views)


def _as_given(operand: Tensor) -> Tensor:
    return operand


@planner
def _rows_keeper(stack: Spec) -> Keeper:
    """PyTorch saves a stack reshaped to one matrix, which is a copy unless it can be a view."""
    return copied if _is_scattered(stack) else pinned if stack.ndim != 2 else _as_given


@planner
def _keepers(name: str, a: Spec, b: Spec) -> tuple[Keeper, Keeper]:
    """For each operand, what saves it as safely as PyTorch does."""
    if name != "matmul" or b.ndim <= a.ndim <= 2:
        return _as_given, _as_given
    if b.ndim <= 2:
        return _rows_keeper(a), pinned if _is_scattered(a) else _as_given
    batch = shapes.broadcast(name, a.shape[:-2], b.shape[:-2])
    first: Keeper
    first, second = (
        copied if _is_scattered(_stack(each, batch + each.shape[-2:]), 2) else pinned
        for each in (a, b)
    )
    is_shared = a.ndim <= 3 and shapes.Size(a.shape[:-2]).numel() == 1
    if a.ndim == b.ndim == 3 and b.shape[0] == 1:
        first = _rows_keeper(a)
    return first, _rows_keeper(b.flipped()) if is_shared else second


def _multiply(name: str, a: Tensor, b: Tensor, out: Any = None) -> Tensor:
    result: Tensor
    if out is not None:
        untracked = out._node is None and a._node is None and b._node is None
        launch = untracked and _plan_into(name, a._spec, b._spec, out._spec)
        result = launch(out, a, b) if launch else deliver(name, _multiply(name, a, b), out)
        return result
    result = _plan(name, a._spec, b._spec)(a, b)
    if (a._node is not None or b._node is not None) and mode.enabled:
        ranks = a._spec.ndim, b._spec.ndim
        if ranks == (2, 2):
            saved: tuple[Any, ...] = a if node_of(b) else None, b if node_of(a) else None, 2, 2
        else:
            keep_a, keep_b = _keepers(name, a._spec, b._spec)
            saved = node_of(b) and keep_a(a), node_of(a) and keep_b(b), *ranks
        result._node = new_node(result._spec, _RULES.get(ranks) or _RULES[0, 0], (a, b), saved)
    return result


def check_spec_ranks(name: str, a: Spec, b: Spec, ranks: tuple[int, ...]) -> None:
    if (a.ndim, b.ndim) != ranks or (a.ndim == 3 and a.shape[0] != b.shape[0]):
        wanted = f"{ranks[0]}-D and {ranks[1]}-D tensors" + " with one batch size" * (ranks[0] == 3)
        raise RuntimeError(f"{name}: expected {wanted}, but got {a} and {b}")


def check_ranks(name: str, a: Tensor, b: Tensor, *ranks: int) -> None:
    check_spec_ranks(name, a._spec, b._spec, ranks)


@op
def matmul(input: Tensor, other: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The matrix product. Leading dimensions broadcast, and a vector acts as one row or column."""
    return _multiply("matmul", input, other, out)


@method(direct=True)
def __matmul__(input: Tensor, other: Any) -> Any:
    if not isinstance(other, Tensor):
        result = overridden("Tensor.__matmul__", (input, other), {})
        return NotImplemented if result is DECLINED else result
    try:
        return _multiply("matmul", input, other)
    except backend.LayoutError:
        return input.matmul(other)


@method
def __rmatmul__(input: Tensor, other: Any) -> Any:
    return _multiply("matmul", other, input) if isinstance(other, Tensor) else NotImplemented


@op
def mm(input: Tensor, mat2: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The product of two matrices."""
    return _multiply("mm", input, mat2, out)


@op
def bmm(input: Tensor, mat2: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The products of two equally long stacks of matrices."""
    return _multiply("bmm", input, mat2, out)


@op
def mv(input: Tensor, vec: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The product of a matrix and a vector."""
    return _multiply("mv", input, vec, out)


@op
def dot(input: Tensor, tensor: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The inner product of two vectors."""
    return _multiply("dot", input, tensor, out)


def _linear_backward(grad: Tensor, needs: Needs, input: Any, weight: Any) -> tuple[Any, Any, Any]:
    grad_input = None
    if needs[0]:
        grad_input = _product(grad, weight.conj() if weight._spec.dtype.is_complex else weight)
    rows, grad_weight, grad_bias = _rows(grad), None, grad
    if needs[1]:
        grad_weight = _product(rows, _rows(input), flip_a=True)
        if rows._spec.dtype.is_complex:
            grad_weight = grad_weight.conj_physical()
    if needs[2] and needs[2].spec.shape == rows._spec.shape[1:]:
        grad_bias = rows.sum(0) if rows._is_batched else total(rows, 0)
    return grad_input, grad_weight, grad_bias


_LINEAR_RULES = relabelled(
    _linear_backward, "MmBackward0", "AddmmBackward0", "UnsafeViewBackward0", "ViewBackward0"
)


@planner
def _plan_linear(input: Spec, weight: Spec, bias: Spec | None) -> Launch | None:
    return plan_product("linear", input, weight, bias, False, True) if weight.ndim == 2 else None


def linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`input @ weight.T + bias`."""
    try:  # what `registry.public` does, without the cost of packing arguments
        launch = _plan_linear(input._spec, weight._spec, None if bias is None else bias._spec)
        if launch is None:
            product = matmul(input, weight.t())
            return product if bias is None else product + bias
    except (AttributeError, backend.LayoutError) as error:
        return recover("linear", error, (input, weight, bias), {}, "nn.functional.linear")
    result: Tensor = launch(input, weight) if bias is None else launch(input, weight, bias)
    if mode.enabled:
        backward = _LINEAR_RULES[(bias is not None) + 2 * (input._spec.ndim != 2)]
        rows = input if weight._node is not None else None
        if rows is not None and input._spec.ndim != 2:
            rows = _rows_keeper(input._spec)(input)
        saved = rows, input._node and node_of(input) and pinned(weight)
        result._node = new_node(result._spec, backward, (input, weight, bias), saved)
    return result


functional(linear, direct=True)
