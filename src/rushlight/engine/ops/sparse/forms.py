"""Importing this gives ops their sparse forms."""

from rushlight.engine.ops.sparse import (  # noqa: F401
    arithmetic,
    compressed_forms,
    compressed_products,
    conversions,
    members,
    products,
    reductions,
    shaping,
)
