"""Batching rules for pointwise ops, which only have to line up their operands."""

from __future__ import annotations

from typing import Any

from rushlight.core import dtypes
from rushlight.core.promotion import common_dtype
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
    mvlgamma_ conj_physical conj_physical_ angle complex polar rsub __rpow__ copy_ zero_
"""
_NUMBERS = frozenset({int, float, bool})


def _lined_up(entry: Entry, levels: Levels, operands: Args) -> list[Any]:
    """Plain operands that broadcast and promote as a sample's would."""
    specs = [each._spec for each in operands if isinstance(each, Tensor)]
    ndim = max([spec.ndim for spec in specs])
    writes = is_write(entry)
    if writes:
        check_destination(entry.op.name, operands[0], levels)
        if specs[0].ndim < ndim:
            raise RuntimeError(
                f"{entry.op.name}: the result has more dimensions than its destination, {specs[0]}"
            )
    # A 0-dim tensor counts for less in promotion, but a batch of them would not.
    common = None
    if any(spec.dtype is not specs[0].dtype for spec in specs) and entry.op.name != "copy_":
        common = common_dtype(specs)
    lined = []
    for at, each in enumerate(operands):
        if isinstance(each, Tensor):
            spec = each._spec
            if type(each) is Batched:
                each = aligned(each, levels, ndim)
            if common and not spec.ndim and spec.dtype is not dtypes.bool_ and (at or not writes):
                each = convert(each, common)
        lined.append(each)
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
    if values is None:
        lined = _lined_up(entry, levels, (*args, *kwargs.values()))
        values, kwargs = (*lined[: len(args)],), dict(zip(kwargs, lined[len(args) :], strict=True))
    if thread.stack or kwargs:
        result = proceed(entry, values, kwargs)
    else:
        result = entry.implementation(*values)
    if args and result is value_of(args[0]):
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
