"""What every factory does: read its keywords into a spec, and hand over the result.

Most factories' arguments are constants, so the whole call is planned: the function as written
returns a Maker, and the public one remembers that and runs it. Given `out=`, a Maker takes that
tensor as its first argument.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from rushlight.core import devices, dtypes
from rushlight.core.devices import CPU, as_device, defaults, strided
from rushlight.core.dtypes import as_dtype
from rushlight.core.plans import planner
from rushlight.core.shapes import Shape, as_shape
from rushlight.core.spec import Spec, dense_strides
from rushlight.core.strides import like, order_of
from rushlight.core.tensor import Number, Tensor, number_kind, refuse_tensors
from rushlight.engine.backend import LayoutError
from rushlight.engine.dispatch.registry import (
    attach,
    check_result,
    dressed,
    export,
    prepare_out,
    sparse_form,
)
from rushlight.engine.interception.layers import DECLINED
from rushlight.engine.interception.overrides import overridden

Options = dict[str, Any]
Maker = Callable[..., Tensor]
_KEYWORDS = {"dtype", "layout", "device", "requires_grad", "pin_memory", "memory_format"}


def _follows_current_gpu(options: Options) -> bool:
    """Plain "cuda" means whichever GPU is current at the call, so no plan may remember it."""
    given = options.get("device")
    return given is not None and devices.device(given) is devices.ANY_GPU


def _on_current_gpu(options: Options) -> Options:
    return options | {"device": defaults.gpu}


def remembering(prepare: Callable[..., Maker]) -> tuple[Callable[..., Maker], Callable[..., Maker]]:
    """A planner of `prepare`, and a function of `args` and `options` for any call.

    The planner raises TypeError where an argument could change: a tensor, or anything unhashable.
    """

    def checked(*args: Any, **options: Any) -> Maker:
        refuse_tensors(*args, *options.values())
        if _follows_current_gpu(options):
            return lambda *given: recall(*args, **_on_current_gpu(options))(*given)
        return prepare(*args, **options)

    def maker_for(args: Sequence[Any], options: Options) -> Maker:
        out = options.get("out")
        try:
            if defaults.device is CPU:
                if out is None:
                    return recall(*args, **options)
                if type(out) is Tensor and out._node is None:
                    options["out"] = out._spec
                    return partial(recall(*args, **options), out)
        except (TypeError, LayoutError):
            if out is not None:
                options["out"] = out
        make = prepare(*args, **options)
        return make if out is None else partial(make, out)

    prepare.__annotations__["return"] = "Tensor"  # as the public form's signature shows it
    recall = planner(checked, typed=True)
    return recall, maker_for


def factory(prepare: Callable[..., Maker]) -> Callable[..., Tensor]:
    """Publish a factory that takes no tensor as its model."""
    recall, maker_for = remembering(prepare)

    def call(*args: Any, **options: Any) -> Tensor:
        if args and type(args[-1]) is list:
            args = (*args[:-1], tuple(args[-1]))
        try:
            if defaults.device is CPU and "out" not in options:
                try:
                    make = recall(*args, **options) if options else recall(*args)
                except TypeError:
                    make = None
                return (make or prepare(*args, **options))()
            return maker_for(args, options)()
        except LayoutError:
            return sparse_form(prepare.__name__)(*args, **options)

    export(prepare.__name__, dressed(call, prepare, prepare.__name__))
    return call


def modelled(prepare: Callable[..., Maker]) -> Callable[..., Tensor]:
    """Publish a `_like` function or a `new_` method. It is given the spec of its `input`."""
    name, (recall, maker_for) = prepare.__name__, remembering(prepare)

    def call(input: Tensor, *args: Any, **options: Any) -> Tensor:
        try:
            make = recall(input._spec, *args, **options) if args or options else recall(input._spec)
        except (AttributeError, TypeError, LayoutError):
            make = None
        if make is None and not isinstance(input, Tensor):
            if (result := overridden(name, (input, *args), options)) is not DECLINED:
                return result
            raise TypeError(f"{name}: expected a tensor, but got {type(input).__name__}")
        try:
            return (make or maker_for((input._spec, *args), options))()
        except LayoutError:
            return sparse_form(name)(input, *args, **options)

    prepare.__annotations__["input"] = "Tensor"
    (attach if name.startswith("new_") else export)(name, dressed(call, prepare, name))
    return call


def read_size(name: str, size: tuple[Any, ...], options: Options) -> Shape:
    """A shape given as `f(2, 3)`, `f((2, 3))` or `f(size=(2, 3))`."""
    if not size:
        if "size" not in options:
            raise TypeError(f"{name}: the size is missing")
        size = (options.pop("size"),)
    if len(size) == 1 and isinstance(size[0], (tuple, list)):
        size = tuple(size[0])
    for each in size:
        if type(each) is not int:
            return as_shape(name, (size,))
    return size


def read_number(name: str, value: Any) -> Number:
    """A Python number, from one of NumPy's or from a tensor of one element too."""
    if value.__class__ is int:  # unlike `type`, this lets a symbol through
        return value
    kind = number_kind(type(value))
    if kind is not None:
        return kind(value)
    if isinstance(value, Tensor) and value._spec.numel == 1:
        return value.item()
    raise TypeError(f"{name}: expected a number, not {type(value).__name__}")


