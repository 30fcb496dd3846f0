"""What the host spends on a GPU's work, with a driver that does nothing. It needs no GPU.

    python benchmarks/gpu_launches.py

A real driver adds a few microseconds for each call that is counted: a launch, or a change
to a graph's node.
"""

import ctypes
import sys
import time
import timeit
from functools import partial
from pathlib import Path
from unittest import mock

import rushlight
from rushlight.core.element_types import ADDRESS, I32
from rushlight.engine.cuda import graphs, heap
from rushlight.engine.cuda.queues import gpu_of
from rushlight.engine.language import jit
from rushlight.engine.language.control import define, finish
from rushlight.engine.language.memory import Pointer
from rushlight.engine.language.values import constant

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "tests"))
rushlight.install_as_torch()

import models  # noqa: E402
from simulator import driver, nvidia, simulated_gpus  # noqa: E402

QUEUING = (
    "cuLaunchKernel",
    "cublasGemmStridedBatchedEx",
    "cuGraphLaunch",
    "cuGraphExecKernelNodeSetParams_v2",
)
calls = ctypes.c_int32()


def succeed(counter):
    define(I32)
    if counter:
        count = Pointer(I32, constant(ADDRESS, counter))
        count.store(count.load() + 1)
    finish(constant(I32, 0))


def silence_driver():
    """CuPy's `get_current_stream` is compiled code, so it gets a builtin for its stand-in."""
    for name in (*QUEUING, "cuCtxGetCurrent", "cuCtxSetCurrent"):
        code = jit.address_of(succeed, ctypes.addressof(calls) * (name in QUEUING))
        library = nvidia.LIBRARIES["cublas" if "blas" in name else "cuda"]
        setattr(library, name, ctypes.CFUNCTYPE(ctypes.c_int)(code))
    heap.checker = 0, 0
    graphs.Capture.newest_node = lambda *given: 1  # nothing is really captured
    with mock.patch.object(driver, "get_current_stream", [driver.Stream.null].__getitem__):
        driver.set_device(0)
        gpu_of(rushlight.device("cuda", 0))


def step_of(model, inputs, rows):
    labels = rushlight.zeros(rows, dtype=rushlight.int64, device="cuda")
    optimizer = rushlight.optim.AdamW(model.cuda().parameters())
    return partial(models.training_step, model, optimizer, inputs.cuda(), labels)


def rows():
    nn, x = rushlight.nn, rushlight.empty(64, 64, device="cuda")
    index = rushlight.zeros(64, dtype=rushlight.int64, device="cuda")
    yield "add", lambda: x + x
    yield "sum", x.sum
    yield "matmul", lambda: x @ x
    yield "embedding", lambda: nn.functional.embedding(index, x)
    yield "dropout", lambda: nn.functional.dropout(x)
    layers = nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 10)
    tokens = rushlight.zeros(2, 16, dtype=rushlight.int64)
    steps = {
        "MLP step": step_of(nn.Sequential(*layers), x, 64),
        "Transformer step": step_of(models.TransformerLanguageModel(), tokens, 32),
    }
    for name, step in steps.items():
        yield name, step
        yield f"{name}, compiled", partial(rushlight.compile(step.func, fullgraph=True), *step.args)


def measure(work):
    for _ in range(30):
        work()
    before, waited = calls.value, driver.counts["waits"]
    work()
    counts = calls.value - before, driver.counts["waits"] - waited
    number = int(0.02 / timeit.timeit(work, number=1)) + 1
    return min(
        timeit.repeat(work, timer=time.process_time, number=number, repeat=7)
    ) / number, *counts


if __name__ == "__main__":
    with simulated_gpus():
        silence_driver()
        print("| Work | Host's time | Calls of the driver | Waits |\n|---|--:|--:|--:|")
        for name, work in rows():
            seconds, count, waits = measure(work)
            print(f"| {name} | {seconds * 1e6:.2f} µs | {count} | {waits} |", flush=True)
