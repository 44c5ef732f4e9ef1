"""A failure behind a waiting stream reaches a program that forgets to ask. A stand-in takes the place of the stream."""

from types import SimpleNamespace

import numpy
import pytest
from python_support import SECONDS, eventually, fails, move

import railyard

WENT_ON = "a stream that waited for an earlier transfer went on without it"


@pytest.fixture(autouse=True)
def streams_are_held_at_once(monkeypatch):
    monkeypatch.setattr(railyard._core.Transfer, "hold_stream", lambda *_: None)


def held_receive(peer, **options):
    transfer = peer.recv(numpy.zeros(1 << 16, numpy.uint8), **options)
    transfer.wait(stream=SimpleNamespace(cuda_stream=1, device_index=0))
    return transfer


def send_too_much(peer):
    with fails("truncated"):
        peer.send(bytes(1 << 17)).wait(SECONDS)


def test_the_next_transfer_with_that_peer_raises_a_dropped_failure_once(link, make_engine, caplog):
    held_receive(link[1])
    send_too_much(link[0])
    eventually(lambda: WENT_ON in caplog.text)
    link[1].engine.connect(make_engine().address).notify(b"another peer").wait(SECONDS)
    with fails("truncated", WENT_ON) as caught:
        link[1].notify(b"not sent")
    assert caught.value.peer == link[1]
    link[1].notify(b"sent").wait(SECONDS)
    assert [message for _, message in link[0].engine.notifications(SECONDS)] == [b"sent"]


@pytest.mark.parametrize("asks", [False, True])
def test_a_kept_transfer_may_be_asked_until_the_engine_closes(link, caplog, asks):
    transfer = held_receive(link[1])
    send_too_much(link[0])
    eventually(lambda: WENT_ON in caplog.text)
    move(link, b"other", bytearray(5), tag=1)
    assert "failed" in repr(transfer)
    if asks:
        assert transfer.error().code == "truncated"
    else:
        with fails("truncated", WENT_ON):
            link[1].engine.close()
    link[1].engine.close()


def test_leaving_the_engine_s_block_too_early_raises_but_hides_no_other_exception(link):
    with fails("closed", WENT_ON), link[1].engine:
        held_receive(link[0])
        held_receive(link[1])
    with pytest.raises(ZeroDivisionError), link[0].engine:
        _ = 1 / 0


def test_what_succeeds_is_cancelled_or_posts_an_event_raises_nothing(link):
    arrives = held_receive(link[1])
    link[0].send(bytes(1 << 16)).wait(SECONDS)
    cancelled = held_receive(link[1], tag=1)
    cancelled.cancel()
    held_receive(link[1], post_event=True)
    send_too_much(link[0])
    (event,) = link[1].engine.events(SECONDS)
    eventually(lambda: arrives.done() and cancelled.done())
    link[1].engine.close()
    assert event.transfer.error().code == "truncated"
