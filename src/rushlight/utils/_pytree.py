"""Nested containers as trees: take out the leaves, and put others in their places."""

from __future__ import annotations

from collections import OrderedDict, defaultdict, deque, namedtuple
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, fields
from types import UnionType
from typing import Any, NamedTuple

from rushlight.core.results import BY_NAME as _RESULT_TYPES
from rushlight.core.results import NamedResult
from rushlight.core.shapes import Size

PyTree = Context = KeyEntry = Any
KeyPath = tuple[Any, ...]
IsLeaf = Callable[[Any], bool] | None
FlattenFunc = Callable[[Any], tuple[list[Any], Any]]
UnflattenFunc = Callable[[Iterable[Any], Any], Any]
FlattenFn, UnflattenFn = FlattenFunc, UnflattenFunc


class NodeDef(NamedTuple):
    type: Any
    flatten_fn: FlattenFunc
    unflatten_fn: UnflattenFunc
    flatten_with_keys_fn: FlattenFunc | None


SUPPORTED_NODES: dict[Any, NodeDef] = {}


@dataclass(frozen=True)
class SequenceKey:
    idx: int

    def __str__(self) -> str:
        return f"[{self.idx}]"

    def get(self, sequence: Any) -> Any:
        return sequence[self.idx]


@dataclass(frozen=True)
class MappingKey:
    key: Any

    def __str__(self) -> str:
        return f"[{self.key!r}]"

    def get(self, mapping: Any) -> Any:
        return mapping[self.key]


@dataclass(frozen=True)
class GetAttrKey:
    name: str

    def __str__(self) -> str:
        return f".{self.name}"

    def get(self, obj: Any) -> Any:
        return getattr(obj, self.name)


def register_pytree_node(
    cls: Any,
    flatten_fn: FlattenFunc,
    unflatten_fn: UnflattenFunc,
    *,
    serialized_type_name: str | None = None,
    to_dumpable_context: Any = None,
    from_dumpable_context: Any = None,
    flatten_with_keys_fn: FlattenFunc | None = None,
) -> None:
    """Make a class a container. Specs are never serialised, so those arguments go unused."""
    if cls in SUPPORTED_NODES:
        raise ValueError(f"{cls} is already registered as a pytree node")
    SUPPORTED_NODES[cls] = NodeDef(cls, flatten_fn, unflatten_fn, flatten_with_keys_fn)


_register_pytree_node = _private_register_pytree_node = register_pytree_node


def _deregister_pytree_node(cls: Any) -> None:
    del SUPPORTED_NODES[cls]


def register_dataclass(cls: Any, *, serialized_type_name: str | None = None) -> None:
    """Make a dataclass a container of its fields, other than those that are None."""

    def filled(node: Any) -> list[str]:
        return [each.name for each in fields(node) if getattr(node, each.name) is not None]

    def unflatten(values: Iterable[Any], names: list[str]) -> Any:
        blank = dict.fromkeys(each.name for each in fields(cls))
        return cls(**blank | _dict_unflatten(values, names))

    _register(
        cls,
        lambda node: ([getattr(node, name) for name in filled(node)], filled(node)),
        unflatten,
        lambda node: map(GetAttrKey, filled(node)),
    )


def is_namedtuple_class(cls: Any) -> bool:
    return isinstance(cls, type) and issubclass(cls, tuple) and hasattr(cls, "_fields")


def is_namedtuple_instance(obj: Any) -> bool:
    return is_namedtuple_class(type(obj))


def is_namedtuple(obj: Any) -> bool:
    return is_namedtuple_class(obj) or is_namedtuple_instance(obj)


def is_structseq_class(cls: Any) -> bool:
    """Whether it is a tuple with named items that is built from one sequence, as `max` returns."""
    if not (isinstance(cls, type) and issubclass(cls, tuple)):
        return False
    return issubclass(cls, NamedResult) or hasattr(cls, "n_sequence_fields")


def is_structseq_instance(obj: Any) -> bool:
    return is_structseq_class(type(obj))


