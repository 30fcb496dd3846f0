"""Whole models follow PyTorch's numbers from one seed, and their files move both ways."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

ROOT = Path(__file__).parents[1]
LAUNCHERS = {"torch": (), "rushlight": ("-m", "rushlight", "run")}
TRAINED = ("mlp", "cnn", "resnet18", "lstm", "transformer")

# Trains and saves each model; then opens what the other library has saved, if anything.
PROGRAM = """
import pathlib, sys, models, torch

def images(size):
    return lambda: torch.randn(8, 3, size, size)

def tokens():
    return torch.randint(50, (4, 12))

RECIPES = {
    "mlp": (lambda: models.mlp((20, 32, 16, 10)), lambda: torch.randn(8, 20), 8),
    "cnn": (models.cnn, images(32), 8),
    "resnet18": (lambda: models.resnet18(10), images(40), 8),
    "lstm": (lambda: models.LSTMLanguageModel(50, 32), tokens, 48),
    "transformer": (lambda: models.TransformerLanguageModel(50, 32, 2, context=16), tokens, 48),
}
mine, other = map(pathlib.Path, sys.argv[1:])
results = {}
for name, (build, inputs, rows) in RECIPES.items():
    torch.manual_seed(0)
    probe = inputs()
    if not (mine / name).exists():
        model, labels = build(), torch.randint(10, (rows,))
        rate = 1e-3 if name in ("cnn", "resnet18") else 0.1
        optimizer = torch.optim.SGD(model.parameters(), lr=rate, momentum=0.9)
        steps = [models.training_step(model, optimizer, probe, labels) for _ in range(4)]
        results[name, "losses"] = torch.stack(steps).detach()
        optimizer.zero_grad()
        results[name, "output"] = model.eval()(probe).detach()
        torch.save([model, model.state_dict()], mine / name)
    if (other / name).exists():
        whole, state = torch.load(other / name, weights_only=False)
        fresh = build().eval()
        fresh.load_state_dict(state)
        results[name, "pickle"], results[name, "state"] = whole(probe).detach(), fresh(probe).detach()

with torch.no_grad():
    torch.manual_seed(0)
    text, gpt = tokens(), models.GPT2(50, 32, 2, 4)
    present = torch.arange(12) < torch.tensor([[3], [12], [7], [1]])
    results["minilm"] = models.MiniLM(50, 32, 2, 4)(text, present)
    results["prompt"] = gpt(text)[0]
    results["decoded"] = gpt(text[:, -1:], gpt(text[:, :-1])[1])[0]
earlier = torch.load(mine / "results") if (mine / "results").exists() else {}
torch.save(earlier | results, mine / "results")
"""


def printed(library, *arguments):
    done = subprocess.run(
        [sys.executable, *LAUNCHERS[library], *map(str, arguments)],
        env=os.environ | {"PYTHONPATH": str(ROOT / "benchmarks")},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def close(ours, theirs, tolerance=1e-4):
    torch.testing.assert_close(ours, theirs, rtol=tolerance, atol=tolerance)


def test_models_follow_pytorch_and_their_files_move_both_ways(tmp_path):
    folders = [tmp_path / library for library in LAUNCHERS]
    for folder in folders:
        folder.mkdir()
    printed("torch", "-c", PROGRAM, *folders)
    printed("rushlight", "-c", PROGRAM, *reversed(folders))
    printed("torch", "-c", PROGRAM, *folders)
    theirs, ours = (torch.load(folder / "results") for folder in folders)
    for name in TRAINED:
        losses = ours[name, "losses"]
        assert losses[-1] < losses[0], name
        # Rounding flips a few ReLUs, and batch norm over few values magnifies that.
        close(losses, theirs[name, "losses"], 5e-3 if name == "resnet18" else 1e-4)
        for form in ("pickle", "state"):
            close(ours[name, form], theirs[name, "output"])
            close(theirs[name, form], ours[name, "output"])
    for name in ("minilm", "prompt", "decoded"):
        close(ours[name], theirs[name])
    close(ours["decoded"], ours["prompt"])


def last_figures(text, start):
    """The numbers on the last line that starts so."""
    line = [line for line in text.splitlines() if line.startswith(start)][-1]
    return [float(word) for word in (w.strip(":,%") for w in line.split()) if word[0].isdigit()]


def test_the_digits_example_learns():
    text = printed("rushlight", ROOT / "examples/digits.py", "--epochs", 2)
    assert last_figures(text, "epoch")[2] > 93


@pytest.mark.parametrize("flags", [(), ("--compile",)])
def test_the_gpt_example_learns_a_given_text(tmp_path, flags):
    sentence = "the quick brown fox jumps over the lazy dog. "
    (tmp_path / "text").write_text(sentence * 40)
    options = "--steps=60", "--sample=60", *flags
    text = printed("rushlight", ROOT / "examples/char_gpt.py", tmp_path / "text", *options)
    assert last_figures(text, "step")[2] < 0.2
    assert "jumps over the lazy" in text


def test_the_detector_example_learns_and_is_timed():
    text = printed("rushlight", ROOT / "examples/detector.py", "--epochs", 2, "--images", 300)
    assert last_figures(text, "epoch")[2] > 70
    assert "210 samples in" in text  # 250, less five batches of warm-up
