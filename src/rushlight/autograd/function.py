"""Ops whose forward and backward passes users write themselves."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import wraps
from typing import Any, NoReturn
from weakref import ref

from rushlight.core.devices import strided
from rushlight.core.spec import Spec
from rushlight.core.storage import clock
from rushlight.core.tensor import Tensor, alias
from rushlight.engine.backend import empty
from rushlight.engine.graph import recording
from rushlight.engine.graph.backward import check_unchanged, freed_error
from rushlight.engine.graph.grad_mode import mode, no_grad
from rushlight.engine.graph.nodes import (
    Gradients,
    Held,
    Needs,
    Node,
    RemovableHandle,
    notify,
    outlet,
    saved_result,
)
from rushlight.engine.graph.recording import node_of
from rushlight.engine.interception import layers
from rushlight.engine.interception.overrides import Disabled, overriders


class _Unread(Held):
    """Tensors that are checked or unpacked only if `backward` asks for them."""

    def __init__(self, values: Any) -> None:
        self.values = values


class _Call(Node):
    """One call of a Function.

    Its `ctx` is a separate object, so that users may give attributes any name. The call owns those
    attributes and the `ctx` owns the call, which makes no cycle.
    """

    is_custom = True
    materialize = True
    to_save: Sequence[Any] = ()
    for_forward: Sequence[Any] = ()
    for_jvp: tuple[Any, ...] | None = None  # what `saved_tensors` gives while `jvp` runs
    dirty: Sequence[Tensor] = ()
    constant: Sequence[Tensor] = ()

    def __init__(self, function: type[Function], args: Sequence[Any]) -> None:
        self.function = function
        self.inputs = [arg._spec if isinstance(arg, Tensor) else None for arg in args]
        self.edges = [node_of(arg) for arg in args if isinstance(arg, Tensor)]
        self.outputs: list[Spec | None] = []
        self.outlets: dict[int, ref[Node]] = {}
        self.saved, self.spec, self.hooks = (), None, None
        self.attributes: dict[str, Any] = {}
        self.context: Callable[[], FunctionCtx | None] = lambda: None

    def name(self) -> str:
        return self.function._backward_cls.__name__

    def shown(self) -> tuple[FunctionCtx, int]:
        ctx = self.context()
        if ctx is None:
            ctx = self.function._backward_cls()
            ctx._rushlight_call, ctx.__dict__ = self, self.attributes
            self.context = ref(ctx)
        return ctx, 0

    def result_node(self, at: int, spec: Spec) -> Node:
        node = self.outlets[at]() if at in self.outlets else None
        if node is None:
            node = outlet(self, at, spec)
            self.outlets[at] = ref(node)
        return node

    def saved_tensors(self) -> tuple[Any, ...]:
        if self.for_jvp is not None:
            return self.for_jvp
        if self.saved is None:
            raise freed_error(self)
        values = self.saved.values if self.saved else self.to_save
        if self.saved and not isinstance(values, Held):
            check_unchanged(self, values)
        return tuple(map(self.reattached, values))

    def rule(self, arrived: Gradients | None, needs: Needs) -> list[Any]:
        grads = [*map((arrived or Gradients()).get, range(len(self.outputs)))]
        for at, spec in enumerate(self.outputs):
            if grads[at] is None and spec is not None and self.materialize:
                grads[at] = empty(spec.fresh()).zero_()
        results = self.shown()[0].apply(*grads)
        results = results if isinstance(results, tuple) else (results,)
        count = len(self.inputs)
        if len(results) < count or any(extra is not None for extra in results[count:]):
            raise RuntimeError(
                f"{self.name()} returned an incorrect number of gradients: {len(results)} for the "
                f"{count} arguments of forward"
            )
        kept: list[Any] = []
        for at, (spec, grad) in enumerate(zip(self.inputs, results, strict=False)):
            if spec is not None:
                kept.append(self._checked(at, spec, grad) if needs[len(kept)] else None)
            elif grad is not None:
                raise RuntimeError(
                    f"{self.name()} returned a gradient for argument {at}, which is not a tensor"
                )
        return kept

    def _checked(self, at: int, spec: Spec, grad: Any) -> Any:
        if grad is None:
            return None
        if not isinstance(grad, Tensor):
            raise RuntimeError(
                f"{self.name()} returned {type(grad).__name__} as gradient {at}; expected a tensor "
                "or None"
            )
        sizes = zip(reversed(spec.shape), reversed(grad._spec.shape), strict=False)
        if grad._spec.ndim < spec.ndim or any(own not in (1, given) for own, given in sizes):
            raise RuntimeError(
                f"{self.name()} returned an invalid gradient at index {at}: got {grad._spec} for "
                f"an argument that is {spec}"
            )
        return grad

    def forward(
        self, args: Sequence[Any], keywords: dict[str, Any], inputs: tuple[Any, ...]
    ) -> Any:
        function, ctx = self.function, self.shown()[0]
        ctx.needs_input_grad = _needs_input_grad(inputs)
        with no_grad():
            if function.setup_context is Function.setup_context:
                return function.forward(ctx, *args, **keywords)
            output = function.forward(*args, **keywords)
            function.setup_context(ctx, inputs, output)
            return output

    def result(self, inputs: Sequence[Any], output: Any) -> Any:
        """What `apply` returns for what `forward` did."""
        if not isinstance(output, tuple):
            return self.record(inputs, (output,))[0]
        kind = type(output) if hasattr(output, "_make") else tuple
        return tuple.__new__(kind, self.record(inputs, output))

    def record(self, args: Sequence[Any], outputs: Sequence[Any]) -> list[Any]:
        """After `forward`: give the outputs their history, and keep what was saved."""
        for tensor in self.dirty:
            if not _among(tensor, outputs):
                raise RuntimeError(
                    f"{self.function.__name__}: a tensor that forward marks dirty must be returned"
                )
            tensor._storage.note_write()
        self.order = next(clock)
        self.outputs = [each._spec if isinstance(each, Tensor) else None for each in outputs]
        self.width = len(outputs)
        recorded = mode.enabled and any(self.edges)
        results, places = list(outputs), {}
        for at, output in enumerate(outputs):
            if not isinstance(output, Tensor):
                continue
            dirty = _among(output, self.dirty)
            passed_through = not dirty and _among(output, args)
            if not recorded or not output.dtype.differentiable or _among(output, self.constant):
                results[at] = output if dirty and not recorded else _constant(output, args, dirty)
                continue
            node = self.result_node(at, output._spec)
            if dirty:
                recording.check_write(self.function.__name__, output, *args)
                recording.set_history(output, node)
            else:
                results[at] = _with_history(output, node, args, outputs)
            if not passed_through:
                places[id(output)] = at
        if recorded:
            self._keep(places)
        self.to_save = self.for_forward = self.dirty = self.constant = ()
        return results

    def _keep(self, places: dict[int, int]) -> None:
        self.saved = tuple(
            saved_result(each, places[id(each)]) if id(each) in places else each
            for each in self.to_save
        )
        notify(self)
        if self.saved:
            self.saved = _Unread(self.saved)


def _among(tensor: Tensor, values: Sequence[Any]) -> bool:
    return any(tensor is value for value in values)


def _whole_view(tensor: Tensor) -> Tensor:
    return recording.view(tensor, tensor._spec, tensor._offset, None)


def _in_class_of(output: Tensor, stand_in: Tensor) -> Tensor:
    """An output that overrides ops keeps its class."""
    if overriders([output]):
        stand_in.__class__ = type(output)
    return stand_in


def _constant(output: Tensor, args: Sequence[Any], dirty: bool) -> Tensor:
    """An output that gets no gradient."""
    if node_of(output) is not None or output.layout is not strided:
        return alias(output)
    is_input = not dirty and _among(output, args)
    return _in_class_of(output, _whole_view(output)) if is_input else output


def _with_history(
    output: Tensor, node: Node, args: Sequence[Any], outputs: Sequence[Any]
) -> Tensor:
    """The output as `node`'s tensor. One that shares memory stays a view, which guards writes."""
    if output.layout is not strided:
        output = alias(output)
        output._node = node
        return output
    storage, base = output._storage, output._base
    sharers = sum(
        isinstance(each, Tensor) and each.layout is strided and each._storage is storage
        for each in (*args, *outputs)
    )
    if sharers > 1 or (output if base is None else base)._node is not None:
        output = _in_class_of(output, _whole_view(output))
    elif base is not None:
        output = _in_class_of(output, alias(output))
    output._node = node
    return output


