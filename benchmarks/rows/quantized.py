"""Dynamic quantization to int8. The libraries round inputs differently, hence the tolerance."""

from row import Row

SETUP = """
nn = torch.nn
def linear(inputs, outputs):
    layer = nn.Linear(inputs, outputs)
    normal = np.random.default_rng(0).standard_normal((outputs, inputs), np.float32)
    layer.weight.data, layer.bias.data = torch.from_numpy(normal * inputs**-0.5), data(outputs)
    return layer
m = torch.ao.quantization.quantize_dynamic(nn.Sequential(*{layers}), inplace=True)
x = data({rows}, m[0].in_features)
"""


def row(name, layers, rows):
    setup = SETUP.format(layers=layers, rows=rows)
    return Row("Quantization", "m(x)", setup, f"int8 {name}, batch {rows}", tolerance=2e-2)


ROWS = [
    *(row("Linear(768, 768)", "[linear(768, 768)]", rows) for rows in (1, 8, 128)),
    row("feed-forward 768-3072", "[linear(768, 3072), nn.GELU(), linear(3072, 768)]", 128),
    row("Linear(576, 49152)", "[linear(576, 49152)]", 1),
    row("64 x Linear(1024, 1024)", "[linear(1024, 1024) for _ in range(64)]", 1),
]
