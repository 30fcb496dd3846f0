"""Launches as data: reading and joining programs, and replaying whole training steps."""

import copy
import gc
import pickle
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import rushlight as torch
from rushlight import nn
from rushlight.engine.capture.recording.record import NotRepeatable, Recording
from rushlight.engine.capture.replaying import replay as replaying
from rushlight.engine.ops.linalg.matmul import plan_product
from rushlight.engine.runtime import buffers
from rushlight.engine.runtime.tracing import host, joined, program_of


def record(function, *inputs):
    with Recording(inputs).listening() as recording:
        result = function(*inputs)
    return result, recording.program(result if isinstance(result, tuple) else [result])


def bind(program):
    """Without fusion, so that the bits are eager's. A lone output comes alone."""
    launch = replaying.bind(program, lambda same: same)

    def run(*inputs):
        outputs = launch(*inputs)
        return outputs[0] if outputs and len(outputs) == 1 else outputs

    return run


def cnn():
    model = nn.Sequential(
        *(nn.Conv2d(3, 16, 3, padding=1), nn.BatchNorm2d(16), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(16, 32, 3, 2, 1), nn.ReLU(), nn.Conv2d(32, 32, 3, groups=32), nn.Dropout(0.2)),
        *(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(32, 10)),
    )
    return model, lambda: (torch.randn(8, 3, 16, 16), torch.randint(10, (8,)))


def transformer():
    layer = nn.TransformerEncoderLayer(32, 4, 64, 0.1, "gelu", batch_first=True)
    encoder = nn.TransformerEncoder(layer, 2, nn.LayerNorm(32))
    model = nn.Sequential(nn.Embedding(50, 32), encoder, nn.Linear(32, 50), nn.Flatten(0, 1))
    return model, lambda: (torch.randint(50, (4, 12)), torch.randint(50, (48,)))


def training_step(model, optimizer):
    def step(x, y):
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(x), y)
        loss.backward()
        optimizer.step()
        return loss

    return step


def python_run_by(function, *arguments):
    """The function's result, and the names of the Python functions that ran meanwhile."""
    seen = set()
    sys.setprofile(lambda frame, event, _: event == "call" and seen.add(frame.f_code.co_name))
    try:
        return function(*arguments), seen
    finally:
        sys.setprofile(None)


@pytest.mark.parametrize("make", [cnn, transformer])
@pytest.mark.parametrize("kind", ["AdamW", "SGD"])
def test_a_training_step_replays_to_the_same_bits_without_ops(make, kind):
    torch.manual_seed(0)
    first, batch = make()
    batches, runs = [batch() for _ in range(7)], []
    for replays in (False, True):
        model = copy.deepcopy(first)
        options = {"momentum": 0.9} if kind == "SGD" else {}
        optimizer = getattr(torch.optim, kind)(model.parameters(), lr=0.01, **options)
        step = training_step(model, optimizer)
        torch.manual_seed(1)
        losses = [step(*batches[0])]
        loss, program = record(step, *batches[1]) if replays else (step(*batches[1]), None)
        losses.append(loss)
        step = bind(program) if replays else step
        for each in batches[2:]:
            optimizer.param_groups[0]["lr"] *= 0.8
            loss, python = python_run_by(step, *each)
            losses.append(loss)
        runs.append([*losses, *model.state_dict().values(), torch.get_rng_state()])
    assert all(map(torch.equal, *runs))
    assert {step.action.kind for step in program.steps} == {"kernel", "view", "host"}
    assert python <= {
        "run",
        "_numbers_after",
        "_numbers_while",
        "_numbers",
        "moment_rates",
        "lease_arena",
        "allocate",
        "__del__",
    }


def test_a_plan_can_be_read_and_joined_to_another():
    a, b = torch.randn(5, 7), torch.randn(7, 7)
    product = plan_product("mm", a._spec, b._spec)
    (step,) = program_of(product).steps
    assert (step.action.kind, step.action.call.results) == ("kernel", [a._spec])
    twice = joined([a._spec, b._spec], lambda x, w: product(product(x, w), w))
    four_times = joined([a._spec, b._spec], lambda x, w: twice(twice(x, w), w)[1:3].t())
    assert str(program_of(twice)).splitlines() == [
        "takes %0: float32[5, 7], %1: float32[7, 7]",
        "%2 = kernel mm(%0, %1): float32[5, 7]",
        "%3 = kernel mm(%2, %1): float32[5, 7]",
        "gives %3",
    ]
    result, python = python_run_by(four_times, a, b)
    assert torch.equal(result, (a @ b @ b @ b @ b)[1:3].t()) and not python


