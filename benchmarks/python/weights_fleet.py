"""Weights to a fleet, every node in its own namespace on a shaped link. Needs root.

reshard: 2 publishers that hold rows, to 4 pullers that each want a quarter of the columns.
one, fleet: one publisher to 1 puller, and to 8 that start together in a random order.
sockets: the same 8 as a fixed chain of plain TCP sockets, which shows what this machine's CPUs allow.
staggered: the same 8, starting at random times over the time that one takes. The slowest pull is shown.
killed: the same 8 together, one of which is killed a third of the way in.
slow: the same 8, one of which joins first and is on a tenth of the rate. The slowest of the others is shown.
"""

import argparse
import contextlib
import json
import os
import random
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import median
from typing import Any

import numpy
from harness import spread

import railyard
from railyard.weights import Shard, publish, pull

RAILS = Path(__file__).resolve().parents[2] / "tools" / "rails"
PULLERS = 8
COLUMNS = 4096
TENSORS = 16
WAIT_SECONDS = 120
CASES = ("reshard", "one", "fleet", "sockets", "staggered", "killed", "slow")
CHAIN_PORT = 7000


def pass_on(memory: memoryview, upstream_host: str | None, listener: socket.socket | None) -> None:
    """One node of the chain of plain sockets."""
    with contextlib.ExitStack() as stack:
        upstream = stack.enter_context(socket.create_connection((upstream_host, CHAIN_PORT))) if upstream_host else None
        downstream = stack.enter_context(listener.accept()[0]) if listener else None
        while memory:
            nbytes = upstream.recv_into(memory[: 256 << 10], 0, socket.MSG_WAITALL) if upstream else len(memory)
            if downstream:
                downstream.sendall(memory[:nbytes])
            memory = memory[nbytes or sys.exit("the chain has broken") :]


def cpu_ticks() -> tuple[int, int]:
    """Idle ones and all, of the whole machine."""
    ticks = list(map(int, Path("/proc/stat").read_text().split()[1:9]))
    return ticks[3] + ticks[4], sum(ticks)


def serve_commands(options: argparse.Namespace) -> None:
    """A node. It takes a line of JSON for each thing to do, and answers with one."""
    rows = options.megabytes * 10**6 // (2 * COLUMNS * TENSORS) // 2 * 2
    memory, offer = numpy.ones(TENSORS * rows * COLUMNS, numpy.int16), None
    pattern = numpy.random.default_rng(0).integers(-(1 << 15), 1 << 15, (rows, COLUMNS), numpy.int16)

    def hold(row_part: Sequence[int], column_part: Sequence[int]) -> Iterator[tuple[str, Shard, Any]]:
        """Each tensor's name, its shard here, and the shard's part of the pattern."""
        extent = rows // row_part[1], COLUMNS // column_part[1]
        top, left = row_part[0] * extent[0], column_part[0] * extent[1]
        for number, array in enumerate(memory[: TENSORS * extent[0] * extent[1]].reshape(TENSORS, *extent)):
            part = pattern[top : top + extent[0], left : left + extent[1]]
            yield f"w{number}", Shard(array, (rows, COLUMNS), (top, left)), part

    listener = socket.create_server((f"10.77.0.{options.node + 1}", CHAIN_PORT))
    with listener, railyard.Engine(name=f"node{options.node}", transport="tcp") as engine:
        print(memory.nbytes, flush=True)
        for line in sys.stdin:
            action, version, parts, addresses = json.loads(line)
            held = list(hold(*parts))
            shards = {name: shard for name, shard, _ in held}
            if action == "publish":
                if offer:
                    offer.withdraw()
                for number, (_, shard, part) in enumerate(held):
                    numpy.add(part, version * TENSORS + number, out=shard.array)
                offer = publish(engine, shards, version=version)
                print(json.dumps(offer.address), flush=True)
            elif action == "pull":
                began = time.monotonic()
                got = pull(engine, addresses, shards, timeout=WAIT_SECONDS)
                print(json.dumps([began, time.monotonic(), got.bytes_by_source]), flush=True)
            elif action == "pass on":
                began, (upstream, followed) = time.monotonic(), addresses
                pass_on(memory.data.cast("B"), upstream, listener if followed else None)
                print(json.dumps([began, time.monotonic(), {}]), flush=True)
            else:
                right = (numpy.array_equal(s.array, p + (version * TENSORS + n)) for n, (_, s, p) in enumerate(held))
                print(json.dumps(all(right)), flush=True)


class Node:
    def __init__(self, number: int, environment: dict[str, str]) -> None:
        self.number, self._environment = number, environment
        command = [str(RAILS), "on", str(number), sys.executable, *sys.argv, f"--node={number}"]
        self.process = subprocess.Popen(
            command, env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )

    def ask(self, action: str, version: int, parts: object, addresses: Sequence[object] = ()) -> None:
        print(json.dumps([action, version, parts, addresses]), file=self.process.stdin, flush=True)

    def answer(self) -> Any:
        assert self.process.stdout
        return json.loads(self.process.stdout.readline() or sys.exit(f"node {self.number} has failed"))

    def limit(self, mbits: float) -> None:
        """Changes the rate of its link, both ways."""
        lab, shape = self._environment["RAILS_LAB"], f"root tbf rate {mbits}mbit burst 256kb latency 50ms".split()
        for namespace, device in ((f"{lab}-{self.number}", "rail0"), (f"{lab}-switch", f"port{self.number}r0")):
            subprocess.run(["tc", "-n", namespace, "qdisc", "replace", "dev", device, *shape], check=True)

    def stop(self) -> None:
        with self.process:
            self.process.kill()


