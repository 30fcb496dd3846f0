"""`rushlight install`: installs packages beside a small `torch` distribution that means rushlight."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
import sys
from ast import literal_eval
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

from rushlight.cli import usage_error
from rushlight.compat import distribution

USAGE = "usage: rushlight install [PACKAGE | OPTION]..."
HELP = """Installs packages that require torch, without fetching PyTorch. Afterwards `import torch`
gives rushlight anywhere in this environment, until `pip uninstall torch`.

The arguments go to `pip install`, or to `uv pip install` if the environment has no pip."""
# They would install somewhere that has not been checked for PyTorch. pip also takes the start of a
# long option, and short ones run together.
_ELSEWHERE = re.compile(r"--(prefix?|python|root|system|ta[rget]*)(=|$)|-[IUnqv]*[pt]")
_ELSEWHERE_VARIABLES = ("PIP_PREFIX", "PIP_PYTHON", "PIP_ROOT", "PIP_TARGET")
_PIN = "rushlight-constraints.txt"


def main(argv: list[str]) -> int:
    """Install the packages, and return the installer's exit status."""
    if argv[:1] in (["-h"], ["--help"]):
        print(f"{USAGE}\n\n{HELP}")
        return 0
    for option in (*filter(_ELSEWHERE.match, argv), *filter(os.getenv, _ELSEWHERE_VARIABLES)):
        return usage_error(
            USAGE, f"{option} is not supported: run that environment's own rushlight"
        )
    if place := _pytorch():
        return _refuse(
            f"PyTorch is installed ({place}), so nothing was changed. "
            "Use `rushlight run`, or an environment without PyTorch."
        )
    if find_spec("pip"):
        installer, settings = [sys.executable, "-m", "pip", "install"], _pip_settings()
    elif uv := shutil.which("uv"):
        installer, settings = [uv, "pip", "install", "--python", sys.executable], {}
    else:
        return _refuse(f"{sys.executable} has no pip, and uv is not on the PATH")
    with TemporaryDirectory() as folder:
        distribution.write_wheel(Path(folder), settings)
        # With torch pinned, the installer picks the releases that go with it, or fails.
        links = Path(folder).as_uri()
        return subprocess.call([*installer, "--find-links", links, distribution.REQUIREMENT, *argv])


def _refuse(problem: str) -> int:
    print(f"rushlight: {problem}", file=sys.stderr)
    return 1


def _pytorch() -> str | None:
    """Where a `torch` other than ours would be imported from, were there no alias."""
    for finder in sys.meta_path:
        if hasattr(finder, "aliases_torch"):
            continue
        spec = finder.find_spec("torch", None)
        if spec and spec.origin and not distribution.is_ours(Path(spec.origin)):
            return spec.origin
    return None


def _pip_settings() -> dict[str, str]:
    """Files for the top of a virtual environment, which hold a later `pip install` to our torch.

    Without them, pip would replace it with PyTorch to get the newest torchvision.
    """
    if sys.prefix == sys.base_prefix:
        return {}
    name, pin = (
        "pip.ini" if sys.platform == "win32" else "pip.conf",
        Path(sys.prefix, _PIN).as_uri(),
    )
    if (existing := Path(sys.prefix, name)).exists() and not distribution.is_ours(existing):
        print(
            f"rushlight: {existing} is yours, so plain pip may still fetch PyTorch", file=sys.stderr
        )
        return {}
    # This setting hides the user's own, so it repeats that.
    command = [sys.executable, "-m", "pip", "config", "list"]
    listing = subprocess.run(command, capture_output=True, text=True).stdout
    theirs = dict(re.findall(r"^(global|install)\.constraint=(.*)$", listing, re.MULTILINE))
    others = literal_eval(theirs.get("install") or theirs.get("global") or "''").split()
    constraints = " ".join(dict.fromkeys([*others, pin]))
    return {
        name: f"{distribution.MARK}\n[install]\nconstraint = {constraints}\n",
        _PIN: f"{distribution.MARK}\n{distribution.REQUIREMENT}\n",
    }
