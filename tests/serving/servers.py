"""Real prefill and decode servers on the CPU, on two hosts that four rails join, and the router between them.

The frameworks are their makers' own wheels. The folder `cpu` adds plugins with the kernels that those lack, and leaves
schedulers, HTTP servers and connectors as they are. $RAILYARD_FRAMEWORKS-NAME is each one's Python environment.
"""

import contextlib
import ctypes
import http.client
import itertools
import json
import os
import signal
import subprocess
import tempfile
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families
from rails import Lab

HERE = Path(__file__).resolve().parent
RAILS = 4
PORT = 8000
NEW_TOKENS = 8
TOKEN_BYTES = 16 << 10
PATIENCE = 300
CLONE_NEWNET = 0x40000000
QUIET = {
    "DO_NOT_TRACK": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_HUB_OFFLINE": "1",
    "RAY_USAGE_STATS_ENABLED": "0",
    "VLLM_NO_USAGE_STATS": "1",
    "OMP_NUM_THREADS": "1",
    "TORCHDYNAMO_DISABLE": "1",
    "CUDA_VISIBLE_DEVICES": "-1",  # If it were empty, vLLM would expect a GPU later, and keep its Triton kernels.
}
VLLM_ON_CPU = {"VLLM_TARGET_DEVICE": "cpu", "VLLM_CPU_OMP_THREADS_BIND": "nobind"}
SGLANG_ON_CPU = {"SGLANG_USE_CPU_ENGINE": "1"}


def python_of(framework):
    return Path(f"{os.environ['RAILYARD_FRAMEWORKS']}-{framework}", "bin", "python")


def stock_nixl():
    """A folder for the path."""
    return next(python_of("nixl").parents[1].glob("lib/*/site-packages"))


def environment(home, *folders, **variables):
    """Nothing of the caller's but the two paths, so no proxy and no setting of a framework."""
    path = os.pathsep.join(map(str, [*folders, HERE / "cpu", *filter(None, [os.environ.get("PYTHONPATH")])]))
    return {
        "PATH": os.environ["PATH"],
        "PYTHONPATH": path,
        "HOME": str(home),
        "TMPDIR": str(home),
        **QUIET,
        **variables,
    }


def wait_for(condition, what):
    end = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < end, f"waited in vain for {what}"
        time.sleep(0.05)


class Server:
    """One server's processes, and a client that calls them from inside their host."""

    def __init__(self, lab, host, log, command, env, ready_path):
        self._lab, self._host, self._command, self._env, self._ready_path = lab, host, command, env, ready_path
        self._inside = ThreadPoolExecutor(1, initializer=self._enter_host)
        self.log = log
        self.address = lab.address(host, "mgmt")

    def _enter_host(self):
        with open(f"/run/netns/{self._lab.name}-{self._host}") as namespace:
            if ctypes.CDLL(None, use_errno=True).setns(namespace.fileno(), CLONE_NEWNET) != 0:
                raise OSError(ctypes.get_errno(), "cannot enter the host's network namespace")

    def start(self):
        own_shm = ["sh", "-c", 'mount -t tmpfs shm /dev/shm && exec "$@"', "sh"]  # A killed server leaves files there.
        with self.log.open("a") as log:
            options = {"env": self._env, "stdout": log, "stderr": subprocess.STDOUT, "cwd": self.log.parent}
            self._process = self._lab.start(self._host, *own_shm, *self._command, **options)

    def wait_until_ready(self):
        def ready():
            assert self._process.poll() is None, "the server has ended"
            with contextlib.suppress(OSError):
                return answer(self.send(self._ready_path))[0] == 200

        try:
            wait_for(ready, "the server to start")
        except BaseException:
            self.print_log()
            raise

    def print_log(self):
        """pytest shows it after a failure."""
        print(f"--- {self.log.name}\n{self.log.read_text()[-20000:]}")

    def kill(self):
        os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()

    @contextlib.contextmanager
    def stopped(self):
        os.killpg(self._process.pid, signal.SIGSTOP)
        try:
            yield
        finally:
            os.killpg(self._process.pid, signal.SIGCONT)

    def send(self, path, body=None):
        """Makes a request. Closing what this returns aborts it."""
        connection = http.client.HTTPConnection(self.address, PORT, timeout=PATIENCE)
        self._inside.submit(connection.connect).result()
        method, data = ("GET", None) if body is None else ("POST", json.dumps(body))
        connection.request(method, path, data, {"Content-Type": "application/json"})
        return connection

    def metric(self, name, **labels):
        families = text_string_to_metric_families(answer(self.send("/metrics"))[1])
        samples = (sample for family in families for sample in family.samples)
        return sum(
            sample.value for sample in samples if sample.name == name and labels.items() <= sample.labels.items()
        )


