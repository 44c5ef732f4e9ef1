"""Another engine, and the calls that move data to and from it."""

import contextlib
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from railyard import _core
from railyard._blocks import BlockList
from railyard._errors import Error, Timeout, about, invalid, timed_out
from railyard._memory import HOST, Memory, StreamFinder, choose_stream, default_stream, destination_of, source_of
from railyard._region import Region
from railyard._spans import rows_of, unsigned_array
from railyard._stats import PeerStats
from railyard._transfer import Transfer


class Peer:
    """From Engine.connect() or Engine.accept(). Any thread may call it.

    Starting a transfer does not block, except at a GPU's first use. Transfers are not ordered among themselves.
    Each of write, read, send and recv takes:

    stream: with GPU memory, the transfer starts after the work already queued on this stream. None means the current
        stream of PyTorch or CuPy for their arrays, and else the default stream. With NO_STREAM it waits for nothing.
    deadline: seconds after which the transfer fails with Code.deadline.
    post_event: report the completion in Engine.events() too.

    Two Peers for one connection are equal. Who listens at a "host:port" is unknown until it answers, so a Peer that is
    still connecting to one equals only itself, and making it a key of a dict or a set waits for the attempt to end.
    """

    def __init__(self, core: _core.Peer, engine: Any) -> None:
        self._core = core
        self._identified = True  # False from dialling a "host:port" until it is known which engine listens there.
        self.engine = engine
        """This side's Engine."""

    @property
    def name(self) -> str:
        """The name that its engine was given, or the address dialled until it has answered."""
        return self._core.name()

    def send(
        self,
        array: Any,
        tag: int = 0,
        *,
        stream: object = None,
        deadline: float | None = None,
        post_event: bool = False,
    ) -> Transfer:
        """Sends an array's bytes, with nothing to register. Sends and receives of one tag match in the order posted."""
        memory = source_of(array, "the array", stream)
        core = self._two_sided(self._core.send, memory, tag, stream, deadline, post_event)
        return Transfer(core, self, memory.device, posts_event=post_event)

    def recv(
        self, out: Any, tag: int = 0, *, stream: object = None, deadline: float | None = None, post_event: bool = False
    ) -> Transfer:
        """Receives a message into the start of `out`. A larger one fails with Code.truncated and writes nothing."""
        memory = destination_of(out, "the array", stream)
        core = self._two_sided(self._core.recv, memory, tag, stream, deadline, post_event)
        return Transfer(core, self, memory.device, receives=True, posts_event=post_event)

    def write(
        self,
        region: Region,
        remote: bytes,
        spans: Any = None,
        *,
        notify: bytes | None = None,
        stream: object = None,
        deadline: float | None = None,
        post_event: bool = False,
    ) -> Transfer:
        """Copies from `region` into the peer's region with the descriptor `remote`.

        spans: an array or list of rows (local offset, remote offset, bytes), or of six columns, with count, local
            stride and remote stride too. All are in bytes. None means all of `region`.
        notify: arrives in the peer's Engine.notifications() after all the bytes have landed.
        """
        return self._one_sided(self._core.write, region, remote, spans, notify, stream, deadline, post_event)

    def read(
        self,
        region: Region,
        remote: bytes,
        spans: Any = None,
        *,
        notify: bytes | None = None,
        stream: object = None,
        deadline: float | None = None,
        post_event: bool = False,
    ) -> Transfer:
        """Copies from the peer's region with the descriptor `remote` into `region`. The arguments are as for write."""
        return self._one_sided(self._core.read, region, remote, spans, notify, stream, deadline, post_event)

    def write_parts(self, parts: Iterable[tuple[Region, bytes, Any]], **options: Any) -> Transfer:
        """One write over several regions. Each part is the `region`, `remote` and `spans` of write().

        It takes write()'s keywords. The notification follows all the parts, and one that fails stops the others.
        """
        return self._move_parts(True, parts, options)

    def read_parts(self, parts: Iterable[tuple[Region, bytes, Any]], **options: Any) -> Transfer:
        """One read over several regions. The arguments are as for write_parts().

        With no parts and no notification, it completes once the peer has answered.
        """
        return self._move_parts(False, parts, options)

    def write_blocks(
        self, local: BlockList, indices: Any, remote: BlockList, remote_indices: Any, **options: Any
    ) -> Transfer:
        """Copies each block local[indices[i]] to remote[remote_indices[i]]. It takes write()'s keywords."""
        return self._move_blocks(True, (local, indices, remote, remote_indices), options)

    def read_blocks(
        self, local: BlockList, indices: Any, remote: BlockList, remote_indices: Any, **options: Any
    ) -> Transfer:
        """Copies each block remote[remote_indices[i]] to local[indices[i]]. It takes write()'s keywords."""
        return self._move_blocks(False, (local, indices, remote, remote_indices), options)

    def notify(self, message: bytes, *, after: Iterable[Transfer] = ()) -> Transfer:
        """Sends a notification alone. It completes once the peer's engine holds it.

        after: it is sent only when all of these transfers have succeeded, and fails as soon as one does not.
        """
        earlier = [transfer._core for transfer in after]
        return Transfer(self._start(self._core.notify, as_bytes(message, "a notification"), earlier), self)

    def wait_connected(self, timeout: float | None = None) -> None:
        """Waits for the connection that Engine.connect(wait=False) began."""
        try:
            self._core.wait_connected(timeout)
        except Timeout:
            late = timed_out(f"the attempt to connect goes on: {self.name} has not answered", timeout)
            raise about(self, late) from None
        except Error as error:
            error.peer = self
            raise

    def error(self) -> Error | None:
        """Why the peer was lost. None while it is connected or connecting."""
        try:
            self._core.check()
        except Error as error:
            return about(self, error.with_traceback(None))
        return None

    def stats(self) -> PeerStats:
        """What has moved so far, in all and on each rail."""
        return self._core.stats()

    def close(self) -> None:
        """Fails the unfinished transfers with Code.closed and tells the peer. Engine.connect() can start afresh.

        Once it returns, no more of the peer's writes land.
        """
        self._core.close()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Peer) and self.engine is other.engine and self._core.id() == other._core.id()

    def __hash__(self) -> int:
        if not self._identified:  # Its id changes if it turns out to be a known peer, and a hash must not.
            with contextlib.suppress(Error):
                self._core.wait_connected(None)
            self._identified = True
        return self._core.id()

    def __repr__(self) -> str:
        return f"<railyard.Peer {self.name!r}>"

    def _start(self, start: Callable[..., _core.Transfer], *arguments: object) -> _core.Transfer:
        try:
            if self.engine._unchecked.failed:
                self.engine._unchecked.raise_dropped(self._core.id())
            return start(*arguments)
        except Error as error:
            error.peer = self
            raise

    def _two_sided(
        self,
        start: Callable[..., _core.Transfer],
        memory: Memory,
        tag: int,
        stream: object,
        deadline: float | None,
        post_event: bool,
    ) -> _core.Transfer:
        if not 0 <= operator.index(tag) < 1 << 64:
            raise invalid(f"a tag must be from 0 to 2**64 - 1, not {tag}")
        handle = choose_stream(stream, memory.device, memory.current_stream)
        options = _core.TransferOptions(None, handle, deadline, bool(post_event))
        return self._start(start, memory[:5], operator.index(tag), options)

    def _one_sided(
        self,
        start: Callable[..., _core.Transfer],
        region: Region,
        remote: bytes,
        spans: Any,
        notify: bytes | None,
        stream: object,
        deadline: float | None,
        post_event: bool,
    ) -> Transfer:
        options, device = _options_for([region], notify=notify, stream=stream, deadline=deadline, post_event=post_event)
        core = self._start(start, region._core, as_bytes(remote, "a descriptor"), *rows_of(spans), options)
        return Transfer(core, self, device, posts_event=options.post_event)

    def _move_parts(
        self, writing: bool, parts: Iterable[tuple[Region, bytes, Any]], keywords: dict[str, Any]
    ) -> Transfer:
        parts = list(parts)
        options, device = _options_for([region for region, _, _ in parts], **keywords)
        fields = [(region._core, as_bytes(remote, "a descriptor"), *rows_of(spans)) for region, remote, spans in parts]
        core = self._start(self._core.move_parts, writing, fields, options)
        return Transfer(core, self, device, posts_event=options.post_event)

    def _move_blocks(
        self, writing: bool, blocks: tuple[BlockList, Any, BlockList, Any], keywords: dict[str, Any]
    ) -> Transfer:
        local, indices, remote, remote_indices = blocks
        options, device = _options_for(local._regions, **keywords)
        here, there = unsigned_array(indices, "indices"), unsigned_array(remote_indices, "remote_indices")
        core = self._start(self._core.move_blocks, writing, local._core, here, remote._core, there, options)
        return Transfer(core, self, device, posts_event=options.post_event)


def _options_for(
    regions: Sequence[Region],
    *,
    notify: bytes | None = None,
    stream: object = None,
    deadline: float | None = None,
    post_event: bool = False,
) -> tuple[_core.TransferOptions, int]:
    """The options of a transfer of these regions, and the GPU whose stream it follows."""
    device = HOST
    current_stream: StreamFinder = default_stream
    for region in regions:
        if not isinstance(region, Region):
            raise TypeError(f"region must come from Engine.register(), not be a {type(region).__name__}")
        if region.device is not None:
            device, current_stream = region.device, region._current_stream
    message = None if notify is None else as_bytes(notify, "a notification")
    handle = choose_stream(stream, device, current_stream)
    return _core.TransferOptions(message, handle, deadline, bool(post_event)), device


def as_bytes(data: Any, name: str) -> bytes:
    try:
        return data if isinstance(data, bytes) else bytes(memoryview(data))
    except TypeError:
        raise TypeError(f"{name} must be bytes, not {type(data).__name__}") from None
