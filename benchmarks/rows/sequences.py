from row import Row

ATTENTION = """
attend = torch.nn.functional.scaled_dot_product_attention
def heads(n, count):
    return data({batch}, n, count, {width}).transpose(1, 2)
q, g = heads({queries}, {heads}), heads({queries}, {heads})
k, v = heads({keys}, {shared}), heads({keys}, {shared})
padding = torch.arange({keys}) < torch.linspace({keys} / 2, {keys}, {batch}).view(-1, 1, 1, 1)
bias = data({heads}, {queries}, {keys})[None]
leaves = [each.detach().requires_grad_() for each in (q, k, v)]
"""


def attention(batch, heads, queries, keys, width, options="", shared=0, trains=True):
    sizes = {"batch": batch, "heads": heads, "queries": queries, "keys": keys, "width": width}
    setup = ATTENTION.format(**sizes, shared=shared or heads)
    name = f"{batch}×{heads} heads, {queries}×{keys}×{width}{options and ', '}{options}"
    group = "Attention" if keys > 8 else "Tiny ops"
    found = [Row(group, f"attend(q, k, v, {options})", setup, f"attention: {name}")]
    if trains:
        statement = f"torch.autograd.grad(attend(*leaves, {options}), leaves, g)"
        found.append(Row(group, statement, setup, f"attention and gradients: {name}"))
    return found


def layer(group, module, *shape, call="m(x)[0]", trains=True):
    setup = f"""
m, x = torch.nn.{module}, data{shape}
run = lambda: {call}
infer, leaves, g = torch.no_grad()(run), list(m.parameters()), data(*run().shape)
"""
    name = f"{module} on {list(shape)}"
    found = [Row(group, "infer()", f"{setup}m.eval()", name)]
    if trains:
        found.append(Row(group, "torch.autograd.grad(run(), leaves, g)", setup, f"training {name}"))
    return found


RECURRENT = "Recurrent layers"
ROWS = [
    *attention(1, 2, 4, 4, 8),
    *attention(8, 6, 256, 256, 64, "is_causal=True"),
    *attention(1, 8, 1500, 1500, 64),
    *attention(4, 12, 197, 197, 64),
    *attention(16, 12, 43, 43, 32, "attn_mask=padding"),
    *attention(4, 8, 100, 77, 40, "attn_mask=bias"),
    *attention(16, 4, 128, 128, 32, "dropout_p=0.1, is_causal=True"),
    *attention(1, 12, 1, 700, 64, trains=False),
    *attention(2, 16, 1, 2000, 128, "enable_gqa=True", shared=4, trains=False),
    *layer("Attention", "MultiheadAttention(256, 8)", 50, 16, 256, call="m(x, x, x)[0]"),
    *layer(
        "Attention",
        "TransformerEncoderLayer(192, 6, 768, batch_first=True)",
        16,
        90,
        192,
        call="m(x)",
    ),
    *layer(RECURRENT, "LSTM(128, 256, 2)", 50, 32, 128),
    *layer(RECURRENT, "LSTM(650, 650)", 35, 20, 650),
    *layer(RECURRENT, "LSTM(28, 100, batch_first=True, bidirectional=True)", 64, 28, 28),
    *layer(RECURRENT, "LSTM(10, 51)", 200, 1, 10),
    *layer(RECURRENT, "LSTM(512, 128)", 1, 8, 512),
    *layer(RECURRENT, "LSTM(64, 200, proj_size=50)", 30, 16, 64),
    *layer(RECURRENT, "GRU(100, 200)", 40, 25, 100),
    *layer(RECURRENT, "RNN(57, 128)", 30, 16, 57),
    *layer(RECURRENT, "LSTMCell(51, 51)", 97, 51),
    *layer(RECURRENT, "GRUCell(32, 256)", 1, 32, call="m(x)"),
]
