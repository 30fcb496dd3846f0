"""Forward rules for the ops that write in place."""

from __future__ import annotations

from inspect import signature
from typing import Any

from rushlight.core.tensor import Tensor
from rushlight.engine.dispatch.registry import METHODS, check_result
from rushlight.engine.graph.grad_mode import enable_grad, mode
from rushlight.engine.interception.records import Entry, Function
from rushlight.engine.transforms.batching.batched import Batched, value_of
from rushlight.engine.transforms.forward.declaring import (
    Call,
    conformed,
    refused,
    replaced,
    rule,
)
from rushlight.engine.transforms.forward.links import Link
from rushlight.engine.transforms.forward.transposing import transposed

refused(
    "resize_ resize_as_ set_ as_strided_ apply_ map_ embedding_renorm_",
    "a tangent can't follow such a change",
)


def _write(call: Call, target: Tensor, tangent: Tensor | None) -> None:
    if not target._spec.dtype.differentiable:
        return
    old = call.tangent(target)
    if tangent is not None:
        tangent = conformed(tangent, target)
    if not mode.enabled and old is not None and old.requires_grad:
        # As the tensor keeps its history through an unrecorded write, so does its tangent.
        with enable_grad():
            kept = _writable(old, tangent)
        tangent = kept.zero_() if tangent is None else kept.copy_(tangent)
    with enable_grad():
        call.level.write(target, tangent)


def _writable(tangent: Tensor, *sources: Tensor | None) -> Tensor:
    """A copy that has all the sources' levels of `vmap`."""
    dtype = tangent._spec.dtype
    zeros = [each.new_zeros((), dtype=dtype) for each in sources if type(each) is Batched]
    return tangent + sum(zeros[1:], zeros[0]) if zeros else tangent.clone()


@rule("copy_")
def _copy_(call: Call, input: Tensor, other: Any = None, *args: Any, **kwargs: Any) -> Any:
    result = call.run()
    _write(call, input, call.tangent(kwargs.get("src", other)))
    return result


@rule("fill_")
def _fill_(call: Call, input: Tensor, value: Any) -> Any:
    result = call.run()
    _write(call, input, call.tangent(value))
    return result


@rule("""
    zero_ bernoulli_ cauchy_ exponential_ geometric_ log_normal_ normal_ random_ uniform_
""")
def _overwriting(call: Call, input: Tensor, *args: Any, **kwargs: Any) -> Any:
    result = call.run()
    _write(call, input, None)
    return result


@rule("__setitem__")
def _setitem(call: Call, input: Tensor, key: Any, value: Any) -> None:
    call.run()
    if input._spec.dtype.differentiable:
        part = call.tangent(value)
        with enable_grad():
            whole = _writable(call.tangent_or_zeros(input), input, part)
        whole[key] = 0 if part is None else part
        with enable_grad():
            call.level.write(input, whole)


@rule("t_ transpose_ squeeze_ unsqueeze_", always=True)
def _reshaping(call: Call, input: Tensor, *args: Any, **kwargs: Any) -> Any:
    """The tensor becomes a view of what it was, which its earlier views go on following."""
    if not input._spec.dtype.differentiable:
        return call.run()
    before, view = call.level.record_of(input), METHODS[call.entry.op.name[:-1]]
    result = call.run()
    call.level.link(input, before, Link(lambda tangent: view(tangent, *args, **kwargs)))
    return result


def _overwrite(compute: Function, name: str, target: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """Compute the result apart, then copy it in."""
    storage = value_of(target)._storage

    def spared(operand: Tensor) -> Tensor:  # a rule may save what is about to be overwritten
        return operand.clone() if value_of(operand)._storage is storage else operand

    given = (target, *args)
    if mode.enabled:
        given = replaced(given, spared)
        kwargs = {key: replaced(each, spared) for key, each in kwargs.items()}
    result = compute(*given, **kwargs)
    check_result(name, result._spec, target._spec)
    return target if result is target else target.copy_(result)


def by_copying(call: Call, *args: Any, **kwargs: Any) -> Any:
    """The rule of an op such as `add_`, from that of the op that makes a new tensor."""
    entry, level = call.entry, call.level
    name = entry.op.name

    def on_copy(input: Tensor, *args: Any, **kwargs: Any) -> Any:
        return entry.function(input.clone(), *args, **kwargs)

    def by_transposing(input: Tensor, *args: Any, **kwargs: Any) -> Any:
        tangents = dict(call.tangents)
        if (tangent := call.tangent(target)) is not None:
            tangents[id(input)] = tangent
        apart = Entry(entry.op, entry.path, on_copy, on_copy)
        return level.beneath(transposed, Call(level, apart, (input, *args), kwargs, tangents))

    target, args = (args[0], args[1:]) if args else (kwargs.pop("input"), ())
    twin = METHODS.get(name[:-1]) or by_transposing
    return level.watching(_overwrite, twin, name, target, *args, **kwargs)


def taking_inplace(entry: Entry, plain: Function) -> Function:
    """From the rule of a function of `nn.functional`, one that heeds its `inplace`, if it has one."""
    names = [*signature(entry.function).parameters]
    if "inplace" not in names:
        return plain
    at = names.index("inplace")

    def apply(call: Call, *args: Any, **kwargs: Any) -> Any:
        if not (args[at] if len(args) > at else kwargs.pop("inplace", False)):
            return plain(call, *args[:at], **kwargs)
        named = dict(zip(names[:at], args, strict=False)) | kwargs
        target = named.pop("input")
        return call.level.watching(_overwrite, entry.function, entry.op.name, target, **named)

    return apply
