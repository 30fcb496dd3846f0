"""The objects in `ops`, and how a call finds its overload and its kernel."""

from __future__ import annotations

import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import cache
from importlib import import_module
from typing import Any

import rushlight
from rushlight.core.devices import strided
from rushlight.core.tensor import Tensor
from rushlight.engine.graph.grad_mode import mode, no_grad
from rushlight.engine.graph.recording import is_recorded
from rushlight.engine.interception import layers
from rushlight.engine.interception.overrides import overridden
from rushlight.engine.interception.records import ENTRIES, OPS, Entry, Function
from rushlight.ops._gradients import Formula, flat, recorded
from rushlight.ops._schemas import Schema

# For a namespace that rushlight supplies: the module that defines its operators when imported.
PROVIDERS = {
    "torchvision": "rushlight.ops._supplied.torchvision",
    "image": "rushlight.ops._supplied.image",
    "torchaudio": "rushlight.ops._supplied.torchaudio",
    "_torchaudio": "rushlight.ops._supplied.torchaudio",
}
PACKETS: dict[str, OpOverloadPacket] = {}  # by "namespace::name"
# By an overload's name, then by dispatch key. A kernel may be given before its operator is defined.
KERNELS: defaultdict[str, dict[str, Function]] = defaultdict(dict)
DEVICE_KEYS = {"meta": "Meta", "cuda": "CUDA", "cpu": "CPU"}  # the first that is present decides
IMPLICIT, EXPLICIT = "CompositeImplicitAutograd", "CompositeExplicitAutograd"

# The arguments of these public functions differ from those of their namesakes in `aten`.
_NOT_ATEN = "cdist istft meshgrid norm stft tensordot to unique_consecutive".split()
_BITWISE = ("and", "or", "xor", "lshift", "rshift")  # aten names these as Python does
_ATEN_IN_FUNCTIONAL = """
    adaptive_avg_pool2d adaptive_avg_pool3d avg_pool2d avg_pool3d gelu hardsigmoid hardswish glu
    hardtanh leaky_relu linear mish one_hot pad relu6 scaled_dot_product_attention silu softplus
    softshrink
""".split()


class _Callable:
    """Calls go through an entry, so that modes, overrides and the profiler see them."""

    def __init__(self, path: str, op: str, overloads: Callable[[], Iterable[OpOverload]]) -> None:
        def call(*args: Any, **kwargs: Any) -> Any:
            problems = []
            for overload in overloads():
                try:
                    bound = overload._schema.bind(args, kwargs)
                except TypeError as error:
                    problems.append(f"{overload._schema}: {error}")
                else:
                    return overload.run(bound)
            if (result := overridden(f"ops.{path}", args, kwargs)) is not layers.DECLINED:
                return result
            raise RuntimeError("\n".join([f"{op}: the arguments match no schema", *problems]))

        self._candidates = overloads
        self._path, self.__name__ = path, path.partition(".")[2]
        self._call = layers.register(f"ops.{path}", call, op)
        ENTRIES[f"ops.{path}"].public = self
        OPS[op].is_composite, OPS[op].batch = True, _mapped
        OPS[op].jvp = _with_tangents

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._call(*args, **kwargs)

    def __repr__(self) -> str:
        return self._path

    def __deepcopy__(self, memo: Any) -> Any:
        return self


