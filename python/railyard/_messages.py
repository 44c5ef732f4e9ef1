"""Small JSON messages, with which the package's modules on two engines agree on what to move."""

import json
import mmap
from typing import Any

from railyard._errors import Code, Error
from railyard._peer import Peer
from railyard._transfer import Transfer

_VERSION = 2
_MAX_BYTES = 64 << 20


def post(peer: Peer, tag: int, /, **fields: object) -> Transfer:
    data = json.dumps({"version": _VERSION, **fields}).encode()
    if len(data) > _MAX_BYTES:
        raise Error(Code.limit, f"a control message takes {len(data)} bytes, and at most {_MAX_BYTES} can be sent")
    return peer.send(data, tag)


class Expected:
    """A posted receive for one message."""

    def __init__(self, peer: Peer, tag: int, deadline: float | None = None) -> None:
        self._buffer = mmap.mmap(-1, _MAX_BYTES, mmap.MAP_PRIVATE)  # Only the pages written to take memory.
        self.transfer = peer.recv(self._buffer, tag, deadline=deadline)

    def read(self) -> dict[str, Any]:
        """The message, once the transfer is done."""
        self.transfer.wait()
        sender = self.transfer.peer.name
        try:
            message: dict[str, Any] = json.loads(self._buffer[: self.transfer.nbytes])
            version = message["version"]
        except (ValueError, TypeError, KeyError):
            raise Error(Code.protocol, f"{sender} sent something else with a tag that railyard reserves") from None
        if version != _VERSION:
            raise Error(
                Code.version, f"{sender} speaks version {version} of the control messages, and this side {_VERSION}"
            )
        return message
