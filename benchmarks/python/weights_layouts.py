"""pull() of awkward layouts beside the same bytes as one tensor, from other processes over loopback.

small: 20,000 tensors of 4 KiB.
reshard: a state dict that two publishers hold by rows, to the two halves that tensor parallelism wants: rows of some
    tensors, and columns of others. With --cast it is also pulled from publishers that hold it in float32.

The tensors are published afresh for each pull, as after a training step. The first pull of a set of tensors also plans
it, and is shown apart. The ceiling is Peer.read() of the same bytes in one span from each publisher.
"""

import argparse
import contextlib
import multiprocessing
import time
from collections.abc import Iterator, Sequence
from multiprocessing.connection import Connection
from statistics import median
from typing import Any, NamedTuple

import harness
import torch

import railyard
from railyard.weights import Shard, publish, pull

SMALL_TENSORS, SMALL_ELEMENTS = 20_000, 2048
ROWS, COLUMNS = 4096, 8192
WAIT_SECONDS = 60


def large_count(options: argparse.Namespace) -> int:
    return max(2, round(float(options.gigabytes) * 1e9 / (2 * ROWS * COLUMNS) / 2) * 2)


def pattern(shape: tuple[int, ...], options: argparse.Namespace) -> torch.Tensor:
    """The same in every process. Tensor number n holds it plus n % 64, which bfloat16 keeps exactly."""
    numbers = torch.randint(1, 128, shape, generator=torch.Generator().manual_seed(0), dtype=torch.uint8)
    return numbers.to("cuda" if options.mem == "cuda" else "cpu", torch.bfloat16)


def settle(options: argparse.Namespace) -> None:
    """Leaves PyTorch no cached GPU memory, in which a buffer could be made unseen."""
    if options.mem == "cuda":
        torch.cuda.synchronize()
        torch.cuda.empty_cache()


def gpu_bytes_in_use(options: argparse.Namespace) -> int:
    """On the whole GPU, so by the publishers and the puller together."""
    free_bytes, total_bytes = torch.cuda.mem_get_info() if options.mem == "cuda" else (0, 0)
    return total_bytes - free_bytes


