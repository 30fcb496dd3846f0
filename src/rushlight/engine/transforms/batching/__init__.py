"""Runs a function of one sample on a whole batch, by giving each op a batching rule.

`with Level(size) as level:` opens a `vmap`. A `Batched` tensor (`batched.py`) looks like one sample,
and holds a plain `value` with a leading dimension for each of its `levels`. The layer (`layer.py`)
hands each call that has such an operand to its op's rule, or else to the loop (`loop.py`).
`declaring.py` says how to write a rule. Importing this package declares them all.
"""

from rushlight.engine.transforms.batching import (
    attention,
    backward_pass,
    convolution,
    creation,
    dropout,
    indexing,
    layers,
    linalg,
    losses,
    normalization,
    pointwise,
    products,
    random,
    recurrent,
    reductions,
    shape,
    signal,
    tensor,
)

__all__ = [
    "attention",
    "backward_pass",
    "convolution",
    "creation",
    "dropout",
    "indexing",
    "layers",
    "linalg",
    "losses",
    "normalization",
    "pointwise",
    "products",
    "random",
    "recurrent",
    "reductions",
    "shape",
    "signal",
    "tensor",
]