FUSED = "SGD Adam AdamW NAdam RAdam Adamax Adagrad Adadelta RMSprop Rprop ASGD".split()


@pytest.mark.parametrize("kind", FUSED)
def test_an_optimizer_replays_with_a_scheduler_and_loaded_state(kind):
    runs = []
    for replays in (False, True):
        torch.manual_seed(0)
        model, x, y = nn.Linear(3, 4), torch.randn(5, 3), torch.randint(4, (5,))
        decay = {} if kind == "Rprop" else {"weight_decay": 0.1}
        optimizer = getattr(torch.optim, kind)(model.parameters(), lr=0.05, **decay)
        scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.7)
        step = training_step(model, optimizer)
        step(x, y)
        state = [each for own in optimizer.state.values() for each in own.values()]
        inputs = [*model.parameters(), *state]

        def twice(*inputs, step=step, x=x, y=y):
            step(x, y)
            return step(x, y)

        run = bind(record(twice, *inputs)[1]) if replays else (twice(), twice)[1]
        for turn in range(4):
            scheduler.step()
            for own in optimizer.state.values():
                if turn == 2 and "step" in own:
                    own["step"].add_(10)
            assert run(*inputs) is not replaying.EAGER
        runs.append([*inputs, *[torch.tensor(each._version) for each in inputs[:2]]])
    assert all(map(torch.equal, *runs))


def test_a_replay_follows_the_momentum_until_it_is_turned_off():
    weight = torch.zeros(1, requires_grad=True)
    optimizer, weight.grad = torch.optim.SGD([weight], 1, momentum=0.5), torch.ones(1)
    optimizer.step()
    replay = bind(record(lambda: optimizer.step() or ())[1])
    optimizer.param_groups[0]["momentum"] = 2
    assert replay() == () and weight.item() == -1 - 1.5 - 4
    optimizer.param_groups[0]["momentum"] = 0
    assert replay() is replaying.EAGER and weight.item() == -6.5


def test_a_replay_declines_parameters_that_are_no_longer_at_one_step():
    model = nn.Linear(3, 4)
    optimizer = torch.optim.Adam(model.parameters())
    step, batch = training_step(model, optimizer), (torch.randn(5, 3), torch.randint(4, (5,)))
    step(*batch)
    replay, before = bind(record(step, *batch)[1]), model.weight.clone()
    optimizer.state[model.bias]["step"].add_(1)
    assert replay(*batch) is replaying.EAGER and torch.equal(model.weight, before)


@pytest.mark.parametrize("lr", [0.1, torch.tensor(0.1)])
def test_a_call_that_changes_a_learning_rate_is_refused(lr):
    weight = torch.ones(2, requires_grad=True)
    optimizer, weight.grad = torch.optim.SGD([weight], lr), torch.ones(2)

    def step():
        optimizer.step()
        optimizer.param_groups[0]["lr"] *= 0.5

    with pytest.raises(NotRepeatable, match="SGD's lr"):
        record(step)


@pytest.mark.parametrize("is_index", [False, True])
def test_a_step_that_fails_undoes_the_writes_and_draws_before_it(is_index):
    def function(total, index):
        total[1:].add_(torch.rand(3))
        return total[index] if is_index else total * bool((index < 4).all())

    total = torch.zeros(4)
    replay = bind(record(function, total, torch.tensor([1]))[1])
    before = total.clone(), torch.get_rng_state(), total._version
    assert replay(total, torch.tensor([7])) is replaying.EAGER and total._version == before[2]
    assert torch.equal(total, before[0]) and torch.equal(torch.get_rng_state(), before[1])
    assert replay(total, torch.tensor([2])) is not None and not torch.equal(total, before[0])


