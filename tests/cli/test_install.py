"""`rushlight install`, in a new environment, from a folder of tiny wheels and no index."""

import os
import subprocess
import sys
import venv
from importlib.util import find_spec
from pathlib import Path
from zipfile import ZipFile

import pytest

from rushlight.cli import main
from rushlight.compat import distribution

PROGRAM = """
import importlib.metadata, inspect, pickle, sys
assert "rushlight" not in sys.modules
from functorch import vmap
from functorch.einops import rearrange
from functorch.experimental import replace_all_batch_norm_modules_
from torch.nn import Linear
import torch, rushlight
assert torch is rushlight and Linear is torch.nn.Linear and inspect.getsource(Linear)
assert pickle.loads(pickle.dumps([Linear, torch.add, torch.int8])) == [Linear, torch.add, torch.int8]
assert importlib.metadata.version("torch") == torch.__version__
"""


def write_wheel(folder, name, version, requires=None):
    with ZipFile(folder / f"{name}-{version}-py3-none-any.whl", "w") as wheel:
        info = f"{name}-{version}.dist-info"
        metadata = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
        wheel.writestr(
            f"{info}/METADATA", metadata + f"Requires-Dist: {requires}\n" * bool(requires)
        )
        wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        wheel.writestr(f"{info}/RECORD", "")


@pytest.mark.skipif(sys.platform != "linux", reason="uses the paths of Linux")
def test_install_use_and_undo(tmp_path):
    home, wheels, borrowed = (tmp_path / name for name in ("an env", "wheels", "borrowed"))
    venv.create(home)
    wheels.mkdir()
    borrowed.mkdir()
    for name in distribution._COMPANIONS.replace("-", "_").split():
        write_wheel(wheels, name, "1")
    write_wheel(wheels, "torch", "2.14.0")
    for name in ("vision", "audio"):
        write_wheel(wheels, name, "1", "torch==2.13.0")
        write_wheel(wheels, name, "2", "torch==2.14.0")
    write_wheel(wheels, "sympy", "2")
    (tmp_path / "own.txt").write_text("sympy<2")
    # What rushlight and the installer need of this environment, without its PyTorch.
    for name in ("rushlight", "pip", "platformdirs", "llvmlite", "numpy"):
        (borrowed / name).symlink_to(Path(find_spec(name).origin).parent)
    (tmp_path / "pip").mkdir()
    (tmp_path / "pip/pip.conf").write_text(f"[global]\nconstraint = {tmp_path / 'own.txt'}")
    variables = {k: v for k, v in os.environ.items() if not k.startswith("PIP_")} | {
        "PYTHONPATH": str(borrowed),
        "XDG_CONFIG_HOME": str(tmp_path),
        "PIP_NO_INDEX": "1",
        "PIP_FIND_LINKS": wheels.as_uri(),
    }

    def python(*args):
        command = [home / "bin/python", *args]
        done = subprocess.run(command, cwd=home, env=variables, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr

    def installed():
        return {path.stem for path in home.rglob("*.dist-info")}

    python("-m", "rushlight", "install", "vision")
    assert {"torch-2.13.0+rushlight", "vision-1", "jinja2-1"} < installed()
    python("-c", PROGRAM)
    python("-m", "pip", "install", "--upgrade", "audio", "sympy")
    assert {"torch-2.13.0+rushlight", "audio-1", "sympy-1"} < installed()
    python("-m", "pip", "uninstall", "--yes", "torch")
    assert not [*home.rglob("torch*"), *home.glob("pip.*"), *home.glob("*.txt")]


@pytest.mark.parametrize(
    ("args", "status", "message"),
    [(["timm"], 1, "PyTorch is installed"), (["--target=x", "timm"], 2, "--target=x is not")]
    + [([option, "x", "timm"], 2, f"{option} is not") for option in ("-Ut", "--targ", "--prefi")]
    + [([option], 1, "PyTorch is installed") for option in ("--pre", "-U", "-rtests.txt")],
)
def test_refusals_start_no_installer(args, status, message, capsys, monkeypatch):
    monkeypatch.setattr(subprocess, "Popen", None)
    assert main(["install", *args]) == status
    assert message in capsys.readouterr().err


def test_a_target_in_the_environment_is_refused(capsys, monkeypatch):
    monkeypatch.setattr(subprocess, "Popen", None)
    monkeypatch.setenv("PIP_TARGET", "elsewhere")
    assert main(["install", "timm"]) == 2
    assert "PIP_TARGET is not" in capsys.readouterr().err
