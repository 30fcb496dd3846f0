"""The public forms of elementwise ops. The common calls take one Python frame."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from rushlight.core import dtypes
from rushlight.core.tensor import Tensor, key_of, number_kind
from rushlight.engine.backend import LayoutError
from rushlight.engine.backend.arrays import from_array
from rushlight.engine.dispatch.elementwise import Elementwise, Formula, OperandError
from rushlight.engine.dispatch.registry import Function, attach, dressed, export, public
from rushlight.engine.graph.grad_mode import mode
from rushlight.engine.graph.recording import is_recorded
from rushlight.engine.interception.layers import DECLINED, register, step_of_engine
from rushlight.engine.interception.overrides import overridden
from rushlight.engine.interception.records import OPS
from rushlight.lazy import np

Choice = tuple[Any, ...]  # an Elementwise, then its operands
Dispatch = Callable[[tuple[Any, ...], dict[str, Any]], Any]
_UNUSUAL = (AttributeError, OperandError, LayoutError)
_WRONG = (TypeError, AttributeError, LayoutError)
_MISSING: Any = object()
_PLAIN_NUMBERS = frozenset({int, float})
WITH_ALPHA: dict[Elementwise, Elementwise] = {}  # the twins of ops that take an `alpha=`


def elementwise(**options: Any) -> Callable[[Formula], Elementwise]:
    """Declare a formula that has no public name of its own. See `Elementwise` for the options."""
    return lambda formula: Elementwise(formula, **options)


@step_of_engine
def fused_formula(formula: Callable[..., Tensor], *operands: Any) -> Tensor:
    """Call a formula that is no public op, so that subclasses of Tensor and transforms see it."""
    return formula(*operands)


def _usable(operand: Any, beside: Any) -> Any:
    """NumPy's bools and arrays as operands. With an array, the dtype is the one NumPy would give."""
    if isinstance(operand, Tensor) or not type(operand).__module__.startswith("numpy"):
        return operand
    if isinstance(operand, np.ndarray) and isinstance(beside, Tensor):
        common = np.result_type(operand, dtypes.to_numpy(dtypes.widened(beside.dtype)))
        return from_array(np.array(operand, common)).to(beside.device)
    return bool(operand) if isinstance(operand, np.bool_) else operand


def _general(name: str, choose: Callable[..., Choice], in_place: bool) -> Function:
    """Takes any call: NumPy's operands and keywords, sparse tensors, and those that are wrong."""

    def call(*args: Any, out: Tensor | None = None, **kwargs: Any) -> Tensor:
        op, *given = choose(*args, **kwargs)
        beside = next((each for each in given if isinstance(each, Tensor)), None)
        if beside is None and (len(given) == 1 or not number_kind(type(given[0]))):
            raise OperandError(f"{name}: expected a tensor, not {type(given[0]).__name__}")
        operands = tuple(_usable(operand, beside) for operand in given)
        if in_place:
            if out is not None:
                raise TypeError(f"{name}: an in-place op takes no out=")
            return op.run(operands, args[0] if args else kwargs["input"], True)
        return op(*operands) if out is None else op.run(operands, out)

    return public(call, name)


def _declining(general: Function) -> Function:
    """An operator leaves operands that it doesn't know to their own class."""

    def call(*operands: Any) -> Any:
        try:
            return general(*operands)
        except OperandError:
            return NotImplemented

    return call


def _dispatcher(
    name: str, path: str, choose: Callable[..., Choice], in_place: bool, declines: bool
) -> Dispatch:
    """Runs a call that starts with a tensor. It builds the general form only when one needs it."""
    general: Function | None = None

    def dispatch(args: tuple[Any, ...], options: dict[str, Any]) -> Any:
        nonlocal general
        if args and isinstance(args[0], Tensor):
            out = options.pop("out") if "out" in options and not in_place else None
            try:
                chosen = choose(*args, **options) if options else choose(*args)
                return chosen[0].run(chosen[1:], args[0] if in_place else out, in_place)
            except _WRONG:
                if out is not None:
                    options["out"] = out
        if (result := overridden(path, args, options)) is not DECLINED:
            return result
        if general is None:
            plain = _general(name, choose, in_place)
            general = _declining(plain) if declines else plain
        return general(*args, **options)

    return dispatch


def _unary(op: Elementwise, dispatch: Dispatch, in_place: bool) -> Function:
    plan, node = op.plan_into if in_place else op.plan, op.derivative.unary_node

    def apply(x: Any = _MISSING, /, *rest: Any, **options: Any) -> Any:
        if not (rest or options):
            try:
                result = plan(x._spec)(x)
                if x._node is not None:
                    result._node = node(result, x)
                return result
            except _UNUSUAL:
                pass
        elif not rest and len(options) == 1 and type(options.get("out")) is type(x) is Tensor:
            try:
                return op.run((x,), options["out"])
            except _UNUSUAL:
                pass
        return dispatch(() if x is _MISSING else (x, *rest), options)

    def write(x: Any, /, *rest: Any, **options: Any) -> Any:
        if not (rest or options):
            try:
                if x._node is None or not (mode.enabled and is_recorded(x)):
                    return plan(x._spec, x._spec)(x, x)
                return op.write_recorded(plan(x._spec, x._spec), x, (x,))
            except _UNUSUAL:
                pass
        return dispatch((x, *rest), options)

    return write if in_place else apply


