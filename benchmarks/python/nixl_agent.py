"""railyard.nixl.Agent beside railyard.kv and, if it is installed, NIXL through the same calls.

It moves the cache of paged_cache.py (1 GiB, in shuffled blocks of 32 KiB) between two processes, and times the posting
of 100,000 prepared blocks of 4 KiB. NIXL gets the fastest of several settings of UCX over TCP.
"""

import argparse
import gc
import importlib
import importlib.util
import multiprocessing
import os
import time
from collections.abc import Callable
from multiprocessing.connection import Connection
from statistics import median
from typing import Any

import harness
import numpy
from paged_cache import BLOCKS, LAYERS, SHAPE

import railyard
import railyard.kv
import railyard.nixl

BLOCK_BYTES, SMALL_BYTES, POSTED_BLOCKS = 32 << 10, 4 << 10, 100_000
LAYER_BYTES = 2 * BLOCKS * BLOCK_BYTES
Setting = dict[str, str] | None  # None stands for railyard.
NIXL_SETTINGS = [
    {"segment": "8K"},
    {"segment": "1M", "ucx_error_handling_mode": "none"},
    {"segment": "1M", "ucx_error_handling_mode": "none", "polls": "yes"},
    {"segment": "64K", "ucx_error_handling_mode": "none", "polls": "yes"},
    {"segment": "1M", "ucx_error_handling_mode": "none", "num_threads": "4"},
]


class Side:
    """One process's cache, and its current agent."""

    def __init__(self, options: argparse.Namespace) -> None:
        self.options = options
        self.layers = [harness.random_array(SHAPE, options.mem) for _ in range(LAYERS)]
        self.addresses = [layer.data_ptr() if options.mem == "cuda" else layer.ctypes.data for layer in self.layers]
        self.kind = "VRAM" if options.mem == "cuda" else "DRAM"
        self.engine = railyard.Engine(transport=options.transport)
        self.cache = railyard.kv.PagedCache(self.engine, self.layers)
        self.agent: Any = None

    def introduce(self) -> tuple[str, bytes]:
        return self.engine.address, self.cache.descriptor

    def start_agent(self, setting: Setting, posts: bool) -> tuple[bytes, list[int]]:
        self.agent = None
        gc.collect()
        name = f"{os.getpid()}-{time.monotonic_ns()}"
        if setting is None:
            self.agent = railyard.nixl.Agent(name, transport=self.options.transport)
        else:
            os.environ.update(UCX_TLS="tcp,cuda_copy" if self.kind == "VRAM" else "tcp", UCX_NET_DEVICES="lo")
            os.environ.update(UCX_TCP_TX_SEG_SIZE=setting["segment"], UCX_TCP_RX_SEG_SIZE=setting["segment"])
            nixl = importlib.import_module("nixl")
            in_background = not (posts and "polls" in setting)
            self.agent = nixl.nixl_agent(name, nixl.nixl_agent_config(enable_prog_thread=in_background, backends=[]))
            self.agent.create_backend("UCX", {key: setting[key] for key in setting.keys() - {"segment", "polls"}})
        self.agent.register_memory([(address, LAYER_BYTES, 0, "") for address in self.addresses], self.kind)
        return self.agent.get_agent_metadata(), self.addresses

    def clear(self) -> None:
        for layer in self.layers:
            layer[...] = 0
        harness.digest([self.layers[0][0, 0]])  # It waits for the GPU.

    def digest(self) -> str:
        return harness.digest(self.layers)


def serve(pipe: Connection, options: argparse.Namespace) -> None:
    side = Side(options)
    while call := pipe.recv():
        pipe.send(getattr(side, call[0])(*call[1:]))


