"""Times data-parallel training on two ranks, against PyTorch's DDP on gloo and against one rank.

Every rank has one thread and a whole batch. All of them run on this machine, and gloo on loopback.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time

# Each gives a model, a batch and its labels, from `models` and `torch`.
MODELS = {
    "MLP": "models.mlp(), torch.randn(128, 784), torch.randint(10, (128,))",
    "CNN": "models.cnn(), torch.randn(64, 3, 32, 32), torch.randint(10, (64,))",
    "Transformer": "models.TransformerLanguageModel(), torch.randint(2000, (8, 128)), "
    "torch.randint(2000, (8 * 128,))",
}
SIZES = {"4 B": 1, "4 MB": 1_000_000, "64 MB": 16_000_000}


def median_seconds(call, budget, dist):
    """Rank 0's median, over as many calls as all ranks agree will fill the budget."""

    def timed():
        start = time.perf_counter()
        call()
        return time.perf_counter() - start

    call()
    count = [max(int(budget / min(timed(), timed())), 3)]
    if dist.is_initialized():
        dist.broadcast_object_list(count)
    return statistics.median(timed() for _ in range(count[0]))


def work(options):
    import models
    import torch
    import torch.distributed as dist

    rank, size = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
    if size > 1:
        dist.init_process_group("gloo", f"file://{options.store}", rank=rank, world_size=size)
    if options.case in SIZES:
        block = torch.zeros(SIZES[options.case])
        result = {"seconds": median_seconds(lambda: dist.all_reduce(block), options.seconds, dist)}
    else:
        torch.manual_seed(rank)
        model, inputs, labels = eval(MODELS[options.case])
        model = torch.nn.parallel.DistributedDataParallel(model) if size > 1 else model
        optimizer = torch.optim.Adam(model.parameters())

        def step():
            return models.training_step(model, optimizer, inputs, labels)

        result = {"loss": [step().item() for _ in range(2)][-1]}
        result["seconds"] = median_seconds(step, options.seconds, dist)
    if size > 1:
        dist.barrier()
        dist.destroy_process_group()
    if rank == 0:
        print(json.dumps(result))


def run(library, ranks, case, seconds):
    variables = os.environ | {"OMP_NUM_THREADS": "1"}
    with tempfile.TemporaryDirectory() as folder:
        script = [__file__, "--case", case, "--seconds", str(seconds), "--store", f"{folder}/store"]
        if library == "rushlight":
            launcher = ["-m", "rushlight", "run", *(["--nproc", str(ranks)] if ranks > 1 else [])]
            commands = [([*launcher, *script], variables)]
        else:
            loopback = "lo0" if sys.platform == "darwin" else "lo"
            variables |= {"WORLD_SIZE": str(ranks), "GLOO_SOCKET_IFNAME": loopback}
            commands = [(script, variables | {"RANK": str(rank)}) for rank in range(ranks)]
        jobs = [
            subprocess.Popen([sys.executable, *command], env=env, stdout=subprocess.PIPE)
            for command, env in commands
        ]
        outputs = [job.communicate()[0] for job in jobs]
    if any(job.returncode for job in jobs):
        sys.exit(f"{case} failed on {library}")
    return json.loads(outputs[0].splitlines()[-1])


def report(case, options):
    """Prints the case's line, and returns whether the libraries agree."""
    jobs = [("torch", 2), ("rushlight", 2), *([("rushlight", 1)] if case in MODELS else [])]
    rounds = [[run(*job, case, options.seconds) for job in jobs] for _ in range(options.rounds)]
    theirs, ours, *alone = (min(r["seconds"] for r in runs) for runs in zip(*rounds, strict=True))
    line = f"{case if alone else f'all_reduce, {case}':18}{1e3 * theirs:10.3f}{1e3 * ours:11.3f}"
    line += f"{theirs / ours:7.2f}×"
    if alone:
        line += f"{1e3 * alone[0]:10.3f}{alone[0] / ours:12.0%}"
    losses = [each.get("loss", 0) for each in rounds[0][:2]]
    agrees = abs(losses[0] - losses[1]) <= 1e-3 * abs(losses[0])
    print(line if agrees else f"{line}  RESULTS DIFFER: {losses}", flush=True)
    return agrees


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=[*MODELS, *SIZES], help="default: %(default)s")
    parser.add_argument("--rounds", type=int, default=2, help="jobs for each figure")
    parser.add_argument("--seconds", type=float, default=1, help="time spent timing in a job")
    parser.add_argument("--case", help=argparse.SUPPRESS)
    parser.add_argument("--store", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.case:
        return work(options)
    print(
        f"{'ms':18}{'PyTorch':>10}{'rushlight':>11}{'ratio':>8}{'one rank':>10}{'efficiency':>12}"
    )
    agreements = [report(case, options) for case in options.cases]
    return not all(agreements)


if __name__ == "__main__":
    sys.exit(main())
