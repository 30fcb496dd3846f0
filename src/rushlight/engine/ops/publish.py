"""Imports the families of ops that the top level and Tensor offer, which publishes them.

Layers, losses, sparse tensors, and files that start with `_` load on first use.
"""

import os
from importlib import import_module

from rushlight.engine.dispatch.registry import SPARSE_LOADERS

for _family in "creation indexing linalg pointwise random reductions shape signal tensor".split():
    for _file in sorted(os.listdir(os.path.join(os.path.dirname(__file__), _family))):
        if _file.endswith(".py") and not _file.startswith(("_", ".")):
            import_module(f"{__package__}.{_family}.{_file.removesuffix('.py')}")

SPARSE_LOADERS.append(lambda: import_module("rushlight.engine.ops.sparse.forms"))
