"""Installs the `torch` alias in a child process, which finds this file on its PYTHONPATH."""

import os
import sys
from importlib import import_module
from importlib.machinery import SourceFileLoader


def _start() -> None:
    here = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != here]

    # Run by its path, so that a child which never imports `torch` does not load rushlight.
    loader = SourceFileLoader("_rushlight_alias", os.path.join(os.path.dirname(here), "alias.py"))
    alias = type(sys)(loader.name)
    alias.__file__ = loader.path
    loader.exec_module(alias)
    alias.install_finder()

    # Run the sitecustomize that this one hides, if there is one.
    this = sys.modules.pop(__name__)
    try:
        import_module(__name__)
    except ModuleNotFoundError as error:
        if error.name != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, this)


if __name__ == "sitecustomize":
    _start()
