"""Where PyTorch keeps the insides of `func`. `compat/probed.py` has the inert names."""
