"""Operators that libraries define in Python, and call as `ops.<namespace>.<name>`."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

from rushlight.core.dtypes import dtype
from rushlight.engine.interception.records import OPS, Function
from rushlight.ops._gradients import Formula
from rushlight.ops._operators import (
    DEVICE_KEYS,
    EXPLICIT,
    IMPLICIT,
    KERNELS,
    PACKETS,
    Builtin,
    OpOverload,
    OpOverloadPacket,
    packet_of,
)
from rushlight.ops._schemas import Schema
from rushlight.ops._schemas import infer_schema as infer_schema

Devices = str | Sequence[str] | None

# No tensor is ever on these, so their kernels are accepted and never called.
_ABSENT = {each.lower(): each for each in "HPU MPS MTIA PrivateUse1 XLA XPU".split()}
_BACKENDS = {"default": EXPLICIT, **DEVICE_KEYS, **_ABSENT}
_KEYS = {IMPLICIT, EXPLICIT, "Autograd"} | {
    prefix + backend
    for prefix in ("", "Autograd", "Autocast")
    for backend in (DEVICE_KEYS | _ABSENT).values()
}


def _split(qualname: str) -> list[str]:
    if len(parts := qualname.split("::")) != 2:
        raise ValueError(f"an operator's name looks like 'namespace::name', not like {qualname!r}")
    return parts


def _qualified(op: Any) -> str:
    if isinstance(op, Builtin):
        return f"aten::{op.__name__}"
    if isinstance(op, OpOverloadPacket):
        return op._qualified_op_name
    return op if isinstance(op, str) else getattr(op, "_opoverload", op).name()


def _find(op: Any) -> OpOverload:
    name, _, overload = _qualified(op).partition(".")
    if (found := getattr(packet_of(name), overload or "default", None)) is None:
        raise RuntimeError(f"operator {_qualified(op)} does not exist, or is rushlight's own")
    return found


def _set_kernel(name: str, key: str, kernel: Function) -> None:
    if key not in _KEYS:
        raise NotImplementedError(f"{name}: the dispatch key {key!r} is not supported")
    if name.startswith("aten::") and not key.endswith(tuple(_ABSENT.values())):
        raise NotImplementedError(f"{name}: the kernels of rushlight's own ops can't be replaced")
    KERNELS[name][key] = kernel


def _now_or_later(register: Callable[[Function], Any], function: Function | None) -> Any:
    """Register the function, or else give a decorator that does."""

    def decorate(given: Function) -> Function:
        register(given)
        return given

    return decorate if function is None else decorate(function)


class Library:
    """Defines the operators of a namespace ("DEF", "FRAGMENT"), or only gives kernels ("IMPL")."""

    def __init__(self, ns: str, kind: str, dispatch_key: str = "") -> None:
        if kind not in ("DEF", "FRAGMENT", "IMPL"):
            raise ValueError(f"a Library's kind is DEF, FRAGMENT or IMPL, not {kind!r}")
        self.ns, self.kind, self.dispatch_key = ns, kind, dispatch_key
        self._defined: list[Schema] = []
        self._kernels: list[tuple[str, str]] = []

    def __repr__(self) -> str:
        return f"Library(kind={self.kind}, ns={self.ns}, dispatch_key={self.dispatch_key})>"

    def define(self, schema: str, alias_analysis: str = "", *, tags: Any = ()) -> str:
        """Add an operator, and return its name. The other arguments are hints to compilers."""
        parsed = Schema(self.ns, schema)
        if self.kind == "IMPL" or self.ns == "aten":
            raise RuntimeError(f"{self!r} can't define {parsed.key}")
        if hasattr(PACKETS.get(parsed.name), parsed.overload_name or "default"):
            raise RuntimeError(f"the operator {parsed.key} is already defined")
        OpOverload(parsed)
        self._defined.append(parsed)
        return _split(parsed.name)[1]

    def impl(
        self, op_name: Any, fn: Function, dispatch_key: str = "", *, allow_override: bool = False
    ) -> None:
        """Give the operator's kernel for a dispatch key, by default this library's."""
        name = _qualified(op_name).removesuffix(".default")
        name = name if "::" in name else f"{self.ns}::{name}"
        key = (dispatch_key or self.dispatch_key or IMPLICIT).removesuffix("NonFunctional")
        if key in KERNELS[name] and not allow_override:
            raise RuntimeError(f"{name} already has a kernel for {key}; pass allow_override=True")
        _set_kernel(name, key, fn)
        self._kernels.append((name, key))

    def _register_fake(self, op_name: str, fn: Function, _stacklevel: int = 1) -> None:
        self.impl(op_name, fn, "Meta", allow_override=True)

    def _destroy(self) -> None:
        """Take back all that this library registered."""
        while self._kernels:
            name, key = self._kernels.pop()
            KERNELS[name].pop(key, None)
        while self._defined:
            schema = self._defined.pop()
            del PACKETS[schema.name]._overloads[schema.overload_name or "default"]
            if not PACKETS[schema.name].overloads():
                del PACKETS[schema.name]


def _give(name: str, types: Devices, lib: Library | None, replaces: bool, kernel: Function) -> None:
    lib = lib or Library(_split(name)[0], "FRAGMENT")
    for each in ["default"] if types is None else [types] if isinstance(types, str) else types:
        lib.impl(name, kernel, _BACKENDS.get(each, each), allow_override=replaces)


def define(qualname: str, schema: str, *, lib: Library | None = None, tags: Any = ()) -> None:
    """Add the operator `"namespace::name"`, whose schema is like `"(Tensor x) -> Tensor"`."""
    namespace, name = _split(qualname)
    if not schema.lstrip().startswith("("):
        raise ValueError(f"define: the schema must start with its arguments, but is {schema!r}")
    (lib or Library(namespace, "FRAGMENT")).define(name + schema, tags=tags)


def impl(qualname: Any, types: Any, func: Any = None, *, lib: Library | None = None) -> Any:
    """Give an operator's kernel for some types of device, or for all with `"default"`."""
    if isinstance(qualname, Library):  # the older form: a library, a name and a dispatch key
        return _now_or_later(partial(qualname.impl, types, dispatch_key=func or ""), None)
    return _now_or_later(partial(_give, qualname, types, lib, False), func)


