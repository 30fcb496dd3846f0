"""How the CPU's routines differ from other devices'."""

from rushlight.engine.planning.traits import Traits

TRAITS = Traits(
    multiplies_in_float32=True,
    reduces_to_numbers=True,
    multiplies_complex=True,
    multiplies_in_place=True,
    tunes_products=True,
    prefers_packed_vectors=True,
    narrows_factors=True,
    is_synchronous=True,
)
