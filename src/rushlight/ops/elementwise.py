"""Makes a differentiable op out of a formula: promotion, broadcasting, launch and gradient."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache, cached_property, partial
from typing import Any, NamedTuple

from rushlight import backends
from rushlight.autograd.grad_mode import mode
from rushlight.autograd.nodes import Needs, Node, saved_result
from rushlight.autograd.recording import check_write, new_node, notify, observers, set_history
from rushlight.backends import Call
from rushlight.core import dtypes, shapes
from rushlight.core.dtypes import dtype
from rushlight.core.plans import Launch, planner
from rushlight.core.promotion import common_dtype
from rushlight.core.spec import Spec
from rushlight.core.strides import pointwise_strides
from rushlight.core.tensor import Tensor, key_of, number_kind
from rushlight.ops.registry import FUNCTIONS, check_result, method, prepare_out

Formula = Callable[..., Any]
Check = Callable[..., None]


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


class Elementwise:
    """A formula applied to each element of its operands, which are tensors or Python numbers.

    gradient: a formula, or one for each operand (None where there is no gradient). Its parameters
        are `grad`, then any of the op's own by name and `out` for its result; only those are saved.
        For complex operands, give the plain derivative: it is conjugated here.
    label: the name that `grad_fn` shows, if not the op's in camel case.
    holomorphic: if false, the gradient is taken as written for complex operands too.
    masks: the parameters that are bool tensors, and take no part in promotion.
    weak: further parameters that take no part in promotion.
    guard: is given the name, the computed dtype and each operand's spec or class of number. It may
        raise, or return a check to run on the operands before each launch.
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
        label: str = "",
        holomorphic: bool = True,
        masks: Sequence[str] = (),
        weak: Sequence[str] = (),
        guard: Callable[..., Check | None] | None = None,
        cost: float = 1,
    ) -> None:
        self.formula, self.parameters = formula, _parameters(formula)
        self.name = name or formula.__name__.lstrip("_")
        self.promote, self.accepts, self.masks = promote, accepts, masks
        self.guard, self.cost, self.holomorphic = guard, cost, holomorphic
        self.unpromoted = (*masks, *weak)
        self.gradients = (gradient,) if callable(gradient) else tuple(gradient)
        self.label = label or f"{self.name.title().replace('_', '')}Backward0"
        self.plan, self.plan_into = planner(self._plan), planner(self._plan_into)

    def variant(self, **changes: Any) -> Elementwise:
        """The same op with another `name`, `label` or `guard`, say."""
        other = object.__new__(Elementwise)
        vars(other).update(vars(self), **changes)
        other.plan, other.plan_into = planner(other._plan), planner(other._plan_into)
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
        strides = pointwise_strides(shape, operands)  # type: ignore[arg-type]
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
        check = self.guard and self.guard(self.name, computed, *call.operands)
        call = call._replace(operands=operands)
        launch = backends.plan("map.elementwise", call, self.formula, conversions, self.cost)
        skipped = len(call.results) if call.in_place else 0
        if compares and int in operands and computed.category == 1 and computed is not dtypes.int64:
            wide: Launch = partial(self._bind, call, dtypes.int64)
            wide, at = cache(wide), skipped + operands.index(int)
            low, high = computed.element.lowest, computed.element.highest
            return lambda *args: (launch if low <= args[at] <= high else wide())(*args)
        if check and call.results[0].numel:
            return lambda *args: check(*args[skipped:]) or launch(*args)
        return launch

    def _plan(self, *keys: Any) -> Launch:
        result, operands, computed = self._describe(keys)
        return self._bind(Call(self.name, [result], operands), computed)

    def _plan_into(self, target: Spec, *keys: Any) -> Launch:
        result, operands, computed = self._describe(keys)
        check_result(self.name, result, target)
        return self._bind(Call(self.name, [target], operands, in_place=True), computed)

    def apply(self, *operands: Any) -> Tensor:
        keys, tracked = [], False
        for operand in operands:
            if isinstance(operand, Tensor):
                keys.append(operand._spec)
                tracked = tracked or operand._node is not None
            else:
                keys.append(type(operand))  # type: ignore[arg-type]
        result: Tensor = self.plan(*keys)(*operands)
        if tracked:
            result._node = self.node(result, operands)
        return result

    __call__ = apply

    def in_place(self, target: Tensor, *others: Any) -> Tensor:
        """Write the result over the first operand."""
        return self.write(target, target, *others)

    def write(self, target: Tensor, *operands: Any) -> Tensor:
        """Write the result into `target`, which takes over its history."""
        keys: list[Any] = []
        tracked = target._node is not None
        for operand in operands:
            if isinstance(operand, Tensor):
                keys.append(operand._spec)
                tracked = tracked or operand._node is not None
            else:
                keys.append(type(operand))
        launch = self.plan_into(target._spec, *keys)
        if not (tracked and mode.enabled and check_write(f"{self.name}_", target, *operands)):
            return launch(target, *operands)
        edges = getattr(new_node(None, self.backward, operands, ()), "edges", ())
        needed = {at for edge, used in zip(edges, self._uses, strict=False) if edge for at in used}
        spared = [  # what the gradient needs and the write would destroy
            each.clone()
            if at in needed and getattr(each, "_storage", None) is target._storage
            else each
            for at, each in enumerate(operands)
        ]
        launch(target, *operands)
        set_history(target, self.node(target, spared))
        return target

    def into(self, out: Tensor, *operands: Any) -> Tensor:
        """The `out=` form."""
        keys = [*map(key_of, operands)]
        prepare_out(self.name, out, self._describe(keys)[0], *operands)
        return self.plan_into(out._spec, *keys)(out, *operands)

    @cached_property
    def _uses(self) -> list[list[int]]:
        """For each operand, which values its gradient takes: operands, then the result."""
        names = (*self.parameters, "out")
        return [
            [*map(names.index, _parameters(each)[1:])] if each else [] for each in self.gradients
        ]

    def node(self, result: Tensor, operands: Sequence[Any]) -> Node | None:
        spec = result._spec
        if not (self.gradients and spec.dtype.differentiable):
            return None
        node = new_node(spec, self.backward, operands, ())
        if node is not None and self._saves:
            count = len(operands)
            saved: list[Any] = [None] * (count + 1)
            node.saved = saved
            for at, used in enumerate(self._uses):
                if node.edges[at] is not None:
                    for value in used:
                        saved[value] = operands[value] if value < count else saved_result(result)
            if observers:
                notify(node)
        return node

    @cached_property
    def _saves(self) -> bool:
        return any(self._uses)

    @cached_property
    def backward(self) -> Callable[..., list[Tensor | None]]:
        fused = [
            None
            if formula in (None, PASS)
            else Elementwise(
                formula, name=f"{self.name} backward", masks=self.masks, cost=self.cost
            )
            for formula in self.gradients
        ]
        steps = [*zip(range(len(fused)), self.gradients, fused, self._uses, strict=True)]

        def backward(grad: Tensor, needs: Needs, *saved: Any) -> list[Tensor | None]:
            grads: list[Tensor | None] = [None] * len(steps)
            for at, formula, kernel, used in steps:
                if needs[at] is None or formula is None:
                    continue
                if kernel is None:
                    grads[at] = grad
                    continue
                values = [saved[value] for value in used]
                if mode.enabled or grad._spec.dtype.is_complex:
                    grads[at] = self._composed(kernel, grad, values)
                else:
                    grads[at] = kernel(grad, *values)
            return grads

        backward.label = self.label  # type: ignore[attr-defined]
        return backward

    def _composed(self, gradient: Elementwise, grad: Tensor, values: Sequence[Any]) -> Tensor:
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
