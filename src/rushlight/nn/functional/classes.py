"""Losses over classes."""

from __future__ import annotations

from typing import Any


def cross_entropy(input: Any, target: Any) -> Any:
    """The mean negative log-probability of the target classes."""
    return -input.log_softmax(1).gather(1, target.unsqueeze(1)).mean()
