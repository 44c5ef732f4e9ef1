"""Real SGLang, with no NIXL installed."""

from scenarios import WriteFaults, abort
from servers import Sglang, wait_for


class TestSglang(WriteFaults):
    make_pair = Sglang

    def check_abandoned(self, pair, request):
        """SGLang would fail it after five minutes. It frees the blocks 30 s after the request has ended."""
        abort(request)
        wait_for(lambda: "releasing anyway" in pair.decode.log.read_text(), "decode to free its blocks")
