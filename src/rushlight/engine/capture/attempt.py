"""Runs one call under watch, and makes a script of it if all that it did can be done again."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

from rushlight.core.plans import Launch
from rushlight.core.tensor import Tensor, alias
from rushlight.engine.capture import hoisting
from rushlight.engine.capture.autograd.history import History
from rushlight.engine.capture.guards import modes
from rushlight.engine.capture.guards.kinds import arguments, namespaces
from rushlight.engine.capture.guards.operations import Op
from rushlight.engine.capture.guards.results import Changes, Results
from rushlight.engine.capture.guards.script import Script
from rushlight.engine.capture.guards.snapshot import Snapshot, Unseen
from rushlight.engine.capture.guards.walk import Walk
from rushlight.engine.capture.observing import bytecode, trust
from rushlight.engine.capture.observing.floats import Following
from rushlight.engine.capture.observing.names import Names
from rushlight.engine.capture.observing.tracer import Observation
from rushlight.engine.capture.recording.record import NotRepeatable, Recording
from rushlight.engine.capture.replaying import replay
from rushlight.engine.graph.nodes import Hooks, Mark
from rushlight.engine.graph.recording import node_of
from rushlight.engine.runtime.program import Program

Args = tuple[Any, ...]
Kwargs = dict[str, Any]

_REPLAY = "a branch on a tensor's values, or which tensors share memory,"


class Made(NamedTuple):
    script: Script
    program: Program
    launch: Launch
    arguments: str


class Varying:
    """Which floats have had different values in a function's recorded calls."""

    def __init__(self) -> None:
        self._first: dict[str, str] = {}  # by path; empty once another has been seen

    def among(self, floats: dict[str, float]) -> list[float]:
        for path, number in floats.items():
            if self._first.setdefault(path, number.hex()) != number.hex():
                self._first[path] = ""
        return [number for path, number in floats.items() if not self._first[path]]


