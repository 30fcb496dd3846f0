"""What an op may ask about a device, besides which routines it offers."""

from typing import NamedTuple


class Traits(NamedTuple):
    """Each device has its own, as `TRAITS` in its `traits.py`."""

    reduces_to_numbers: bool = False  # `reduce.reduce` can give a Python number
    multiplies_complex: bool = False  # `matmul.product` takes complex dtypes
    multiplies_in_place: bool = False  # `matmul.product` can write to a given tensor
    multiplies_in_float32: bool = False  # so widening 16-bit operands first costs little
    prefers_packed_vectors: bool = False  # `matmul.product` is slow on vectors with gaps
    tunes_products: bool = False  # `matmul.product` takes `repeats`, and packs transposed weights
    narrows_factors: bool = False  # as in PyTorch, `alpha` must fit its 16-bit operands' dtype
    sums_shares: bool = False  # `normalization.rows_backward` gives whole gradients
    is_synchronous: bool = False  # reading a value waits for nothing, and there are no streams
    counts_draws: bool = False  # a random stream is a `Counter`, and not a Mersenne Twister
    attends_in_blocks: bool = False  # long attention is composed in blocks, with `coins.seeded`
    uses_cudnn: bool = False  # the `cudnn.` routines may serve, as the settings of each call allow
