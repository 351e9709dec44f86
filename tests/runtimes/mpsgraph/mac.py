"""Servers that have the `mpsgraph` runtime: on Apple's frameworks on a Mac, and elsewhere on their stand-in."""

import contextlib
import json
import os
import sys
from pathlib import Path

import pytest

from tests.support.servers import Server

ON_A_MAC = sys.platform == "darwin"
STAND_IN = Path(__file__).with_name("stand_in")
TABLE = Path(__file__).resolve().parents[4] / "shared/data/mpsgraph-selectors.json"

needs_stand_in = pytest.mark.skipif(ON_A_MAC, reason="it looks inside the stand-in, or has it play a fault")


def stand_in_environment(folder, macos):
    own = {
        "STAND_IN_MACOS": macos,
        "STAND_IN_FOLDER": str(folder),
        "STAND_IN_TABLE": str(TABLE) if TABLE.exists() else "",
    }
    return {
        "PYTHONPATH": os.pathsep.join(filter(None, [str(STAND_IN), os.environ.get("PYTHONPATH")])),
        **own,
        **{f"OFFRUN_WORKER_{name}": value for name, value in own.items()},
    }


class Mac(Server):
    def __init__(self, folder, macos, *options):
        self.folder = folder
        # A killed worker leaves its packages' folders behind.
        environment = {} if ON_A_MAC else stand_in_environment(folder, macos) | {"TMPDIR": str(folder)}
        super().__init__(folder, *options, env=environment)

    def journal(self):
        """The worker's calls so far, each as [class, selector, *arguments]."""
        paths = [self.folder / f"journal-{worker.pid}" for worker in self.children("worker", "mpsgraph")]
        lines = [line for path in paths if path.exists() for line in path.read_text().split("\n")[:-1]]
        return list(map(json.loads, lines))

    @contextlib.contextmanager
    def recording(self):
        calls, start = [], len(self.journal())
        yield calls
        calls += self.journal()[start:]

    @contextlib.contextmanager
    def fault(self, name, text=""):
        (self.folder / name).write_text(text)
        try:
            yield
        finally:
            (self.folder / name).unlink()
