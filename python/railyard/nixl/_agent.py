"""The agent. Its methods and their arguments have NIXL's names."""

import collections
import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy

from railyard._blocks import BlockList
from railyard._engine import Engine, Notification
from railyard._errors import Code, Error, invalid
from railyard._peer import as_bytes
from railyard._region import Region
from railyard._service import log
from railyard._spans import unsigned_array
from railyard._transfer import Transfer
from railyard.nixl._descriptors import AddressMap, Descriptors, Numbers
from railyard.nixl._fence import Connections, Fence
from railyard.nixl._handles import Blocks, Handle, PreparedList, State, Telemetry
from railyard.nixl._pointers import devices_of
from railyard.nixl._remote import Metadata, Remote

BACKEND = "RAILYARD"
_THIS_SIDE = ("", "NIXL_INIT_AGENT")


class Agent:
    """One engine behind NIXL's calls. Any thread may call it, and no call waits for the network.

    Transfers follow no CUDA stream, so memory must be ready when it is posted. Memory types, device numbers, lists of
    back ends and NIXL's configuration are accepted and ignored. Failures raise railyard.Error, a RuntimeError.

    poll_seconds: how long check_xfer_state() may wait for the end, without the GIL. It suits a caller that spins.
    settings: those of railyard.Engine. The RAILYARD_* variables apply too.
    """

    def __init__(self, agent_name: str, nixl_conf: object = None, *, poll_seconds: float = 0, **settings: Any) -> None:
        if not isinstance(agent_name, str) or agent_name in _THIS_SIDE or not agent_name.isprintable():
            raise invalid(f"{agent_name!r} cannot be an agent's name")
        self.name = agent_name
        self.engine = Engine(name=agent_name, **settings)
        """For its statistics and events. Leave its notifications and accept() to the agent."""
        self._connections = Connections(self.engine)
        self._poll_seconds = poll_seconds
        self._starter = ThreadPoolExecutor(1, "railyard-agent")
        self._lock = threading.Lock()  # For changes. A map is replaced whole, so reading takes no lock.
        self._memory: AddressMap[Region] = AddressMap(agent_name, [])
        self._registrations: collections.Counter[tuple[int, int]] = collections.Counter()
        self._remotes: dict[str, Remote] = {}

    def get_plugin_list(self) -> list[str]:
        return [BACKEND]

    def create_backend(self, backend: str, initParams: object = None) -> None:
        if backend.upper() != BACKEND:
            raise Error(Code.unavailable, f"railyard's agent has only the back end {BACKEND}, and no {backend}")

    def get_reg_descs(self, descs: Any, mem_type: str | None = None) -> Descriptors:
        """From a tensor, a list of them, or rows of (address, bytes, device) with or without a label."""
        return Descriptors.of(descs)

    def get_xfer_descs(self, descs: Any, mem_type: str | None = None) -> Descriptors:
        """As get_reg_descs(), or from rows of (address, bytes, device, stride, count)."""
        return Descriptors.of(descs)

    def register_memory(self, reg_list: Any, mem_type: str | None = None, backends: Sequence[str] = ()) -> Descriptors:
        """Whoever has the metadata may then read and write it. Raw memory must outlive its registration."""
        descriptors = Descriptors.of(reg_list)
        ranges = descriptors.ranges()
        filled = [index for index, (_, nbytes) in enumerate(ranges) if nbytes]
        devices = devices_of([ranges[index] for index in filled])
        with self._lock:
            regions = {(address, nbytes): region for address, nbytes, region in self._memory.ranges}
            # Each range is a region of its own, since any subset may be deregistered.
            for index, device in zip(filled, devices, strict=True):
                if ranges[index] not in regions:
                    owner = descriptors.owners[index] if descriptors.owners else None
                    regions[ranges[index]] = self.engine.register_pointer(*ranges[index], device, owner=owner)
            self._registrations.update(ranges[index] for index in filled)
            self._memory = AddressMap(self.name, [(*extent, region) for extent, region in regions.items()])
        return descriptors

    def deregister_memory(self, dereg_list: Any, backends: Sequence[str] = ()) -> None:
        """Once this returns, nothing reads or writes these ranges. Each must have been registered as it is given."""
        ranges = collections.Counter(extent for extent in Descriptors.of(dereg_list).ranges() if extent[1])
        with self._lock:
            for address, nbytes in ranges - self._registrations:
                raise invalid(f"the {nbytes} bytes at {address:#x} are not a registered range")
            self._registrations -= ranges
            before = self._memory.ranges
            self._memory = AddressMap(self.name, [entry for entry in before if entry[:2] in self._registrations])
            dropped = [region for address, nbytes, region in before if (address, nbytes) not in self._registrations]
        for region in dropped:
            region.close()

    def get_agent_metadata(self) -> bytes:
        """All that a peer needs. It is a secret: whoever holds it can reach the memory that is registered now."""
        ranges = [(address, nbytes, region.descriptor) for address, nbytes, region in self._memory.ranges]
        return Metadata(self.name, self.engine.address, ranges).encode()

    def add_remote_agent(self, metadata: bytes) -> str:
        """Starts to connect, and returns the agent's name. Adding it again brings in what it has registered since."""
        decoded = Metadata.decode(metadata)
        with self._lock:
            known = self._remotes.get(decoded.name)
            if known and known.ticket == decoded.ticket:
                known.reload(decoded)
            else:
                self._remotes[decoded.name] = Remote(self._connections, decoded)
                if known:
                    known.removed = True
        return decoded.name

    def check_remote_metadata(self, agent: str, descs: Any = None) -> bool:
        """Whether the agent has been added, has not been lost since, and has registered `descs`."""
        remote = self._remotes.get(_text(agent))
        if remote is None or remote.is_lost():
            return False
        try:
            return descs is None or bool(remote.memory.blocks(Descriptors.of(descs)))
        except Error:
            return False

    def remove_remote_agent(self, agent: str) -> None:
        """Forgets it. The connection stays for transfers that are running, and for those that the other side starts."""
        with self._lock:
            self._remote(agent).removed = True
            del self._remotes[_text(agent)]

    def prep_xfer_dlist(
        self, agent_name: str, xfer_list: Any, mem_type: str | None = None, backends: Sequence[str] = ()
    ) -> PreparedList:
        """Numbers an agent's blocks through the rows in order. This side is "NIXL_INIT_AGENT" or ""."""
        descriptors = Descriptors.of(xfer_list)
        if agent_name in _THIS_SIDE:
            return PreparedList(BlockList(*self._memory.blocks(descriptors)), None)
        remote = self._remote(agent_name)
        return PreparedList(BlockList(*remote.memory.blocks(descriptors)), remote)

    def release_dlist_handle(self, handle: PreparedList) -> None:
        handle.blocks = None

    def make_prepped_xfer(
        self,
        operation: str,
        local_xfer_side: PreparedList,
        local_indices: Any,
        remote_xfer_side: PreparedList,
        remote_indices: Any,
        notif_msg: bytes = b"",
        backends: Sequence[str] = (),
        skip_desc_merge: bool = False,
    ) -> Handle:
        """A "READ" or "WRITE" of blocks by number. `notif_msg` reaches the other side after all its bytes."""
        if operation not in ("READ", "WRITE"):
            raise invalid(f"the operation must be 'READ' or 'WRITE', not {operation!r}")
        here, there, remote = local_xfer_side.blocks, remote_xfer_side.blocks, remote_xfer_side.remote
        if here is None or there is None:
            raise invalid("a prepared list has been released")
        if local_xfer_side.remote or remote is None:
            raise invalid("the first list must be of this side's memory, and the second of another agent's")
        blocks = Blocks(here, _numbers(local_indices, here, "local"), there, _numbers(remote_indices, there, "remote"))
        if len(blocks.indices) != len(blocks.remote_indices):
            raise invalid(
                f"{len(blocks.indices)} local blocks cannot pair with {len(blocks.remote_indices)} remote ones"
            )
        return Handle(operation == "WRITE", remote, blocks, _message(notif_msg), self._starter)

    def initialize_xfer(
        self,
        operation: str,
        local_descs: Any,
        remote_descs: Any,
        remote_agent: str,
        notif_msg: bytes = b"",
        backends: Sequence[str] = (),
    ) -> Handle:
        """A "READ" or "WRITE" of all the blocks of two lists that have not been prepared."""
        here, there = self.prep_xfer_dlist("", local_descs), self.prep_xfer_dlist(remote_agent, remote_descs)
        indices, remote_indices = (numpy.arange(len(side.blocks or ())) for side in (here, there))
        return self.make_prepped_xfer(operation, here, indices, there, remote_indices, notif_msg)

    def transfer(self, handle: Handle, notif_msg: bytes = b"") -> State:
        """Starts it, on the agent's thread if it has many blocks. If this raises, nothing was started."""
        return handle.post(_message(notif_msg))

    def check_xfer_state(self, handle: Handle) -> State:
        """It is "PROC" while the transfer uses this side's memory, then "DONE" or "ERR". `handle.error` says why."""
        return handle.state(self._poll_seconds)

    def get_xfer_telemetry(self, handle: Handle) -> Telemetry:
        return handle.telemetry()

    def release_xfer_handle(self, handle: Handle) -> None:
        """Cancels it if it is running. It raises if it has not ended a second later: keep the blocks, retry."""
        handle.release()

    def fence(self) -> Fence:
        """For a target that has heard that a write to it has failed. It may reuse the blocks when this holds.

        It covers every write to this agent whose handle has ended before the call, and disturbs none that is running.
        """
        return self._connections.fence()

    def send_notif(self, remote_agent_name: str, notif_msg: bytes, backend: str | None = None) -> None:
        self._remote(remote_agent_name).connection().notify(_message(notif_msg)).add_done_callback(_log_failure)

    def get_new_notifs(self, backends: Sequence[str] = ()) -> dict[str, list[bytes]]:
        """Takes the notifications that have arrived, by the name of their sender."""
        found: dict[str, list[bytes]] = {}
        for peer, message in self._take_notifications():
            found.setdefault(peer.name, []).append(message)
        return found

    def close(self) -> None:
        """Closes the engine. Dropping the agent and its handles does so too."""
        self.engine.close()

    def __enter__(self) -> "Agent":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<railyard.nixl.Agent {self.name!r} on port {self.engine.port}>"

    def _take_notifications(self) -> list[Notification]:
        return self.engine.notifications()

    def _remote(self, name: str) -> Remote:
        if remote := self._remotes.get(_text(name)):
            return remote
        raise invalid(f"no agent {name!r} has been added")


def _numbers(indices: Any, blocks: BlockList, side: str) -> Numbers:
    """A checked copy, since the caller may change its array before the transfer is posted."""
    numbers: Numbers = unsigned_array(indices, f"{side}_indices")
    if numbers.size and (highest := int(numbers.max())) >= len(blocks):
        shown = highest - (highest >> 63 << 64)
        raise Error(Code.out_of_range, f"there is no {side} block {shown}: the list has {len(blocks)}")
    return numbers if getattr(indices, "itemsize", 8) < 8 else numbers.copy()


def _text(name: str | bytes) -> str:
    return name.decode() if isinstance(name, bytes) else name


def _message(message: str | bytes | None) -> bytes:
    return message.encode() if isinstance(message, str) else as_bytes(message or b"", "a notification")


def _log_failure(notification: Transfer) -> None:
    if (error := notification.error()) and error.code != Code.closed:
        log.warning("%s", error)
