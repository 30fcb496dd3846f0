"""Compiled inference packs its weights once, keeps channels last, and notices every write."""

import copy
import ctypes
import gc
import io
import random
import threading

import numpy as np
import pytest

import rushlight as torch
from rushlight import nn
from rushlight.engine.capture import hoisting
from rushlight.engine.capture.fusion import bands, channels_last, costs, packing
from rushlight.engine.cpu.launch import job_of
from rushlight.engine.cpu.packed import plan
from rushlight.nn import functional


@pytest.fixture(autouse=True)
def _everything_repays(monkeypatch):
    for module, name in (
        (channels_last, "_FEWEST_TERMS"),
        (packing, "_FEWEST_TERMS"),
        (hoisting, "_FEWEST_BYTES"),
    ):
        monkeypatch.setattr(module, name, 1)
    monkeypatch.setattr(costs, "LEAST_GAIN", -1e9)
    monkeypatch.setattr(costs, "LEAST_SHARE", -1e9)
    torch.manual_seed(0)


@pytest.fixture
def steps_run(monkeypatch):
    """The names of the hoisted steps, each time that one runs."""
    names, original = [], hoisting._Done.__init__

    def noted(self, work, tensors):
        names.append(work.action.call.name)
        original(self, work, tensors)

    monkeypatch.setattr(hoisting._Done, "__init__", noted)
    return names


def norm(channels):
    layer = nn.BatchNorm2d(channels)
    for each in (layer.weight, layer.bias, layer.running_mean, layer.running_var):
        each.data.uniform_(0.5, 1.5)
    return layer


def inference(model):
    def infer(x):
        with torch.no_grad():
            return model(x)

    return infer


def assert_same(compiled, eager, x):
    torch.testing.assert_close(
        compiled(x), eager(x), rtol=1e-4, atol=1e-4, equal_nan=True, check_stride=True
    )


def warmed(model, x, note="packed a"):
    eager = inference(model)
    compiled = torch.compile(eager)
    for _ in range(4):
        assert_same(compiled, eager, x)
    account = torch.compiler.explain(compiled)
    assert "replayed whole" in account
    assert note in account
    return compiled, eager


def small_network():
    layers = nn.Conv2d(8, 16, 3), norm(16), nn.ReLU(), nn.Flatten(2), nn.Linear(16, 16)
    return nn.Sequential(*layers).eval(), torch.randn(2, 8, 6, 6)


def _with_optimizer(kind, compiles=False):
    def write(model, tensor):
        tensor.grad = torch.ones_like(tensor)
        step = kind([tensor], lr=0.1).step
        step = torch.compile(step) if compiles else step
        return lambda: step()

    return write


def _through(handle, change):
    """A handle that is taken once, and written through again and again."""

    def write(model, tensor):
        held = handle(tensor)
        return lambda: change(held)

    return write


def _poke(address):
    ctypes.c_float.from_address(address).value += 1


def _grow(array):
    array += 0.25


def _load(model, **options):
    state = {name: x + 0.25 if x.ndim else x for name, x in model.state_dict().items()}
    model.load_state_dict(state, **options)


def _compiled_write(model, tensor):
    step = torch.compile(lambda x: x.add_(0.25))
    return lambda: step(tensor.data)


def _fail_midway(tensor):
    with pytest.raises((IndexError, RuntimeError)):
        tensor.view(-1).index_add_(0, torch.tensor([0, 1 << 20]), torch.ones(2))


WRITES = {
    "in place": _through(torch.detach, lambda x: x.mul_(1.5)),
    "out": _through(torch.detach, lambda x: torch.add(x, 0.25, out=x)),
    "item": _through(torch.detach, lambda x: x.__setitem__(0, x[0] + 1)),
    "mask": _through(torch.detach, lambda x: x.__setitem__(x > -9, x.flatten() + 1)),
    "random": _through(torch.detach, lambda x: x.uniform_(0.5, 1)),
    "foreach": _through(torch.detach, lambda x: torch._foreach_add_([x], 0.25)),
    "failed": _through(torch.detach, _fail_midway),
    "data": _through(lambda x: x, lambda x: x.data.add_(0.25)),
    "kept data": _through(lambda x: x.data, lambda x: x.add_(0.25)),
    "other dtype": _through(lambda x: x.data.view(torch.int32), lambda x: x.add_(1 << 20)),
    "new data": _through(lambda x: x, lambda x: setattr(x, "data", x.data + 0.25)),
    "numpy": _through(lambda x: x.detach().numpy(), _grow),
    "numpy's address": _through(lambda x: x.data.numpy().ctypes.data, _poke),
    "dlpack": _through(lambda x: np.from_dlpack(x.detach()), _grow),
    "dlpack's tensor": _through(lambda x: torch.from_dlpack(x.detach()), _grow),
    "data_ptr": _through(lambda x: x.data_ptr(), _poke),
    "storage's address": _through(lambda x: x.untyped_storage().data_ptr(), _poke),
    "storage": _through(lambda x: x.untyped_storage(), lambda x: x.__setitem__(2, x[2] ^ 64)),
    "storage's slice": _through(
        lambda x: x.untyped_storage()[:4], lambda x: x.__setitem__(2, x[2] ^ 64)
    ),
    "shared memory": _through(lambda x: x.detach().share_memory_(), _grow),
    "load_state_dict": lambda model, tensor: lambda: _load(model),
    "assigned": lambda model, tensor: lambda: _load(model, assign=True),
    "SGD": _with_optimizer(torch.optim.SGD),
    "Adam": _with_optimizer(torch.optim.Adam),
    "compiled Adam": _with_optimizer(torch.optim.Adam, compiles=True),
    "compiled": _compiled_write,
}


