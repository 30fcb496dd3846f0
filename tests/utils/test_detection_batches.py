"""Containers, counting a batch's samples, and throughput."""

import dataclasses
from itertools import count, islice

import numpy as np
import pytest

import rushlight
from rushlight import ones
from rushlight.utils import benchmark
from rushlight.utils.data import (
    DataContainer,
    DistributedGroupSampler,
    batch_size,
    build_dataloader,
    collate,
    scatter,
)

Record = dataclasses.make_dataclass("Record", ["image", "names"])


def photo(number):
    return {
        "img": [DataContainer(ones(3, 2 + number % 3, 4 - number % 2), True, -number)],
        "metas": [DataContainer({"number": number}, cpu_only=True)],
        "boxes": DataContainer(ones(number, 4)),
        "number": number,
    }


class Flagged(list):
    flag = np.array([0, 1, 1] * 5, np.uint8)


def test_groups_are_padded_apart_with_each_sample_s_value():
    batch = collate([photo(number) for number in (1, 2, 3)], 2)
    first, last = batch["img"][0].data
    assert (first.shape, last.shape) == ((2, 3, 4, 4), (1, 3, 2, 3))
    assert first[0, 0].tolist() == [[1, 1, 1, -1]] * 3 + [[-1] * 4]
    assert batch["metas"][0].data == [[{"number": 1}, {"number": 2}], [{"number": 3}]]
    assert (batch_size(batch), batch["boxes"].shape, batch["img"][0].dim()) == (3, (3,), 4)
    with pytest.raises(AttributeError, match="different sizes"):
        batch["img"][0].size()


@pytest.mark.parametrize("shapes", [[(2, 2), (2, 2)], [(1, 2, 2), (3, 2, 2)]])
def test_only_the_padded_dimensions_may_differ(shapes):
    with pytest.raises(AssertionError, match="collate"):
        collate([DataContainer(ones(shape), stack=True) for shape in shapes], 2)


def test_scatter_keeps_samples_together():
    batch = collate([photo(number) for number in range(4)], 3)
    first, last = scatter(batch, [-1, -1])
    assert (first["number"].tolist(), last["number"].tolist()) == ([0, 1, 2], [3])
    assert (last["metas"], last["boxes"][0].shape) == ([[{"number": 3}]], (3, 4))
    with pytest.raises(ValueError, match="2 groups"):
        scatter(batch, [-1])


@pytest.mark.parametrize("dist", [False, True])
def test_shuffled_groups_have_one_flag(dist):
    dataset = Flagged(range(15))
    batches = [batch.tolist() for batch in build_dataloader(dataset, 4, 0, dist=dist, seed=1)]
    assert [len({dataset.flag[index] for index in batch}) for batch in batches] == [1] * 5
    assert {index for batch in batches for index in batch} == set(dataset)


def test_ranks_get_equal_shares_of_everything():
    shares = [list(DistributedGroupSampler(Flagged(range(15)), 2, 2, rank)) for rank in (0, 1)]
    assert [len(share) for share in shares] == [10, 10]
    assert {*shares[0], *shares[1]} == set(range(15))


def test_iteration_based_loaders_never_end():
    loader = build_dataloader(range(3), 2, 0, shuffle=False, runner_type="IterBasedRunner")
    assert [batch.tolist() for batch in islice(loader, 3)] == [[0, 1], [2, 0], [1, 2]]


def test_batch_size_counts_through_any_nesting():
    batch = {"a": (Record(ones(2, 5), ["x", "y"]), np.ones(2)), "step": 7, "scale": ones(())}
    assert batch_size(batch) == 2
    assert batch_size({"images": [ones(3, 4, 4)] * 2, "names": ["x", "y"]}) == 2
    assert batch_size({"ids": [[1, 2, 3], [4, 5, 6]]}) == 2
    assert batch_size(rushlight.nn.utils.rnn.pack_sequence([ones(5, 4), ones(3, 4)])) == 2


@pytest.mark.parametrize("boxes", [(3, 3), (4, 1)])
def test_batch_size_counts_images_and_not_their_boxes(boxes):
    images = ones(3, 4, 5), ones(3, 6, 5)
    assert batch_size((images, [{"boxes": ones(count, 4)} for count in boxes])) == 2
    assert batch_size((images, [ones(count + 2, 4) for count in boxes])) == 2


@pytest.mark.parametrize(
    ("batch", "reason"),
    [
        ({"x": ones(2), "y": [ones(3)]}, r"batch\['x'\] has 2, batch\['y'\]\[0\] has 3"),
        ([ones(3, 4, 5), ones(3, 6, 5)], "images or fields. has 2 or 3"),
        ([(ones(3, 4, 5), 0), (ones(3, 4, 5), 1)], "samples or fields. has 2 or 3"),
        (([ones(3, 4, 5)] * 2, [ones(3, 4)] * 2), "has 2 or 3"),
        (photo(1), "not been collated"),
        ({"step": 1}, "nothing"),
    ],
)
def test_batch_size_says_why_it_cannot_tell(batch, reason):
    with pytest.raises(ValueError, match=reason):
        batch_size(batch)


def test_throughput_counts_a_short_last_batch(monkeypatch, capsys):
    seen = []

    def model(img, metas, boxes, number, rescale):
        seen.append((len(img[0]), rescale, rushlight.is_grad_enabled()))

    monkeypatch.setitem(benchmark.throughput.__globals__, "perf_counter", count().__next__)
    loader = build_dataloader([photo(number) for number in range(50)], 8, 0, shuffle=False)
    result = benchmark.throughput(model, loader, log_interval=6, rescale=True)
    assert seen == [(8, True, False)] * 6 + [(2, True, False)]
    assert (result.samples, result.seconds, result.fps, result.ms_per_sample) == (10, 2, 5, 200)
    assert (result.batch_sizes, result.latency_ms[50], result.data_seconds) == ([8, 2], 1000, 2)
    assert capsys.readouterr().out.startswith("batch 6/7: 8.0 fps\n10 samples in 2 s")


def test_throughput_repeats_and_passes_the_first_item():
    model, batches = rushlight.nn.Linear(2, 1), [(ones(3, 2), ones(7))] * 9
    result = benchmark.throughput(model, batches, warmup=1, max_iter=3, repeats=2)
    assert (result.samples, [run.samples for run in result.runs]) == (12, [6, 6])


@pytest.mark.parametrize("batches", [[ones(1)] * 5, iter([ones(1)] * 5)])
def test_throughput_refuses_a_run_of_only_warm_up(batches):
    with pytest.raises(ValueError, match="all 5 batches"):
        benchmark.throughput(abs, batches)
