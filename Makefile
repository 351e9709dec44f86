PYTHON ?= python3
BIN := .venv/bin
export ORT_DISABLE_TELEMETRY := 1

.PHONY: demo test test-slow soak test-mps fuzz lint bench bench-runtimes examples protos clean

demo: .venv/.server
	$(BIN)/python examples/demo.py

test: .venv/.test
	$(BIN)/python -m pytest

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

# 25 minutes of mixed calls and faults, on loopback.
soak: .venv/.test
	$(BIN)/python -m tests.soak

lint: .venv/.test .venv/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache
	$(BIN)/python protos/generate.py --check

bench: .venv/.bench
	$(BIN)/python -m benchmarks
	$(BIN)/python -m benchmarks.serving
	$(BIN)/python -m benchmarks.pjrt
	$(BIN)/python -m benchmarks.decode

# Needs a C compiler, and downloads PyTorch to export ResNet-18.
bench-runtimes: .venv/.bench .venv/.slow
	$(BIN)/python -m benchmarks.onnx_overhead
	$(BIN)/python -m benchmarks.tvm_executor

examples: .venv/.examples
	$(BIN)/python examples/embed_sentences.py
	$(BIN)/python examples/generate_text.py
	$(BIN)/python examples/train.py

protos: .venv/.test
	$(BIN)/python protos/generate.py

clean:
	rm -rf .venv .venv-triton .venv-mlserver build dist

$(BIN)/python:
	$(PYTHON) -m venv .venv

# Installs the extra of that name, again whenever pyproject.toml changes.
.PRECIOUS: .venv/.%
.venv/.%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[$*]'
	touch $@
