"""Recurrent cells, a step or a whole sequence at a time. Either is one node of the graph.

The `inputs` here are always the input, the state, an LSTM's memory, the input's and the state's
weights, their biases, and a projection's weight. Those that a layer lacks are None.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from rushlight.core import dtypes
from rushlight.core.plans import Launch, planner
from rushlight.core.spec import Spec
from rushlight.core.tensor import Tensor, alias, make
from rushlight.engine import backend
from rushlight.engine.backend import Call, empty
from rushlight.engine.dispatch.registry import function
from rushlight.engine.dispatch.twins import differentiate
from rushlight.engine.formulas.cells import CELLS, Cell, Course
from rushlight.engine.graph.grad_mode import mode
from rushlight.engine.graph.nodes import Gradients, Needs, relabelled
from rushlight.engine.graph.recording import is_recorded, pinned, record_several
from rushlight.engine.interception.layers import step_of_engine
from rushlight.engine.ops.linalg.matmul import linear, plan_product
from rushlight.engine.ops.reductions.sums import total
from rushlight.engine.ops.shape.copying import filler
from rushlight.engine.ops.shape.joining import cat

_ROLES = "input", "state", "memory", "weight_ih", "weight_hh", "bias_ih", "bias_hh", "weight_hr"


def _check(kind: str, batch: int, specs: Sequence[Any]) -> None:
    """The kernels rely on this for their bounds."""
    cell, input, weight, projection = CELLS[kind], specs[0], specs[4], specs[7]
    if weight.ndim != 2 or input.ndim < 2 or (projection and projection.ndim != 2):
        raise RuntimeError(f"{kind}: can't apply a weight_hh of {weight} to an input of {input}")
    units = weight.shape[0] // cell.gates
    gates, width = units * cell.gates, units
    if projection:
        width = min(projection.shape[0], units)
    wanted = [input.shape, (batch, width), (batch, units), (gates, input.shape[-1])]
    wanted += [(gates, width), (gates,), (gates,), (width, units)]
    for role, spec, shape in zip(_ROLES, specs, wanted, strict=True):
        if spec and (spec.shape != shape or spec.dtype is not input.dtype):
            raise RuntimeError(
                f"{kind}: with the input {input} and {units} units, {role} must be "
                f"{input.dtype.name}{list(shape)}, but is {spec}"
            )
    backend.device_of(kind, specs)


def _specs(inputs: Sequence[Tensor | None]) -> list[Spec | None]:
    return [None if each is None else each._spec for each in inputs]


def _planned(path: str, call: Call, *options: Any) -> Launch | None:
    """None where the composed twin must do the work."""
    if not call.results[0].dtype.is_floating_point or not call.results[0].numel:
        return None
    try:
        return backend.plan(path, call, *options)
    except NotImplementedError:
        return None


def _dense(tensor: Tensor) -> Tensor:
    return tensor if tensor._spec.contiguous else alias(tensor).contiguous()


def _as(spec: Spec, tensor: Tensor) -> Tensor:
    """The tensor's elements in a contiguous spec, without history."""
    if tensor._spec.numel != spec.numel or tensor._spec.dtype is not spec.dtype:
        raise RuntimeError(
            f"a recurrent layer saved {spec} for its gradient, which is now {tensor._spec}"
        )
    tensor = _dense(tensor)
    return make(spec, tensor._storage, tensor._offset)


def _zeros(spec: Spec) -> Tensor:
    return filler(spec, bool, False)(False)


def _arrived(grads: Gradients, at: int, spec: Spec) -> Tensor:
    return _as(spec, grads[at]) if at in grads else _zeros(spec)


