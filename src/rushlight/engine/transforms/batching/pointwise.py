"""Batching rules for pointwise ops, which only have to line up their operands."""

from __future__ import annotations

from typing import Any

from rushlight.core import dtypes
from rushlight.core.plans import planner
from rushlight.core.promotion import common_dtype
from rushlight.core.spec import Spec
from rushlight.core.tensor import Tensor
from rushlight.engine.interception.layers import proceed, thread
from rushlight.engine.interception.records import Entry
from rushlight.engine.ops.shape.copying import convert
from rushlight.engine.transforms.batching.batched import (
    Batched,
    Levels,
    aligned,
    value_of,
    wrap,
    wrap_all,
)
from rushlight.engine.transforms.batching.declaring import Call, composed, nested_rule, raw_rule
from rushlight.engine.transforms.batching.layer import KINDS, Args, Kwargs, watching
from rushlight.engine.transforms.batching.loop import LOOP, check_destination, is_write

_ACTIVATIONS = """
    celu elu gelu hardshrink hardsigmoid hardswish hardtanh leaky_relu logsigmoid mish relu6 selu
    silu softplus softshrink softsign tanhshrink threshold celu_ elu_ hardtanh_ leaky_relu_ selu_
    threshold_
"""
_OTHERS = """
    positive isclose isreal frexp ldexp ldexp_ float_power float_power_ polygamma polygamma_ mvlgamma
    mvlgamma_ conj_physical conj_physical_ angle complex polar fused_formula rsub __rpow__ copy_ zero_
    special.polygamma special.airy_ai special.bessel_j0 special.bessel_j1 special.bessel_y0
    special.bessel_y1 special.modified_bessel_k0 special.modified_bessel_k1
    special.scaled_modified_bessel_k0 special.scaled_modified_bessel_k1
"""
_NUMBERS = frozenset({int, float, bool})


@planner
def _broadcast_plan(name: str, writes: bool, *specs: Spec) -> tuple[int, dtypes.dtype | None]:
    """A sample result's number of dimensions, and the dtype, if any, that 0-dim operands must take.

    They count for less in promotion, but a batch of them would not.
    """
    ndim = max(spec.ndim for spec in specs)
    if writes and specs[0].ndim < ndim:
        raise RuntimeError(
            f"{name}: the result has more dimensions than its destination, {specs[0]}"
        )
    is_mixed = len({spec.dtype for spec in specs}) > 1 and not all(spec.ndim for spec in specs)
    return ndim, common_dtype(specs) if is_mixed and name != "copy_" else None


def _lined_up(entry: Entry, levels: Levels, operands: Args) -> list[Any]:
    """Plain operands that broadcast and promote as a sample's would."""
    writes = is_write(entry)
    if writes:
        check_destination(entry.op.name, operands[0], levels)
    specs = [each._spec for each in operands if isinstance(each, Tensor)]
    ndim, common = _broadcast_plan(entry.op.name, writes, *specs)
    lined = [aligned(each, levels, ndim) if type(each) is Batched else each for each in operands]
    if common is not None:
        for at in range(writes, len(lined)):
            spec = getattr(operands[at], "_spec", None)
            if spec and not spec.ndim and spec.dtype is not dtypes.bool_:
                lined[at] = convert(lined[at], common)
    return lined


def broadcasting(entry: Entry, levels: Levels, args: Args, kwargs: Kwargs) -> Any:
    """The rule of an op that broadcasts all its tensors against each other."""
    values: Any = None
    if not kwargs:  # the common calls, in which the values already line up
        first = args[0]
        if len(args) == 1:
            values = (first.value,) if type(first) is Batched else None
        elif len(args) == 2 and type(first) is Batched and first.levels == levels:
            spec, other = first._spec, args[1]
            if type(other) in _NUMBERS:
                values = first.value, other
            elif type(other) is Batched:
                if other._spec.ndim == spec.ndim and other.levels == levels:
                    values = first.value, other.value
            elif isinstance(other, Tensor) and spec.ndim >= max(other._spec.ndim, 1):
                values = first.value, other
        elif len(args) == 2 and type(first) is not Batched and type(args[1]) is Batched:
            least = max(first._spec.ndim, 1) if isinstance(first, Tensor) else 0
            if args[1]._spec.ndim >= least and not is_write(entry):
                values = first, args[1].value
    if values is None:
        lined = _lined_up(entry, levels, (*args, *kwargs.values()))
        values = (*lined[: len(args)],)
        kwargs = kwargs and dict(zip(kwargs, lined[len(args) :], strict=True))
    if thread.stack or kwargs:
        result = proceed(entry, values, kwargs)
    else:
        result = entry.implementation(*values)
    if args and result is values[0] and result is value_of(args[0]):
        return args[0]
    return wrap(result, levels) if type(result) is Tensor else wrap_all(result, levels)


raw_rule(_ACTIVATIONS + _OTHERS)(broadcasting)
KINDS["pointwise"] = broadcasting
composed("_evaluate")


@raw_rule("where")
def _where(entry: Entry, levels: Levels, args: Args, kwargs: Kwargs) -> Any:
    if len(args) + len(kwargs) == 1:
        raise RuntimeError("vmap: where(condition) gives a shape that depends on the samples")
    return broadcasting(entry, levels, args, kwargs)


def _one_value(call: Call, value: Any, like: Tensor) -> Any:
    if value._spec.ndim:
        raise RuntimeError(
            f"{call.entry.op.name}: the value must be a number or a 0-dim tensor, not {value._spec}"
        )
    return watching(value.to, like._spec.dtype)


@nested_rule("masked_fill masked_fill_")
def _masked_fill(call: Call, input: Tensor, mask: Tensor, value: Any) -> Any:
    if type(value) is not Batched:
        lined = _lined_up(call.entry, call.levels, (input, mask))
        if input._spec.dtype is not lined[0]._spec.dtype or mask._spec.dtype is not dtypes.bool_:
            return LOOP
        result = call(*lined, value)
        return input if is_write(call.entry) else result
    if mask._spec.dtype is not dtypes.bool_:
        return LOOP
    result = watching(_one_value(call, value, input).where, mask, input)
    return watching(input.copy_, result) if is_write(call.entry) else result


@nested_rule("fill_")
def _fill_(call: Call, input: Any, value: Any) -> Any:
    check_destination("fill_", input, call.levels)
    if type(value) is Batched:
        return watching(input.copy_, _one_value(call, value, input))
    call(input.value, value)
    return input
