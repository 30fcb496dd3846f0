"""`autograd.grad` under `vmap`: a backward pass whose gradients may be Batched.

A node's gradient is plain unless it has levels that the node's own tensor lacks. Such a gradient goes
to the rule's form in `backward_forms.py`; or to the rule itself, if that turns out to need only public
ops; or else to the rule once for each sample.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import reduce
from math import prod
from typing import Any

from rushlight.core.tensor import Tensor, alias
from rushlight.engine.cuda.refusals import pass_on_if_late
from rushlight.engine.graph import backward
from rushlight.engine.graph.grad_mode import mode
from rushlight.engine.graph.nodes import Gradients, Needs, Node, join
from rushlight.engine.graph.recording import node_of
from rushlight.engine.interception import layers
from rushlight.engine.interception.layers import thread
from rushlight.engine.interception.records import Entry
from rushlight.engine.ops.shape.joining import stack
from rushlight.engine.transforms.batching.backward_forms import FORMS, READS, function_of
from rushlight.engine.transforms.batching.batched import (
    Batched,
    Levels,
    add_level,
    levels_of,
    merged,
    remove_level,
    sizes_of,
    union,
    value_of,
    wrap,
)
from rushlight.engine.transforms.batching.declaring import raw_rule, refused
from rushlight.engine.transforms.batching.layer import Args, Kwargs, Level, state, watching
from rushlight.engine.transforms.batching.per_sample import (
    for_each_sample,
    is_separate,
    reopened,
    sharing_backward,
    with_levels,
    without_levels,
)

refused("backward", "each sample has its own gradient; use func.grad")


def _all_levels(tensors: Iterable[Any]) -> Levels:
    levels: Levels = reduce(union, map(levels_of, tensors), ())
    return levels


def _step(node: Node, grad: Any, needs: Needs, saved: Any) -> Sequence[Any]:
    """Run one node. Only a Function's own code sees the program's layers."""
    if node.is_custom:
        return backward.supervised(node, grad, needs, saved)
    rule: Any = node.rule
    if rule is join:
        return join(grad, needs, *saved)
    saved, outer = tuple(saved), thread.stack
    thread.stack = ()
    try:
        levels = _all_levels(grad.values()) if type(grad) is Gradients else levels_of(grad)
        if rule is sharing_backward:
            return sharing_backward(grad, needs, *saved)
        if levels:
            return _batched_step(rule, grad, levels, needs, saved)
        if backward.supervisor or (outer and outer[-1][0] == layers.OBSERVERS):
            thread.stack = tuple(each for each in outer if each[0] == layers.OBSERVERS)
            return backward.supervised(node, grad, needs, saved)
        return rule(grad, needs, *saved)
    finally:
        thread.stack = outer


def _batched_step(rule: Any, grad: Any, levels: Levels, needs: Needs, saved: Args) -> Sequence[Any]:
    separate = saved
    if state.expander and mode.enabled:
        separate = tuple([for_each_sample(each, levels) for each in saved])
    function = function_of(rule)
    form = FORMS.get(function.__code__)
    # A form shares the saved tensors among the samples, so none may be owed a gradient for each.
    read = READS[form](needs, *separate) if form in READS else separate
    if form and (separate is saved or Batched not in map(type, read)):
        grads = form(function, grad.value, sizes_of(levels), needs, *saved)
        if grads is not None:
            return [each if each is None else wrap(each, levels) for each in grads]
    try:
        if mode.enabled:
            return watching(function, grad, needs, *saved)
        return _composed(function, grad, needs, saved)
    except (RuntimeError, TypeError, AttributeError) as error:
        pass_on_if_late(error)
        # It went round the op seam, or branched on the gradient. The loop repeats any real error.
        return _looped(function, grad, levels, needs, separate)


def _each_gradient(function: Callable[[Tensor], Tensor], grad: Any) -> Any:
    if type(grad) is Gradients:
        return Gradients({at: function(each) for at, each in grad.items()})
    return function(grad)


def _without_history(given: Any) -> Any:
    if type(given) is Batched:
        return given if given.value._node is None else wrap(alias(given.value), given.levels)
    return alias(given) if isinstance(given, Tensor) and given._node is not None else given


def _composed(rule: Any, grad: Any, needs: Needs, saved: Args) -> Sequence[Any]:
    """A rule keeps to public ops while recording is on, so it gets that, and nothing to record."""
    grad, values = _each_gradient(_without_history, grad), [*map(_without_history, saved)]
    mode.enabled = True
    try:
        return watching(rule, grad, needs, *values)
    finally:
        mode.enabled = False


def _looped(rule: Any, grad: Any, levels: Levels, needs: Needs, saved: Args) -> Sequence[Any]:
    sizes = sizes_of(levels)
    count = max(prod(sizes), 1)

    def samples(given: Any) -> Sequence[Any]:
        if type(given) is Gradients:
            rows = zip(*map(samples, given.values()), strict=True)
            return [Gradients(zip(given, row, strict=True)) for row in rows]
        if type(given) is not Batched:
            return [given] * count
        whole = merged(given, levels)
        # An empty batch gets a stand-in, from which to learn the gradients' shapes.
        return [whole.sum(0)] if 0 in sizes else whole.unbind(0)

    def joined(column: Sequence[Tensor]) -> Tensor:
        whole = stack([each.to_dense() for each in column])
        return wrap((whole[:0] if 0 in sizes else whole).reshape(sizes + column[0].shape), levels)

    rows = [*map(rule, samples(grad), [needs] * count, *map(samples, saved))]
    columns = zip(needs, zip(*rows, strict=True), strict=False)
    return [joined(column) if need and column[0] is not None else None for need, column in columns]


@raw_rule("register_hook", expands=False)
def _register_hook(entry: Entry, levels: Levels, args: Args, kwargs: Kwargs) -> Any:
    hook = kwargs["hook"] if "hook" in kwargs else args[1]

    def on_sample(grad: Tensor | None) -> Tensor | None:
        with reopened(levels):
            replaced = hook(grad if grad is None else with_levels(grad, levels))
            return replaced if replaced is None else without_levels(replaced, levels)

    return args[0].value.register_hook(on_sample)


def _plain_seed(at: int, output: Any, seed: Any) -> Any:
    if type(output) is not Batched:
        return seed
    if seed is not None:
        return without_levels(
            watching(backward.checked_seed, at, output._spec, seed), output.levels
        )
    return backward.checked_seed(at, output._spec, None).expand(output.value._spec.shape)


def _check_separate(inputs: Sequence[Any], levels: Levels) -> None:
    """Raise where the graph would add up the samples' gradients."""
    for at, given in enumerate(inputs):
        node = node_of(given) if isinstance(given, Tensor) else None
        if node is None:
            continue
        for level in levels:
            if level in levels_of(given) or (node.is_variable and node.order > level.order):
                continue
            if is_separate(given, level):
                continue
            raise RuntimeError(
                f"vmap: the samples share input {at} of autograd.grad, so it does not require grad "
                "for each of them; use func.grad"
            )


