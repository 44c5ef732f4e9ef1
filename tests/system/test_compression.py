"""Compression between two hosts, held against the kernel's counters, and through faults."""

import json
import os
import subprocess
from pathlib import Path

import pytest
from test_bench import await_note
from test_bench_rails import ON_RAILS, finish, start_client

WEIGHTS = ("--data", "bf16")


@pytest.mark.parametrize("op", ["write", "read", "send"])
def test_weights_take_fewer_bytes_of_a_slow_wire_with_nothing_set(railyard, rails, op):
    lab = rails("200mbit", "200mbit", burst="64kb")
    result = finish(start_client(railyard, lab, *ON_RAILS, *WEIGHTS, "--op", op, "--iters", "8", "--warmup", "0"))
    assert result["wire_bytes"] < 0.85 * result["bytes"]
    assert result["wire_bytes"] == sum(rail["wire_bytes"] for rail in result["rails"])
    assert result["wire_bytes"] == pytest.approx(sum(counts[op == "read"] for counts in lab.bytes()), rel=0.1)
    assert [check["id"] for check in result["checks"]] == ["counted"]


@pytest.mark.parametrize("options", [("--data", "random"), (*WEIGHTS, "--compress", "off"), (*WEIGHTS, "--encrypt")])
def test_other_traffic_goes_as_it_is(railyard, rails, options):
    result = finish(start_client(railyard, rails("1gbit"), *ON_RAILS, *options, "--iters", "1", "--warmup", "0"))
    assert result["wire_bytes"] == result["bytes"]


def test_a_file_that_shrinks_far_is_still_seen_to_cross_the_nic(railyard, rails, tmp_path):
    (tmp_path / "sparse").write_bytes(os.urandom(2**16) + bytes(2**18))
    options = ("--data-file", tmp_path / "sparse", "--compress", "on", "--iters", "4")
    result = finish(start_client(railyard, rails("max"), *ON_RAILS, *options))
    assert result["wire_bytes"] < result["bytes"] / 3
    assert [check["id"] for check in result["checks"]] == ["counted"]


def test_compressed_and_encrypted_chunks_fail_over(railyard, rails):
    lab = rails("200mbit", "200mbit")
    client = start_client(railyard, lab, *ON_RAILS, *WEIGHTS, "--compress", "on", "--encrypt", "--seconds", "5")
    await_note(client)
    lab.cut(0)
    await_note(client, "rail rail0 is down")
    result = finish(client)
    assert result["encrypted"]
    assert result["wire_bytes"] < 0.8 * result["bytes"]


def test_the_soak_survives_random_faults_with_both_on(railyard, rails):
    script = Path(__file__).resolve().parents[2] / "benchmarks" / "soak"
    command = [script, "4", "3", "--json", *WEIGHTS, "--compress", "on", "--encrypt"]
    env = os.environ | {"RAILYARD_BIN": str(railyard.path)}
    done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    result = json.loads(done.stdout)
    assert result["client"]["rail_failures"] > 0
    assert result["encrypted"]
    assert result["wire_bytes_sent"] < result["bytes_sent"]
