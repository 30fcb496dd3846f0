"""What programs permit cuDNN to do. It is part of each plan's key, so a change forgets no plans."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import NamedTuple


class Choices(NamedTuple):
    convolves: bool
    attends: bool
    allows_tf32: bool
    deterministic: bool


def _default_flags() -> tuple[bool, bool, bool]:
    return True, True, False


# Whether it is enabled, may use TF32 and must be deterministic. `backends.cudnn` takes this over.
read_flags: Callable[[], tuple[bool, bool, bool]] = _default_flags
always_deterministic = False  # `use_deterministic_algorithms`
_interned = cache(Choices)
# The switches of `backends.cuda`. cuDNN's attention stands in for any of PyTorch's fused kernels.
attention = dict.fromkeys(("flash", "math", "mem_efficient", "cudnn"), True)


def current() -> Choices:
    enabled, allows_tf32, deterministic = read_flags()
    fused = attention["cudnn"] or (
        not attention["math"] and (attention["flash"] or attention["mem_efficient"])
    )
    return _interned(
        enabled, enabled and bool(fused), allows_tf32, deterministic or always_deterministic
    )
