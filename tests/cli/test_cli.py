"""`rushlight run` does what `python` does, except that `torch` means rushlight."""

import multiprocessing
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from packaging.version import Version

import rushlight

DQN = str(Path(__file__).parents[2] / "examples/dqn.py")
RUN = ("-m", "rushlight", "run")


def python(*args, cwd=None, **variables):
    done = subprocess.run(
        [sys.executable, *args], cwd=cwd, env=os.environ | variables, capture_output=True, text=True
    )
    return done.returncode, done.stdout, done.stderr


def output(*args, **options):
    status, printed, errors = python(*args, **options)
    assert status == 0, errors
    return printed


SURROUNDINGS = """
import atexit, sys
atexit.register(lambda: print(sys.modules["__main__"].marker))
marker = "still main"
print(__name__, sys.argv, sys.path, __package__, globals().get("__file__"), sorted(globals()))
"""


@pytest.mark.parametrize(
    "args",
    [
        ["app/__main__.py", "--help", "-m", "x y"],
        ["-m", "app", "--version"],
        ["app"],
        ["-c", SURROUNDINGS, "1"],
        ["-m", "missing"],
    ],
    ids=["script", "module", "directory", "code", "missing module"],
)
def test_program_sees_what_python_shows_it(tmp_path, args):
    (tmp_path / "app").mkdir()
    (tmp_path / "app/__init__.py").touch()
    (tmp_path / "app/__main__.py").write_text(SURROUNDINGS)
    assert python(*RUN, *args, cwd=tmp_path) == python(*args, cwd=tmp_path)


@pytest.mark.parametrize(
    "source",
    [
        "raise SystemExit(3)",
        "raise SystemExit('text')",
        "def f():\n    1 / 0\ntry:\n    f()\nfinally:\n    [][0]",
        "raise KeyboardInterrupt",
        "def (",
    ],
)
def test_program_ends_as_under_python(tmp_path, source):
    (tmp_path / "script.py").write_text(source)
    assert python(*RUN, "script.py", cwd=tmp_path) == python("script.py", cwd=tmp_path)


@pytest.mark.parametrize(
    "args", [[], ["walk"], ["run"], ["run", "-m"], ["run", "-x"], ["run", "no.py"]]
)
def test_mistakes_exit_with_a_message(args, capsys):
    from rushlight.cli import main

    assert main(args) == 2
    assert "rushlight: " in capsys.readouterr().err


def test_versions():
    assert output("-m", "rushlight", "--version") == f"rushlight {rushlight.version.release}\n"
    version = rushlight.__version__
    assert Version(version).public == "2.13.0" and Version(version).local
    assert "2.8" < version < "2.100" and version >= (2, 13) and version > Version("2.13.0rc1")
    assert version == str(version) != "nonsense" and version in {str(version)}


ALIAS = """
import importlib.metadata, importlib.util, sys
import pytest

assert importlib.util.find_spec("torch").name == "torch"
import torch.nn.functional as F
import torch, rushlight
from torch.autograd.gradcheck import GradcheckError

assert torch is rushlight and F is rushlight.nn.functional is sys.modules["torch.nn.functional"]
assert (torch.__name__, torch.__spec__.name, F.__spec__.name) == ("torch", "rushlight", F.__name__)
assert callable(torch.autograd.gradcheck)
assert importlib.metadata.version("torch") == torch.__version__
assert importlib.util.find_spec("torch.testing_internals") is None
with pytest.raises(ImportError, match="torch._functorch"):
    import torch._functorch.config
"""


def test_alias(tmp_path):
    output(*RUN, "-c", ALIAS, cwd=tmp_path)


CHILDREN = """
import multiprocessing, subprocess, sys
import torch

def report():
    print(torch.__package__, sys.customized, flush=True)

if __name__ == "__main__":
    for method in multiprocessing.get_all_start_methods():
        child = multiprocessing.get_context(method).Process(target=report)
        child.start()
        child.join()
    subprocess.run([sys.executable, "-c", "import script; script.report()"], check=True)
"""


def test_children_have_the_alias_and_their_own_sitecustomize(tmp_path):
    (tmp_path / "script.py").write_text(CHILDREN)
    (tmp_path / "site").mkdir()
    (tmp_path / "site/sitecustomize.py").write_text("import sys; sys.customized = True")
    search = os.pathsep.join(map(str, [tmp_path / "site", Path(rushlight.__file__).parents[1]]))
    printed = output(*RUN, "script.py", cwd=tmp_path, PYTHONPATH=search)
    assert printed == "rushlight True\n" * (len(multiprocessing.get_all_start_methods()) + 1)


def test_install_as_torch():
    program = """
import rushlight, subprocess, sys
rushlight.install_as_torch()
import torch
rushlight.install_as_torch()
assert torch is rushlight and "importlib.metadata" not in sys.modules
child = "import sys; assert 'rushlight' not in sys.modules; import torch; print(torch.__package__)"
subprocess.run([sys.executable, "-c", child], check=True)
"""
    assert output("-c", program) == "rushlight\n"


def test_threads_import_torch_at_once():
    program = """
from concurrent.futures import ThreadPoolExecutor
def size(_):
    import torch
    return torch.Size([1]).numel()
print(sum(ThreadPoolExecutor(4).map(size, range(4))))
"""
    assert output(*RUN, "-c", program) == "4\n"


def test_install_as_torch_refuses_after_pytorch():
    import torch  # noqa: F401

    with pytest.raises(RuntimeError, match="already imported"):
        rushlight.install_as_torch()


def test_dqn_has_the_same_losses_under_both_libraries():
    ours, theirs = (
        [*map(float, output(*runner, DQN, "--seed", "1", "--losses", "100").split())]
        for runner in (RUN, ())
    )
    assert len(ours) == 100
    np.testing.assert_allclose(ours, theirs, rtol=1e-3)


def test_dqn_fails_if_it_does_not_learn():
    status, _, errors = python(*RUN, DQN, "--steps", "50")
    assert status == 1 and "mean return was" in errors
