"""Turns one declaration into an op's public forms: function, method, in place and `out=`."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import cache, partial
from typing import Any, TypeVar, overload

from rushlight.core.devices import strided
from rushlight.core.dtypes import as_dtype, dtype
from rushlight.core.forking import new_lock
from rushlight.core.plans import Launch, planner
from rushlight.core.spec import Spec
from rushlight.core.tensor import Tensor, alias
from rushlight.engine import backend
from rushlight.engine.backend import Call, LayoutError
from rushlight.engine.dispatch.fitting import can_receive
from rushlight.engine.dispatch.forwarding import FAILURES, forwarder
from rushlight.engine.graph.recording import check_write, is_recorded, node_of, set_history
from rushlight.engine.interception.layers import DECLINED, entry_of, register
from rushlight.engine.interception.overrides import or_override, overridden
from rushlight.engine.interception.records import OPS

Function = Callable[..., Any]
Out = bool | str | Function
_Function = TypeVar("_Function", bound=Function)


class _Functions(dict[str, Function]):
    """These become `rushlight.<name>`. Most are wrapped when first named, to keep the import quick."""

    waiting: dict[str, tuple[Function, str, Out]] = {}
    _lock = new_lock()

    def __missing__(self, spelling: str) -> Function:
        function, name, out = self.waiting[spelling]
        with self._lock:
            if spelling not in self:
                export(spelling, public(function, name, out, spelling), name)
        return self[spelling]


FUNCTIONS = _Functions()
METHODS: dict[str, Any] = {}
SPARSE_LOADERS: list[Callable[[], Any]] = []  # each gives some ops their sparse forms

SYNONYMS = {
    "axis": "dim",
    "keepdims": "keepdim",
    "x": "input",
    "a": "input",
    "x1": "input",
    "x2": "other",
}
_TRANSLATED = frozenset({"out", *SYNONYMS})
_PAIRED = {"max": "max(dim)", "min": "min(dim)"}  # stricter about `out=` than their other forms
_LARGE_OUT = 1 << 15  # elements; copying fewer costs less than seeing that it can be avoided


def check_result(name: str, result: Spec, target: Spec) -> None:
    """Raise unless a result may be written into an existing tensor."""
    if result.shape != target.shape:
        raise RuntimeError(
            f"{name}: the result, {result}, does not match its destination, {target}"
        )
    if not can_receive(name, result.dtype, target.dtype):
        raise RuntimeError(
            f"{name}: the result type {result.dtype} can't be cast to {target.dtype}"
        )
    if target.overlaps:
        raise RuntimeError(
            f"{name}: more than one element of the destination refers to a single memory location; "
            "clone() it first"
        )


def prepare_out(name: str, out: Any, result: Spec, *operands: Any) -> None:
    """Make an `out=` argument ready to take a result."""
    if not isinstance(out, Tensor):
        raise TypeError(f"{name}: out must be a tensor, not {type(out).__name__}")
    if is_recorded(out, *operands):
        raise RuntimeError(f"{name}: out= doesn't support automatic differentiation")
    if out._spec.shape != result.shape and can_receive(name, result.dtype, out._spec.dtype):
        out.resize_(result.shape)
    check_result(name, result, out._spec)


def dtype_for_out(name: str, given: Any, out: Tensor) -> dtype:
    """For an op that computes in the dtype of `out=`, with which a `dtype=` must agree."""
    own = out._spec.dtype
    if as_dtype(given, own) is not own:
        raise RuntimeError(f"{name}: dtype is {given}, but out is {own}")
    return own


@planner
def _delivery(name: str, result: Spec, target: Spec) -> Launch | None:
    """The copy of a result into its destination, unless that takes more than a launch."""
    if result.shape != target.shape or result.device is not target.device:
        return None
    if result.layout is not strided or target.layout is not strided:
        return None
    check_result(name, result, target)
    return backend.plan("map.copy", Call(name, [target], [result], in_place=True))


def deliver(name: str, result: Any, out: Any) -> Any:
    """Copy a result, or a tuple of them, into an `out=` argument."""
    if type(result) is not Tensor and isinstance(result, tuple):
        if not isinstance(out, (tuple, list)) or len(out) != len(result):
            raise TypeError(f"{name}: out must be a tuple of {len(result)} tensors")
        name = _PAIRED.get(name, name)
        parts = map(deliver, (name,) * len(out), result, out)
        return tuple.__new__(type(result), parts)
    plain = isinstance(out, Tensor) and (
        out._node is result._node is None or not is_recorded(out, result)
    )
    if plain and (copy := _delivery(name, result._spec, out._spec)):
        return copy(out, result)
    prepare_out(name, out, result._spec, result)
    return out.copy_(result)


def recover(
    name: str, error: Exception, args: Sequence[Any], kwargs: dict[str, Any], path: str = ""
) -> Any:
    """Explain an op's failure on an operand that is no strided tensor, or reroute the op."""
    if (result := overridden(path, (*args,), kwargs)) is not DECLINED:
        return result
    if not isinstance(error, FAILURES):
        raise error
    culprit = getattr(error, "obj", None)
    if isinstance(error, AttributeError):
        if not hasattr(Tensor, error.name or ""):
            raise error
        if not isinstance(culprit, Tensor):
            raise TypeError(
                f"{name}: expected a tensor, but got {type(culprit).__name__}"
            ) from None
    return sparse_form(name)(*args, **kwargs)


