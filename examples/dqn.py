"""Deep Q-learning on CartPole. This is an ordinary PyTorch program; to run it on rushlight:

rushlight run examples/dqn.py
"""

import argparse
import copy
import itertools
import random
import sys
import time
from collections import deque
from statistics import fmean

import gymnasium
import torch
from torch import nn
from tqdm import tqdm

GOAL, WINDOW = 195, 20  # the mean return to reach, and over how many episodes
BATCH_SIZE = 64
DISCOUNT = 0.99
LEARNING_RATE = 1e-3
WARM_UP_STEPS = 500
EXPLORATION_STEPS = 4_000
TARGET_UPDATE_STEPS = 100


class Agent:
    def __init__(self, observations, actions):
        self.actions = actions
        self.network = nn.Sequential(
            nn.Linear(observations, 100),
            nn.ReLU(),
            nn.Linear(100, 100),
            nn.ReLU(),
            nn.Linear(100, actions),
        )
        self.target = copy.deepcopy(self.network)
        self.optimizer = torch.optim.Adam(self.network.parameters(), lr=LEARNING_RATE)
        self.criterion = nn.SmoothL1Loss()
        self.memory = deque(maxlen=50_000)

    def act(self, state, exploration):
        if random.random() < exploration:
            return random.randrange(self.actions)
        with torch.no_grad():
            return self.network(torch.tensor([state])).argmax().item()

    def learn(self):
        """Take one gradient step on remembered transitions, and return the loss."""
        batch = random.sample(self.memory, BATCH_SIZE)
        return self.update(*map(torch.tensor, zip(*batch, strict=True))).item()

    def update(self, states, actions, rewards, next_states, ended):
        with torch.no_grad():
            future = self.target(next_states).max(dim=1).values
            expected = rewards + DISCOUNT * future * (1 - ended)
        predicted = self.network(states).gather(1, actions.unsqueeze(1)).squeeze(1)
        loss = self.criterion(predicted, expected)
        self.optimizer.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(self.network.parameters(), 10.0)
        self.optimizer.step()
        return loss.detach()


def train(seed, compiled=False):
    """Play and learn for ever. Each step yields its loss and, if it ends an episode, the return."""
    random.seed(seed)
    torch.manual_seed(seed)
    env = gymnasium.make("CartPole-v1")
    agent = Agent(env.observation_space.shape[0], int(env.action_space.n))
    if compiled:
        agent.update = torch.compile(agent.update)
    state, total = env.reset(seed=seed)[0], 0.0
    for step in itertools.count():
        action = agent.act(state, exploration=max(0.02, 1 - step / EXPLORATION_STEPS))
        next_state, reward, terminated, truncated, _ = env.step(action)
        agent.memory.append((state, action, reward, next_state, float(terminated)))
        state, total = next_state, total + reward
        loss = agent.learn() if step >= WARM_UP_STEPS else None
        if step % TARGET_UPDATE_STEPS == 0:
            agent.target.load_state_dict(agent.network.state_dict())
        if terminated or truncated:
            yield loss, total
            state, total = env.reset()[0], 0.0
        else:
            yield loss, None


def main():
    parser = argparse.ArgumentParser(description="Deep Q-learning on CartPole.")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--steps", type=int, default=50_000, help="give up after this many")
    parser.add_argument("--losses", type=int, metavar="N", help="print the first N losses and stop")
    parser.add_argument("--compile", action="store_true", help="compile the training step")
    options = parser.parse_args()
    steps = itertools.islice(train(options.seed, options.compile), options.steps)

    if options.losses is not None:
        losses = (loss for loss, _ in steps if loss is not None)
        print(*itertools.islice(losses, options.losses), sep="\n")
        return

    returns, start = deque([0.0] * WINDOW, maxlen=WINDOW), time.perf_counter()
    with tqdm(
        steps, desc=f"CartPole on {torch.__package__}", total=options.steps, unit="step"
    ) as bar:
        for step, (_, episode_return) in enumerate(bar, 1):  # noqa: B007 - reported below
            if episode_return is not None:
                returns.append(episode_return)
                bar.set_postfix_str(f"mean return {fmean(returns):.0f}/{GOAL}", refresh=False)
                if fmean(returns) >= GOAL:
                    break
        else:
            sys.exit(f"The mean return was {fmean(returns):.1f} after {options.steps} steps.")
    seconds = time.perf_counter() - start
    print(f"Solved: mean return {fmean(returns):.1f} after {step} steps and {seconds:.1f} s.")


if __name__ == "__main__":
    main()
