"""The ways in which a region of interest is divided into bins."""

from __future__ import annotations

from typing import NamedTuple


class Binning(NamedTuple):
    sampled: bool  # whether a bin is read at points between pixels, or is made of whole pixels
    sensitive: bool  # to position: whether each bin has channels of its own
    aligned: bool = False  # whether pixels have their centres at halves
