"""`save`."""

from __future__ import annotations

import os
import pickle
from contextlib import nullcontext
from typing import Any

from rushlight.serialization import containers
from rushlight.serialization.atomic import replacing, reserve, writer
from rushlight.serialization.exchange import FORMATS
from rushlight.serialization.pickler import pickled
from rushlight.serialization.sources import is_path

DEFAULT_PROTOCOL = 2


def save(
    obj: object,
    f: Any,
    pickle_module: Any = pickle,
    pickle_protocol: int = DEFAULT_PROTOCOL,
    _use_new_zipfile_serialization: bool = True,
    _disable_byteorder_record: bool = False,
    *,
    format: str = "torch",
) -> None:
    """Write `obj` to a path, atomically, or to a binary file.

    The format is PyTorch's whatever the file's name, unless it is "safetensors" or "hdf5".
    """
    path = os.fsdecode(f) if is_path(f) else None
    if path is None and not hasattr(f, "write"):
        raise AttributeError(f"save: expected a path or a binary file, but got {type(f).__name__}")
    is_legacy = not _use_new_zipfile_serialization
    if format in FORMATS:
        is_usual = pickle_module is pickle and pickle_protocol == DEFAULT_PROTOCOL
        if not is_usual or is_legacy or _disable_byteorder_record:
            raise ValueError(f"save: the pickle and zip options don't apply to format={format!r}")
        FORMATS[format].save(obj, path or f)
        return
    if format != "torch":
        raise ValueError(f"save: format is 'torch', 'safetensors' or 'hdf5', not {format!r}")
    data, storages = pickled(obj, pickle_module, pickle_protocol, is_legacy)
    with nullcontext(f) if path is None else replacing(path) as file:
        # ext4 writes a file out before a rename replaces another, but not reserved blocks.
        if path is not None and not os.path.exists(path):
            reserve(file, sum(storage.nbytes for storage in storages))
        if is_legacy:
            containers.write_legacy(writer(file), data, storages)
        else:
            folder = os.path.splitext(os.path.basename(path or ""))[0] or "archive"
            ordered = not _disable_byteorder_record
            containers.write_zip(writer(file), folder, data, storages, ordered)
        if hasattr(file, "flush"):
            file.flush()
