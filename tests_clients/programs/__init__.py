"""Uses of other libraries, a file a family. Each runs once on PyTorch and once on rushlight.

A program is a function under `@program(...)` that returns a dict of tensors, arrays or numbers. It
starts in an empty folder, after `torch.manual_seed(0)`, and imports its library itself.
"""

from pathlib import Path

ROOT = Path(__file__).parents[2]


def program(*, tolerance, quick=False, needs=None):
    """Declare a program. Write literal values: the tests read them without importing the file.

    `tolerance` is the largest absolute difference from PyTorch's results. A `quick` program takes
    seconds and downloads nothing, so CI runs it. It is skipped without the module that it `needs`.
    """
    return lambda function: function
