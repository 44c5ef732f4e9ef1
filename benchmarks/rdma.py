"""Times the RDMA transports beside their ceilings, in the same run.

rails: fabric on libfabric's tcp provider and four rails of 1 Gb/s, beside iperf3. Needs root.
soft-roce: verbs on one emulated device in tools/guest, beside ib_write_bw (Debian's perftest). Only a sanity check.
"""

import argparse
import json
import statistics
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

from compare.lab import CannotRun, need_program, open_lab
from compare.programs import iperf3_settings, run_iperf3
from compare.work import Work

WORK = Work(seconds=3)
GUEST = Path(__file__).resolve().parents[1] / "tools" / "guest"
IN_THE_GUEST = """
set -e
perftest="ib_write_bw -d rxe0 -x 1 -F -s 1048576 -t 8 -n 100 --output bandwidth"
bench="$1 bench --transport verbs --rails =rxe0 --timeout 60 --json --quiet"
for round in $(seq "$2"); do
  $perftest >/dev/null &
  until ss -Hltn sport 18515 | grep -q .; do sleep 0.1; done
  $perftest 127.0.0.1 >"ceiling$round"
  wait
  $bench --size 1M --inflight 8 --iters 100 --warmup 32 >"contiguous$round"
  $bench --size 16M --block 4K --iters 6 --warmup 2 >"blocks$round"
done
"""

# The name of a figure, its rate, and its ceiling's.
Rounds = Iterator[tuple[str, float, float]]


def rate_of(document: str, transport: str) -> float:
    result = json.loads(document)
    if result["transport"] != transport or not result["verified"]:
        raise CannotRun(f"{result['transport']} carried the bytes, and verified is {result['verified']}")
    return float(result["gbytes_per_s"])


def on_rails(railyard: str, rounds: int) -> Rounds:
    env = {"FI_PROVIDER": "tcp,ofi_rxm"}
    words = ["--transport", "fabric", "--rails", "rail", "--seconds", WORK.seconds, "--warmup", 1, "--json"]
    with open_lab((1000,) * 4, railyard) as lab:
        for _ in range(rounds):
            ceiling = run_iperf3(lab, WORK, iperf3_settings(lab, WORK)[0])["GB/s"]
            port = lab.fresh_port()
            lab.start("b", railyard, "bench", "--serve", "--once", "--port", port, env=env).await_listening(port)
            client = lab.start("a", railyard, "bench", f"{lab.address('b')}:{port}", *words, env=env)
            yield "fabric", rate_of(client.output(60), "fabric"), ceiling


def on_soft_roce(railyard: str, rounds: int) -> Rounds:
    need_program("ib_write_bw")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        command = [str(GUEST), "--rdma", "1", "bash", "-c", IN_THE_GUEST, "bash", railyard, str(rounds)]
        if subprocess.run(command, cwd=folder, check=False).returncode != 0:
            raise CannotRun("the guest failed")
        for number in range(1, rounds + 1):
            mibytes_per_s = float((folder / f"ceiling{number}").read_text())
            if mibytes_per_s == 0:
                raise CannotRun("ib_write_bw could not time itself in the emulator: try again")
            for work in ("contiguous", "blocks"):
                own = rate_of((folder / f"{work}{number}").read_text(), "verbs")
                yield f"verbs, {work}", own, mibytes_per_s * 2**20 / 1e9


def main() -> None:
    figures = {"rails": (on_rails, "iperf3's sum"), "soft-roce": (on_soft_roce, "ib_write_bw")}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("figure", choices=figures)
    parser.add_argument("--railyard", type=Path, default=Path("build/release/bin/railyard"), help="the command to time")
    parser.add_argument("--rounds", type=int, choices=range(1, 21), default=3, metavar="1..20")
    args = parser.parse_args()
    measure, ceiling_name = figures[args.figure]
    ratios: dict[str, list[float]] = {}
    try:
        for name, own, ceiling in measure(str(args.railyard.resolve()), args.rounds):
            print(f"{name} {own:.4f} GB/s, {ceiling_name} {ceiling:.4f} GB/s", flush=True)
            ratios.setdefault(name, []).append(own / ceiling)
    except CannotRun as problem:
        raise SystemExit(str(problem)) from None
    for name, each in ratios.items():
        print(f"{name}: {statistics.median(each):.1%} of {ceiling_name} ({min(each):.1%} to {max(each):.1%})")


if __name__ == "__main__":
    main()
