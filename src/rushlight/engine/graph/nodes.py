"""The graph's nodes. Each stands for one tensor, and sends its gradient on to the op's inputs."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from typing import Any, TypeVar
from weakref import ref

from rushlight.core.natives import blanks_of
from rushlight.core.spec import Spec
from rushlight.core.storage import clock
from rushlight.core.tensor import Tensor, alias

Rule = Callable[..., Sequence[Any]]
Needs = Sequence[Any]  # for each input, its node if its gradient is wanted, else None
_Rule = TypeVar("_Rule", bound=Rule)

# For a rule that gives its one input mostly zeros: `function(total, grad, *saved)`, which instead
# adds to a contiguous total in place, and returns whether it could.
ADDING_FORMS: dict[Rule, Callable[..., bool]] = {}


def rule(label: str) -> Callable[[_Rule], _Rule]:
    """Mark `function(grad, needs, *saved)` as the backward rule that `grad_fn` shows as `label`.

    It returns a gradient or None for each input, computed with differentiable ops and without
    writing to `grad`. The engine sums over broadcast dimensions and converts dtypes.
    """

    def mark(function: _Rule) -> _Rule:
        function.label = label  # type: ignore[attr-defined]
        return function

    return mark


def relabelled(function: Rule, *labels: str) -> list[Rule]:
    """One rule under several labels."""
    return [rule(label)(partial(function)) for label in labels]


def pass_on(grad: Tensor, needs: Needs) -> tuple[Tensor]:
    """The rule of an op that at most broadcasts or converts its input."""
    return (grad,)


def pass_zeros(grad: Tensor, needs: Needs) -> tuple[Tensor]:
    """The rule of a result that does not move with its input, such as a comparison's."""
    return (grad.new_zeros(grad._spec.shape),)


class RemovableHandle:
    """Registers a hook; `remove()`, or leaving its `with` block, undoes that."""

    def __init__(self, hooks: dict[int, Any], hook: Any, *marks: dict[int, Any]) -> None:
        """`marks` are further tables in which the caller may note things under this handle's id."""
        # Unpickled ids are from another clock.
        self.id = max(next(clock), max(hooks, default=0) + 1)
        self._tables = (hooks, *marks)
        hooks[self.id] = hook

    def remove(self) -> None:
        for table in self._tables:
            table.pop(self.id, None)

    def __enter__(self) -> RemovableHandle:
        return self

    def __exit__(self, *exception: object) -> None:
        self.remove()


class Hooks:
    """What users have attached to a node, in the order in which it runs."""

    def __init__(self) -> None:
        self.on_gradient: dict[int, Any] = {}
        self.retainer: ref[Tensor] | None = None
        self.before: dict[int, Any] = {}
        self.accumulated: dict[int, Any] = {}
        self.after: dict[int, Any] = {}


class Held:
    """In place of a node's `saved` tuple: values that look after their own checks."""

    def __iter__(self) -> Iterator[Any]:
        """The rule's further arguments."""
        return iter(())


class Node:
    __slots__ = ("__dict__", "__weakref__", "edges", "hooks", "order", "rule", "saved", "spec")

    rule: Rule | None  # None for a leaf
    edges: Sequence[Node | None]
    saved: Any  # the rule's further arguments; None once their tensors have been freed
    spec: Spec | None  # of the tensor that the node stands for; None if the op has several results
    order: int  # later than that of every node it leads to
    hooks: Hooks | None
    is_custom = False  # whether a user wrote the rule
    is_variable = False  # whether a `func` transform differentiates by it
    is_flat = False  # see `recording.flat`
    width = 0  # the number of results, where hooks must be shown them all

    def name(self) -> str:
        return str(self.rule.label)  # type: ignore[union-attr]

    def __repr__(self) -> str:
        return f"<{self.name()} object at {id(self):#x}>"

    @property
    def next_functions(self) -> tuple[tuple[Node | None, int], ...]:
        return tuple((None, 0) if edge is None else edge.shown() for edge in self.edges)

    @property
    def metadata(self) -> dict[Any, Any]:
        return self.__dict__.setdefault("metadata", {})

    def shown(self) -> tuple[Any, int]:
        """The node as `grad_fn` gives it, in a class named after its rule, and a result's number."""
        if self.rule is join:
            return self.edges[0].shown()[0], self.saved[0]  # type: ignore[union-attr]
        if type(self) is Node:
            self.__class__ = _class_named(self.name())
        return self, 0

    def unfold(self) -> None:
        """If this node stands for many of a compiled call's, put those in its place."""

    def own_hooks(self) -> Hooks:
        if self.hooks is None:
            self.hooks = Hooks()
        return self.hooks

    def register_prehook(self, hook: Callable[..., Any]) -> RemovableHandle:
        """Call `hook(grad_outputs)` before this node runs; it may return replacements."""
        return RemovableHandle(self.own_hooks().before, hook)

    def register_hook(self, hook: Callable[..., Any]) -> RemovableHandle:
        """Call `hook(grad_inputs, grad_outputs)` afterwards; it may return new `grad_inputs`."""
        return RemovableHandle(self.own_hooks().after, hook)

    def reattached(self, saved: Any) -> Any:
        """A saved value; if it is one of the op's own results, with its history put back."""
        if not isinstance(saved, Tensor) or not isinstance(saved._node, Mark) or saved._node.at < 0:
            return saved
        result = alias(saved)
        result._node = self.result_node(saved._node.at, saved._spec)
        return result

    def result_node(self, at: int, spec: Spec) -> Node:
        return self if self.spec else outlet(self, at, spec)


