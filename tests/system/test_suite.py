"""suite, with real servers and the real ucx_perftest."""

import csv
import json
import os
import re
import shutil
from pathlib import Path

import pytest
from serving import serve

BRIEF = ("--set", "iters=2", "--set", "warmup=0", "--set", "size=2MiB")
needs_ucx = pytest.mark.skipif(not shutil.which("ucx_perftest"), reason="ucx_perftest is not installed")


@pytest.fixture
def suite(railyard, tmp_path):
    """Runs a built-in suite, or the text of one. Returns the process and its result file."""

    def run(name, *arguments, **options):
        if "[[case]]" in name:
            (tmp_path / "mine.toml").write_text(name)
            name = tmp_path / "mine.toml"
        done = railyard("suite", name, "--out", tmp_path / "out", *arguments, **options)
        return done, json.loads(Path(re.search(r"wrote (\S+\.json)", done.stderr)[1]).read_text())

    return run


def test_quick_leaves_a_log_results_and_csv_without_the_key(suite, tmp_path):
    done, run = suite("quick", *BRIEF, "--csv", "--json", env={"RAILYARD_KEY": "hunter2", "RAILYARD_WINDOW": "9"})
    assert json.loads(done.stdout) == run
    assert (run["version"], run["complete"], run["variables"]["RAILYARD_WINDOW"]) == (1, True, "9")
    assert {"railyard", "linux"} <= set(run["versions"]) and "nics" in run["topology"]
    first = run["cases"][0]
    assert first["gbytes_per_s"] > 0 and " bench 127.0.0.1:" in first["command"]
    assert "did not cross a NIC" in first["checks"][0]["message"]
    assert [case["status"] for case in run["cases"] if case["varied"] == {"transport": "netplugin"}] == ["skipped"]

    files = {path.suffix: path.read_text() for path in (tmp_path / "out").iterdir()}
    assert all(re.match(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ ", line) for line in files[".log"].splitlines())
    assert len(list(csv.DictReader(files[".csv"].splitlines()))) == len(run["cases"])
    assert not any("hunter2" in text for text in files.values())


def test_a_failed_and_a_hung_case_are_recorded_and_the_rest_go_on(suite):
    text = """
        defaults = { size = "1M", transport = "tcp" }
        [[case]]
        rails = "=nosuch0"
        [[case]]
        seconds = 600
        timeout = 0.5
        [[case]]
        env.RAILYARD_CHANNELS = 2
    """
    done, run = suite(text, status=1)
    assert [case["status"] for case in run["cases"]] == ["failed", "hung", "ok"]
    assert "nosuch0" in run["cases"][0]["error"]
    assert re.match(r"RAILYARD_CHANNELS=2 .*bench --serve", run["cases"][2]["server_command"])
    assert "1 of 3 cases hung: case 2" in done.stdout


def test_a_case_can_compress_and_encrypt(suite):
    _, run = suite("[[case]]\ntransport = 'tcp'\ndata = 'bf16'\ncompress = 'on'\nencrypt = [true, false]", *BRIEF)
    assert [(case["status"], "--encrypt" in case["command"]) for case in run["cases"]] == [("ok", True), ("ok", False)]
    assert "--data bf16 --compress on" in run["cases"][0]["command"]


def test_a_killed_suite_leaves_whole_json_that_reports(railyard, tmp_path):
    (tmp_path / "s.toml").write_text("[[case]]\nsize = 8\n[[case]]\nsize = 8\nseconds = 600")
    process = railyard.start("suite", tmp_path / "s.toml", "--out", tmp_path / "out")
    assert process.stderr.readline().startswith("[1/2] case 1")
    process.kill()
    process.wait()
    run = json.loads(next((tmp_path / "out").glob("*.json")).read_text())
    assert (len(run["cases"]), run["complete"]) == (1, False)
    assert "cut short, after 1 results" in railyard("report", tmp_path / "out", "--out", tmp_path / "r.html").stderr


def test_wrong_input_is_named_before_anything_runs(railyard, tmp_path):
    (tmp_path / "s.toml").write_text("[[case]]\nsizes = [8]")
    assert (
        "line 2: there is no key 'sizes'; the nearest is 'size'"
        in railyard("suite", "s.toml", cwd=tmp_path, status=2).stderr
    )
    assert "(hardware, quick, scaling, ucx)" in railyard("suite", "quik", cwd=tmp_path, status=2).stderr
    assert "cannot make the folder" in railyard("suite", "quick", "--out", "s.toml/x", cwd=tmp_path, status=2).stderr
    assert os.listdir(tmp_path) == ["s.toml"]


def test_a_silent_rail_fails_a_suite_of_small_transfers_and_a_sound_one_that_idles_does_not(railyard, rails, suite):
    lab = rails("max", "max")
    _, port = serve(railyard, prefix=lab.command("b"))
    arguments = ("[[case]]\nsize = 8\ntransport = 'tcp'", "--host", f"{lab.address('b')}:{port}")
    done, run = suite(*arguments, prefix=lab.command("a"))
    assert (run["verdict"], run["verdicts"], done.stdout.splitlines()[-1]) == ("PASS", [], "PASS")
    lab.blackhole(1)
    done, run = suite(*arguments, prefix=lab.command("a"), status=1)
    assert [(verdict["kind"], verdict["rail"]) for verdict in run["verdicts"]] == [("dead_rail", "rail1")]
    assert "FAIL\n  rail rail1 carries nothing" in done.stdout
    suite(*arguments, "--rails", "^rail1", prefix=lab.command("a"))


@pytest.mark.skipif(not shutil.which("nft"), reason="nftables is not installed")
def test_a_rail_that_changes_bytes_fails_the_suite_although_the_data_arrives(railyard, rails, suite):
    lab = rails("max")
    lab.corrupt(0, 100, "payload")
    _, port = serve(railyard, prefix=lab.command("b"))
    text = "[[case]]\nsize = '8M'\niters = 8\ntransport = 'tcp'\nchunk = '64K'"
    _, run = suite(text, "--host", f"{lab.address('b')}:{port}", "--rails", "rail", prefix=lab.command("a"), status=1)
    assert run["cases"][0]["status"] == "ok"
    assert [(verdict["kind"], verdict["rail"]) for verdict in run["verdicts"]] == [("bad_chunks", "rail0")]


def test_scaling_adds_rails_one_by_one_and_ends_with_advice(railyard, rails, suite):
    lab = rails("max", "max", "max")
    env = {"RAILYARD_RAILS": "rail"}
    _, port = serve(railyard, prefix=lab.command("b"), env=env)
    arguments = ("--host", f"{lab.address('b')}:{port}", *BRIEF, "--set", "window=8")
    done, run = suite("scaling", *arguments, prefix=lab.command("a"), env=env)
    assert [len(case["rails"]) for case in run["cases"] if case["name"] == "rails"] == [1, 2, 3]
    assert re.match(r"best settings: --|keep the defaults", done.stdout.splitlines()[-1])


@needs_ucx
@pytest.mark.no_gpu
def test_ucx_runs_beside_railyard_over_tcp_and_says_what_it_skipped(railyard, rails, suite):
    lab = rails("max", "max")
    env = {"RAILYARD_RAILS": "rail", "RAILYARD_KEY": "secret"}
    _, port = serve(railyard, prefix=lab.command("b"), env=env)
    done, run = suite("ucx", "--host", f"{lab.address('b')}:{port}", *BRIEF, prefix=lab.command("a"), env=env)
    assert re.search(r"^one NIC +[\d.]+ GB/s +[\d.]+ GB/s +[\d.]+x", done.stdout, re.MULTILINE)
    for words in ("ran on host memory", "ran over TCP", "4 of 12 cases skipped: gdr_copy; SRD queues"):
        assert words in done.stdout
    ucx = {case["name"]: case for case in run["cases"] if case["program"] == "ucx_perftest"}
    assert ucx["all rails"]["server_command"].startswith(
        "UCX_MAX_RMA_RAILS=2 UCX_NET_DEVICES=rail0,rail1 UCX_TLS=tcp /"
    )
    assert ucx["one NIC"]["rails"][0]["bytes"] >= 4 << 20
    assert run["versions"]["ucx"]


@needs_ucx
def test_ucx_bytes_that_take_shared_memory_are_found_out(railyard, rails, suite):
    lab = rails("max")
    env = {"RAILYARD_KEY": "secret"}
    _, port = serve(railyard, prefix=lab.command("b"), env=env)
    text = "[[case]]\nprogram = 'ucx_perftest'\nenv.UCX_TLS = 'sm,tcp'"
    done, _ = suite(text, "--host", f"{lab.address('b')}:{port}", *BRIEF, prefix=lab.command("a"), env=env)
    assert "these bytes did not cross a NIC" in done.stdout


@needs_ucx
def test_an_open_server_runs_no_ucx_and_keeps_its_topology(railyard, suite):
    _, port = serve(railyard, "--listen", "127.0.0.1")
    _, run = suite("[[case]]\nprogram = ['railyard', 'ucx_perftest']", "--host", f"127.0.0.1:{port}", *BRIEF)
    assert [case["status"] for case in run["cases"]] == ["ok", "skipped"]
    assert "RAILYARD_KEY" in run["cases"][1]["error"]
    assert "peer_topology" not in run
