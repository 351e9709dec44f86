"""Tokens, roles, TLS and web pages, on gRPC and HTTP alike."""

import dataclasses
import http.client
import os
import shutil
import ssl
import subprocess
from pathlib import Path

import grpc
import numpy as np
import pytest
import tritonclient.grpc as triton_grpc
import tritonclient.http as triton_http
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection_pb2, reflection_pb2_grpc
from tritonclient.utils import InferenceServerException

import offrun
from offrun.v1 import execution_pb2 as pb
from offrun.v1.execution_pb2_grpc import ExecutionServiceStub
from offrun_server.frontends.access import load_access
from offrun_server.frontends.http_server import tls_context
from offrun_server.settings import Settings
from tests.frontends.repository import MATH, X, inputs_for, write_models
from tests.support import programs
from tests.support.servers import OFFRUN, Server, eventually


def bearer(token):
    return {"authorization": f"Bearer {token}"}


@pytest.fixture(scope="module")
def guarded(tmp_path_factory):
    folder = tmp_path_factory.mktemp("guarded")
    (folder / "tokens").write_text("secret-call call\nsecret-run\trun\n")
    options = [write_models(folder / "models", "math"), "--token-file", folder / "tokens"]
    with Server(folder, *options, env={"OFFRUN_TOKENS": "secret-publish publish\nsecret-bare"}) as server:
        server.token_file = folder / "tokens"
        eventually(lambda: server.http("/v2/health/ready")[0] == 200, 60)
        yield server
        assert "secret" not in server.log + str([child.environ() for child in server.children()])


@pytest.mark.parametrize("api", [triton_grpc, triton_http], ids=["grpc", "http"])
def test_stock_clients_need_a_token_for_all_but_probes_and_a_role_to_load(guarded, api):
    with api.InferenceServerClient(guarded.address if api is triton_grpc else guarded.http_address) as client:
        assert client.is_server_live() and client.is_server_ready() and client.is_model_ready("math")
        inputs = inputs_for(api, x=X, y=X)
        for headers in (None, bearer("secret"), bearer("secret-call call"), {"authorization": "Basic secret-call"}):
            for method, *arguments in (
                (client.infer, "math", inputs),
                (client.get_model_config, "math"),
                (client.get_server_metadata,),
                (client.get_inference_statistics,),
                (client.get_model_repository_index,),
            ):
                with pytest.raises(InferenceServerException, match=r"(PERMISSION_DENIED|401)\].* token"):
                    method(*arguments, headers=headers)
        for token in ("secret-call", "secret-run"):
            assert client.infer("math", inputs, headers=bearer(token)).as_numpy("sum").tolist() == (X * 2).tolist()
            for method in (client.load_model, client.unload_model):
                with pytest.raises(InferenceServerException, match=r"(PERMISSION_DENIED|403)\].*the role 'publish'"):
                    method("math", headers=bearer(token))
        client.unload_model("math", headers=bearer("secret-publish"))
        assert not client.is_model_ready("math")
        client.load_model("math", headers=bearer("secret-bare"))
        assert client.is_model_ready("math")


def test_streams_and_reflection_need_a_token(guarded):
    with grpc.insecure_channel(guarded.address) as channel:
        for call in (
            channel.stream_stream("/inference.GRPCInferenceService/ModelStreamInfer")(iter([b""])),
            reflection_pb2_grpc.ServerReflectionStub(channel).ServerReflectionInfo(
                iter([reflection_pb2.ServerReflectionRequest(list_services="")])
            ),
        ):
            with pytest.raises(grpc.RpcError, match="needs a token"):
                next(call)


@pytest.mark.parametrize("same_host", [False, True])
def test_a_role_holds_on_grpc_and_on_the_same_host_socket(guarded, same_host, monkeypatch):
    monkeypatch.setenv("OFFRUN_TOKEN_FILE", str(guarded.token_file))
    with offrun.connect(guarded.address, same_host=same_host) as client:
        assert client._session.dialer.on_same_host == same_host
        assert client.model("math")(X, X)["sum"].tolist() == (X * 2).tolist()
        for action in (lambda: client.compile(programs.negate([4])), lambda: client.put(X).fetch()):
            with pytest.raises(offrun.PermissionDenied, match="the role 'run', but this one has 'call'"):
                action()
    with offrun.connect(guarded.address, "secret-run", same_host=same_host) as client:
        assert client.put(X).fetch().tolist() == X.tolist()
        with pytest.raises(offrun.PermissionDenied, match="the role 'publish', but this one has 'run'"):
            client.unpublish("math")


def test_a_lease_cannot_be_joined_in_a_lower_role(guarded):
    request = pb.CompileRequest(program=pb.Program(text=programs.negate([4])))
    caller, runner = (list(bearer(token).items()) for token in ("secret-call", "secret-run"))
    with grpc.insecure_channel(guarded.address) as channel:
        stub = ExecutionServiceStub(channel)
        lease = stub.Compile(request, metadata=runner).lease
        for attempt in (
            lambda: stub.Compile(request, metadata=caller),
            lambda: stub.Compile(request, metadata=[*caller, ("offrun-lease", lease)]),
            lambda: next(stub.Stream(iter([pb.ClientMessage(hello=pb.Hello(lease=lease))]), metadata=caller)),
        ):
            with pytest.raises(grpc.RpcError, match=r"(?s)PERMISSION_DENIED.*the role 'run'"):
                attempt()


