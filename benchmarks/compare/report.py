"""A scenario's results, as text and as JSON."""

from __future__ import annotations

import dataclasses
import math
import statistics
from collections.abc import Iterable
from typing import Any

from .results import Results, Unmeasured
from .scenarios import Scenario


def number(value: float) -> str:
    if math.isinf(value):
        return "never"
    return f"{value:.0f}" if value >= 1000 else f"{value:.3g}"


def spread(runs: Iterable[float]) -> str:
    """The median, and then the least and the greatest."""
    values = list(runs)
    if len(values) < 2:
        return "".join(map(number, values))
    return f"{number(statistics.median(values))} ({number(min(values))} to {number(max(values))})"


def judge(scenario: Scenario, results: Results) -> list[dict[str, Any]]:
    verdicts = []
    for goal in scenario.goals:
        verdict: dict[str, Any] = {"goal": goal.text, "bound": goal.bound()}
        try:
            value = goal.measure(results)
            verdict |= {"value": value, "met": goal.met_by(value)}
        except Unmeasured as missing:
            verdict["unmeasured"] = str(missing)
        verdicts.append(verdict)
    return verdicts


def as_text(scenario: Scenario, results: Results) -> str:
    measured = [row for row in results.rows if row.runs]
    cells = [["", *scenario.shown]] if measured else []
    cells += [[row.label, *(spread(row.values(name)) for name in scenario.shown)] for row in measured]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    lines = ["   ".join(map(str.ljust, row, widths)).rstrip() for row in cells]
    lines += [f"{row.label} ran with: {row.setting}" for row in measured if row.label.endswith(" tuned")]
    lines += [
        f"{row.label} {'failed' if row.runs else 'gave no figure'}: {row.problem}"
        for row in results.rows
        if row.problem
    ]
    for verdict in judge(scenario, results):
        if "unmeasured" in verdict:
            lines.append(f"unknown  {verdict['goal']}: no figure for {verdict['unmeasured']}")
        else:
            word = "met" if verdict["met"] else "MISSED"
            lines.append(f"{word:8} {verdict['goal']}: {number(verdict['value'])}, {verdict['bound']}")
    return "".join(f"  {line}\n" for line in lines)


def finite(value: Any) -> Any:
    """JSON has no infinity."""
    if isinstance(value, dict):
        return {name: finite(item) for name, item in value.items()}
    if isinstance(value, list):
        return [finite(item) for item in value]
    return None if isinstance(value, float) and math.isinf(value) else value


def as_json(scenario: Scenario, results: Results) -> Any:
    rows = [dataclasses.asdict(row) for row in results.rows]
    return finite({"about": scenario.about, "rows": rows, "goals": judge(scenario, results)})
