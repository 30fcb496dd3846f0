"""Runs a script twice, with `compiled` as nothing and as `Captured`. It must log the same.

`go(...)` calls `f` often enough for a capture to be made, used and shortened.
"""

import textwrap

import pytest

import rushlight as rl
from rushlight.engine.capture.captured import Captured

PRELUDE = """
import collections, contextlib, contextvars, copy, dataclasses, enum, functools, math, operator
import random, threading, time, types, weakref
import numpy as np
import rushlight as torch
from rushlight import nn
F = nn.functional
torch.manual_seed(0); random.seed(0); np.random.seed(0)
x, y = torch.randn(3, 4), torch.randn(3, 4)
net = nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 2))
def go(*args, **kwargs):
    for _ in range(5):
        fresh = [each() if type(each) is types.LambdaType else each for each in args]
        try:
            log(f(*fresh, **kwargs))
        except Exception as error:
            log(type(error).__name__)
new = lambda: torch.randn(3, 4)
"""


def described(value):
    if isinstance(value, rl.Tensor):
        facts = (
            type(value).__name__,
            value.dtype,
            value.stride(),
            value.requires_grad,
            value.is_leaf,
        )
        return str(facts), value.is_inference(), value.detach().double().tolist()
    if isinstance(value, dict):
        return type(value).__name__, described([*value.items()])
    if isinstance(value, tuple | list):
        return type(value).__name__, *map(described, value)
    return value if isinstance(value, int | float | str | None) else described(vars(value))


def leaves(value):
    return (
        [x for each in value for x in leaves(each)] if isinstance(value, tuple | list) else [value]
    )


def logged(script, wrap):
    log, made = [], []

    def compiled(function):
        made.append(wrap(function))
        return made[-1]

    scope = {"compiled": compiled, "log": lambda *values: log.append(described(values))}
    exec(compile(PRELUDE + textwrap.dedent(script), "case.py", "exec"), scope)
    return leaves([*log, rl.rand(1).item()]), made


def checked(script):
    """The last function that the script compiled."""
    expected, _ = logged(script, lambda function: function)
    actual, made = logged(script, Captured)
    for got, wanted in zip(actual, expected, strict=True):
        is_number = type(wanted) is float
        assert got == (pytest.approx(wanted, 1e-3, 1e-5, nan_ok=True) if is_number else wanted)
    return made[-1]


def cases(text):
    """Paragraphs, each under its name. A refused one has `: part of the reason` after that."""
    found = [each.partition("\n") for each in text.strip().split("\n\n")]
    return [
        pytest.param(script, title.partition(": ")[2], id=title[2:].partition(": ")[0])
        for title, _, script in found
    ]
