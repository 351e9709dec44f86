import json
import shutil

import kubernetes_validate
import pytest
import yaml
from kubernetes_validate.utils import latest_version

from .tools import DEPLOY, TOOLS, run

# KServe's own classes drop a field that they do not know, and refuse to go without one that they need.
KSERVE_ROUND_TRIP = """
import json, sys, types
import kserve, kubernetes

for name in dir(kubernetes.client):  # KServe's classes refer to these by name.
    if name.startswith("V1") and not hasattr(kserve.models, name):
        setattr(kserve.models, name, getattr(kubernetes.client, name))
client = kserve.ApiClient()
parsed = client.deserialize(types.SimpleNamespace(data=sys.stdin.read()), "V1alpha1ServingRuntime")
print(json.dumps(client.sanitize_for_serialization(parsed)))
"""
RUNTIME = yaml.safe_load((DEPLOY / "kserve/servingruntime.yaml").read_text())


@pytest.fixture
def kustomization(tmp_path):
    return shutil.copytree(DEPLOY, tmp_path / "deploy", ignore=shutil.ignore_patterns("tokens")) / "kubernetes"


@pytest.fixture
def objects(kustomization):
    (kustomization / "tokens").write_text("a-token\n")
    return list(yaml.safe_load_all(run("kustomize", "build", kustomization)))


def of_kind(objects, kind):
    found = {each["metadata"]["name"]: each for each in objects if each["kind"] == kind}
    assert found, kind
    return found


def test_there_is_no_built_in_token(kustomization):
    with pytest.raises(AssertionError, match="tokens: no such file"):
        run("kustomize", "build", kustomization)


@pytest.mark.parametrize("version", ["1.30", latest_version()])
def test_every_object_fits_its_schema(objects, version):
    for each in objects:  # Unlike the command, this raises on a kind that it does not know.
        kubernetes_validate.validate(each, version, strict=True)
    with pytest.raises(kubernetes_validate.ValidationError):
        kubernetes_validate.validate(of_kind(objects, "Service")["offrun"] | {"spec": {"port": 1}}, version, True)


def test_every_name_and_selector_leads_somewhere(objects):
    deployments = of_kind(objects, "Deployment")
    pods = [deployment["spec"]["template"] for deployment in deployments.values()]
    selectors = [each["spec"]["selector"] for each in of_kind(objects, "Service").values()]
    selectors += [each["spec"]["selector"]["matchLabels"] for each in of_kind(objects, "PodDisruptionBudget").values()]
    for selector in selectors:
        assert sum(selector.items() <= pod["metadata"]["labels"].items() for pod in pods) == 1, selector
    assert of_kind(objects, "HorizontalPodAutoscaler")["offrun"]["spec"]["scaleTargetRef"]["name"] in deployments

    volumes = {volume["name"]: volume for pod in pods for volume in pod["spec"]["volumes"]}
    assert volumes["tokens"]["secret"]["secretName"] in of_kind(objects, "Secret")
    for name in ("models", "cache"):
        assert volumes[name]["persistentVolumeClaim"]["claimName"] in of_kind(objects, "PersistentVolumeClaim")
    config = of_kind(objects, "ConfigMap")[volumes["config"]["configMap"]["name"]]
    assert config["data"]["haproxy.cfg"] == (DEPLOY / "haproxy/haproxy.cfg").read_text()
    servers = deployments["offrun-proxy"]["spec"]["template"]["spec"]["containers"][0]["env"][-1]["value"]
    assert of_kind(objects, "Service")[servers.partition(".")[0]]["spec"]["clusterIP"] == "None"


def test_every_pod_is_probed_bounded_and_unprivileged(objects):
    for deployment in of_kind(objects, "Deployment").values():
        pod = deployment["spec"]["template"]["spec"]
        (container,) = pod["containers"]
        assert pod["securityContext"]["runAsNonRoot"] and container["securityContext"]["readOnlyRootFilesystem"]
        assert container["livenessProbe"] and container["readinessProbe"] and container["resources"]["limits"]
        assert pod["enableServiceLinks"] is False


def test_the_serving_runtime_fits_kserves_definition():
    def round_trip(runtime):
        return json.loads(run(TOOLS / "kserve/bin/python", "-c", KSERVE_ROUND_TRIP, input=json.dumps(runtime)))

    assert round_trip(RUNTIME) == RUNTIME
    misspelt = json.loads(json.dumps(RUNTIME).replace("autoSelect", "autoselect").replace("httpGet", "httpget"))
    assert "autoselect" not in (kept := json.dumps(round_trip(misspelt))) and "httpget" not in kept
