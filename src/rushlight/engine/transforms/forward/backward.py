"""The tangents of gradients: forward mode over reverse mode.

Derivatives commute, so no backward rule needs to see a tangent. For an output y and a seed c, the
tangent of `grad(y, x, c)` is `grad([y', y], x, [c, c'])`, where primes mark tangents, and those that
the level began with are held fixed.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from rushlight.core.tensor import Tensor
from rushlight.engine.graph import recording
from rushlight.engine.graph.backward import backward, reachable, skip_hook
from rushlight.engine.graph.grad_mode import mode, set_grad_enabled
from rushlight.engine.graph.nodes import AccumulateGrad, Needs
from rushlight.engine.graph.nodes import rule as backward_rule
from rushlight.engine.graph.recording import node_of
from rushlight.engine.transforms.batching.batched import levels_of, value_of, wrap
from rushlight.engine.transforms.forward.declaring import Call, conformed, rule, total
from rushlight.engine.transforms.forward.tangents import Tangents, open_levels
from rushlight.engine.transforms.forward.transposing import gradients


@backward_rule("AliasBackward0")
def _unless_in_backward(grad: Tensor, needs: Needs, level: Tangents) -> tuple[Tensor | None]:
    return (None if level.is_in_backward else grad,)


def held(tangent: Tensor, level: Tangents) -> Tensor:
    """A given tangent, which the passes that find the tangents of gradients do not go beyond."""
    value = value_of(tangent)
    value = recording.view(value, value._spec, value._offset, _unless_in_backward, level)
    result = wrap(value, levels) if (levels := levels_of(tangent)) else value
    for earlier in open_levels():
        own = earlier.read(tangent)
        earlier.give(result, None if own is None else earlier.beneath(held, own, level))
    return result


def _listed(given: Any) -> Any:
    if isinstance(given, dict):
        return [*given.values()]
    return given if given is None else [given] if isinstance(given, Tensor) else [*given]


def _roots(level: Tangents, outputs: list[Any], seeds: Any) -> list[tuple[Tensor, Any]]:
    """The outputs and the seeds of the pass that gives the gradients' tangents."""
    roots = []
    for output, seed in zip(outputs, seeds or [None] * len(outputs), strict=False):
        if not isinstance(output, Tensor):
            continue
        tangent = level.tangent_of(output)
        if tangent is not None and tangent.requires_grad:
            roots.append((tangent, seed))
        if isinstance(seed, Tensor) and (moving := level.tangent_of(seed)) is not None:
            roots.append((output, moving))
    return roots


def _only_reading(hook: Callable[..., Any], *grads: Any) -> None:
    """A hook sees no tangents, so the tangent of what it returns is unknown."""
    result = hook(*grads)
    if result is not None and result is not grads[0]:
        raise NotImplementedError(
            "forward mode can't follow a gradient through a hook that replaces it; differentiate "
            "twice in reverse mode instead, as with jacrev(jacrev(f))"
        )


def _with_hooks(call_hook: Callable[..., Any], run: Callable[..., Any], *args: Any) -> Any:
    outer = mode.call_hook
    mode.call_hook = outer if outer is skip_hook else call_hook
    try:
        return run(*args)
    finally:
        mode.call_hook = outer


def _pulled(
    level: Tangents, roots: Sequence[Any], inputs: Sequence[Tensor], create_graph: bool
) -> Sequence[Any]:
    outputs, seeds = zip(*roots, strict=True)
    was_in_backward, level.is_in_backward = level.is_in_backward, True
    try:
        return _with_hooks(skip_hook, gradients, outputs, inputs, seeds, create_graph)
    finally:
        level.is_in_backward = was_in_backward


def _is_made_from(tangent: Tensor | None, input: Tensor) -> bool:
    """Whether a tensor's own value went into its tangent, as the result of `exp` does."""
    node = tangent is not None and node_of(value_of(tangent))
    own = node_of(value_of(input))
    return bool(node and own and node.order > own.order and own in reachable([node]))


