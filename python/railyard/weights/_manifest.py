"""A publisher's address and manifest, and the reading of several publishers' manifests at once.

An address holds the publisher's ticket and the key to a region with its manifest. The manifest is a line of JSON, with
the version and the keys to the tensors' regions, followed by the table. Reading it takes nothing of the publisher's
program, only of its engine.
"""

import base64
import dataclasses
import functools
import json
import queue
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from railyard._engine import Engine
from railyard._errors import Code, Error, invalid, timed_out, with_context
from railyard._peer import Peer
from railyard._relay import Deadline, abandon
from railyard._service import check_not_in_callback
from railyard._transfer import Transfer
from railyard.weights._errors import PullError, UnchangedError, unchanged
from railyard.weights._plan import Published
from railyard.weights._table import Table

Version = int | str

_SCHEME = "railyard-weights://"
_FORMAT = 1
# How long a publisher that has not answered is waited for, if the others hold all that is wanted.
_STRAGGLER_SECONDS = 1
# Waits are cut into slices, as the engine's are, to answer Ctrl-C on any thread's behalf.
_SLICE_SECONDS = 0.05


class Address(NamedTuple):
    offer: str
    """A random name."""
    name: str
    """That of the publisher's engine."""
    ticket: str
    descriptor: str
    nbytes: int

    def encode(self) -> str:
        return _SCHEME + base64.urlsafe_b64encode(json.dumps([_FORMAT, *self]).encode()).decode()

    @staticmethod
    def decode(text: object) -> "Address":
        if not isinstance(text, str):
            raise TypeError(f"an address must be a str, as Offer.address is, not {type(text).__name__}")
        try:
            if not text.startswith(_SCHEME):
                raise ValueError
            number, *fields = json.loads(base64.urlsafe_b64decode(text.removeprefix(_SCHEME)))
            if number != _FORMAT:
                raise Error(Code.version, f"the offer's address has version {number}, and this side {_FORMAT}")
            address = Address(*fields)
            if list(map(type, address)) != [str, str, str, str, int] or not bytes.fromhex(address.descriptor):
                raise ValueError
        except (ValueError, TypeError):
            # It may be a ticket, whose secret must stay out of the message.
            raise invalid(f"this is not the address of an offer ({_SCHEME}...), or it is damaged") from None
        return address


def encode_manifest(
    version: Version, regions: Sequence[bytes], mailbox: bytes, libraries: Sequence[str], table: Table
) -> bytes:
    header = json.dumps([version, [descriptor.hex() for descriptor in regions], mailbox.hex(), libraries])
    return b"%s\n%s" % (header.encode(), table.encoded)


@dataclasses.dataclass(frozen=True)
class Publisher:
    """One whose manifest has been read."""

    address: Address
    peer: Peer
    version: Version
    regions: Sequence[bytes]
    mailbox: bytes
    published: Published

    @staticmethod
    def decode(address: Address, peer: Peer, manifest: bytearray) -> "Publisher":
        try:
            end = manifest.index(b"\n")
            version, regions, mailbox, libraries = json.loads(manifest[:end])
            published = Published(address.name, _table(bytes(memoryview(manifest)[end + 1 :])), tuple(libraries))
            return Publisher(
                address, peer, version, list(map(bytes.fromhex, regions)), bytes.fromhex(mailbox), published
            )
        except (ValueError, TypeError):
            raise Error(Code.protocol, "its manifest is malformed") from None


_table = functools.lru_cache(16)(Table)


@dataclasses.dataclass(frozen=True)
class TensorInfo:
    """A whole tensor. `dtype` is spelled as in "bfloat16"."""

    shape: tuple[int, ...]
    dtype: str


@dataclasses.dataclass(frozen=True)
class Manifest:
    """What some publishers offer together."""

    version: Version
    tensors: dict[str, TensorInfo]
    """Sorted by name. Where replicas hold a tensor in several dtypes, it has the widest."""


