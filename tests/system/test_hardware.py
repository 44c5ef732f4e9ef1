"""suite hardware, between two hosts that have only TCP. tests/rdma runs it on soft-RoCE."""

import json
import re
from pathlib import Path

import pytest
from serving import serve
from test_fabric import TCP_PROVIDER

BRIEF = ("--set", "iters=2", "--set", "warmup=0", "--set", "size=256KiB")
CASES = {"write", "read", "small blocks", "messages", "ping-pong", "revocation"}

pytestmark = [
    pytest.mark.no_gpu,
    pytest.mark.skipif(any(Path("/sys/class/infiniband").glob("*")), reason="this machine has RDMA"),
]


@pytest.fixture
def check(railyard, rails, tmp_path):
    """Runs the suite from an empty folder. Returns the process, and the text of the one file that it has left."""

    def run(client, server, *arguments, status=0):
        lab = rails("max", "max")
        _, port = serve(railyard, prefix=lab.command("b"), env=server)
        words = ("suite", "hardware", "--host", f"{lab.address('b')}:{port}", "--rails", "rail", *BRIEF, *arguments)
        done = railyard(*words, prefix=lab.command("a"), env=client, cwd=tmp_path, status=status, timeout=110)
        [file] = [path for path in tmp_path.rglob("*") if path.is_file()]
        return done, file.read_text()

    return run


def endings(run, transport):
    """The status of each case on host memory that names this transport."""
    wanted = {"transport": transport, "mem": "host"}.items()
    return {(case["name"], case["status"]) for case in run["cases"] if wanted <= case["varied"].items()}


def test_it_tries_what_is_there_explains_the_rest_and_leaves_one_file_without_secrets(check):
    def secrets(side):
        return {
            "RAILYARD_KEY": "s3cret-key",
            "RAILYARD_KYE": f"s3cret-mistyped-{side}",
            "NCCL_DEBUX": f"railyard://s3cret-ticket-{side}",
            "UCX_API_TOKEN": f"s3cret-token-{side}",
            "FI_PROXY": f"http://me:s3cret-{side}@127.0.0.1",
            "AWS_SECRET_ACCESS_KEY": f"s3cret-aws-{side}",
            "RAILYARD_LOG": "debug",
            "RAILYARD_WINDOW": {"client": "9", "server": "7"}[side],
        }

    done, text = check(secrets("client") | TCP_PROVIDER, secrets("server") | TCP_PROVIDER)
    assert "s3cret" not in text + done.stdout
    assert not re.search(r"railyard://(?!\[withheld\])", text)

    run = json.loads(text)
    assert run["verdict"] == "PASS"
    for transport in ("tcp", "fabric", "local"):
        assert endings(run, transport) == {(name, "ok") for name in CASES}
    assert {case["transport"] for case in run["cases"] if case["name"] == "revocation" and "transport" in case} == {
        *("tcp", "fabric", "local")
    }
    assert endings(run, "verbs") == endings(run, "netplugin") == {(name, "skipped") for name in CASES}
    for cause in ("verbs needs an active InfiniBand or RoCE port", "GPU memory needs a GPU", "ib_write_bw runs only"):
        assert re.search(rf"^skipped \d+ cases?: {cause}", done.stdout, re.MULTILINE)
    assert "libfabric's tcp provider, which says nothing of RDMA" in done.stdout

    for side in ("", "peer_"):
        assert {"memlock", "ports", "transport"} <= {finding["name"] for finding in run[f"{side}doctor"]}
        assert any(finding["subject"] == "NCCL_DEBUX" for finding in run[f"{side}doctor"])
        assert "nics" in run[f"{side}topology"]
    assert (run["variables"]["RAILYARD_WINDOW"], run["peer_variables"]["RAILYARD_WINDOW"]) == ("9", "7")
    assert {"railyard", "linux", "peer railyard", "peer linux"} <= set(run["versions"])
    assert any("railyard info:" in case.get("log", "") for case in run["cases"])


def test_a_transport_that_is_set_up_and_does_not_work_fails_it(check):
    env = {"RAILYARD_KEY": "key", "RAILYARD_NET_PLUGIN": "/no/such/plugin.so"}
    done, text = check(env, env, "--set", "transport=netplugin", status=1)
    run = json.loads(text)
    assert {case["status"] for case in run["cases"] if case["settings"]["mem"] == "host" and case["command"]} == {
        "failed"
    }
    assert re.search(r"^  transport on the server, .*/no/such/plugin.so", done.stdout, re.MULTILINE)


def test_an_open_server_is_measured_but_tells_nothing_of_itself(check):
    done, text = check({}, {}, "--set", "transport=tcp", "--set", "op=revoke")
    run = json.loads(text)
    assert not {"peer_topology", "peer_variables"} & set(run)
    assert "does not tell doctor's findings" in done.stdout
    assert re.search(r"^write mem=host +ok +tcp +a revoked lease let no byte through", done.stdout, re.MULTILINE)
