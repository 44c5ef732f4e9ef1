"""What the Python benchmarks share: options, memory, the form of a figure, and a second process to write to."""

import argparse
import contextlib
import hashlib
import multiprocessing
import sys
import time
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NamedTuple

import numpy

import railyard
import railyard.kv

sys.path.append(str(Path(__file__).resolve().parents[1]))
from compare.isolation import isolate as isolate
from compare.report import spread as spread

Shape = tuple[int, ...]


def parser(description: str | None) -> argparse.ArgumentParser:
    options = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    options.add_argument("--mem", choices=["host", "cuda"], default="host")
    options.add_argument("--transport", default="tcp")
    options.add_argument("--rounds", type=int, default=5, help="the contestants take turns, and medians are shown")
    return options


def random_array(shape: Shape, mem: str) -> Any:
    """Of 16-bit values."""
    if mem == "host":
        return numpy.random.default_rng().integers(1, 1 << 15, shape, numpy.int16)
    import torch

    tensor = torch.randint(1, 1 << 15, shape, dtype=torch.int16, device="cuda")
    torch.cuda.synchronize()
    return tensor


def digest(arrays: list[Any]) -> str:
    state = hashlib.sha1()
    for array in arrays:
        state.update(numpy.ascontiguousarray(array.cpu() if hasattr(array, "cpu") else array).data)
    return state.hexdigest()


def gbytes_per_s(start: Callable[[], railyard.Transfer], iterations: int, warmup: int) -> float:
    for _ in range(warmup):
        start().wait()
    began, moved_bytes = time.perf_counter(), 0
    for _ in range(iterations):
        transfer = start()
        transfer.wait()
        moved_bytes += transfer.nbytes
    return moved_bytes / (time.perf_counter() - began) / 1e9


class Target(NamedTuple):
    """Layers in another process, registered both as a region and as a paged cache."""

    peer: railyard.Peer
    region: bytes
    cache: bytes
    pipe: Connection

    def check(self, expected: list[Any]) -> None:
        self.pipe.send("digest")
        if self.pipe.recv() != digest(expected):
            raise SystemExit("the target holds wrong bytes")


def serve(pipe: Connection, options: argparse.Namespace, count: int, shape: Shape, axes: str) -> None:
    layers = [random_array(shape, options.mem) for _ in range(count)]
    with railyard.Engine(listen="127.0.0.1", transport=options.transport) as engine:
        cache = railyard.kv.PagedCache(engine, layers, axes)
        pipe.send((engine.address, cache.region.descriptor, cache.descriptor))
        while pipe.recv():
            pipe.send(digest(layers))


@contextlib.contextmanager
def target(options: argparse.Namespace, count: int, shape: Shape, axes: str) -> Iterator[Target]:
    pipe, other_end = multiprocessing.Pipe()
    arguments = (other_end, options, count, shape, axes)
    child = multiprocessing.get_context("spawn").Process(target=serve, args=arguments, daemon=True)
    child.start()
    other_end.close()
    ticket, region, cache = pipe.recv()
    with railyard.Engine(listen="127.0.0.1", transport=options.transport) as engine:
        yield Target(engine.connect(ticket), region, cache, pipe)
    pipe.send(None)
    child.join()
