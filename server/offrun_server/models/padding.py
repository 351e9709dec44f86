"""Which waiting calls are near enough in size to share a batch that is padded to its longest."""

import math
import statistics
from collections import deque
from collections.abc import Sequence

from .runs import Call

_RUNS_KEPT, _RUNS_BETWEEN_FITS = 256, 32


class Padding:
    """A run takes a fixed time, and a time for each element. Joining a batch saves the one and pads at the other.

    Both are fitted to recent runs. Where the fixed time is nearly all, as on a GPU, every call joins.
    """

    def __init__(self, max_rows: int) -> None:
        self._max_rows = max_rows
        self._runs: deque[tuple[float, float]] = deque(maxlen=_RUNS_KEPT)
        self._count = 0
        self._allowed = math.inf  # The elements of padding that one more call may add.

    def note_run(self, calls: Sequence[Call], nanoseconds: int) -> None:
        elements = sum([call.form.rows for call in calls]) * max([call.form.width for call in calls])
        if not elements:
            return
        # By the element, or the long runs' noise would drown the fixed time.
        self._runs.append((1 / elements, nanoseconds / elements))
        self._count += 1
        if self._count % _RUNS_BETWEEN_FITS == 0:
            shares, times = zip(*self._runs, strict=True)
            if len(set(shares)) > 1:
                fixed, each = statistics.linear_regression(shares, times)
                # A third, since a call that is left behind usually finds other mates.
                self._allowed = max(fixed, 0) / each / 3 if each > 0 else math.inf

    def bring_forward(self, queue: deque[Call]) -> int:
        """Move the oldest call's best mates up behind it. Returns the rows that they all have."""
        others = [queue.popleft() for _ in range(min(len(queue), 2 * self._max_rows))]
        first = others.pop(0)
        mates, rows, longest = [first], first.form.rows, first.form.width
        for call in sorted(others, key=lambda call: abs(call.form.width - first.form.width)):
            more, width = call.form.rows, call.form.width
            padding = max(more * (longest - width), rows * (width - longest))
            if padding <= self._allowed and rows + more <= self._max_rows:
                mates.append(call)
                rows, longest = rows + more, max(longest, width)
        chosen = {call.exchange for call in mates}
        queue.extendleft(reversed(mates + [call for call in others if call.exchange not in chosen]))
        return rows
