"""Publishing: tensors that pullers may read in place, until they are withdrawn."""

import contextlib
import operator
import os
import secrets
import threading
from typing import Any

from railyard._engine import Engine
from railyard.weights._holding import Holding
from railyard.weights._manifest import Address, Version, encode_manifest
from railyard.weights._publisher import PublisherThread

_open_offers: set["Offer"] = set()
os.register_at_fork(after_in_child=_open_offers.clear)


def publish(engine: Engine, tensors: Any, *, version: Version = 0) -> "Offer":
    """Offers tensors to whoever has the address. They are read in place, and must not change until withdraw() returns.

    tensors: a module, a dict (nested ones give dotted names), or pairs of a name and a tensor. A plain array is a whole
        tensor, and a Shard or a DTensor is a box of one. Work queued on their GPU's current stream is waited for.
    version: an integer or a string. A pull takes from several publishers only if they give the same.
    """
    holding = Holding(tensors, to_fill=False)
    holding.register(engine, "r")
    return Offer(engine, holding, version)


class Offer:
    """From publish(). Even if dropped, it lasts until withdraw(), the end of its `with` block or of the engine."""

    def __init__(
        self, engine: Engine, holding: Holding, version: Version, also_ends: contextlib.ExitStack | None = None
    ) -> None:
        self.version = version if isinstance(version, str) else operator.index(version)
        """As given."""
        holding.hold_storages()
        self._holding: Holding | None = holding
        self._lock = threading.Lock()
        with also_ends or contextlib.ExitStack() as resources:
            resources.callback(holding.close)
            leases = [resources.enter_context(region.lease("r")) for region in holding.regions]
            thread = PublisherThread(engine, holding, ended=lambda: _open_offers.discard(self))
            resources.callback(thread.stop)
            descriptors = [lease.descriptor for lease in leases]
            mailbox = thread.mailbox.region.descriptor
            manifest = encode_manifest(self.version, descriptors, mailbox, holding.libraries(), holding.table)
            region = resources.enter_context(engine.register(manifest, "r"))
            address = Address(secrets.token_hex(8), engine.name, engine.address, region.descriptor.hex(), len(manifest))
            self._resources = resources.pop_all()
        self.address = address.encode()
        """A string for the pullers. It holds the engine's secret, as Engine.address does."""
        _open_offers.add(self)

    def withdraw(self) -> None:
        """Once this returns, the tensors may change. Pulls that are under way go on from elsewhere, or fail."""
        with self._lock:
            self._resources.close()
            self._holding = None
        _open_offers.discard(self)

    def __enter__(self) -> "Offer":
        return self

    def __exit__(self, *exception: object) -> None:
        self.withdraw()

    def __repr__(self) -> str:
        return f"<railyard.weights.Offer of version {self.version!r}{'' if self._holding else ', withdrawn'}>"


def withdraw_offers_of(holding: Holding) -> None:
    """Withdraws this process's offers of memory that is about to be filled, which would serve a mix of versions."""
    for offer in list(_open_offers):
        if (offered := offer._holding) and offered.shares_memory(holding):
            offer.withdraw()
