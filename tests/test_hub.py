"""`hub`, against a server of the test's own that plays a file host and GitHub."""

import hashlib
import io
import json
import sys
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.error import ContentTooShortError, HTTPError

import pytest

import rushlight
from rushlight import hub
from rushlight.utils import model_zoo

HUBCONF = '''
dependencies = ["json"]
def scaled(x, by=2):
    """Multiplies."""
    import beside_hubconf
    return x * by + beside_hubconf.OFFSET
def _private(): ...
'''


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.asked.append(self.path)
        body = self.server.files.get(self.path, 404)
        if self.headers["Authorization"] == "token stale":
            body = 401
        if isinstance(body, int):
            return self.send_error(body)
        self.send_response(200)
        self.send_header("Content-Length", len(body) + ("cut" in self.path))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *args):
        pass


@pytest.fixture
def server(tmp_path, monkeypatch):
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.files, server.asked = {}, []
        server.url = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.delenv("GITHUB_TOKEN", raising=False)
        monkeypatch.setattr(hub, "_hub_dir", str(tmp_path / "hub"))
        monkeypatch.setattr(hub, "_GITHUB", server.url)
        monkeypatch.setattr(hub, "_GITHUB_API", server.url)
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()
    sys.modules.pop("beside_hubconf", None)


def zipped(files):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def weights():
    buffer = io.BytesIO()
    rushlight.save({"w": rushlight.arange(3)}, buffer)
    return buffer.getvalue()


def publish(server, repository="ann/nets", branch="main", hubconf=HUBCONF):
    files = {"top/hubconf.py": hubconf, "top/beside_hubconf.py": "OFFSET = 1"}
    server.files[f"/{repository}/zipball/{branch}"] = zipped(files)
    server.files[f"/{repository}/tree/{branch}/"] = b""
    pages = {"branches": [[{"name": branch, "commit": {"sha": "abc"}}], []], "tags": [[]]}
    for kind in pages:
        for number, page in enumerate(pages[kind], 1):
            path = f"/repos/{repository}/{kind}?per_page=100&page={number}"
            server.files[path] = json.dumps(page).encode()


def answer(monkeypatch, *answers):
    """Any further question fails the test."""
    monkeypatch.setattr(sys, "stdin", io.StringIO("".join(f"{each}\n" for each in answers)))


@pytest.mark.parametrize("variables", [{}, {"XDG_CACHE_HOME": "~/x"}, {"TORCH_HOME": "~/t"}])
def test_the_cache_is_pytorchs(variables, monkeypatch):
    import torch

    for name in ("XDG_CACHE_HOME", "TORCH_HOME"):
        monkeypatch.delenv(name, raising=False)
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert hub.get_dir() == torch.hub.get_dir()
    for module in (hub, torch.hub):
        monkeypatch.setattr(module, "_hub_dir", None)
        module.set_dir("~/chosen")
    assert hub.get_dir() == torch.hub.get_dir()


@pytest.mark.parametrize("bar", [hub.tqdm, hub._PlainProgress])
def test_weights_are_checked_and_downloaded_once(server, tmp_path, bar, monkeypatch, capsys):
    monkeypatch.setattr(hub, "tqdm", bar)
    data = weights()
    name = f"net-{hashlib.sha256(data).hexdigest()[:8]}.pth"
    server.files[f"/{name}?v=1"] = data
    for load in (hub.load_state_dict_from_url, model_zoo.load_url):
        assert load(f"{server.url}/{name}?v=1", check_hash=True)["w"].tolist() == [0, 1, 2]
    assert len(server.asked) == 1 and "100%" in capsys.readouterr().err
    assert [path.name for path in (tmp_path / "hub/checkpoints").iterdir()] == [name]


def test_zipped_weights_with_no_hash(server, capsys):
    server.files["/old.zip"] = zipped({"old.pth": weights()})
    with pytest.warns(UserWarning, match="holds no hash"):
        state = hub.load_state_dict_from_url(f"{server.url}/old.zip", None, "cpu", False, True)
    assert state["w"].tolist() == [0, 1, 2] and not capsys.readouterr().err


@pytest.mark.parametrize(
    ("path", "prefix", "error"),
    [
        ("/file", "0000", RuntimeError),
        ("/cut", None, ContentTooShortError),
        ("/no", None, HTTPError),
    ],
)
def test_a_failed_download_changes_nothing(server, tmp_path, path, prefix, error):
    server.files |= {"/file": b"new", "/cut": b"new"}
    (tmp_path / "file").write_bytes(b"old")
    with pytest.raises(error):
        hub.download_url_to_file(server.url + path, tmp_path / "file", prefix)
    assert [each.read_bytes() for each in tmp_path.iterdir()] == [b"old"]


