"""The handles that an agent gives out. They own their state, so one that is dropped needs no release."""

import concurrent.futures
import contextlib
import dataclasses
import threading
import time
from typing import Literal, NamedTuple

from railyard._blocks import BlockList
from railyard._errors import Code, Error, invalid
from railyard._peer import Peer
from railyard._service import log
from railyard._streams import NO_STREAM
from railyard._transfer import Transfer
from railyard.nixl._descriptors import Numbers
from railyard.nixl._remote import Remote

State = Literal["PROC", "DONE", "ERR"]

_RELEASE_SECONDS = 1
_MOST_BLOCKS_AT_ONCE = 8192  # Starting more would keep the caller, which also runs the model, for about a millisecond.


@dataclasses.dataclass(eq=False)
class PreparedList:
    """From Agent.prep_xfer_dlist()."""

    blocks: BlockList | None
    """None once it is released."""
    remote: Remote | None
    """None for this side's memory."""


class Telemetry(NamedTuple):
    """The names are NIXL's. Times are in microseconds, and startTime is on the clock of time.monotonic()."""

    startTime: float
    postDuration: float
    xferDuration: float
    totalBytes: int
    descCount: int


class Blocks(NamedTuple):
    """The arguments of Peer.write_blocks()."""

    local: BlockList
    indices: Numbers
    remote: BlockList
    remote_indices: Numbers


class Handle:
    """One transfer, which may be posted again once it has ended. Any thread may call it."""

    def __init__(
        self, writing: bool, remote: Remote, blocks: Blocks, message: bytes, starter: concurrent.futures.Executor
    ) -> None:
        """`starter` is the thread that starts transfers of many blocks."""
        self._lock = threading.Lock()
        self._starter = starter
        self._writing = writing
        self.remote = remote
        self._blocks: Blocks | None = blocks  # None once it is released.
        self._count = len(blocks.indices)
        self.message = message
        self._state: State | None = None  # None until it is posted.
        self._connecting: concurrent.futures.Future[Peer] | None = None
        self._starting: concurrent.futures.Future[Transfer] | None = None
        self._transfer: Transfer | None = None
        self._posted_at = self._post_seconds = self._started_at = 0.0
        self.error: Error | None = None
        """Why its state is "ERR"."""

    def post(self, message: bytes, connection: concurrent.futures.Future[Peer] | None = None) -> State:
        """If it raises, nothing was started. Given a `connection`, the transfer waits for that and uses no other."""
        began = time.monotonic()
        with self._lock:
            if self._blocks is None:
                raise invalid("the handle has been released")
            if self._advance() == "PROC":
                raise invalid("the handle's transfer is still running")
            if self.remote.removed:
                raise invalid(f"agent {self.remote.name!r} has been removed or replaced since this was prepared")
            self.message = message or self.message
            self._state, self._transfer = "ERR", None
            try:
                if connection and not connection.done():
                    self._connecting = connection
                else:
                    self._begin(connection.result() if connection else self.remote.connection(), self._blocks)
            except Error as error:
                self.error = Error(error.code, str(error))
                raise
            self._state, self.error = "PROC", None
            self._posted_at, self._post_seconds = began, time.monotonic() - began
        if connection:
            connection.add_done_callback(lambda _: self.state())
        return "PROC"

    def state(self, wait_seconds: float = 0) -> State:
        """A transfer that has been posted never makes it raise: callers would take that for its end."""
        if wait_seconds and self._state == "PROC":
            self._wait(wait_seconds)
        with self._lock:
            if (state := self._advance()) is None:
                raise invalid("the handle has not been posted")
            return state

    def telemetry(self) -> Telemetry:
        with self._lock:
            if self._advance() != "DONE" or self._transfer is None:
                raise invalid("only a transfer that has succeeded has telemetry")
            seconds = max(self._started_at - self._posted_at + self._transfer.seconds, self._post_seconds)
            return Telemetry(
                self._posted_at * 1e6, self._post_seconds * 1e6, seconds * 1e6, self._transfer.nbytes, self._count
            )

    def release(self) -> None:
        """Cancels a transfer that is running, and raises if it has not ended soon after."""
        deadline = time.monotonic() + _RELEASE_SECONDS
        while True:
            with self._lock:
                if self._connecting:
                    self._connecting = None
                    self._state, self.error = "ERR", Error(Code.cancelled, "the transfer was cancelled")
                if self._advance() != "PROC":
                    self._blocks = None
                    return
                if self._transfer:
                    self._transfer.cancel()
            if time.monotonic() >= deadline:
                raise Error(Code.unavailable, "the transfer is cancelled, but has not ended yet: try again")
            self._wait(0.01)

    def _begin(self, peer: Peer, blocks: Blocks) -> None:
        if self._count > _MOST_BLOCKS_AT_ONCE:
            self._starting = self._starter.submit(self._start, peer, blocks)
        else:
            self._transfer = self._start(peer, blocks)

    def _start(self, peer: Peer, blocks: Blocks) -> Transfer:
        start = peer.write_blocks if self._writing else peer.read_blocks
        transfer = start(*blocks, notify=self.message or None, stream=NO_STREAM)
        self._started_at = time.monotonic()
        return transfer

    def _wait(self, seconds: float) -> None:
        if connecting := self._connecting:
            concurrent.futures.wait([connecting], seconds)
        elif starting := self._starting:
            concurrent.futures.wait([starting], seconds)
        elif transfer := self._transfer:
            with contextlib.suppress(Error):
                transfer.wait(seconds)

    def _refuse(self, refusal: BaseException) -> None:
        log.warning("%s", refusal)
        code = refusal.code if isinstance(refusal, Error) else Code.unavailable
        self._state, self.error = "ERR", Error(code, str(refusal))

    def _advance(self) -> State | None:
        if self._connecting and self._connecting.done() and self._blocks:
            connection, self._connecting = self._connecting, None
            try:
                self._begin(connection.result(), self._blocks)
            except Error as error:
                self._refuse(error)
        if self._starting and self._starting.done():
            started, self._starting = self._starting, None
            if refusal := started.exception():
                self._refuse(refusal)
            else:
                self._transfer = started.result()
        transfer = self._transfer
        if self._state != "PROC" or transfer is None or not transfer.done():
            return self._state
        failure = transfer.error()
        if failure and failure.unfenced and self._writing:
            transfer.peer.close()  # The target's fence relies on this.
        if failure and failure.code != Code.cancelled:
            log.warning("%s", failure)
        self._state, self.error = "ERR" if failure else "DONE", failure
        return self._state
