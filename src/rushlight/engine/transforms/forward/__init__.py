"""Forward-mode differentiation, by giving each op a rule for its results' tangents.

`with Level() as level:` opens a `jvp`. Tensors stay what they are, and each level keeps a table of
their tangents (`tangents.py`). A level is a layer (`layer.py`), which hands each call that has a
dual operand to its op's rule, or else to `transposing.py`. `declaring.py` says how to write a rule.
Importing this package declares them all.
"""

from rushlight.engine.transforms.forward import (
    backward,
    indexing,
    layers,
    linalg,
    pointwise,
    reductions,
    shape,
    tensor,
    writes,
)

__all__ = [
    "backward",
    "indexing",
    "layers",
    "linalg",
    "pointwise",
    "reductions",
    "shape",
    "tensor",
    "writes",
]
