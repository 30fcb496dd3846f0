"""The error of a kernel that checks values, for a device that hears of it only later."""

from __future__ import annotations

from typing import Any, NamedTuple, NoReturn, Protocol


class Refusal(NamedTuple):
    """Each `{}` stands for a number that the kernel reports, so no message holds a size."""

    error: type[Exception]
    messages: tuple[str, ...]  # one for each of the kernel's checks


class Refused(Protocol):
    """What an op gives a routine that checks indices."""

    def __call__(self, *arguments: Any) -> NoReturn:
        """Raise the error, given the launch's arguments."""

    def later(self) -> Refusal:
        """For when the arguments are gone."""
