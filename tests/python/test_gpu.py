"""GPU arrays and streams. Sources are filled late, behind a slow kernel, so that a transfer that overtakes shows."""

import threading
import time

import numpy
import pytest
import torch
from python_support import SECONDS, eventually, fails, move, output_of

from railyard import weights
from railyard.kv import PagedCache
from railyard.nixl import Agent

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="this machine has no GPU")]
COUNT = 8 << 20
SLOW_CYCLES = 200_000_000  # About 100 ms.


@pytest.fixture(params=["tcp", "auto"])
def transport(request):
    return request.param


def pattern(count=COUNT):
    return torch.arange(1, count + 1, dtype=torch.int32, device="cuda")


def zeros(count=COUNT):
    return torch.zeros(count, dtype=torch.int32, device="cuda")


@pytest.fixture
def link(link):
    """The same, once the GPU's first use, which may synchronise it, is over."""
    move(link, pattern(), zeros())
    move(link[::-1], pattern(), zeros())
    return link


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float8_e4m3fn])
@pytest.mark.parametrize("devices", [("cuda", "cuda"), ("cuda", "cpu"), ("cpu", "cuda")])
def test_a_slice_lands_between_its_neighbours(link, devices, dtype):
    source, target = pattern(100_001).to(devices[0]), zeros(100_003).to(devices[1])
    move(link, source.view(dtype), torch.nn.Parameter(target[1:-1].view(dtype)))
    assert target.tolist() == [0, *source.tolist(), 0]


def test_a_send_follows_the_current_stream_and_outlives_its_tensor(link):
    expected, out = pattern(), zeros()
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        source = zeros()
        torch.cuda._sleep(SLOW_CYCLES)
        source.copy_(expected)
        link[0].send(source)
        assert not torch.cuda.current_stream().query()
        del source
        for _ in range(8):
            zeros()  # The caching allocator would hand the same memory out again.
    link[1].recv(out).wait(SECONDS)
    with torch.cuda.stream(torch.cuda.Stream()):
        assert torch.equal(out, expected)


def test_a_read_lands_after_the_work_on_the_stream_given(link):
    source, out, stream = pattern(), zeros(), torch.cuda.Stream()
    here, there = link[0].engine.register(out), link[1].engine.register(source)
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        torch.cuda._sleep(SLOW_CYCLES)
        out.zero_()
    link[0].read(here, there.descriptor, stream=stream).wait(SECONDS)
    torch.cuda.synchronize()
    assert torch.equal(out, source)


@pytest.mark.parametrize("default_stream", [False, True])
def test_a_stream_waits_for_a_transfer_and_the_host_does_not(link, default_stream):
    source, out, copy = pattern(), zeros(), zeros()
    stream, idle = torch.cuda.default_stream() if default_stream else torch.cuda.Stream(), torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        transfer = link[1].recv(out)
        transfer.wait(stream=stream)
        copy.copy_(out)
    assert not (transfer.done() or stream.query())
    link[0].send(source, stream=idle)
    stream.synchronize()
    assert torch.equal(copy, source)


def test_copies_to_and_from_the_host_may_be_queued_behind_a_waiting_stream(link):
    source, out, again, idle = pattern(), zeros(), zeros(), torch.cuda.Stream()
    on_host = torch.zeros(COUNT, dtype=torch.int32).pin_memory()
    torch.cuda.synchronize()
    link[1].recv(out).wait(stream=torch.cuda.current_stream())
    on_host.copy_(out, non_blocking=True)
    again.copy_(on_host, non_blocking=True)
    link[0].send(source, stream=idle).wait(SECONDS)
    assert torch.equal(again, source)


def test_more_streams_than_hardware_queues_may_wait(link):
    source, idle = pattern(), torch.cuda.Stream()
    outs, copies = [zeros() for _ in range(20)], [zeros() for _ in range(20)]
    torch.cuda.synchronize()
    for out, copy in zip(outs, copies, strict=True):
        with torch.cuda.stream(torch.cuda.Stream()):
            link[1].recv(out).wait(stream=torch.cuda.current_stream())
            copy.copy_(out)
    for _ in outs:
        link[0].send(source, stream=idle)
    torch.cuda.synchronize()
    assert all(torch.equal(copy, source) for copy in copies)


