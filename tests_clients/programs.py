"""Uses of other libraries, each run once on PyTorch and once on rushlight.

Usage: programs.py NAME RESULTS.npz. A program returns its results as a dict.
"""

import runpy
import sys
from functools import partial
from pathlib import Path

import numpy as np
import torch

ROOT = Path(__file__).parents[1]
PROMPT = "The history of the lighthouse begins"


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


def reinforcement(algorithm, task, steps, **options):
    import stable_baselines3

    cls = getattr(stable_baselines3, algorithm)
    cls("MlpPolicy", task, seed=0, tensorboard_log="logs", **options).learn(steps).save("agent")
    assert any(Path("logs").rglob("events*"))
    agent = cls.load("agent")
    observations = np.random.default_rng(0).normal(size=(16, *agent.observation_space.shape))
    actions, _ = agent.predict(observations, deterministic=True)
    return {"actions": actions, **agent.policy.state_dict()}


dqn = partial(reinforcement, "DQN", "CartPole-v1", 600, target_update_interval=100)
ppo = partial(reinforcement, "PPO", "CartPole-v1", 512, n_steps=256, n_epochs=4)
a2c = partial(reinforcement, "A2C", "CartPole-v1", 200)
sac = partial(reinforcement, "SAC", "Pendulum-v1", 120, batch_size=32)


def embeddings():
    example = runpy.run_path(ROOT / "examples/embed.py")
    return {"vectors": example["embed"](example["SENTENCES"])}


def language_model():
    from transformers import AutoModelForCausalLM, AutoTokenizer

    name = "distilbert/distilgpt2"
    batch = AutoTokenizer.from_pretrained(name)(PROMPT, return_tensors="pt")
    return AutoModelForCausalLM.from_pretrained(name), batch


def generation():
    model, batch = language_model()
    generate = partial(model.generate, **batch, max_new_tokens=20)
    return {
        "greedy": generate(do_sample=False),
        "beams": generate(num_beams=3, no_repeat_ngram_size=2),
        "sampled": generate(do_sample=True, top_p=0.9, temperature=0.8, repetition_penalty=1.2),
    }


def fine_tuning():
    model, batch = language_model()
    model.train().gradient_checkpointing_enable()
    optimizer, losses = torch.optim.SGD(model.parameters(), lr=1e-2), []
    for _ in range(3):
        losses.append(model(**batch, labels=batch["input_ids"]).loss)
        losses[-1].backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
    return {"losses": torch.stack(losses)}


if __name__ == "__main__":
    torch.manual_seed(0)
    results = globals()[sys.argv[1]]()
    arrays = {k: v.detach().numpy() if torch.is_tensor(v) else v for k, v in results.items()}
    np.savez(sys.argv[2], library=torch.__name__, **arrays)
