"""How a puller and a publisher find each other, and the messages that they then exchange.

A publisher cannot learn of a puller from accept() or notifications(), which belong to the program. So it registers a
small region that pullers may write to, and watches that. A puller writes a call there: its ticket and a fresh tag. From
then on the two exchange tagged messages, until each has said goodbye, so that neither leaves the other's messages
unreceived in its engine.
"""

import contextlib
import json
import mmap
import secrets
import threading
import zlib
from collections.abc import Callable, Iterator
from typing import Any

from railyard._engine import Engine
from railyard._errors import Code, Error
from railyard._messages import Expected, post
from railyard._peer import Peer
from railyard._transfer import Transfer

Message = dict[str, Any]

_SLOTS = 64
_SLOT_BYTES = 8192
_GOODBYE_SECONDS = 60


def fresh_tag() -> int:
    """An even tag from 2**63 up. The odd one after it is free too."""
    return 1 << 63 | (1 + secrets.randbelow((1 << 62) - 1)) << 1


class Mailbox:
    """The publisher's region: a flag for each slot, and the slots. Two calls may hit one slot, so callers repeat."""

    def __init__(self, engine: Engine) -> None:
        self._memory = mmap.mmap(-1, _SLOTS + _SLOTS * _SLOT_BYTES, mmap.MAP_PRIVATE)
        self.region = engine.register(self._memory, "w")

    def take(self) -> Iterator[tuple[str, int]]:
        """The ticket and the tag of each call that has come since last time."""
        while (slot := self._memory.find(b"\1", 0, _SLOTS)) >= 0:
            self._memory[slot] = 0
            start = _SLOTS + slot * _SLOT_BYTES
            checksum, _, call = self._memory[start : start + _SLOT_BYTES].partition(b"\n")[0].partition(b" ")
            if checksum == b"%d" % zlib.crc32(call):
                ticket, tag = json.loads(call)
                yield ticket, tag


def call(peer: Peer, mailbox: bytes, tag: int) -> Transfer:
    """Asks the publisher to begin the conversation with that tag, if it has not yet."""
    text = json.dumps([peer.engine.address, tag]).encode()
    line, slot = b"%d %s\n" % (zlib.crc32(text), text), secrets.randbelow(_SLOTS)
    if len(line) > _SLOT_BYTES:
        raise Error(
            Code.limit, f"this engine's ticket is too long to pull with: the limit is about {_SLOT_BYTES} bytes"
        )
    spans = [(1, _SLOTS + slot * _SLOT_BYTES, len(line)), (0, slot, 1)]
    return peer.write(peer.engine.register(b"\1" + line, "r"), mailbox, spans)


class Conversation:
    """One end. `deliver` gets each message on railyard's thread, and last of all the Error that ended the exchange."""

    def __init__(
        self, peer: Peer, tag: int, deliver: Callable[["Conversation", Message | Error], object], *, calling: bool
    ) -> None:
        self.peer = peer
        self._out_tag, self._in_tag = (tag, tag + 1) if calling else (tag + 1, tag)
        self._deliver = deliver
        self._lock = threading.RLock()
        self._closed = False
        self._next: Expected | None = None
        self._listen()

    def send(self, **fields: object) -> None:
        """Sends a message. If that fails, the conversation ends."""
        with self._lock:
            if not self._closed:
                try:
                    post(self.peer, self._out_tag, **fields).add_done_callback(self._check_sent)
                except Error as error:
                    self._end(error)

    def close(self) -> None:
        """Says goodbye. Whatever else comes until the other side's goodbye is dropped."""
        with self._lock:
            if self._closed:
                return
            self._closed = True
            with contextlib.suppress(Error):
                post(self.peer, self._out_tag, goodbye=True)
            if self._next:  # Posted afresh, with a deadline.
                self._next.transfer.cancel()

    def _listen(self) -> None:
        with self._lock:
            try:
                self._next = Expected(self.peer, self._in_tag, _GOODBYE_SECONDS if self._closed else None)
            except Error as error:
                self._end(error)
            else:
                self._next.transfer.add_done_callback(self._on_message)

    def _on_message(self, _: Transfer) -> None:
        with self._lock:
            arrived, self._next = self._next, None
            assert arrived
            try:
                message = arrived.read()
            except Error as error:
                return self._listen() if error.code == Code.cancelled else self._end(error)
            if message.get("goodbye"):
                return self._end(Error(Code.revoked, f"{self.peer.name} has withdrawn its offer"))
            if not self._closed:
                self._deliver(self, message)
            self._listen()

    def _check_sent(self, transfer: Transfer) -> None:
        if error := transfer.error():
            self._end(error)

    def _end(self, error: Error) -> None:
        with self._lock:
            if not self._closed:
                self.close()
                self._deliver(self, error.with_traceback(None))
