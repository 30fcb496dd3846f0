"""`rushlight run`: does what `python` would, in this process, with the alias installed."""

from __future__ import annotations

import builtins
import os
import sys
from collections.abc import Callable
from importlib import import_module
from importlib.machinery import BuiltinImporter, SourceFileLoader, SourcelessFileLoader
from types import ModuleType, TracebackType

from rushlight.cli import usage_error
from rushlight.compat.alias import install_as_torch

USAGE = "usage: rushlight run [--nproc N] (SCRIPT | -m MODULE | -c CODE) [ARGS]"
HELP = """Runs a program unchanged. In it and its children, `torch` is rushlight.

  --nproc N  run it as N ranks on this machine, as torchrun does"""
_RANK_VARIABLES = ("PMI_RANK", "OMPI_COMM_WORLD_RANK", "SLURM_STEP_NUM_TASKS")


def main(argv: list[str]) -> int:
    """Run the program that `argv` names. Its exceptions and `sys.exit` pass through."""
    if argv[:1] in (["-h"], ["--help"]):
        print(f"{USAGE}\n\n{HELP}")
        return 0
    count = None
    if argv and argv[0].partition("=")[0] in ("--nproc", "--nproc-per-node", "--nproc_per_node"):
        count, *argv = [*argv[0].split("=", 1)[1:], *argv[1:]] or [""]
        if not count.isdecimal() or not int(count):
            return usage_error(USAGE, f"--nproc takes a positive number, not {count!r}")
    command = argv
    start: Callable[[ModuleType, str, list[str]], None]
    if argv and argv[0].startswith(("-m", "-c")):
        flag, joined = argv[0][:2], argv[0][2:]
        start = _run_module if flag == "-m" else _run_code
        argv = [joined, *argv[1:]] if joined else argv[1:]
    elif argv and argv[0].startswith("-") and argv[0] != "--":
        return usage_error(USAGE, f"unknown option {argv[0]}")
    else:
        start, argv = _run_path, argv[1:] if argv[:1] == ["--"] else argv
    if not argv:
        return usage_error(USAGE, "name the program to run")
    if start is _run_path and not os.access(argv[0], os.R_OK):
        reason = "permission denied" if os.path.exists(argv[0]) else "no such file"
        print(f"rushlight: can't open file {argv[0]!r}: {reason}", file=sys.stderr)
        return 2
    ranks = None
    if count or any(name in os.environ for name in _RANK_VARIABLES):
        ranks = import_module("rushlight.cli.ranks")
        if count:
            return ranks.start(int(count), command)
        ranks.prepare()
    install_as_torch()
    program = sys.modules["__main__"] = ModuleType("__main__")
    vars(program).update(__builtins__=builtins, __loader__=BuiltinImporter)
    if sys.version_info < (3, 14):
        program.__annotations__ = {}
    try:
        start(program, argv[0], argv[1:])
    except BaseException as error:
        if ranks is not None:
            ranks.note_exit(error)
        if not isinstance(error, SystemExit):
            _hide_own_frames()
        raise
    return 0


def _search_first(directory: str) -> None:
    """Replace the entry that Python added for the `rushlight` command itself."""
    if not sys.flags.safe_path:
        sys.path[0] = directory


def _run_as_main(name: str, sets_argv: bool) -> None:
    import runpy

    # This is what the interpreter calls; the public `run_module` restores `__main__` too early
    # for threads and exit handlers.
    runpy._run_module_as_main(name, sets_argv)  # type: ignore[attr-defined]


def _run_module(program: ModuleType, name: str, args: list[str]) -> None:
    sys.argv = ["-m", *args]
    _search_first(os.getcwd())
    _run_as_main(name, True)


def _run_code(program: ModuleType, code: str, args: list[str]) -> None:
    sys.argv = ["-c", *args]
    _search_first("")
    exec(compile(code, "<string>", "exec", dont_inherit=True), vars(program))


def _run_path(program: ModuleType, path: str, args: list[str]) -> None:
    sys.argv = [path, *args]
    path = os.path.abspath(path) if sys.platform == "win32" else os.path.join(os.getcwd(), path)
    if os.path.isdir(path) or path.endswith((".zip", ".pyz")):
        sys.path[: not sys.flags.safe_path] = [path]
        _run_as_main("__main__", False)
        return
    _search_first(os.path.dirname(os.path.realpath(path)))
    compiled = path.endswith(".pyc")
    loader = (SourcelessFileLoader if compiled else SourceFileLoader)("__main__", path)
    vars(program).update(__file__=path, __loader__=loader)
    if sys.version_info < (3, 15):
        vars(program)["__cached__"] = None
    if compiled:
        code = loader.get_code("__main__")
    else:
        code = compile(loader.get_data(path), path, "exec", dont_inherit=True)
    assert code is not None
    exec(code, vars(program))


def _hide_own_frames() -> None:
    """Leave the exception to the interpreter, for its exit status, but trim what it prints."""
    report = sys.excepthook

    def trimmed(
        kind: type[BaseException], error: BaseException, trace: TracebackType | None
    ) -> None:
        sys.excepthook = report
        entry = trace
        while entry is not None:
            if entry.tb_frame.f_globals is globals():
                trace = entry.tb_next
            entry = entry.tb_next
        report(kind, error.with_traceback(trace), trace)

    sys.excepthook = trimmed
