"""The globals, cells and attributes that an observed call's executed instructions name."""

from __future__ import annotations

import re
from collections.abc import Iterator
from importlib.util import resolve_name
from itertools import islice, takewhile
from typing import Any, NamedTuple

from rushlight.engine.capture.observing import trust
from rushlight.engine.capture.observing.tracer import EVERYTHING, Instruction, Observation, Run

Chains = set[tuple[str, ...]]  # the attributes read straight after a name: ("nn", "functional")

_ATTRIBUTE_LOADS = ("LOAD_ATTR", "LOAD_METHOD")
_ATTRIBUTES = (*_ATTRIBUTE_LOADS, "LOAD_SUPER_ATTR", "STORE_ATTR", "DELETE_ATTR", "IMPORT_FROM")
# Through these, C reaches attributes that no instruction names.
_EXPOSING = frozenset(
    "__reduce__ __reduce_ex__ __getstate__ __dir__ attrgetter methodcaller format_map".split()
)
# The engine's functions that keep or give a setting which no guard covers.
_UNREPEATABLE = frozenset(
    "set_printoptions set_count forget_plans set_default_tensor_type _version storage_offset "
    "_is_view share_memory_ is_shared".split()
)
_UNGUARDED = ("_base", "tofile", "dump", "ctypes", "__subclasses__", "f_back", "tb_frame")


class Scope(NamedTuple):
    globals: dict[str, Any]
    builtins: dict[str, Any]
    chains: dict[str, Chains]


