"""The table of times that `gpu_check.py speed` prints. Run alone, it prints PyTorch's as JSON."""

import contextlib
import gc
import json
import sys
import time
import warnings
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import NamedTuple

import numpy as np

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "benchmarks"))
# The least ratio to the speed of PyTorch, which always runs eagerly.
RATIOS = {
    **dict.fromkeys(("copy", "add", "gelu", "matmul, float32", "matmul, bfloat16"), 0.95),
    **dict.fromkeys(("sum", "sum over columns"), 1),
    "list of arrays to the GPU": 2,
    "DQN step, eager": 5,
    "DQN step, compiled": 20,
    **{f"{name} step, eager": 1.2 for name in ("Transformer", "CNN")},
    **{f"{name} step, compiled": 2 for name in ("Transformer", "CNN")},
}
SHARES = dict.fromkeys(("softmax", "softmax, long rows", "layer norm"), 0.85)  # of the bandwidth


class Row(NamedTuple):
    seconds: float
    moved: int = 0  # the bytes that it must read and write
    peak: int = 0  # a step's bytes of memory


def best_seconds(torch, work, budget):
    """Of one call, in batches that end by waiting for the GPU."""

    def batch(calls):
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(calls):
            work()
        torch.cuda.synchronize()
        return (time.perf_counter() - start) / calls

    batch(2)  # compiles
    calls = max(int(budget / 5 / batch(1)), 1)
    return min(batch(calls) for _ in range(5 if budget else 1))


def single_ops(torch, side):
    """Each one's name, its work, and the bytes that it must move."""
    x, y = (torch.randn(side, side, device="cuda") for _ in range(2))
    out, weight, size = torch.empty_like(x), torch.ones(side, device="cuda"), 4 * side * side
    functional, halves = torch.nn.functional, (x.bfloat16(), y.bfloat16())
    yield "copy", lambda: out.copy_(x), 2 * size
    yield "add", lambda: x + y, 3 * size
    yield "gelu", lambda: functional.gelu(x), 2 * size
    yield "sum", x.sum, size
    yield "sum over columns", lambda: x.sum(0), size
    yield "softmax", lambda: x.view(-1, min(side, 1024)).softmax(1), 2 * size
    yield "softmax, long rows", lambda: x.softmax(1), 2 * size
    yield "layer norm", lambda: functional.layer_norm(x, [side], weight, weight), 2 * size
    yield "matmul, float32", lambda: x @ y, 0
    yield "matmul, bfloat16", lambda: halves[0] @ halves[1], 0
    arrays = list(np.zeros((64, 100), np.float32))
    yield "list of arrays to the GPU", lambda: torch.tensor(arrays, device="cuda"), 0


def step_row(torch, make, warm_up, budget):
    gc.collect()
    before = torch.cuda.memory_allocated()
    with torch.device("cuda"):
        step = make()
    # A default device slows each of PyTorch's ops, and only DQN makes tensors as it goes.
    with torch.device("cuda") if hasattr(step, "__self__") else contextlib.nullcontext():
        for _ in range(warm_up):
            step()
        torch.cuda.reset_peak_memory_stats()
        seconds = best_seconds(torch, step, budget)
    return Row(seconds, peak=torch.cuda.max_memory_allocated() - before)


def measure(quick, forms):
    """With whichever library is called `torch`."""
    torch, models = import_module("torch"), import_module("gpu_models")
    side, budget = (64, 0) if quick else (8192, 0.5)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # PyTorch's, about lists of arrays
        rows = {
            name: Row(best_seconds(torch, work, budget), moved)
            for name, work, moved in single_ops(torch, side)
        }
        for name, make in models.STEPS.items():
            for form in forms:
                ready = partial(make, models.FORMS[form], quick)
                rows[f"{name} step, {form}"] = step_row(torch, ready, models.warm_up(quick), budget)
                if form == "compiled":
                    torch.compiler.reset()
    return rows


def verdict(name, ours, theirs, share):
    met = [share >= SHARES[name]] if name in SHARES else []
    if theirs and name in RATIOS:
        met.append(theirs.seconds / ours.seconds >= RATIOS[name])
    if theirs and ours.peak > theirs.peak:
        return "more memory" if all(met) else "missed, more memory"
    return "" if not met else "met" if all(met) else "missed"


def report(ours, theirs):
    """A Markdown table. The bandwidth is that of the quicker library's copy."""
    bandwidth = max(rows["copy"].moved / rows["copy"].seconds for rows in (ours, theirs) if rows)
    yield f"Copy bandwidth: {bandwidth / 1e9:.0f} GB/s\n"
    yield "| Work | rushlight | PyTorch | Ratio | Of bandwidth | Peak MB | PyTorch's | Target |"
    yield "|---|" + "--:|" * 6 + "---|"
    for name, row in ours.items():
        other, share = theirs.get(name.replace("compiled", "eager")), row.moved / row.seconds
        cells = [name, *[f"{each.seconds * 1e6:.0f} µs" if each else "" for each in (row, other)]]
        cells.append(f"{other.seconds / row.seconds:.2f}×" if other else "")
        cells.append(f"{share / bandwidth:.0%}" if row.moved else "")
        cells += [f"{each.peak / 1e6:.1f}" if each and row.peak else "" for each in (row, other)]
        yield f"| {' | '.join(cells)} | {verdict(name, row, other, share / bandwidth)} |"


if __name__ == "__main__":
    assert "rushlight" not in import_module("torch").__version__, "not under `rushlight run`"
    print(json.dumps(measure("--quick" in sys.argv, ["eager"])))
