"""The work that `compilers.py` times, in ordinary PyTorch.

Each entry of `SMALL`, `MODELS`, `STARTS` and `UNREPEATABLE` gives a function and its arguments. For
rushlight, call `rushlight.install_as_torch()` before importing this.
"""

import copy
import math
import random
from functools import partial

import models
import step_data as data
import torch
from torch import nn
from torch.distributions import Categorical, Normal
from torch.nn import functional


def network(weights, activation=nn.ReLU):
    layers = []
    for weight in weights[::2]:
        layers += [nn.Linear(*reversed(weight.shape)), activation()]
    net = nn.Sequential(*layers[:-1])
    net.load_state_dict(dict(zip(net.state_dict(), map(torch.tensor, weights), strict=True)))
    return net


def loaded(problem, activation=nn.ReLU):
    weights, batch = problem()
    return [network(each, activation) for each in weights], [*map(torch.tensor, batch)]


def adam(*networks):
    return torch.optim.Adam([each for net in networks for each in net.parameters()], data.RATE)


def descend(optimizer, loss, clips=False):
    optimizer.zero_grad()
    loss.backward()
    if clips:
        nn.utils.clip_grad_norm_(optimizer.param_groups[0]["params"], data.LARGEST_NORM)
    optimizer.step()
    return loss.detach()


def dqn():
    (online,), batch = loaded(data.dqn)
    target, optimizer = copy.deepcopy(online), adam(online)

    def step(states, rewards, next_states, actions):
        values = online(states).gather(1, actions[:, None])[:, 0]
        with torch.no_grad():
            wanted = rewards + data.DISCOUNT * target(next_states).max(1).values
        return descend(optimizer, functional.huber_loss(values, wanted), clips=True)

    return step, batch


def ppo():
    (actor, critic), batch = loaded(data.ppo, nn.Tanh)
    optimizer = adam(actor, critic)

    def step(states, advantages, returns, old_log_probs, actions):
        choice = Categorical(logits=actor(states))
        ratio = (choice.log_prob(actions) - old_log_probs).exp()
        advantages = (advantages - advantages.mean()) / (advantages.std() + 1e-8)
        clipped = ratio.clamp(1 - data.CLIP, 1 + data.CLIP)
        gain = torch.min(advantages * ratio, advantages * clipped).mean()
        error = 0.5 * ((critic(states)[:, 0] - returns) ** 2).mean()
        return descend(optimizer, error - gain - data.ENTROPY * choice.entropy().mean(), clips=True)

    return step, batch


def sac():
    (actor, *critics), batch = loaded(data.sac)
    targets = copy.deepcopy(critics)
    actor_optimizer, critic_optimizer = adam(actor), adam(*critics)

    def act(states, noise):
        mean, log_spread = actor(states).chunk(2, 1)
        spread = log_spread.clamp(-5, 2).exp()
        drawn = mean + spread * noise
        action = drawn.tanh()
        log_prob = Normal(mean, spread).log_prob(drawn) - torch.log(1 - action**2 + 1e-3)
        return action, log_prob.sum(1, keepdim=True)

    def values(pair, states, actions):
        both = torch.cat([states, actions], 1)
        return [net(both) for net in pair]

    def step(states, actions, rewards, next_states, noise, next_noise):
        with torch.no_grad():
            action, log_prob = act(next_states, next_noise)
            worth = torch.min(*values(targets, next_states, action)) - data.TEMPERATURE * log_prob
            wanted = rewards + data.DISCOUNT * worth
        first, second = values(critics, states, actions)
        error = functional.mse_loss(first, wanted) + functional.mse_loss(second, wanted)
        error = descend(critic_optimizer, error)
        action, log_prob = act(states, noise)
        regret = (data.TEMPERATURE * log_prob - torch.min(*values(critics, states, action))).mean()
        regret = descend(actor_optimizer, regret)
        with torch.no_grad():
            for target, critic in zip(targets, critics, strict=True):
                for old, new in zip(target.parameters(), critic.parameters(), strict=True):
                    old.lerp_(new, data.TRACKING)
        return error + regret

    return step, batch


