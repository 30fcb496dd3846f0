"""The tools for real GPUs work on the simulated one."""

import subprocess
import sys
from pathlib import Path

import gpu_check
import gpu_speed
import pytest
from gpu_speed import Row

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the simulated GPU needs Linux")
TOOLS = Path(gpu_speed.__file__).parent


def output_of(tool, *arguments):
    done = subprocess.run(
        [sys.executable, TOOLS / tool, *arguments], capture_output=True, text=True
    )
    assert not done.returncode, done.stdout + done.stderr
    return done.stdout


def test_the_checks_of_results():
    parts = "examples", "cudnn", "steps", "tests"
    output = output_of("gpu_check.py", "--simulated", "--only=Llama|test_blocks", *parts)
    assert output.count("the same as on the CPU") == 3
    for line in ("44 of 44 cases agree", "Llama: compiled steps agree", " passed, ", "Every part"):
        assert line in output


def test_every_file_of_gpu_tests_is_checked():
    here = Path(__file__).resolve()
    assert {*here.parent.glob("test_*.py")} - {*gpu_check.gpu_tests()} == {here}


def test_the_table_of_times():
    output = output_of("gpu_check.py", "--simulated", "speed")
    assert all(f"| {name} |" in output for name in [*gpu_speed.RATIOS, *gpu_speed.SHARES])
    assert "| ResNet-50 step, compiled |" in output


def test_verdicts():
    ours = {
        "copy": Row(1, 100),
        "softmax": Row(1, 80),
        "CNN step, eager": Row(1, peak=9),
        "CNN step, compiled": Row(1.5, peak=5),
        "Llama step, eager": Row(1, peak=5),
    }
    theirs = {name: Row(2, row.moved, 5) for name, row in ours.items() if "compiled" not in name}
    verdicts = [line.split("|")[-2].strip() for line in [*gpu_speed.report(ours, theirs)][3:]]
    assert verdicts == ["met", "missed", "more memory", "missed", ""]


def test_counts():
    rows = [line.split(" | ") for line in output_of("gpu_counts.py", "CNN").splitlines()[2:]]
    assert [row[0] for row in rows] == ["| CNN, eager", "| CNN, compiled"]
    for _, launches, kernels, waits, traffic, _ in rows:
        assert int(launches) <= int(kernels) < 100 and waits == "0" and 200 < float(traffic) < 800
