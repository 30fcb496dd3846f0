"""Gives a replay's results the history that the recorded call's had.

The recorded graph is kept as templates. What its nodes saved becomes further outputs of the program.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from operator import attrgetter
from types import FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

from rushlight.core.spec import Spec
from rushlight.core.storage import clock
from rushlight.core.tensor import Tensor, make, span_of
from rushlight.engine.capture.autograd.folded import Saved, Stretch, Template
from rushlight.engine.capture.recording.record import NotRepeatable, Recording
from rushlight.engine.graph.backward import check_unchanged
from rushlight.engine.graph.nodes import AccumulateGrad, Mark, Node, join
from rushlight.engine.graph.recording import node_of
from rushlight.engine.graph.view_gradients import discard


class _Alias(NamedTuple):
    """A saved tensor over the memory of an input or a result, whose writes it must notice."""

    source: int
    spec: Spec
    shift: int
    is_twin: bool


class _Result(NamedTuple):
    at: int
    node: int | Mark
    base: int | None  # an input or a result, of whose base it is a view


class History:
    """Made just before a call is recorded; `read` after it; `attach` after each replay.

    Where `read` is true, no replay may run while `nodes.observers` has any, and a tensor that is
    given twice must be so on each replay.

    Values are numbered: the inputs, the outputs, the `further` outputs, then the aliases.
    """

    def __init__(self, inputs: Sequence[Any]) -> None:
        self.further: list[Any] = []  # the caller adds these to the outputs, then drops them
        self._values = [*inputs]
        self._count = len(inputs)
        self._before = [node_of(each) if isinstance(each, Tensor) else None for each in inputs]
        self._start = next(clock)
        self._sources: list[int] = []  # the inputs that the graph leads to
        self._aliases: list[_Alias] = []
        self._stretches: list[tuple[Stretch, list[int], list[int]]] = []  # with sources and tensors
        self._results: list[_Result] = []

    def attach(self, inputs: Sequence[Any], outputs: Sequence[Any]) -> None:
        """`outputs` are all that the replay gave, and have no history yet."""
        values = [*inputs, *outputs]
        for source, spec, shift, is_twin in self._aliases:
            storage = values[source]._storage
            offset = values[source]._offset + shift
            values.append(make(spec, storage.twin() if is_twin else storage, offset))
        nodes = [
            each._node if (each := values[at])._base is None else node_of(each)
            for at in self._sources
        ]
        for stretch, sources, tensors in self._stretches:
            nodes += stretch.fold(
                [nodes[at] for at in sources], tuple([values[at] for at in tensors])
            )
        for at, node, base in self._results:
            result = values[at]
            result._node = nodes[node] if isinstance(node, int) else node
            if base is None:
                result._base = result._base_node = None
            else:
                whole = values[base]
                result._base = whole = whole if whole._base is None else whole._base
                result._base_node = whole._node

    def taken(self) -> set[int]:
        """The positions of the values that `attach` builds on."""
        saved = [at for _, _, tensors in self._stretches for at in tensors]
        bases = [base for _, _, base in self._results if base is not None]
        return {*self._sources, *saved, *bases, *[source for source, *_ in self._aliases]}

    def forget(self, positions: Sequence[int]) -> None:
        """The caller answers for these inputs' new `requires_grad`, and for no pass reaching them."""
        for at in positions:
            self._before[at] = node_of(self._values[at])

    def read(self, outputs: Sequence[Any], recording: Recording) -> bool:
        """Whether there is anything to attach. Raises NotRepeatable if that can't be done."""
        try:
            self._values += outputs
            self._varies: Callable[[Any], bool] = recording.varies
            return self._read()
        finally:  # the recorded call's tensors and nodes may go
            self._values, self._before, self._varies = [], [], bool

    def _read(self) -> bool:
        values, inputs = self._values, self._values[: self._count]
        for each, before in zip(inputs, self._before, strict=True):
            if isinstance(each, Tensor) and node_of(each) is not before:
                raise NotRepeatable("it changes the history of a tensor that it did not make")
        bases = self._find_results()
        if not bases:
            return False
        self._last_result = len(values)
        tops = {at: _history_of(values[at]) for at in bases}
        graph = _Graph([each for each in tops.values() if not isinstance(each, Mark)], self._start)
        numbers = {node: at for at, node in enumerate(graph.sources)}
        self._sources = [*map(self._input_with, graph.sources)]
        self._kept: dict[Any, int] = {}
        for nodes, entries in graph.stretches():
            self._add_stretch(graph, nodes, entries, numbers)
            numbers |= {node: at for at, node in enumerate(entries, len(numbers))}
        for _, _, tensors in self._stretches:  # the aliases' numbers are known only now
            tensors[:] = [at if at >= 0 else len(values) + ~at for at in tensors]
        for at in sorted(bases, key=lambda at: bases[at] is not None):
            top = tops[at]
            self._results.append(
                _Result(at, top if isinstance(top, Mark) else numbers[top], bases[at])
            )
        del self._kept
        return True

    def _add_further(self, tensor: Tensor | float) -> int:
        self.further.append(tensor)
        self._values.append(tensor)
        return len(self._values) - 1

    def _find_results(self) -> dict[int, int | None]:
        """The outputs that have history, each with its base if anyone else can reach that."""
        values = self._values
        tensors = [(at, each) for at, each in enumerate(values) if isinstance(each, Tensor)]
        places = {id(each): at for at, each in reversed(tensors)}
        bases: dict[int, int | None] = {}
        for at, result in tensors:
            if at < self._count or places[id(result)] != at or node_of(result) is None:
                continue
            if isinstance(result._node, AccumulateGrad):
                raise NotRepeatable("it returns a new leaf that requires grad")
            base, bases[at] = result._base, None
            if base is None:
                continue
            sharers = [at for at, each in tensors if each._base is base and each is not result]
            if id(base) in places:
                bases[at] = places[id(base)]
            elif around := [
                at for at in sharers if at < self._count and _holds(values[at], result)
            ]:
                bases[at] = around[0]
            elif sharers or isinstance(_history_of(result), Mark):
                if base._node is None or isinstance(base._node, AccumulateGrad):
                    raise NotRepeatable("it returns a view of a leaf that it made")
                bases[at] = places[id(base)] = self._add_further(base)
                bases[places[id(base)]] = None
        return bases

    def _input_with(self, node: Node) -> int:
        found = [at for at, each in enumerate(self._before) if each is node]
        if len({id(self._values[at]) for at in found}) != 1:
            raise NotRepeatable(
                "its results' history leads to a tensor that is not among its inputs"
            )
        return found[0]

    def _add_stretch(
        self, graph: _Graph, nodes: list[Node], entries: list[Node], numbers: dict[Node, int]
    ) -> None:
        linked = dict.fromkeys(each for node in nodes for each in graph.links[node])
        sources = [each for each in linked if each in numbers]
        local: dict[Any, int] = {node: at for at, node in enumerate([*sources, *nodes])}
        tensors: dict[int, int] = {}  # by a value's number, its position among the stretch's

        def abstracted(value: Any) -> Any:
            if isinstance(value, Tensor):
                number = self._number_of(value)
                at = tensors.setdefault(number, len(tensors))
                if 0 <= number < self._count:
                    return Saved(at, None, True)
                node = _saved_history(value)
                return Saved(
                    at, node if node is None or isinstance(node, Mark) else local[node], False
                )
            if type(value) is float and self._varies(value):
                return Saved(tensors.setdefault(self._number_of(value), len(tensors)), None, True)
            if type(value) in (tuple, list):
                return type(value)(map(abstracted, value))
            if any(map(self._varies, _held_by(value, seen))):
                raise NotRepeatable("the backward pass of one of its ops keeps a value of its own")
            return value

        templates, seen = [], set[int]()
        for node in nodes:
            edges = tuple(None if each is None else local[each] for each in graph.edges[node])
            if node.rule is None:  # a leaf that nobody outside the call can reach
                templates.append(Template(discard, (), (), node.spec, {}, False))
            elif node.saved is None:
                rule = partial(discard)
                rule.label = node.name()  # type: ignore[attr-defined]
                templates.append(Template(rule, edges, None, node.spec, {}, True))
            else:
                saved = abstracted(node.saved)
                frees = _is_freed_by_use(node) or bool([*_tensors_in(node.saved)])
                rule = abstracted(node.rule)
                templates.append(Template(rule, edges, saved, node.spec, {**vars(node)}, frees))
        stretch = Stretch(templates, [local[each] - len(sources) for each in entries])
        self._stretches.append((stretch, [numbers[each] for each in sources], [*tensors]))

    def _number_of(self, saved: Tensor | float) -> int:
        """Of a saved tensor's or a varying float's value. An alias has `~position` for now."""
        values = self._values
        for at in range(self._count):
            if values[at] is saved:
                return at
        if isinstance(saved, float):
            return self._add_further(saved)
        if type(saved) is not Tensor:
            raise NotRepeatable(f"its backward pass needs a {type(saved).__name__} that it made")
        key = saved._storage, saved._spec, saved._offset
        if key not in self._kept:
            self._kept[key] = self._keep(saved)
        return self._kept[key]

    def _keep(self, saved: Tensor) -> int:
        storage = saved._storage
        sharing = [
            (each._storage is not storage, at)
            for at, each in enumerate(self._values[: self._last_result])
            if isinstance(each, Tensor) and each._storage.origin is storage.origin
            if each._spec.dtype is saved._spec.dtype and (at >= self._count or _holds(each, saved))
        ]
        if not sharing:
            return self._add_further(saved)
        is_twin, at = min(sharing)
        self._aliases.append(
            _Alias(at, saved._spec, saved._offset - self._values[at]._offset, is_twin)
        )
        return ~(len(self._aliases) - 1)


