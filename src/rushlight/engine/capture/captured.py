"""A function whose calls are replayed wherever that is shown to do what running it would.

The first call is observed, to learn which names it uses. Before the next, all that those names reach
is noted; that call is observed and recorded, and becomes a capture: a script of guards and a replay.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from threading import Lock, get_ident
from typing import Any

from rushlight.core.plans import Launch
from rushlight.core.tensor import Tensor, make
from rushlight.engine.capture import flow, modes, replay, trust
from rushlight.engine.capture.history import History
from rushlight.engine.capture.names import Names
from rushlight.engine.capture.observing import Observation, observing
from rushlight.engine.capture.record import NotRepeatable, Recording, is_recording
from rushlight.engine.capture.results import Changes, Results
from rushlight.engine.capture.script import MISS, Op, Script
from rushlight.engine.capture.shortcut import Shortener
from rushlight.engine.capture.snapshot import Snapshot, Unseen
from rushlight.engine.capture.walk import Transparent, Walk
from rushlight.engine.graph.nodes import Hooks, Mark
from rushlight.engine.graph.recording import node_of
from rushlight.engine.runtime.program import Program

Args = tuple[Any, ...]
Kwargs = dict[str, Any]

# A try costs as much as a hundred small calls. So a function may run up a debt, which its replays
# pay off; beyond that it waits, four times as long after each further try.
_MOST_CAPTURES = _FREE_TRIES = 8
_PRICE_OF_REFUSAL, _REPLAYS_A_TRY, _FIRST_WAIT, _LONGEST_WAIT = 4, 256, 256, 1 << 18
_MOST_REASONS, _MOST_SHORTENINGS = 16, 8


class Capture:
    """One way through the function. `quick` is its script, shortened once it has been used."""

    def __init__(self, script: Script, program: Program, launch: Launch, arguments: str) -> None:
        self.program, self.launch = program, launch  # the program is as recorded
        self.arguments = arguments  # in words
        self.script = self.quick = script
        self._shortener: Shortener | None = Shortener(script)
        self._shortenings = self._earlier_hits = 0
        self._lock = Lock()

    @property
    def hits(self) -> int:
        own = 0 if self.quick is self.script else self.quick.hits
        return self.script.hits + self._earlier_hits + own

    def run_in_full(self, args: Args, kwargs: Kwargs) -> Any:
        """For a call that `quick` has missed, or has not been tried on."""
        result = self.script.run(args, kwargs)
        if result is not MISS and self._shortener and self._lock.acquire(blocking=False):
            try:
                self._earlier_hits = self.hits - self.script.hits
                self._shortenings += 1
                if self._shortenings > _MOST_SHORTENINGS:
                    self._shortener = None
                self.quick = self._shortener.shorten() if self._shortener else self.script
            finally:
                self._lock.release()
        return result

    @property
    def first_try(self) -> Launch:
        return _miss if self._shortener and not self._shortenings else self.quick.run

    @property
    def has_second_try(self) -> bool:
        return self._shortener is not None


class Captured(Transparent):
    """A subclass may override `run_eagerly`, `running` and `bind`."""

    def __init__(self, function: Callable[..., Any], fullgraph: bool = False) -> None:
        self.function, self.fullgraph = function, fullgraph
        self.reset()

    def reset(self) -> None:
        self.captures: list[Capture] = []  # the latest to be used is first
        self.refusal: str | None = None  # why the last try made no capture
        self.reasons: Counter[str] = Counter()  # for the calls that were not replayed
        self._first: Launch = _miss
        self._observations: list[Observation] = []
        self._debt = self._wait = self._paid = self._earlier_replays = 0
        self._idle_reason = ""
        self._trying = Lock()

    @property
    def replays(self) -> int:
        return self._earlier_replays + sum(each.hits for each in self.captures)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        result = self._first(args, kwargs)
        return self._otherwise(args, kwargs) if result is MISS else result

    def run_eagerly(self, args: Args, kwargs: Kwargs) -> Any:
        """A call that is neither replayed nor observed."""
        with self.running():
            return self.function(*args, **kwargs)

    @contextmanager
    def running(self) -> Iterator[None]:
        """Is entered around each call that runs the function's own code."""
        yield

    def bind(self, program: Program) -> Launch:
        return replay.bind(program)

    def _otherwise(self, args: Args, kwargs: Kwargs) -> Any:
        if observing and get_ident() in observing:
            return self.function(*args, **kwargs)
        captures = self.captures
        for capture in captures:
            result = MISS if capture is captures[0] else capture.first_try(args, kwargs)
            if result is MISS and capture.has_second_try:
                result = capture.run_in_full(args, kwargs)
            if result is not MISS:
                self._keep([capture, *[each for each in captures if each is not capture]])
                return result
        if self._wait > 0:
            self._wait -= 1
            self.reasons[self._idle_reason] += 1
            return self.run_eagerly(args, kwargs)
        reason = "it is inside a recorded call" if is_recording() else modes.obstacle()
        if reason or not (trying := self._trying).acquire(blocking=False):
            self._note(reason or "another thread was recording it")
            return self.run_eagerly(args, kwargs)
        try:
            return self._try(args, kwargs)
        finally:
            trying.release()

    def _keep(self, captures: list[Capture]) -> None:
        kept = captures[:_MOST_CAPTURES]
        dropped = [each for each in self.captures if not any(each is other for other in kept)]
        self._earlier_replays += sum(each.hits for each in dropped)
        self.captures, self._first = kept, kept[0].first_try if kept else _miss

    def _note(self, reason: str) -> str:
        if reason not in self.reasons and len(self.reasons) >= _MOST_REASONS:
            reason = "other reasons"
        self.reasons[reason] += 1
        return reason

    def _try(self, args: Args, kwargs: Kwargs) -> Any:
        why = f"{_readable(self.captures[0].script.stopped_at())} changed" if self.captures else ""
        attempt = _Attempt(self, args, kwargs)
        price, known = 1, self._observations
        try:
            with self.running():
                result = attempt.run(known)
        except BaseException:
            self._charge(price, self._note("it raised an exception"))
            raise
        self._observations = [attempt.observation, *known[:1]]
        try:
            if capture := attempt.capture(result):
                self._keep([capture, *self.captures])
                self.refusal = None
            reason = self._note(why or "it was being observed and recorded")
        except NotRepeatable as refusal:
            self.refusal, price = str(refusal), _PRICE_OF_REFUSAL
            reason = self._note(self.refusal)
            if self.fullgraph:
                raise NotRepeatable(f"fullgraph=True, but {self.refusal}") from None
        finally:
            attempt.let_go()
        self._charge(price if known else 0, reason)
        return result

    def _charge(self, price: int, reason: str) -> None:
        earned, left = divmod(self.replays - self._paid, _REPLAYS_A_TRY)
        self._paid, self._debt = self.replays - left, max(self._debt - earned, 0) + price
        if self._debt >= _FREE_TRIES:
            self._debt = min(self._debt, _FREE_TRIES + 6 * _PRICE_OF_REFUSAL)
            excess = (self._debt - _FREE_TRIES) * 2 // price
            self._wait, self._idle_reason = min(_FIRST_WAIT << excess, _LONGEST_WAIT), reason
            self._keep([*self.captures[:1], *[each for each in self.captures[1:] if each.hits]])