class Attempt:
    """One observed call. It is recorded too, if earlier ones have shown what it will reach."""

    def __init__(self, function: Callable[..., Any], args: Args, kwargs: Kwargs) -> None:
        self.function, self.args, self.kwargs = function, args, kwargs
        self.observation, self.snapshot = Observation(), Snapshot()
        self.recording: Recording | None = None
        self.following: Following | None = None
        self.is_first = True
        self._passed: list[str] = []  # the inputs with history through which a gradient went
        self._holders: list[object] = [self.snapshot]

    def let_go(self) -> None:
        """These lie in cycles, which would keep the call's tensors until a full collection."""
        for each in self._holders:
            vars(each).clear()

    def run(self, known: list[Observation], varying: Varying, is_strict: bool) -> Any:
        """If strict, even a first call is recorded, so that a refusal comes at once."""
        self.known, self.is_first = known, not known
        with ExitStack() as blocks:
            if known or is_strict:
                self._start_recording(blocks, varying)
            with self.observation.watching():
                return self.function(*self.args, **self.kwargs)

    def _start_recording(self, blocks: ExitStack, varying: Varying) -> None:
        try:
            self.before = self._walk(Names(*self.known, is_generous=True))
            inputs = [each.tensor for each in self.before.inputs]
            numbers = self._follow(varying.among(self.before.floats))
            # Aliases keep their memory if the call assigns to an input's `data`.
            self.recording = Recording([*map(alias, inputs), *numbers], may_read=True)
            self.history = History([*inputs, *numbers])
        except Exception as error:  # an odd object must not stop the call
            self.recording, self.observation.trouble = None, _unexpected(error)
            return
        self.snapshot.is_frozen = not self.is_first
        modes.forget_casts()
        blocks.enter_context(self._noting_gradients())
        blocks.enter_context(self.recording.listening())

    def _follow(self, floats: list[float]) -> list[float]:
        """The program's further inputs."""
        if not floats:
            return []
        self.observation = self.following = Following(floats, modes.are_ops_plain)
        self.following.start_with([*self.args, *self.kwargs.values()])
        return [each.number for each in self.following.roots.values()]

    @contextmanager
    def _noting_gradients(self) -> Iterator[None]:
        """A backward pass that goes into an input's history runs nodes that no guard covers."""
        marked = []
        for path, _, _, before in self.before.inputs:
            node = before.node
            if node is not None and node.rule is not None and not isinstance(node, Mark):
                earlier, hooks = node.hooks, node.own_hooks()
                hooks.before[-1] = lambda grads, path=path: self._passed.append(path)
                marked.append((node, earlier, hooks))
        try:
            yield
        finally:
            for node, earlier, hooks in reversed(marked):
                hooks.before.pop(-1, None)
                if earlier is None and vars(hooks) == vars(Hooks()):
                    node.hooks = None

    def _walk(self, names: Names) -> Walk:
        function = self.function
        while True:
            walk = Walk(names, self.snapshot, Script(), self.following)
            self._holders.append(walk)
            modes.guard_watchers(walk.script)
            arguments.visit(walk, function, self.args, self.kwargs)
            modes.guard(walk)
            walk.script.add(Op.LOAD, walk.script.constant(function))
            walk.visit(getattr(function, "__name__", "self"), function)
            namespaces.scopes(walk)
            walk.finish()
            if not walk.is_outdated:
                return walk

    def capture(self, result: Any, bind: Callable[[Program], Launch]) -> Made | None:
        """None if another call must be watched first. Raises NotRepeatable if that won't help."""
        if self.recording is None:
            if self.observation.trouble and not self.is_first:
                raise NotRepeatable(self.observation.trouble)
            return None
        if self.following:
            self.following.finish()
        names = Names(self.observation)
        try:
            walk = self._checked_walk(names, self.recording)
            if self.is_first:
                return None
            self._holders.append(results := Results(walk, result, self.recording.reads))
            return self._finish(walk, self.recording, results, bind)
        except Unseen:
            return None
        except Changes as change:
            raise NotRepeatable(_with_line("it changes", change.path, names)) from None
        except NotRepeatable:
            raise
        except Exception as error:  # the call has been made, so its result must be returned
            raise NotRepeatable(_unexpected(error)) from error

    def _checked_walk(self, names: Names, recording: Recording) -> Walk:
        """A first call sets things up, so only what would surely come again counts against it."""
        if recording.refusal and (not self.is_first or "values" in recording.refusal):
            raise NotRepeatable(recording.refusal)
        if recording.reads and not bytecode.are_only_returned(
            self.observation, len(recording.reads)
        ):
            raise NotRepeatable(
                f"it uses a number that it reads from a tensor ({recording.read_at})"
            )
        if names.trouble and not self.is_first:
            raise NotRepeatable(names.trouble)
        if self._passed:
            raise NotRepeatable(f"its backward pass goes into the history of {self._passed[0]}")
        walk = self._walk(names)
        if walk.refusal:
            raise NotRepeatable(_with_line(*walk.refusal, names))
        for key, (code, *_) in () if self.is_first else names.codes.items():
            if key not in walk.reached_code and not trust.is_own_file(code.co_filename):
                place = f"{code.co_filename}:{code.co_firstlineno}"
                raise NotRepeatable(f"it runs {code.co_name} by a way that is not known ({place})")
        if len(walk.inputs) < len(self.before.inputs):  # the program takes them all
            return self._walk(Names(self.observation, *self.known, is_generous=True))
        return walk

    def _finish(
        self, walk: Walk, recording: Recording, results: Results, bind: Callable[[Program], Launch]
    ) -> Made:
        tops = [
            node for each in results.outputs if isinstance(each, Tensor) if (node := node_of(each))
        ]
        leaves = [*results.new_leaves, *(walk.inputs[at].tensor for at in results.toggled)]
        if tops and leaves and _leads_to(tops, leaves):
            raise NotRepeatable("its results' history leads to a leaf that it made")
        changed, before = {*map(id, leaves)}, [each.tensor for each in self.before.inputs]
        self.history.forget([at for at, each in enumerate(before) if id(each) in changed])
        has_history = self.history.read(results.outputs, recording)
        program = recording.program([*results.outputs, *self.history.further])
        self.history.further.clear()
        if not has_history:
            since = (self.known[0] if self.known else self.observation).start
            program = hoisting.with_weights(program, self.before.inputs, results.outputs, since)
        taken = self.history.taken() if has_history else set()
        replaced = [at for at, each in enumerate(before) if results.drops(each) and at not in taken]
        program = program._replace(terms=program.terms._replace(replaced=replaced))
        launch, script = bind(program), walk.script
        inputs = [walk.refs[id(each)] for each in before]
        for key, term in self.following.roots.items() if self.following else ():
            inputs.append(walk.operands.get(key) or script.constant(term.number))
        script.subject = _REPLAY
        outputs = script.call(launch, *inputs)
        script.add(Op.IS_NOT, script.constant(replay.EAGER))

        def attach() -> None:
            if has_history:
                script.call(self.history.attach, script.tuple_of(inputs), outputs)

        script.add(Op.RETURN, results.write(outputs, attach))
        script.seal()
        given = [*self.args, *self.kwargs.values()]
        shown = (str(x._spec) if isinstance(x, Tensor) else type(x).__name__ for x in given)
        return Made(script, program, launch, ", ".join(shown))


def _leads_to(tops: list[Any], leaves: list[Tensor]) -> bool:
    """Whether a backward pass could still get from one to the other."""
    wanted = {id(each) for each in leaves}
    waiting, seen = [*tops], {*tops}
    while waiting:
        node = waiting.pop()
        if node.rule is None and id(getattr(node, "variable", None)) in wanted:
            return True
        further = {*node.edges} - seen - {None} if node.saved is not None else set()
        seen |= further
        waiting += further
    return False


def _unexpected(error: Exception) -> str:
    return f"examining it raised {type(error).__name__}: {error}"


def readable(path: str) -> str:
    return re.sub(r"\._(?:modules|parameters|buffers)\['(\w+)'\]", r".\1", path)


def _with_line(reason: str, path: str, names: Names) -> str:
    """With the line of the user's that names the end of the path."""
    path = readable(path)
    lines = (
        names.lines[each] for each in reversed(re.findall(r"\w+", path)) if each in names.lines
    )
    line = next(lines, None)
    return f"{reason} {path}".strip() + (f" ({line})" if line else "")
