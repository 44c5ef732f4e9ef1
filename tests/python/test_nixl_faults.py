"""Agents on two hosts, whose rails are cut and whose processes freeze or die. No byte may land in reused memory."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from python_support import eventually

BYTES = 16 << 20
SHORT_TIMEOUT = 2


class Process:
    def __init__(self, lab, host, name, fill, peer_timeout=60):
        program, environment = Path(__file__).with_name("agent_process.py"), os.environ | {"RAILYARD_RAILS": "rail"}
        options = {"stdin": subprocess.PIPE, "stderr": None, "env": environment}
        self.process = lab.start(host, sys.executable, program, name, fill, peer_timeout, **options)

    def __call__(self, expression):
        self.ask(expression)
        return self.answer()

    def ask(self, expression):
        print(expression, file=self.process.stdin, flush=True)

    def answer(self):
        return json.loads(self.process.stdout.readline())

    def meet(self, other):
        self(f"meet(*{other('introduce()')})")


@pytest.fixture
def lab(rails):
    return rails("40mbit", "40mbit")


def start_writing(lab, peer_timeout=SHORT_TIMEOUT, target_timeout=60):
    writer, target = Process(lab, "a", "writer", 1, peer_timeout), Process(lab, "b", "target", 0, target_timeout)
    writer.meet(target)
    handle = writer("post('WRITE', 'target')")
    eventually(lambda: target("count(1)"))
    return writer, target, handle


def partition(lab):
    lab.blackhole(0), lab.blackhole(1)
    subprocess.run(lab.command("b", "ip", "link", "set", "mgmt", "down"), check=True)


def assert_nothing_more_lands(target):
    target("memory.fill(7)")
    time.sleep(0.5)
    assert target("count(7)") == BYTES


def assert_it_works_again(lab, writer, target):
    lab.rate(0, "max"), lab.rate(1, "max")
    assert writer("state(post('WRITE', 'target'))") == "DONE"
    assert target("count(1)") == BYTES


def test_a_cut_rail_fails_nothing(lab):
    writer, target, handle = start_writing(lab, peer_timeout=60)
    lab.cut(0)
    assert writer(f"state({handle})") == "DONE"
    assert target("count(1)") == BYTES


def test_releasing_a_running_write_returns_only_once_nothing_more_lands(lab):
    writer, target, handle = start_writing(lab, peer_timeout=60)
    eventually(lambda: writer(f"release({handle})"))
    assert_nothing_more_lands(target)
    assert_it_works_again(lab, writer, target)


@pytest.mark.parametrize("cut_off", [False, True], ids=["stopped", "stopped and cut off"])
def test_a_write_to_a_frozen_target_fails_and_nothing_lands_after_its_fence(lab, cut_off):
    writer, target, handle = start_writing(lab, target_timeout=SHORT_TIMEOUT)
    target.process.send_signal(signal.SIGSTOP)
    time.sleep(0.2)  # Its sockets fill.
    if cut_off:
        partition(lab)
    assert writer(f"state({handle})") == "ERR"
    assert writer(f"release({handle})")
    target.ask("agent.fence().wait() or memory.fill(7)")  # It is the first thing that the target does as it wakes.
    target.process.send_signal(signal.SIGCONT)
    target.answer()
    assert not target("agent.engine.stats()['peers']")
    lab.heal(0), lab.heal(1)
    time.sleep(0.5)
    assert target("count(7)") == BYTES


def test_a_short_stop_only_delays_a_write_and_a_fence(lab):
    writer, target, handle = start_writing(lab, peer_timeout=60)
    target.process.send_signal(signal.SIGSTOP)
    assert writer(f"state({handle}, 0.5)") == "PROC"
    target.process.send_signal(signal.SIGCONT)

    writer.process.send_signal(signal.SIGSTOP)
    os.waitid(os.P_PID, writer.process.pid, os.WSTOPPED)
    assert not target("[fence := agent.fence(), time.sleep(0.3)] and fence.holds()")
    writer.process.send_signal(signal.SIGCONT)
    eventually(lambda: target("fence.holds()"))
    lab.rate(0, "max"), lab.rate(1, "max")
    assert writer(f"state({handle})") == "DONE"
    assert target("count(1)") == BYTES


def test_a_write_across_a_partition_ends_and_works_again_when_that_heals(lab):
    writer, target, handle = start_writing(lab, target_timeout=SHORT_TIMEOUT)
    partition(lab)
    assert writer(f"state({handle})") == "ERR"
    lab.heal(0), lab.heal(1)
    target("agent.fence().wait()")
    assert_nothing_more_lands(target)
    assert_it_works_again(lab, writer, target)


def test_a_read_from_a_killed_agent_ends_and_spares_the_others(lab):
    reader = Process(lab, "a", "reader", 0, SHORT_TIMEOUT)
    doomed, other = Process(lab, "b", "doomed", 1), Process(lab, "b", "other", 2)
    reader.meet(doomed), reader.meet(other)
    handle = reader("post('READ', 'doomed')")
    eventually(lambda: reader("count(1)"))
    doomed.process.kill()
    assert reader(f"state({handle})") == "ERR"
    assert_nothing_more_lands(reader)
    assert reader("state(post('READ', 'other', 1000))") == "DONE"
    assert reader("count(2)") == 1000