class FunctionCtx:
    """Carries whatever `forward` leaves for `backward`. It is also the outputs' `grad_fn`."""

    __slots__ = ("__dict__", "__weakref__", "_rushlight_call")
    _rushlight_call: _Call
    needs_input_grad: tuple[bool, ...]

    def save_for_backward(self, *tensors: Tensor | None) -> None:
        """Keep tensors for `saved_tensors`, which checks that they were not written to since."""
        for at, tensor in enumerate(tensors):
            if tensor is not None and not isinstance(tensor, Tensor):
                raise TypeError(
                    f"save_for_backward takes tensors, but argument {at} is {type(tensor).__name__}"
                )
        self._rushlight_call.to_save = tensors

    def save_for_forward(self, *tensors: Tensor | None) -> None:
        """Keep tensors for `jvp`. It gets them as `saved_tensors`."""
        _tensors("save_for_forward", [each for each in tensors if each is not None])
        self._rushlight_call.for_forward = tensors

    @property
    def saved_tensors(self) -> tuple[Any, ...]:
        """What was given to `save_for_backward`."""
        return self._rushlight_call.saved_tensors()

    saved_variables = saved_tensors

    def mark_dirty(self, *tensors: Tensor) -> None:
        """Say that `forward` wrote to these inputs, which it must also return."""
        self._rushlight_call.dirty = _tensors("mark_dirty", tensors)

    def mark_non_differentiable(self, *tensors: Tensor) -> None:
        """Say that these outputs have no gradient."""
        self._rushlight_call.constant = _tensors("mark_non_differentiable", tensors)

    def set_materialize_grads(self, value: bool) -> None:
        """Whether `backward` gets zeros, rather than None, for outputs that were not used."""
        self._rushlight_call.materialize = value

    def apply(self, *grads: Any) -> Any:
        """Call the Function's `backward`."""
        return _backward_of(self._rushlight_call.function)(self, *grads)

    def name(self) -> str:
        return self._rushlight_call.name()

    @property
    def next_functions(self) -> tuple[tuple[Any, int], ...]:
        return self._rushlight_call.next_functions

    @property
    def metadata(self) -> dict[Any, Any]:
        return self._rushlight_call.metadata

    def register_prehook(self, hook: Callable[..., Any]) -> RemovableHandle:
        """Call `hook(grad_outputs)` before `backward`; it may return replacements."""
        return self._rushlight_call.register_prehook(hook)

    def register_hook(self, hook: Callable[..., Any]) -> RemovableHandle:
        """Call `hook(grad_inputs, grad_outputs)` afterwards; it may return new `grad_inputs`."""
        return self._rushlight_call.register_hook(hook)


