"""Whole models with random weights, for benchmarks and tests.

This is ordinary PyTorch. It runs on rushlight under `rushlight run` or `install_as_torch()`.
"""

from itertools import pairwise

import torch
from torch import nn
from torch.nn import functional


def mlp(sizes=(784, 512, 256, 10)):
    layers = [layer for pair in pairwise(sizes) for layer in (nn.Linear(*pair), nn.ReLU())]
    return nn.Sequential(*layers[:-1])


def cnn(classes=10):
    """For 3×32×32 images."""
    layers = []
    for inputs, outputs in pairwise((3, 32, 64, 128)):
        convolution = nn.Conv2d(inputs, outputs, 3, padding=1)
        layers += [convolution, nn.BatchNorm2d(outputs), nn.ReLU(), nn.MaxPool2d(2)]
    head = [nn.Linear(128 * 4 * 4, 128), nn.ReLU(), nn.Dropout(0.25), nn.Linear(128, classes)]
    return nn.Sequential(*layers, nn.Flatten(), *head)


def _normalised_convolution(inputs, outputs, size, stride=1):
    convolution = nn.Conv2d(inputs, outputs, size, stride, padding=size // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs))


class Residual(nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        stride = outputs // inputs
        self.first = _normalised_convolution(inputs, outputs, 3, stride)
        self.second = _normalised_convolution(outputs, outputs, 3)
        self.shortcut = (
            nn.Identity() if stride == 1 else _normalised_convolution(inputs, outputs, 1, stride)
        )
        self.relu = nn.ReLU(inplace=True)

    def forward(self, x):
        y = self.second(self.relu(self.first(x)))
        y += self.shortcut(x)
        return self.relu(y)


def resnet18(classes=1000):
    stem = [_normalised_convolution(3, 64, 7, 2), nn.ReLU(inplace=True), nn.MaxPool2d(3, 2, 1)]
    blocks = [Residual(*pair) for pair in pairwise((64, 64, 64, 128, 128, 256, 256, 512, 512))]
    head = [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(512, classes)]
    return nn.Sequential(*stem, *blocks, *head)


class Bottleneck(nn.Module):
    def __init__(self, inputs, width, stride):
        super().__init__()
        self.narrow = _normalised_convolution(inputs, width, 1)
        self.middle = _normalised_convolution(width, width, 3, stride)
        self.widen = _normalised_convolution(width, 4 * width, 1)
        keeps = inputs == 4 * width
        self.shortcut = (
            nn.Identity() if keeps else _normalised_convolution(inputs, 4 * width, 1, stride)
        )
        self.relu = nn.ReLU(inplace=True)

    def forward(self, x):
        y = self.widen(self.relu(self.middle(self.relu(self.narrow(x)))))
        y += self.shortcut(x)
        return self.relu(y)


def resnet50(classes=1000):
    layers = [_normalised_convolution(3, 64, 7, 2), nn.ReLU(inplace=True), nn.MaxPool2d(3, 2, 1)]
    inputs = 64
    for width, count in ((64, 3), (128, 4), (256, 6), (512, 3)):
        layers.append(Bottleneck(inputs, width, 1 if width == 64 else 2))
        inputs = 4 * width
        layers += [Bottleneck(inputs, width, 1) for _ in range(count - 1)]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(inputs, classes))


class LSTMLanguageModel(nn.Module):
    """Tokens (batch, time) to scores for each next token, one row a token."""

    def __init__(self, vocabulary=2000, width=256, layers=2, dropout=0.2):
        super().__init__()
        self.embedding = nn.Embedding(vocabulary, width)
        self.lstm = nn.LSTM(width, width, layers, batch_first=True, dropout=dropout)
        self.head = nn.Linear(width, vocabulary)

    def forward(self, tokens):
        states, _ = self.lstm(self.embedding(tokens))
        return self.head(states).flatten(0, 1)


class TransformerLanguageModel(nn.Module):
    """Tokens (batch, time) to scores for each next token, one row a token."""

    def __init__(self, vocabulary=2000, width=256, layers=4, heads=4, context=128, dropout=0.1):
        super().__init__()
        self.embedding = nn.Embedding(vocabulary, width)
        self.positions = nn.Parameter(0.02 * torch.randn(context, width))
        layer = nn.TransformerEncoderLayer(width, heads, 4 * width, dropout, batch_first=True)
        self.encoder = nn.TransformerEncoder(layer, layers)
        self.head = nn.Linear(width, vocabulary)
        self.register_buffer("mask", nn.Transformer.generate_square_subsequent_mask(context))

    def forward(self, tokens):
        length = tokens.size(1)
        x = self.embedding(tokens) + self.positions[:length]
        return self.head(self.encoder(x, self.mask[:length, :length], is_causal=True)).flatten(0, 1)


def _split_heads(x, heads):
    return x.view(*x.shape[:2], heads, -1).transpose(1, 2)


def _join_heads(x):
    return x.transpose(1, 2).reshape(x.size(0), x.size(2), -1)


class BertLayer(nn.Module):
    def __init__(self, width, heads):
        super().__init__()
        self.heads = heads
        self.query, self.key, self.value, self.mix = (nn.Linear(width, width) for _ in range(4))
        self.up, self.down = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)
        self.first_norm, self.second_norm = (nn.LayerNorm(width, 1e-12) for _ in range(2))

    def forward(self, x, mask):
        parts = [_split_heads(part(x), self.heads) for part in (self.query, self.key, self.value)]
        attended = functional.scaled_dot_product_attention(*parts, attn_mask=mask)
        x = self.first_norm(self.mix(_join_heads(attended)) + x)
        return self.second_norm(self.down(functional.gelu(self.up(x))) + x)


