"""Runs a service of the compose file with buildah: its command, environment, user, capabilities and volumes."""

import contextlib
import json
import os
import secrets
import shutil
import subprocess
import time
from pathlib import Path

import psutil

from ..support.servers import eventually
from .tools import TOOLS, compose, request, run

BUILDAH = ["buildah", "--storage-driver", "vfs", "--root", TOOLS / "images"]
# The server has a network of its own, joined to this one by a veth pair.
HOST = "10.77.0.2"
REST, GRPC = f"{HOST}:8000", f"{HOST}:8001"
_CAPABILITIES = ["AUDIT_WRITE", "CHOWN", "DAC_OVERRIDE", "FOWNER", "FSETID", "KILL", "MKNOD", "NET_BIND_SERVICE"]
_CAPABILITIES += ["NET_RAW", "SETFCAP", "SETGID", "SETPCAP", "SETUID", "SYS_CHROOT"]


class Image:
    """One unpacked copy of it, which all its containers share."""

    def __init__(self, name, stack):
        described = json.loads(run(*BUILDAH, "inspect", "--type", "image", name))
        self.config = described["Docker"]["config"]
        self.container = f"{name}-{secrets.token_hex(4)}"
        run(*BUILDAH, "from", "--pull-never", "--add-host", f"offrun:{HOST}", "--name", self.container, name)
        stack.callback(run, *BUILDAH, "rm", self.container)
        for path in self.config["Volumes"] or ():  # Or buildah would at times mount its own in place of ours.
            run(*BUILDAH, "config", "--volume", f"{path}-", self.container)
        self.root = Path(run(*BUILDAH, "mount", self.container).strip())
        self._unpacked = time.time()

    def command(self, *options, arguments, mounts=()):
        volumes = [f"--volume={source}:{target}:{mode}" for source, target, mode in mounts]
        return [*BUILDAH, "run", "--isolation", "chroot", *options, *volumes, self.container, "--", *arguments]

    def written(self):
        """What containers have changed in the root, which buildah cannot make read-only. Its mount points are empty."""
        files = ["-type", "f", "-size", "+0"]
        open_folders = ["-type", "d", "(", "-perm", "-o+w", "-o", "!", "-uid", "0", ")"]
        found = run("find", self.root, "-newermt", f"@{self._unpacked}", "(", *files, "-o", *open_folders, ")")
        return [path.removeprefix(str(self.root)) for path in found.splitlines()]


class Project(contextlib.ExitStack):
    def __init__(self, folder):
        super().__init__()
        self.folder, self._images = folder, {}
        holder = self.enter_context(subprocess.Popen(["unshare", "--net", "cat"], stdin=subprocess.PIPE))
        network = f"/proc/{holder.pid}/ns/net"
        eventually(lambda: os.readlink(network) != os.readlink("/proc/self/ns/net"))
        self._inside = ["nsenter", f"--net={network}"]
        run("ip", "link", "add", "outer", "type", "veth", "peer", "name", "inner", "netns", holder.pid)
        self.callback(run, "ip", "link", "delete", "outer")
        run("ip", "-batch", "-", input="address add 10.77.0.1/24 dev outer\nlink set outer up\n")
        steps = f"address add {HOST}/24 dev inner\nlink set inner up\nlink set lo up\n"
        run(*self._inside, "ip", "-batch", "-", input=steps)

    def image(self, service):
        name = "app" if service == "app" else "offrun"
        if name not in self._images:
            self._images[name] = Image(name, self)
        return self._images[name]

    def command(self, name, *instead, env=None):
        """For the service's own command, or for another in its place."""
        service, image = compose()["services"][name], self.image(name)
        mounts = [self._mount(volume, image) for volume in service["volumes"]]
        for target in service.get("tmpfs", []):
            (empty := self.folder / secrets.token_hex(4)).mkdir()
            empty.chmod(0o1777)
            mounts.append((empty, target, "rw"))
        variables = service.get("environment", {}) | (env or {})
        options = ["--user", service.get("user", image.config["User"])]
        # One by one, since buildah's `--cap-drop all` also drops those that are added.
        options += [f"--cap-drop=CAP_{each}" for each in _CAPABILITIES if each not in service.get("cap_add", [])]
        options += [f"--env={key}={value}" for key, value in variables.items()]
        arguments = service.get("entrypoint") or [
            *(image.config["Entrypoint"] or []),
            *(service.get("command") or image.config["Cmd"]),
        ]
        command = image.command(*options, arguments=instead or arguments, mounts=mounts)
        return list(map(str, [*(self._inside if name == "offrun" else []), *command]))

    def _mount(self, volume, image):
        source = Path(volume["source"]) if volume["type"] == "bind" else self.folder / volume["source"]
        if not source.exists():
            source.mkdir()
            if volume["target"] in image.config["Volumes"]:  # A new volume starts as the image's own folder is.
                original = image.root / volume["target"].lstrip("/")
                shutil.copymode(original, source)
                os.chown(source, original.stat().st_uid, original.stat().st_gid)
        return source, volume["target"], "ro" if volume.get("read_only") else "rw"

    def token(self):
        return run(*self.command("offrun", "head", "-1", "/etc/offrun/tokens")).strip()

    def up(self, name, env=None):
        return Container(self.command(name, env=env), self.folder / f"{name}.log")


class Container:
    def __init__(self, command, log_path):
        self.log_path = log_path
        with log_path.open("w") as log:
            self.process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log)

    @property
    def log(self):
        return self.log_path.read_text()

    def main(self):
        """The process that an engine would signal: the first that is not buildah's."""

        def find():
            assert self.process.poll() is None, self.log
            with contextlib.suppress(psutil.Error):
                children = psutil.Process(self.process.pid).children(recursive=True)
                return next(
                    (
                        each
                        for each in children
                        if each.uids().real and "buildah" not in each.name() + each.cmdline()[0]
                    ),
                    None,
                )

        return eventually(find, 60)

    def exec(self, *command):
        """As `docker exec`. A second `buildah run` would take this one's volumes away when it ended."""
        main = self.main()
        enter = [
            "--target",
            main.pid,
            "--mount",
            "--net",
            "--root",
            "--wd",
            "-S",
            main.uids().real,
            "-G",
            main.gids().real,
        ]
        command = [shutil.which("nsenter"), *map(str, enter), *command]
        return subprocess.run(command, env=main.environ(), capture_output=True, text=True)

    def wait_for(self, address, path):
        eventually(lambda: request(address, path)[0] == 200 or self.process.poll() is not None, 120)
        assert self.process.poll() is None, self.log

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        if self.process.poll() is None:
            self.main().kill()
        self.process.wait(60)
