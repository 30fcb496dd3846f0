"""Writes docs/api.md, the index of public names. Run `python tools/api_index.py` after adding one."""

import importlib
import inspect
import textwrap
from pathlib import Path

import rushlight

PAGE = Path(__file__).parents[1] / "docs/api.md"
MODULES = """
    linalg fft special signal.windows masked sparse autograd autograd.forward_ad autograd.functional
    nn nn.functional nn.init nn.utils
    nn.utils.prune nn.utils.rnn nn.attention.bias optim optim.lr_scheduler distributions
    utils.data serialization cuda distributed
    library profiler futures testing utils.benchmark
"""
INTRODUCTION = """\
# API index

Every name here takes PyTorch's arguments; `help()` shows them. `name(_)` means that `name_` works in
place. What is not listed is not provided. `tools/api_index.py` writes this page.
"""


def is_own(value):
    return getattr(value, "__module__", "rushlight").startswith(
        "rushlight"
    ) and not inspect.ismodule(value)


def is_declared_in(module, value):
    """Without an `__all__`, leave out what a module imported from the layers below for its own use."""
    home = getattr(value, "__module__", "")
    return callable(value) and (home == "rushlight" or home.startswith(module.__name__))


def names_of(module):
    if "__all__" in vars(module):
        return module.__all__
    own = [
        name for name in dir(module) if not name.startswith("_") and is_own(getattr(module, name))
    ]
    return [
        name for name in own if module is rushlight or is_declared_in(module, getattr(module, name))
    ]


def section(title, names):
    names = {name for name in names if not name.startswith("_")}
    plain = [name for name in names if not (name.endswith("_") and name[:-1] in names)]
    listed = [
        f"`{name}{'(_)' * (f'{name}_' in names)}`"
        for name in sorted(plain, key=lambda n: (n.lower(), n))
    ]
    return f"## {title}\n\n{textwrap.fill(', '.join(listed), 100)}\n"


def page():
    sections = [section("rushlight", names_of(rushlight)), section("Tensor", dir(rushlight.Tensor))]
    for name in MODULES.split():
        sections.append(section(name, names_of(importlib.import_module(f"rushlight.{name}"))))
    return "\n".join([INTRODUCTION, *sections])


if __name__ == "__main__":
    PAGE.write_text(page())
