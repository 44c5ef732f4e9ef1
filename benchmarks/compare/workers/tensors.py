"""The data of a worker: a real model's tensors if the work names a file of them, and otherwise random bytes."""

from __future__ import annotations

from pathlib import Path

import torch


def bytes_of(file: str, size: int) -> torch.Tensor:
    """The same in every process. The file is repeated as needed."""
    if not file:
        return torch.randint(0, 256, (size,), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
    once = torch.frombuffer(bytearray(Path(file).read_bytes()), dtype=torch.uint8)
    return once.repeat(size // len(once) + 1)[:size]
