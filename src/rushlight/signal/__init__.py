"""Signal processing, after `scipy.signal`."""

from rushlight.signal import windows

__all__ = ["windows"]
