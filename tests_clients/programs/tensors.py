"""Libraries that rearrange and store tensors."""

import numpy as np
import torch

from programs import program


@program(tolerance=1e-5, quick=True)
def einops():
    from einops import einsum, pack, rearrange, reduce, repeat
    from einops.layers.torch import EinMix, Rearrange, Reduce

    x = torch.randn(2, 3, 4, 6, requires_grad=True)
    model = torch.nn.Sequential(
        Rearrange("b c (h p) w -> b (h w) (p c)", p=2),
        EinMix("b n c -> b n d", weight_shape="c d", bias_shape="d", c=6, d=5),
        Reduce("b n d -> b d", "max"),
    )
    model(x).square().sum().backward()
    return {
        "rearrange": rearrange(x, "b c h (w s) -> (b s) h w c", s=2),
        "reduce": reduce(x, "b c h w -> b c", "mean"),
        "repeat": repeat(x[0, 0], "h w -> h (w k)", k=3),
        "einsum": einsum(x, x, "b c h w, b d h w -> b c d"),
        "pack": pack([x, x[:, 0]], "b * w")[0],
        "grad": x.grad,
    }


@program(tolerance=1e-7, quick=True)
def safetensors():
    from safetensors import safe_open
    from safetensors.torch import load, load_file, load_model, save, save_file, save_model

    dtypes = torch.float32, torch.float16, torch.bfloat16, torch.int64, torch.uint8, torch.bool
    tensors = {str(dtype): (9 * torch.rand(3, 4)).to(dtype) for dtype in dtypes}
    save_file(tensors, "all.safetensors")
    results = {"bytes": np.fromfile("all.safetensors", np.uint8)}
    for how, loaded in (("file", load_file("all.safetensors")), ("memory", load(save(tensors)))):
        assert all(str(tensor.dtype) == name for name, tensor in loaded.items())
        results |= {f"{how} {name}": tensor.double() for name, tensor in loaded.items()}
    with safe_open("all.safetensors", "pt") as file:
        results["slice"] = file.get_slice("torch.float32")[1:, :2]
    tied, fresh = (torch.nn.Sequential(*(torch.nn.Linear(3, 3) for _ in "ab")) for _ in "ab")
    tied[1].weight, fresh[1].weight = tied[0].weight, fresh[0].weight
    save_model(tied, "model.safetensors")
    load_model(fresh, "model.safetensors")
    return results | dict(fresh.state_dict())
