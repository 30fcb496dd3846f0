"""Turns traced functions into machine code in this process."""

from __future__ import annotations

import os
from collections.abc import Callable
from functools import cache
from hashlib import sha256
from typing import Any

import llvmlite
import llvmlite.binding as llvm

from rushlight.core import events
from rushlight.core.forking import new_lock
from rushlight.core.natives import immortal
from rushlight.engine.language import cache as disk
from rushlight.engine.language import symbols
from rushlight.engine.language.builder import ENTRY, trace
from rushlight.engine.language.target import Target

Recipe = tuple[Any, ...]  # a function to trace, then its parameters

_AVX2 = ("haswell", "+avx2,+fma,+f16c")
_OPTIMISATION = 2

_lock = new_lock()
loaded: dict[Recipe, int] = {}
_addresses: dict[str, int] = {}  # different recipes often trace to the same text


@cache
def host() -> Target:
    with _lock:  # around every call of llvmlite, whose own lock a forked child would inherit
        triple, features = llvm.get_process_triple(), llvm.get_host_cpu_features()
        cpu = llvm.get_host_cpu_name()
    limit = os.environ.get("RUSHLIGHT_ISA")
    if not limit:
        return Target(triple, cpu, features.flatten())
    if limit != "avx2" or not features.get("avx2"):
        raise RuntimeError(f"RUSHLIGHT_ISA={limit}: the one choice is avx2, on a CPU that has it")
    return Target(triple, *_AVX2)


def _new_machine(target: Target) -> Any:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    return llvm.Target.from_triple(target.triple).create_target_machine(
        cpu=target.cpu, features=target.features, opt=_OPTIMISATION, jit=True
    )


_machine = cache(_new_machine)


@cache
def _engine() -> Any:
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), _new_machine(host()))
    return immortal(engine)


@cache
def _toolchain() -> bytes:
    """Everything besides a function's text that decides its machine code."""
    with open(__file__, "rb") as source:
        return source.read() + repr((llvmlite.__version__, host())).encode()


def machine_code(text: str, target: Target) -> bytes:
    """An object file for `target`, from LLVM IR."""
    with _lock, llvm.parse_assembly(text) as module:
        machine = _machine(target)
        module.triple = target.triple
        module.data_layout = str(machine.target_data)
        module.verify()
        # Kernels are vectorised and unrolled as written.
        options = llvm.create_pipeline_tuning_options(speed_level=_OPTIMISATION)
        options.loop_vectorization = options.slp_vectorization = False
        options.loop_unrolling = options.loop_interleaving = False
        passes = llvm.create_pass_builder(machine, options)
        passes.getModulePassManager().run(module, passes)
        code: bytes = machine.emit_object(module)
    return code


def _load(function: Callable[..., None], *parameters: Any) -> int:
    text = trace(host(), function, *parameters).text()
    key = sha256(_toolchain() + text.encode()).hexdigest()[:40]
    if key not in _addresses:
        engine = _engine()
        name = f"kernel_{key}"
        code = disk.read(key)
        if code is None:
            code = machine_code(text.replace(ENTRY, name), host())
            disk.write(key, code)
        if not engine.get_function_address(name):
            symbols.resolve(code)
            engine.add_object_file(llvm.ObjectFileRef.from_data(code))
            engine.finalize_object()
        _addresses[key] = engine.get_function_address(name)
    return _addresses[key]


def address_of(*recipe: Any) -> int:
    """The address of the machine code for `function(*parameters)`, compiled at most once."""
    address = loaded.get(recipe)
    if address is None:
        with _lock, events.announced("compiling", recipe[0].__name__):
            address = loaded[recipe] = _load(*recipe)
    return address
