"""Generated programs, with generated changes between their calls, do the same compiled as not."""

import random
import types

import numpy as np
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import rushlight as rl
from rushlight import nn
from rushlight.engine.capture import captured

SETUP = """
rl.manual_seed(0)
random.seed(0)
class Config:
    gain = 1.5
    @property
    def half(self): return self.gain / 2
def act(h): return h.tanh()
net = nn.Sequential(nn.Linear(3, 3), nn.BatchNorm1d(3), nn.Dropout(0.25))
optimizer = rl.optim.SGD(net.parameters(), 0.01, momentum=0.5)
config, state = Config(), types.SimpleNamespace(last=rl.zeros(3), calls=0)
scale, flag, rows, aliased, grad, hooks, kept = 0.5, True, 4, False, True, [], []
items, table, array = [1.0], {"shift": 0.25}, np.ones(3, np.float32)
"""
STATEMENTS = [
    "h = h * scale",
    "h = h + config.half",
    "h = act(h)",
    "h = net(h)",
    "h = net[0](h).sin()",
    "h = h - b",
    "h = h + table['shift'] * len(items) + items[-1]",
    "h = h * rl.from_numpy(array.copy())",
    "h = h.cos() if flag else h.abs()",
    "h = h.sin() if h.sum() > 0 else -h",
    "h = h + rl.rand(3)",
    "h = h - h.mean(0)",
    "h = h + state.last",
    "state.last = h.detach().mean(0).tanh()",
    "a.data.mul_(0.5)",
    "h = h + getattr(config, 'extra', 0)",
    "if h.requires_grad: optimizer.zero_grad(); h.tanh().sum().backward(); h = h.detach()",
    "if h.requires_grad: h.tanh().mean().backward(); optimizer.step(); h = h.detach()",
]
UNREPEATABLE = [
    "h = h * random.random()",
    "state.calls += 1",
    "kept.append(h.detach())",
    "h = h + h.mean().item()",
]
RESULTS = ["h", "h, a[0], h.t()", "{'h': [h], 'b': b}", "h.sum().item()", "h.detach(), state.last"]
CHANGES = [
    "scale += 0.25",
    "flag = not flag",
    "Config.gain += 0.5",
    "config.gain = 0.5",
    "config.extra = rows",
    "config = Config()",
    "act = lambda h: h.sigmoid()",
    "items.append(0.5)",
    "items[-1] += 1",
    "table = {'shift': table['shift'] + 1}",
    "array[0] += 1",
    "rows = 9 - rows",
    "aliased = not aliased",
    "grad = not grad",
    "net.train(not net.training)",
    "net[2].p = 0.5",
    "net[2] = nn.Softsign()",
    "net[0].weight.data.mul_(0.5)",
    "net[0].bias.detach().numpy()[0] += 1",
    "net[0].bias.requires_grad_(not net[0].bias.requires_grad)",
    "net.zero_grad()",
    "optimizer.param_groups[0]['lr'] *= 0.5",
    "hooks.append(net[0].register_forward_hook(lambda module, given, out: out * scale))",
    "hooks.append(net[0].weight.register_hook(lambda grad: -grad))",
    "hooks and hooks.pop().remove()",
    "state.last = rl.ones(3)",
    "rl.manual_seed(5)",
]


def tensors_in(value):
    if isinstance(value, dict | tuple | list):
        parts = value.values() if isinstance(value, dict) else value
        return [tensor for each in parts for tensor in tensors_in(each)]
    return [] if value is None else [rl.as_tensor(value)]


def everything_seen(source, changes, wrap):
    """The results are kept to the end, so that one that a later call overwrote would show."""
    scope = {"rl": rl, "nn": nn, "np": np, "random": random, "types": types}
    exec(SETUP + source, scope)
    function, seen = wrap(scope["function"]), []
    for change in ["", *changes]:
        exec(change, scope)
        for _ in range(4):
            a = rl.randn(scope["rows"], 3)
            b = a if scope["aliased"] else rl.randn(scope["rows"], 3)
            try:
                with rl.set_grad_enabled(scope["grad"]):
                    made = tensors_in(function(a, b))
                if made[0].requires_grad:
                    made[0].tanh().sum().backward()
            except RuntimeError:
                made = [rl.tensor(-1)]
            grads = tensors_in([each.grad for each in scope["net"].parameters()])
            seen.append([a, made, [each.requires_grad for each in made], [*map(rl.clone, grads)]])
    state = [scope["net"].state_dict(), vars(scope["state"]), scope["kept"]]
    return tensors_in([seen, state, rl.rand(1), random.random()])


@settings(
    max_examples=60,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
@given(
    statements=st.lists(st.sampled_from(STATEMENTS * 4 + UNREPEATABLE), min_size=2, max_size=7),
    result=st.sampled_from(RESULTS),
    changes=st.lists(st.sampled_from(CHANGES), min_size=3, max_size=6),
)
def test_compiled_equals_eager(statements, result, changes, monkeypatch):
    monkeypatch.setattr(captured, "_FREE_TRIES", 16)
    source = "\n    ".join(["def function(a, b):", "h = a + 0", *statements, f"return {result}"])
    expected = everything_seen(source, changes, lambda function: function)
    actual = everything_seen(source, changes, rl.compile)
    rl.testing.assert_close(actual, expected, rtol=2e-3, atol=2e-3)
