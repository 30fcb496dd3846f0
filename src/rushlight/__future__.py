"""Choices of how `Module.to`, its kin and `load_state_dict` give parameters their new values."""

_chosen = {"overwrite": False, "swap": False}


def set_overwrite_module_params_on_conversion(value: bool) -> None:
    """If true, converting a module gives it new Parameter objects and leaves the old ones alone."""
    _chosen["overwrite"] = value


def get_overwrite_module_params_on_conversion() -> bool:
    """Whether converting a module gives it new Parameter objects."""
    return _chosen["overwrite"]


def set_swap_module_params_on_conversion(value: bool) -> None:
    """If true, converting and loading use `utils.swap_tensors`. This wins over overwriting."""
    _chosen["swap"] = value


def get_swap_module_params_on_conversion() -> bool:
    """Whether converting and loading a module use `utils.swap_tensors`."""
    return _chosen["swap"]
