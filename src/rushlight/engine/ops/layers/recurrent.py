"""Recurrent cells, a step or a whole sequence at a time. Either is one node of the graph.

The `inputs` here are always the input, the state, an LSTM's memory, the input's and the state's
weights, their biases, and a projection's weight. Those that a layer lacks are None.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from itertools import accumulate
from typing import Any

from rushlight.core import dtypes
from rushlight.core.devices import CPU
from rushlight.core.plans import Launch, planner
from rushlight.core.spec import Spec
from rushlight.core.tensor import Tensor, alias, make
from rushlight.engine import backend
from rushlight.engine.backend import Call, empty
from rushlight.engine.dispatch.fused import Fused, method_planner, plan_fused
from rushlight.engine.dispatch.registry import FUNCTIONS, function
from rushlight.engine.formulas.cells import CELLS, Cell, Course
from rushlight.engine.graph.grad_mode import mode
from rushlight.engine.graph.nodes import Gradients, Needs
from rushlight.engine.graph.recording import is_recorded, pinned, record_several
from rushlight.engine.interception.layers import step_of_engine
from rushlight.engine.ops.creation.from_data import as_tensor
from rushlight.engine.ops.layers.dropout import drop
from rushlight.engine.ops.linalg.matmul import linear, plan_product
from rushlight.engine.ops.reductions.sums import total
from rushlight.engine.ops.shape.copying import filler

cat, stack = FUNCTIONS["cat"], FUNCTIONS["stack"]  # the public forms, which transforms see

_ROLES = "input", "state", "memory", "weight_ih", "weight_hh", "bias_ih", "bias_hh", "weight_hr"
_STEP_LABELS = dict(
    zip(CELLS, (f"{op}Backward0" for op in ("Mul", "Add", "Tanh", "Relu")), strict=True)
)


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


def _as(spec: Spec, tensor: Tensor) -> Tensor:
    """The tensor's elements in a contiguous spec, without history."""
    if tensor._spec.numel != spec.numel or tensor._spec.dtype is not spec.dtype:
        raise RuntimeError(
            f"a recurrent layer saved {spec} for its gradient, which is now {tensor._spec}"
        )
    tensor = tensor if tensor._spec.contiguous else alias(tensor).contiguous()
    return make(spec, tensor._storage, tensor._offset)


def _operand(spec: Spec, tensor: Tensor) -> Tensor:
    """As `_as`, for a launch, which has no use for history."""
    return tensor if tensor._spec is spec else _as(spec, tensor)


def _zeros(spec: Spec) -> Tensor:
    return filler(spec, bool, False)(False)


def _converted(spec: Spec, tensor: Tensor) -> Tensor:
    """In that spec's dtype, unrecorded."""
    return tensor if tensor._spec.dtype is spec.dtype else alias(tensor).to(spec.dtype)


def _arrived(grads: Gradients, at: int, spec: Spec) -> Tensor:
    return _as(spec, _converted(spec, grads[at])) if at in grads else _zeros(spec)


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


def _state_grads(cell: Cell, recurrent: Tensor | None, bypass: Tensor) -> tuple[Any, Any]:
    if cell.has_memory:
        return recurrent, bypass
    return (recurrent + bypass if cell.has_bypass and recurrent is not None else recurrent), None