def manifest(engine: Engine, addresses: str | Iterable[str], *, timeout: float | None = None) -> Manifest:
    """Reads the version, names, shapes and dtypes that the publishers offer. All must answer, and agree."""
    publishers = read_manifests(engine, addresses, Deadline(timeout), suffice=lambda _: False)
    found: dict[str, tuple[int, TensorInfo, str]] = {}
    for name, table, _ in (publisher.published for publisher in publishers):
        for row, tensor in enumerate(table.columns.names):
            layout = table.layout(row)
            entry = (layout.item_bytes, TensorInfo(layout.shape, layout.dtype), name)
            item_bytes, info, other = found.setdefault(tensor, entry)
            if info.shape != layout.shape or (item_bytes == layout.item_bytes > 0 and info.dtype != layout.dtype):
                shown = f"{info.dtype}{list(info.shape)} at {other} and {layout.dtype}{list(layout.shape)} at {name}"
                raise UnchangedError(Code.invalid_argument, f"{tensor!r} is {shown}", peer=name)
            if layout.item_bytes > item_bytes:
                found[tensor] = entry
    return Manifest(publishers[0].version, {tensor: found[tensor][1] for tensor in sorted(found)})


def read_manifests(
    engine: Engine, addresses: str | Iterable[str], deadline: Deadline, suffice: Callable[[list[Publisher]], bool]
) -> list[Publisher]:
    """The publishers, in an order that does not depend on that of `addresses`. All have the same version.

    Those that fail or are slow to answer are left out if the others `suffice`. Otherwise it raises UnchangedError.
    """
    check_not_in_callback()
    try:
        unique = sorted({Address.decode(text) for text in ([addresses] if isinstance(addresses, str) else addresses)})
        if not unique:
            raise invalid("the list of publishers' addresses is empty")
    except Error as error:
        raise unchanged(error) from None
    answers: queue.SimpleQueue[Address] = queue.SimpleQueue()
    reads: dict[Address, tuple[Transfer, bytearray]] = {}
    publishers: list[Publisher] = []
    failures: list[PullError] = []

    def fail(address: Address, error: Error) -> None:
        what = "has withdrawn its offer" if error.code == Code.revoked else "did not give its manifest"
        failures.append(unchanged(with_context(f"{address.name} {what}", error), address.name))

    try:
        for address in unique:
            try:
                peer, buffer = engine.connect(address.ticket, wait=False), bytearray(address.nbytes)
                read = peer.read(engine.register(buffer, "none"), bytes.fromhex(address.descriptor))
                reads[address] = read, buffer
                read.add_done_callback(functools.partial(_put, answers, address))
            except Error as error:
                fail(address, error)
        straggler_deadline, judged = Deadline(_STRAGGLER_SECONDS), 0
        while reads:
            left = deadline.left()
            try:
                address = answers.get(timeout=_SLICE_SECONDS if left is None else min(left, _SLICE_SECONDS))
            except queue.Empty:
                if len(publishers) > judged and 0 in (straggler_deadline.left(), left):
                    if suffice(publishers := _agreed(publishers)):
                        return publishers
                    judged = len(publishers)
                if left == 0:
                    name = next(iter(reads)).name
                    raise unchanged(timed_out(f"{name} did not give its manifest", deadline.seconds), name) from None
                continue
            read, buffer = reads.pop(address)
            try:
                read.wait()
                publishers.append(Publisher.decode(address, read.peer, buffer))
            except Error as error:
                fail(address, error)
    finally:
        abandon(read for read, _ in reads.values())
    publishers = _agreed(publishers)
    if failures and not (publishers and suffice(publishers)):
        raise failures[0]
    return publishers


def _put(answers: "queue.SimpleQueue[Address]", address: Address, _: Transfer) -> None:
    answers.put(address)


def _agreed(publishers: Iterable[Publisher]) -> list[Publisher]:
    """Sorted. If their versions differ, one with the rarest version is blamed, and of those the oldest."""
    ordered = sorted(publishers, key=lambda publisher: (publisher.address.name, publisher.address.offer))
    versions = [publisher.version for publisher in ordered]
    if len(set(versions)) > 1:
        ranked = sorted(ordered, key=lambda p: (versions.count(p.version), isinstance(p.version, str), p.version))
        odd, usual = ranked[0], ranked[-1]
        message = (
            f"{odd.address.name} offers version {odd.version!r}, and {usual.address.name} version {usual.version!r}"
        )
        raise UnchangedError(Code.stale, message, peer=odd.address.name)
    return ordered
