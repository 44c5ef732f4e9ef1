"""python3 -m benchmarks.compare, from the root of the checkout."""

from __future__ import annotations

import argparse
import json
import os
import platform
import shutil
import signal
import sys
from pathlib import Path
from typing import Any

from .isolation import isolate
from .lab import CannotRun
from .programs import cpu_count, gpu_name
from .report import as_json, as_text
from .runner import Plan, run_scenario
from .scenarios import GROUPS, PEERS, SCENARIOS

CONTENDERS = ("railyard", *PEERS)


def parse_arguments() -> argparse.Namespace:
    choices = {name: SCENARIOS[name].about for name in GROUPS["goals"]} | {
        "goals": "all the above (the default)",
        "nccl": "those of the NCCL plugin",
        "compress, encrypt": "those of compression, which need --tensors, and of encryption",
        "host-sizes, gpu-sizes": "8 bytes to 256 MiB",
    }
    parser = argparse.ArgumentParser(
        prog="./dev compare",
        description="Runs railyard beside its peers on the same work, and prints medians with their spread.",
        epilog="scenarios:\n" + "\n".join(f"  {name:23}{about}" for name, about in choices.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("scenarios", nargs="*", default=["goals"], metavar="SCENARIO")
    add("--only", default=",".join(CONTENDERS), metavar="LIST", help="the contenders (%(default)s)")
    add("--rounds", type=int, default=3, metavar="N", help="runs of each row (%(default)s)")
    add("--seconds", type=float, help="the length of a run (1 to 5, by scenario)")
    add(
        "--settings",
        choices=("both", "default", "tuned", "first"),
        default="both",
        help="the peers' settings (%(default)s); 'first' takes the first tuned candidate, without trials",
    )
    add("--railyard", default=os.environ.get("RAILYARD_BIN", "railyard"), metavar="PATH", help="the command")
    add("--tensors", type=Path, metavar="FOLDER", help="a real model's tensors, from benchmarks/real_tensors.py")
    add("--json", type=Path, metavar="FILE", help="also write every run's figures here")
    arguments = parser.parse_args()

    arguments.scenarios = [name for given in arguments.scenarios for name in GROUPS.get(given, [given])]
    arguments.only = arguments.only.split(",")
    for kind, names, known in (("scenario", arguments.scenarios, SCENARIOS), ("contender", arguments.only, CONTENDERS)):
        for name in names:
            if name not in known:
                parser.error(f"no {kind} is called '{name}'")
    if arguments.rounds < 1 or not 0 < (1 if arguments.seconds is None else arguments.seconds) < 1e6:
        parser.error("--rounds and --seconds must be above 0")
    if "railyard" in arguments.only and not shutil.which(arguments.railyard):
        parser.error(f"there is no program '{arguments.railyard}'; name it with --railyard")
    if arguments.json and not os.access(arguments.json.parent, os.W_OK):
        parser.error(f"--json: cannot write in {arguments.json.parent}")
    return arguments


def main() -> int:
    arguments = parse_arguments()
    # Unwinding stops the contenders and removes the namespaces.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    plan = Plan(
        arguments.railyard,
        arguments.only,
        arguments.rounds,
        arguments.seconds,
        arguments.settings,
        isolate(),
        arguments.tensors,
    )
    gpu = gpu_name()
    machine = f"{cpu_count()} CPUs, {gpu or 'no GPU'}, Linux {platform.release()}"
    document: dict[str, Any] = {"version": 1, "machine": machine, "scenarios": {}}
    print(f"{machine}; median (least to most) of {plan.rounds} runs")
    failed = False
    for name in arguments.scenarios:
        scenario = SCENARIOS[name]
        print(f"\n{name}: {scenario.about}", flush=True)
        try:
            if scenario.work.mem == "cuda" and not gpu:
                raise CannotRun("this machine has no GPU")
            results = run_scenario(scenario, plan)
        except CannotRun as problem:
            print(f"  not run: {problem}")
            document["scenarios"][name] = {"about": scenario.about, "problem": str(problem)}
        else:
            print(as_text(scenario, results), end="", flush=True)
            document["scenarios"][name] = as_json(scenario, results)
            failed |= any(row.problem for row in results.rows if row.contender == "railyard")
        if arguments.json:
            arguments.json.write_text(json.dumps(document, indent=1) + "\n")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
