"""Finds the op whose gradient first holds a NaN."""

from __future__ import annotations

import traceback
import warnings
from collections.abc import Sequence
from typing import Any

from rushlight.core.tensor import Tensor, alias
from rushlight.engine.graph import backward
from rushlight.engine.graph.nodes import Gradients, Needs, Node, observers

_check_nan = True


def is_anomaly_enabled() -> bool:
    """Whether anomaly detection is on."""
    return backward.supervisor is not None


def is_anomaly_check_nan_enabled() -> bool:
    """Whether anomaly detection looks for NaNs."""
    return _check_nan


def set_anomaly_enabled(enabled: bool, check_nan: bool = True) -> None:
    """Turn anomaly detection on or off, for all threads."""
    global _check_nan
    _check_nan = check_nan
    if enabled and not is_anomaly_enabled():
        observers.append(_note_origin)
    elif not enabled and is_anomaly_enabled():
        observers.remove(_note_origin)
    backward.supervisor = _supervised if enabled else None


def _note_origin(node: Node) -> None:
    frames = [
        (frame, line)
        for frame, line in traceback.walk_stack(None)
        if not frame.f_globals.get("__name__", "").startswith(
            ("rushlight.autograd", "rushlight.engine")
        )
    ]
    node.metadata["traceback_"] = traceback.StackSummary.extract(reversed(frames)).format()


def _supervised(node: Node, grad: Any, needs: Needs, saved: Any) -> Sequence[Any]:
    assert node.rule is not None
    try:
        grads: Sequence[Any] = node.rule(grad, needs, *saved)
        for at, (edge, each) in enumerate(zip(needs, grads, strict=False)):
            if _check_nan and edge and not isinstance(each, Gradients) and _has_nan(each):
                raise RuntimeError(
                    f"Function '{node.name()}' returned nan values in its {at}th output."
                )
    except Exception:
        origin = "".join(node.metadata.get("traceback_", ["  (before anomaly detection was on)"]))
        warnings.warn(f"Error detected in {node.name()}, recorded at:\n{origin}", stacklevel=2)
        raise
    return grads


def _has_nan(grad: Tensor | None) -> bool:
    return grad is not None and bool(alias(grad).isnan().any())


class set_detect_anomaly:
    """Turn anomaly detection on or off from now on, or for a `with` block."""

    def __init__(self, mode: bool, check_nan: bool = True) -> None:
        self._before = is_anomaly_enabled(), _check_nan
        set_anomaly_enabled(mode, check_nan)

    def __enter__(self) -> None:
        pass

    def __exit__(self, *exception: object) -> None:
        set_anomaly_enabled(*self._before)


class detect_anomaly(set_detect_anomaly):
    """In this block, a gradient with a NaN raises, and a warning shows where its op was called."""

    def __init__(self, check_nan: bool = True) -> None:
        self.check_nan = check_nan

    def __enter__(self) -> None:
        super().__init__(True, self.check_nan)
