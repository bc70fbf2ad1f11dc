"""Ranks sentences by their closeness to a question, with the published all-MiniLM-L6-v2.

Needs `pip install huggingface_hub tokenizers`, and downloads 90 MB once.
"""

import sys

import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import directrix

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
SENTENCES = [
    "The train to Lisbon leaves at nine.",
    "Knead the dough, let it rise, and put it in a hot oven.",
    "A compiler turns source code into machine code.",
    "Owls hunt at night.",
    "Interest rates fell again this quarter.",
]


def embed(model: directrix.Model, tokenizer: Tokenizer, texts: list[str]) -> np.ndarray:
    encodings = tokenizer.encode_batch(texts)
    ids = np.array([encoding.ids for encoding in encodings], np.int64)
    mask = np.array([encoding.attention_mask for encoding in encodings], np.int64)
    outputs = model.run({"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)})
    summed = (outputs["last_hidden_state"] * mask[..., None]).sum(axis=1)
    return summed / np.linalg.norm(summed, axis=1, keepdims=True)


def main() -> None:
    question = " ".join(sys.argv[1:]) or "How do I bake bread?"
    model = directrix.load(hf_hub_download(REPOSITORY, "onnx/model.onnx"))
    tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json"))
    tokenizer.enable_padding()
    query, *candidates = embed(model, tokenizer, [question, *SENTENCES])
    print(question)
    for score, sentence in sorted(zip(np.array(candidates) @ query, SENTENCES, strict=True), reverse=True):
        print(f"{score:6.2f}  {sentence}")


if __name__ == "__main__":
    main()
