"""A name that rushlight lacks says so, in a way that probes for it still work."""

import subprocess
import sys
from importlib.util import find_spec

import pytest

import rushlight
from rushlight.compat import absent_methods

MODULES = "amp cuda fft fx.experimental hub linalg nn nn.functional nn.init optim.adam random "
MODULES += "functional return_types utils._pytree utils.data utils.data.distributed"
USES = ["import {top}{module}; {top}{module}.{name}", "import {top}{module}.{name}"]
USES += ["from {top}{module} import {name}", "from {top}{module}.{name} import deeper"]


@pytest.mark.parametrize("module", ["", *(f".{each}" for each in MODULES.split())])
def test_modules(module):
    for use in USES:
        with pytest.raises(ImportError if ";" not in use else AttributeError) as caught:
            exec(use.format(top="rushlight", module=module, name="absent"), {})
        assert str(caught.value) == f"rushlight does not have torch{module}.absent"
    assert find_spec(f"rushlight{module}.absent") is None


ALIASED = f"""
from importlib.util import find_spec
for module in ("", ".nn", ".nn.init", ".fx"):
    for use in {USES}:
        try:
            exec(use.format(top="torch", module=module, name="absent"))
        except (AttributeError, ImportError) as error:
            print(str(error).replace(module, ""))
    assert find_spec(f"torch{{module}}.absent") is None
"""


def test_modules_under_the_alias():
    command = [sys.executable, "-m", "rushlight", "run", "-c", ALIASED]
    printed = subprocess.check_output(command, text=True)
    assert printed == "rushlight does not have torch.absent\n" * 16


def test_tensor_members():
    import torch

    listed = dir(rushlight.Tensor)
    assert all(hasattr(rushlight.Tensor, name) for name in listed)
    lacking = {name for name in dir(torch.Tensor) if name[:2] != "__"} - set(listed)
    assert "to_mkldnn" in lacking and not set(absent_methods._NAMES.split()) & set(listed)
    for owner in (rushlight.Tensor, rushlight.ones(1), rushlight.nn.Parameter()):
        for name in lacking:
            with pytest.raises(
                AttributeError, match=f"^rushlight does not have torch.Tensor.{name}$"
            ):
                getattr(owner, name)


def test_programs_may_supply_an_absent_member():
    class Mine(rushlight.Tensor):
        def to_mkldnn(self):
            return 1

    tensor = rushlight.ones(1).as_subclass(Mine)
    tensor.name = "weight"
    assert (tensor.to_mkldnn(), tensor.name, type(Mine)) == (1, "weight", type)


def test_settings_of_absent_features():
    assert rushlight.backends.cudnn.conv.fp32_precision == "none"
    with pytest.raises(AttributeError, match=r"does not have torch.compiler.config.absent$"):
        _ = rushlight.compiler.config.absent


def test_hints_return_an_empty_container():
    empty = rushlight.nn.Sequential()
    assert rushlight.compiler.allow_in_graph(fn=empty) is empty


def test_symbolic_extremes_promote_to_float():
    found = rushlight.sym_max(3, 2.0), rushlight.sym_min(1, 2.0), rushlight.sym_max(3, 2)
    assert repr(found) == "(3.0, 1.0, 3)"
