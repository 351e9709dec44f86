"""The image's size, and the time from the start of its process to the example model's first answer."""

import os
import shutil
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np

from .containers import REST, Project
from .tools import SIGMOID, X, infer, require_only_loopback, run

ROUNDS = 7


def first_answer(project, token):
    with project.up("offrun") as container:
        main = container.main()
        # From the kernel, in ticks since boot, so that buildah's own start is left out.
        ticks = int(Path(f"/proc/{main.pid}/stat").read_text().rpartition(")")[2].split()[19])
        container.wait_for(REST, "/v2/health/live")
        np.testing.assert_allclose(infer(REST, "sigmoid", X, token), SIGMOID, rtol=1e-5)
        return time.clock_gettime(time.CLOCK_BOOTTIME) - ticks / os.sysconf("SC_CLK_TCK")


def main():
    require_only_loopback()
    with tempfile.TemporaryDirectory() as folder, Project(Path(folder)) as project:
        root = project.image("offrun").root
        whole, ours = (int(run("du", "-sb", path).split()[0]) / 1e6 for path in (root, root / "opt/offrun"))
        print(f"image, unpacked: {whole:.0f} MB, of which {ours:.0f} MB is offrun and its dependencies")
        run(*project.command("first-start"))
        token, seconds = project.token(), {"cold": [], "warm": []}
        for _ in range(ROUNDS):
            shutil.rmtree(project.folder / "cache")
            for kind in seconds:
                seconds[kind].append(first_answer(project, token))
    for kind, times in seconds.items():
        print(f"{kind} cache: {statistics.median(times):.2f} s (from {min(times):.2f} to {max(times):.2f})")


if __name__ == "__main__":
    main()
