"""The pieces of a tensor's text, from which subclasses build their own."""

from __future__ import annotations

from collections.abc import Sequence

from rushlight.core.tensor import Tensor
from rushlight.engine.ops.tensor import formatting

PRINT_OPTS = formatting.options


def _tensor_str(self: Tensor, indent: int) -> str:
    return formatting.elements(self.detach(), indent)


def _add_suffixes(
    tensor_str: str, suffixes: Sequence[str], indent: int, force_newline: bool
) -> str:
    return formatting.closed(tensor_str, suffixes, indent, force_newline)


def _str(self: Tensor, *, tensor_contents: str | None = None) -> str:
    return formatting.text_of(self, tensor_contents)


_str_intern = _str
