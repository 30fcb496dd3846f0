"""Collectives that have gradients."""

from rushlight.distributed.nn.functional import *  # noqa: F403
