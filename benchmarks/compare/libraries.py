"""The contenders that are Python libraries: NIXL, Mooncake, NCCL and gloo. Each side runs in a worker process."""

from __future__ import annotations

import dataclasses
import importlib.util
import json
import socket
import sys
from collections.abc import Callable

from .lab import CannotRun, Lab
from .programs import cpu_count, gpu_name, time_limit, ucx_over_tcp, ucx_tuning
from .work import MIB, Contender, Figures, Setting, Work


def need_modules(*names: str) -> None:
    for name in names:
        if importlib.util.find_spec(name) is None:
            raise CannotRun(f"Python has no module {name}")


def worker(module: str, library: str) -> Callable[[Lab, Work, Setting], Figures]:
    def run(lab: Lab, work: Work, setting: Setting) -> Figures:
        shared = dataclasses.asdict(work) | setting.choices
        shared |= {"library": library, "store": str(lab.folder / f"store{lab.fresh_port()}"), "devices": lab.devices}
        processes = []
        for host, end in zip("ab", socket.socketpair(), strict=True):
            with end:
                job = shared | {"sender": host == "a", "address": lab.address(host), "channel": end.fileno()}
                command = (sys.executable, "-m", f"{__package__}.workers.{module}", json.dumps(job))
                processes.append(lab.start(host, *command, env=setting.env, fds=[end.fileno()]))
        try:
            output = processes[0].output(time_limit(work))
        except CannotRun as error:
            raise CannotRun(processes[1].last_words()) if "EOFError" in str(error) else error from None
        figures: Figures = json.loads(output.rpartition("figures: ")[2].splitlines()[0])
        return figures

    return run


def refuse_latency(work: Work) -> None:
    if work.latency:
        raise CannotRun("it has no send to answer with")


def nixl_settings(lab: Lab, work: Work) -> list[Setting]:
    need_modules("torch", "nixl")
    refuse_latency(work)
    # Beside a GPU, NIXL has started only where UCX may copy GPU memory.
    plain = ucx_over_tcp(lab, dataclasses.replace(work, mem="cuda") if gpu_name() else work)
    large = plain.plus(ucx_tuning(lab, "1M"), errors="none")
    candidates = [large, large.plus(sender_polls=True), large.plus(ucx_tuning(lab, "64K"), sender_polls=True)]
    if work.block:
        candidates += [large.plus(threads=max(2, cpu_count() // 4)), plain.plus(sender_polls=True)]
    return [plain, *candidates]


def mooncake_settings(lab: Lab, work: Work) -> list[Setting]:
    need_modules("torch", "mooncake")
    refuse_latency(work)
    plain = Setting({"MC_FORCE_TCP": "1"})
    pooled = plain.plus({"MC_TCP_ENABLE_CONNECTION_POOL": "1", "MC_TCP_SLICE_SIZE": str(MIB)})
    tent = plain.plus({"MC_USE_TENT": "1"})
    if work.block:
        # Its default queues refuse all the blocks in one batch.
        queues = {"MC_TCP_MAX_QUEUED_TRANSFERS_PER_PEER": "65535", "MC_TCP_MAX_PENDING_ADMISSIONS_PER_PEER": "65535"}
        deep = pooled.plus(queues)
        return [plain.plus(batch=512), deep, deep.plus({"MC_TCP_LANES_PER_PEER": "16"}), tent]
    return [plain, pooled, pooled.plus(stripes=4), pooled.plus({"MC_TCP_SLICE_SIZE": str(8 * MIB)}, stripes=2), tent]


def need_whole_tensors(work: Work) -> None:
    need_modules("torch")
    if work.block:
        raise CannotRun("it sends whole tensors only")


def nccl_settings(lab: Lab, work: Work) -> list[Setting]:
    need_whole_tensors(work)
    if work.mem != "cuda":
        raise CannotRun("it moves GPU memory only")
    plain = Setting({"NCCL_NET": "Socket", "NCCL_SOCKET_IFNAME": "=" + ",".join(lab.devices)})
    large = plain.plus({"NCCL_BUFFSIZE": str(64 * MIB), "NCCL_P2P_NET_CHUNKSIZE": str(4 * MIB)})
    shapes = (("8", "1"), ("4", "2"))
    return [plain, *(large.plus({"NCCL_SOCKET_NTHREADS": t, "NCCL_NSOCKS_PERTHREAD": s}) for t, s in shapes)]


def gloo_settings(lab: Lab, work: Work) -> list[Setting]:
    need_whole_tensors(work)
    plain = Setting({"GLOO_SOCKET_IFNAME": lab.devices[0]})
    if work.size < MIB:
        return [plain]
    # gloo makes a connection for each interface listed, and picks one by a message's tag.
    lists = [lab.devices] if lab.mbits else [["lo"] * count for count in sorted({2, max(2, cpu_count() // 2)})]
    return [plain, *(Setting({"GLOO_SOCKET_IFNAME": ",".join(names)}, {"stripes": len(names)}) for names in lists)]


def package_settings(lab: Lab, work: Work) -> list[Setting]:
    need_modules("torch", "railyard")
    return [Setting()]


NIXL = Contender(worker("transfers", "nixl"), nixl_settings)
MOONCAKE = Contender(worker("transfers", "mooncake"), mooncake_settings)
NCCL = Contender(worker("transfers", "nccl"), nccl_settings)
GLOO = Contender(worker("transfers", "gloo"), gloo_settings)
MATMUL = Contender(worker("matmul", "railyard"), package_settings)
WEIGHT_SYNC = Contender(worker("weights", "railyard"), package_settings)