def register_kernel(op: Any, device_types: Devices, func: Any = None, /, *, lib: Any = None) -> Any:
    """Give or replace an operator's kernel for some types of device, or for all with None."""
    return _now_or_later(partial(_give, _find(op).name(), device_types, lib, True), func)


def register_fake(op: Any, func: Any = None, /, *, lib: Any = None, **hints: Any) -> Any:
    """Give the function that makes an operator's results on the meta device."""
    return register_kernel(op, "meta", func, lib=lib)


def register_autograd(
    op: Any, backward: Function, /, *, setup_context: Any = None, lib: Any = None
) -> None:
    """Give an operator's gradient, as a Function's `backward` and `setup_context` do."""
    overload = _find(op)
    if overload._schema.written:
        raise RuntimeError(f"{overload.name()} mutates its arguments, so it can't have a gradient")
    for parameter in overload._schema.signature.parameters.values():
        if parameter.kind is parameter.KEYWORD_ONLY and "Tensor" in parameter.annotation:
            raise NotImplementedError(f"the keyword-only tensor {parameter.name} gets no gradient")
    overload.formula = Formula(backward, setup_context)


def register_vmap(op: Any, func: Any = None, /, *, lib: Any = None) -> Any:
    """Give an operator's batching rule: `(info, in_dims, *args)` to `(output, out_dims)`."""
    overload = _find(op)
    for parameter in overload._schema.signature.parameters.values():
        if parameter.kind is parameter.KEYWORD_ONLY and "Tensor" in parameter.annotation:
            raise NotImplementedError(f"the keyword-only tensor {parameter.name} can't be mapped")
    return _now_or_later(partial(setattr, overload, "vmap_rule"), func)


def register_autocast(op: Any, device_type: str, cast_inputs: dtype, /, *, lib: Any = None) -> None:
    """Under autocast, cast the operator's floating inputs, and run it with autocast off."""
    if device_type not in ("cpu", "cuda"):
        raise ValueError(f"register_autocast: unknown device type {device_type!r}")
    OPS[_find(op)._schema.name].autocast[device_type] = cast_inputs


class CustomOpDef:
    """What `custom_op` returns: a function that autograd does not look into."""

    def __init__(self, schema: Schema, function: Function) -> None:
        self._opoverload, self._init_fn = OpOverload(schema, is_opaque=True), function
        self.__name__, self.__doc__ = self._opoverload.overloadpacket.__name__, function.__doc__
        KERNELS[schema.key].clear()

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._opoverload(*args, **kwargs)

    def __repr__(self) -> str:
        return f"<CustomOpDef({self._opoverload.name()})>"

    register_kernel = register_kernel
    register_fake = register_fake
    register_autograd = register_autograd
    register_vmap = register_vmap
    register_autocast = register_autocast


def custom_op(
    name: str,
    fn: Function | None = None,
    /,
    *,
    mutates_args: Iterable[str],
    device_types: Devices = None,
    schema: str | None = None,
    tags: Any = None,
) -> Any:
    """Define the operator `"namespace::name"` by a function, whose annotations give its schema."""
    namespace, short = _split(name)
    written = "unknown" if mutates_args == "unknown" else set(mutates_args)

    def decorate(function: Function) -> CustomOpDef:
        parsed = Schema(namespace, short + (schema or infer_schema(function, mutates_args=written)))
        if written not in ("unknown", set(parsed.written)):
            raise ValueError(f"{name}: mutates_args is {written}, but the schema is {parsed}")
        operator = CustomOpDef(parsed, function)
        register_kernel(operator, device_types, function)
        return operator

    return decorate if fn is None else decorate(fn)
