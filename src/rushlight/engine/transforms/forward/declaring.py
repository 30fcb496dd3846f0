"""How forward rules are declared. Each helper takes the names of ops, separated by spaces.

A rule is `rule(call, *args, **kwargs)`, with the op's own parameters. It runs the op, gives the
results their tangents and returns them. It is written with public ops, which the earlier levels,
`vmap` and autograd all see, but its own level does not. Before it has run the op, it may return
TRANSPOSE, to leave the call to the op's backward rule.

    @rule("square")
    def _square(call, input):
        return call.give(call.run(), 2 * input * call.tangent(input))
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

from rushlight.core.tensor import Tensor
from rushlight.engine.interception.layers import proceed
from rushlight.engine.interception.records import OPS, Entry, Function, Op
from rushlight.engine.transforms.forward.tangents import Tangents, zeros_for

_Function = TypeVar("_Function", bound=Function)
Args = tuple[Any, ...]
Kwargs = dict[str, Any]

TRANSPOSE: Any = object()
ALWAYS: set[Op] = set()  # their rules also get the calls that have no dual operand


class Call:
    """What a rule is told about its call. Calling it runs the op on other arguments."""

    __slots__ = ("args", "entry", "kwargs", "level", "tangents")

    def __init__(
        self, level: Tangents, entry: Entry, args: Args, kwargs: Kwargs, tangents: dict[int, Tensor]
    ) -> None:
        self.level, self.entry, self.args, self.kwargs = level, entry, args, kwargs
        self.tangents = tangents  # by the `id` of each dual operand

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return proceed(self.entry, args, kwargs)

    def run(self) -> Any:
        return proceed(self.entry, self.args, self.kwargs)

    def run_with(self, replace: Callable[[Tensor], Any]) -> Any:
        """Run the op with each tensor among its arguments passed through `replace`."""
        named = {key: replaced(each, replace) for key, each in self.kwargs.items()}
        return proceed(self.entry, replaced(self.args, replace), named)

    def operands(self) -> list[Tensor]:
        return [*tensors_in((*self.args, *self.kwargs.values()))]

    def tangent(self, operand: Any) -> Any:
        """None for an operand that has none."""
        return self.tangents.get(id(operand))

    def tangent_or_zeros(self, operand: Tensor) -> Tensor:
        tangent = self.tangents.get(id(operand))
        return zeros_for(operand._spec) if tangent is None else tangent

    def give(self, result: Tensor, tangent: Tensor | None) -> Tensor:
        """Set a result's tangent, which is first broadcast and converted to match it."""
        if tangent is not None and result._spec.dtype.differentiable:
            if self.level.exposed:
                tangent = self.level.unexposed(tangent)
            self.level.give(result, conformed(tangent, result))
        return result


def conformed(tangent: Tensor, tensor: Tensor) -> Tensor:
    own, spec = tangent._spec, tensor._spec
    if own is spec:
        return tangent
    if own.dtype is not spec.dtype or own.device is not spec.device:
        if own.dtype.is_complex and not spec.dtype.is_complex:
            tangent = tangent.real
        tangent = tangent.to(spec.device, spec.dtype)
    return tangent if own.shape == spec.shape else tangent.expand(spec.shape)


def tensors_in(values: Iterable[Any]) -> Iterator[Tensor]:
    for each in values:
        if isinstance(each, Tensor):
            yield each
        elif isinstance(each, (tuple, list)):
            yield from tensors_in(each)


def replaced(value: Any, replace: Callable[[Tensor], Any]) -> Any:
    """The value with each tensor in it, also inside tuples and lists, passed through `replace`."""
    if isinstance(value, Tensor):
        return replace(value)
    if isinstance(value, list):
        return [replaced(each, replace) for each in value]
    if isinstance(value, tuple):
        return tuple.__new__(type(value), [replaced(each, replace) for each in value])
    return value


def total(*terms: Tensor | None) -> Any:
    """The sum of the terms that are there, or None."""
    found = None
    for term in terms:
        if term is not None:
            found = term if found is None else found + term
    return found


def rule(names: str, always: bool = False) -> Callable[[_Function], _Function]:
    """always: it also gets the calls that have no dual operand."""

    def declare(function: _Function) -> _Function:
        for name in names.split():
            OPS[name].jvp = function
            if always:
                ALWAYS.add(OPS[name])
        return function

    return declare


def runs_plainly(call: Call, *args: Any, **kwargs: Any) -> Any:
    return call.run()


def constant(names: str) -> None:
    """These ops' results have no tangent."""
    rule(names)(runs_plainly)


def runs_composed(call: Call, *args: Any, **kwargs: Any) -> Any:
    return call.level.watching(call.entry.implementation, *args, **kwargs)


def composed(names: str) -> None:
    """These ops are written with public ops alone."""
    rule(names)(runs_composed)


def refused(names: str, reason: str) -> None:
    @rule(names)
    def refuse(call: Call, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError(f"forward mode does not support {call.entry.op.name}: {reason}")


def _give_each(call: Call, results: Any, tangents: Any) -> Any:
    if isinstance(results, Tensor):
        return call.give(results, tangents)
    for result, tangent in zip(results, tangents, strict=True):
        call.give(result, tangent)
    return results


def applied_to_tangent(call: Call, *args: Any, **kwargs: Any) -> Any:
    """The rule of an op that is linear in its first operand, and doesn't move with any other."""
    if not args or (tangent := call.tangent(args[0])) is None:
        return TRANSPOSE
    result = call.run()
    if result is args[0]:
        return result
    return _give_each(call, result, call(tangent, *args[1:], **kwargs))


def applied_to_tangents(call: Call, *args: Any, **kwargs: Any) -> Any:
    """The rule of an op that is linear in all its operands together, apart from indices and masks."""
    result = call.run()

    def tangent(operand: Tensor) -> Tensor:
        return call.tangent_or_zeros(operand) if operand._spec.dtype.differentiable else operand

    return _give_each(call, result, call.run_with(tangent))


def linear(names: str) -> None:
    rule(names)(applied_to_tangent)


def jointly_linear(names: str) -> None:
    rule(names)(applied_to_tangents)
