"""Medians, spread and ratios from the trials, as data and as a table."""

from dataclasses import dataclass
from statistics import median

from sidebyside.trial import BASELINE, Figures


@dataclass(frozen=True)
class Result:
    """One figure of one contender."""

    rounds: list[float]
    median: float
    # From the lowest round to the highest, as a share of the median.
    spread: float
    # None when Kafka has no such figure.
    ratio_to_kafka: float | None


# By figure, then by contender.
Results = dict[str, dict[str, Result]]


def summarise(trials: dict[str, list[Figures]]) -> Results:
    def rounds(contender: str, figure: str) -> list[float]:
        return [figures[figure] for figures in trials.get(contender, []) if figure in figures]

    def result(own: list[float], kafkas: list[float]) -> Result:
        middle, baseline = median(own), median(kafkas or [0])
        spread = (max(own) - min(own)) / middle if middle else 0
        return Result(own, middle, spread, middle / baseline if baseline else None)

    # The longest list of figures has them in their order.
    lists = sorted((each[0] for each in trials.values()), key=len, reverse=True)
    return {
        figure: {
            contender: result(own, rounds(BASELINE, figure))
            for contender in trials
            if (own := rounds(contender, figure))
        }
        for figures in lists
        for figure in figures
    }


def table(results: Results) -> str:
    contenders = list(dict.fromkeys(name for row in results.values() for name in row))
    rows = [["", *contenders]]
    for figure, row in results.items():
        rows.append([figure, *(_cell(name, row.get(name)) for name in contenders)])
    return columns(rows)


def columns(rows: list[list[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(
        "   ".join([label.ljust(widths[0]), *map(str.rjust, cells, widths[1:])])
        for label, *cells in rows
    )


def _cell(contender: str, result: Result | None) -> str:
    if result is None:
        return ""
    value = f"{result.median:,.2f}"
    if len(result.rounds) > 1:
        value += f" ±{50 * result.spread:.0f}%"
    if contender == BASELINE or result.ratio_to_kafka is None:
        return value
    return f"{value} ({result.ratio_to_kafka:.3f}x)"
