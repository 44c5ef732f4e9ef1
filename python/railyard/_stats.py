"""The shape of Engine.stats(), and its Prometheus metrics. Byte counts are of payload that has landed."""

import collections
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypedDict


class RailStats(TypedDict):
    """One local NIC paired with one NIC of a peer. `state` is "up", "idle", "down" or "held".

    `reason` says why it carries nothing, or less than it could. The wire bytes are the payload after compression.
    """

    name: str
    remote: str
    transport: str
    state: str
    bytes_sent: int
    bytes_received: int
    wire_bytes_sent: int
    wire_bytes_received: int
    gbytes_per_s: float
    latency_us: float
    retries: int
    bad_chunks: int
    failures: int
    channels: int
    reason: str


class PeerStats(TypedDict):
    """`state` is "connecting", "up", "stalled" or "lost"; `reason` says why `transport` is used and no faster one.

    `gbytes_per_s` is the sum over that transport's rails that are up, and `latency_us` the least of any that is up.
    `unused_nics` has the reason for each local NIC that is part of no rail.
    """

    name: str
    state: str
    transport: str
    reason: str
    bytes_sent: int
    bytes_received: int
    wire_bytes_sent: int
    wire_bytes_received: int
    encrypted: bool
    gbytes_per_s: float
    latency_us: float
    retries: int
    transfers_pending: int
    transfers_completed: int
    transfers_failed: int
    rails: list[RailStats]
    unused_nics: dict[str, str]


class Histogram(TypedDict):
    """`buckets` are pairs of a bound and how many values were under it."""

    count: int
    sum: float
    buckets: list[tuple[float, int]]


class Stats(TypedDict):
    """What an engine has done so far. `peers` has the live ones, and the counts include those that are gone.

    `transfer_seconds` has the times of the transfers that succeeded, by "write", "read", "send" and "recv".
    """

    peers: list[PeerStats]
    pinned_bytes: int
    workers: int
    channels: int
    peers_lost: int
    transfers_completed: int
    transfers_failed: int
    transfer_seconds: dict[str, Histogram]


class Sample(NamedTuple):
    name: str
    labels: dict[str, str]
    value: float


class Family(NamedTuple):
    """One Prometheus metric."""

    name: str
    help: str
    kind: str
    samples: list[Sample]


class _Metric(NamedTuple):
    name: str
    field: str
    help: str
    scale: float = 1
    states: Sequence[str] = ()


_ENGINE_METRICS = (
    _Metric("pinned_bytes", "pinned_bytes", "Staging memory for all GPUs."),
    _Metric("workers", "workers", "Threads that move data."),
    _Metric("channels", "channels", "Open data channels, both ways."),
    _Metric("peers_lost_total", "peers_lost", "Peers that were lost or that left."),
    _Metric("transfers_completed_total", "transfers_completed", "Transfers that succeeded, with any peer."),
    _Metric("transfers_failed_total", "transfers_failed", "Transfers that failed, with any peer."),
)
_PEER_METRICS = (
    _Metric("peer_state", "state", "1 for the peer's state.", states=("connecting", "up", "stalled", "lost")),
    _Metric("peer_sent_bytes_total", "bytes_sent", "Payload that has landed at the peer."),
    _Metric("peer_received_bytes_total", "bytes_received", "Payload that has landed here."),
    _Metric("peer_encrypted", "encrypted", "1 if payloads that leave the machine are encrypted."),
    _Metric("peer_sent_wire_bytes_total", "wire_bytes_sent", "The payload sent, after compression."),
    _Metric("peer_received_wire_bytes_total", "wire_bytes_received", "The payload received, before decompression."),
    _Metric("peer_bytes_per_second", "gbytes_per_s", "The recent sending rate while busy.", scale=1e9),
    _Metric("peer_latency_seconds", "latency_us", "The recent round trip on the quickest rail.", scale=1e-6),
    _Metric("peer_retries_total", "retries", "Chunks sent again after failing on a rail."),
    _Metric("peer_transfers_pending", "transfers_pending", "Unfinished transfers."),
    _Metric("peer_transfers_completed_total", "transfers_completed", "Transfers that succeeded."),
    _Metric("peer_transfers_failed_total", "transfers_failed", "Transfers that failed."),
)
_RAIL_METRICS = (
    _Metric("rail_state", "state", "1 for the rail's state.", states=("up", "idle", "down", "held")),
    _Metric("rail_sent_bytes_total", "bytes_sent", "Payload that has landed at the peer."),
    _Metric("rail_received_bytes_total", "bytes_received", "Payload that has landed here."),
    _Metric("rail_sent_wire_bytes_total", "wire_bytes_sent", "The payload sent, after compression."),
    _Metric("rail_received_wire_bytes_total", "wire_bytes_received", "The payload received, before decompression."),
    _Metric("rail_bytes_per_second", "gbytes_per_s", "The recent sending rate while busy.", scale=1e9),
    _Metric("rail_latency_seconds", "latency_us", "The recent round trip.", scale=1e-6),
    _Metric("rail_retries_total", "retries", "Chunks sent again after failing here."),
    _Metric("rail_bad_chunks_total", "bad_chunks", "Chunks sent here that arrived with a wrong checksum."),
    _Metric("rail_failures_total", "failures", "Times that the rail went down."),
    _Metric("rail_channels", "channels", "Sending channels in use."),
)
_ESCAPES = str.maketrans({"\\": r"\\", '"': r"\"", "\n": r"\n"})

