"""How a GPU's routines differ from other devices'."""

from rushlight.engine.planning.traits import Traits

TRAITS = Traits(counts_draws=True)
