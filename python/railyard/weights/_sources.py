"""Where pieces come from: a publisher, or a relay, which is another puller of the same shards.

A source starts fetches and keeps their rate. It decides nothing, and belongs to the thread of the pull, which it wakes
through a queue of tasks.

A relay does nothing for those who follow it. It shows its progress in a small region, and they read that and its
tensors one-sidedly.
"""

import abc
import dataclasses
import functools
import itertools
import math
import queue
import struct
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from railyard._engine import Engine
from railyard._errors import Code, Error, from_engine
from railyard._peer import Peer
from railyard._region import Lease, Region
from railyard._relay import abandon
from railyard._transfer import Transfer
from railyard.weights._choice import Rate, relay_rate
from railyard.weights._conversation import Conversation, Message, call, fresh_tag
from railyard.weights._convert import MOST_BYTES, MOST_PARTS
from railyard.weights._manifest import Publisher
from railyard.weights._plan import Plan, Route

Tasks = queue.SimpleQueue[Callable[[], object]]

_PROGRESS = struct.Struct("<Qd")  # A count that rises while the relay runs, and its rate or 0. Its pieces follow.
# Each fetch costs CPU time, so there should be few. But a relay passes one on only when it is whole, so each hop of a
# chain delays the data by about two. A fetch is a share of the whole, within these times at the source's rate.
_FETCHES = 120
_MIN_FETCH_SECONDS = 0.008
_MAX_FETCH_SECONDS = 0.04
_MAX_FETCH_BYTES = 128 << 20
_FETCHES_IN_FLIGHT = 4
_FAR_AHEAD_PIECES = 24
_POLLS_PER_FETCH = 1.5
_MIN_POLL_SECONDS = 0.004
# While a relay does not know its rate yet, the wait between polls is this share of the time since it was met.
_EARLY_POLL_SHARE = 1 / 12
_SILENT_SECONDS = 0.7
_WATCH_SECONDS = 0.4
_RECALL_SECONDS = 0.1


def numbers_in(pieces: int) -> Iterator[int]:
    while pieces:
        lowest = pieces & -pieces
        yield lowest.bit_length() - 1
        pieces ^= lowest


