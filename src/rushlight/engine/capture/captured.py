"""A function whose calls are replayed wherever that is shown to do what running it would.

The first call is observed, to learn which names it uses. Before the next, all that those names reach
is noted; that call is observed and recorded, and becomes a capture: a script of guards and a replay.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from threading import Lock, get_ident
from typing import Any
from weakref import ref

from rushlight.core.plans import Launch
from rushlight.engine.capture.attempt import Args, Attempt, Kwargs, Varying, readable
from rushlight.engine.capture.guards import modes
from rushlight.engine.capture.guards.kinds.opaque import Transparent
from rushlight.engine.capture.guards.operations import MISS
from rushlight.engine.capture.guards.script import Script
from rushlight.engine.capture.guards.shortcut import Shortener
from rushlight.engine.capture.observing.tracer import Observation, observing
from rushlight.engine.capture.recording.record import NotRepeatable, is_recording
from rushlight.engine.capture.replaying import replay
from rushlight.engine.runtime.program import Program

# A try costs as much as a hundred small calls. So a function may run up a debt, which its replays
# pay off; beyond that it waits, four times as long after each further try.
_MOST_CAPTURES = _FREE_TRIES = 8
_PRICE_OF_REFUSAL, _REPLAYS_A_TRY, _FIRST_WAIT, _LONGEST_WAIT = 4, 256, 256, 1 << 18
# Guards that fail cost time too. If few pass while it waits, they rest, twice as long each time.
_TRIAL, _FEWEST_HITS, _LONGEST_REST = 32, 4, 1024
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

    def run_in_full(self, args: Args, kwargs: Kwargs, on_death: Callable[[Any], None]) -> Any:
        """For a call that `quick` has missed, or has not been tried on."""
        result = self.script.run(args, kwargs)
        if result is not MISS and self._shortener and self._lock.acquire(blocking=False):
            try:
                self._earlier_hits = self.hits - self.script.hits
                self._shortenings += 1
                if self._shortenings > _MOST_SHORTENINGS:
                    self._shortener = None
                self.quick = (
                    self._shortener.shorten(args, on_death) if self._shortener else self.script
                )
            finally:
                self._lock.release()
        return result

    def lengthen(self) -> None:
        """Let go of the objects that the short script holds."""
        self._earlier_hits, self.quick = self.hits - self.script.hits, self.script
        if self._shortener:
            self._shortener = Shortener(self.script)

    @property
    def first_try(self) -> Launch:
        return _miss if self._shortener and self.quick is self.script else self.quick.run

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
        self.resting = 0  # the next calls, which are eager without asking any guard
        self._reasons: Counter[str] = Counter()
        self._misses = self._rest = self._replays_before_trial = 0
        self._first: Launch = _miss
        self._observations: list[Observation] = []
        self._varying = Varying()
        self._debt = self._wait = self._paid = self._earlier_replays = 0
        self._idle_reason = ""
        self._trying, self._on_death = Lock(), partial(_lengthen, ref(self))

    @property
    def replays(self) -> int:
        return self._earlier_replays + sum(each.hits for each in self.captures)

    @property
    def reasons(self) -> Counter[str]:
        """For the calls that were not replayed. A rest is counted when it starts."""
        return self._reasons - Counter({self._idle_reason: self.resting})

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if self.resting > 0:
            self.resting -= 1
            return self.run_eagerly(args, kwargs)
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
                result = capture.run_in_full(args, kwargs, self._on_death)
            if result is not MISS:
                self._keep([capture, *[each for each in captures if each is not capture]])
                return result
        if self._wait > 0:
            self._count_miss()
            return self.run_eagerly(args, kwargs)
        reason = "it is inside a recorded call" if is_recording() else modes.obstacle()
        if reason or not (trying := self._trying).acquire(blocking=False):
            self._note(reason or "another thread was recording it")
            return self.run_eagerly(args, kwargs)
        try:
            return self._try(args, kwargs)
        finally:
            trying.release()

    def _count_miss(self) -> None:
        self._misses += 1
        if self._misses >= _TRIAL:
            hits = self.replays - self._replays_before_trial
            self._misses, self._replays_before_trial = 0, self.replays
            self._rest = min(2 * self._rest or _TRIAL, _LONGEST_REST) if hits < _FEWEST_HITS else 0
            self.resting = max(min(self._rest, self._wait - 2), 0)
        self._wait -= 1 + self.resting
        self._reasons[self._idle_reason] += 1 + self.resting

    def _keep(self, captures: list[Capture]) -> None:
        kept = captures[:_MOST_CAPTURES]
        dropped = [each for each in self.captures if not any(each is other for other in kept)]
        self._earlier_replays += sum(each.hits for each in dropped)
        self.captures, self._first = kept, kept[0].first_try if kept else _miss

    def _note(self, reason: str) -> str:
        if reason not in self._reasons and len(self._reasons) >= _MOST_REASONS:
            reason = "other reasons"
        self._reasons[reason] += 1
        return reason

    def _try(self, args: Args, kwargs: Kwargs) -> Any:
        why = f"{readable(self.captures[0].script.stopped_at())} changed" if self.captures else ""
        attempt = Attempt(self.function, args, kwargs)
        price, known = 1, self._observations
        try:
            with self.running():
                result = attempt.run(known, self._varying, self.fullgraph)
        except BaseException:
            attempt.let_go()
            self._charge(price, self._note("it raised an exception"))
            raise
        self._observations = [attempt.observation, *known[:1]]
        try:
            if made := attempt.capture(result, self.bind):
                self._keep([Capture(*made), *self.captures])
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
            if excess:  # they have had a whole wait in which to be used
                self._keep([*self.captures[:1], *[x for x in self.captures[1:] if x.hits]])


def _lengthen(function: ref[Captured], dead_argument: object) -> None:
    if (captured := function()) is not None:
        for capture in captured.captures:
            capture.lengthen()
        captured._keep(captured.captures)


def _miss(args: Args, kwargs: Kwargs) -> Any:
    return MISS
