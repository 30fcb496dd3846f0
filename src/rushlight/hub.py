"""Downloads weights, and the repositories that build models, into PyTorch's cache folder."""

from __future__ import annotations

import builtins
import hashlib
import json
import os
import re
import shutil
import sys
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import import_module
from importlib.util import find_spec, module_from_spec, spec_from_file_location
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from types import ModuleType
from typing import Any
from urllib.error import ContentTooShortError, HTTPError, URLError
from urllib.parse import quote, urlparse
from urllib.request import Request, urlopen

import rushlight

__all__ = [
    "download_url_to_file",
    "get_dir",
    "help",
    "list",
    "load",
    "load_state_dict_from_url",
    "set_dir",
]

HASH_REGEX = re.compile(r"-([a-f0-9]*)\.")  # the start of a SHA-256, as in "net-f37072fd.pth"
ENV_TORCH_HOME, ENV_XDG_CACHE_HOME, DEFAULT_CACHE_DIR = "TORCH_HOME", "XDG_CACHE_HOME", "~/.cache"
READ_DATA_CHUNK = 1 << 17

_GITHUB, _GITHUB_API = "https://github.com", "https://api.github.com"
_REPOSITORY = re.compile(r"([\w-]+)/([\w.-]+)(?::([^\s:\\]+))?")
_TRUSTED_OWNERS = ("facebookincubator", "facebookresearch", "fairinternal", "pytorch")
_Trust = bool | str | None
_hub_dir: str | None = None


class _PlainProgress:
    """The part of tqdm that downloads use, for where it is not installed."""

    def __init__(self, total: int | None = None, disable: bool = False, **style: Any) -> None:
        self.total, self.disable, self.n = total, disable, 0

    def update(self, n: int = 1) -> None:
        self.n += n
        if not self.disable:
            done = f"{self.n / self.total:.0%}" if self.total else f"{self.n} bytes"
            print(f"\r{done}", end="", file=sys.stderr, flush=True)

    def close(self) -> None:
        if not self.disable:
            print(file=sys.stderr)
        self.disable = True

    def __enter__(self) -> _PlainProgress:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


tqdm: Any = import_module("tqdm").tqdm if find_spec("tqdm") else _PlainProgress


# The cache


def _get_torch_home() -> str:
    caches = os.environ.get(ENV_XDG_CACHE_HOME, DEFAULT_CACHE_DIR)
    return os.path.expanduser(os.environ.get(ENV_TORCH_HOME, os.path.join(caches, "torch")))


def get_dir() -> str:
    """The folder for downloads: the one given to `set_dir`, or else `$TORCH_HOME/hub`."""
    return os.path.join(_get_torch_home(), "hub") if _hub_dir is None else _hub_dir


def set_dir(d: str | os.PathLike[str]) -> None:
    """Choose the folder for downloads."""
    global _hub_dir
    _hub_dir = os.path.expanduser(d)


def _inside(folder: str | os.PathLike[str], name: str) -> str:
    """The path of `name` in `folder`. The name may come from a stranger, so it must stay there."""
    path = os.path.join(folder, name)
    if Path(os.path.abspath(folder)) not in Path(os.path.abspath(path)).parents:
        raise ValueError(f"{name!r} does not name a file inside {os.fspath(folder)!r}")
    return path


# Files


def download_url_to_file(
    url: str, dst: str | os.PathLike[str], hash_prefix: str | None = None, progress: bool = True
) -> None:
    """Save a URL as `dst`, once it has all arrived and its SHA-256 starts with `hash_prefix`."""
    dst = os.path.expanduser(dst)
    if os.path.isdir(dst):  # the download would be moved into it, under its temporary name
        raise IsADirectoryError(f"dst must name a file, but {dst!r} is a folder")
    partial, digest = f"{dst}.{os.urandom(8).hex()}.partial", hashlib.sha256()
    request = Request(url, headers={"User-Agent": "torch.hub"})
    try:
        with open(partial, "xb") as file, urlopen(request) as response:
            promised = int(response.headers.get("Content-Length") or 0) or None
            style = {"unit": "B", "unit_scale": True, "unit_divisor": 1024}
            with tqdm(total=promised, disable=not progress, **style) as bar:
                while chunk := response.read(READ_DATA_CHUNK):
                    file.write(chunk)
                    digest.update(chunk)
                    bar.update(len(chunk))
            if promised and file.tell() < promised:
                problem = f"{url} ended after {file.tell()} of its {promised} bytes"
                raise ContentTooShortError(problem, (dst, response.headers))
        if not digest.hexdigest().startswith(hash_prefix or ""):
            raise RuntimeError(
                f"invalid hash value: the SHA-256 of {url} is {digest.hexdigest()}, "
                f"which does not start with {hash_prefix}"
            )
        shutil.move(partial, dst)
    finally:
        with suppress(FileNotFoundError):
            os.remove(partial)


