"""`gpu_check.py cudnn`: real models' layers by cuDNN, against the GPU's other routes in float32.

cuDNN chooses its engines by size, so the tests' small shapes do not vouch for these. Attention is
long enough here for the other route to go through blocks of queries.
"""

from functools import partial
from itertools import product
from unittest import mock

import rushlight as torch
from rushlight.engine.cuda.cudnn import graphs

functional, flags = torch.nn.functional, torch.backends.cudnn.flags
# Each dtype, whether it may use TF32, and the error allowed, as a share of the largest value.
PRECISIONS = [
    (torch.float32, False, 1e-4),
    (torch.float32, True, 4e-3),
    (torch.float16, False, 4e-3),
    (torch.bfloat16, False, 3e-2),
]


def convolutions(small):
    """Each one's name, function and operands."""
    batch, wide, side = (1, 4, 4) if small else (16, 64, 56)
    for name, function, shapes in [
        ("stem", partial(functional.conv2d, stride=2, padding=3), (3, 2 * side, 7)),
        ("3×3", partial(functional.conv2d, padding=1), (wide, side, 3)),
        ("1×1, stride 2", partial(functional.conv2d, stride=2), (4 * wide, side, 1)),
        ("transposed", partial(functional.conv_transpose2d, stride=2), (wide, side // 2, 4)),
        ("depthwise", partial(functional.conv2d, padding=1, groups=wide), (wide, side, 3)),
    ][:: 4 if small else 1]:
        channels, size, taps = shapes
        weight = torch.randn(wide, 1 if name == "depthwise" else channels, taps, taps) / 8
        yield name, function, [torch.randn(batch, channels, size, size), weight, torch.randn(wide)]


def attentions(small):
    length, heads, width = (24, 4, 8) if small else (1000, 16, 64)
    attend = functional.scaled_dot_product_attention
    query, key, value = (torch.randn(2, length, heads, width).transpose(1, 2) for _ in range(3))
    grouped = partial(attend, is_causal=True, enable_gqa=True)
    yield "causal, grouped", grouped, [query, key[:, ::4].clone(), value[:, ::4].clone()]
    # Padding on the left hides whole tiles of keys, and its own queries see nothing.
    present = torch.arange(length) >= torch.tensor([[0], [length // 3]])
    mask = torch.ones(length, length, dtype=torch.bool).tril() & present[:, None, None]
    yield "masked", partial(attend, attn_mask=mask), [query, key, value]
    padding = present[:, None, None, 3:]  # one row for all queries, of an odd length
    yield "padded", partial(attend, attn_mask=padding), [query, key[:, :, 3:], value[:, :, 3:]]
    yield "causal, few queries", partial(attend, is_causal=True), [query[:, :, -17:], key, value]
    first = torch.arange(width) == 0

    def far_below_zero(query, key, value):
        return attend(
            query.masked_fill(first, 1), key.masked_fill(first, -1024), value, scale=1 / 8
        )

    yield "very negative", far_below_zero, [query, key, value]


def outcome(function, operands, seed):
    leaves = [each.detach().requires_grad_() for each in operands]
    result = function(*leaves)
    return [result, *torch.autograd.grad(result, leaves, seed.to(result))]


def errors_beyond(allowed, found, expected):
    errors = [((a - b).abs().max() / b.abs().max()).item() for a, b in zip(found, expected)]  # noqa: B905
    return None if all(each <= allowed for each in errors) else f"its errors are {errors}"


def problem(function, operands, allows_tf32, allowed, deterministic):
    """What is wrong, or None."""
    wide = [each.float() for each in operands]
    with flags(enabled=False):
        seed = (torch.randn_like(function(*wide)) / 8).to(operands[0])
        expected = outcome(function, wide, seed)
    with (
        flags(enabled=True, allow_tf32=allows_tf32, deterministic=deterministic),
        mock.patch.object(graphs, "_aligned", wraps=graphs._aligned) as passed_to_cudnn,
    ):
        found, again = (outcome(function, operands, seed) for _ in range(2))
    if not passed_to_cudnn.called:
        return "cuDNN was not used"
    if deterministic and not all(map(torch.equal, found, again)):
        return "two runs differ"
    return errors_beyond(allowed, found, expected)


def cases(small):
    """Compiling an attention engine takes long, so each layer gets only some of the settings."""
    layouts = torch.contiguous_format, torch.channels_last
    for (name, function, operands), layout in product(convolutions(small), layouts):
        laid = [x.contiguous(memory_format=layout) if x.ndim == 4 else x for x in operands]
        for precision, deterministic in product(PRECISIONS, (False, True)):
            yield f"{name} convolution, {layout}", function, laid, *precision, deterministic
    for name, function, operands in attentions(small):
        for precision, deterministic in zip(PRECISIONS[2:], (True, False), strict=True):
            yield f"{name} attention", function, operands, *precision, deterministic


def dropout_problem(small, dtype, dropout_p):
    """With the identity as values, the result is the weights, and shows which were kept."""
    shape = (2, 2, 16, 16) if small else (8, 16, 2048, 128)
    attend = partial(functional.scaled_dot_product_attention, dropout_p=dropout_p)
    width = shape[-1]
    query, seed = (torch.randn(shape, dtype=dtype) for _ in range(2))
    key = torch.randn(*shape[:2], width, width, dtype=dtype)
    operands = query, key, torch.eye(width, dtype=dtype).expand_as(key).contiguous()
    found = outcome(attend, operands, seed)
    kept = found[0] != 0
    if abs((share := 1 - kept.float().mean().item()) - dropout_p) > 2 / kept.numel() ** 0.5:
        return f"it drops a share of {share}"

    def by_hand(query, key, value):
        return (query @ key.mT / width**0.5).softmax(-1) * kept / (1 - dropout_p) @ value

    return errors_beyond(3e-2, found, outcome(by_hand, [x.float() for x in operands], seed))


def problems(small):
    for name, function, operands, dtype, *settings in cases(small):
        found = problem(function, [each.to(dtype) for each in operands], *settings)
        yield f"{name}, {dtype}, (TF32, error, deterministic) {settings}", found
    for dropout_p in (0.125, 0.1):  # by cuDNN, and by blocks of queries
        yield f"dropout of {dropout_p}", dropout_problem(small, torch.bfloat16, dropout_p)


def check(options):
    if not torch.backends.cudnn.is_available():
        print("cudnn: FAILED, as it is not available")
        return 1
    torch.manual_seed(0)
    count = failures = 0
    with torch.device("cuda"):
        for name, found in problems(options.quick):
            count, failures = count + 1, failures + bool(found)
            if found:
                print(f"FAILED {name}: {found}")
    version = torch.backends.cudnn.version()
    print(f"cudnn {version}: {count - failures} of {count} cases agree with the other routes")
    return failures
