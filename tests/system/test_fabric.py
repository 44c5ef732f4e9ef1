"""The fabric transport between real processes, on the tcp provider of each libfabric at hand."""

import json
import os
import signal
import subprocess
from pathlib import Path

import pytest
from test_bench import await_note

FABRIC = ("--transport", "fabric")
TCP_PROVIDER = {
    "FI_PROVIDER": "tcp,ofi_rxm",
    # By default each channel takes tens of megabytes.
    "FI_UNIVERSE_SIZE": "16",
    "FI_OFI_RXM_BUFFER_SIZE": "256",
    "FI_OFI_RXM_CM_PROGRESS_INTERVAL": "1000",
}


@pytest.fixture
def second_libfabric():
    """The environment that loads libfabric 2.x, which ./dev test takes from conda-forge."""
    folder = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "railyard/libfabric/lib"
    if not (folder / "libfabric.so.1").exists():
        pytest.skip("libfabric 2.x is not installed: that takes micromamba")
    return TCP_PROVIDER | {"LD_LIBRARY_PATH": str(folder)}


@pytest.fixture(params=["system", "2.x"])
def libfabric(request):
    return TCP_PROVIDER if request.param == "system" else request.getfixturevalue("second_libfabric")


def start_client(railyard, lab, env, *options, transport="fabric"):
    server = railyard.start("bench", "--serve", "--open", "--once", "--json", prefix=lab.command("b"), env=env)
    assert json.loads(server.stdout.readline())["port"]
    words = ("bench", lab.address("b"), "--json", "--rails", "rail", "--size", "4M", "--warmup", "0", *options)
    return railyard.start(*words, "--transport", transport, prefix=lab.command("a"), env=env)


def verified(client):
    result = json.loads(client.stdout.read())
    assert (result.get("verified"), result.get("transport")) == (True, "fabric"), result
    return result


@pytest.mark.parametrize(("program", "tests"), [("conformance", "Fabric/*Host"), ("rdma", "RdmaKeys.*/Fabric")])
def test_the_suites_pass_on_libfabric_2(railyard_path, second_libfabric, program, tests):
    command = [railyard_path.parent / f"{program}_tests", f"--gtest_filter={tests}"]
    done = subprocess.run(command, env=os.environ | second_libfabric, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "[       OK ]" in done.stdout


@pytest.mark.parametrize("op", ["write", "read"])
def test_every_rail_carries_its_share_by_the_kernels_counters(railyard, rails, libfabric, op):
    lab = rails(*["100mbit"] * 3, burst="32kb")
    result = verified(start_client(railyard, lab, libfabric, "--op", op, "--iters", "6"))
    counted = [counts[op == "read"] for counts in lab.bytes()]
    assert min(counted) > sum(counted) / 10
    assert sorted(rail["name"] for rail in result["rails"]) == ["rail0", "rail1", "rail2"]


@pytest.mark.parametrize(("fault", "op"), [("blackhole", "write"), ("cut", "read")])
def test_a_lost_rail_costs_no_byte(railyard, rails, libfabric, fault, op):
    lab = rails("100mbit", "100mbit", burst="32kb")
    client = start_client(railyard, lab, libfabric, "--op", op, "--seconds", "2.5")
    await_note(client)
    getattr(lab, fault)(1)
    result = verified(client)
    assert {rail["name"]: rail["failures"] > 0 for rail in result["rails"]}["rail1"]


def test_the_soak_finds_nothing(railyard, libfabric):
    assert railyard.json("soak", *FABRIC, "--seconds", "1", "--seed", "5", env=libfabric)["client"]


def test_a_killed_peer_fails_the_transfer(railyard, rails, libfabric):
    client = start_client(railyard, rails("100mbit"), libfabric, "--seconds", "600", "--timeout", "3")
    await_note(client)
    railyard.started[0].kill()
    assert client.wait(30) == 1


def test_loading_libfabric_leaves_the_signals_alone(railyard, rails):
    client = start_client(railyard, rails("100mbit"), TCP_PROVIDER, "--seconds", "600")
    await_note(client)
    status = dict(
        line.split(":\t") for line in Path(f"/proc/{client.pid}/status").read_text().splitlines() if ":\t" in line
    )
    assert not int(status["SigCgt"], 16) & 1 << signal.SIGSEGV - 1


def test_a_library_that_cannot_be_loaded_is_named(railyard, tmp_path):
    (tmp_path / "libfabric.so.1").write_text("not a library")
    result = railyard("bench", *FABRIC, env={"LD_LIBRARY_PATH": str(tmp_path)}, status=1)
    assert "libfabric cannot be loaded" in result.stderr


def test_auto_does_not_even_load_libfabric_without_an_rdma_device(railyard, rails):
    if list(Path("/sys/class/infiniband").glob("*")):
        pytest.skip("this machine has an RDMA device")
    client = start_client(railyard, rails("100mbit"), {}, "--seconds", "1.5", transport="auto")
    await_note(client)
    assert "libfabric" not in Path(f"/proc/{client.pid}/maps").read_text()
    result = json.loads(client.stdout.read())
    assert result["transport"] == "tcp"
    assert "not fabric: this machine has no RDMA device" in result["reason"]
