"""Runs one of `programs/` and saves its results.

Usage: run_program.py FAMILY.NAME RESULTS.npz [FOLDER]. With a folder, the PyTorch in it is used.
"""

import sys
from importlib import import_module

import numpy as np


def main(name, output, pytorch_folder=None):
    if pytorch_folder:
        sys.path.append(pytorch_folder)
    import torch

    family, function = name.split(".")
    program = getattr(import_module(f"programs.{family}"), function)
    del sys.argv[1:]  # some libraries read it
    torch.manual_seed(0)
    arrays = {k: v.detach().numpy() if torch.is_tensor(v) else v for k, v in program().items()}
    np.savez(output, is_rushlight=hasattr(torch, "install_as_torch"), **arrays)


if __name__ == "__main__":
    main(*sys.argv[1:])
