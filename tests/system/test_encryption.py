"""`encrypt` between two hosts: what the wire shows, and what happens when the wire changes it."""

import subprocess
import sys

import pytest
from puppet import eventually
from test_bench_rails import ON_RAILS, finish, start_client

MARK = b"attack at dawn. "
# Counts the packets on rail0 that hold its argument, until its input ends.
LISTENER = """
import select, socket, sys
tap = socket.socket(socket.AF_PACKET, socket.SOCK_RAW, socket.htons(3))
tap.bind(("rail0", 0))
print("listening", flush=True)
large = marked = 0
while tap in select.select([tap, sys.stdin], [], [])[0]:
    packet = tap.recv(1 << 17)
    large += len(packet) > 4000
    marked += sys.argv[1].encode() in packet
print(large, marked)
"""


@pytest.mark.parametrize(("options", "readable"), [((), True), (("--encrypt",), False)])
def test_the_wire_shows_the_payload_only_without_encryption(railyard, rails, tmp_path, options, readable):
    lab = rails("1gbit")
    (tmp_path / "data").write_bytes(MARK * 8192)
    listener = lab.start("b", sys.executable, "-c", LISTENER, MARK.decode(), stdin=subprocess.PIPE)
    assert listener.stdout.readline() == "listening\n"
    data = ("--data-file", tmp_path / "data", "--compress", "off")
    result = finish(start_client(railyard, lab, *ON_RAILS, "--iters", "2", *data, *options))
    large, marked = map(int, listener.communicate(timeout=60)[0].split())
    assert large > 0
    assert (marked > 0, result["encrypted"]) == (readable, not readable)


@pytest.mark.parametrize("op", ["write", "read"])
def test_a_changed_chunk_is_encrypted_afresh_and_sent_again(rails, engines, op):
    lab = rails("400mbit", "400mbit")
    a, b = engines(lab, "a"), engines(lab, "b", encrypt=1)
    a.connect(b)
    sender, receiver = (a, b) if op == "write" else (b, a)
    lab.corrupt(1, 100, "payload")
    eventually(lambda: sender.rails(receiver)["rail1"].bad_chunks >= 3, lambda: a.transfer(b, op))
    assert sender.rails(receiver)["rail0"].bad_chunks == 0


def test_a_server_that_asks_for_encryption_gets_it_from_any_client(railyard, rails):
    lab = rails("max")
    env = {"RAILYARD_ENCRYPT": "1"}
    server = railyard.start("bench", "--serve", "--open", "--once", "--json", prefix=lab.command("b"), env=env)
    server.stdout.readline()
    result = railyard.json("bench", lab.address("b"), "--size", "4M", "--data", "bf16", prefix=lab.command("a"))
    assert (result["verified"], result["encrypted"], result["transport"]) == (True, True, "tcp")
    assert result["wire_bytes"] == result["bytes"]
