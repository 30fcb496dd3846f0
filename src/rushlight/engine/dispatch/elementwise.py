"""Makes a differentiable op out of a formula: promotion, broadcasting, launch and gradient."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache, cached_property, partial
from typing import Any, NamedTuple

from rushlight.core import dtypes, shapes
from rushlight.core.dtypes import dtype
from rushlight.core.plans import Launch, planner
from rushlight.core.promotion import common_dtype
from rushlight.core.spec import Spec
from rushlight.core.strides import pointwise_strides
from rushlight.core.tensor import Tensor, number_kind
from rushlight.engine import backend
from rushlight.engine.backend import Call
from rushlight.engine.dispatch.derivatives import PASS as PASS
from rushlight.engine.dispatch.derivatives import Derivative, parameters_of
from rushlight.engine.dispatch.derivatives import Formula as Formula
from rushlight.engine.dispatch.fitting import Check
from rushlight.engine.dispatch.registry import FUNCTIONS, check_result, method, prepare_out
from rushlight.engine.graph.grad_mode import mode
from rushlight.engine.graph.nodes import Rule, pass_zeros, relabelled
from rushlight.engine.graph.recording import check_write, is_recorded, record_write, set_history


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


class OperandError(TypeError):
    """An operand is neither a tensor nor a number."""


def same_dtypes(name: str, computed: dtype, x: Any, other: Any, *rest: Any) -> None:
    """The guard of an op whose first two operands must be tensors of one dtype."""
    if not (isinstance(x, Spec) and isinstance(other, Spec)):
        raise OperandError(f"{name}: expected two tensors")
    if x.dtype is not other.dtype:
        raise RuntimeError(f"{name}: expected one dtype, but got {x.dtype} and {other.dtype}")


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
    keeps: the kinds of dtype whose elements the formula leaves as they are.
    contiguous: whether the result is so, whatever the operands' strides.
    guard: is given the name, the computed dtype and each operand's spec or class of number. It may
        raise, or return a function that wraps the launch in a check of its last arguments.
    exact_out: is given the same operands, and says if a destination needs the result's own dtype.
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
        keeps: str = "",
        contiguous: bool = False,
        guard: Callable[..., Check | None] | None = None,
        exact_out: Callable[..., bool] | None = None,
        cost: float = 1,
    ) -> None:
        self.formula, self.parameters = formula, parameters_of(formula)
        self.name = name or formula.__name__.lstrip("_")
        self.promote, self.accepts, self.masks = promote, accepts, masks
        self.guard, self.cost, self.holomorphic = guard, cost, holomorphic
        self.unpromoted, self.exact_out = (*masks, *weak), exact_out
        self.gradients = (gradient,) if callable(gradient) else tuple(gradient)
        self.label, self.contiguous, self.keeps = label, contiguous, keeps
        self._start()

    def _start(self) -> None:
        self.plan, self.plan_into = planner(self._plan), planner(self._plan_into)
        self.derivative = Derivative(self)

    def variant(self, **changes: Any) -> Elementwise:
        """The same op with another `name`, `label` or `guard`, say."""
        other = object.__new__(Elementwise)
        vars(other).update(vars(self), **changes)
        vars(other).pop("plan_out", None)
        other._start()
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
        device = backend.device_of(self.name, operands)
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
        launch = backend.plan("map.elementwise", call, self.formula, conversions, self.cost)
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
        if target.dtype is not result.dtype and self.exact_out and self.exact_out(*operands):
            raise RuntimeError(f"{self.name}: the destination, {target}, must be {result.dtype}")
        if self.promote is TO_REAL and computed.is_complex and target.dtype.is_complex:
            raise RuntimeError(f"{self.name}: the result is real, but the destination is {target}")
        launch = self._bind(Call(self.name, [target], operands, in_place=True), computed)
        if computed.kind not in self.keeps:
            return launch
        note_write = backend.plan("launch.nothing", Call(self.name, [target], in_place=True))
        return lambda into, x, *rest: note_write(x) if into is x else launch(into, x, *rest)

    def _plan_out(self, out: Spec, *keys: Any) -> Launch | None:
        """None if the destination must first be resized."""
        return self.plan_into(out, *keys) if self._describe(keys)[0].shape == out.shape else None

    @cached_property
    def plan_out(self) -> Callable[..., Launch | None]:
        return planner(self._plan_out)

    def apply(self, *operands: Any) -> Tensor:
        return self.run(operands)

    __call__ = apply

    def run(self, operands: tuple[Any, ...], target: Any = None, in_place: bool = False) -> Tensor:
        """The result is new, or goes into an `out=` argument, or is written in place."""
        keys: list[Spec | type] = []
        tracked = False
        for each in operands:  # a number's class is tested first, as `isinstance` is slow to say no
            if type(each) is float or not isinstance(each, Tensor):
                keys.append(type(each))
            else:
                keys.append(each._spec)
                tracked = tracked or each._node is not None
        if target is None:
            result: Tensor = self.plan(*keys)(*operands)
            if tracked:
                result._node = self.derivative.node(result, operands)
            return result
        if not in_place:
            plain = isinstance(target, Tensor)
            if plain and (tracked or target._node is not None):
                plain = not is_recorded(target, *operands)
            if plain and (launch := self.plan_out(target._spec, *keys)):
                return launch(target, *operands)
            wanted = self._describe(keys)[0]
            if any(each is target for each in operands):  # resizing would spoil that operand
                check_result(self.name, wanted, target._spec)
            prepare_out(self.name, target, wanted, *operands)
        launch = self.plan_into(target._spec, *keys)
        if in_place and (tracked or target._node is not None) and mode.enabled:
            return self.write_recorded(launch, target, operands)
        return launch(target, *operands)

    def write_recorded(self, launch: Launch, target: Tensor, operands: tuple[Any, ...]) -> Tensor:
        """A write in place while recording is on, where some tensor may have a history."""
        everything, derivative = (target,) + operands, self.derivative
        if not check_write(self.name + "_", *everything):
            return launch(*everything)
        if not (derivative.rules or derivative.prepare()):
            launch(*everything)
            record_write(
                target, relabelled(pass_zeros, f"{self.name.title()}Backward0")[0], (target,)
            )
            return target
        if derivative.saved_operands[-1]:
            operands = derivative.spared(target, operands)
        launch(*everything)
        set_history(target, derivative.node(target, operands))
        return target

    def in_place(self, target: Tensor, *others: Any) -> Tensor:
        """Write the result over the first operand."""
        return self.run((target, *others), target, True)

    @property
    def backward(self) -> Rule:
        self.derivative.prepare()
        return self.derivative.rules[0]


@method(direct=True)
def _evaluate(input: Tensor, name: str, *operands: Any) -> Any:
    """How `formulas.maths` reaches the op that has one of its functions' names."""
    return FUNCTIONS["conj_physical" if name == "conj" else name](*operands)
