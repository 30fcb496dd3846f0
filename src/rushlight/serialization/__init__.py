"""Saving and loading, in PyTorch's formats, safetensors and HDF5."""

from typing import TYPE_CHECKING

from rushlight.exports import export_lazily

if TYPE_CHECKING:
    from rushlight.serialization.allowed import add_safe_globals as add_safe_globals
    from rushlight.serialization.allowed import clear_safe_globals as clear_safe_globals
    from rushlight.serialization.allowed import get_safe_globals as get_safe_globals
    from rushlight.serialization.allowed import safe_globals as safe_globals
    from rushlight.serialization.checksums import get_crc32_options as get_crc32_options
    from rushlight.serialization.checksums import set_crc32_options as set_crc32_options
    from rushlight.serialization.describing import describe as describe
    from rushlight.serialization.loading import load as load
    from rushlight.serialization.locations import (
        default_restore_location as default_restore_location,
    )
    from rushlight.serialization.saving import save as save

export_lazily(
    globals(),
    {
        "allowed": "add_safe_globals clear_safe_globals get_safe_globals safe_globals",
        "checksums": "get_crc32_options set_crc32_options",
        "describing": "describe",
        "loading": "get_unsafe_globals_in_checkpoint load",
        "locations": "MAP_LOCATION default_restore_location",
        "names": "_get_layout",
        "saving": "DEFAULT_PROTOCOL save",
    },
)
