"""Libraries that write their own losses import this module."""

from rushlight.engine.ops.losses.reduction import get_enum as get_enum
