"""railyard on awkward networks, each beside its reference in the same run. Needs root, iproute2 and nftables."""

import argparse
import contextlib
import ctypes
import logging
import multiprocessing
import os
import signal
import subprocess
import time
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection
from pathlib import Path
from statistics import median
from typing import Any

import numpy
from harness import spread
from numpy.typing import NDArray

import railyard

MIB = 1 << 20
CLONE_NEWNET = 0x40000000
LAB = f"networks{os.getpid()}"
Figures = dict[str, float]


def noise(mib: int) -> NDArray[numpy.uint8]:
    """Zeros would be compressed, and leave the rails idle."""
    return numpy.frombuffer(numpy.random.default_rng(0).bytes(mib * MIB), numpy.uint8).copy()


def rails(*words: object, **variables: str) -> None:
    command = [str(word) for word in (Path(__file__).resolve().parents[2] / "tools/rails", *words)]
    subprocess.run(command, env=os.environ | variables | {"RAILS_LAB": LAB}, check=True)


@contextlib.contextmanager
def lab(*words: object, **variables: str) -> Iterator[None]:
    rails(*words, **variables)
    try:
        yield
    finally:
        rails("down")


@contextlib.contextmanager
def on(host: object) -> Iterator[None]:
    """Moves this thread to a host. An engine stays on the host where it was made."""
    libc = ctypes.CDLL(None)
    with open("/proc/thread-self/ns/net") as home, open(f"/run/netns/{LAB}-{host}") as there:
        if libc.setns(there.fileno(), CLONE_NEWNET) != 0:
            raise SystemExit(f"cannot enter host {host}")
        try:
            yield
        finally:
            libc.setns(home.fileno(), CLONE_NEWNET)


class Writer:
    """Host a writes a buffer to host b. Closing it checks the bytes, unless a write is unfinished."""

    def __init__(self, mib: int, **settings: Any) -> None:
        settings = {"rails": "rail", "transport": "tcp"} | settings
        self._source = noise(mib)
        self._target = numpy.zeros_like(self._source)
        with on("b"):
            self._server = railyard.Engine(**settings)
        self._remote = self._server.register(self._target)
        with on("a"):
            self._client = railyard.Engine(**settings)
            self.peer = self._client.connect(self._server.address)
        self._local = self._client.register(self._source)

    def start(self) -> railyard.Transfer:
        return self.peer.write(self._local, self._remote.descriptor)

    def seconds_of_writes(self, count: int) -> list[float]:
        seconds = []
        for _ in range(count):
            began = time.monotonic()
            self.start().wait(30)
            seconds.append(time.monotonic() - began)
        if not numpy.array_equal(self._source, self._target):
            raise SystemExit("wrong bytes")
        return seconds

    def mbits(self, after: float, seconds: float) -> float:
        """The rate of an endless queue of writes, for `seconds` from `after` its start."""
        queued = [self.start() for _ in range(64)]
        time.sleep(after)
        before = self.peer.stats()["bytes_sent"]
        time.sleep(seconds)
        if all(transfer.done() for transfer in queued):
            raise SystemExit("the queue of writes ran dry")
        return (self.peer.stats()["bytes_sent"] - before) * 8e-6 / seconds

    def close(self) -> None:
        self._client.close()
        self._server.close()


def writer(mib: int, **settings: Any) -> contextlib.closing[Writer]:
    return contextlib.closing(Writer(mib, **settings))


def one_subnet() -> Figures:
    with lab("subnet", *["300mbit"] * 4), writer(32) as four:
        return {"% of the four NICs' sum": 100 * 32 * MIB * 8e-6 / median(four.seconds_of_writes(6)) / 1200}


def wrong_mtu() -> Figures:
    with lab("up", "200mbit", "200mbit"):
        rails("mtu", 0, 1500)
        with writer(8, rails="=rail1") as alone:
            reference = median(alone.seconds_of_writes(3))
        with writer(8) as both:
            seconds = both.seconds_of_writes(14)
    return {
        "% of the sound rail": 100 * reference * len(seconds) / sum(seconds),
        "slowest write, times one on the sound rail": max(seconds) / reference,
    }


def slow_rail() -> Figures:
    with lab("up", "200mbit", "2mbit", RAILS_BURST="32kb"):
        with writer(8, rails="=rail0") as alone:
            reference = median(alone.seconds_of_writes(3))
        with writer(8) as both:
            time.sleep(0.3)
            first, *later = both.seconds_of_writes(9)
    return {"first write, times the fast rail's": first / reference, "slowest later one": max(later) / reference}


