"""Guards a tensor on all but its values, and makes it an input of the replay."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

from rushlight.core.conjugated import Conjugated
from rushlight.core.devices import strided
from rushlight.core.tensor import Tensor
from rushlight.engine.capture.guards import snapshot as read
from rushlight.engine.capture.guards.kinds import instances, namespaces
from rushlight.engine.capture.guards.operations import (
    ABSENT,
    HOOKED,
    OF_INFERENCE,
    UNSETTLED,
    Op,
    Ref,
)
from rushlight.engine.capture.guards.snapshot import TensorState
from rushlight.engine.runtime import native

if TYPE_CHECKING:
    from rushlight.engine.capture.guards.walk import Walk


class Input(NamedTuple):
    path: str
    ref: Ref
    tensor: Tensor
    before: TensorState


def visit(walk: Walk, path: str, tensor: Tensor) -> None:
    if tensor._is_batched or tensor._spec.layout is not strided:
        walk.script.expect(ABSENT)
        return walk.refuse("it reaches a sparse or mapped tensor,", path)
    before, at = walk.snapshot.read(read.tensor_state, tensor), walk.keep(tensor)
    if type(before.storage) is Conjugated or before.kind & ~OF_INFERENCE == UNSETTLED:
        walk.refuse("it reaches a conj() view, or a view whose base has changed,", path)
    walk.script.expect_tensor(before.spec, before.kind)
    walk.inputs.append(Input(path, at, tensor, before))
    namespaces.class_(walk, path, before.cls)
    walk.later(_tensor_parts, walk, path, tensor, at, before)


def _tensor_parts(walk: Walk, path: str, tensor: Tensor, at: Ref, before: TensorState) -> None:
    slots, script, named = native.slots(), walk.script, walk.names.attributes
    if walk.names.uses_grads:
        grad = walk.read(f"{path}.grad", at, tensor, read.gradient)
        walk.field(f"{path}.grad", at, slots.grad, grad)
    if before.kind & HOOKED:
        script.add(Op.FIELD, at, slots.node)
        node = script.add(Op.KEEP, 0, -1)
        walk.field(f"the hooks of {path}", node, walk.offsets.hooks, before.hooks)
    if not named.isdisjoint(("as_strided", "as_strided_", "as_strided_scatter", "set_")):
        walk.field(f"the offset of {path}", at, slots.offset, before.offset)
    if "detach_" in named:
        script.add(Op.FIELD, at, slots.base)
        script.add(Op.IS if before.base is None else Op.IS_NOT, script.constant(None))
    if "grad_fn" in walk.names.lines and before.node and before.node.rule:
        walk.refuse("it may look at the history of", path)
    instances.attributes(walk, path, tensor, at)
    instances.slot_values(walk, path, tensor, at)