@pytest.mark.parametrize("checks_the_written", [False, True])
def test_a_large_write_before_a_check_is_put_off_or_refused(checks_the_written):
    def function(table, x):
        table.add_(x)
        doubled = x * 2
        return doubled * bool((table[0] if checks_the_written else doubled) > 0)

    table = torch.zeros(1 << 20)
    program = record(function, table, torch.ones(1))[1]
    if checks_the_written:
        with pytest.raises(NotRepeatable, match="large tensors"):
            bind(program)
        return
    replay = bind(program)
    assert replay(table, -torch.ones(1)) is replaying.EAGER and (table == 1).all()
    assert replay(table, torch.ones(1)).item() == 2 and (table == 2).all()


def test_a_replay_declines_inputs_that_share_memory_in_another_way():
    x, y = torch.ones(4), torch.ones(4)
    apart = bind(record(lambda a, b: a.add_(1) * b, x[:2], y[:2])[1])
    assert apart(x[:2], x[1:3]) is replaying.EAGER
    assert apart(x[:2], x[2:]).tolist() == [3, 3]
    tied = bind(record(lambda a, b: b.add_(1).sum() * a, x, x[1:3])[1])
    assert tied(x, y[1:3]) is tied(x, x[:2]) is replaying.EAGER
    assert tied(y, y[1:3]).tolist() == [4, 8, 8, 4]


def test_results_are_new_for_each_replay_and_views_stay_views():
    def function(x):
        made = torch.tensor([1.0, 2.0]).add_(x[:2])
        return made, made[1:], x[2:], torch.zeros(0)

    replay, x = bind(record(function, torch.ones(3))[1]), torch.arange(4.0)[1:]
    first, second = replay(x), replay(x)
    first[1].zero_(), first[2].zero_()
    assert (first[0].tolist(), second[0].tolist(), x.tolist()) == ([2, 0], [2, 4], [1, 2, 0])


def test_a_recording_keeps_no_temporary_alive():
    def function(x):
        return torch.tensor(len({(x + 1)._storage.address for _ in range(5)}))

    assert record(function, torch.ones(1 << 19))[0] == 1


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x[1:, ::2].sum(0),
        lambda x: x.sort(1),
        lambda x: torch.cat([*x] * 40),
        lambda x: torch.fft.rfft(x).abs(),
        lambda x: torch.view_as_complex(x.view(3, 2, 2)) * 2j,
        lambda x: torch.tensor([1.0, 2.0, 3.0, 4.0]).add_(x[0]),
        lambda x: x.clone().data.mul_(2).t(),
        lambda x: (y := x.clone().view(-1))[1:].copy_(y[:-1]),
    ],
)
def test_a_replay_computes_from_its_own_inputs(function):
    replay = bind(record(function, torch.randn(3, 4))[1])
    for x in (torch.randn(3, 4), torch.randn(5, 4)[2:]):
        torch.testing.assert_close(tuple(replay(x)), tuple(function(x)), rtol=0, atol=0)


@pytest.mark.parametrize(
    "read",
    [
        *(torch.Tensor.tolist, torch.Tensor.numpy, torch.Tensor.data_ptr, torch.Tensor.__dlpack__),
        *(torch.Tensor.untyped_storage, torch.Tensor.share_memory_, repr, pickle.dumps),
        lambda x: x[0].item(),
        lambda x: x[x > 0],
        lambda x: x._version,
        lambda x: x.resize_(100),
        lambda x: x.unsqueeze_(0),
        lambda x: torch.tensor([x[0], x[1]]),
        lambda x: torch.manual_seed(0),
        lambda x: torch.get_rng_state(),
        lambda x: torch.from_numpy(np.ones(2, np.float32)).add_(x),
    ],
)
def test_a_call_that_reads_values_is_refused(read):
    with pytest.raises(NotRepeatable):
        record(read, torch.ones(2))
    assert torch.ones(2).tolist() == [1, 1]


def test_a_replay_declines_another_offset_if_the_call_used_it():
    x = torch.arange(6.0)
    replay = bind(record(lambda x: x.as_strided([2], [1], 2) * 1, x[1:5])[1])
    assert replay(x[1:5]).tolist() == [2, 3] and replay(x[2:6]) is replaying.EAGER


@pytest.mark.parametrize("widen", [lambda x: x.view(torch.float64), torch.view_as_complex])
def test_a_replay_declines_an_offset_that_a_wider_view_cannot_have(widen):
    x = torch.arange(6.0)
    replay = bind(record(widen, x[:2])[1])
    assert torch.equal(replay(x[2:4]), widen(x[2:4])) and replay(x[1:3]) is replaying.EAGER


