"""Fourier transforms, and the windows and frames of sampled signals."""
