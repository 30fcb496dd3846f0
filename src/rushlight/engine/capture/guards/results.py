"""Writes the end of a script: the replay, the objects that the call made, and what it stored."""

from __future__ import annotations

from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Sequence
from functools import partial
from threading import local
from types import FunctionType, MethodType, SimpleNamespace
from typing import Any

from rushlight.core.storage import INFERENCE, first_version
from rushlight.core.tensor import Tensor, alias, make, span_of
from rushlight.engine.capture.guards import classes
from rushlight.engine.capture.guards import snapshot as read
from rushlight.engine.capture.guards.kinds.tensors import Input
from rushlight.engine.capture.guards.offsets import offsets
from rushlight.engine.capture.guards.operations import ABSENT, CONSTANT, LEAF, OF_INFERENCE, Op, Ref
from rushlight.engine.capture.guards.walk import Location, Walk
from rushlight.engine.capture.recording.record import NotRepeatable
from rushlight.engine.graph.nodes import AccumulateGrad, Node
from rushlight.engine.graph.recording import node_of
from rushlight.engine.ops.tensor import gradients
from rushlight.engine.runtime import native

_PLAIN = (type(None), bool, int, float, complex, str, bytes, range, type(...), type(NotImplemented))
Make = Callable[[], Ref]  # adds to the script what makes a value


class Changes(NotRepeatable):
    """The call changed something in a way that no later call would repeat."""

    def __init__(self, path: str) -> None:
        super().__init__(f"it changes {path}")
        self.path = path


def same(old: Any, new: Any) -> bool:
    if old is new:
        return True
    if type(old) is not type(new):
        return False
    if type(old) is tuple:
        return len(old) == len(new) and all(map(same, old, new))
    return type(old) in _PLAIN and (old == new if type(old) is bytes else repr(old) == repr(new))


