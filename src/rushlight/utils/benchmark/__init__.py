"""Timing of statements, and of a model over a loader. Each name loads when it is first used."""

from typing import TYPE_CHECKING

from rushlight.exports import export_lazily

if TYPE_CHECKING:
    from rushlight.utils.benchmark.compare import Compare as Compare
    from rushlight.utils.benchmark.measurement import Measurement as Measurement
    from rushlight.utils.benchmark.throughput import Throughput as Throughput
    from rushlight.utils.benchmark.throughput import throughput as throughput
    from rushlight.utils.benchmark.timer import Timer as Timer

export_lazily(
    globals(),
    {
        "compare": "Colorize Compare",
        "measurement": "Measurement TaskSpec select_unit trim_sigfig unit_to_english",
        "throughput": "Throughput throughput",
        "timer": "Language Timer set_torch_threads timer",
    },
)