_REPLAY = "a branch on a tensor's values, or which tensors share memory,"


def _miss(args: Args, kwargs: Kwargs) -> Any:
    return MISS


class _Attempt:
    """One observed call. It is recorded too, if earlier ones have shown what it will reach."""

    def __init__(self, owner: Captured, args: Args, kwargs: Kwargs) -> None:
        self.owner, self.args, self.kwargs = owner, args, kwargs
        self.observation, self.snapshot = Observation(), Snapshot()
        self.recording: Recording | None = None
        self.is_first = True
        self._passed: list[str] = []  # the inputs with history through which a gradient went
        self._holders: list[object] = [self.snapshot]

    def let_go(self) -> None:
        """These lie in cycles, which would keep the call's tensors until a full collection."""
        for each in self._holders:
            vars(each).clear()

    def run(self, known: list[Observation]) -> Any:
        function, self.known, self.is_first = self.owner.function, known, not known
        if self.is_first and not self.owner.fullgraph:
            with self.observation.watching():
                return function(*self.args, **self.kwargs)
        self.before = self._walk(Names(*known, is_generous=True))
        self.snapshot.is_frozen = not self.is_first
        inputs = [each.tensor for each in self.before.inputs]
        self.recording = Recording([make(x._spec, x._storage, x._offset) for x in inputs], True)
        self.history = History(inputs)
        with (
            modes.without_earlier_casts(),
            self._noting_gradients(),
            self.recording.listening(),
            self.observation.watching(),
        ):
            return function(*self.args, **self.kwargs)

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
        function = self.owner.function
        while True:
            walk = Walk(names, self.snapshot, Script())
            self._holders.append(walk)
            modes.guard_watchers(walk.script)
            walk.arguments(function, self.args, self.kwargs)
            modes.guard(walk)
            walk.script.add(Op.LOAD, walk.script.constant(function))
            walk.visit(getattr(function, "__name__", "self"), function)
            walk.scopes()
            walk.finish()
            if not walk.has_new_names:
                return walk

    def capture(self, result: Any) -> Capture | None:
        """None if another call must be watched first. Raises NotRepeatable if that won't help."""
        recording = self.recording
        if recording is None:
            return None
        names = Names(self.observation)
        if recording.refusal and not (self.is_first and "reads" not in recording.refusal):
            raise NotRepeatable(recording.refusal)
        if names.trouble and not self.is_first:
            raise NotRepeatable(names.trouble)
        if recording.reads and not flow.are_only_returned(self.observation, len(recording.reads)):
            raise NotRepeatable(
                f"it uses a number that it reads from a tensor ({recording.read_at})"
            )
        try:
            walk = self._walk(names)
        except Unseen:
            return None
        if walk.refusal:
            raise NotRepeatable(_with_line(*walk.refusal, names))
        if self.is_first:
            return None
        if self._passed:
            raise NotRepeatable(f"its backward pass goes into the history of {self._passed[0]}")
        for key, run in names.codes.items():
            if key not in walk.reached_code and not trust.is_own_file(run.code.co_filename):
                place = f"{run.code.co_filename}:{run.code.co_firstlineno}"
                raise NotRepeatable(
                    f"it runs {run.code.co_name} by a way that is not known ({place})"
                )
        if len(walk.inputs) < len(self.before.inputs):  # the program takes them all
            try:
                walk = self._walk(Names(self.observation, *self.known, is_generous=True))
            except Unseen:
                return None
        try:
            self._holders.append(results := Results(walk, result, recording.reads))
            return self._finish(walk, recording, results)
        except Changes as change:
            raise NotRepeatable(_with_line("it changes", change.path, names)) from None

    def _finish(self, walk: Walk, recording: Recording, results: Results) -> Capture | None:
        tops = [
            node for each in results.outputs if isinstance(each, Tensor) if (node := node_of(each))
        ]
        leaves = [*results.new_leaves, *(walk.inputs[at].tensor for at in results.toggled)]
        if tops and leaves and _leads_to(tops, leaves):
            raise NotRepeatable("its results' history leads to a leaf that it made")
        self.history.forget(
            [
                at
                for at, each in enumerate(self.before.inputs)
                if any(each.tensor is x for x in leaves)
            ]
        )
        has_history = self.history.read(results.outputs, recording)
        program = recording.program([*results.outputs, *self.history.further])
        self.history.further.clear()
        launch, script = self.owner.bind(program), walk.script
        inputs = [walk.refs[id(each.tensor)] for each in self.before.inputs]
        script.subject = _REPLAY
        outputs = script.call(launch, *inputs)
        script.add(Op.IS_NOT, script.constant(replay.EAGER))

        def attach() -> None:
            if has_history:
                script.call(self.history.attach, script.tuple_of(inputs), outputs)

        script.add(Op.RETURN, results.write(outputs, attach))
        script.seal()
        arguments = [*self.args, *self.kwargs.values()]
        shown = (str(x._spec) if isinstance(x, Tensor) else type(x).__name__ for x in arguments)
        return Capture(script, program, launch, ", ".join(shown))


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


def _readable(path: str) -> str:
    return re.sub(r"\._(?:modules|parameters|buffers)\['(\w+)'\]", r".\1", path)


def _with_line(reason: str, path: str, names: Names) -> str:
    """With the line of the user's that names the end of the path."""
    path = _readable(path)
    lines = (
        names.lines[each] for each in reversed(re.findall(r"\w+", path)) if each in names.lines
    )
    line = next(lines, None)
    return f"{reason} {path}".strip() + (f" ({line})" if line else "")
