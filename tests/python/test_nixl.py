"""The agent with NIXL's interface, called as vLLM and SGLang call it. NumPy's own indexing gives the expected bytes."""

import contextlib
import gc
import mmap
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy
import pytest
import torch
from python_support import SECONDS, eventually, fails, output_of, random_bytes

import railyard
from railyard.nixl import Agent

LAYERS, BLOCKS, BLOCK_BYTES = 3, 64, 512


class Side:
    """An agent with a registered cache, whose blocks are numbered layer by layer."""

    def __init__(self, agent, seed):
        self.agent = agent
        self.cache = random_bytes(LAYERS * BLOCKS * BLOCK_BYTES, seed).reshape(LAYERS * BLOCKS, BLOCK_BYTES)
        self.layers = [(self.cache[layer * BLOCKS].ctypes.data, BLOCKS * BLOCK_BYTES, 0, "") for layer in range(LAYERS)]
        self.runs = numpy.array([(at, BLOCK_BYTES, 0, BLOCK_BYTES, BLOCKS) for at, *_ in self.layers], numpy.uint64)
        assert agent.register_memory(agent.get_reg_descs(self.layers, "VRAM"), backends=["RAILYARD"])

    def meet(self, other):
        self.other = self.agent.add_remote_agent(other.agent.get_agent_metadata())
        self.here = self.agent.prep_xfer_dlist("NIXL_INIT_AGENT", self.runs, mem_type="VRAM")
        self.there = self.agent.prep_xfer_dlist(self.other, other.runs, mem_type="VRAM")

    def post(self, operation, blocks, remote_blocks, message=b""):
        handle = self.agent.make_prepped_xfer(
            operation, self.here, blocks, self.there, remote_blocks, notif_msg=message
        )
        assert self.agent.transfer(handle) == "PROC"
        return handle

    def end(self, handle):
        eventually(lambda: self.agent.check_xfer_state(handle) != "PROC")
        return self.agent.check_xfer_state(handle)


@pytest.fixture
def make_agent(transport):
    with contextlib.ExitStack() as agents:
        yield lambda name: agents.enter_context(Agent(name, None, listen="127.0.0.1", transport=transport))


@pytest.fixture(params=["the caller's thread", "the agent's thread"])
def started_by(request, monkeypatch):
    if "agent" in request.param:
        monkeypatch.setattr("railyard.nixl._handles._MOST_BLOCKS_AT_ONCE", -1)


@pytest.fixture
def sides(make_agent, started_by):
    a, b = Side(make_agent("a"), 1), Side(make_agent("b"), 2)
    a.meet(b)
    return a, b


def notifications(agent):
    found = {}
    eventually(lambda: found.update(agent.get_new_notifs()) or found)
    return found


@pytest.mark.parametrize("transport", ["tcp", "auto"])
@pytest.mark.parametrize("operation", ["READ", "WRITE"])
def test_prepared_blocks_move_and_then_notify(sides, operation):
    a, b = sides
    here, there = (numpy.random.default_rng(seed).permutation(LAYERS * BLOCKS)[:100].astype("i4") for seed in (1, 2))
    expected = a.cache.copy(), b.cache.copy()
    if operation == "READ":
        expected[0][here] = b.cache[there]
    else:
        expected[1][there] = a.cache[here]
    handle = a.post(operation, here, there, b"request:1")
    assert notifications(b.agent) == {"a": [b"request:1"]}
    assert numpy.array_equal(a.cache, expected[0]) and numpy.array_equal(b.cache, expected[1])
    assert a.end(handle) == "DONE"
    telemetry = a.agent.get_xfer_telemetry(handle)
    assert (telemetry.totalBytes, telemetry.descCount) == (100 * BLOCK_BYTES, 100)
    assert 0 < telemetry.postDuration <= telemetry.xferDuration
    assert a.agent.get_xfer_telemetry(handle) == telemetry
    a.agent.release_xfer_handle(handle)


