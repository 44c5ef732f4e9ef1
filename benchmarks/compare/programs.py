"""The contenders that are programs: railyard, iperf3, UCX and a plain cudaMemcpy."""

from __future__ import annotations

import json
import math
import os
import re
import resource
import shutil
import subprocess
from pathlib import Path

from .lab import CannotRun, Lab, need_program
from .work import MIB, Contender, Figures, Setting, Work, rate_figures


def time_limit(work: Work) -> float:
    return 60 + 4 * work.seconds


def children_cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def run_railyard(lab: Lab, work: Work, setting: Setting) -> Figures:
    port = lab.fresh_port()
    listen = [] if lab.mbits else ["--listen", lab.address("b")]
    server = lab.start("b", lab.railyard, "bench", "--serve", "--once", "--port", port, *listen)
    server.await_listening(port)

    # The same transport and shaped rails as for every peer. Nothing is tuned.
    words: list[object] = ["--transport", work.transport, *(["--rails", "rail"] if lab.mbits else [])]
    words += ["--size", work.size, "--mem", work.mem, "--inflight", work.inflight, "--seconds", work.seconds]
    words += ["--block", work.block] if work.block else []
    words += ["--latency", "--op", "send"] if work.latency else []
    words += ["--data-file", work.data] if work.data else []
    target = f"{lab.address('b')}:{port}"
    client = lab.start("a", lab.railyard, "bench", target, "--json", *words, *work.options, env=setting.env)
    result = json.loads(client.output(time_limit(work)))

    both = (result, result["server"])
    count = result["transfers"] // 2 if work.latency else result["transfers"]
    figures = rate_figures(work, count, result["seconds"], sum(side["cpu_seconds"] for side in both))
    figures["factor"] = result["bytes"] / max(result["wire_bytes"], 1)
    figures["pinned MiB"] = max(side["pinned_bytes"] for side in both) / MIB
    figures["post ms"] = result["post_us"]["p50"] / 1e3
    figures["connect ms"] = result["connect_seconds"] * 1e3
    figures["own pause ms"] = result["longest_pause_seconds"] * 1e3
    figures["rails lost"] = sum(rail["failures"] for rail in result["rails"])
    if "probe_us" in result:
        figures["probe p99 ms"] = result["probe_us"]["p99"] / 1e3
    if "idle_cpu_cores" in result:
        figures["idle % of a core"] = 100 * max(side["idle_cpu_cores"] for side in both)
    return figures