def is_structseq(obj: Any) -> bool:
    return is_structseq_class(obj) or is_structseq_instance(obj)


def _dict_flatten(mapping: Any) -> tuple[list[Any], Any]:
    return list(mapping.values()), list(mapping)


def _dict_unflatten(values: Iterable[Any], context: Any) -> dict[Any, Any]:
    return dict(zip(context, values, strict=True))


def _dict_flatten_with_keys(mapping: Any) -> tuple[list[Any], Any]:
    return [(MappingKey(key), value) for key, value in mapping.items()], list(mapping)


def _register(cls: Any, flatten: FlattenFunc, unflatten: UnflattenFunc, keys: Any = None) -> None:
    def with_keys(node: Any) -> tuple[list[Any], Any]:
        values, context = flatten(node)
        entries = keys(node) if keys else map(SequenceKey, range(len(values)))
        return list(zip(entries, values, strict=True)), context

    register_pytree_node(cls, flatten, unflatten, flatten_with_keys_fn=with_keys)


def _register_sequence(cls: Any) -> None:
    _register(cls, _list_flatten, lambda values, _: cls(values))


def _list_flatten(node: Any) -> tuple[list[Any], None]:
    return list(node), None


def _list_unflatten(values: Iterable[Any], context: None) -> list[Any]:
    return list(values)


def _list_flatten_with_keys(node: Any) -> tuple[list[Any], None]:
    return [(SequenceKey(at), value) for at, value in enumerate(node)], None


def _mapping_keys(node: Any) -> Iterator[MappingKey]:
    return map(MappingKey, node)


for _cls in (tuple, list, Size, *_RESULT_TYPES.values()):
    _register_sequence(_cls)
_register(dict, _dict_flatten, _dict_unflatten, _mapping_keys)
_register(deque, lambda node: (list(node), node.maxlen), deque)
_register(
    OrderedDict, _dict_flatten, lambda *parts: OrderedDict(_dict_unflatten(*parts)), _mapping_keys
)
_register(
    defaultdict,
    lambda node: (list(node.values()), [node.default_factory, list(node)]),
    lambda values, context: defaultdict(context[0], _dict_unflatten(values, context[1])),
    _mapping_keys,
)
_register(
    namedtuple,
    lambda node: (list(node), type(node)),
    lambda values, cls: cls(*values),
    lambda node: map(GetAttrKey, node._fields),
)


def _definition(tree: Any, is_leaf: IsLeaf = None) -> NodeDef | None:
    if is_leaf is not None and is_leaf(tree):
        return None
    cls = type(tree)
    if cls in SUPPORTED_NODES:
        return SUPPORTED_NODES[cls]
    if issubclass(cls, NamedResult):  # its op was loaded after this file
        _register_sequence(cls)
        return SUPPORTED_NODES[cls]
    return SUPPORTED_NODES[namedtuple] if is_namedtuple_class(cls) else None


@dataclass
class TreeSpec:
    """A tree without its leaves. A leaf's `type` is None."""

    type: Any = None
    context: Any = None
    children_specs: list[TreeSpec] = field(default_factory=list)

    def __hash__(self) -> int:
        return hash((self.type, *self.children_specs))

    def is_leaf(self) -> bool:
        return self.type is None

    def children(self) -> list[TreeSpec]:
        return list(self.children_specs)

    def child(self, index: int) -> TreeSpec:
        return self.children_specs[index]

    @property
    def num_nodes(self) -> int:
        return 1 + sum(child.num_nodes for child in self.children_specs)

    @property
    def num_children(self) -> int:
        return len(self.children_specs)

    @property
    def num_leaves(self) -> int:
        return 1 if self.is_leaf() else sum(child.num_leaves for child in self.children_specs)

    def unflatten(self, leaves: Iterable[Any]) -> Any:
        """The tree of this structure that has these leaves."""
        leaves = list(leaves)
        if len(leaves) != self.num_leaves:
            raise ValueError(f"the tree has {self.num_leaves} leaves, but {len(leaves)} were given")
        return self._build(iter(leaves))

    def _build(self, leaves: Iterator[Any]) -> Any:
        if self.is_leaf():
            return next(leaves)
        values = [child._build(leaves) for child in self.children_specs]
        return SUPPORTED_NODES[self.type].unflatten_fn(values, self.context)

    def flatten_up_to(self, tree: Any) -> list[Any]:
        """What a tree of at least this structure has where this one has leaves."""
        if self.is_leaf():
            return [tree]
        node = _definition(tree)
        values, context = node.flatten_fn(tree) if node else ([], None)
        kind = node and node.type
        if {kind, self.type} <= {dict, OrderedDict, defaultdict}:  # any order of keys will do
            keys = self.context[1] if self.type is defaultdict else self.context
            if set(keys) == set(tree):
                values, kind, context = [tree[key] for key in keys], self.type, self.context
        if (kind, context, len(values)) != (self.type, self.context, self.num_children):
            raise ValueError(f"a {type(tree).__name__} does not have the structure {self}")
        pairs = zip(self.children_specs, values, strict=True)
        return [leaf for child, value in pairs for leaf in child.flatten_up_to(value)]


