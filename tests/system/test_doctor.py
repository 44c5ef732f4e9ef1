"""doctor and monitor, on real interfaces. tests/diagnose has their logic, on made-up machines."""

import json
import signal
import subprocess
from pathlib import Path

import pytest
from serving import serve
from test_fabric import TCP_PROVIDER


def named(document, name):
    return {check["subject"]: check for check in document["checks"] if check["name"] == name}


def test_every_check_reports_and_tcp_is_really_tried(railyard):
    document = railyard.json("doctor", status=None)
    assert {check["name"] for check in document["checks"]} == {
        *("gpu", "ports", "memlock", "gpudirect", "pcie", "mtu", "socket_buffers", "rp_filter"),
        *("cpu_binding", "interrupts", "tcpx", "settings", "transport", "acs", "cable", "roce"),
        *("nvlink", "fabric_manager", "ecc", "throttling", "port_speed", "link_mode", "firmware", "nccl_plugin"),
        *("rdma", "libraries"),
    }
    transports = named(document, "transport")
    assert set(transports) == {"tcp", "verbs", "fabric", "netplugin", "local", "auto"}
    assert (transports["tcp"]["status"], transports["netplugin"]["status"]) == ("ok", "info")
    assert "RAILYARD_NET_PLUGIN" in transports["netplugin"]["remedy"]


@pytest.mark.skipif(any(Path("/sys/class/infiniband").glob("*")), reason="this machine has RDMA")
def test_libfabrics_tcp_provider_never_passes_for_rdma(railyard):
    transports = named(railyard.json("doctor", status=None), "transport")
    assert (transports["verbs"]["status"], transports["fabric"]["status"]) == ("info", "info")
    assert transports["auto"]["evidence"] == "auto takes tcp to another machine like this one"
    document = railyard.json("doctor", env={"RAILYARD_TRANSPORT": "fabric"} | TCP_PROVIDER, status=1)
    assert "failed: transport fabric" in document["reasons"]
    assert "tcp provider" in named(document, "transport")["fabric"]["evidence"]
    assert "libfabric.so" in named(document, "libraries")[""]["evidence"]


def test_an_invalid_setting_fails_and_a_harmful_one_only_with_strict(railyard, tmp_path):
    assert "RAILYARD_CHANNELS" in railyard("doctor", env={"RAILYARD_CHANNELS": "many"}, status=1).stdout
    (tmp_path / "sys/class/net/eth0").mkdir(parents=True)
    arguments = ("doctor", "--sysroot", tmp_path)
    railyard(*arguments, "--strict")
    (tmp_path / "sys/class/net/only_there0").mkdir()
    railyard(*arguments, "--strict", "--rails", "only_there")
    assert "-> unset NCCL_NET_GDR_LEVEL" in railyard(*arguments, env={"NCCL_NET_GDR_LEVEL": "5"}).stdout
    railyard(*arguments, "--strict", env={"NCCL_NET_GDR_LEVEL": "5"}, status=1)


@pytest.mark.parametrize("ip", ["4", "6"])
def test_a_dead_rail_and_one_that_drops_large_packets_are_named(railyard, rails, ip):
    lab = rails("max", "max", "max", ip=ip)
    lab.run("b", "ip", "link", "set", "rail1", "mtu", 4000, check=True)
    lab.blackhole(2)
    _, port = serve(railyard, prefix=lab.command("b"))
    host = f"{lab.address('b', 0)}:{port}"
    env = {"RAILYARD_RAILS": "rail"}
    paths = named(railyard.json("doctor", host, prefix=lab.command("a"), env=env, status=1), "path")
    assert {name: path["status"] for name, path in paths.items()} == {
        "rail0": "ok",
        "rail1": "failed",
        "rail2": "failed",
    }
    assert paths["rail0"]["evidence"].endswith("path MTU 9000")
    assert "path MTU 4004:" in paths["rail1"]["evidence"]  # veth leaves room for a VLAN tag


def test_the_mtu_is_probed_on_a_server_that_listens_on_the_wildcard_address(railyard, rails):
    lab = rails("max")
    _, port = serve(railyard, "--listen", "0.0.0.0", prefix=lab.command("b"))
    host = f"{lab.address('b')}:{port}"
    document = railyard.json("doctor", host, "--rails", "rail", prefix=lab.command("a"), status=None)
    assert named(document, "path")["rail0"]["evidence"].endswith("path MTU 9000")