def _gradient_tangents(
    level: Tangents, outputs: list[Any], seeds: Any, inputs: list[Tensor], create_graph: bool
) -> list[Any]:
    if not (roots := _roots(level, outputs, seeds)):
        return [None] * len(inputs)
    found = [*_pulled(level, roots, inputs, create_graph)]
    for at, input in enumerate(inputs):
        tangent = level.tangent_of(input)
        if found[at] is not None and _is_made_from(tangent, input):
            # An input's tangent is held fixed too, so what came by way of that is taken out again.
            (arrived,) = _pulled(level, roots, [tangent], create_graph)  # type: ignore[list-item]
            if arrived is not None:
                (extra,) = _pulled(level, [(tangent, arrived)], [input], create_graph)
                with set_grad_enabled(create_graph):
                    found[at] = found[at] if extra is None else found[at] - extra
    return found


@rule("autograd.grad", always=True)
def _grad(
    call: Call,
    outputs: Any,
    inputs: Any,
    grad_outputs: Any = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    only_inputs: bool = True,
    allow_unused: bool | None = None,
    is_grads_batched: bool = False,
    materialize_grads: bool = False,
) -> Any:
    outputs, seeds, listed = _listed(outputs), _listed(grad_outputs), _listed(inputs)
    level, inputs = call.level, inputs if isinstance(inputs, dict) else listed
    options = only_inputs, allow_unused, is_grads_batched, materialize_grads
    arguments = outputs, inputs, seeds, retain_graph, create_graph, *options
    if not _roots(level, outputs, seeds):
        return call(*arguments)
    if is_grads_batched:
        return level.watching(call.entry.implementation, *arguments)
    tangents = _gradient_tangents(level, outputs, seeds, listed, create_graph)
    grads = _with_hooks(_only_reading, call, *arguments)
    results = []
    for each, tangent in zip(_listed(grads), tangents, strict=True):
        if each is not None:  # it may be a seed, or another of the gradients
            with set_grad_enabled(create_graph):
                each = each.to_dense().view(each._spec.shape)
                level.give(each, None if tangent is None else conformed(tangent.to_dense(), each))
        results.append(each)
    return dict(zip(grads, results, strict=True)) if isinstance(grads, dict) else tuple(results)


def _leaves(outputs: Iterable[Any]) -> list[Tensor]:
    roots = [node_of(value_of(each)) for each in outputs if isinstance(each, Tensor)]
    nodes = reachable(filter(None, roots))
    variables = [each.variable for each in nodes if isinstance(each, AccumulateGrad)]
    return [each for each in variables if each is not None and each.requires_grad]


@rule("backward", always=True)
def _backward(call: Call, *args: Any, **kwargs: Any) -> Any:
    if call.entry.path == "Tensor.backward":
        return _of_tensor(call, *args, **kwargs)
    return _of_tensors(call, *args, **kwargs)


def _of_tensor(call: Call, input: Tensor, gradient: Any = None, *args: Any, **kwargs: Any) -> None:
    _of_tensors(call, input, gradient, *args, **kwargs)


def _of_tensors(
    call: Call,
    tensors: Any,
    grad_tensors: Any = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    inputs: Any = None,
) -> None:
    """As in PyTorch, `.grad` is detached in both modes, unless a graph is made."""
    if not create_graph:
        call.run()
        return
    level, outputs, seeds = call.level, _listed(tensors), _listed(grad_tensors)
    inputs = _listed(inputs)
    leaves = _leaves(outputs) if inputs is None else inputs
    tangents = _gradient_tangents(level, outputs, seeds, leaves, create_graph) if leaves else []
    earlier = [None if each._grad is None else level.tangent_of(each._grad) for each in leaves]
    arguments = outputs, seeds, retain_graph, create_graph, inputs
    call_hook = _only_reading if _roots(level, outputs, seeds) else mode.call_hook
    _with_hooks(call_hook, backward, *arguments)
    for leaf, old, new in zip(leaves, earlier, tangents, strict=True):
        if leaf._grad is not None and (tangent := total(old, new)) is not None:
            level.write(leaf._grad, tangent)