class Results:
    """First finds the outputs that the program must give; `write` then says what is done with them."""

    def __init__(self, walk: Walk, result: Any, reads: Sequence[Any]) -> None:
        self.outputs: list[Any] = []
        self.toggled: list[int] = []  # the positions of inputs whose `requires_grad` has changed
        self.new_leaves: list[Tensor] = []
        self._walk, self._script, self._reads = walk, walk.script, {id(each): 0 for each in reads}
        self._makers: dict[int, tuple[Make, Any]] = {}
        self._open: set[int] = set()
        self._old_gradients: set[int] = set()
        self._still_used: set[int] = set()  # after the replay
        self._output_refs: list[Ref] = []
        self._early: list[Callable[[], Any]] = []  # before results get their history
        self._stores: list[tuple[Callable[..., Any], list[Make]]] = []
        for cls, changed_member in walk.classes.items():
            if name := changed_member():
                raise Changes(f"{cls.__name__}.{name}")
        for position, each in enumerate(walk.inputs):
            self._compare_tensor(position, each)
        for location in walk.locations:
            self._compare(location)
        self._result = self._maker(result)
        if any(count != 1 for count in self._reads.values()):
            raise NotRepeatable("it reads a tensor's values with item")

    def drops(self, tensor: Tensor) -> bool:
        """Whether it is a gradient that a new one replaces, and that no result is made from."""
        return id(tensor) in self._old_gradients and id(tensor) not in self._still_used

    def write(self, outputs: Ref, attach: Callable[[], Any]) -> Ref:
        """All values are made before any is stored, as they come from the state before the call."""
        script = self._script
        for position in range(len(self.outputs)):
            script.item_of_tuple(outputs, position)
            self._output_refs.append(script.add(Op.KEEP, 0, -1))
        for step in self._early:
            step()
        attach()
        result = self._result()
        for store, refs in [(store, [each() for each in values]) for store, values in self._stores]:
            store(*refs)
        return result

    # Effects

    def _store(self, function: Callable[..., Any], owner: Ref, *values: Any) -> None:
        self._stores.append(
            (partial(self._script.call, function, owner), [*map(self._maker, values)])
        )

    def _store_field(self, owner: Ref, offset: int, value: Any) -> None:
        self._stores.append(
            (partial(self._script.add, Op.STORE, owner, offset), [self._maker(value)])
        )

    def _compare_tensor(self, position: int, input: Input) -> None:
        path, at, tensor, old = input
        new = read.tensor_state(tensor)
        if new.cls is not old.cls or new.spec is not old.spec or new.hooks is not old.hooks:
            raise Changes(f"the shape, the class or the hooks of {path}")
        if new.node is not old.node:
            kinds = old.kind & ~OF_INFERENCE, new.kind & ~OF_INFERENCE
            if kinds not in ((CONSTANT, LEAF), (LEAF, CONSTANT)):
                raise Changes(f"the history of {path}")
            wanted = self._script.constant(kinds[1] == LEAF)
            self._early.append(partial(self._script.call, gradients.requires_grad_, at, wanted))
            self.toggled.append(position)
        if new.storage is not old.storage or new.offset != old.offset:
            if (
                type(new.storage) is type(old.storage.current_memory())
                or new.storage is old.storage
            ):
                raise Changes(f"the memory of {path}")
            self._store(gradients._set_data, at, make(new.spec, new.storage.origin, new.offset))

    def _compare(self, location: Location) -> None:
        path, at, owner, reader, old, keys = location
        new = read.attempt(reader, owner)
        if reader is read.namespace:
            for key in [*old, *new] if keys is None else old.keys() & keys | new.keys() & keys:
                before, after = old.get(key, ABSENT), new.get(key, ABSENT)
                if self._is_replaced(f"{path}{key}", before, after):
                    self._store(dict.__setitem__, at, key, after)
        elif reader is read.entries:
            self._compare_entries(location, new)
        elif reader is read.elements:
            if old and len(old) != len(new):
                raise Changes(path)
            replaced = [*map(partial(self._is_replaced, path), old, new)]
            if any(replaced) or len(old) != len(new):
                self._store(list.__setitem__, at, slice(None), new)
        elif isinstance(owner, local) and type(old) in (dict, frozenset) and old == new:
            return  # a block has put back an equal setting
        elif self._is_replaced(path, old, new):
            if reader is read.gradient:
                self._old_gradients.add(id(old))
                self._store_field(at, native.slots().grad, new)
            elif reader is read.contents:
                self._store_field(at, offsets().cell, new)
            elif any(reader is each for _, each in classes.slots_of(type(owner))):
                self._store(reader.__self__.__set__, at, new)  # type: ignore[attr-defined]
            else:
                raise Changes(path)

    def _compare_entries(self, location: Location, new: list[tuple[Any, Any]]) -> None:
        """A dict that grows would fail its guard for ever, unless each call is given a new one."""
        path, at, owner, _, old, _ = location
        may_grow = not old or id(owner) in self._walk.arguments
        if len(new) < len(old) or (len(new) > len(old) and not may_grow):
            raise Changes(path)
        setter = (OrderedDict if isinstance(owner, OrderedDict) else dict).__setitem__
        for position, (key, value) in enumerate(new):
            is_added = position >= len(old)
            if not is_added and not same(old[position][0], key):
                raise Changes(path)
            entry = f"{path}[{key!r}]" if type(key) is str else path
            if is_added or self._is_replaced(entry, old[position][1], value):
                self._store(setter, at, key, value)

    def _is_replaced(self, path: str, old: Any, new: Any) -> bool:
        """A count that has moved on would fail its guard for ever."""
        if same(old, new):
            return False
        if new is ABSENT or (type(old) in (int, float) and type(new) in (int, float)):
            raise Changes(path)
        return True

    # Values

    def _maker(self, value: Any) -> Make:
        key, script = id(value), self._script
        if key in self._reads:
            self._reads[key] += 1
            return self._output(value)
        if key in self._walk.refs:
            self._still_used.add(key)
            return partial(self._walk.refs.__getitem__, key)
        if type(value) in _PLAIN or self._is_constant(value):
            return partial(script.constant, value)
        if key not in self._makers:
            if key in self._open:
                raise NotRepeatable(f"it makes a {type(value).__name__} that refers to itself")
            self._open.add(key)
            self._makers[key] = _once(self._new(value)), value
        return self._makers[key][0]

    def _is_constant(self, value: Any) -> bool:
        cls = type(value)
        if cls is FunctionType:
            return "<locals>" not in value.__qualname__ and value.__name__ != "<lambda>"
        if issubclass(cls, tuple):
            return not cls.__dictoffset__ and all(
                type(each) in _PLAIN and id(each) not in self._reads for each in value
            )
        if cls.__module__ == "numpy":
            return hasattr(value, "is_integer") or cls.__name__.startswith("bool")
        is_setting = cls.__name__ in ("dtype", "device", "layout", "memory_format")
        return issubclass(cls, type) or (is_setting and classes.is_trusted(cls))

    def _output(self, value: Any) -> Make:
        self.outputs.append(value)
        return partial(self._output_refs.__getitem__, len(self.outputs) - 1)

    def _calling(self, function: Callable[..., Any], *makers: Make) -> Make:
        return lambda: self._script.call(function, *[each() for each in makers])

    def _tuple(self, values: Any) -> Make:
        makers = [*map(self._maker, values)]
        return lambda: self._script.tuple_of([each() for each in makers])

    def _new(self, value: Any) -> Make:
        cls = type(value)
        if issubclass(cls, Tensor):
            return self._with_attributes(self._tensor(value), value)
        base, given_class = classes.native_base(cls), partial(self._script.constant, cls)
        if cls is tuple:
            return self._tuple(value)
        if cls in (list, set, frozenset):
            return self._calling(cls, self._tuple(value))
        if cls is deque:
            return self._calling(cls, self._tuple(value), self._maker(value.maxlen))
        if cls is slice:
            return self._calling(cls, *map(self._maker, (value.start, value.stop, value.step)))
        if cls is MethodType:
            return self._calling(cls, self._maker(value.__func__), self._maker(value.__self__))
        if cls is dict:
            return self._calling(cls, self._tuple(read.entries(value)))
        if base is tuple:
            made = self._calling(tuple.__new__, given_class, self._tuple(tuple.__iter__(value)))
        elif base in (dict, OrderedDict, defaultdict):
            pairs = self._tuple([*(OrderedDict if base is OrderedDict else dict).items(value)])
            factory = self._maker(value.default_factory if base is defaultdict else None)
            made = self._calling(partial(_mapping, base, cls), pairs, factory)
        elif base is list:
            made = self._calling(partial(_sequence, cls), self._tuple(read.elements(value)))
        elif (
            base in (object, SimpleNamespace) and cls is not object and not classes.is_trusted(cls)
        ):
            made = self._calling(base.__new__, given_class)
        else:
            raise NotRepeatable(f"it makes a {cls.__name__} that outlives the call")
        return self._with_attributes(made, value)

    def _with_attributes(self, made: Make, value: Any) -> Make:
        steps: list[tuple[Callable[..., Any], Make]] = []
        table = read.attributes_of(value) if type(value).__dictoffset__ else {}
        if table is value:  # a dict whose keys are its attributes
            steps.append((_use_as_attributes, self._maker(None)))
        elif id(table) in self._walk.refs:
            steps.append((_use_as_attributes, self._maker(table)))
        elif table:
            steps.append((partial(_fill, [*table]), self._tuple(table.values())))
        for _, reader in classes.slots_of(type(value)):
            if (held := read.attempt(reader, value)) is not ABSENT:
                steps.append((reader.__self__.__set__, self._maker(held)))  # type: ignore[attr-defined]
        if isinstance(value, Tensor) and value._grad is not None:
            steps.append((vars(Tensor)["_grad"].__set__, self._maker(value._grad)))

        def fill() -> Ref:
            at = made()
            for function, maker in steps:
                self._script.call(function, at, maker())
            return at

        return fill

    def _tensor(self, tensor: Tensor) -> Make:
        node, script = node_of(tensor), self._script
        is_leaf = type(node) is AccumulateGrad
        if node is not None and node.hooks is not None:
            raise NotRepeatable("it leaves a hook on a tensor that it made")
        if is_leaf:
            made = self._memory_of(alias(tensor))
        elif node is not None:
            made = self._output(tensor)
        else:
            made = self._memory_of(tensor)
        version = INFERENCE if tensor._storage.version < 0 else 0
        if version != first_version.get() and not self._inputs_around(tensor):
            made = self._calling(partial(_with_version, version), made)
        if type(tensor) is not Tensor:
            made = self._calling(partial(_as_class, type(tensor)), made)
        if is_leaf:
            made = _once(
                self._calling(gradients.requires_grad_, made, partial(script.constant, True))
            )
            self.new_leaves.append(tensor)
        return made

    def _inputs_around(self, tensor: Tensor) -> list[Input]:
        origin, span = tensor._storage.origin, span_of(tensor)
        sharing = (each for each in self._walk.inputs if each.before.storage.origin is origin)
        return [each for each in sharing if _is_within(span, each)]

    def _memory_of(self, tensor: Tensor) -> Make:
        """For a tensor with no history. A view's base may be given one later, so it keeps that."""
        storage, base = tensor._storage, tensor._base
        if around := self._inputs_around(tensor):
            source = max(
                around, key=lambda each: (each.tensor is base, each.before.storage is storage)
            )
            old = source.before
            self._still_used.add(id(source.tensor))
            if old.spec.dtype is not tensor._spec.dtype:
                raise NotRepeatable(f"it keeps a view of {source.path} with another dtype")
            is_linked = base is not None and base is (
                source.tensor if old.base is None else old.base
            )
            form = tensor._spec, tensor._offset - old.offset, storage is not old.storage
            view = partial(_view, *form, is_linked, tensor._node if is_linked else None)
            return self._calling(view, lambda: source.ref)
        made = self._output(tensor if base is None else alias(tensor))
        if base is None or base._node is not None or base._storage is not storage:
            return made
        whole, mark, slots = self._maker(base), tensor._node, native.slots()

        def link() -> Ref:
            self._script.add(Op.STORE, made(), slots.base, whole())
            self._script.add(Op.STORE, made(), slots.node, self._script.constant(mark))
            return made()

        return link


