"""Walks the graph backward. Nodes run latest first, which puts each after all its consumers."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Sequence
from heapq import heappop, heappush
from math import inf
from operator import attrgetter
from sys import getrefcount
from typing import Any

from rushlight.core.devices import strided
from rushlight.core.forking import new_lock
from rushlight.core.plans import Launch, planner
from rushlight.core.spec import Spec
from rushlight.core.storage import OWNED, clock
from rushlight.core.tensor import Tensor, alias
from rushlight.engine.backend import Call, LayoutError, empty, plan
from rushlight.engine.graph.grad_mode import mode
from rushlight.engine.graph.nodes import (
    ADDING_FORMS,
    AccumulateGrad,
    Gradients,
    Held,
    Needs,
    Node,
    join,
    make_node,
)
from rushlight.engine.graph.nodes import rule as labelled
from rushlight.engine.graph.recording import node_of
from rushlight.engine.interception import layers

Tensors = Tensor | Iterable[Any]

# Anomaly detection puts itself here, to call each node's rule.
supervisor: Callable[..., Sequence[Any]] | None = None

# For `is_grads_batched`, which needs `vmap`. `rushlight.autograd` puts it here.
grad_of_rows: Any = None

# Whether a compiled call has ever made a node that stands for many. See `Node.unfold`.
meets_folded_nodes = False

# Weak references to functions that are called after each outermost `backward`, with the ids of the
# leaves that it reached.
watchers: list[Callable[[], Callable[[set[int]], None] | None]] = []

# PyTorch saves their number as a tensor, so programs expect a second pass through them to fail.
_SCALINGS = frozenset({"MulBackward0", "DivBackward0"})
# The pointwise rules that count as `recording.flat`.
_FLAT = r"(Leaky)?Relu|Rrelu|Threshold|Hardtanh|(Soft|Hard)shrink"
_WORTH_REUSING = 4096  # elements; a smaller sum is allocated faster than its owners are counted
_accumulating = new_lock()


def _conformed(grad: Tensor, spec: Spec) -> Tensor:
    """Undo broadcasting and promotion."""
    if grad._spec.shape != spec.shape:
        grad = grad.sum_to_size(spec.shape)
    if grad._spec.dtype is not spec.dtype or grad._spec.device is not spec.device:
        if grad._spec.dtype.is_complex and not spec.dtype.is_complex:
            grad = grad.real
        grad = grad.to(spec.device, spec.dtype)
    return grad


def _arriving(grad: Tensor, node: Node, spec: Spec) -> Tensor:
    """A gradient as a node takes it. The rule of a strided tensor can't take a sparse one."""
    own = grad._spec
    if own.layout is not strided:
        if spec.layout is strided and node.rule is not None:
            grad = grad.to_dense(masked_grad=False)
        elif spec.layout is not strided and own.layout is not spec.layout:
            grad = grad.to_sparse(layout=spec.layout)
    elif own.shape == spec.shape and own.dtype is spec.dtype and own.device is spec.device:
        return grad
    return _conformed(grad, spec)


@planner
def _grad_spec(spec: Spec) -> Spec:
    return spec if spec.is_dense and not spec.first and spec.layout is strided else spec.fresh()


def _owns_memory(grad: Tensor) -> bool:
    """Whether only this tensor reaches its memory. Each count includes `getrefcount`'s argument."""
    return (
        getrefcount(grad._storage) == 2 == getrefcount(grad._storage.owner)
        and grad._storage.access == OWNED
        and grad._storage.nbytes == grad._spec.nbytes
    )


def _is_private(pending: dict[Node, Any], node: Node) -> bool:
    """Whether the node's gradient so far is contiguous, and nothing else can see a write to it."""
    if type(pending[node]) is not Tensor or getrefcount(pending[node]) != 2:
        return False
    grad = pending[node]
    spec = grad._spec
    return spec.layout is strided and spec.contiguous and grad._node is None and _owns_memory(grad)