def test_strided_rows_pick_half_of_each_block_across_ranges(sides):
    """As for unequal tensor parallelism. The empty row keeps its numbers, as SGLang's elided buffers do."""
    a, b = sides
    half, count = BLOCK_BYTES // 2, LAYERS * BLOCKS
    a.here = a.agent.prep_xfer_dlist("", [(0, 0, 0, 0, 5), (a.cache.ctypes.data, half, 0, half, 2 * count)], "DRAM")
    a.there = a.agent.prep_xfer_dlist("b", [(b.cache.ctypes.data + half, half, 0, BLOCK_BYTES, count)], "DRAM")
    expected = b.cache.copy()
    expected[:, half:] = a.cache.reshape(-1, half)[:count]
    assert a.end(a.post("WRITE", numpy.arange(count) + 5, range(count))) == "DONE"
    assert numpy.array_equal(b.cache, expected)


def test_unprepared_descriptors_and_tensors_move_and_a_handle_can_be_posted_again(make_agent):
    a, b = make_agent("a"), make_agent("b")
    sources, targets = [torch.zeros(1000), torch.zeros(7)], [torch.zeros(1002), torch.zeros(7)]
    a.register_memory(sources), b.register_memory(targets)
    remote = b.get_xfer_descs([(targets[0].data_ptr() + 4, 4000, 0), (targets[1].data_ptr(), 28, 0)], "DRAM")
    handle = a.initialize_xfer("WRITE", a.get_xfer_descs(sources), remote, a.add_remote_agent(b.get_agent_metadata()))
    for value in (1, 2):
        sources[0].fill_(value), sources[1].fill_(-value)
        a.transfer(handle, f"round {value}")
        assert notifications(b) == {"a": [b"round %d" % value]}
        assert [target.tolist() for target in targets] == [[0, *[value] * 1000, 0], [-value] * 7]
        eventually(lambda: a.check_xfer_state(handle) == "DONE")


def test_indices_may_change_once_the_handle_is_made_and_an_empty_transfer_notifies(sides):
    a, b = sides
    for dtype, block in ((numpy.uint64, 1), (numpy.int64, 2), (numpy.int32, 3)):
        indices = numpy.array([block], dtype)
        handle = a.agent.make_prepped_xfer("WRITE", a.here, indices, a.there, indices)
        indices[0] = 9
        a.agent.transfer(handle)
        assert a.end(handle) == "DONE"
    assert numpy.flatnonzero((a.cache == b.cache).all(axis=1)).tolist() == [1, 2, 3]
    assert a.end(a.post("READ", [], [], b"nothing")) == "DONE"
    assert notifications(b.agent) == {"a": [b"nothing"]}


def test_a_deregistered_range_is_out_of_reach_and_the_others_are_not(sides):
    a, b = sides
    b.agent.register_memory(b.layers[:1])
    b.agent.deregister_memory(b.agent.get_reg_descs(b.layers[:2], "DRAM"))  # The first was registered twice.
    expected = b.cache.copy()
    handle = a.post("WRITE", [0], [BLOCKS], b"never")
    assert (a.end(handle), handle.error.code) == ("ERR", "revoked")
    assert a.end(a.post("WRITE", [0, 1], [0, 2 * BLOCKS])) == "DONE"
    expected[[0, 2 * BLOCKS]] = a.cache[:2]
    assert numpy.array_equal(b.cache, expected) and not b.agent.get_new_notifs()
    with fails("invalid_argument", "not a registered range"):
        b.agent.deregister_memory(b.layers[1:])

    b.agent.register_memory(b.layers[1:2])
    a.meet(b)
    assert a.end(a.post("WRITE", [0], [BLOCKS])) == "DONE"
    assert numpy.array_equal(b.cache[BLOCKS], a.cache[0])


def test_a_range_inside_another_hides_none_of_it(sides):
    a, b = sides
    b.agent.register_memory([(b.cache.ctypes.data + 8, 16, 0, ""), (0, 0, 0, "")])
    a.meet(b)
    assert a.end(a.post("WRITE", range(BLOCKS), range(BLOCKS))) == "DONE"
    assert numpy.array_equal(b.cache[:BLOCKS], a.cache[:BLOCKS])


def test_a_handle_that_is_never_released_is_freed_and_its_transfer_completes(sides):
    a, b = sides
    handle = weakref.ref(a.post("WRITE", range(BLOCKS), range(BLOCKS), b"done"))
    assert notifications(b.agent) == {"a": [b"done"]}
    eventually(lambda: handle() is None)
    assert numpy.array_equal(b.cache[:BLOCKS], a.cache[:BLOCKS])

    def objects_after(transfers):
        for _ in range(transfers):
            a.end(a.post("WRITE", [0], [0]))
        gc.collect()
        return len(gc.get_objects())

    before = objects_after(10)
    assert objects_after(200) < before + 100


