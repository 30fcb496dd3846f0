"""Writes the launcher's table for a kernel on any device, and settles what the launcher hands over."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, NoReturn

from rushlight.core import storage
from rushlight.core.plans import Launch, charge
from rushlight.core.spec import Spec
from rushlight.core.tensor import Tensor, key_of, span_of
from rushlight.engine.planning.conjugated import run_resolved
from rushlight.engine.runtime import launcher, native
from rushlight.engine.runtime.objects import BYTES_HEADER
from rushlight.engine.runtime.program import Action, Call, Recipe

_NUMBERS = {float: launcher.FLOAT, int: launcher.INTEGER, bool: launcher.TRUTH}


class About(NamedTuple):
    """What the launches of one template mostly share."""

    name: str
    results: int
    in_place: bool
    recipe: Recipe
    refused: Callable[..., NoReturn] | None = None
    may_overwrite: tuple[int, ...] = ()
    kept: Any = None


class Table(native.Table):
    """The launcher calls its table with whatever it can't settle itself."""

    kept: tuple[Any, ...]  # an About, then the results and the operands

    def snapshot(self, tensor: Tensor) -> Tensor:
        """A copy of the same spec, whatever its strides."""
        raise NotImplementedError

    def stopped(self, status: int, *arguments: Any) -> Any:
        """What to do when the kernel has returned that status."""
        raise NotImplementedError

    @property
    def about(self) -> About:
        return self.kept[0]

    @property
    def call(self) -> Call:
        about, *specs = self.kept
        return Call(about.name, specs[: about.results], specs[about.results :], about.in_place)

    def action(self) -> Action:
        about = self.about
        refuses = about.refused is not None
        return Action(
            "kernel", self.launch(), self.call, about.recipe, None, refuses, about.may_overwrite
        )

    def __call__(self, problem: int, *arguments: Any) -> Any:
        if problem > 0:
            return self.stopped(problem, *arguments)
        call = self.call
        if problem == launcher.OVERLAP:
            targets, operands = arguments[: len(call.results)], arguments[len(call.results) :]
            spans = [span_of(target) for target in targets]

            def apart(operand: Any) -> Any:
                own = span_of(operand) if isinstance(operand, Tensor) else range(0)
                meets = any(own.start < span.stop and span.start < own.stop for span in spans)
                return self.snapshot(operand) if meets else operand

            return self.launch()(*targets, *map(apart, operands))
        if problem == launcher.CONJUGATED:
            written = len(call.results) * call.in_place
            return run_resolved(self.launch(), written, *arguments)
        if problem == launcher.PROTECTED:
            raise storage.read_only_error()
        for argument in arguments:
            getattr(argument, "_storage", None)  # a tensor that has no memory raises, and says why
        found = [key_of(argument) for argument in arguments]
        raise RuntimeError(f"{call.name}: planned for {call.operands}, but launched with {found}")


def first_words(allocate: Launch, large: int) -> tuple[int, ...]:
    """The launcher's words up to `LARGE`, which all of a device's tables share."""
    return id(storage.clock), id(allocate), id(storage.READ_ONLY), large


def bound(
    cls: type[Table],
    about: About,
    call: Call,
    words: list[int],
    elementwise: bool,
    sizes: Iterable[int],
) -> Launch:
    """`words` are the launcher's up to `ITEMS`."""
    everything = (*call.results, *call.operands)
    written = len(call.results) if call.in_place else 0
    words += (len(call.results) - written, written, written + len(call.operands), elementwise)
    for each in everything:
        if isinstance(each, Spec):
            itemsize = each.dtype.itemsize
            low = each.first * itemsize
            words += (id(each), itemsize, low, low + each.nbytes)
        else:
            words += (_NUMBERS[each], 0, 0, 0)
    words += sizes
    charge(8 * len(words))
    return native.builtin(native.table(words, (about, *everything), cls), launcher.launch)


class Job(NamedTuple):
    """What a launch runs, for a caller that has made the frame itself."""

    code: int
    sizes: int  # their address, in the launch's own table
    items: int
    pieces: int
    is_long: bool
    elementwise: bool


def job_of(action: Action) -> Job:
    table, call = action.run.__self__, action.call  # type: ignore[attr-defined]
    words = memoryview(table).cast("q")
    first = launcher.HEADER_WORDS + launcher.ENTRY_WORDS * (len(call.results) + len(call.operands))
    return Job(
        words[launcher.KERNEL],
        id(table) + BYTES_HEADER + 8 * first,
        words[launcher.ITEMS],
        words[launcher.PIECES],
        bool(words[launcher.SHARE]),
        bool(words[launcher.ELEMENTWISE]),
    )
