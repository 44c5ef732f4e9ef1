"""The manifests in deploy/, against Kubernetes' own schemas and against the real command."""

import json
import os
import re
import subprocess
from pathlib import Path

import kubernetes_validate
import pytest
import yaml
from serving import serve

FOLDER = Path(__file__).resolve().parents[2] / "deploy/kubernetes"
OBJECTS = [one for path in sorted(FOLDER.glob("*.yaml")) for one in yaml.safe_load_all(path.read_text())]
PODS = {
    one["metadata"]["name"]: one if one["kind"] == "Pod" else one["spec"]["template"]
    for one in OBJECTS
    if one["kind"] in {"Pod", "Job", "Deployment"}
}
without_rdma = pytest.mark.skipif(any(Path("/sys/class/infiniband").glob("*")), reason="this machine has RDMA")


def containers(pod):
    return PODS[pod]["spec"].get("initContainers", []) + PODS[pod]["spec"]["containers"]


@pytest.mark.parametrize("release", ["1.29", "1.35"])
def test_every_object_fits_the_strict_schema(release):
    assert len(OBJECTS) == 11
    for one in OBJECTS:
        kubernetes_validate.validate(one, release, strict=True)
    with pytest.raises(kubernetes_validate.ValidationError):
        kubernetes_validate.validate(
            {**PODS["affinity"], "spec": {"containers": [], "hostNetwrok": True}}, release, True
        )


def identity(pod, container):
    return PODS[pod]["spec"]["securityContext"] | container["securityContext"]


def variables(pod):
    """Those of a pod's first container that have a fixed value."""
    return {one["name"]: one["value"] for one in containers(pod)[0]["env"] if "value" in one}


@pytest.mark.parametrize("pod", PODS)
def test_no_pod_has_a_privilege_but_locking_memory(pod):
    spec = PODS[pod]["spec"]
    assert not {"hostNetwork", "hostPID", "hostIPC"} & set(spec)
    assert spec["automountServiceAccountToken"] is False
    assert all("emptyDir" in volume for volume in spec["volumes"])
    for container in containers(pod):
        context = identity(pod, container)
        assert (context["allowPrivilegeEscalation"], context["readOnlyRootFilesystem"]) == (False, True)
        assert "privileged" not in context
        locks = container in spec["containers"]
        assert context["capabilities"] == {"drop": ["ALL"]} | ({"add": ["IPC_LOCK"]} if locks else {})
        assert (context["runAsUser"] == 0) == locks != context.get("runAsNonRoot", False)


def test_ipc_lock_takes_effect_for_the_pods_user_and_would_not_for_another(railyard):
    """setpriv starts the command as a container runtime would, under a low limit."""
    as_a_container = ["prlimit", f"--memlock={1 << 16}", "setpriv", "--no-new-privs", "--bounding-set=-all,+ipc_lock"]
    probe = subprocess.run([*as_a_container, "--securebits=+noroot", "true"], capture_output=True, check=False)
    bounding = int(re.search(r"CapBnd:\s*(\w+)", Path("/proc/self/status").read_text())[1], 16)
    first_namespace = Path("/proc/self/uid_map").read_text().split() == ["0", "0", "4294967295"]
    if probe.returncode != 0 or not bounding & 1 << 14 or not first_namespace:
        pytest.skip("it needs root, with CAP_IPC_LOCK")

    def memlock(user):
        # With noroot, exec treats root as it treats any other user, and the checkout stays readable.
        prefix = as_a_container + (["--securebits=+noroot"] if user != 0 else [])
        checks = railyard.json("doctor", prefix=prefix, env={"RAILYARD_CHANNELS": "none"}, status=None)["checks"]
        return next(check["evidence"] for check in checks if check["name"] == "memlock")

    assert "CAP_IPC_LOCK lifts" in memlock(identity("mesh", containers("mesh")[0])["runAsUser"])
    assert "CAP_IPC_LOCK lifts" not in memlock(65532)


