#!/usr/bin/env bash
# Puts the tools that these tests need, and a base image, in .venv-deploy. It needs root on Debian 12, and micromamba.
set -euo pipefail
cd "$(dirname "$0")/../.."
mkdir -p .venv-deploy/debs
cd .venv-deploy

apt-get update -qq
apt-get install -qq --yes --no-install-recommends buildah debootstrap iproute2
# Only unpacked, since to install them would start their services.
(cd debs && apt-get download -qq dnsmasq-base haproxy liblua5.3-0 libopentracing1 libopentracing-c-wrapper0 prometheus \
    libnetfilter-conntrack3 libnfnetlink0 libnftables1 libnftnl11 libjansson4)
for package in debs/*.deb; do dpkg-deb --extract "$package" debian; done
rm -r debs

micromamba create --quiet --yes --prefix "$PWD/conda" --override-channels --channel conda-forge docker-compose kustomize

# Apart, since it needs an older Python and protobuf than offrun does. It cannot read a newer kubernetes' classes.
"${PEER_PYTHON:-python3.11}" -m venv kserve
kserve/bin/python -m pip install --quiet 'kserve==0.21.*' 'kubernetes<34'

# In place of Docker Hub's python:slim, so that no image registry is needed.
buildah() { command buildah --storage-driver vfs --root "$PWD/images" "$@"; }
if ! buildah inspect --type image base > /dev/null 2>&1; then
    debootstrap --variant=minbase --include=ca-certificates bookworm root > debootstrap.log
    rm -r root/usr/local
    micromamba create --quiet --yes --prefix "$PWD/root/usr/local" --relocate-prefix /usr/local --always-copy \
        --override-channels --channel conda-forge "python=$(cat ../.python-version)"
    rm -r root/var/cache/apt/archives/*.deb root/var/lib/apt/lists/*
    container=$(buildah from scratch)
    buildah add --quiet "$container" root /
    buildah config --env PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin "$container"
    buildah commit --quiet --rm "$container" base
    rm -r root
fi
touch installed
