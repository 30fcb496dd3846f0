"""Between a recorded program's routines and the kernels that do their work."""

from __future__ import annotations

from typing import Any

from rushlight.core.spec import Spec
from rushlight.core.tensor import Tensor
from rushlight.engine import backend
from rushlight.engine.runtime import tracing
from rushlight.engine.runtime.program import Action, Call, Routine

# These routines refuse no values and draw no numbers.
_PURE = (
    "map.",
    "reduce.",
    "matmul.",
    "conv.",
    "epilogue.",
    "softmax.",
    "normalization.",
    "launch.",
)


class Differs(Exception):
    """A replay has met something other than what was recorded."""


def planned(path: str, call: Call, *options: Any, **named: Any) -> Action:
    """`backend.plan`, as a step's action."""
    launch = backend.plan(path, call, *options, **named)
    action: Action = tracing.marked(launch, call, Routine(path, options, named)).action  # type: ignore[attr-defined]
    return action


def check(spec: Spec, expected: bool) -> Action:
    """The step that stands for Python's reading a truth from a tensor."""
    read = backend.plan("map.item", Call("item", [bool], [spec]))

    def run(tensor: Tensor) -> None:
        if read(tensor) is not expected:
            raise Differs

    return Action("check", run, Call("check", [], [spec]), (read, expected))


def has_effects(action: Action) -> bool:
    """Whether a step may do more than give its results and write its destinations: raise, or draw."""
    if action.kind == "view":
        return False
    return action.routine is None or not action.routine.path.startswith(_PURE)
