"""Counts what each model's training step asks of a GPU. It needs none.

    python tools/gpu_counts.py [MODEL …]

The models are those that `gpu_check.py` times, at the same sizes. They run on the tests' simulator,
which here only counts each piece of work, and has no memory behind its addresses.

Launches: the calls by which the host queues work. A CUDA graph is one.
Kernels: what the GPU then runs. A call of cuBLAS or cuDNN counts as one.
Waits: the times that the host stops until the GPU has caught up.
Traffic: the sizes of each kernel's operands and results, added up.
Peak: `max_memory_allocated`, with a guess for cuDNN's workspace.
"""

import argparse
import contextlib
import ctypes
import gc
import math
import sys
from collections import Counter
from importlib import import_module
from pathlib import Path
from unittest import mock

import numpy as np

import rushlight
from rushlight.core.spec import Spec
from rushlight.engine.cuda import heap, launch

ROOT = Path(__file__).resolve().parent.parent
sys.path[:0] = [str(ROOT / "tests"), str(ROOT / "benchmarks")]
from simulator import cublas, cudnn, driver, processor, simulated_gpus  # noqa: E402

LAUNCHES = "cuLaunchKernel", "cublasGemmStridedBatchedEx", "cudnnBackendExecute", "cuGraphLaunch"
AVERAGED = 10  # steps, since a compiled one may make a new graph now and then
counts = Counter()


def idle(thread):
    """Takes every kernel's place. Its one size is the bytes that the real one was given."""
    thread._arguments = thread._sizes = ()


def bind_idle(call, kernel, sizes=(), *, wide=None, real=launch.bind, **options):
    specs = [each for each in (*call.results, *call.operands) if isinstance(each, Spec)]
    moved = sum(min(spec.nbytes, spec.numel * spec.dtype.itemsize) for spec in specs)
    return real(call, (idle,), [moved], **options)


def run_kernel(kernel, device, blocks, threads, values):
    counts.update(kernels=1, traffic=int(values[-1]))


def matrices(address, type, pitch, step, rows, columns, count):
    """cuBLAS asks three times for each product."""
    elements = rows * columns * (count if step else 1)
    counts.update(matrices=1, traffic=elements * np.dtype(cublas.STORED[type]).itemsize)
    return np.zeros((1, 1, 1))


def run_graph(graph, addresses, workspace):
    sizes = [math.prod(each.dim) * each.itemsize for each in graph.inputs + graph.outputs]
    counts.update(kernels=1, traffic=sum(sizes))


def copy(target, source, size, kind, stream):
    """Whatever the host reads is zero."""
    if target < processor.ORIGIN:
        ctypes.memset(target, 0, size)


def allocate(pool, size, real=driver.Pool.malloc):
    """The simulator itself looks at some small blocks."""
    if size < 1 << 16:
        return real(pool, size)
    counts["addresses"] += -(-size // 512) * 512
    start = 2 * processor.ORIGIN - counts["addresses"]
    return driver.MemoryPointer(driver.UnownedMemory(start, size, None, 0), 0)


@contextlib.contextmanager
def counting_only():
    """For the rest of a process in which nothing else has used a GPU."""
    changes = [
        (processor.Kernel.__wrapped__, "run", run_kernel),
        (cublas, "matrices", matrices),
        (cublas, "device_bytes", lambda address, size: np.empty(size, np.uint8)),  # its workspace
        (cudnn.pygraph, "run", run_graph),
        (driver.runtime, "memcpyAsync", copy),
        (driver.Pool, "malloc", allocate),
        (heap, "checker", (0, 0)),
    ]
    loaded = [x for name, x in sys.modules.items() if name.startswith("rushlight.engine.cuda.")]
    users = [module for module in loaded if vars(module).get("bind") is launch.bind]
    with simulated_gpus(), contextlib.ExitStack() as stack:
        for change in changes + [(module, "bind", bind_idle) for module in users]:
            stack.enter_context(mock.patch.object(*change))
        yield


def measure(step, warm_up):
    for _ in range(warm_up):
        step()
    rushlight.cuda.reset_peak_memory_stats()
    before = counts + driver.counts
    for _ in range(AVERAGED):
        step()
    totals = counts + driver.counts - before
    found = Counter({name: round(total / AVERAGED) for name, total in totals.items()})
    yield f"{sum(found[name] for name in LAUNCHES):,}"
    yield f"{found['kernels'] + found['matrices'] // 3:,}"
    yield f"{found['waits']:,}"
    yield from (
        f"{n / 1e6:,.1f}" for n in (found["traffic"], rushlight.cuda.max_memory_allocated())
    )


def main():
    rushlight.install_as_torch()
    models = import_module("gpu_models")
    parser = argparse.ArgumentParser(description="Count each model's work for a GPU.")
    parser.add_argument("models", nargs="*", help=f"some of {', '.join(models.STEPS)}")
    names = parser.parse_args().models or models.STEPS
    if unknown := {*names} - {*models.STEPS}:
        parser.error(f"there is no model named {unknown.pop()}")
    print("| Step | Launches | Kernels | Waits | Traffic, MB | Peak, MB |\n|---|" + "--:|" * 5)
    with counting_only(), rushlight.device("cuda"):
        for name in names:
            for form, wrap in models.FORMS.items():
                cells = measure(models.STEPS[name](wrap, False), models.warm_up(False))
                print(f"| {name}, {form} | {' | '.join(cells)} |", flush=True)
                rushlight.compiler.reset()
                gc.collect()


if __name__ == "__main__":
    main()
