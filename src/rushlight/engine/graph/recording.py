"""How ops enter the graph: new results, views, and writes in place.

An op tests `tensor._node is not None` itself, and comes here only if that holds for some input.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from rushlight.core.devices import strided
from rushlight.core.plans import Launch, planner
from rushlight.core.spec import Spec
from rushlight.core.strides import like
from rushlight.core.tensor import Tensor, alias, blank_tensor, make
from rushlight.engine.backend import Call, empty, plan
from rushlight.engine.graph.grad_mode import mode
from rushlight.engine.graph.nodes import CUT as CUT
from rushlight.engine.graph.nodes import PLAIN as PLAIN
from rushlight.engine.graph.nodes import Mark, Needs, Node, Rule, make_node, outlet, rule
from rushlight.engine.graph.view_gradients import (
    Signs,
    add_into,
    discard,
    locate,
    room_for,
    sharers,
    signed,
)


def _custom_source(view: Tensor) -> Node | None:
    """The call of a Function that lies between a view and its base, if there is one."""
    node = view._node
    while node is not None and node is not view._base_node:
        if node.is_custom:
            return node
        node = node.edges[0] if node.edges else None
    return None


def _bypass_error(source: Node, event: str) -> RuntimeError:
    return RuntimeError(
        f"an output of {source.name()} is a view and {event} inplace, which would bypass that "
        "backward; clone() the output"
    )


def _dead_end(view: Tensor) -> Node:
    """For a view that says it requires gradients because its base does, but passes none."""
    return make_node(discard, (), (), view._spec)


def node_of(tensor: Tensor) -> Node | None:
    """The tensor's node, or None if it needs no gradient. A view's follows writes to its base."""
    node, base = tensor._node, tensor._base
    if base is None:
        return node
    if node is CUT:
        return base._node and _dead_end(tensor)
    if tensor._base_node is not base._node:
        if base._node is None or base._node.rule is None:
            # The base's `requires_grad` has changed, which matters only once it is written to.
            since = base._node if node is PLAIN else node
            if since is not None and base._storage.written_at < since.order:
                return _dead_end(tensor) if node is PLAIN else node
        if source := _custom_source(tensor):
            if base._storage.written_at > source.order:
                raise _bypass_error(source, "its base has been modified")
            return node
        tensor._base_node = base._node
        if base._node is not None and (window := locate(tensor)):
            set_node(tensor, make_node(read_backward, (base._node,), window, tensor._spec))
        elif node and node.rule is not None:
            tensor._node = PLAIN
        node = tensor._node
    return None if node is PLAIN else node


def new_node(spec: Spec | None, rule: Rule, inputs: Sequence[Any], saved: Any) -> Node | None:
    """A node that leads to the inputs, unless nothing is to be recorded."""
    if not mode.enabled:
        return None
    edges: list[Node | None] = []
    live = False
    for each in inputs:
        edge = each._node if isinstance(each, Tensor) else None
        if edge is not None and each._base is not None:
            edge = node_of(each)
        if edge is not None:
            live = True
        edges.append(edge)
    return make_node(rule, edges, saved, spec) if live else None


def _node_after(source: Tensor, spec: Spec, rule: Rule, saved: Any) -> Node | None:
    """`new_node` for one input, once the caller has seen that recording is on."""
    edge = source._node if source._base is None else node_of(source)
    return None if edge is None else make_node(rule, (edge,), saved, spec)


def record(result: Tensor, rule: Rule, inputs: Sequence[Any], *saved: Any) -> Tensor:
    """Give a new tensor its history. Inputs that are not tensors get no gradient.

    Tensors among `saved` (not inside containers) are checked for later writes. To save the result
    itself, pass `saved_result(result)`.
    """
    spec = result._spec
    if not spec.dtype.differentiable:
        return result
    if len(inputs) == 1 and isinstance(source := inputs[0], Tensor):
        result._node = _node_after(source, spec, rule, saved) if mode.enabled else None
    else:
        result._node = new_node(spec, rule, inputs, saved)
    return result


def record_several(
    results: Sequence[Tensor], rule: Rule, inputs: Sequence[Any], *saved: Any
) -> None:
    """As `record`, with one node for all the results; its rule receives `Gradients`."""
    hub = new_node(None, rule, inputs, saved)
    if hub is not None:
        for at, result in enumerate(results):
            if result._spec.dtype.differentiable:
                result._node = outlet(hub, at, result._spec)


def flat(result: Any) -> Any:
    """For an op that is linear in pieces, where PyTorch's second derivative is zeros, not unused."""
    node = (result[0] if isinstance(result, tuple) else result)._node
    if node is not None and not isinstance(node, Mark):
        node.is_flat = True
    return result


