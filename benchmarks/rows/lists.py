from row import Row, rows

ROWS = [
    Row("Huge lists", "torch.tensor(ints)", "ints = list(range(50_000_000))", "50 million ints"),
    Row(
        "Huge lists",
        "torch.tensor(arrays)",
        "arrays = [np.ones(1) for _ in range(5_000_000)]",
        "5 million np.ones(1)",
    ),
]
ROWS += rows(
    "Other lists",
    """
rng = np.random.default_rng(0)
floats, nested = rng.random(100_000).tolist(), rng.random((300, 100)).tolist()
states = tuple(rng.random(4, np.float32) for _ in range(64))
actions, rewards = rng.integers(0, 2, 64).tolist(), rng.random(64).tolist()
dones, returns = (rng.random(64) < 0.1).tolist(), list(rng.random(64))
state, losses = states[0], [data() for _ in range(64)]
""",
    """
    torch.tensor(floats)
    torch.tensor(nested)
    torch.tensor(states)
    torch.tensor(states, dtype=torch.float64)
    torch.tensor(actions)
    torch.tensor(rewards)
    torch.tensor(rewards, dtype=torch.float32)
    torch.tensor(dones)
    torch.tensor(dones, dtype=torch.float32)
    torch.tensor(returns)
    torch.tensor(losses)
    torch.tensor([state])
    torch.tensor([state], dtype=torch.float32)
    torch.tensor([1, 2.5, 3])
    """,
)
ROWS += rows(
    "Tiny ops",
    "a = data(4, 4); array = np.ones((4, 4)); cpu = torch.device('cpu')",
    """
    torch.from_numpy(array)
    a.numpy()
    torch.tensor(2.5, device=cpu)
    torch.tensor(array)
    torch.as_tensor(array, dtype=torch.float32)
    torch.FloatTensor([1, 2, 3])
    """,
)
