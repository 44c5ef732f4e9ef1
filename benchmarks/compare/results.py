"""The figures of one scenario, and goals to hold them against."""

from __future__ import annotations

import statistics
from collections.abc import Callable
from dataclasses import dataclass, field

from .work import Figures


@dataclass
class Row:
    label: str
    contender: str
    setting: str = ""
    runs: list[Figures] = field(default_factory=list)
    problem: str = ""

    def values(self, figure: str) -> list[float]:
        return [run[figure] for run in self.runs if figure in run]


class Unmeasured(Exception):
    """A goal needs a figure that this run lacks."""


def better(figure: str) -> Callable[[list[float]], float]:
    return max if figure == "GB/s" else min


@dataclass
class Results:
    rows: list[Row] = field(default_factory=list)

    def values(self, figure: str, label: str = "railyard") -> list[float]:
        values = [value for row in self.rows if row.label == label for value in row.values(figure)]
        if not values:
            raise Unmeasured(label)
        return values

    def median(self, figure: str = "GB/s", label: str = "railyard") -> float:
        return statistics.median(self.values(figure, label))

    def best(self, figure: str, *contenders: str) -> float:
        """The best median among the contenders' rows, tuned or not."""
        labels = [row.label for row in self.rows if row.contender in contenders and row.values(figure)]
        if not labels:
            raise Unmeasured(" or ".join(contenders))
        return better(figure)([self.median(figure, label) for label in labels])


@dataclass(frozen=True)
class Goal:
    text: str
    measure: Callable[[Results], float]
    least: float | None = None
    most: float | None = None

    def met_by(self, value: float) -> bool:
        return (self.least is None or value >= self.least) and (self.most is None or value <= self.most)

    def bound(self) -> str:
        return f"at least {self.least:g}" if self.least is not None else f"at most {self.most:g}"


def times(*contenders: str, least: float | None = None, most: float | None = None, figure: str = "GB/s") -> Goal:
    """railyard's figure as a multiple of the best of the contenders'."""
    text = f"times {contenders[0]}" if len(contenders) == 1 else f"times the best of {', '.join(contenders)}"
    return Goal(text, lambda results: results.median(figure) / results.best(figure, *contenders), least, most)


def of(label: str, reference: str, least: float) -> Goal:
    """One of railyard's rates as a share of another."""
    return Goal(f"{label} / {reference}", lambda r: r.median("GB/s", label) / r.median("GB/s", reference), least)


def same_as(label: str, figure: str) -> Goal:
    def others(results: Results) -> float:
        return len({*results.values(figure), *results.values(figure, label)}) - 1

    return Goal(f"{figure}, values that differ among the runs of railyard and {label}", others, most=0)


def of_sum(mbits: tuple[int, ...], least: float, label: str = "railyard") -> Goal:
    text = "share of the rails' sum" + ("" if label == "railyard" else f", {label}")
    return Goal(text, lambda results: results.median("GB/s", label) / (sum(mbits) / 8000), least)


def worst(figure: str, most: float, label: str = "railyard") -> Goal:
    return Goal(f"{figure}, worst run of {label}", lambda results: max(results.values(figure, label)), most=most)


def median(figure: str, least: float | None = None, most: float | None = None) -> Goal:
    return Goal(figure, lambda results: results.median(figure), least, most)