@planner
class _Step(Fused):
    inputs, extras = slice(7), 1

    def __init__(self, kind: str, *specs: Any) -> None:
        cell, input = CELLS[kind], specs[0]
        if input.ndim != 2:
            raise RuntimeError(f"{kind}: a cell takes a matrix, but the input is {input}")
        _check(kind, input.shape[0], (*specs, None))
        self.cell, self.label = cell, _STEP_LABELS[kind]
        self.composed = partial(_composed_step, kind)
        self.state, (rows, units) = specs[1].fresh(), specs[1].shape
        self.shares, self.nothing = (
            input.fresh(shape=(rows, units * cell.gates)),
            input.fresh(shape=(0,)),
        )
        self.kept = input.fresh(shape=(rows, units * (cell.gates + cell.has_bypass)))
        results = [self.state, self.state if cell.has_memory else self.nothing, self.kept]
        call = Call(kind, results, [self.shares, self.shares, specs[1], specs[2] or specs[1]])
        if input.dtype.is_floating_point and self.state.numel:
            self.launch = plan_fused("recurrent.step", call, cell, False)

    def apply(self, *inputs: Any) -> Any:
        if self.launch is None:
            return self.composed(*inputs)
        input, h, c, weight_ih, weight_hh, bias_ih, bias_hh = inputs
        shares = _affine(input, weight_ih, bias_ih), _affine(h, weight_hh, bias_hh)
        state, memory, kept = self.launch(*shares, h, h if c is None else c)
        if mode.enabled:
            saved = input, h, c, pinned(weight_ih), pinned(weight_hh), bias_ih, bias_hh, kept
            record_several((state,) if c is None else (state, memory), self.rule, inputs, *saved)
        return state, None if c is None else memory

    @method_planner
    def _plan_backward(self) -> Launch:
        results = [self.shares, self.nothing if self.cell.adds_shares else self.shares, self.state]
        call = Call("cell", results, [self.kept, *[self.state] * 3])
        return backend.plan("recurrent.step", call, self.cell, True)

    def gradients(self, grads: Gradients, needs: Needs, *saved: Any) -> Any:
        input, h, _, weight_ih, weight_hh, _, _, kept = saved
        dh = _arrived(grads, 0, self.state)
        dc = _arrived(grads, 1, self.state) if self.cell.has_memory else dh
        dxs, dhs, bypass = self._plan_backward()(kept, _as(self.state, h), dh, dc)
        dhs = dxs if self.cell.adds_shares else dhs
        return (
            _product(dxs, weight_ih) if needs[0] else None,
            *_state_grads(self.cell, _product(dhs, weight_hh) if needs[1] else None, bypass),
            *_weight_grads(needs, dxs, dhs, input, h),
        )


@step_of_engine
def step(kind: str, *inputs: Any) -> tuple[Tensor, Any]:
    """The new state and memory. There is no projection among the `inputs`."""
    return _Step(kind, *_specs(inputs)).apply(*inputs)


def checked_composed_step(kind: str, *inputs: Any) -> tuple[Tensor, Any]:
    """`step`, made of public ops."""
    return _Step(kind, *_specs(inputs)).composed(*inputs)


def _stepwise(advance: Callable[..., Any], kind: str, reverse: bool, *operands: Any) -> list[Any]:
    """`sequence`, by calling `advance` for each step. The counts follow the inputs."""
    input, h, c, *weights, projection, counts = operands
    rows = input.flatten(0, -2)
    chunks = rows.split(counts) if len(counts) > 1 else [rows]
    state, outputs = [h, c], []
    for chunk in reversed(chunks) if reverse else chunks:
        count = chunk._spec.shape[0]
        whole = count == counts[0]
        active = state if whole else [None if each is None else each[:count] for each in state]
        h, c = advance(kind, chunk, *active, *weights)
        h = h if projection is None else linear(h, projection)
        outputs.append(h)
        pairs = zip((h, c), state, strict=True)
        state = [new if whole or new is None else cat([new, old[count:]]) for new, old in pairs]
    output = cat(outputs[::-1] if reverse else outputs)
    return [output.view(*input._spec.shape[:-1], output._spec.shape[1]), *state]


@lru_cache(256)
def _measured(counts: tuple[int, ...]) -> tuple[int, int, int]:
    """The steps, the first one's rows, and all rows, which are -1 if no sequences have such steps."""
    batch = counts[0] if counts else 0
    falls = list(counts) == sorted(counts, reverse=True) and min(counts, default=0) >= min(batch, 1)
    return len(counts), batch, sum(counts) if falls and batch >= 0 else -1