def test_another_engine_may_close_while_a_stream_waits(link, make_engine):
    source, out, stream, idle = pattern(), zeros(), torch.cuda.Stream(), torch.cuda.Stream()
    other = make_engine()
    other.register(source)
    torch.cuda.synchronize()
    link[1].recv(out).wait(stream=stream)
    other.close()
    link[0].send(source, stream=idle)
    stream.synchronize()
    assert torch.equal(out, source)


def test_a_failed_transfer_releases_its_stream_and_raises(link):
    stream = torch.cuda.Stream()
    transfer = link[1].recv(zeros())
    transfer.wait(stream=stream)
    assert not stream.query()
    link[0].engine.close()
    stream.synchronize()
    with fails("peer_lost"):
        transfer.wait(SECONDS)


def test_closing_an_engine_under_a_waiting_stream_raises(link):
    stream = torch.cuda.Stream()
    link[1].recv(zeros()).wait(stream=stream)
    with fails("closed", "a stream that waited"):
        link[1].engine.close()
    stream.synchronize()


def test_transfers_and_a_graph_capture_in_another_thread_leave_each_other_alone(link):
    source, out, counter, stream = pattern(), zeros(), zeros(1), torch.cuda.Stream()
    graph, errors = torch.cuda.CUDAGraph(), []
    counter += 1

    def transfer():
        try:
            with torch.cuda.stream(stream):
                here, there = link[0].engine.register(source), link[1].engine.register(out)
                link[0].write(here, there.descriptor).wait(SECONDS)
                move(link, source[:1000], out[:1000])
        except Exception as error:
            errors.append(error)

    with torch.cuda.graph(graph):
        counter += 1
        thread = threading.Thread(target=transfer)
        thread.start()
        thread.join()
        with fails("invalid_argument", "captured"):
            link[0].send(source)
        counter += 1
    graph.replay()
    assert (errors, counter.item()) == ([], 3)
    assert torch.equal(out, source)


@pytest.mark.parametrize("allocator", ["expandable_segments:False", "expandable_segments:True"])
def test_another_process_reads_and_writes_any_allocator_s_memory(make_engine, start_python, transport, allocator):
    other = """
        import sys, torch, railyard
        small, large = (torch.zeros(count, dtype=torch.int32, device="cuda") for count in (16, 24 << 20))
        engine = railyard.Engine(listen="127.0.0.1")
        peer, region = engine.connect(sys.argv[1]), engine.register([small, large])
        torch.cuda.synchronize()
        peer.notify(region.descriptor)
        engine.notifications(30)
        large += 1
        peer.send(large).wait()
    """
    engine, source, back = make_engine(transport=transport), pattern(16 + (24 << 20)), zeros(16 + (24 << 20))
    settings = {"PYTORCH_CUDA_ALLOC_CONF": allocator, "RAILYARD_TRANSPORT": transport}
    process = start_python(other, engine.address, env=settings)
    ((peer, remote),) = engine.notifications(SECONDS)
    peer.write(engine.register(source), remote).wait(SECONDS)
    peer.read(engine.register(back), remote).wait(SECONDS)
    assert torch.equal(back, source)
    assert ("by CUDA IPC" in peer.stats()["reason"]) == (transport == "auto")
    peer.notify(b"go")
    peer.recv(back[16:]).wait(SECONDS)
    assert torch.equal(back[16:], source[16:] + 1)
    output_of(process)


