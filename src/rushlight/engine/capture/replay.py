"""Turns a recorded program into the launch that replays it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from rushlight.core.plans import Launch
from rushlight.engine.capture.fusion.optimiser import optimised
from rushlight.engine.runtime import runner
from rushlight.engine.runtime.program import Program

EAGER = None  # a launch's answer when it has done nothing, and the call must run eagerly


def bind(program: Program, optimise: Callable[[Program], Program] = optimised) -> Launch:
    """`launch(*inputs)` gives the tuple of outputs, which have no history, or EAGER.

    It checks the inputs' specs, that they share memory as the recorded ones did, and that those it
    writes are writable and apart from the others. It answers EAGER if not, or if a step fails.
    """
    run = runner.bind(optimise(program)._replace(terms=program.terms))

    def launch(*inputs: Any) -> Any:
        return run(*inputs)

    return launch
