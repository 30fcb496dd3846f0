"""The module in which libraries expect to find the package's names."""

from rushlight.distributed import *  # noqa: F403
from rushlight.distributed.groups import default_group

_get_default_group = default_group
