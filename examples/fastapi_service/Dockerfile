# Build it from the repository's root.
ARG BASE=python:3.14-slim
FROM ${BASE}

COPY pyproject.toml README.md LICENSE deploy/constraints.txt /src/
COPY client /src/client
COPY server /src/server
# With no extra, offrun is the client alone.
RUN --mount=type=cache,target=/root/.cache/pip \
    python3 -m venv /opt/app \
    && /opt/app/bin/pip install --constraint /src/constraints.txt /src fastapi uvicorn
COPY --chown=10001:10001 examples/fastapi_service/app.py /opt/app/

USER 10001:10001
EXPOSE 8080
CMD ["/opt/app/bin/uvicorn", "--app-dir", "/opt/app", "--host", "0.0.0.0", "--port", "8080", "app:app"]
