"""Says in plain words what a compiled function's calls did."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from textwrap import indent

from rushlight.engine.capture.captured import Capture, Captured
from rushlight.engine.capture.fusion.optimiser import optimised
from rushlight.engine.capture.parts import Compiled
from rushlight.engine.runtime.program import Program

_MOST_NOTES = 12


def explained(compiled: Compiled) -> str:
    text = _account(compiled, "was replayed whole")
    parts = Counter(_account(each, "was replayed") for each in compiled.parts)
    if parts:
        text += "\nThese parts of it were compiled on their own:"
    for account, count in parts.items():
        text += "\n" + indent(f"({count} times) " * (count > 1) + account, "  ")
    return text


def _account(captured: Captured, verdict: str) -> str:
    function, replays = captured.function, captured.replays
    name = getattr(function, "__qualname__", type(function).__name__)
    calls = replays + captured.reasons.total()
    if not calls:
        return f"{name} has not been called."
    if replays:
        lines = [f"{name} {verdict} in {replays} of {_counted(calls, 'call')}."]
    else:
        lines = [f"{name} ran eagerly in {_counted(calls, 'call')}."]
    for reason, count in captured.reasons.most_common():
        lines.append(f"  {_counted(count, 'call')} ran eagerly because {reason}.")
    for capture in captured.captures:
        lines += _lines_of(capture)
    return "\n".join(lines)


def _lines_of(capture: Capture) -> Iterator[str]:
    notes: list[str] = []
    before, after = _steps_in(capture.program), _steps_in(optimised(capture.program, notes))
    yield (
        f"  For ({capture.arguments}), {_counted(capture.hits, 'replay')} of "
        f"{_counted(after, 'step')}, from {before} recorded{':' if notes else '.'}"
    )
    yield from (f"    {each}" for each in notes[:_MOST_NOTES])
    if len(notes) > _MOST_NOTES:
        yield f"    and {len(notes) - _MOST_NOTES} more"


def _steps_in(program: Program) -> int:
    return sum(step.action.kind != "view" for step in program.steps)


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"