_Labelled = tuple[dict[str, str], Mapping[str, Any]]


def families(engines: Iterable[tuple[str, Stats]]) -> Iterator[Family]:
    """The metrics of some engines, each given by its name and statistics."""
    wholes: list[_Labelled] = []
    peers: list[_Labelled] = []
    rails: list[_Labelled] = []
    engines_seen: collections.Counter[str] = collections.Counter()
    for name, stats in engines:
        engine = {"engine": _distinct(name, engines_seen)}
        wholes.append((engine, stats))
        peers_seen: collections.Counter[str] = collections.Counter()
        for peer in stats["peers"]:
            labels = engine | {"peer": _distinct(peer["name"], peers_seen)}
            peers.append((labels, peer))
            for rail in peer["rails"]:
                rails.append(
                    (labels | {"rail": rail["name"], "remote": rail["remote"], "transport": rail["transport"]}, rail)
                )
    for metrics, rows in ((_ENGINE_METRICS, wholes), (_PEER_METRICS, peers), (_RAIL_METRICS, rails)):
        yield from (_family(metric, rows) for metric in metrics)
    yield _transfer_times(wholes)


def to_prometheus(engine_name: str, stats: Stats) -> str:
    lines = []
    for family in families([(engine_name, stats)]):
        lines += [f"# HELP {family.name} {family.help}", f"# TYPE {family.name} {family.kind}"]
        for name, labels, value in family.samples:
            pairs = ",".join(f'{label}="{text.translate(_ESCAPES)}"' for label, text in labels.items())
            lines.append(f"{name}{{{pairs}}} {value}")
    return "".join(line + "\n" for line in lines)


def _distinct(name: str, seen: collections.Counter[str]) -> str:
    """Prometheus rejects two series with the same labels, and nothing makes names differ."""
    seen[name] += 1
    return name if seen[name] == 1 else f"{name}#{seen[name]}"


def _family(metric: _Metric, rows: Sequence[_Labelled]) -> Family:
    name, samples = f"railyard_{metric.name}", []
    for labels, row in rows:
        for state in metric.states:
            samples.append(Sample(name, labels | {"state": state}, int(row[metric.field] == state)))
        if not metric.states:
            samples.append(Sample(name, labels, row[metric.field] * metric.scale))
    return Family(name, metric.help, "counter" if name.endswith("_total") else "gauge", samples)


def _transfer_times(engines: Sequence[_Labelled]) -> Family:
    name, samples = "railyard_transfer_seconds", []
    for engine, stats in engines:
        for operation, times in stats["transfer_seconds"].items():
            labels = engine | {"operation": operation}
            for bound, count in [*times["buckets"], ("+Inf", times["count"])]:
                samples.append(Sample(f"{name}_bucket", labels | {"le": str(bound)}, count))
            samples += [Sample(f"{name}_count", labels, times["count"]), Sample(f"{name}_sum", labels, times["sum"])]
    return Family(name, "How long the transfers took that succeeded.", "histogram", samples)
