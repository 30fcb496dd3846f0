"""The training steps that `gpu_check.py` times and `gpu_counts.py` counts. This is ordinary PyTorch.

Each is made from `wrap`, which is `torch.compile` or leaves a function as it is, and `small`, for a
size that the simulator can run. It must be made and run with the GPU as the default device.
"""

import random
import runpy
from functools import partial
from pathlib import Path

import models
import numpy as np
import torch
from torch import nn
from torch.nn import functional


def dqn_agent():
    """The example's agent, with a full memory."""
    agent = runpy.run_path(str(Path(__file__).parents[1] / "examples" / "dqn.py"))["Agent"](4, 2)
    states = np.random.default_rng(0).standard_normal((201, 4), np.float32)
    agent.memory += [(states[at], at % 2, 1.0, states[at + 1], 0.0) for at in range(200)]
    random.seed(0)
    return agent


def dqn(wrap, small):
    agent = dqn_agent()
    agent.update = wrap(agent.update)
    return agent.learn


def _step(wrap, model, optimizer, inputs, rows):
    return partial(wrap(models.training_step), model, optimizer, inputs, torch.randint(10, (rows,)))


def transformer(wrap, small):
    batch, length, *sizes = (2, 16, 50, 32, 1) if small else (64, 128)
    model, tokens = models.TransformerLanguageModel(*sizes), torch.randint(50, (batch, length))
    return _step(wrap, model, torch.optim.AdamW(model.parameters()), tokens, batch * length)


def cnn(wrap, small):
    model, (batch, side) = models.cnn(), (2, 4) if small else (128, 32)
    if small:
        model = nn.Sequential(*model[:4], nn.Flatten(), nn.Linear(128, 10))
    images = torch.randn(batch, 3, side, side)
    return _step(wrap, model, torch.optim.AdamW(model.parameters()), images, batch)


class Autocast(nn.Sequential):
    def forward(self, x):
        with torch.autocast("cuda", torch.bfloat16):
            return super().forward(x).float()


def resnet50(wrap, small):
    """Under autocast, with its channels last. The small one has two of its blocks."""
    if small:
        blocks = models.Bottleneck(3, 4, 2), models.Bottleneck(16, 4, 1)
        model = Autocast(*blocks, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(16, 10))
    else:
        model = Autocast(*models.resnet50())
    batch, side = (4, 8) if small else (64, 224)
    images = torch.randn(batch, 3, side, side).contiguous(memory_format=torch.channels_last)
    model.to(memory_format=torch.channels_last)
    return _step(wrap, model, torch.optim.SGD(model.parameters(), 0.001, 0.9), images, batch)


class LlamaLayer(nn.Module):
    """Four of the query's heads share each key and value."""

    def __init__(self, width, heads):
        super().__init__()
        linear, self.heads = partial(nn.Linear, bias=False), heads
        self.query, self.key, self.value = (linear(width, width // n) for n in (1, 4, 4))
        self.mix, self.down = linear(width, width), linear(3 * width, width)
        self.gate, self.up = (linear(width, 3 * width) for _ in range(2))
        self.first_norm, self.second_norm = (nn.RMSNorm(width, 1e-5) for _ in range(2))

    def forward(self, x, cos, sin):
        def rotated(heads):
            low, high = heads.chunk(2, -1)
            return heads * cos + torch.cat([-high, low], -1) * sin

        normal = self.first_norm(x)
        query, key, value = (
            part(normal).unflatten(2, (-1, cos.size(1))).transpose(1, 2)
            for part in (self.query, self.key, self.value)
        )
        attended = functional.scaled_dot_product_attention(
            rotated(query), rotated(key), value, is_causal=True, enable_gqa=True
        )
        x = x + self.mix(attended.transpose(1, 2).flatten(2))
        normal = self.second_norm(x)
        return x + self.down(functional.silu(self.gate(normal)) * self.up(normal))


class Llama(nn.Module):
    def __init__(self, length, vocabulary, width, layers, heads):
        super().__init__()
        self.words, self.norm = nn.Embedding(vocabulary, width), nn.RMSNorm(width, 1e-5)
        self.layers = nn.ModuleList(LlamaLayer(width, heads) for _ in range(layers))
        self.head = nn.Linear(width, vocabulary, bias=False)
        rates = 10_000 ** -(torch.arange(0, width // heads, 2) / (width // heads))
        angles = torch.outer(torch.arange(length).float(), rates).repeat(1, 2)
        self.register_buffer("cos", angles.cos())
        self.register_buffer("sin", angles.sin())

    def forward(self, tokens):
        x = self.words(tokens)
        for layer in self.layers:
            x = layer(x, self.cos, self.sin)
        return self.head(self.norm(x)).flatten(0, 1).float()


def llama(wrap, small):
    """113 million parameters, all in bfloat16, on four sequences of 1,024 tokens."""
    batch, length, *sizes = (2, 16, 50, 32, 1, 4) if small else (4, 1024, 8192, 1024, 8, 16)
    model, tokens = Llama(length, *sizes).bfloat16(), torch.randint(sizes[0], (batch, length))
    return _step(wrap, model, torch.optim.AdamW(model.parameters()), tokens, batch * length)


STEPS = {"DQN": dqn, "Transformer": transformer, "CNN": cnn, "ResNet-50": resnet50, "Llama": llama}
FORMS = {"eager": lambda function: function, "compiled": partial(torch.compile, fullgraph=True)}


def warm_up(small):
    """The calls after which a compiled step has all its CUDA graphs."""
    return 7 if small else 12
