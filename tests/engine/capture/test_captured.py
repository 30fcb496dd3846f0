"""A captured function does what the plain one does, whatever changes between its calls."""

import gc
import sys
import threading
import warnings
import weakref

import numpy as np
import pytest
from compiled_scripts import cases, checked

import rushlight as rl
from rushlight.engine.capture import captured
from rushlight.engine.capture.captured import Captured
from rushlight.engine.capture.recording.record import NotRepeatable

REPLAYED = """
# a global
k = 2
f = compiled(lambda a: a * k)
for k in (2, 3, 3.0, -0.0, 0.0, True): go(new)

# a cell and a default
def make(k):
    def inner(a, m=1): return a * k + m
    def set(value):
        nonlocal k
        k = value
    return inner, set
inner, set = make(2)
f = compiled(inner); go(x); set(5); go(x); inner.__defaults__ = (7,); go(x); go(x, m=3)

# instance, class and slot attributes
class Base: scale = 2
class Config(Base): pass
class Slotted: __slots__ = ("shift",)
c, s = Config(), Slotted(); s.shift = 1
f = compiled(lambda a: a * c.scale + getattr(s, "shift", 9))
go(x); Base.scale = 3; go(x); Config.scale = 4; go(x); c.scale = 5; go(x); del s.shift; go(x)
c.__dict__ = {"scale": 6}; go(x)

# properties and __getattr__
class Config:
    table = {"rate": 2}
    def __getattr__(self, name): return self.table[name]
    @property
    def twice(self): return 2 * self.rate
c = Config()
f = compiled(lambda a: a * c.twice)
go(x); Config.table["rate"] = 3; go(x); c.rate = 5; go(x); Config.twice = 1; go(x)

# computed names
class Stack: pass
s = Stack(); s.w0, s.w1 = 2, 3
f = compiled(lambda a: a * math.prod(getattr(s, f"w{at}", 1) for at in range(3)))
go(x); s.w1 = 4; go(x); s.w2 = 5; go(x)

# all of an object's attributes
class Weights: pass
w = Weights(); w.first = 2
f = compiled(lambda a: a * sum(vars(w).values()) + sum(w.__dict__.values()))
go(x); w.first = 3; go(x); w.second = 4; go(x)

# replaced functions
def act(a): return a.relu()
space = types.ModuleType("space"); space.act = torch.tanh
f = compiled(lambda a: space.act(act(a)))
go(x); act.__code__ = (lambda a: a.sin()).__code__; go(x); space.act = torch.cos; go(x)
def act(a): return -a
go(x)

# a replaced method of Tensor
f = compiled(lambda a: a.relu())
go(x); old = torch.Tensor.relu; torch.Tensor.relu = lambda a: a + 1
try: go(x)
finally: torch.Tensor.relu = old
go(x)

# a shadowed builtin
f = compiled(lambda a: a * len(a))
go(x); len = lambda a: 7; go(x)

# containers
items, table, flags, queue = [1], collections.OrderedDict(a=1, b=2), {1}, collections.deque([2])
f = compiled(lambda a: a * sum(items) + next(iter(table.values())) + (2 in flags) - queue[0])
go(x); items[0] = 4; go(x); items.append(2); go(x); table.move_to_end("a"); go(x)
flags.add(2); go(x); queue.appendleft(5); go(x)

# arrays and NumPy's functions
table = np.arange(4, dtype=np.float32)
f = compiled(lambda a: a * torch.from_numpy(table) + float(np.sqrt(table.sum())) + np.pi)
go(x); table[1] = 9; go(x)

# a cached function's result
@functools.cache
def options(): return {"k": 2}
@functools.lru_cache(4)
def mask(n): return torch.ones(n)
f = compiled(lambda a: a * options()["k"] * mask(4))
go(x); options()["k"] = 3; go(x); mask(4)[0] = 5; go(x); options.cache_clear(); mask.cache_clear(); go(x)

# partials, enums, weak references, context variables and thread locals
class Kind(enum.Enum): A, B = 1, 2
class Box: k = 1
box, var, own, kind = Box(), contextvars.ContextVar("var", default=1), threading.local(), Kind.A
weak, scaled, own.k = weakref.ref(box), functools.partial(torch.add, alpha=2), 1
f = compiled(lambda a: scaled(a, weak().k) * var.get() * own.k * kind.value)
go(x); box.k = 2; go(x); var.set(3); go(x); own.k = 4; go(x); kind = Kind.B; go(x)
scaled.keywords["alpha"] = 5; go(x)

# a branch that is not taken
debug = False
def f(a):
    if debug: log("debugging", random.random())
    return a + 1
f = compiled(f); go(x); debug = True; go(x)

# identity
chosen = [id(x)]
f = compiled(lambda a, b: a * (2 if a is b else 3) * (5 if id(a) in chosen else 1))
go(x, y); go(x, x); go(y, x); go(new, new)

# aliased arguments
def f(a, b):
    a += 1
    return a * b
f = compiled(f); go(x, y); go(x, x); go(x, x.detach()); go(x[:2], x[1:]); go(x[:1], x[2:]); log(x, y)

# sizes, dtypes and strides
f = compiled(lambda a: a.sum(0) / a.shape[0])
go(x); go(x[:2]); go(x.double()); go(x.t()); go(x)

# weights written behind autograd's back
f = compiled(torch.no_grad()(lambda a: net(a)))
go(x); net[0].weight.data.mul_(2); go(x); net[0].bias.detach().numpy()[:] = 1; go(x)
net[2].weight.data = torch.ones(2, 4); go(x); net[2].bias = nn.Parameter(torch.ones(2)); go(x)
net[1] = nn.ReLU(); go(x); net.append(nn.Sigmoid()); go(x); net[1].forward = torch.sin; go(x)

# train and eval
net = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4), nn.Dropout())
f = compiled(net); go(new); net.eval(); go(new); net.train(); go(new); log(net.state_dict())

# modes
f = compiled(net); go(x)
with torch.no_grad(): go(x)
with torch.inference_mode(): go(x)
net.requires_grad_(False); go(x)

# autocast around it
f = compiled(torch.no_grad()(net)); go(x)
with torch.autocast("cpu"):
    go(x); net[0].weight.detach().zero_(); go(x)
go(x)

# modes inside it
def f(a):
    with torch.inference_mode(): first = a + 1
    with torch.autocast("cpu"), torch.no_grad(): return first, net(a), torch.ones(1)
f = compiled(f); go(x); torch.set_default_dtype(torch.float64)
try: go(x)
finally: torch.set_default_dtype(torch.float32)

# forward hooks
f, seen = compiled(torch.no_grad()(net)), {}
go(x); first = net[0].register_forward_hook(lambda m, a, out: out * 2); go(x)
net[1].register_forward_hook(lambda m, a, out: seen.update(out=out)); go(new); log(seen)
first.remove(); go(x)
with nn.modules.module.register_module_forward_pre_hook(lambda m, a: a[0] + 1): go(x)

# backward hooks
def f(a):
    net.zero_grad(); net(a).square().sum().backward()
    return [each.grad for each in net.parameters()]
f, k = compiled(f), 2
go(x); handle = net[0].weight.register_hook(lambda g: g * k); go(x); k = 3; go(x); handle.remove()
net[2].register_full_backward_hook(lambda m, given, out: (given[0] * k,)); go(x)
net[0].bias.register_post_accumulate_grad_hook(lambda p: p.grad.neg_() is None or None); go(x)

# gradients that accumulate
f = compiled(lambda a: net(a).sum().backward())
go(new); kept = net[0].bias.grad; net.zero_grad(); go(new); log(kept, net[0].bias.grad)
for _ in range(6): net.zero_grad(); f(new()); log(net[0].bias.grad)

# a step with a scheduler
optimizer = torch.optim.AdamW(net.parameters(), 0.1)
schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.1, total_steps=20)
def f(a):
    optimizer.zero_grad(); loss = net(a).square().mean(); loss.backward()
    nn.utils.clip_grad_norm_(net.parameters(), 0.1); optimizer.step()
    return loss
f = compiled(f)
for _ in range(12): log(f(new())); schedule.step()
assert getattr(f, "replays", 10) == 10
optimizer.load_state_dict(copy.deepcopy(optimizer.state_dict())); go(new); log(net.state_dict())
try: f(x).backward()
except RuntimeError: log("freed")

# a step that reads its rate
optimizer = torch.optim.SGD(net.parameters(), 0.1, momentum=0.5)
def f(a):
    optimizer.zero_grad(); net(a).square().mean().backward(); optimizer.step()
    return [dict(group)[key] for group in optimizer.param_groups for key in group if len(key) == 2]
f = compiled(f); go(x); optimizer.param_groups[0]["lr"] = 0.2; go(x); log(net.state_dict())

# a step that returns the optimizer's options
optimizer = torch.optim.SGD(net.parameters(), 0.1)
def f(a):
    net(a).sum().backward(); optimizer.step()
    return optimizer.state_dict()
f = compiled(f); go(x); optimizer.param_groups[0]["lr"] = 0.2; go(x)

# an earlier call's pullback
def pullback(a): return torch.func.vjp(torch.sin, a)[1]
back = pullback(x)
f = compiled(lambda a: back(a)); go(new); back = pullback(y); go(new)
f = compiled(lambda a: pullback(a)(a)); go(new)

# an optimizer of the user's
def f(a):
    net.zero_grad(); net(a).square().mean().backward()
    for p in net[0].parameters(): p.data = p.data - 0.1 * p.grad
    for p in net[2].parameters(): p.data -= 0.1 * p.grad
f = compiled(f); go(new); kept = net[0].bias.data; go(new); log(kept, net.state_dict())

# state that is replaced
class Cell:
    state, last = (x, y), None
    def __call__(self, a):
        first, second = self.state
        self.state, self.last = (second, (first + a).tanh()), a
        return first
cell = Cell(); f = compiled(cell); go(new); go(new); log(cell.state, cell.last)

# a global and a buffer that are replaced
net.register_buffer("mean", torch.zeros(4)); total = torch.zeros(())
def f(a):
    global total
    total, net.mean = total + a.sum(), net.mean.lerp(a.mean(0), 0.1)
f = compiled(f); go(new); go(new); log(total, net.mean)

# a flag that is set
def f(a):
    net.eval()
    return net(a).detach()
f = compiled(f)
for _ in range(9): net.train(); log(f(x), net.training)

# an argument that comes to require grad
def f(a):
    a.requires_grad_()
    (slope,) = torch.autograd.grad(net(a).sum(), a, create_graph=True)
    net.zero_grad(); loss = slope.square().mean(); loss.backward()
    return loss.detach()
f = compiled(f)
for _ in range(6): a = new(); log(f(a), a, a.grad, net[0].weight.grad)

# results of every build
Pair = collections.namedtuple("Pair", "first second")
@dataclasses.dataclass(frozen=True, slots=True)
class Slotted: value: object
@dataclasses.dataclass
class Out: value: object
def f(a):
    b = a + 1
    return Pair(a, [b, b]), {"k": Out(b[0]), 1: a.max(0)}, a.shape, Slotted(b), a[1], torch.ones(2)
f = compiled(f)
for _ in range(6):
    a = new(); out = f(a); b = out[0].second[0]
    log(out[:3], out[0].first is a, b is out[0].second[1] is out[3].value, out[4]._base is a)
    b.zero_(); a.fill_(2); out[5].add_(1); log(out[1], out[4:], out[1]["k"].value._base is b)

# a distribution as the result
f = compiled(lambda a: torch.distributions.Normal(a, y.exp()))
for _ in range(6): log(f(new()).sample())

# distributions that check their arguments
D = torch.distributions
def f(a):
    choice, normal = D.Categorical(logits=a), D.Normal(a, a)
    return choice.log_prob(choice.sample()) + D.kl_divergence(normal, D.Normal(0.0, 1.0)).sum()
f = compiled(f); go(lambda: torch.rand(3, 4) + 1); go(new); go(lambda: torch.rand(3, 4) + 1)

# numbers that are only returned
def f(a):
    total = a.sum().item()
    with torch.no_grad(): return total, {"mean": a.mean().item()}, [each.item() for each in a[0]]
f = compiled(f); go(new); go(new)

# an array that is only converted
def f(obs, other):
    obs = torch.as_tensor(obs, dtype=torch.float32).unsqueeze(0)
    with torch.no_grad(): return net(obs + torch.tensor(other).float()).argmax().item()
f = compiled(f)
for _ in range(30): log(f(np.random.randn(4) * 3, np.random.randn(4)))
assert getattr(f, "replays", 30) > 25

# an array that is looked at
f = compiled(lambda obs: torch.as_tensor(obs) * float(obs[0]))
fixed = np.ones(3); go(fixed); fixed[0] = 2; go(fixed); go(lambda: np.random.randn(3))

# branches on data
def f(a):
    a = a + torch.rand(1)
    return a.sin() if a.sum() > 0 else a.cos()
f = compiled(f); go(x + 9); go(x - 9); go(new); go(new)

# errors
def f(a, at):
    y.add_(torch.rand(1))
    return a[at]
f = compiled(f); go(x, torch.tensor([1])); go(x, torch.tensor([7])); go(x, torch.tensor([2])); log(y)

# generators of random numbers
generator = torch.Generator().manual_seed(1)
f = compiled(lambda: torch.rand(2, generator=generator) + torch.randn(2))
go(); generator.manual_seed(1); go(); generator = torch.Generator().manual_seed(2); go()

# a subclass
class Doubling(torch.Tensor):
    @classmethod
    def __torch_function__(cls, func, types, args=(), kwargs=None):
        out = super().__torch_function__(func, types, args, kwargs or {})
        return out.mul(2) if func is torch.sin else out
f = compiled(lambda a: torch.sin(a)); go(x); go(x.as_subclass(Doubling)); go(x)

# attributes of tensors
f = compiled(lambda a: a * getattr(a, "gain", 1))
go(x); x.gain = 2; go(x); go(y)

# a Function
class Scaled(torch.autograd.Function):
    @staticmethod
    def forward(ctx, a): return a * 2
    @staticmethod
    def backward(ctx, grad): return grad * k
f, k = compiled(lambda a: torch.autograd.grad(Scaled.apply(a).sum(), a)), 3
go(x.requires_grad_()); k = 4; go(x)

# transforms
weights = dict(net.named_parameters())
def loss(weights, a): return torch.func.functional_call(net, weights, a).sum()
def f(a):
    plain = {name: each.detach() for name, each in weights.items()}
    each = torch.func.vmap(torch.func.grad(loss), (None, 0))(plain, a)
    return each, torch.func.jvp(torch.sin, (a,), (y,)), torch.func.jacrev(torch.tanh)(a[0])
f = compiled(f); go(new); go(new)

# recursion and nesting
inner = compiled(lambda a: a * k)
def f(a, depth): return f(inner(a), depth - 1) if depth else a
f, k = compiled(f), 2
go(x, 2); k = 3; go(x, 2)

# larger layers
layers = nn.LSTM(4, 4), nn.GRU(4, 4), nn.TransformerEncoderLayer(4, 2, 8)
optimizer = torch.optim.SGD(nn.ModuleList(layers).parameters(), 0.1)
def f(a):
    optimizer.zero_grad()
    loss = layers[2](layers[1](layers[0](a)[0])[0])[:, 0].sum(); loss.backward(); optimizer.step()
    return loss.item()
f = compiled(f); go(new)

# imports and context managers
@contextlib.contextmanager
def quietly():
    with torch.no_grad(): yield k
def f(a):
    from math import pi
    with quietly() as gain: return net(a) * gain * pi
f, k = compiled(f), 2
go(x); k = 3; go(x)

# parametrizations
from rushlight.nn.utils import parametrizations as P, prune
P.weight_norm(net[0]); P.spectral_norm(net[2])
f = compiled(net)
go(x)
net.eval()
go(x)
prune.l1_unstructured(net[0], "bias", 2)
go(x)
log(net.state_dict())

# a Transformer
m, mask = nn.Transformer(4, 2, 1, 1, 8), nn.Transformer.generate_square_subsequent_mask
f = compiled(lambda a: m(a, a, tgt_mask=mask(3))); go(new); m.eval()
with torch.no_grad(): go(new)

# transformed distributions
D = torch.distributions
def f(a):
    d = D.TransformedDistribution(D.Normal(a, 1.0), [D.TanhTransform(cache_size=1)])
    return d.log_prob(d.rsample()), D.MultivariateNormal(a, torch.eye(4)).log_prob(y)
f = compiled(f); go(new)

# distributions that stay
d = torch.distributions.Categorical(logits=y); n = torch.distributions.Normal(x, 1.0)
f = compiled(lambda: (d.sample(), n.sample(), d.probs * 1)); go(); n.loc = y; go()

# a new closure as an argument
f = compiled(lambda a, **k: k["fn"](a) * k["m"])
for m in (1, 1, 1, 1, 2, 2, 2): t = new(); log(f(x, fn=lambda a: a + t, m=m))

# a caught AttributeError
def f(a):
    try: return a * c.k
    except AttributeError: return a + 1
c = types.ModuleType("c"); f = compiled(f); go(x); c.k = 3; go(x)

# a change of class
class A:
    def k(self): return 1
class B(A):
    def k(self): return super().k() + 1
o = A(); f = compiled(lambda a: a * o.k()); go(x); o.__class__ = B; go(x); A.k = lambda s: 5; go(x)

# a logger's level
import logging
lg = logging.getLogger("guardcase")
lg.setLevel(30)
lg.handlers.clear()
lg.propagate = False
class H(logging.Handler):
    def emit(self, r): log("emitted")
lg.addHandler(H())
f = compiled(lambda a: lg.debug("x") or a + 1); go(x); lg.setLevel(10); go(x)

# stored tensors with history
class S: pass
s = S(); s.h = torch.zeros(3, 2); o = torch.optim.SGD(net.parameters(), .1)
def f(a):
    o.zero_grad(); s.h = net(a) + s.h.detach(); s.loss = s.h.sum(); s.loss.backward(); o.step()
f = compiled(f); go(new); go(new); log(s.h, s.loss)

# layers that it freezes for a while
def f(a):
    net.zero_grad(); net[2].requires_grad_(False); net(a).sum().backward()
    net[2].requires_grad_(True); return net[0].bias.grad, net[2].bias.grad
f = compiled(f); go(new); net[2].requires_grad_(False); go(new); log(net[2].bias.requires_grad)

# resizing between calls
m = nn.LazyLinear(2); t = torch.ones(2)
f = compiled(lambda a: (m(a), t + 1)); go(x); t.resize_(3).fill_(2); go(x); t.set_(torch.zeros(3)); go(x)

# repr and match
@dataclasses.dataclass
class P: k: int
p = P(1)
def f(a):
    match p:
        case P(1): return a, repr(p)
        case _: return -a, repr(p)
f = compiled(f); go(x); p.k = 2; go(x)

# a function's attribute and a defaultdict
d = collections.defaultdict(lambda: 2)
def g(): return g.k
g.k = 1
f = compiled(lambda a: a * g() * d["a"])
go(x)
g.k = 3
go(x)
d["a"] = 5
go(x)
d.clear()
go(x)
log(dict(d))

# attrgetter
class O: pass
o = O(); o.p = O(); o.p.q = 2; get = operator.attrgetter("p.q")
f = compiled(lambda a: a * get(o)); go(x); o.p.q = 3; go(x)

# globals that it swaps
a1, a2 = x, y
def f():
    global a1, a2
    a1, a2 = a2, a1
    return a1 - a2
f = compiled(f); go(); go(); log(a1 is x)

# a rate that is a tensor
o = torch.optim.Adam(net.parameters(), torch.tensor(0.1))
def f(a): net(a).sum().backward(); o.step(); o.zero_grad()
f = compiled(f); go(new); o.param_groups[0]["lr"].fill_(0.01); go(new); log(net.state_dict())

# a replaced function of nn
old = F.linear; f = compiled(torch.no_grad()(net)); go(x); F.linear = lambda a, w, b: old(a, w)
try: go(x)
finally: F.linear = old

# an array that it makes and changes
def f(a):
    t = np.zeros(4, np.float32); u = torch.from_numpy(t); b = a + u; t[0] = 1
    return b + u, torch.tensor([1.0, 2.0]).add_(a[0, 0])
f = compiled(f); go(new)

# a rate that becomes a tensor
o = torch.optim.SGD(net.parameters(), 0.1)
def f(a): o.zero_grad(); net(a).sum().backward(); o.step()
f = compiled(f); go(x); o.param_groups[0]["lr"] = torch.tensor(0.5); go(x); log(net.state_dict())

# an optimizer's groups under another name
o = torch.optim.SGD(net.parameters(), 0.1); groups, key = o.param_groups, "l" + "r"
def f(a): o.zero_grad(); net(a).sum().backward(); o.step(); return a * groups[0][key]
f = compiled(f); go(x); groups[0]["lr"] = 0.5; go(x); log(net.state_dict())

# a dict whose keys are its attributes
class Attributes(dict):
    def __init__(self, **given): super().__init__(given); self.__dict__ = self
f = compiled(lambda a: Attributes(h=a + 1))
for _ in range(5): out = f(new()); out.k = 1; log(out.h, out["k"])

# a template and a function's name
class Box: k = 1
def act(a, k=2): return a
box, template = Box(), "{0.k}"
f = compiled(lambda a: (a + act.__defaults__[0], template.format(box), act.__name__))
go(x); box.k = 2; go(x); act.__name__ = "other"; go(x); act.__defaults__ = (3,); go(x)

# a module's attribute that it sets
space = types.ModuleType("space")
def set_on(where, a): where.last = a + 1
f = compiled(lambda a: set_on(space, a))
for _ in range(6): f(new()); log(space.last); del space.last

# a frozen dataclass that it sets
@dataclasses.dataclass(frozen=True)
class Frozen: h: object
held = Frozen(x); name = "h"
f = compiled(lambda a: object.__setattr__(held, name, a + held.h))
go(new); log(held.h)

# garbage that is collected meanwhile
import gc
class Noisy:
    def __del__(self): time.time()
def note(phase, info): time.time()
def f(a): return a + len([[] for _ in range(2000)])
f = compiled(f); gc.callbacks.append(note)
try:
    for _ in range(5): n = Noisy(); n.me = n; del n; log(f(x))
finally: gc.callbacks.remove(note)

# a class that is registered with an abstract one
import abc
class A(abc.ABC): pass
class B: pass
b = B(); f = compiled(lambda a: a * isinstance(b, A)); go(x); A.register(B); go(x)

# a class's name
class A: pass
o = A(); f = compiled(lambda a: a * len(type(o).__name__)); go(x); A.__name__ = "long"; go(x)

# a batch that it adds to
def f(batch): batch["x"] = batch["x"] * 2; batch["h"] = batch["x"] + 1; return batch
f = compiled(f); go(lambda: {"x": new()}); kept = {"x": x}; go(kept); log(kept)

# a hash
class Key: pass
keys = [Key(), Key()]; table = {hash(keys[0]): 2, hash(keys[1]): 3}
f = compiled(lambda a, key: a * table[hash(key)]); go(x, keys[0]); go(x, keys[1])

# the thread's identity
main = threading.get_ident()
f = compiled(lambda a: a * (threading.get_ident() == main)); go(x)
worker = threading.Thread(target=go, args=(x,)); worker.start(); worker.join()

# a momentum that becomes zero
o = torch.optim.SGD(net.parameters(), 0.1, momentum=0.9)
def f(a): o.zero_grad(); net(a).sum().backward(); o.step()
f = compiled(f); go(new); g = o.param_groups[0]; g["momentum"] = 0.0; go(new)
g["momentum"] = 0.5; go(new); log(net.state_dict())
"""

