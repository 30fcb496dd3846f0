"""Runs one of `programs/` and saves its results.

Usage: run_program.py FAMILY.NAME RESULTS.npz [FOLDER]. With a folder, the PyTorch in it is used.
With COMPILE_MODULES=1 in the environment, rushlight compiles the modules and optimizers that it calls.
"""

import atexit
import os
import shutil
import sys
import tempfile
from importlib import import_module
from pathlib import Path

import numpy as np


def borrow_pytorch(packages):
    """Put PyTorch, and nothing else of its environment, before the `torch` that means rushlight."""
    folder = tempfile.mkdtemp(prefix="pytorch-")
    atexit.register(shutil.rmtree, folder)
    for pattern in ("torch", "torch-*", "torch.libs", "torchgen", "functorch", "triton", "nvidia"):
        for found in Path(packages).resolve().glob(pattern):
            Path(folder, found.name).symlink_to(found)
    sys.path.insert(0, folder)
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [folder, os.getenv("PYTHONPATH")]))


def let_torchvision_load(torch):
    """PyPI's torchvision has no operators beside PyTorch's CPU build, yet its import needs two."""
    if torch.version.cuda is None and sys.platform == "linux":
        for name in ("nms", "qnms"):
            schema = "(Tensor dets, Tensor scores, float iou_threshold) -> Tensor"
            torch.library.define(f"torchvision::{name}", schema)


def in_parts(program):
    from rushlight.engine.capture import calls, parts

    return calls.run_with(False, parts.Parts(), program, (), {})


def main(name, output, pytorch_folder=None):
    if pytorch_folder:
        borrow_pytorch(pytorch_folder)
    import torch

    if pytorch_folder:
        let_torchvision_load(torch)
    family, function = name.split(".")
    program = getattr(import_module(f"programs.{family}"), function)
    del sys.argv[1:]  # some libraries read it
    torch.manual_seed(0)
    is_compiled = os.getenv("COMPILE_MODULES") and not pytorch_folder
    results = in_parts(program) if is_compiled else program()
    arrays = {k: v.detach().numpy() if torch.is_tensor(v) else v for k, v in results.items()}
    np.savez(output, is_rushlight=hasattr(torch, "install_as_torch"), **arrays)


if __name__ == "__main__":
    main(*sys.argv[1:])
