"""Products and convolutions of float32 whose weights are packed beforehand, with channels last."""