def _affine(input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """`linear`, unrecorded."""
    if bias is None:
        return plan_product("linear", input._spec, weight._spec, None, False, True)(input, weight)
    launch = plan_product("linear", input._spec, weight._spec, bias._spec, False, True)
    return launch(input, weight, bias)


def _product(a: Tensor, b: Tensor, flip_a: bool = False) -> Tensor:
    return plan_product("matmul", a._spec, b._spec, None, flip_a, False)(a, b)


def _weight_grads(
    needs: Needs, dxs: Tensor, dhs: Tensor, input: Tensor, state: Tensor
) -> list[Any]:
    """Of both weights and both biases, each summed over all rows at once."""
    bias = total(dxs, 0) if needs[5] else None
    return [
        _product(dxs, input, True) if needs[3] else None,
        _product(dhs, state, True) if needs[4] else None,
        bias,
        (bias if dhs is dxs and needs[5] else total(dhs, 0)) if needs[6] else None,
    ]


def _composed_step(kind: str, *inputs: Any) -> tuple[Tensor, Any]:
    input, h, c, weight_ih, weight_hh, bias_ih, bias_hh = inputs
    cell = CELLS[kind]
    shares = linear(input, weight_ih, bias_ih), linear(h, weight_hh, bias_hh)
    if not cell.adds_shares:
        return cell.advance(*(each.chunk(cell.gates, 1) for each in shares), h, c)[:2]
    gates = shares[0] + shares[1]
    return cell.advance(gates.chunk(cell.gates, 1) if cell.gates > 1 else [gates], [], h, c)[:2]


@planner
def _plan_step(kind: str, *specs: Any) -> Launch | None:
    cell, input = CELLS[kind], specs[0]
    if input.ndim != 2:
        raise RuntimeError(f"{kind}: a cell takes a matrix, but the input is {input}")
    _check(kind, input.shape[0], (*specs, None))
    state, (rows, units) = specs[1].fresh(), specs[1].shape
    shares = state.fresh(shape=(rows, units * cell.gates))
    kept = state.fresh(shape=(rows, units * (cell.gates + cell.has_bypass)))
    results = [state, state if cell.has_memory else state.fresh(shape=(0,)), kept]
    operands = [
        shares,
        shares,
        *(s if s.contiguous else state for s in (specs[1], specs[2] or specs[1])),
    ]
    return _planned("recurrent.step", Call(kind, results, operands), cell, False)


@planner
def _plan_step_back(cell: Cell, kept: Spec) -> tuple[Launch, Spec]:
    rows, units = kept.shape[0], kept.shape[1] // (cell.gates + cell.has_bypass)
    state, nothing = kept.fresh(shape=(rows, units)), kept.fresh(shape=(0,))
    shares = state.fresh(shape=(rows, units * cell.gates))
    results = [shares, nothing if cell.adds_shares else shares, state]
    call = Call("cell", results, [kept.fresh(), state, state, state])
    return backend.plan("recurrent.step", call, cell, True), state


def _step_backward(grads: Gradients, needs: Needs, kind: str, kept: Tensor, *inputs: Any) -> Any:
    if mode.enabled:
        return differentiate(partial(_composed_step, kind), inputs, needs, grads)
    cell, (input, h, _, weight_ih, weight_hh) = CELLS[kind], inputs[:5]
    launch, state = _plan_step_back(cell, kept._spec)
    dh = _arrived(grads, 0, state)
    dc = _arrived(grads, 1, state) if cell.has_memory else dh
    dxs, dhs, bypass = launch(kept, _as(state, h), dh, dc)
    dhs = dxs if cell.adds_shares else dhs
    return (
        _product(dxs, weight_ih) if needs[0] else None,
        *_state_grads(cell, _product(dhs, weight_hh) if needs[1] else None, bypass),
        *_weight_grads(needs, dxs, dhs, input, h),
    )


def _state_grads(cell: Cell, recurrent: Tensor | None, bypass: Tensor) -> tuple[Any, Any]:
    if cell.has_memory:
        return recurrent, bypass
    return (recurrent + bypass if cell.has_bypass and recurrent is not None else recurrent), None


_STEP_RULES = dict(
    zip(
        CELLS,
        relabelled(_step_backward, *(f"{op}Backward0" for op in ("Mul", "Add", "Tanh", "Relu"))),
        strict=True,
    )
)


def step(kind: str, *inputs: Any) -> tuple[Tensor, Any]:
    """The new state and memory. There is no projection among the `inputs`."""
    input, h, c, weight_ih, weight_hh, bias_ih, bias_hh = inputs
    launch = _plan_step(kind, *_specs(inputs))
    if launch is None:
        return _composed_step(kind, *inputs)
    shares = _affine(input, weight_ih, bias_ih), _affine(h, weight_hh, bias_hh)
    state, memory, kept = launch(*shares, _dense(h), _dense(h if c is None else c))
    if mode.enabled:
        results = (state,) if c is None else (state, memory)
        saved = input, h, c, pinned(weight_ih), pinned(weight_hh), bias_ih, bias_hh
        record_several(results, _STEP_RULES[kind], inputs, kind, kept, *saved)
    return state, None if c is None else memory


def _stepwise(advance: Callable[..., Any], kind: str, course: Course, *inputs: Any) -> list[Any]:
    """`sequence`, by calling `advance` for each step."""
    input, h, c, *weights, projection = inputs
    rows = input.flatten(0, -2)
    chunks = rows.split(course.counts) if len(course.counts) > 1 else [rows]
    state, outputs = [h, c], []
    for chunk in reversed(chunks) if course.reverse else chunks:
        count = chunk._spec.shape[0]
        whole = count == course.counts[0]
        active = state if whole else [None if each is None else each[:count] for each in state]
        h, c = advance(kind, chunk, *active, *weights)
        h = h if projection is None else linear(h, projection)
        outputs.append(h)
        pairs = zip((h, c), state, strict=True)
        state = [new if whole or new is None else cat([new, old[count:]]) for new, old in pairs]
    output = cat(outputs[::-1] if course.reverse else outputs)
    return [output.view(*input._spec.shape[:-1], output._spec.shape[1]), *state]


class _Sequence:
    """A checked call of `sequence`: the specs of its buffers, and its launches."""

    def __init__(
        self, kind: str, counts: tuple[int, ...], reverse: bool, keeps: bool, *specs: Any
    ) -> None:
        input, cell = specs[0], CELLS[kind]
        rows, batch = math.prod(input.shape[:-1]), counts[0] if counts else 0
        if not counts:
            raise RuntimeError(f"{kind}: a sequence needs a step or more, but the input is {input}")
        if (
            sum(counts) != rows
            or counts[-1] < min(batch, 1)
            or list(counts) != sorted(counts, reverse=True)
        ):
            raise RuntimeError(
                f"{kind}: batch sizes {list(counts)} don't describe the input {input}"
            )
        _check(kind, batch, specs)
        units, width = specs[4].shape[0] // cell.gates, specs[4].shape[1]
        self.kind, projects = kind, specs[7] is not None
        self.course = Course(cell, counts, reverse, units, width * projects)

        def matrix(*shape: int) -> Spec:
            return input.fresh(shape=shape)

        slots = rows if keeps else 2 * batch
        self.rows, self.bias = matrix(rows, input.shape[-1]), matrix(units * cell.gates)
        self.gates, self.output = matrix(rows, units * cell.gates), matrix(*input.shape[:-1], width)
        self.state, self.memory = matrix(batch, width), matrix(batch, units)
        extra, inner = (
            matrix(rows * keeps * cell.has_bypass, units),
            matrix(slots * projects, units),
        )
        self.buffers = [extra, matrix(slots, width), inner, self.output, self.state, self.memory]
        self.weights = [specs[4].fresh(), (specs[7] or specs[4]).fresh()]
        operands = [self.state, self.memory, self.bias, *self.weights]
        call = Call(kind, [self.gates, *self.buffers], operands, in_place=True)
        self.launch = None
        if width and input.dtype is dtypes.widened(input.dtype):
            self.launch = _planned("recurrent.sequence", call, self.course, False, keeps)


_plan_sequence = planner(_Sequence)


@planner
def _plan_sequence_back(plan: _Sequence) -> tuple[Launch, list[Spec]]:
    course, nothing = plan.course, plan.gates.fresh(shape=(0,))
    extra, before = plan.buffers[:2]
    results = [plan.gates, nothing if course.cell.adds_shares else plan.gates]
    results += [before if course.projection else nothing, plan.state, plan.memory]
    operands = [plan.gates, extra, before, plan.output, plan.state, plan.memory, *plan.weights]
    call = Call(plan.kind, results, operands, in_place=True)
    return backend.plan("recurrent.sequence", call, course, True, True), results


def _recurrent_weights(plan: _Sequence, inputs: Sequence[Any]) -> list[Tensor]:
    weight = _as(plan.weights[0], inputs[4])
    return [weight, weight if inputs[7] is None else _as(plan.weights[1], inputs[7])]


def _sequence_backward(grads: Gradients, needs: Needs, plan: _Sequence, *saved: Any) -> Any:
    rows, gates, extra, before, inner, *inputs = saved
    if mode.enabled:
        twin = partial(_stepwise, _composed_step, plan.kind, plan.course)
        return differentiate(twin, inputs, needs, grads)
    launch, specs = _plan_sequence_back(plan)
    dxs, dhs, dprojected, dh0, bypass = results = [empty(spec) for spec in specs]
    wanted = enumerate((plan.output, plan.state, plan.memory))
    arrived = [_arrived(grads, at, spec) for at, spec in wanted]
    launch(*results, gates, extra, before, *arrived, *_recurrent_weights(plan, inputs))
    dhs = dxs if plan.course.cell.adds_shares else dhs
    return (
        _product(dxs, inputs[3]).view(inputs[0]._spec.shape) if needs[0] else None,
        *_state_grads(plan.course.cell, dh0 if needs[1] else None, bypass),
        *_weight_grads(needs, dxs, dhs, rows, before),
        _product(dprojected, inner, True) if needs[7] else None,
    )


_SEQUENCE_RULES = relabelled(_sequence_backward, "StackBackward0", "MkldnnRnnLayerBackward0")


@step_of_engine
def sequence(kind: str, counts: tuple[int, ...], reverse: bool, *inputs: Any) -> list[Any]:
    """Every step's state, then the last state and memory. Step `t` has the next `counts[t]` rows."""
    keeps = mode.enabled and is_recorded(*inputs)
    plan = _plan_sequence(kind, counts, reverse, keeps, *_specs(inputs))
    input, h, c, weight_ih, _, bias_ih, bias_hh, _ = inputs
    dtype = input._spec.dtype
    if dtype is not dtypes.widened(dtype):
        wide = [None if each is None else each.to(dtypes.widened(dtype)) for each in inputs]
        return [
            None if each is None else each.to(dtype)
            for each in sequence(kind, counts, reverse, *wide)
        ]
    if plan.launch is None or len(counts) == 1:  # one step would not repay packing the weight
        advance = _composed_step if plan.course.projection else step
        return _stepwise(advance, kind, plan.course, *inputs)
    rows = _as(plan.rows, input)
    gates = _affine(rows, weight_ih, bias_ih)
    extra, before, inner, output, state, memory = buffers = [empty(spec) for spec in plan.buffers]
    initial = _as(plan.state, h), _as(plan.memory, h if c is None else c)
    bias = _zeros(plan.bias) if bias_hh is None else _as(plan.bias, bias_hh)
    plan.launch(gates, *buffers, *initial, bias, *_recurrent_weights(plan, inputs))
    if keeps:
        results = (output, state) if c is None else (output, state, memory)
        saved = rows, gates, extra, before, inner, *map(pinned, inputs)
        record_several(results, _SEQUENCE_RULES[c is not None], inputs, plan, *saved)
    return [output, state, None if c is None else memory]


def state_and_memory(name: str, hx: Any) -> Sequence[Tensor]:
    """An LSTM's `hx`, checked."""
    if isinstance(hx, Tensor) or len(hx) != 2:
        raise RuntimeError(f"{name}: hx must be a pair of tensors, the state and the memory")
    if not (isinstance(hx[0], Tensor) and isinstance(hx[1], Tensor)):
        raise TypeError(f"{name}: hx must hold tensors, not {[type(each).__name__ for each in hx]}")
    return hx


@function
def lstm_cell(
    input: Tensor,
    hx: Sequence[Tensor],
    w_ih: Tensor,
    w_hh: Tensor,
    b_ih: Tensor | None = None,
    b_hh: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """One step of an LSTM. `hx` and the result are a state and a memory."""
    return step("LSTM", input, *state_and_memory("lstm_cell", hx), w_ih, w_hh, b_ih, b_hh)


def _publish_cell(kind: str) -> None:
    @function(name=f"{kind.lower()}_cell")
    def cell(
        input: Tensor,
        hx: Tensor,
        w_ih: Tensor,
        w_hh: Tensor,
        b_ih: Tensor | None = None,
        b_hh: Tensor | None = None,
    ) -> Tensor:
        """The cell's next state."""
        return step(kind, input, hx, None, w_ih, w_hh, b_ih, b_hh)[0]


for _kind in ("GRU", "RNN_TANH", "RNN_RELU"):
    _publish_cell(_kind)