@pytest.mark.parametrize("is_early", [False, True], ids=["after", "before"])
@pytest.mark.parametrize("how", WRITES)
def test_every_write_is_noticed(how, is_early):
    model, x = small_network()
    tensors = model[0].weight, model[1].running_var, model[4].weight, model[4].bias

    def writers():
        return [WRITES[how](model, each) for each in tensors]

    early = is_early and writers()
    compiled, eager = warmed(model, x)
    for write in early or writers():
        for _ in range(4):
            assert_same(compiled, eager, x)
            before = eager(x)
            write()
            assert how == "failed" or not torch.equal(before, eager(x))
        assert_same(compiled, eager, x)


def test_running_statistics_are_noticed():
    model, x = small_network()
    compiled, eager = warmed(model, x)
    for train in (eager, compiled):
        for _ in range(4):
            model.train()
            train(x)
            model.eval()
            assert_same(compiled, eager, x)


def test_a_weight_is_packed_once_for_all_sizes_and_again_only_if_written(steps_run):
    model, x = small_network()
    compiled, eager = warmed(model, x)
    for _ in range(4):
        assert_same(compiled, eager, x[:1])
    assert steps_run.count("packing") == 2
    torch.save(copy.deepcopy(model).state_dict(), io.BytesIO())
    compiled(x)
    steps_run.clear()
    model[4].weight.data.mul_(2)
    for each in (x, x[:1], x):
        assert_same(compiled, eager, each)
    assert steps_run == ["packing"]


def _sliced(path, nbytes):
    """As safetensors loads: the whole file's storage, and tensors over slices of it."""
    whole = torch.UntypedStorage.from_file(str(path), False, nbytes)
    return whole, torch.asarray(whole[8:], dtype=torch.uint8).view(torch.float32)


def _mapped_layer(tmp_path):
    (path := tmp_path / "weights").write_bytes(torch.randn(2 + 16 * 16).numpy().tobytes())
    (whole, values), layer = _sliced(path, 8 + 1024), nn.Linear(16, 16)
    layer.weight = nn.Parameter(values.view(16, 16))
    return whole, layer


def test_the_weights_of_a_mapped_file_are_packed_once(tmp_path, steps_run):
    sliced, loaded = _mapped_layer(tmp_path)[1], nn.Linear(16, 16)
    torch.save(loaded.state_dict(), tmp_path / "saved")
    loaded.load_state_dict(torch.load(tmp_path / "saved", mmap=True), assign=True)
    for layer in sliced, loaded:
        steps_run.clear()
        compiled, eager = warmed(layer, x := torch.randn(16, 16))
        assert steps_run == ["packing"]
        layer.weight.data.mul_(2)
        assert_same(compiled, eager, x)


def _floats(storage):
    return torch.asarray(storage, dtype=torch.uint8).view(torch.float32)


# From the whole file's storage and the weight's, something that is then written through.
ALIASES = {
    "whole": (lambda whole, own: _floats(whole), _grow),
    "other slice": (lambda whole, own: _floats(whole[:64]), _grow),
    "its slice": (lambda whole, own: _floats(own[:64]), _grow),
    "whole's array": (lambda whole, own: _floats(whole).numpy(), _grow),
    "whole's address": (lambda whole, own: whole.data_ptr() + 8, _poke),
    "slice's address": (lambda whole, own: own[4:8].data_ptr(), _poke),
    "array's address": (lambda whole, own: _floats(own).numpy().ctypes.data, _poke),
}