def test_a_cut_rail_fails_unless_it_is_left_out(railyard, rails):
    lab = rails("max", "max")
    lab.cut(1)
    _, port = serve(railyard, prefix=lab.command("b"))
    host = f"{lab.address('b')}:{port}"
    text = railyard("doctor", host, prefix=lab.command("a"), status=1).stdout
    assert "failed: path rail1" in text.split("\nFAIL")[1]
    reasons = railyard.json("doctor", host, "--rails", "^rail1", prefix=lab.command("a"), status=None)["reasons"]
    assert not [reason for reason in reasons if "rail" in reason]


def test_a_rail_whose_partner_has_lost_its_address_fails(railyard, rails):
    lab = rails("max", "max")
    lab.run("b", "ip", "address", "flush", "dev", "rail1", check=True)
    _, port = serve(railyard, prefix=lab.command("b"))
    result = railyard.json("doctor", f"{lab.address('b')}:{port}", prefix=lab.command("a"), status=1)
    assert "failed: path rail1" in result["reasons"]


def test_a_spec_written_from_a_good_pair_fails_a_slower_rail(railyard, rails, tmp_path):
    lab = rails("400mbit", "400mbit")
    _, port = serve(railyard, prefix=lab.command("b"))
    doctor = ("doctor", f"{lab.address('b')}:{port}")
    spec = tmp_path / "good.toml"
    options = {"prefix": lab.command("a"), "env": {"RAILYARD_TRANSPORT": "tcp"}}
    assert "\nPASS" in railyard(*doctor, "--rails", "rail", "--write-expect", spec, **options).stdout
    assert "rail_gbits_per_s" in spec.read_text()
    lab.rate(1, "20mbit")
    lab.rate(0, "max")
    result = railyard.json(*doctor, "--expect", spec, "--write-expect", tmp_path / "bad.toml", status=1, **options)
    assert (result["verdict"], named(result, "expect")["ports"]["status"]) == ("FAIL", "ok")
    assert "failed: expect rail1" in result["reasons"]
    assert not (tmp_path / "bad.toml").exists()


@pytest.mark.no_gpu
def test_each_fault_that_nvml_reports_is_named(railyard, tmp_path):
    source = Path(__file__).resolve().parents[1] / "topology/nvml_double.c"
    subprocess.run(["cc", "-shared", "-fPIC", "-o", tmp_path / "libnvidia-ml.so.1", source], check=True)
    faults = {
        "": [],
        "nvlink": ["failed: nvlink fffe:a1:00.0"],
        "fabric": ["failed: fabric_manager"],
        "ecc": ["failed: ecc fffe:a1:00.0"],
        "remap": ["warning: ecc fffe:a1:00.0"],
        "heat": ["warning: throttling fffe:a1:00.0"],
        "blip": [],
        "lost": ["failed: gpu GPU 0"],
        "unknown": ["failed: gpu GPU 0"],
        "reset": ["failed: gpu fffe:a1:00.0"],
    }
    found = {}
    for fault in faults:
        # With a setting that no engine takes, no time goes to trying the transports.
        env = {"LD_LIBRARY_PATH": str(tmp_path), "NVML_DOUBLE_FAULT": fault, "RAILYARD_CHANNELS": "none"}
        reasons = railyard.json("doctor", "--strict", env=env, status=1)["reasons"]
        found[fault] = [one for one in reasons if any(word in one for word in ("fffe:", "fabric_manager", "GPU 0"))]
    assert found == faults
    assert "Double, 18 NVLinks" in railyard("topo", env=env | {"NVML_DOUBLE_FAULT": ""}).stdout


def test_a_host_without_a_server_gets_the_command_to_start_one(railyard, rails):
    lab = rails("max")
    paths = named(railyard.json("doctor", lab.address("b"), prefix=lab.command("a"), status=1), "path")
    assert "railyard bench --serve" in paths[lab.address("b")]["remedy"]


