"""The `rushlight` command. Each subcommand is a module here with its own `main`.

Arguments are read by hand, because importing argparse would delay every program that is run.
"""

import sys
from importlib import import_module

COMMANDS = {
    "run": "run a Python program with `torch` meaning rushlight",
    "install": "install packages that require torch, without PyTorch",
    "inspect": "list the tensors in a saved file",
}

USAGE = "usage: rushlight [--version] [--help] COMMAND [ARGS]"


def usage_error(usage: str, problem: str) -> int:
    """Explain a mistake on the command line, and return the exit status for it."""
    print(f"{usage}\nrushlight: {problem}", file=sys.stderr)
    return 2


def main(argv: list[str] | None = None) -> int:
    """Run the command line, and return its exit status."""
    argv = sys.argv[1:] if argv is None else argv
    if not argv:
        return usage_error(USAGE, f"name a command: {', '.join(COMMANDS)}")
    if argv[0] in COMMANDS:
        return import_module(f"{__name__}.{argv[0]}").main(argv[1:])
    if argv[0] in ("-V", "--version"):
        from rushlight.version import release

        print(f"rushlight {release}")
    elif argv[0] in ("-h", "--help"):
        print(USAGE, "", *(f"  {name:10}{job}" for name, job in COMMANDS.items()), sep="\n")
    else:
        return usage_error(USAGE, f"{argv[0]!r} is not a command; try {', '.join(COMMANDS)}")
    return 0
