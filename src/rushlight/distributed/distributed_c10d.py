"""The module in which libraries expect to find the package's names."""

from rushlight.distributed import *  # noqa: F403
from rushlight.distributed.groups import _live, default_group

_get_default_group = default_group
_pg_map = _live  # libraries only ask whether a group is in it