def _add_to_grad(tensor: Tensor, arrivals: list[Tensor], apart: bool = False) -> None:
    """The gradient comes in a list, so that taking it out leaves no stray reference to it.

    apart: whether an earlier `.grad` is replaced by the sum, as a non-leaf's is, and not added to.
    """
    grad = arrivals.pop()
    with _accumulating:
        if tensor._grad is not None:
            apart = apart or mode.enabled or tensor._grad._spec.layout is not strided
            tensor._grad = tensor._grad + grad if apart else tensor._grad.add_(grad)
            return
        spec = _grad_spec(tensor._spec)
        if grad._spec is spec and not mode.enabled:
            grad = alias(grad)
            if _owns_memory(grad):  # so it is kept rather than copied
                tensor._grad = grad
                return
        tensor._grad = empty(spec).copy_(grad) if grad._spec.layout is strided else grad.clone()


def _replaced(old: Any, new: Any) -> Any:
    if new is None:
        return old
    if not isinstance(new, Tensor):
        raise TypeError(f"a gradient hook must return a tensor or None, not {type(new).__name__}")
    if old is not None and (new.shape, new.dtype, new.device) != (old.shape, old.dtype, old.device):
        raise RuntimeError(f"a hook has changed a gradient from {old._spec} to {new._spec}")
    return new


def _listed(node: Node, grad: Any) -> tuple[Any, ...]:
    if node.spec:
        return (grad,)
    grad = grad or {}
    return tuple(map(grad.get, range(node.width or max(grad, default=0) + 1)))


def _all_replaced(old: Sequence[Any], new: Sequence[Any] | None) -> Sequence[Any]:
    if new is None:
        return old
    if len(new) != len(old):
        raise RuntimeError(f"a hook returned {len(new)} gradients in place of {len(old)}")
    return [
        None if each is None else _replaced(was, each) for was, each in zip(old, new, strict=True)
    ]


def skip_hook(hook: Callable[..., Any], *grads: Any) -> None:
    """For `mode.call_hook`, in a pass that the program didn't ask for."""


def _called(hook: Callable[..., Any], *grads: Any) -> Any:
    return hook(*grads) if mode.call_hook is None else mode.call_hook(hook, *grads)


def _hooked_gradient(node: Node, grad: Any) -> Any:
    assert node.hooks is not None
    for hook in list(node.hooks.on_gradient.values()):
        grad = _replaced(grad, _called(hook, grad))
    retainer = node.hooks.retainer() if node.hooks.retainer else None
    if retainer is not None and grad is not None and mode.call_hook is not skip_hook:
        _add_to_grad(retainer, [grad], apart=True)
    return grad


def _run_prehooks(node: Node, grad: Any) -> Any:
    assert node.hooks is not None
    for hook in list(node.hooks.before.values()):
        listed = _listed(node, grad)
        grads = _all_replaced(listed, _called(hook, listed))
        present = ((at, each) for at, each in enumerate(grads) if each is not None)
        grad = grads[0] if node.spec else Gradients(present) or None
    return grad


def _run_posthooks(node: Node, grads: Sequence[Any], grad: Any) -> Sequence[Any]:
    assert node.hooks is not None
    for hook in list(node.hooks.after.values()):
        grads = tuple(  # in the shapes of the inputs, as a hook expects them
            _conformed(each, edge.spec) if edge and edge.spec and each is not None else None
            for edge, each in zip(node.edges, grads, strict=False)
        )
        grads = _all_replaced(grads, _called(hook, grads, _listed(node, grad)))
    return grads


def _finish_leaf(node: AccumulateGrad, arrivals: list[Any]) -> None:
    """Run a leaf's hooks on its whole gradient, and add that to `.grad`."""
    leaf, grad = node.leaf(), None
    if node.hooks is not None:
        grad = arrivals[0] = _run_prehooks(node, _hooked_gradient(node, arrivals[0]))
    if leaf is None or leaf._node is None:
        return
    if arrivals[0] is not None:
        if watchers and mode.leaves is not None:
            mode.leaves.add(id(leaf))
        _add_to_grad(leaf, arrivals)
    if node.hooks is not None:
        for hook in list(node.hooks.accumulated.values()):
            hook(leaf)
        _run_posthooks(node, (), grad)


def freed_error(node: Node) -> RuntimeError:
    return RuntimeError(
        f"Trying to backward through the graph a second time, but {node.name()} has freed its "
        "saved tensors; pass retain_graph=True to the earlier call"
    )


