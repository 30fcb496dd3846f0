"""How a GPU's routines differ from other devices'."""

from rushlight.engine.planning.traits import Traits

TRAITS = Traits(sums_shares=True, counts_draws=True, attends_in_blocks=True, uses_cudnn=True)
