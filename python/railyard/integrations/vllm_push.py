"""The agent under vLLM's NixlPushConnector, which fails decode's requests when their prefill is lost.

Decode allocates blocks for a request, and each of its ranks sends a *registration* to the prefill ranks that will
write to it. It then only waits for their notifications, so no call of its own would tell it that they never come.

Here a registration is valid only on the connection that has carried it:

- Decode watches that connection. When it is lost, decode closes all those of the request, which waits until nothing
  more lands, and reports the request to vLLM as failed. vLLM may then reuse the blocks.
- Prefill writes to each decode rank only over the connection that has brought that rank's registration. So a prefill
  that was only stopped or cut off cannot connect again and write into blocks that decode has taken back.
"""

import contextlib
import dataclasses
import functools
import threading
import time
import weakref
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

import msgspec  # type: ignore[import-not-found, unused-ignore]  # vLLM brings it.
from vllm.distributed.kv_transfer.kv_connector.v1.nixl.metadata import KV_CHECKSUM_NOTIF_PREFIX, PUSH_REG_NOTIF_PREFIX

from railyard._engine import Notification
from railyard._errors import Code, Error
from railyard._peer import Peer
from railyard._service import log
from railyard.nixl import Agent
from railyard.nixl._handles import Handle, State

WORKER_NAMES = ("_recving_metadata", "_failed_recv_reqs")
"""All that is used of vLLM's worker: the requests that wait for their cache, and the queue for those that fail."""

_STRAGGLER_SECONDS = 30  # vLLM starts its writes to all ranks when the first has registered. The others get this long.
_MOST_REGISTRATIONS = 1 << 16  # vLLM does not say which ones it will never write for.

_Key = tuple[str, str]  # A decode rank's agent, and decode's id of a request.


def agent_factory(worker: Any, transfer_config: Any) -> Callable[..., Agent]:
    """Stands for NIXL's class in this worker. vLLM itself only warns when its push_registration_timeout has passed."""
    default = transfer_config.get_from_extra_config("decoder_kv_blocks_ttl", 480)
    seconds = float(transfer_config.get_from_extra_config("push_registration_timeout", default))
    return functools.partial(PushAgent, weakref.proxy(worker), seconds)


@dataclasses.dataclass
class _Request:
    """One that decode has registered."""

    overdue_at: float
    connections: set[Peer] = dataclasses.field(default_factory=set)
    unsent: bool = False


class PushAgent(Agent):
    """vLLM's writer thread sends, posts and takes the notifications, which it does at every step of its engine."""

    def __init__(self, worker: Any, request_seconds: float, *args: Any, **settings: Any) -> None:
        super().__init__(*args, **settings)
        self._worker = worker
        self._request_seconds = request_seconds
        self._push_lock = threading.Lock()
        self._requests: dict[str, _Request] = {}  # As decode, by id.
        self._registered: dict[_Key, Peer] = {}  # As prefill: registrations whose write has not been posted,
        self._awaited: dict[_Key, tuple[Future[Peer], float]] = {}  # and writes that wait for theirs, until when.

    def send_notif(self, remote_agent_name: str, notif_msg: bytes, backend: str | None = None) -> None:
        if not notif_msg.startswith(PUSH_REG_NOTIF_PREFIX):
            super().send_notif(remote_agent_name, notif_msg, backend)
            return
        with self._push_lock:
            fresh = _Request(time.monotonic() + self._request_seconds)
            request = self._requests.setdefault(_registered_request(notif_msg), fresh)
            try:
                connection = self._remote(remote_agent_name).connection()
                request.connections.add(connection)
                connection.notify(notif_msg)
            except Error:
                request.unsent = True
                raise

    def transfer(self, handle: Handle, notif_msg: bytes = b"") -> State:
        key = handle.remote.name, _written_request(notif_msg or handle.message)
        connection: Future[Peer] = Future()
        with self._push_lock:
            if peer := self._registered.pop(key, None):
                connection.set_result(peer)
            else:
                self._awaited[key] = connection, time.monotonic() + _STRAGGLER_SECONDS
        return handle.post(notif_msg, connection)

    def _take_notifications(self) -> list[Notification]:
        taken = super()._take_notifications()
        with self._push_lock:
            for peer, message in taken:
                if message.startswith(PUSH_REG_NOTIF_PREFIX):
                    with contextlib.suppress(msgspec.DecodeError, KeyError, TypeError):  # vLLM logs a malformed one.
                        self._note_registration((peer.name, _registered_request(message)), peer)
            self._fail_unregistered_writes()
            self._fail_orphaned_requests()
        return taken

    def _note_registration(self, key: _Key, connection: Peer) -> None:
        if awaited := self._awaited.pop(key, None):
            awaited[0].set_result(connection)
            return
        self._registered[key] = connection
        if len(self._registered) > _MOST_REGISTRATIONS:
            del self._registered[next(iter(self._registered))]

    def _fail_unregistered_writes(self) -> None:
        now = time.monotonic()
        for key in [key for key, (_, until) in self._awaited.items() if until <= now]:
            refusal = Error(
                Code.deadline, f"agent {key[0]!r} has not registered request {key[1]}, so it is not written"
            )
            self._awaited.pop(key)[0].set_exception(refusal)

    def _fail_orphaned_requests(self) -> None:
        self._requests = {name: each for name, each in self._requests.items() if name in self._worker._recving_metadata}
        now = time.monotonic()
        lost = {peer for peer in set().union(*(each.connections for each in self._requests.values())) if peer.error()}
        for name, request in list(self._requests.items()):
            if request.unsent or request.connections & lost:
                cause = "its prefill cannot be reached"
            elif request.overdue_at <= now and not self._is_needed(request.connections, now):
                cause = f"its prefill has not written it within {self._request_seconds:g} s"
            else:
                continue
            for connection in request.connections:
                connection.close()
            log.warning("request %s has failed to get its KV cache: %s", name, cause)
            del self._requests[name]
            self._worker._failed_recv_reqs.put(name)

    def _is_needed(self, connections: set[Peer], now: float) -> bool:
        """Whether closing them would fail a request that is not overdue."""
        return any(other.overdue_at > now and other.connections & connections for other in self._requests.values())


def _registered_request(registration: bytes) -> str:
    return str(msgspec.msgpack.decode(registration[len(PUSH_REG_NOTIF_PREFIX) :])["request_id"])


def _written_request(notification: bytes) -> str:
    if notification.startswith(KV_CHECKSUM_NOTIF_PREFIX):
        return str(msgspec.msgpack.decode(notification[len(KV_CHECKSUM_NOTIF_PREFIX) :])[0])
    return notification.decode().rpartition(":")[0]