def _binary(op: Elementwise, dispatch: Dispatch, in_place: bool) -> Function:
    plan, node = op.plan_into if in_place else op.plan, op.derivative.binary_node
    scaled = WITH_ALPHA.get(op)

    def apply(x: Any = _MISSING, y: Any = _MISSING, /, *rest: Any, **options: Any) -> Any:
        if y is _MISSING:
            return dispatch(() if x is _MISSING else (x,), options)
        if not (rest or options):
            try:
                if isinstance(y, Tensor):
                    result = plan(x._spec, y._spec)(x, y)
                    if x._node is not None or y._node is not None:
                        result._node = node(result, x, y, True)
                else:
                    result = plan(x._spec, type(y))(x, y)
                    if x._node is not None:
                        result._node = node(result, x, y, False)
                return result
            except _UNUSUAL:
                pass
        elif not rest and len(options) == 1 and type(x) is Tensor:
            try:
                if type(options.get("out")) is Tensor:
                    return op.run((x, y), options["out"])
                if scaled and type(y) is Tensor and type(options.get("alpha")) in _PLAIN_NUMBERS:
                    return scaled.run((x, y, options["alpha"]))
            except _UNUSUAL:
                pass
        return dispatch((x, y) + rest, options)

    def write(x: Any, y: Any = _MISSING, /, *rest: Any, **options: Any) -> Any:
        if y is _MISSING:
            return dispatch((x,), options)
        if not (rest or options):
            try:
                if isinstance(y, Tensor):
                    if x._node is y._node is None or not (mode.enabled and is_recorded(x, y)):
                        return plan(x._spec, x._spec, y._spec)(x, x, y)
                elif x._node is None or not (mode.enabled and is_recorded(x)):
                    return plan(x._spec, x._spec, type(y))(x, x, y)
                return op.write_recorded(plan(x._spec, x._spec, key_of(y)), x, (x, y))
            except _UNUSUAL:
                pass
        elif scaled and not rest and len(options) == 1 and isinstance(y, Tensor):
            try:
                kind = type(alpha := options.get("alpha"))
                plain = x._node is y._node is None or not (mode.enabled and is_recorded(x, y))
                if plain and kind in _PLAIN_NUMBERS:
                    return scaled.plan_into(x._spec, x._spec, y._spec, kind)(x, x, y, alpha)
            except _UNUSUAL:
                pass
        return dispatch((x, y) + rest, options)

    return write if in_place else apply


def _binary_operator(op: Elementwise, dispatch: Dispatch) -> Function:
    """`_binary` without the cost of taking further arguments."""
    plan, node = op.plan, op.derivative.binary_node

    def apply(x: Any, y: Any, /) -> Any:
        try:
            if isinstance(y, Tensor):
                result = plan(x._spec, y._spec)(x, y)
                if x._node is not None or y._node is not None:
                    result._node = node(result, x, y, True)
            else:
                result = plan(x._spec, type(y))(x, y)
                if x._node is not None:
                    result._node = node(result, x, y, False)
        except _UNUSUAL:
            return dispatch((x, y), {})
        return result

    return apply


def _choosing_operator(choose: Callable[..., Choice], dispatch: Dispatch) -> Function:
    """For `**`, whose exponent picks the formula."""

    def apply(x: Any, y: Any, /) -> Any:
        try:
            chosen = choose(x, y)
            return chosen[0].run(chosen[1:])
        except _WRONG:
            return dispatch((x, y), {})

    return apply


def _any_count(op: Elementwise | None, dispatch: Dispatch, in_place: bool) -> Function:
    count = len(op.parameters) if op else -1

    def apply(*args: Any, **options: Any) -> Any:
        if op and len(args) == count and not options and isinstance(args[0], Tensor):
            try:
                return op.run(args, args[0] if in_place else None, in_place)
            except _UNUSUAL:
                pass
        return dispatch(args, options)

    return apply


def _form(
    name: str, op: Elementwise | None, dispatch: Dispatch, declared: Function, in_place: bool
) -> Function:
    """`dispatch` behind a shortcut, to `op` for calls with just its operands."""
    if op is None or len(op.parameters) > 2:
        form = _any_count(op, dispatch, in_place)
    elif len(op.parameters) == 2 and name.startswith("__") and not in_place:
        form = _binary_operator(op, dispatch)
    else:
        form = (_unary if len(op.parameters) == 1 else _binary)(op, dispatch, in_place)
    return _named(form, declared, name)


