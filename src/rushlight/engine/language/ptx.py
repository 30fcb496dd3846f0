"""Turns traced functions into PTX, which NVIDIA's driver compiles for the GPU at hand."""

from __future__ import annotations

from functools import cache
from hashlib import sha256
from typing import Any

import llvmlite
import llvmlite.binding as llvm

from rushlight.engine.language import cache as disk
from rushlight.engine.language import jit
from rushlight.engine.language.builder import Builder
from rushlight.engine.language.target import Target

_ARCHITECTURES = (90, 80, 75, 70)  # PTX for one of these also runs on every later GPU
_OPTIMISATION = 2


def target_for(capability: int) -> Target:
    """For a GPU of a compute capability such as 86."""
    if capability < _ARCHITECTURES[-1]:
        raise RuntimeError(f"rushlight needs a compute capability of 7.0, not {capability / 10}")
    architecture = next(each for each in _ARCHITECTURES if each <= capability)
    return Target("nvptx64-nvidia-cuda", f"sm_{architecture}", "+ptx78")


@cache
def _machine(target: Target) -> Any:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    return llvm.Target.from_triple(target.triple).create_target_machine(
        cpu=target.cpu, features=target.features, opt=_OPTIMISATION
    )


@cache
def _toolchain(target: Target) -> bytes:
    with open(__file__, "rb") as source:
        return source.read() + repr((llvmlite.__version__, target)).encode()


def assembly(text: str, target: Target) -> bytes:
    """PTX, from LLVM IR."""
    machine = _machine(target)
    with llvm.create_context() as context, llvm.parse_assembly(text, context) as module:
        module.triple = target.triple
        module.data_layout = str(machine.target_data)
        module.verify()
        # Unrolled loops keep several loads in flight, which a GPU's memory needs.
        options = llvm.create_pipeline_tuning_options(speed_level=_OPTIMISATION)
        options.loop_vectorization = options.slp_vectorization = False
        options.loop_unrolling = True
        passes = llvm.create_pass_builder(machine, options)
        passes.getModulePassManager().run(module, passes)
        code: str = machine.emit_assembly(module)
    return code.encode()


def check_calls(builder: Builder) -> None:
    """LLVM would end the process over another processor's instruction."""
    called = [name for name, text in builder.declarations.items() if text.startswith("declare")]
    foreign = [name for name in called if not name.startswith("@llvm.")]
    foreign += [line for line in builder.lines if "@llvm.x86" in line or "@llvm.aarch64" in line]
    if foreign:
        raise NotImplementedError(f"a GPU kernel can't call {foreign[0]}")


def code_of(builder: Builder) -> bytes:
    """The PTX of a traced function, from the disk cache if it is there."""
    check_calls(builder)
    text = builder.text()
    key = sha256(_toolchain(builder.target) + text.encode()).hexdigest()[:40]
    code = disk.read(key)
    if code is None:
        with jit._lock:  # a fork waits for it
            code = assembly(text, builder.target)
        disk.write(key, code)
    return code
