"""doctor and suite hardware on real verbs and with the real ib_write_bw, over soft-RoCE. All tests share one boot."""

import json
import os
import re
import shutil
from pathlib import Path

import pytest
from guest import run_guest

HERE = Path(__file__).resolve().parent

pytestmark = pytest.mark.timeout(1000)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("guest")
    programs = Path(os.environ.get("RAILYARD_BIN", HERE.parents[1] / "build/release/bin/railyard")).resolve().parent
    machine = ["--rdma", "2", "--memory", "2048", "--timeout", "900"]
    run_guest(folder, *machine, HERE / "hardware.sh", programs)
    return folder


@pytest.fixture
def run(folder):
    [file] = (folder / "results").iterdir()
    assert not re.search("s3cret|RKey", file.read_text())
    return json.loads(file.read_text())


def finding(checks, name, subject):
    return next(
        f"{one['status']}: {one['evidence']}" for one in checks if (one["name"], one["subject"]) == (name, subject)
    )


def test_every_case_passes_on_verbs(run):
    assert run["verdict"] == "PASS", run["verdicts"]
    ours = [case for case in run["cases"] if case["program"] == "railyard" and case["settings"]["mem"] == "host"]
    assert {(case["status"], case.get("transport")) for case in ours} == {("ok", "verbs")}
    assert "revocation" in {case["name"] for case in ours}


def test_each_side_reports_its_ports_and_what_auto_takes(run):
    assert finding(run["doctor"], "rdma", "") == "ok: 1 of 2 RDMA ports are used, by verbs: rxe0"
    assert finding(run["peer_doctor"], "rdma", "") == "ok: 1 of 2 RDMA ports are used, by verbs: rxe1"
    assert finding(run["doctor"], "rdma", "rxe1").startswith("info: it is left out")
    assert finding(run["doctor"], "transport", "auto").startswith("ok: auto took verbs")
    assert finding(run["peer_doctor"], "transport", "auto").startswith("ok: auto takes verbs")
    assert "libibverbs.so" in finding(run["doctor"], "libraries", "")


@pytest.mark.skipif(not shutil.which("ib_write_bw"), reason="perftest is not installed")
def test_ib_write_bw_runs_over_the_same_rail(run):
    [case] = [case for case in run["cases"] if case["program"] == "ib_write_bw"]
    assert "-d rxe0 -i 1 -s 262144" in case["command"]
    assert "-d rxe1 -i 1 -s 262144" in case["server_command"]
    # On a loaded emulator it cannot always calibrate its clock, and then prints a rate of 0.
    assert case.get("gbytes_per_s", 0) > 0 or "could not time itself" in case["error"]
    assert run["versions"]["perftest"]


def test_ports_that_are_there_and_cannot_be_used_fail_with_the_cause(folder):
    doctor = json.loads((folder / "broken-doctor.json").read_text())
    assert {"failed: rdma", "failed: transport verbs", "failed: transport auto"} <= set(doctor["reasons"])
    assert "libibverbs" in finding(doctor["checks"], "rdma", "rxe0")
    [case] = json.loads((folder / "broken-suite.json").read_text())["cases"]
    assert case["status"] == "failed"
    assert "libibverbs" in case["error"]
