"""A level of forward mode, as the layer that sends calls on its duals to their rules."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cache
from threading import get_ident
from typing import Any

from rushlight.core.storage import clock
from rushlight.core.tensor import Tensor
from rushlight.engine.dispatch.registry import SYNONYMS
from rushlight.engine.graph.grad_mode import enable_grad, mode
from rushlight.engine.interception import layers
from rushlight.engine.interception.layers import DECLINED, proceed
from rushlight.engine.interception.records import Entry, Function
from rushlight.engine.transforms.batching import layer as batching
from rushlight.engine.transforms.batching.per_sample import Expander
from rushlight.engine.transforms.forward.backward import held
from rushlight.engine.transforms.forward.declaring import (
    ALWAYS,
    TRANSPOSE,
    Args,
    Call,
    Kwargs,
    runs_composed,
    runs_plainly,
    tensors_in,
)
from rushlight.engine.transforms.forward.pointwise import by_formula
from rushlight.engine.transforms.forward.shape import watch_mapping
from rushlight.engine.transforms.forward.tangents import Tangents
from rushlight.engine.transforms.forward.transposing import transposed
from rushlight.engine.transforms.forward.writes import by_copying, taking_inplace

_NOT_TENSORS = frozenset({int, float, bool, str, slice, type(None)})


def _transposes(call: Call, *args: Any, **kwargs: Any) -> Any:
    return TRANSPOSE


@cache
def rule_of(entry: Entry) -> Function:
    op = entry.op
    if op.jvp is None and op.name.endswith("_") and not op.name.endswith("__"):
        return by_copying
    if op.jvp is None and entry.code is None:  # a property, such as `shape`
        return runs_plainly
    found = op.jvp or (by_formula if op.kind == "pointwise" else _transposes)
    return taking_inplace(entry, found) if entry.path.startswith("nn.functional.") else found


class Level(Tangents):
    """One `jvp` or `dual_level`. It is open inside its `with` block."""

    def __enter__(self) -> Level:
        watch_mapping()
        self._expander = batching.state.expander
        if batching.state.levels:  # a gradient's tangent may then differ from sample to sample
            batching.state.expander = Expander(
                (*getattr(self._expander, "starts", ()), next(clock))
            )
        layers.private[self] = get_ident(), self._refuse_duals
        layers.push(layers.TANGENTS, self)
        return self

    def __exit__(self, *exception: object) -> None:
        layers.pop(self)
        del layers.private[self]
        batching.state.expander = self._expander
        self.records.clear()
        self.exposed.clear()

    def __call__(self, entry: Entry, args: Args, kwargs: Kwargs) -> Any:
        rule = rule_of(entry)
        if rule is runs_plainly or mode.inference:
            return proceed(entry, args, kwargs)
        if rule is runs_composed:
            return DECLINED
        tangents: dict[int, Tensor] = {}
        self._collect(args, tangents)
        if kwargs:
            self._collect(kwargs.values(), tangents)
        if not tangents and entry.op not in ALWAYS:
            return proceed(entry, args, kwargs)
        call = Call(self, entry, args, kwargs, tangents)
        if not kwargs:
            result = rule(call, *args)
        elif tangents and kwargs.get("out") is not None:
            raise NotImplementedError(f"{entry.op.name}: out= doesn't support forward mode")
        else:
            named = {SYNONYMS.get(key, key): each for key, each in kwargs.items() if key != "out"}
            result = rule(call, *args, **named)
        return transposed(call) if result is TRANSPOSE else result

    def _refuse_duals(self, entry: Entry, args: Args, kwargs: Kwargs) -> None:
        """Another thread's call would lose their tangents."""
        if rule_of(entry) is runs_plainly or entry.op.name == "data":
            return
        for each in tensors_in((*args, *kwargs.values())):
            record = self.records.get(id(each)) or self.records.get(id(each._base))
            while record is not None and record.parent is not None:
                record = record.parent
            if record is not None and record.tangent is not None:
                raise RuntimeError(
                    f"{entry.op.name}: a dual tensor can be used only in the thread that opened its "
                    "level of forward mode"
                )

    def _collect(self, values: Iterable[Any], tangents: dict[int, Tensor]) -> None:
        for each in values:
            if type(each) in _NOT_TENSORS:
                continue
            if isinstance(each, Tensor):
                if (tangent := self.tangent_of(each)) is not None:
                    tangents[id(each)] = tangent
            elif isinstance(each, (tuple, list)):
                self._collect(each, tangents)

    def make_dual(self, primal: Tensor, tangent: Tensor) -> Tensor:
        """A view of `primal` that has this tangent."""
        return self.beneath(self._make_dual, primal, tangent)

    def _make_dual(self, primal: Tensor, tangent: Tensor) -> Tensor:
        spec = primal._spec
        if not (spec.dtype.differentiable and tangent._spec.dtype.differentiable):
            raise ValueError(
                f"a dual and its tangent must be floating point or complex, not {spec.dtype} and "
                f"{tangent._spec.dtype}"
            )
        if tangent._spec.shape != spec.shape:
            raise RuntimeError(f"a tangent must have the shape of {spec}, but is {tangent._spec}")
        if self.tangent_of(tangent) is not None:
            raise RuntimeError("a tangent can't have a tangent of its own at the same level")
        if self.tangent_of(primal) is not None:
            raise RuntimeError("this tensor already has a tangent at this level; unpack it first")
        if tangent._spec.dtype is not spec.dtype or tangent._spec.device is not spec.device:
            tangent = tangent.to(spec.device, spec.dtype)
        dual = primal.view(spec.shape)
        record = self.give(dual, held(tangent, self) if tangent.requires_grad else tangent)
        record.unpacked = record.tangent
        return dual

    def unpack(self, dual: Tensor) -> tuple[Tensor, Tensor | None]:
        """A view without the tangent, and the tangent. This level must be off the stack."""
        if (tangent := self.tangent_of(dual)) is None:
            return dual, None
        record = self.record_of(dual)
        if record.parent is None and getattr(record, "unpacked", None) is not tangent:
            # The program may write to it, which must not reach the tensors that share it.
            with enable_grad():
                tangent = record.tangent = record.unpacked = tangent.clone()
            self.writes += 1
            self.expose(tangent)
        primal = dual.view(dual._spec.shape)
        self.give(primal, None)
        return primal, tangent
