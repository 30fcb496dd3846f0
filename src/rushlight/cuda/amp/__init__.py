"""The older spellings of `rushlight.amp` for CUDA."""

from functools import partial

from rushlight import amp
from rushlight.amp.older import for_device

autocast, GradScaler = for_device("cuda")
custom_fwd = partial(amp.custom_fwd, device_type="cuda")
custom_bwd = partial(amp.custom_bwd, device_type="cuda")
