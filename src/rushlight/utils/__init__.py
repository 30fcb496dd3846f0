"""Utilities. Each module loads when it is first named."""

from rushlight import exports as _exports

_exports.load_lazily(__name__, {}, "checkpoint data dlpack flop_counter hooks")
