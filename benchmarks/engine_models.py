"""The models of `engines.py`: transformers' own code, with the same random weights in any library."""

import sys
import zlib

import numpy as np
import torch

sys.modules["torchvision"] = None  # transformers would take seconds to import it
import transformers  # noqa: E402
from transformers import initialization  # noqa: E402

_LAYERS = {"num_hidden_layers": 4, "hidden_size": 384, "num_attention_heads": 6}
_TEXT = {"vocab_size": 4096, **_LAYERS}
_TOKENS, _IMAGE = (2, 128), (1, 3, 224, 224)
# The class, its configuration, and its input's shape.
_MODELS = {
    "BERT": ("BertModel", {**_TEXT, "intermediate_size": 1536}, _TOKENS),
    "Llama": ("LlamaModel", {**_TEXT, "intermediate_size": 1024, "use_cache": False}, _TOKENS),
    "ViT": ("ViTModel", {**_LAYERS, "intermediate_size": 1536}, _IMAGE),
    "ConvNeXt": ("ConvNextModel", {"depths": [2, 2, 4, 2]}, _IMAGE),
    "ResNet-50": ("ResNetModel", {}, _IMAGE),
    "MobileNetV2": ("MobileNetV2Model", {}, _IMAGE),
}


class FirstResult(torch.nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, x):
        return self.model(x)[0]


def _values(name, shape):
    """Weights that keep activations near 1, and statistics that are not a batch norm's defaults."""
    values = np.random.default_rng(zlib.crc32(name.encode())).random(shape, np.float32) - 0.5
    if len(shape) > 1:
        return values * np.float32((12 / np.prod(shape[1:])) ** 0.5)
    return values * 0.2 + name.endswith(("weight", "running_var"))


def build(row):
    """The model, in float32 and with no dropout, and its input."""
    random = np.random.default_rng(0)
    if row == "LSTM":
        model, shape = torch.nn.LSTM(256, 256, 2, batch_first=True), (16, 64, 256)
    else:
        name, settings, shape = _MODELS[row]
        kind = getattr(transformers, name)
        config = kind.config_class(**settings)
        config.update({key: 0.0 for key in config.to_dict() if "dropout" in key})
        with initialization.no_init_weights():
            model = kind(config)
    for name, tensor in model.state_dict().items():
        if tensor.is_floating_point():
            tensor.copy_(torch.from_numpy(_values(name, tuple(tensor.shape))))
    x = random.integers(4096, size=shape) if shape == _TOKENS else random.random(shape, np.float32)
    return FirstResult(model), torch.from_numpy(x)


def work(row, dtype, training):
    """A function, and its argument. Training is the forward and the backward pass."""
    model, x = build(row)
    dtype = getattr(torch, dtype)
    model.to(dtype).train(training)

    def infer(x):
        with torch.no_grad():
            return model(x)

    def train(x):
        model.zero_grad()
        out = model(x)
        out.float().square().mean().backward()
        return out.detach()

    return train if training else infer, x.to(dtype) if x.is_floating_point() else x
