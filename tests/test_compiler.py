"""`compile` as programs and libraries use it."""

import copy
import inspect
import io
import pickle
import random
import re
import threading

import pytest

import rushlight as t
from rushlight import compiler, nn
from rushlight.testing import assert_close


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.Tanh())
        self.head, self.scale = nn.Linear(4, 2), 2.0

    def forward(self, x):
        return self.head(self.body(x)) * self.scale

    def width(self):
        return self.head.in_features


def warmed(function, *arguments, calls=4):
    return [function(*arguments) for _ in range(calls)][-1]


def is_replayed(function):
    return "replayed whole" in compiler.explain(function)


@t.compile
def doubled(x, by=2):
    """Twice as much."""
    return x * by


def test_a_function_keeps_its_name_and_pickles_by_it():
    assert (doubled.__name__, doubled.__doc__) == ("doubled", "Twice as much.")
    assert [*inspect.signature(doubled).parameters] == ["x", "by"]
    assert pickle.loads(pickle.dumps(doubled)) is doubled
    assert warmed(doubled, t.ones(1)).item() == 2 and doubled(t.ones(1), by=3).item() == 3
    assert is_replayed(doubled)


@pytest.mark.parametrize(
    "decorate",
    [
        t.compile(mode="max-autotune", dynamic=True, backend="inductor", options={"any": 1}),
        compiler.compile,
        t._dynamo.optimize("eager"),
        t._dynamo.optimize(nopython=True),
    ],
)
def test_each_spelling_compiles(decorate):
    function = decorate(lambda x: x.sin() + 1)
    assert_close(warmed(function, t.zeros(2)), t.ones(2))
    assert is_replayed(function)


def test_methods_and_ops_compile():
    class Scaler:
        def __init__(self, factor):
            self.factor = factor

        @t.compile
        def apply(self, x):
            return x * self.factor

    for scaler in [Scaler(2), Scaler(3)] * 4:
        assert scaler.apply(t.ones(())).item() == scaler.factor
    assert warmed(t.compile(t.add), t.ones(()), 2).item() == 3


def test_bad_arguments_are_named():
    with pytest.raises(TypeError, match="callable"):
        t.compile(3)
    with pytest.raises(TypeError, match="fulgraph"):
        t.compile(abs, fulgraph=True)
    with pytest.raises(RuntimeError, match="hasty"):
        t.compile(abs, mode="hasty")
    with pytest.raises(TypeError, match="compile"):
        compiler.explain(3)


def test_compiling_can_be_turned_off(monkeypatch):
    assert t.compile(abs, disable=True) is abs
    function = t.compile(lambda x: x + compiler.is_compiling())
    assert warmed(function, t.zeros(())).item() == 1
    with compiler.set_stance("force_eager"):
        assert function(t.zeros(())).item() == 0
    assert function(t.zeros(())).item() == 1
    monkeypatch.setenv("TORCH_COMPILE_DISABLE", "1")
    assert t.compile(abs) is abs


def test_a_compiled_module_stands_for_its_own():
    net = Net()
    compiled = t.compile(net)
    assert compiled._orig_mod is net and isinstance(compiled, t._dynamo.OptimizedModule)
    assert isinstance(compiled, Net) and repr(compiled) == repr(net)
    assert compiled.eval() is compiled and not net.training
    assert compiled.double().float() is compiled and compiled.width() == 4
    assert [*dict(compiled.named_parameters())] == [*dict(net.named_parameters())]
    x = t.randn(5, 3)
    assert_close(warmed(compiled, x), net(x))
    assert is_replayed(compiled)
    compiled.scale, compiled.head = 3.0, nn.Linear(4, 1)
    compiled.register_forward_hook(lambda module, args, result: -result)
    assert net.scale == 3 and compiled(x).shape == (5, 1)
    assert_close(compiled(x), net(x))
    assert_close(warmed(compiled.forward, x), -net(x))
    assert not hasattr(compiled, "absent")
    assert len(t.compile(net.body)) == 3 and t.compile(net.body)[0] is net.body[0]


@pytest.mark.parametrize("is_nested", [False, True])
def test_state_dicts_have_plain_keys_and_load_prefixed_ones(is_nested):
    def whole(module):
        return nn.ModuleDict({"net": module}) if is_nested else module

    source, prefix = whole(Net()).state_dict(), "net." if is_nested else ""
    prefixed = {prefix + "_orig_mod." + k.removeprefix(prefix): v for k, v in source.items()}
    for entries in (source, prefixed):
        compiled = whole(t.compile(Net()))
        compiled.load_state_dict(entries)
        assert [*compiled.state_dict()] == [*source]
        assert_close(compiled.state_dict(), source)
    with pytest.raises(RuntimeError, match="Missing"):
        compiled.load_state_dict({prefix + "_orig_mod.head.bias": t.zeros(2)})