def iperf3_settings(lab: Lab, work: Work) -> list[Setting]:
    need_program("iperf3")
    if lab.mbits:
        return [Setting(choices={"length": "1M", "processes": 1})]
    return [Setting(choices={"length": "128K", "processes": 1})] + [
        Setting(choices={"length": "1M", "processes": count}) for count in sorted({1, 2, max(1, cpu_count() // 2)})
    ]


def cpu_count() -> int:
    return len(os.sched_getaffinity(0))


def gpu_name() -> str | None:
    if not shutil.which("nvidia-smi"):
        return None
    listing = subprocess.run(["nvidia-smi", "-L"], capture_output=True, text=True, check=False).stdout
    return listing.partition("GPU 0: ")[2].partition(" (UUID")[0] or None


def run_iperf3(lab: Lab, work: Work, setting: Setting) -> Figures:
    cpu_before = children_cpu_seconds()
    ends = [
        (lab.address("b", rail), lab.fresh_port())
        for rail in range(len(lab.devices))
        for _ in range(setting.choices["processes"])
    ]
    servers = [lab.start("b", "iperf3", "-s", "-1", "-B", address, "-p", port) for address, port in ends]
    for server, (_, port) in zip(servers, ends, strict=True):
        server.await_listening(port)
    words = ["-J", "-t", math.ceil(work.seconds), "-l", setting.choices["length"]]
    clients = [lab.start("a", "iperf3", "-c", address, "-p", port, *words) for address, port in ends]
    received = [json.loads(client.output(time_limit(work)))["end"]["sum_received"] for client in clients]
    for server in servers:
        server.output(10)
    return {
        "GB/s": sum(part["bits_per_second"] for part in received) / 8e9,
        "CPU s/GB": (children_cpu_seconds() - cpu_before) / (sum(part["bytes"] for part in received) / 1e9),
    }


def ucx_over_tcp(lab: Lab, work: Work) -> Setting:
    """Keeps UCX off shared memory, CUDA IPC and the unshaped link. Everything else is its own choice."""
    transports = "tcp,cuda_copy" if work.mem == "cuda" else "tcp"
    return Setting({"UCX_TLS": transports, "UCX_NET_DEVICES": ",".join(lab.devices)})


def ucx_tuning(lab: Lab, segment: str) -> dict[str, str]:
    rails = {f"UCX_MAX_{kind}_RAILS": str(len(lab.devices)) for kind in ("RNDV", "RMA")} if lab.mbits else {}
    return {"UCX_TCP_TX_SEG_SIZE": segment, "UCX_TCP_RX_SEG_SIZE": segment} | rails


def ucx_settings(lab: Lab, work: Work) -> list[Setting]:
    info = Path(need_program("ucx_perftest")).with_name("ucx_info")
    about = subprocess.run([info, "-v"], capture_output=True, text=True, check=False).stdout if info.exists() else ""
    release = re.search(r"\d+\.\d+\.\d+", about)
    if work.block:
        raise CannotRun("ucx_perftest cannot scatter at the receiver; NIXL does so over UCX")
    plain = ucx_over_tcp(lab, work).plus(test="tag_lat" if work.latency else "tag_bw", release=release and release[0])
    if work.transport == "local":
        free = Setting({"UCX_NET_DEVICES": "lo"}, plain.choices)
        return [free, free.plus(pinned=True), free.plus(pinned=True, test="ucp_put_bw")]
    if work.latency:
        return [plain, plain.plus(pinned=True), plain.plus(pinned=True, test="ucp_am_lat")]
    large = plain.plus(ucx_tuning(lab, "1M"), pinned=True)
    messages = {"UCX_RNDV_SCHEME": "am", "UCX_MAX_EAGER_RAILS": str(len(lab.devices))}
    return [plain, large, large.plus(messages), large.plus(test="ucp_put_bw"), large.plus(ucx_tuning(lab, "256K"))]


def ucx_seconds_each(lab: Lab, work: Work, setting: Setting, count: int) -> float:
    """Seconds for one transfer, or for one round trip."""
    port = lab.fresh_port()
    cpus = sorted(os.sched_getaffinity(0))
    pins = [["-c", cpu] if setting.choices.get("pinned") else [] for cpu in (cpus[0], cpus[-1])]
    server = lab.start("b", "ucx_perftest", "-p", port, *pins[0], env=setting.env)
    server.await_listening(port)
    test = setting.choices["test"]
    words = ["-t", test, "-s", work.size, "-m", work.mem, "-n", count, "-w", max(1, count // 20), "-O", work.inflight]
    client = lab.start("a", "ucx_perftest", lab.address("b"), "-p", port, *pins[1], *words, "-f", "-v", env=setting.env)
    output = client.output(time_limit(work))
    server.output(10)
    rows = [line.split(",") for line in output.splitlines() if line.strip()[:1].isdigit() and "," in line]
    if not rows:
        raise CannotRun(client.last_words())
    seconds = float(rows[-1][3]) / 1e6
    if test == "ucp_put_bw":
        return seconds * count / (count + 1)  # it times one more transfer than it counts
    return 2 * seconds if work.latency else seconds


def run_ucx(lab: Lab, work: Work, setting: Setting) -> Figures:
    # ucx_perftest runs for a count, not for a time.
    guess = ucx_seconds_each(lab, work, setting, min(2000, max(2, 128 * MIB // work.size)))
    count = max(3, round(work.seconds / guess))
    cpu_before = children_cpu_seconds()
    each = ucx_seconds_each(lab, work, setting, count)
    timed_share = count / (count + max(1, count // 20))
    return rate_figures(work, count, each * count, (children_cpu_seconds() - cpu_before) * timed_share)


def run_memcpy(lab: Lab, work: Work, _: Setting) -> Figures:
    program = need_program(str(Path(need_program(lab.railyard)).with_name("cuda_memcpy_benchmark")))
    copying = lab.start("a", program, work.size, work.block or work.size, math.ceil(work.seconds * 1e3))
    return {"GB/s": float(copying.output(time_limit(work)).split()[0])}


RAILYARD = Contender(run_railyard, lambda lab, work: [Setting()])
IPERF3 = Contender(run_iperf3, iperf3_settings)
UCX = Contender(run_ucx, ucx_settings)
MEMCPY = Contender(run_memcpy, lambda lab, work: [Setting()])
