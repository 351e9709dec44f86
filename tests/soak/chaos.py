"""Runs a server and its callers, harms them at random, and measures the server before and after."""

import contextlib
import itertools
import json
import random
import subprocess
import sys
import threading
import time
from collections import Counter
from pathlib import Path

import numpy as np
import psutil

import offrun

from ..runtimes.tvm.builders import KERNELS, compile_c, floats, params_bytes, sum_graph
from ..support import programs
from ..support.models import onnx_model, store, times
from ..support.proxy import Proxy
from ..support.servers import Server, eventually
from .caller import FACTORS

ROOT = Path(__file__).parents[2]
CALLERS = 2
TOLERANCE = 0.05
# For the leases of killed clients to end, and pools of memory and threads to empty.
_REST_SECONDS = 15


class Soak:
    def __init__(self, folder, server, proxy, client, seed):
        self.folder, self.server, self.proxy, self.client = folder, server, proxy, client
        self.chance, self.seeds = random.Random(seed), itertools.count(seed * 1000)
        self.counts, self.callers = Counter(), {}

    def publish(self):
        client, folder = self.client, self.folder
        weights = params_bytes({"w": floats(1, 1, 1, 1)})
        negate = onnx_model("(float[4] x) => (float[4] y)", "y = Neg(x)")
        store(
            folder,
            address=self.server.address,
            negate_onnx=negate,
            net_json=json.dumps(sum_graph()),
            net_params=weights,
        )
        graph = offrun.TvmGraph(compile_c(folder / "net.so", KERNELS), folder / "net.json", folder / "net.params")
        self.versions = [client.compile(times(factor)) for factor in FACTORS]
        client.publish("moving", self.versions[0], batching=True)
        client.publish("fixed", client.compile(programs.negate([8, 4])), batching=True)
        client.publish("plain", client.compile(times(-1)))
        client.publish("graph", client.compile(graph))

    def start_caller(self, seed):
        command = [sys.executable, "-m", "tests.soak.caller", str(seed), self.proxy.address, self.server.http_address]
        caller = subprocess.Popen([*command, self.folder], cwd=ROOT, stdout=subprocess.PIPE)
        working = threading.Event()

        def count():
            with caller.stdout:
                for line in caller.stdout:
                    self.counts.update(json.loads(line))
                    working.set()

        reader = threading.Thread(target=count, daemon=True)
        self.callers[caller] = seed, reader, working
        reader.start()

    def check_callers(self):
        assert all(caller.poll() is None for caller in self.callers), "a caller failed; its error is above"

    @contextlib.contextmanager
    def calling(self):
        try:
            for _ in range(CALLERS):
                self.start_caller(next(self.seeds))
            self.wait_for_callers()
            yield
            self.wait_for_callers()
            for caller in self.callers:
                caller.terminate()
            assert [caller.wait(120) for caller in self.callers] == [0] * CALLERS, "a caller failed; see above"
        finally:
            for caller, (_, reader, _) in self.callers.items():
                caller.kill()
                caller.wait()
                reader.join()
            self.callers.clear()

    def wait_for_callers(self):
        eventually(lambda: self.check_callers() or all(working.is_set() for *_, working in self.callers.values()), 180)

    def workers(self):
        return [each for runtime in self.runtimes for each in self.server.children("worker", runtime)]

    def kill_worker(self):
        with contextlib.suppress(psutil.NoSuchProcess):
            self.chance.choice(self.workers()).kill()

    def kill_client(self):
        caller = self.chance.choice(list(self.callers))
        caller.kill()
        caller.wait()
        self.start_caller(self.callers.pop(caller)[0] + 100)

    def cut_connections(self):
        self.proxy.cut()

    def reload_model(self):
        try:
            version = self.client.publish("moving", self.chance.choice(self.versions), batching=True)
        except offrun.WorkerCrashed:
            return
        # Half of the time this is a roll back.
        others = [info.version for info in self.client.models() if info.name == "moving" and info.version != version]
        self.client.unpublish("moving", self.chance.choice([version, *others]))

    def harm(self, seconds, pause):
        """Each kind of harm comes in every round."""
        end = time.monotonic() + seconds
        while time.monotonic() < end:
            harms = [self.kill_client, *[self.kill_worker] * 2, *[self.reload_model] * 3, *[self.cut_connections] * 4]
            for harm in self.chance.sample(harms, len(harms)):
                time.sleep(pause)
                self.check_callers()
                harm()
                self.counts[harm.__name__.replace("_", " ")] += 1

    def calm_down(self, calm_seconds):
        """Calls with no harm bring new workers to where the old ones were. Then comes a rest."""
        with self.calling():
            time.sleep(calm_seconds)
        for runtime in self.runtimes:  # They would exit by themselves after an idle minute.
            for compiler in self.server.children("compiler", runtime):
                compiler.kill()
        time.sleep(min(4 * calm_seconds, _REST_SECONDS))

    def measure(self):
        processes = [psutil.Process(self.server.process.pid), *self.workers()]
        usage = np.array([(each.memory_info().rss >> 20, each.num_threads(), each.num_fds()) for each in processes])
        return {"the front": usage[0], "in all": usage.sum(axis=0)}


def soak(folder, seconds, seed=0, pause=2.0, warm_seconds=60, calm_seconds=30):
    """Returns what happened, and memory in MiB, threads and descriptors once warm and at the end."""
    with (
        Server(folder, folder / "models", "--allow-native-code") as server,
        Proxy(server.port) as proxy,
        offrun.connect(server.address) as client,
    ):
        run = Soak(folder, server, proxy, client, seed)
        run.runtimes = list(client.info().runtimes)
        run.publish()
        if warm_seconds:
            with run.calling():
                run.harm(warm_seconds, pause)
        run.calm_down(calm_seconds)
        warm = run.measure()
        with run.calling():
            run.harm(seconds, pause)
        run.calm_down(calm_seconds)
        with contextlib.suppress(AssertionError):  # A short soak has had only part of its rest.
            eventually(lambda: not growth(warm, run.measure()), max(_REST_SECONDS - 4 * calm_seconds, 0))
        return run.counts, warm, run.measure()


def growth(warm, end):
    """Whatever has grown by more than the tolerance."""
    return [
        f"{what} of {where} grew from {before} to {after}"
        for where in warm
        for what, before, after in zip(("MiB", "threads", "descriptors"), warm[where], end[where], strict=True)
        if after > before * (1 + TOLERANCE)
    ]
