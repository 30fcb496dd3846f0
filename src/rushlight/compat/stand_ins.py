"""The kinds of object that stand for features of PyTorch which rushlight does not have."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import ContextDecorator, contextmanager, nullcontext
from types import SimpleNamespace, UnionType
from typing import Any, NoReturn, Union, get_args, get_origin

from rushlight.core import dtypes
from rushlight.engine.ops.shape import copying

Maker = Callable[[str], Any]  # from an object's full name, such as "torch.fx.Proxy"


def missing(path: str) -> Any:
    """Raises when called. A capitalised name is a class, for `isinstance` and annotations."""

    def refuse(*args: Any, **kwargs: Any) -> NoReturn:
        raise NotImplementedError(f"rushlight does not have {path}")

    name = path.rpartition(".")[2]
    if not name.lstrip("_")[0].isupper():
        return refuse
    return type(name, (), {"__new__": refuse, "__class_getitem__": classmethod(lambda cls, _: cls)})


def description(path: str) -> type:
    """A class whose instances only tell a missing feature what to do, so making one is harmless."""
    return type(path.rpartition(".")[2], (), {"__init__": lambda self, *args, **kwargs: None})


def answering(answer: Any) -> Maker:
    """A function that gives one answer, whatever it is asked."""
    return lambda path: lambda *args, **kwargs: answer


def unchanged(path: str) -> Any:
    """A decorator for a compiler's benefit, with or without options. It returns what it is given."""

    def decorate(target: Any = None, *args: Any, **options: Any) -> Any:
        if target is None:
            target = options.get("model", options.get("fn", options.get("obj")))
        # A target need not be callable: it may be a property, or a dict for `jit.script`.
        return decorate if target is None or isinstance(target, bool | str) else target

    return decorate


class Block(ContextDecorator):
    """A `with` block, or a decorator, that only labels or tunes something which is absent."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        pass

    def __enter__(self) -> Block:
        return self

    def __exit__(self, *exception: object) -> None:
        pass


def unless_disabled(path: str) -> Any:
    """A missing kind of block, which scripts open with `enabled=False` when it is not wanted."""
    return lambda enabled=True, **options: missing(path)() if enabled else nullcontext()


class MissingDtype(dtypes.dtype):
    """Can be named, compared and used as a key, but no tensor can have it."""

    def __init__(self, path: str) -> None:
        self.name = path.rpartition(".")[2]
        self.is_floating_point = self.name.startswith("float")
        self.is_complex = self.name.startswith("complex")
        self.__module__ = "rushlight"  # where pickle finds it

    def __reduce__(self) -> Any:
        return self.name

    def __getattr__(self, attribute: str) -> NoReturn:
        if attribute in ("itemsize", "element", "kind", "category", "differentiable"):
            raise NotImplementedError(f"rushlight does not have the dtype {self}")
        raise AttributeError(attribute)


def flags(path: str) -> Any:
    """The `flags` of a backend: sets that module's attributes for the length of a block."""

    @contextmanager
    def setting(enabled: bool = False, **values: Any) -> Iterator[None]:
        module = vars(sys.modules["rushlight" + path.removeprefix("torch").rpartition(".")[0]])
        values["enabled"] = enabled
        if unknown := values.keys() - module.keys():
            raise TypeError(f"{path} got an unexpected keyword argument {unknown.pop()!r}")
        before = {name: module[name] for name in values}
        module.update(values)
        try:
            yield
        finally:
            module.update(before)

    return setting


def settings(**defaults: Any) -> Maker:
    """Takes any setting of a feature that is absent."""

    def make(path: str) -> SimpleNamespace:
        class Settings(SimpleNamespace):
            def __getattr__(self, name: str) -> NoReturn:
                raise AttributeError(f"rushlight does not have {path}.{name}")

        return Settings(**defaults)

    return make


def promoting(choose: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    """`max` or `min` of two numbers, as a float if either is one."""

    def chosen(a: Any, b: Any) -> Any:
        found = choose(a, b)
        return float(found) if isinstance(a, float) or isinstance(b, float) else found

    return chosen


def parse_to(
    *args: Any, non_blocking: bool = False, memory_format: Any = None, **named: Any
) -> Any:
    """The device, dtype, `non_blocking` and memory format among the arguments of a `to`."""
    device, dtype, flags = copying.parse_to(args, **named)
    return device, dtype, flags[0] if flags else non_blocking, memory_format


def is_instance(value: Any, kind: Any) -> bool:
    """`isinstance` that also takes annotations, such as `list[int]`, and looks into containers."""
    origin, parts = get_origin(kind), get_args(kind)
    if isinstance(kind, tuple) or origin in (Union, UnionType):
        return any(is_instance(value, each) for each in parts or kind)
    if not isinstance(value, origin or kind):
        return False
    if origin is tuple and parts and parts[-1] is not ...:
        return len(value) == len(parts) and all(map(is_instance, value, parts))
    if origin is dict and parts:
        return all(all(map(is_instance, item, parts)) for item in value.items())
    return not parts or all(is_instance(each, parts[0]) for each in value)


def constant(value: Any) -> Maker:
    return lambda path: value
