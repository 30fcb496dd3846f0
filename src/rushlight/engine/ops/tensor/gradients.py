"""The part of Tensor that faces autograd."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any
from weakref import ref

from rushlight.core.storage import INFERENCE, clock
from rushlight.core.tensor import Tensor, make, rebind
from rushlight.engine.dispatch.registry import attribute, method, op
from rushlight.engine.graph import backward as engine
from rushlight.engine.graph import view_gradients
from rushlight.engine.graph.grad_mode import mode
from rushlight.engine.graph.nodes import AccumulateGrad, Hooks, Mark, Node, RemovableHandle
from rushlight.engine.graph.recording import CUT, PLAIN, node_of
from rushlight.engine.runtime import tracing


def requires_grad(input: Tensor) -> bool:
    """Whether ops on this tensor are recorded."""
    return input._node is not None and node_of(input) is not None


def is_leaf(input: Tensor) -> bool:
    """Whether the tensor has no recorded history."""
    node = node_of(input)
    return node is None or node.rule is None or node.rule is view_gradients.discard


def grad_fn(input: Tensor) -> Node | None:
    """The node of the op that made this tensor."""
    return None if is_leaf(input) else node_of(input).shown()[0]  # type: ignore[union-attr]


@method(direct=True)
def _is_view(input: Tensor) -> bool:
    return input._base is not None


@method(direct=True)
def requires_grad_(input: Tensor, requires_grad: bool = True) -> Tensor:
    """Start or stop recording ops on this leaf."""
    if not isinstance(requires_grad, bool):
        raise TypeError(f"requires_grad must be a bool, not {type(requires_grad).__name__}")
    node, base = node_of(input), input._base
    if not requires_grad:
        if not is_leaf(input):
            raise RuntimeError(
                "you can only change requires_grad flags of leaf variables; use detach()"
            )
        if base is not None:
            input._node = PLAIN if base._node is None else CUT
        elif node is not None:
            input._node, input._base_node = None, node  # kept, with its hooks, in the unused slot
    elif node is None or node.rule is view_gradients.discard:
        if not input._spec.dtype.differentiable:
            raise RuntimeError(
                f"only tensors of floating point or complex dtype can require gradients, not {input.dtype}"
            )
        resting = input._base_node if base is None else None
        node = resting if resting and resting.spec is input._spec else AccumulateGrad(input)
        node.order = next(clock)  # views from before now stay constants
        input._node = node
        input._base_node = None if base is None else base._node
    return input


def grad(input: Tensor) -> Tensor | None:
    """The gradient that `backward` has accumulated."""
    return input._grad


def _set_grad(input: Tensor, value: Tensor | None) -> None:
    if value is not None:
        if not isinstance(value, Tensor):
            raise TypeError(f"grad must be a tensor or None, not {type(value).__name__}")
        if value is input:
            raise RuntimeError("a tensor can't be its own grad")
        if (value.shape, value.dtype, value.device) != (input.shape, input.dtype, input.device):
            raise RuntimeError(
                f"can't assign a {value._spec} gradient on {value.device} "
                f"to a {input._spec} tensor on {input.device}"
            )
    input._grad = value


def data(input: Tensor) -> Tensor:
    """The same memory, with no history. Autograd does not see writes through it."""
    return make(input._spec, input._storage.twin(), input._offset)


def _set_data(input: Tensor, value: Tensor) -> None:
    if not isinstance(value, Tensor):
        raise TypeError(f"data must be a tensor, not {type(value).__name__}")
    node = node_of(input)
    if node is not None and not value._spec.dtype.differentiable:
        raise RuntimeError(f"a tensor that requires gradients can't be given {value.dtype} data")
    old, new = input._storage, value._storage
    if new.origin is old.origin:
        new = old
    else:  # the record of writes stays with the tensor
        new = new.twin()
        new.version, new.written_at = new.version + old.version % -INFERENCE, old.written_at
    rebind(input, value._spec, new, value._offset)
    if input._base is not None:
        input._node, input._base, input._base_node = (
            None if isinstance(input._node, Mark) else node,
            None,
            None,
        )
    if isinstance(node, AccumulateGrad):
        node.spec = value._spec


def retains_grad(input: Tensor) -> bool:
    """Whether `retain_grad` was called on this non-leaf."""
    node = node_of(input)
    return bool(node and node.hooks and node.hooks.retainer)


def _version(input: Tensor) -> int:
    tracing.refuse("it asks for a tensor's version")
    return input._storage.version % -INFERENCE


attribute(requires_grad, requires_grad_)
attribute(grad, _set_grad, lambda input: _set_grad(input, None))
attribute(data, _set_data)
for _getter in (is_leaf, grad_fn, retains_grad, _version):
    attribute(_getter)


@op
def is_inference(input: Tensor) -> bool:
    """Whether the tensor's memory was made under `inference_mode`."""
    return input._storage.version < 0


@op(direct=True)
def detach(input: Tensor) -> Tensor:
    """The same memory, with no history."""
    return make(input._spec, input._storage, input._offset)


@method
def module_load(input: Tensor, other: Tensor, assign: bool = False) -> Tensor:
    """What `load_state_dict` swaps in for this tensor, if `__future__` has it swap."""
    return (other if assign else input.copy_(other)).detach()


@op
def detach_(input: Tensor) -> Tensor:
    """Forget this tensor's history."""
    if input._base is not None:
        raise RuntimeError("can't detach a view in place; use detach()")
    input._node = None
    return input


@method(direct=True)
def backward(
    input: Tensor,
    gradient: Tensor | None = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    inputs: Any = None,
) -> None:
    """Add this tensor's gradient to the `.grad` of its leaves, or of `inputs` alone."""
    engine.backward(input, gradient, retain_graph, create_graph, inputs)


def _hooks(name: str, input: Tensor) -> Hooks:
    node = node_of(input)
    if node is None:
        raise RuntimeError(f"{name}: this tensor does not require gradients")
    return node.own_hooks()


@method
def register_hook(input: Tensor, hook: Callable[[Tensor], Tensor | None]) -> RemovableHandle:
    """Call `hook` with this tensor's whole gradient; it may return a replacement."""
    hooks = _hooks("register_hook", input)
    if mode.differentiation is not None:
        hook = mode.differentiation.confined(hook, input)
    return RemovableHandle(hooks.on_gradient, hook)


@method
def register_post_accumulate_grad_hook(
    input: Tensor, hook: Callable[[Tensor], None]
) -> RemovableHandle:
    """Call `hook` with this leaf each time that its `.grad` has been updated."""
    if not is_leaf(input):
        raise RuntimeError("register_post_accumulate_grad_hook: this tensor is not a leaf")
    return RemovableHandle(_hooks("register_post_accumulate_grad_hook", input).accumulated, hook)


@method
def retain_grad(input: Tensor) -> None:
    """Have `backward` fill in this tensor's `.grad`, although it is not a leaf."""
    hooks = _hooks("retain_grad", input)
    if not is_leaf(input):
        hooks.retainer = ref(input)