class Fleet:
    def __init__(self, options: argparse.Namespace, environment: dict[str, str]) -> None:
        self._options, self._environment = options, environment
        self.nodes = [Node(number, environment) for number in range(PULLERS + 1)]
        self.nbytes = max(node.answer() for node in self.nodes)
        self._version, self._random = 0, random.Random(0)
        self._ideal_seconds = self.nbytes * 8 / (options.mbits * 1e6)

    def run(self, case: str) -> float:
        """Seconds from the first start to the last finish, or for the slowest pull where they start apart."""
        self._version += 1
        whole = ((0, 1), (0, 1))
        publishers = (
            {node: ((n, 2), (0, 1)) for n, node in enumerate(self.nodes[:2])}
            if case == "reshard"
            else {self.nodes[0]: whole}
        )
        others = self._random.sample(self.nodes[len(publishers) :], {"reshard": 4, "one": 1}.get(case, PULLERS))
        pullers = {node: ((0, 1), (n, 4)) if case == "reshard" else whole for n, node in enumerate(others)}
        for node, parts in publishers.items():
            node.ask("publish", self._version, parts)
        addresses = [node.answer() for node in publishers]
        delays = [self._random.uniform(0, self._ideal_seconds) * (case == "staggered") for _ in others]
        if case == "slow":
            others[0].limit(self._options.mbits / 10)
            delays = [0] + [0.1] * (PULLERS - 1)
        began, ticks_before = time.monotonic(), cpu_ticks()
        if case == "sockets":
            for upstream, node in zip([None, *publishers, *others], [*publishers, *others], strict=False):
                neighbours = [upstream and f"10.77.0.{upstream.number + 1}", node is not others[-1]]
                node.ask("pass on", self._version, whole, neighbours)
            self.nodes[0].answer()
        else:
            for delay, node in zip(sorted(delays), others, strict=True):
                time.sleep(max(0, began + delay - time.monotonic()))
                node.ask("pull", self._version, pullers[node], addresses)

        victim = {"killed": self._random.choice(others[:-1] or others), "slow": others[0]}.get(case)
        if victim:
            del pullers[victim]
        if victim and case == "killed":
            time.sleep(self._ideal_seconds / 3)
            victim.process.send_signal(signal.SIGKILL)
        starts, ends, sources = zip(*(node.answer() for node in pullers), strict=True)
        idle_ticks, all_ticks = map(int.__sub__, cpu_ticks(), ticks_before)
        if victim:
            victim.stop()
            victim.limit(self._options.mbits)
            self.nodes[victim.number] = Node(victim.number, self._environment)
            self.nodes[victim.number].answer()
        for node, parts in pullers.items():
            node.ask("check", self._version, parts)
        if not all([node.answer() for node in pullers]):
            sys.exit(f"{case}: a puller holds wrong bytes")
        apart = case in ("staggered", "slow")
        seconds: float = max(map(float.__sub__, ends, starts)) if apart else max(ends) - min(starts)
        copies = (
            sum(by_source.get(f"node{node.number}", 0) for by_source in sources for node in publishers) / self.nbytes
        )
        shown = f"{case}: {seconds:.3f} s, the CPUs {1 - idle_ticks / all_ticks:.0%} busy"
        print(shown + f", {copies:.2f} copies from the publishers" * bool(copies), flush=True)
        return seconds

    def report(self, seconds: dict[str, float]) -> None:
        print(f"medians, for {self.nbytes / 1e6:.0f} MB on links of {self._options.mbits:g} Mb/s:")
        if "reshard" in seconds:  # Each publisher sends half of it.
            share = self._ideal_seconds / 2 / seconds["reshard"]
            print(f"  2 publishers to 4 pullers: {share:.0%} of what the links allow")
        for case in ("fleet", "sockets", "staggered", "slow"):
            if {case, "one"} <= seconds.keys():
                print(f"  {case}: {seconds[case] / seconds['one']:.2f} times the time to one")
        if {"killed", "fleet"} <= seconds.keys():
            print(f"  killed: the others are whole, and {seconds['killed'] - seconds['fleet']:.2f} s late")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=CASES)
    parser.add_argument("--rounds", type=int, default=3, help="the cases take turns, and medians are shown")
    parser.add_argument("--megabytes", type=int, default=256)
    parser.add_argument("--mbits", type=float, default=1000, help="the rate of each node's link")
    parser.add_argument("--node", type=int, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.node is not None:
        return serve_commands(options)
    environment = {"RAILYARD_LOG": "error", **os.environ, "RAILS_LAB": f"weights{os.getpid()}"}
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # The namespaces must be removed then too.
    with contextlib.ExitStack() as stack:
        subprocess.run([RAILS, "switch", str(PULLERS + 1), f"{options.mbits:g}mbit"], env=environment, check=True)
        stack.callback(lambda: subprocess.run([RAILS, "down"], env=environment))
        fleet = Fleet(options, environment)
        stack.callback(lambda: [node.stop() for node in fleet.nodes])  # type: ignore[func-returns-value]
        rounds = [{case: fleet.run(case) for case in options.cases} for _ in range(options.rounds)]
        for case in options.cases:
            print(f"{case}: {spread(taken[case] for taken in rounds)} s")
        fleet.report({case: median(taken[case] for taken in rounds) for case in options.cases})


if __name__ == "__main__":
    main()