@raw_rule("autograd.grad", expands=False)
def _grad(entry: Entry, levels: Levels, args: Args, kwargs: Kwargs) -> Any:
    return _unwrapped_grad(entry, *args, **kwargs)


def _unwrapped_grad(
    entry: Entry,
    outputs: Any,
    inputs: Any,
    grad_outputs: Any = None,
    *options: Any,
    **named: Any,
) -> Any:
    if named.get("is_grads_batched") or any(options[4:5]):
        return watching(entry.implementation, outputs, inputs, grad_outputs, *options, **named)
    outputs, seeds = backward.paired(outputs, grad_outputs)
    names = list(inputs) if isinstance(inputs, dict) else None
    inputs = backward.as_sequence(inputs if names is None else inputs.values())
    _check_separate(inputs, _all_levels(outputs))
    seeds = [*map(_plain_seed, range(len(outputs)), outputs, seeds)]
    plain = [*map(value_of, outputs)], [*map(value_of, inputs)], seeds
    before, mode.step = mode.step, _step
    try:
        found = watching(entry.implementation, *plain, *options, **named)
    finally:
        mode.step = before
    grads = [
        each if each is None else with_levels(each, levels_of(given))
        for each, given in zip(found, inputs, strict=True)
    ]
    return tuple(grads) if names is None else dict(zip(names, grads, strict=True))


def grad_of_rows(
    outputs: Any, inputs: Any, rows: Any, retain_graph: bool | None, create_graph: bool
) -> list[Any]:
    """`autograd.grad` for each row of the outputs' gradients. An unused input gets None."""
    rows = () if rows is None else backward.as_sequence(rows)
    sizes = {len(each) if isinstance(each, Tensor) and each.ndim else None for each in rows}
    if len(sizes) != 1 or (size := sizes.pop()) is None:
        raise RuntimeError("is_grads_batched needs grad_outputs that share their first dimension")
    with Level(size) as level:
        seeds = [add_level(each, level) for each in rows]
        grads = backward.grad(outputs, inputs, seeds, retain_graph, create_graph, allow_unused=True)
        return [each if each is None else remove_level(each, level) for each in grads]
