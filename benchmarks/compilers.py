"""Eager rushlight beside compilers: two training steps under `torch.compile` and `jax.jit` too.

Needs the `bench` extra, and a C++ compiler for `torch.compile`. All start from the same weights.
"""

import argparse
import importlib
import json
import subprocess
import sys
import time
import timeit
from itertools import pairwise

import numpy as np

MODELS = {"DQN": ((4, 100, 100, 2), 64), "MLP": ((784, 512, 256, 10), 128)}
CONTENDERS = ("torch", "torch.compile", "jax.jit", "rushlight")
RATE, DISCOUNT, LARGEST_NORM = 1e-3, 0.99, 0.1


def problem(model):
    sizes, batch = MODELS[model]
    rng = np.random.default_rng(0)
    weights = [
        (rng.standard_normal(shape) / np.sqrt(inputs)).astype(np.float32)
        for inputs, outputs in pairwise(sizes)
        for shape in ((outputs, inputs), (outputs,))
    ]
    states, next_states = rng.standard_normal((2, batch, sizes[0]), np.float32)
    actions, rewards = rng.integers(0, sizes[-1], batch), rng.random(batch, np.float32)
    return weights, (states, actions, rewards, next_states)


def torch_step(model, library, compiled):
    torch = importlib.import_module(library)
    functional = torch.nn.functional
    weights, batch = problem(model)
    states, actions, rewards, next_states = map(torch.from_numpy, batch)

    def network():
        layers = [
            each
            for pair in pairwise(MODELS[model][0])
            for each in (torch.nn.Linear(*pair), torch.nn.ReLU())
        ]
        net = torch.nn.Sequential(*layers[:-1])
        net.load_state_dict(
            dict(zip(net.state_dict(), map(torch.from_numpy, weights), strict=True))
        )
        return net

    online, target = network(), network()
    optimizer = torch.optim.Adam(online.parameters(), RATE)

    def loss_of():
        if model == "MLP":
            return functional.cross_entropy(online(states), actions)
        with torch.no_grad():
            wanted = rewards + DISCOUNT * target(next_states).max(1).values
        return functional.huber_loss(online(states).gather(1, actions[:, None])[:, 0], wanted)

    def update():
        if model == "DQN":
            torch.nn.utils.clip_grad_norm_(online.parameters(), LARGEST_NORM)
        optimizer.step()

    if compiled:
        loss_of, update = torch.compile(loss_of), torch.compile(update)

    def step():
        loss = loss_of()
        optimizer.zero_grad()
        loss.backward()
        update()
        return loss.item()

    return step


def jax_step(model):
    import jax
    import jax.numpy as jnp

    weights, batch = jax.tree.map(jnp.asarray, problem(model))

    def network(weights, x):
        for at in range(0, len(weights), 2):
            x = (jax.nn.relu(x) if at else x) @ weights[at].T + weights[at + 1]
        return x

    def loss_of(online, target, states, actions, rewards, next_states):
        scores = network(online, states)
        scores = jax.nn.log_softmax(scores) if model == "MLP" else scores
        chosen = jnp.take_along_axis(scores, actions[:, None], 1)[:, 0]
        if model == "MLP":
            return -chosen.mean()
        error = abs(chosen - rewards - DISCOUNT * network(target, next_states).max(1))
        return jnp.where(error < 1, error**2 / 2, error - 0.5).mean()

    def advance(state, target, batch):
        online, means, squares, count = state
        loss, grads = jax.value_and_grad(loss_of)(online, target, *batch)
        if model == "DQN":
            norm = jnp.sqrt(sum((each**2).sum() for each in grads))
            grads = [each * jnp.minimum(1, LARGEST_NORM / (norm + 1e-6)) for each in grads]
        means = jax.tree.map(lambda mean, grad: 0.9 * mean + 0.1 * grad, means, grads)
        squares = jax.tree.map(lambda old, grad: 0.999 * old + 0.001 * grad**2, squares, grads)

        def moved(weight, mean, square):
            spread = jnp.sqrt(square / (1 - 0.999**count)) + 1e-8
            return weight - RATE * mean / (1 - 0.9**count) / spread

        return (jax.tree.map(moved, online, means, squares), means, squares, count + 1), loss

    advance = jax.jit(advance, donate_argnums=0)
    fresh = (jax.tree.map(make, weights) for make in (jnp.copy, jnp.zeros_like, jnp.zeros_like))
    state = (*fresh, jnp.float32(1))

    def step():
        nonlocal state
        state, loss = advance(state, weights, batch)
        return float(loss)

    return step


def measure(model, contender):
    start = time.perf_counter()
    library, _, compiler = contender.partition(".")
    step = jax_step(model) if library == "jax" else torch_step(model, library, compiler)
    losses = [step() for _ in range(3)]
    ready, best = time.perf_counter(), float("inf")
    while time.perf_counter() < ready + 3:
        best = min(best, timeit.timeit(step, number=20) / 20)
    return {"start": ready - start, "step": best, "losses": losses}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs=2, help=argparse.SUPPRESS)
    if only := parser.parse_args().only:
        return print(json.dumps(measure(*only)))
    print(
        "| Step | Run by | Time | Against eager PyTorch | Import to third step |\n|---|---|--:|--:|--:|"
    )
    for model in MODELS:
        commands = {each: [sys.executable, __file__, "--only", model, each] for each in CONTENDERS}
        runs = {each: json.loads(subprocess.check_output(commands[each])) for each in CONTENDERS}
        for contender, run in runs.items():
            np.testing.assert_allclose(
                run["losses"], runs["torch"]["losses"], 1e-3, err_msg=contender
            )
            ratio = runs["torch"]["step"] / run["step"]
            figures = f"{run['step'] * 1e6:.0f} µs | {ratio:.1f}× | {run['start']:.2f} s"
            print(f"| {model} | {contender} | {figures} |")


if __name__ == "__main__":
    main()
