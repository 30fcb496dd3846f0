"""Makes a differentiable op out of a formula: promotion, broadcasting, launch and gradient."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import cache, cached_property, partial
from typing import Any, NamedTuple

from rushlight import backends
from rushlight.autograd.grad_mode import mode
from rushlight.autograd.nodes import Needs, Node, Rule, rule, saved_result
from rushlight.autograd.recording import (
    check_write,
    node_of,
    notify,
    observers,
    record_write,
    set_history,
)
from rushlight.backends import Call
from rushlight.backends.runs import run_planner
from rushlight.core import dtypes, shapes
from rushlight.core.dtypes import dtype
from rushlight.core.plans import Launch, planner
from rushlight.core.promotion import common_dtype
from rushlight.core.spec import Spec
from rushlight.core.storage import clock
from rushlight.core.strides import pointwise_strides
from rushlight.core.tensor import Tensor, number_kind
from rushlight.ops.registry import FUNCTIONS, check_result, method, prepare_out

Formula = Callable[..., Any]
Check = Callable[[Launch], Launch]
_new = object.__new__


class Promotion(NamedTuple):
    computed: Callable[[dtype], dtype]  # from the operands' common dtype
    result: Callable[[dtype], dtype]  # from the computed dtype


def _same(given: dtype) -> dtype:
    return given


def to_float(given: dtype) -> dtype:
    return given if given.differentiable else dtypes.get_default_dtype()


COMMON = Promotion(_same, _same)
TO_FLOAT = Promotion(to_float, _same)
TO_BOOL = Promotion(_same, lambda _: dtypes.bool_)
TO_REAL = Promotion(_same, dtype.to_real)

# The kinds of computed dtype that an op accepts.
EVERYTHING, NUMBERS, REALS, REAL_NUMBERS, INTEGRAL, FLOATS = (
    "buifc",
    "uifc",
    "buif",
    "uif",
    "bui",
    "f",
)


def PASS(grad: Any) -> Any:
    """The gradient of an operand that is simply added; it costs no launch."""
    return grad


class OperandError(TypeError):
    """An operand is neither a tensor nor a number."""


def same_dtypes(name: str, computed: dtype, x: Any, other: Any, *rest: Any) -> None:
    """The guard of an op whose first two operands must be tensors of one dtype."""
    if not (isinstance(x, Spec) and isinstance(other, Spec)):
        raise OperandError(f"{name}: expected two tensors")
    if x.dtype is not other.dtype:
        raise RuntimeError(f"{name}: expected one dtype, but got {x.dtype} and {other.dtype}")


def _parameters(formula: Formula) -> tuple[str, ...]:
    return formula.__code__.co_varnames[: formula.__code__.co_argcount]


def _keys(operands: Sequence[Any]) -> tuple[tuple[Any, ...], bool]:
    """What a planner is told about the operands, and whether any may have a history."""
    if not 2 <= (count := len(operands)) <= 4 or not isinstance(x := operands[0], Tensor):
        keys: list[Any] = []
        tracked = False
        for operand in operands:
            if isinstance(operand, Tensor):
                keys.append(operand._spec)
                tracked = tracked or operand._node is not None
            else:
                keys.append(type(operand))
        return tuple(keys), tracked
    # The usual cases go without a loop, at half the cost.
    y, tracked = operands[1], x._node is not None
    if isinstance(y, Tensor):
        second: Any = y._spec
        tracked = tracked or y._node is not None
    else:
        second = type(y)
    if count == 2:
        return (x._spec, second), tracked
    if isinstance(z := operands[2], Tensor):
        third: Any = z._spec
        tracked = tracked or z._node is not None
    else:
        third = type(z)
    if count == 3:
        return (x._spec, second, third), tracked
    if isinstance(last := operands[3], Tensor):
        return (x._spec, second, third, last._spec), tracked or last._node is not None
    return (x._spec, second, third, type(last)), tracked


def _edges(operands: Sequence[Any]) -> tuple[list[Node | None], int]:
    """The operands' nodes, and a bit for each that has one."""
    edges: list[Node | None] = []
    live, bit = 0, 1
    for each in operands:
        edge = each._node if isinstance(each, Tensor) else None
        if edge is not None and each._base is not None:
            edge = node_of(each)
        if edge is not None:
            live += bit
        edges.append(edge)
        bit += bit
    return edges, live


def _flat(grad: Tensor, needs: Needs) -> tuple[Tensor]:
    """The rule of a comparison, say, that was written over a tensor with a history."""
    return (grad.new_zeros(grad._spec.shape),)


