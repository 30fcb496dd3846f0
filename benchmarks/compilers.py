"""`rushlight.compile` beside eager PyTorch, `torch.compile`, `jax.jit` and eager rushlight.

Needs the `bench` extra, and a C++ compiler for `torch.compile`. Each figure is from a process of its
own, and the results of its first calls are checked against those of the table's first contender.
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
import timeit
from statistics import geometric_mean

import numpy as np

CONTENDERS = ("torch", "torch.compile", "jax.jit", "rushlight", "rushlight.compile")
EAGER, COMPILED = CONTENDERS[-2:]
TABLES = {
    "SMALL": ("DQN", "PPO", "SAC", "physics", "cell", "policy", "formula"),
    "MODELS": ("MLP", "CNN", "LSTM", "Transformer"),
    "STARTS": ("DQN", "ResNet-50"),
    "UNREPEATABLE": ("logged", "random"),
}
CALLS = 8  # which are checked; a compiler is at full speed by the last
SAMPLES = 16  # of each result's elements


def prepared(table, row, contender):
    """The function and its arguments, as one contender runs them."""
    library, _, compiler = contender.partition(".")
    if library == "jax":
        import jax_steps

        return jax_steps.SMALL[row]()
    if library == "rushlight":
        __import__(library).install_as_torch()
    import steps
    import torch

    function, arguments = getattr(steps, table)[row]()
    return (torch.compile(function) if compiler else function), arguments


def measure(table, row, contender, seconds):
    function, arguments = prepared(table, row, contender)
    results, calls = [], []
    for _ in range(CALLS):
        start = time.perf_counter()
        results.append(function(*arguments))
        calls.append(time.perf_counter() - start)
    results = [each.reshape(-1)[:SAMPLES].tolist() for each in results]
    timer, number = timeit.Timer(lambda: function(*arguments)), max(int(0.005 / min(calls)), 1)
    end, best = time.perf_counter() + float(seconds), timer.timeit(number) / number
    while time.perf_counter() < end:
        best = min(best, timer.timeit(number) / number)
    slow = [at for at, each in enumerate(calls) if each > 2 * min(calls) + 0.002]
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return {
        "time": best,
        "start": sum(calls[: max(slow, default=0) + 1]),
        "peak": peak / (2**20 if sys.platform == "darwin" else 2**10),
        "results": results,
        "explained": sys.modules["torch"].compiler.explain(function)
        if contender == COMPILED and os.environ.get("EXPLAIN")
        else "",
    }


def run(table, row, contender, seconds, **environment):
    """One contender's figures. None if PyTorch's compiler can't run the row."""
    command = [sys.executable, __file__, "--measure", table, row, contender, str(seconds)]
    done = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)
    if done.returncode:
        if contender != "torch.compile":
            raise RuntimeError(f"{contender} failed on {row}:\n{done.stderr}")
        print(f"{contender} failed on {row}: {done.stderr.splitlines()[-1]}", file=sys.stderr)
        return None
    figures = json.loads(done.stdout)
    if figures["explained"]:
        print(figures["explained"], file=sys.stderr)
    return figures


def compared(table, row, contenders, seconds):
    runs = {each: run(table, row, each, seconds) for each in contenders}
    runs = {each: figures for each, figures in runs.items() if figures}
    for contender, figures in runs.items():
        expected = next(iter(runs.values()))["results"]
        np.testing.assert_allclose(figures["results"], expected, 2e-3, 1e-5, err_msg=contender)
    return runs


def line(*cells):
    print("|", " | ".join(cells), "|", flush=True)


def heading(*cells):
    print()
    line(*cells)
    print("|---|" + "--:|" * (len(cells) - 1))


def duration(seconds):
    return f"{seconds * 1e3:.1f} ms" if seconds > 0.005 else f"{seconds * 1e6:.1f} µs"


def small_steps(rows, options):
    """Times, and speed against the first contender."""
    heading("Work", *options.contenders)
    gains = {each: [] for each in options.contenders}
    for row in rows:
        runs = compared("SMALL", row, options.contenders, options.seconds)
        cells = dict.fromkeys(options.contenders, "fails")
        for each, figures in runs.items():
            gains[each].append(next(iter(runs.values()))["time"] / figures["time"])
            cells[each] = f"{duration(figures['time'])}, {gains[each][-1]:.1f}×"
        line(row, *cells.values())
    line("Geometric mean", *(f"{geometric_mean(x):.1f}×" if x else "" for x in gains.values()))


def against_eager(table, rows, options):
    heading("Work", "Eager", "Compiled", "Speed", "Eager's peak", "Compiled peak")
    gains = []
    for row in rows:
        runs = compared(table, row, (EAGER, COMPILED), options.seconds).values()
        eager, compiled = (each["time"] for each in runs)
        gains.append(eager / compiled)
        peaks = (f"{each['peak']:.0f} MiB" for each in runs)
        line(row, duration(eager), duration(compiled), f"{gains[-1]:.2f}×", *peaks)
    line("Geometric mean", "", "", f"{geometric_mean(gains):.2f}×", "", "")


def starts(rows, options):
    """The time in all the calls before full speed."""
    heading("First call to full speed", "Empty cache", "Warm cache")
    for row in rows:
        for contender in options.contenders:
            if not contender.endswith(".compile"):
                continue
            with tempfile.TemporaryDirectory() as folder:
                caches = dict.fromkeys(("RUSHLIGHT_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR"), folder)
                runs = [run("STARTS", row, contender, 0, **caches) for _ in range(2)]
            line(f"{row}, {contender}", *(f"{x['start']:.2f} s" if x else "fails" for x in runs))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", nargs="+", type=str.upper, choices=TABLES, default=TABLES)
    parser.add_argument("--rows", nargs="+", choices=sorted(set().union(*TABLES.values())))
    parser.add_argument("--contenders", nargs="+", choices=CONTENDERS, default=CONTENDERS)
    parser.add_argument("--seconds", type=float, default=2, help="spent timing each figure")
    parser.add_argument("--explain", action="store_true", help="show what rushlight compiled")
    parser.add_argument("--measure", nargs=4, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.measure:
        return print(json.dumps(measure(*options.measure)))
    os.environ["EXPLAIN"] = "1" if options.explain else ""
    for table in options.tables:
        rows = [each for each in TABLES[table] if each in (options.rows or TABLES[table])]
        if rows and table == "SMALL":
            small_steps(rows, options)
        elif rows and table == "STARTS":
            starts(rows, options)
        elif rows:
            against_eager(table, rows, options)


if __name__ == "__main__":
    main()
