"""The part of Module that holds parameters, buffers and submodules, and walks over them."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any

from rushlight.core.tensor import Tensor
from rushlight.nn.parameter import Buffer, Parameter

if TYPE_CHECKING:
    from rushlight.nn.modules.module import Module

TABLES = ("_parameters", "_buffers", "_modules")
REGISTRATION_HOOKS: dict[str, dict[int, Any]] = {table: OrderedDict() for table in TABLES}
_KINDS = {"_parameters": "parameter", "_buffers": "buffer", "_modules": "module"}


class _Shortcut:
    """Reads a member from its table, for a fifth of the price of reaching `__getattr__`.

    It is put on a class when a name is first read. It holds no value, so the tables stay the only
    truth, and where it finds nothing the lookup goes on as if it were not there.
    """

    __slots__ = ("name", "owner", "table")

    def __init__(self, owner: Any, table: str, name: str) -> None:
        self.owner, self.table, self.name = owner, table, name

    def __get__(self, module: Any, cls: Any = None) -> Any:
        if cls is self.owner:
            try:
                return module.__dict__[self.table][self.name]
            except (KeyError, AttributeError):
                pass
        return getattr(super(self.owner, cls if module is None else module), self.name)


def _add_shortcut(cls: Any, table: str, name: str) -> None:
    if name in vars(cls) or not name.isidentifier() or cls.__getattr__ is not Members.__getattr__:
        return
    if not cls._takes_shortcuts:
        return
    if all(isinstance(vars(base)[name], _Shortcut) for base in cls.__mro__ if name in vars(base)):
        type.__setattr__(cls, name, _Shortcut(cls, table, name))


def _joined(prefix: str, name: str) -> str:
    return f"{prefix}.{name}" if prefix else name


class Members:
    _parameters: dict[str, Any]
    _buffers: dict[str, Any]
    _modules: dict[str, Any]
    _non_persistent_buffers_set: set[str]
    _takes_shortcuts = True

    def _get_name(self) -> str:
        return type(self).__name__

    def __getattr__(self, name: str) -> Any:
        own = self.__dict__
        for table in TABLES:
            if name in own.get(table, ()):
                _add_shortcut(type(self), table, name)
                return own[table][name]
        raise AttributeError(f"'{type(self).__name__}' object has no attribute '{name}'")

    def __setattr__(self, name: str, value: Any) -> None:
        own = self.__dict__
        if isinstance(value, Parameter):
            self._make_room("_parameters", name)
            self.register_parameter(name, value)
        elif name in own.get("_parameters", ()):
            self.register_parameter(name, value)
        elif isinstance(value, Members):
            self._make_room("_modules", name)
            self._store("_modules", name, value)
        elif name in own.get("_modules", ()):
            self._store("_modules", name, value)
        elif isinstance(value, Tensor) and isinstance(value, Buffer):
            self.register_buffer(name, value, value.persistent)
        elif name in own.get("_buffers", ()):
            self.register_buffer(name, value, name not in self._non_persistent_buffers_set)
        else:
            super().__setattr__(name, value)

    def __delattr__(self, name: str) -> None:
        for table in TABLES:
            if name in self.__dict__.get(table, ()):
                del self.__dict__[table][name]
                self._non_persistent_buffers_set.discard(name)
                return
        super().__delattr__(name)

    def __dir__(self) -> list[str]:
        names = {name for name in dir(type(self)) if hasattr(type(self), name)}
        names.update(self.__dict__, self._parameters, self._buffers, self._modules)
        return sorted(name for name in names if not name[0].isdigit())

    def _table(self, table: str) -> dict[str, Any]:
        if table not in self.__dict__:
            raise AttributeError(
                f"{type(self).__name__} must call super().__init__() before it is given a "
                f"{_KINDS[table]}"
            )
        return self.__dict__[table]

    def _make_room(self, table: str, name: str) -> None:
        """Remove whatever else has the name. A member of the same kind keeps its position."""
        self._table(table)
        self.__dict__.pop(name, None)
        self._non_persistent_buffers_set.discard(name)
        for other in TABLES:
            if other != table:
                self.__dict__[other].pop(name, None)

    def _check_name(self, table: str, name: str) -> None:
        members, kind = self._table(table), _KINDS[table]
        if not isinstance(name, str):
            raise TypeError(f"a {kind}'s name must be a string, not {type(name).__name__}")
        if not name or "." in name:
            raise KeyError(f"a {kind}'s name can't be empty or contain a dot, but is {name!r}")
        if name not in members and hasattr(self, name):
            raise KeyError(f"attribute '{name}' already exists")

    def _store(self, table: str, name: str, value: Any) -> None:
        cls = {"_parameters": Parameter, "_buffers": Tensor, "_modules": Members}[table]
        if value is not None and not isinstance(value, cls):
            wanted = "Module" if cls is Members else cls.__name__
            raise TypeError(
                f"cannot assign {type(value).__name__} as {_KINDS[table]} '{name}' of "
                f"{self._get_name()}; expected a {wanted} or None"
            )
        if value is not None or table != "_parameters":
            for hook in list(REGISTRATION_HOOKS[table].values()):
                replacement = hook(self, name, value)
                value = value if replacement is None else replacement
        self._table(table)[name] = value

    def register_parameter(self, name: str, param: Parameter | None) -> None:
        """Add a parameter. None reserves the name."""
        self._check_name("_parameters", name)
        if isinstance(param, Parameter) and not param.is_leaf:
            raise ValueError(f"parameter '{name}' must be a leaf, but has a grad_fn")
        self._store("_parameters", name, param)

    def register_buffer(self, name: str, tensor: Tensor | None, persistent: bool = True) -> None:
        """Add a tensor that moves with the module but is not trained; if persistent, it is saved."""
        self._check_name("_buffers", name)
        self._store("_buffers", name, tensor)
        if persistent:
            self._non_persistent_buffers_set.discard(name)
        else:
            self._non_persistent_buffers_set.add(name)

    def add_module(self, name: str, module: Module | None) -> None:
        """Add a submodule."""
        self._check_name("_modules", name)
        self._store("_modules", name, module)

    def register_module(self, name: str, module: Module | None) -> None:
        """Add a submodule."""
        self.add_module(name, module)

    def get_submodule(self, target: str) -> Module:
        """The module at a dotted path; the empty path gives this one."""
        module: Any = self
        for name in target.split(".") if target else ():
            module = getattr(module, name)
            if not isinstance(module, Members):
                raise AttributeError(f"'{name}' in '{target}' is not a Module")
        return module

    def set_submodule(self, target: str, module: Module, strict: bool = False) -> None:
        """Put a module at a dotted path. With `strict`, one must be there already."""
        if not target or not isinstance(module, Members):
            raise ValueError(f"set_submodule takes a path and a Module, not {target!r}, {module!r}")
        path, _, name = target.rpartition(".")
        parent = self.get_submodule(path)
        if strict or hasattr(parent, name):
            parent.get_submodule(name)
        setattr(parent, name, module)

    def get_parameter(self, target: str) -> Parameter:
        """The parameter at a dotted path."""
        path, _, name = target.rpartition(".")
        found = getattr(self.get_submodule(path), name)
        if not isinstance(found, Parameter):
            raise AttributeError(f"'{target}' is not a Parameter")
        return found

    def get_buffer(self, target: str) -> Tensor:
        """The buffer at a dotted path."""
        path, _, name = target.rpartition(".")
        module = self.get_submodule(path)
        if name not in module._buffers:
            raise AttributeError(f"'{target}' is not a buffer")
        return getattr(module, name)

    def named_modules(
        self, memo: set[Any] | None = None, prefix: str = "", remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Module]]:
        """This module and all below it, parents first, each with its path."""
        memo = set() if memo is None else memo
        if self in memo:
            return
        if remove_duplicate:
            memo.add(self)
        yield prefix, self  # type: ignore[misc]
        for name, child in self._modules.items():
            if child is not None:
                yield from child.named_modules(memo, _joined(prefix, name), remove_duplicate)

    def modules(self, remove_duplicate: bool = True) -> Iterator[Module]:
        """This module and all below it, parents first."""
        for _, module in self.named_modules(remove_duplicate=remove_duplicate):
            yield module

    def named_children(self) -> Iterator[tuple[str, Module]]:
        """The distinct modules directly below this one, each with its name."""
        seen = set()
        for name, child in self._modules.items():
            if child is not None and child not in seen:
                seen.add(child)
                yield name, child

    def children(self) -> Iterator[Module]:
        """The distinct modules directly below this one."""
        for _, child in self.named_children():
            yield child

    def _named_members(
        self,
        get_members_fn: Callable[[Any], Iterable[tuple[str, Any]]],
        prefix: str = "",
        recurse: bool = True,
        remove_duplicate: bool = True,
    ) -> Iterator[tuple[str, Any]]:
        seen = set()
        modules: Iterable[tuple[str, Members]] = [(prefix, self)]
        if recurse:
            modules = self.named_modules(prefix=prefix, remove_duplicate=remove_duplicate)
        for path, module in modules:
            for name, member in get_members_fn(module):
                if member is not None and member not in seen:
                    if remove_duplicate:
                        seen.add(member)
                    yield _joined(path, name), member

    def named_parameters(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Parameter]]:
        """The parameters, each with its path."""
        return self._named_members(
            lambda module: module._parameters.items(), prefix, recurse, remove_duplicate
        )

    def parameters(self, recurse: bool = True) -> Iterator[Parameter]:
        """The distinct parameters of this module and, with `recurse`, of all below it."""
        if not recurse or type(self).named_parameters is not Members.named_parameters:
            yield from (each for _, each in self.named_parameters(recurse=recurse))
            return
        # Training loops call this at every step, so it builds no names and nests no generators.
        seen: set[Any] = {None}
        waiting = [self]
        while waiting:
            module = waiting.pop()
            if module not in seen:
                seen.add(module)
                own = module.__dict__
                for parameter in own["_parameters"].values():
                    if parameter not in seen:
                        seen.add(parameter)
                        yield parameter
                if own["_modules"]:
                    waiting += reversed(own["_modules"].values())

    def named_buffers(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Tensor]]:
        """The buffers, each with its path."""
        return self._named_members(
            lambda module: module._buffers.items(), prefix, recurse, remove_duplicate
        )

    def buffers(self, recurse: bool = True) -> Iterator[Tensor]:
        """The distinct buffers of this module and, with `recurse`, of all below it."""
        for _, buffer in self.named_buffers(recurse=recurse):
            yield buffer