@pytest.mark.parametrize("order", [1, 2, "inf"])
def test_clipping_replays_whether_or_not_the_recorded_call_had_to_shrink(order):
    weight = torch.zeros(3, requires_grad=True)

    def clip(grad):
        weight.grad = grad * 1
        return nn.utils.clip_grad_norm_([weight], 1.0, order, True), weight.grad

    replay = bind(record(clip, torch.full([3], 0.1))[1])
    for grad in (torch.tensor([3.0, 4.0, 0.0]), torch.tensor([0.3, 0.0, 0.1])):
        assert all(map(torch.equal, replay(grad), clip(grad)))
    assert replay(torch.full([3], torch.inf)) is replaying.EAGER


def test_a_result_made_under_inference_mode_is_an_inference_tensor():
    x = torch.ones(2)
    assert bind(record(torch.inference_mode()(lambda x: x + 1), x)[1])(x).is_inference()


def test_programs_share_one_arena_which_goes_when_they_do():
    xs = torch.ones(1 << 19), torch.ones(1 << 20)
    replays = [bind(record(lambda x: x.exp().sum(), x)[1]) for x in xs]
    buffers.idle.arenas.clear()
    replays[1](xs[1])
    (arena,) = buffers.idle.arenas
    replays[0](xs[0])
    assert buffers.idle.arenas == [arena]
    replays.clear()
    gc.collect()
    assert not buffers.idle.arenas


def test_a_temporary_may_lie_where_a_result_will():
    def function(x):
        small = x[0].exp()
        total = (small.sin() + small.cos()).sum()
        return x * total

    x = torch.rand(4, 1 << 18)
    replay = bind(record(function, x)[1])
    buffers.idle.arenas.clear()
    assert torch.equal(replay(x), function(x)) and not buffers.idle.arenas


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_result_takes_the_memory_of_an_operand_that_it_uses_up(dtype):
    def function(x):
        y = nn.functional.layer_norm(x.exp().softmax(1) * 3, [1024]).log_softmax(0)
        return nn.functional.group_norm(y.view(4, 8, -1), 2) + 1

    x, other = torch.rand(2, 512, 1024, dtype=dtype)
    replay = bind(record(function, x)[1])
    buffers.idle.arenas.clear()
    assert torch.equal(replay(other), function(other)) and not buffers.idle.arenas


@pytest.mark.parametrize("shape", [(37, 70), (5, 6, 7, 11)])
@pytest.mark.parametrize("smoothing", [0, 0.1])
def test_a_backward_pass_that_overwrites_its_gradients_keeps_its_bits(shape, smoothing):
    def function(x, targets):
        x, functional = x.detach().requires_grad_(), nn.functional
        y = functional.batch_norm(x * 2, None, None, training=True).softmax(1).log_softmax(-1)
        y = functional.layer_norm(functional.group_norm(y * 3, 2), shape[-1:])
        loss = functional.cross_entropy(y * 2, targets, ignore_index=1, label_smoothing=smoothing)
        return torch.autograd.grad(loss, x)[0]

    first, second = ((torch.randn(shape), torch.randint(6, (shape[0], *shape[2:]))) for _ in "ab")
    assert torch.equal(bind(record(function, *first)[1])(*second), function(*second))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: (y := x + 1) * y.t(),
        lambda x: (y := x + 1) * y[0],
        lambda x: (y := x + 1).exp() * y,
        lambda x: (y := x + 1, y.exp()),
        lambda x: (x[:, :23] + 1) * x[0, :23],
        lambda x: (x + 1)[1:].exp(),
    ],
)
def test_an_operand_is_not_overwritten_while_it_is_needed(function):
    x, other = torch.rand(2, 300, 300)
    found = bind(record(function, x)[1])(other)
    torch.testing.assert_close(found, function(other), rtol=0, atol=0)


def test_an_input_over_an_array_is_never_taken_for_a_constant():
    array = np.ones(2, np.float32)
    replay = bind(record(lambda x: torch.tensor(array) * 2, torch.from_numpy(array))[1])
    assert replay(torch.tensor([3.0, 4.0])).tolist() == [6, 8]
    with pytest.raises(NotRepeatable):
        record(lambda x: torch.tensor([array, array]), torch.from_numpy(array))


