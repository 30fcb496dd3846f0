"""Checks rushlight on a machine with a GPU: results against the CPU's, then speed beside PyTorch.

    python tools/gpu_check.py                  everything
    python tools/gpu_check.py table examples   only these parts; the third is `speed`
    python tools/gpu_check.py table --only 'conv|pool' --quick

With `--simulated` it runs on the tests' simulated device, where times mean nothing. It needs the
`dev` extra, and for the ratios a build of PyTorch with CUDA.
"""

import argparse
import contextlib
import json
import random
import re
import runpy
import subprocess
import sys
import time
import traceback
import warnings
from functools import partial
from importlib import import_module
from operator import attrgetter
from pathlib import Path

import numpy as np

import rushlight

ROOT = Path(__file__).resolve().parent.parent
sys.path[:0] = [str(ROOT / "tests"), str(ROOT / "benchmarks")]
LEFT_OUT = ("get_device", "broadcast_shapes")  # the answer names the device, or there is none
DIFFERENTIATED = ("float64", "complex64")


def table():
    """The records of the tests' table of ops, by name."""
    return {
        f"{path.stem}-{op.name}": op
        for path in sorted((ROOT / "tests" / "table").glob("*.py"))
        for op in runpy.run_path(str(path))["OPS"]
        if op.name not in LEFT_OUT
    }


def moved(value, device, twins):
    """Tensors keep their strides and offsets. `twins` gains each one's copy."""
    if isinstance(value, rushlight.Tensor):
        extent = value.untyped_storage().nbytes() // value.element_size()
        whole = value.as_strided([extent], [1], 0).to(device, copy=True)
        twins[value] = whole.as_strided(
            value.shape, value.stride(), value.storage_offset()
        ).detach()
        return twins[value]
    if type(value) is dict:
        return {key: moved(each, device, twins) for key, each in value.items()}
    if type(value) in (tuple, list):
        return type(value)(moved(each, device, twins) for each in value)
    return value


def outcome(op, built, device, form):
    """What a sample gives on a device, as `values`, `gradients` or `in place`."""
    twins, name = {}, op.name + "_" * (form == "in place")
    args, kwargs = moved(built[:2], device, twins)
    leaves = [twins[leaf].requires_grad_(form == "gradients") for leaf in built[2]]
    is_function = "." in name or (callable(getattr(rushlight, name, None)) and name[:2] != "__")
    if not twins and is_function:
        kwargs["device"] = device
    if is_function:
        result = attrgetter(name)(rushlight)(*args, **kwargs)
    elif callable(result := getattr(args[0], name)):
        result = result(*args[1:], **kwargs)
    if form != "gradients":
        return result
    results = result if isinstance(result, (tuple, list)) else [result]
    outputs = [each for each in results if getattr(each, "requires_grad", False)]
    noise = np.random.default_rng(1).standard_normal
    seeds = [rushlight.tensor(noise(tuple(each.shape))).to(each) for each in outputs]
    grads = outputs and rushlight.autograd.grad(outputs, leaves, seeds, materialize_grads=True)
    return [result, grads]


def values_of(tensor):
    return np.array(tensor.tolist()).reshape(tuple(tensor.shape))


def assert_alike(ours, reference, slack=1, where="cuda"):
    if isinstance(reference, rushlight.Tensor):
        assert ours.device.type == where, f"the result is on {ours.device}"
        assert (ours.dtype, ours.shape) == (reference.dtype, reference.shape)
        rtol, atol = import_module("support").TOLERANCES.get(ours.dtype.name, (0, 0))
        pair = values_of(ours), values_of(reference)
        if rtol:
            np.testing.assert_allclose(*pair, rtol * slack, atol * slack)
        else:
            np.testing.assert_array_equal(*pair)
    elif isinstance(reference, (tuple, list)):
        for pair in zip(ours, reference, strict=True):
            assert_alike(*pair, slack, where)
    else:
        assert repr(ours) == repr(reference)


def cases_of(op, quick):
    first, *others = dict.fromkeys(op.dtypes.split())
    cases = [(first, "contiguous", "gradients" if "float" in first else "values")]
    if not op.order and "float" in first:  # it may have no gradient at all
        cases += [(first, "contiguous", "values")]
    if not quick:
        cases += [(first, "contiguous", "in place")]
        cases += [(first, layout, cases[0][2]) for layout in ("reversed", "gapped")]
        cases += [(dtype, "contiguous", "values") for dtype in (first, *others)]
        cases += [(dtype, "contiguous", "gradients") for dtype in others if dtype in DIFFERENTIATED]
    return [(sample, *case) for sample in op.samples + op.bad for case in cases]


