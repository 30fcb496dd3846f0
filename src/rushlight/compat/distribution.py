"""The distribution named `torch`: as the alias reports it, and as `rushlight install` installs it."""

from __future__ import annotations

import hashlib
from base64 import urlsafe_b64encode
from importlib.metadata import Distribution
from pathlib import Path
from typing import Any
from zipfile import ZipFile

from rushlight.torch_version import __version__

REQUIREMENT = f"torch=={__version__}"
MARK = "# Written by `rushlight install`; `pip uninstall torch` removes it."

# PyTorch requires these, so libraries use them without saying so.
_COMPANIONS = "filelock fsspec jinja2 networkx setuptools sympy typing-extensions"
_PACKAGES = ("torch", "functorch")
_PACKAGE = f"{MARK}\nfrom rushlight.compat.alias import take_over\n\ntake_over(__name__)\n"
_WHEEL = "Wheel-Version: 1.0\nGenerator: rushlight\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
_FILES = {
    "METADATA": (
        f"Metadata-Version: 2.1\nName: torch\nVersion: {__version__}\n"
        "Summary: Not PyTorch: makes `import torch` give rushlight\n"
    ),
    "top_level.txt": "".join(f"{package}\n" for package in _PACKAGES),
}


class TorchDistribution(Distribution):
    def read_text(self, filename: str) -> str | None:
        return _FILES.get(filename)

    def locate_file(self, path: Any) -> Any:
        return Path(__file__).parents[2] / path


def is_ours(file: Path) -> bool:
    """Whether an installed file came from `write_wheel`."""
    return file.is_file() and file.read_bytes().startswith(MARK.encode())


def write_wheel(folder: Path, settings: dict[str, str]) -> None:
    """Build the distribution. `settings` are files for the top of the environment."""
    stem = f"torch-{__version__}"
    info = _FILES | {"WHEEL": _WHEEL}
    info["METADATA"] += "".join(f"Requires-Dist: {name}\n" for name in _COMPANIONS.split())
    files = {f"{package}/__init__.py": _PACKAGE for package in _PACKAGES}
    files |= {f"{stem}.data/data/{name}": text for name, text in settings.items()}
    files |= {f"{stem}.dist-info/{name}": text for name, text in info.items()}
    record = f"{stem}.dist-info/RECORD"
    rows = [_record_row(name, text.encode()) for name, text in files.items()]
    files[record] = "\n".join([*rows, f"{record},,\n"])
    with ZipFile(folder / f"{stem}-py3-none-any.whl", "w") as wheel:
        for name, text in files.items():
            wheel.writestr(name, text)


def _record_row(name: str, content: bytes) -> str:
    digest = urlsafe_b64encode(hashlib.sha256(content).digest()).decode().rstrip("=")
    return f"{name},sha256={digest},{len(content)}"