def test_threads_post_while_others_add_agents_and_register(sides):
    a, b = sides
    b.meet(a)

    def work(thread):
        scratch = numpy.zeros(100, numpy.uint8)
        for block in range(thread, LAYERS * BLOCKS, 4):
            descriptors = a.agent.register_memory([(scratch.ctypes.data, 100, 0, "")])
            a.agent.add_remote_agent(b.agent.get_agent_metadata())
            side, operation = (a, "WRITE") if thread % 2 else (b, "READ")
            assert side.end(side.post(operation, [block], [block])) == "DONE"
            a.agent.deregister_memory(descriptors)

    expected = a.cache.copy()
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(work, range(4)))
    assert numpy.array_equal(b.cache, expected)


def test_removing_an_agent_spares_what_that_one_starts(sides):
    a, b = sides
    b.meet(a)
    a.agent.send_notif("b", notif_msg=b"last")
    a.agent.remove_remote_agent("b")
    assert notifications(b.agent) == {"a": [b"last"]}
    assert not a.agent.check_remote_metadata("b") and b.agent.check_remote_metadata("a", a.runs)
    assert b.end(b.post("READ", [0], [1])) == "DONE"
    with fails("invalid_argument", "removed"):
        a.post("WRITE", [0], [0])


def test_a_restarted_agent_fails_only_its_own_transfers_and_works_once_it_is_added(sides, make_agent):
    a, b = sides
    bystander = Side(make_agent("c"), 3)
    bystander.meet(a)
    assert a.end(a.post("READ", [0], [0])) == "DONE"
    b.agent.close()
    eventually(lambda: not a.agent.check_remote_metadata("b"))
    restarted = Side(make_agent("b"), 4)
    before = restarted.cache.copy()
    with contextlib.suppress(RuntimeError):  # It may be refused at once.
        assert a.end(a.post("WRITE", [0], [0])) == "ERR"
    assert not a.agent.check_remote_metadata("b") and numpy.array_equal(restarted.cache, before)
    assert bystander.end(bystander.post("READ", [0], [0])) == "DONE"
    a.meet(restarted)
    assert a.end(a.post("WRITE", [0], [0])) == "DONE" and a.agent.check_remote_metadata("b")
    assert numpy.array_equal(restarted.cache[0], a.cache[0])


def test_a_lost_connection_is_made_anew_with_the_same_lists(sides):
    a, b = sides
    assert a.end(a.post("WRITE", [0], [0])) == "DONE"
    b.agent.engine.accept(SECONDS).close()
    eventually(lambda: not a.agent.check_remote_metadata("b"))
    assert a.end(a.post("WRITE", [1], [1])) == "DONE" and a.agent.check_remote_metadata("b")
    assert numpy.array_equal(b.cache[:2], a.cache[:2])


def test_many_blocks_are_started_on_the_agent_s_thread_whose_refusal_is_the_handle_s_error(sides):
    a, b = sides
    size, count = 4, a.cache.size // 4
    a.here = a.agent.prep_xfer_dlist("", [(a.cache.ctypes.data, size, 0, size, count)])
    a.there = a.agent.prep_xfer_dlist(
        "b", [(b.cache.ctypes.data, size, 0, size, count), (b.cache.ctypes.data, 8, 0, 8, 1)]
    )
    order, before = numpy.random.default_rng(0).permutation(count), b.cache.copy()
    refused = a.post("WRITE", range(count), order + 1, b"never")
    assert (a.end(refused), refused.error.code) == ("ERR", "invalid_argument")
    assert numpy.array_equal(b.cache, before)

    a.post("WRITE", range(count), order, b"done")
    assert notifications(b.agent) == {"a": [b"done"]}
    assert numpy.array_equal(b.cache.reshape(count, size)[order], a.cache.reshape(count, size))


