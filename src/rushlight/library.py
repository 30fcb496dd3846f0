"""Operators that libraries define in Python, and call as `ops.<namespace>.<name>`."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from functools import partial
from types import SimpleNamespace
from typing import Any

from rushlight import ops
from rushlight.autograd.function import Function
from rushlight.exports import extend

_defined: dict[str, CustomOpDef] = {}


class _Apply(Function):
    @staticmethod
    def forward(ctx: Any, operator: CustomOpDef, keywords: dict[str, Any], *args: Any) -> Any:
        output = operator._function(*args, **keywords)
        ctx._operator, ctx.needs_input_grad = operator, ctx.needs_input_grad[2:]
        if operator._setup_context:
            named = {"keyword_only_inputs": keywords} if keywords else {}
            operator._setup_context(ctx, args, output=output, **named)
        return output

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> Any:
        if ctx._operator._backward is None:
            raise RuntimeError(f"{ctx._operator._name} has no gradient; call register_autograd")
        results = ctx._operator._backward(ctx, *grads)
        return None, None, *(results if isinstance(results, tuple) else (results,))


class CustomOpDef:
    """A function that autograd does not look into."""

    def __init__(self, name: str, function: Callable[..., Any]) -> None:
        self._name, self._function = name, function
        self._signature = inspect.signature(function)
        self._backward: Callable[..., Any] | None = None
        self._setup_context: Callable[..., Any] | None = None
        self.default = self

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        bound = self._signature.bind(*args, **kwargs)
        bound.apply_defaults()
        if any(getattr(each, "requires_grad", False) for each in _in_lists(bound.args)):
            raise NotImplementedError(f"{self._name}: tensors inside lists can't get gradients")
        return _Apply.apply(self, bound.kwargs, *bound.args)

    def register_autograd(self, backward: Any, /, *, setup_context: Any = None) -> None:
        """Give the gradient, as a Function's `backward` and `setup_context` do."""
        self._backward, self._setup_context = backward, setup_context

    def register_fake(self, fn: Any, /) -> Any:
        """Only a compiler would call `fn`."""
        return fn


def _in_lists(args: tuple[Any, ...]) -> list[Any]:
    return [each for given in args if isinstance(given, (list, tuple)) for each in given]


def custom_op(name: str, fn: Any = None, /, *, mutates_args: Any, **hints: Any) -> Any:
    """Define the operator `"namespace::name"`. The function serves every device."""
    if fn is None:
        return partial(custom_op, name, mutates_args=mutates_args, **hints)
    namespace, separator, short = name.partition("::")
    if not separator:
        raise ValueError(f"an operator's name looks like 'namespace::name', not like {name!r}")
    home = vars(ops).setdefault(namespace, SimpleNamespace())
    if not isinstance(home, SimpleNamespace):
        raise ValueError(f"the namespace {namespace!r} is rushlight's own")
    vars(home)[short] = _defined[name] = CustomOpDef(name, fn)
    return _defined[name]


def _find(op: str | CustomOpDef) -> CustomOpDef:
    if isinstance(op, str) and op not in _defined:
        raise NotImplementedError(f"{op} was not defined by custom_op, so it can't be extended")
    return _defined[op] if isinstance(op, str) else op


def register_autograd(op: Any, backward: Any, /, *, setup_context: Any = None) -> None:
    """`CustomOpDef.register_autograd`, also by the operator's name."""
    _find(op).register_autograd(backward, setup_context=setup_context)


def register_fake(op: Any, func: Any = None, /, **hints: Any) -> Any:
    """Only a compiler would call `func`."""
    return func or (lambda given: given)


extend(__name__)
