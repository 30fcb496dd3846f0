"""How the CPU's routines differ from other devices'."""

from rushlight.engine.planning.traits import Traits

TRAITS = Traits(
    reduces_to_numbers=True,
    multiplies_complex=True,
    multiplies_in_place=True,
    prefers_packed_vectors=True,
    narrows_factors=True,
    is_synchronous=True,
)
