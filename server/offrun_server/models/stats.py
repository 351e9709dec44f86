"""What a version has done. Plain counters, read only when somebody asks, since a call can spare no lock."""

import bisect
import dataclasses
from collections import Counter, defaultdict

# The upper bounds of a histogram of times, from 50 µs to 100 s.
BOUNDS_NS = [int(step * 10**power) for power in range(4, 11) for step in (2.5, 5, 10)][1:]


class Times:
    def __init__(self) -> None:
        self.counts = [0] * (len(BOUNDS_NS) + 1)
        self.total_ns = 0

    def add(self, nanoseconds: int, count: int = 1) -> None:
        self.counts[bisect.bisect_left(BOUNDS_NS, nanoseconds)] += count
        self.total_ns += nanoseconds * count


@dataclasses.dataclass
class Runs:
    count: int = 0
    total_ns: int = 0


@dataclasses.dataclass
class Stats:
    """`calls`, `rows`, `queue` and `run` count only the calls that got a result. `run` counts a batch once a call."""

    calls: int = 0
    rows: int = 0
    errors: Counter[str] = dataclasses.field(default_factory=Counter)  # By reason.
    queue: Times = dataclasses.field(default_factory=Times)
    run: Times = dataclasses.field(default_factory=Times)
    by_batch_size: defaultdict[int, Runs] = dataclasses.field(default_factory=lambda: defaultdict(Runs))
    last_call: float = 0.0  # As time.time().

    @property
    def runs(self) -> int:
        return sum(runs.count for runs in self.by_batch_size.values())
