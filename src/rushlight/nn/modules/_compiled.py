"""What `compile` makes of a module."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from rushlight.nn.modules._saving import _IncompatibleKeys
from rushlight.nn.modules.module import Module

_CHAINING = (
    "_apply apply bfloat16 cpu cuda double eval float half requires_grad_ share_memory to to_empty "
    "train type xpu"
).split()
_SLOTS = ("_orig_mod", "_compile_kwargs", "_compiled_call", "_compiled_forward", "dynamo_ctx")
_OWN = {*_SLOTS, *_CHAINING}
_OWN |= {"__call__", "__deepcopy__", "__init__", "__reduce__", "__reduce_ex__", "forward"}
_OWN |= {"_load_tree", "load_state_dict"}
_own = object.__getattribute__


def _unprefixed(entries: Mapping[str, Any]) -> dict[str, Any]:
    """Without the name that PyTorch's wrapper adds to each path."""
    return {
        ".".join(part for part in key.split(".") if part != "_orig_mod"): value
        for key, value in entries.items()
    }


class OptimizedModule(Module):
    """Stands for `_orig_mod`, whose attributes, members and names it has. Only its calls differ."""

    __slots__ = _SLOTS

    def __init__(self, mod: Module, dynamo_ctx: Callable[..., Any]) -> None:
        """dynamo_ctx: what makes a compiled function of a callable."""
        self.dynamo_ctx = dynamo_ctx
        self._compile_kwargs: dict[str, Any] = {}  # Lightning compiles the module again with these
        self._compiled_call = self._compiled_forward = None
        self._orig_mod: Any = mod

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return _own(self, "_compiled_call")(*args, **kwargs)

    @property
    def forward(self) -> Any:  # type: ignore[override]
        forward = self._orig_mod.forward
        if self._compiled_forward is None or self._compiled_forward.__wrapped__ != forward:
            self._compiled_forward = self.dynamo_ctx(forward)
        return self._compiled_forward

    def __getattribute__(self, name: str) -> Any:
        return _own(self, name) if name in _OWN else getattr(_own(self, "_orig_mod"), name)

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"'{self._get_name()}' object has no attribute '{name}'")

    def __setattr__(self, name: str, value: Any) -> None:
        if name not in _SLOTS:
            setattr(self._orig_mod, name, value)
            return
        if name == "_orig_mod" and getattr(self._compiled_call, "__wrapped__", None) is not value:
            self._compiled_call = self.dynamo_ctx(value)
        object.__setattr__(self, name, value)

    def __delattr__(self, name: str) -> None:
        delattr(self._orig_mod, name)

    def __dir__(self) -> list[str]:
        return [*dir(self._orig_mod), "_orig_mod"]

    def __repr__(self) -> str:
        return repr(self._orig_mod)

    def __reduce__(self) -> tuple[Any, ...]:
        return optimized, (self._orig_mod, self.dynamo_ctx)

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return self.__reduce__()

    def load_state_dict(self, state_dict: Any, *args: Any, **kwargs: Any) -> _IncompatibleKeys:
        """As the module's own, but keys may also have the prefix `_orig_mod.`."""
        if isinstance(state_dict, Mapping) and any("_orig_mod." in key for key in state_dict):
            metadata = _unprefixed(getattr(state_dict, "_metadata", None) or {})
            state_dict = OrderedDict(_unprefixed(state_dict))
            state_dict._metadata = metadata
        keys: _IncompatibleKeys = self._orig_mod.load_state_dict(state_dict, *args, **kwargs)
        return keys

    def _load_tree(self, entries: Any, prefix: str, metadata: Any, *rest: Any) -> None:
        """The same, as a part of a larger module."""
        self._orig_mod._load_tree(_unprefixed(entries), prefix, _unprefixed(metadata), *rest)


def _chaining(name: str) -> Callable[..., Any]:
    def method(self: OptimizedModule, *args: Any, **kwargs: Any) -> Any:
        result = getattr(self._orig_mod, name)(*args, **kwargs)
        return self if result is self._orig_mod else result

    return method


for _name in _CHAINING:  # `compile(model).to(device)` stays compiled
    setattr(OptimizedModule, _name, _chaining(_name))


class OptimizedContainer(OptimizedModule):
    """For a module that can be indexed, such as a Sequential."""

    __slots__ = ()

    def __bool__(self) -> bool:
        return bool(self._orig_mod)

    def __len__(self) -> int:
        return len(self._orig_mod)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._orig_mod)

    def __getitem__(self, key: Any) -> Any:
        return self._orig_mod[key]

    def __setitem__(self, key: Any, value: Any) -> None:
        self._orig_mod[key] = value

    def __delitem__(self, key: Any) -> None:
        del self._orig_mod[key]


def optimized(module: Module, decorate: Callable[..., Any]) -> OptimizedModule:
    """The module, with its calls going through what `decorate` makes of it."""
    is_container = hasattr(type(module), "__getitem__") or hasattr(type(module), "__len__")
    return (OptimizedContainer if is_container else OptimizedModule)(module, decorate)
