"""Launches as data: reading and joining programs, and replaying whole training steps."""

import copy
import gc
import sys
import threading

import pytest

import rushlight as torch
from rushlight import nn
from rushlight.engine.capture.record import NotRepeatable, Recording
from rushlight.engine.ops.linalg.matmul import plan_product
from rushlight.engine.runtime.runner import bind
from rushlight.engine.runtime.tracing import joined, program_of


def record(function, *inputs):
    with Recording(inputs).listening() as recording:
        result = function(*inputs)
    several = isinstance(result, tuple)
    program = recording.program(result if several else [result])
    return result, program if several else program._replace(outputs=program.outputs[0])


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
    assert "step" not in python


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
    "read", [torch.Tensor.tolist, torch.Tensor.numpy, lambda x: x[0].item(), lambda x: x[x > 0]]
)
def test_a_call_that_reads_values_is_refused(read):
    with pytest.raises(NotRepeatable):
        record(read, torch.ones(2))
    assert torch.ones(2).tolist() == [1, 1]


def test_a_replay_checks_its_inputs_and_indices():
    table = torch.randn(4)
    replay = bind(record(lambda index: table[index[1:]], torch.tensor([0, 1, 2]))[1])
    with pytest.raises(IndexError):
        replay(torch.tensor([0, 1, 9]))
    for wrong in ((torch.tensor([0]),), ("text",), ()):
        with pytest.raises(TypeError):
            replay(*wrong)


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