class Names:
    """With `is_generous`, rushlight's own code counts whole, as it branches on being recorded."""

    def __init__(self, *observations: Observation, is_generous: bool = False) -> None:
        self.attributes: set[str] = set()  # with the constant strings
        self.probed: set[str] = set()  # attributes that may have been missing before the call
        self.indirect: set[str] = set()  # attributes that no instruction need name to read
        self.cells: set[str] = set()
        self.scopes: dict[int, Scope] = {}
        self.imports: dict[str, Chains] = {}
        self.codes: dict[int, Run] = {}  # by id
        self.exposed: set[Any] = set()
        self.identified: set[int] = set()
        self.engine_files: set[str] = set()
        self.lines: dict[str, str] = {}  # where the user's code names each
        self.uses_grads = self.reads_rates = self.reads_defaults = self.asks_abcs = False
        self.strings: set[str] = set()  # the user's, which may be a dict's keys
        self.trouble: str | None = None
        for observation in observations:
            self._add(observation, is_generous)

    def _add(self, observation: Observation, is_generous: bool) -> None:
        self.trouble = self.trouble or observation.trouble
        self.attributes |= observation.computed
        self.strings |= observation.computed
        self.probed |= observation.computed
        self.indirect |= observation.computed
        self.exposed |= observation.exposed
        self.identified |= observation.identified
        for code in observation.trusted.values():
            self.reads_defaults |= "__kwdefaults__" in code.co_names  # as `inspect` does
            self.asks_abcs |= code.co_qualname.startswith("ABCMeta.")
            if trust.is_engine_file(code.co_filename):
                self.engine_files.add(code.co_filename)
                self.uses_grads |= "_grad" in code.co_names and _reads_grads(code.co_filename)
                if code.co_name in _UNREPEATABLE:
                    self.trouble = self.trouble or f"it calls {code.co_name}"
                if code.co_name.startswith(("as_strided", "detach_", "set_")):
                    self.attributes.add(code.co_name)
        for run in observation.runs:
            if trust.is_engine_file(run.code.co_filename):
                self._look_for_warning(run)
            else:
                self._add_run(run, is_generous and trust.is_own_file(run.code.co_filename))
        self.reads_rates |= "param_groups" in self.strings
        self.reads_defaults |= not self.attributes.isdisjoint(("__defaults__", "__kwdefaults__"))
        self.uses_grads |= not self.attributes.isdisjoint(("grad", "_grad"))
        if not self.attributes.isdisjoint(_EXPOSING):
            self.exposed |= EVERYTHING

    def _look_for_warning(self, run: Run) -> None:
        if any(run.listing.instructions[at].value == "warn" for at in run.positions()):
            self.trouble = self.trouble or f"{run.code.co_name} gives a warning"

    def _add_run(self, run: Run, is_whole: bool) -> None:
        self.codes[id(run.code)] = run
        code, file = run.listing.instructions, run.code.co_filename
        is_users = not trust.is_own_file(file)
        if not is_users and file.endswith("_members.py"):  # it finds a module's tables by variables
            self.attributes |= {"_parameters", "_buffers", "_modules"}
        is_stepping = not is_users and run.code.co_name in ("step", "zero_grad")
        indexes_attributes = not is_users and bool({"vars", "__dict__"} & {*run.code.co_names})
        scope = self.scopes.setdefault(id(run.globals), Scope(run.globals, run.builtins, {}))
        for at in range(len(code)) if is_whole else run.positions():
            kind, value, offset, line, *_ = code[at]
            if kind in _ATTRIBUTES:
                self.attributes.add(value)
                if kind == "STORE_ATTR" or offset in run.raised_at:
                    self.probed.add(value)
                if value == "param_groups" and not (is_stepping or _picks_one_option(code, at)):
                    self.reads_rates = True
                if value in _UNGUARDED and is_users:
                    self.trouble = self.trouble or f"it uses {value} ({file}:{line})"
            elif kind.endswith(("_GLOBAL", "_NAME")) and kind != "IMPORT_NAME":
                scope.chains.setdefault(value, set()).add(_chain_after(code, at))
                if value in _EXPOSING:
                    self.exposed |= EVERYTHING
            elif kind.endswith("DEREF"):
                self.cells.add(value)
            elif kind.endswith("_CONST"):
                self.attributes.update(_strings(value))
                self.indirect.update(*map(fields_of, _strings(value)))
                self.indirect.update(_strings(value) if indexes_attributes else ())
                self.strings.update(_strings(value) if is_users else ())
                continue
            elif kind == "IMPORT_NAME":
                self._add_import(run, at)
            elif kind == "MATCH_CLASS":
                self.exposed.add(object)
                continue
            else:
                if kind == "LOAD_BUILD_CLASS":
                    self.trouble = self.trouble or f"it defines a class ({file}:{line})"
                continue
            if is_users:
                self.lines.setdefault(value, f"{file}:{line}")

    def _add_import(self, run: Run, at: int) -> None:
        code = run.listing.instructions
        level, wanted, name = code[at - 2].value, code[at - 1].value, code[at].value
        if level:
            name = resolve_name("." * level + name, run.globals["__package__"])
        chains = {(each,) for each in wanted} if wanted else {()}
        self.imports.setdefault(name if wanted else name.partition(".")[0], set()).update(chains)


def _reads_grads(filename: str) -> bool:
    """Many functions only clear the `_grad` of a tensor that they make."""
    return filename.endswith(("backward.py", "leaves.py", "gradients.py", "pickling.py"))


def _chain_after(code: list[Instruction], at: int) -> tuple[str, ...]:
    loads = takewhile(lambda each: each.name in _ATTRIBUTE_LOADS, islice(code, at + 1, None))
    return tuple(each.value for each in loads)


def _picks_one_option(code: list[Instruction], at: int) -> bool:
    """Whether this is `param_groups[0]["params"]`, or the like with other constants."""
    following = code[at + 1 : at + 5]
    are_constants = all(each.name in ("LOAD_CONST", "LOAD_SMALL_INT") for each in following[::2])
    are_subscripts = all(each.name in ("BINARY_SUBSCR", "BINARY_OP") for each in following[1::2])
    return are_constants and are_subscripts and isinstance(following[-2].value, str)


def fields_of(template: str) -> list[str]:
    """The attributes that `template.format` may read."""
    return re.findall(r"\.(\w+)", template) if "{" in template else []


def _strings(constant: Any) -> Iterator[str]:
    if isinstance(constant, str):
        yield constant
        yield from fields_of(constant)
    elif isinstance(constant, (tuple, frozenset)):
        for each in constant:
            yield from _strings(each)
