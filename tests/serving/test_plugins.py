"""The entry points inside the real frameworks: what they leave alone, and what they say when a hook has gone."""

import textwrap

import pytest
from servers import HERE, SGLANG_ON_CPU, VLLM_ON_CPU, environment, python_of, stock_nixl


@pytest.fixture
def run(rails, tmp_path):
    """Runs a program in a framework's environment, with stock NIXL installed."""
    lab = rails("max")

    def run_in(framework, program):
        env = environment(tmp_path, stock_nixl(), HERE / "cpu" / f"{framework}_only", **VLLM_ON_CPU, **SGLANG_ON_CPU)
        done = lab.run("a", python_of(framework), "-c", textwrap.dedent(program), env=env, timeout=300)
        assert done.returncode == 0, done.stdout + done.stderr

    return run_in


def test_vllm_keeps_the_real_nixl_and_names_the_tested_release_when_a_hook_has_gone(run):
    program = """
        import sys, types, unittest
        from vllm.config import KVTransferConfig
        from vllm.distributed.kv_transfer.kv_connector.factory import KVConnectorFactory as factory
        from vllm.plugins import load_general_plugins

        check = unittest.TestCase()
        def config(*backends):
            extra = {"kv_connector_extra_config": {"backends": list(backends)}}
            return KVTransferConfig(kv_connector="NixlConnector", kv_role="kv_producer", **extra)

        load_general_plugins()
        assert "railyard.integrations.vllm_kv" in sys.modules and "nixl" not in sys.modules
        factory.get_connector_class(config("UCX"))
        assert "railyard.nixl" not in sys.modules
        from nixl._api import nixl_agent
        from vllm.distributed.kv_transfer.kv_connector.v1.nixl import base_worker

        def build(worker, vllm_config):
            worker._nixl_wrapper_cls = base_worker.NixlWrapper if vllm_config.obeys else nixl_agent
        def agent_for(backend, obeys=True):
            vllm_config = types.SimpleNamespace(kv_transfer_config=config(backend), obeys=obeys)
            factory.get_connector_class(vllm_config.kv_transfer_config)
            return base_worker.NixlBaseConnectorWorker(vllm_config)._nixl_wrapper_cls

        base_worker.NixlBaseConnectorWorker.__init__ = build
        assert agent_for("RAILYARD") is sys.modules["railyard.nixl"].Agent
        assert agent_for("UCX") is base_worker.NixlWrapper is nixl_agent
        check.assertRaisesRegex(ValueError, "nothing else", factory.get_connector_class, config("UCX", "RAILYARD"))

        tested = f"tested with vLLM {sys.modules['vllm'].__version__}"
        check.assertRaisesRegex(RuntimeError, tested, agent_for, "RAILYARD", obeys=False)
        del base_worker.NixlWrapper
        factory.get_connector_class(config("UCX"))
        check.assertRaisesRegex(RuntimeError, tested, factory.get_connector_class, config("RAILYARD"))
        del factory.get_connector_class
        register = sys.modules["railyard.integrations.vllm_kv"].register
        register()
        sys.argv += ["--kv-transfer-config", '{"kv_connector_extra_config": {"backends": ["RAILYARD"]}}']
        check.assertRaisesRegex(RuntimeError, tested, register)
    """
    run("vllm", program)


