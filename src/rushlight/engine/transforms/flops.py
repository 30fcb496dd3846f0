"""Counts the floating-point operations of matrix products, convolutions, attention and RNNs.

Launches are counted, so backward passes of any order need no formulas of their own. The layer only
learns on whose behalf they run: a node's order on the clock tells which op and modules made it.
"""

from __future__ import annotations

import threading
from bisect import bisect
from collections.abc import Callable, Mapping
from math import prod
from operator import itemgetter
from typing import Any, NamedTuple

from rushlight.core.plans import Launch, forget_plans
from rushlight.core.storage import clock
from rushlight.core.tensor import Tensor
from rushlight.engine import backend
from rushlight.engine.backend import Call
from rushlight.engine.graph.nodes import Needs
from rushlight.engine.interception import layers
from rushlight.engine.interception.records import Entry, Function
from rushlight.engine.runtime.tracing import library

Count = tuple[str, int]  # PyTorch's name for the operator, and its operations
# As in PyTorch, products with a vector on the right are not counted.
_OF_VECTORS = {"mv", "dot", "vdot", "addmv", "addmv_", "addr", "outer"}
_OF_ANY_RANK = {"matmul", "__matmul__", "linalg.matmul", "linear"}


class Scope(NamedTuple):
    modules: tuple[str, ...] = ("Global",)
    op: str = ""
    needs: Needs | None = None  # those of the node that is running


def _product(scope: Scope, call: Call, left: Any, right: Any, *bias: Any) -> Count:
    is_stack = call.operands[1].ndim > 2 or scope.op == "einsum"
    operator = ("baddbmm" if bias else "bmm") if is_stack else ("addmm" if bias else "mm")
    is_counted = scope.op not in _OF_VECTORS and call.operands[1].ndim > 1
    return operator, 2 * left.numel * right.shape[-1] * is_counted


def _convolution(scope: Scope, output: Any, weight: Any) -> Count:
    """Each of its three products costs the same."""
    flops = 2 * output.shape[0] * prod(output.shape[2:]) * weight.numel
    return "convolution" if scope.needs is None else "convolution_backward", flops


def _of_bfloat16(scope: Scope, call: Call, sliding: Any, is_gradient: bool) -> Count:
    return _convolution(
        scope, (call.operands if is_gradient else call.results)[0], call.operands[1]
    )


def _attention(scope: Scope, call: Call, problem: Any, *options: Any) -> Count:
    return "bmm", 2 * prod(problem.scores) * (problem.depth + problem.width)


def _attention_backward(scope: Scope, call: Call, problem: Any, *options: Any) -> Count:
    query, key, value, mask = map(bool, scope.needs or ())
    features = problem.depth * (query + key) + problem.width * (value + (query or key or mask))
    return "bmm", 2 * prod(problem.scores) * features


def _recurrence(scope: Scope, call: Call, course: Any, backward: bool, *options: Any) -> Count:
    """The products with the state. Those with the input are launches of their own."""
    rows = states = call.results[0].shape[0]
    if backward and scope.needs and not scope.needs[1]:  # the first state needs no gradient
        states -= course.opening
    gates = states * (course.projection or course.units) * course.cell.gates
    return "mm" if backward else "addmm", 2 * course.units * (gates + rows * course.projection)


_FORMULAS: dict[str, Callable[..., Count]] = {
    "matmul.product": _product,
    "conv.forward": lambda scope, call, *_: _convolution(scope, call.results[0], call.operands[1]),
    "conv.input_gradient": lambda scope, call, *_: _convolution(scope, *call.operands[:2]),
    "conv.weight_gradient": lambda s, call, *_: _convolution(s, call.operands[1], call.results[0]),
    "conv.of_bfloat16": _of_bfloat16,
    "attention.forward": _attention,
    "attention.decode": _attention,
    "attention.backward": _attention_backward,
    "recurrent.sequence": _recurrence,
}
_FORMULAS |= {
    "conv.bfloat16_weight_gradient": _FORMULAS["conv.weight_gradient"],
    "cudnn.convolve": _FORMULAS["conv.forward"],
    "cudnn.input_gradient": _FORMULAS["conv.input_gradient"],
    "cudnn.weight_gradient": _FORMULAS["conv.weight_gradient"],
    "cudnn.attend": _attention,
    "cudnn.attention_backward": _attention_backward,
}


class _Thread(threading.local):
    counters: tuple[Counter, ...] = ()


_thread = _Thread()
_everywhere: set[Counter] = set()


def _counted(launch: Launch, path: str, call: Call, *options: Any) -> Launch:
    if not (formula := _FORMULAS.get(path)):
        return launch

    def counting(*arguments: Any) -> Any:
        counters, _thread.counters = _thread.counters, ()  # it may be made of other launches
        try:
            for counter in counters:
                counter.add(*formula(counter.scope, call, *options))
            return launch(*arguments)
        finally:
            _thread.counters = counters

    return library(call, counting)


class Counter:
    """In its block, this thread calls `report(operator, flops, modules)` for each piece of work.

    formulas: for the names of some ops, `formula(args, kwargs, result)`, which replaces their count.
    """

    def __init__(self, report: Function, formulas: Mapping[str, Function] | None = None) -> None:
        self._report, self._formulas = report, formulas or {}
        self.scope = Scope()
        self._history = [(0, self.scope)]
        self._is_muted = False

    def __enter__(self) -> Counter:
        _thread.counters += (self,)
        _everywhere.add(self)
        _settle()
        layers.push(layers.OBSERVERS, self._layer)
        return self

    def __exit__(self, *exception: object) -> None:
        layers.pop(self._layer)
        _thread.counters = tuple(each for each in _thread.counters if each is not self)
        _everywhere.discard(self)
        _settle()

    def add(self, operator: str, flops: int) -> None:
        if flops and not self._is_muted:
            self._report(operator, flops, self.scope.modules)

    def move_to(self, scope: Scope) -> None:
        self.scope = scope
        self._history.append((next(clock), scope))

    def _layer(self, entry: Entry, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        outer, was_muted, name = self.scope, self._is_muted, entry.op.name
        if name in ("node", "custom_node"):
            at = bisect(self._history, args[0].order, key=itemgetter(0)) - 1
            self.move_to(self._history[at][1]._replace(needs=args[2]))
        else:
            is_mv = name in _OF_ANY_RANK and args[1:] and _is_vector(args[1])
            self.move_to(Scope(outer.modules, "mv" if is_mv else name))
        self._is_muted = was_muted or name in self._formulas
        try:
            result = layers.proceed_watching(self._layer, entry, args, kwargs)
        finally:
            self._is_muted = was_muted
            self.move_to(outer)
        if name in self._formulas:
            self.add(name, self._formulas[name](args, kwargs, result))
        return result


def _is_vector(value: Any) -> bool:
    return isinstance(value, Tensor) and value._spec.ndim == 1


def _settle() -> None:
    """Plans count only while some thread has a counter, so the others must be made again."""
    wanted = [_counted] if _everywhere else []
    if backend.wrappers != wanted:
        backend.wrappers[:] = wanted
        forget_plans()