@pytest.mark.parametrize("how", ALIASES)
def test_every_write_to_a_mapped_file_is_noticed(how, tmp_path):
    (whole, layer), (handle, change) = _mapped_layer(tmp_path), ALIASES[how]
    is_late = how in ("its slice", "slice's address", "array's address")
    held = None if is_late else handle(whole, None)
    del whole
    compiled, eager = warmed(layer, x := torch.randn(16, 16), "packed" * is_late)
    held = handle(None, layer.weight.untyped_storage()) if is_late else held
    for _ in range(3):
        assert_same(compiled, eager, x)
        before = eager(x)
        change(held)
        assert not torch.equal(before, eager(x))


def test_models_that_take_turns_keep_their_packed_weights_until_they_die(steps_run):
    models, x = [nn.Linear(16, 16) for _ in range(3)], torch.randn(16, 16)
    compiled = torch.compile(lambda model: inference(model)(x))
    gc.collect()
    before = len(hoisting._done)
    for _ in range(12):
        for at in range(3):
            torch.testing.assert_close(compiled(models[at]), models[at](x))
    assert steps_run == ["packing"] * 3
    torch.utils.swap_tensors(models[0].weight, models[1].weight)
    torch.testing.assert_close(compiled(models[0]), models[0](x))
    models.clear()
    gc.collect()
    assert len(hoisting._done) == before


def test_a_draw_from_a_weight_is_made_at_every_call():
    layer, x = nn.Linear(16, 16), torch.randn(16, 16)

    def noisy(x):
        weight = functional.dropout(layer.weight) + torch.normal(layer.weight, 1.0)
        return functional.linear(x, weight * torch.bernoulli(layer.weight.sigmoid()))

    eager = inference(noisy)
    compiled = torch.compile(eager)
    for seed in range(5):
        results = [(torch.manual_seed(seed), each(x))[1] for each in (compiled, eager)]
        torch.testing.assert_close(*results)


def test_a_weight_that_is_exposed_later_is_no_longer_packed_apart(steps_run):
    layer, x = nn.Linear(16, 16), torch.randn(16, 16)
    compiled, eager = warmed(layer, x)
    layer.weight.data_ptr()  # as `save_pretrained` does
    for _ in range(6):
        assert_same(compiled, eager, x)
    assert steps_run == ["packing"]
    assert "replayed whole in 7 of 10" in torch.compiler.explain(compiled)


def test_training_packs_nothing():
    model, x = small_network()
    step = torch.compile(lambda x: (model.zero_grad(), model(x).sum().backward()))
    for _ in range(4):
        step(x)
    assert "packed" not in torch.compiler.explain(step)


def test_an_argument_that_is_a_weight_may_be_written():
    layer = nn.Linear(16, 16)

    def function(x, other):
        with torch.no_grad():
            other.mul_(2)
            return layer(x)

    compiled, x = torch.compile(function), torch.randn(16, 16)
    for _ in range(4):
        compiled(x, torch.ones(16, 16))
    torch.testing.assert_close(compiled(x, layer.weight.data), layer(x))


def test_threads_with_other_weights_keep_them_apart():
    models, x = [small_network()[0] for _ in range(2)], torch.randn(2, 8, 6, 6)
    compiled, wrong = torch.compile(lambda model: inference(model)(x)), []

    def work(model):
        wanted = model(x)
        wrong.extend(not torch.allclose(compiled(model), wanted, atol=1e-4) for _ in range(200))

    threads = [threading.Thread(target=work, args=[each]) for each in models]
    for each in threads:
        each.start()
    for each in threads:
        each.join()
    assert wrong == [False] * 400


