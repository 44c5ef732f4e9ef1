"""The local transport through the command, on one host and between two that share a kernel."""

import json

import pytest

QUICK = ("--size", "3M", "--iters", "3", "--warmup", "0")


def between_hosts(railyard, lab, *options, folders=("/dev/shm", "/dev/shm")):
    """`folders` are what the client and the server see as /dev/shm."""
    client, server = (
        lab.command(host, "sh", "-c", 'mount --bind "$0" /dev/shm && exec "$@"', folder)
        for host, folder in zip("ab", folders, strict=True)
    )
    assert railyard.start("bench", "--serve", "--open", "--once", "--json", prefix=server).stdout.readline()
    return railyard("bench", lab.address("b"), "--json", *QUICK, *options, prefix=client, status=None)


@pytest.mark.parametrize("mem", ["host", *(pytest.param(mem, marks=pytest.mark.gpu) for mem in ("cuda", "cuda:host"))])
def test_a_peer_on_the_same_host_is_reached_without_the_network(railyard, mem):
    result = railyard.json("bench", *QUICK, "--mem", mem)
    assert (result["transport"], result["verified"]) == ("local", True)
    assert ("CUDA IPC" if mem == "cuda" else "cross-memory attach") in result["reason"]
    carried = {rail["name"]: rail["bytes"] for rail in result["rails"] if rail["bytes"]}
    assert carried == {"gpu" if mem == "cuda" else "memory": 9 * 2**20}


def test_the_soak_passes(railyard):
    railyard("soak", "--seconds", "1", "--seed", "1", "--transport", "local")


def test_auto_leaves_another_network_namespace_to_its_rails(railyard, rails):
    result = json.loads(between_hosts(railyard, rails("max")).stdout)
    assert result["transport"] == "tcp"
    assert "not local: the peer is on another machine, or in another network namespace" in result["reason"]


def test_asked_for_by_name_it_crosses_network_namespaces_and_leaves_no_file(railyard, rails, tmp_path):
    lab = rails("max")
    result = json.loads(between_hosts(railyard, lab, "--transport", "local", folders=(tmp_path, tmp_path)).stdout)
    assert (result["transport"], result["verified"]) == ("local", True)
    assert sum(lab.bytes()[0]) < 100_000
    # The workers' lock file stays, but no socket does.
    assert not [path for path in tmp_path.iterdir() if path.is_socket()]


def test_without_a_folder_in_common_it_says_what_is_missing(railyard, rails, tmp_path):
    done = between_hosts(railyard, rails("max"), "--transport", "local", folders=("/dev/shm", tmp_path))
    assert done.returncode == 1
    assert "share /dev/shm" in done.stdout + done.stderr
