"""Saves a real model's weights, KV cache and gradients as raw bf16 files, for the benchmarks of compression.

    python benchmarks/real_tensors.py FOLDER

It needs PyTorch and transformers, and downloads the model from Hugging Face.
"""

import argparse
from collections.abc import Iterable
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

TEXT = Path(__file__).resolve().parents[1] / "LICENSE"
CACHED_TOKENS = 1024
TRAINED_TOKENS = 256
# Taking only some layers, but whole ones from all depths, keeps the files near 20 MiB.
EVERY_NTH_LAYER = 10


def save(path: Path, tensors: Iterable[torch.Tensor]) -> None:
    flat = torch.cat([tensor.detach().to(torch.bfloat16).flatten() for tensor in tensors])
    path.write_bytes(flat.view(torch.uint8).numpy().tobytes())
    print(f"{path}: {path.stat().st_size / 2**20:.1f} MiB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)

    # Most CPUs are slow in bf16, so the model runs in fp32 and its results are rounded.
    model = AutoModelForCausalLM.from_pretrained(arguments.model, dtype=torch.float32)
    tokens = AutoTokenizer.from_pretrained(arguments.model)(TEXT.read_text(), return_tensors="pt").input_ids
    parameters = list(model.model.layers[EVERY_NTH_LAYER // 2 :: EVERY_NTH_LAYER].parameters())
    save(arguments.folder / "weights.bin", parameters)

    with torch.no_grad():
        cache = model.model(tokens[:, :CACHED_TOKENS], use_cache=True).past_key_values
    # Token by token, as a paged cache holds them.
    save(arguments.folder / "kv.bin", (half.transpose(1, 2) for one in cache.layers for half in (one.keys, one.values)))

    batch = tokens[:, :TRAINED_TOKENS]
    save(arguments.folder / "gradients.bin", torch.autograd.grad(model(batch, labels=batch).loss, parameters))


if __name__ == "__main__":
    main()
