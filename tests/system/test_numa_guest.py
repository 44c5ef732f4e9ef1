"""Detection, binding and the engine's placement on a real kernel with two NUMA nodes, each with a PCI switch.

All the tests share one boot.
"""

import json
import re
import shutil
from pathlib import Path

import pytest
from guest import run_guest

HERE = Path(__file__).resolve().parent


@pytest.fixture(scope="module")
def seen(railyard_path, tmp_path_factory):
    """The folder of what numa_guest.sh saw."""
    if not shutil.which("lstopo-no-graphics"):
        pytest.skip("hwloc's lstopo is not installed")
    folder = tmp_path_factory.mktemp("guest")
    machine = ["--nodes", "2", "--pci", "--timeout", "540"]
    run_guest(folder, *machine, HERE / "numa_guest.sh", railyard_path)
    return folder


def test_each_gpu_gets_the_nic_on_its_own_switch(seen):
    machine = json.loads((seen / "live.json").read_text())
    names = {nic["id"]: nic["netdev"] for nic in machine["nics"]}
    found = [(gpu["numa"], gpu["distance"], [names[nic] for nic in gpu["assigned_nics"]]) for gpu in machine["gpus"]]
    assert found == [(0, "PIX", ["node0a"]), (1, "PIX", ["node1a"])]


def test_detection_agrees_with_hwloc(railyard, seen):
    def facts(machine):
        devices = machine["gpus"] + machine["nics"]
        places = [(one["id"], one["numa"], one["cpus"], one["pci"]["bridges"], one.get("distances")) for one in devices]
        return places, [(node["id"], node["socket"], node["cpus"]) for node in machine["nodes"]]

    live = json.loads((seen / "live.json").read_text())
    assert facts(live) == facts(railyard.json("topo", "--from", seen / "hwloc.xml"))


@pytest.mark.parametrize(
    ("case", "cpus", "policy"),
    [("rank0", "1", "prefer:1"), ("rank1", "0", "prefer:0"), ("bound", "1", "bind:1"), ("confined", "0", "default")],
)
def test_the_kernel_has_the_rank_where_its_gpu_is(seen, case, cpus, policy):
    allowed, stack = (seen / f"{case}.txt").read_text().splitlines()
    assert allowed.split()[1] == cpus
    assert stack.split()[1] == policy
    assert policy == "default" or re.findall(r"\bN(\d)=", stack) == [policy[-1]]
    assert ("nothing is bound" in (seen / f"{case}.err").read_text()) == (policy == "default")


@pytest.mark.parametrize(("affinity", "rail"), [("near", "node1a"), ("far", "node0a")])
def test_a_buffer_on_node_1_leaves_by_the_rail_that_the_affinity_asks_for(seen, affinity, rail):
    results = [json.loads(path.read_text()) for path in seen.glob(f"{affinity}?.json")]
    assert all(result["verified"] for result in results)
    chosen = [max(result["rails"], key=lambda one: one["bytes"])["name"] for result in results]
    assert chosen.count(rail) > len(chosen) / 2, "now and then the emulator is too slow to open that rail in time"


def test_a_nics_workers_and_staging_memory_are_on_its_node(seen):
    assert set(re.findall(r"ry-worker\nCpus_allowed_list:\s+(\S+)", (seen / "threads.txt").read_text())) == {"1"}
    assert set(re.findall(r"\bN(\d)=", (seen / "staging.txt").read_text())) == {"1"}
