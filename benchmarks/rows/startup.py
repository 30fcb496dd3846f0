"""Whole processes: each statement starts Python and waits for it to exit."""

import compileall
import os
import subprocess
import sys
import tempfile

from row import Row

FIRST_STEP = """
torch.manual_seed(0)
nn = torch.nn
model = nn.Sequential(nn.Linear(4, 100), nn.ReLU(), nn.Linear(100, 100), nn.ReLU(), nn.Linear(100, 2))
optimizer = torch.optim.Adam(model.parameters())
loss = nn.functional.mse_loss(model(torch.randn(64, 4)), torch.randn(64, 2))
loss.backward()
optimizer.step()
print(loss.item())
"""


def setup(torch):
    if torch.__package__ == "rushlight":  # pip compiled PyTorch's bytecode, but not a checkout's
        compileall.compile_dir(torch.__path__[0], quiet=2)

    def process(program="", **variables):
        command = [sys.executable, "-c", f"import {torch.__package__} as torch\n{program}"]
        return float(subprocess.check_output(command, env=os.environ | variables) or 0)

    def with_empty_cache(program):
        with tempfile.TemporaryDirectory() as cache:
            return process(program, RUSHLIGHT_CACHE_DIR=cache)

    return {"process": process, "with_empty_cache": with_empty_cache, "FIRST_STEP": FIRST_STEP}


ROWS = [
    Row("Start-up", "process()", setup, "import"),
    Row("Start-up", "process(FIRST_STEP)", setup, "first optimizer step, warm kernel cache"),
    Row(
        "Start-up",
        "with_empty_cache(FIRST_STEP)",
        setup,
        "first optimizer step, empty kernel cache",
    ),
]