REFUSED = """
# printing: it uses print (case.py:
f = compiled(lambda a: print(end="") or a + 1); go(x)

# Python's randomness: random.random
f = compiled(lambda a: a * random.random()); go(x)

# a choice: it uses
f = compiled(lambda a: a * random.choice(range(99))); go(x)

# NumPy's randomness: np.random.rand
f = compiled(lambda a: a * np.random.rand()); go(x)

# NumPy's generator: it uses rng
rng = np.random.default_rng(0)
f = compiled(lambda a: a * rng.random()); go(x)

# the time: time.time
f = compiled(lambda a: a * (time.time() > 0)); go(x)

# a counter: it changes calls
calls = 0
def f(a):
    global calls
    calls += 1
    return a * (calls > 7)
f = compiled(f); go(x); go(x); log(calls)

# a counter on a class: it changes Counted.calls
class Counted: calls = 0
def f(a):
    Counted.calls += 1
    return a + 1
f = compiled(f); go(x); log(Counted.calls)

# a growing list: it changes kept
kept = []
f = compiled(lambda a: kept.append(a + 1)); go(new); log(kept)

# a changing array: it changes table
table = np.zeros(2)
def f(a):
    table[0] += 1
    return a + 1
f = compiled(f); go(x); log(table.tolist())

# a generator: it uses numbers
numbers = (at for at in range(99))
f = compiled(lambda a: a * next(numbers)); go(x)

# an iterator: it uses numbers
numbers = iter(range(99))
f = compiled(lambda a: a * next(numbers)); go(x)

# a number that is used: it uses a number that it reads
f = compiled(lambda a: a * a.sum().item()); go(new)

# a number that is compared and returned: it uses a number that it reads
def f(a):
    total = a.sum().item()
    return total, total > 0
f = compiled(f); go(new); go(new)

# numbers that are sorted: it uses a number that it reads
f = compiled(lambda a: sorted(map(lambda each: each.item(), a[0]))); go(new)

# a closure as the result: outlives the call
f = compiled(lambda a: (b := a + 1, lambda: b)[1])
for _ in range(5): log(f(new())())

# a change of shape
f = compiled(lambda a: a.unsqueeze_(0) + 1)
for _ in range(5): a = new(); log(f(a), a)

# a hook that it leaves: hooks
w = net[0].bias
f = compiled(lambda: w.register_hook(lambda g: g * 2) is None); go(); w.sum().backward(); log(w.grad)

# a mode that it leaves: the grad mode
f = compiled(lambda a: torch.set_grad_enabled(False) is None)
for _ in range(5): f(x); log(torch.is_grad_enabled()); torch.set_grad_enabled(True)

# a pass into an argument's history: goes into the history of a
f = compiled(lambda a: a.sum().backward()); go(lambda: net(new())); log(net[0].bias.grad)

# a seed
f = compiled(lambda: (torch.manual_seed(1), torch.rand(2))[1]); go()

# another thread: it uses
def f(a):
    out = []
    worker = threading.Thread(target=lambda: out.append(a + 1)); worker.start(); worker.join()
    return out
f = compiled(f); go(new)

# a scheduler's step: it changes
optimizer = torch.optim.SGD(net.parameters(), 0.1); optimizer.step()
schedule = torch.optim.lr_scheduler.StepLR(optimizer, 4)
f = compiled(lambda: schedule.step()); go(); go(); log(schedule.get_last_lr())

# an array and a tensor over it: over the memory of the array arr
arr = np.zeros(1, np.float32); buf = torch.from_numpy(arr)
def f(a):
    buf.copy_(a[0, :1]); return a * float(arr[0])
f = compiled(f); go(x); go(y)

# a shrinking list: it changes q
q = []
def f(a): return q.pop() + a
f = compiled(f)
for _ in range(6): q.append(new()); log(f(x), len(q))

# the number of threads: number of threads
f = compiled(lambda a: a * torch.get_num_threads()); n = torch.get_num_threads()
go(x); torch.set_num_threads(n + 1)
try: go(x)
finally: torch.set_num_threads(n)
"""


