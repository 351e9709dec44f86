import concurrent.futures
import json
import re

import jax
import numpy as np
import pytest
import tritonclient.grpc
import tritonclient.http
import yaml

import offrun

from ..support.models import exported, times
from ..support.servers import eventually
from .containers import GRPC, HOST, REST, Container, Project
from .tools import DEPLOY, SIGMOID, X, infer, request, run, triton

READY = "/v2/health/ready"


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    with Project(tmp_path_factory.mktemp("project")) as made:
        run(*made.command("first-start"))
        yield made


@pytest.fixture(scope="module")
def token(project):
    return project.token()


@pytest.fixture
def served(project):
    with project.up("offrun") as container:
        container.wait_for(REST, READY)
        yield container


def is_healthy(project, container):
    kind, *check = project.image("offrun").config["Healthcheck"]["Test"]
    assert kind == "CMD"
    return container.exec(*check).returncode == 0


def test_the_first_start_makes_secrets_and_later_ones_keep_them(project, token):
    files = [project.folder / each for each in ("tokens/tokens", "caller-token/token", "grafana-password/password")]
    before = [file.read_text() for file in files]
    assert len({token, *map(str.strip, before[1:])}) == 3 and len(token) == 48
    assert [(file.stat().st_uid, file.stat().st_mode & 0o77) for file in files] == [(10001, 0), (10001, 0), (472, 0)]
    run(*project.command("first-start"))
    assert [file.read_text() for file in files] == before


def test_it_serves_the_example_to_the_sdk_and_tritonclient(project, served, token):
    assert served.main().uids().effective == 10001
    assert is_healthy(project, served)
    with offrun.connect(GRPC, token=token) as client:
        assert not client.info().same_host
        np.testing.assert_allclose(client.model("sigmoid")(x=X)["y"], SIGMOID, rtol=1e-5)
        np.testing.assert_array_equal(client.compile(times(2)).load()(X)[0], 2 * X)
    for module, address in ((tritonclient.grpc, GRPC), (tritonclient.http, REST)):
        with triton(module, address, token) as call:
            np.testing.assert_allclose(call("sigmoid", X), SIGMOID, rtol=1e-5)
    assert "sigmoid" in served.exec("offrun", "ls").stdout
    assert "offrun_calls_total" in request(f"{HOST}:8002", "/metrics")[1]

    assert request(REST, "/v2/models/sigmoid")[0] == 401
    with pytest.raises(offrun.PermissionDenied):
        offrun.connect(GRPC)


def test_the_example_service_calls_by_name_with_a_token_that_can_only_call(project, served):
    with project.up("app") as app:
        app.wait_for("127.0.0.1:8080", "/openapi.json")
        status, answer = request("127.0.0.1:8080", "/score", {"rows": X.tolist()})
        assert status == 200, answer
        np.testing.assert_allclose(answer["scores"], SIGMOID, rtol=1e-5)
        assert request("127.0.0.1:8080", "/score", {"rows": [[1, 2]]})[0] == 422
    caller = (project.folder / "caller-token/token").read_text()
    with offrun.connect(GRPC, token=caller) as client, pytest.raises(offrun.PermissionDenied):
        client.compile(times(2))


def test_sigterm_drains_it_and_the_volumes_keep_models_and_code(project, served, token):
    def count(x, steps):
        return jax.lax.fori_loop(np.uint32(0), steps, lambda step, y: (y * 1664525 + 1013904223) ^ (y >> 7), x)

    with offrun.connect(GRPC, token=token) as client, concurrent.futures.ThreadPoolExecutor(1) as pool:
        client.publish("kept", client.compile(exported(lambda x: x + 1, x="2, 4")))
        loaded = client.compile(exported(count, x=("", np.uint32), steps=("", np.uint32))).load()
        # Billions of steps, so that it outlasts --unready-seconds.
        running = pool.submit(loaded, np.uint32(1), np.uint32(2**32 - 1))
        loaded(np.uint32(1), np.uint32(1))
        served.main().terminate()
        eventually(lambda: request(REST, READY)[0] == 503)
        np.testing.assert_allclose(infer(REST, "sigmoid", X, token), SIGMOID, rtol=1e-5)
        assert not is_healthy(project, served)
        eventually(lambda: "finishing accepted work" in served.log)
        assert not running.done()
        assert running.result()[0].dtype == np.uint32
    assert served.process.wait(60) == 0, served.log
    assert all(json.loads(line) for line in served.log.splitlines())

    with project.up("offrun") as again:
        again.wait_for(REST, READY)
        with offrun.connect(GRPC, token=token) as client:
            np.testing.assert_array_equal(client.model("kept")(X)[0], X + 1)
            assert client.info().compiles == 0


