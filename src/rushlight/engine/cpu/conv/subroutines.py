"""Parts of kernels that are compiled on their own.

Many kernels then share one compilation, and the part's loops get the registers to themselves.
Code holds no addresses, so it is handed its *links*: a table of its own address, then the
address of the links of each subroutine that it calls.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeVar, cast

from rushlight.core.element_types import ADDRESS, Type
from rushlight.engine.cpu.task import Task
from rushlight.engine.language.control import call, define, finish
from rushlight.engine.language.memory import Pointer
from rushlight.engine.language.values import Value
from rushlight.engine.runtime.program import Recipe

_Body = TypeVar("_Body", bound=Callable[..., None])

callees: dict[Recipe, list[Recipe]] = {}  # of everything traced so far, in the order of its links
_caller: tuple[Pointer, list[Recipe]]  # one function is traced at a time


class _Passed(NamedTuple):
    """Stands for an argument that is known only at run time."""

    type: Type
    is_pointer: bool


def _replace(tree: Any, leaf: Callable[[Any], Any]) -> Any:
    if not isinstance(tree, tuple) or isinstance(tree, _Passed):
        return leaf(tree)
    return tuple.__new__(type(tree), [_replace(each, leaf) for each in tree])


def _leaves(tree: Any) -> Iterator[Any]:
    if isinstance(tree, tuple) and not isinstance(tree, _Passed):
        for each in tree:
            yield from _leaves(each)
    else:
        yield tree


def _start(recipe: Recipe, links: Value) -> None:
    global _caller
    callees[recipe] = []
    _caller = Pointer(ADDRESS, links), callees[recipe]


def linked(task: Task, kernel: Callable[..., None], *parameters: Any) -> None:
    """A kernel that calls subroutines. Its first size is the address of its links."""
    _start((linked, kernel, *parameters), task.size().to(ADDRESS))
    kernel(task, *parameters)


def _entry(body: Callable[..., None], template: tuple[Any, ...]) -> None:
    passed = [leaf for leaf in _leaves(template) if isinstance(leaf, _Passed)]
    links, *values = define(None, ADDRESS, *(ADDRESS if p.is_pointer else p.type for p in passed))
    _start((_entry, body, template), links)

    def argument(leaf: Any) -> Any:
        if not isinstance(leaf, _Passed):
            return leaf
        return Pointer(leaf.type, values.pop(0)) if leaf.is_pointer else values.pop(0)

    body(*_replace(template, argument))
    finish()


def _blank(leaf: Any) -> Any:
    is_pointer = isinstance(leaf, Pointer)
    return _Passed(leaf.type, is_pointer) if is_pointer or isinstance(leaf, Value) else leaf


def subroutine(body: _Body) -> _Body:
    """Pointers and scalar Values are passed, also within tuples; it is specialised on the rest."""

    def emit_call(*arguments: Any) -> None:
        links, known = _caller
        recipe = (_entry, body, _replace(arguments, _blank))
        if recipe not in known:
            known.append(recipe)
        own = links[1 + known.index(recipe)]
        leaves = (
            each.address if isinstance(each, Pointer) else each for each in _leaves(arguments)
        )
        values = [each for each in leaves if isinstance(each, Value)]
        call(Pointer(ADDRESS, own).load(), None, own, *values)

    return cast(_Body, emit_call)
