"""Carries out a plan: fetches every piece from one source or another, and shows them to other pullers as they arrive.

It runs in the caller's thread. A piece is pending, on its way from exactly one source, or done. It becomes pending
again only when nothing more of a failed or cancelled fetch can land, so a piece that is done is never written to again.
"""

import contextlib
import functools
import math
import operator
import queue
import time
from collections.abc import Sequence

from railyard._engine import Engine
from railyard._errors import Code, Error, timed_out
from railyard._relay import Deadline
from railyard.weights._choice import choose
from railyard.weights._conversation import Message
from railyard.weights._errors import PullError, torn, unchanged
from railyard.weights._holding import Holding
from railyard.weights._manifest import Publisher
from railyard.weights._plan import Plan
from railyard.weights._sources import Fetch, Progress, PublisherSource, PullContext, RelaySource, Source, Tasks

_TICK_SECONDS = 0.05
# A publisher that is too busy to name the relays within this time is read meanwhile.
_JOIN_SECONDS = 0.5
_OVERDUE_SECONDS = 0.4
_OVERDUE_RATIO = 8
_REST_SECONDS = 2
_FIRST_PROBE_SECONDS = 0.25
_PROMISING_RATIO = 1.5
_CLOSE_BEHIND_SHARE = 0.8
_LINGER_SHARE = 0.1
_LINGER_LOOK_SECONDS = 0.025
_MAX_LINGER_SECONDS = 1