def check_op(op, quick=False):
    """Raises unless the GPU gives what the CPU does, errors included. Counts the cases with results."""
    count = 0
    for sample, dtype, layout, form in cases_of(op, quick):
        built = sample.build(rushlight, dtype, layout)
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", UserWarning)
                count += compare(op, built, form)
        except Exception as error:
            error.add_note(f"{op.name} of {sample}: {dtype}, {layout}, {form}")
            raise
    assert count, f"the CPU refuses every sample of {op.name}"
    return count


def compare(op, built, form):
    try:
        reference = outcome(op, built, "cpu", form)
    except Exception as error:
        with contextlib.suppress(type(error)):
            outcome(op, built, "cuda", form)
            rushlight.cuda.synchronize()  # a bad index is reported only now
            raise SystemError(f"the CPU refuses this: {error}") from None
        return False
    assert_alike(outcome(op, built, "cuda", form), reference, op.slack)
    return True


def check_table(options):
    failures = cases = 0
    for name, op in table().items():
        if re.search(options.only, name):
            try:
                cases += check_op(op, options.quick)
            except Exception:
                failures += 1
                print(f"FAILED {name}\n{traceback.format_exc(-3)}", flush=True)
    print(f"table: {cases} cases agree with the CPU; {failures} ops failed")
    return failures


def digits_losses(torch, device, steps):
    example = runpy.run_path(str(ROOT / "examples" / "digits.py"))
    digits, model = example["load_digits"](), example["network"]().to(device)
    for layer in model:
        layer.p = 0  # a GPU's dropout draws from another stream
    images = torch.tensor(digits.images, dtype=torch.float32, device=device).unsqueeze(1) / 16
    data = torch.utils.data.TensorDataset(images[:32], torch.tensor(digits.target[:32]).to(device))
    loader, optimizer = (
        torch.utils.data.DataLoader(data, 16),
        torch.optim.SGD(model.parameters(), 0.02),
    )
    return [example["train_epoch"](model, loader, optimizer) for _ in range(steps)]


def char_gpt_losses(torch, device, steps):
    example = runpy.run_path(str(ROOT / "examples" / "char_gpt.py"))
    model, passages = example["GPT"](50).to(device), torch.randint(50, (2, 65)).to(device)
    optimizer, losses = torch.optim.AdamW(model.parameters()), []
    with torch.device(device):
        for _ in range(steps):
            labels = passages[:, 1:].flatten()
            loss = torch.nn.functional.cross_entropy(model(passages[:, :-1]).flatten(0, 1), labels)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            losses.append(loss.item())
    return losses


def dqn_agent(torch, device):
    """The example's agent with a full memory. It must learn with `device` as the default."""
    agent = runpy.run_path(str(ROOT / "examples" / "dqn.py"))["Agent"](4, 2)
    agent.network.to(device), agent.target.to(device)
    states = np.random.default_rng(0).standard_normal((201, 4), np.float32)
    agent.memory += [(states[at], at % 2, 1.0, states[at + 1], 0.0) for at in range(200)]
    random.seed(0)
    return agent


def dqn_losses(torch, device, steps):
    agent = dqn_agent(torch, device)
    with torch.device(device):
        return [agent.learn() for _ in range(steps)]


def check_examples(options):
    """A few training steps of each example's model, from the same first weights."""
    rushlight.install_as_torch()
    failures = 0
    for losses in (digits_losses, char_gpt_losses, dqn_losses):
        found = []
        for device in ("cpu", "cuda"):
            rushlight.manual_seed(0)
            found.append(losses(rushlight, device, 2 if options.quick else 10))
        agrees = np.allclose(*found, rtol=2e-3)
        failures += not agrees
        print(f"{losses.__name__}: {'the same as on the CPU' if agrees else f'FAILED {found}'}")
    return failures


def best_seconds(torch, work, budget):
    """Of one call, in batches that end by waiting for the GPU."""

    def batch(calls):
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(calls):
            work()
        torch.cuda.synchronize()
        return (time.perf_counter() - start) / calls

    batch(2)  # compiles
    calls = max(int(budget / 5 / batch(1)), 1)
    return min(batch(calls) for _ in range(5 if budget else 1))