def test_a_handle_is_not_released_while_its_transfer_has_yet_to_start(sides, monkeypatch):
    a, _ = sides
    monkeypatch.setattr("railyard.nixl._handles._MOST_BLOCKS_AT_ONCE", 0)
    monkeypatch.setattr("railyard.nixl._handles._RELEASE_SECONDS", 0)
    free = threading.Event()
    a.agent._starter.submit(free.wait, SECONDS)
    handle = a.post("WRITE", [0], [0])
    with fails("unavailable", "has not ended"):
        a.agent.release_xfer_handle(handle)
    assert a.agent.check_xfer_state(handle) == "PROC"
    free.set()
    assert a.end(handle) == "DONE"


def test_mistakes_are_named(sides):
    a, b = sides
    agent, address = a.agent, a.cache.ctypes.data
    unposted = agent.make_prepped_xfer("READ", a.here, [0], a.there, [0])
    read_only = numpy.frombuffer(mmap.mmap(-1, 4096, prot=mmap.PROT_READ), numpy.uint8)
    metadata = b.agent.get_agent_metadata()
    for code, reason, call in [
        ("out_of_range", "no local block 192", lambda: a.post("READ", [192], [0])),
        ("out_of_range", "no remote block -1", lambda: a.post("READ", [0], [-1])),
        ("invalid_argument", "1 local blocks.*2 remote", lambda: a.post("READ", [0], [0, 1])),
        ("invalid_argument", "integers", lambda: a.post("READ", [0.5], [0])),
        ("invalid_argument", "'READ' or 'WRITE'", lambda: a.post("COPY", [0], [0])),
        ("invalid_argument", "first list", lambda: agent.make_prepped_xfer("READ", a.there, [0], a.here, [0])),
        ("invalid_argument", "not been posted", lambda: agent.check_xfer_state(unposted)),
        ("invalid_argument", "telemetry", lambda: agent.get_xfer_telemetry(unposted)),
        ("out_of_range", "agent 'a' has registered", lambda: agent.prep_xfer_dlist("", [(address - 1, 2, 0)])),
        ("out_of_range", "agent 'b' has registered", lambda: agent.prep_xfer_dlist("b", a.runs)),
        ("out_of_range", "no single", lambda: agent.prep_xfer_dlist("", [(address, 1, 0, 1, 1 << 40)])),
        ("out_of_range", "outside", lambda: agent.prep_xfer_dlist("", [(address, 1, 0, 1 << 63, 3)])),
        ("invalid_argument", "rows of", lambda: agent.prep_xfer_dlist("", [(address, 1)])),
        ("invalid_argument", "no agent 'z'", lambda: agent.send_notif("z", b"")),
        ("invalid_argument", "neither CUDA", lambda: agent.register_memory([(4096, 8, 0, "")], "VRAM")),
        ("invalid_argument", "writable", lambda: agent.register_memory([(read_only.ctypes.data, 8, 0, "")])),
        ("invalid_argument", "both sides", lambda: agent.add_remote_agent(b"nixlSerDes|Agent")),
        ("invalid_argument", "damaged", lambda: agent.add_remote_agent(metadata[:-9])),
        ("version", "version 2.*side 1", lambda: agent.add_remote_agent(metadata.replace(b"agent 1", b"agent 2"))),
        ("unavailable", "no UCX", lambda: agent.create_backend("UCX", {})),
    ]:
        with fails(code, reason):
            call()
    agent.release_xfer_handle(unposted), agent.release_dlist_handle(a.there)
    with fails("invalid_argument", "released"):
        agent.transfer(unposted)
    with fails("invalid_argument", "released"):
        a.post("READ", [0], [0])


def test_the_package_and_its_entry_points_import_no_framework(start_python):
    program = """
        import sys, railyard, railyard.integrations.vllm_kv, railyard.integrations.sglang
        railyard.ray.register
        assert not {"numpy", "torch", "ray", "vllm", "sglang", "prometheus_client"} & sys.modules.keys()
        railyard.nixl.Agent
        assert not {"torch", "nixl"} & sys.modules.keys()
    """
    output_of(start_python(program))


def test_a_fence_asks_again_after_a_full_queue_but_not_after_a_refused_connection():
    full = railyard.Error(railyard.Code.queue_full, "full")
    busy = mock.Mock(**{"error.return_value": None, "read_parts.side_effect": [full, mock.Mock()]})
    refused = mock.Mock(**{"error.return_value": full, "wait_connected.side_effect": full})
    assert railyard.nixl.Fence([busy, refused]).holds()
    assert (busy.read_parts.call_count, busy.close.called, refused.close.called) == (2, False, True)