class Progress:
    """What a puller shows as a relay. Bits are only ever set, so reading it in mid-change misleads nobody."""

    def __init__(self, engine: Engine, plan: Plan) -> None:
        self._memory = bytearray(_PROGRESS.size + (len(plan.pieces) + 7) // 8)
        self._beats = itertools.count(1)
        self.region = engine.register(self._memory, "r")

    def add(self, pieces: int) -> None:
        for number in numbers_in(pieces):
            self._memory[_PROGRESS.size + number // 8] |= 1 << number % 8

    def beat(self, rate: float | None) -> None:
        self._memory[: _PROGRESS.size] = _PROGRESS.pack(next(self._beats), rate or 0)


@dataclasses.dataclass(eq=False)
class Fetch:
    """Some pieces on their way from one source: as a read, or as the source's write through a lease."""

    pieces: int
    nbytes: int
    began: float
    read: Transfer | None = None
    lease: Lease | None = None


@dataclasses.dataclass
class PullContext:
    """What the sources of one pull have in common."""

    engine: Engine
    plan: Plan
    regions: Sequence[Region]
    tasks: Tasks
    ended: Callable[["Source", Fetch, bool], object]
    """Told of each fetch once nothing more of it can land, and whether it is whole."""


class Source(abc.ABC):
    def __init__(self, context: PullContext, name: str, peer: Peer, routes: dict[Route, int]) -> None:
        self.name = name
        self.rate = Rate()
        self.fetches: list[Fetch] = []
        self.failure: Error | None = None
        self.resting_until = 0.0
        self.held = 0
        """The pieces that it is known to have."""
        self._context = context
        self._peer = peer
        self._routes = routes

    def fetch(self, wanted: int, now: float, *, probe: bool = False) -> int:
        """Starts as many fetches of `wanted` as its window has room for, lowest first. Gives the pieces taken."""
        rate, taken = self.rate.rough(now), 0
        single = probe or rate is None
        while len(self.fetches) < (1 if single else _FETCHES_IN_FLIGHT) and not self.failure:
            if not (available := wanted & self.held & ~taken):
                break
            first = available & -available
            route, pieces = next((route, pieces) for route, pieces in self._routes.items() if pieces & first)
            room_bytes = min(self._fetch_bytes(rate or 0), MOST_BYTES if route.converted else _MAX_FETCH_BYTES)
            fetch, numbers, parts = Fetch(0, 0, now), list[int](), 0
            for number in numbers_in(available & pieces):
                piece = self._context.plan.pieces[number]
                parts += len(piece.parts)
                if numbers and (probe or fetch.nbytes + piece.nbytes > room_bytes or parts > MOST_PARTS):
                    break
                numbers.append(number)
                fetch.pieces, fetch.nbytes = fetch.pieces | 1 << number, fetch.nbytes + piece.nbytes
            taken |= fetch.pieces
            self.fetches.append(fetch)
            try:
                self._start(fetch, route, numbers)
            except Error as error:
                self.fail(error)
        return taken

    def is_silent(self) -> bool:
        return self._peer.stats()["state"] != "up"

    def cancel(self) -> None:
        """Stops its fetches. A read ends later, when nothing more of it can land."""
        for fetch in list(self.fetches):
            if fetch.read:
                fetch.read.cancel()
            else:
                self._end(fetch, whole=False)

    def fail(self, error: Error) -> None:
        self.failure = self.failure or error.with_traceback(None)
        self.cancel()

    def close(self) -> None:
        """Once this returns, nothing more of it lands."""
        self.cancel()
        abandon(fetch.read for fetch in self.fetches if fetch.read)
        # Late tasks refer to this source. Through it they would keep the tensors and the peer alive, in a cycle.
        del self._context

    @abc.abstractmethod
    def _start(self, fetch: Fetch, route: Route, numbers: Sequence[int]) -> None: ...

    def _fetch_bytes(self, rate: float) -> float:
        return min(max(self._context.plan.nbytes / _FETCHES, rate * _MIN_FETCH_SECONDS), rate * _MAX_FETCH_SECONDS)

    def _read(self, fetch: Fetch, route: Route, descriptor: bytes, spans: Sequence[Sequence[Any]]) -> None:
        region = self._context.regions[route.local_region]
        read = fetch.read = self._peer.read(region, descriptor, itertools.chain.from_iterable(spans))

        def finish() -> None:
            error = read.error()
            self._end(fetch, whole=error is None)
            if error and error.code != Code.cancelled:
                self.fail(error)

        self._after(read, finish)

    def _after(self, transfer: Transfer, task: Callable[[], object]) -> None:
        tasks = self._context.tasks
        transfer.add_done_callback(lambda _: tasks.put(task))

    def _end(self, fetch: Fetch, *, whole: bool) -> None:
        if fetch.lease:
            fetch.lease.revoke()
        self.fetches.remove(fetch)
        if whole:
            self.rate.add(fetch.nbytes, fetch.began, time.monotonic())
        self._context.ended(self, fetch, whole)


class PublisherSource(Source):
    """It is read, or asked to convert and write. One of a pull's publishers also names its relays."""

    def __init__(self, context: PullContext, number: int, publisher: Publisher) -> None:
        routes = {route: pieces for route, pieces in context.plan.by_route.items() if route.publisher == number}
        super().__init__(context, publisher.address.name, publisher.peer, routes)
        self.held = sum(routes.values())
        self.conversation: Conversation | None = None
        self._publisher = publisher
        self._tag = fresh_tag()
        self._called: float | None = None  # When it was last called, until it answers.
        self._requests: dict[int, Fetch] = {}
        self._request_numbers = itertools.count()
        self._introduced: Callable[[Message], object] | None = None

    def join(self, group: str, relay: Message, introduced: Callable[[Message], object]) -> None:
        self._introduced = introduced
        self._send(join=group, relay=relay)

    def tick(self, now: float) -> None:
        if self._called is not None and now - self._called > _RECALL_SECONDS and not self.failure:
            self._called = math.inf  # Until the call has landed.
            try:
                write = call(self._peer, self._publisher.mailbox, self._tag)
            except Error as error:
                return self.fail(error)
            self._after(write, functools.partial(self._check_call, write))

    def close(self) -> None:
        """The conversation is left to whoever joined through it."""
        super().close()
        if self.conversation and not self._introduced:
            self.conversation.close()
        self.conversation = self._introduced = None

    def _start(self, fetch: Fetch, route: Route, numbers: Sequence[int]) -> None:
        plan = self._context.plan
        if not route.converted:
            descriptor = self._publisher.regions[route.remote_region]
            return self._read(fetch, route, descriptor, [plan.spans(number, route) for number in numbers])
        fetch.lease = self._context.regions[route.local_region].lease("w")
        self._requests[request := next(self._request_numbers)] = fetch
        conversions = [conversion for number in numbers for conversion in plan.conversions(number, route)]
        self._send(request=request, convert=conversions, region=route.remote_region, into=fetch.lease.descriptor.hex())

    def _send(self, **fields: object) -> None:
        if self.conversation is None:
            tasks = self._context.tasks

            def deliver(_: Conversation, message: Message | Error) -> None:
                tasks.put(functools.partial(self._on_message, message))

            self.conversation, self._called = Conversation(self._peer, self._tag, deliver, calling=True), -math.inf
            self.tick(time.monotonic())
        self.conversation.send(**fields)

    def _check_call(self, write: Transfer) -> None:
        if error := write.error():
            self.fail(error)
        elif self._called is not None:
            self._called = time.monotonic()

    def _on_message(self, message: Message | Error) -> None:
        self._called = None
        if isinstance(message, Error):
            self.fail(message)
        elif "relays" in message and self._introduced:
            self._introduced(message)
        elif (fetch := self._requests.pop(message["request"])) in self.fetches:
            self._end(fetch, whole="error" not in message)
            if "error" in message:
                self.fail(from_engine(message["code"], message["error"]))


class RelaySource(Source):
    """Its table is this puller's, so a piece has the same place in its regions as in ours."""

    def __init__(self, context: PullContext, relay: Message, now: float) -> None:
        routes: dict[Route, int] = {}
        for route, pieces in context.plan.by_route.items():
            same_place = Route(-1, route.local_region, route.local_region, False)
            routes[same_place] = routes.get(same_place, 0) | pieces
        super().__init__(context, relay["name"], context.engine.connect(relay["ticket"], wait=False), routes)
        self._descriptors = list(map(bytes.fromhex, relay["regions"]))
        self._progress_descriptor = bytes.fromhex(relay["progress"])
        self._progress = bytearray(_PROGRESS.size + (len(context.plan.pieces) + 7) // 8)
        self._progress_region = context.engine.register(self._progress, "none")
        self._poll: Transfer | None = None
        self._met, self._polled = now, -math.inf
        self._beats, self._own_rate, self._heard = 0, 0.0, now

    def expected_rate(self, done: int, now: float) -> float | None:
        """What it can give a puller that has the pieces `done`. 0 if it has stopped.

        One that has fallen behind is waited for. Going round it would halve the rate of both, and it would stay behind.
        """
        unanswered = self._poll and now - self._polled > _SILENT_SECONDS
        if self.failure or now < self.resting_until or unanswered or self._polled - self._heard > _SILENT_SECONDS:
            return 0
        lead = self.held.bit_count() - done.bit_count()
        return relay_rate(self.rate.settled(now), self._own_rate or None, self._is_whole() or lead > _FAR_AHEAD_PIECES)

    def poll(self, now: float, *, hungry: bool) -> float:
        """Reads its progress if that is due, which is sooner if more pieces are wanted. Gives when to call again."""
        if self._poll or self.failure or self._is_whole():
            return math.inf
        interval = _WATCH_SECONDS
        if hungry and len(self.fetches) < _FETCHES_IN_FLIGHT:
            if self._own_rate:
                interval = self._fetch_bytes(self._own_rate) / self._own_rate / _POLLS_PER_FETCH
            else:
                interval = (now - self._met) * _EARLY_POLL_SHARE
            interval = min(max(interval, _MIN_POLL_SECONDS), _WATCH_SECONDS)
        if now < self._polled + interval:
            return self._polled + interval
        try:
            self._poll, self._polled = self._peer.read(self._progress_region, self._progress_descriptor), now
            self._after(self._poll, self._note_progress)
        except Error as error:
            self.fail(error)
        return math.inf

    def close(self) -> None:
        super().close()
        self._progress_region.close()

    def _is_whole(self) -> bool:
        return self.held.bit_count() == len(self._context.plan.pieces)

    def _note_progress(self) -> None:
        poll, self._poll = self._poll, None
        if error := poll and poll.error():
            return self.fail(error)
        beats, rate = _PROGRESS.unpack_from(self._progress)
        self.held |= int.from_bytes(self._progress[_PROGRESS.size :], "little")
        if beats != self._beats:
            self._beats, self._heard = beats, time.monotonic()
        self._own_rate = rate if 0 < rate < math.inf else 0

    def _start(self, fetch: Fetch, route: Route, numbers: Sequence[int]) -> None:
        spans = [self._context.plan.spans(number, None) for number in numbers]
        self._read(fetch, route, self._descriptors[route.remote_region], spans)
