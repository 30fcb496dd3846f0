"""Translates between our classes and functions and the paths by which PyTorch's files name them."""

from __future__ import annotations

from _compat_pickle import IMPORT_MAPPING, NAME_MAPPING
from functools import cache, partial, reduce
from importlib import import_module
from typing import Any

import rushlight
from rushlight.core import devices
from rushlight.core.tensor import Tensor

# The files in `torch.nn.modules`, by the words that give away their classes. The first match wins.
_LAYER_FILES = {
    "adaptive": "AdaptiveLogSoftmax",
    "loss": "Loss",
    "pooling": "Pool Unpool",
    "dropout": "Dropout",
    "batchnorm": "BatchNorm",
    "instancenorm": "InstanceNorm",
    "normalization": "Norm LRN",
    "padding": "Pad",
    "conv": "Conv",
    "rnn": "RNN GRU LSTM",
    "transformer": "Transformer",
    "sparse": "Embedding",
    "upsampling": "Upsampl",
    "linear": "Linear Bilinear Identity",
    "container": "Container Dict List Sequential",
    "distance": "Similarity Distance",
    "flatten": "Flatten Unflatten",
    "fold": "Fold Unfold",
    "channelshuffle": "ChannelShuffle",
    "pixelshuffle": "Pixel",
    "activation": "LU Attention Hard Mish Sigmoid Soft Tanh Threshold",
}
_INTERNAL = ("", "core", "engine", "sparse")  # their files have no counterparts in PyTorch
_PUBLIC = ("", ".linalg", ".fft", ".special", ".sparse", ".nn.init")
_PATHS = {
    "Adafactor": ("torch.optim", "Adafactor"),
    "Muon": ("torch.optim", "Muon"),
    "LinearCrossEntropyOptions": (
        "torch.nn.modules.linear_cross_entropy_options",
        "LinearCrossEntropyOptions",
    ),
    "Generator": ("torch._C", "Generator"),
    "_get_layout": ("torch.serialization", "_get_layout"),
    "_rebuild_from_type_v2": ("torch._tensor", "_rebuild_from_type_v2"),
}
_NATIVE = {"_VariableFunctionsClass": rushlight, "TensorBase": Tensor, "_TensorBase": Tensor}
_MOVED = {
    "torch._tensor": "torch._utils",
    "torch._C._nn": "torch.nn.functional",
    **{f"torch._C._{name}": f"torch.{name}" for name in ("fft", "linalg", "special")},
}


def _get_layout(name: str) -> devices.layout:
    found = getattr(devices, name.removeprefix("torch."), None)
    if not isinstance(found, devices.layout):
        raise NotImplementedError(f"load: rushlight has no layout {name[:40]!r}")
    return found


def modern(module: str, name: str) -> tuple[str, str]:
    """Protocol 2 spells the standard library as Python 2 did."""
    return NAME_MAPPING.get((module, name)) or (IMPORT_MAPPING.get(module, module), name)


def is_ours(obj: Any) -> bool:
    return str(getattr(obj, "__module__", "")).partition(".")[0] == "rushlight"


def path_of(obj: Any) -> tuple[str, str]:
    """The module and the name that stand for a class or a function in a file."""
    return _torch_path(obj) if is_ours(obj) else (obj.__module__, obj.__qualname__)


@cache
def _torch_path(obj: Any) -> tuple[str, str]:
    module, name = obj.__module__.removeprefix("rushlight"), obj.__name__
    if name in _PATHS:
        return _PATHS[name]
    if module.startswith(".nn.modules.") and isinstance(obj, type) and not name.startswith("_"):
        for file, words in _LAYER_FILES.items():
            if any(word in name for word in words.split()):
                return f"torch.nn.modules.{file}", name
    is_public_function = not isinstance(obj, type) and module != "._utils"
    if is_public_function or module[1:].partition(".")[0] in _INTERNAL:
        for home in _PUBLIC if isinstance(obj, type) else (".nn.functional", *_PUBLIC):
            members = vars(reduce(getattr, home.split(".")[1:], rushlight))
            for public in (name, *members):
                if members.get(public) is obj and (public == name or public[0] != "_"):
                    return f"torch{home}", public
        if getattr(Tensor, name, None) is obj:
            return "torch", f"Tensor.{name}"
    return f"torch{module}", obj.__qualname__


def _result(cls: type, items: Any, hidden: Any = None) -> Any:
    """PyTorch pickles a named result with a dict of hidden fields, which is empty."""
    return cls(items)


def find(module: str, name: str) -> Any:
    """What a path in PyTorch means here. A package answers for files of its that we lack."""
    if module == "torch._C" and name in _NATIVE:
        return _NATIVE[name]
    home = "rushlight" + _MOVED.get(module, module).removeprefix("torch")
    while home:
        try:
            found: Any = reduce(getattr, name.split("."), import_module(home))
        except (ModuleNotFoundError, AttributeError):
            home = home.rpartition(".")[0]
            if home == "rushlight" and module.count(".") > 1:  # `torch.a.b.f` is not `torch.f`
                break
        else:
            return partial(_result, found) if module == "torch.return_types" else found
    raise NotImplementedError(f"load: the file needs {module}.{name}, which rushlight lacks")
