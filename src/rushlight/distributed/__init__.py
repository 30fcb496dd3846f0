"""Processes that work together, through MPI. Importing this does not start MPI."""

from rushlight.distributed.collectives import *  # noqa: F403
from rushlight.distributed.groups import *  # noqa: F403
from rushlight.distributed.messages import *  # noqa: F403
from rushlight.distributed.objects import *  # noqa: F403
from rushlight.distributed.reductions import *  # noqa: F403
from rushlight.distributed.runtime import *  # noqa: F403
from rushlight.distributed.work import *  # noqa: F403
