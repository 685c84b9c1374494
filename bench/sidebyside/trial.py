"""What every benchmark is made of: rounds, each with new brokers that are then deleted."""

import shutil
import sys
import tempfile
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path

from harness.broker import Broker

Contender = Callable[[Path], Broker]
# Each figure's name carries its unit.
Figures = dict[str, float]

BASELINE = "kafka"
BARE = "bare loop"


@dataclass(frozen=True)
class Benchmark:
    title: str
    # The numbers in the title, for programs.
    workload: dict[str, int]
    contenders: dict[str, Contender]
    # Takes a broker that has just started. Each time that it yields, the next broker has a turn.
    measure: Callable[[Broker], Iterator[Figures]]
    # For a benchmark whose rounds are long, and whose figures are already sums over many parts.
    single_round: bool = False
    # How many rounds it has unless the command line says so.
    usual_rounds: int = 3

    def run(self, rounds: int | None, parent: Path | None) -> dict[str, list[Figures]]:
        names = list(self.contenders)
        trials: dict[str, list[Figures]] = {name: [] for name in names}
        for number in range(1 if self.single_round else rounds or self.usual_rounds):
            print(f"round {number + 1}", file=sys.stderr)
            # Each round begins with another contender, so that none always has the same place.
            first = number % len(names)
            order = names[first:] + names[:first]
            with ExitStack() as stack:
                turns = [self._trial(name, parent) for name in order]
                for each in turns:
                    stack.callback(each.close)
                for name in order:
                    trials[name].append({})
                for step in zip_longest(*turns):
                    for name, figures in zip(order, step, strict=True):
                        trials[name][-1] |= figures or {}
        return trials

    def _trial(self, name: str, parent: Path | None) -> Generator[Figures, None, None]:
        with (
            tempfile.TemporaryDirectory(prefix="chiplog-bench-", dir=parent) as home,
            self.contenders[name](Path(home)) as broker,
        ):
            yield from self.measure(broker)


def in_one_turn(measure: Callable[[Broker], Figures]) -> Callable[[Broker], Iterator[Figures]]:
    """For a measurement that has the machine to itself: no other broker is running."""

    def turn(broker: Broker) -> Iterator[Figures]:
        figures = measure(broker)
        broker.kill()
        shutil.rmtree(broker.data_dir)
        yield figures

    return turn