_blank = blanks_of(Node)

# Each is shown every new node. Empty unless anomaly detection or saved-tensor hooks are in use.
observers: list[Callable[[Node], None]] = []


def make_node(
    rule: Rule | None,
    edges: Sequence[Node | None],
    saved: Any,
    spec: Spec | None,
    node: Node | None = None,
) -> Node:
    """A node that is later than all others. A subclass passes its own instance to be filled in."""
    if node is None:
        node = _blank()
    node.rule = rule
    node.edges = edges
    node.saved = saved
    node.spec = spec
    node.order = next(clock)
    node.hooks = None
    if observers:
        notify(node)
    return node


def notify(node: Node) -> None:
    """Whoever fills in a node's `saved` after making it must call this again."""
    for observer in observers.copy():
        observer(node)


def _saved(name: str) -> property:
    """`grad_fn._saved_<name>`, for the rules that list what they save in `saves`."""

    def read(node: Node) -> Any:
        if node.saved is None:
            raise RuntimeError(f"{node.name()} has freed its saved tensors")
        named = dict(zip(getattr(node.rule, "saves", ()), node.saved, strict=False))
        if name not in named:
            raise AttributeError(f"{node.name()} does not show _saved_{name}")
        return node.reattached(named[name])

    return property(read)


@cache
def _class_named(label: str) -> type[Node]:
    shown = {f"_saved_{name}": _saved(name) for name in ("self", "other", "result")}
    return type(label, (Node,), {"__slots__": (), **shown})


class AccumulateGrad(Node):
    """A leaf's node. It does not keep the leaf alive."""

    __slots__ = ("leaf",)

    def __init__(self, leaf: Tensor) -> None:
        make_node(None, (), (), leaf._spec, self)
        self.leaf = ref(leaf)

    def name(self) -> str:
        return "torch::autograd::AccumulateGrad"

    @property
    def variable(self) -> Tensor | None:
        return self.leaf()


class Mark(Node):
    """Stands in a tensor's `_node`, but never in the graph."""

    def __init__(self, at: int = -1) -> None:
        make_node(None, (), (), None, self)
        self.at = at


# For a view: it has no history, or it was taken under `no_grad` and never gets one.
PLAIN, CUT = Mark(), Mark()
result_mark = cache(Mark)  # for an op's saved result, by its position


class Gradients(dict[int, Tensor]):
    """What the rule of an op with several results receives: the gradients that came, by position."""

    def __add__(self, other: Gradients) -> Gradients:
        for at, grad in other.items():
            self[at] = self[at] + grad if at in self else grad
        return self


@rule("Outlet")
def join(grad: Tensor, needs: Needs, at: int) -> tuple[Gradients]:
    return (Gradients({at: grad}),)


def outlet(hub: Node, at: int, spec: Spec) -> Node:
    """The node of one result of an op that has several."""
    return make_node(join, (hub,), (at,), spec)


def saved_result(result: Tensor, at: int = 0) -> Tensor:
    """An op's own result, in the form in which its node may hold it without making a cycle."""
    kept = alias(result)
    kept._node = result_mark(at)
    return kept
