from itertools import pairwise

import numpy as np
from row import Row


def mlp(torch, sizes, activation="ReLU"):
    layers = []
    for pair in pairwise(sizes):
        layers += [torch.nn.Linear(*pair), getattr(torch.nn, activation)()]
    return torch.nn.Sequential(*layers[:-1])


def cnn(torch, side, channels, hidden):
    nn, (first, second) = torch.nn, channels
    features = [nn.Conv2d(1, first, 3), nn.ReLU(), nn.Conv2d(first, second, 3), nn.ReLU()]
    head = mlp(torch, (second * ((side - 4) // 2) ** 2, hidden, 10))
    return nn.Sequential(*features, nn.MaxPool2d(2), nn.Flatten(), *head)


def normal(torch, *shape):
    return torch.from_numpy(np.random.default_rng(0).standard_normal(shape, np.float32))


def per_sample(build, shape):
    def setup(torch):
        func, model = torch.func, build(torch)
        params = {name: each.detach() for name, each in model.named_parameters()}

        def loss(params, x, label):
            scores = func.functional_call(model, params, (x.unsqueeze(0),))
            return torch.nn.functional.cross_entropy(scores, label.unsqueeze(0))

        gradients = func.vmap(func.grad(loss), in_dims=(None, 0, 0))
        x, labels = normal(torch, *shape), torch.arange(shape[0]) % 10
        return {"run": lambda: gradients(params, x, labels)}

    return setup


def ensemble(count, sizes, batch):
    def setup(torch):
        func, models = torch.func, [mlp(torch, sizes) for _ in range(count)]
        params, buffers = func.stack_module_state(models)
        x = normal(torch, count, batch, sizes[0])
        predict = func.vmap(lambda *state: func.functional_call(models[0], state[:2], state[2]))
        return {"run": lambda: predict(params, buffers, x)}

    return setup


def jacobian(transform, sizes):
    def setup(torch):
        model = mlp(torch, sizes, "Tanh").requires_grad_(False)
        derivative, x = getattr(torch.func, transform)(model), normal(torch, sizes[0])
        return {"run": lambda: derivative(x)}

    return setup


def hessians(sizes, batch):
    def setup(torch):
        func, model = torch.func, mlp(torch, sizes, "Tanh").requires_grad_(False)
        derivative = func.vmap(func.hessian(lambda point: model(point).squeeze(0)))
        points = normal(torch, batch, sizes[0])
        return {"run": lambda: derivative(points)}

    return setup


CASES = {
    "per-sample gradients, MLP  [16-32-10, batch 8]": per_sample(
        lambda torch: mlp(torch, (16, 32, 10)), (8, 16)
    ),
    "per-sample gradients, MLP  [784-256-256-10, batch 128]": per_sample(
        lambda torch: mlp(torch, (784, 256, 256, 10)), (128, 784)
    ),
    "per-sample gradients, CNN  [8 × 8, 4-8 channels, batch 8]": per_sample(
        lambda torch: cnn(torch, 8, (4, 8), 16), (8, 1, 8, 8)
    ),
    "per-sample gradients, CNN  [28 × 28, 32-64 channels, batch 64]": per_sample(
        lambda torch: cnn(torch, 28, (32, 64), 128), (64, 1, 28, 28)
    ),
    "ensemble  [4 of 16-32-10, batch 8]": ensemble(4, (16, 32, 10), 8),
    "ensemble  [10 of 784-128-128-10, batch 64]": ensemble(10, (784, 128, 128, 10), 64),
    "jacrev  [16-32-8]": jacobian("jacrev", (16, 32, 8)),
    "jacrev  [1024-512-512-256]": jacobian("jacrev", (1024, 512, 512, 256)),
    "jacfwd  [8-32-16]": jacobian("jacfwd", (8, 32, 16)),
    "jacfwd  [256-512-512-1024]": jacobian("jacfwd", (256, 512, 512, 1024)),
    "vmap(hessian)  [2-16-16-1, batch 8]": hessians((2, 16, 16, 1), 8),
    "vmap(hessian)  [8-128-128-128-1, batch 1024]": hessians((8, 128, 128, 128, 1), 1024),
}
ROWS = [Row("Function transforms", "run()", setup, name) for name, setup in CASES.items()]
