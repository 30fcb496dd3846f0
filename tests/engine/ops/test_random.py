"""Seeded draws give PyTorch's values and leave the stream where PyTorch leaves it."""

import copy
import os
import pickle
import threading

import numpy as np
import pytest
import torch
from support import agree, values_of

import rushlight
import rushlight.nn.init

FLOATS = "float32 float64 float16 bfloat16"
# PyTorch's own kernels for other processors round differently.
SAME_KERNELS = torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")


def seeded(program):
    def run(lib):
        lib.manual_seed(7)
        return program(lib), lib.rand(2), lib.randn(1)

    return run


def cases(table):
    return [(code, dtype) for code, dtypes in table.items() for dtype in dtypes.split()]


def layouts(lib, dtype):
    def blank(*shape):
        return lib.zeros(shape, dtype=getattr(lib, dtype))

    return [*map(blank, (0, 1, 15, 16, 37, 2500)), blank(9, 7).t(), blank(8, 9)[:, ::2], blank()]


FILLS = {
    "x.uniform_(-2.1, 5.3)": f"{FLOATS} complex64",
    "x.uniform_(1000, 1001)": "float32 float16",
    "x.normal_(1, 2)": f"{FLOATS} complex64",
    "x.random_()": f"{FLOATS} bool uint8 int32 int64",
    "x.random_(-5, 100)": "int8 int64 float32",
    "x.random_(2**28 - 1)": "int64",
    "x.random_(to=2**28)": "int64 float32",
    "x.random_(3, None)": "int32 int64 float32",
    "x.random_(-2**63, None)": "int64",
    "x.random_(-2**63, 2**63 - 1)": "int64",
    "x.random_(2**25 + 1, 2**25 + 100)": "float32",
    "x.random_(-5001, 5000)": "float16 bfloat16",
    "x.bernoulli_(0.3)": "bool float32 int64",
    "x.bernoulli_(lib.rand(x.shape[-1:]))": "bool float64",
    "x.exponential_(2)": "float32 float64 float16",
    "x.log_normal_()": "float32 float64",
    "x.cauchy_(1, 2)": "float32 float64",
    "x.geometric_(0.1)": "float32 int32",
    "lib.randn_like(x)": "float32",
    "lib.rand_like(x)": "float32",
    "lib.randint_like(x, 2, 9)": "float32",
    "lib.bernoulli(x.uniform_())": "float32 float64 float16",
    "lib.normal(x + 1, 2.0)": "float32",
    "lib.normal(1.0, x + 2)": "float32",
    "lib.poisson(x.uniform_(0, 30))": "float32",
    "lib._standard_gamma(x.uniform_(0, 3))": "float32 float64",
    "lib._sample_dirichlet(x.uniform_(0, 3))": "float32",
    "lib.dropout(x.uniform_(), 0.3, True)": "float32 float16",
    "lib.alpha_dropout_(x.uniform_(), 0.3, True)": "float32",
}


@pytest.mark.parametrize(("code", "dtype"), cases(FILLS))
def test_fills(code, dtype):
    def program(lib):
        return [eval(code, {"x": x, "lib": lib}) for x in layouts(lib, dtype)]

    assert agree(seeded(program))


@pytest.mark.filterwarnings("ignore:.*out of bounds")
@pytest.mark.skipif(not SAME_KERNELS, reason="PyTorch's bits depend on the processor")
@pytest.mark.parametrize(
    "code",
    [
        "lib.randn(100_003)",
        "lib.empty(5000).normal_(0.3, 1.7)",
        "lib.empty(15, dtype=lib.float64).normal_(0.3, 1.7)",
        "lib.empty(5000).uniform_(-0.3, 1.7)",
        "lib.empty(5000).uniform_(1e6, 1e6 + 1)",
        "lib.empty(50_000, dtype=lib.float16).uniform_(-0.3, 1.7)",
        "lib.empty(5000, dtype=lib.float64).uniform_(-0.3, 1.7)",
        "lib.rand(5000, dtype=lib.bfloat16)",
        "lib.empty(5000).random_(2**25 + 1, 2**25 + 100)",
        "lib.empty(5000).exponential_(3)",
        "lib.dropout(lib.rand(5000), 0.1, True)",
        "lib.linspace(-0.3, 0.7, 1001)",
    ],
)
def test_bit_for_bit(code):
    ours, theirs = (seeded(lambda lib: eval(code))(lib)[0] for lib in (rushlight, torch))
    np.testing.assert_array_equal(values_of(ours), values_of(theirs))


