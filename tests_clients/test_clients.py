"""Libraries written for PyTorch give its numbers without it. Run by `make test-clients`."""

import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

HERE = Path(__file__).parent
# The reference is this same environment, with the development one's PyTorch added last.
WITH_PYTORCH = (
    "import runpy, sys; sys.path.append(sys.argv.pop(1)); del sys.argv[0]; "
    "runpy.run_path(sys.argv[0], run_name='__main__')"
)
TOLERANCES = {
    "einops": 1e-5,
    "safetensors": 1e-7,
    "dqn": 1e-4,
    "ppo": 1e-4,
    "a2c": 1e-4,
    "sac": 1e-4,
    "embeddings": 1e-4,
    "generation": 0,
    "fine_tuning": 1e-3,
}


def results(folder, program, *launcher):
    folder.mkdir()
    command = [sys.executable, *launcher, HERE / "programs.py", program, "results.npz"]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
    return dict(np.load(folder / "results.npz"))


def test_pytorch_is_absent():
    assert find_spec("torch") is None


@pytest.mark.parametrize("program", TOLERANCES)
def test_same_numbers(program, tmp_path):
    (packages,) = HERE.parent.glob(".venv/lib/python*/site-packages")
    ours = results(tmp_path / "ours", program, "-m", "rushlight", "run")
    theirs = results(tmp_path / "theirs", program, "-c", WITH_PYTORCH, packages)
    assert (ours.pop("library"), theirs.pop("library")) == ("rushlight", "torch")
    assert ours.keys() == theirs.keys()
    for name, expected in theirs.items():
        np.testing.assert_allclose(
            ours[name], expected, rtol=0, atol=TOLERANCES[program], err_msg=name, strict=True
        )
