"""Measures what this machine can do at best, with all threads: multiply-adds, and memory traffic."""

import functools
import math
import timeit

import rushlight
from rushlight.core.element_types import U32
from rushlight.engine.backend import Call
from rushlight.engine.cpu.launch import bind
from rushlight.engine.language.builder import target
from rushlight.engine.language.control import loop
from rushlight.engine.language.jit import host
from rushlight.engine.language.memory import Variable
from rushlight.engine.language.values import fma, fold

WORKING_SETS = [1 << power for power in range(19, 29)]
_CHAINS, _TURNS, _ITEMS = 12, 20_000, 64  # enough chains to hide a multiply-add's latency
_BLOCK = 4096  # words an item


def _multiply_adds(task, type):
    result, seeds, lanes = task.pointer(type), task.pointer(type), target().lanes(type)
    for item in task.items():
        factor = seeds[0].broadcast(lanes)
        chains = [Variable((seeds + chain).load(lanes)) for chain in range(_CHAINS)]
        for _ in loop(_TURNS):
            for chain in chains:
                chain.value = fma(factor, factor, chain.value)
        result[item] = fold(sum(chain.value for chain in chains), lambda a, b: a + b)


def _move(task, kind, streams):
    destination, source, lanes = task.pointer(U32), task.pointer(U32), target().lanes(U32)
    for item in task.items():
        seen = Variable(item.to(U32).broadcast(lanes))
        for at in loop(item * _BLOCK, (item + 1) * _BLOCK, lanes):
            if kind == "read":
                (source + (at + 512)).prefetch()
                seen.value ^= (source + at).load(lanes)
            else:
                value = (source + at).load(lanes) if kind == "copy" else seen.value
                (destination + at).stream(value) if streams else (destination + at).store(value)
        if kind == "read":
            destination[item * lanes] = fold(seen.value, lambda a, b: a ^ b)


def _best_time(kernel, items, result, operand):
    call = Call("machine", [result._spec], [operand._spec], in_place=True)
    launch = bind(call, kernel, items=items, nanoseconds=1e7)
    timer = timeit.Timer(lambda: launch(result, operand))
    number = max(int(0.001 / min(timer.repeat(2, 1))), 1)
    return min(timer.repeat(12, number)) / number


@functools.cache
def flops(dtype):
    """Floating-point operations a second, in the dtype of that name."""
    dtype = getattr(rushlight, dtype)
    result, seeds = (rushlight.ones(_ITEMS, dtype=dtype) for _ in range(2))
    operations = 2 * _ITEMS * _TURNS * _CHAINS * host().lanes(dtype.element)
    return operations / _best_time((_multiply_adds, dtype.element), _ITEMS, result, seeds)


@functools.cache
def bandwidth(kind, working_set):
    """Bytes a second over so many in all. `kind` is "read", "write" or "copy", which counts both."""
    items = max(working_set // (4 * _BLOCK * (2 if kind == "copy" else 1)), 1)
    result, source = (rushlight.ones(items * _BLOCK, dtype=rushlight.int32) for _ in range(2))
    ways = [False] if kind == "read" else [False, True]  # through the caches, or past them
    seconds = min(_best_time((_move, kind, streams), items, result, source) for streams in ways)
    return items * _BLOCK * (8 if kind == "copy" else 4) / seconds


def shortest_time(row):
    """The seconds that a row's declared work takes at this machine's limit; None if it has none."""
    if row.flops:
        return row.flops / flops("float32")
    if not row.bytes:
        return None
    read, written = row.bytes
    # Sizes within a few percent share a measurement.
    working_set = round(2 ** (round(8 * math.log2(read + written)) / 8))
    both = min(read, written)
    rates = {"copy": 2 * both, "read": read - both, "write": written - both}
    return sum(size / bandwidth(kind, working_set) for kind, size in rates.items() if size)


def main():
    print(f"{host().cpu}, {rushlight.get_num_threads()} threads")
    for dtype in ("float32", "float64"):
        print(f"{dtype} multiply-adds: {flops(dtype) / 1e9:.0f} GFLOP/s")
    kinds = ("read", "write", "copy")
    print(f"\n{'GB/s over':>10}", *(f"{kind:>6}" for kind in kinds))
    for size in WORKING_SETS:
        print(f"{size / 2**20:6g} MiB", *(f"{bandwidth(kind, size) / 1e9:6.0f}" for kind in kinds))


if __name__ == "__main__":
    main()