def test_nics_on_one_subnet_pass_and_need_settings_only_without_ipv6(railyard, rails):
    lab = rails("max", "max", shape="subnet")
    for host in "ab":
        settings = "cd /proc/sys/net/ipv4/conf/all && echo 1 >rp_filter && echo 0 >arp_ignore"
        lab.run(host, "sh", "-c", settings, check=True)
    _, port = serve(railyard, prefix=lab.command("b"))
    doctor = ("doctor", f"10.77.0.101:{port}", "--rails", "rail")
    document = railyard.json(*doctor, prefix=lab.command("a"), status=None)
    assert [reason for reason in document["reasons"] if "rail" in reason] == []
    assert named(document, "rp_filter")["arp"]["status"] == "info"
    assert all(name in named(document, "rails")[""]["evidence"] for name in ("rail0", "rail1"))

    for host in "ab":
        lab.run(host, "ip", "-6", "addr", "flush", "scope", "link", check=True)
    document = railyard.json(*doctor, prefix=lab.command("a"), status=1)
    assert "failed: rails rail1" in document["reasons"]
    assert "rail0, rail1" in named(document, "rp_filter")[""]["evidence"]
    assert "arp_ignore=1" in named(document, "rp_filter")["arp"]["remedy"]


def test_a_rail_that_loses_large_packets_fails_where_no_probe_gets_through(railyard, rails):
    lab = rails("max", "max")
    lab.filter("mtu", 1, 1500)
    no_udp = "table inet no_udp { chain in { type filter hook input priority 0; meta l4proto udp drop; }; }"
    lab.run("b", "nft", no_udp, check=True)
    _, port = serve(railyard, prefix=lab.command("b"))
    host = f"{lab.address('b')}:{port}"
    document = railyard.json("doctor", host, "--rails", "rail", prefix=lab.command("a"), status=1)
    assert "MTU, 9000 bytes" in named(document, "rails")["rail1"]["evidence"]


def test_monitor_counts_what_the_kernel_does_and_names_the_idle_nic(railyard, rails):
    lab = rails("1gbit", "1gbit")
    _, port = serve(railyard, prefix=lab.command("b"))
    monitor = railyard.start("monitor", "--json", "--rails", "rail", "--interval", 0.1, prefix=lab.command("a"))
    text = monitor.stdout.readline()  # by now it has its first reading
    run = ("--transport", "tcp", "--rails", "=rail0", "--size", "8M", "--iters", 4, "--warmup", 0)
    railyard("bench", f"{lab.address('b')}:{port}", *run, prefix=lab.command("a"))
    sent = lab.bytes()[0][0]
    while sum(int(part.split(",")[0]) for part in text.split('"tx_bytes":')[1:]) < sent - 10_000:
        text += monitor.stdout.readline()
    monitor.send_signal(signal.SIGINT)
    samples = json.loads(text + monitor.stdout.read())["samples"]

    assert sum(sample["nics"][0]["tx_bytes"] for sample in samples) == pytest.approx(sent, rel=0.001)
    assert "only 1 of 2 NICs carried traffic (idle: rail1)" in [sample["warning"] for sample in samples]


def test_monitor_shows_a_missing_counter_as_a_dash(railyard, tmp_path):
    port = tmp_path / "sys/class/infiniband/mlx5_0/ports/1"
    (port / "counters").mkdir(parents=True)
    (port / "../../device").mkdir()
    for name, text in {"state": "4: ACTIVE", "rate": "400 Gb/sec (4X NDR)", "counters/port_xmit_data": "5"}.items():
        (port / name).write_text(text)
    arguments = ("--sysroot", tmp_path, "--count", 2, "--interval", 0.01)
    assert railyard("monitor", *arguments).stdout.splitlines()[1].split() == [
        "mlx5_0",
        "0.000",
        "-",
        "50.000",
        "400",
        "0%",
        "-",
        "-",
        "-",
    ]
    samples = railyard.json("monitor", *arguments)["samples"]
    assert [(sample["nics"][0]["tx_bytes"], sample["nics"][0]["rx_bytes"]) for sample in samples] == [(0, None)] * 2
    assert "none of mlx5_0" in railyard("monitor", *arguments, "--rails", "eth", status=2).stderr

    (port / "hw_counters").mkdir()
    (port / "hw_counters/np_cnp_sent").write_text("7")
    assert "CNPs out" in railyard("monitor", *arguments).stdout
    railyard("monitor", *arguments, "--prometheus", tmp_path / "nics.prom")
    text = railyard("monitor", *arguments, "--prometheus").stdout
    assert 'railyard_nic_transmit_cnps_total{nic="mlx5_0",kind="rdma"} 7\n' in text
    assert (tmp_path / "nics.prom").read_text() == text