@planner
def _spec_for(
    name: str,
    model: Shape | Spec,
    usual: dtypes.dtype | None,
    home: devices.device,
    /,
    **given: Any,
) -> Spec:
    if unknown := given.keys() - _KEYWORDS:
        raise TypeError(f"{name} got an unexpected keyword argument {unknown.pop()!r}")
    layout = given.get("layout") or getattr(model, "layout", strided)
    if not isinstance(layout, devices.layout):
        raise TypeError(f"{name}: layout must be a layout such as torch.strided, not {layout!r}")
    if layout is not strided:
        in_blocks = layout in (devices.sparse_bsr, devices.sparse_bsc)
        error = NotImplementedError if in_blocks else LayoutError
        raise error(f"{name} does not support the layout {layout}")
    dtype, device = as_dtype(given.get("dtype"), usual), as_device(given.get("device"), home)
    if given.get("requires_grad") and not dtype.differentiable:
        raise RuntimeError(f"{name}: only floating and complex dtypes take gradients, not {dtype}")
    memory_format = given.get("memory_format")
    if isinstance(model, Spec):
        return like(model, dtype, device, memory_format)
    if any(size < 0 for size in model):
        raise RuntimeError(f"{name}: the size {list(model)} has a negative dimension")
    order = None if memory_format is None else order_of(memory_format, len(model))
    return Spec(dtype, model, dense_strides(model, order), device)


def describe(
    name: str,
    model: Shape | Spec,
    options: Options,
    dtype: dtypes.dtype | None = None,
    device: devices.device | None = None,
) -> Spec:
    """The spec of a factory's result, which has a shape or is like another. Readies `out=`.

    `dtype` and `device` apply where the options name none.
    """
    if not options:
        return _spec_for(name, model, dtype, device or defaults.device)
    if _follows_current_gpu(options):
        options = _on_current_gpu(options)
    if "out" not in options:
        return _spec_for(name, model, dtype, device or defaults.device, **options)
    others = dict(options)
    out = others.pop("out")
    if out is None:
        return describe(name, model, others, dtype, device)
    target = spec_of_out(options)
    if target is None:
        raise TypeError(f"{name}: out must be a tensor, not {type(out).__name__}")
    spec = _spec_for(name, model, target.dtype, target.device, **others)
    if spec.dtype is not target.dtype or spec.device is not target.device:
        raise RuntimeError(
            f"{name}: {spec.dtype} on {spec.device} was asked for, "
            f"but out is {target.dtype} on {target.device}"
        )
    if out is not target:
        prepare_out(name, out, spec)
        return out._spec
    if target.shape != spec.shape:
        raise TypeError("a plan can't resize its destination")
    check_result(name, spec, target)
    return target


def spec_of_out(options: Options) -> Spec | None:
    """For a plan, the `out` option is the tensor's spec already."""
    out = options.get("out")
    return out._spec if isinstance(out, Tensor) else out if isinstance(out, Spec) else None


def describe_like(name: str, model: Spec, options: Options) -> Spec:
    return describe(name, model, options, model.dtype, model.device)


def run_once(make: Maker, options: Options) -> Tensor:
    """For a factory whose Maker is not remembered."""
    out = options.get("out")
    return make() if out is None else make(out)


def finishing(make: Maker, options: Options, write: Maker | None = None) -> Maker:
    """`make`, honouring the options that `describe` leaves. `write` makes the result in `out=`."""
    if options.get("out") is not None:
        step = write or (lambda out, *given: out.copy_(make(*given)))
    else:
        step = (lambda *given: make(*given).pin_memory()) if options.get("pin_memory") else make
    if options.get("requires_grad"):
        return lambda *given: step(*given).requires_grad_()
    return step
