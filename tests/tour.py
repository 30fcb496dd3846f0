"""Runs one of each kind of kernel, forward and backward, and prints a number for each result."""

import sys

import numpy as np


def results(torch):
    nn, functional = torch.nn, torch.nn.functional
    torch.manual_seed(0)
    x, index = torch.randn(130, 301), torch.randint(130, (70,))
    yield from (
        x.exp(),
        x.tanh(),
        x.sin(),
        x.half() * 3,
        x.bfloat16().t() + 1,
        x.long() // 3,
        x.double().erf(),
    )
    yield from (
        x.sum(0),
        x.var(1),
        x.argmax(1),
        x.softmax(1),
        x.cumsum(1),
        x.sort().values,
        x.topk(3).values,
    )
    yield from (
        x[index],
        x[x > 0],
        torch.cat([x, x], 1),
        x.t().contiguous(),
        torch.tensor(x[:9].tolist()),
    )
    yield from (
        x @ x.t(),
        x.t() @ x,
        x @ x[0],
        x.relu().to_sparse() @ x.t(),
        torch.randperm(99),
        torch.rand(700),
    )
    layers = [nn.Conv2d(3, 16, 3), nn.BatchNorm2d(16), nn.GELU(), nn.Conv2d(16, 16, 3, padding=1)]
    layers += [nn.Conv2d(16, 16, 3, groups=16), nn.MaxPool2d(2), nn.Flatten(2), nn.Linear(196, 24)]
    layers += [nn.TransformerEncoderLayer(24, 2, 32, 0.0), nn.Dropout(), nn.LSTM(24, 20)]
    model = nn.Sequential(*layers)
    optimizer = torch.optim.AdamW(model.parameters(), eps=0.1)
    for _ in range(2):
        scores = model(torch.randn(4, 3, 32, 32))[0].flatten(0, 1)
        functional.cross_entropy(scores, torch.randint(20, (64,))).backward()
        optimizer.step()
        yield scores
    yield from (model[0].weight.grad, model[3].weight.grad, model[-1].weight_hh_l0.grad)


def digests(torch):
    flat = (each.detach().double().abs().flatten().numpy() for each in results(torch))
    return [float(each @ np.linspace(1, 2, each.size)) for each in flat]


if __name__ == "__main__":
    print(digests(__import__(sys.argv[1])))
