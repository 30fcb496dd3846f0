"""`__torch_function__`: subclasses of Tensor, and any other objects, can take over ops on them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import cache
from typing import Any

from rushlight.core import devices, dtypes, tensor
from rushlight.core.shapes import Size
from rushlight.core.tensor import Tensor
from rushlight.engine.interception import layers
from rushlight.engine.interception.layers import DECLINED, OVERRIDES, proceed, thread
from rushlight.engine.interception.records import ENTRIES, Entry, Function

Args = tuple[Any, ...]
Kwargs = dict[str, Any]

# As in PyTorch, no override is shown these ops, and only modes are shown the next.
UNSEEN = frozenset(
    "__new__ __iter__ __copy__ __getstate__ __delitem__ _evaluate as_subclass from_dlpack from_numpy "
    "frombuffer is_tensor set_default_tensor_type set_printoptions typename "
    "node custom_node optimizer_step add_level remove_level".split()
)
OF_DATA = UNSEEN | {"tensor", "as_tensor", "asarray"}
# The default `__torch_function__` leaves their results' classes alone.
UNWRAPPED = frozenset({"Tensor.grad.__get__"})
# An override is shown these operators as the methods that they stand for.
_OPERATORS = {
    f"Tensor.__{operator}__": f"Tensor.{method}"
    for method, operators in {
        **{name: name for name in "abs ge gt le lt matmul ne neg sub".split()},
        **{f"{name}_": f"i{name}" for name in ("add", "mul", "sub")},
        **{f"bitwise_{name}": f"r{name}" for name in ("and", "or", "xor")},
        **{"add": "add radd", "mul": "mul rmul", "div": "truediv", "div_": "itruediv"},
        **{"remainder": "mod", "remainder_": "imod", "floor_divide_": "ifloordiv"},
        "positive": "pos",
    }.items()
    for operator in operators.split()
}
_DECLINING = {
    f"Tensor.__{prefix}{name}__"
    for names in (
        "add sub mul truediv floordiv mod pow matmul",
        "eq ne lt le gt ge and or xor lshift rshift",
    )
    for name in names.split()
    for prefix in ("", "r", "i")
}
# PyTorch writes these in C++. The rest of `nn.functional` names its optional arguments to overrides.
_POSITIONAL = tuple(
    "avg_pool adaptive_avg_pool1d bilinear channel_shuffle conv cosine_similarity gelu hardshrink "
    "linear logsigmoid one_hot pairwise_distance pdist pixel_ prelu scaled_dot_product_attention "
    "softplus softshrink".split()
)


def disabled(func: Function, types: Any, args: Args = (), kwargs: Kwargs | None = None) -> Any:
    """As a class's `__torch_function__`, this makes its instances plain tensors to every op."""
    with Disabled(OVERRIDES):
        return func(*args, **kwargs or {})


class Disabled:
    """A block in which this thread passes over the layers of some ranks."""

    def __init__(self, *ranks: int) -> None:
        self._ranks = ranks

    def __enter__(self) -> None:
        self._outer = thread.stack
        thread.stack = tuple([each for each in self._outer if each[0] not in self._ranks])
        self._inner = thread.stack

    def __exit__(self, *exception: object) -> None:
        if thread.stack is self._inner:
            thread.stack = self._outer
        else:  # what the block turned on or off, such as autocast, stays so
            hidden = [each for each in self._outer if each[0] in self._ranks]
            thread.stack = tuple(sorted([*thread.stack, *hidden], key=lambda each: each[0]))


def new_leaf(made: Tensor, requires_grad: bool) -> Tensor:
    """`requires_grad_`, unseen by a subclass, whose instance does not have its attributes yet."""
    with Disabled(OVERRIDES):
        return made.requires_grad_(requires_grad)


def are_enabled() -> bool:
    return (OVERRIDES, _by_arguments) in thread.stack


def _handler(cls: type) -> Any:
    handler = getattr(cls, "__torch_function__", disabled)
    return None if handler is disabled or cls is Tensor else handler


def overriders(arguments: Iterable[Any]) -> list[Any]:
    """One argument of each class that overrides ops: subclasses first, and then from the left."""
    found: list[Any] = []
    for given in arguments:
        for each in given if isinstance(given, (tuple, list)) else (given,):
            cls = type(each)
            if cls in layers.plain or not _handler(cls):
                continue
            for at, other in enumerate(found):
                if isinstance(each, type(other)):
                    if cls is not type(other):
                        found.insert(at, each)
                    break
            else:
                found.append(each)
    return found


def as_class(result: Any, cls: type) -> Any:
    """The result with each of its tensors as an instance of `cls`."""
    if isinstance(result, Tensor):
        is_kept = isinstance(result, cls) or hasattr(result, "with_value")  # one sample of a batch
        if not is_kept and layers.has_rank(layers.TANGENTS):
            return result.as_subclass(cls)
        return result if is_kept else _as_subclass()(result, cls)
    if isinstance(result, (tuple, list)) and type(result) is not Size:
        return type(result)([as_class(each, cls) for each in result])
    return result


@cache
def _as_subclass() -> Function:
    """The method as it was written, which no layer sees."""
    return vars(ENTRIES["Tensor.as_subclass"].function)["__wrapped__"]