def check_unchanged(node: Node, saved: Any) -> bool:
    """Raise unless the node's saved tensors are as it left them; returns whether it has any."""
    if type(saved) is not tuple:
        if saved is None:
            raise freed_error(node)
        if isinstance(saved, Held):
            return True
    holds_tensors = False
    for value in saved:
        if isinstance(value, Tensor):
            holds_tensors = True
            try:
                written_at = value._storage.written_at
            except LayoutError:
                written_at = value._written_at  # type: ignore[attr-defined]
            if written_at > node.order:
                raise RuntimeError(
                    f"a {value._spec} tensor that {node.name()} needs for gradient computation has "
                    "been modified by an inplace operation"
                )
    return holds_tensors or getattr(node.rule, "label", "") in _SCALINGS


@labelled("FlatBackward")
def _tied_backward(grad: Tensor, needs: Needs) -> tuple[Tensor, Tensor | None]:
    return grad, needs[1] and empty(needs[1].spec.fresh()).zero_()


def _tied(grad: Any, node: Node) -> Any:
    """The gradient of a node's result, now depending on that result with a derivative of zero."""
    if isinstance(grad, Gradients):
        return Gradients({at: _tied(g, node.result_node(at, g._spec)) for at, g in grad.items()})
    if grad._is_batched:
        return grad.with_value(_tied(grad.value, node))
    tied = alias(grad)
    tied._node = make_node(_tied_backward, (node_of(grad), node), (), grad._spec)
    return tied


def reachable(roots: Iterable[Node]) -> list[Node]:
    """The roots and all that they lead to, earliest first."""
    seen = set(roots)
    waiting = list(seen)
    while waiting:
        for edge in waiting.pop().edges:
            if edge is not None and edge not in seen:
                seen.add(edge)
                waiting.append(edge)
    return sorted(seen, key=attrgetter("order"))


def _queue_leaves(
    ready: list[tuple[Any, ...]], pending: Iterable[Node], *running: Node
) -> Callable[[Node], None]:
    """Queue each pending leaf just after its last consumer; returns what queues further ones."""
    nodes = reachable([*running, *(entry[-1] for entry in ready)])
    turns = {edge: 0.5 - node.order for node in reversed(nodes) for edge in node.edges}

    def queue(leaf: Node) -> None:
        # Hooks come last, since they may write to a gradient that several leaves share.
        heappush(ready, (turns.get(leaf, -inf), leaf.hooks is not None, next(clock), leaf))

    for node in pending:
        if node.rule is None:
            queue(node)
    return queue


def _leading_to(roots: Iterable[Node], targets: set[Node]) -> set[Node]:
    """The nodes from which some target can be reached by one edge or more."""
    leading: set[Node] = set()
    for node in reachable(roots):
        if not (leading.isdisjoint(node.edges) and targets.isdisjoint(node.edges)):
            leading.add(node)
    return leading


@layers.step_of_engine
def _node(node: Node, grad: Any, needs: Needs, saved: Any) -> Sequence[Any]:
    assert node.rule is not None
    return supervisor(node, grad, needs, saved) if supervisor else node.rule(grad, needs, *saved)


_custom_node = layers.register("engine.custom_node", _node, "custom_node")


def supervised(node: Node, grad: Any, needs: Needs, saved: Any) -> Sequence[Any]:
    """Run a node where layers can see it. Unpacking its saved values may run a program's own code."""
    return (_custom_node if node.is_custom else _node)(node, grad, needs, tuple(saved))


