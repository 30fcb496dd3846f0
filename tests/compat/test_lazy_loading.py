"""Most of rushlight loads on first use, which programs must not be able to tell."""

import os
import pickle
import subprocess
import sys
import textwrap

import pytest

import rushlight


def run(source):
    code = "import rushlight as torch\n" + textwrap.dedent(source)
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=200)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


@pytest.mark.parametrize("listing", ["vars", "dir"])
def test_packages_list_their_names_before_first_use(listing):
    absent = run(f"""
        from operator import attrgetter
        for path in (
            "optim.Adam nn.Linear nn.functional.gelu nn.init nn.utils.clip_grad_norm_ utils.data "
            "distributions.Normal autograd.Function serialization.load save special"
        ).split():
            home, _, name = path.rpartition(".")
            if name not in {listing}(attrgetter(home)(torch) if home else torch):
                print(path)
    """)
    assert not absent


def test_packages_pickle_by_name():
    packages = [rushlight, rushlight.nn, rushlight.nn.functional]
    assert pickle.loads(pickle.dumps(packages)) == packages


@pytest.mark.skipif(not hasattr(os, "fork"), reason="forks")
@pytest.mark.parametrize("delay", [0, 0.005, 0.03])
def test_a_fork_beside_a_threads_first_ops_gives_a_working_child(delay):
    status = run(f"""
        import os, signal, threading, time
        def work():
            with torch.autocast("cpu"):
                x = torch.nn.functional.interpolate(torch.ones(1, 1, 4, 4), scale_factor=2)
            return torch.linalg.det(x).item(), torch.distributions.Normal(0, 1).mean.item()
        threading.Thread(target=work).start()
        time.sleep({delay})
        if not (pid := os.fork()):
            signal.alarm(60)
            os._exit(work() != (0, 0))
        print(os.waitpid(pid, 0)[1])
    """)
    assert status == "0"