def sources(options: argparse.Namespace, rank: int) -> tuple[torch.Tensor, dict[str, dict[str, Any]]]:
    """A publisher's share of the bytes as one tensor, and what it offers for each contestant."""
    if options.case == "small":
        base = pattern((SMALL_ELEMENTS,), options)
        tensors = {f"layers.{n}.weight": base + n % 64 for n in range(SMALL_TENSORS)}
        flat = torch.cat(list(tensors.values()))
        return flat, {"one tensor": {"whole": flat}, "small": tensors}
    base = pattern((ROWS, COLUMNS), options).chunk(2)[rank]
    stack = base.new_empty((large_count(options), *base.shape))
    for number, rows in enumerate(stack):
        torch.add(base, number % 64, out=rows)
    flat = stack.view(-1)
    offered = {"one tensor": {"whole": Shard(flat, (2 * len(flat),), (rank * len(flat),))}}
    for name, held in {"reshard": stack, **({"cast": stack.float()} if options.cast else {})}.items():
        offered[name] = {f"w{n}": Shard(rows, (ROWS, COLUMNS), (rank * ROWS // 2, 0)) for n, rows in enumerate(held)}
    return flat, offered


def serve(pipe: Connection, options: argparse.Namespace, rank: int) -> None:
    flat, offered = sources(options, rank)
    settle(options)
    pipe.send(None)
    pipe.recv()
    with railyard.Engine(listen="127.0.0.1", transport=options.transport) as engine, engine.register(flat) as region:
        pipe.send((engine.address, region.descriptor))
        while name := pipe.recv():
            with publish(engine, offered[name]) as offer:
                pipe.send(offer.address)
                pipe.recv()
            pipe.send(None)


@contextlib.contextmanager
def publishers(options: argparse.Namespace, count: int) -> Iterator[list[Connection]]:
    context, pipes, children = multiprocessing.get_context("spawn"), [], []
    for rank in range(count):
        pipe, other_end = multiprocessing.Pipe()
        children.append(context.Process(target=serve, args=(other_end, options, rank), daemon=True))
        children[-1].start()
        other_end.close()
        pipes.append(pipe)
    yield pipes
    for pipe, child in zip(pipes, children, strict=True):
        pipe.send(None)
        child.join()


def ask(pipes: Sequence[Connection], word: str | None = None) -> list[Any]:
    for pipe in pipes:
        pipe.send(word)
    return [pipe.recv() for pipe in pipes]


class Targets(NamedTuple):
    whole: torch.Tensor
    pulls: list[dict[str, Any]]
    """The tensors of each pull of the awkward layout."""
    expected: list[tuple[torch.Tensor, torch.Tensor, int]]
    """Each of their arrays, with its part of the pattern and the number that is added to that."""


def targets(options: argparse.Namespace) -> Targets:
    if options.case == "small":
        base = pattern((SMALL_ELEMENTS,), options)
        tensors = {f"layers.{n}.weight": torch.zeros_like(base) for n in range(SMALL_TENSORS)}
        expected = [(tensor, base, n % 64) for n, tensor in enumerate(tensors.values())]
        return Targets(base.new_zeros(SMALL_TENSORS * SMALL_ELEMENTS), [tensors], expected)
    base, count = pattern((ROWS, COLUMNS), options), large_count(options)
    made = Targets(base.new_zeros(count * ROWS * COLUMNS), [{}, {}], [])
    for rank, half in enumerate(made.whole.view(2, count, -1)):
        for number, memory in enumerate(half):
            axis = int(number % 3 == 2)  # By columns, as the down projection is beside the gate and the up projection.
            part = base.chunk(2, dim=axis)[rank]
            offset = (0, rank * COLUMNS // 2) if axis else (rank * ROWS // 2, 0)
            made.pulls[rank][f"w{number}"] = Shard(array := memory.view(part.shape), base.shape, offset)
            made.expected.append((array, part, number % 64))
    return made


def main() -> None:
    parser = harness.parser(__doc__)
    parser.add_argument("case", choices=["small", "reshard"])
    parser.add_argument("--gigabytes", type=float, default=8, help="of the resharded state dict")
    parser.add_argument("--cast", action="store_true")
    options = parser.parse_args()
    names = ["one tensor", options.case, *["cast"] * (options.cast and options.case == "reshard")]
    with contextlib.ExitStack() as stack:
        pipes = stack.enter_context(publishers(options, 1 if options.case == "small" else 2))
        whole, pulls, expected = targets(options)
        settle(options)
        for pipe in pipes:
            pipe.recv()
        gpu_bytes_before, extra_bytes = gpu_bytes_in_use(options), 0
        engine = stack.enter_context(railyard.Engine(listen="127.0.0.1", transport=options.transport))
        remotes = [(engine.connect(ticket), descriptor) for ticket, descriptor in ask(pipes)]
        regions = [engine.register(share) for share in whole.chunk(len(pipes))]

        def read_seconds() -> float:
            began = time.perf_counter()
            for read in [peer.read(region, remote) for (peer, remote), region in zip(remotes, regions, strict=True)]:
                read.wait(WAIT_SECONDS)
            return time.perf_counter() - began

        def publish_and_pull_seconds(name: str) -> tuple[float, float]:
            nonlocal extra_bytes
            began = time.perf_counter()
            addresses = ask(pipes, name)
            published = time.perf_counter()
            for tensors in [{"whole": whole}] if name == "one tensor" else pulls:
                pull(engine, addresses, tensors, timeout=WAIT_SECONDS)
            pulled = time.perf_counter()
            extra_bytes = max(extra_bytes, gpu_bytes_in_use(options) - gpu_bytes_before)
            ask(pipes)
            return published - began, pulled - published

        read_seconds()  # This opens the channels.
        first = {name: publish_and_pull_seconds(name)[1] for name in names}
        rounds = [
            (read_seconds(), {name: publish_and_pull_seconds(name) for name in names}) for _ in range(options.rounds)
        ]
        shown_extra_bytes = extra_bytes  # Checking takes memory of its own.
        for name in names[1:]:
            for array, _, _ in expected:
                array.zero_()
            publish_and_pull_seconds(name)
            if not all(torch.equal(array, part + number) for array, part, number in expected):
                raise SystemExit(f"{name}: the puller holds wrong bytes")

    ceiling = median(seconds for seconds, _ in rounds)
    medians = {name: [median(taken[name][step] for _, taken in rounds) for step in (0, 1)] for name in names}
    gigabytes = whole.nbytes / 1e9
    print(f"{gigabytes * 1e3:.0f} MB by Peer.read: {harness.spread(gigabytes / seconds for seconds, _ in rounds)} GB/s")
    for name, (publishing, pulling) in medians.items():
        rate = harness.spread(gigabytes / taken[name][1] for _, taken in rounds)
        print(
            f"{name}: {rate} GB/s, {medians['one tensor'][1] / pulling:.0%} of one tensor,"
            f" {ceiling / pulling:.0%} of Peer.read; publish {publishing * 1e3:.1f} ms, pull {pulling * 1e3:.1f} ms,"
            f" the first pull {first[name] * 1e3:.0f} ms"
        )
    if options.mem == "cuda":
        print(f"extra GPU memory, of all processes together: {shown_extra_bytes / 2**20:.0f} MiB")


if __name__ == "__main__":
    main()