def propagate(
    pending: dict[Node, Any], retain: bool, targets: set[Node] | None, accumulate: bool
) -> None:
    """Run the graph from the roots in `pending`, leaving there what reached leaves and targets.

    A leaf must get its gradient as soon as that is whole. Only a user's code can tell, so the walk
    that finds those moments is put off until some is about to run. A node that no gradient reaches
    passes None on, for the hooks and Functions beyond it.
    """
    leading = set() if targets is None else _leading_to(pending, targets)
    needed = set() if targets is None else {None, *leading, *targets}
    ready: list[tuple[Any, ...]] = []
    for node in pending:
        if node.rule is not None:
            heappush(ready, (-node.order, node))
    queue = _queue_leaves(ready, pending) if len(ready) < len(pending) else None
    differentiable = mode.enabled
    supervise = (mode.step or supervised) if supervisor or layers.state.are_up else None
    while ready:
        node = heappop(ready)[-1]
        if queue is None and (node.hooks is not None or node.is_custom):
            heappush(ready, (-node.order, node))
            queue = _queue_leaves(ready, pending)
            continue
        grad, edges, rule = None, node.edges, node.rule
        if rule is None:
            if targets is None or node in targets:
                if accumulate:
                    _finish_leaf(node, [pending.pop(node)])
                elif node.hooks is not None:
                    pending[node] = _hooked_gradient(node, pending[node])
            continue
        grad = pending.pop(node)
        if node.hooks is not None:
            grad = _hooked_gradient(node, grad)
            edges, rule = node.edges, node.rule or rule  # a hook may have unfolded the node
        if targets is not None:
            if node in targets:
                pending[node] = grad
            if node not in leading:
                continue
            if not needed.issuperset(edges):
                edges = [edge if edge in needed else None for edge in edges]
        saved = node.saved
        if node.hooks is not None:
            grad = _run_prehooks(node, grad)
            saved = node.saved
        elif grad is None or differentiable:
            pass
        elif rule is join:
            if (arrived := pending.get(edges[0])) and saved[0] not in arrived:
                arrived[saved[0]] = grad
                continue
        elif rule in ADDING_FORMS and edges[0] in pending and not (supervisor or grad._is_batched):
            source = edges[0]
            if _is_private(pending, source) and ADDING_FORMS[rule](pending[source], grad, *saved):
                continue
        frees = saved != () and check_unchanged(node, saved) and not retain
        if differentiable:
            saved = map(node.reattached, saved)
            if grad is not None and (node.is_flat or re.match(_FLAT, getattr(rule, "label", ""))):
                grad = _tied(grad, node)
        if grad is None and not node.is_custom:
            grads: Sequence[Any] = [None] * len(edges)
        else:
            grads = supervise(node, grad, edges, saved) if supervise else rule(grad, edges, *saved)
        if frees:
            node.saved = None
        if node.hooks is not None:
            grads = _run_posthooks(node, grads, grad)
        for edge, grad in zip(edges, grads):  # noqa: B905 - the keyword would double this loop's cost
            if edge is None:
                continue
            spec = edge.spec
            if spec is not None and grad is not None and grad._spec is not spec:
                grad = _arriving(grad, edge, spec)
            if edge not in pending:
                pending[edge] = grad
                if edge.rule is not None:
                    heappush(ready, (-edge.order, edge))
                elif queue is not None:
                    queue(edge)
                elif edge.hooks is not None:
                    queue = _queue_leaves(ready, pending, node)
            elif grad is None:
                continue
            elif pending[edge] is None:
                pending[edge] = grad
            elif spec is None or spec.numel < _WORTH_REUSING or differentiable:
                pending[edge] = pending[edge] + grad
            elif (
                grad._spec.layout is strided and not grad._is_batched and _is_private(pending, edge)
            ):
                pending[edge].add_(grad)
            else:
                pending[edge] = pending[edge] + grad
        del grads  # or the list would count as an owner of each gradient


def as_sequence(given: Any) -> Sequence[Any]:
    return (given,) if isinstance(given, Tensor) else tuple(given)


def paired(outputs: Tensors, grads: Any) -> tuple[Sequence[Any], Sequence[Any]]:
    """The outputs, and a gradient or None for each."""
    outputs = (outputs,) if isinstance(outputs, Tensor) else tuple(outputs)
    grads = (None,) * len(outputs) if grads is None else as_sequence(grads)
    if len(grads) != len(outputs):
        raise RuntimeError(f"got {len(outputs)} outputs but {len(grads)} gradients")
    return outputs, grads


def _nodes(role: str, tensors: Sequence[Any]) -> list[Node]:
    nodes = []
    for at, tensor in enumerate(tensors):
        if not isinstance(tensor, Tensor):
            raise TypeError(f"element {at} of {role} is {type(tensor).__name__}, not a tensor")
        node = node_of(tensor)
        if node is None:
            raise RuntimeError(f"element {at} of {role} does not require grad and has no grad_fn")
        nodes.append(node)
    return nodes


@planner
def _filler(spec: Spec) -> Launch:
    if spec.numel != 1 or spec.dtype.is_complex:
        raise RuntimeError(
            f"grad can be implicitly created only for real scalar outputs, not {spec}"
        )
    return plan("map.copy", Call("backward", [spec.fresh()], [float]))


