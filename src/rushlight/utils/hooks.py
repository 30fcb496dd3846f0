"""Handles for libraries that keep hooks of their own."""

from __future__ import annotations

from typing import Any

from rushlight.engine.graph import nodes


class RemovableHandle(nodes.RemovableHandle):
    """The caller files its hook under `id` in these dicts, and `remove()` takes it out."""

    def __init__(self, hooks_dict: dict[int, Any], *, extra_dict: Any = None) -> None:
        extras = [extra_dict] if isinstance(extra_dict, dict) else extra_dict or []
        super().__init__(hooks_dict, None, *extras)
        self.remove()
