import json
import re
import urllib.parse

import numpy as np
import pytest
import yaml

from ..support.servers import eventually
from .cluster import HOSTS
from .tools import DEPLOY, X, request, run

CONFIG = DEPLOY / "prometheus/prometheus.yml"
DASHBOARD = json.loads((DEPLOY / "grafana/dashboards/offrun.json").read_text())
QUERIES = [target["expr"] for panel in DASHBOARD["panels"] for target in panel["targets"]]


@pytest.fixture(scope="module")
def busy(cluster):
    """Both servers have had a call and an error, and one has restarted a worker."""
    for host in HOSTS:
        with cluster.connect(host) as client:
            client.model("sigmoid")(X)
        wrong = {"inputs": [{"name": "x", "datatype": "FP32", "shape": [1], "data": [0]}]}
        assert request(f"{host}:8000", "/v2/models/sigmoid/infer", wrong, cluster.token)[0] == 400
    for worker in cluster.servers[HOSTS[0]].children("worker"):
        worker.kill()
    eventually(lambda: re.search(r"offrun_worker_restarts_total\S* 1", request(f"{HOSTS[0]}:8002", "/metrics")[1]))
    cluster.wait_until_balanced()
    return cluster


def test_promtool_accepts_the_configuration_and_its_rules():
    assert "3 rules found" in run("promtool", "check", "config", CONFIG)


def test_the_dashboard_uses_the_provisioned_data_source():
    (source,) = yaml.safe_load((DEPLOY / "grafana/datasources/prometheus.yaml").read_text())["datasources"]
    users = [*DASHBOARD["panels"], *DASHBOARD["templating"]["list"]]
    assert {each["datasource"]["uid"] for each in users} == {source["uid"]}


def test_every_metric_on_the_dashboard_or_in_an_alert_exists(busy):
    served = set(re.findall(r"^offrun_\w+", request(f"{HOSTS[0]}:8002", "/metrics")[1], re.MULTILINE))
    used = set(re.findall(r"offrun_\w+", json.dumps(DASHBOARD) + (DEPLOY / "prometheus/alerts.yml").read_text()))
    assert used and used <= served


def test_prometheus_finds_both_servers_and_answers_every_panel(busy, tmp_path):
    def query(expression):
        for variable, value in {"$model": ".*", "$__rate_interval": "20s", "$__range": "30m"}.items():
            expression = expression.replace(variable, value)
        status, answer = request("127.0.0.1:9090", "/api/v1/query?" + urllib.parse.urlencode({"query": expression}))
        assert status in (200, 503, None), answer
        values = [float(each["value"][1]) for each in answer["data"]["result"]] if status == 200 else []
        return [value for value in values if not np.isnan(value)]

    def empty_panels():
        model(X)
        return [expression for expression in QUERIES if not query(expression)]

    options = [f"--config.file={CONFIG}", f"--storage.tsdb.path={tmp_path}", "--web.listen-address=127.0.0.1:9090"]
    with busy.with_dns("prometheus", "prometheus", *options), busy.connect() as client:
        model = client.model("sigmoid")
        eventually(lambda: query("sum(offrun_ready)") == [2], 60)
        eventually(lambda: not empty_panels(), 60)
