"""Real vLLM, with no NIXL installed."""

import pytest
from scenarios import LONG, PROMPTS, Faults, Transfers, WriteFaults, assert_it_works, in_mid_transfer
from servers import Refused, Vllm


class TestPull(Faults):
    @staticmethod
    def make_pair():
        return Vllm("pull")

    def check_orphan(self, pair, request, expected):
        assert pair.alone(PROMPTS[:1]) == expected[:1]
        super().check_orphan(pair, request, expected)


class TestPush(WriteFaults):
    @staticmethod
    def make_pair():
        return Vllm("push")

    def test_a_prefill_that_is_stopped_for_too_long_fails_its_request_and_goes_on(self, pair, expected):
        with in_mid_transfer(pair, [PROMPTS[LONG]]) as (request,), pair.prefill.stopped():
            with pytest.raises(Refused):
                pair.tokens(request)
            assert pair.alone(PROMPTS[:1]) == expected[:1]
        assert_it_works(pair, expected)


class TestPullFromOneRankToTwo(Transfers):
    @staticmethod
    def make_pair():
        return Vllm("pull", parallel=(1, 2), start_method="spawn")  # vLLM's default, which is slower.


class TestPushFromTwoRanksToOne(Transfers):
    @staticmethod
    def make_pair():
        return Vllm("push", parallel=(2, 1))


class TestPushFromOneRankToTwo(Transfers):
    @staticmethod
    def make_pair():
        return Vllm("push", parallel=(1, 2))
