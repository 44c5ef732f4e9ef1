"""A matrix product loop, alone and while the same process sends GPU memory to a peer's host memory at a set rate."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch

import railyard

from .job import Job
from .tensors import bytes_of

TARGET_BYTES_PER_SECOND = 5e9
ORDER = 8192


def products_per_second(matrix: torch.Tensor, seconds: float) -> float:
    product = torch.empty_like(matrix)
    count, start = 0, time.perf_counter()
    while time.perf_counter() - start < seconds:
        for _ in range(16):
            torch.matmul(matrix, matrix, out=product)
        torch.cuda.current_stream().synchronize()
        count += 16
    return count / (time.perf_counter() - start)


def paced_bytes_per_second(write: Callable[[], object], size: int, over: threading.Event) -> float:
    sent, start = 0, time.perf_counter()
    while not over.wait(max(0.0, start + sent / TARGET_BYTES_PER_SECOND - time.perf_counter())):
        write()
        sent += size
    return sent / (time.perf_counter() - start)


def main() -> None:
    job = Job()
    work = job.work
    data = bytes_of(work.data, work.size)
    engine = railyard.Engine(transport="tcp", listen=job.choices["address"])
    if not job.sender:
        landed = ~data
        region = engine.register(landed)
        job.swap((engine.address, region.descriptor))
        job.swap()
        job.swap(torch.equal(landed, data))
        job.finish({})

    ticket, descriptor = job.swap()
    peer, region = engine.connect(ticket), engine.register(data.cuda())
    cuda: Any = torch.cuda
    matrix = torch.randn(ORDER, ORDER, dtype=torch.bfloat16, device="cuda")
    idle_stream = cuda.Stream()  # on the products' stream, each transfer would wait for them

    def write() -> None:
        peer.write(region, descriptor, stream=idle_stream).wait()

    write()
    products_per_second(matrix, 1)  # until the clocks have settled
    before = products_per_second(matrix, work.seconds / 2)
    over = threading.Event()
    with ThreadPoolExecutor(1) as pool:
        sending = pool.submit(paced_bytes_per_second, write, work.size, over)
        try:
            beside = products_per_second(matrix, work.seconds)
        finally:
            over.set()
    alone = (before + products_per_second(matrix, work.seconds / 2)) / 2
    job.swap()
    if not job.swap():
        raise SystemExit("wrong data arrived")
    stats = peer.stats()
    factor = stats["bytes_sent"] / stats["wire_bytes_sent"]
    job.finish({"GB/s": sending.result() / 1e9, "factor": factor, "slowed %": 100 * (1 - beside / alone)})


if __name__ == "__main__":
    main()
