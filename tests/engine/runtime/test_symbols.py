"""Random programs of integers: a template gives what the planner itself would."""

import math
import operator
import random

import pytest

import rushlight
from rushlight.core import plans
from rushlight.core.plans import planner

SIZES = [*range(-3, 20), 31, 32, 33, 63, 64, 65, 100, 1023, 1024, 1025, 65535, 65536]
HUGE = [(1 << power) + step for power in (24, 31, 32, 47, 48, 53, 63) for step in (-1, 0, 1)]
CONSTANTS = (-7, -1, 0, 1, 2, 3, 8, 16, 100, 4096)
COMPARISONS = (operator.lt, operator.le, operator.eq, operator.ne, operator.ge, operator.gt)
STEPS = (
    *(operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod) * 2,
    *COMPARISONS,
    min,
    max,
    lambda a, b: -(-a // b) * b,
    lambda a, b: abs(a - b),
    lambda a, b: a if a else b,
    lambda a, b: (a & 15) + (b & -8),
    lambda a, b: (a >> 2) - (b << 3),
    lambda a, b: a.bit_length() - b,
    lambda a, b: 1 << a.bit_length(),
    lambda a, b: a >> b % 5,
    lambda a, b: math.floor(a / b),
    lambda a, b: math.ceil(a * 0.3 + b),
    lambda a, b: a if a * 0.07 >= b / 3 else b,
    lambda a, b: len(range(a % 3)) + b,
    lambda a, b: {0: 5, 1: a}[b % 2],
)


@pytest.fixture(autouse=True)
def eager_templates(monkeypatch):
    rushlight.ones(1).neg()  # loads the native lookup
    monkeypatch.setattr(plans.runtime, "patience", 2)
    yield
    plans.forget_plans()


def random_program(rng, runs):
    steps = []
    for known in range(3, 3 + rng.randint(1, 6)):
        second = rng.randrange(known) if rng.random() < 0.5 else None
        steps.append((rng.choice(STEPS), rng.randrange(known), second, rng.choice(CONSTANTS)))

    def program(*numbers):
        runs.append(None)
        values = [*numbers]
        for step, first, second, constant in steps:
            values.append(step(values[first], constant if second is None else values[second]))
        return tuple(values[3:]), values[-1] * 0.25

    return program


def outcome(function, numbers):
    try:
        return repr(function(*numbers))  # which tells 1 from True and 1.0
    except ArithmeticError as error:
        return type(error)


def test_templates_agree_with_their_planner():
    rng, calls, planned = random.Random(0), 0, 0
    for number in range(300):
        runs = []
        program = random_program(rng, runs)
        recall = planner(program)
        for _ in range(150):
            draws = rng.choices([SIZES, HUGE, range(2, 5000)], [3, 0.3, 7], k=3)
            numbers = [*map(rng.choice, draws)]
            wanted = outcome(program, numbers)
            runs.clear()
            assert outcome(recall, numbers) == wanted, (number, numbers)
            calls, planned = calls + 1, planned + bool(runs)
    assert planned < 0.6 * calls


def test_a_size_in_a_plans_text_is_never_stale():
    recall = planner(lambda *sizes: (f"{sizes[0]}", str(list(sizes))))
    for size in range(2, 40):
        assert recall(size, size + 1) == (str(size), str([size, size + 1]))
        assert recall(7, size) == ("7", str([7, size]))
