"""What every pair of servers must do. A test class inherits these, and its servers are started once for them all."""

import contextlib
import random

import pytest
from servers import TOKEN_BYTES, Refused, wait_for

LENGTHS = (5, 32, 333, 700, 100, 150, 200, 250, 300, 350)
PROMPTS = [random.Random(length).choices(range(512), k=length) for length in LENGTHS]
LONG = 3


@contextlib.contextmanager
def in_mid_transfer(pair, prompts):
    """Begins requests on rails so slow that they would take 20 s or more, which are quick again after the block."""
    pair.set_rate("1mbit")
    before = sum(pair.rail_bytes())
    try:
        requests = [pair.begin(prompt) for prompt in prompts]
        wait_for(lambda: sum(pair.rail_bytes()) > before + 500_000, "the transfer to begin")
        yield requests
        assert sum(pair.rail_bytes()) < before + sum(map(len, prompts)) * TOKEN_BYTES, "the transfer was over already"
    finally:
        pair.set_rate("max")


def assert_it_works(pair, expected):
    """The tokens are right, and both the framework and the kernel have counted their cache."""
    tokens, sent = pair.transferred_tokens(), sum(pair.rail_bytes())
    assert [pair.generate(prompt) for prompt in PROMPTS[:4]] == expected[:4]
    wait_for(lambda: pair.transferred_tokens() - tokens >= sum(LENGTHS[:4]), "the metric of transferred tokens")
    assert sum(pair.rail_bytes()) - sent >= sum(LENGTHS[:4]) * TOKEN_BYTES


def abort(request):
    for connection in request:
        connection.close()


class Transfers:
    """A subclass gives make_pair()."""

    @pytest.fixture(scope="class")
    @classmethod
    def servers(cls):
        with cls.make_pair() as pair:
            yield pair

    @pytest.fixture
    def pair(self, servers):
        yield servers
        servers.print_logs()

    @pytest.fixture(scope="class")
    @classmethod
    def expected(cls, servers):
        try:
            return servers.alone(PROMPTS)
        finally:
            servers.print_logs()

    def test_the_tokens_are_those_of_one_server_and_the_cache_crosses_the_rails(self, pair, expected):
        used = pair.used_blocks(pair.prefill)
        assert_it_works(pair, expected)
        wait_for(lambda: pair.used_blocks(pair.prefill) <= used, "prefill to free its blocks")
        for server in pair.servers:
            assert "railyard carries the KV cache" in server.log.read_text()

    def test_dropped_blocks_would_show_in_the_tokens(self, pair, expected):
        pair.drop_blocks.touch()
        try:
            assert pair.generate(PROMPTS[-1]) != expected[-1]
        finally:
            pair.drop_blocks.unlink()

    def test_concurrent_requests_are_right_while_others_are_aborted(self, pair, expected):
        with in_mid_transfer(pair, PROMPTS[2:]) as requests:
            for request in requests[::2]:
                abort(request)
            later = [pair.begin(prompt) for prompt in PROMPTS[::2]]
        assert [pair.tokens(request) for request in requests[1::2]] == expected[3::2]
        assert [pair.tokens(request) for request in later] == expected[::2]
        assert [pair.tokens(request) for request in list(map(pair.begin, PROMPTS))] == expected


class Faults(Transfers):
    def test_a_rail_that_is_cut_in_mid_transfer_fails_no_request(self, pair, expected):
        with in_mid_transfer(pair, PROMPTS[2:4]) as requests:
            pair.lab.cut(0)
        try:
            assert [pair.tokens(request) for request in requests] == expected[2:4]
            assert pair.generate(PROMPTS[4]) == expected[4]
        finally:
            pair.lab.heal(0)

    def test_a_killed_prefill_fails_its_request_and_works_once_restarted(self, pair, expected):
        with in_mid_transfer(pair, [PROMPTS[LONG]]) as (request,):
            pair.prefill.kill()
            pair.prefill.start()
            self.check_orphan(pair, request, expected)  # While the rails are slow: its sockets may hold the rest.
        pair.prefill.wait_until_ready()
        assert_it_works(pair, expected)

    def check_orphan(self, pair, request, expected):
        """Decode's request, whose prefill has died."""
        with pytest.raises(Refused):
            pair.tokens(request)

    def test_prefill_outlives_a_killed_decode_and_serves_its_successor(self, pair, expected):
        with in_mid_transfer(pair, [PROMPTS[LONG]]) as (request,):
            pair.decode.kill()
        pair.decode.start()
        pair.decode.wait_until_ready()
        assert_it_works(pair, expected)
        abort(request)


class WriteFaults(Faults):
    """For servers whose prefill writes into decode's blocks."""

    def test_a_decode_that_is_stopped_for_too_long_fails_its_request_and_goes_on(self, pair, expected):
        def failed_writes():
            return pair.prefill.log.read_text().count("the write to")

        before = failed_writes()
        with in_mid_transfer(pair, [PROMPTS[LONG]]) as (request,), pair.decode.stopped():
            wait_for(lambda: failed_writes() > before, "the write to fail")
        self.check_abandoned(pair, request)
        assert_it_works(pair, expected)

    def check_abandoned(self, pair, request):
        """Decode's request, whose write prefill has given up."""
        with pytest.raises(Refused):
            pair.tokens(request)
        wait_for(lambda: pair.used_blocks(pair.decode) == 0, "decode to free its blocks")