class LeafSpec(TreeSpec):
    """The structure of a leaf."""


PyTreeSpec, treespec_leaf = TreeSpec, LeafSpec


def _get_node_type(tree: Any) -> Any:
    node = _definition(tree)
    return type(tree) if node is None else node.type


def tree_is_leaf(tree: Any, is_leaf: IsLeaf = None) -> bool:
    """Whether the value is no registered container."""
    return _definition(tree, is_leaf) is None


def tree_flatten(tree: Any, is_leaf: IsLeaf = None) -> tuple[list[Any], TreeSpec]:
    """The leaves in order, and the structure."""
    node = _definition(tree, is_leaf)
    if node is None:
        return [tree], LeafSpec()
    values, context = node.flatten_fn(tree)
    parts = [tree_flatten(value, is_leaf) for value in values]
    spec = TreeSpec(node.type, context, [child for _, child in parts])
    return [leaf for leaves, _ in parts for leaf in leaves], spec


def tree_unflatten(leaves: Iterable[Any], treespec: TreeSpec) -> Any:
    """The reverse of `tree_flatten`."""
    if not isinstance(treespec, TreeSpec):
        raise TypeError(
            f"tree_unflatten takes leaves and a TreeSpec, not {type(treespec).__name__}"
        )
    return treespec.unflatten(leaves)


def tree_leaves(tree: Any, is_leaf: IsLeaf = None) -> list[Any]:
    """The leaves in order."""
    return tree_flatten(tree, is_leaf)[0]


def tree_iter(tree: Any, is_leaf: IsLeaf = None) -> Iterator[Any]:
    """An iterator over the leaves."""
    return iter(tree_leaves(tree, is_leaf))


def tree_structure(tree: Any, is_leaf: IsLeaf = None) -> TreeSpec:
    """The tree without its leaves."""
    return tree_flatten(tree, is_leaf)[1]


def tree_map(func: Callable[..., Any], tree: Any, *rests: Any, is_leaf: IsLeaf = None) -> Any:
    """A tree of the results of `func` on each leaf, and on its counterparts in `rests`."""
    leaves, spec = tree_flatten(tree, is_leaf)
    return spec.unflatten(map(func, leaves, *map(spec.flatten_up_to, rests)))


def tree_map_(func: Callable[..., Any], tree: Any, *rests: Any, is_leaf: IsLeaf = None) -> Any:
    """Call `func` on each leaf, and return the tree itself."""
    leaves, spec = tree_flatten(tree, is_leaf)
    deque(map(func, leaves, *map(spec.flatten_up_to, rests)), maxlen=0)
    return tree


