"""`map_location`: which device a loaded storage goes to."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from rushlight.core.devices import META, as_device, device
from rushlight.engine.ops.tensor.storages import StorageBase, UntypedStorage

Restore = Callable[[UntypedStorage, str], StorageBase]

# What `load` takes as `map_location`, for libraries' annotations.
MAP_LOCATION = Callable[[Any, str], Any] | device | str | dict[str, str] | None


def default_restore_location(storage: Any, location: Any) -> Any:
    """The storage on the device that `location` names."""
    if location == "cpu" and storage.device.type == "cpu":
        return storage
    try:
        return storage._holding(storage.elements().to(as_device(location)))
    except (RuntimeError, AssertionError) as error:
        raise RuntimeError(
            f"can't load a tensor onto {str(location)[:40]!r} on this machine ({str(error)[:200]}). "
            "Pass map_location='cpu' to load it onto the CPU"
        ) from None


def wants_no_data(map_location: Any) -> bool:
    return isinstance(map_location, (str, device)) and as_device(map_location) is META


def restorer(map_location: Any) -> Restore:
    """A function from a storage on the CPU and its saved location to the storage to use."""
    if map_location is None:
        return default_restore_location
    if isinstance(map_location, (str, bytes, device)):
        where = as_device(map_location.decode() if type(map_location) is bytes else map_location)
        name = str(where)
        return lambda storage, location: default_restore_location(storage, name)
    if isinstance(map_location, dict):
        moves = {str(old): new for old, new in map_location.items()}
        return lambda storage, saved: default_restore_location(storage, moves.get(saved, saved))
    if not callable(map_location):
        raise TypeError(
            "load: map_location must be a device, its name, a dict or a function, "
            f"not {type(map_location).__name__}"
        )

    def restore(storage: UntypedStorage, location: str) -> StorageBase:
        moved = map_location(storage, location)
        if moved is None:
            return default_restore_location(storage, location)
        if not isinstance(moved, StorageBase):
            raise RuntimeError(f"map_location returned {type(moved).__name__}, not a storage")
        return moved

    return restore