class Download:
    """run() fills the tensors. What has arrived is served to other pullers until `serving` is closed."""

    def __init__(
        self, engine: Engine, holding: Holding, publishers: Sequence[Publisher], plan: Plan, group: str
    ) -> None:
        self.serving = contextlib.ExitStack()
        self.bytes_by_source: dict[str, int] = {}
        self._engine, self._holding, self._plan, self._group = engine, holding, plan, group
        self._all = self._pending = (1 << len(plan.pieces)) - 1
        self._done = 0
        self._written = False
        self._tasks = Tasks()
        self._context = PullContext(engine, plan, holding.regions, self._tasks, self._ended)
        self._progress = Progress(engine, plan)
        self._publishers = [PublisherSource(self._context, *numbered) for numbered in enumerate(publishers)]
        self._relays: list[RelaySource] = []
        self._began = time.monotonic()
        self._joining_until = self._began + _JOIN_SECONDS
        self._probe_after_seconds = math.inf
        self._rate: float | None = None
        self._publisher_peers = {publisher.peer for publisher in publishers}
        self._served_bytes_before = self._served_bytes()

    def run(self, deadline: Deadline) -> None:
        """Raises a PullError. Whatever happens, nothing lands in the tensors afterwards."""
        try:
            if self._pending:
                self._join()
            while self._done != self._all:
                self._check(deadline)
                wake = self._step(time.monotonic())
                with contextlib.suppress(queue.Empty):
                    task = self._tasks.get(timeout=max(0, min(wake - time.monotonic(), _TICK_SECONDS)))
                    while True:
                        task()
                        task = self._tasks.get_nowait()
        except Error as error:
            raise error if isinstance(error, PullError) else self._failure(error, None) from None
        finally:
            self._close_sources()

    def linger(self) -> None:
        """Goes on serving for a moment if another puller is close behind, so that it can finish from here."""
        limit = Deadline(min((time.monotonic() - self._began) * _LINGER_SHARE, _MAX_LINGER_SECONDS))
        served_bytes = self._served_bytes_before + self._plan.nbytes * _CLOSE_BEHIND_SHARE
        while (left := limit.left()) and (served_now := self._served_bytes()) > served_bytes:
            served_bytes = served_now
            time.sleep(min(left, _LINGER_LOOK_SECONDS))

    def _served_bytes(self) -> int:
        """What this engine has sent to others than the publishers, to which every pull sends some messages."""
        to_publishers = sum(peer.stats()["bytes_sent"] for peer in self._publisher_peers if not peer.error())
        return sum(peer["bytes_sent"] for peer in self._engine.stats()["peers"]) - to_publishers

    def _join(self) -> None:
        """Tells the first publisher that this puller can be followed, and asks whom it can follow."""
        leases = [self.serving.enter_context(region.lease("r")) for region in self._holding.regions]
        relay = {
            "name": self._engine.name,
            "ticket": self._engine.address,
            "progress": self.serving.enter_context(self._progress.region).descriptor.hex(),
            "regions": [lease.descriptor.hex() for lease in leases],
        }
        self._publishers[0].join(self._group, relay, self._meet)
        if conversation := self._publishers[0].conversation:
            self.serving.callback(conversation.close)

    def _meet(self, introduction: Message) -> None:
        for relay in introduction["relays"]:
            with contextlib.suppress(Error):  # There is no route to it.
                self._relays.append(RelaySource(self._context, relay, time.monotonic()))
        self._joining_until = 0
        # Each waits twice as long as the one before it, so that a large fleet does not load the publishers with probes.
        self._probe_after_seconds = _FIRST_PROBE_SECONDS * 2 ** min(introduction["position"] - 1, 32)

    def _step(self, now: float) -> float:
        """Starts what can be started, and gives the time at which more may be due."""
        self._progress.beat(self._rate)
        for publisher in self._publishers:
            publisher.tick(now)
        if now < self._joining_until and not self._publishers[0].failure:
            return self._joining_until
        self._take_back_overdue(now)
        relay = self._choose_relay(now)
        if relay is None:
            self._fetch_from_publishers(now)
        else:
            self._take(relay, self._pending, now)
            self._probe(now)
        polls = [other.poll(now, hungry=other is relay and bool(self._pending)) for other in self._relays]
        return min(polls, default=math.inf)

    def _choose_relay(self, now: float) -> RelaySource | None:
        """None for the publishers, which are all read at once."""
        live = [publisher for publisher in self._publishers if not publisher.failure]
        relays = [relay for relay in self._relays if not relay.failure]
        rates = [relay.expected_rate(self._done, now) for relay in relays]
        if not self._pending & ~_held_by(live):
            measured = [rate for publisher in live if (rate := publisher.rate.rough(now))]
            rates.append(sum(measured) if measured else None)
        number = choose(rates) if relays else 0
        if number < len(relays):
            self._rate = rates[number] or self._rate
            return relays[number]
        if any(publisher.rate.settled(now) for publisher in live):
            self._rate = sum(publisher.rate.rough(now) or 0 for publisher in live)
        return None

    def _fetch_from_publishers(self, now: float) -> None:
        """Each takes more as it delivers, so they share the work by their rates."""
        live = [publisher for publisher in self._publishers if not publisher.failure]
        rested = _held_by([publisher for publisher in live if now >= publisher.resting_until])
        for publisher in sorted(live, key=lambda source: -(source.rate.rough(now) or math.inf)):
            self._take(publisher, self._pending & (~rested if now < publisher.resting_until else self._all), now)

    def _probe(self, now: float) -> None:
        """Takes a piece from a publisher now and then, to learn whether the whole chain before this is slow.

        One piece understates a source's rate, so a publisher that looks faster than the chain is read for longer.
        That slows the head of the chain, so it must look faster by more than noise.
        """
        promising_rate = _PROMISING_RATIO * (self._rate or math.inf)
        for publisher in self._publishers:
            if not publisher.rate.settled(now) and (publisher.rate.rough(now) or 0) > promising_rate:
                self._take(publisher, self._pending, now)
        if now - self._began > self._probe_after_seconds:
            self._probe_after_seconds = 3 * (now - self._began)
            for publisher in self._publishers:
                if self._take(publisher, self._pending, now, probe=True):
                    break

    def _take(self, source: Source, wanted: int, now: float, *, probe: bool = False) -> int:
        # A fetch that cannot be started gives its pieces back at once, so they are taken out first.
        self._pending &= ~wanted
        taken = source.fetch(wanted, now, probe=probe)
        self._pending |= wanted & ~taken
        self._written |= bool(taken)
        return taken

    def _take_back_overdue(self, now: float) -> None:
        """Gives up on a source that is silent or far slower than another, long before the engine would call it lost."""
        sources = [source for source in (*self._relays, *self._publishers) if not source.failure]
        for source in sources:
            if not source.fetches or now < source.resting_until:
                continue
            oldest = source.fetches[0]
            seconds = now - oldest.began
            if seconds < _OVERDUE_SECONDS:
                continue
            others = [
                other
                for other in sources
                if other is not source and now >= other.resting_until and other.held & oldest.pieces
            ]
            best_rate = max((other.rate.rough(now) or 0 for other in others), default=0)
            queued_bytes = sum(fetch.nbytes for fetch in source.fetches)
            if others and (seconds * best_rate > _OVERDUE_RATIO * queued_bytes or source.is_silent()):
                source.resting_until = now + _REST_SECONDS
                source.cancel()

    def _ended(self, source: Source, fetch: Fetch, whole: bool) -> None:
        if whole:
            self._done |= fetch.pieces
            self._progress.add(fetch.pieces)
            self.bytes_by_source[source.name] = self.bytes_by_source.get(source.name, 0) + fetch.nbytes
        else:
            self._pending |= fetch.pieces

    def _check(self, deadline: Deadline) -> None:
        failed = [publisher for publisher in self._publishers if publisher.failure]
        if failed and all(relay.failure for relay in self._relays):
            lost = self._pending & ~_held_by([publisher for publisher in self._publishers if not publisher.failure])
            for publisher in failed:
                if publisher.held & lost and (error := publisher.failure):
                    what = "withdrew its offer" if error.code == Code.revoked else "failed"
                    message = f"{publisher.name} {what}, and nobody else has its part: {error}"
                    raise self._failure(Error(error.code, message), publisher.name)
        if deadline.left() == 0:
            sources = (*self._relays, *self._publishers)
            slowest = min(sources, key=lambda source: source.fetches[0].began if source.fetches else math.inf)
            error = timed_out(f"the pull from {slowest.name} did not finish", deadline.seconds)
            raise self._failure(error, slowest.name)

    def _failure(self, error: Error, peer: str | None) -> PullError:
        return torn(error.code, str(error), peer) if self._written else unchanged(error, peer)

    def _close_sources(self) -> None:
        for source in (*self._relays, *self._publishers):
            source.close()
        self._relays, self._publishers = [], []
        del self._context  # It refers back to this.


def _held_by(sources: Sequence[Source]) -> int:
    return functools.reduce(operator.or_, (source.held for source in sources), 0)
