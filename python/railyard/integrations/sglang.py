"""Adds `--disaggregation-transfer-backend railyard` to SGLang.

Its back ends are a closed set. So the choice is turned into "nixl" with the NIXL back end RAILYARD, for which its
transport is built around railyard.nixl.Agent. Every other user of NIXL in the process gets the real one.

Decode frees the blocks of a failed request once every prefill rank has said that its writes have ended, or after a
timeout. Bytes of those writes may still wait in decode's own sockets, so the release also waits for the agent's fence.
"""

import functools
import inspect
import logging
import os
import sys
import uuid
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, cast

if TYPE_CHECKING:
    from railyard.nixl import Agent, Fence

TESTED = "1.0.1"
_CHOICE = "railyard"
_BACKEND = "RAILYARD"
_VARIABLE = "SGLANG_DISAGGREGATION_NIXL_BACKEND"
_POLL_SECONDS = 0.001  # SGLang's threads spin on a transfer, and would keep the GIL from its scheduler.
_log = logging.getLogger("sglang.railyard")


def register() -> None:
    """SGLang's entry point, which it calls once in each of its processes."""
    selected = os.environ.get(_VARIABLE) == _BACKEND
    try:
        from sglang.srt.arg_groups.choices import add_disagg_transfer_backend_choices
        from sglang.srt.arg_groups.overrides import declare_resolution, resolving_view
        from sglang.srt.arg_groups.resolution_hooks import register_resolution_hook

        def resolve(server_args: Any, previous: Callable[[Any], None]) -> None:
            if resolving_view(server_args).disaggregation_transfer_backend == _CHOICE:
                _hook_transport()
                os.environ[_VARIABLE] = _BACKEND  # The schedulers' processes inherit it.
                declare_resolution(server_args, _CHOICE, disaggregation_transfer_backend="nixl")
            previous(server_args)

        register_resolution_hook("handle_pd_disaggregation")(resolve)
        add_disagg_transfer_backend_choices([_CHOICE])
    except (ImportError, ValueError) as error:
        if selected or f"--disaggregation-transfer-backend {_CHOICE}" in " ".join(sys.argv).replace("=", " "):
            raise _unsupported(error) from error
        _log.warning("%s", _unsupported(error))
    if selected:
        _hook_transport()


def _hook_transport() -> None:
    try:
        from sglang.srt.disaggregation.nixl.transport import NixlTransport

        create = NixlTransport.create.__func__
        inspect.signature(NixlTransport).bind(agent=None)
        inspect.signature(create).bind_partial(backend=None)
    except (ImportError, AttributeError, TypeError) as error:
        raise _unsupported(error) from error
    if hasattr(create, "_railyard"):
        return

    @functools.wraps(create)
    def create_transport(transport: type, *, backend: str, **settings: Any) -> Any:
        if backend != _BACKEND:
            return create(transport, backend=backend, **settings)
        from railyard.nixl import Agent

        agent = Agent(str(uuid.uuid4()), poll_seconds=_POLL_SECONDS)
        _log.info("railyard carries the KV cache: %r", agent)
        _hook_release()
        made = transport(agent=agent)
        made.railyard_releases = _Releases(agent)
        return made

    vars(create_transport)["_railyard"] = True
    NixlTransport.create = classmethod(cast(Any, create_transport))


class _Releases:
    """The failed requests whose blocks decode holds, by their room number. Only the scheduler's thread calls it."""

    def __init__(self, agent: "Agent") -> None:
        self._agent = agent
        self._fences: dict[int, Fence | None] = {}  # None until prefill's writes have ended.

    def is_safe(self, room: int, writes_ended: bool) -> bool:
        if self._fences.setdefault(room, None) is None and writes_ended:
            self._fences[room] = self._agent.fence()
        return (fence := self._fences[room]) is not None and fence.holds()

    def release(self, room: int) -> None:
        """It waits only if SGLang's timeout has come first. The scheduler hands the blocks out after this."""
        if room in self._fences:
            (self._fences.pop(room) or self._agent.fence()).wait()


def _hook_release() -> None:
    try:
        from sglang.srt.disaggregation.nixl.conn import NixlKVManager

        is_safe, clear = NixlKVManager.is_abort_release_safe, NixlKVManager.clear_deferred_abort_state
    except (ImportError, AttributeError) as error:
        raise _unsupported(error) from error
    if hasattr(is_safe, "_railyard"):
        return

    @functools.wraps(is_safe)
    def is_abort_release_safe(manager: Any, bootstrap_room: int, *args: Any, **kwargs: Any) -> bool:
        writes_ended: bool = is_safe(manager, bootstrap_room, *args, **kwargs)
        releases: _Releases | None = getattr(manager.transport, "railyard_releases", None)
        return releases.is_safe(bootstrap_room, writes_ended) if releases else writes_ended

    @functools.wraps(clear)
    def clear_deferred_abort_state(manager: Any, bootstrap_room: int) -> None:
        if releases := getattr(manager.transport, "railyard_releases", None):
            releases.release(bootstrap_room)
        clear(manager, bootstrap_room)

    vars(is_abort_release_safe)["_railyard"] = True
    NixlKVManager.is_abort_release_safe = is_abort_release_safe
    NixlKVManager.clear_deferred_abort_state = clear_deferred_abort_state


def _unsupported(cause: object) -> SystemExit:
    """Not an Exception, which SGLang would only log."""
    release = getattr(sys.modules.get("sglang"), "__version__", "of this release")
    return SystemExit(
        f"railyard cannot carry the KV cache of SGLang {release} ({cause}). It is tested with SGLang {TESTED}."
    )
