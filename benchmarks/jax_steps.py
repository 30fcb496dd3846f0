"""The small steps of `steps.py` under `jax.jit`. Each updates its weights in place, by donation."""

import jax
import jax.numpy as jnp
import step_data as data
from jax.scipy.special import erf
from jax.scipy.stats import norm


def network(weights, x, activation=jax.nn.relu):
    for at in range(0, len(weights), 2):
        x = (activation(x) if at else x) @ weights[at].T + weights[at + 1]
    return x


def loaded(problem):
    return jax.tree.map(jnp.array, problem())


def adam(weights):
    """The weights, their two moments, and the number of the next step."""
    return (weights, *(jax.tree.map(jnp.zeros_like, weights) for _ in range(2)), jnp.float32(1))


def descend(state, loss_of, clips=False):
    weights, means, squares, count = state
    loss, grads = jax.value_and_grad(loss_of)(weights)
    if clips:
        length = jnp.sqrt(sum((each**2).sum() for each in jax.tree.leaves(grads)))
        factor = jnp.minimum(1, data.LARGEST_NORM / (length + 1e-6))
        grads = jax.tree.map(lambda each: each * factor, grads)
    means = jax.tree.map(lambda old, grad: 0.9 * old + 0.1 * grad, means, grads)
    squares = jax.tree.map(lambda old, grad: 0.999 * old + 0.001 * grad**2, squares, grads)

    def moved(weight, mean, square):
        spread = jnp.sqrt(square / (1 - 0.999**count)) + 1e-8
        return weight - data.RATE * mean / (1 - 0.9**count) / spread

    return (jax.tree.map(moved, weights, means, squares), means, squares, count + 1), loss


def stepping(advance, state):
    advance = jax.jit(advance, donate_argnums=0)

    def step(*batch):
        nonlocal state
        state, loss = advance(state, *batch)
        return loss.block_until_ready()

    return step


def waited(function):
    function = jax.jit(function)
    return lambda *arguments: function(*arguments).block_until_ready()


def chosen(scores, actions):
    return jnp.take_along_axis(scores, actions[:, None], 1)[:, 0]


def dqn():
    ((online,), batch), (target,) = loaded(data.dqn), loaded(data.dqn)[0]

    def advance(state, target, states, rewards, next_states, actions):
        wanted = rewards + data.DISCOUNT * network(target, next_states).max(1)

        def loss_of(online):
            error = abs(chosen(network(online, states), actions) - wanted)
            return jnp.where(error < 1, error**2 / 2, error - 0.5).mean()

        return descend(state, loss_of, clips=True)

    return stepping(advance, adam(online)), [target, *batch]


def ppo():
    weights, batch = loaded(data.ppo)

    def advance(state, states, advantages, returns, old_log_probs, actions):
        advantages = (advantages - advantages.mean()) / (advantages.std(ddof=1) + 1e-8)

        def loss_of(weights):
            log_probs = jax.nn.log_softmax(network(weights[0], states, jnp.tanh))
            ratio = jnp.exp(chosen(log_probs, actions) - old_log_probs)
            clipped = ratio.clip(1 - data.CLIP, 1 + data.CLIP)
            gain = jnp.minimum(advantages * ratio, advantages * clipped).mean()
            error = 0.5 * ((network(weights[1], states, jnp.tanh)[:, 0] - returns) ** 2).mean()
            return error - gain + data.ENTROPY * (jnp.exp(log_probs) * log_probs).sum(1).mean()

        return descend(state, loss_of, clips=True)

    return stepping(advance, adam(weights)), batch


def sac():
    ((actor, *critics), batch), (_, *targets) = loaded(data.sac), loaded(data.sac)[0]

    def act(actor, states, noise):
        mean, log_spread = jnp.split(network(actor, states), 2, 1)
        spread = jnp.exp(log_spread.clip(-5, 2))
        drawn = mean + spread * noise
        action = jnp.tanh(drawn)
        log_prob = norm.logpdf(drawn, mean, spread) - jnp.log(1 - action**2 + 1e-3)
        return action, log_prob.sum(1, keepdims=True)

    def values(pair, states, actions):
        return [network(net, jnp.concatenate([states, actions], 1)) for net in pair]

    def advance(state, states, actions, rewards, next_states, noise, next_noise):
        actor, critics, targets = state
        action, log_prob = act(actor[0], next_states, next_noise)
        worth = jnp.minimum(*values(targets, next_states, action)) - data.TEMPERATURE * log_prob
        wanted = rewards + data.DISCOUNT * worth

        def error_of(pair):
            return sum(((each - wanted) ** 2).mean() for each in values(pair, states, actions))

        critics, error = descend(critics, error_of)

        def regret_of(actor):
            action, log_prob = act(actor, states, noise)
            worth = jnp.minimum(*values(critics[0], states, action))
            return (data.TEMPERATURE * log_prob - worth).mean()

        actor, regret = descend(actor, regret_of)
        targets = jax.tree.map(lambda a, b: a + data.TRACKING * (b - a), targets, critics[0])
        return (actor, critics, targets), error + regret

    return stepping(advance, (adam(actor), adam(critics), targets)), batch


def physics():
    (weights,), batch = loaded(data.physics)

    def advance(state, x, t, start):
        def loss_of(weights):
            def u(x, t):
                return network(weights, jnp.concatenate([x, t], 1), jnp.tanh)

            slopes = jax.grad(lambda x, t: u(x, t).sum(), (0, 1))
            u_x, u_t = slopes(x, t)
            u_xx = jax.grad(lambda x: slopes(x, t)[0].sum())(x)
            residual = u_t + u(x, t) * u_x - data.VISCOSITY * u_xx
            initial = u(start, jnp.zeros_like(start)) + jnp.sin(jnp.pi * start)
            return (residual**2).mean() + (initial**2).mean()

        return descend(state, loss_of)

    return stepping(advance, adam(weights)), batch


def cell():
    weights, batch = loaded(data.cell)

    def advance(state, sequences, wanted):
        def loss_of(weights):
            def turn(state, x):
                new = jnp.split(network(weights[0], x), 3, 1)
                old = jnp.split(network(weights[1], state), 3, 1)
                reset, keep = jax.nn.sigmoid(new[0] + old[0]), jax.nn.sigmoid(new[1] + old[1])
                return keep * state + (1 - keep) * jnp.tanh(new[2] + reset * old[2]), None

            last, _ = jax.lax.scan(turn, jnp.zeros((sequences.shape[1], 32)), sequences)
            return ((network(weights[2], last) - wanted) ** 2).mean()

        return descend(state, loss_of)

    return stepping(advance, adam(weights)), batch


def policy():
    (weights,), batch = loaded(data.policy)
    return waited(lambda net, x: jax.nn.softmax(network(net, x, jnp.tanh))), [weights, *batch]


def formula():
    def call_price(spot, strike, years):
        spread = 0.3 * jnp.sqrt(years)
        above = (jnp.log(spot / strike) + 0.065 * years) / spread
        first = 0.5 * (1 + erf(above / 2**0.5))
        second = 0.5 * (1 + erf((above - spread) / 2**0.5))
        return spot * first - strike * jnp.exp(-0.02 * years) * second

    return waited(call_price), loaded(data.formula)[1]


SMALL = {
    "DQN": dqn,
    "PPO": ppo,
    "SAC": sac,
    "physics": physics,
    "cell": cell,
    "policy": policy,
    "formula": formula,
}
