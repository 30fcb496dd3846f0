"""Normalisation, activations and losses."""

from row import Row, rows

HEAD = """
nn, F = torch.nn, torch.nn.functional
def both_ways(out, *inputs, seeds={}):
    if not seeds:
        seeds[0] = torch.empty_like(out).copy_(data(*out.shape))
    return torch.autograd.grad(out, inputs, seeds[0])
"""


def layer(module, shape, last=False, dtype="float32", backward=True):
    """Rows for a module's forward pass alone, and with its backward pass."""
    setup = f"{HEAD}m = nn.{module}\nx = data(*{shape}, dtype={dtype!r})\n"
    setup += "x = x.contiguous(memory_format=torch.channels_last)\n" * last
    title = f"{module} {list(shape)}" + " channels_last" * last + f" {dtype}" * (dtype != "float32")
    yield Row("Normalisation", "m(x)", f"{setup}m.requires_grad_(False)", title, tolerance=1e-2)
    if backward:
        statement, setup = "both_ways(m(x), x, *m.parameters())", f"{setup}x.requires_grad_()"
        yield Row("Normalisation", statement, setup, f"{title} and backward", tolerance=1e-2)


def calls(group, setup, label, forward, backward=""):
    setup = f"{HEAD}{setup}\nz = x.clone().requires_grad_()"
    lines = [f"both_ways({line.strip()}, z)" for line in backward.strip().splitlines()]
    return rows(group, setup, "\n".join([forward.strip(), *lines]), label)


COMMON = """
F.gelu(x)
F.silu(x)
F.leaky_relu(x)
"""
RARER = """
F.gelu(x, approximate="tanh")
F.elu(x)
F.softplus(x)
F.mish(x)
F.hardswish(x)
F.relu6(x)
F.logsigmoid(x)
F.glu(x)
"""
BINARY = """
F.binary_cross_entropy_with_logits(x, p)
F.binary_cross_entropy(p, p)
F.kl_div(x, p, reduction="batchmean")
F.cross_entropy(x, p)
F.cosine_similarity(x, p)
"""


def classes(*shape):
    labels = f"data(*{shape[:1] + shape[2:]}, low=0, high={shape[1]}).long()"
    setup = f"x = data(*{shape}, low=-4, high=4); y = {labels}"
    return calls("Losses", setup, list(shape), "F.cross_entropy(x, y)", "F.cross_entropy(z, y)")


def pairs(group, shape, forward, backward):
    setup = f"x = data(*{shape}, low=-4, high=4); p = data(*{shape}, low=0.01, high=0.99)"
    return calls(group, setup, list(shape), forward, backward)


ROWS = [
    *layer("LayerNorm(16)", (4, 16)),
    *layer("LayerNorm(128)", (32, 64, 128)),
    *layer("LayerNorm(770)", (8, 513, 770)),
    *layer("LayerNorm(768)", (512, 768), dtype="bfloat16"),
    *layer("RMSNorm(512)", (1024, 512)),
    *layer("BatchNorm1d(128)", (64, 128)),
    *layer("BatchNorm2d(64)", (32, 64, 56, 56)),
    *layer("BatchNorm2d(256)", (32, 256, 7, 7)),
    *layer("BatchNorm2d(64)", (16, 64, 28, 28), last=True),
    *layer("BatchNorm2d(64).eval()", (8, 64, 56, 56), backward=False),
    *layer("BatchNorm2d(512).eval()", (1, 512, 7, 7), backward=False),
    *layer("GroupNorm(8, 64)", (8, 64, 32, 32)),
    *layer("GroupNorm(8, 64)", (8, 64, 32, 32), last=True),
    *layer("InstanceNorm2d(32, affine=True)", (4, 32, 63, 63)),
    *layer("LocalResponseNorm(5)", (4, 96, 27, 27)),
    *pairs("Activations", (4, 16), COMMON, "F.gelu(z)\nF.leaky_relu(z)"),
    *pairs(
        "Activations",
        (513, 1022),
        COMMON + RARER.lstrip(),
        "F.gelu(z)\nF.silu(z)\nF.elu(z)\nF.glu(z)",
    ),
    *pairs("Activations", (4096, 4096), COMMON, "F.gelu(z)"),
    *classes(32, 10),
    *classes(4096, 10),
    *classes(2048, 65),
    *classes(256, 1000),
    *classes(256, 50257),
    *classes(4, 21, 96, 96),
    *pairs("Losses", (32, 4), BINARY, "F.binary_cross_entropy_with_logits(z, p)"),
    *pairs("Losses", (513, 1022), BINARY, "F.binary_cross_entropy_with_logits(z, p)"),
    *calls(
        "Losses",
        "x = data(256, 100); y = data(256, low=0, high=100).long()",
        [256, 100],
        "F.nll_loss(x, y)\nF.cross_entropy(x, y, label_smoothing=0.1)\nF.multi_margin_loss(x, y)",
        "F.nll_loss(z, y)",
    ),
    *calls(
        "Gather and masks",
        "x = data(10000, 64); y = data(256, 20, low=0, high=10000).long()",
        "10000 rows, 256 bags of 20",
        "F.embedding_bag(y, x)",
        "F.embedding_bag(y, z)",
    ),
]