def answer(connection):
    with contextlib.closing(connection):
        response = connection.getresponse()
        return response.status, response.read().decode()


class Refused(Exception):
    """A server has answered with an error."""


def reply(connection):
    status, text = answer(connection)
    if status != 200:
        raise Refused(status, text)
    return json.loads(text)


class Pair:
    """Prefill runs on host a, and decode on host b. A subclass knows one framework."""

    def __init__(self, framework, rate="max"):
        self.python = python_of(framework)
        self._rate = rate
        self._cleanup = contextlib.ExitStack()

    def __enter__(self):
        with self._cleanup as cleanup:
            self.folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory()))
            self.model, self.drop_blocks = self.folder / "model", self.folder / "drop-blocks"
            subprocess.run([self.python, HERE / "tiny_model.py", self.model], check=True)
            self.lab = cleanup.enter_context(contextlib.closing(Lab("4", "64kb")))
            self.lab.tool("up", *[self._rate] * RAILS)
            self.servers = self.server("prefill", self.lab, "a"), self.server("decode", self.lab, "b")
            self.prefill, self.decode = self.servers
            for server in self.servers:
                server.start()
            for server in self.servers:
                server.wait_until_ready()
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, *exception):
        self._cleanup.close()

    def print_logs(self):
        for server in self.servers:
            server.print_log()

    def set_rate(self, rate):
        for rail in range(RAILS):
            self.lab.rate(rail, rate)

    def rail_bytes(self):
        """What prefill has sent on each rail, by the kernel's count."""
        return [sent for sent, _ in self.lab.bytes()]

    def generate(self, prompt):
        return self.tokens(self.begin(prompt))


class Vllm(Pair):
    def __init__(self, mode="pull", parallel=(1, 1), stock=None, rate="max", start_method="fork"):
        """`stock` is the variables with which to run stock NIXL in railyard's place."""
        super().__init__("vllm", rate)
        self._mode, self._parallel, self._stock, self._start_method = mode, parallel, stock, start_method

    def server(self, role, lab, host):
        # The lease outlasts any test, so only the agent's work can free prefill's blocks.
        extra = {"kv_lease_duration": 3000} | ({"backends": ["RAILYARD"]} if self._stock is None else {})
        transfer = {
            "kv_connector": "NixlConnector" if self._mode == "pull" else "NixlPushConnector",
            "kv_role": "kv_producer" if role == "prefill" else "kv_consumer",
            "kv_buffer_device": "cpu",
            "kv_load_failure_policy": "fail",
            "kv_connector_extra_config": extra,
        }
        address = lab.address(host, "mgmt")
        command = [
            *(self.python.with_name("vllm"), "serve", self.model, "--host", address, "--port", PORT),
            *("--enforce-eager", "-cc", '{"custom_ops": ["none"]}', "--dtype", "float32", "--max-model-len", 4096),
            *("--block-size", 32, "--kv-cache-memory-bytes", 512 << 20, "--no-enable-prefix-caching"),
            *("-tp", self._parallel[role == "decode"], "--kv-transfer-config", json.dumps(transfer)),
        ]
        env = VLLM_ON_CPU | {
            "VLLM_HOST_IP": address,
            "VLLM_NIXL_SIDE_CHANNEL_HOST": address,
            "GLOO_SOCKET_IFNAME": "lo",
            "START_METHOD": self._start_method,
        }
        env["VLLM_ENABLE_V1_MULTIPROCESSING"] = "0"  # Each worker then runs in its engine's process.
        if self._stock is None:
            env = environment(self.folder, **env, RAILYARD_RAILS="rail", DROP_BLOCKS=str(self.drop_blocks))
        else:
            env = environment(self.folder, stock_nixl(), **env, **self._stock)
        return Server(lab, host, self.folder / f"{role}.log", command, env, "/health")

    def _complete(self, server, prompt, tokens, parameters=None):
        body = {"prompt": prompt, "max_tokens": tokens, "temperature": 0, "ignore_eos": True, "return_token_ids": True}
        return server.send("/v1/completions", body | {"kv_transfer_params": parameters})

    def alone(self, prompts):
        """What decode generates by itself."""
        return [self.tokens([self._complete(self.decode, prompt, NEW_TOKENS)]) for prompt in prompts]

    def begin(self, prompt):
        """Returns the request's open connections, decode's last."""
        name = {"transfer_id": str(uuid.uuid4())}
        prefilled = reply(self._complete(self.prefill, prompt, 1, {"do_remote_decode": True, **name}))
        return [self._complete(self.decode, prompt, NEW_TOKENS, prefilled["kv_transfer_params"] | name)]

    def tokens(self, request):
        return reply(request[-1])["choices"][0]["token_ids"]

    def transferred_tokens(self):
        return self.decode.metric("vllm:prompt_tokens_by_source_total", source="external_kv_transfer")

    def used_blocks(self, server):
        return server.metric("vllm:kv_cache_usage_perc")


