from pathlib import Path

import pytest

from .tools import compose

GPU = ("compose.yaml", "compose.gpu.yaml")


def test_the_root_file_is_the_same_project():
    assert compose()["name"] == compose("compose.yaml")["name"]
    assert compose()["services"] == compose("compose.yaml")["services"]


@pytest.mark.parametrize(
    ("profile", "added"),
    [("", []), ("app", ["app"]), ("replicas", ["replica", "haproxy"]), ("monitoring", ["prometheus", "grafana"])],
)
def test_each_profile_adds_its_services(profile, added):
    assert set(compose(profile=profile)["services"]) == {"first-start", "offrun", *added}


@pytest.mark.parametrize("files", [(), GPU], ids=["cpu", "gpu"])
def test_every_service_is_closed_and_has_its_files(files):
    published = []
    for name, service in compose(*files)["services"].items():
        assert service["read_only"] and service["cap_drop"] == ["ALL"], name
        assert all(port["host_ip"] == "127.0.0.1" for port in service.get("ports", [])), name
        published += [port["published"] for port in service.get("ports", [])]
        for key in service.get("environment", {}):
            assert "NO_AUTH" not in key
            assert key.endswith("_FILE") or not any(word in key for word in ("TOKEN", "PASSWORD")), name
        for volume in service["volumes"]:
            assert volume["type"] == "volume" or (Path(volume["source"]).exists() and volume["read_only"]), name
    assert len(set(published)) == len(published) > 0


def test_only_the_servers_can_read_the_token_that_publishes():
    services = compose()["services"]
    readers = {name for name in services for volume in services[name]["volumes"] if volume["source"] == "tokens"}
    assert readers == {"first-start", "offrun", "replica"}


@pytest.mark.parametrize("name", ["offrun", "replica"])
def test_the_gpu_override_builds_with_cuda_and_asks_for_the_gpus(name):
    service, plain = compose(*GPU)["services"][name], compose()["services"][name]
    assert service["build"] == plain["build"] | {"args": {"EXTRAS": "cuda"}}
    assert service["deploy"]["resources"]["reservations"]["devices"][0]["capabilities"] == ["gpu"]
    assert service.get("scale") == plain.get("scale")