@lru_cache(256)
def _starts(counts: tuple[int, ...]) -> Tensor:
    """Kernels take these as an operand, so that one plan serves sequences of any lengths."""
    return as_tensor([*accumulate(counts, initial=0)], dtypes.int64, CPU)


def _plan_sequence(
    kind: str, counts: tuple[int, ...], reverse: bool, keeps: bool, inputs: Sequence[Any]
) -> Any:
    (steps, batch, rows), input = _measured(counts), inputs[0]._spec
    if not steps:
        raise RuntimeError(f"{kind}: a sequence needs a step or more, but the input is {input}")
    if rows != math.prod(input.shape[:-1]):
        raise RuntimeError(f"{kind}: batch sizes {list(counts)} don't describe the input {input}")
    opening = counts[-1] if reverse else batch
    return _Sequence(kind, steps, batch, opening, reverse, keeps, *_specs(inputs))


@planner
class _Sequence(Fused):
    """A checked call of `sequence`: the specs of its buffers, and its launches."""

    inputs, extras = slice(8), 5

    def __init__(
        self,
        kind: str,
        steps: int,
        batch: int,
        opening: int,
        reverse: bool,
        keeps: bool,
        *specs: Any,
    ) -> None:
        input, cell = specs[0], CELLS[kind]
        rows = math.prod(input.shape[:-1])
        _check(kind, batch, specs)
        units, width = specs[4].shape[0] // cell.gates, specs[4].shape[1]
        self.kind, projects = kind, specs[7] is not None
        self.course = Course(cell, steps, batch, opening, reverse, units, width * projects)
        self.composed = partial(_stepwise, _composed_step, kind, reverse)
        self.label = "MkldnnRnnLayerBackward0" if specs[2] else "StackBackward0"

        def matrix(*shape: int) -> Spec:
            return input.fresh(shape=shape)

        def sums(*shape: int) -> Spec:
            return input.fresh(dtypes.widened(input.dtype), shape)

        slots = rows if keeps else 2 * batch
        self.rows, self.bias = matrix(rows, input.shape[-1]), matrix(units * cell.gates)
        self.gates, self.output = sums(rows, units * cell.gates), matrix(*input.shape[:-1], width)
        self.state, self.memory = matrix(batch, width), sums(batch, units)
        extra = sums(rows * keeps * cell.has_bypass, units)
        inner = matrix(slots * projects, units)
        self.buffers = [extra, matrix(slots, width), inner, self.output, self.state, self.memory]
        self.weights = [specs[4].fresh(), (specs[7] or specs[4]).fresh()]
        self.starts = input.fresh(dtypes.int64, [steps + 1])
        operands = [self.state, self.memory, self.bias, *self.weights, self.starts]
        call = Call(kind, [self.gates, *self.buffers], operands, in_place=True)
        self.is_narrow = input.dtype is not self.gates.dtype
        usable = input.dtype.is_floating_point and width and self.gates.numel and input.numel
        if usable and backend.offers(input.device, "recurrent.sequence"):
            self.launch = backend.plan("recurrent.sequence", call, self.course, False, keeps)

    def input_shares(self, rows: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        """Every step's `_affine` at once, which is not rounded to 16 bits."""
        if not self.is_narrow:
            return _affine(rows, weight, bias)
        shift = _zeros(self.bias) if bias is None else _operand(self.bias, bias)
        shares: Tensor = self._plan_wide_shares(weight._spec)(rows, weight, shift)
        return shares

    @method_planner
    def _plan_wide_shares(self, weight: Spec) -> Launch:
        call = Call("linear", [self.gates], [self.rows, weight, self.bias])
        shift = self.bias.viewed(self.gates.shape, (0, 1))
        return backend.plan("matmul.product", call, self.rows, weight.flipped(), shift)

    def recurrent_weights(self, inputs: Sequence[Any]) -> list[Tensor]:
        weight = _operand(self.weights[0], inputs[4])
        return [weight, weight if inputs[7] is None else _operand(self.weights[1], inputs[7])]

    @method_planner
    def _plan_backward(self) -> tuple[Launch, list[Spec]]:
        course, nothing = self.course, self.rows.fresh(shape=(0,))
        shares, state = self.rows.fresh(shape=self.gates.shape), self.state.fresh(self.gates.dtype)
        extra, before = self.buffers[:2]
        results = [shares, nothing if course.cell.adds_shares else shares]
        results += [before if course.projection else nothing, state, self.memory]
        operands = [self.gates, extra, before, self.output, state, self.memory, *self.weights]
        call = Call(self.kind, results, [*operands, self.starts], in_place=True)
        return backend.plan("recurrent.sequence", call, course, True, True), results

    def gradients(self, grads: Gradients, needs: Needs, *saved: Any) -> Any:
        *inputs, counts, rows, gates, extra, before, inner = saved
        launch, specs = self._plan_backward()
        dxs, dhs, dprojected, dh0, bypass = results = [empty(spec) for spec in specs]
        wanted = enumerate((self.output, *specs[3:]))
        arrived = [_arrived(grads, at, spec) for at, spec in wanted]
        launch(
            *results,
            gates,
            extra,
            before,
            *arrived,
            *self.recurrent_weights(inputs),
            _starts(counts),
        )
        dhs = dxs if self.course.cell.adds_shares else dhs
        to_states = _state_grads(self.course.cell, dh0 if needs[1] else None, bypass)
        return (
            _product(dxs, inputs[3]).view(inputs[0]._spec.shape) if needs[0] else None,
            *(each if each is None else _converted(self.state, each) for each in to_states),
            *_weight_grads(needs, dxs, dhs, rows, before),
            _product(dprojected, inner, True) if needs[7] else None,
        )


@step_of_engine
def sequence(kind: str, counts: tuple[int, ...], reverse: bool, *inputs: Any) -> list[Any]:
    """Every step's state, then the last state and memory. Step `t` has the next `counts[t]` rows."""
    keeps = mode.enabled and is_recorded(*inputs)
    plan = _plan_sequence(kind, counts, reverse, keeps, inputs)
    input, h, c, weight_ih, _, bias_ih, bias_hh, _ = inputs
    dtype = input._spec.dtype
    if plan.is_narrow and plan.launch is None:
        wide = [None if each is None else each.to(dtypes.widened(dtype)) for each in inputs]
        found = sequence(kind, counts, reverse, *wide)
        return [None if each is None else each.to(dtype) for each in found]
    if plan.launch is None or len(counts) == 1:  # one step would not repay packing the weight
        advance = _composed_step if plan.course.projection else step
        return _stepwise(advance, kind, reverse, *inputs, counts)
    rows = _as(plan.rows, input)
    gates = plan.input_shares(rows, weight_ih, bias_ih)
    extra, before, inner, output, state, memory = buffers = [empty(spec) for spec in plan.buffers]
    carried = _converted(plan.memory, h if c is None else c)
    initial = _operand(plan.state, h), _operand(plan.memory, carried)
    bias = _zeros(plan.bias) if bias_hh is None else _operand(plan.bias, bias_hh)
    plan.launch(gates, *buffers, *initial, bias, *plan.recurrent_weights(inputs), _starts(counts))
    memory = memory if c is None else _converted(plan.state, memory)
    if keeps:
        results = (output, state) if c is None else (output, state, memory)
        saved = *map(pinned, inputs), counts, rows, gates, extra, before, inner
        record_several(results, plan.rule, inputs, *saved)
    return [output, state, None if c is None else memory]


def composed_sequence(kind: str, counts: tuple[int, ...], reverse: bool, *inputs: Any) -> list[Any]:
    """`sequence`, made of public ops."""
    _plan_sequence(kind, counts, reverse, False, inputs)  # for its checks
    return _stepwise(_composed_step, kind, reverse, *inputs, counts)


def through_layers(
    kind: str,
    counts: tuple[int, ...],
    data: Tensor,
    states: Sequence[Tensor],
    parameters: Sequence[Sequence[Tensor]],
    directions: int,
    dropout: float,
) -> tuple[Tensor, ...]:
    """The last layer's output, then every layer's last state, and memory if it has one.

    `data` has its steps first. `parameters` has those of each direction of each layer: two weights,
    perhaps two biases, and perhaps a projection.
    """
    initial = [each.unbind() for each in states]
    outputs, finals = [], []
    for at, weights in enumerate(parameters):
        output, *final = sequence(
            kind,
            counts,
            at % directions == 1,
            data,
            initial[0][at],
            initial[1][at] if len(initial) > 1 else None,
            *weights[:2],
            *(weights[2:4] if len(weights) >= 4 else (None, None)),
            weights[-1] if len(weights) % 2 else None,
        )
        outputs.append(output)
        finals.append(final[: len(initial)])
        if len(outputs) == directions:
            data, outputs = cat(outputs, -1) if directions > 1 else output, []
            if dropout and at + 1 < len(parameters):
                data = drop("dropout", data, dropout, True)
    return data, *(stack(each) for each in zip(*finals, strict=True))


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


def _publish_layers(kind: str) -> None:
    name = kind.lower()

    def packed(
        data: Tensor,
        batch_sizes: Any,
        hx: Any,
        params: Sequence[Tensor],
        has_biases: bool,
        num_layers: int,
        dropout: float,
        train: bool,
        bidirectional: bool,
    ) -> tuple[Tensor, ...]:
        states = state_and_memory(name, hx) if kind == "LSTM" else [hx]
        directions = 2 if bidirectional else 1
        count = num_layers * directions
        if any(each.ndim != 3 or len(each) != count for each in states):
            found = [each._spec for each in states]
            raise RuntimeError(f"{name}: expected {count} matrices in hx, but got {found}")
        projects = states[0].size(2) != states[-1].size(2)
        each = (4 if has_biases else 2) + projects
        if len(params) != count * each:
            raise RuntimeError(f"{name}: expected {count * each} parameters, not {len(params)}")
        groups = [params[at : at + each] for at in range(0, len(params), each)]
        counts = tuple(batch_sizes.tolist() if isinstance(batch_sizes, Tensor) else batch_sizes)
        return through_layers(kind, counts, data, states, groups, directions, dropout * bool(train))

    def padded(
        input: Tensor,
        hx: Any,
        params: Sequence[Tensor],
        has_biases: bool,
        num_layers: int,
        dropout: float,
        train: bool,
        bidirectional: bool,
        batch_first: bool,
    ) -> tuple[Tensor, ...]:
        if input.ndim != 3:
            raise RuntimeError(f"{name}: expected 3 dimensions, but the input is {input._spec}")
        data = input.transpose(0, 1) if batch_first else input
        settings = has_biases, num_layers, dropout, train, bidirectional
        output, *finals = packed(data, [data.size(1)] * len(data), hx, params, *settings)
        return output.transpose(0, 1) if batch_first else output, *finals

    @function(name=name)
    def layers(*args: Any, **kwargs: Any) -> tuple[Tensor, ...]:
        """A stack of recurrent layers, as their module runs it: the output, then the last states.

        Takes `input, hx, params, has_biases, num_layers, dropout, train, bidirectional, batch_first`.
        For packed sequences, `data, batch_sizes` replace `input`, and there is no `batch_first`.
        """
        is_padded = "batch_first" in kwargs or (len(args) > 3 and isinstance(args[3], int))
        return padded(*args, **kwargs) if is_padded else packed(*args, **kwargs)


for _kind in CELLS:
    _publish_layers(_kind)
for _kind in ("GRU", "RNN_TANH", "RNN_RELU"):
    _publish_cell(_kind)
