"""Checks rushlight on a machine with a GPU: its results, and then its speed beside PyTorch's.

    python tools/gpu_check.py                  every part but `table`
    python tools/gpu_check.py cudnn steps      only these parts
    python tools/gpu_check.py table --only 'conv|pool' --quick

tests     Every test that can run on a GPU. They include a short form of `table`.
cudnn     Real models' layers by cuDNN, against the other routes.
steps     Each model's training step when compiled, against the eager one.
examples  The examples' models, against the CPU.
speed     Times and peak memory. It runs alone, after the others have run side by side.
table     Every op in every dtype and layout, against the CPU. This one takes long.

With `--simulated` it runs on the tests' simulated device, where times mean nothing. It needs the
`dev` extra, and for the ratios a build of PyTorch with CUDA.
"""

import argparse
import contextlib
import json
import os
import re
import runpy
import subprocess
import sys
import time
import traceback
import warnings
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module
from operator import attrgetter
from pathlib import Path

import gpu_cudnn
import gpu_speed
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


def dqn_losses(torch, device, steps):
    agent = import_module("gpu_models").dqn_agent()
    agent.network.to(device), agent.target.to(device)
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


def check_steps(options):
    """The steps that `speed` times. Past the warm-up, each compiled one is replayed."""
    rushlight.install_as_torch()
    rushlight.backends.cudnn.deterministic = True
    models, failures = import_module("gpu_models"), 0
    for name in filter(re.compile(options.only).search, models.STEPS):
        found = []
        for wrap in models.FORMS.values():
            rushlight.manual_seed(0)
            with rushlight.device("cuda"):
                step = models.STEPS[name](wrap, options.quick)
                losses = [step() for _ in range(models.warm_up(options.quick) + 2)]
            found.append([rushlight.as_tensor(each).item() for each in losses])
        drift = np.linspace(
            0.01, 0.2, len(losses)
        )  # sums may differ in order, and training adds to it
        agrees = np.allclose(*found, rtol=drift, atol=1e-3) and min(found[0]) < found[0][0]
        failures += not agrees
        print(f"{name}: {'compiled steps agree with eager ones' if agrees else f'FAILED {found}'}")
    return failures


def gpu_tests(pattern=""):
    """The files whose tests have a form for hardware."""
    tests = sorted((ROOT / "tests").rglob("test_*.py"))
    files = [
        path
        for path in tests
        if re.search(r"(?m)^ *from simulator.fixtures", path.read_text("utf-8"))
    ]
    return [path for path in files if re.search(pattern, path.name)]


def check_tests(options):
    if not (chosen := gpu_tests(options.only)):  # pytest would then take every file
        print(f"FAILED: no file of GPU tests matches {options.only}")
        return 1
    workers = min((os.cpu_count() or 1) // 2, 8)
    command = [sys.executable, "-m", "pytest", "-q", *[f"-n{workers}"] * (workers > 1), *chosen]
    command += ["-k", "simulated" if options.simulated else "hardware"]
    return abs(subprocess.call(command, cwd=ROOT))


def measure_pytorch(options):
    """In a process of its own, as `torch` means rushlight in this one."""
    command = [options.pytorch, gpu_speed.__file__, *["--quick"] * options.quick]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        print(f"PyTorch was not measured: {done.stderr.strip().splitlines()[-1]}")
        return {}
    rows = json.loads(done.stdout.splitlines()[-1])
    return {name: gpu_speed.Row(*row) for name, row in rows.items()}


def check_speed(options):
    theirs = {} if options.simulated else measure_pytorch(options)
    rushlight.install_as_torch()
    rushlight.backends.cudnn.allow_tf32 = True  # as PyTorch has it
    ours = gpu_speed.measure(options.quick, ["eager", "compiled"])
    print(*gpu_speed.report(ours, theirs), sep="\n")
    return 0


PARTS = {
    "tests": check_tests,
    "cudnn": gpu_cudnn.check,
    "steps": check_steps,
    "examples": check_examples,
    "speed": check_speed,
    "table": check_table,
}


def run_apart(options):
    """A process for each part, since the table imports PyTorch and others take its name."""
    flags = [f"--only={options.only}", f"--pytorch={options.pytorch}", *["--quick"] * options.quick]
    flags += ["--simulated"] * options.simulated
    start, failed = time.monotonic(), []

    def run(part):
        command = [sys.executable, __file__, part, *flags]
        done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
        print(f"## {part}, done after {time.monotonic() - start:.0f} s\n{done.stdout}", flush=True)
        failed.extend([part] * bool(done.returncode))

    with ThreadPoolExecutor(len(PARTS)) as pool:
        list(pool.map(run, [part for part in options.parts if part != "speed"]))
    if "speed" in options.parts:
        run("speed")
    print(f"FAILED: {', '.join(failed)}" if failed else "Every part passed.")
    return int(bool(failed))


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("parts", nargs="*", default=[*PARTS][:-1])
    parser.add_argument("--only", default="", help="a pattern for ops, models or test files")
    parser.add_argument("--quick", action="store_true", help="fewer dtypes, and small sizes")
    parser.add_argument("--simulated", action="store_true", help="without a GPU; implies --quick")
    parser.add_argument("--pytorch", default=sys.executable, help="a Python that has PyTorch")
    options = parser.parse_args()
    if unknown := {*options.parts} - {*PARTS}:
        parser.error(f"there is no part named {unknown.pop()}")
    if len(options.parts) > 1:
        return run_apart(options)
    with contextlib.ExitStack() as stack:
        if options.simulated:
            options.quick = True
            stack.enter_context(import_module("simulator").simulated_gpus())
        rushlight.backends.cudnn.allow_tf32 = False
        print(rushlight.cuda.get_device_properties(), flush=True)
        return int(PARTS[options.parts[0]](options) > 0)


if __name__ == "__main__":
    sys.exit(main())
