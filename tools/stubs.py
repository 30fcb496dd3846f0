"""Writes the `.pyi` files that show editors and mypy the functions and methods which ops attach.

Run `python tools/stubs.py` after declaring an op or changing its signature.
"""

import inspect
import re
import sys
from pathlib import Path

import rushlight
from rushlight.core import dtypes
from rushlight.engine.dispatch.registry import FUNCTIONS, METHODS

PACKAGE = Path(rushlight.__file__).parent
HEADER = """\
# Written by tools/stubs.py.
# mypy: disable-error-code="override, misc, no-untyped-def, type-arg"
import builtins as _b
import collections.abc as _abc
from typing import Any as _Any

from rushlight.core import devices as _devices, dtypes as _dtypes, shapes as _shapes
from rushlight.core.tensor import Number as _Number, Tensor as Tensor
"""
QUALIFIED = {
    **{name: f"_b.{name}" for name in "bool int float complex str tuple list dict object".split()},
    **{name: f"_abc.{name}" for name in ["Callable", "Iterable", "Iterator", "Sequence"]},
    **{name: f"_devices.{name}" for name in ["device", "layout", "memory_format"]},
    **{name: f"_shapes.{name}" for name in ["Dims", "Shape", "Size"]},
    **{"dtype": "_dtypes.dtype", "Number": "_Number", "Value": "Tensor | _Number"},
    **{"Tensor": "Tensor", "None": "None", "Any": "_Any"},
}
OF_SPEC = {"shape": "Size", "dtype": "dtype", "device": "device", "layout": "layout", "ndim": "int"}


class Text(str):
    __repr__ = str.__str__


def annotation(text):
    """The annotation in the stub's own names; Any if it names a type that the stub lacks."""
    text = re.sub(r"\w+\.(?=\w)", "", text) if isinstance(text, str) else "Any"
    if not set(re.findall(r"\w+", text)) <= QUALIFIED.keys():
        return Text("_Any")
    return Text(re.sub(r"\w+", lambda name: QUALIFIED[name[0]], text))


def definition(name, function, is_method):
    signature = inspect.signature(function)
    parameters = [
        each.replace(
            annotation=annotation(each.annotation),
            default=each.empty if each.default is each.empty else Text("..."),
        )
        for each in signature.parameters.values()
    ]
    is_formula = signature.return_annotation in ("Value", "Choice")
    if is_method and parameters[0].kind is not inspect.Parameter.VAR_POSITIONAL:
        parameters[0] = inspect.Parameter("self", parameters[0].kind)
    elif is_formula and parameters[0].name == "x":
        parameters[0] = parameters[0].replace(name="input")
    takes_out = getattr(function, "takes_out", False) or (is_formula and not name.endswith("_"))
    if takes_out and not is_method and "out" not in signature.parameters:
        out = inspect.Parameter("out", inspect.Parameter.KEYWORD_ONLY, default=Text("..."))
        parameters = sorted(
            [*parameters, out.replace(annotation=Text("_Any"))], key=lambda p: p.kind
        )
    returns = annotation("Tensor" if is_formula else signature.return_annotation)
    head = f"def {name}{inspect.Signature(parameters, return_annotation=returns)}:"
    summary = (function.__doc__ or "").split("\n")[0].replace("\\", "\\\\").replace('"', "'")
    return [head, f'    """{summary}"""'] if summary else [f"{head} ..."]


def member(name, value):
    if not isinstance(value, property):
        return definition(name, value, True) if callable(value) else [f"{name}: _Any"]
    if value.fset:
        return [f"{name}: {annotation(inspect.signature(value.fget).return_annotation)}"]
    return ["@property", *definition(name, value.fget, True)]


def methods_stub():
    lines = [f"{name}: {annotation(type)}" for name, type in OF_SPEC.items()]
    lines += [line for name in sorted(METHODS) for line in member(name, METHODS[name])]
    return "\n".join([HEADER, "class Methods:", *(f"    {line}" for line in lines), ""])


def package_stub():
    lines = []
    for name, value in sorted(vars(rushlight).items()):
        if name.startswith("_") or name == "Tensor" or inspect.ismodule(value):
            continue
        home = getattr(value, "__module__", None)
        if FUNCTIONS.get(name) is value and inspect.isfunction(value):
            lines += definition(name, value, False)
        elif isinstance(value, dtypes.dtype):
            lines.append(f"{name}: _dtypes.dtype")
        elif (
            home != "rushlight" and getattr(sys.modules.get(home), name, None) is value is not None
        ):
            lines.append(f"from {home} import {name} as {name}")
        else:
            lines.append(f"{name}: _Any")
    lines.sort(key=lambda line: not line.startswith("from "))
    return "\n".join([HEADER, *lines, "def __getattr__(name: _b.str) -> _Any: ...", ""])


def stubs():
    return {PACKAGE / "core/methods.pyi": methods_stub(), PACKAGE / "__init__.pyi": package_stub()}


if __name__ == "__main__":
    for path, text in stubs().items():
        path.write_text(text)