def checked_seed(at: int, spec: Spec, grad: Any) -> Tensor:
    if grad is None:
        return _filler(spec)(1.0)
    if not isinstance(grad, Tensor):
        raise TypeError(f"gradient {at} is {type(grad).__name__}, not a tensor or None")
    if grad._spec is spec:
        return grad
    if grad._spec.shape != spec.shape or grad._spec.dtype.is_complex != spec.dtype.is_complex:
        raise RuntimeError(f"output {at} is {spec}, but its gradient is {grad._spec}")
    return _conformed(grad, spec)


def _is_watched() -> bool:
    """Whether a mode, a profiler or a transform would see each node run."""
    return layers.state.are_up and any(rank != layers.OVERRIDES for rank, _ in layers.thread.stack)


def _run(
    outputs: Tensors,
    grads: Any,
    inputs: Sequence[Tensor] | None,
    retain_graph: bool | None,
    create_graph: bool,
    accumulate: bool,
) -> list[Any]:
    outputs, grads = paired(outputs, grads)
    if inputs is not None and not inputs:
        raise RuntimeError("`inputs` can't be empty")
    wanted = None if inputs is None else _nodes("inputs", inputs)
    pending: dict[Node, Any] = {}
    own = mode.__dict__
    before = own["enabled"], own["selective"]
    try:
        own["enabled"], own["selective"] = create_graph and not own["inference"], inputs is not None
        for at, node in enumerate(_nodes("tensors", outputs)):
            seed = checked_seed(at, outputs[at]._spec, grads[at])
            if node.spec and seed._spec is not node.spec:
                seed = _arriving(seed, node, node.spec)
            pending[node] = pending[node] + seed if node in pending else seed
        if inputs is not None and accumulate:
            for tensor in inputs:
                tensor.retain_grad()
        if meets_folded_nodes and (create_graph or wanted or supervisor or _is_watched()):
            for node in reachable(pending):
                node.unfold()
        retain = create_graph if retain_graph is None else retain_graph
        propagate(pending, retain, None if wanted is None else set(wanted), accumulate)
        for node in list(pending) if accumulate else ():
            if isinstance(node, AccumulateGrad) and (wanted is None or node in wanted):
                _finish_leaf(node, [pending.pop(node)])
    finally:
        own["enabled"], own["selective"] = before
    return [] if wanted is None else [*map(pending.get, wanted)]


def backward(
    tensors: Tensors,
    grad_tensors: Tensors | None = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    inputs: Tensors | None = None,
) -> None:
    """Add the gradients of `tensors` to the `.grad` of their leaves, or of `inputs` alone."""
    if inputs is not None:
        inputs = as_sequence(inputs.values() if isinstance(inputs, dict) else inputs)
    if not watchers or mode.leaves is not None:
        _run(tensors, grad_tensors, inputs, retain_graph, create_graph, True)
        return
    leaves = mode.leaves = set()
    try:
        _run(tensors, grad_tensors, inputs, retain_graph, create_graph, True)
    finally:
        mode.leaves = None
    for watcher in watchers.copy():
        if (function := watcher()) is not None:
            function(leaves)


def grad(
    outputs: Tensors,
    inputs: Tensors,
    grad_outputs: Tensors | None = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    only_inputs: bool = True,
    allow_unused: bool | None = None,
    is_grads_batched: bool = False,
    materialize_grads: bool = False,
) -> Any:
    """The gradients of `outputs` with respect to `inputs`. No `.grad` is touched."""
    if not only_inputs:
        raise NotImplementedError("grad: only_inputs=False is not supported; use backward")
    if materialize_grads and allow_unused is False:
        raise ValueError("grad: materialize_grads=True contradicts allow_unused=False")
    names = list(inputs) if isinstance(inputs, dict) else None
    inputs = as_sequence(inputs.values() if isinstance(inputs, dict) else inputs)
    if is_grads_batched:
        grads = grad_of_rows(outputs, inputs, grad_outputs, retain_graph, create_graph)
    else:
        grads = _run(outputs, grad_outputs, inputs, retain_graph, create_graph, False)
    for at, tensor in enumerate(inputs):
        if grads[at] is None and materialize_grads:
            grads[at] = empty(_grad_spec(tensor._spec)).zero_().requires_grad_(create_graph)
        elif grads[at] is None and not allow_unused:
            raise RuntimeError(
                f"input {at} appears to not have been used in the graph; pass allow_unused=True to "
                "get None for it"
            )
    return tuple(grads) if names is None else dict(zip(names, grads, strict=True))


layers.register("autograd.backward", backward)
layers.register("autograd.grad", grad, "autograd.grad")
