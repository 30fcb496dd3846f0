"""A function's derivative at one point, for many tangents."""

from __future__ import annotations

from typing import Any

from rushlight.core.tensor import Tensor
from rushlight.engine.graph.backward import reachable
from rushlight.engine.graph.grad_mode import mode
from rushlight.engine.graph.recording import node_of
from rushlight.engine.interception import layers
from rushlight.engine.interception.records import Entry
from rushlight.engine.transforms.forward.declaring import tensors_in
from rushlight.func.forward_mode import check_tensors, jvp
from rushlight.func.reverse_mode import Function, flattened, vjp
from rushlight.utils._pytree import tree_structure


class _Watched:
    """A function, which notes whether its graph has the derivative that forward mode would find.

    It hasn't if tangents would pass through a `no_grad` block, a Function's `jvp`, or the padding
    row of an embedding.
    """

    def __init__(self, func: Function) -> None:
        self.func, self.is_in_graph = func, True

    def _layer(self, entry: Entry, args: Any, kwargs: Any) -> Any:
        is_apart = not mode.enabled or entry.op.name in ("embedding", "embedding_bag")
        if is_apart and any(map(node_of, tensors_in((*args, *kwargs.values())))):
            self.is_in_graph = False
        return layers.DECLINED

    def __call__(self, *primals: Any) -> Any:
        layers.push(layers.TRANSFORMS, self._layer)
        try:
            output = self.func(*primals)
        finally:
            layers.pop(self._layer)
        roots = [node_of(each) for each in flattened(output)[0] if isinstance(each, Tensor)]
        if any(node.is_custom or node.hooks for node in reachable(filter(None, roots))):
            self.is_in_graph = False
        return output


def linearize(func: Function, *primals: Any) -> tuple[Any, Function]:
    """`func(*primals)`, and a function from the primals' tangents to the output's.

    `func` runs once, and each call then takes one pass through the graph of its gradients. One that
    uses `no_grad`, a `Function` or an embedding runs again for each call.
    """
    values, like_primals = flattened(primals)
    check_tensors("linearize", "primals", values)
    specs, structure = [each._spec for each in values], tree_structure(primals)
    point, watched = like_primals([each.clone() for each in values]), _Watched(func)
    output, pull_back = vjp(watched, *point)
    push = None
    if watched.is_in_graph:
        outputs, like_outputs = flattened(output)
        # Pulling back is linear, so its own vjp is the same everywhere, and is the Jacobian itself.
        push = vjp(pull_back, like_outputs([each.new_zeros(each.shape) for each in outputs]))[1]

    def jvp_fn(*tangents: Any) -> Any:
        if tree_structure(tangents) != structure:
            raise RuntimeError("linearize: the tangents must have the structure of the primals")
        for spec, each in zip(specs, flattened(tangents)[0], strict=True):
            if (each.shape, each.dtype, each.device) != (spec.shape, spec.dtype, spec.device):
                raise RuntimeError(f"linearize: a primal is {spec}, but its tangent {each._spec}")
        return push(tangents)[0] if push else jvp(func, point, tangents)[1]

    return output, jvp_fn
