"""Descriptions of this installation, for bug reports and logs."""

import os
import platform
from importlib import metadata

import rushlight
from rushlight import version


def _listed(heading: str, facts: list[str]) -> str:
    return heading + "".join(f"\n  - {fact}" for fact in facts) + "\n"


def show() -> str:
    """The versions of rushlight and of what it runs on."""
    facts = [
        f"{platform.python_implementation()} {platform.python_version()} on {platform.machine()}",
        *(f"{package} {metadata.version(package)}" for package in ("llvmlite", "numpy")),
    ]
    return _listed(f"rushlight {version.release}, as PyTorch {version.__version__}, with:", facts)


def parallel_info() -> str:
    """The numbers of threads and of processors."""
    facts = [
        f"get_num_threads(): {rushlight.get_num_threads()}",
        f"get_num_interop_threads(): {rushlight.get_num_interop_threads()}",
        f"processors: {os.cpu_count()}",
    ]
    return _listed("rushlight runs kernels on its own pool of threads:", facts)