class Between(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


class Residual(nn.Sequential):
    def forward(self, x):
        out = super().forward(x)
        out += x
        return out.relu_()


def _written_after_padding(x):
    padded = functional.pad(x, (1, 1, 1, 1))
    x.mul_(2)
    return padded


def _written_in_part(x):
    x[:, 1:3, 1:] += 1
    x.as_strided([x.numel() // 7], [7]).mul_(2)
    return x


BETWEEN = [
    lambda x: functional.pad(x, (0, 1, 2, 0)),
    lambda x: functional.pad(x, (0, 0, 1, 1)),
    lambda x: functional.pad(x, (2, -1, -1, 2)),
    lambda x: functional.pad(x, (1, 1, 1, 1), value=1.0),
    lambda x: functional.pad(x, (1, 1, 1, 1), "replicate"),
    lambda x: functional.max_pool2d(x, 3, 1, 1),
    lambda x: functional.avg_pool2d(x, 2, 1, 1),
    lambda x: functional.interpolate(x, scale_factor=1.5),
    lambda x: x * x.mean((2, 3), keepdim=True).sigmoid(),
    lambda x: x.flip(1) + x,
    lambda x: x.transpose(2, 3),
    lambda x: x[:, :, 1:, ::2],
    lambda x: torch.cat(x.chunk(2, 1)[::-1], 1),
    lambda x: torch.cat([x[:, 3:], x[:, :2].tril(), x[:, 2:3] * 2], 1),
    lambda x: torch.cat([x, x], 3),
    lambda x: x.flatten(2).softmax(2).view_as(x),
    lambda x: functional.gelu(x.contiguous(memory_format=torch.channels_last)),
    _written_after_padding,
    _written_in_part,
]


def random_layers(rng, channels):
    """Some layers, and the channels that they give."""
    wider, bias = rng.choice([16, 20, 24, 40, 64]), rng.random() < 0.5
    window = rng.choice([1, 3, 3, (1, 3), (2, 3)])
    stride, padding = rng.choice([1, 1, 2, (2, 1)]), rng.choice([1, 2, (1, 0), (0, 1)])
    match rng.randrange(5):
        case 0 if channels >= 16:
            depthwise = nn.Conv2d(channels, channels, 3, stride, 2, (2, 1), channels, bias)
            return [depthwise, norm(channels), nn.ReLU6()], channels
        case 1 if channels >= 16:
            layers = [nn.Conv2d(channels, 48, 1, bias=bias), norm(48), nn.ReLU6()]
            layers += nn.Conv2d(48, 48, 3, 1, 1, groups=48, bias=False), norm(48), nn.ReLU6()
            return [Residual(*layers, nn.Conv2d(48, channels, 1), norm(channels))], channels
        case 2:
            return [nn.Conv2d(channels, wider, 3, stride, 2, 2, bias=bias)], wider
    return [nn.Conv2d(channels, wider, window, stride, padding, bias=bias)], wider


@pytest.mark.parametrize("seed", range(2 * len(BETWEEN)))
def test_random_networks(seed):
    rng = random.Random(seed)
    channels = rng.choice([1, 3, 16, 19])
    x = torch.randn(rng.choice([1, 2]), channels, rng.randrange(11, 20), rng.randrange(11, 20))
    layers = []
    for between in (None, BETWEEN[seed % len(BETWEEN)], rng.choice(BETWEEN)):
        more, channels = random_layers(rng, channels)
        layers += [Between(between)] * bool(between) + more
    model = nn.Sequential(*layers).eval()
    if seed % 4 == 3:
        model, x = (each.to(memory_format=torch.channels_last) for each in (model, x))
    compiled, eager = warmed(model, x, "packed a convolution")
    assert_same(compiled, eager, x * 2)


@pytest.fixture
def team():
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)


# The window, stride, padding and dilation of a depthwise layer, and of those before and after it.
SLIDINGS = [
    [(1, 1, 0, 1), (3, 1, 1, 1), (1, 1, 0, 1)],
    [(1, 1, 0, 1), (3, 2, 1, 1), (1, 1, 0, 1)],
    [(3, 2, 1, 1), (3, 1, 0, 1), (3, 1, 1, 1)],
    [(3, 1, 2, 2), (3, 1, 5, 1), (1, 2, 3, 1)],
    [(2, 3, 0, 1), ((2, 3), (2, 1), (4, 0), (3, 2)), (2, 3, 4, 1)],
]


@pytest.mark.parametrize("slidings", SLIDINGS)
def test_bands_give_the_bits_of_whole_layers(slidings, monkeypatch, team):
    rng = random.Random(str(slidings))
    for room, threads in (1, 1), (20_000, 2), (1 << 20, 5):
        first, middle, last = slidings
        channels, width = rng.choice([3, 16]), rng.choice([16, 20])
        layers = nn.Conv2d(channels, width, *first), nn.ReLU()
        layers += nn.Conv2d(width, width, *middle, groups=width), nn.Conv2d(width, 16, *last)
        model = nn.Sequential(*layers)
        x = torch.randn(rng.choice([1, 3]), channels, rng.randrange(15, 40), rng.randrange(15, 40))
        x[0, 0, 7, 7] = torch.nan
        team(threads)
        monkeypatch.setattr(plan, "_BAND_BYTES", room)
        results = []
        for gain in 0, 1:
            monkeypatch.setattr(bands, "_gain", lambda nodes, gain=gain: gain * len(nodes))
            results.append(warmed(model, x, "in bands" if gain else "packed")[0](x))
        torch.testing.assert_close(*results, rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize("how", ["returned", "read", "source written", "added to the source"])
def test_bands_leave_what_others_need(how, monkeypatch):
    monkeypatch.setattr(plan, "_MEETING_NANOSECONDS", 1e9)
    monkeypatch.setattr(plan, "_BAND_BYTES", 1)
    stem, first, last = (nn.Conv2d(16, 16, 1) for _ in range(3))
    middle = nn.Conv2d(16, 16, 3, padding=1, groups=16)

    def model(x):
        x = stem(x)
        wide = first(x)
        if how == "source written":
            x.mul_(2)
        out = last(middle(wide))
        if how == "added to the source":
            return x.add_(out)
        return {"returned": (out, wide), "read": out + wide}.get(how, (out, x))

    warmed(model, torch.randn(1, 16, 20, 20), "packed")


@pytest.mark.parametrize("options", [(12, 12), (11, 4, 2), (7, 2, 3), (3, 1, (0, 2), 2), (1,)])
@pytest.mark.parametrize("layout", ["planar", "last", "cropped", "expanded"])
def test_first_layers(options, layout):
    x = torch.randn(2, 3, 37, 40)
    layouts = {"planar": x, "last": x.contiguous(memory_format=torch.channels_last)}
    layouts |= {"cropped": x[:, :, 1:, :-3], "expanded": x[:, :1].expand_as(x)}
    warmed(nn.Conv2d(3, 16, *options), layouts[layout])


@pytest.mark.parametrize("groups", [1, 16])
def test_an_output_depends_only_on_its_window(groups):
    model, x = nn.Conv2d(16, 16, 3, padding=1, groups=groups), torch.randn(1, 16, 9, 9)
    compiled, eager = warmed(model, x)
    x[0, 3, 0, 8], x[0, 5, 5, 0] = torch.nan, torch.inf
    assert_same(compiled, eager, x)


@pytest.mark.parametrize(("rows", "depth", "columns"), [(13, 5, 17), (49, 900, 24), (397, 70, 100)])
@pytest.mark.parametrize("is_transposed", [False, True])
def test_products(rows, depth, columns, is_transposed):
    model, x = nn.Linear(depth, columns), torch.randn(rows, 2 * depth)[:, :depth]
    if is_transposed:
        model.weight = nn.Parameter(model.weight.detach().t().contiguous().t())
    model = nn.Sequential(model, nn.GELU(), nn.Linear(columns, columns, bias=False))
    compiled, _ = warmed(model, x, "packed a linear layer's weight (2 times)")
    threads, results = torch.get_num_threads(), []
    for count in (1, 3, threads):
        torch.set_num_threads(count)
        results.append(compiled(x))
    assert torch.equal(*results[:2])


@pytest.mark.parametrize(
    ("channels", "side", "window", "groups"),
    [(64, 56, 3, 1), (512, 7, 3, 1), (256, 14, 1, 1), (96, 56, 3, 96)],
)
def test_one_image_gives_work_for_sixteen_threads(
    channels, side, window, groups, monkeypatch, team
):
    jobs, original = [], hoisting.hoist

    def noted(lowered, terms):
        heavy = (x for x in lowered.works if x.action.call.name == "conv2d")
        jobs.extend(job_of(each.action) for each in heavy)
        return original(lowered, terms)

    monkeypatch.setattr(hoisting, "hoist", noted)
    model = nn.Conv2d(channels, channels, window, padding=window // 2, groups=groups)
    x = torch.randn(1, channels, side, side)
    with_few = warmed(model, x)[0](x)
    jobs.clear()
    team(16)
    assert torch.equal(warmed(model, x)[0](x), with_few)
    assert jobs
    assert all(min(each.items, each.pieces) >= 16 for each in jobs)
    assert all(3 * (-each.items % 16) <= each.items for each in jobs)


@pytest.mark.parametrize(("channels", "side"), [(24, 56), (96, 14), (160, 7)])
def test_bands_leave_work_for_sixteen_threads(channels, side, monkeypatch, team):
    jobs, original = [], hoisting.hoist

    def noted(lowered, terms):
        jobs.extend(job_of(x.action) for x in lowered.works if "conv2d" in x.action.call.name)
        return original(lowered, terms)

    monkeypatch.setattr(hoisting, "hoist", noted)
    team(16)
    wide = 6 * channels
    middle = nn.Conv2d(wide, wide, 3, padding=1, groups=wide)
    model = nn.Sequential(nn.Conv2d(channels, wide, 1), middle, nn.Conv2d(wide, channels, 1))
    warmed(model, torch.randn(1, channels, side, side))
    assert min(jobs[0].pieces, jobs[-1].pieces) >= 12  # a small depthwise layer between is light
