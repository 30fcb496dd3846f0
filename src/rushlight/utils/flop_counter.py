"""Counts a block's floating-point operations, by operator and by module."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from threading import get_ident
from typing import Any, Self
from weakref import WeakKeyDictionary

from rushlight import ops
from rushlight.engine.interception.records import Function
from rushlight.engine.transforms.flops import Counter
from rushlight.nn.modules import module as _module
from rushlight.ops._operators import PACKETS, OpOverloadPacket
from rushlight.utils._pytree import tree_map

flop_registry: dict[Any, Function] = {}


def register_flop_formula(targets: Any, get_raw: bool = False) -> Callable[[Function], Function]:
    """Give the count of some of `library`'s operators, from their arguments' shapes or `get_raw`."""

    def register(formula: Function) -> Function:
        formula._get_raw = get_raw  # type: ignore[attr-defined]
        for target in targets if isinstance(targets, (list, tuple)) else [targets]:
            flop_registry[_checked(target)] = formula
        return formula

    return register


def _checked(target: Any) -> OpOverloadPacket:
    if not isinstance(target, OpOverloadPacket):
        raise NotImplementedError(f"only an operator from library takes a FLOP formula: {target}")
    return target


def _apply(formula: Function, args: Any, kwargs: Any, result: Any) -> int:
    if getattr(formula, "_get_raw", False):
        return formula(*args, **kwargs, out_val=result)
    args, kwargs, result = tree_map(lambda x: getattr(x, "shape", x), (args, kwargs, result))
    return formula(*args, **kwargs, out_shape=result)


class FlopCounterMode:
    """A block that counts forward and backward passes, and with `display` prints a table at its end.

    `mods` is not needed, since modules are found as they are called.
    """

    def __init__(
        self,
        mods: Any = None,
        depth: int | None = 2,
        display: bool = True,
        custom_mapping: dict[Any, Function] | None = None,
    ) -> None:
        self.depth, self.display = depth, display
        self.flop_counts: dict[str, dict[Any, int]] = defaultdict(lambda: defaultdict(int))
        self._formulas = {
            _checked(target)._qualified_op_name: partial(_apply, formula)
            for target, formula in (flop_registry | (custom_mapping or {})).items()
        }
        self._names: WeakKeyDictionary[Any, str] = WeakKeyDictionary()

    def __enter__(self) -> Self:
        self.flop_counts.clear()
        self._thread, self._undo = get_ident(), ExitStack()
        enter = self._undo.enter_context
        self._counter = enter(Counter(self._add, self._formulas))
        enter(_module.register_module_forward_pre_hook(self._enter_module))
        enter(_module.register_module_forward_hook(self._leave_module, always_call=True))
        return self

    def __exit__(self, *exception: object) -> None:
        self._undo.close()
        if self.display:
            print(self.get_table(self.depth))

    def _enter_module(self, module: Any, *call: Any) -> None:
        if get_ident() == self._thread:
            name = self._names.setdefault(module, type(module).__name__)
            for path, inner in module.named_modules(prefix=name):
                self._names[inner] = path
            scope = self._counter.scope
            self._counter.move_to(scope._replace(modules=(*scope.modules, name)))

    def _leave_module(self, *call: Any) -> None:
        scope = self._counter.scope
        if get_ident() == self._thread and len(scope.modules) > 1:
            self._counter.move_to(scope._replace(modules=scope.modules[:-1]))

    def _add(self, operator: str, flops: int, modules: tuple[str, ...]) -> None:
        key = PACKETS.get(operator) or getattr(ops.aten, operator)
        for name in dict.fromkeys(modules):
            self.flop_counts[name][key] += flops

    def get_total_flops(self) -> int:
        return sum(self.flop_counts.get("Global", {}).values())

    def get_flop_counts(self) -> dict[str, dict[Any, int]]:
        """For "Global" and for each module's path, the operations of each operator."""
        return {name: dict(counts) for name, counts in self.flop_counts.items()}

    def get_table(self, depth: int | None = None) -> str:
        """The counts of the modules down to `depth`, as text."""
        depth, total = self.depth if depth is None else depth, self.get_total_flops()
        power = min(max((len(str(total)) - 2) // 3, 0), 4)
        counts = self.get_flop_counts()
        names = sorted(each for each in counts if each != "Global")
        names = [each for each in names if depth is None or each.count(".") < depth]
        has_global = all(sum(counts[each].values()) < total for each in names)
        rows = [("Module", "FLOP", "% Total")]
        for name in ["Global"] * has_global + names:
            indent = " " * (name.count(".") + (has_global and name != "Global"))
            own = counts.get(name, {})
            parts = [(f" - {operator}", flops) for operator, flops in own.items()]
            for label, flops in [(name, sum(own.values())), *parts]:
                amount = f"{flops / 1000**power:.3f}{' KMBT'[power].strip()}"
                rows.append((indent + label, amount, f"{flops / (total or 1):.2%}"))
        left, middle, right = (max(map(len, column)) for column in zip(*rows, strict=True))
        rows.insert(1, ("-" * left, "-" * middle, "-" * right))
        return "\n".join(f"{a:<{left}}  {b:>{middle}}  {c:>{right}}" for a, b, c in rows)