def test_the_health_check_works_with_tls(project):
    folder = project.folder / "tokens"
    subject = ["-subj", "/CN=offrun", "-nodes", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1"]
    run("openssl", "req", "-x509", *subject, "-keyout", folder / "key", "-out", folder / "cert")
    (folder / "key").chmod(0o644)
    files = {"CERT": "cert", "KEY": "key", "CLIENT_CA": "cert", "CLIENT_CERT": "cert", "CLIENT_KEY": "key"}
    env = {f"OFFRUN_TLS_{name}": f"/etc/offrun/{file}" for name, file in files.items()}
    with project.up("offrun", env) as container:
        eventually(lambda: is_healthy(project, container), 60)
        assert "mutual TLS" in container.log


def test_with_no_token_it_refuses_to_start(project):
    with pytest.raises(AssertionError, match="reachable from other machines"):
        run(*project.command("offrun", "env", "-u", "OFFRUN_TOKEN_FILE", "offrun", "serve"), timeout=120)


def test_it_runs_as_the_kserve_runtime_starts_it(project):
    (container,) = yaml.safe_load((DEPLOY / "kserve/servingruntime.yaml").read_text())["spec"]["containers"]
    image, probe = project.image("offrun"), container["readinessProbe"]["httpGet"]
    mounts = [(project.folder / "models", "/mnt/models", "ro")]
    for volume in container["volumeMounts"]:
        (empty := project.folder / f"kserve-{volume['name']}").mkdir()
        empty.chmod(0o777)
        mounts.append((empty, volume["mountPath"], "rw"))
    env = [f"--env={each['name']}={each.get('value', 'a-secret')}" for each in container["env"]]
    command = image.command(*env, arguments=[*image.config["Entrypoint"], *container["args"]], mounts=mounts)
    with Container(command, project.folder / "kserve.log") as started:
        started.wait_for(f"127.0.0.1:{probe['port']}", probe["path"])
        for module, address in ((tritonclient.grpc, "127.0.0.1:9000"), (tritonclient.http, "127.0.0.1:8080")):
            with triton(module, address, "a-secret") as call:
                np.testing.assert_allclose(call("sigmoid", X), SIGMOID, rtol=1e-5)


def test_nothing_has_written_outside_the_volumes(project, served):
    assert project.image("offrun").written() == project.image("app").written() == []
    served.exec("sh", "-c", "touch /var/tmp/file && rm /var/tmp/file")
    assert project.image("offrun").written() == ["/var/tmp"]


def test_it_has_no_compiler(project):
    found = run(*project.command("offrun", "sh", "-c", "for x in sh cc gcc g++ clang ld as; do command -v $x; done; :"))
    assert found.split() == ["/usr/bin/sh"]


@pytest.mark.parametrize("service", ["offrun", "app"])
def test_every_installed_package_is_at_its_locked_version(project, service):
    locked = set(re.findall(r"^(\S+)==(\S+)", (DEPLOY / "constraints.txt").read_text(), re.MULTILINE))
    folders = project.image(service).root.glob("opt/*/lib/python*/site-packages/*.dist-info")
    installed = {tuple(folder.stem.split("-")) for folder in folders}
    installed = {(re.sub(r"[_.]", "-", name.lower()), version) for name, version in installed}
    assert len(installed) > 10
    assert {name for name, _ in installed - locked} - {"pip", "setuptools"} == {"offrun"}, "run `make lock`"
