"""Real vLLM on two hosts with four rails of 250 Mb/s: a request's transfer time by vLLM's own metric.

./dev serving runs it. Each request has 4,000 tokens and a cache of 65.5 MB, and its tokens are checked.
"""

import importlib
import random
import sys
from pathlib import Path
from statistics import median
from typing import Any

from harness import spread

RATE_MBITS, TOKENS, REQUESTS = 250, 4000, 3


def measure(name: str, pair: Any) -> None:
    prompt = random.Random(0).choices(range(512), k=TOKENS)
    (expected,) = pair.alone([prompt])
    metrics = "vllm:nixl_xfer_time_seconds_sum", "vllm:nixl_bytes_transferred_sum"
    times, shares, rails = [], [], len(pair.rail_bytes())
    for _ in range(1 + REQUESTS):
        before = [pair.decode.metric(metric) for metric in metrics]
        if pair.generate(prompt) != expected:
            raise SystemExit(f"{name}: the tokens are wrong")
        seconds, nbytes = (pair.decode.metric(metric) - was for metric, was in zip(metrics, before, strict=True))
        times.append(seconds)
        shares.append(8 * nbytes / seconds / (rails * RATE_MBITS * 1e6))
    print(
        f"{name}: {spread(times[1:])} s, {median(shares[1:]):.1%} of the rails' sum "
        f"(first request {times[0]:.3f} s; MB on each rail: {[sent // 10**6 for sent in pair.rail_bytes()]})",
        flush=True,
    )


def main() -> None:
    tests = Path(__file__).resolve().parents[2] / "tests"
    sys.path += [str(tests / "serving"), str(tests / "system")]
    servers = importlib.import_module("servers")
    # UCX is kept off shared memory and the unshaped link, as railyard is.
    stock = {"UCX_TLS": "tcp", "UCX_NET_DEVICES": ",".join(f"rail{rail}" for rail in range(servers.RAILS))}
    all_rails = {f"UCX_MAX_{kind}_RAILS": str(servers.RAILS) for kind in ("RNDV", "RMA")}
    for name, variables in (("railyard", None), ("stock NIXL", stock), ("NIXL told of all rails", stock | all_rails)):
        with servers.Vllm(stock=variables, rate=f"{RATE_MBITS}mbit") as pair:
            measure(name, pair)


if __name__ == "__main__":
    main()