@pytest.mark.parametrize(("script", "_"), cases(REPLAYED))
def test_replays_follow_changes(script, _, monkeypatch):
    monkeypatch.setattr(captured, "_FREE_TRIES", 1000)
    function = checked(script)
    assert function.replays >= 2, function.reasons


@pytest.mark.parametrize(("script", "reason"), cases(REFUSED))
def test_what_cannot_be_repeated_runs_eagerly(script, reason):
    function = checked(script)
    assert function.replays == 0
    assert reason in function.refusal


def test_each_call_gives_an_ops_warning():
    function = Captured(lambda a: rl.nn.functional.mse_loss(a, a[0]))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for _ in range(5):
            function(rl.ones(2, 2))
    assert len(caught) == 5


def test_fullgraph_raises_at_the_first_call_with_the_line():
    def function(a):
        return a * np.random.rand()

    line = function.__code__.co_firstlineno + 1
    with pytest.raises(NotRepeatable, match=rf"np.random.rand \(.*test_captured.py:{line}\)"):
        Captured(function, fullgraph=True)(rl.ones(2))


def test_an_earlier_tracer_is_put_back():
    def tracer(*event):
        return None

    function, earlier = Captured(lambda a: a + 1), sys.gettrace()
    sys.settrace(tracer)
    try:
        for _ in range(3):
            function(rl.ones(2))
        assert sys.gettrace() is tracer
    finally:
        sys.settrace(earlier)
    assert function.replays == 1


def test_sizes_that_never_repeat_stop_being_recorded():
    function = Captured(lambda a: a + 1)
    for size in range(1, 300):
        assert function(rl.ones(size)).sum() == 2 * size
    assert len(function.captures) <= 2


def test_threads_share_a_function():
    function, wrong = Captured(lambda a: (a * 2).sum(0)), []

    def work(number):
        with rl.set_grad_enabled(number % 2 == 0):
            for _ in range(300):
                out = function(rl.full((3, 2), float(number), requires_grad=True))
                if out.tolist() != [6 * number] * 2 or out.requires_grad != (number % 2 == 0):
                    wrong.append(number)

    threads = [threading.Thread(target=work, args=(at,)) for at in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert not wrong
    assert function.replays


def test_a_model_that_was_an_argument_is_not_kept_alive():
    function = Captured(rl.no_grad()(lambda model, a: model(a)))
    for _ in range(2):
        model = rl.nn.Sequential(rl.nn.Linear(2, 2))
        for _ in range(6):
            rl.testing.assert_close(function(model, rl.ones(2)), model(rl.ones(2)))
        weight = weakref.ref(model[0].weight)
        del model
        gc.collect()
        assert weight() is None
    assert function.replays == 10
