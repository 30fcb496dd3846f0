"""The module in which libraries expect to find the default timeouts."""

from rushlight.distributed.groups import default_pg_timeout as default_pg_timeout

default_pg_nccl_timeout = default_pg_timeout  # every backend is MPI
