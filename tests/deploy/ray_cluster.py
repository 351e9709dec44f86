"""Runs the shipped Ray Serve config on a local cluster, with other `args`, until its standard input closes."""

import json
import sys

import yaml

from .tools import DEPLOY, require_only_loopback

require_only_loopback()

import ray  # noqa: E402
from ray import serve  # noqa: E402
from ray.serve.context import _get_global_client  # noqa: E402
from ray.serve.schema import ServeDeploySchema  # noqa: E402

config = yaml.safe_load((DEPLOY / "ray/serve.yaml").read_text())
config["applications"][0]["args"] = json.loads(sys.argv[1])
ray.init(num_cpus=2, include_dashboard=False, _node_ip_address="127.0.0.1", object_store_memory=128 << 20)
serve.start(http_options={"host": "127.0.0.1", "port": 8000})
# What `serve deploy` has the dashboard do.
_get_global_client().deploy_apps(ServeDeploySchema.model_validate(config))
for _ in sys.stdin:  # Each line asks for the replicas that are running.
    details = _get_global_client().get_serve_details()["applications"].get("offrun", {}).get("deployments", {})
    replicas = details.get("offrun", {}).get("replicas", [])
    print("replicas", json.dumps([each["pid"] for each in replicas if each["state"] == "RUNNING"]), flush=True)
serve.shutdown()
ray.shutdown()
