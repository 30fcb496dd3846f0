"""Timer and Compare on a simulated clock, and `make_tensor`."""

import importlib

import pytest
import torch.utils.benchmark  # noqa: F401 - it needs setuptools, which won't load once a test has sought pip
from support import agree

import rushlight
from rushlight.utils.benchmark import Timer


def test_timer_measures_one_run_with_its_own_threads():
    now, threads, before = [0.0], set(), rushlight.get_num_threads()
    timer = Timer(
        "now[0] += step; threads.add(torch.get_num_threads())",
        setup="step = 2**-10",
        timer=lambda: now[0],
        globals={"now": now, "threads": threads},
        num_threads=2,
    )
    blocked = timer.blocked_autorange(min_run_time=0.1)
    for found in (timer.timeit(50), blocked, timer.adaptive_autorange()):
        assert (found.median, found.mean, found.iqr) == (2**-10, 2**-10, 0)
    assert 0.1 <= sum(blocked.raw_times) < 0.11
    assert threads == {2} and rushlight.get_num_threads() == before


@pytest.mark.parametrize("trims", [False, True])
def test_reports(trims):
    def program(t):
        B = importlib.import_module(f"{t.__name__}.utils.benchmark")
        results = []
        for at in range(1, 12):
            labels = "dot", f"n={at % 3}", ["mul", "bmm"][at % 2], "ab"[at > 3], 1 + (at > 6)
            times = [3.3e-4 * at**2 * (1 + run / 70) for run in range(at)]
            results.append(B.Measurement(10, times, B.TaskSpec("x @ x", "x = 1", "", *labels)))
        table = B.Compare(results)
        if trims:
            table.trim_significant_figures()
        return str(table), [repr(each).partition("\n")[2] for each in results]

    assert agree(program)


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int64", "float32", "complex64"])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"low": 0.5, "high": 3},
        {"noncontiguous": True, "exclude_zero": True},
        {"low": 2, "high": 1},
        {"requires_grad": True},
    ],
)
def test_make_tensor(dtype, options):
    def program(t):
        t.manual_seed(0)
        return t.testing.make_tensor((3, 5), dtype=getattr(t, dtype), device="cpu", **options)

    is_integral = dtype in ("bool", "uint8", "int64")
    is_refused = options.get("low") == 2 or (is_integral and "requires_grad" in options)
    assert agree(program) != is_refused


def test_assert_allclose():
    with pytest.warns(FutureWarning):
        rushlight.testing.assert_allclose(rushlight.ones(2), [1.00005, 1])
    with pytest.warns(FutureWarning), pytest.raises(AssertionError):
        rushlight.testing.assert_allclose(rushlight.ones(2), [1.001, 1])