class Elementwise:
    """A formula applied to each element of its operands, which are tensors or Python numbers.

    gradient: a formula, or one for each operand (None where there is no gradient). Its parameters
        are `grad`, then any of the op's own by name and `out` for its result; only those are saved.
        For complex operands, give the plain derivative: it is conjugated here.
    label: the name that `grad_fn` shows, if not the op's in camel case. Of two names, the first is
        for a last operand that is a number.
    holomorphic: if false, the gradient is taken as written for complex operands too.
    masks: the parameters that are bool tensors, and take no part in promotion.
    weak: further parameters that take no part in promotion.
    contiguous: whether the result is so, whatever the operands' strides.
    guard: is given the name, the computed dtype and each operand's spec or class of number. It may
        raise, or return a function that wraps the launch in a check of its last arguments.
    cost: the formula's time relative to an addition's, which decides when threads pay.
    """

    def __init__(
        self,
        formula: Formula,
        *,
        name: str = "",
        promote: Promotion = COMMON,
        accepts: str = EVERYTHING,
        gradient: Formula | Sequence[Formula | None] = (),
        label: str | tuple[str, str] = "",
        holomorphic: bool = True,
        masks: Sequence[str] = (),
        weak: Sequence[str] = (),
        contiguous: bool = False,
        guard: Callable[..., Check | None] | None = None,
        cost: float = 1,
    ) -> None:
        self.formula, self.parameters = formula, _parameters(formula)
        self.name = name or formula.__name__.lstrip("_")
        self.promote, self.accepts, self.masks = promote, accepts, masks
        self.guard, self.cost, self.holomorphic = guard, cost, holomorphic
        self.unpromoted = (*masks, *weak)
        self.gradients = (gradient,) if callable(gradient) else tuple(gradient)
        self.label, self.contiguous = label, contiguous
        self.plan, self.plan_into = run_planner(self._plan), run_planner(self._plan_into)

    def variant(self, **changes: Any) -> Elementwise:
        """The same op with another `name`, `label` or `guard`, say."""
        other = object.__new__(Elementwise)
        vars(other).update(vars(self), **changes)
        other.plan, other.plan_into = run_planner(other._plan), run_planner(other._plan_into)
        return other

    def _describe(self, keys: Sequence[Any]) -> tuple[Spec, list[Any], dtype]:
        """The result, the operands as a Call names them, and the computed dtype."""
        operands = [key if isinstance(key, Spec) else number_kind(key) for key in keys]
        for parameter, key, operand in zip(self.parameters, keys, operands, strict=True):
            if operand is None or (operand is bool and key is not bool):
                raise OperandError(
                    f"{self.name}: expected a tensor or a number, not {key.__name__}"
                )
            if parameter in self.masks and getattr(operand, "dtype", None) is not dtypes.bool_:
                raise RuntimeError(f"{self.name}: {parameter} must be a bool tensor, not {operand}")
        device = backends.device_of(self.name, operands)
        pairs = zip(self.parameters, operands, strict=True)
        promoted = [operand for parameter, operand in pairs if parameter not in self.unpromoted]
        computed = self.promote.computed(common_dtype(promoted))  # type: ignore[arg-type]
        if computed.kind not in self.accepts:
            raise RuntimeError(f"{self.name} is not implemented for {computed}")
        shape = shapes.broadcast(
            self.name, *(each.shape for each in operands if isinstance(each, Spec))
        )
        strides = None if self.contiguous else pointwise_strides(shape, operands)  # type: ignore[arg-type]
        return Spec(self.promote.result(computed), shape, strides, device), operands, computed

    def _bind(self, call: Call, computed: dtype) -> Launch:
        compares = self.promote is TO_BOOL
        operands, conversions = [], []
        for parameter, operand in zip(self.parameters, call.operands, strict=True):
            is_scalar = not isinstance(operand, Spec) or operand.ndim < min(call.results[0].ndim, 1)
            # A scalar skips the rounding to 16 bits, unless it is to be compared with such values.
            conversion = dtypes.widened(computed) if is_scalar and not compares else computed
            conversions.append(dtypes.bool_ if parameter in self.masks else conversion)
            operands.append(float if operand is int and computed.differentiable else operand)
        guarded = self.guard and self.guard(self.name, computed, *call.operands)
        call = call._replace(operands=operands)
        launch = backends.plan("map.elementwise", call, self.formula, conversions, self.cost)
        skipped = len(call.results) if call.in_place else 0
        if compares and int in operands and computed.category == 1 and computed is not dtypes.int64:
            wide: Launch = partial(self._bind, call, dtypes.int64)
            wide, at = cache(wide), skipped + operands.index(int)
            low, high = computed.element.lowest, computed.element.highest
            return lambda *args: (launch if low <= args[at] <= high else wide())(*args)
        return guarded(launch) if guarded and call.results[0].numel else launch

    def _plan(self, *keys: Any) -> Launch:
        result, operands, computed = self._describe(keys)
        return self._bind(Call(self.name, [result], operands), computed)

    def _plan_into(self, target: Spec, *keys: Any) -> Launch:
        result, operands, computed = self._describe(keys)
        check_result(self.name, result, target)
        if self.promote is TO_REAL and computed.is_complex and target.dtype.is_complex:
            raise RuntimeError(f"{self.name}: the result is real, but the destination is {target}")
        return self._bind(Call(self.name, [target], operands, in_place=True), computed)

    def _plan_out(self, out: Spec, *keys: Any) -> Launch | None:
        """None if the destination must first be resized."""
        return self.plan_into(out, *keys) if self._describe(keys)[0].shape == out.shape else None

    @cached_property
    def plan_out(self) -> Callable[..., Launch | None]:
        return planner(self._plan_out)

    def apply(self, *operands: Any) -> Tensor:
        return self.run(operands)

    __call__ = apply

    def run(self, operands: Sequence[Any]) -> Tensor:
        keys, tracked = _keys(operands)
        result: Tensor = self.plan(*keys)(*operands)
        if tracked:
            result._node = self.node(result, operands)
        return result

    def in_place(self, target: Tensor, *others: Any) -> Tensor:
        """Write the result over the first operand."""
        return self.write(target, (target, *others))

    def write(self, target: Tensor, operands: Sequence[Any]) -> Tensor:
        """Write the result into `target`, which takes over its history."""
        keys, tracked = _keys(operands)
        if len(keys) == 3 and not tracked and target._node is None:  # `add_` with alpha, above all
            (x, y, z), (first, second, third) = operands, keys
            return self.plan_into(target._spec, first, second, third)(target, x, y, z)
        if len(keys) == 4 and not (mode.enabled and (tracked or target._node is not None)):
            (w, x, y, z), (first, second, third, fourth) = operands, keys  # `addcmul_`, `addcdiv_`
            return self.plan_into(target._spec, first, second, third, fourth)(target, w, x, y, z)
        launch = self.plan_into(target._spec, *keys)
        tracked = (tracked or target._node is not None) and mode.enabled
        if not (tracked and check_write(self.name + "_", target, *operands)):
            return launch(target, *operands)
        if not self.gradients:
            launch(target, *operands)
            record_write(target, rule(f"{self.name.title()}Backward0")(partial(_flat)), (target,))
            return target
        spared = self._spared(target, operands) if self._reads_operands else operands
        launch(target, *operands)
        set_history(target, self.node(target, spared))
        return target

    def _spared(self, target: Tensor, operands: Sequence[Any]) -> list[Any]:
        """The operands, with copies of those that the gradient needs and the write would destroy."""
        kept = self._kept[_edges(operands)[1]]
        spared = list(operands)
        for at, each in enumerate(operands):
            if kept[at] and getattr(each, "_storage", None) is target._storage:
                spared[at] = each.clone()
        return spared

    def into(self, out: Tensor, operands: Sequence[Any]) -> Tensor:
        """The `out=` form."""
        keys, tracked = _keys(operands)
        plain = not tracked and isinstance(out, Tensor) and out._node is None
        launch = self.plan_out(out._spec, *keys) if plain else None
        if launch is None:
            prepare_out(self.name, out, self._describe(keys)[0], *operands)
            launch = self.plan_into(out._spec, *keys)
        return launch(out, *operands)

    @cached_property
    def _uses(self) -> list[list[int]]:
        """For each operand, which values its gradient takes: operands, then the result."""
        names = (*self.parameters, "out")
        return [
            [*map(names.index, _parameters(each)[1:])] if each else [] for each in self.gradients
        ]

    @cached_property
    def _kept(self) -> list[tuple[bool, ...]]:
        """Which values to save, by the operands that need a gradient, each being one bit."""
        count = len(self.parameters)
        return [
            tuple(
                any(value in used for at, used in enumerate(self._uses) if live >> at & 1)
                for value in range(count + 1)
            )
            for live in range(1 << count)
        ]

    @cached_property
    def _dropped(self) -> list[list[int]]:
        """The positions of the operands that `_kept` does not keep."""
        return [[at for at, keep in enumerate(kept[:-1]) if not keep] for kept in self._kept]

    @cached_property
    def _reads_operands(self) -> bool:
        return any(self._kept[-1][:-1])

    def node(self, result: Tensor, operands: Sequence[Any]) -> Node | None:
        if len(operands) <= 2 and isinstance(operands[0], Tensor):
            return self.short_node(result, *operands)
        spec = result._spec
        if not (mode.enabled and spec.dtype.differentiable and self.gradients):
            return None
        edges, live = _edges(operands)
        if not live:
            return None
        saved = [*operands, None]
        for at in self._dropped[live]:
            saved[at] = None
        if self._kept[live][-1]:
            saved[-1] = saved_result(result)
        node = _new(Node)
        node.rule = self._rules[isinstance(operands[-1], Tensor)]
        node.edges, node.saved = edges, tuple(saved)
        node.spec, node.order, node.hooks = spec, next(clock), None
        if observers:
            notify(node)
        return node

    def short_node(self, result: Tensor, x: Tensor, y: Any = None) -> Node | None:
        """`node` for a tensor and at most one more operand, without loops."""
        spec = result._spec
        if not (mode.enabled and spec.dtype.differentiable and self.gradients):
            return None
        first, second = x._node if x._base is None else node_of(x), None
        if is_tensor := isinstance(y, Tensor):
            second = y._node if y._base is None else node_of(y)
        if second is not None:
            kept = self._kept[2 if first is None else 3]
        elif first is not None:
            kept = self._kept[1]
        else:
            return None
        node = _new(Node)
        own = saved_result(result) if kept[-1] else None
        if y is None:
            node.edges, node.saved = (first,), (x if kept[0] else None, own)
        else:
            node.edges = first, second
            node.saved = x if kept[0] else None, y if kept[1] else None, own
        node.rule = self._rules[1] if is_tensor else self._rules[0]
        node.spec, node.order, node.hooks = spec, next(clock), None
        if observers:
            notify(node)
        return node

    @cached_property
    def _rules(self) -> list[Rule]:
        """For a last operand that is a number, and for one that is a tensor."""
        label = self.label or f"{self.name.title().replace('_', '')}Backward0"
        if isinstance(label, str):
            return [rule(label)(self._backward())] * 2
        return [rule(each)(self._backward()) for each in label]

    @property
    def backward(self) -> Rule:
        return self._rules[0]

    def _backward(self) -> Rule:
        options: dict[str, Any] = {
            "name": f"{self.name} backward",
            "masks": self.masks,
            "cost": self.cost,
        }
        steps = [
            (at, None if formula is PASS else Elementwise(formula, **options), self._uses[at])
            for at, formula in enumerate(self.gradients)
            if formula is not None
        ]
        nothing: list[Tensor | None] = [None] * len(self.gradients)

        def backward(grad: Tensor, needs: Needs, *saved: Any) -> list[Tensor | None]:
            grads, spec = nothing.copy(), grad._spec
            for at, kernel, used in steps:
                if needs[at] is None:
                    continue
                if kernel is None:
                    grads[at] = grad
                elif mode.enabled or spec.dtype.is_complex:
                    grads[at] = self._composed(kernel, grad, map(saved.__getitem__, used))
                elif not used:
                    grads[at] = kernel.plan(spec)(grad)
                elif len(used) == 1:
                    value = saved[used[0]]
                    key = value._spec if isinstance(value, Tensor) else type(value)
                    grads[at] = kernel.plan(spec, key)(grad, value)
                else:
                    grads[at] = kernel.run((grad, *map(saved.__getitem__, used)))
            return grads

        vars(backward)["saves"] = ("self", *self.parameters[1:], "result")
        return backward

    def _composed(self, gradient: Elementwise, grad: Tensor, values: Iterable[Any]) -> Tensor:
        """A gradient computed op by op, which makes it differentiable."""
        spec = grad._spec

        def operand(parameter: str, value: Any) -> Any:
            if not isinstance(value, Tensor):
                return backends.empty(spec.fresh(dtypes.widened(spec.dtype), ())).fill_(value)
            keeps = parameter in self.masks or value._spec.dtype.is_complex
            return value if keeps else value.to(spec.dtype)

        operands = map(operand, gradient.parameters[1:], values)
        if spec.dtype.is_complex and self.holomorphic:
            return gradient.formula(grad.conj(), *operands).conj()
        return gradient.formula(grad, *operands)


@method(direct=True)
def _evaluate(input: Tensor, name: str, *operands: Any) -> Any:
    """How `kernels.maths` reaches the op that has one of its functions' names."""
    return FUNCTIONS[name](*operands)
