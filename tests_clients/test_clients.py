"""Libraries written for PyTorch give its numbers without it. Run by `make test-clients`."""

import ast
import os
import subprocess
import sys
from importlib.metadata import distributions, version
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

HERE = Path(__file__).parent
# The reference is this same environment, with the development one's PyTorch added.
PYTORCH_VENV = Path(os.environ.get("PYTORCH_VENV", HERE.parent / ".venv"))
# After `rushlight install`, plain `python` is enough.
LAUNCHER = () if find_spec("torch") else ("-m", "rushlight", "run")


def declared_programs():
    """Each function under `@program(...)`, found by reading the files, as importing them is slow."""
    for file in sorted(HERE.glob("programs/*.py")):
        for function in ast.parse(file.read_text(encoding="utf-8")).body:
            for call in getattr(function, "decorator_list", ()):
                if isinstance(call, ast.Call) and ast.unparse(call.func) == "program":
                    options = {each.arg: ast.literal_eval(each.value) for each in call.keywords}
                    name = f"{file.stem}.{function.name}"
                    marks = [pytest.mark.quick] if options.get("quick") else []
                    if "needs" in options and not find_spec(options["needs"]):
                        marks.append(pytest.mark.skip(f"needs {options['needs']}"))
                    yield pytest.param(name, options["tolerance"], id=name, marks=marks)


def results(folder, *arguments):
    folder.mkdir()
    done = subprocess.run([sys.executable, *arguments], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
    return dict(np.load(folder / "results.npz"))


@pytest.mark.quick
def test_pytorch_is_absent():
    assert version("torch").endswith("+rushlight")
    assert not [each.name for each in distributions() if each.name.startswith("nvidia-cu")]


@pytest.mark.parametrize(("program", "tolerance"), list(declared_programs()))
def test_same_numbers(program, tolerance, tmp_path):
    (packages,) = PYTORCH_VENV.glob("lib/python*/site-packages")
    command = HERE / "run_program.py", program, "results.npz"
    ours = results(tmp_path / "ours", *LAUNCHER, *command)
    theirs = results(tmp_path / "theirs", *command, packages)
    assert ours.pop("is_rushlight") and not theirs.pop("is_rushlight")
    assert ours.keys() == theirs.keys()
    for name, expected in theirs.items():
        np.testing.assert_allclose(
            ours[name], expected, rtol=0, atol=tolerance, err_msg=name, strict=True
        )
