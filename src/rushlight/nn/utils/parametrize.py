"""Makes a module's tensor a function of other tensors, computed whenever it is read."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from copy import deepcopy
from typing import Any, NoReturn, TypeVar

from rushlight.core.tensor import Tensor
from rushlight.engine.graph.grad_mode import no_grad
from rushlight.nn.modules.container import ModuleDict, ModuleList
from rushlight.nn.modules.module import Module
from rushlight.nn.parameter import Parameter

_Module = TypeVar("_Module", bound=Module)
_caches: list[dict[tuple[Module, str], Tensor]] = []  # an entry for each open `cached`


@contextmanager
def cached() -> Iterator[None]:
    """Within this block, each parametrized tensor is computed once."""
    _caches.append(_caches[0] if _caches else {})
    try:
        yield
    finally:
        _caches.pop()


def _inverted(parametrization: Module, value: Any) -> Any:
    """What the parametrization maps to `value`; without an inverse, the value itself."""
    try:
        with no_grad():
            return getattr(parametrization, "right_inverse", lambda same: same)(value)
    except NotImplementedError:
        return value


def _check_like(what: str, found: Any, wanted: Tensor, shaped: bool = True) -> None:
    if not isinstance(found, Tensor):
        raise ValueError(f"{what} must give a tensor, not {type(found).__name__}")
    if found.dtype is not wanted.dtype or (shaped and found.shape != wanted.shape):
        raise ValueError(f"{what} must keep {wanted._spec} as it is, but gives {found._spec}")


def _register(module: Module, name: str, tensor: Tensor) -> None:
    if isinstance(tensor, Parameter):
        module.register_parameter(name, tensor)
    else:
        module.register_buffer(name, tensor)


class ParametrizationList(ModuleList):
    """A tensor's parametrizations, and what they start from: `original`, or `original0` and so on."""

    original: Tensor

    def __init__(self, modules: Sequence[Module], original: Tensor, unsafe: bool = False) -> None:
        if not modules:
            raise ValueError("ParametrizationList needs at least one module")
        super().__init__(modules)
        self.unsafe = unsafe
        before, start = original.detach(), self._undone(original)
        if not isinstance(start, (Tensor, Sequence)):
            raise ValueError(f"right_inverse must give tensors, not {type(start).__name__}")
        self.is_tensor = isinstance(start, Tensor)
        self.ntensors = 1 if self.is_tensor else len(start)
        if isinstance(start, Tensor):
            _check_like("right_inverse", start, original, shaped=False)
            original.data = start  # the same object, so that optimizers keep hold of it
            _register(self, "original", original)
        else:
            for at, part in enumerate(start):
                if not isinstance(part, Tensor):
                    raise ValueError(f"right_inverse must give tensors, not {type(part).__name__}")
                wrap = Parameter if isinstance(original, Parameter) else Tensor.detach
                _register(self, f"original{at}", wrap(part).requires_grad_(original.requires_grad))
        if not unsafe:
            _check_like("a parametrization without unsafe=True", self(), before)

    def _undone(self, value: Any) -> Any:
        for parametrization in reversed(self):
            value = _inverted(parametrization, value)
        return value

    def _originals(self) -> list[Tensor]:
        suffixes = [""] if self.is_tensor else range(self.ntensors)
        return [getattr(self, f"original{suffix}") for suffix in suffixes]

    def right_inverse(self, value: Tensor) -> None:
        """Set the originals so that they give `value`."""
        start = self._undone(value)
        parts = [start] if self.is_tensor else start
        if not isinstance(parts, Sequence) or len(parts) != self.ntensors:
            raise ValueError(f"right_inverse must give {self.ntensors} tensors, as it did at first")
        pairs = list(zip(self._originals(), parts, strict=True))
        for original, part in pairs:
            _check_like("right_inverse", part, original, shaped=False)
        for original, part in pairs:
            original.data = part

    def forward(self) -> Tensor:
        values = self._originals()
        for parametrization in self:
            values = [parametrization(*values)]
        return values[0]


def _refuse_pickling(module: Module) -> NoReturn:
    raise RuntimeError("a parametrized module can't be pickled; save its state_dict() instead")


def _deep_copy(module: Module, memo: dict[int, Any]) -> Module:
    memo[id(module)] = copy = object.__new__(_own_class(module))
    vars(copy).update(deepcopy(vars(module), memo))
    for name in module.parametrizations:
        setattr(type(copy), name, _computed(name))
    return copy