def test_a_web_page_cannot_drive_a_server_without_tokens(served, guarded):
    for headers in ({"Origin": "https://page.example"}, {"Origin": "null"}, {"Host": "localhost.page.example:8000"}):
        for path, body in (("/v2/models/math/infer", MATH), ("/v2/repository/models/math/unload", b""), ("/v2", None)):
            status, answer = served.http(path, body, headers)
            assert (status, *(key in answer["error"] for key in headers)) == (403, True)
        assert guarded.http("/v2", None, headers | bearer("secret-call"))[0] == 200
    for host in ("localhost", "LOCALHOST:1", "[::1]:8000", "127.0.0.1"):
        assert served.http("/v2/models/math/infer", MATH, {"Host": host})[0] == 200


def failed_start(*options, **env):
    command = [*OFFRUN, "serve", "--port", "0", "--http-port", "0", *map(str, options)]
    finished = subprocess.run(command, capture_output=True, text=True, timeout=60, env=os.environ | env)
    assert finished.returncode == 1
    [line] = finished.stderr.splitlines()
    return line


def test_a_mistake_at_start_is_one_line_that_quotes_no_token(served):
    line = failed_start(OFFRUN_TOKENS="# team\nsecret secret")
    assert "OFFRUN_TOKENS, line 2" in line and "secret" not in line
    assert "for HTTP; is the port free" in failed_start("--http-port", served.http_port)
    assert "for gRPC; is the port free" in failed_start("--port", served.port)
    assert "cannot listen on no..host" in failed_start("--host", "no..host", "--no-auth")


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"tokens": "secret call\nsecret"}, "line 2: this token has already been given another role"),
        ({"tokens": ""}, "at least one token"),
        ({"tokens": "secret", "no_auth": True}, "contradicts"),
        ({"tls_client_ca": Path(__file__)}, "needs --tls-cert"),
        ({"tls_cert": Path(__file__), "tls_key": Path(__file__)}, "must be a PEM certificate"),
    ],
)
def test_settings_that_would_leave_a_door_open_are_refused(given, cause):
    settings = Settings(**{field.name: None for field in dataclasses.fields(Settings)} | {"host": "127.0.0.1"} | given)
    with pytest.raises(offrun.InvalidArgument, match=cause):
        load_access(settings)
        tls_context(settings)


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl to make certificates")
def test_mutual_tls_admits_only_certificates_that_the_authority_signed(tmp_path, monkeypatch):
    def certify(name, *signer):
        pair = tmp_path / f"{name}.pem", tmp_path / f"{name}.key"
        request = f"openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN={name}"
        files = ["-out", pair[0], "-keyout", pair[1], "-addext", "subjectAltName=IP:127.0.0.1"]
        subprocess.run([*request.split(), *files, *signer], check=True, capture_output=True)
        return pair

    def as_windows_saves(path):
        copy = path.with_name(f"saved-{path.name}")
        copy.write_text(path.read_text(), encoding="utf-8-sig", newline="\r\n")
        return copy

    def over_https(*pair):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.load_verify_locations(ca)
        if pair:
            context.load_cert_chain(*pair)
        connection = http.client.HTTPSConnection(server.http_address, context=context)
        connection.request("GET", "/v2", headers={"Connection": "close"})
        return connection.getresponse().status

    ca, ca_key = certify("ca")
    own, member = (certify(name, "-CA", ca, "-CAkey", ca_key) for name in ("server", "member"))
    stranger = certify("stranger")
    saved = [as_windows_saves(each) for each in (*own, ca, *member)]
    with Server(tmp_path, "--tls-cert", saved[0], "--tls-key", saved[1], "--tls-client-ca", saved[2]) as server:
        offrun.connect(server.address, tls=tuple(saved[2:]), wait=0).close()
        with pytest.raises(offrun.Unavailable, match="without TLS"):
            offrun.connect(server.address, wait=0)
        assert over_https(*member) == 200
        offrun.connect(server.address, tls=(ca, *member)).close()
        for pair in ((), stranger):
            with pytest.raises(OSError):
                over_https(*pair)
            with pytest.raises(offrun.Unavailable):
                offrun.connect(server.address, tls=(ca, *pair) if pair else ca, wait=0)
        with pytest.raises(OSError):
            server.http("/v2")

        credentials = grpc.ssl_channel_credentials(*(each.read_bytes() for each in (ca, member[1], member[0])))
        with grpc.secure_channel(server.address, credentials) as channel, pytest.raises(grpc.RpcError, match="Origin"):
            health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest(), metadata=[("origin", "null")])

        monkeypatch.setenv("OFFRUN_TLS_CLIENT_CERT", str(member[0]))
        monkeypatch.setenv("OFFRUN_TLS_CLIENT_KEY", str(member[1]))
        (tmp_path / "negate.mlir").write_text(programs.negate([4]))
        np.save(tmp_path / "x.npy", X[1])
        command = [*OFFRUN, "run", "negate.mlir", "x.npy", "--server", server.address, "--tls-ca", ca]
        assert "-7." in subprocess.check_output(command, cwd=tmp_path, text=True)


def test_a_tls_file_or_token_of_the_wrong_kind_is_refused_by_name(server, tmp_path):
    empty, certificate = tmp_path / "empty.pem", tmp_path / "certificate.pem"
    empty.touch()
    certificate.write_text("-----BEGIN CERTIFICATE-----")
    for options, message in (
        ({"tls": empty}, "empty.pem must hold a certificate"),
        ({"tls": (True, empty, empty)}, "empty.pem must hold a certificate"),
        ({"tls": (True, certificate, certificate)}, "certificate.pem must hold a private key"),
        ({"tls": certificate.read_text()}, "not their contents"),
        ({"token": b"secret"}, "must be a string"),
    ):
        with pytest.raises(offrun.InvalidArgument, match=message):
            offrun.connect(server.address, wait=0, **options)
