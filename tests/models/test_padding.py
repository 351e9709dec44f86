from collections import deque
from types import SimpleNamespace

import pytest

from offrun_server.models.padding import Padding
from offrun_server.models.runs import Call


def calls(*widths, rows=1):
    return [Call(object(), SimpleNamespace(rows=rows, width=width), b"", 0) for width in widths]


def after_runs(fixed_ns, element_ns, max_rows=4):
    padding = Padding(max_rows)
    for width in range(1, 65):
        padding.note_run(calls(width, width), fixed_ns + 2 * width * element_ns)
    return padding


@pytest.mark.parametrize(
    ("fixed_ns", "element_ns", "batch", "rest"),
    [
        (1000, 100, [20, 21, 18], [90, 5, 40]),
        (0, 100, [20], [90, 21, 5, 18, 40]),
        (10**6, 0, [20, 21, 18, 5], [90, 40]),
    ],
)
def test_a_call_joins_the_oldest_when_its_padding_costs_less_than_a_run(fixed_ns, element_ns, batch, rest):
    queue = deque(calls(20, 90, 21, 5, 18, 40))
    assert after_runs(fixed_ns, element_ns).bring_forward(queue) == len(batch)
    assert [call.form.width for call in queue] == batch + rest


def test_every_call_joins_until_runs_of_unlike_size_have_been_timed():
    padding = Padding(8)
    for _ in range(100):
        padding.note_run(calls(10), 1000)
        padding.note_run(calls(0), 1000)
    assert padding.bring_forward(deque(calls(1, 500, 9, 70, 3, rows=2))) == 8
