"""Records an operator as one node. Its arguments and results may hold lists of tensors."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from rushlight.autograd.function import Function


class Formula(NamedTuple):
    backward: Callable[..., Any]
    setup_context: Callable[..., Any] | None = None


def flat(values: Iterable[Any]) -> list[Any]:
    return [each for value in values for each in (value if type(value) is list else (value,))]


def _lengths(values: Iterable[Any]) -> list[int | None]:
    return [len(value) if type(value) is list else None for value in values]


def _nested(items: Iterable[Any], lengths: list[int | None]) -> tuple[Any, ...]:
    """The inverse of `flat`."""
    rest = iter(items)
    return tuple([next(rest) if n is None else [next(rest) for _ in range(n)] for n in lengths])


def _several(result: Any) -> tuple[Any, ...]:
    return result if isinstance(result, tuple) else (result,)


def recorded(
    name: str, kernel: Callable[..., Any], formula: Formula, args: Any, kwargs: dict[str, Any]
) -> Any:
    """The kernel's result, whose gradient is `formula`'s."""
    inputs = _lengths(args)
    outputs: list[int | None] = []
    is_tuple = False

    def forward(ctx: Any) -> Any:
        nonlocal is_tuple
        output = kernel(*args, **kwargs)
        is_tuple, outputs[:] = isinstance(output, tuple), _lengths(_several(output))
        ctx.needs_input_grad = _nested(ctx.needs_input_grad[2:], inputs)
        if formula.setup_context:
            named = {"keyword_only_inputs": kwargs} if kwargs else {}
            formula.setup_context(ctx=ctx, inputs=args, output=output, **named)
        return tuple(flat(_several(output)))

    def backward(ctx: Any, grads: Any) -> list[Any]:
        found = _several(formula.backward(ctx, *_nested(grads, outputs)))
        if len(found) > len(inputs) or (len(found) < len(inputs) and any(needs[len(found) :])):
            raise RuntimeError(f"{name}: got {len(found)} gradients for {len(inputs)} arguments")
        spread: list[Any] = []
        for at, length in enumerate(inputs):
            grad = found[at] if at < len(found) else None
            if length is not None and grad is not None and len(grad) != length:
                raise RuntimeError(f"{name}: argument {at} needs a list of {length} gradients")
            spread += [grad] if length is None else grad or [None] * length
        return spread

    needs = [any(getattr(each, "requires_grad", False) for each in flat([arg])) for arg in args]
    results = _nested(Operator.apply(forward, backward, *flat(args)), outputs)
    return results if is_tuple else results[0]


class Operator(Function):
    @staticmethod
    def forward(ctx: Any, forward: Any, backward: Any, *operands: Any) -> Any:
        ctx._backward = backward
        return forward(ctx)

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> Any:
        return None, None, *ctx._backward(ctx, grads)