class _Graph:
    """The nodes that a call made and that a backward pass from its results could run."""

    def __init__(self, tops: Sequence[Node], start: int) -> None:
        self._tops, self._start = tops, start
        self.edges: dict[Node, Sequence[Node | None]] = {}
        self.links: dict[Node, list[Node]] = {}  # edges, and the nodes of what a node has saved
        waiting = [*tops]
        while waiting:
            node = waiting.pop()
            if node.order > start and node not in self.edges:
                self.edges[node] = node.edges
                self.links[node] = [] if node.saved is None else _links_of(node)
                waiting += self.links[node]
        for node in self.edges:
            if node.saved is None:  # no pass gets through, so only where it leads matters
                self.edges[node] = self.links[node] = self._beyond(node)
        linked = [*tops, *(each for links in self.links.values() for each in links)]
        self.sources = [*dict.fromkeys(each for each in linked if each not in self.edges)]

    def _beyond(self, freed: Node) -> list[Node]:
        seen, waiting = dict[Node, None](), [freed]
        while waiting:
            for edge in waiting.pop().edges:
                if edge is not None and edge not in seen:
                    seen[edge] = None
                    if not self._is_kept(edge):
                        waiting.append(edge)
        return [*filter(self._is_kept, seen)]

    def _is_kept(self, node: Node) -> bool:
        return node.order < self._start or (node in self.edges and node.spec is not None)

    def stretches(self) -> Iterator[tuple[list[Node], list[Node]]]:
        """Each set of nodes that the same results lead to, with its entries. Sources come first."""
        nodes = sorted(self.edges, key=attrgetter("order"))
        owners = dict.fromkeys([*nodes, *self.sources], 0)  # a bit for each result
        for at, top in enumerate(self._tops):
            owners[top] |= 1 << at
        for node in reversed(nodes):
            for each in self.links[node]:
                owners[each] |= owners[node]
        groups: dict[int, list[Node]] = {}
        for node in nodes:
            if node.rule is join:  # only a tensor's gradient passes between stretches
                owners[node] = owners[node.edges[0]]  # type: ignore[index]
            groups.setdefault(owners[node], []).append(node)
        entries = {*self._tops}
        for node in nodes:
            entries.update(each for each in self.links[node] if owners[each] != owners[node])
        for key in sorted(groups, key=int.bit_count, reverse=True):
            yield groups[key], [each for each in groups[key] if each in entries]