def _is_within(span: range, input: Input) -> bool:
    old = input.before
    whole = span_of(make(old.spec, old.storage, old.offset))
    return bool(span) and whole.start <= span.start and span.stop <= whole.stop


def _once(maker: Make) -> Make:
    made: list[Ref] = []

    def get() -> Ref:
        if not made:
            made.append(maker())
        return made[0]

    return get


# What a script calls


def _view(
    spec: Any, shift: int, is_twin: bool, is_linked: bool, mark: Node | None, source: Tensor
) -> Tensor:
    storage = source._storage
    view = make(spec, storage.twin() if is_twin else storage, source._offset + shift)
    if is_linked:
        view._base = base = source if source._base is None else source._base
        view._node, view._base_node = mark, base._node
    return view


def _with_version(version: int, tensor: Tensor) -> Tensor:
    tensor._storage.version = version
    return tensor


def _as_class(cls: type[Tensor], tensor: Tensor) -> Tensor:
    vars(Tensor)["__class__"].__set__(tensor, cls)
    return tensor


def _fill(names: list[str], instance: Any, values: tuple[Any, ...]) -> None:
    read.attributes_of(instance).update(zip(names, values, strict=True))


def _use_as_attributes(instance: Any, table: dict[str, Any] | None) -> None:
    object.__setattr__(instance, "__dict__", instance if table is None else table)


def _mapping(base: Any, cls: type, pairs: Any, factory: Any) -> Any:
    made = base.__new__(cls)
    for key, value in pairs:
        base.__setitem__(made, key, value)
    if factory is not None:
        made.default_factory = factory
    return made


def _sequence(cls: type[list[Any]], items: Any) -> Any:
    made = list.__new__(cls)
    list.extend(made, items)
    return made
