"""Layer, RMS, batch, group and instance normalisation. Operands are dense, and laid out alike."""
