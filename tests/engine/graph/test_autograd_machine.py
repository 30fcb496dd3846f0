"""Random programs of views, writes in place and backward passes, mirrored step by step in PyTorch."""

import torch
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule
from support import assert_same

import rushlight

VIEWS = ["a.t()", "a[1:]", "a[..., ::2]", "a[0]", "a[..., -1]", "a.reshape(-1)", "a.diagonal()"]
RESULTS = ["a * 2", "a + b", "a * b", "a.clone()", "a.sum(0)", "a.tanh()", "a.detach().clone()"]
# Sources are cloned, because PyTorch refuses or garbles some writes whose source overlaps the target.
WRITES = [
    "a.mul_(3)",
    "a.zero_()",
    "a.tanh_()",
    "a.add_(b.clone())",
    "a.mul_(b.clone())",
    "a.copy_(b.clone())",
    "a.add_(b.sum())",
    "a.__setitem__(0, b.mean())",
]
places = st.integers(0, 30)


class Mirror(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.pools = []
        for library in (torch, rushlight):
            values = library.arange(9, dtype=library.float64).view(3, 3) / 8
            x, y = values.clone().requires_grad_(), (values[1] - 1).requires_grad_()
            self.pools.append([x, y, x * 1, values.clone(), x + y])

    def step(self, source, a, b):
        """Each library's result, or None if both refuse. Places count back from the newest tensor."""
        names = [{"a": pool[~a % len(pool)], "b": pool[~b % len(pool)]} for pool in self.pools]
        results = []
        for each in names:
            try:
                results.append(eval(source, each))
            except (RuntimeError, IndexError):
                results.append(None)
        assert (results[0] is None) == (results[1] is None), source
        return None if results[0] is None else results

    @rule(source=st.sampled_from(VIEWS + RESULTS), a=places, b=places)
    def derive(self, source, a, b):
        results = self.step(source, a, b)
        if results and results[0].numel():
            for pool, result in zip(self.pools, results, strict=True):
                pool.append(result)

    @rule(source=st.sampled_from(WRITES), a=places, b=places)
    def write(self, source, a, b):
        self.step(f"[{source}]", a, b)

    @rule(a=places)
    def differentiate(self, a):
        outcomes = []
        for library, pool in zip((torch, rushlight), self.pools, strict=True):
            output = pool[~a % len(pool)]
            weights = library.arange(output.numel()).view(output.shape) + 1.0
            try:
                outcomes.append(
                    library.autograd.grad(output, pool[:2], weights, True, materialize_grads=True)
                )
            except RuntimeError:
                outcomes.append(None)
        # rushlight keeps copies for some writes, so it may succeed where PyTorch has lost a value.
        if outcomes[0] is not None:
            assert_same(outcomes[1], outcomes[0], strides=False)

    @invariant()
    def tensors_agree(self):
        assert_same(self.pools[1], self.pools[0])

    def teardown(self):
        for place in range(len(self.pools[0])):
            self.differentiate(place)


TestMirror = Mirror.TestCase
TestMirror.settings = settings(
    max_examples=40,
    stateful_step_count=20,
    deadline=None,
    derandomize=True,
    database=None,
    suppress_health_check=list(HealthCheck),
)