@cache
def sparse_form(name: str) -> Function:
    """What an op does with sparse operands."""
    for load in SPARSE_LOADERS:
        load()
    if name not in OPS or not (form := OPS[name].sparse):
        raise LayoutError(f"{name} does not support sparse tensors") from None
    return form


def dressed(wrapper: _Function, function: Function, name: str) -> _Function:
    """A quicker `functools.wraps`, which matters a thousand times at import."""
    wrapper.__name__ = wrapper.__qualname__ = name
    wrapper.__doc__, wrapper.__module__ = function.__doc__, "rushlight"
    wrapper.__wrapped__ = function  # type: ignore[attr-defined]
    return wrapper


def _is_worth_building_in(out: Any, operands: Iterable[Any]) -> bool:
    """Whether `out` is large, and may be written in steps that each still read the operands."""
    if type(out) is not Tensor or out._spec.numel < _LARGE_OUT or not out._spec.contiguous:
        return False
    start, tracked = out._storage.address, out._node is not None
    for each in operands:
        if isinstance(each, Tensor):
            if each._spec.layout is not strided:
                return False
            if -each._storage.nbytes < each._storage.address - start < out._storage.nbytes:
                return False
            tracked = tracked or each._node is not None
    return not (tracked and is_recorded(out, *operands))


