# Any Debian-like image with Python 3.14 and its venv module.
ARG BASE=python:3.14-slim

FROM ${BASE} AS build
# The package's extras, with commas: server, onnx, tvm, cuda. CUDA's libraries come as wheels, so any base will do.
ARG EXTRAS=onnx
COPY pyproject.toml README.md LICENSE deploy/constraints.txt /src/
COPY client /src/client
COPY server /src/server
# pip has an environment of its own, which stays in this stage.
RUN --mount=type=cache,target=/root/.cache/pip \
    python3 -m venv /opt/pip \
    && python3 -m venv --without-pip /opt/offrun \
    && /opt/pip/bin/pip install --constraint /src/constraints.txt hatchling \
    && /opt/pip/bin/pip wheel --no-deps --no-build-isolation --wheel-dir /wheel /src \
    && /opt/pip/bin/pip --python /opt/offrun/bin/python install --only-binary :all: \
        --constraint /src/constraints.txt "$(echo /wheel/*.whl)[${EXTRAS}]"
COPY deploy/healthcheck.py /opt/offrun/
RUN chmod a+r /opt/offrun/healthcheck.py

FROM ${BASE}
# Python's images leave the standard library uncompiled, and on a read-only root each start would compile it again.
RUN python3 -m compileall -q -x '/(test|tests|site-packages)/' \
        "$(python3 -c 'import sysconfig; print(sysconfig.get_path("stdlib"))')" \
    && useradd --uid 10001 --user-group --home-dir /tmp offrun \
    && install -d -o offrun -g offrun -m 700 /var/lib/offrun/models /var/cache/offrun
COPY --from=build /opt/offrun /opt/offrun

# On this address the server refuses to start without OFFRUN_TOKEN_FILE, OFFRUN_TOKENS or OFFRUN_NO_AUTH.
ENV PATH=/opt/offrun/bin:$PATH \
    OFFRUN_HOST=0.0.0.0 \
    OFFRUN_MODELS=/var/lib/offrun/models \
    OFFRUN_CACHE_DIR=/var/cache/offrun
# By number, so that Kubernetes can tell that it is not root.
USER 10001:10001
VOLUME ["/var/lib/offrun/models", "/var/cache/offrun"]
EXPOSE 8000 8001
HEALTHCHECK --interval=10s --timeout=5s --start-period=10m CMD ["python", "-I", "/opt/offrun/healthcheck.py"]
# With no shell between, SIGTERM reaches the server.
ENTRYPOINT ["offrun"]
CMD ["serve"]
