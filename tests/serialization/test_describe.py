"""`describe` and `rushlight inspect`."""

import collections
import dataclasses
from pathlib import Path

import numpy as np
import pytest
import torch

import rushlight
from rushlight.cli import main
from rushlight.serialization.sources import Source

FIXTURES = Path(__file__).parents[1] / "fixtures"


class DataContainer:
    def __init__(self, data):
        self._data, self._cpu_only = data, False

    data = property(lambda self: self._data)


@dataclasses.dataclass(slots=True)
class Sample:
    image: object


def lines(text):
    return [" ".join(line.split()) for line in text.splitlines()]


def tensors(text):
    return [line for line in lines(text) if " cpu " in line]


def test_a_detection_batch():
    batch = {"img": [DataContainer([rushlight.ones(8, 3, 4, 5)])], "ids": list(range(99)), "n": 3}
    assert lines(rushlight.describe(batch)) == [
        "data dict of 3",
        'data["img"] list of 1',
        'data["img"][0] DataContainer',
        'data["img"][0].data list of 1',
        'data["img"][0].data[0] [8, 3, 4, 5] float32 cpu 1920 bytes',
        'data["ids"] list of 99',
        'data["n"] 3',
        "1 tensor, 1920 bytes (1.9 kB)",
    ]


def test_every_path_leads_to_its_tensor():
    nn, made = rushlight.nn, (rushlight.ones(size) for size in range(1, 9))
    point = collections.namedtuple("Point", "x y")(next(made), next(made))
    data = {
        'a "b"\n': point,
        3: Sample(next(made)),
        (1, 2): rushlight.ones(2, 5).max(0),
        None: nn.Sequential(nn.Linear(2, 3)),
    }
    found = [line for line in rushlight.describe(data).splitlines() if " cpu " in line]
    assert len(found) == 7
    for line in found:
        path, rest = line.strip().split("  ", 1)
        assert rest.strip().startswith(str(list(eval(path).shape)))


def test_cycles_arrays_and_sparse_tensors():
    loop = [np.zeros(2, "i2"), rushlight.eye(3).to_sparse()]
    loop.append(loop)
    assert lines(rushlight.describe(loop, "x"))[1:3] == [
        "x[0] [2] int16 numpy 4 bytes",
        "x[1] [3, 3] float32 sparse cpu 60 bytes",
    ]
    for _ in range(2000):
        loop = [loop, loop]
    assert len(lines(rushlight.describe(loop))) < 100


@pytest.mark.parametrize("name", ["checkpoint.pt", "tensors.safetensors", "tensors.h5"])
def test_inspect_prints_what_describe_would(name, capsys):
    assert main(["inspect", str(FIXTURES / name)]) == 0
    expected = tensors(rushlight.describe(rushlight.load(FIXTURES / name)))
    assert tensors(capsys.readouterr().out) == expected and len(expected) > 10


@pytest.mark.parametrize("zipped", [True, False])
def test_inspect_reads_no_tensor_and_needs_no_class(tmp_path, capsys, monkeypatch, zipped):
    contents = {
        "model": torch.nn.Sequential(torch.nn.Linear(1000, 500, bias=False)),
        "batch": torch.ones(2).to_sparse(),
        "objects": np.array([None]),
        "\x1b[2J": torch.zeros(3, dtype=torch.float8_e5m2),
    }
    torch.save(contents, tmp_path / "file", _use_new_zipfile_serialization=zipped)
    counts, fill = [], Source._fill
    monkeypatch.setattr(Source, "_fill", lambda *args: (counts.append(len(args[2])), fill(*args)))
    assert main(["inspect", str(tmp_path / "file")]) == 0
    assert tensors(capsys.readouterr().out) == [
        'data["model"][0].weight [500, 1000] float32 cpu 2000000 bytes',
        'data["batch"] [2] float32 sparse cpu 24 bytes',
        'data["\\u001b[2J"] [3] float8_e5m2 cpu 3 bytes',
    ]
    assert sum(counts) < 100_000


def test_inspect_explains_mistakes(tmp_path, capsys):
    assert [main(["inspect", *args]) for args in ([], ["-x"], ["a", "b"], ["-h"])] == [2, 2, 2, 0]
    for path, cause in (tmp_path / "missing", "No such file"), (__file__, "not a checkpoint"):
        assert main(["inspect", str(path)]) == 1
        assert cause in capsys.readouterr().err
