import contextlib
import http.client
import inspect
import json
import os
import re
import subprocess
import sys
import time

import psutil

from offrun._links.asynchronous import AsyncDriver

OFFRUN = [sys.executable, "-m", "offrun"]


class Server:
    """`offrun serve` in a process of its own, on free ports."""

    def __init__(self, folder, *options, port=0, env=None):
        folder.mkdir(parents=True, exist_ok=True)
        self.log_path = folder / f"server-{time.monotonic_ns()}.log"
        self.models = folder / "models"  # Unless the options name another.
        env = {"OFFRUN_MODELS": str(self.models)} | (env or {})
        ports = ["--port", str(port), "--http-port", "0"]
        command = [*OFFRUN, "serve", *ports, "--cache-dir", folder / "cache", *map(str, options)]
        with self.log_path.open("w") as log:
            self.process = subprocess.Popen(command, stderr=log, env=os.environ | env)
        try:
            found = eventually(lambda: re.search(r" on \S+:(\d+) \(", self.log) or self.process.poll() is not None, 60)
            assert found is not True, self.log
        except BaseException:
            self.process.kill()
            raise
        self.port = int(found[1])
        self.address = f"127.0.0.1:{self.port}"
        self.http_port = int(re.search(r"HTTP is at \S+:(\d+)", self.log)[1])
        self.http_address = f"127.0.0.1:{self.http_port}"

    @property
    def log(self):
        return self.log_path.read_text()

    def http(self, path, body=None, headers=None):
        """A GET, or a POST of bytes or of JSON. Returns the status and the answer, parsed if it is JSON."""
        with contextlib.closing(http.client.HTTPConnection(self.http_address, timeout=60)) as connection:
            content = json.dumps(body) if isinstance(body, dict) else body
            connection.request("GET" if body is None else "POST", path, content, headers or {})
            response = connection.getresponse()
            parse = json.loads if response.getheader("content-type") == "application/json" else bytes
            return response.status, parse(response.read())

    def children(self, role=None, runtime="pjrt"):
        """Its live child processes: all, or those of one role, "worker" or "compiler"."""
        found = []
        for child in psutil.Process(self.process.pid).children():
            with contextlib.suppress(psutil.Error):
                if role is None or child.cmdline()[4:6] == [role, runtime]:
                    found.append(child)
        return found

    def stop(self):
        self.process.terminate()
        try:
            return self.process.wait(40)
        finally:
            self.process.kill()

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.stop()
        assert "Traceback" not in self.log, self.log


def eventually(condition, seconds=20):
    """Wait until `condition()` is true, and return its value."""
    give_up = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < give_up, "the condition never became true"
        time.sleep(0.02)
    return value


async def got(result):
    """The result of a call on either client."""
    return await result if inspect.isawaitable(result) else result


async def load(client, program, **options):
    return await got((await got(client.compile(program, **options))).load())


async def run(execution):
    """`run` on the async client, `run_sync` on the blocking one."""
    return await execution.run() if isinstance(execution._session.driver, AsyncDriver) else execution.run_sync()
