"""dist.send between two processes over loopback TCP, with only the back end changed.

GPU memory is compared with NCCL, on its defaults and tuned, and host memory with gloo.
"""

import argparse
import os
import socket
import time
from statistics import median

import harness
import torch
import torch.distributed as dist
import torch.multiprocessing

import railyard.torch  # noqa: F401

MIB = 1 << 20
ROUND_MIB = 2048  # for each size
NCCL_TUNING = {
    "NCCL_SOCKET_NTHREADS": "8",
    "NCCL_NSOCKS_PERTHREAD": "1",
    "NCCL_BUFFSIZE": "67108864",
    "NCCL_P2P_NET_CHUNKSIZE": "4194304",
}


def run_rank(rank: int, options: argparse.Namespace, name: str, port: int, rates: torch.Tensor) -> None:
    # With different host ids NCCL uses the network, and lets the two ranks share a GPU.
    os.environ.update(NCCL_HOSTID=f"host{rank}", NCCL_SOCKET_IFNAME="lo", GLOO_SOCKET_IFNAME="lo")
    os.environ.update(NCCL_TUNING if name == "tuned nccl" else {}, RAILYARD_TRANSPORT=options.transport)
    dist.init_process_group(name.split()[-1], init_method=f"tcp://127.0.0.1:{port}", rank=rank, world_size=2)
    for index, mib in enumerate(options.mib):
        rate = gbytes_per_s(rank, mib, "cpu" if options.mem == "host" else "cuda")
        if rank:
            rates[index] = rate
    dist.destroy_process_group()


def gbytes_per_s(rank: int, mib: int, device: str) -> float:
    generator = torch.Generator(device).manual_seed(0)
    data = torch.randint(1, 256, (mib * MIB,), dtype=torch.uint8, device=device, generator=generator)
    tensor = torch.zeros_like(data) if rank else data
    iterations = min(max(ROUND_MIB // mib, 4), 400)
    for iteration in range(-1 - iterations // 4, iterations):
        if iteration == 0:
            began = time.perf_counter()
        if rank:
            dist.recv(tensor, 0)
        else:
            dist.send(tensor, 1)
        if tensor.is_cuda:
            torch.cuda.synchronize()
    seconds = time.perf_counter() - began
    if not torch.equal(tensor, data):
        raise SystemExit(f"{dist.get_backend()} delivered wrong bytes")
    return iterations * tensor.nbytes / seconds / 1e9


def measure(options: argparse.Namespace, name: str) -> list[float]:
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    rates = torch.zeros(len(options.mib))
    torch.multiprocessing.start_processes(run_rank, (options, name, port, rates), 2, start_method="forkserver")  # type: ignore[attr-defined, no-untyped-call]
    return rates.tolist()


def main() -> None:
    parser = harness.parser(__doc__)
    parser.add_argument("--mib", type=int, nargs="+", default=[64], help="the sizes")
    parser.add_argument("--tuned-only", action="store_true", help="leave out NCCL's defaults, which take long")
    options = parser.parse_args()
    torch.multiprocessing.set_forkserver_preload(["torch"])
    rivals = ["gloo"] if options.mem == "host" else ["tuned nccl"] if options.tuned_only else ["tuned nccl", "nccl"]
    rounds = [{name: measure(options, name) for name in ("railyard", *rivals)} for _ in range(options.rounds)]
    for index, mib in enumerate(options.mib):
        rates = {name: [one[name][index] for one in rounds] for name in rounds[0]}
        for name, runs in rates.items():
            ratio = f"; railyard is {median(rates['railyard']) / median(runs):.2f} times that" if name in rivals else ""
            print(f"{mib} MiB, {name}: {harness.spread(runs)} GB/s{ratio}")


if __name__ == "__main__":
    main()
