"""A row of the benchmark, and how one process measures it."""

import contextlib
import gc
import sys
import time
import timeit
from dataclasses import dataclass
from pathlib import Path

import numpy as np


@dataclass
class Row:
    """`statement` is timed after `setup` has run; both see `torch`, `np` and `data`.

    The statement's first value (or `check`'s, afterwards) must agree between the libraries.
    `setup` is source text, or a function from the library to the statement's further names.
    `bytes` (the least that it reads, and writes) or float32 `flops` give its share of a limit.
    A row with a `warm_up` has a process to itself, which runs that and then the statement once.
    """

    group: str
    statement: str
    setup: object = ""
    name: str = ""
    check: str = ""
    tolerance: float = 1e-3
    bytes: tuple[int, int] | None = None
    flops: int = 0
    warm_up: str = ""

    @property
    def title(self):
        return self.name or self.statement


def rows(group, setup, statements, label="", **fields):
    """A row for each line of `statements`."""
    lines = [line.strip() for line in statements.strip().splitlines()]
    return [Row(group, line, setup, label and f"{line}  [{label}]", **fields) for line in lines]


def _digest(value):
    """A few numbers that depend on a result's shape, on its values and on their order."""
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, (tuple, list)):
        return [number for part in value[:16] for number in _digest(part)]
    if hasattr(value, "detach"):
        value = (value.coalesce().values() if value.is_sparse else value).detach()
        value = (value.float() if "bfloat16" in str(value.dtype) else value).numpy()
    if not isinstance(value, (np.ndarray, int, float)):
        return []
    array = np.asarray(value)
    flat = np.nan_to_num(np.abs(array.reshape(-1)[:: array.size // 100_003 + 1]).astype(float))
    weighted = flat * np.linspace(0, 1, flat.size)  # not `@`, which leaves BLAS threads spinning
    return [*array.shape, float(flat.sum()), float(weighted.sum())]


def _resident(field):
    status = Path("/proc/self/status")
    lines = status.read_text().splitlines() if status.exists() else []
    return next((int(line.split()[1]) * 1024 for line in lines if line.startswith(field)), 0)


def settle(torch):
    """Wait until the scheduler has spread the library's threads: sharing a core, OpenMP's take
    milliseconds over any op, which would flatter rushlight."""
    block, deadline = torch.ones(400_000), time.perf_counter() + 3
    while timeit.timeit(block.sum, number=20) > 0.002 and time.perf_counter() < deadline:
        pass


def measure(row, torch, seconds):
    """The best time of a call, the peak extra memory of the first, and a digest of its result."""
    rng = np.random.default_rng(0)

    def data(*shape, dtype="float32", low=-1, high=1):
        values = rng.random(shape, np.float32) * (high - low) + low
        return torch.from_numpy(np.asarray(values)).to(getattr(torch, dtype), copy=True)

    torch.manual_seed(0)
    names = {"torch": torch, "np": np, "data": data}
    if callable(row.setup):
        names |= row.setup(torch)
    else:
        exec(row.setup, names)
    if row.warm_up:
        exec(row.warm_up, names)
        settle(torch)
    if buffers := sys.modules.get("rushlight.engine.runtime.buffers"):
        buffers.idle.trim(0)  # a block left idle by the set-up would hide what the statement needs
    with contextlib.suppress(OSError):
        Path("/proc/self/clear_refs").write_text("5")  # restarts the high-water mark
    before, start = _resident("VmRSS"), time.perf_counter()
    result = (exec if row.check else eval)(row.statement, names)
    first, peak = time.perf_counter() - start, _resident("VmHWM") - before
    digest = _digest(eval(row.check, names) if row.check else result)
    if row.warm_up:
        return {"seconds": first, "peak": peak, "digest": digest}
    del result
    timer = timeit.Timer(row.statement, gc.enable, globals=names)
    number = max(int(0.004 / timer.timeit(1) + 0.5), 1)
    settle(torch)
    best, deadline = float("inf"), time.perf_counter() + seconds
    while time.perf_counter() < deadline:
        best = min(best, timer.timeit(number) / number)
    return {"seconds": best, "peak": peak, "digest": digest}
