"""Counts the launches and bytes of memory-bound ops on the simulated GPU, as a Markdown table.

Bytes are in units of the input's size. They are those that threads ask for, also where a cache would
have them, as it does a norm's weight.
"""

import sys
from importlib import import_module
from pathlib import Path

import rushlight as rl

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "tests"))
F = rl.nn.functional


def leaf(*shape):
    return rl.ones(shape, device="cuda", requires_grad=True)


def layers():
    """Each one's name, its function, and the operands, of which the first is the large one."""
    for length in (1024, 8192, 65536):
        x, weight, bias = leaf((1 << 19) // length, length), leaf(length), leaf(length)
        yield f"Softmax, rows of {length}", lambda x: x.softmax(1), [x]
        if length == 1024:
            yield "Log softmax, rows of 1024", lambda x: x.log_softmax(1), [x]
            yield "RMS norm, rows of 1024", lambda x, w: F.rms_norm(x, w.shape, w), [x, weight]
        if length < 65536:
            name = f"Layer norm, rows of {length}"
            yield name, lambda x, w, b: F.layer_norm(x, w.shape, w, b), [x, weight, bias]
    layer, images = rl.nn.BatchNorm2d(32).cuda(), leaf(16, 32, 32, 32)
    last = images.contiguous(memory_format=rl.channels_last)
    for name, x, trains in (
        ("training", images, True),
        ("training, channels last", last, True),
        ("evaluating", images, False),
    ):
        yield f"Batch norm, {name}", lambda x, *_: layer(x), [x, *layer.train(trains).parameters()]


def rows():
    """Each row's name, its work, and the tensor in whose size the bytes are counted."""
    x = leaf(2048, 2048).detach()
    yield "Sum", x.sum, x
    yield "Sum over columns", lambda: x.sum(0), x
    for name, function, operands in layers():
        result = function(*operands)
        grad = rl.ones_like(result)
        yield name, lambda: function(*operands), operands[0]  # noqa: B023
        yield "  its gradients", lambda: rl.autograd.grad(result, operands, grad), operands[0]  # noqa: B023
    whole = rl.ones(90, 4096, device="cuda")
    params = [*map(rl.nn.Parameter, whole)]
    for param, grad in zip(params, grads := rl.ones_like(whole), strict=True):
        param.grad = grad
    for optimizer in (rl.optim.SGD(params, momentum=0.9), rl.optim.AdamW(params)):
        optimizer.step()
        yield f"{type(optimizer).__name__}, 90 parameters", optimizer.step, whole
    yield "Clipping their gradients", lambda: rl.nn.utils.clip_grad_norm_(params, 1), grads


def main():
    simulator, processor = map(import_module, ("simulator", "simulator.processor"))
    print("| Work | Launches | Reads of the input | Other reads | Writes | Bytes an access |")
    print("|---|--:|--:|--:|--:|--:|")
    with simulator.simulated_gpus():
        for name, work, tensor in rows():
            version = tensor._version
            with processor.traffic(tensor) as found:
                work()
            own = found.watched - tensor.nbytes * (
                tensor._version != version
            )  # less its own update
            sizes = own, found.loaded - own, found.stored
            cells = " | ".join(f"{size / tensor.nbytes:.2f}" for size in sizes)
            width = (found.loaded + found.stored) / found.accesses
            print(f"| {name} | {found.launches} | {cells} | {width:.1f} |")


if __name__ == "__main__":
    main()
