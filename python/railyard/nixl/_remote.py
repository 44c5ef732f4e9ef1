"""Another agent: what its metadata says, and the connection to it."""

import base64
import json
import threading
from typing import NamedTuple

from railyard._errors import Code, Error, invalid
from railyard._peer import Peer, as_bytes
from railyard.nixl._descriptors import AddressMap
from railyard.nixl._fence import Connections

_MAGIC = b"railyard-agent"
_VERSION = 1


class Metadata(NamedTuple):
    name: str
    ticket: str
    ranges: list[tuple[int, int, bytes]]
    """(address, bytes, descriptor)"""

    def encode(self) -> bytes:
        ranges = [(address, nbytes, base64.b64encode(key).decode()) for address, nbytes, key in self.ranges]
        return b"%s %d %s" % (_MAGIC, _VERSION, json.dumps([self.name, self.ticket, ranges]).encode())

    @staticmethod
    def decode(metadata: bytes) -> "Metadata":
        metadata = as_bytes(metadata, "metadata")
        if not metadata.startswith(_MAGIC + b" "):
            raise invalid("this is not the metadata of a railyard agent: select railyard on both sides")
        try:
            _, version, fields = metadata.split(b" ", 2)
            if int(version) != _VERSION:
                raise Error(Code.version, f"the agent's metadata has version {int(version)}, and this side {_VERSION}")
            name, ticket, listed = json.loads(fields)
            ranges = [(address, nbytes, base64.b64decode(key, validate=True)) for address, nbytes, key in listed]
            in_range = all(type(at) is type(size) is int and 0 <= at < at + size < 1 << 64 for at, size, _ in ranges)
            if not (in_range and isinstance(name, str) and isinstance(ticket, str)):
                raise ValueError
        except (ValueError, TypeError):
            raise invalid("the agent's metadata is damaged") from None
        return Metadata(name, ticket, ranges)


class Remote:
    """It outlives its connections: one that is lost is made anew when it is next needed. Any thread may call it."""

    def __init__(self, connections: Connections, metadata: Metadata) -> None:
        self._connections = connections
        self._lock = threading.Lock()
        self._peer = connections.dial(metadata.ticket)
        self._redialled = False
        self.name = metadata.name
        self.ticket = metadata.ticket
        self.memory = AddressMap(metadata.name, metadata.ranges)
        self.removed = False
        """Nothing new may be started."""

    def reload(self, metadata: Metadata) -> None:
        """Takes newer metadata of the same agent."""
        self.memory = AddressMap(metadata.name, metadata.ranges)
        self.connection()
        self._redialled = False

    def connection(self) -> Peer:
        """It may still be connecting."""
        with self._lock:
            if self._peer.error():
                self._peer, self._redialled = self._connections.dial(self.ticket), True
            return self._peer

    def is_lost(self) -> bool:
        """Whether the connection has failed since the metadata was loaded, and no new one has been made."""
        with self._lock:
            if self._redialled:
                try:
                    self._peer.wait_connected(0)
                except Error:
                    return True
            return self._peer.error() is not None
