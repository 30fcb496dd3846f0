"""The kernel cache, and code generation for other processors."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest
import tour

from rushlight.core.element_types import F32, F64
from rushlight.engine.language import builder, jit
from rushlight.engine.language.target import Target
from rushlight.engine.language.values import constant

PROGRAM = "import rushlight; print((rushlight.ones(3) * 2).sum().item())"
AARCH64 = Target("aarch64-unknown-linux-gnu", "neoverse-n1", "+neon")


def start(cache):
    environment = os.environ | {"RUSHLIGHT_CACHE_DIR": str(cache)}
    return subprocess.Popen(
        [sys.executable, "-c", PROGRAM], env=environment, stdout=subprocess.PIPE
    )


def run(cache):
    return start(cache).communicate()[0].strip()


def entries(cache):
    return {path.name: (path.stat().st_ino, path.read_bytes()) for path in cache.iterdir()}


def test_processes_fill_one_cache_together_and_the_next_compiles_nothing(tmp_path):
    assert [each.communicate()[0].strip() for each in [start(tmp_path) for _ in range(3)]] == [
        b"6.0"
    ] * 3
    filled = entries(tmp_path)
    assert filled and run(tmp_path) == b"6.0"
    assert entries(tmp_path) == filled


def test_damaged_entries_are_rebuilt(tmp_path):
    run(tmp_path)
    good = {name: code for name, (_, code) in entries(tmp_path).items()}
    names = list(good)
    damaged = [
        b"",
        good[names[1]][:-9],
        good[names[0]],
        good[names[3]][:200] + b"?" + good[names[3]][201:],
    ]
    for name, code in zip(names, damaged, strict=False):
        (tmp_path / name).write_bytes(code)
    assert run(tmp_path) == b"6.0"
    assert {name: code for name, (_, code) in entries(tmp_path).items()} == good


def test_an_unwritable_cache_only_costs_time(tmp_path):
    (tmp_path / "file").touch()
    assert run(tmp_path / "file" / "cache") == b"6.0"


# Plans choose tiles by the vector width, so this one runs with NEON's and then compiles for it.
NARROW_TOUR = f"""
from rushlight.engine.language import builder, jit
from rushlight.engine.language.target import Target
if jit.host().is_x86:
    narrow = Target(jit.host().triple, "ivybridge", "+fma")
    jit.host = lambda: narrow
import rushlight, tour
print(tour.digests(rushlight))
arm = {AARCH64}
for recipe in {{each[:2]: each for each in jit.loaded}}.values():
    assert jit.machine_code(builder.trace(arm, *recipe).text(), arm)[18] == 183  # ELF's AArch64
"""


@pytest.mark.skipif(jit.host().vector_bytes < 32, reason="needs a processor with AVX2")
@pytest.mark.parametrize(
    "program",
    ["import rushlight, tour; print(tour.digests(rushlight))", NARROW_TOUR],
    ids=["avx2", "aarch64"],
)
def test_every_kind_of_kernel_for_other_processors(program):
    torch = pytest.importorskip("torch")
    environment = os.environ | {"RUSHLIGHT_ISA": "avx2"}
    printed = subprocess.check_output(
        [sys.executable, "-c", program], env=environment, cwd=os.path.dirname(tour.__file__)
    )
    np.testing.assert_allclose(json.loads(printed), tour.digests(torch), 1e-5)


def test_the_language_refuses_what_would_be_silently_wrong():
    with pytest.raises(TypeError, match="one type"):
        builder.trace(AARCH64, lambda: constant(F32, 1) + constant(F64, 1))
    with pytest.raises(TypeError, match="unknown while it is traced"):
        builder.trace(AARCH64, lambda: bool(constant(F32, 1) > 0))