def physics():
    (net,), batch = loaded(data.physics, nn.Tanh)
    optimizer = adam(net)

    def step(x, t, start):
        x, t = x.detach().requires_grad_(), t.detach().requires_grad_()
        u = net(torch.cat([x, t], 1))
        u_x, u_t = torch.autograd.grad(u.sum(), (x, t), create_graph=True)
        (u_xx,) = torch.autograd.grad(u_x.sum(), x, create_graph=True)
        residual = u_t + u * u_x - data.VISCOSITY * u_xx
        initial = net(torch.cat([start, torch.zeros_like(start)], 1)) + torch.sin(math.pi * start)
        return descend(optimizer, (residual**2).mean() + (initial**2).mean())

    return step, batch


def cell():
    (from_input, from_state, head), batch = loaded(data.cell)
    optimizer = adam(from_input, from_state, head)

    def step(sequences, wanted):
        state = sequences.new_zeros(sequences.size(1), 32)
        for x in sequences:
            new, old = from_input(x).chunk(3, 1), from_state(state).chunk(3, 1)
            reset, keep = torch.sigmoid(new[0] + old[0]), torch.sigmoid(new[1] + old[1])
            state = keep * state + (1 - keep) * torch.tanh(new[2] + reset * old[2])
        return descend(optimizer, functional.mse_loss(head(state), wanted))

    return step, batch


def policy():
    (net,), batch = loaded(data.policy, nn.Tanh)

    def act(state):
        with torch.no_grad():
            return net(state).softmax(1)

    return act, batch


def formula():
    def call_price(spot, strike, years):
        """Black and Scholes's, at a rate of 2% and a volatility of 30%."""
        spread = 0.3 * years.sqrt()
        above = ((spot / strike).log() + 0.065 * years) / spread
        first = 0.5 * (1 + torch.erf(above / math.sqrt(2)))
        second = 0.5 * (1 + torch.erf((above - spread) / math.sqrt(2)))
        return spot * first - strike * torch.exp(-0.02 * years) * second

    return call_price, loaded(data.formula)[1]


def training(make_model, shape, classes, make_optimizer, tokens=False):
    torch.manual_seed(0)
    model = make_model()
    optimizer = make_optimizer(model.parameters())
    inputs = torch.randint(classes, shape) if tokens else torch.randn(shape)
    labels = torch.randint(classes, (inputs.numel() if tokens else len(inputs),))

    def step(inputs, labels):
        return descend(optimizer, functional.cross_entropy(model(inputs), labels))

    return step, [inputs, labels]


def resnet50():
    torch.manual_seed(0)
    return torch.no_grad()(models.resnet50().eval()), [torch.randn(1, 3, 224, 224)]


def logged_step():
    """A training step that keeps a history, and branches on its loss."""
    step, batch = dqn()
    history = []

    def logged(*batch):
        loss = step(*batch)
        history.append(loss.item())
        return loss if history[-1] < 100 else loss * 0

    return logged, batch


def random_choices():
    """Loose ops that Python's own generator picks, with no part that could be compiled."""
    random.seed(0)

    def walk(x):
        for _ in range(20):
            x = x.sin() + 1 if random.random() < 0.5 else x.cos() * 2
        return x

    return walk, [torch.linspace(0, 1, 64)]


SMALL = {
    "DQN": dqn,
    "PPO": ppo,
    "SAC": sac,
    "physics": physics,
    "cell": cell,
    "policy": policy,
    "formula": formula,
}
_MOMENTUM = partial(torch.optim.SGD, lr=0.01, momentum=0.9)
MODELS = {
    "MLP": partial(training, models.mlp, (128, 784), 10, torch.optim.Adam),
    "CNN": partial(training, models.cnn, (64, 3, 32, 32), 10, _MOMENTUM),
    "LSTM": partial(training, models.LSTMLanguageModel, (32, 35), 2000, torch.optim.Adam, True),
    "Transformer": partial(
        training, models.TransformerLanguageModel, (8, 128), 2000, torch.optim.AdamW, True
    ),
}
STARTS = {"DQN": dqn, "ResNet-50": resnet50}
UNREPEATABLE = {"logged": logged_step, "random": random_choices}
