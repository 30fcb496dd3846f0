"""Compiled code on disk. Losing an entry, or the whole folder, only costs compile time."""

from __future__ import annotations

import os
import threading
from contextlib import suppress
from functools import cache
from hashlib import sha256

_DIGEST_BYTES = 32


@cache
def folder() -> str:
    from platformdirs import user_cache_dir

    return os.environ.get("RUSHLIGHT_CACHE_DIR") or user_cache_dir("rushlight")


def _seal(key: str, code: bytes) -> bytes:
    return sha256(key.encode() + code).digest()


def read(key: str) -> bytes | None:
    """The code stored under `key`, unless it is missing or damaged."""
    try:
        with open(os.path.join(folder(), key), "rb") as file:
            seal, code = file.read(_DIGEST_BYTES), file.read()
    except OSError:
        return None
    return code if seal == _seal(key, code) else None


def write(key: str, code: bytes) -> None:
    path = os.path.join(folder(), key)
    draft = f"{path}.{os.getpid()}.{threading.get_ident()}"
    with suppress(OSError):
        os.makedirs(folder(), mode=0o700, exist_ok=True)
        try:
            with open(draft, "wb") as file:
                file.write(_seal(key, code) + code)
            os.replace(draft, path)
        finally:
            os.unlink(draft)
