"""Trades time for memory: a function's intermediate results are computed again in backward."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from functools import partial, reduce
from typing import Any

from rushlight import cuda, random
from rushlight.amp import autocast_mode
from rushlight.autograd.function import Function
from rushlight.autograd.graph import saved_tensors_hooks
from rushlight.core.spec import Spec
from rushlight.core.tensor import Tensor
from rushlight.engine.graph import backward as engine
from rushlight.engine.graph.grad_mode import enable_grad, mode
from rushlight.engine.interception import layers
from rushlight.engine.planning import counters
from rushlight.utils._pytree import tree_leaves

Block = AbstractContextManager[Any]


class CheckpointError(RuntimeError):
    """A checkpointed function did something else the second time."""


class _Surroundings:
    """The random state and autocast settings in which a function first ran."""

    def __init__(self, preserve_rng_state: bool) -> None:
        self.rng_state = random.get_rng_state() if preserve_rng_state else None
        self.gpu_states = counters.snapshot()
        self.autocasts = [autocast_mode.as_now(kind) for kind in ("cpu", "cuda")]

    @contextmanager
    def restored(self) -> Iterator[None]:
        with ExitStack() as stack:
            if self.rng_state is not None:
                stack.enter_context(random.fork_rng())
                random.set_rng_state(self.rng_state)
                counters.restore(self.gpu_states)
            stack.enter_context(enable_grad())
            for block in self.autocasts:
                stack.enter_context(block)
            yield


def get_device_states(*args: Any) -> tuple[list[int], list[Tensor]]:
    """The accelerators that hold these tensors, and the states of their generators."""
    tensors = [each for each in tree_leaves(args) if isinstance(each, Tensor)]
    devices = sorted({each.get_device() for each in tensors if each.is_cuda})
    return devices, [cuda.get_rng_state(each) for each in devices]


def set_device_states(devices: Any, states: Any, *, device_type: str | None = None) -> None:
    """Restore what `get_device_states` returned."""
    for device, state in zip(devices, states, strict=True):
        cuda.set_rng_state(state, device)


def detach_variable(inputs: Sequence[Any]) -> tuple[Any, ...]:
    """The values, with each tensor as a new leaf that requires grad if it did."""
    return tuple(
        each.detach().requires_grad_(each.requires_grad) if isinstance(each, Tensor) else each
        for each in inputs
    )


class CheckpointFunction(Function):
    """The reentrant kind: runs unrecorded, and in backward runs again and calls backward."""

    @staticmethod
    def forward(ctx: Any, function: Any, preserve_rng_state: bool, *args: Any) -> Any:
        if not any(ctx.needs_input_grad):
            warnings.warn("checkpoint: no input requires grad, so no gradient flows", stacklevel=4)
        ctx.function, ctx.surroundings = function, _Surroundings(preserve_rng_state)
        ctx.others = {at: each for at, each in enumerate(args) if not isinstance(each, Tensor)}
        ctx.save_for_backward(*(None if at in ctx.others else each for at, each in enumerate(args)))
        return function(*args)

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> Any:
        if mode.selective:
            raise RuntimeError(
                "checkpoint: use_reentrant=True does not work with grad() or backward(inputs=...); "
                "pass use_reentrant=False"
            )
        args = detach_variable([ctx.others.get(*pair) for pair in enumerate(ctx.saved_tensors)])
        with ctx.surroundings.restored():
            outputs = ctx.function(*args)
        pairs = zip(outputs if isinstance(outputs, tuple) else (outputs,), grads, strict=True)
        live = [pair for pair in pairs if isinstance(pair[0], Tensor) and pair[0].requires_grad]
        if not live:
            raise RuntimeError("checkpoint: none of the function's outputs requires grad")
        engine.backward([output for output, _ in live], [grad for _, grad in live])
        return None, None, *(each.grad if isinstance(each, Tensor) else None for each in args)


class _Enough(BaseException):
    """Ends a second run once it has produced all that the graph needs."""


class _Replay:
    """The other kind: the graph is recorded, with a number in place of each saved tensor."""

    def __init__(
        self, run: Callable[[], Any], inputs: Any, surroundings: _Surroundings, early_stop: bool
    ) -> None:
        self.run, self.surroundings, self.early_stop = run, surroundings, early_stop
        self.inputs = [
            (each, each._version) for each in tree_leaves(inputs) if isinstance(each, Tensor)
        ]
        self.specs: list[Spec] = []
        self.recomputed: dict[int, tuple[Tensor, int]] = {}

    def pack(self, tensor: Tensor) -> int:
        self.specs.append(tensor._spec)
        return len(self.specs) - 1

    def unpack(self, at: int) -> Tensor:
        if at not in self.recomputed:
            self.recomputed = dict(enumerate(self._recompute()))
        tensor, version = self.recomputed.pop(at)
        _check_unchanged(tensor, version)
        return tensor

    def _recompute(self) -> list[tuple[Tensor, int]]:
        for pair in self.inputs:
            _check_unchanged(*pair)
        found: list[tuple[Tensor, int]] = []

        def keep(tensor: Tensor) -> Tensor:
            found.append((tensor.detach(), tensor._version))
            if self.early_stop and len(found) == len(self.specs):
                raise _Enough
            return found[-1][0]

        with self.surroundings.restored(), saved_tensors_hooks(keep, _same), suppress(_Enough):
            self.run()
        first, second = [*map(repr, self.specs)], [repr(tensor._spec) for tensor, _ in found]
        if first != second:
            raise CheckpointError(
                f"the checkpointed function saved [{', '.join(first)}] for backward at first, "
                f"but [{', '.join(second)}] when it ran again"
            )
        return found


def _same(tensor: Tensor) -> Tensor:
    return tensor


def _check_unchanged(tensor: Tensor, version: int) -> None:
    if tensor._version != version:
        raise RuntimeError(
            f"a {tensor._spec} tensor that a checkpoint needs for gradient computation has been "
            "modified by an inplace operation"
        )


def noop_context_fn() -> tuple[Block, Block]:
    """Blocks for the first and the second run that do nothing."""
    return nullcontext(), nullcontext()


def checkpoint(
    function: Callable[..., Any],
    *args: Any,
    use_reentrant: bool | None = None,
    context_fn: Callable[[], tuple[Block, Block]] = noop_context_fn,
    determinism_check: str = "default",
    debug: bool = False,
    early_stop: bool = True,
    preserve_rng_state: bool = True,
    **kwargs: Any,
) -> Any:
    """`function(*args, **kwargs)`, keeping only its inputs for backward."""
    if use_reentrant is None:
        warnings.warn("checkpoint: pass use_reentrant; True is assumed", stacklevel=2)
    if use_reentrant is None or use_reentrant:
        if kwargs or debug or context_fn is not noop_context_fn:
            raise ValueError("checkpoint: keywords, context_fn and debug need use_reentrant=False")
        return CheckpointFunction.apply(function, preserve_rng_state, *args)
    if determinism_check not in ("default", "none"):
        raise ValueError(
            f"determinism_check must be 'default' or 'none', not {determinism_check!r}"
        )
    first, second = context_fn()
    if layers.has_rank(layers.TANGENTS):  # a second run would have no tangents, and so save less
        with first:
            return function(*args, **kwargs)

    def again() -> None:
        with second:
            function(*args, **kwargs)

    replay = _Replay(again, (args, kwargs), _Surroundings(preserve_rng_state), early_stop)
    with saved_tensors_hooks(replay.pack, replay.unpack), first:
        return function(*args, **kwargs)


def _chain(functions: Sequence[Callable[[Any], Any]], input: Any) -> Any:
    return reduce(lambda value, function: function(value), functions, input)


def checkpoint_sequential(
    functions: Any,
    segments: int,
    input: Any,
    use_reentrant: bool | None = None,
    preserve_rng_state: bool = True,
) -> Any:
    """Apply a Sequential or a list of functions, checkpointing every segment but the last."""
    functions = list(functions)
    if not 0 < segments <= len(functions):
        raise ValueError(f"can't divide {len(functions)} functions into {segments} segments")
    length = len(functions) // segments
    last = length * (segments - 1)
    for start in range(0, last, length):
        input = checkpoint(
            partial(_chain, functions[start : start + length]),
            input,
            use_reentrant=use_reentrant,
            preserve_rng_state=preserve_rng_state,
        )
    return _chain(functions[last:], input)