def load_state_dict_from_url(
    url: str,
    model_dir: str | os.PathLike[str] | None = None,
    map_location: Any = None,
    progress: bool = True,
    check_hash: bool = False,
    file_name: str | None = None,
    weights_only: bool = False,
) -> Any:
    """Load a saved file from a URL, downloading it only if `model_dir` does not have it yet.

    `check_hash` compares the download with the hash in its name, as in "net-f37072fd.pth".
    Unless `weights_only` is set, the file is a pickle that can run any code.
    """
    folder = os.path.join(get_dir(), "checkpoints") if model_dir is None else model_dir
    name = os.path.basename(urlparse(url).path) if file_name is None else os.fspath(file_name)
    path = _inside(folder, name)
    if not os.path.exists(path):
        os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
        print(f'Downloading: "{url}" to {path}')
        download_url_to_file(url, path, _hash_in(name) if check_hash else None, progress=progress)
    with _unzipped(path) as saved:
        return rushlight.load(saved, map_location=map_location, weights_only=weights_only)


def _hash_in(name: str) -> str | None:
    found = HASH_REGEX.search(name)
    if found and found[1]:
        return found[1]
    warnings.warn(f"check_hash has nothing to check: the name {name!r} holds no hash", stacklevel=3)
    return None


@contextmanager
def _unzipped(path: str) -> Iterator[str]:
    """Some old weights were published zipped. `save`'s own archives have several members."""
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            if len(archive.namelist()) == 1:
                with TemporaryDirectory() as folder:
                    yield str(_extract(archive, folder))
                return
    yield path


def _extract(archive: zipfile.ZipFile, folder: str) -> Path:
    """Unpack an archive of one file or one folder, and return the path of that."""
    for name in archive.namelist():
        _inside(folder, name)
    archive.extractall(folder)
    unpacked = [*Path(folder).iterdir()]
    if len(unpacked) != 1:
        raise ValueError(f"expected an archive of one file or folder, not of {len(unpacked)}")
    return unpacked[0]


# Repositories


def _cache_folder(owner: str, name: str, ref: str) -> Path:
    return Path(get_dir(), f"{owner}_{name}_{ref.replace('/', '_')}")


def _default_branch(owner: str, name: str) -> str:
    try:
        with urlopen(f"{_GITHUB}/{owner}/{name}/tree/main/"):
            return "main"
    except HTTPError as error:
        if error.code != 404:
            raise
        return "master"
    except URLError as error:
        for branch in ("main", "master"):
            if _cache_folder(owner, name, branch).exists():
                return branch
        raise RuntimeError(f"GitHub can't be reached, and {get_dir()} lacks {name}") from error


def _confirm_trust(owner: str, name: str, is_cached: bool, trust_repo: _Trust) -> None:
    """A repository's code is about to run. Ask first, unless it is known, and remember a yes."""
    if trust_repo is None:  # PyTorch's former default, which wrappers still pass on
        trust_repo = "check"
    if trust_repo not in (True, False, "check"):
        raise ValueError(f"trust_repo must be True, False or 'check', not {trust_repo!r}")
    record, key = Path(get_dir(), "trusted_list"), f"{owner}_{name}"
    listed = record.exists() and key in record.read_text().split()
    known = listed or is_cached or owner in _TRUSTED_OWNERS
    if not trust_repo or (trust_repo == "check" and not known):
        answer = input(
            f"Loading {owner}/{name} runs its code. Trust it from now on (y/N)? "
        ).lower()
        if answer not in ("y", "yes", "n", "no", ""):
            raise ValueError(f"expected yes or no, not {answer!r}")
        if not answer.startswith("y"):
            raise RuntimeError(f"Untrusted repository: {owner}/{name}")
    if not known:
        with record.open("a") as file:
            print(key, file=file)


def _ask_github(path: str) -> Any:
    request = Request(f"{_GITHUB_API}/{path}", headers={"Accept": "application/vnd.github+json"})
    if token := os.environ.get("GITHUB_TOKEN"):
        request.add_unredirected_header("Authorization", f"token {token}")
        with suppress(HTTPError), urlopen(request) as response:
            return json.load(response)
        request.remove_header("Authorization")  # a stale token must not block a public repository
    with urlopen(request) as response:
        return json.load(response)


def _validate_not_a_forked_repo(owner: str, name: str, ref: str) -> None:
    """GitHub serves a fork's commits under the original's name, which would borrow its trust."""
    for kind in ("branches", "tags"):
        for page in count(1):
            heads = _ask_github(f"repos/{owner}/{name}/{kind}?per_page=100&page={page}")
            if not heads:
                break
            if any(head["name"] == ref or head["commit"]["sha"].startswith(ref) for head in heads):
                return
    raise ValueError(f"{owner}/{name} has no branch or tag at {ref}. If a fork has, name the fork")