def _named(form: Function, declared: Function, name: str) -> Function:
    """Its own code object gives the op its own inline caches, and its name in tracebacks."""
    form.__code__ = form.__code__.replace(co_name=name, co_qualname=name)
    return dressed(form, declared, name)


def operator(name: str, declared: Elementwise | Function, in_place: bool = False) -> None:
    """Attach `__name__` for an Elementwise or a published formula, with the operands in order."""
    if isinstance(declared, Elementwise):
        op, spelling, described = declared, declared.name, declared.formula
    else:
        op, spelling, described = vars(declared)["elementwise"], declared.__name__, declared
    choose = (lambda *operands: (op, *operands)) if op else vars(declared)["choose"]
    name, spelling = f"__{name}__", spelling + "_" * in_place
    dispatch = _dispatcher(spelling, f"Tensor.{name}", choose, in_place, True)
    OPS[spelling].kind = "pointwise"
    if op or in_place:
        attach(name, _form(name, op, dispatch, described, in_place), spelling)
    else:
        attach(name, _named(_choosing_operator(choose, dispatch), described, name), spelling)


def operators(name: str, declared: Function) -> None:
    """Attach a binary operator with its in-place and reflected forms."""
    operator(name, declared)
    operator(f"i{name}", declared, in_place=True)
    reflect(name, declared)


def reflect(name: str, forward: Function) -> None:
    """Attach `__rname__` as `forward` with its operands swapped."""
    choose, general = vars(forward)["choose"], _declining(forward)

    def swapped(input: Tensor, other: Any) -> Any:
        try:
            chosen = choose(other, input)
            return chosen[0].run(chosen[1:])
        except _WRONG:
            result = overridden(f"Tensor.__r{name}__", (input, other), {})
            return general(other, input) if result is DECLINED else result

    attach(f"__r{name}__", dressed(swapped, forward, f"__r{name}__"))
    OPS[f"__r{name}__"].kind = "pointwise"


def _publish(
    choose: Callable[..., Choice],
    declared: Function,
    plain: Elementwise | None,
    name: str,
    aliases: str,
    in_place: bool,
    homes: Sequence[str],
) -> Function:
    forms = []
    for home in homes or [None]:  # type: ignore[list-item]
        for ending in ("", "_")[: 1 + in_place]:
            own, path = name + ending, f"{home}{name}{ending}"
            dispatch = _dispatcher(own, path, choose, bool(ending), False)
            forms.append(form := _form(own, plain, dispatch, declared, bool(ending)))
            if home is not None:
                OPS[own if home in ("", "Tensor.") else path].kind = "pointwise"
            for spelling in (name, *aliases.split()):
                if home == "Tensor.":
                    attach(spelling + ending, form, own)
                elif home == "":
                    export(spelling + ending, form, own)
                elif home:
                    register(path, form, path)
    vars(forms[0]).update(elementwise=plain, choose=choose)
    return forms[0]


def choice(
    plain: Elementwise | None = None,
    *,
    name: str = "",
    aliases: str = "",
    in_place: bool = True,
    homes: Sequence[str] = ("", "Tensor."),
) -> Callable[[Callable[..., Choice]], Callable[..., Tensor]]:
    """Publish a function that reads an op's arguments and returns an Elementwise and its operands.

    plain: what it would choose for a call with only that Elementwise's one or two operands.
    homes: what comes before its name in each place where it is published.
    """

    def declare(choose: Callable[..., Choice]) -> Function:
        return _publish(choose, choose, plain, name or choose.__name__, aliases, in_place, homes)

    return declare


def pointwise(
    *,
    aliases: str = "",
    in_place: bool = True,
    homes: Sequence[str] = ("", "Tensor."),
    **options: Any,
) -> Callable[[Formula], Callable[..., Tensor]]:
    """Publish a formula as function, method, in-place and `out=` forms.

    Its parameters and their defaults are the op's, a first `x` being known to users as `input`.
    """

    def declare(formula: Formula) -> Function:
        op = Elementwise(formula, **options)

        count = len(op.parameters)

        def choose(*args: Any, **kwargs: Any) -> Choice:
            complete = not kwargs and len(args) == count
            return (op,) + args if complete else (op, *_bound(op, args, kwargs))

        return _publish(choose, formula, op, op.name, aliases, in_place, homes)

    return declare


def _bound(op: Elementwise, args: Sequence[Any], kwargs: dict[str, Any]) -> list[Any]:
    names = ("input", *op.parameters[1:]) if op.parameters[0] == "x" else op.parameters
    defaults = dict(zip(reversed(names), reversed(op.formula.__defaults__ or ()), strict=False))
    given, rest = defaults | kwargs, names[len(args) :]
    if len(args) > len(names) or not kwargs.keys() <= set(rest) <= given.keys():
        got = ", ".join([*(type(each).__name__ for each in args), *(f"{key}=" for key in kwargs)])
        raise TypeError(f"{op.name} takes ({', '.join(names)}), but got ({got})")
    return [*args, *(given[name] for name in rest)]
