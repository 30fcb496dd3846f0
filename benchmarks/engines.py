"""transformers' models and an LSTM, under PyTorch, rushlight, OpenVINO and ONNX Runtime.

Needs the `bench` extra. Each contender has a process of its own, and they take turns, so that all
meet the same noise. Results are checked against the first contender's. OpenVINO and ONNX Runtime run
float32 inference only, from a file that PyTorch exports once. Under `--avx2`, OpenVINO's Llama runs
faster than AVX2 allows, so not all of its kernels obey the setting.
"""

import argparse
import hashlib
import json
import os
import subprocess
import sys
import tempfile
import time
import traceback
from importlib.metadata import version
from pathlib import Path
from statistics import geometric_mean

import numpy as np
from compilers import duration, heading, line

ROWS = ("BERT", "Llama", "ViT", "ConvNeXt", "ResNet-50", "MobileNetV2", "LSTM")
TORCH, EAGER, COMPILED = "torch", "rushlight", "rushlight.compile"
ENGINES = ("openvino", "onnxruntime")
CONTENDERS = (TORCH, *ENGINES, EAGER, COMPILED)
AVX2 = {
    "ATEN_CPU_CAPABILITY": "avx2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",  # OpenVINO's too
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "RUSHLIGHT_ISA": "avx2",
}
# The error's root mean square, against the result's.
TOLERANCES = {"float32": 1e-3, "bfloat16": 0.1}
ROUNDS, SAMPLES = 5, 2048


def exported(row):
    """Where the model's ONNX file belongs. Its input lies beside it."""
    source = Path(__file__).with_name("engine_models.py").read_bytes()
    key = hashlib.sha256(source + version("transformers").encode()).hexdigest()[:12]
    cache = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"))
    return cache / "rushlight-benchmarks" / f"{row}-{key}.onnx"


