"""What is known about each op, and about each public name that leads to it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

Function = Callable[..., Any]


class Op:
    """One operation under all its names, with the rules that layers look for.

    `torch.add`, `Tensor.add` and `Tensor.__add__` are entries of the op "add".
    """

    __slots__ = (
        "autocast",
        "batch",
        "entries",
        "is_always_shown",
        "is_composite",
        "jvp",
        "kind",
        "name",
        "sparse",
    )

    def __init__(self, name: str) -> None:
        self.name = name
        self.entries: list[Entry] = []
        self.is_composite = False  # whether the calls inside it count as the program's own
        self.is_always_shown = False  # see `layers.show_always`
        self.sparse: Function | None = None  # what to call instead if an operand is sparse
        self.autocast: dict[str, Any] = {}  # by type of device: a policy, or a dtype
        self.kind = ""  # such as "pointwise"; one rule may serve all the ops of a kind
        self.batch: Function | None = None  # what to call instead under `vmap`
        self.jvp: Function | None = None  # what to call instead if an operand has a tangent


class Entry:
    """A public name, such as "Tensor.add", "nn.functional.relu" or "Tensor.shape.__get__".

    `function` is what programs hold. `implementation` does its work, and is never intercepted.
    """

    __slots__ = ("code", "defaults", "function", "guard", "implementation", "op", "path", "public")

    def __init__(self, op: Op, path: str, function: Function, implementation: Function) -> None:
        self.op, self.path = op, path
        self.function, self.implementation = function, implementation
        self.public = function  # what an override is shown
        self.code: Any = getattr(function, "__code__", None)  # None for a property's accessor
        self.defaults: Any = self.code and function.__defaults__
        self.guard: Any = None  # made when it is first needed


class _Ops(dict[str, Op]):
    def __missing__(self, name: str) -> Op:
        """A rule may be given before its op has loaded."""
        return self.setdefault(name, Op(name))


OPS = _Ops()
# These run a program's own code, or are Python over other ops in PyTorch too.
for _name in """
    __iter__ affine_grid apply_ autograd.grad backward bilinear custom_node gaussian_nll_loss
    gumbel_softmax local_response_norm lp_pool3d multi_head_attention_forward
    multilabel_soft_margin_loss softmin triplet_margin_with_distance_loss upsample upsample_bilinear
    upsample_nearest
""".split():
    OPS[_name].is_composite = True
ENTRIES: dict[str, Entry] = {}
