"""What every contender is asked to do, and what it answers."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from .lab import Lab

KIB = 1 << 10
MIB = 1 << 20
GIB = 1 << 30

# One run's figures by name: "GB/s", "us", "CPU s/GB" and so on.
Figures = dict[str, float]


@dataclass(frozen=True)
class Work:
    size: int = 64 * MIB
    mem: str = "host"
    block: int = 0
    inflight: int = 1
    latency: bool = False
    seconds: float = 2
    transport: str = "tcp"  # or "local", which also lets UCX use shared memory and CUDA IPC
    options: tuple[str, ...] = ()  # for `railyard bench` alone
    task: str = ""  # for NCCL jobs: what workers/collectives.py runs, and on how many ranks
    ranks: int = 2
    data: str = ""  # "weights", "kv" or "gradients" of a real model, whose file the runner puts here; or random bytes
    variables: tuple[tuple[str, str], ...] = ()  # for railyard alone


@dataclass(frozen=True)
class Setting:
    """One way to run a peer: its variables, and choices that its driver reads."""

    env: dict[str, str] = field(default_factory=dict)
    choices: dict[str, Any] = field(default_factory=dict)

    def plus(self, env: dict[str, str] | None = None, **choices: Any) -> Setting:
        return Setting(self.env | (env or {}), self.choices | choices)

    def __str__(self) -> str:
        return " ".join(f"{name}={value}" for name, value in (self.env | self.choices).items())


@dataclass(frozen=True)
class Contender:
    run: Callable[[Lab, Work, Setting], Figures]
    # The defaults, and then the candidates for "tuned". It raises CannotRun where the contender cannot do the work.
    settings: Callable[[Lab, Work], list[Setting]]


def rate_figures(work: Work, count: int, seconds: float, cpu_seconds: float) -> Figures:
    """The figures of `count` transfers, or of `count` round trips."""
    if work.latency:
        return {"us": seconds / count / 2 * 1e6}
    gigabytes = count * work.size / 1e9
    return {"GB/s": gigabytes / seconds, "CPU s/GB": cpu_seconds / gigabytes}