def test_names_stay_inside_the_cache(server, tmp_path):
    server.files |= {"/w.pth": weights(), "/ann/nets/zipball/v1": zipped({"../../../out": ""})}
    for path, name in [("w.pth", "../w"), ("w.pth", tmp_path / "w"), ("..", None), ("", None)]:
        with pytest.raises(ValueError, match="inside"):
            hub.load_state_dict_from_url(f"{server.url}/{path}", file_name=name)
    with pytest.raises(ValueError, match="inside"):
        hub.list("ann/nets:v1", trust_repo=True, skip_validation=True)
    for repository in ("../nets", "ann/..", "pytorch/vision:../../../ann/nets/zipball/v1", "nets"):
        with pytest.raises(ValueError, match="owner/name"):
            hub.list(repository, trust_repo=True, skip_validation=True)
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["hub", "trusted_list"]


@pytest.mark.parametrize("branch", ["main", "master"])
def test_a_repository_is_listed_described_and_loaded(server, tmp_path, branch, monkeypatch):
    monkeypatch.setenv("GITHUB_TOKEN", "stale")
    publish(server, "pytorch/nets", branch)
    path = sys.path.copy()
    assert hub.list("pytorch/nets") == ["scaled"]
    assert hub.help("pytorch/nets", "scaled") == "Multiplies."
    assert hub.load("pytorch/nets", "scaled", 5, by=3) == 16
    assert hub.load(tmp_path / f"hub/pytorch_nets_{branch}", "scaled", 5, source="local") == 11
    assert sum("zipball" in each for each in server.asked) == 1 and sys.path == path
    with pytest.raises(RuntimeError, match="no function 'other'"):
        hub.load("pytorch/nets", "other")


def test_a_stranger_needs_trust_once(server, tmp_path, monkeypatch):
    publish(server)
    answer(monkeypatch, "", "perhaps", "y", "n")
    for error in (RuntimeError, ValueError):
        with pytest.raises(error, match="Untrusted|yes or no"):
            hub.list("ann/nets:main")
    assert not server.asked
    assert hub.list("ann/nets:main") == ["scaled"]
    publish(server, branch="next")
    assert hub.list("ann/nets:next") == ["scaled"]
    assert (tmp_path / "hub/trusted_list").read_text() == "ann_nets\n"
    with pytest.raises(RuntimeError, match="Untrusted"):
        hub.list("ann/nets:main", trust_repo=False)
    with pytest.raises(ValueError, match="trust_repo"):
        hub.list("bob/nets:main", trust_repo="no")


def test_a_forks_commit_does_not_borrow_trust(server):
    publish(server, "pytorch/nets")
    server.files["/pytorch/nets/zipball/f00"] = server.files["/pytorch/nets/zipball/main"]
    with pytest.raises(ValueError, match="fork"):
        hub.list("pytorch/nets:f00")
    assert hub.list("pytorch/nets:f00", skip_validation=True) == ["scaled"]


def test_reloading_keeps_the_old_copy_until_the_new_is_whole(server):
    publish(server)
    hub.list("ann/nets", trust_repo=True)
    server.files["/ann/nets/zipball/main"] = b"not an archive"
    with pytest.raises(zipfile.BadZipFile):
        hub.list("ann/nets", force_reload=True)
    assert hub.load("ann/nets", "scaled", 1) == 3
    publish(server, hubconf="dependencies = ['no_such_package']\ndef scaled(): ...")
    with pytest.raises(RuntimeError, match="no_such_package"):
        hub.load("ann/nets", "scaled", force_reload=True)


def test_a_folder_is_no_destination(server, tmp_path):
    server.files["/net.pth"] = weights()
    with pytest.raises(IsADirectoryError):
        hub.download_url_to_file(f"{server.url}/net.pth", tmp_path)
    assert not [*tmp_path.iterdir()]


def test_no_word_on_trust_means_asking_once(server, monkeypatch):
    publish(server)
    answers = ["yes", "no"]
    monkeypatch.setattr("builtins.input", lambda prompt: answers.pop())
    with pytest.raises(RuntimeError, match="Untrusted"):
        hub.list("ann/nets:main", trust_repo=None)
    for _ in range(2):
        assert hub.list("ann/nets:main", trust_repo=None) == ["scaled"]