def test_vllm_pushes_only_over_the_connection_of_a_registration_and_fails_requests_that_get_nothing(run):
    program = """
        import queue, time, types
        import msgspec, numpy
        from railyard.integrations import vllm_push

        vllm_push._STRAGGLER_SECONDS = 0.2
        worker = types.SimpleNamespace(_recving_metadata={}, _failed_recv_reqs=queue.Queue())
        prefill, decode = (vllm_push.PushAgent(worker, 1000, name) for name in ("prefill", "decode"))
        source, blocks = numpy.ones(1000, numpy.uint8), numpy.zeros(1000, numpy.uint8)
        here, there = ([(array.ctypes.data, 1000, 0)] for array in (source, blocks))
        prefill.register_memory(here), decode.register_memory(there)
        prefill.add_remote_agent(decode.get_agent_metadata()), decode.add_remote_agent(prefill.get_agent_metadata())

        def until(condition):
            while not condition():
                prefill.get_new_notifs(), decode.get_new_notifs(), time.sleep(0.001)
        def register(request):
            worker._recving_metadata[request] = None
            decode.send_notif("prefill", b"PUSH_REG:" + msgspec.msgpack.encode({"request_id": request}))
        def write(request):
            handle = prefill.initialize_xfer("WRITE", here, there, "decode", request.encode() + b":1")
            prefill.transfer(handle)
            return handle
        def end(handle):
            until(lambda: prefill.check_xfer_state(handle) != "PROC")
            return prefill.check_xfer_state(handle)
        def failed():
            until(worker._failed_recv_reqs.qsize)
            return worker._failed_recv_reqs.get()

        assert end(write("never registered")) == "ERR"

        register("orphan")
        until(lambda: prefill._registered)
        decode.engine.connect(prefill.engine.address).close()
        assert failed() == "orphan"
        register("next")  # So a new connection stands.
        until(lambda: len(prefill._registered) == 2)
        try:
            assert end(write("orphan")) == "ERR"
        except RuntimeError:
            pass
        assert not blocks.any()

        decode._request_seconds = 0
        register("forgotten")
        assert end(write("next")) == "DONE" and blocks.all()
        assert worker._failed_recv_reqs.empty()
        del worker._recving_metadata["next"]
        assert failed() == "forgotten"

        decode._request_seconds = vllm_push._STRAGGLER_SECONDS = 1000
        early = write("straggler")
        register("straggler")
        assert end(early) == "DONE"
    """
    run("vllm", program)


def test_sglang_frees_blocks_only_after_the_fence(run):
    program = """
        import os, types
        from unittest import mock
        os.environ["SGLANG_DISAGGREGATION_NIXL_BACKEND"] = "RAILYARD"
        from sglang.srt.plugins import load_plugins
        load_plugins()
        from sglang.srt.disaggregation.nixl.conn import NixlKVManager as Manager, NixlTransport

        transport = NixlTransport.create(backend="RAILYARD")
        manager = types.SimpleNamespace(transport=transport, _deferred_abort_ack_tracker={})
        fence = transport._agent.fence = mock.Mock()
        assert not Manager.is_abort_release_safe(manager, 1, 1) and not fence.called
        for holds in (False, True):
            fence.return_value.holds.return_value = holds
            assert Manager.is_abort_release_safe(manager, 2, 0) is holds
        Manager.clear_deferred_abort_state(manager, 1)  # As after its timeout.
        assert (fence.call_count, fence.return_value.wait.call_count) == (2, 1)
    """
    run("sglang", program)


def test_sglang_keeps_the_real_nixl_and_names_the_tested_release_when_a_hook_has_gone(run):
    program = """
        import os, sys, unittest
        from sglang.srt.plugins import load_plugins

        check = unittest.TestCase()
        load_plugins()
        register = sys.modules["railyard.integrations.sglang"].register
        assert not {"railyard.nixl", "sglang.srt.disaggregation.nixl.transport"} & sys.modules.keys()
        assert "SGLANG_DISAGGREGATION_NIXL_BACKEND" not in os.environ

        os.environ["SGLANG_DISAGGREGATION_NIXL_BACKEND"] = "RAILYARD"
        register()
        from sglang.srt.disaggregation.nixl.transport import NixlTransport
        settings = {"backend_params": {}, "num_threads": 0, "gpu_id": 0, "init_timeout_s": 60}
        assert NixlTransport.create(backend="RAILYARD", **settings).agent_metadata.startswith(b"railyard")
        import nixl._api
        assert not nixl._api.nixl_agent.__module__.startswith("railyard")
        nixl._api.nixl_agent = lambda *_: sys.exit("the real one")
        check.assertRaisesRegex(SystemExit, "the real one", NixlTransport.create, backend="UCX", **settings)

        tested = f"tested with SGLang {sys.modules['sglang'].__version__}"
        del NixlTransport.create
        check.assertRaisesRegex(SystemExit, tested, register)
        del os.environ["SGLANG_DISAGGREGATION_NIXL_BACKEND"]
        del sys.modules["sglang.srt.arg_groups.resolution_hooks"].register_resolution_hook
        register()
        sys.argv.append("--disaggregation-transfer-backend=railyard")
        check.assertRaisesRegex(SystemExit, tested, register)
    """
    run("sglang", program)
