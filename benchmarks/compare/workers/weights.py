"""A weight sync: one side publishes a state dict again and again, and the other pulls it."""

from __future__ import annotations

import statistics
import time

import torch

import railyard
from railyard.weights import publish, pull

from .job import Job
from .tensors import bytes_of

TENSORS = 64


def main() -> None:
    job = Job()
    work = job.work
    weights = bytes_of(work.data, work.size).to("cuda" if work.mem == "cuda" else "cpu")
    held = weights if job.sender else torch.zeros_like(weights)
    state = {f"layers.{n}.weight": part for n, part in enumerate(held.view(torch.bfloat16).chunk(TENSORS))}
    engine = railyard.Engine(transport="tcp", rails=",".join(job.choices["devices"]))
    if job.sender:
        while True:
            with publish(engine, state) as offer:
                job.swap(offer.address)
                if figures := job.swap():
                    job.finish(figures)

    pulls: list[float] = []
    while True:
        held.zero_()
        address = job.swap()
        start = time.perf_counter()
        pull(engine, [address], state, timeout=60)
        pulls.append(time.perf_counter() - start)
        if not torch.equal(held, weights):
            raise SystemExit("wrong data arrived")
        if len(pulls) > 3 and sum(pulls) >= work.seconds:
            break
        job.swap()
    (peer,) = engine.stats()["peers"]
    rates = {"GB/s": work.size / statistics.median(pulls[1:]) / 1e9, "first GB/s": work.size / pulls[0] / 1e9}
    job.swap(rates | {"factor": peer["bytes_received"] / peer["wire_bytes_received"]})
    job.finish({})


if __name__ == "__main__":
    main()
