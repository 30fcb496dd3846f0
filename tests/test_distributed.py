"""Jobs of real processes, all on this machine. What each rank checks is in ranks.py."""

import os
import signal
import subprocess
import sys
import sysconfig
import time
from pathlib import Path

import pytest

from rushlight.distributed import launchers

CHECKS = str(Path(__file__).with_name("ranks.py"))
RUN = (sys.executable, "-m", "rushlight", "run")
TWO = (*RUN, "--nproc", "2")
MPIEXEC = (
    f"{sysconfig.get_path('scripts')}/mpiexec",
    "-launcher",
    "fork",
    "-rmk",
    "user",
    "-n",
    "2",
)
JOIN = (
    "import os, sys, time, rushlight as torch; dist = torch.distributed; dist.init_process_group()"
)


def start(*command, **variables):
    inherited = {name: value for name, value in os.environ.items() if name != "OMP_NUM_THREADS"}
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    return subprocess.Popen(command, env=inherited | variables, text=True, **pipes)


def finish(job, seconds=120):
    try:
        status = job.wait(seconds)
    finally:
        job.kill()
    with job.stdout:
        return status, job.stdout.read()


@pytest.mark.parametrize(
    ("ranks", "checks"),
    [
        ("3", "reductions movements gradients asynchrony groups mistakes"),
        ("2", "reductions training driven_by_a_library unused batch_norm loading"),
    ],
)
def test_ranks_that_share_an_empty_kernel_cache(ranks, checks, tmp_path):
    job = start(*RUN, "--nproc", ranks, CHECKS, *checks.split(), RUSHLIGHT_CACHE_DIR=str(tmp_path))
    assert finish(job) == (0, "".join(f"{name}\n" for name in checks.split()))
    assert any(tmp_path.iterdir())


@pytest.mark.parametrize("launcher", [TWO, (*MPIEXEC, *RUN)], ids=["nproc", "mpiexec"])
def test_ranks_get_torchruns_variables(launcher):
    names = "RANK LOCAL_RANK WORLD_SIZE LOCAL_WORLD_SIZE OMP_NUM_THREADS"
    code = f"import os, sys; print(*map(os.environ.get, {names.split()}), *sys.argv[1:])"
    arguments = ["-n", ":"] if launcher is TWO else []
    status, printed = finish(start(*launcher, "-c", code, *arguments))
    rows = sorted(line.split() for line in printed.splitlines())
    assert status == 0, printed
    assert [row[:4] + row[5:] for row in rows] == [[r, r, "2", "2", *arguments] for r in "01"]
    assert 1 <= int(rows[0][4]) <= max(os.cpu_count() // 2, 1)


@pytest.mark.parametrize(
    ("launcher", "failure", "others", "message"),
    [
        (TWO, "1 / 0", "dist.barrier()", "ZeroDivisionError"),
        (TWO, "sys.exit('no data')", "time.sleep(99)", "no data"),
        (TWO, "os.kill(os.getpid(), 9)", "dist.barrier()", "signal 9"),
        (TWO, "sys.exit(0)", "dist.barrier()", "rank 1 has exited"),
        ((*MPIEXEC, sys.executable), "1 / 0", "time.sleep(99)", "ZeroDivisionError"),
    ],
    ids=["raises", "exits", "killed", "leaves early", "without the command"],
)
def test_one_rank_ends_the_job(launcher, failure, others, message):
    code = f"{JOIN}\nif dist.get_rank(): print('failing', flush=True); {failure}\n{others}"
    job = start(*launcher, "-c", code)
    assert job.stdout.readline() == "failing\n"
    status, printed = finish(job, 10)
    assert status != 0 and message in printed


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_killed_ranks_leave_no_shared_memory():
    show = "print(open('/proc/self/maps').read(), flush=True)"
    code = f"{JOIN}\nif dist.get_rank(): {show}\ndist.barrier(); time.sleep(0.1); os.kill(os.getpid(), 9)"
    status, printed = finish(start(*TWO, "-c", code), 30)
    segments = [word for word in printed.split() if word.startswith("/dev/shm/")]
    assert status != 0 and segments and not any(map(os.path.exists, segments))


def test_a_rank_that_fails_before_joining_ends_the_job():
    status, printed = finish(
        start(*TWO, "-c", f"import os; 1 / int(os.environ['RANK'])\n{JOIN}"), 30
    )
    assert status != 0 and "ZeroDivisionError" in printed


def is_running(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", pid], capture_output=True, text=True).stdout
    return state.strip()[:1] not in ("", "Z")


@pytest.mark.parametrize("sent", [signal.SIGINT, signal.SIGKILL], ids=["Ctrl-C", "kill"])
def test_stopping_the_command_leaves_no_process(sent):
    code = f"""{JOIN}
options = dict(num_workers=1, multiprocessing_context="fork", collate_fn=lambda _: os.getpid())
worker = iter(torch.utils.data.DataLoader(range(9), **options))
print(os.getpid(), next(worker))
dist.recv(torch.ones(1))"""
    job = start(*TWO, "-c", code)
    pids = (job.stdout.readline() + job.stdout.readline()).split()
    assert len(pids) == 4 and all(map(is_running, pids))
    job.send_signal(sent)
    assert finish(job, 10)[0] != 0
    deadline = time.monotonic() + 10
    while any(map(is_running, pids)):
        assert time.monotonic() < deadline


@pytest.mark.parametrize(
    ("arguments", "variables"),
    [("", {}), ("rank=0, world_size=2", {}), ("'gloo'", {"RANK": "0", "WORLD_SIZE": "2"})],
)
def test_processes_that_mpi_did_not_start_are_told_how(arguments, variables):
    code = f"import torch; torch.distributed.init_process_group({arguments})"
    status, printed = finish(start(*RUN, "-c", code, **variables))
    assert status == 1 and "rushlight run --nproc" in printed


def test_a_group_of_one_needs_no_launcher():
    code = """import sys, torch, torch.distributed as dist
assert dist.is_available() and "mpi4py" not in sys.modules
dist.init_process_group("gloo", rank=0, world_size=1)
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(1, 1))
model(torch.ones(3, 1)).sum().backward()
print(model.module.bias.grad.item())"""
    assert finish(start(*RUN, "-c", code)) == (0, "3.0\n")


@pytest.mark.parametrize(
    "code", [JOIN, "from rushlight.cli import main; exit(main(['run', '--nproc=2', '-c', '']))"]
)
def test_without_the_extra_the_error_says_what_to_install(code):
    hide = "import sys, rushlight; sys.modules['mpi4py'] = None"
    code = f"{hide}; assert not rushlight.distributed.is_available(); {code}"
    status, printed = finish(start(sys.executable, "-c", code))
    assert status != 0 and "pip install 'rushlight[distributed]'" in printed


def test_other_launchers_variables_are_read(monkeypatch):
    slurm = {"PROCID": "6", "STEP_NUM_TASKS": "7", "LOCALID": "0", "STEP_NUM_NODES": "3"}
    for name, value in (slurm | {"NODEID": "2", "STEP_TASKS_PER_NODE": "3(x2),1"}).items():
        monkeypatch.setenv(f"SLURM_{name}", value)
    assert launchers.place() == (6, 7, 0, 1)
    for name, value in {"RANK": "5", "SIZE": "8", "LOCAL_RANK": "1", "LOCAL_SIZE": "4"}.items():
        monkeypatch.setenv(f"OMPI_COMM_WORLD_{name}", value)
    assert launchers.place() == (5, 8, 1, 4)
    monkeypatch.setenv(launchers.OWNER, "1")
    assert launchers.place() is None