def _broadcast_to_and_flatten(
    tree: Any, treespec: TreeSpec, is_leaf: IsLeaf = None
) -> list[Any] | None:
    """A value for each leaf of a structure, from a tree whose leaves may stand for whole branches."""
    node = _definition(tree, is_leaf)
    if node is None:
        return [tree] * treespec.num_leaves
    values, context = node.flatten_fn(tree)
    if (node.type, context, len(values)) != (
        treespec.type,
        treespec.context,
        treespec.num_children,
    ):
        return None
    spread: list[Any] = []
    for value, child in zip(values, treespec.children_specs, strict=True):
        if (part := _broadcast_to_and_flatten(value, child, is_leaf)) is None:
            return None
        spread += part
    return spread


def _only(kinds: Any, func: Callable[[Any], Any]) -> Callable[[Any], Any]:
    if isinstance(kinds, (type, tuple, UnionType)):
        return lambda leaf: func(leaf) if isinstance(leaf, kinds) else leaf
    return lambda leaf: func(leaf) if kinds(leaf) else leaf


def tree_map_only(kinds: Any, /, func: Any, tree: Any, is_leaf: IsLeaf = None) -> Any:
    """`tree_map` on the leaves that have certain types, or that pass a test."""
    return tree_map(_only(kinds, func), tree, is_leaf=is_leaf)


def tree_map_only_(kinds: Any, /, func: Any, tree: Any, is_leaf: IsLeaf = None) -> Any:
    """`tree_map_` on the leaves that have certain types, or that pass a test."""
    return tree_map_(_only(kinds, func), tree, is_leaf=is_leaf)


def tree_all(pred: Callable[[Any], bool], tree: Any, is_leaf: IsLeaf = None) -> bool:
    """Whether every leaf passes."""
    return all(map(pred, tree_leaves(tree, is_leaf)))


def tree_any(pred: Callable[[Any], bool], tree: Any, is_leaf: IsLeaf = None) -> bool:
    """Whether some leaf passes."""
    return any(map(pred, tree_leaves(tree, is_leaf)))


def tree_all_only(kinds: Any, /, pred: Any, tree: Any, is_leaf: IsLeaf = None) -> bool:
    """Whether every leaf of certain types passes."""
    return all(pred(leaf) for leaf in tree_leaves(tree, is_leaf) if isinstance(leaf, kinds))


def tree_any_only(kinds: Any, /, pred: Any, tree: Any, is_leaf: IsLeaf = None) -> bool:
    """Whether some leaf of certain types passes."""
    return any(pred(leaf) for leaf in tree_leaves(tree, is_leaf) if isinstance(leaf, kinds))


def arg_tree_leaves(*args: Any, **kwargs: Any) -> list[Any]:
    """The leaves of a call's arguments."""
    return tree_leaves((args, kwargs))


def tree_leaves_with_path(tree: Any, is_leaf: IsLeaf = None) -> list[tuple[KeyPath, Any]]:
    """Each leaf, after the keys that lead to it."""
    node = _definition(tree, is_leaf)
    if node is None:
        return [((), tree)]
    if node.flatten_with_keys_fn is None:
        raise ValueError(f"{node.type} was registered without a flatten_with_keys_fn")
    return [
        ((key, *path), leaf)
        for key, value in node.flatten_with_keys_fn(tree)[0]
        for path, leaf in tree_leaves_with_path(value, is_leaf)
    ]


def tree_flatten_with_path(tree: Any, is_leaf: IsLeaf = None) -> tuple[list[Any], TreeSpec]:
    """`tree_leaves_with_path`, and the structure."""
    return tree_leaves_with_path(tree, is_leaf), tree_structure(tree, is_leaf)


def tree_map_with_path(func: Any, tree: Any, *rests: Any, is_leaf: IsLeaf = None) -> Any:
    """`tree_map`, where `func` first takes the leaf's keys."""
    paths = (path for path, _ in tree_leaves_with_path(tree, is_leaf))
    return tree_map(lambda *leaves: func(next(paths), *leaves), tree, *rests, is_leaf=is_leaf)


def keystr(kp: KeyPath) -> str:
    """A path as it would be written after the tree's name."""
    return "".join(map(str, kp))


def key_get(obj: Any, kp: KeyPath) -> Any:
    """What lies at the end of a path."""
    for key in kp:
        obj = key.get(obj)
    return obj
