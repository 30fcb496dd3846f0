"""Stable-Baselines3's agents, trained briefly, saved and loaded."""

from pathlib import Path

import numpy as np

from programs import program


def train(algorithm, task, steps, **options):
    import stable_baselines3

    cls = getattr(stable_baselines3, algorithm)
    cls("MlpPolicy", task, seed=0, tensorboard_log="logs", **options).learn(steps).save("agent")
    assert any(Path("logs").rglob("events*"))
    agent = cls.load("agent")
    observations = np.random.default_rng(0).normal(size=(16, *agent.observation_space.shape))
    actions, _ = agent.predict(observations, deterministic=True)
    return {"actions": actions, **agent.policy.state_dict()}


@program(tolerance=1e-4)
def dqn():
    return train("DQN", "CartPole-v1", 600, target_update_interval=100)


@program(tolerance=1e-4)
def ppo():
    return train("PPO", "CartPole-v1", 512, n_steps=256, n_epochs=4)


@program(tolerance=1e-4)
def a2c():
    return train("A2C", "CartPole-v1", 200)


@program(tolerance=1e-4)
def sac():
    return train("SAC", "Pendulum-v1", 120, batch_size=32)
