"""An operator's schema, such as `scale(Tensor x, float by=2.0) -> Tensor`."""

from __future__ import annotations

import re
from ast import literal_eval
from collections.abc import Callable, Collection, Sequence
from inspect import Parameter, Signature, signature
from numbers import Integral, Number, Real
from types import NoneType, UnionType
from typing import Any, Union, get_args, get_origin, get_type_hints

import rushlight
from rushlight.core.devices import device, layout, memory_format
from rushlight.core.dtypes import dtype
from rushlight.core.tensor import Tensor

_SCHEMA = re.compile(r"\s*(?:\w+::)?(\w*)(?:\.(\w+))?\s*\((.*)\)\s*->\s*(\S.*)", re.DOTALL)
_PIECES = re.compile(r"""(?:"[^"]*"|'[^']*'|\[[^]]*]|\([^)]*\)|[^,])+""")  # between commas
_ARGUMENT = re.compile(r"(\w+)(\([^)]*\))?([][?\d]*)(\([^)]*\))?\s+(\w+)\s*(?:=\s*(.+))?")
# For each type: the classes that it takes, and what converts them.
_TYPES: dict[str, tuple[Any, Callable[[Any], Any] | None]] = {
    "Tensor": (Tensor, None),
    "int": (Integral, int),
    "float": (Real, float),
    "bool": (Integral, bool),
    "str": (str, None),
    "Scalar": (Number, None),
    "ScalarType": (dtype, None),
    "Device": ((device, str), device),
    "Layout": (layout, None),
    "MemoryFormat": (memory_format, None),
    "Generator": (rushlight.Generator, None),
    "Any": (object, None),
}
_HINTS = {Tensor: "Tensor", int: "SymInt", float: "float", bool: "bool", str: "str"}
_HINTS |= {dtype: "ScalarType", device: "Device"}


def _converted(kind: str, value: Any) -> Any:
    """The value as a kernel gets it. Raises TypeError if it is not of the type."""
    if kind.endswith("?"):
        return None if value is None else _converted(kind[:-1], value)
    if kind.endswith("]"):
        inner, _, length = kind[:-1].rpartition("[")
        if isinstance(value, (list, tuple)):
            return [_converted(inner, each) for each in value]
        if length:
            return [_converted(inner, value)] * int(length)
    else:
        classes, convert = _TYPES[kind]
        if isinstance(value, Tensor) and classes in (Integral, Real, Number) and not value.ndim:
            value = value.item()
        if isinstance(value, classes):
            return convert(value) if convert else value
    raise TypeError(f"expected {kind}, but got {type(value).__name__}")


def _default(text: str | None) -> Any:
    if text is None:
        return Parameter.empty
    if text.isidentifier() and hasattr(rushlight, text):  # a dtype, a layout or a memory format
        return getattr(rushlight, text)
    return literal_eval(text)


class Schema:
    def __init__(self, namespace: str, text: str) -> None:
        if not (parts := _SCHEMA.fullmatch(text)) or not parts[1]:
            raise RuntimeError(f"a schema looks like 'name(Tensor x) -> Tensor', not like {text!r}")
        self.name, self.overload_name = f"{namespace}::{parts[1]}", parts[2] or ""
        self.key = self.name + f".{self.overload_name}".removesuffix(".")
        self._text = f"{self.key}({parts[3]}) -> {parts[4]}"
        self.written: list[str] = []  # the arguments that the operator mutates
        parameters = []
        passed: Any = Parameter.POSITIONAL_OR_KEYWORD
        for piece in map(str.strip, _PIECES.findall(parts[3].strip())):
            if piece == "*":
                passed = Parameter.KEYWORD_ONLY
                continue
            found = _ARGUMENT.fullmatch(piece.replace("SymInt", "int", 1))
            if not found or found[1] not in _TYPES:
                raise RuntimeError(f"{self.key}: can't read the argument {piece!r} of its schema")
            kind, default = found[1] + found[3], _default(found[6])
            parameters.append(Parameter(found[5], passed, default=default, annotation=kind))
            if "!" in f"{found[2]}{found[4]}":
                self.written.append(found[5])
        self.signature = Signature(parameters)

    def __str__(self) -> str:
        return self._text

    def bind(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        """A call's `BoundArguments`, checked and with defaults. Raises TypeError if they don't fit."""
        bound = self.signature.bind(*args, **kwargs)
        bound.apply_defaults()
        for name, parameter in self.signature.parameters.items():
            try:
                bound.arguments[name] = _converted(parameter.annotation, bound.arguments[name])
            except TypeError as error:
                raise TypeError(f"for {name!r}, {error}") from None
        return bound


def _type_name(hint: Any, mark: str = "") -> str:
    origin, parts = get_origin(hint), get_args(hint)
    if origin in (Union, UnionType):
        others = [each for each in parts if each is not NoneType]
        if len(others) == 1:
            return _type_name(others[0], mark) + "?"
        if {int, float} <= set(others) <= {int, float, bool}:
            return "Scalar" + "?" * (NoneType in parts)
    elif origin in (list, Sequence):
        return _type_name(parts[0], mark) + "[]"
    elif hint in _HINTS:
        return _HINTS[hint] + mark * (hint is Tensor)
    raise ValueError(f"infer_schema: the annotation {hint} is missing or is not supported")


def infer_schema(
    function: Callable[..., Any], /, *, mutates_args: Collection[str], op_name: str | None = None
) -> str:
    """The schema that a function's annotations describe."""
    hints, parameters = get_type_hints(function), signature(function).parameters
    if mutates_args != "unknown" and (strangers := set(mutates_args) - set(parameters)):
        raise ValueError(f"infer_schema: mutates_args names {strangers}, which are no parameters")
    pieces = []
    for at, (name, parameter) in enumerate(parameters.items()):
        if parameter.kind is Parameter.KEYWORD_ONLY and "*" not in pieces:
            pieces.append("*")
        is_written = mutates_args == "unknown" or name in mutates_args
        piece = f"{_type_name(hints.get(name), f'(a{at}!)' * is_written)} {name}"
        if isinstance(default := parameter.default, (str, device)):
            piece += f'="{default}"'
        elif default is not Parameter.empty:
            piece += f"={default.name if isinstance(default, dtype) else default}"
        pieces.append(piece)
    returned = hints.get("return")
    if returned is NoneType or get_origin(returned) is tuple:
        results = f"({', '.join(map(_type_name, get_args(returned)))})"
    else:
        results = _type_name(returned)
    return f"{op_name or ''}({', '.join(pieces)}) -> {results}"