BackwardCFunction = FunctionCtx


def _tensors(name: str, values: Sequence[Any]) -> Sequence[Tensor]:
    for value in values:
        if not isinstance(value, Tensor):
            raise RuntimeError(f"{name} takes tensors, not {type(value).__name__}")
    return values


class Function:
    """Subclass it with static methods `forward` and `backward`, then call `apply`."""

    _backward_cls: type[FunctionCtx] = FunctionCtx
    generate_vmap_rule = False  # whether `vmap` may just run its methods on mapped tensors

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        cls._backward_cls = type(f"{cls.__name__}Backward", (FunctionCtx,), {"_forward_cls": cls})

    def __call__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise RuntimeError(f"call {type(self).__name__}.apply(...), not an instance of the class")

    @staticmethod
    def forward(*args: Any, **kwargs: Any) -> Any:
        """Compute the outputs. It takes `ctx` first, unless `setup_context` is defined."""
        raise NotImplementedError("a Function must define forward")

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> Any:
        """Fill in `ctx`, for a `forward` that does not take it."""
        raise NotImplementedError("this Function does not define setup_context")

    @staticmethod
    def backward(ctx: Any, *grad_outputs: Any) -> Any:
        """Given a gradient for each output, return one, or None, for each argument."""
        raise NotImplementedError(f"{ctx.name()}: the Function defines neither backward nor vjp")

    vjp = backward

    @staticmethod
    def jvp(ctx: Any, *tangents: Any) -> Any:
        """Given a tangent, or None, for each argument, return one for each output."""
        raise NotImplementedError("this Function does not define jvp")

    @staticmethod
    def vmap(info: Any, in_dims: Any, *args: Any) -> Any:
        """Compute a whole batch under `vmap`, and return `(output, out_dims)`."""
        raise NotImplementedError("this Function does not define vmap")

    @classmethod
    def apply(cls, *args: Any, **kwargs: Any) -> Any:
        """Run `forward`, and record `backward` as its gradient."""
        separate = cls.setup_context is not Function.setup_context
        keywords: dict[str, Any] = {}
        if separate or kwargs:
            args, keywords = _by_position(cls.forward, args, kwargs, separate)
        inputs = (*args, *keywords.values())
        if layers.state.are_up:
            if layers.has_rank(layers.TANGENTS):
                return _apply_dual(cls, args, keywords)
            if _has_batched(inputs):
                return _apply_mapped(cls, args, keywords)
        call = _Call(cls, inputs)
        return call.result(inputs, call.forward(args, keywords, inputs))