def _download_repository(owner: str, name: str, ref: str, folder: Path) -> None:
    """Replace `folder` only once the new copy is whole."""
    with TemporaryDirectory(dir=folder.parent, prefix=".") as scratch:
        zipped, source = os.path.join(scratch, "source.zip"), f"{_GITHUB}/{owner}/{name}/zipball"
        print(f'Downloading: "{source}/{ref}" to {folder}')
        try:
            download_url_to_file(f"{source}/{quote(ref)}", zipped, progress=False)
        except HTTPError as error:
            if error.code != 300:
                raise
            warnings.warn(f"{ref} is both a branch and a tag; taking the branch", stacklevel=2)
            download_url_to_file(f"{source}/refs/heads/{quote(ref)}", zipped, progress=False)
        with zipfile.ZipFile(zipped) as archive:
            unpacked = _extract(archive, os.path.join(scratch, "new"))
        if folder.exists():
            folder.rename(Path(scratch, "old"))
        unpacked.rename(folder)


def _fetch(
    github: str, force_reload: bool, skip_validation: bool, trust_repo: _Trust, verbose: bool
) -> Path:
    """The cached copy of "owner/name" or "owner/name:ref"."""
    parts = _REPOSITORY.fullmatch(github)
    if not parts or ".." in re.split("[/:]", github):
        raise ValueError(f"expected 'owner/name' or 'owner/name:ref', not {github!r}")
    owner, name, ref = parts.groups()
    ref = ref or _default_branch(owner, name)
    folder = _cache_folder(owner, name, ref)
    os.makedirs(get_dir(), exist_ok=True)
    _confirm_trust(owner, name, folder.is_dir(), trust_repo)
    if force_reload or not folder.is_dir():
        if not skip_validation:
            _validate_not_a_forked_repo(owner, name, ref)
        _download_repository(owner, name, ref, folder)
    elif verbose:
        print(f"Using cache found in {folder}", file=sys.stderr)
    return folder


@contextmanager
def _hubconf(folder: str | os.PathLike[str]) -> Iterator[ModuleType]:
    """Run a folder's hubconf.py. Within the block, the modules beside it can be imported."""
    folder = os.fspath(folder)
    spec = spec_from_file_location("hubconf", os.path.join(folder, "hubconf.py"))
    assert spec is not None and spec.loader is not None
    sys.path.insert(0, folder)
    try:
        module = module_from_spec(spec)
        spec.loader.exec_module(module)
        yield module
    finally:
        sys.path.remove(folder)


def _entry_point(hubconf: ModuleType, model: str) -> Any:
    if not isinstance(model, str):
        raise ValueError(f"model must be the name of a function in hubconf.py, not {model!r}")
    needed = getattr(hubconf, "dependencies", None) or ()
    if absent := [package for package in needed if not find_spec(package)]:
        raise RuntimeError(f"Missing dependencies: {', '.join(absent)}")
    if not callable(getattr(hubconf, model, None)):
        raise RuntimeError(f"{hubconf.__file__} has no function {model!r}")
    return getattr(hubconf, model)


def list(
    github: str,
    force_reload: bool = False,
    skip_validation: bool = False,
    trust_repo: _Trust = "check",
    verbose: bool = True,
) -> builtins.list[str]:
    """The names of the models that a GitHub repository's hubconf.py offers."""
    with _hubconf(_fetch(github, force_reload, skip_validation, trust_repo, verbose)) as hubconf:
        members = vars(hubconf).items()
        return sorted(name for name, value in members if callable(value) and name[0] != "_")


def help(
    github: str,
    model: str,
    force_reload: bool = False,
    skip_validation: bool = False,
    trust_repo: _Trust = "check",
) -> str | None:
    """The docstring of one of a GitHub repository's models."""
    with _hubconf(_fetch(github, force_reload, skip_validation, trust_repo, True)) as hubconf:
        return _entry_point(hubconf, model).__doc__


def load(
    repo_or_dir: str | os.PathLike[str],
    model: str,
    *args: Any,
    source: str = "github",
    trust_repo: _Trust = "check",
    force_reload: bool = False,
    verbose: bool = True,
    skip_validation: bool = False,
    **kwargs: Any,
) -> Any:
    """Call the function `model` of a hubconf.py, on GitHub or, with `source="local"`, in a folder."""
    if source.lower() == "github":
        github = os.fspath(repo_or_dir)
        repo_or_dir = _fetch(github, force_reload, skip_validation, trust_repo, verbose)
    elif source.lower() != "local":
        raise ValueError(f"source must be 'github' or 'local', not {source!r}")
    with _hubconf(repo_or_dir) as hubconf:
        return _entry_point(hubconf, model)(*args, **kwargs)
