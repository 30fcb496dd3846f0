"""How much GPU memory is in use. "Allocated" counts tensors; "reserved" is CuPy's whole pool."""

from __future__ import annotations

from typing import Any

from rushlight.core import devices
from rushlight.cuda.devices import chosen
from rushlight.engine.cuda import heap, memory, runtime
from rushlight.engine.runtime import tracing

__all__ = [
    "empty_cache",
    "max_memory_allocated",
    "max_memory_reserved",
    "mem_get_info",
    "memory_allocated",
    "memory_reserved",
    "memory_stats",
    "memory_summary",
    "reset_max_memory_allocated",
    "reset_peak_memory_stats",
]


def _forbid_replay() -> None:
    tracing.refuse("it looks at a GPU's allocator")


def memory_stats(device: Any = None) -> dict[str, int]:
    """The allocator's counters, or none before a GPU has been used."""
    _forbid_replay()
    if not runtime.used:
        return {}
    where = chosen(device)
    usage, reserved = (
        heap.usage_of(where),
        runtime.use(where).get_default_memory_pool().total_bytes(),
    )
    usage.peak_reserved = max(usage.peak_reserved, reserved)
    return {
        "allocated_bytes.all.current": usage.allocated,
        "allocated_bytes.all.peak": usage.peak,
        "reserved_bytes.all.current": reserved,
        "reserved_bytes.all.peak": usage.peak_reserved,
    }


def memory_allocated(device: Any = None) -> int:
    """The bytes that tensors hold."""
    return memory_stats(device).get("allocated_bytes.all.current", 0)


def max_memory_allocated(device: Any = None) -> int:
    """The most bytes that tensors have held."""
    return memory_stats(device).get("allocated_bytes.all.peak", 0)


def memory_reserved(device: Any = None) -> int:
    """The bytes that the pool has taken from the driver."""
    return memory_stats(device).get("reserved_bytes.all.current", 0)


def max_memory_reserved(device: Any = None) -> int:
    """The most bytes that the pool has been seen to hold."""
    return memory_stats(device).get("reserved_bytes.all.peak", 0)


def reset_peak_memory_stats(device: Any = None) -> None:
    """Start the peaks again from what is in use now."""
    _forbid_replay()
    usage = heap.usage_of(chosen(device))
    usage.peak, usage.peak_reserved = usage.allocated, 0


reset_max_memory_allocated = reset_peak_memory_stats


def memory_summary(device: Any = None, abbreviated: bool = False) -> str:
    """`memory_stats` as text."""
    stats = memory_stats(chosen(device))
    return "\n".join(f"{name:28} {count / 2**20:10.1f} MiB" for name, count in stats.items())


def mem_get_info(device: Any = None) -> tuple[int, int]:
    """The device's free and total bytes, as the driver sees them."""
    _forbid_replay()
    return runtime.use(chosen(device)).cuda.runtime.memGetInfo()


def empty_cache() -> None:
    """Give the pool's idle memory back to the driver."""
    for number in [*runtime.used]:
        where = devices.device("cuda", number)
        memory_stats(where)  # notes the peak
        memory.release_finished()
        heap.usage_of(where).release_idle()
        with runtime.capturing:
            runtime.use(where).get_default_memory_pool().free_all_blocks()