@pytest.mark.parametrize("blocker", ["first_launch", "empty_cache"])
def test_any_transfer_ends_while_pytorch_blocks_the_driver_behind_its_stream(
    make_engine, start_python, transport, blocker
):
    other = """
        import sys, torch, railyard
        engine = railyard.Engine(listen="127.0.0.1")
        peer = engine.connect(sys.argv[1])
        ((_, remote),) = engine.notifications(30)
        data, seen = (torch.zeros(8 << 20, dtype=torch.int32, device="cuda") for _ in range(2))
        region, new_kernels = engine.register(data), [torch.acos, torch.asin, torch.atan, torch.sinh, torch.cosh]
        steps = {
            "recv": lambda: peer.recv(data),
            "small": lambda: peer.recv(data[-2:]),
            "send": lambda: peer.send(data),
            "read": lambda: peer.read(region, remote),
            "write": lambda: peer.write(region, remote),
        }
        for number, (name, start) in enumerate(steps.items()):
            torch.cuda._sleep(200_000_000)
            data.fill_(-number)
            transfer = start()
            transfer.wait(stream=torch.cuda.current_stream())
            seen.copy_(data)
            peer.notify(name.encode())
            if sys.argv[2] == "first_launch":
                new_kernels[number](seen)
            else:
                torch.empty(1 << 28, device="cuda")
                torch.cuda.empty_cache()
            transfer.wait()
            print(name, seen[-1].item())
    """
    engine, source, back, shared = make_engine(transport=transport), pattern(), zeros(), pattern() + 1
    region = engine.register(shared)
    torch.cuda.synchronize()
    settings = {"RAILYARD_TRANSPORT": transport, "CUDA_MODULE_LOADING": "LAZY"}
    process = start_python(other, engine.address, blocker, env=settings)
    peer = engine.accept(SECONDS)
    peer.notify(region.descriptor)
    for answer in (lambda: peer.send(source), lambda: peer.send(source[:2].cpu()), lambda: peer.recv(back)):
        assert engine.notifications(SECONDS)
        time.sleep(0.3)  # Lets the other process block its driver.
        answer().wait(SECONDS)
    assert output_of(process) == f"recv {COUNT}\nsmall 2\nsend -2\nread {COUNT + 1}\nwrite -4\n"
    assert (back.unique().tolist(), shared.unique().tolist()) == ([-2], [-4])


def test_a_process_may_exit_while_a_stream_waits(make_engine, start_python, transport):
    other = """
        import sys, torch, railyard
        out = torch.zeros(1 << 20, device="cuda")
        peer = railyard.Engine(listen="127.0.0.1").connect(sys.argv[1])
        peer.recv(out).wait(stream=torch.cuda.current_stream())
        print(torch.cuda.current_stream().query())
    """
    process = start_python(other, make_engine(transport=transport).address, env={"RAILYARD_TRANSPORT": transport})
    assert output_of(process) == "False\n"


def test_cupy_arrays_follow_cupy_s_current_stream(link):
    cupy = pytest.importorskip("cupy")
    expected, source, out = cupy.arange(COUNT), cupy.zeros(COUNT, int), cupy.zeros(COUNT, int)
    out.copy()  # A first launch would wait for the held stream.
    cupy.cuda.Device().synchronize()
    with cupy.cuda.Stream(non_blocking=True) as stream:
        with torch.cuda.stream(torch.cuda.ExternalStream(stream.ptr)):
            torch.cuda._sleep(SLOW_CYCLES)
        cupy.copyto(source, expected)
        link[0].send(source)
        link[1].recv(out).wait(stream=stream)
        copy = out.copy()
        stream.synchronize()
    assert numpy.array_equal(copy.get(), expected.get())


def test_a_jax_array_is_sent_once_it_is_computed(link):
    jax = pytest.importorskip("jax")
    if jax.default_backend() != "gpu":
        pytest.skip("this JAX has no GPU support")
    slow = jax.jit(lambda x: jax.lax.fori_loop(0, 2000, lambda _, y: y + 1, x))
    out = zeros()
    move(link, slow(jax.numpy.arange(1, COUNT + 1, dtype="int32")), out)
    assert torch.equal(out, pattern() + 2000)


def test_head_slices_of_a_paged_cache_move_between_shards(link):
    whole = [torch.randn(2, 64, 16, 8, 128, device="cuda").bfloat16() for _ in range(4)]
    part = [torch.zeros(2, 64, 16, 2, 128, device="cuda").bfloat16() for _ in range(4)]
    source, target = PagedCache(link[0].engine, whole, first_head=0), PagedCache(link[1].engine, part, first_head=4)
    torch.cuda.synchronize()
    order = torch.randperm(64, device="cuda")
    source.write(link[0], target.descriptor, order, numpy.arange(64)).wait(SECONDS)
    assert torch.equal(torch.stack(part), torch.stack(whole)[:, :, order, :, 4:6])