class Link:
    """New agents on both sides, with lists of large and of small blocks."""

    def __init__(self, side: Side, ask: Callable[..., Any], setting: Setting) -> None:
        metadata, theirs = ask("start_agent", setting, False)
        side.start_agent(setting, True)
        self._agent, self._spins = side.agent, setting is not None
        other = side.agent.add_remote_agent(metadata)

        def prepare(name: str, addresses: list[int], size: int) -> Any:
            rows = [(address, size, 0, size, LAYER_BYTES // size) for address in addresses]
            return side.agent.prep_xfer_dlist(name, numpy.array(rows, numpy.uint64), side.kind)

        self._lists = {
            size: (prepare("NIXL_INIT_AGENT", side.addresses, size), prepare(other, theirs, size))
            for size in (BLOCK_BYTES, SMALL_BYTES)
        }

    def move(self, operation: str, size: int, here: Any, there: Any) -> tuple[float, float]:
        """The seconds until it was posted, and until it was done."""
        agent, (local, remote), began = self._agent, self._lists[size], time.perf_counter()
        handle = agent.make_prepped_xfer(operation, local, here, remote, there)
        state, posted = agent.transfer(handle), time.perf_counter()
        while state == "PROC":
            if not self._spins:  # NIXL may need the polls to make progress.
                time.sleep(1e-4)
            state = agent.check_xfer_state(handle)
        done = time.perf_counter()
        if state != "DONE":
            raise SystemExit("a transfer failed")
        agent.release_xfer_handle(handle)
        return posted - began, done - began


def in_every_layer(blocks: Any, layers: int, pool: int) -> Any:
    return (numpy.arange(layers)[:, None] * pool + blocks).ravel().astype(numpy.int32)


def time_posting(name: str, link: Link, rounds: int, operations: tuple[str, ...]) -> None:
    pool, random = LAYER_BYTES // SMALL_BYTES, numpy.random.default_rng(0)
    orders = {
        "the same shuffled blocks of each layer": [
            in_every_layer(random.permutation(pool)[: POSTED_BLOCKS // LAYERS], LAYERS, pool) for _ in range(2)
        ],
        "shuffled across layers": [random.permutation(LAYERS * pool)[:POSTED_BLOCKS].astype("i4") for _ in range(2)],
    }
    for order, (here, there) in list(orders.items())[: len(operations)]:
        for operation in operations:
            posted, done = zip(*(link.move(operation, SMALL_BYTES, here, there) for _ in range(rounds)), strict=True)
            print(
                f"{name}: {operation} of {len(here):,} blocks, {order}: "
                f"posted in {harness.spread(1e6 * each for each in posted)} µs, "
                f"done in {harness.spread(1e3 * each for each in done)} ms"
            )


def main() -> None:
    options = harness.parser(__doc__).parse_args()
    if why_not := harness.isolate():
        raise SystemExit(why_not)
    pipe, other_end = multiprocessing.Pipe()
    multiprocessing.get_context("spawn").Process(target=serve, args=(other_end, options), daemon=True).start()
    other_end.close()

    def ask(*call: object) -> Any:
        pipe.send(call)
        return pipe.recv()

    side = Side(options)
    here, there = (numpy.random.default_rng(seed).permutation(BLOCKS) for seed in range(2))
    indices = [in_every_layer(blocks, 2 * LAYERS, BLOCKS) for blocks in (here, there)]
    expected = harness.digest([layer[:, here[there.argsort()]] for layer in side.layers])
    gigabytes = LAYERS * LAYER_BYTES / 1e9

    def rate(link: Link, transfers: int = 1) -> float:
        return transfers * gigabytes / sum(link.move("WRITE", BLOCK_BYTES, *indices)[1] for _ in range(transfers))

    def check(link: Link) -> None:
        ask("clear")
        rate(link)
        if ask("digest") != expected:
            raise SystemExit("the target holds wrong bytes")

    ticket, descriptor = ask("introduce")
    peer, link = side.engine.connect(ticket), Link(side, ask, None)
    check(link)
    by_kv, by_agent = [], []
    for _ in range(options.rounds):
        by_kv.append(harness.gbytes_per_s(lambda: side.cache.write(peer, descriptor, here, there), 3, 1))
        rate(link)
        by_agent.append(rate(link, 3))
    ours = median(by_agent)
    print(f"railyard.kv: {harness.spread(by_kv)} GB/s")
    print(f"the agent: {harness.spread(by_agent)} GB/s, {ours / median(by_kv):.1%} of that")
    time_posting("the agent", link, options.rounds, ("WRITE", "READ"))

    if importlib.util.find_spec("nixl"):
        expected = harness.digest([layer[:, here[there.argsort()]] for layer in side.layers])  # The reads changed it.
        tried = []
        for setting in NIXL_SETTINGS:
            del link
            link = Link(side, ask, setting)
            link.move("WRITE", BLOCK_BYTES, *(blocks[:BLOCKS] for blocks in indices))
            tried.append(rate(link))
            print(f"NIXL with {setting}: {tried[-1]:.2f} GB/s")
        del link
        link = Link(side, ask, NIXL_SETTINGS[tried.index(max(tried))])
        check(link)
        theirs = [rate(link) for _ in range(3)]
        print(f"NIXL, tuned: {harness.spread(theirs)} GB/s; the agent is {ours / median(theirs):.1f} times as fast")
        time_posting("NIXL", link, 3, ("WRITE",))
    pipe.send(None)


if __name__ == "__main__":
    main()
