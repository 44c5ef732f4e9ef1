"""How the target of a failed write makes sure that none of its bytes can land any more.

A writer cannot do that for a target that does not answer: the target may be stopped, with the bytes in its sockets.
So the writer closes the connection and reports the failure. The target, once it has heard of that, asks for an answer
on each of its connections:

- An answer shows that the writer had not closed this connection, so every write that has failed on it was fenced.
- Otherwise the connection is lost within the peer timeout. Closing it then waits for the copies that are under way.

No step relies on a clock, which would stand still in a paused virtual machine, or on the writer's peer timeout.
"""

import contextlib
import threading
import time
from collections.abc import Iterable

from railyard._engine import Engine
from railyard._errors import Code, Error, Timeout
from railyard._peer import Peer
from railyard._transfer import Transfer


class Fence:
    """From Agent.fence(). It holds after one round trip, or within the peer timeout if some agent does not answer."""

    def __init__(self, peers: Iterable[Peer]) -> None:
        self._questions: list[Transfer] = []
        self._unasked = list(peers)
        self._ask()

    def holds(self) -> bool:
        """Whether the blocks may be reused. It does not wait for the network."""
        self._ask()
        if self._unasked or not all(question.done() for question in self._questions):
            return False
        self.wait()
        return True

    def wait(self) -> None:
        """Returns once it holds."""
        while self._unasked:
            time.sleep(0.001)
            self._ask()
        for question in self._questions:
            try:
                question.wait()
            except Error:
                question.peer.close()

    def _ask(self) -> None:
        peers, self._unasked = self._unasked, []
        for peer in peers:
            try:
                peer.wait_connected(0)
                self._questions.append(peer.read_parts([]))
            except Timeout:  # Nothing has come over a connection that is still being made.
                pass
            except Error as error:
                if error.code == Code.queue_full and not peer.error():
                    self._unasked.append(peer)
                else:
                    peer.close()


class Connections:
    """Every connection of an engine over which bytes may land, whichever side has made it. Any thread may call it."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._lock = threading.Lock()
        self._peers: set[Peer] = set()

    def dial(self, ticket: str) -> Peer:
        """It may still be connecting."""
        peer = self._engine.connect(ticket, wait=False)
        with self._lock:
            self._peers.add(peer)
            self._forget_lost()
        return peer

    def fence(self) -> Fence:
        with self._lock:
            with contextlib.suppress(Timeout):
                while True:
                    self._peers.add(self._engine.accept(0))
            self._forget_lost()
            return Fence(self._peers)

    def _forget_lost(self) -> None:
        for peer in [peer for peer in self._peers if peer.error()]:
            peer.close()
            self._peers.remove(peer)
