"""The engine's settings, which a capture depends on although no watched code reads them."""

from __future__ import annotations

from rushlight.core import devices, dtypes, events
from rushlight.engine.capture.guards.offsets import offsets
from rushlight.engine.capture.guards.operations import Op
from rushlight.engine.capture.guards.script import Script
from rushlight.engine.capture.guards.walk import Walk
from rushlight.engine.cuda import matmul_settings
from rushlight.engine.cuda import runtime as cuda_runtime
from rushlight.engine.cuda.cudnn import settings as cudnn_settings
from rushlight.engine.graph import backward, nodes
from rushlight.engine.graph.grad_mode import mode
from rushlight.engine.interception import layers
from rushlight.engine.transforms import autocast


def are_ops_plain() -> bool:
    """Whether nothing but overrides and autocast comes between a call and its op."""
    stack = layers.thread.stack
    return all(rank == layers.OVERRIDES or layer is autocast._casting for rank, layer in stack)


def obstacle() -> str | None:
    """Why no call can be replayed or recorded at this moment, if that is so."""
    if not are_ops_plain():
        return "a mode, a profiler or a transform is watching its ops"
    if nodes.observers or backward.supervisor:
        return "anomaly detection or saved-tensor hooks are on"
    return "a profiler or another thread is watching the engine" if events.observers else None


def guard_watchers(script: Script) -> None:
    """These come first, so that a miss is quick while a call is observed."""
    script.subject = "what is watching the engine"
    for watchers in (events.observers, nodes.observers):
        script.add(Op.LOAD, script.constant(watchers))
        script.add(Op.WORD, offsets().length, 0)


def guard(walk: Walk) -> None:
    files = walk.names.engine_files
    walk.attribute("the grad mode", mode, "enabled")
    walk.attribute("the inference mode", mode, "inference")
    if mode.inference:
        walk.attribute("the grad mode", mode, "asked")
    walk.attribute("the default device", devices.defaults, "device")
    walk.attribute("the default dtype", dtypes, "_default")
    walk.attribute("autocast or another mode", layers.thread, "stack")
    if autocast.__file__ in files or autocast.state.enabled:
        for name in ("enabled", "dtypes", "caches"):
            walk.attribute("the state of autocast", autocast.state, name)
    if cuda_runtime.used:  # a launch runs none of the backend's Python, so no file shows it
        walk.attribute("the current GPU", devices.defaults, "gpu")
        walk.attribute("the precision of products", matmul_settings, "allow_tf32")
    if cudnn_settings.__file__ in files:
        walk.answer("the settings of cuDNN", cudnn_settings.current)
    if any(each.endswith("variables.py") for each in files):
        from rushlight.engine.transforms import variables

        walk.attribute("the transforms around it", variables.state, "opened")
        if variables.state.opened:
            walk.refuse("it runs a transform inside another that is outside it", "")
    if backward.__file__ in files:
        walk.attribute("anomaly detection", backward, "supervisor")
        walk.script.subject = "DistributedDataParallel"
        walk.script.add(Op.LOAD, walk.script.constant(backward.watchers))
        walk.script.add(Op.WORD, offsets().length, len(backward.watchers))
        if any(each() is not None for each in backward.watchers):
            walk.refuse("its backward pass is shared between processes", "")


def forget_casts() -> None:
    """A weight that autocast converted before the call would be recorded as a constant."""
    autocast.state.weights.clear()