def is_recorded(*inputs: Any) -> bool:
    """Whether an op on these inputs would enter the graph."""
    for each in inputs:  # every write to a view comes here, and a generator would double its cost
        if not isinstance(each, Tensor):
            continue
        node = each._node
        if node is None or (node is PLAIN and each._base._node is None):  # type: ignore[union-attr]
            continue
        if node_of(each):
            return mode.enabled
    return False


def pinned(value: Any) -> Any:
    """For saving a tensor where PyTorch saves a view of it: `.data =` does not reach the result."""
    if not isinstance(value, Tensor):
        return value
    kept = make(value._spec, value._storage, value._offset)
    kept._node = value._node if value._base is None else node_of(value)
    return kept


@planner
def _copier(spec: Spec) -> Launch:
    """What an expanded tensor repeats is copied once."""
    if not spec.repeats_elements:
        return plan("map.copy", Call("copy", [like(spec)], [spec]))
    shape = [
        size if stride else min(size, 1)
        for size, stride in zip(spec.shape, spec.strides, strict=True)
    ]
    stored = spec.viewed(shape, spec.strides)
    copy, whole = _copier(stored), spec.viewed(spec.shape, like(stored).strides_for(spec.shape))
    return lambda each: make(whole, copy(make(stored, each._storage, each._offset))._storage)


def copied(value: Any) -> Any:
    """For saving a tensor where PyTorch saves a copy or an intermediate: no write reaches the result."""
    if not isinstance(value, Tensor):
        return value
    if value._is_batched:
        return value.with_value(copied(value.value))  # type: ignore[attr-defined]
    spec = value._spec
    kept: Tensor = _copier(spec)(value) if spec.layout is strided else alias(value).clone()
    kept._node = value._node if value._base is None else node_of(value)
    return kept


def snapshots(*inputs: Any, keep: Callable[[Any], Any] = copied) -> Sequence[Any]:
    """Stand-ins for the inputs of an op, if it will be recorded."""
    return [*map(keep, inputs)] if is_recorded(*inputs) else inputs


def view(source: Tensor, spec: Spec, offset: int, rule: Rule | None, *saved: Any) -> Tensor:
    """A view of `source`, with its history. Without a rule, the caller gives it a node."""
    result = blank_tensor()  # `make` would add a third to the cost of every view
    result._spec = spec
    result._storage = source._storage
    result._offset = offset
    result._grad = None
    result._node = PLAIN
    base = source._base
    result._base = base = source if base is None else base
    result._base_node = base._node
    if base._node is not None or (source._node is not None and source._node is not PLAIN):
        if not mode.enabled or source._node is CUT:
            result._node = CUT
        elif rule is not None:
            result._node = _node_after(source, spec, rule, saved) or PLAIN
    return result


def views(
    source: Tensor, specs: Sequence[Spec], shifts: Sequence[int], rule: Rule, saved: Any
) -> tuple[Tensor, ...]:
    """Several views with one node, whose rule also gets the source's spec."""
    storage, offset, base = source._storage, source._offset, source._base
    base = source if base is None else base
    node, base_node, hub = PLAIN, base._node, None
    if base_node is not None or (base is not source and source._node is not PLAIN):
        if not mode.enabled or source._node is CUT:
            node = CUT
        else:
            hub = new_node(None, rule, (source,), (source._spec, saved))
    pieces: list[Tensor] = []
    for spec, shift in zip(specs, shifts):  # noqa: B905
        piece = blank_tensor()
        piece._spec = spec
        piece._storage = storage
        piece._offset = offset + shift
        piece._base = base
        piece._base_node = base_node
        piece._node = node if hub is None else outlet(hub, len(pieces), spec)
        piece._grad = None
        pieces.append(piece)
    return tuple(pieces)