def _links_of(node: Node) -> list[Node]:
    if node.is_custom or type(node.saved) is not tuple:
        raise NotRepeatable(f"its results' backward pass runs the Python code of {node.name()}")
    if node.hooks is not None:
        raise NotRepeatable("it leaves a hook in its results' history")
    saved = map(_saved_history, _tensors_in(node.saved))
    return [each for each in (*node.edges, *saved) if each and not isinstance(each, Mark)]


def _is_freed_by_use(node: Node) -> bool:
    try:
        return check_unchanged(node, node.saved)
    except RuntimeError:
        raise NotRepeatable(f"it overwrites a tensor that {node.name()} needs") from None


def _history_of(result: Tensor) -> Node:
    """A mark, for a view that requires grad only because its base does."""
    node_of(result)
    assert result._node is not None
    return result._node


def _saved_history(saved: Tensor) -> Node | None:
    if saved._base is None:
        return saved._node
    return None if isinstance(_history_of(saved), Mark) else saved._node


def _holds(whole: Tensor, part: Tensor) -> bool:
    outer, inner = span_of(whole), span_of(part)
    return outer.start <= inner.start and inner.stop <= outer.stop


def _tensors_in(saved: Any) -> Iterator[Tensor]:
    if isinstance(saved, Tensor):
        yield saved
    elif type(saved) in (tuple, list):
        for each in saved:
            yield from _tensors_in(each)


def _held_by(value: Any, seen: set[int]) -> Iterator[Any]:
    """The tensors and floats inside a rule or another object, which a template can't exchange."""
    if isinstance(value, Tensor | float):
        yield value
        return
    if id(value) in seen or isinstance(value, type | ModuleType | Spec | int | str):
        return
    seen.add(id(value))
    parts: list[Any]
    if isinstance(value, tuple | list):
        parts = [*value]
    elif isinstance(value, dict):
        parts = [*value.values()]
    elif isinstance(value, FunctionType):
        parts = [*map(_contents, value.__closure__ or ()), *(value.__defaults__ or ())]
    elif isinstance(value, MethodType):
        parts = [value.__self__, value.__func__]
    elif isinstance(value, partial):
        parts = [value.func, value.args, value.keywords]
    else:
        parts = [getattr(value, name, None) for name in getattr(value, "__slots__", ())]
        parts += getattr(value, "__dict__", {}).values()
    for each in parts:
        yield from _held_by(each, seen)


def _contents(cell: Any) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return None
