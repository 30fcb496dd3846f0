"""Derivatives of functions of tensors."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import rushlight
from rushlight.core.tensor import Tensor
from rushlight.engine.backend import empty
from rushlight.engine.graph.backward import grad
from rushlight.engine.graph.grad_mode import inference_mode

Function = Callable[..., Any]
Tensors = Sequence[Tensor]


def _tensors(role: str, given: Any) -> tuple[Tensor, ...]:
    values = given if isinstance(given, tuple) else (given,)
    for value in values:
        if not isinstance(value, Tensor):
            raise TypeError(
                f"{role} must be a tensor or a tuple of them, not {type(value).__name__}"
            )
    return values


def _zeros(like: Tensor, *leading: int) -> Tensor:
    return empty(like._spec.fresh(shape=(*leading, *like.shape))).zero_()


def _returned(values: Tensors, like: Any, create_graph: bool) -> Any:
    """The values as a tuple or alone, as `like` is, and with history only if that was asked for."""
    values = tuple(each if create_graph else each.detach() for each in values)
    return values if isinstance(like, tuple) else values[0]


def _evaluate(func: Function, inputs: Any, create_graph: bool) -> tuple[Tensors, Any, Tensors]:
    """Inputs that can be told apart in the graph, `func`'s result, and that as a tuple."""
    own = [
        each.view(each.shape)
        if create_graph and each.requires_grad
        else each.detach().requires_grad_()
        for each in _tensors("inputs", inputs)
    ]
    result = func(*own)
    return own, result, _tensors("the function's result", result)


def _vectors(v: Any, partners: Tensors) -> Tensors:
    if v is None:
        if len(partners) != 1 or partners[0].numel() != 1:
            raise RuntimeError("v may be left out only where it would have a single element")
        return (_zeros(partners[0]).fill_(1),)
    vectors = _tensors("v", v)
    shapes = [[list(each.shape) for each in group] for group in (vectors, partners)]
    if shapes[0] != shapes[1]:
        raise RuntimeError(f"v has the shapes {shapes[0]}, but must have {shapes[1]}")
    return vectors


def _pull_back(
    outputs: Tensors, inputs: Tensors, vectors: Tensors, create_graph: bool, strict: bool
) -> Tensors:
    """vᵀJ, with zeros for an input on which nothing depends; with `strict`, that is an error."""
    live = [at for at, output in enumerate(outputs) if output.requires_grad]
    grads: Sequence[Any] = [None] * len(inputs)
    if live:
        roots, seeds = ([group[at] for at in live] for group in (outputs, vectors))
        grads = grad(roots, inputs, seeds, True, create_graph, allow_unused=True)
    if strict and (len(live) < len(outputs) or any(each is None for each in grads)):
        raise RuntimeError("strict=True, but an output or a gradient is independent of an input")
    return [
        _zeros(input) if each is None else each for input, each in zip(inputs, grads, strict=True)
    ]


def _push_forward(
    outputs: Tensors, inputs: Tensors, vectors: Tensors, create_graph: bool, strict: bool
) -> Tensors:
    """Jv. It is the derivative of uᵀJ, which is linear in u, in the direction v."""
    probes = [_zeros(each).requires_grad_(each.dtype.differentiable) for each in outputs]
    pulled = _pull_back(outputs, inputs, probes, True, strict)
    return _pull_back(pulled, probes, vectors, create_graph, strict)


def _single(output: Any) -> Tensor:
    if not isinstance(output, Tensor) or output.numel() != 1:
        raise RuntimeError("the function must return a single tensor of one element")
    return output


def _gradient(output: Any, inputs: Tensors, strict: bool) -> Tensors:
    return _pull_back([_single(output)], inputs, [_zeros(output).fill_(1)], True, strict)


@inference_mode(False)
def vjp(
    func: Function, inputs: Any, v: Any = None, create_graph: bool = False, strict: bool = False
) -> tuple[Any, Any]:
    """`func(*inputs)`, and the product of `v` with its Jacobian."""
    own, result, outputs = _evaluate(func, inputs, create_graph)
    product = _pull_back(outputs, own, _vectors(v, outputs), create_graph, strict)
    return _returned(outputs, result, create_graph), _returned(product, inputs, create_graph)


@inference_mode(False)
def jvp(
    func: Function, inputs: Any, v: Any = None, create_graph: bool = False, strict: bool = False
) -> tuple[Any, Any]:
    """`func(*inputs)`, and the product of its Jacobian with `v`."""
    own, result, outputs = _evaluate(func, inputs, create_graph)
    product = _push_forward(outputs, own, _vectors(v, own), create_graph, strict)
    return _returned(outputs, result, create_graph), _returned(product, result, create_graph)


