"""`quantize_dynamic` on pretrained models, under PyTorch and rushlight. Needs transformers.

Each library has a process of its own, and they take turns, so that both meet the same noise.
"""

import argparse
import io
import multiprocessing
import os
import sys
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from pydoc_data.topics import topics

from compilers import duration, heading, line
from engines import AVX2

MINILM, BERT = "sentence-transformers/all-MiniLM-L6-v2", "google-bert/bert-base-uncased"
SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
TEXT = " ".join(" ".join(topics[name] for name in ("objects", "execmodel", "exceptions")).split())
LIBRARIES, QCONFIGS = ("PyTorch", "rushlight"), ("default", "per_channel")
NEW_TOKENS = 32

torch = transformers = timed = None  # each library's process fills these in


def start(library, threads):
    global torch, transformers
    if library == "rushlight":
        __import__("rushlight").install_as_torch()
    sys.modules["torchvision"] = None  # transformers would take seconds to import it
    torch, transformers = __import__("torch"), __import__("transformers")
    warnings.simplefilter("ignore")  # PyTorch deprecates its own quantization
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    torch.set_num_threads(threads)
    torch.set_grad_enabled(False)


def pretrained(name):
    kind = transformers.AutoModelForCausalLM if name == SMOLLM else transformers.AutoModel
    return kind.from_pretrained(name, dtype=torch.float32)


def quantized(model, qconfig="default", inplace=False):
    tools = torch.ao.quantization
    spec = {torch.nn.Linear: getattr(tools, f"{qconfig}_dynamic_qconfig")}
    return tools.quantize_dynamic(model, spec, inplace=inplace)


def minilm_errors():
    model, tokenizer = pretrained(MINILM), transformers.AutoTokenizer.from_pretrained(MINILM)
    sentences = TEXT.split(". ")[:48]
    batch = tokenizer(sentences, padding=True, truncation=True, max_length=48, return_tensors="pt")

    def embeddings(model):
        return (model(**batch).last_hidden_state * batch.attention_mask[..., None]).sum(1)

    exact, figures = embeddings(model), {}
    for qconfig in QCONFIGS:
        cosine = torch.cosine_similarity(embeddings(quantized(model, qconfig)), exact).mean()
        figures[f"MiniLM, {qconfig}: cosine with float32's embeddings"] = f"{cosine:.3f}"
    return figures


def smollm_errors():
    model, tokenizer = pretrained(SMOLLM), transformers.AutoTokenizer.from_pretrained(SMOLLM)
    tokens = tokenizer(TEXT, return_tensors="pt").input_ids[:, :512]
    exact = model(tokens, labels=tokens)
    figures = {"SmolLM2, float32: perplexity": f"{exact.loss.exp():.1f}"}
    for qconfig in QCONFIGS:
        found = quantized(model, qconfig)(tokens, labels=tokens)
        same = (found.logits.argmax(2) == exact.logits.argmax(2)).float().mean()
        figures[f"SmolLM2, {qconfig}: perplexity"] = f"{found.loss.exp():.1f}"
        figures[f"SmolLM2, {qconfig}: likeliest token is float32's"] = f"{same:.0%}"
    return figures


def file_sizes():
    def size(module):
        torch.save(module.state_dict(), file := io.BytesIO())
        return f"{file.tell() / 1e6:.1f} MB"

    encoder = pretrained(BERT).encoder
    figures = {"BERT's encoder, float32: file": size(encoder)}
    return figures | {"BERT's encoder, default: file": size(quantized(encoder, inplace=True))}


def prepare_bert(batch, is_compiled=False):
    global timed
    model = quantized(pretrained(BERT), inplace=True)
    if is_compiled and "rushlight" in torch.__version__:
        model = torch.compile(model)
    tokens = torch.arange(2000, 2000 + batch * 128).view(batch, 128)
    timed = lambda: model(tokens)  # noqa: E731


def prepare_generate():
    global timed
    model, prompt = quantized(pretrained(SMOLLM), inplace=True), torch.arange(2000, 2016)[None]
    options = {"max_new_tokens": NEW_TOKENS, "min_new_tokens": NEW_TOKENS, "do_sample": False}
    timed = lambda: model.generate(prompt, **options)  # noqa: E731


def best_time(seconds):
    times = []
    while sum(times) <= seconds:
        began = time.perf_counter()
        timed()
        times.append(time.perf_counter() - began)
    return min(times)


FIGURES = {"minilm": minilm_errors, "smollm": smollm_errors, "size": file_sizes}
TIMINGS = {
    "bert": ("BERT, 1 × 128 tokens", prepare_bert, 1),
    "bert-8": ("BERT, 8 × 128 tokens", prepare_bert, 8),
    "bert-compiled": ("BERT, 1 × 128 tokens, rushlight compiled", prepare_bert, 1, True),
    "generate": (f"SmolLM2, {NEW_TOKENS} greedy tokens", prepare_generate),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    rows = [*FIGURES, *TIMINGS]
    parser.add_argument("--rows", nargs="+", choices=rows, default=rows)
    parser.add_argument("--threads", type=int, default=os.cpu_count())
    parser.add_argument("--avx2", action="store_true", help="hold both libraries to AVX2")
    parser.add_argument("--rounds", type=int, default=8, help="turns of half a second each")
    options = parser.parse_args()
    if options.avx2:
        os.environ.update(AVX2, FBGEMM_ENABLE_INSTRUCTIONS="AVX2")
    context = multiprocessing.get_context("spawn")
    pools = [ProcessPoolExecutor(1, context, start, (name, options.threads)) for name in LIBRARIES]

    def in_turn(function, *arguments):
        answers = []
        for pool in pools:
            answers.append(pool.submit(function, *arguments).result())
            time.sleep(0.1)  # until its workers stop spinning
        return answers

    heading("int8", *LIBRARIES, "Gain")
    for row in options.rows:
        if row in FIGURES:
            theirs, ours = in_turn(FIGURES[row])
            for title in ours:
                line(title, theirs[title], ours[title], "")
        else:
            title, *preparation = TIMINGS[row]
            in_turn(*preparation)
            turns = [in_turn(best_time, 0.5) for _ in range(options.rounds)]
            theirs, ours = map(min, zip(*turns, strict=True))
            line(title, duration(theirs), duration(ours), f"{theirs / ours:.2f}×")


if __name__ == "__main__":
    main()