def test_a_state_dict_may_mix_devices(link):
    source, into = {"a": pattern(), "b": pattern(5).cpu()}, {"a": zeros().cpu(), "b": zeros(5)}
    sender = threading.Thread(target=weights.send, args=(source, [link[0]]))
    sender.start()
    weights.receive(into, link[1], timeout=SECONDS)
    sender.join()
    assert all(torch.equal(into[name].cpu(), source[name].cpu()) for name in source)


@pytest.mark.parametrize("framework", ["vllm pull", "vllm push", "sglang"])
def test_the_agent_replays_a_framework_s_calls_while_the_model_s_stream_is_busy(transport, framework):
    """Every buffer is labelled as the other kind of memory, and SGLang's small one is in pinned host memory."""
    layers, blocks, size = 4, 256, 4096
    caches = [[torch.randint(256, (blocks, size), device="cuda").byte() for _ in range(layers)] for _ in range(2)]
    extras = [torch.full((64,), fill, dtype=torch.uint8).pin_memory() for fill in (1, 2)]
    with (
        Agent("a", listen="127.0.0.1", transport=transport) as a,
        Agent("b", listen="127.0.0.1", transport=transport) as b,
    ):
        for agent, cache, extra in zip((a, b), caches, extras, strict=True):
            agent.register_memory(agent.get_reg_descs([(t.data_ptr(), t.nbytes, 0, "") for t in cache], "DRAM"))
            agent.register_memory([(extra.data_ptr(), extra.nbytes, 0, "")], "VRAM")
        other = a.add_remote_agent(b.get_agent_metadata())
        local, remote = (
            a.prep_xfer_dlist(name, numpy.array([(t.data_ptr(), size, 0, size, blocks) for t in cache], "u8"), "VRAM")
            for name, cache in zip(("" if framework == "sglang" else "NIXL_INIT_AGENT", other), caches, strict=True)
        )
        operation, message = ("READ" if "pull" in framework else "WRITE"), (b"r:1" if "vllm" in framework else b"")
        matrix, compute = torch.randn(8192, 8192, device="cuda").bfloat16(), torch.cuda.default_stream()
        for seed, busy in enumerate((False, True)):  # The first use of a GPU may synchronise it.
            here, there = (numpy.random.default_rng([seed, side]).permutation(layers * blocks)[:500] for side in (0, 1))
            expected = [torch.cat(cache).cpu() for cache in caches]
            if operation == "READ":
                expected[0][here] = expected[1][there]
            else:
                expected[1][there] = expected[0][here]
            for _ in range(600 if busy else 1):  # About a second on an H100.
                torch.mm(matrix, matrix)
            handles = [a.make_prepped_xfer(operation, local, here.astype("i4"), remote, there.astype("i4"), message)]
            if framework == "sglang":
                sides = (a.get_xfer_descs(numpy.array([(t.data_ptr(), 64, 0)], "u8"), "DRAM") for t in extras)
                handles.append(a.initialize_xfer("WRITE", *sides, other))
            for handle in handles:
                a.transfer(handle)
                eventually(lambda handle=handle: a.check_xfer_state(handle) != "PROC")
                assert a.check_xfer_state(handle) == "DONE"
            assert not (busy and compute.query()), "the transfer waited for the model's kernels"
            assert b.get_new_notifs() == ({"a": [message]} if message else {})
            assert all(torch.equal(torch.cat(cache).cpu(), want) for cache, want in zip(caches, expected, strict=True))
        assert extras[1].tolist() == [1 if framework == "sglang" else 2] * 64


def test_views_and_pairs_with_other_block_sizes_are_filled_in_place(link):
    data = torch.randn(3, 2, 8, 16, 4, 64, device="cuda").bfloat16()
    pool = torch.zeros(6, 3, 2, 4, 32, 80, device="cuda").bfloat16()  # Block, layer, K, H, T, and D with padding.
    into = pool[..., :64].permute(1, 2, 0, 4, 3, 5)
    torch.cuda.synchronize()
    source, target = PagedCache(link[0].engine, data), PagedCache(link[1].engine, [tuple(layer) for layer in into])
    source.write(link[0], target.descriptor, [5, 1, 7], [4, 2]).wait(SECONDS)
    assert torch.equal(into[:, :, [4, 2]].flatten(2, 3)[:, :, :48], data[:, :, [5, 1, 7]].flatten(2, 3))
    assert pool.count_nonzero() == data[:, :, [5, 1, 7]].count_nonzero()
