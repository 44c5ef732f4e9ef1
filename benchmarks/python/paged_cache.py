"""A Llama-3-8B-shaped paged cache (32 layers, 8,192 tokens, 1 GiB) in shuffled blocks, beside the same bytes whole."""

from statistics import median

import harness
import numpy

import railyard.kv

LAYERS = 32
BLOCKS = 512
SHAPE = (2, BLOCKS, 16, 8, 128)


def main() -> None:
    options = harness.parser(__doc__).parse_args()
    layers = [harness.random_array(SHAPE, options.mem) for _ in range(LAYERS)]
    here, there = (numpy.random.default_rng(seed).permutation(BLOCKS) for seed in range(2))
    with harness.target(options, LAYERS, SHAPE, "KBTHD") as target:
        cache = railyard.kv.PagedCache(target.peer.engine, layers, "KBTHD")
        whole, paged = [], []
        for _ in range(options.rounds):
            whole.append(harness.gbytes_per_s(lambda: target.peer.write(cache.region, target.region), 3, 1))
            paged.append(harness.gbytes_per_s(lambda: cache.write(target.peer, target.cache, here, there), 3, 1))
        target.check([layer[:, here[there.argsort()]] for layer in layers])
        print(f"contiguous {harness.spread(whole)} GB/s, paged {harness.spread(paged)} GB/s")
        print(f"paged, over {target.peer.stats()['transport']}: {median(paged) / median(whole):.1%} of contiguous")


if __name__ == "__main__":
    main()
