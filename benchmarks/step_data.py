"""The weights and batches of the small steps, from which every contender starts."""

from itertools import pairwise

import numpy as np

RATE, DISCOUNT, LARGEST_NORM = 1e-3, 0.99, 0.5
CLIP, ENTROPY = 0.2, 0.01  # PPO's
TEMPERATURE, TRACKING = 0.2, 0.005  # SAC's
VISCOSITY = 0.01  # in Burgers' equation


def dense(*sizes, seed=0):
    """A weight and a bias for each layer."""
    rng = np.random.default_rng(seed)
    return [
        (rng.standard_normal(shape) / np.sqrt(inputs)).astype(np.float32)
        for inputs, outputs in pairwise(sizes)
        for shape in ((outputs, inputs), (outputs,))
    ]


def normal(*shapes):
    rng = np.random.default_rng(100)
    return [rng.standard_normal(shape, np.float32) for shape in shapes]


def choices(count, batch):
    return np.random.default_rng(200).integers(0, count, batch)


def dqn():
    """States, rewards, next states and actions."""
    return [dense(4, 100, 100, 2)], [*normal((64, 4), 64, (64, 4)), choices(2, 64)]


def ppo():
    """An actor and a critic; states, advantages, returns, old log-probabilities and actions."""
    states, advantages, returns, spread = normal((64, 8), 64, 64, 64)
    batch = [states, advantages, returns, 0.1 * spread - np.float32(1.4), choices(4, 64)]
    return [dense(8, 64, 64, 4), dense(8, 64, 64, 1, seed=1)], batch


def sac():
    """An actor and two critics; states, actions, rewards, next states, and the actor's two draws."""
    critics = [dense(10, 64, 64, 1, seed=seed) for seed in (1, 2)]
    batch = normal((64, 8), (64, 2), (64, 1), (64, 8), (64, 2), (64, 2))
    return [dense(8, 64, 64, 4), *critics], batch


def physics():
    """Places and times inside the domain, and places at time zero."""
    return [dense(2, 20, 20, 20, 1)], normal((128, 1), (128, 1), (32, 1))


def cell():
    """A gated unit's two layers, and a head; 20 steps of 16 sequences, and their targets."""
    layers = [dense(8, 96), dense(32, 96, seed=1), dense(32, 1, seed=2)]
    return layers, normal((20, 16, 8), (16, 1))


def policy():
    return [dense(8, 64, 64, 4)], normal((1, 8))


def formula():
    """Spot prices, strikes and years to expiry."""
    return [], list(0.5 + np.random.default_rng(0).random((3, 600_000), np.float32))
