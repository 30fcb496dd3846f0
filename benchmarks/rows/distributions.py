"""What a policy does at each step and in each update, with validation on."""

from row import Row, rows

SETUP = """
D = torch.distributions
logits, loc, scale = data(4, 6), data(4, 3), data(3).exp()
probs = logits.softmax(-1)
batch, actions = data(64, 6).requires_grad_(), data(64, dtype="int64", low=0, high=6)
means, log_std, moves = data(64, 3).requires_grad_(), data(3).requires_grad_(), data(64, 3)
covariance = torch.eye(3) + 0.2

def act(d):
    action = d.sample()
    return action, d.log_prob(action), d.entropy()

def update(d, taken, *leaves):
    return torch.autograd.grad(d.log_prob(taken).mean() + 0.01 * d.entropy().mean(), leaves)

def squashed():
    d = D.TransformedDistribution(D.Normal(means, log_std.exp()), [D.TanhTransform(cache_size=1)])
    return torch.autograd.grad(d.log_prob(d.rsample()).mean(), means)
"""
STEPS = """
act(D.Categorical(logits=logits))
act(D.Categorical(probs))
act(D.Normal(loc, scale))
act(D.Bernoulli(logits=logits))
act(D.Beta(probs + 1, 2.0))
act(D.MultivariateNormal(loc, covariance))
update(D.Categorical(logits=batch), actions, batch)
update(D.Normal(means, log_std.exp()), moves, means, log_std)
squashed()
D.kl_divergence(D.Normal(means, 1.0), D.Normal(moves, 2.0))
"""
LARGE = "D = torch.distributions; x, y = data(4096, 128), data(4096, 128)"

ROWS = [
    *rows("Distributions", SETUP, STEPS),
    Row("Distributions", "D.Normal(x, 2.0).log_prob(y)", LARGE),
    Row("Distributions", "D.Categorical(logits=x).entropy()", LARGE),
]
