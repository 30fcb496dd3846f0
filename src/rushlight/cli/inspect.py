"""`rushlight inspect`: what a checkpoint holds, without reading its tensors or running its code."""

import os
import sys
from pickle import UnpicklingError

from rushlight.cli import usage_error
from rushlight.serialization.describing import describe
from rushlight.serialization.loading import outline, verify

USAGE = "usage: rushlight inspect [--verify] FILE"
_HELP = """Lists the tensors in a PyTorch, safetensors or HDF5 file.

--verify  read the whole file too, and fail if any record's CRC is wrong"""


def _verdict(path: str) -> str:
    if (counts := verify(path)) is None:
        return "not verified: this format has no CRCs"
    passed, unsummed = counts
    return f"{passed} CRCs verified" + f"; {unsummed} records have none" * bool(unsummed)


def main(argv: list[str]) -> int:
    """Print the tree of the file that `argv` names."""
    if argv[:1] in (["-h"], ["--help"]):
        print(f"{USAGE}\n\n{_HELP}")
        return 0
    end = argv.index("--") if "--" in argv else len(argv)
    options = [word for word in argv[:end] if word.startswith("-")]
    paths = [word for word in argv[:end] if word not in options] + argv[end + 1 :]
    if unknown := [word for word in options if word != "--verify"]:
        return usage_error(USAGE, f"unknown option {unknown[0]}")
    if len(paths) != 1:
        return usage_error(USAGE, "name one file")
    try:
        text = describe(outline(paths[0])) + (f"\n{_verdict(paths[0])}" if options else "")
    except (OSError, RuntimeError, UnpicklingError, ImportError) as error:
        print(f"rushlight: {paths[0]}: {getattr(error, 'strerror', 0) or error}", file=sys.stderr)
        return 1
    try:
        print(text, flush=True)
    except BrokenPipeError:  # piped into `head`; Python would flush again as it exits
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    return 0
