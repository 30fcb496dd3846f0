"""What programs ask about process groups. rushlight has none."""

from typing import Any

from rushlight.exports import extend

extend(__name__)


def is_available() -> bool:
    """Whether process groups can be made."""
    return False


def is_initialized() -> bool:
    """Whether this process belongs to a group."""
    return False


def get_rank(group: Any = None) -> int:
    """This process's number in its group."""
    raise ValueError("get_rank: no process group has been initialised")


def get_world_size(group: Any = None) -> int:
    """The number of processes in the group."""
    raise ValueError("get_world_size: no process group has been initialised")