def speed_rows(torch, side):
    """Each row's name, its work, the bytes that it must move, and the ratio that it should reach."""
    import models

    x, y = (torch.randn(side, side, device="cuda") for _ in range(2))
    out, weight, size = torch.empty_like(x), torch.ones(side, device="cuda"), 4 * side * side
    functional, halves = torch.nn.functional, (x.bfloat16(), y.bfloat16())
    yield "copy", lambda: out.copy_(x), 2 * size, 1
    yield "add", lambda: x + y, 3 * size, 1
    yield "gelu", lambda: functional.gelu(x), 2 * size, 1
    yield "sum", x.sum, size, 1
    yield "sum over columns", lambda: x.sum(0), size, 1
    yield "softmax", lambda: x.view(-1, min(side, 1024)).softmax(1), 2 * size, 1
    yield "softmax, long rows", lambda: x.softmax(1), 2 * size, 1
    yield "layer norm", lambda: functional.layer_norm(x, [side], weight, weight), 2 * size, 1
    yield "matmul, float32", lambda: x @ y, 0, 0.95
    yield "matmul, bfloat16", lambda: halves[0] @ halves[1], 0, 0.95
    arrays = list(np.zeros((64, 100), np.float32))
    yield "list of arrays to the GPU", lambda: torch.tensor(arrays, device="cuda"), 0, 2
    agent = dqn_agent(torch, "cuda")
    with torch.device("cuda"):
        yield "DQN step", agent.learn, 0, 2

    def step(model, inputs, rows):
        labels, optimizer = torch.randint(10, (rows,)).cuda(), torch.optim.AdamW(model.parameters())
        return partial(models.training_step, model, optimizer, inputs.cuda(), labels)

    batch, length = max(side // 128, 1), min(side // 8, 128)
    model, tokens = models.TransformerLanguageModel(), torch.randint(2000, (batch, length))
    yield "Transformer step", step(model.cuda(), tokens, batch * length), 0, None
    yield (
        "CNN step",
        step(models.cnn().cuda(), torch.randn(2 * batch, 3, 32, 32), 2 * batch),
        0,
        None,
    )


def measure(torch, quick):
    side, budget = (64, 0) if quick else (8192, 1)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # PyTorch's, about lists of arrays
        rows = speed_rows(torch, side)
        return {name: (best_seconds(torch, work, budget), *rest) for name, work, *rest in rows}


def measure_pytorch(options):
    """In a process of its own, as `torch` means rushlight in this one."""
    command = [sys.executable, __file__, "--pytorch", *["--quick"] * options.quick]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        print(f"PyTorch was not measured: {done.stderr.strip().splitlines()[-1]}")
    return {} if done.returncode else json.loads(done.stdout.splitlines()[-1])


def report(ours, theirs):
    """A Markdown table. The bandwidth is that of the quicker library's copy."""
    bandwidth = max(rows["copy"][1] / rows["copy"][0] for rows in (ours, theirs) if rows)
    yield f"Copy bandwidth: {bandwidth / 1e9:.0f} GB/s\n"
    yield "| Work | rushlight | PyTorch | Speed ratio | Of copy bandwidth | Target |"
    yield "|---|---|---|---|---|---|"
    for name, (seconds, moved, wanted) in ours.items():
        other, share = theirs.get(name, [None])[0], moved / seconds / bandwidth
        beside = [f"{other * 1e6:.0f} µs", f"{other / seconds:.2f}×"] if other else ["", ""]
        met = other and wanted and other / seconds >= wanted and (not moved or share >= 0.85)
        verdict = "" if not (other and wanted) else "met" if met else "missed"
        cells = name, f"{seconds * 1e6:.0f} µs", *beside, f"{share:.0%}" if moved else "", verdict
        yield f"| {' | '.join(cells)} |"


def check_speed(options):
    theirs = measure_pytorch(options)
    rushlight.install_as_torch()
    print(*report(measure(rushlight, options.quick), theirs), sep="\n")
    return 0


PARTS = {"table": check_table, "examples": check_examples, "speed": check_speed}


def main():
    parser = argparse.ArgumentParser(description="Check rushlight on a GPU.")
    parser.add_argument("parts", nargs="*", default=[*PARTS], help=f"some of {', '.join(PARTS)}")
    parser.add_argument("--only", default="", help="a pattern for the names of the table's ops")
    parser.add_argument("--quick", action="store_true", help="fewer dtypes, and small sizes")
    parser.add_argument("--simulated", action="store_true", help="without a GPU; implies --quick")
    parser.add_argument(
        "--pytorch", action="store_true", help="only print PyTorch's times, as JSON"
    )
    options = parser.parse_args()
    if unknown := {*options.parts} - {*PARTS}:
        parser.error(f"there is no part named {unknown.pop()}")
    if options.pytorch:
        assert import_module("torch") is not rushlight, "run this with python, not `rushlight run`"
        return print(json.dumps(measure(import_module("torch"), options.quick)))
    if len(options.parts) > 1:  # the table imports PyTorch, and the others take its name
        flags = [f"--only={options.only}", *["--quick"] * options.quick]
        flags += ["--simulated"] * options.simulated
        codes = [
            subprocess.call([sys.executable, __file__, part, *flags]) for part in options.parts
        ]
        return int(any(codes))
    with contextlib.ExitStack() as stack:
        if options.simulated:
            options.quick = True
            stack.enter_context(import_module("simulator").simulated_gpus())
        rushlight.backends.cudnn.allow_tf32 = options.parts == ["speed"]  # as PyTorch does
        print(rushlight.cuda.get_device_properties())
        return int(PARTS[options.parts[0]](options) > 0)


if __name__ == "__main__":
    sys.exit(main())
