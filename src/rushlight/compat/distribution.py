"""What `importlib.metadata` learns about `torch` under the alias."""

from __future__ import annotations

from importlib.metadata import Distribution
from pathlib import Path
from typing import Any

from rushlight.torch_version import __version__

_FILES = {
    "METADATA": f"Metadata-Version: 2.1\nName: torch\nVersion: {__version__}\n",
    "top_level.txt": "torch\n",
}


class TorchDistribution(Distribution):
    def read_text(self, filename: str) -> str | None:
        return _FILES.get(filename)

    def locate_file(self, path: Any) -> Any:
        return Path(__file__).parents[2] / path