def _built(build: Function, out: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> bool:
    fits = _is_worth_building_in(out, (*args, *kwargs.values()) if kwargs else args)
    return fits and build(out, *args, **kwargs) is not None


def public(function: Function, name: str = "", out: Out = False, path: str = "") -> Function:
    """The function as users call it: with NumPy's keywords, `out=`, and clear type errors.

    path: that of the entry which it will be, for arguments that override ops.
    """
    name, code = name or function.__name__, function.__code__
    own = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    translated = _TRANSLATED if _TRANSLATED.isdisjoint(own) else _TRANSLATED.difference(own)
    build = partial(_built, out) if callable(out) else None

    def general(args: Sequence[Any], given: dict[str, Any], error: Exception | None) -> Any:
        if error is not None:
            return recover(name, error, args, given, path)
        if (result := overridden(path, (*args,), given)) is not DECLINED:
            return result
        kwargs = given.copy()
        target = kwargs.pop("out", None) if out else None
        for key in given:
            if key in translated and key != "out" and SYNONYMS[key] not in kwargs:
                kwargs[SYNONYMS[key]] = kwargs.pop(key)
        if out == "dtype" and isinstance(target, Tensor):
            kwargs["dtype"] = dtype_for_out(name, kwargs.get("dtype"), target)
        try:
            if build and build(target, args, kwargs):
                return target
            result = function(*args, **kwargs)
            return result if target is None else deliver(name, result, target)
        except Exception as failure:
            return recover(name, failure, args, given, path)

    inherits = out if isinstance(out, str) else ""
    call = forwarder(function, name, translated, deliver if out else None, build, inherits, general)
    call.takes_out = bool(out)  # type: ignore[attr-defined]
    return dressed(call, function, name)


def public_in(package: str, out: bool = True) -> Callable[..., Any]:
    """A decorator that publishes a subpackage's functions."""

    def publish(function: Function, name: str = "", direct: bool = False) -> Function:
        name = name or function.__name__
        path = f"{package}.{name}"
        if not direct:
            function = public(function, name, out and not entry_of(function), path)
        return register(path, function, name if package == "nn.functional" else path)

    return publish


def functional(
    function: _Function, name: str = "", direct: bool = False, out: bool = False
) -> _Function:
    """Publish a function of `nn.functional`. It shares its rules with a namesake elsewhere."""
    return public_in("nn.functional", out)(function, name, direct)


def in_place_form(function: Function, name: str) -> Function:
    """Compute the result apart, then copy it in; so a failure leaves the tensor unchanged."""
    compute = public(function, name)

    def write(*args: Any, **kwargs: Any) -> Tensor:
        input, operands = args[0], (*args, *kwargs.values()) if kwargs else args
        for each in operands:
            if getattr(each, "_node", None) is not None and check_write(name, *operands):
                return write_recorded(input, args[1:], kwargs)
        try:
            result = compute(*args, **kwargs) if kwargs else compute(*args)
        except Exception:
            return or_override(f"Tensor.{name}", args, kwargs)
        if copy := _delivery(name, result._spec, input._spec):
            return copy(input, result)
        check_result(name, result._spec, input._spec)
        return input.copy_(alias(result))

    def write_recorded(input: Tensor, args: Sequence[Any], kwargs: dict[str, Any]) -> Tensor:
        def spared(operand: Any) -> Any:  # the rule may save what is about to be overwritten
            shares = isinstance(operand, Tensor) and operand._storage is input._storage
            return operand.clone() if shares else operand

        named = {key: spared(value) for key, value in kwargs.items()}
        result = compute(*map(spared, (input, *args)), **named)
        check_result(name, result._spec, input._spec)
        result = result.to(input._spec.dtype)
        alias(input).copy_(alias(result))
        set_history(input, node_of(result))
        return input

    return dressed(write, function, name)


def attach(name: str, member: Any, op: str = "") -> None:
    """Publish a method or a property as it is. `op` is its op's name, if that is another."""
    METHODS[name] = register(f"Tensor.{name}", member, op)
    setattr(Tensor, name, METHODS[name])


def export(name: str, function: Function, op: str = "") -> None:
    """Publish a function as it is."""
    FUNCTIONS[name] = register(name, function, op)


class _Declare:
    """A decorator that publishes a function, and returns it as it was written.

    name: the public name, where the function's own would hide a builtin.
    aliases: further names, separated by spaces.
    out, in_place: also derive that form. With `out="dtype"`, the op computes in that of `out=`.
        For an op that costs little more than a copy, `out` may be `build(out, *arguments)`. It gets
        a large, contiguous destination, and writes the result there or else returns None.
    direct: attach the method unwrapped, for the few whose whole cost is the call.
    """

    def __init__(self, as_function: bool, as_method: bool) -> None:
        self.as_function, self.as_method = as_function, as_method

    @overload
    def __call__(self, function: _Function, /) -> _Function: ...
    @overload
    def __call__(self, /, **options: Any) -> Callable[[_Function], _Function]: ...
    def __call__(self, function: Any = None, /, **options: Any) -> Any:
        return (
            self._publish(function) if function else lambda later: self._publish(later, **options)
        )

    def _publish(
        self,
        function: _Function,
        name: str = "",
        aliases: str = "",
        out: Out = False,
        in_place: bool = False,
        direct: bool = False,
    ) -> _Function:
        name = name or function.__name__
        bound = self.as_method and (
            function if direct else public(function, name, out, f"Tensor.{name}")
        )
        writer = in_place_form(function, f"{name}_") if in_place else None
        for spelling in (name, *aliases.split()):
            is_operator = spelling.startswith("__")
            if self.as_function and not is_operator:
                FUNCTIONS.waiting[spelling] = function, name, out
            if bound:
                attach(spelling, bound, name)
            if writer and not is_operator:
                attach(f"{spelling}_", writer, f"{name}_")
        return function


op = _Declare(as_function=True, as_method=True)
function = _Declare(as_function=True, as_method=False)
method = _Declare(as_function=False, as_method=True)


def attribute(getter: _Function, setter: Any = None, deleter: Any = None) -> _Function:
    """Attach a property, named after its getter."""
    attach(getter.__name__, property(getter, setter, deleter))
    return getter
