"""The accuracy and speed of `quantize_dynamic` on pretrained models. Needs transformers.

Run it with `python` for PyTorch's figures, and with `rushlight run` for rushlight's.
"""

import argparse
import sys
import time
import warnings
from pydoc_data.topics import topics

import torch
from torch.ao import quantization

sys.modules["torchvision"] = None  # transformers would take seconds to import it
from transformers import AutoModel, AutoModelForCausalLM, AutoTokenizer  # noqa: E402

MINILM, BERT = "sentence-transformers/all-MiniLM-L6-v2", "google-bert/bert-base-uncased"
SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
TEXT = " ".join(" ".join(topics[name] for name in ("objects", "execmodel", "exceptions")).split())


def quantized(model, qconfig="default", inplace=False):
    spec = {torch.nn.Linear: getattr(quantization, f"{qconfig}_dynamic_qconfig")}
    return quantization.quantize_dynamic(model, spec, inplace=inplace)


def best_seconds(call, rounds):
    times = []
    for _ in range(rounds):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return min(times)


def similarity():
    model, tokenizer = AutoModel.from_pretrained(MINILM), AutoTokenizer.from_pretrained(MINILM)
    sentences = TEXT.split(". ")[:48]
    batch = tokenizer(sentences, padding=True, truncation=True, max_length=48, return_tensors="pt")

    def embeddings(model):
        return (model(**batch).last_hidden_state * batch.attention_mask[..., None]).sum(1)

    exact = embeddings(model)
    for qconfig in ("default", "per_channel"):
        cosine = torch.cosine_similarity(embeddings(quantized(model, qconfig)), exact).mean()
        print(f"MiniLM, {qconfig}: cosine with float32 {cosine:.3f}")


def perplexity():
    model = AutoModelForCausalLM.from_pretrained(SMOLLM, dtype=torch.float32)
    tokens = AutoTokenizer.from_pretrained(SMOLLM)(TEXT, return_tensors="pt").input_ids[:, :512]
    for qconfig in ("float32", "default", "per_channel"):
        each = model if qconfig == "float32" else quantized(model, qconfig)
        print(f"SmolLM2, {qconfig}: perplexity {each(tokens, labels=tokens).loss.exp():.1f}")


def bert():
    model = quantized(AutoModel.from_pretrained(BERT), inplace=True)
    for shape in (1, 128), (8, 128):
        tokens = torch.arange(2000, 2000 + shape[0] * shape[1]).view(shape)
        seconds = best_seconds(lambda tokens=tokens: model(tokens), 4 + 32 // shape[0])
        print(f"BERT, {shape[0]} x {shape[1]} tokens: {seconds * 1000:.1f} ms")


def generate():
    model = AutoModelForCausalLM.from_pretrained(SMOLLM, dtype=torch.float32)
    model, prompt = quantized(model, inplace=True), torch.arange(2000, 2016)[None]
    options = {"max_new_tokens": 32, "min_new_tokens": 32, "do_sample": False}
    seconds = best_seconds(lambda: model.generate(prompt, **options), 6)
    print(f"SmolLM2, greedy: {32 / seconds:.1f} tokens a second")


if __name__ == "__main__":
    rows = {row.__name__: row for row in (similarity, perplexity, bert, generate)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", default=rows, help=f"some of {', '.join(rows)}")
    parser.add_argument("--threads", type=int, default=2)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")  # PyTorch deprecates its own quantization
    torch.set_num_threads(arguments.threads)
    with torch.no_grad():
        for name in arguments.rows:
            rows[name]()
