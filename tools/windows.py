"""Run Windows' Python on this checkout under Wine: `python tools/windows.py -m pytest ...`.

The first run installs that Python, and PyTorch's Windows wheel as the oracle, in the user's cache
folder. It needs micromamba, and Debian's wine, wine64 and libz-mingw-w64 or their like.
"""

import os
import shutil
import subprocess
import sys
import threading
import zlib
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
HOME = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"), "rushlight-wine")
PYTHON = HOME / "python"
# pip would choose dependencies by this system's markers, not Windows', so all are named.
PACKAGES = """
    llvmlite numpy platformdirs
    torch==2.13.0 filelock fsspec jinja2 markupsafe mpmath networkx setuptools sympy typing_extensions
    pytest colorama iniconfig packaging pluggy pygments hypothesis sortedcontainers
    gymnasium cloudpickle farama_notifications h5py tqdm mpi4py impi-rt
"""
SETTINGS = {
    "WINEPREFIX": str(HOME / "prefix"),
    "WINEPATH": f"Z:{PYTHON};Z:{PYTHON}/Library/bin".replace("/", "\\"),
    "WINEDEBUG": "-all",
    # No dialogs, and Microsoft's C and C++ runtimes: Wine's own crash PyTorch.
    "WINEDLLOVERRIDES": "mscoree,mshtml=;winedbg.exe=d;ucrtbase,vcruntime140,vcruntime140_1,msvcp140=n,b",
    "KMP_AFFINITY": "disabled",
    "OPENBLAS_NUM_THREADS": "1",
    "PYTHONPATH": f"Z:{ROOT}/src",
    "PYTHONUNBUFFERED": "1",
}

# Wine 8 disowns a socket that a process inherits, as a rank does from mpiexec, until it is shared.
ADOPT_SOCKET = """
import os
if "PMI_FD" in os.environ and "RUSHLIGHT_RANK_PID" not in os.environ:
    import socket, struct
    described = bytearray(socket.socket().share(os.getpid()))
    struct.pack_into("<I", described, 8, int(os.environ["PMI_FD"]))
    socket.fromshare(bytes(described)).detach()
"""


def install() -> None:
    shutil.rmtree(PYTHON, ignore_errors=True)
    create = "micromamba create --yes --quiet --platform win-64 -c conda-forge python=3.12 --prefix"
    subprocess.run([*create.split(), PYTHON], check=True)
    (PYTHON / "DLLs/_wmi.pyd").unlink()  # it aborts Wine 8
    pip = "-m pip install --quiet --no-deps --no-compile --only-binary :all: --platform win_amd64"
    site = PYTHON / "Lib/site-packages"
    target = ["--python-version", "3.12", "--upgrade", "--target", site]
    subprocess.run([sys.executable, *pip.split(), *target, *PACKAGES.split()], check=True)
    shutil.copytree(site / "Library", PYTHON / "Library", dirs_exist_ok=True)  # as on Windows
    (site / "wine.pth").write_text(f"import sys; exec({ADOPT_SOCKET!r}, {{}})")


def main() -> int:
    if missing := [name for name in ("wine", "micromamba") if not shutil.which(name)]:
        sys.exit(f"install {' and '.join(missing)} first")
    installed = PYTHON / f"installed-{zlib.crc32(PACKAGES.encode())}"
    if not installed.exists():
        install()
        installed.touch()
    # Under Wine, Python starts only if its standard streams are pipes.
    process = subprocess.Popen(
        ["wine", PYTHON / "python.exe", *sys.argv[1:]],
        env=os.environ | SETTINGS,
        bufsize=0,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
    )
    process.stdin.close()
    output = open(sys.stdout.fileno(), "wb", buffering=0, closefd=False)  # noqa: SIM115
    relay = threading.Thread(target=shutil.copyfileobj, args=(process.stdout, output), daemon=True)
    relay.start()
    status = process.wait()
    relay.join(1)  # Wine's services keep the pipe open
    return status


if __name__ == "__main__":
    sys.exit(main())
