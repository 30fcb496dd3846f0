"""Wrappers that spread a module's work over devices or processes."""

from typing import TYPE_CHECKING

from rushlight.exports import export_lazily

if TYPE_CHECKING:
    from rushlight.nn.parallel.data_parallel import *  # noqa: F403
    from rushlight.nn.parallel.distributed import *  # noqa: F403

export_lazily(
    globals(), {"data_parallel": "DataParallel", "distributed": "DistributedDataParallel"}
)
