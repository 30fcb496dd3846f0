"""`rushlight inspect`: what a checkpoint holds, without reading its tensors or running its code."""

import os
import sys
from pickle import UnpicklingError

from rushlight.cli import usage_error
from rushlight.serialization.describing import describe
from rushlight.serialization.loading import outline

USAGE = "usage: rushlight inspect FILE"


def main(argv: list[str]) -> int:
    """Print the tree of the file that `argv` names."""
    if argv[:1] in (["-h"], ["--help"]):
        print(f"{USAGE}\n\nLists the tensors in a PyTorch, safetensors or HDF5 file.")
        return 0
    if argv[:1] == ["--"]:
        argv = argv[1:]
    elif argv and argv[0].startswith("-"):
        return usage_error(USAGE, f"unknown option {argv[0]}")
    if len(argv) != 1:
        return usage_error(USAGE, "name one file")
    try:
        contents = outline(argv[0])
    except (OSError, RuntimeError, UnpicklingError, ImportError) as error:
        print(f"rushlight: {argv[0]}: {getattr(error, 'strerror', 0) or error}", file=sys.stderr)
        return 1
    try:
        print(describe(contents), flush=True)
    except BrokenPipeError:  # piped into `head`; Python would flush again as it exits
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    return 0
