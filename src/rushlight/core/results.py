"""Tuples whose items also have names, as `max` and `sort` return."""

from __future__ import annotations

from operator import itemgetter
from typing import TYPE_CHECKING, Any

BY_NAME: dict[str, type[NamedResult]] = {}


class NamedResult(tuple[Any, ...]):
    """Built from one sequence, as a tuple is: `Max((values, indices))`."""

    __slots__ = ()
    __match_args__: tuple[str, ...] = ()

    def __repr__(self) -> str:
        pairs = zip(self.__match_args__, self, strict=False)
        fields = ",\n".join(f"{field}={value!r}" for field, value in pairs)
        return f"torch.return_types.{type(self).__name__}(\n{fields})"

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (tuple(self),)

    if TYPE_CHECKING:

        def __getattr__(self, field: str) -> Any: ...


def result_type(name: str, fields: str) -> type[NamedResult]:
    """The class `return_types.<name>`, whose fields are separated by spaces."""
    names = tuple(fields.split())
    members: dict[str, Any] = {field: property(itemgetter(at)) for at, field in enumerate(names)}
    members.update(
        __slots__=(), __module__="rushlight.return_types", __match_args__=names, n_fields=len(names)
    )
    return BY_NAME.setdefault(name, type(name, (NamedResult,), members))
