"""The older spellings of `rushlight.amp` for the CPU."""

from rushlight.amp.older import for_device

autocast, GradScaler = for_device("cpu")
