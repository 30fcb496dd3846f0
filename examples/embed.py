"""Embeds sentences with all-MiniLM-L6-v2, and finds each one's nearest neighbour.

This is an ordinary PyTorch program. It needs `transformers`, and downloads 90 MB the first time:

rushlight run examples/embed.py ["A sentence." "Another." ...]
"""

import sys

import torch
from torch.nn import functional as F
from transformers import AutoModel, AutoTokenizer

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
SENTENCES = [
    "The cat is asleep on the sofa.",
    "A kitten naps on the couch.",
    "Interest rates rose again this quarter.",
    "The central bank made borrowing more expensive.",
]


@torch.no_grad()
def embed(sentences):
    """A unit vector for each sentence: the mean over its tokens."""
    tokenizer, model = AutoTokenizer.from_pretrained(MODEL), AutoModel.from_pretrained(MODEL)
    batch = tokenizer(sentences, padding=True, truncation=True, return_tensors="pt")
    tokens = model(**batch).last_hidden_state
    present = batch["attention_mask"].unsqueeze(-1)
    return F.normalize((tokens * present).sum(1) / present.sum(1), dim=1)


def main():
    sentences = sys.argv[1:] or SENTENCES
    if len(sentences) < 2:
        sys.exit("Give two sentences or more to compare.")
    vectors = embed(sentences)
    similarities, nearest = (vectors @ vectors.T).fill_diagonal_(-1).max(dim=1)
    for sentence, similarity, at in zip(sentences, similarities, nearest, strict=True):
        print(f"{similarity:.3f}  {sentence}  ->  {sentences[at]}")


if __name__ == "__main__":
    main()
