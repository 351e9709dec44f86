ARG BASE=python:3.11-slim
FROM ${BASE}

ARG EXTRAS=server
COPY pyproject.toml README.md LICENSE /src/
COPY client /src/client
COPY server /src/server
RUN python3 -m venv /opt/offrun \
    && /opt/offrun/bin/pip install --no-cache-dir "/src[${EXTRAS}]" \
    && useradd --uid 10001 offrun \
    && install -d -o offrun -m 700 /var/cache/offrun

# On this address the server refuses to start without OFFRUN_TOKEN_FILE or OFFRUN_NO_AUTH.
ENV PATH=/opt/offrun/bin:$PATH OFFRUN_HOST=0.0.0.0 OFFRUN_CACHE_DIR=/var/cache/offrun
USER offrun
EXPOSE 8001
ENTRYPOINT ["offrun"]
CMD ["serve"]
