"""The verbs transport on real libibverbs, over soft-RoCE in a virtual machine. The tests of a class share one boot.

./dev test runs TestShort, and ./dev rdma both.
"""

import json
import os
from pathlib import Path

import pytest
from guest import run_guest

HERE = Path(__file__).resolve().parent

pytestmark = pytest.mark.timeout(1300)


@pytest.fixture(scope="class")
def ran(request, tmp_path_factory):
    """ran(scenario) gives its output and its errors, once it has checked its exit status."""
    folder = tmp_path_factory.mktemp("guest")
    programs = Path(os.environ.get("RAILYARD_BIN", HERE.parents[1] / "build/release/bin/railyard")).resolve().parent
    machine = ["--rdma", "4", "--memory", "3072", "--timeout", "1200"]
    run_guest(folder, *machine, HERE / "guest.sh", programs, *request.cls.SCENARIOS)

    def outcome(scenario, succeeds=True):
        out, err, status = ((folder / f"{scenario}.{kind}").read_text() for kind in ("out", "err", "status"))
        assert (int(status) == 0) == succeeds, out + err
        return out, err

    return outcome


def carried(result, names, start, end):
    """The bytes that the rails of those names or transports carried between two times."""
    during = [i for i, when in enumerate(result["series_seconds"]) if start <= when <= end]
    rails = [rail for rail in result["rails"] if rail["name"] in names or rail["transport"] in names]
    return sum(rail["series"][during[-1]] - rail["series"][during[0]] for rail in rails)


def times_down(result):
    changes = reversed(result["rail_changes"])
    return {change["rail"]: change["seconds"] for change in changes if change["state"] == "down"}


class TestShort:
    SCENARIOS = ("keys", "memlock", "some_conformance", "removal")

    def test_a_frozen_senders_write_is_refused_after_revoke_and_after_close(self, ran):
        assert "[  PASSED  ] 3 tests" in ran("keys")[0]

    def test_a_low_limit_of_locked_memory_is_named_with_its_remedy(self, ran):
        _, err = ran("memlock", succeeds=False)
        assert "may lock only 64 KiB: run 'ulimit -l unlimited'" in err

    def test_bytes_arrive_and_a_revoked_lease_stops_them(self, ran):
        out, err = ran("some_conformance")
        assert "RDMA runs on libibverbs with 2 ports" in err
        assert "[  PASSED  ] 2 tests" in out

    def test_auto_takes_verbs_and_goes_on_when_a_device_is_removed(self, ran):
        result = json.loads(ran("removal")[0])
        assert (result["verified"], result["transport"]) == (True, "verbs")
        assert "rxe1" in times_down(result)


class TestWhole:
    SCENARIOS = ("conformance", "failover", "no_address")

    def test_the_conformance_suite_passes(self, ran):
        out, _ = ran("conformance")
        assert out.count("[       OK ]") > 20
        assert "FAILED" not in out

    def test_auto_goes_on_with_one_device_and_ends_on_tcp(self, ran):
        result = json.loads(ran("failover")[0])
        assert result["verified"]
        down = times_down(result)
        assert down["rxe1"] < down["rxe0"]
        assert carried(result, {"rxe1"}, 0, down["rxe1"]) > 0
        assert carried(result, {"rxe0"}, down["rxe1"], down["rxe0"]) > 0
        assert carried(result, {"tcp"}, down["rxe1"], down["rxe0"] - 0.5) == 0
        assert carried(result, {"tcp"}, down["rxe0"], float("inf")) > 0
        assert result["transport"] == "tcp"
        assert "not verbs" in result["reason"]

    def test_a_nic_needs_no_ip_address(self, ran):
        result = json.loads(ran("no_address")[0])
        assert (result["verified"], result["transport"]) == (True, "verbs")
