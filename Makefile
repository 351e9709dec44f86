PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
export ORT_DISABLE_TELEMETRY := 1

.PHONY: demo test test-stress test-slow soak test-mps test-gpu fuzz lint bench bench-runtimes examples protos clean
.PHONY: test-deploy bench-deploy lock

demo: .venv/.server
	$(BIN)/python examples/demo.py

test: .venv/.test
	$(BIN)/python -m pytest --numprocesses 3 --dist loadfile -m 'not slow and not stress'

test-stress: .venv/.test
	$(BIN)/python -m pytest --numprocesses 2 --dist loadfile -m 'stress and not slow'

# Downloads models and PyTorch.
test-slow: .venv/.test .venv/.examples .venv/.slow
	$(BIN)/python -m pytest -m slow

# Two minutes for each parser.
fuzz: .venv/.fuzz
	$(BIN)/python -m tests.fuzz
	$(BIN)/python -m tests.fuzz.growth

# On a Mac this uses Apple's frameworks, and elsewhere their stand-in.
test-mps: .venv/.test-mps
	$(BIN)/python -m pytest tests/runtimes/mpsgraph

# Needs an NVIDIA GPU. It has its own environment, as the two builds of onnxruntime cannot share one.
test-gpu: .venv-gpu/installed
	TEST_PLATFORM=cuda .venv-gpu/bin/python -m pytest tests/runtimes/pjrt

# 25 minutes of mixed calls and faults, on loopback.
soak: .venv/.test
	$(BIN)/python -m tests.soak

# It has nothing but loopback, which Ray must be held to, and whatever is started in it ends with it.
ISOLATED := unshare --net --pid --mount-proc --kill-child sh -c 'ip link set lo up && "$$@"' -

# Needs root on Debian 12, and micromamba.
test-deploy: .venv-deploy/built
	$(ISOLATED) $(BIN)/python -m pytest tests/deploy $(ARGS)

lint: .venv/.test .venv/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache
	$(BIN)/python protos/generate.py --check

bench: .venv/.bench
	$(BIN)/python -m benchmarks
	$(BIN)/python -m benchmarks.serving
	$(BIN)/python -m benchmarks.interfaces
	$(BIN)/python -m benchmarks.limits
	$(BIN)/python -m benchmarks.pjrt
	$(BIN)/python -m benchmarks.decode

# Needs a C compiler, and downloads PyTorch to export ResNet-18.
bench-runtimes: .venv/.bench .venv/.slow
	$(BIN)/python -m benchmarks.onnx_overhead
	$(BIN)/python -m benchmarks.tvm_executor

bench-deploy: .venv-deploy/built
	$(ISOLATED) $(BIN)/python -m tests.deploy.measure

examples: .venv/.examples
	$(BIN)/python examples/embed_sentences.py
	$(BIN)/python examples/generate_text.py
	$(BIN)/python examples/train.py

protos: .venv/.test
	$(BIN)/python protos/generate.py

# The image's versions. It keeps those that still fit; ARGS=--upgrade takes the newest.
lock: .venv/.deploy
	echo hatchling | $(BIN)/uv pip compile --quiet pyproject.toml - --extra onnx --extra tvm --extra cuda --extra ray \
		--universal --python-version $(shell cat .python-version) --only-binary :all: --no-annotate --custom-compile-command 'make lock' \
		--output-file deploy/constraints.txt $(ARGS)

clean:
	rm -rf .venv .venv-deploy .venv-gpu .venv-triton .venv-mlserver build dist

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv-gpu/installed: pyproject.toml
	$(PYTHON) -m venv .venv-gpu
	.venv-gpu/bin/python -m pip install --quiet --editable '.[test-gpu]'
	touch $@

.venv-deploy/installed: tests/deploy/install.sh | .venv/.deploy
	$<

.venv-deploy/built: tests/deploy/build.sh .venv-deploy/installed .venv/.deploy Dockerfile .dockerignore \
		deploy/constraints.txt deploy/healthcheck.py $(shell find client server examples/fastapi_service -type f ! -name '*.pyc')
	$<

# Installs the extra of that name, again whenever pyproject.toml changes.
.PRECIOUS: .venv/.%
.venv/.%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[$*]'
	touch $@

# tritonclient caps ml_dtypes below what JAX needs, though it works with it, so pip would take a very old release.
.venv/tritonclient: | .venv/.test
	$(BIN)/python -m pip install --quiet --no-deps 'tritonclient>=2.76'
	touch $@

.venv/.bench .venv/.deploy .venv/.fuzz test test-stress test-slow soak: | .venv/tritonclient
