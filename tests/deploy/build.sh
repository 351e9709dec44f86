#!/usr/bin/env bash
# Builds both Dockerfiles with buildah, which needs no Docker engine.
set -euo pipefail
cd "$(dirname "$0")/../.."
buildah() { command buildah --storage-driver vfs --root "$PWD/.venv-deploy/images" "$@"; }

# The build trusts what the host does, and uses its pip settings.
options=(--isolation chroot --pull-never --format docker --build-arg BASE=localhost/base)
options+=(--volume /etc/ssl/certs:/etc/ssl/certs:ro)
if [ -f /etc/pip.conf ]; then options+=(--volume /etc/pip.conf:/etc/pip.conf:ro); fi

buildah bud "${options[@]}" --tag offrun .
buildah bud "${options[@]}" --tag app --file examples/fastapi_service/Dockerfile .
buildah rmi --prune
touch .venv-deploy/built