def _default(
    cls: type, func: Function, types: Sequence[type], args: Args = (), kwargs: Kwargs | None = None
) -> Any:
    """Run the op as on plain tensors, and give its results this class."""
    if not all(issubclass(cls, each) for each in types):
        return NotImplemented
    result = disabled(func, types, args, kwargs)
    entry = layers.entry_of(func)
    return result if entry and entry.path in UNWRAPPED else as_class(result, cls)


@cache
def _with_keywords(entry: Entry) -> Callable[[Args, Kwargs], tuple[Args, Kwargs]] | None:
    home, _, name = entry.path.rpartition(".")
    if home != "nn.functional" or name.startswith(_POSITIONAL) or name.endswith("_"):
        return None
    from inspect import signature

    known = signature(entry.function)
    optional = [key for key, each in known.parameters.items() if each.default is not each.empty]

    def arrange(args: Args, kwargs: Kwargs) -> tuple[Args, Kwargs]:
        bound = known.bind(*args, **kwargs)
        bound.apply_defaults()
        named = {key: bound.arguments.pop(key) for key in optional}
        return tuple(bound.arguments.values()), named

    return arrange


def show(entry: Entry, args: Args, kwargs: Kwargs, handle: Callable[..., Any]) -> Any:
    """Call `handle(func, args, kwargs)` with the call as PyTorch would show it to an override."""
    if entry.path in _DECLINING and isinstance(args[1], (str, type(None))):
        return NotImplemented
    if arrange := _with_keywords(entry):
        args, kwargs = arrange(args, kwargs)
    try:
        return handle(ENTRIES[_OPERATORS.get(entry.path, entry.path)].public, args, kwargs)
    except TypeError:
        if entry.path in _DECLINING:  # Python then tries the other operand
            return NotImplemented
        raise


def ask(found: Sequence[Any], func: Function, args: Args, kwargs: Kwargs) -> Any:
    """The answer of the first overrider that has one."""
    types = tuple(map(type, found))
    for each in found:
        result = each.__torch_function__(func, types, args, *[kwargs] * bool(kwargs))
        if result is not NotImplemented:
            return result
    names = ", ".join(each.__name__ for each in types)
    raise TypeError(
        f"no implementation found for {func.__name__}: the __torch_function__ of {names} declined it"
    )


def _by_arguments(entry: Entry, args: Args, kwargs: Kwargs) -> Any:
    """The layer that every thread has."""
    op = entry.op
    is_plain = op.name in OF_DATA or (not kwargs and layers.plain.issuperset(map(type, args)))
    found = not is_plain and overriders((*args, *kwargs.values()) if kwargs else args)
    if not found:
        return DECLINED if op.is_composite else proceed(entry, args, kwargs)
    thread.stack = layers.with_layer(thread.stack, OVERRIDES, _by_arguments)
    return show(entry, args, kwargs, lambda *call: ask(found, *call))


def _of_one_class(cls: Any, entry: Entry, args: Args, kwargs: Kwargs) -> Any:
    """All that the layer and `_default` would do for a subclass, in a third of the time."""
    stack, handler = thread.stack, getattr(cls, "__torch_function__", None)
    if not stack or getattr(handler, "__func__", None) is not _default or entry.op.name in OF_DATA:
        return proceed(entry, args, kwargs)
    thread.stack = ()
    try:
        result = entry.implementation(*args, **kwargs)
    finally:
        thread.stack = stack
    return result if entry.path in UNWRAPPED else as_class(result, cls)


def overridden(path: str, args: Args, kwargs: Kwargs) -> Any:
    """For an op that has met an argument which is no tensor: an override's result, or DECLINED.

    Nothing announces such objects, so this is how the first of them is found.
    """
    if path not in ENTRIES or not are_enabled() or ENTRIES[path].op.name in OF_DATA:
        return DECLINED
    if not overriders((*args, *kwargs.values())):
        return DECLINED
    layers.expect_overrides()
    return proceed(ENTRIES[path], args, kwargs)


def or_override(path: str, args: Args, kwargs: Kwargs) -> Any:
    """In an op's `except` clause: an override's result, or else the exception again."""
    if (result := overridden(path, args, kwargs)) is DECLINED:
        raise
    return result


def _note_class(cls: type) -> None:
    """Only an instance raises the guards: libraries define subclasses that programs never use."""
    if cls in layers.plain or layers.state.are_permanent:
        return
    if _handler(cls):
        layers.expect_overrides()


def _init_subclass(cls: type, /, **options: Any) -> None:
    super(Tensor, cls).__init_subclass__(**options)  # type: ignore[misc]
    if _handler(cls) is None:
        layers.mark_plain(cls)


Tensor.__torch_function__ = classmethod(_default)  # type: ignore[attr-defined]
Tensor.__init_subclass__ = classmethod(_init_subclass)  # type: ignore[method-assign, assignment]
tensor.on_subclass.append(_note_class)
layers.watch_arguments(_by_arguments, _of_one_class)
layers.mark_plain(Tensor, int, float, bool, complex, str, slice, type(None), type(...), Size)
layers.mark_plain(dtypes.dtype, devices.device, devices.layout, devices.memory_format)
