"""Runs a scenario: picks each peer's best setting in a trial, and then runs every row in turn, round after round."""

from __future__ import annotations

import dataclasses
import functools
import sys
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

from .lab import CannotRun, Lab, open_lab
from .programs import cpu_count
from .results import Results, Row, better
from .scenarios import PEERS, Scenario
from .wire import with_fault, with_shares
from .work import Contender, Figures, Setting, Work


@dataclass(frozen=True)
class Plan:
    railyard: str
    contenders: Collection[str]
    rounds: int
    seconds: float | None
    settings: str  # "both", "default", "tuned" or "first"
    not_isolated: str | None  # why there is no network namespace
    tensors: Path | None  # the folder that benchmarks/real_tensors.py has filled


@dataclass
class Entry:
    row: Row
    contender: Contender
    work: Work
    setting: Setting


def note(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def run_once(lab: Lab, scenario: Scenario, entry: Entry) -> Figures:
    run = functools.partial(entry.contender.run, lab, entry.work, entry.setting)
    try:
        for _ in range(8 * cpu_count() if scenario.starved else 0):
            lab.start("a", "sh", "-c", "while :; do :; done")
        if scenario.fault:
            return with_fault(lab, scenario.fault, run)
        return with_shares(lab, run) if lab.mbits else run()
    finally:
        lab.kill_all()


def best_setting(lab: Lab, name: str, work: Work, candidates: list[Setting]) -> Setting:
    if len(candidates) == 1:
        return candidates[0]
    figure = "us" if work.latency else "GB/s"
    trial = dataclasses.replace(work, seconds=min(work.seconds, 1))
    scores: dict[float, Setting] = {}
    for setting in candidates:
        try:
            score = PEERS[name].run(lab, trial, setting)[figure]
            scores[score] = setting
            note(f"  trial of {name}: {score:.3g} {figure} with {setting}")
        except CannotRun as problem:
            note(f"  trial of {name}: {problem}, with {setting}")
        finally:
            lab.kill_all()
    return scores[better(figure)(list(scores))] if scores else candidates[0]


def with_file(work: Work, plan: Plan) -> Work:
    if not work.data:
        return work
    if not plan.tensors or not (file := plan.tensors / f"{work.data}.bin").is_file():
        raise CannotRun("it needs --tensors, with a folder that benchmarks/real_tensors.py has filled")
    return dataclasses.replace(work, data=str(file.resolve()))


def own_entries(lab: Lab, scenario: Scenario, work: Work, plan: Plan) -> Iterator[Entry]:
    (setting,) = scenario.railyard.settings(lab, work)
    for name, changes in {"": {}, **scenario.variants}.items():
        row = Row(f"railyard {name}".strip(), "railyard")
        own = with_file(dataclasses.replace(work, **changes), plan)
        yield Entry(row, scenario.railyard, own, setting.plus(dict(own.variables)))


def peer_entries(lab: Lab, name: str, work: Work, plan: Plan) -> Iterator[Entry]:
    if plan.not_isolated:
        raise CannotRun(plan.not_isolated)
    work = with_file(work, plan)
    default, *candidates = PEERS[name].settings(lab, work)
    if plan.settings in ("both", "default") or not candidates:
        yield Entry(Row(name, name, str(default)), PEERS[name], work, default)
    if plan.settings != "default" and candidates:
        tuned = best_setting(lab, name, work, candidates[:1] if plan.settings == "first" else candidates)
        yield Entry(Row(f"{name} tuned", name, str(tuned)), PEERS[name], work, tuned)


def run_scenario(scenario: Scenario, plan: Plan) -> Results:
    work = scenario.work
    if plan.seconds and not scenario.fault:
        work = dataclasses.replace(work, seconds=plan.seconds)
    results = Results()
    entries: list[Entry] = []
    with open_lab(scenario.mbits, plan.railyard) as lab:
        for name in (name for name in ("railyard", *scenario.peers) if name in plan.contenders):
            try:
                own = name not in PEERS
                found = [*(own_entries(lab, scenario, work, plan) if own else peer_entries(lab, name, work, plan))]
                entries += found
                results.rows += [entry.row for entry in found]
            except CannotRun as problem:
                results.rows.append(Row(name, name, problem=str(problem)))

        for number in range(plan.rounds):
            # Forwards and backwards by turns, so that a drift in the machine's speed favours no one.
            for entry in entries[:: -1 if number % 2 else 1]:
                row = entry.row
                if row.problem and not row.runs:
                    continue
                try:
                    row.runs.append(run_once(lab, scenario, entry))
                    shown = [f"{row.runs[-1][name]:.3g} {name}" for name in scenario.shown if name in row.runs[-1]]
                    note(f"  round {number + 1}, {row.label}: {', '.join(shown)}")
                except CannotRun as problem:
                    row.problem = str(problem)
                    note(f"  round {number + 1}, {row.label}: {problem}")
    return results
