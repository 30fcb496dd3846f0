"""Utilities. Each module loads when it is first named."""

from rushlight import exports as _exports

_exports.load_lazily(
    __name__, {"swapping": "swap_tensors"}, "checkpoint data dlpack flop_counter hooks"
)
