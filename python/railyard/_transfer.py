"""One batch of bytes on its way."""

from collections.abc import Callable
from typing import Any

from railyard import _core, _streams
from railyard._awaitable import Awaitable
from railyard._errors import Error, Timeout, about, invalid, timed_out
from railyard._memory import HOST
from railyard._service import log
from railyard._unchecked import error_of


class Transfer(Awaitable):
    """Completes exactly once, and holds its arrays until then. Dropping it does not cancel it.

    `await transfer` is `transfer.wait()` for asyncio, and cancelling the await cancels the transfer. If that is too
    late, the await gives the transfer's outcome as usual, and the task is cancelled at its next await.
    """

    def __init__(
        self, core: _core.Transfer, peer: Any, device: int = HOST, *, receives: bool = False, posts_event: bool = False
    ) -> None:
        self._core = core
        self._device = device
        self._receives = receives
        self._posts_event = posts_event
        self.peer = peer
        """The Peer at the other end."""

    @property
    def nbytes(self) -> int:
        """Its size. For a receive that is done, the size of the message."""
        return self._core.nbytes()

    @property
    def seconds(self) -> float:
        """From the call that started it until its completion, or until now."""
        return self._core.seconds()

    def wait(self, timeout: float | None = None, *, stream: object = None) -> None:
        """Returns once every byte is in its destination, or raises the transfer's Error.

        After `timeout` seconds it raises Timeout, and the transfer goes on.

        With `stream` the work queued on that stream from now on waits instead, and this usually returns at once. As
        before any wait, first start whatever the transfer depends on. A failure releases the stream too, so call wait()
        or error() before trusting what that work computed. If you never do, a later call raises the failure: the next
        transfer with this peer once you have dropped this one, or else Engine.close().
        """
        if stream is None:
            try:
                return self._core.wait(timeout)
            except Timeout:
                late = timed_out(f"the transfer with {self.peer.name} goes on: it has not completed", timeout)
                raise about(self.peer, late) from None
            except Error as error:
                self._hand_over(error)
                raise
        if timeout is not None:
            raise invalid("a wait on a stream takes no timeout; start the transfer with deadline= instead")
        handle, device = _streams.handle_of(stream), _streams.device_of(stream)
        if device is None:
            device = self._device
        if device == HOST:
            raise invalid("the stream's GPU is unknown: pass a PyTorch or CuPy stream, not its handle")
        self._core.hold_stream(device, handle)
        if self.done():
            self.wait(0)
        elif not self._posts_event:  # Otherwise the program learns of a failure from Engine.events().
            self.peer.engine._unchecked.watch(self._core, self.peer._core.id(), self)

    def done(self) -> bool:
        """Whether it has completed, with success or not."""
        return self._core.done()

    def error(self) -> Error | None:
        """Why it failed. None if it has succeeded, or is not done."""
        error = error_of(self._core)
        return self._hand_over(error) if error else None

    def cancel(self) -> None:
        """Asks it to stop. It still completes: with Code.cancelled, or with success if it was too late."""
        self._core.cancel()

    def add_done_callback(self, callback: Callable[["Transfer"], object]) -> None:
        """Calls `callback(transfer)` once it is done, on railyard's thread. Later callbacks wait for it to return."""
        self._core.on_done(lambda: callback(self))

    def _hand_over(self, error: Error) -> Error:
        self.peer.engine._unchecked.forget(self._core)
        return about(self.peer, error)

    def _report_late_cancel(self) -> None:
        if self._receives:
            log.warning(
                "a receive from %s was cancelled too late: its message of %d bytes is in its array, and comes no more",
                self.peer.name,
                self.nbytes,
            )

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Transfer) and (self.peer, self._core.id()) == (other.peer, other._core.id())

    def __hash__(self) -> int:
        return self._core.id()

    def __repr__(self) -> str:
        done, error = self.done(), error_of(self._core)
        state = f"failed ({error.code})" if error else "done" if done else "running"
        return f"<railyard.Transfer of {self.nbytes} bytes with {self.peer.name!r}, {state}>"