def test_each_service_selects_one_workload_and_the_mesh_agrees_on_its_size():
    for service in (one for one in OBJECTS if one["kind"] == "Service"):
        wanted = service["spec"]["selector"].items()
        assert sum(wanted <= pod["metadata"].get("labels", {}).items() for pod in PODS.values()) == 1
    job = next(one["spec"] for one in OBJECTS if one["kind"] == "Job" and one["metadata"]["name"] == "mesh")
    assert job["completions"] == job["parallelism"]
    assert (
        f"--nodes {job['completions']} --leader mesh-0.{PODS['mesh']['spec']['subdomain']} "
        in containers("mesh")[0]["args"][0]
    )


@pytest.mark.parametrize("pod", PODS)
def test_the_command_has_every_option_that_a_pod_gives_it(railyard, pod):
    lines = []
    for container in containers(pod):
        script = container["args"][0] if "command" in container else "railyard " + " ".join(container["args"])
        lines += re.findall(r"^railyard (\w+) (.*)", script, re.MULTILINE)
    assert lines
    for subcommand, rest in lines:
        assert set(re.findall(r"--[\w-]+", rest)) <= set(re.findall(r"--[\w-]+", railyard(subcommand, "--help").stdout))


def run_mesh_job(railyard, lab, folder, settings):
    """Returns the exit status and the log of index 0."""
    script = containers("mesh")[0]["args"][0].replace("/tmp/results", f"{folder}/$JOB_COMPLETION_INDEX")
    script = script.replace("--nodes 8", "--nodes 2 --seconds 0.1 --size 1M").replace("mesh-0.mesh", lab.address(0))
    shared = {"PATH": f"{railyard.path.parent}:{os.environ['PATH']}", "RAILYARD_KEY": "k", **settings}
    env = [shared | {"NODE_NAME": f"node{index}", "JOB_COMPLETION_INDEX": str(index)} for index in (0, 1)]
    pods = [lab.start(index, "sh", "-c", script, env=env[index], stderr=subprocess.STDOUT) for index in (0, 1)]
    logs = [pod.communicate(timeout=60)[0] for pod in pods]
    return pods[0].returncode, logs[0]


@without_rdma
def test_the_mesh_job_fails_without_rdma(railyard, rails, tmp_path):
    status, log = run_mesh_job(railyard, rails("max", hosts=2), tmp_path, variables("mesh"))
    assert status != 0
    assert "the verbs transport cannot be used" in log


@without_rdma
@pytest.mark.parametrize(("pair", "transport"), [("pair-rdma", "verbs"), ("pair-efa", "fabric")])
def test_a_pair_fails_without_rdma_and_its_log_says_why(railyard, rails, tmp_path, pair, transport):
    lab = rails("max")
    _, port = serve(railyard, prefix=lab.command("b"), env=variables(f"{pair}-server") | {"RAILYARD_KEY": "k"})
    script = containers(f"{pair}-client")[0]["args"][0].split("\n", 1)[1]  # the first line waits for the Service
    script = script.replace(f"--host {pair}", f"--host {lab.address('b')}:{port} --set iters=1 --set size=4KiB")
    env = {"PATH": f"{railyard.path.parent}:{os.environ['PATH']}", "RAILYARD_KEY": "k"} | variables(f"{pair}-client")
    done = lab.run("a", "sh", "-c", script.replace("/tmp/results", str(tmp_path / "results")), env=env)
    assert done.returncode == 1, done.stdout
    assert re.search(rf"^write transport={transport} mem=host +failed .*{transport} transport", done.stdout, re.M)

    (tmp_path / "log").write_text(done.stdout)
    railyard("report", tmp_path / "log", "--out", tmp_path / "page.html", "--strict", status=1)
    assert "Findings of doctor" in (tmp_path / "page.html").read_text()


def test_the_mesh_jobs_script_runs_and_its_log_is_a_result_file(railyard, rails, tmp_path):
    status, log = run_mesh_job(railyard, rails("max", hosts=2), tmp_path, {})
    assert status == 0, log

    (tmp_path / "log").write_text(log)
    read = json.loads(railyard("report", tmp_path / "log", "--out", tmp_path / "page.html", "--json").stdout)
    assert read["runs"] == [{"kind": "mesh", "name": "mesh", "results": 2, "complete": True}]