def against_eight_channels(after: float, seconds: float) -> Figures:
    with writer(64) as tuned:
        rate = tuned.mbits(after, seconds)
    with writer(64, channels=8) as fixed:
        return {"Mb/s": rate, "% of eight fixed channels": 100 * rate / fixed.mbits(after, seconds)}


def lossy_path() -> Figures:
    with lab("up", "100mbit", "100mbit", RAILS_ROUND_TRIP="10", RAILS_MTU="1500"):
        for side in "ab":
            rails(side, "sh", "-c", "echo reno >/proc/sys/net/ipv4/tcp_congestion_control")
        for rail in (0, 1):
            rails("loss", rail, 1)
        return against_eight_channels(1.5, 1.5)


def long_path() -> Figures:
    with lab("up", "1gbit", RAILS_ROUND_TRIP="100"):
        return against_eight_channels(2, 1)


def serve(pipe: Connection) -> None:
    with on("b"), railyard.Engine(rails="rail", transport="tcp") as engine:
        region = engine.register(noise(64))
        pipe.send((engine.address, region.descriptor, os.getpid()))
        time.sleep(60)


def killed_peer() -> Figures:
    here, there = multiprocessing.Pipe()
    with lab("up", "200mbit", "200mbit"):
        multiprocessing.get_context("fork").Process(target=serve, args=(there,), daemon=True).start()
        address, descriptor, pid = here.recv()
        with on("a"), railyard.Engine(rails="rail", transport="tcp") as engine:
            peer, region = engine.connect(address), engine.register(noise(64))
            transfer, _ = peer.write(region, descriptor), peer.read(region, descriptor)
            # Stopped first, it dies with bytes unread, and so resets its connections without an end of file.
            for pause, fate in ((0.5, signal.SIGSTOP), (0.05, signal.SIGKILL)):
                time.sleep(pause)
                os.kill(pid, fate)
            killed = time.monotonic()
            with contextlib.suppress(railyard.Error):
                transfer.wait(30)
            return {"seconds until the write fails": time.monotonic() - killed}


def incast() -> Figures:
    senders, rounds = 64, 3
    data = noise(senders)
    with lab("switch", 2, "100mbit", "100mbit", RAILS_BURST="64kb"), contextlib.ExitStack() as engines:
        for rail in (0, 1):  # The senders stand for 64 machines, so only the receiver's port is a limit.
            rails("on", 0, "tc", "qdisc", "del", "dev", f"rail{rail}", "root")
            rails("on", 0, "ip", "link", "set", f"rail{rail}", "gso_max_segs", 1)
        with on(1):
            receiver = engines.enter_context(railyard.Engine(transport="tcp"))
        remote = receiver.register(data.copy())
        with on(0):
            made = [engines.enter_context(railyard.Engine(transport="tcp")) for _ in range(senders)]
            peers = [(engine.connect(receiver.address), engine.register(data)) for engine in made]
        began = time.monotonic()
        for _ in range(rounds):
            writes = [
                peer.write(region, remote.descriptor, [(i * MIB, i * MIB, MIB)])
                for i, (peer, region) in enumerate(peers)
            ]
            for write in writes:
                write.wait(30)
        rate = rounds * data.nbytes * 8e-6 / (time.monotonic() - began)
        everyone = [peer.stats() for peer, _ in peers] + receiver.stats()["peers"]
        failures = sum(rail["failures"] for stats in everyone for rail in stats["rails"])
        return {"healthy rails declared down": failures, "% of the port's rate": rate / 2}


SCENARIOS: dict[str, Callable[[], Figures]] = {
    run.__name__: run for run in (one_subnet, wrong_mtu, slow_rail, lossy_path, long_path, killed_peer, incast)
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scenarios", nargs="*", default=list(SCENARIOS), help=", ".join(SCENARIOS))
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    if unknown := set(options.scenarios) - set(SCENARIOS):
        parser.error(f"no scenario is called {min(unknown)}")
    logging.disable(logging.WARNING)
    for name in options.scenarios:
        runs = [SCENARIOS[name]() for _ in range(options.rounds)]
        for figure in runs[0]:
            print(f"{name}: {figure}: {spread(run[figure] for run in runs)}", flush=True)


if __name__ == "__main__":
    main()
