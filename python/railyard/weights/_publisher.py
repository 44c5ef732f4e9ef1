"""The thread behind an offer. Pullers read the tensors without it, and come to it for two things.

It introduces pullers to each other. Those that want the same shards from the same offers are a group, and each that
joins is told of the last few before it, from which it can take pieces in place of the publishers.

And it converts pieces for pullers that want another dtype or order, and writes those to them.
"""

import collections
import queue
import threading
import time
from collections.abc import Callable

from railyard._engine import Engine
from railyard._errors import Code, Error
from railyard._service import log
from railyard.weights._conversation import Conversation, Mailbox, Message
from railyard.weights._convert import Buffer, Conversion, Converter
from railyard.weights._holding import Holding

_RELAYS_NAMED = 3
# Calls are likeliest soon after the offer or another call, so the wait between looks is a share of the time since then.
_POLL_SHARE = 1 / 8
_MIN_POLL_SECONDS = 0.0005
_MAX_POLL_SECONDS = 0.02


class PublisherThread:
    """All its state belongs to its thread, to which others hand tasks. `ended` is called when the engine has closed."""

    def __init__(self, engine: Engine, holding: Holding, ended: Callable[[], object]) -> None:
        self._engine = engine
        self._ended = ended
        self.mailbox = Mailbox(engine)
        self._converter = Converter(engine, holding)
        self._tasks: queue.SimpleQueue[Callable[[], object] | None] = queue.SimpleQueue()
        self._conversations: dict[int, Conversation | None] = {}  # By tag. Ended ones stay, as a call may come twice.
        self._tags: dict[Conversation, int] = {}
        self._groups: dict[str, dict[Conversation, Message]] = collections.defaultdict(dict)
        self._waiting: collections.deque[tuple[Conversation, Message]] = collections.deque()
        self._thread = threading.Thread(target=self._run, name="railyard offer", daemon=True)
        self._thread.start()

    def stop(self) -> None:
        """Once this returns, the tensors are not read by it any more."""
        self._tasks.put(None)
        if threading.current_thread() is not self._thread:
            self._thread.join()

    def _run(self) -> None:
        try:
            last_task = time.monotonic()
            while not self._engine._closed:
                self._answer_calls()
                wait = min(max((time.monotonic() - last_task) * _POLL_SHARE, _MIN_POLL_SECONDS), _MAX_POLL_SECONDS)
                try:
                    task = self._tasks.get(timeout=wait)
                except queue.Empty:
                    continue
                if task is None:
                    return
                task()
                last_task = time.monotonic()
        finally:
            self.mailbox.region.close()
            self._answer_calls()
            self._converter.close()
            for conversation in self._tags:
                conversation.close()
            # The conversations refer back to this. The tensors and the peers must not wait for the garbage collector.
            del self._converter, self._conversations, self._tags, self._groups, self._waiting
            if self._engine._closed:
                self._ended()

    def _answer_calls(self) -> None:
        for ticket, tag in self.mailbox.take():
            if tag not in self._conversations:
                try:
                    peer = self._engine.connect(ticket, wait=False)
                except Error as error:
                    log.debug("a puller's call cannot be answered: %s", error)
                    continue
                conversation = self._conversations[tag] = Conversation(peer, tag, self._deliver, calling=False)
                self._tags[conversation] = tag

    def _deliver(self, conversation: Conversation, message: Message | Error) -> None:
        self._tasks.put(lambda: self._handle(conversation, message))

    def _handle(self, conversation: Conversation, message: Message | Error) -> None:
        if isinstance(message, Error):
            self._conversations[self._tags.pop(conversation)] = None
            for name, group in list(self._groups.items()):
                if group.pop(conversation, None) and not group:
                    del self._groups[name]
        elif "join" in message:
            group = self._groups[message["join"]]
            conversation.send(relays=list(group.values())[::-1][:_RELAYS_NAMED], position=len(group))
            group[conversation] = message["relay"]
        else:
            self._waiting.append((conversation, message))
            self._convert_waiting()

    def _convert_waiting(self) -> None:
        while self._waiting:
            conversation, request = self._waiting[0]
            try:
                if conversation in self._tags:
                    buffer = self._converter.free_buffer(request["region"])
                    if buffer is None:
                        return
                    self._convert(conversation, request, buffer)
            except Exception as error:  # The array library's, too: it may have run out of memory.
                code = error.code if isinstance(error, Error) else Code.device
                conversation.send(request=request["request"], code=code.value, error=str(error))
            self._waiting.popleft()

    def _convert(self, conversation: Conversation, request: Message, buffer: Buffer) -> None:
        spans = self._converter.convert([Conversion(*fields) for fields in request["convert"]], buffer)
        write = conversation.peer.write(buffer.region, bytes.fromhex(request["into"]), spans, stream=buffer.stream)
        buffer.busy = True

        def finish() -> None:
            buffer.busy, error = False, write.error()
            outcome = {"code": error.code.value, "error": str(error)} if error else {}
            conversation.send(request=request["request"], **outcome)
            self._convert_waiting()

        write.add_done_callback(lambda _: self._tasks.put(finish))