def _own_class(module: Module) -> type[Module]:
    """A class for this module alone, to hold its properties."""
    base = type_before_parametrizations(module)
    members: dict[str, Any] = {"__getstate__": _refuse_pickling}
    if not hasattr(base, "__deepcopy__"):
        members["__deepcopy__"] = _deep_copy
    return type(f"Parametrized{base.__name__}", (base,), members)


def _computed(name: str) -> property:
    def read(module: Module) -> Any:
        cache = _caches[0] if _caches else {}
        if (module, name) not in cache:
            cache[module, name] = module.parametrizations[name]()
        return cache[module, name]

    return property(read, lambda module, value: module.parametrizations[name].right_inverse(value))


def is_parametrized(module: Module, tensor_name: str | None = None) -> bool:
    """Whether that tensor of the module is parametrized or, with no name, whether any is."""
    held = getattr(module, "parametrizations", None)
    if not isinstance(held, ModuleDict):
        return False
    return len(held) > 0 if tensor_name is None else tensor_name in held


def type_before_parametrizations(module: Module) -> type:
    """The module's class as it was written."""
    return type(module).__bases__[0] if is_parametrized(module) else type(module)


def _install(module: Module, name: str, chain: ParametrizationList) -> None:
    delattr(module, name)
    if not is_parametrized(module):
        module.__class__ = _own_class(module)
        module.parametrizations = ModuleDict()
    setattr(type(module), name, _computed(name))
    module.parametrizations[name] = chain


def register_parametrization(
    module: _Module, tensor_name: str, parametrization: Module, *, unsafe: bool = False
) -> _Module:
    """From now on, give `parametrization(tensor)` when the tensor is read. Several apply in turn.

    Unless `unsafe`, it is checked that the tensor keeps its dtype and shape.
    """
    parametrization.train(module.training)
    if is_parametrized(module, tensor_name):
        if not unsafe:
            value = getattr(module, tensor_name)
            result = parametrization(value)
            _check_like("a parametrization without unsafe=True", result, value)
            _check_like("right_inverse", _inverted(parametrization, result), value)
        module.parametrizations[tensor_name].append(parametrization).unsafe |= unsafe
    elif tensor_name in module._parameters or tensor_name in module._buffers:
        original = getattr(module, tensor_name)
        _install(module, tensor_name, ParametrizationList([parametrization], original, unsafe))
    else:
        raise ValueError(f"{module._get_name()} has no parameter or buffer '{tensor_name}'")
    return module


def remove_parametrizations(
    module: _Module, tensor_name: str, leave_parametrized: bool = True
) -> _Module:
    """Make the tensor plain again, with its present value or else with its original's."""
    if not is_parametrized(module, tensor_name):
        raise ValueError(f"'{tensor_name}' of {module._get_name()} is not parametrized")
    chain = module.parametrizations[tensor_name]
    if chain.is_tensor:
        tensor = chain.original
        if leave_parametrized:
            tensor.data = getattr(module, tensor_name)
    elif leave_parametrized:
        tensor = getattr(module, tensor_name).detach()
        if isinstance(chain.original0, Parameter):
            tensor = Parameter(tensor, chain.original0.requires_grad)
    else:
        raise ValueError(f"'{tensor_name}' has several originals, so it must be left parametrized")
    base = type_before_parametrizations(module)
    delattr(type(module), tensor_name)
    del module.parametrizations[tensor_name]
    if not is_parametrized(module):
        del module.parametrizations
        module.__class__ = base
    _register(module, tensor_name, tensor)
    return module


def transfer_parametrizations_and_params(
    from_module: Module, to_module: _Module, tensor_name: str | None = None
) -> _Module:
    """Give another module the same parametrizations, over the same originals."""
    if is_parametrized(from_module):
        for name in from_module.parametrizations if tensor_name is None else [tensor_name]:
            if not hasattr(to_module, name):
                setattr(to_module, name, Parameter(getattr(from_module, name)))
            chain = from_module.parametrizations[name]
            for parametrization in chain:
                register_parametrization(to_module, name, parametrization)
            for key, original in (chain._parameters | chain._buffers).items():
                setattr(to_module.parametrizations[name], key, original)
    return to_module