class Sglang(Pair):
    BOOTSTRAP_PORT = 8998

    def __init__(self):
        super().__init__("sglang")
        self._rooms = itertools.count(1)

    def server(self, role, lab, host):
        address = lab.address(host, "mgmt")
        command = [
            *(self.python, "-m", "sglang.launch_server", "--model-path", self.model, "--host", address, "--port", PORT),
            *("--device", "cpu", "--attention-backend", "torch_native", "--dtype", "float32", "--enable-metrics"),
            *("--max-total-tokens", 16384, "--context-length", 2048, "--max-running-requests", 16),
            *("--mem-fraction-static", 0.5, "--disable-overlap-schedule", "--disable-radix-cache"),
            "--skip-server-warmup",
        ]
        if role != "single":
            command += ["--disaggregation-mode", role, "--disaggregation-transfer-backend", "railyard"]
            command += ["--disaggregation-bootstrap-port", self.BOOTSTRAP_PORT]
        if role == "decode":  # The default pins memory through CUDA.
            command += ["--disaggregation-decode-retraction-backup", "cpu_tensor"]
        env = SGLANG_ON_CPU | {"SGLANG_HOST_IP": address, "GLOO_SOCKET_IFNAME": "lo", "RAILYARD_RAILS": "rail"}
        env = environment(self.folder, HERE / "cpu" / "sglang_only", **env, DROP_BLOCKS=str(self.drop_blocks))
        return Server(lab, host, self.folder / f"{role}.log", command, env, "/model_info")

    def _body(self, prompt):
        sampling = {"temperature": 0, "max_new_tokens": NEW_TOKENS, "ignore_eos": True}
        return {"input_ids": prompt, "sampling_params": sampling}

    def alone(self, prompts):
        """Neither of the pair can generate by itself, so a third server does, on a host of its own."""
        with contextlib.closing(Lab("4", "64kb")) as lab:
            lab.tool("up", "max")
            single = self.server("single", lab, "a")
            single.start()
            single.wait_until_ready()
            return [self.tokens([single.send("/generate", self._body(prompt))]) for prompt in prompts]

    def begin(self, prompt):
        meeting = {"bootstrap_host": self.prefill.address, "bootstrap_port": self.BOOTSTRAP_PORT}
        body = self._body(prompt) | meeting | {"bootstrap_room": next(self._rooms)}
        return [server.send("/generate", body) for server in self.servers]

    def tokens(self, request):
        with contextlib.closing(request[0]):
            generated = reply(request[-1])
        if generated["meta_info"]["finish_reason"]["type"] == "abort":
            raise Refused(generated["meta_info"]["finish_reason"])
        return generated["output_ids"]

    def transferred_tokens(self):
        return round(self.prefill.metric("sglang:kv_transfer_total_mb_sum") * (1 << 20) / TOKEN_BYTES)

    def used_blocks(self, server):
        return server.metric("sglang:num_used_tokens")
