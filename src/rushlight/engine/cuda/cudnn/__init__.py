"""Convolution and attention by NVIDIA's cuDNN, where it is installed and has an engine for them."""