@pytest.mark.parametrize(
    "code",
    [
        "[lib.randperm(n) for n in (0, 1, 2, 10, 3000)], lib.randperm(9, dtype=lib.float32)",
        "lib.randint(5, (3,)), lib.randint(2, 5, size=[3]), lib.randint(high=5, size=())",
        "lib.randint(low=2, high=5, size=(3,)), lib.randint_like(lib.empty(3), low=2, high=5)",
        "lib.randint(5, size=(2,)), lib.rand(size=(2,)), lib.randn((2, 3), requires_grad=True)",
        "lib.randn(20, out=lib.empty(0)), lib.randn(4, 5, out=lib.empty(5, 4).t())",
        "lib.normal(2, 3, size=(20,)), lib.normal(lib.rand(2, 1), lib.rand(3), out=lib.empty(0))",
        "lib.multinomial(lib.rand(3, 70), 50, True), lib.multinomial(lib.ones(1), 2, True)",
        "lib.multinomial(lib.rand(9).half(), 500, True), lib.rand(9).double().multinomial(5, True)",
        "lib.multinomial(lib.rand(70, 3).t(), 5), lib.rand(5, 9).multinomial(1, True)",
        "lib.feature_dropout(lib.rand(3, 4, 5), 0.4, True), lib.dropout(lib.rand(3), 1, True)",
        "lib.feature_alpha_dropout(lib.rand(3, 4, 5), 0.4, True), lib.dropout(lib.rand(3), 0.5, False)",
        "lib.rand(3, generator=lib.Generator()), lib.Generator().manual_seed(-1).initial_seed()",
        "lib.rand(3, device='meta').shape, lib.empty(3, device='meta').normal_().shape",
        "lib.get_rng_state(), lib.rand(624), lib.get_rng_state(), lib.randn(1), lib.get_rng_state()",
    ],
)
def test_spellings(code):
    assert agree(seeded(lambda lib: eval(code, {"lib": lib})))


@pytest.mark.parametrize(
    "code",
    [
        "lib.rand(2, dtype=lib.int64)",
        "lib.rand(2, generator=3)",
        "lib.randint(3, 3, (1,))",
        "lib.randint(3, 3)",
        "lib.randint(low=3, size=(2,))",
        "lib.randint(2.0, (3,))",
        "lib.randint(257, (3,), dtype=lib.uint8)",
        "lib.randperm(3000, dtype=lib.float16)",
        "lib.randperm(-1)",
        "lib.empty(1).expand(3).uniform_()",
        "lib.empty(3, requires_grad=True).normal_()",
        "lib.empty(3).uniform_(2, 1)",
        "lib.empty(3).uniform_(-3e38, 3e38)",
        "lib.empty(3).normal_(0, -1)",
        "lib.empty(3).exponential_(0)",
        "lib.empty(3).geometric_(1)",
        "lib.empty(3).bernoulli_(1.1)",
        "lib.bernoulli(lib.full((40,), 1.5))",
        "lib.normal(0.0, 1.0)",
        "lib.normal(0.0, -lib.ones(2))",
        "lib.poisson(-lib.ones(2))",
        "lib.multinomial(lib.ones(3), 4)",
        "lib.multinomial(lib.zeros(3), 1)",
        "lib.multinomial(lib.zeros(3), 2, True)",
        "lib.multinomial(lib.linspace(-1, 5, 3), 1)",
        "lib.multinomial(lib.ones(3) / 0, 2, True)",
        "lib.dropout(lib.ones(3), 1.5, False)",
        "lib.feature_dropout(lib.ones(3), 0.5, True)",
        "lib.manual_seed(2**64)",
        "lib.Generator().manual_seed(1.5)",
        "lib.set_rng_state(lib.zeros(5056))",
        "lib.set_rng_state(lib.zeros(5056, dtype=lib.uint8))",
        "lib.set_rng_state(lib.get_rng_state()[1:])",
    ],
)
def test_bad_input(code):
    assert not agree(lambda lib: eval(code, {"lib": lib}))


@pytest.mark.parametrize(
    "code",
    [
        "(x * 2).uniform_()",
        "(x * 2).bernoulli_(x)",
        "lib.bernoulli(x)",
        "lib.normal(x, x[0])",
        "lib.poisson(x)",
        "lib.dropout(x, 0.4, True)",
        "lib.dropout_(x * 2, 0.4, True)",
        "lib.feature_alpha_dropout(x, 0.4, True)",
    ],
)
def test_gradients(code):
    def program(lib):
        x = lib.rand(4, 5, requires_grad=True)
        y = eval(code, {"x": x, "lib": lib})
        (first,) = lib.autograd.grad((y * x).sum(), x, create_graph=True)
        return y.grad_fn.name(), first, lib.autograd.grad((first * x).sum(), x)

    assert agree(seeded(program), strides=False)


