"""rushlight's own version, and the facts that programs read from `torch.version`."""

from rushlight import torch_version

release = "0.1.0"

__version__ = str(torch_version.__version__)
debug = False
git_version = "unknown"
cuda: str | None = None
hip: str | None = None
rocm: str | None = None
xpu: str | None = None
