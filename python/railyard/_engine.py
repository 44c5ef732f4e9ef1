"""The engine: one serves every GPU and NIC of its process, and any number of peers."""

import contextlib
import math
import operator
import os
import re
import threading
import weakref
from collections.abc import Iterable
from typing import Any, NamedTuple

from railyard import _core, _service
from railyard._awaitable import take_when_readable, until_connected
from railyard._errors import Error, Timeout, invalid, timed_out
from railyard._memory import HOST, Memory, default_stream, memory_of
from railyard._peer import Peer
from railyard._region import Access, Region, parse_access
from railyard._stats import Stats, to_prometheus
from railyard._transfer import Transfer
from railyard._unchecked import UncheckedTransfers


class Notification(NamedTuple):
    """A message from Peer.notify(), or from a transfer's notify=."""

    peer: Peer
    message: bytes


class Event(NamedTuple):
    """Something that happened, from Engine.events()."""

    kind: str
    """One of "completed" (a transfer with post_event=True), "peer_lost", "rail_down" and "rail_up"."""
    peer: Peer
    transfer: Transfer | None
    rail: str
    reason: str


class Engine:
    """Finds the NICs and starts listening. Any thread may call it; a forked child may not.

    No setting is needed. One that is given wins over its RAILYARD_* variable.

    name: what peers see as Peer.name. The default is "hostname:pid".
    listen: "host:port". The default is every address, on a free port.
    advertise: a "host:port" to put in the ticket, or several with commas, such as a published port in front of NAT.
    key: a shared secret, for engines that meet at a fixed "host:port".
    rails: the NICs to use, in the syntax of NCCL_SOCKET_IFNAME.
    transport: "auto", "tcp", "verbs", "fabric", "netplugin" or "local".
    channels, chunk_bytes, window: connections on a rail, the most that one carries at a time, and its chunks in flight.
    policy: "adaptive", or "round-robin" to split evenly over the rails.
    tx_bindings, rx_bindings: CPUs for each NIC's workers, as "eth1:8-21;eth2:22-35".
    affinity: "near", "far" or "off".
    net_plugin: the name or path of an NCCL net plugin.
    peer_timeout: seconds without progress before a transfer fails. The default is 10.
    compress: "auto", "on" or "off", for lossless compression over TCP. "auto" compresses while that is faster.
    encrypt: encrypts payloads too. If either side asks, both do, and only TCP is used between machines.
    """

    def __init__(
        self,
        *,
        name: str | None = None,
        listen: str | None = None,
        advertise: str | None = None,
        key: str | None = None,
        rails: str | None = None,
        transport: str | None = None,
        channels: int | None = None,
        chunk_bytes: int | None = None,
        window: int | None = None,
        policy: str | None = None,
        tx_bindings: str | None = None,
        rx_bindings: str | None = None,
        affinity: str | None = None,
        net_plugin: str | None = None,
        peer_timeout: float | None = None,
        compress: str | None = None,
        encrypt: bool | None = None,
    ) -> None:
        config = _core.Config()
        _set(config, "a string", name=name, listen=listen, key=key, rails=rails, transport=transport, policy=policy)
        _set(config, "a string", tx_bindings=tx_bindings, rx_bindings=rx_bindings)
        _set(config, "a string", affinity=affinity, net_plugin=net_plugin, advertise=advertise, compress=compress)
        _set(config, "True or False", encrypt=bool(encrypt) if encrypt in (0, 1) else encrypt)
        _set(config, "a positive integer", channels=channels, chunk_bytes=chunk_bytes, window=window)
        _set(config, "a number of seconds", peer_timeout=peer_timeout)
        _service.start()
        self._core = _core.Engine.create(config)
        weakref.finalize(self, self._core.close)  # At exit too, while Python and CUDA still work.
        # By id. They are weak, since the engine frees a lost peer's messages only when no handle to it is left.
        self._peers: weakref.WeakValueDictionary[int, Peer] = weakref.WeakValueDictionary()
        # Those whose id may change.
        self._dialled: weakref.WeakValueDictionary[int, Peer] = weakref.WeakValueDictionary()
        self._unchecked = UncheckedTransfers()
        self._closed = False
        self._peers_lock = threading.RLock()
        self.name = self._core.name()
        """What peers see as Peer.name."""
        self.port = self._core.port()
        """The port that it listens on."""
        _engines.append(weakref.ref(self, _forget))

    @property
    def address(self) -> str:
        """A ticket: the engine's present addresses and its secret. Whoever holds it can connect."""
        return self._core.address()

    def connect(self, address: str, timeout: float | None = 10, *, wait: bool = True) -> Peer:
        """Connects to a ticket, or to "host:port" with a key. Doing so again, from either side, gives the same Peer.

        With wait=False it returns at once. Transfers may then be started, and fail if the connection does.
        """
        if not isinstance(address, str):
            raise TypeError(f"address must be a str, as Engine.address is, not {type(address).__name__}")
        core = self._core.connect_async(address, math.inf if timeout is None else timeout)
        if wait:
            try:
                core.wait_connected(None)
            except Error as error:
                error.peer = self._peer(core)
                raise
            return self._peer(core)
        with self._peers_lock:
            peer = self._peer(core)
            if not address.lstrip().startswith("railyard://"):
                peer._identified = False
                self._dialled[core.id()] = peer
        return peer

    def accept(self, timeout: float | None = None) -> Peer:
        """The next peer that has connected to this engine. Regions are served whether or not this is called."""
        try:
            return self._peer(self._core.accept(timeout))
        except Timeout:
            raise timed_out("no peer connected", timeout) from None

    def register(self, arrays: Any, access: Access = "rw") -> Region:
        """Registers an array, or a list of them laid end to end, all on the host or all on one GPU.

        `access` is what peers may do: "rw", "r", "w" or "none". The region keeps the arrays alive.
        """
        rights = parse_access(access)
        many = isinstance(arrays, list | tuple) and not isinstance(arrays, Memory)
        named = {f"array {index}": array for index, array in enumerate(arrays)} if many else {"the array": arrays}
        segments = [memory_of(array, name) for name, array in named.items()]
        for name, segment in zip(named, segments, strict=True):
            if segment.read_only and "w" in access:
                raise invalid(f"{name} is read-only, so peers cannot write to it: register it with access='r'")
        core = self._core.register([segment[:5] for segment in segments], rights)
        return Region(core, self, segments[0].current_stream if segments else default_stream)

    def register_pointer(
        self, address: int, nbytes: int, device: object = None, access: Access = "rw", *, owner: object = None
    ) -> Region:
        """Registers raw memory. `device` is a CUDA ordinal or "cuda:N", or for host memory None, -1 or "cpu".

        The region holds `owner`. Without one, keep the memory alive until Region.close() has returned.
        """
        return self.register_ranges([(address, nbytes)], device, access, owner=owner)

    def register_ranges(
        self, ranges: Iterable[tuple[int, int]], device: object = None, access: Access = "rw", *, owner: object = None
    ) -> Region:
        """Registers ranges of raw memory, as (address, bytes), laid end to end. The rest is as in register_pointer."""
        owners = [owner]  # The extension takes no None.
        ordinal = _parse_device(device)
        segments = []
        for start, size in ranges:
            address, nbytes = operator.index(start), operator.index(size)
            if not 0 <= address <= address + nbytes < 1 << 64:
                raise invalid(f"{nbytes} bytes at address {address:#x} are not a range of memory")
            segments.append(Memory(address, nbytes, ordinal, False, owners, (nbytes,), "uint8"))
        return self.register(segments, access)

    def notifications(self, timeout: float | None = 0) -> list[Notification]:
        """Takes the notifications that have arrived, waiting up to `timeout` for the first. Empty if none came."""
        return [Notification(self._peer(peer), message) for peer, message in self._core.notifications(timeout)]

    def events(self, timeout: float | None = 0) -> list[Event]:
        """Takes the events that have happened, waiting up to `timeout` for the first. Empty if none did."""
        events = []
        for kind, core, transfer, rail, reason in self._core.events(timeout):
            peer = self._peer(core)
            events.append(Event(kind.name, peer, None if transfer is None else Transfer(transfer, peer), rail, reason))
        return events

    async def connect_async(self, address: str, timeout: float | None = 10) -> Peer:
        """connect() for asyncio. If it is cancelled, the attempt goes on until `timeout`."""
        peer = self.connect(address, timeout, wait=False)
        await until_connected(peer.wait_connected)
        return self._peer(peer._core)

    async def accept_async(self) -> Peer:
        """accept() for asyncio. Like the next two, it takes nothing if it is cancelled."""

        def take() -> list[Peer]:
            try:
                return [self._peer(self._core.accept(0))]
            except Timeout:
                return []

        return (await take_when_readable(self._core.queue_fd(_core.Queue.callers), take))[0]

    async def notifications_async(self) -> list[Notification]:
        """notifications() for asyncio. It waits for the first."""
        return await take_when_readable(self._core.queue_fd(_core.Queue.notifications), self.notifications)

    async def events_async(self) -> list[Event]:
        """events() for asyncio. It waits for the first."""
        return await take_when_readable(self._core.queue_fd(_core.Queue.events), self.events)

    def fileno(self) -> int:
        """A descriptor that polls readable while notifications() or events() has something. Do not read or close it."""
        return self._core.event_fd()

    def stats(self) -> Stats:
        """What has moved so far, for each peer and rail."""
        return self._core.stats()

    def prometheus(self) -> str:
        """stats(), in the Prometheus text format."""
        return to_prometheus(self.name, self.stats())

    def close(self) -> None:
        """Fails the unfinished transfers with Code.closed, closes every region and peer, and stops the threads.

        It then raises the error of any failed transfer that a stream has waited for and nobody has asked about.
        """
        self._core.close()
        self._closed = True
        self._unchecked.raise_any()

    def __enter__(self) -> "Engine":
        return self

    def __exit__(self, kind: object, *details: object) -> None:
        try:
            self.close()
        except Error:
            if kind is None:  # Otherwise it would hide the exception that left the block.
                raise

    def __repr__(self) -> str:
        return f"<railyard.Engine {self.name!r} on port {self.port}>"

    def _register_ranges(self, ranges: bytes, like: Memory, owner: object, access: Access) -> Region:
        """Registers pairs of 64-bit integers, an address and a size, on the device of `like`."""
        core = self._core.register_ranges(ranges, like.device, owner, parse_access(access))
        return Region(core, self, like.current_stream)

    def _peer(self, core: _core.Peer) -> Peer:
        with self._peers_lock:
            peer = self._peers.get(number := core.id())
            if peer is None:
                merged = (dialled for dialled in self._dialled.values() if dialled._core.id() == number)
                peer = self._peers[number] = next(merged, None) or Peer(core, self)
            return peer


_engines: list[weakref.ref[Engine]] = []
os.register_at_fork(after_in_child=_engines.clear)


def _forget(engine: weakref.ref[Engine]) -> None:
    with contextlib.suppress(ValueError):
        _engines.remove(engine)


def open_engines() -> list[Engine]:
    """Those of this process, the oldest first."""
    return [engine for reference in _engines.copy() if (engine := reference()) and not engine._closed]


def _set(config: _core.Config, kind: str, **settings: object) -> None:
    for name, value in settings.items():
        try:
            if value is not None:
                setattr(config, name, value)
        except TypeError:
            shown = type(value).__name__ if name == "key" else repr(value)
            raise invalid(f"{name} must be {kind}, not {shown}") from None


def _parse_device(device: object) -> int:
    if str(device) in ("None", "-1", "cpu"):
        return HOST
    if ordinal := re.fullmatch(r"(?:cuda:)?([0-9]{1,4})", str(device)):
        return int(ordinal[1])
    raise invalid(f"device must be a CUDA ordinal, 'cuda:N', or None for host memory, not {device!r}")
