"""One rank of an NCCL job. It runs the function that the work names, and every result is checked."""

from __future__ import annotations

import json
import os
import statistics
import struct
import sys
import time
import zlib
from collections.abc import Callable
from pathlib import Path

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

from ..work import KIB, MIB, Figures
from .tensors import bytes_of

ORDERS = json.loads(sys.argv[1])
RANK: int = ORDERS["rank"]
RANKS: int = ORDERS["ranks"]
DEVICE = torch.device("cuda:0")

WARM_UP_STEPS = 3
TRAINING_STEPS_A_SECOND = 20
CHECKED_BYTES = (8, 4 * KIB + 4, 64 * KIB, MIB + 12, 16 * MIB, 256 * MIB)


def expect(name: str, found: torch.Tensor, wanted: torch.Tensor) -> None:
    if not torch.equal(found, wanted):
        raise RuntimeError(f"wrong data from {name} of {found.nbytes} bytes")


def time_steps() -> list[float]:
    """The seconds that each all-reduce took. Its last element tells every rank when rank 0 has had enough."""
    base = torch.arange(ORDERS["size"] // 4, device=DEVICE, dtype=torch.int32)
    steps: list[float] = []
    while True:
        tensor = base * (RANK + 1) + len(steps)
        tensor[-1] = RANK == 0 and len(steps) >= WARM_UP_STEPS + 4 and sum(steps[WARM_UP_STEPS:]) >= ORDERS["seconds"]
        torch.cuda.synchronize()
        start = time.perf_counter()
        dist.all_reduce(tensor)
        torch.cuda.synchronize()
        took = time.perf_counter() - start
        expect("all-reduce", tensor[:-1], base[:-1] * (RANKS * (RANKS + 1) // 2) + RANKS * len(steps))
        steps.append(took)
        if tensor[-1]:
            return steps[WARM_UP_STEPS:]


def all_reduce() -> Figures:
    steps = time_steps()
    return {"GB/s": ORDERS["size"] / statistics.median(steps) / 1e9, "late ms": (max(steps) - min(steps)) * 1e3}


def all_reduce_gradients() -> Figures:
    """Two ranks hold different parts of a real model's gradients. The sum of two does not depend on their order."""
    gradients = bytes_of(ORDERS["data"], ORDERS["size"]).to(DEVICE).view(torch.bfloat16)
    held = (gradients, gradients.roll(len(gradients) // 7))
    total = held[0] + held[1]
    steps: list[float] = []
    enough = torch.zeros(1, device=DEVICE)
    while not enough:
        tensor = held[RANK].clone()
        enough.fill_(len(steps) >= WARM_UP_STEPS + 4 and sum(steps[WARM_UP_STEPS:]) >= ORDERS["seconds"])
        dist.broadcast(enough, 0)
        torch.cuda.synchronize()
        start = time.perf_counter()
        dist.all_reduce(tensor)
        torch.cuda.synchronize()
        steps.append(time.perf_counter() - start)
        expect("all-reduce", tensor, total)
    return {"GB/s": ORDERS["size"] / statistics.median(steps[WARM_UP_STEPS:]) / 1e9}


def check_collectives(group: dist.ProcessGroup, count: int, salt: int) -> int:
    """Each on `count` numbers a rank, or as near to that as divides among the ranks. Returns how many it checked."""
    share = max(count // RANKS, 1)
    ranks = range(RANKS)

    def of(rank: int, length: int) -> torch.Tensor:
        return torch.arange(length, device=DEVICE, dtype=torch.int32) * (rank + 1) + salt

    def total(length: int) -> torch.Tensor:
        return of(RANKS * (RANKS + 1) // 2 - 1, length) + (RANKS - 1) * salt

    def empty(length: int) -> torch.Tensor:
        return torch.full((length,), -1, device=DEVICE, dtype=torch.int32)

    reduced, gathered, scattered = of(RANK, count), empty(share * RANKS), empty(share)
    exchanged, received = empty(share * RANKS), empty(count)
    sources = (of(RANK, share), of(RANK, share * RANKS), of(RANK, count))
    after, before = (RANK + 1) % RANKS, (RANK - 1) % RANKS
    dist.all_reduce(reduced, group=group)
    dist.all_gather_into_tensor(gathered, sources[0], group=group)
    dist.reduce_scatter_tensor(scattered, sources[1], group=group)
    dist.all_to_all_single(exchanged, sources[1], group=group)
    ring = [dist.P2POp(dist.isend, sources[2], after, group), dist.P2POp(dist.irecv, received, before, group)]
    for request in dist.batch_isend_irecv(ring):
        request.wait()

    own = slice(RANK * share, (RANK + 1) * share)
    outcomes = {
        "all-reduce": (reduced, total(count)),
        "all-gather": (gathered, torch.cat([of(rank, share) for rank in ranks])),
        "reduce-scatter": (scattered, total(share * RANKS)[own]),
        "all-to-all": (exchanged, torch.cat([of(rank, share * RANKS)[own] for rank in ranks])),
        "send and receive": (received, of(before, count)),
    }
    for name, (found, wanted) in outcomes.items():
        expect(name, found, wanted)
    return len(outcomes)


def check() -> Figures:
    checked = 0
    for protocol in ("Simple", "LL128", "LL"):
        os.environ["NCCL_PROTO"] = protocol  # Each new communicator reads it.
        group = dist.new_group()
        for size in CHECKED_BYTES:
            checked += check_collectives(group, size // 4, salt=checked)
        dist.destroy_process_group(group)
    return {"checked": checked}


def trainer(wrap: Callable[[torch.nn.Module], torch.nn.Module]) -> Callable[[], float]:
    """A function that trains a small model for one step, on this rank's own batches, and returns the loss."""
    torch.manual_seed(0)
    layers = (torch.nn.Linear(256, 1024), torch.nn.Tanh(), torch.nn.Linear(1024, 256))
    model = wrap(torch.nn.Sequential(*layers).to(DEVICE))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.5)
    batches = torch.Generator(DEVICE).manual_seed(RANK)

    def step() -> float:
        batch = torch.randn(64, 256, device=DEVICE, generator=batches)
        loss = torch.nn.functional.mse_loss(model(batch), batch)
        torch.autograd.backward(loss)
        optimizer.step()
        optimizer.zero_grad()
        return loss.item()

    return step


def sharded(model: torch.nn.Module) -> torch.nn.Module:
    from torch.distributed.fsdp import fully_shard  # It takes seconds, which the other tasks are spared.

    fully_shard(model)
    return model


def train() -> Figures:
    """The two models take their steps in turn, at a fixed pace, so that both meet the fault and the healing."""
    trainers = {"DDP": trainer(DistributedDataParallel), "FSDP": trainer(sharded)}
    losses = {name: [step()] for name, step in trainers.items()}
    start = time.monotonic()
    for number in range(round(ORDERS["seconds"] * TRAINING_STEPS_A_SECOND)):
        time.sleep(max(0, start + number / TRAINING_STEPS_A_SECOND - time.monotonic()))
        for name, step in trainers.items():
            losses[name].append(step())
    figures: Figures = {}
    for name, series in losses.items():
        figures[f"{name} last loss"] = series[-1]
        figures[f"{name} losses' CRC"] = zlib.crc32(struct.pack(f"{len(series)}f", *series))
    return figures


def has_railyard_engine() -> bool:
    return any(name.read_text().startswith("ry-") for name in Path("/proc/self/task").glob("*/comm"))


def main() -> None:
    tasks = {"all_reduce": all_reduce, "through_fault": all_reduce, "check": check, "train": train}
    tasks["gradients"] = all_reduce_gradients
    if ORDERS["task"] == "check":
        # Ranks that share a GPU take turns of milliseconds, and on its default buffer LL moves 32 KiB in a turn.
        os.environ["NCCL_LL_BUFFSIZE"] = str(4 * MIB)
    dist.init_process_group("nccl", f"file://{ORDERS['store']}", rank=RANK, world_size=RANKS)
    dist.all_reduce(torch.zeros(1, device=DEVICE))
    torch.cuda.synchronize()
    if "NCCL_NET_PLUGIN" in os.environ and not has_railyard_engine():
        raise RuntimeError("NCCL has not taken the plugin")

    figures = tasks[ORDERS["task"]]()
    dist.destroy_process_group()
    print(f"\nfigures: {json.dumps(figures)}", flush=True)


if __name__ == "__main__":
    main()
