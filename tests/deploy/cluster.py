"""The shipped HAProxy configuration before two servers with compose's settings, each on its own loopback address."""

import contextlib
import secrets
import shutil

import offrun

from ..support.models import store, times
from ..support.servers import Server, eventually
from .tools import DEPLOY, ROOT, compose, request, running

HOSTS = ("127.0.0.2", "127.0.0.3")
REST, GRPC = "127.0.0.1:8000", "127.0.0.1:8001"
_RESOLVER = "127.0.0.11"


class Cluster(contextlib.ExitStack):
    def __init__(self, folder):
        super().__init__()
        self.folder, self.token, self.servers = folder, secrets.token_hex(16), {}
        (folder / "tokens").write_text(self.token)
        (folder / "resolv.conf").write_text(f"nameserver {_RESOLVER}\n")
        shutil.copytree(ROOT / "examples/models", folder / "models")
        store(folder / "models/double/1", model_onnx=times(2))

    def __enter__(self):
        with contextlib.ExitStack() as stack:
            stack.callback(lambda: [self.kill(host) for host in self.servers])
            (name,) = compose()["services"]["replica"]["networks"]["default"]["aliases"]
            (self.folder / "hosts").write_text("".join(f"{host} {name}\n" for host in HOSTS))
            options = ["--no-daemon", "--conf-file=/dev/null", "--no-resolv", "--no-hosts", "--bind-interfaces"]
            options += [f"--listen-address={_RESOLVER}", f"--addn-hosts={self.folder / 'hosts'}", "--local=/#/"]
            stack.enter_context(running(self.folder / "dns.log", "dnsmasq", *options))
            for host in HOSTS:
                self.start(host)
            self._proxy = stack.enter_context(contextlib.ExitStack())
            self.restart_proxy()
            self.push(stack.pop_all())
        return self

    def with_dns(self, name, *command, env=None):
        """Run a program that finds the servers as it would in a container."""
        script = 'mount --bind "$0" /etc/resolv.conf && exec "$@"'
        unshare = ["unshare", "--mount", "sh", "-c", script, self.folder / "resolv.conf"]
        return running(self.folder / f"{name}.log", *unshare, *command, env=env)

    def restart_proxy(self):
        self._proxy.close()
        env = compose()["services"]["haproxy"]["environment"] | {"LISTEN": "127.0.0.1"}
        self._proxy.enter_context(self.with_dns("haproxy", "haproxy", "-f", DEPLOY / "haproxy/haproxy.cfg", env=env))
        self.wait_until_balanced()

    def start(self, host):
        env = compose()["services"]["replica"]["environment"] | {"OFFRUN_TOKEN_FILE": str(self.folder / "tokens")}
        options = [self.folder / "models", "--host", host, "--http-port", 8000]
        self.servers[host] = Server(self.folder, *options, port=8001, env=env)
        eventually(lambda: request(f"{host}:8000", "/v2/health/ready")[0] == 200, 60)

    def kill(self, host):
        self.servers[host].process.kill()
        self.servers[host].process.wait()

    def wait_until_balanced(self):
        """Until new clients of the proxy reach both servers."""
        seen = set()

        def reach():
            with contextlib.suppress(offrun.Unavailable), self.connect() as client:
                seen.add(str(client._session.dialer.cookies))
            return len(seen) == len(HOSTS) and request(REST, "/v2/health/ready")[0] == 200

        eventually(reach, 60)

    def connect(self, host=None, api=offrun, **options):
        """To the proxy, or straight to one server."""
        return api.connect(f"{host}:8001" if host else GRPC, token=self.token, **options)

    def calls(self, host, model="sigmoid"):
        """How many calls that server has answered since it started."""
        _, answer = request(f"{host}:8000", f"/v2/models/{model}/stats", token=self.token)
        return sum(each["inference_stats"]["success"]["count"] for each in answer["model_stats"])

    def info(self, host):
        with self.connect(host) as client:
            return client.info()
