PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test lint gpu

demo: $(VENV)/installed
	$(BIN)/jaxreg sweep --dataset breast_cancer --out out/breast_cancer

test: $(VENV)/installed
	$(BIN)/pytest -q -n 2 --dist loadfile

lint: $(VENV)/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# In the active environment, which must have JAX with its GPU support; nothing is installed.
gpu:
	$(PYTHON) -m pytest -q tests/devices/test_accelerator.py
	$(PYTHON) -m experiments.benchmark_gpu

$(VENV)/installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --no-compile --editable ".[dev]"
	touch $@
