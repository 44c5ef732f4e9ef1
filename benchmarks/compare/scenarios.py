"""What is measured, and what railyard aims for in each case."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from . import collectives, libraries, programs
from .results import Goal, median, of, of_sum, same_as, times, worst
from .wire import FAULT_RUN_SECONDS
from .work import GIB, KIB, MIB, Contender, Work

PEERS: dict[str, Contender] = {
    "iperf3": programs.IPERF3,
    "ucx": programs.UCX,
    "nixl": libraries.NIXL,
    "mooncake": libraries.MOONCAKE,
    "nccl": libraries.NCCL,
    "gloo": libraries.GLOO,
    "memcpy": programs.MEMCPY,
    "sockets": collectives.SOCKETS,
    "tcp": collectives.BARE_TCP,
}


@dataclass(frozen=True)
class Scenario:
    about: str
    work: Work = field(default_factory=Work)
    mbits: tuple[int, ...] = ()  # each rail's rate; none for loopback
    peers: tuple[str, ...] = ()
    # More rows for railyard: each one's name, and the fields of the work that differ.
    variants: dict[str, dict[str, Any]] = field(default_factory=dict)
    shown: tuple[str, ...] = ("GB/s", "CPU s/GB")
    goals: tuple[Goal, ...] = ()
    fault: str = ""  # a command of tools/rails
    starved: bool = False
    railyard: Contender = programs.RAILYARD


HOST_PEERS = ("ucx", "nixl", "mooncake", "gloo")
GPU_PEERS = ("nccl", *HOST_PEERS)
EQUAL, UNEQUAL = (1000,) * 4, (2000, 1000, 500, 250)
FAST_EQUAL, FAST_UNEQUAL = (10000,) * 4, (20000, 10000, 5000, 2500)
ON_RAILS = ("GB/s", "CPU s/GB", "least share %")
GPU = Work(mem="cuda")

OPERATIONS: dict[str, dict[str, Any]] = {
    "read": {"options": ("--op", "read")},
    "send": {"options": ("--op", "send")},
    "640 MiB": {"size": 640 * MIB},
}
OPERATION_GOALS = tuple(of(f"railyard {name}", "railyard", 0.9) for name in OPERATIONS)


def failing(fault: str, about: str, pause_ms: float) -> Scenario:
    return Scenario(
        f"one of four rails of 1 Gb/s {about} for 2 s",
        Work(seconds=FAULT_RUN_SECONDS),
        EQUAL,
        ("ucx",),
        shown=("GB/s", "pause ms", "own pause ms", "healed s"),
        goals=(worst("pause ms", pause_ms), worst("own pause ms", pause_ms), worst("healed s", 5)),
        fault=fault,
    )


def all_reduce(rails: str, mbits: tuple[int, ...], *goals: Goal) -> Scenario:
    return Scenario(
        f"NCCL's all-reduce of 64 MiB over {rails}, on the plugin and on its own sockets",
        Work(mem="cuda", seconds=1, task="all_reduce"),
        mbits,
        ("sockets",),
        shown=("GB/s",),
        goals=goals,
        railyard=collectives.PLUGIN,
    )


NCCL_EQUAL, NCCL_UNEQUAL = (2500,) * 4, (5000, 2500, 1250, 625)

COMPRESSED = ("GB/s", "factor", "CPU s/GB")
ON, OFF = (("RAILYARD_COMPRESS", "on"),), (("RAILYARD_COMPRESS", "off"),)
ENCRYPTED = (("RAILYARD_ENCRYPT", "1"),)
UNCOMPRESSED: dict[str, dict[str, Any]] = {"off": {"variables": OFF}}
NO_LOSS = (of("railyard", "railyard off", 0.98),)

SIZES = {"8": 8, "4K": 4 * KIB, "64K": 64 * KIB, "1M": MIB, "4M": 4 * MIB, "16M": 16 * MIB, "256M": 256 * MIB}

SCENARIOS: dict[str, Scenario] = {
    "host": Scenario(
        "64 MiB of host memory over loopback TCP",
        peers=("iperf3", *HOST_PEERS),
        goals=(times(*HOST_PEERS, least=1.1),),
    ),
    "host-ops": Scenario(
        "the same as read, as send, and ten times as large", variants=OPERATIONS, goals=OPERATION_GOALS
    ),
    "host-blocks": Scenario(
        "64 MiB of host memory as shuffled 4 KiB blocks, over loopback TCP",
        Work(block=4 * KIB),
        peers=("nixl", "mooncake"),
        variants={"contiguous": {"block": 0}},
        shown=("GB/s", "CPU s/GB", "post ms"),
        goals=(of("railyard", "railyard contiguous", 0.8), times("nixl", least=2), times("mooncake", least=2)),
    ),
    "latency": Scenario(
        "8-byte send over loopback TCP, mean of half the round trip",
        Work(size=8, latency=True, seconds=1),
        peers=("ucx", "gloo"),
        shown=("us",),
        goals=(times("ucx", most=1.2, figure="us"),),
    ),
    "equal": Scenario(
        "64 MiB of host memory over four rails of 1 Gb/s",
        Work(seconds=3),
        EQUAL,
        ("iperf3", *HOST_PEERS),
        shown=ON_RAILS,
        goals=(times("iperf3", least=0.95), median("least share %", least=90)),
    ),
    "unequal": Scenario(
        "64 MiB of host memory over rails of 2000, 1000, 500 and 250 Mb/s",
        Work(seconds=3),
        UNEQUAL,
        ("iperf3", *HOST_PEERS),
        {"round-robin": {"options": ("--policy", "round-robin")}},
        ON_RAILS,
        (times("iperf3", least=0.93),),
    ),
    "cut": failing("cut", "loses its link", 100),
    "blackhole": failing("blackhole", "silently drops everything", 100),
    "starved": Scenario(
        "four sound rails of 1 Gb/s, beside eight busy loops for each CPU",
        Work(seconds=5),
        EQUAL,
        shown=("GB/s", "rails lost"),
        goals=(worst("rails lost", 0),),
        starved=True,
    ),
    "fairness": Scenario(
        "4 KiB writes beside a 1 GiB one, over four rails of 1 Gb/s",
        Work(size=GIB, options=("--probe", "4K", "--warmup", "0")),
        EQUAL,
        shown=("GB/s", "probe p99 ms"),
        goals=(median("probe p99 ms", most=20),),
    ),
    "connect": Scenario(
        "connecting over four rails, until the first message has arrived",
        Work(size=8, seconds=0.01),
        EQUAL,
        shown=("connect ms",),
        goals=(median("connect ms", most=20),),
    ),
    "idle": Scenario(
        "two engines that stay connected over four rails, with nothing to do",
        Work(seconds=0.2, options=("--idle", "3")),
        EQUAL,
        shown=("idle % of a core",),
        goals=(worst("idle % of a core", 1),),
    ),
    "gpu": Scenario(
        "64 MiB, GPU to GPU over loopback TCP, one at a time", GPU, peers=GPU_PEERS, goals=(times("nccl", least=2),)
    ),
    "gpu-inflight": Scenario(
        "the same, four in flight",
        Work(mem="cuda", inflight=4),
        peers=GPU_PEERS,
        goals=(times("nccl", least=2.5), times("ucx", least=6)),
    ),
    "gpu-ops": Scenario(
        "the same as read, as send, and ten times as large",
        GPU,
        variants=OPERATIONS,
        shown=("GB/s", "CPU s/GB", "pinned MiB"),
        goals=(*OPERATION_GOALS, worst("pinned MiB", 256, "railyard 640 MiB")),
    ),
    "gpu-blocks": Scenario(
        "64 MiB, GPU to GPU over loopback TCP, as shuffled 4 KiB blocks",
        Work(mem="cuda", block=4 * KIB),
        peers=("nixl", "mooncake"),
        variants={"32 KiB": {"block": 32 * KIB}, "contiguous": {"block": 0}},
        shown=("GB/s", "CPU s/GB", "post ms"),
        goals=(of("railyard", "railyard contiguous", 0.8), of("railyard 32 KiB", "railyard contiguous", 0.8)),
    ),
    "gpu-equal": Scenario(
        "64 MiB, GPU to GPU over four rails of 10 Gb/s",
        GPU,
        FAST_EQUAL,
        ("iperf3", "nccl", "ucx"),
        shown=ON_RAILS,
        goals=(of_sum(FAST_EQUAL, 0.98),),
    ),
    "gpu-unequal": Scenario(
        "64 MiB, GPU to GPU over rails of 20, 10, 5 and 2.5 Gb/s",
        GPU,
        FAST_UNEQUAL,
        ("iperf3", "nccl", "ucx"),
        shown=ON_RAILS,
        goals=(of_sum(FAST_UNEQUAL, 0.9), times("nccl", least=3), median("CPU s/GB", most=1)),
    ),
    "gpu-matmul": Scenario(
        "a matrix product loop, while its process sends 5 GB/s to a peer's host memory",
        GPU,
        shown=("GB/s", "slowed %"),
        goals=(median("slowed %", most=5), median("GB/s", least=4.9)),
        railyard=libraries.MATMUL,
    ),
    "local": Scenario(
        "64 MiB of host memory between two processes, without the network",
        Work(transport="local"),
        peers=("ucx",),
        variants={"over TCP": {"transport": "tcp"}},
        goals=(times("ucx", least=1), of("railyard", "railyard over TCP", 1.2)),
    ),
    "ipc": Scenario(
        "1 GiB between two processes on one GPU, by CUDA IPC",
        Work(GIB, "cuda", seconds=1, transport="local"),
        peers=("memcpy",),
        variants={"read": OPERATIONS["read"]},
        shown=("GB/s",),
        goals=(times("memcpy", least=0.85), of("railyard read", "railyard", 0.8)),
    ),
    "ipc-blocks": Scenario(
        "the same as shuffled 32 KiB blocks, beside one cudaMemcpyAsync for each",
        Work(GIB, "cuda", 32 * KIB, seconds=1, transport="local"),
        peers=("memcpy",),
        shown=("GB/s",),
        goals=(times("memcpy", least=20),),
    ),
    "nccl-unequal": all_reduce(
        "rails of 5, 2.5, 1.25 and 0.625 Gb/s",
        NCCL_UNEQUAL,
        of_sum(NCCL_UNEQUAL, 0.9),
        of("railyard", "sockets tuned", 3.3),
    ),
    "nccl-10": all_reduce("one rail of 10 Gb/s", (10000,), times("sockets", least=0.97)),
    "nccl-equal": all_reduce("four rails of 2.5 Gb/s", NCCL_EQUAL, times("sockets", least=0.97)),
    "nccl-25": all_reduce("one rail of 25 Gb/s", (25000,), of("railyard", "sockets", 1.3)),
    "nccl-silent": Scenario(
        "the same while one of four rails of 2.5 Gb/s silently drops everything for 2 s",
        Work(mem="cuda", seconds=4, task="through_fault"),
        NCCL_EQUAL,
        ("sockets",),
        shown=("GB/s", "late ms"),
        goals=(worst("late ms", 200),),
        fault="blackhole",
        railyard=collectives.PLUGIN,
    ),
    "nccl-check": Scenario(
        "five collectives of 8 bytes to 256 MiB under each NCCL_PROTO on the plugin, with two ranks and with four",
        Work(mem="cuda", seconds=30, task="check"),
        FAST_EQUAL,
        variants={"4 ranks": {"ranks": 4}},
        shown=("checked",),
        goals=(median("checked", least=90),),
        railyard=collectives.PLUGIN,
    ),
    "nccl-train": Scenario(
        "DDP and FSDP training while one of four rails loses its link for 2 s",
        Work(mem="cuda", seconds=5, task="train"),
        NCCL_EQUAL,
        ("sockets",),
        shown=("DDP last loss", "DDP losses' CRC", "FSDP last loss", "FSDP losses' CRC"),
        goals=(same_as("sockets", "DDP losses' CRC"), same_as("sockets", "FSDP losses' CRC")),
        fault="cut",
        railyard=collectives.PLUGIN,
    ),
    "nccl-latency": Scenario(
        "8 bytes one way through the plugin's interface alone, beside a bare TCP socket that blocks or polls",
        Work(size=8, latency=True, seconds=1),
        peers=("tcp",),
        shown=("us",),
        goals=(times("tcp", most=1.5, figure="us"),),
        railyard=collectives.PLUGIN_ALONE,
    ),
    "compress-host": Scenario(
        "real weights and a real KV cache in host memory over four rails of 1 Gb/s",
        Work(seconds=3, data="weights"),
        EQUAL,
        ("iperf3",),
        {"KV cache": {"data": "kv", "block": 32 * KIB}},
        COMPRESSED,
        (times("iperf3", least=1.3), of("railyard KV cache", "iperf3", 1.3)),
    ),
    "compress-random": Scenario(
        "random bytes on the same rails, beside compression off",
        Work(seconds=3),
        EQUAL,
        variants=UNCOMPRESSED,
        shown=COMPRESSED,
        goals=NO_LOSS,
    ),
    "compress-loopback": Scenario(
        "real weights in host memory over loopback, beside compression off",
        Work(data="weights"),
        variants=UNCOMPRESSED,
        shown=COMPRESSED,
        goals=NO_LOSS,
    ),
    "compress-unshaped": Scenario(
        "the same over an unshaped rail, where only trials can show that the CPUs are the limit",
        Work(seconds=3, data="weights"),
        (1_000_000,),
        variants=UNCOMPRESSED | {"on": {"variables": ON}},
        shown=COMPRESSED,
        goals=NO_LOSS,
    ),
    "compress-gpu": Scenario(
        "real weights, and a real KV cache as 32 KiB blocks, GPU to GPU over four rails of 10 Gb/s",
        Work(mem="cuda", data="weights"),
        FAST_EQUAL,
        variants={"KV cache": {"data": "kv", "block": 32 * KIB}},
        shown=COMPRESSED,
        goals=(of_sum(FAST_EQUAL, 1.3), of_sum(FAST_EQUAL, 1.3, "railyard KV cache")),
    ),
    "compress-gpu-random": Scenario(
        "random bytes on the same rails, beside compression off",
        GPU,
        FAST_EQUAL,
        variants=UNCOMPRESSED,
        shown=COMPRESSED,
        goals=NO_LOSS,
    ),
    "compress-matmul": Scenario(
        "a matrix product loop, while its process compresses 5 GB/s of real weights for a peer's host memory",
        Work(mem="cuda", data="weights", variables=ON),
        shown=("GB/s", "factor", "slowed %"),
        goals=(median("slowed %", most=5), median("GB/s", least=4.9)),
        railyard=libraries.MATMUL,
    ),
    "compress-nccl": Scenario(
        "NCCL's all-reduce of 64 MiB of real gradients on the plugin, over four rails of 2.5 Gb/s",
        Work(mem="cuda", seconds=1, task="gradients", data="gradients"),
        NCCL_EQUAL,
        variants=UNCOMPRESSED,
        shown=("GB/s",),
        goals=NO_LOSS,
        railyard=collectives.PLUGIN,
    ),
    "compress-weights": Scenario(
        "a weight sync of 1 GiB of real weights, GPU to GPU over four rails of 10 Gb/s",
        Work(GIB, "cuda", seconds=1, data="weights"),
        FAST_EQUAL,
        variants=UNCOMPRESSED,
        shown=("GB/s", "first GB/s", "factor"),
        goals=NO_LOSS,
        railyard=libraries.WEIGHT_SYNC,
    ),
    "compress-weights-host": Scenario(
        "a weight sync of 256 MiB of real weights in host memory over four rails of 1 Gb/s",
        Work(256 * MIB, seconds=1, data="weights"),
        EQUAL,
        variants=UNCOMPRESSED,
        shown=("GB/s", "first GB/s", "factor"),
        goals=NO_LOSS,
        railyard=libraries.WEIGHT_SYNC,
    ),
    "encrypt-rails": Scenario(
        "64 MiB encrypted, GPU to GPU over four rails of 10 Gb/s",
        Work(mem="cuda", variables=ENCRYPTED),
        FAST_EQUAL,
        goals=(of_sum(FAST_EQUAL, 0.95),),
    ),
    "encrypt-loopback": Scenario(
        "the same over loopback with four in flight, beside NCCL in the clear",
        Work(mem="cuda", inflight=4, variables=ENCRYPTED),
        peers=("nccl",),
        variants={"in the clear": {"variables": ()}},
        goals=(times("nccl", least=1),),
    ),
    **{
        f"{prefix}-{name}": Scenario(
            f"{size} bytes of {mem} memory over loopback TCP", Work(size, mem, seconds=1), peers=peers
        )
        for prefix, mem, peers in (("host", "host", HOST_PEERS), ("gpu", "cuda", GPU_PEERS))
        for name, size in SIZES.items()
    },
}

GROUPS = {f"{prefix}-sizes": [f"{prefix}-{name}" for name in SIZES] for prefix in ("host", "gpu")}
GROUPS |= {
    group: [name for name in SCENARIOS if name.startswith(f"{group}-")] for group in ("nccl", "compress", "encrypt")
}
GROUPS["goals"] = [name for name, scenario in SCENARIOS.items() if scenario.goals]