class Contender:
    """Lives in a process of its own, where a `Remote` calls its methods."""

    def __init__(self, name, threads):
        self.name, self.threads = name, int(threads)
        # On one thread, the process's own time leaves out what other programs take.
        self.clock = time.process_time if self.threads == 1 else time.perf_counter
        if name in (EAGER, COMPILED):
            __import__("rushlight").install_as_torch()
        if name not in ENGINES:
            __import__("torch").set_num_threads(self.threads)

    def export(self, row):
        import engine_models
        import torch

        (model, x), path = engine_models.build(row), exported(row)
        if row == "Llama":  # without a cache it uses an op that ONNX lacks
            model.model.config.use_cache = True
        path.parent.mkdir(parents=True, exist_ok=True)
        np.save(path.with_suffix(".npy"), x.numpy())
        with tempfile.TemporaryDirectory(dir=path.parent) as folder, torch.no_grad():
            torch.onnx.export(model.eval(), (x,), f"{folder}/model", dynamo=False)
            os.replace(f"{folder}/model", path)

    def _openvino(self, path, x):
        sys.modules["openvino_telemetry"] = None  # it then reports to nobody
        import openvino

        settings = {"INFERENCE_NUM_THREADS": self.threads, "INFERENCE_PRECISION_HINT": "f32"}
        settings["ENABLE_CPU_PINNING"] = False  # as for the others
        request = openvino.Core().compile_model(path, "CPU", settings).create_infer_request()
        return lambda: request.infer([x], share_inputs=True, share_outputs=True)[0]

    def _onnxruntime(self, path, x):
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"
        import onnxruntime

        onnxruntime.disable_telemetry_events()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = self.threads
        session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
        given = {session.get_inputs()[0].name: x}
        return lambda: session.run(None, given)[0]

    def prepare(self, row, dtype, training):
        """Gives some of the result's elements, and the time in the calls before full speed."""
        if self.name in ENGINES:
            path = exported(row)
            self.call = getattr(self, f"_{self.name}")(path, np.load(path.with_suffix(".npy")))
        else:
            import engine_models
            import torch

            self.eager, self.x = engine_models.work(row, dtype, training)
            self.function = torch.compile(self.eager) if self.name == COMPILED else self.eager
            self.call = lambda: self.function(self.x)
        start = self.clock()
        for _ in range(4 if self.name == COMPILED else 1):
            result = self.call()
        start, result = self.clock() - start, result.reshape(-1)
        return result[:: max(len(result) // SAMPLES, 1)].tolist(), start

    def best_time(self, seconds):
        times, end = [], time.perf_counter() + seconds
        while not times or time.perf_counter() < end:
            start = self.clock()
            self.call()
            times.append(self.clock() - start)
        return min(times)

    def time_at_peak(self):
        """What the row's products and convolutions would take at the float32 FMA peak."""
        import machine
        from torch.utils.flop_counter import FlopCounterMode

        with FlopCounterMode(display=False) as counter:
            self.eager(self.x)
        peak = max(machine.flops.__wrapped__("float32") for _ in range(3))
        self.peak = max(peak, getattr(self, "peak", 0))
        return counter.get_total_flops() / self.peak

    def explain(self):
        return str(sys.modules["torch"].compiler.explain(self.function))


def serve(name, threads):
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # libraries print
    contender = Contender(name, threads)
    for request in sys.stdin:
        method, *arguments = json.loads(request)
        try:
            answer = {"value": getattr(contender, method)(*arguments)}
        except Exception:
            answer = {"error": traceback.format_exc()}
        print(json.dumps(answer), file=answers, flush=True)


class Remote:
    def __init__(self, name, threads):
        command = [sys.executable, "-W", "ignore", __file__, "--serve", name, str(threads)]
        self.name, pipe = name, subprocess.PIPE
        self.process = subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True)

    def __call__(self, *request):
        print(json.dumps(request), file=self.process.stdin, flush=True)
        answer = json.loads(self.process.stdout.readline() or '{"error": "its process ended"}')
        if "error" in answer:
            raise RuntimeError(f"{self.name} failed on {request}:\n{answer['error']}")
        return answer["value"]


def export_missing(rows):
    if missing := [row for row in rows if not exported(row).exists()]:
        exporter = Remote(TORCH, 1)
        with exporter.process:
            for row in missing:
                exporter("export", row)


def measure(row, dtype, training, remotes, options):
    """Each contender's best time, and its time to full speed."""
    expected, starts = None, {}
    for name, remote in remotes.items():
        found, starts[name] = remote("prepare", row, dtype, training)
        expected = np.array(found) if expected is None else expected
        error = np.linalg.norm(found - expected) / np.linalg.norm(expected)
        # In bfloat16, the statistics of one image magnify roundings from layer to layer.
        is_chaotic = training and dtype == "bfloat16" and row in ("ResNet-50", "MobileNetV2")
        if not error <= (1 if is_chaotic else TOLERANCES[dtype]):
            raise AssertionError(f"{row}: {name} is {error:.1e} from {next(iter(remotes))}")
    times = dict.fromkeys(remotes, np.inf)
    for _ in range(ROUNDS):
        for name, remote in remotes.items():
            times[name] = min(times[name], remote("best_time", options.seconds / ROUNDS))
            time.sleep(0.1 * (options.threads > 1))  # until its workers stop spinning
    if options.explain and COMPILED in remotes:
        print(remotes[COMPILED]("explain"), file=sys.stderr)
    return times, starts


def table(dtype, mode, everyone, options):
    has_engines = (dtype, mode) == ("float32", "inference")
    remotes = {name: x for name, x in everyone.items() if has_engines or name not in ENGINES}
    ours = [name for name in (EAGER, COMPILED) if name in remotes]
    pairs = {f"{name} against torch": (name, [TORCH]) for name in ours if TORCH in remotes}
    if ours and (engines := [name for name in ENGINES if name in remotes]):
        pairs[f"{ours[-1]} against the quicker engine"] = ours[-1], engines
    extras = ["Its share of the float32 FMA peak", "Its first calls"] if ours else []
    heading(f"{dtype} {mode}", *remotes, *pairs, *extras)
    gains = {title: [] for title in pairs}
    for row in options.rows:
        times, starts = measure(row, dtype, mode == "training", remotes, options)
        for title, (name, rivals) in pairs.items():
            gains[title].append(min(times[each] for each in rivals) / times[name])
        cells = [*map(duration, times.values()), *(f"{x[-1]:.2f}×" for x in gains.values())]
        if ours:
            share = remotes[ours[-1]]("time_at_peak") / times[ours[-1]]
            cells += f"{share:.0%}", f"{starts[ours[-1]]:.1f} s"
        line(row, *cells)
    for title, summary in ("Geometric mean", geometric_mean), ("Worst", min):
        cells = (f"{summary(each):.2f}×" for each in gains.values())
        line(title, *[""] * len(remotes), *cells, *[""] * len(extras))


def has_avx512():
    from llvmlite.binding import get_host_cpu_features

    return get_host_cpu_features().get("avx512f", False)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    choices = {
        "rows": ROWS,
        "contenders": CONTENDERS,
        "dtypes": tuple(TOLERANCES),
        "modes": ("inference", "training"),
    }
    for name, values in choices.items():
        parser.add_argument(f"--{name}", nargs="+", choices=values, default=values)
    parser.add_argument("--threads", type=int, default=os.cpu_count())
    parser.add_argument("--avx2", action="store_true", help="hold every contender to AVX2")
    parser.add_argument("--seconds", type=float, default=1, help="spent timing each figure")
    parser.add_argument("--explain", action="store_true", help="show what rushlight compiled")
    parser.add_argument("--serve", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.serve:
        return serve(*options.serve)
    names = list(options.contenders)
    if options.avx2:
        os.environ.update(AVX2)
        if "onnxruntime" in names and has_avx512():
            print("ONNX Runtime is left out: it has no setting that holds it to AVX2.")
            names.remove("onnxruntime")
    if "float32" not in options.dtypes or "inference" not in options.modes:
        names = [name for name in names if name not in ENGINES]
    if set(names) & set(ENGINES):
        export_missing(options.rows)
    everyone = {name: Remote(name, options.threads) for name in names}
    for dtype in options.dtypes:
        for mode in options.modes:
            table(dtype, mode, everyone, options)


if __name__ == "__main__":
    main()
