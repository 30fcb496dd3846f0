"""A float that varies between calls is an operand of the replay, unless Python needs its value.

In the scripts, `vary(call)` calls it with 16 floats.
"""

# ruff: noqa: E501

import pytest
from compiled_scripts import cases, checked

import rushlight as rl
from rushlight.engine.capture import captured

PRELUDE = """
def attempt(*args):
    try:
        log(f(*args))
    except Exception as error:
        log(type(error).__name__)
def vary(call):
    for k in (0.9, 0.8, 0.7, 0.6, 0.45, 0.35, 0.25, 1.0, 0.5, 2.0, 0.15, 0.12, 0.0, -1.0, 0.11, 0.65):
        call(k + 0)
"""

FOLLOWED = """
# a float argument
f = compiled(lambda a, k: a * k + (1 - k) * y - k / a.exp() + a / -k)
vary(lambda k: log(f(new(), k)))

# a global, a cell and attributes
class Config: pass
def make():
    own = 0.0
    def set(k):
        nonlocal own
        own = k
    return set, lambda a: a * weight + own - config.inner.k * net[0].k * a
(set, f), config = make(), Config(); config.inner = Config(); f = compiled(f)
def call(k):
    global weight
    weight, config.inner.k, net[0].k = k, k + 1, k * 2; set(k - 1); log(f(new()))
vary(call)

# a training step with a loss weight and a moving average
o, slow = torch.optim.Adam(net.parameters()), copy.deepcopy(net)
def penalty(out, weight=None): return out.square().mean() * (1.0 if weight is None else weight)
def f(a, beta):
    o.zero_grad(); out = net(a); loss = out.clamp(-beta, max=beta + 1).sum() + penalty(out, weight=beta)
    loss.backward(); o.step(); rest = 1 - beta
    with torch.no_grad():
        for p, q in zip(slow[0].parameters(), net.parameters()): p.mul_(rest).add_(q, alpha=beta)
        slow[2].bias.lerp_(net[2].bias, beta)
    return loss.item()
f = compiled(f); vary(lambda k: log(f(new(), k / 4))); log(net.state_dict(), slow.state_dict())

# a module's argument, with the backward pass outside
class Warm(nn.Module):
    def forward(self, a, t, *, s): return (net(a) / (t + 5)).softmax(1)[:, 0] * s + net(a)[:, 1] * t
f = compiled(Warm())
def call(k): net.zero_grad(); f(new(), k, s=k if k < 0.3 else k + 1).sum().backward(); log(net[0].bias.grad)
vary(call)

# higher derivatives
def f(a, k):
    out = torch.lerp(a.sin(), a.cos(), k) / (k + 5) + k / a.exp()
    (slope,) = torch.autograd.grad(out.sum(), a, create_graph=True)
    return slope
f = compiled(f); vary(lambda k: log(torch.autograd.grad(f(x.requires_grad_(), k).sum(), x)))

# a policy that explores
class Agent:
    @property
    def epsilon(self): return max(self.raw, 0.05)
    @torch.no_grad()
    def act(self, a): return torch.where(torch.rand(3) < self.epsilon, 2, net(a).argmax(1))
agent = Agent(); f = compiled(agent.act)
def call(k): agent.raw = k; log(f(new()))
vary(call)

# tests of it
def f(a, k):
    if k > 0.2: a = a * math.exp(-k)
    return a + k if k else a.sin()
f = compiled(f); vary(lambda k: log(f(new(), k)))

# arithmetic that fails or gives an int
def f(a, k): y.add_(1); return a.long() * max(k, 0), 1 / k * a, k ** 0.5 * 0 * a.abs()
f = compiled(f); vary(lambda k: attempt(new(), abs(k))); attempt(x, 0.0); attempt(x, 0.5); log(y)
f = compiled(lambda a, k: a.long() * max(k, 0)); vary(lambda k: attempt(new(), k))

# max and min, which give one of their arguments
class C: pass
c = C(); c.floor = 0.3
def h(a, v): return a * v
f = compiled(lambda a, k: h(a, max(k, 0.3)) + a * k); vary(lambda k: log(f(x, k)))
f = compiled(lambda a, k, m: h(a, max(k, m)) + a * k - m); vary(lambda k: log(f(x, k, 1 - k)))
f = compiled(lambda a, k: a * int((max(k, 0.3) > 0.1) + (max(k, 0.3) > 0.1))); vary(lambda k: log(f(x, np.float64(k))))
f = compiled(lambda a, k: h(a, min(k, c.floor)) + a * c.floor); vary(lambda k: log(f(x, k)))

# a number that an op refuses
f = compiled(lambda a, k: a.add(a, alpha=k).clamp(max=k)); vary(lambda k: attempt(x.half(), k))
attempt(x.half(), 1e6)

# under autocast
def f(a, k):
    with torch.autocast("cpu"): return (net(a) * k).detach()
f = compiled(f); vary(lambda k: log(f(x, k)))

# two that start as one object
f = compiled(lambda a, k, m: a * k + m); vary(lambda k: log(f(x, k, k))); vary(lambda k: log(f(x, k, k + 1)))

# two that start equal
f = compiled(lambda a, k, m: a.clamp(k, m)); vary(lambda k: log(f(x, k, k + 0))); vary(lambda k: log(f(x, k, k + 1)))

# one that is a constant too
def f(a, k): z = 0.75; return a * k + z
f = compiled(f)
for k in (0.1, 0.2, 0.3, 0.75, 0.75, 0.4, 0.75, 0.6, 0.7, 0.8, 0.9): log(f(x, k))

# NumPy's float64
f = compiled(lambda a, k: (k * a + a / (k + 5) - a.clamp(max=k * 2), a.long() * k, k * a.sum()))
vary(lambda k: log(f(new(), np.float64(k))))

# a loop and a comprehension
def f(a, g):
    d, t = 1.0, 0
    for row in a: t = t + d * row; d *= g
    return t, [g * r for r in a]
f = compiled(f); vary(lambda k: log(f(x, k)))

# an op as the function
f = compiled(torch.mul); vary(lambda k: log(f(x, k)))

# beside convolutions and products
cv = nn.Sequential(nn.Conv2d(16, 32, 3), nn.BatchNorm2d(32), nn.ReLU(), nn.Conv2d(32, 32, 3)).eval(); big = nn.Linear(128, 128)
f = compiled(torch.no_grad()(lambda a, k: (cv[3](cv[2](cv[0](a) * k + k)).mul(k).mean(), ((big.weight * k) @ big.weight * k).sum())))
im = torch.randn(2, 16, 20, 20); vary(lambda k: log(f(im, k)))

# graphs that wait for one backward pass
w = torch.ones(4, requires_grad=True)
f = compiled(lambda a, k: ((a * w).sin() * k).exp().sum() / (k + 1))
t = sum(f(new(), k / 9) for k in range(12)); t.backward(retain_graph=True); log(w.grad, torch.autograd.grad(t, w, create_graph=True))

# in a backward hook
def f(a):
    net.zero_grad(); h = net[0](a); h.register_hook(lambda g: g * -w); h.sin().sum().backward(); return net[0].bias.grad
f = compiled(f)
for k in range(1, 12): w = k / 3; log(f(x))

# other dtypes
f = compiled(lambda a, k: ((a * 1j * k).abs(), a.bfloat16() * k, (a > 0) * k, a.double().sum() + k, a.long() > k, torch.mul(a, k, out=torch.empty(3, 4)), a.div(k, rounding_mode="floor")))
for k in range(1, 12): log(f(x, k / 3))

# one that a class comes to hold too
class C: k = 0.5
c = C()
f = compiled(lambda a: a * c.k + round(C.k * 10))
for k in range(8): c.k = k / 7; log(f(x))
for k in range(8): c.k = C.k = k / 7; log(f(x))
del c.k; go(x)
"""