def _origin(view: Tensor) -> Node | None:
    """The node of a view's base, or of the earlier view that was itself made a leaf."""
    if view._base is None:
        return None
    if view._base._node is not None:
        return node_of(view._base)
    node = node_of(view)
    while node is not None and node.edges and not node.is_custom:
        node = node.edges[0]
    return node


def check_write(name: str, target: Tensor, *sources: Any) -> bool:
    """Before a write in place: whether it must be recorded. Raises where it can't be."""
    if target._base is None and target._node is not None and target._node.rule is not None:
        return mode.enabled
    if not target._spec.dtype.differentiable or not is_recorded(target, *sources):
        return False
    if target._node is CUT:
        raise RuntimeError(
            f"{name}: a view that was created in no_grad mode is being modified in place with grad "
            "mode enabled; take the view and write to it in the same mode"
        )
    for what, node in (("a leaf", node_of(target)), ("a view of a leaf", _origin(target))):
        if node is not None and node.rule is None:
            raise RuntimeError(
                f"{name}: {what} tensor that requires grad is being used in an in-place operation; "
                "write under no_grad, or to a clone"
            )
    if target._base is not None and (source := _custom_source(target)):
        raise _bypass_error(source, "is being modified")
    return True


def record_write(target: Tensor, rule: Rule, inputs: Sequence[Any], *saved: Any) -> None:
    """After a write for which `check_write` said so. Among `inputs`, `target` is its old self."""
    set_history(target, new_node(target._spec, rule, inputs, saved))


def set_history(target: Tensor, node: Node | None) -> None:
    """Say that `target` now holds the values that `node` stands for."""
    base = target._base
    if base is not None:
        if window := locate(target):
            set_node(base, make_node(write_backward, (base._node, node), window, base._spec))
            return  # the view catches up with its base when it is next used
        target._base = None
    set_node(target, node)


def set_node(tensor: Tensor, node: Node | None) -> None:
    hooks = getattr(tensor._node, "hooks", None)
    if hooks and node is not None and hooks.retainer:  # `retain_grad` follows the tensor
        node.own_hooks().retainer, hooks.retainer = hooks.retainer, None
    tensor._node = node


def _through(whole: Tensor, part: Spec, shift: int) -> Tensor:
    offset = (whole._offset * whole._spec.dtype.itemsize + shift) // part.dtype.itemsize
    return view(whole, part, offset, read_backward, whole._spec, part, shift)


@rule("AsStridedBackward0")
def read_backward(
    grad: Tensor, needs: Needs, base: Spec, part: Spec, shift: int, signs: Signs = (False, False)
) -> tuple[Tensor]:
    spread, grad = room_for(base, part, shift), signed(grad, signs[1])
    add_into(_through(spread, part, shift), alias(grad))
    if base.overlaps:
        spread = spread / sharers(base)
    return (signed(record(spread, _reread, (grad,), base, part, shift), signs[0]),)


@rule("AsStridedBackwardBackward0")
def _reread(grad: Tensor, needs: Needs, base: Spec, part: Spec, shift: int) -> tuple[Tensor]:
    whole = room_for(base, part, shift)
    add_into(whole, alias(grad) / sharers(base) if base.overlaps else alias(grad))
    read = _through(whole, part, shift).clone()
    return (record(read, read_backward, (grad,), base, part, shift),)


@rule("CopySlices")
def write_backward(
    grad: Tensor, needs: Needs, base: Spec, part: Spec, shift: int, signs: Signs
) -> tuple[Any, Tensor]:
    """For a base whose view was overwritten: the gradients of the old base and of the new values."""
    if base.overlaps:
        raise RuntimeError("can't differentiate a write into a tensor whose elements share memory")
    fills_its_memory = base.is_dense and base.first == 0 <= shift + part.first * part.dtype.itemsize
    fits = shift + (part.last + 1) * part.dtype.itemsize <= base.nbytes
    whole = empty(base) if fills_its_memory and fits else room_for(base, part, shift)
    window = _through(whole.copy_(signed(grad, signs[0])), part, shift)
    written = signed(window.clone(), signs[1])
    if not needs[0]:
        return None, written
    window.zero_()
    return signed(whole, signs[0]), written