class MiniLM(nn.Module):
    """A sentence encoder with all-MiniLM-L6-v2's sizes. `present` is False at padding."""

    def __init__(self, vocabulary=30522, width=384, layers=6, heads=12, context=512):
        super().__init__()
        self.words, self.positions, self.segments = (
            nn.Embedding(count, width) for count in (vocabulary, context, 2)
        )
        self.norm = nn.LayerNorm(width, 1e-12)
        self.layers = nn.ModuleList(BertLayer(width, heads) for _ in range(layers))

    def forward(self, tokens, present):
        x = self.words(tokens) + self.segments(torch.zeros_like(tokens))
        x = self.norm(x + self.positions(torch.arange(tokens.size(1))))
        for layer in self.layers:
            x = layer(x, present[:, None, None])
        weights = present.unsqueeze(2).float()
        return functional.normalize((x * weights).sum(1) / weights.sum(1))


class Projection(nn.Module):
    """A linear layer whose weight is (inputs, outputs), as in GPT-2's checkpoints."""

    def __init__(self, inputs, outputs):
        super().__init__()
        self.weight = nn.Parameter(0.02 * torch.randn(inputs, outputs))
        self.bias = nn.Parameter(torch.zeros(outputs))

    def forward(self, x):
        return torch.addmm(self.bias, x.flatten(0, 1), self.weight).view(*x.shape[:2], -1)


class GPT2Block(nn.Module):
    def __init__(self, width, heads):
        super().__init__()
        self.heads = heads
        self.first_norm, self.second_norm = nn.LayerNorm(width), nn.LayerNorm(width)
        self.to_heads, self.mix = Projection(width, 3 * width), Projection(width, width)
        self.up, self.down = Projection(width, 4 * width), Projection(4 * width, width)

    def forward(self, x, past):
        parts = self.to_heads(self.first_norm(x)).chunk(3, 2)
        query, key, value = (_split_heads(part, self.heads) for part in parts)
        if past:
            key, value = torch.cat([past[0], key], 2), torch.cat([past[1], value], 2)
        attended = functional.scaled_dot_product_attention(query, key, value, is_causal=not past)
        x = x + self.mix(_join_heads(attended))
        hidden = functional.gelu(self.up(self.second_norm(x)), approximate="tanh")
        return x + self.down(hidden), (key, value)


class GPT2(nn.Module):
    """A decoder with distilgpt2's sizes. It takes a prompt, or one token and the cache so far."""

    def __init__(self, vocabulary=50257, width=768, layers=6, heads=12, context=1024):
        super().__init__()
        self.words, self.positions = (
            nn.Embedding.from_pretrained(0.02 * torch.randn(count, width), freeze=False)
            for count in (vocabulary, context)
        )
        self.blocks = nn.ModuleList(GPT2Block(width, heads) for _ in range(layers))
        self.norm = nn.LayerNorm(width)

    def forward(self, tokens, cache=None):
        """Scores for the next token, and each block's keys and values."""
        seen = cache[0][0].size(2) if cache else 0
        x = self.words(tokens) + self.positions(torch.arange(seen, seen + tokens.size(1)))
        grown = []
        for index, block in enumerate(self.blocks):
            x, pair = block(x, cache[index] if cache else None)
            grown.append(pair)
        return functional.linear(self.norm(x[:, -1]), self.words.weight), grown


def training_step(model, optimizer, inputs, labels):
    optimizer.zero_grad()
    loss = functional.cross_entropy(model(inputs), labels)
    loss.backward()
    optimizer.step()
    return loss
