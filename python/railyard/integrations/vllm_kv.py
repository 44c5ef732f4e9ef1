"""Puts railyard.nixl.Agent under vLLM's NIXL connectors, where their configuration has "backends": ["RAILYARD"].

vLLM has no way to pass an agent class. Its worker reads a few names of its own module while it is being built, so
those are replaced for that moment, and every other user of NIXL in the process gets the real one.
"""

import functools
import logging
import sys
import threading
from typing import Any

TESTED = "0.36.0"
_BACKEND = "RAILYARD"
_log = logging.getLogger("vllm.railyard")  # vLLM shows only its own loggers.
_building = threading.RLock()


def register() -> None:
    """vLLM's entry point. It watches which connectors are asked for. Calling it again does nothing."""
    try:
        from vllm.distributed.kv_transfer.kv_connector.factory import KVConnectorFactory

        get_class = KVConnectorFactory.get_connector_class.__func__
    except (ImportError, AttributeError) as error:
        if any(f'"{_BACKEND}"' in argument for argument in sys.argv):
            raise _unsupported(error) from error
        _log.warning("%s", _unsupported(error))
        return
    if hasattr(get_class, "_railyard"):
        return

    @functools.wraps(get_class)
    def get_connector_class(factory: type, kv_transfer_config: Any, *args: Any, **kwargs: Any) -> Any:
        if _selects_railyard(kv_transfer_config):
            _hook_worker()
        return get_class(factory, kv_transfer_config, *args, **kwargs)

    vars(get_connector_class)["_railyard"] = True
    KVConnectorFactory.get_connector_class = classmethod(get_connector_class)


def _selects_railyard(kv_transfer_config: Any) -> bool:
    backends = (getattr(kv_transfer_config, "kv_connector_extra_config", None) or {}).get("backends") or []
    names = [str(name).upper() for name in (backends if isinstance(backends, list | tuple) else [backends])]
    if _BACKEND in names and (len(names) > 1 or isinstance(backends, str)):
        raise ValueError(f'to select railyard, "backends" must be ["{_BACKEND}"] and nothing else, not {backends!r}')
    return _BACKEND in names


def _hook_worker() -> None:
    from unittest import mock

    from railyard.nixl import Agent

    replacements: dict[str, Any] = {
        "NixlWrapper": Agent,
        "nixl_agent_config": None,
        "check_nixl_version": lambda _: None,
    }
    try:
        from vllm.distributed.kv_transfer.kv_connector.v1.nixl import base_worker
        from vllm.distributed.kv_transfer.kv_connector.v1.nixl.push_worker import NixlPushConnectorWorker

        from railyard.integrations import vllm_push

        worker_class = base_worker.NixlBaseConnectorWorker
        for name in replacements:
            getattr(base_worker, name)
    except (ImportError, AttributeError) as error:
        raise _unsupported(error) from error
    build = worker_class.__init__
    if hasattr(build, "_railyard"):
        return

    @functools.wraps(build)
    def build_worker(worker: Any, vllm_config: Any, *args: Any, **kwargs: Any) -> None:
        with _building:
            if not _selects_railyard(vllm_config.kv_transfer_config):
                build(worker, vllm_config, *args, **kwargs)
                return
            pushes = isinstance(worker, NixlPushConnectorWorker)
            make_agent = vllm_push.agent_factory(worker, vllm_config.kv_transfer_config) if pushes else Agent
            replacements["NixlWrapper"] = make_agent
            with mock.patch.multiple(base_worker, **replacements):
                build(worker, vllm_config, *args, **kwargs)
        if getattr(worker, "_nixl_wrapper_cls", None) is not make_agent:
            raise _unsupported("its worker did not take railyard's agent")
        if pushes and (missing := [name for name in vllm_push.WORKER_NAMES if not hasattr(worker, name)]):
            raise _unsupported(f"its worker has no {missing[0]}")
        _log.info("railyard carries the KV cache: %r", getattr(worker, "nixl_wrapper", "from the restore on"))

    vars(build_worker)["_railyard"] = True
    worker_class.__init__ = build_worker


def _unsupported(cause: object) -> RuntimeError:
    release = getattr(sys.modules.get("vllm"), "__version__", "of this release")
    return RuntimeError(
        f"railyard cannot carry the KV cache of vLLM {release} ({cause}). It is tested with vLLM {TESTED}."
    )
