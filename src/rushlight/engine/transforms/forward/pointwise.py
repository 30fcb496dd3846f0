"""Forward rules for pointwise ops. An op's gradient formula, given a tangent, gives a tangent."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

from rushlight.core.tensor import Tensor
from rushlight.engine.dispatch.derivatives import PASS, composed_gradient
from rushlight.engine.dispatch.elementwise import COMMON, TO_FLOAT, Elementwise
from rushlight.engine.dispatch.registry import FUNCTIONS
from rushlight.engine.graph.grad_mode import mode
from rushlight.engine.interception.layers import TANGENTS, thread
from rushlight.engine.interception.records import OPS, Entry
from rushlight.engine.transforms.batching.batched import Levels, aligned, levels_of, union, wrap
from rushlight.engine.transforms.forward.declaring import (
    TRANSPOSE,
    Call,
    composed,
    conformed,
    linear,
    rule,
    total,
)
from rushlight.engine.transforms.forward.transposing import symmetric

composed("_evaluate")
linear("conj_physical")
rule("""
    celu elu gelu hardshrink hardsigmoid hardswish hardtanh leaky_relu logsigmoid mish relu6 selu
    silu softplus softshrink softsign tanhshrink threshold
""")(symmetric)

_REFLECTED = {"__radd__": "add", "__rsub__": "sub", "__rmul__": "mul", "__rtruediv__": "div"}
_REFLECTED |= {"__rdiv__": "div", "__rpow__": "pow", "__rmod__": "remainder", "rsub": "sub"}
Choose = Callable[..., tuple[Any, ...]]


@cache
def _chooser(entry: Entry) -> Choose | None:
    """What picks the Elementwise and its operands out of a call's arguments."""
    if forward := _REFLECTED.get(entry.path.rpartition(".")[2]):
        choose = vars(FUNCTIONS[forward])["choose"]
        return lambda input, other, **options: choose(other, input, **options)
    found = (getattr(each.function, "choose", None) for each in entry.op.entries)
    return next(filter(None, found), None)


@cache
def _gradients(op: Elementwise) -> list[Elementwise | None]:
    """Each operand's gradient formula as an op. None stands for PASS."""
    options: dict[str, Any] = {"name": f"{op.name} tangent", "masks": op.masks, "cost": op.cost}
    return [
        None if each is None or each is PASS else Elementwise(each, **options)
        for each in op.gradients
    ]


def _in_one_launch(gradient: Elementwise, values: Sequence[Any], result: Tensor) -> Tensor | None:
    """None if autograd or an earlier level must see the formula's steps."""
    levels: Levels = ()
    dtype, is_recorded = result._spec.dtype, mode.enabled
    if dtype.is_complex:
        return None
    for each in values:
        if isinstance(each, Tensor):
            if each._spec.dtype is not dtype or (is_recorded and each.requires_grad):
                return None
            levels = union(levels, levels_of(each))
    for rank, _ in thread.stack:
        if rank == TANGENTS:
            return None
    if not levels:
        return gradient.run((*values,))
    ndim = result._spec.ndim
    lined = [aligned(each, levels, ndim) if levels_of(each) else each for each in values]
    return wrap(gradient.run((*lined,)), levels)


def _term(op: Elementwise, at: int, tangent: Tensor, values: Sequence[Any]) -> Tensor:
    """What one operand adds to the tangent. `values` are the operands, then the result."""
    gradient, result = _gradients(op)[at], values[-1]
    if tangent._spec.dtype is not result._spec.dtype:
        tangent = tangent.to(result._spec.dtype)
    if gradient is None:
        return tangent
    used = [values[each] for each in op.derivative.uses[at]]
    if op.name == "mul":
        return tangent * used[0]
    if (term := _in_one_launch(gradient, (tangent, *used), result)) is not None:
        return term
    return composed_gradient(gradient, conformed(tangent, result), used)


def _has_formulas(call: Call, op: Elementwise, operands: Sequence[Any]) -> bool:
    """Whether the gradient formulas are the plain derivatives by all the dual operands."""
    if not op.derivative.prepare():
        return False
    is_complex = False
    for at, each in enumerate(operands):
        if isinstance(each, Tensor):
            is_complex = is_complex or each._spec.dtype.is_complex
            if id(each) in call.tangents and (at >= len(op.gradients) or not op.gradients[at]):
                return False
        elif not isinstance(each, (int, float, complex)):
            return False
    if op.promote is COMMON or op.promote is TO_FLOAT:
        return op.holomorphic or not is_complex
    return not is_complex and op.name == "abs"


def _push(call: Call, op: Elementwise, operands: Sequence[Any]) -> Any:
    if not _has_formulas(call, op, operands):
        return TRANSPOSE
    result = call.run()
    values, found = (*operands, result), None
    for at, each in enumerate(operands):
        if (tangent := call.tangents.get(id(each))) is not None:
            found = total(found, _term(op, at, tangent, values))
    return call.give(result, found)


def by_formula(call: Call, *args: Any, **kwargs: Any) -> Any:
    if (choose := _chooser(call.entry)) is None:
        return TRANSPOSE
    try:
        op, *operands = choose(*args, **kwargs)
    except (TypeError, AttributeError):  # the op itself knows what to say
        return TRANSPOSE
    return _push(call, op, operands)


OPS["rsub"].jvp = by_formula


@rule("fused_formula")
def _fused_formula(call: Call, formula: Any, *operands: Any) -> Any:
    op = getattr(formula, "__self__", formula)
    return _push(call, op, operands) if isinstance(op, Elementwise) else TRANSPOSE


@rule("where")
def _where(call: Call, *args: Any, **kwargs: Any) -> Any:
    if kwargs or len(args) != 3:
        return TRANSPOSE
    result, given = call.run(), [*args]
    for at in (0, 2) if call.entry.path == "Tensor.where" else (1, 2):
        tangent = call.tangent(args[at])
        given[at] = result.new_zeros(()) if tangent is None else tangent
    return call.give(result, call(*given))
