"""What differs between systems, processors and builds of Python. `make test-windows` runs this too."""

import ast
import os
import subprocess
import sys

import numpy as np
import pytest

import rushlight
from rushlight.core.element_types import F32, I64, U128
from rushlight.distributed import launchers
from rushlight.engine.language import builder, jit, symbols
from rushlight.engine.language.control import call, define, finish
from rushlight.engine.language.target import Target


def python(*args):
    done = subprocess.run(
        [sys.executable, *args],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=240,
        cwd=os.path.dirname(__file__),
    )
    return done.returncode, done.stdout, done.stderr


def calls_nothing_known():
    define(I64)
    finish(call("rushlight_has_no_such_function", I64))


def divides_wide_numbers():
    """No processor can, so LLVM adds a call."""
    a, b, x = define(U128, U128, U128, F32)
    finish(a // b + call("cbrtf", F32, x).to(I64).to(U128))


@pytest.mark.parametrize(
    "triple",
    [
        "x86_64-unknown-linux-gnu",
        "aarch64-unknown-linux-gnu",
        "x86_64-pc-windows-msvc-elf",
        pytest.param(
            "arm64-apple-darwin",
            marks=pytest.mark.skipif(sys.platform == "win32", reason="makes only ELF"),
        ),
    ],
)
def test_the_calls_that_llvm_adds_are_found(triple):
    target = Target(triple, "", "")
    code = jit.machine_code(builder.trace(target, divides_wide_numbers).text(), target)
    assert set(symbols.undefined(code)) - {"_fltused"} == {"cbrtf", "__udivti3"}


def test_a_missing_function_raises_also_from_the_cache():
    for _ in range(2):
        with pytest.raises(RuntimeError, match="no C function named rushlight_has_no_such"):
            jit.address_of(calls_nothing_known)
    assert (rushlight.ones(3) * 2).sum() == 6


WITHOUT_F16C = """
from rushlight.engine.language import jit, symbols
from rushlight.engine.language.target import Target
old, needed, resolve = Target(jit.host().triple, "nehalem", ""), set(), symbols.resolve
jit.host = lambda: old
symbols.resolve = lambda code: needed.update(symbols.undefined(code)) or resolve(code)
import numpy as np, rushlight

def assert_same_bits(ours, theirs):
    assert (np.isnan(ours) == np.isnan(theirs)).all()
    assert ours[~np.isnan(ours)].tobytes() == theirs[~np.isnan(theirs)].tobytes()

halves = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
assert_same_bits(rushlight.from_numpy(halves).float().numpy(), halves.astype(np.float32))
# Every exponent, with each tie of a normal or subnormal result and its two neighbours.
steps = np.arange(1 << 20, dtype=np.uint32) << 12
floats = np.concatenate([steps - 1, steps, steps + 1]).view(np.float32)
with np.errstate(all="ignore"):
    assert_same_bits(rushlight.from_numpy(floats).half().numpy(), floats.astype(np.float16))
for dtype in (rushlight.float16, rushlight.bfloat16):
    x = rushlight.arange(6).to(dtype).view(2, 3)
    assert (x @ x.t() + x.sum() * 0.5).tolist() == [[12.5, 21.5], [21.5, 57.5]]
    assert x.double().to(dtype).max().item() == 5
assert not [name for name in needed if "hf" in name or "bf" in name], needed
"""


@pytest.mark.skipif(not jit.host().is_x86, reason="imitates an old x86")
def test_half_precision_on_a_processor_that_cannot_convert_it():
    status, _, errors = python("-c", WITHOUT_F16C)
    assert status == 0, errors


def test_the_pool_and_the_c_library():
    threads = rushlight.get_num_threads()
    rushlight.set_num_threads(8)  # more than there are cores, so the caller has to yield
    try:
        x = rushlight.full((1 << 21,), 3e30)
        for _ in range(20):
            lengths = rushlight.hypot(x, rushlight.tensor([np.inf, 4e30]).repeat(1 << 20))
    finally:
        rushlight.set_num_threads(threads)
    np.testing.assert_allclose(lengths.numpy(), np.tile([np.inf, 5e30], 1 << 20), 1e-6)


def test_a_python_without_the_gil_is_refused():
    status, _, errors = python("-c", "import sys; sys._is_gil_enabled = bool; import rushlight")
    assert status == 1 and "PYTHON_GIL=1" in errors


RANKS = ("-m", "rushlight", "run", "--nproc", "2", "-c")
JOIN = "import sys, time, torch; dist = torch.distributed; dist.init_process_group()\n"


def test_ranks_get_their_arguments_unchanged():
    words = ["a b", ":", "", 'say "hi"', "it's", "C:\\new folder\\", "é%PATH%"]
    code = "x = torch.ones(1); dist.all_reduce(x); print(ascii([x.item(), *sys.argv[1:]]))"
    status, printed, errors = python(*RANKS, JOIN + code, *words)
    assert status == 0, errors
    assert [*map(ast.literal_eval, printed.splitlines())] == [[2, *words]] * 2


def test_ranks_under_microsofts_mpi_are_all_local(monkeypatch):
    for name, value in {"PMI_RANK": "2", "PMI_SIZE": "3", "RUSHLIGHT_NPROC": "3"}.items():
        monkeypatch.setenv(name, value)
    assert launchers.place() == (2, 3, 2, 3)


def test_a_ranks_exit_status_is_the_commands():
    assert python(*RANKS, JOIN + "sys.exit(3) if dist.get_rank() else time.sleep(999)")[0] == 3