def _mapped(entry: Entry, levels: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """The batching rule of every operator: its own rule, or its composite kernel, or the loop."""
    from rushlight.autograd._mapped import by_rule
    from rushlight.engine.transforms.batching.layer import watching
    from rushlight.engine.transforms.batching.loop import LOOP

    for overload in entry.public._candidates():  # type: ignore[attr-defined]
        try:
            bound = overload._schema.bind(args, kwargs)
        except TypeError:
            continue
        name = overload.name()
        if overload.vmap_rule:
            return watching(by_rule, name, overload.vmap_rule, bound.args, bound.kwargs)
        if KERNELS[name].keys() == {IMPLICIT}:
            break
        if overload._schema.written:
            raise RuntimeError(f"vmap: {name} mutates its arguments, so it needs register_vmap")
        return LOOP
    return layers.DECLINED


def _with_tangents(call: Any, *args: Any, **kwargs: Any) -> Any:
    """The forward rule of every operator: its composite kernel, or else its backward formula."""
    from rushlight.engine.transforms.forward.declaring import TRANSPOSE

    overloads = [*call.entry.public._candidates()]
    keys = {key for overload in overloads for key in KERNELS[overload.name()]}
    if keys == {IMPLICIT} or (mode.enabled and any(key.startswith("Autograd") for key in keys)):
        return call.level.watching(call.entry.implementation, *call.args, **call.kwargs)
    if any(overload._schema.written for overload in overloads):
        raise NotImplementedError(
            f"{call.entry.public} mutates its arguments, so it has no tangents"
        )
    return TRANSPOSE


class OpOverloadPacket(_Callable):
    """All the overloads of one name, which are its attributes. A call takes the first that fits."""

    def __init__(self, name: str) -> None:
        self._qualified_op_name = name
        self._overloads: dict[str, OpOverload] = {}
        super().__init__(name.replace("::", "."), name, self._overloads.values)

    def __getattr__(self, name: str) -> OpOverload:
        if name not in vars(self).get("_overloads", ()):
            raise AttributeError(f"the operator {self} has no overload {name!r}")
        return self._overloads[name]

    def overloads(self) -> list[str]:
        return list(self._overloads)


class OpOverload(_Callable):
    """One schema with its kernels. Defining it again replaces it."""

    def __init__(self, schema: Schema, is_opaque: bool = False) -> None:
        """is_opaque: whether autograd never looks into the kernels, as for a `custom_op`."""
        self._schema, self._is_opaque = schema, is_opaque
        self.formula: Formula | None = None
        self.vmap_rule: Function | None = None
        self.namespace = schema.name.partition("::")[0]
        if schema.name not in PACKETS:
            PACKETS[schema.name] = OpOverloadPacket(schema.name)
        self.overloadpacket, name = PACKETS[schema.name], schema.overload_name or "default"
        self.overloadpacket._overloads[name] = self
        super().__init__(f"{self.overloadpacket}.{name}", schema.name, lambda: (self,))

    def name(self) -> str:
        return self._schema.key

    def run(self, bound: Any) -> Any:
        args, kwargs, kernels = bound.args, bound.kwargs, KERNELS[self.name()]
        tensors = _tensors(bound.arguments.values())
        places = [each.device for each in tensors] or [bound.arguments.get("device")]
        kinds = {each.type for each in places if each}
        kind = next((each for each in DEVICE_KEYS if each in kinds), "cpu")
        key = DEVICE_KEYS[kind]
        if f"Autocast{key}" in kernels and rushlight.is_autocast_enabled(kind):
            with rushlight.autocast(kind, enabled=False):
                return kernels[f"Autocast{key}"](*args, **kwargs)
        own = kernels.get(key) or kernels.get(EXPLICIT)
        # Such a kernel calls the operator again from a Function's `forward`, where nothing records.
        differentiating = kernels.get(f"Autograd{key}") or kernels.get("Autograd")
        if differentiating and (mode.enabled or not (own or IMPLICIT in kernels)):
            return differentiating(*args, **kwargs)
        if not (kernel := own or kernels.get(IMPLICIT)):
            raise NotImplementedError(f"{self.name()} has no kernel for the {key} backend")
        is_tracked = is_recorded(*tensors)
        if is_tracked and (self.formula or self._is_opaque):
            formula = self.formula or Formula(self._refuse)
            result = recorded(self.name(), self._checked(kernel), formula, args, kwargs)
        elif self._is_opaque:
            with no_grad():
                result = self._checked(kernel)(*args, **kwargs)
        else:
            result = kernel(*args, **kwargs)
            is_expected = own and is_tracked and not self._schema.written  # to have a history
            if is_expected and not any(each.requires_grad for each in _tensors([result])):
                formula = Formula(lambda *_: self._warn(len(args)))
                result = recorded(self.name(), lambda *_, kept=result: kept, formula, args, {})
        if self._is_opaque:  # a kernel may have written through NumPy
            for tensor in _tensors(map(bound.arguments.get, self._schema.written)):
                tensor._storage.note_write()
        return result

    def _checked(self, kernel: Function) -> Function:
        def call(*args: Any, **kwargs: Any) -> Any:
            result = kernel(*args, **kwargs)
            held = {each._storage for each in _tensors(args) if each.layout is strided}
            if any(each.layout is strided and each._storage in held for each in _tensors([result])):
                raise RuntimeError(f"{self.name()}: a result must not alias an input; clone() it")
            return result

        return call if self._is_opaque else kernel

    def _refuse(self, *grads: Any) -> None:
        raise RuntimeError(f"{self.name()} has no autograd formula; call register_autograd")

    def _warn(self, count: int) -> tuple[None, ...]:
        warnings.warn(
            f"{self.name()} has no autograd kernel, so gradients stop there", stacklevel=2
        )
        return (None,) * count


def _tensors(values: Iterable[Any]) -> list[Tensor]:
    spread = flat(each for value in values for each in (value if type(value) is tuple else [value]))
    return [each for each in spread if isinstance(each, Tensor)]


class Builtin:
    """`aten.<name>`, or an overload of it. Any name gives one, since libraries use them as keys."""

    def __init__(self, name: str, packet: Builtin | None = None) -> None:
        self.__name__, self.overloadpacket = name, packet or self

    def __getattr__(self, name: str) -> Builtin:
        if name.startswith("_") or self.overloadpacket is not self:
            raise AttributeError(f"an operator of aten has no attribute {name!r}")
        return vars(self).setdefault(name, Builtin(f"{self.__name__}.{name}", self))

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return _public_function(self.overloadpacket.__name__)(*args, **kwargs)

    def __repr__(self) -> str:
        return f"aten.{self.__name__}"

    def __deepcopy__(self, memo: Any) -> Any:
        return self


@cache
def _public_function(name: str) -> Function:
    paths = [] if name in _NOT_ATEN else [name, f"Tensor.{name}"]
    if name in _ATEN_IN_FUNCTIONAL:
        paths = [f"nn.functional.{name}"]
    elif name.startswith(("linalg_", "fft_", "special_")):
        paths = [name.replace("_", ".", 1)]
    for path in paths:
        found: Any = rushlight
        for part in path.split("."):
            found = getattr(found, part, None)
        if layers.entry_of(found):
            return found
    raise NotImplementedError(f"ops.aten.{name}: no public function of rushlight has its arguments")


def packet_of(name: str) -> OpOverloadPacket | None:
    if name not in PACKETS and (provider := PROVIDERS.get(name.partition("::")[0])):
        import_module(provider)
    return PACKETS.get(name)


class Namespace:
    def __init__(self, name: str) -> None:
        self.__name__ = name

    def __getattr__(self, name: str) -> Any:
        if not name.startswith("__") or name.strip("_").removeprefix("i") in _BITWISE:
            if self.__name__ == "aten":
                return vars(self).setdefault(name, Builtin(name))
            if packet := packet_of(f"{self.__name__}::{name}"):
                return packet
        raise AttributeError(f"rushlight does not have torch.ops.{self.__name__}.{name}")