def saved_and_loaded(module):
    t.save(module, file := io.BytesIO())
    return t.load(io.BytesIO(file.getvalue()), weights_only=False)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, saved_and_loaded])
@pytest.mark.parametrize("in_place", [False, True])
def test_a_copy_has_weights_of_its_own(duplicate, in_place):
    net, x = Net().eval(), t.randn(5, 3)
    compiled = (net.compile() or net) if in_place else t.compile(net)
    before = warmed(compiled, x)
    assert is_replayed(compiled)
    other = duplicate(compiled)
    nn.init.zeros_(net.head.weight)
    assert_close(warmed(other, x), before)
    assert not t.equal(compiled(x), before)


def test_a_compiled_module_is_replayed_inside_a_compiled_step():
    for compiled in (t.compile(Net()), (net := Net()).compile() or net):
        step = t.compile(lambda x, net=compiled: net(x).sum().backward(), fullgraph=True)
        warmed(step, t.randn(5, 3), calls=6)
        assert is_replayed(step) and compiled.body[1].num_batches_tracked == 6


def test_is_compiling_holds_throughout_a_call_except_under_disable():
    seen = []

    def note():
        seen.append(compiler.is_compiling())

    @t.compile
    def function(x):
        note()
        compiler.disable(note)()
        (other := threading.Thread(target=note)).start()
        other.join()
        return x + 1

    warmed(function, t.ones(1), calls=8)
    assert seen == [True, False, False] * 8 and not compiler.is_compiling()


def test_disable_keeps_a_function_from_being_replayed():
    inner = compiler.disable(lambda x: x + 1)
    function = t.compile(lambda x: inner(x))
    assert warmed(function, t.ones(())).item() == 2
    assert not is_replayed(function) and "disable" in compiler.explain(function)
    with pytest.raises(RuntimeError, match="disable"):
        warmed(t.compile(lambda x: inner(x), fullgraph=True), t.ones(()))


def test_fullgraph_gives_the_reason_and_the_line():
    @t.compile(fullgraph=True)
    def function(x):
        return x * random.random()

    line = function.__wrapped__.__code__.co_firstlineno + 2
    with pytest.raises(t._dynamo.exc.Unsupported, match=f"random.*test_compiler.py:{line}"):
        warmed(function, t.ones(1))


def test_reset_forgets_what_was_recorded():
    function = t.compile(lambda x: x + 1)
    warmed(function, t.ones(1))
    compiler.reset()
    assert not is_replayed(function)
    assert warmed(function, t.ones(1)).item() == 2 and is_replayed(function)


class Noisy(nn.Module):
    def __init__(self):
        super().__init__()
        self.net = Net()

    def forward(self, x):
        return self.net(x) * random.random()


def test_the_parts_of_an_unrepeatable_step_are_replayed():
    def train(decorate):
        random.seed(0)
        t.manual_seed(0)
        model, losses = Noisy(), []
        optimizer = t.optim.Adam(model.parameters())

        @decorate
        def step(x):
            optimizer.zero_grad()
            loss = model(x).square().mean()
            loss.backward()
            nn.utils.clip_grad_norm_(model.parameters(), 0.1)
            optimizer.step()
            losses.append(loss.item())

        for _ in range(30):
            step(t.randn(5, 3))
        return step, (losses, model.state_dict())

    step, found = train(t.compile)
    assert_close(found, train(lambda step: step)[1], rtol=1e-4, atol=1e-4)
    lines = compiler.explain(step).splitlines()
    assert "ran eagerly" in lines[0]
    for part in ("Net.forward", ".step"):
        assert [line for line in lines if f"{part} was replayed" in line]


def test_replays_resume_after_a_run_of_sizes_that_never_repeat():
    function, usual = t.compile(lambda a: a + compiler.is_compiling()), t.ones(500)
    for a in [*[usual] * 5, *map(t.ones, range(1, 201)), *[usual] * 800]:
        assert function(a).sum() == 2 * len(a)
        assert not compiler.is_compiling()
    assert int(re.search(r"in (\d+) of 1005 calls", compiler.explain(function))[1]) > 500


def test_more_sizes_than_recordings_are_mostly_replayed():
    function = t.compile(lambda a: a + 1)
    for size in [*range(1, 11)] * 20:
        assert function(t.ones(size)).sum() == 2 * size
    assert int(re.search(r"in (\d+) of 200 calls", compiler.explain(function))[1]) > 140
