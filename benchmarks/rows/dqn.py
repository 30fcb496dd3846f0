from itertools import pairwise

import numpy as np
from row import Row, rows


def mlp(torch, sizes):
    layers = []
    for pair in pairwise(sizes):
        layers += [torch.nn.Linear(*pair), torch.nn.ReLU()]
    return torch.nn.Sequential(*layers[:-1])


def agent(sizes, batch):
    def setup(torch):
        online, target = mlp(torch, sizes), mlp(torch, sizes)
        target.load_state_dict(online.state_dict())
        optimizer = torch.optim.Adam(online.parameters(), lr=1e-3)
        rng = np.random.default_rng(0)
        observed = rng.standard_normal((2, batch, sizes[0]), np.float32)
        states, next_states = map(torch.from_numpy, observed)
        actions = torch.from_numpy(rng.integers(0, sizes[-1], (batch, 1)))
        rewards = torch.from_numpy(rng.random(batch, np.float32))
        dones = torch.from_numpy((rng.random(batch) < 0.1).astype(np.float32))
        state = observed[0, 0]

        def train():
            values = online(states).gather(1, actions).squeeze(1)
            with torch.no_grad():
                wanted = rewards + 0.99 * target(next_states).max(1).values * (1 - dones)
            loss = torch.nn.functional.huber_loss(values, wanted)
            optimizer.zero_grad()
            loss.backward()
            torch.nn.utils.clip_grad_norm_(online.parameters(), 0.1)
            optimizer.step()
            return loss

        def act():
            with torch.no_grad():
                return online(torch.as_tensor(state).unsqueeze(0)).argmax(1).item()

        return {"train": train, "act": act}

    return setup


ROWS = []
for sizes, batch in (((4, 100, 100, 2), 64), ((8, 64, 64, 4), 32), ((17, 256, 256, 6), 256)):
    label, setup = "-".join(map(str, sizes)), agent(sizes, batch)
    ROWS.append(Row("DQN", "train()", setup, f"training step  [{label}, batch {batch}]"))
    ROWS.append(Row("DQN", "act()", setup, f"policy call  [{label}]"))

for label, count, size in (("20 × 1000", 20, 1000), ("4 × 1M", 4, 1 << 20)):
    setup = f"""
params = [data({size}).requires_grad_() for _ in range({count})]
for each in params:
    each.grad = data({size})
sgd = torch.optim.SGD(params, momentum=0.9)
adamw, rmsprop = torch.optim.AdamW(params), torch.optim.RMSprop(params)
"""
    for name in ("sgd", "adamw", "rmsprop"):
        ROWS.append(Row("Optimizers", f"{name}.step()", setup, f"{name}  [{label}]", "params"))
    # A negative limit is never met, so every call has to scale.
    ROWS += rows("Optimizers", setup, "torch.nn.utils.clip_grad_norm_(params, -1.0)", label)

for label, size in (("64", 64), ("0.5M", 499_813)):
    ROWS += rows(
        "Losses",
        f"F = torch.nn.functional; x, y = data({size}).requires_grad_(), data({size})",
        """
        F.mse_loss(x, y)
        torch.autograd.grad(F.smooth_l1_loss(x, y), x)
        """,
        label,
    )
