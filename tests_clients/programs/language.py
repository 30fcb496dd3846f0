"""Pretrained language models from transformers."""

import runpy
from functools import partial

import torch

from programs import ROOT, program

PROMPT = "The history of the lighthouse begins"


@program(tolerance=1e-4)
def embeddings():
    example = runpy.run_path(ROOT / "examples/embed.py")
    return {"vectors": example["embed"](example["SENTENCES"])}


def language_model():
    from transformers import AutoModelForCausalLM, AutoTokenizer

    name = "distilbert/distilgpt2"
    batch = AutoTokenizer.from_pretrained(name)(PROMPT, return_tensors="pt")
    return AutoModelForCausalLM.from_pretrained(name), batch


@program(tolerance=0)
def generation():
    model, batch = language_model()
    generate = partial(model.generate, **batch, max_new_tokens=20)
    return {
        "greedy": generate(do_sample=False),
        "beams": generate(num_beams=3, no_repeat_ngram_size=2),
        "sampled": generate(do_sample=True, top_p=0.9, temperature=0.8, repetition_penalty=1.2),
    }


@program(tolerance=1e-3)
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
