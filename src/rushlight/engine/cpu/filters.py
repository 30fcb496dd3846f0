"""Recursive filters, whose outputs each depend on the ones before."""

from __future__ import annotations

from collections import namedtuple

from rushlight.core.element_types import Type
from rushlight.core.plans import Launch
from rushlight.engine.cpu.launch import bind
from rushlight.engine.cpu.task import Task
from rushlight.engine.language.control import loop
from rushlight.engine.language.memory import Variable
from rushlight.engine.runtime.program import Call

Sizes = namedtuple("Sizes", "channels samples delays")


def feed_back_kernel(task: Task, type: Type) -> None:
    """An item is one channel of one signal."""
    outputs, inputs, earlier, coefficients = (task.pointer(type) for _ in range(4))
    channels, samples, delays = task.read(Sizes)
    for row in task.items():
        out = outputs + row * (delays + samples)
        weights = coefficients + row % channels * delays
        for at in loop(delays):
            out[at] = earlier[row * delays + at]
        for at in loop(samples):
            total = Variable(inputs[row * samples + at])
            for delay in loop(delays):
                total.value -= out[at + delay] * weights[delay]
            out[at + delays] = total.value


def feed_back(call: Call) -> Launch:
    """From contiguous inputs, earlier outputs and their coefficients, oldest first, to all outputs."""
    inputs, _, coefficients = call.operands
    (batch, channels, samples), delays = inputs.shape, coefficients.shape[1]
    return bind(
        call,
        (feed_back_kernel, inputs.dtype.element),
        Sizes(channels, samples, delays),
        items=batch * channels,
        nanoseconds=inputs.numel * (3 + delays),
    )
