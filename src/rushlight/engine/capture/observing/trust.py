"""Which code needs no watching, and which of C's functions and classes do nothing but compute."""

from __future__ import annotations

import builtins
import os
import sys
from functools import cache
from types import BuiltinFunctionType, FrameType, FunctionType, MethodDescriptorType
from typing import Any

from rushlight import lazy

PACKAGE = os.path.dirname(lazy.__file__) + os.sep
_LIBRARY = os.path.dirname(os.__file__) + os.sep

# What these do to memory is recorded, and the settings that they read are guarded as modes.
_ENGINE = (
    *(PACKAGE + name + os.sep for name in ("engine", "core", "compat")),
    *(PACKAGE + name for name in ("lazy.py", "exports.py")),
    "<rushlight",
)
_FUNCTORCH = os.path.join(PACKAGE, "compat", "functorch")  # its modules hold the user's
# Their answers depend on nothing but their arguments.
_PURE_FILES = (
    *(
        _LIBRARY + name
        for name in ("abc.py", "typing.py", "annotationlib.py", "inspect.py", "re" + os.sep)
    ),
    "<frozen abc>",
    "<frozen importlib",
)
_PURE_MODULES = frozenset(
    "math cmath operator _operator itertools functools _functools collections _collections _heapq "
    "_bisect _abc _typing typing types re weakref _weakref _string unicodedata _json "
    "_contextvars".split()
)
_HELPERS = ("contextlib", "collections", "functools", "weakref", "enum", "ctypes", "importlib")
_IMPURE_BUILTINS = frozenset(
    "print input open eval exec compile globals locals dir breakpoint memoryview bytearray "
    "__import__ __build_class__".split()
)
# What these are given is seen only where a call names them as builtins.
REFLECTIVE = frozenset({"getattr", "hasattr", "setattr", "delattr", "vars", "id", "hash"})
_PURE_OTHERS = frozenset(
    "sys.intern sys.exc_info sys.exception _thread.get_ident _thread._local posix.fspath nt.fspath "
    "threading.local".split()
)
_IMPURE_IN_NUMPY = tuple(
    "load save fromfile fromregex genfromtxt memmap set get errstate printoptions info show".split()
)
_HEAP_TYPE, _IMMUTABLE_TYPE = 1 << 9, 1 << 8


def is_engine_file(filename: str) -> bool:
    return filename.startswith(_ENGINE) and not filename.startswith(_FUNCTORCH)


def is_own_file(filename: str) -> bool:
    return filename.startswith((PACKAGE, "<rushlight"))


def is_numpy_file(filename: str) -> bool:
    """Other packages and the user's projects may have a folder of that name."""
    home = getattr(sys.modules.get("numpy"), "__path__", None)
    return bool(home and filename.startswith(home[0] + os.sep))


@cache
def is_trusted_file(filename: str) -> bool:
    return is_engine_file(filename) or is_numpy_file(filename) or filename.startswith(_PURE_FILES)


def is_helper(frame: FrameType) -> bool:
    """Whether it runs a part of the standard library that the engine calls for ends of its own."""
    module = str(frame.f_globals.get("__name__")).partition(".")[0]
    return module in _HELPERS or module.startswith("namedtuple_")


def is_engine_class(cls: type) -> bool:
    """Some take a public module's name, so the methods written in their bodies are looked at too."""
    if str(vars(cls).get("__module__")).startswith(("rushlight.engine.", "rushlight.core.")):
        return True
    codes = (each.__code__ for each in vars(cls).values() if type(each) is FunctionType)
    return any(
        is_engine_file(each.co_filename) and each.co_qualname.startswith(f"{cls.__qualname__}.")
        for each in codes
    )


def is_in_c(cls: type) -> bool:
    """Whether a class is not Python code. Some of C's, such as `_random.Random`, can be changed."""
    if cls.__flags__ & _IMMUTABLE_TYPE or not cls.__flags__ & _HEAP_TYPE:
        return True
    methods = (each for each in vars(cls).values() if type(each) is MethodDescriptorType)
    return any(each.__objclass__ is cls for each in methods)


def is_pure(thing: Any) -> bool:
    """For a class or a function that is not watched: whether calling it can only compute."""
    module, name = getattr(thing, "__module__", None) or "", getattr(thing, "__name__", "")
    if module.partition(".")[0] == "numpy":
        is_random = module.startswith("numpy.random")
        return not is_random and not name.startswith(_IMPURE_IN_NUMPY)
    if module == "inspect":
        return bool(name.startswith(("signature", "is", "unwrap", "getfullargspec")))
    if module == "builtins":
        if isinstance(thing, BuiltinFunctionType) and thing.__self__ is not builtins:
            return False
        return name not in _IMPURE_BUILTINS and name not in REFLECTIVE
    return module in _PURE_MODULES or f"{module}.{name}" in _PURE_OTHERS
