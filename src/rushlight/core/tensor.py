"""The Tensor class. Its methods are attached by `engine.ops`."""

from __future__ import annotations

from collections.abc import Callable
from operator import attrgetter
from typing import TYPE_CHECKING, Any

from rushlight.core.natives import blanks_of
from rushlight.core.plans import planner
from rushlight.core.spec import Spec
from rushlight.core.storage import Storage
from rushlight.lazy import np

if TYPE_CHECKING:
    from rushlight.core.methods import Methods
    from rushlight.engine.graph.nodes import Node
else:

    class Methods:
        """Lets `compat/absent_methods.py` add a base, which a direct child of object forbids."""

        __slots__ = ()


Number = bool | int | float | complex


def _of_spec(name: str, doc: str) -> Any:
    return property(attrgetter(f"_spec.{name}"), doc=doc)


on_subclass: list[Callable[[type], None]] = []  # each is told before a tensor gets such a class


def _announced(cls: type[Tensor]) -> type[Tensor]:
    for tell in on_subclass:
        tell(cls)
    return cls


def _set_class(tensor: Tensor, cls: type[Tensor]) -> None:
    vars(object)["__class__"].__set__(tensor, _announced(cls))


class Tensor(Methods):
    """An array of numbers that can record how it was computed."""

    __slots__ = (
        "__dict__",
        "__weakref__",
        "_base",
        "_base_node",
        "_grad",
        "_node",
        "_offset",
        "_spec",
        "_storage",
    )

    _spec: Spec
    _storage: Storage
    _offset: int  # of element [0, …, 0] in the storage, in elements
    _node: Node | None  # its place in the graph; None lets an op skip autograd, so no view has None
    _base: Tensor | None  # the tensor that this one is a view of, never a view itself
    _base_node: Node | None  # the base's node when this view's node was made
    _grad: Tensor | None

    if not TYPE_CHECKING:
        shape = _of_spec("size", "The size of each dimension.")
        dtype = _of_spec("dtype", "The type of the elements.")
        device = _of_spec("device", "Where the elements are.")
        layout = _of_spec("layout", "How the elements are stored.")
        ndim = _of_spec("ndim", "The number of dimensions.")
        __class__ = property(type, _set_class)

    _is_param = False  # a Parameter prints and deep-copies differently from other subclasses
    _is_batched = False  # whether it stands for one sample under `vmap`, and has no memory
    __array_priority__ = 1000  # NumPy's operators defer to ours
    __hash__ = object.__hash__


blank_tensor = blanks_of(Tensor)


def make(spec: Spec, storage: Storage, offset: int = 0, cls: type[Tensor] = Tensor) -> Tensor:
    """A tensor with no history. The caller answers for `spec` staying inside the storage."""
    tensor = blank_tensor() if cls is Tensor else object.__new__(_announced(cls))
    tensor._spec = spec
    tensor._storage = storage
    tensor._offset = offset
    tensor._node = tensor._base = tensor._base_node = tensor._grad = None
    return tensor


def alias(tensor: Tensor) -> Tensor:
    """The same memory with no history."""
    try:
        return make(tensor._spec, tensor._storage, tensor._offset)
    except NotImplementedError:  # a sparse tensor has no storage
        return tensor.detach()


def rebind(tensor: Tensor, spec: Spec, storage: Storage, offset: int) -> None:
    """Point a tensor at other memory, with no moment at which another thread sees a mixture."""
    previous = tensor._spec, tensor._storage  # freeing these may run code, so it must come last
    tensor._spec, tensor._storage, tensor._offset = spec, storage, offset
    del previous


def address_of(tensor: Tensor) -> int:
    return tensor._storage.address + tensor._offset * tensor._spec.dtype.itemsize


def span_of(tensor: Tensor) -> range:
    """The addresses between the tensor's lowest byte and its highest."""
    spec = tensor._spec
    low = address_of(tensor) + spec.first * spec.dtype.itemsize
    return range(low, low + spec.nbytes)


@planner
def number_kind(cls: type) -> type | None:
    """Which of bool, int, float and complex a class of scalars stands for, if any."""
    for kind in (bool, int, float, complex):
        if issubclass(cls, kind):
            return kind
    scalars = (
        (np.bool_, bool),
        (np.integer, int),
        (np.floating, float),
        (np.complexfloating, complex),
    )
    return next((kind for theirs, kind in scalars if issubclass(cls, theirs)), None)


def refuse_tensors(*arguments: Any) -> None:
    """For a planner whose caller retries on TypeError: a tensor may change, so it can't be a key."""
    for given in arguments:
        for each in given if isinstance(given, tuple) else (given,):
            if isinstance(each, Tensor):
                raise TypeError("a tensor can't key a plan")


def key_of(operand: Any) -> Spec | type:
    """What a planner is told about an operand: a tensor's spec, or a number's class."""
    return operand._spec if isinstance(operand, Tensor) else type(operand)
