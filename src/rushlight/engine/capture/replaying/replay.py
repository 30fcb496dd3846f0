"""Turns a recorded program into the launch that replays it."""

from __future__ import annotations

from collections.abc import Callable

from rushlight.core.plans import Launch
from rushlight.engine import backend
from rushlight.engine.capture import hoisting
from rushlight.engine.capture.fusion.optimiser import optimised
from rushlight.engine.capture.replaying import tables
from rushlight.engine.capture.replaying.lowering import Lowered, hosts_first, parts_in
from rushlight.engine.capture.replaying.undoing import checks_first
from rushlight.engine.runtime.program import Program

EAGER = None  # a launch's answer when it has done nothing, and the call must run eagerly


def bind(program: Program, optimise: Callable[[Program], Program] = optimised) -> Launch:
    """`launch(*inputs)` gives the tuple of outputs, which have no history, or EAGER.

    It checks the inputs' specs, that they share memory as the recorded ones did, and that those it
    writes are writable and apart from the others. It answers EAGER if not, or if a step fails.
    Raises NotRepeatable if being ready to undo the steps would cost too much.
    """
    terms = program.terms
    program = hosts_first(optimise(program))._replace(terms=terms)
    lowered = Lowered(program)
    values = [each for work in lowered.works for each in (*work.operands, *work.results)]
    devices = {part.spec.device for part in parts_in(values)}
    lowered.works = checks_first(lowered.works)
    if not all(backend.traits(each).is_synchronous for each in devices):
        from rushlight.engine.capture.replaying import queued  # few programs need it

        return queued.bind(lowered, terms)
    hoisted = hoisting.hoist(lowered, terms)
    launch = tables.bind(lowered, terms)
    return hoisting.Prepared(hoisted, launch) if hoisted else launch