def test_gamma_gradient_keeps_the_quantile():
    shapes = np.repeat([0.05, 0.5, 1, 3, 40, 900, 1100, 1e5], 50)
    leaf = rushlight.from_numpy(shapes).requires_grad_()
    rushlight.manual_seed(0)
    sample = rushlight._standard_gamma(leaf)
    sample.sum().backward()
    a, x = torch.from_numpy(shapes), torch.from_numpy(values_of(sample))
    step = 1e-4 * a.sqrt().minimum(a)
    rise = torch.igamma(a + step, x) - torch.igamma(a - step, x)
    density = ((a - 1) * x.log() - x - a.lgamma()).exp()
    np.testing.assert_allclose(values_of(leaf.grad), -rise / (2 * step) / density, 1e-4)


def test_dirichlet_gradient_is_that_of_the_mean():
    leaf = rushlight.arange(1.0, 4.0).requires_grad_()
    rushlight.manual_seed(0)
    rushlight._sample_dirichlet(leaf.expand(20_000, 3))[:, 0].mean().backward()
    np.testing.assert_allclose(values_of(leaf.grad), np.array([5, -1, -1]) / 36, 0.03)


def test_a_refused_fill_changes_nothing():
    tensor = rushlight.full((3,), 7.0)
    with pytest.raises(RuntimeError, match="between 0 and 1"):
        tensor.bernoulli_(rushlight.arange(3.0))
    assert tensor.tolist() == [7, 7, 7]


def test_states_travel():
    theirs = torch.Generator().manual_seed(5)
    torch.randn(701, generator=theirs), torch.randn(1, generator=theirs)
    ours = rushlight.Generator().set_state(rushlight.from_numpy(theirs.get_state().numpy()))
    expected = torch.randn(3, generator=theirs).tolist()
    for twin in (ours.clone_state(), pickle.loads(pickle.dumps(ours)), copy.copy(ours), ours):
        assert rushlight.randn(3, generator=twin).tolist() == expected
        assert twin.initial_seed() == 5


def test_fork_rng_rewinds():
    with rushlight.random.fork_rng():
        inside = rushlight.rand(3).tolist()
    assert rushlight.rand(3).tolist() == inside
    assert rushlight.seed() == rushlight.initial_seed() != rushlight.seed()


def test_threads_share_out_one_stream():
    sizes, generator, drawn = [1_100_000, 5, 700] * 2, rushlight.Generator(), []

    def work(size):
        drawn.extend(rushlight.rand(size, generator=generator).numpy() for _ in range(3))

    threads = [threading.Thread(target=work, args=(size,)) for size in sizes]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    whole = rushlight.rand(3 * sum(sizes), generator=rushlight.Generator()).numpy()
    assert np.array_equal(np.sort(np.concatenate(drawn)), np.sort(whole))


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_forked_child_continues_the_stream():
    expected = rushlight.rand(3, generator=rushlight.manual_seed(1).clone_state()).tolist()
    if not (child := os.fork()):
        os._exit(rushlight.rand(3).tolist() != expected)
    assert os.waitpid(child, 0)[1] == 0


@pytest.mark.parametrize(
    "code",
    [
        "uniform_(w, -1, 2), normal_(c, 1, 2)",
        "constant_(w, 3), ones_(c)",
        "zeros_(w), dirac_(c, 2)",
        "eye_(w), dirac_(c)",
        "xavier_uniform_(w, calculate_gain('tanh')), xavier_normal_(c)",
        "kaiming_uniform_(w, 5**0.5), kaiming_normal_(c, mode='fan_out', nonlinearity='relu')",
        "trunc_normal_(w), trunc_normal_(c, 1, 2, 4, 5)",
        "trunc_normal_(w, 0, 1, 0, 0.83), trunc_normal_(c, 0, 1, 0, 0.85)",
        "orthogonal_(w, 2), orthogonal_(c)",
        "sparse_(w, 0.4)",
    ],
)
def test_init(code):
    def program(lib):
        w, c = (lib.empty(shape, requires_grad=True) for shape in [(7, 5), (4, 3, 3, 2)])
        return eval(code, vars(lib.nn.init) | {"w": w, "c": c})

    assert agree(seeded(program))


@pytest.mark.parametrize(
    "code",
    ["eye_(v)", "dirac_(v)", "xavier_normal_(v)", "orthogonal_(v)", "calculate_gain('gelu')"],
)
def test_init_bad_input(code):
    assert not agree(lambda lib: eval(code, vars(lib.nn.init) | {"v": lib.empty(3)}))