@inference_mode(False)
def _hessian_product(
    multiply: Function, func: Function, inputs: Any, v: Any, create_graph: bool, strict: bool
) -> tuple[Any, Any]:
    own, result, outputs = _evaluate(func, inputs, create_graph)
    product = multiply(_gradient(result, own, strict), own, _vectors(v, own), create_graph, strict)
    return _returned(outputs, result, create_graph), _returned(product, inputs, create_graph)


def vhp(
    func: Function, inputs: Any, v: Any = None, create_graph: bool = False, strict: bool = False
) -> tuple[Any, Any]:
    """The scalar `func(*inputs)`, and the product of `v` with its Hessian."""
    return _hessian_product(_pull_back, func, inputs, v, create_graph, strict)


def hvp(
    func: Function, inputs: Any, v: Any = None, create_graph: bool = False, strict: bool = False
) -> tuple[Any, Any]:
    """The scalar `func(*inputs)`, and the product of its Hessian with `v`."""
    return _hessian_product(_push_forward, func, inputs, v, create_graph, strict)


def _jacobians(output: Tensor, inputs: Tensors, create_graph: bool, strict: bool) -> Tensors:
    if not output.numel():
        return [_zeros(input, *output.shape) for input in inputs]
    rows = []
    for at in range(output.numel()):
        seed = _zeros(output)
        seed.view(-1)[at] = 1
        rows.append(_pull_back([output], inputs, [seed], create_graph, strict))
    return [
        rushlight.stack(column).view((*output.shape, *input.shape))
        for input, column in zip(inputs, zip(*rows, strict=True), strict=True)
    ]


def _vectorized_jacobians(output: Tensor, inputs: Tensors, create_graph: bool) -> Tensors:
    grads: Sequence[Any] = [None] * len(inputs)
    if output.requires_grad:
        count = output.numel()
        rows = rushlight.eye(count, dtype=output.dtype, device=output.device)
        seeds = rows.view(count, *output.shape)
        grads = grad(output, inputs, seeds, True, create_graph, True, True, is_grads_batched=True)
    return [
        _zeros(input, *output.shape) if each is None else each.view(output.shape + input.shape)
        for input, each in zip(inputs, grads, strict=True)
    ]


def _forward_jacobian(func: Function, inputs: Any) -> Any:
    def checked(*own: Tensor) -> Any:
        _tensors("the function's result", result := func(*own))
        return result

    primals = [each.detach() for each in _tensors("inputs", inputs)]
    argnums = tuple(range(len(primals))) if isinstance(inputs, tuple) else 0
    return rushlight.func.jacfwd(checked, argnums)(*primals)


def _check_method(strategy: str, vectorize: bool, create_graph: bool, strict: bool) -> None:
    if strategy not in ("reverse-mode", "forward-mode"):
        raise AssertionError(f"strategy must be 'reverse-mode' or 'forward-mode', not {strategy!r}")
    if strategy == "forward-mode" and (create_graph or not vectorize):
        raise NotImplementedError("'forward-mode' needs vectorize=True and create_graph=False")
    if vectorize and strict:
        raise RuntimeError("strict=True can't be combined with vectorize=True")


@inference_mode(False)
def jacobian(
    func: Function,
    inputs: Any,
    create_graph: bool = False,
    strict: bool = False,
    vectorize: bool = False,
    strategy: str = "reverse-mode",
) -> Any:
    """The derivative of each output by each input, of shape `(*output.shape, *input.shape)`.

    vectorize: whether all the rows are found at once, under `vmap`, and not by a pass for each.
    """
    _check_method(strategy, vectorize, create_graph, strict)
    if strategy == "forward-mode":
        return _forward_jacobian(func, inputs)
    own, result, outputs = _evaluate(func, inputs, create_graph)
    find = _vectorized_jacobians if vectorize else partial(_jacobians, strict=strict)
    blocks = tuple(
        _returned(find(output, own, create_graph), inputs, create_graph) for output in outputs
    )
    return blocks if isinstance(result, tuple) else blocks[0]


def hessian(
    func: Function,
    inputs: Any,
    create_graph: bool = False,
    strict: bool = False,
    vectorize: bool = False,
    outer_jacobian_strategy: str = "reverse-mode",
) -> Any:
    """The second derivatives of a scalar function, by each pair of inputs."""

    def gradient(*own: Tensor) -> Any:
        if outer_jacobian_strategy == "forward-mode":
            argnums = tuple(range(len(own))) if isinstance(inputs, tuple) else 0
            return rushlight.func.grad(lambda *own: _single(func(*own)).sum(), argnums)(*own)
        return _returned(_gradient(func(*own), own, strict), inputs, True)

    return jacobian(gradient, inputs, create_graph, strict, vectorize, outer_jacobian_strategy)
