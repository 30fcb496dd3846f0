"""The names in PyTorch's native module that libraries use. `compat/probed.py` has the inert ones."""

from functools import partial

from rushlight._private_functions import _get_accelerator as _get_accelerator
from rushlight._private_functions import _get_default_device as _get_default_device
from rushlight._private_functions import _is_alias_of as _is_alias_of
from rushlight._private_functions import (
    _is_torch_function_mode_enabled as _is_torch_function_mode_enabled,
)
from rushlight.engine.interception import overrides as _overrides
from rushlight.engine.interception.layers import MODES, OVERRIDES

DisableTorchFunctionSubclass = partial(_overrides.Disabled, OVERRIDES)
DisableTorchFunction = partial(_overrides.Disabled, MODES, OVERRIDES)
_disabled_torch_function_impl = _overrides.disabled
_is_torch_function_enabled = _overrides.are_enabled

__path__: list[str] = []  # the table has its submodules
