"""Modules that are gone, but that pickles from earlier versions name."""

from __future__ import annotations

from importlib import import_module
from typing import Any

# By the module that now has their public functions and classes.
_FORMER = {
    "rushlight": "ops.bounds ops.factories ops.from_data ops.interop",
    "rushlight.engine.graph.nodes": "autograd.nodes",
    "rushlight.linalg": "ops.lapack",
    "rushlight.nn.functional": (
        "nn.functional.activations nn.functional.alignments nn.functional.bags "
        "nn.functional.classes nn.functional.distances nn.functional.likelihoods "
        "nn.functional.margins nn.functional.normalising nn.functional.resizing "
        "nn.functional.similarities ops.matmul"
    ),
}
_HOMES = {f"rushlight.{old}": home for home, former in _FORMER.items() for old in former.split()}


def names_of(module: str) -> dict[str, Any] | None:
    """What a pickle may ask of a module, if it is one of these."""
    if module not in _HOMES:
        return None
    names = vars(import_module(_HOMES[module]))
    return {name: value for name, value in names.items() if name[0] != "_"}
