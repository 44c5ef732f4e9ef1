"""Failures behind a waiting stream that the program has not asked about.

A stream that waits for a transfer goes on when the transfer ends, whether or not it succeeded. Work on that stream may
then compute on bytes that never came. So such a failure must reach the program even if it forgets to ask: like an
asynchronous error of CUDA, it is raised by a later call.
"""

import weakref
from typing import NamedTuple

from railyard import _core
from railyard._errors import Code, Error, Timeout, with_context
from railyard._service import log

_CONTEXT = "a stream that waited for an earlier transfer went on without it"


class _Watched(NamedTuple):
    core: _core.Transfer
    peer_id: int
    handle: weakref.ref[object]  # The program's Transfer, through which it could still ask.


class UncheckedTransfers:
    """An engine's transfers that a stream has waited for, until they succeed or the program learns of their failure.

    Any thread may call it. Each step is one operation on a dict, and whoever removes an entry reports it.
    """

    def __init__(self) -> None:
        self._running: dict[int, _Watched] = {}
        self.failed: dict[int, _Watched] = {}

    def watch(self, core: _core.Transfer, peer_id: int, handle: object) -> None:
        self._running[core.id()] = _Watched(core, peer_id, weakref.ref(handle))
        core.on_done(lambda: self._settle(core.id()))

    def forget(self, core: _core.Transfer) -> None:
        """The program has been given this transfer's error."""
        self._running.pop(core.id(), None)
        self.failed.pop(core.id(), None)

    def raise_dropped(self, peer_id: int) -> None:
        """Raises the first failure with this peer whose Transfer the program has dropped."""
        for number, watched in self.failed.copy().items():
            dropped = watched.peer_id == peer_id and watched.handle() is None
            if dropped and self.failed.pop(number, None) is watched:
                _raise_failure(watched.core)

    def raise_any(self) -> None:
        """Raises the first failure of all, and forgets the others. Every transfer must have ended."""
        every = self._running | self.failed
        self._running.clear()
        self.failed.clear()
        for watched in every.values():
            _raise_failure(watched.core)

    def _settle(self, number: int) -> None:
        if not (watched := self._running.get(number)):
            return
        if error := _failure_of(watched.core):
            self.failed[number] = watched
            log.error("%s: %s", _CONTEXT, error)
        if not self._running.pop(number, None):  # The program has learnt of it meanwhile.
            self.failed.pop(number, None)


def error_of(core: _core.Transfer) -> Error | None:
    """Looks at a transfer's error without counting it as checked."""
    try:
        core.wait(0)
    except Timeout:
        pass
    except Error as error:
        return error.with_traceback(None)
    return None


def _failure_of(core: _core.Transfer) -> Error | None:
    error = error_of(core)
    # A program that cancels a transfer knows that it may not arrive, and a forked child has no part in it.
    return error if error and error.code not in (Code.cancelled, Code.forked) else None


def _raise_failure(core: _core.Transfer) -> None:
    if error := _failure_of(core):
        raise with_context(_CONTEXT, error)