PINNED = """
# returned
f = compiled(lambda a, k: (a * k, k + 1)); vary(lambda k: log(f(x, k)))

# exponent
f = compiled(lambda a, k: a.abs() ** k + a * k); vary(lambda k: log(f(x, k)))

# dropout
f = compiled(lambda a, k: F.dropout(a, abs(k) / 4) * k); vary(lambda k: log(f(x, k)))

# formatted
f = compiled(lambda a, k: (a * k, f"{k}")); vary(lambda k: log(f(x, k)))

# int
f = compiled(lambda a, k: a * k + int(k * 10)); vary(lambda k: log(f(x, k)))

# list too
held = [0.0]
f = compiled(lambda a, k: a * k + sum(held))
def call(k): held[0] = k; log(f(x, k))
vary(call)

# getattr
class C: pass
c = C(); f = compiled(lambda a: a * c.k + math.floor(getattr(c, "k") * 10))
def call(k): c.k = k; log(f(x))
vary(call)

# unknown owner
class C: pass
c = C(); f = compiled(lambda a: a * c.k + round(next(iter([c])).k * 10))
def call(k): c.k = k; log(f(x))
vary(call)

# stored
class C: pass
c = C()
def f(a, k): c.k = k; return a * k
f = compiled(f); vary(lambda k: log(f(x, k), c.k))

# hook
class M(nn.Module):
    def forward(self, a, k): return a * k
m = M(); m.register_forward_hook(lambda m, given, out: out + round(given[1] * 10))
f = compiled(lambda a, k: m(a, k + 1)); vary(lambda k: log(f(x, k)))

# star
f = compiled(lambda *given: given[0] * round(given[1] * 10)); vary(lambda k: log(f(x, k)))

# op itself
f = compiled(torch.pow); vary(lambda k: log(f(x.abs(), k)))

# subclass
class S(torch.Tensor):
    @classmethod
    def __torch_function__(cls, func, types, args=(), kwargs=None):
        args = [round(e * 10) if type(e) is float else e for e in args]
        return super().__torch_function__(func, types, args, kwargs or {})
f = compiled(lambda a, k: a * k); vary(lambda k: log(f(x.as_subclass(S), k)))

# jvp
f = compiled(lambda a, k: torch.func.jvp(lambda b: b.lerp(y, k) / (k + 5), (a,), (y,))); vary(lambda k: log(f(x, k)))

# Function
class R(torch.autograd.Function):
    @staticmethod
    def forward(ctx, a, k): ctx.k = k; return a * k
    @staticmethod
    def backward(ctx, g): return g * round(ctx.k * 10), None
f = compiled(lambda a, k: torch.autograd.grad(R.apply(a, k).sum(), a)); vary(lambda k: log(f(x.requires_grad_(), k)))

# generator
def f(a): return a * sum(g2())
def g2():
    m = w * 10
    yield 1
    yield round(m)
f = compiled(f)
def call(k):
    global w
    w = k; log(f(x))
vary(call)

# key
f = compiled(lambda a, k: a * len(str(max(k, 0.3, key=lambda v: v * 1)))); vary(lambda k: log(f(x, k)))

# numpy
f = compiled(lambda a, k: a * k * float(np.exp(k)) + torch.from_numpy(np.ones(4) * k)); vary(lambda k: log(f(x, k)))

# tensor
f = compiled(lambda a, k: a * torch.tensor(k) + torch.full((4,), k)); vary(lambda k: log(f(x, k)))

# lr
o = torch.optim.SGD(net.parameters(), 0.1)
def f(a, k): o.zero_grad(); (net(a) * k).sum().backward(); o.step()
f = compiled(f)
def call(k): o.param_groups[0]["lr"] = k; f(x, k)
vary(call); log(net.state_dict())

# reset
class C: pass
c = C()
def f(a): out = a * c.k; c.k = 0.3; return out
f = compiled(f)
for k in (0.1, 0.2, 0.1 + 0.2, 0.4, float("0.3"), 0.5, 0.6): c.k = k; log(f(x), c.k)

# conditional
f = compiled(lambda a, k, on: a * round(10 * (k if on else 2.0)) + (k or 1.0)); vary(lambda k: log(f(x, k, True)))

# chained
f = compiled(lambda a, k: a * (0.2 < k < 0.6) + (m := k * 2) + round(m)); vary(lambda k: log(f(x, k)))

# swap
def f(a, k):
    m = 2.0; m, k = k, m
    try: raise ValueError(m)
    except ValueError as e: return a * round(e.args[0] * 10) * k
f = compiled(f); vary(lambda k: log(f(x, k)))

# default
def f(a, k):
    def g(m=k): return round(m * 10)
    return a * g()
f = compiled(f); vary(lambda k: log(f(x, k)))

# partial
f = compiled(lambda a, k: functools.partial(torch.pow, exponent=k)(a.abs())); vary(lambda k: log(f(x, k)))

# a layer that reads its own attributes
r = nn.LSTM(4, 4, 2, dropout=0.1)
f = compiled(lambda a: r(a)[0].detach() * r.dropout)
for k in range(12): r.dropout = k / 17; log(f(x))

# a namespace that is printed
c = types.SimpleNamespace(k=0.1)
f = compiled(lambda a: (a * c.k, repr(c)))
for k in range(12): c.k = k / 7; log(f(x))

# kept by a class of C's
class W(float):
    def __init__(self, v): pass
class E(Exception):
    def __init__(self, v): pass
f = compiled(lambda a, k: a * round(W(k) * 10)); vary(lambda k: log(f(x, k)))
f = compiled(lambda a, k: a * round(E(k).args[0] * 10)); vary(lambda k: log(f(x, k)))

# handed on by a builtin
f = compiled(lambda a, k: math.prod([3.0, a], start=k))
for k in (1.0, 2.0, 0.0, 0.5, 0.25): log(f(x, k * 1))

# the factor of integers
f = compiled(lambda a, k: a.addcmul(a, a, value=k)); vary(lambda k: attempt(x.char(), k)); attempt(x.char(), 200.0)

# returned to a builtin
def h(v): return v * w
f = compiled(lambda a: a * round(sum(map(h, (1, 2)))) + h(2))
for k in range(1, 12): w = k / 3; log(f(x))
"""


