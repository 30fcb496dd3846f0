"""The `gpu` fixture: tests run on the simulated device, and on a real one where there is one."""

import re
import shutil
import subprocess
import sys
import zlib
from functools import cache

import pytest

import rushlight
from rushlight.engine.language import ptx
from simulator import simulated_gpus

SAMPLED = 40  # one kernel in so many also goes through ptxas
# Calls, approximations, and arithmetic that ptxas would be free to fuse.
UNWANTED = re.compile(rb"\.extern|\bcall\b|\.approx|\.ftz|\s(?:add|sub|mul)\.f(?:32|64)")


@cache
def check_compiles(text):
    for capability in (80, 90):
        code = ptx.assembly(text, ptx.target_for(capability))
        assert f".target sm_{capability}".encode() in code and b".entry" in code
        assert not UNWANTED.search(code)
        if zlib.crc32(text.encode()) % SAMPLED == 0 and shutil.which("ptxas"):
            command = [
                "ptxas",
                f"-arch=sm_{capability}",
                "-o",
                "/dev/null",
                "--input-as-string",
                code,
            ]
            if len(code) < 100_000:  # the limit on one argument
                subprocess.run(command, check=True)


@pytest.fixture(scope="module", params=["simulated", "hardware"])
def gpu(request):
    """On the simulated device, every kernel that runs is also compiled for sm_80 and sm_90."""
    exactly = rushlight.backends.cudnn.flags(enabled=True, allow_tf32=False)
    if request.param == "hardware":
        if not rushlight.cuda.is_available():
            pytest.skip("needs an NVIDIA GPU and CuPy")
        with exactly:
            yield request.param
        return
    if sys.platform != "linux":
        pytest.skip("the simulated GPU needs Linux")
    with exactly, simulated_gpus(check_compiles):
        yield request.param


@pytest.fixture
def simulated(gpu):
    if gpu != "simulated":
        pytest.skip("looks inside the simulated device")