def test_threads_replay_one_program_at_once():
    function = lambda x: (x.exp() + x).sum(0).cumsum(0)  # noqa: E731
    xs = [torch.rand(300, 1000) for _ in range(3)]
    replay = bind(record(function, xs[0])[1])
    with ThreadPoolExecutor(3) as pool:
        found = [*pool.map(replay, xs * 10)]
    assert all(map(torch.equal, found, [*map(function, xs)] * 10))


def test_a_replay_checks_its_inputs_and_indices():
    table = torch.randn(4)
    replay = bind(record(lambda index: table[index[1:]], torch.tensor([0, 1, 2]))[1])
    assert torch.equal(replay(torch.tensor([0, 3, 1])), table[[3, 1]])
    for wrong in (torch.tensor([0, 1, 9]), torch.tensor([0]), "text"):
        assert replay(wrong) is replaying.EAGER


def test_a_program_keeps_its_generator_going():
    generator = torch.Generator().manual_seed(3)
    expected = torch.rand(8, generator=generator.clone_state())
    replay = bind(record(lambda given=generator: torch.rand(4, generator=given))[1])
    del generator
    gc.collect()
    assert torch.equal(replay(), expected[4:])


def test_other_threads_are_not_recorded():
    def function(x):
        thread = threading.Thread(target=lambda: seen.append((x * 3).tolist()))
        thread.start()
        thread.join()
        return x + 1

    seen = []
    assert len(record(function, torch.ones(1))[1].steps) == 1 and seen == [[3]]


def test_a_plan_of_several_launches_is_one_native_call_once_it_is_much_used():
    a, b = torch.randn(4, 30_000), torch.randn(30_000, 4)
    product = plan_product("mm", a._spec, b._spec)
    assert [step.action.kind for step in program_of(product).steps] == ["kernel", "kernel", "view"]
    first, *_, second = (product(a, b) for _ in range(101))
    third, python = python_run_by(product, a, b)
    assert torch.equal(first, second) and torch.equal(first, third) and python == {"launch"}


def test_counts_that_met_by_chance_in_a_second_step_may_part():
    def run(wrap):
        a, b = (torch.ones(2, requires_grad=True) for _ in range(2))
        optimizer = torch.optim.Adam([a, b])

        def step(*weights):
            optimizer.zero_grad()
            sum(each.square().sum() for each in weights).backward()
            optimizer.step()

        step(a, b), step(b)
        both = wrap(lambda: step(a) or step(a, b) or ())
        assert both() == both() == ()
        return a, b

    replayed = run(lambda function: bind(record(function)[1]))
    assert all(map(torch.equal, replayed, run(lambda function: (function(), function)[1])))


def test_a_tensor_and_its_data_are_not_returned_with_one_version():
    with pytest.raises(NotRepeatable, match="data"):
        record(lambda x: (y := x + 1, y.data), torch.ones(2))


def test_a_results_version_counts_its_writes():
    x = torch.ones(2)
    assert bind(record(lambda x: (x + 1).mul_(2).add_(1), x)[1])(x)._version == 2


@pytest.mark.parametrize("keep", [None, lambda g: g, torch.detach, lambda g: g[1:], np.asarray])
def test_a_new_gradient_takes_the_old_ones_memory_only_if_nothing_keeps_that(keep):
    weight = torch.ones(1 << 13, requires_grad=True)

    @torch.compile
    def step(x):
        weight.grad = None
        (weight * x).sum().backward()

    kept, addresses = [], set()
    for turn in range(8):
        step(torch.full_like(weight, turn))
        kept += [keep(weight.grad)] if keep else [weight.grad.clone()]
        addresses |= {weight.grad._storage.address} if turn > 3 else set()
    assert [float(each[-1]) for each in kept] == [*range(8)]
    assert len(addresses) == (4 if keep else 1)


def test_an_interruption_is_not_taken_for_a_steps_own_error():
    def rate():
        if signals:
            raise signals.pop()
        return (2.0,)

    signals, x = [], torch.ones(2)
    replay = bind(record(lambda x: x * host(rate)[0], x)[1])
    signals.append(TimeoutError)
    with pytest.raises(TimeoutError):
        replay(x)
    assert replay(x).tolist() == [2, 2]
