"""One process prefills a prompt, and another decodes from the transferred KV cache.

On one machine:  python disaggregated_inference.py
On two:          python disaggregated_inference.py --decode          (prints a ticket)
                 python disaggregated_inference.py --prefill TICKET

It exits 1 unless the tokens equal those that one process generates alone. Needs torch and transformers.
"""

import argparse
import json
import math
import multiprocessing
import random
import sys
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, DynamicCache

import railyard
import railyard.kv

BLOCK_TOKENS = 16
CACHE_BLOCKS = 64
WAIT_SECONDS = 300
PROMPT = (
    "The freight train left the yard at dawn with forty wagons of grain, and by the time it reached the coast "
    "the driver had noticed that"
)


class Node:
    """A model and its paged cache. A layer's axes are key or value, block, token, head and head dimension."""

    def __init__(self, engine: railyard.Engine, model_name: str) -> None:
        self.device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
        self.model: Any = AutoModelForCausalLM.from_pretrained(model_name)
        self.model.to(self.device).eval()
        with torch.no_grad():
            sample = self.model(self.batch([0])).past_key_values.layers
        _, heads, _, head_size = sample[0].keys.shape
        self.layers = [layer.keys.new_zeros(2, CACHE_BLOCKS, BLOCK_TOKENS, heads, head_size) for layer in sample]
        self.cache = railyard.kv.PagedCache(engine, self.layers, "KBTHD")

    def batch(self, tokens: list[int]) -> torch.Tensor:
        return torch.tensor([tokens], device=self.device)


def allocate(tokens: int) -> list[int]:
    """Blocks in no order, as a server's free list has them."""
    if tokens > CACHE_BLOCKS * BLOCK_TOKENS:
        sys.exit(f"the prompt has {tokens} tokens, and the cache holds {CACHE_BLOCKS * BLOCK_TOKENS}")
    return random.sample(range(CACHE_BLOCKS), math.ceil(tokens / BLOCK_TOKENS))


def slots(blocks: list[int], tokens: int) -> tuple[list[int], list[int]]:
    """Each token's block, and its place there."""
    return [blocks[i // BLOCK_TOKENS] for i in range(tokens)], [i % BLOCK_TOKENS for i in range(tokens)]


def next_message(engine: railyard.Engine) -> Any:
    for _, message in engine.notifications(timeout=WAIT_SECONDS):
        return json.loads(message)
    sys.exit("the other side did not answer")


@torch.no_grad()
def prefill(options: argparse.Namespace, ticket: str) -> None:
    with railyard.Engine(name="prefiller", listen=options.listen) as engine:
        node = Node(engine, options.model)
        decoder = engine.connect(ticket)
        request = next_message(engine)

        output = node.model(node.batch(request["prompt"]))
        blocks = allocate(len(request["prompt"]))
        block, place = slots(blocks, len(request["prompt"]))
        for pages, layer in zip(node.layers, output.past_key_values.layers, strict=True):
            pages[:, block, place] = torch.cat([layer.keys, layer.values]).transpose(1, 2)

        # No synchronising: on a GPU the write follows the current stream. The first token rides on its notification.
        first_token = json.dumps(int(output.logits[0, -1].argmax())).encode()
        node.cache.write(decoder, bytes.fromhex(request["cache"]), blocks, request["blocks"], notify=first_token).wait()


@torch.no_grad()
def decode(options: argparse.Namespace, engine: railyard.Engine) -> None:
    node, tokenizer = Node(engine, options.model), AutoTokenizer.from_pretrained(options.model)
    prompt = tokenizer.encode(options.prompt)
    blocks = allocate(len(prompt))

    prefiller = engine.accept(timeout=WAIT_SECONDS)
    # Once the lease is revoked, not even a late prefiller can touch blocks that have gone to another request.
    with node.cache.lease("w") as lease:
        prefiller.notify(json.dumps({"prompt": prompt, "blocks": blocks, "cache": lease.descriptor.hex()}).encode())
        tokens = [next_message(engine)]

    past = DynamicCache()
    block, place = slots(blocks, len(prompt))
    for index, pages in enumerate(node.layers):
        keys, values = pages[:, block, place].transpose(1, 2).split(1)
        past.update(keys, values, index)
    while len(tokens) < options.tokens and tokens[-1] != tokenizer.eos_token_id:
        tokens.append(int(node.model(node.batch(tokens[-1:]), past_key_values=past).logits[0, -1].argmax()))

    print(f"{options.prompt} >>{tokenizer.decode(tokens)}")
    alone = node.model.generate(node.batch(prompt), max_new_tokens=options.tokens, do_sample=False)[0, len(prompt) :]
    if tokens != alone.tolist():
        sys.exit(f"one process alone generates other tokens: {tokenizer.decode(alone)}")
    print(f"{len(tokens)} tokens, decoded on {node.device} from {len(blocks)} transferred blocks, equal one process's")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    role = parser.add_mutually_exclusive_group()
    role.add_argument("--decode", action="store_true", help="only decode, and wait for a prefiller")
    role.add_argument("--prefill", metavar="TICKET", help="only prefill, for that decoder")
    parser.add_argument("--model", default="distilbert/distilgpt2", help="a name on Hugging Face, or a folder")
    parser.add_argument("--prompt", default=PROMPT)
    parser.add_argument("--tokens", type=int, default=20, help="how many to generate")
    parser.add_argument("--listen", help="host:port (default: every address, on a free port)")
    options = parser.parse_args()
    if options.prefill:
        prefill(options, options.prefill)
        return
    with railyard.Engine(name="decoder", listen=options.listen) as engine:
        if options.decode:
            print(f"on the other machine, run this with --prefill '{engine.address}'", flush=True)
            decode(options, engine)
            return
        child = multiprocessing.get_context("spawn").Process(
            target=prefill, args=(options, engine.address), daemon=True
        )
        child.start()
        decode(options, engine)
        child.join()
        sys.exit(child.exitcode)


if __name__ == "__main__":
    main()