@pytest.fixture(autouse=True)
def endless_tries(monkeypatch):
    monkeypatch.setattr(captured, "_FREE_TRIES", 1000)


@pytest.mark.parametrize(("script", "_"), cases(FOLLOWED))
def test_a_float_that_is_followed_may_vary(script, _):
    function = checked(PRELUDE + script)
    assert function.replays >= 8, function.reasons


@pytest.mark.parametrize(("script", "_"), cases(PINNED))
def test_any_other_use_needs_its_value(script, _):
    assert checked(PRELUDE + script).replays == 0


@pytest.mark.parametrize(
    "expression",
    "a+k k+a a-k k-a a*k k*a a/k k/a a.add(b,alpha=k) a.sub(b,alpha=k) rl.div(a,k) a.lerp(b,k) "
    "a.true_divide(k) a.addcmul(b,b,value=k) a.addcdiv(b,b,value=k) a.clamp(k,3.0) a.clamp_min(k) "
    "a.clamp_max(k) (a+0).mul_(k).div_(k).sub_(k) a*(a<k) a*(k<=a) a*(a==k) a*a.ne(k)".split(),
)
def test_no_op_that_takes_one_depends_on_its_value(expression):
    def function(a, b, k):
        out = operation(a, b, k)
        return out.detach(), rl.autograd.grad(out.square().sum(), a, create_graph=True)[0].detach()

    operation, compiled = eval(f"lambda a, b, k: {expression}"), rl.compile(function)
    a, b = rl.tensor([1.0, -0.5, 2.0], requires_grad=True), rl.tensor([3.0, 0.25, -1.0])
    for k in (0.3, 0.4, 0.6, 0.0, -0.0, 1.0, -1.0, 0.5, 2.0, 1e-30, float("inf"), float("nan")):
        rl.testing.assert_close(compiled(a, b, k), function(a, b, k), equal_nan=True)
    assert "replayed whole in 9 of 12 calls" in rl.compiler.explain(compiled)


def test_explain_gives_the_line_that_needs_the_value():
    @rl.compile
    def function(a, power):
        return a**power

    for at in range(6):
        function(rl.ones(2), at / 7)
    line = function.__wrapped__.__code__.co_firstlineno + 2
    assert f"power, whose value Python needs ({__file__}:{line})," in rl.compiler.explain(function)