def _apply_dual(cls: type[Function], args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    """`apply` while forward mode is open."""
    from rushlight.autograd import _dual

    inputs = (*args, *keywords.values())
    is_dual, call = _dual.has_duals(inputs), _Call(cls, inputs)
    if is_dual and cls.jvp is Function.jvp:
        raise NotImplementedError(f"{cls.__name__} must implement jvp to be used in forward mode")
    with Disabled(layers.TANGENTS):
        if not _has_batched(inputs):
            output = call.forward(args, keywords, inputs)
            marks = call.for_forward, call.to_save, call.dirty, call.constant
            result = call.result(inputs, output)
        else:
            output = result = _apply_mapped(cls, args, keywords)
            if is_dual:  # that call's `ctx`, if it had one, holds whole batches
                ctx = call.shown()[0]
                ctx.needs_input_grad = _needs_input_grad(inputs)
                cls.setup_context(ctx, inputs, output)
            marks = call.for_forward, call.to_save, call.dirty, call.constant
    if is_dual:
        _dual.give_tangents(call, inputs, output, result, marks, _Tangents.apply)
    return result


class _Tangents(Function):
    """Returns another Function's tangents as they are, with a backward pass that `own` supplies."""

    generate_vmap_rule = True

    @staticmethod
    def forward(own: Any, *values: Any) -> Any:
        return tuple([each.view(each.shape) for each in values[: len(own.places)]])

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        ctx.own = inputs[0]

    @staticmethod
    def jvp(ctx: Any, *tangents: Any) -> Any:
        return tangents[1 : 1 + len(ctx.own.places)]

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> Any:
        return ctx.own.gradients(grads, ctx.needs_input_grad)


def _needs_input_grad(inputs: Sequence[Any]) -> tuple[bool, ...]:
    return tuple([isinstance(each, Tensor) and node_of(each) is not None for each in inputs])


def _has_batched(values: Iterable[Any]) -> bool:
    for each in values:
        if isinstance(each, Tensor):
            if each._is_batched:
                return True
        elif isinstance(each, (tuple, list, dict)) and _has_batched(
            each.values() if isinstance(each, dict) else each
        ):
            return True
    return False


def _apply_mapped(cls: type[Function], args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    """`apply` under `vmap`."""
    from rushlight.autograd import _mapped

    name, inputs = cls.__name__, (*args, *keywords.values())
    has_rule, separate = (
        cls.vmap is not Function.vmap,
        cls.setup_context is not Function.setup_context,
    )
    if has_rule and cls.generate_vmap_rule:
        raise RuntimeError(f"{name} both defines vmap and sets generate_vmap_rule; keep one")
    if separate and not (has_rule or cls.generate_vmap_rule or mode.step):
        raise RuntimeError(
            f"{name} does not have vmap support; define its vmap, or set generate_vmap_rule = True"
        )
    levels = _mapped.levels_among(inputs)
    if has_rule and not _mapped.has_inner_differentiation(inputs, levels):
        return _mapped.by_rule(name, cls.vmap, args, keywords)

    def compute(ctx: Any) -> Any:
        if has_rule:
            output = _mapped.by_rule(name, cls.vmap, args, keywords)
        else:
            output = cls.forward(*(args if separate else (ctx, *args)), **keywords)
        if separate:
            cls.setup_context(ctx, inputs, output)
        return output

    call = _mapped.MappedCall(inputs, levels)
    return call.result(Mapped.apply(cls, call, compute, *call.operands(inputs)))


class Mapped(Function):
    """Records another Function's call under `vmap`, on the plain values."""

    @staticmethod
    def forward(ctx: Any, function: type[Function], call: Any, compute: Any, *values: Any) -> Any:
        ctx.function, ctx.call = function, call
        return call.forward(ctx, compute)

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> Any:
        return None, None, None, *ctx.call.backward(ctx, _backward_of(ctx.function), grads)


def _backward_of(function: type[Function]) -> Callable[..., Any]:
    if function.vjp is Function.vjp:
        return function.backward
    if function.backward is not Function.backward:
        raise RuntimeError(f"{function.__name__} defines both backward and vjp; keep one")
    return function.vjp


def _by_position(
    forward: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any], separate: bool
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """The arguments in `forward`'s order, defaults included, and those that must stay keywords."""
    from inspect import signature

    ctx = () if separate else (None,)
    bound = signature(forward).bind(*ctx, *args, **kwargs)
    bound.apply_defaults()
    return bound.args[len(ctx) :], bound.kwargs


class InplaceFunction(Function):
    """An older base class, which only remembers a flag."""

    def __init__(self, inplace: bool = False) -> None:
        self.inplace = inplace


class _Undifferentiable(Function):
    @staticmethod
    def forward(ctx: Any, *values: Any) -> Any:
        return values

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> NoReturn:
        raise RuntimeError("trying to differentiate twice a function marked @once_differentiable")


def once_differentiable(backward: Callable[..., Any]) -> Callable[..., Any]:
    """Run a `backward` unrecorded, and raise if its results are differentiated in turn."""

    @wraps(backward)
    def unrecorded(ctx: Any, *grads: Any) -> Any:
        with no_grad():
            results = backward(ctx, *grads)
        if not recording.is_recorded(*grads):
            return results
        return _Undifferentiable.apply(
            *(
                alias(each).requires_grad_() if isinstance(each, Tensor) else each
                for each in (results if isinstance(results, tuple) else (results,))
            )
        )

    return unrecorded
